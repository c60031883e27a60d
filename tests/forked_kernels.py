"""Notebook kernels that are forked from one process, which has already imported the slow libraries.

That process has run no cell and holds nothing of gpulab's, so a notebook still has to import all that it uses.
"""

import gc
import os
import sys
from multiprocessing import parent_process, set_forkserver_preload
from multiprocessing.context import ForkServerProcess
from pathlib import Path
from threading import Thread

from jupyter_client.provisioning import LocalProvisioner

LIBRARIES = [
    "ipykernel.kernelapp",
    "ipykernel.debugger",
    "matplotlib.pyplot",
    "matplotlib.backends.backend_agg",
    "numba.cuda",
    "numba.cuda.bf16",
    "numba.cuda.fp16",
    "numba.cuda.fp8",
    "scipy.linalg",
    "scipy.special",
]


class ForkedKernel(ForkServerProcess):
    """It has what a provisioner uses of a Popen."""

    stdin = stdout = stderr = None

    def __init__(self, connection_file, cwd, variables):
        super().__init__()
        self.connection_file, self.cwd, self.variables = connection_file, cwd, variables

    def poll(self):
        return self.exitcode

    def wait(self):
        self.join()
        return self.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def run(self):
        import matplotlib
        from ipykernel.kernelapp import IPKernelApp

        os.setsid()  # signals go to the kernel's whole group
        os.chdir(self.cwd)
        os.environ.clear()
        os.environ.update(self.variables)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        sys.path[:] = [folder for folder in sys.path if not Path(folder).is_relative_to(Path(__file__).parent)]
        # ipykernel chooses this through MPLBACKEND, which Matplotlib reads only as it is imported.
        matplotlib.rcParams["backend"] = "module://matplotlib_inline.backend_inline"
        gc.freeze()  # or each search for garbage would go through the libraries, and copy their pages
        gc.set_threshold(100_000, 20, 20)
        Thread(target=_end_with_the_tests, daemon=True).start()
        sys.argv[:] = ["ipykernel_launcher", "-f", self.connection_file]
        IPKernelApp.launch_instance()


def _end_with_the_tests():
    parent_process().join()
    os._exit(1)


class Forking(LocalProvisioner):
    async def launch_kernel(self, cmd, cwd, env, **options):
        set_forkserver_preload(LIBRARIES)
        self.process = ForkedKernel(cmd[cmd.index("-f") + 1], cwd, env)
        self.process.start()
        self.pid = self.pgid = self.process.pid
        return self.connection_info
