"""Runs a command within limits, and explains the failures that people really meet."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from .complaints import advice
from .lacking import advice_on_lacking
from .toolkit import GET_CUBLAS

MAX_SECONDS = 300
MAX_OUTPUT = 200_000  # characters
TIMED_OUT = 124  # the status that `timeout` gives
CRASHED = 128 + signal.SIGSEGV

ADVICE = {
    **advice_on_lacking(),
    r"(?<!nvtx3/)nvToolsExt\w*\.h: No such file|cannot find -lnvToolsExt": "NVTX is now a header alone: include "
    "<nvtx3/nvToolsExt.h>, and link no library for it.",
    r"libcuda\.so\.1: cannot open": "This machine has no NVIDIA driver. `gpulab run` runs the program without one.",
    r"cublas_v2.h: No such file": f"cuBLAS is not installed, or -I does not name its headers. {GET_CUBLAS}",
    r"cuda_runtime\w*\.h: No such file": 'gcc does not know where CUDA\'s headers are: add -I"$CUDA_HOME/include".',
    r"cannot find -l(cublas|cudart)": "The linker does not know where CUDA's libraries are: name their folder with -L.",
    r"cannot find -l": "-lname looks for libname.so or libname.a, in the folders that -L names.",
    r"cannot open shared object": "It linked, but cannot find a library when it starts: link with -Wl,-rpath,FOLDER.",
    r"option .-W1": "-Wl ends in the letter l, for linker.",
    r"unsupported GNU version": "This gcc is newer than this nvcc knows. Name an older one with nvcc -ccbin.",
    r"Unsupported gpu architecture|not defined for option 'gpu-": "This nvcc does not know that card. CUDA 13 starts "
    "at sm_75, and sm_103 needs CUDA 12.9 or newer. `gpulab doctor` says which this is.",
    r"no kernel image is available": "It holds no code that this card can run: build it again with -arch=native.",
    r"compiled with an unsupported toolchain": "The driver is too old for this PTX: build again with -arch=native.",
    r"driver version is insufficient": "This machine has no NVIDIA driver, or one that is older than the toolkit.",
    r"undefined reference": "Nothing later on the line defines that name: a library is missing or too early, "
    "or C and C++ disagree about the name.",
}


class Ran(NamedTuple):
    status: int
    output: str  # stdout and stderr together

    @property
    def advice(self) -> str:
        if self.status == CRASHED:
            return "\nSegmentation fault: the host used a bad address. Is it reading through a device pointer?"
        return advice(ADVICE, self.output)


def run(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    seconds: float = MAX_SECONDS,
    show: Callable[[str], object] = lambda text: None,
) -> Ran:
    """`show` is given the output as it comes."""
    output, deadline = "", time.monotonic() + seconds
    # `timeout` passes a signal on to everything that the command has started.
    with subprocess.Popen(
        ["timeout", "--kill-after=2", str(seconds), *command],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            while len(output) <= MAX_OUTPUT and (line := process.stdout.readline(4096)):
                output += line
                show(line)
            if len(output) <= MAX_OUTPUT:
                process.wait()
        finally:
            process.terminate()
    if len(output) > MAX_OUTPUT or (process.returncode and time.monotonic() > deadline):
        limit = f"{MAX_OUTPUT:,} characters of output" if len(output) > MAX_OUTPUT else f"{seconds} seconds"
        show(stopped := f"\n[stopped after {limit}]\n")
        return Ran(TIMED_OUT, output + stopped)
    # As a shell reports a signal.
    return Ran(128 - process.returncode if process.returncode < 0 else process.returncode, output)


@contextmanager
def ended_with_children(process: subprocess.Popen) -> Iterator[None]:
    """For one that shares the terminal, and so cannot have a process group of its own."""
    import psutil

    try:
        yield
    finally:
        if process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for descendant in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        descendant.kill()
            process.kill()
        process.wait()
