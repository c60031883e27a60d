"""Marks one submission as a program, so that its memory, its failures and its confinement end with it."""

import gc
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from gpulab.core import docs_folder

from .confinement import PROGRAMS_MEMORY, READ, Confinement
from .marks import Settings
from .notebook import GC_THRESHOLD
from .rehearsal import rehearse
from .student import mark_folder
from .warden import watch

scratch, order = Path(sys.argv[1]), json.loads(sys.stdin.readline())


def task() -> None:
    confinement = Confinement(scratch, settings := Settings(**order["settings"]))
    os.chdir(scratch)
    gc.set_threshold(GC_THRESHOLD)
    if "rehearse" in order:
        result = rehearse(confinement, order["rehearse"])
    else:
        solved = [*confinement.software, docs_folder(), *filter(None, [settings.own_folder])]
        confinement.restrict([scratch], PROGRAMS_MEMORY, *((path, READ) for path in solved))
        result = mark_folder(scratch / "work", confinement)
    print(f"\n{json.dumps(asdict(result))}", end="")  # on a line of its own, since an instructor's exercises may print


os._exit(watch(task, scratch))  # Python would take a third of a second to tidy up
