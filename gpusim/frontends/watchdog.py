"""Ends every process that a run has started, if the run is cut short, even by a signal that cannot be caught.

The processes are known by a variable that they inherit, so one that has left its parent or its group is found too.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from unittest.mock import patch
from uuid import uuid4

# It imports little while it waits. Its input ends when this process does, however that comes about.
WAIT = """import runpy, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.stdin.readline() or runpy.run_path(sys.argv.pop(1), run_name="__main__")"""


@contextmanager
def watched() -> Iterator[Callable[[], None]]:
    """Gives a function to call when the run has come to its own end. What it then leaves running is its own affair."""
    mark = f"GPULAB_RUN_{uuid4().hex}"
    command = [sys.executable, "-P", "-c", WAIT, __file__, mark]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:

        def call_off() -> None:
            watchdog.communicate(b"\n")

        with patch.dict(os.environ, {mark: "1"}):
            yield call_off


def _end_those_with(mark: str) -> None:
    import psutil

    ended: set[int] = set()
    # Again and again, since one may start another meanwhile.
    while marked := [
        p for p in psutil.process_iter(["environ"]) if mark in (p.info["environ"] or ()) and p.pid not in ended
    ]:
        for process in marked:
            ended.add(process.pid)
            with suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":
    _end_those_with(sys.argv[1])
