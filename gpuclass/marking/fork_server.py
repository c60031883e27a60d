"""A process that starts others as copies of itself, so that they need not import Python's libraries again.

A copy inherits all its memory. So it is never told what its children are for: it only passes descriptors on to them.
"""

import atexit
import os
import socket
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

MOST_DESCRIPTORS = 2
PLAIN, WARM = b"p", b"w"  # the kinds of request


def channel() -> tuple[socket.socket, socket.socket]:
    """For requests, which several threads may send at once."""
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


def request(server: socket.socket, *descriptors: int, is_warm: bool = False) -> None:
    """The child gets the first descriptor as its input, and the last as its output."""
    socket.send_fds(server, [WARM if is_warm else PLAIN], descriptors)


def fork(work: Callable[[], object]) -> None:
    """The child never returns to the caller's code, and skips Python's slow tidying up."""
    if os.fork():
        return
    try:
        work()
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)


def redirect(*standard: int) -> None:
    """They become descriptors 0, 1 and 2, and all others are closed."""
    for number, descriptor in enumerate(standard):
        os.dup2(descriptor, number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115 (the old one may have had another descriptor)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))


def serve(requests: socket.socket, work: Callable[[], object], warm_up: Callable[[], object] = lambda: None) -> None:
    """Forks a child for each request, in a session of its own, until the other end is closed."""

    def start() -> None:
        requests.close()
        os.setsid()
        redirect(descriptors[0], descriptors[-1], descriptors[-1])
        work()

    while True:
        kind, descriptors, *_ = socket.recv_fds(requests, 1, MOST_DESCRIPTORS)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG if kind else 0)[0]:
                pass
        if not kind:
            return
        if kind == WARM:
            warm_up()
        fork(start)
        for descriptor in descriptors:
            os.close(descriptor)


class ForkServer:
    """A program that calls `serve` on its stdin. It ends with this process, however that comes about."""

    def __init__(self, module: str, variables: Mapping[str, str]) -> None:
        self._requests, theirs = channel()
        self._said = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the server)
        files: dict[str, Any] = {"stdin": theirs, "stdout": self._said, "stderr": self._said}
        command = [sys.executable, "-P", "-m", module]
        # In a session of its own, so that its children can tidy up if this whole process group is killed.
        with theirs:
            self._process = subprocess.Popen(command, env=variables, start_new_session=True, **files)
        atexit.register(self._stop)

    def start_child(self, stdin: socket.socket, stdout: socket.socket, is_warm: bool) -> None:
        with suppress(ConnectionError):  # it has ended, and `last_words` says why
            request(self._requests, stdin.fileno(), stdout.fileno(), is_warm=is_warm)

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def last_words(self) -> bytes:
        return os.pread(self._said.fileno(), 2**20, 0) if self.has_ended else b""

    def _stop(self) -> None:
        with self._requests, self._said:
            self._requests.shutdown(socket.SHUT_RDWR)
            self._process.wait()
