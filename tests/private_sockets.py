"""A pytest plugin that gives nbval's kernels sockets in a folder of their own.

A kernel's TCP ports are chosen a moment before it binds them, and a parallel worker can take one in between.
"""

from functools import partial
from tempfile import TemporaryDirectory

import nbval.kernel


def pytest_configure(config):
    folder = TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    nbval.kernel.KernelManager = partial(nbval.kernel.KernelManager, transport="ipc", ip=f"{folder.name}/kernel")
