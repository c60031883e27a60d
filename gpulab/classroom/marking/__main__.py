"""Marks one student as a program, so that its memory and its failures end with it.

It has this name because multiprocessing imports any other main module again in each judge, which takes seconds.
"""

import json
import sys
from dataclasses import asdict
from pathlib import Path

# jsonschema does without this, and would spend a third of a notebook's time on its grammar.
sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]

from .marks import Settings  # noqa: E402
from .student import mark_folder  # noqa: E402

json.dump(asdict(mark_folder(Path(sys.argv[1]), Settings(**json.load(sys.stdin)))), sys.stdout)
