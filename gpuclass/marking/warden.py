"""The program that `gpulab grade` starts once, and that forks a warden for each submission.

A warden sees to it that nothing of its submission's outlives the marking, however `gpulab grade` ends.
"""

import gc
import json
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import psutil

from gpulab.core import docs_folder

from .confinement import PROGRAMS_MEMORY, READ, Confinement
from .fork_server import serve
from .marks import MarkingSettings
from .rehearsal import rehearse, warm_up
from .rights import call
from .student import mark_folder
from .submission import remove

SET_CHILD_SUBREAPER = 36
GC_THRESHOLD = 20_000  # compilers make millions of objects, and looking for garbage after every 700 is slow


def _take_an_order() -> None:
    """The grader's socket is stdin. It brings the order, and takes back the exit status."""
    order = json.loads(sys.stdin.readline())
    status = _watch(partial(_carry_out, order), Path(order["scratch"]))
    with suppress(BrokenPipeError):
        os.write(sys.stdin.fileno(), bytes([status]))


def _carry_out(order: dict[str, Any]) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # only the warden speaks to the grader there
    scratch, settings = Path(order["scratch"]), MarkingSettings(**order["settings"])
    os.chdir(order["folder"])
    confinement = Confinement(scratch, settings, order["handed_out"])
    os.chdir(scratch)
    tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
    if "rehearse" in order:
        result = rehearse(confinement, order["rehearse"])
    else:
        solved = [*confinement.software, docs_folder(), *filter(None, [settings.own_folder])]
        confinement.restrict([scratch], PROGRAMS_MEMORY, *((path, READ) for path in solved))
        result = mark_folder(scratch / "work", confinement)
    print(f"\n{json.dumps(asdict(result))}", end="")  # on a line of its own, since an instructor's exercises may print


def _watch(task: Callable[[], None], scratch: Path) -> int:
    """Runs `task` in a child, and returns its exit status. The grader holds stdin open for as long as it wants that."""
    call("prctl", SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that an orphan stays a descendant, even in its own session
    child, is_unwanted = get_context("fork").Process(target=task), threading.Event()
    child.start()

    def stop(*_: object) -> None:
        is_unwanted.set()
        child.kill()

    def stop_with_the_grader() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop()

    signal.signal(signal.SIGTERM, stop)
    threading.Thread(target=stop_with_the_grader, daemon=True).start()
    child.join()
    _end_descendants()
    if is_unwanted.is_set():
        remove(scratch)
    return int(child.exitcode != 0)


def _end_descendants() -> None:
    """`gpulab run` knows its processes by a variable, but a student's code can drop that."""
    with suppress(ChildProcessError):  # none is left
        while True:  # since one may start another just before it ends
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


if __name__ == "__main__":
    gc.set_threshold(GC_THRESHOLD)
    serve(socket.socket(fileno=os.dup(sys.stdin.fileno())), _take_an_order, warm_up)
    os._exit(0)  # Python would take a second to tidy up
