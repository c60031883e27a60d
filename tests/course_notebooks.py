"""A pytest plugin beside nbval, with which the lessons, a learner's copy and the unit tests can share one run.

What lies in notebooks/ is solved. It runs strictly, because nbval only notices a failed check if it raises.
Any other notebook is a learner's untouched copy, and no cell of it may show an answer.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbval.kernel
import pytest
from jupyter_client import KernelManager
from nbval.plugin import IPyNbCell
from spoilers import spoilers_of_cell

import gpulab


def is_solved(path: Path, config: pytest.Config) -> bool:
    return path.is_relative_to(config.rootpath / "notebooks")


def pytest_collection_modifyitems(items):
    """On Windows, such a cell is not run, which a strict run takes for a failure."""
    for item in items:
        if sys.platform == "win32" and isinstance(item, IPyNbCell) and item.cell.source.startswith("%%terminal"):
            item.add_marker(pytest.mark.skip("a whole program needs Linux"))


def pytest_configure(config):
    sockets = TemporaryDirectory()
    config.add_cleanup(sockets.cleanup)

    class Manager(KernelManager):
        def start_kernel(self, cwd, **options):
            if sys.platform != "win32":
                from forked_kernels import Forking

                # TCP ports are chosen a moment before a kernel binds them, and a parallel worker can take one first.
                self.transport, self.ip = "ipc", f"{sockets.name}/kernel"
                if not gpulab.device().is_gpu:  # CUDA's driver does not survive a fork
                    self.provisioner = Forking(kernel_spec=self.kernel_spec, parent=self)
            variables = {name: value for name, value in os.environ.items() if name != "GPULAB_STRICT"}
            if is_solved(Path(cwd), config):
                variables["GPULAB_STRICT"] = "1"
            super().start_kernel(cwd=cwd, env=variables, **options)

    nbval.kernel.KernelManager = Manager


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    is_learners = isinstance(item, IPyNbCell) and not is_solved(item.path, item.config)
    if is_learners and (found := spoilers_of_cell(item.path.name, item.test_outputs)):
        pytest.fail(f"This cell shows an answer that has not been earned: {found}\n\n{item.cell.source}", pytrace=False)
    return result
