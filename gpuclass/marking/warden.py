"""Sees to it that nothing of a submission's outlives its marking, however `gpulab grade` ends."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import psutil

from .landlock import call

SET_CHILD_SUBREAPER = 36


def watch(task: Callable[[], None], scratch: Path) -> int:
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
    with suppress(ChildProcessError):  # none is left
        while True:  # since one may start another just before it ends
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def remove(scratch: Path) -> None:
    """Whatever a student's code has done to its folders, that must not stop the class's marking."""
    with suppress(OSError, RecursionError):
        for parent, folders, _ in os.walk(scratch):
            for folder in (Path(parent, name) for name in folders if not Path(parent, name).is_symlink()):
                folder.chmod(0o700)
        shutil.rmtree(scratch, ignore_errors=True)
