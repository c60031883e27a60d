"""Starts the Jupyter kernels in which students' notebooks run."""

import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_client.provisioning import LocalProvisioner

from .confinement import Confinement
from .fork_server import channel, fork, redirect, request, serve


class CannotRun(Exception):
    """Why a notebook gets no marks."""


def kernel_manager(connection_file: Path) -> AsyncKernelManager:
    own = KernelSpecManager(kernel_dirs=[])  # which leaves this Python's own
    return AsyncKernelManager(kernel_spec_manager=own, transport="ipc", connection_file=str(connection_file))


class Kernels:
    """Each is a copy of this process as it is now. So make this before reading a lesson, which holds solutions."""

    def __init__(self, confinement: Confinement) -> None:
        self.confinement = confinement
        self._server, requests = channel()
        os.register_at_fork(after_in_child=self._server.close)  # no judge or program may ask for a kernel
        with requests:
            fork(lambda: serve(requests, self._become_a_kernel))

    def manager(self, connection_file: Path) -> AsyncKernelManager:
        """Its kernel may write beside that file."""
        manager = kernel_manager(connection_file)
        manager.provisioner = _Forked(parent=manager, kernel_spec=manager.kernel_spec)
        manager.provisioner.server = self._server
        return manager

    def _become_a_kernel(self) -> None:
        order = json.loads(sys.stdin.readline())
        top, scratch = self.confinement.scratch, Path(order["scratch"])
        self.confinement.move_to(top / "home")
        self.confinement.enter([top / "work", top / "home", scratch])
        os.chdir(order["folder"])
        os.environ["IPYTHONDIR"] = str(scratch / "ipython")
        print(f"\n{os.getpid()}", flush=True)
        redirect(*[os.open(os.devnull, os.O_RDWR)] * 3)
        np.random.seed()  # or every student would draw the same numbers

        from ipykernel.kernelapp import IPKernelApp

        sys.argv[1:] = order["options"]
        IPKernelApp.launch_instance(parent_handle=0)  # the warden ends it


class _Forked(LocalProvisioner):
    """The kernel is the server's child. That collects it only at the next request, so its id stays its own."""

    server: socket.socket
    process: Any

    async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
        scratch = Path(self.parent.connection_file).parent  # type: ignore[union-attr]
        order = {"folder": options["cwd"], "scratch": str(scratch), "options": cmd[cmd.index("-f") :]}
        ours, theirs = socket.socketpair()
        reply = "it was killed"
        with ours, ours.makefile(errors="replace") as replies, suppress(ConnectionError):
            with theirs:
                request(self.server, theirs.fileno())
            ours.sendall(f"{json.dumps(order)}\n".encode())
            reply = replies.read().strip().rpartition("\n")[2]
        if not reply.isdigit():
            raise CannotRun(f"its kernel could not be started ({reply})")
        self.process = psutil.Process(int(reply))
        self.pid = self.pgid = self.process.pid
        return self.connection_info

    async def poll(self) -> int | None:
        with suppress(psutil.NoSuchProcess):
            if self.process and self.process.status() != psutil.STATUS_ZOMBIE:
                return None
        return 0

    async def wait(self) -> int:
        """The manager has polled until it ended."""
        self.process = None
        return 0
