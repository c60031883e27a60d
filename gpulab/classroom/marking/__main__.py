"""Marks one submission as a program, so that its memory, its failures and its confinement end with it."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

# jsonschema does without this, and would spend a third of a notebook's time on its grammar.
sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]

from ...core import docs_folder  # noqa: E402
from .confinement import PROGRAMS_MEMORY, READ, Confinement  # noqa: E402
from .marks import Settings  # noqa: E402
from .rehearsal import rehearse  # noqa: E402
from .student import mark_folder  # noqa: E402
from .warden import watch  # noqa: E402

scratch, order = Path(sys.argv[1]), json.loads(sys.stdin.readline())


def task() -> None:
    confinement = Confinement(scratch, settings := Settings(**order["settings"]))
    os.chdir(scratch)
    if "rehearse" in order:
        result = rehearse(confinement, order["rehearse"])
    else:
        solved = [*confinement.software, docs_folder(), *filter(None, [settings.own_folder])]
        confinement.restrict([scratch], PROGRAMS_MEMORY, *((path, READ) for path in solved))
        result = mark_folder(scratch / "work", confinement)
    print(f"\n{json.dumps(asdict(result))}", end="")  # on a line of its own, since an instructor's exercises may print


os._exit(watch(task, scratch))  # Python would take a third of a second to tidy up
