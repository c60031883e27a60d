"""What can be told about a built program before it starts."""

import re
from collections.abc import Collection
from pathlib import Path

from ...errors import UserError
from ..elf import MAGIC, imported_names, needed_libraries

HOST_CLOCKS = re.compile(r"clock|clock_gettime|gettimeofday|omp_get_wtime|_ZNSt6chrono\w+3nowEv")
REBUILD = 'Build it again after `eval "$(gpulab toolkit)"`, or with nvcc -cudart shared -no-compress -lineinfo -g.'


def refuse_if_unfit(program: Path, offered: Collection[str]) -> None:
    """`offered` names the libraries that have shims."""
    data = program.read_bytes()
    if not data.startswith(MAGIC):
        raise UserError(f"{program} is neither a built program, nor a file that ends in .cu, .cpp, .c or .py.")
    runtimes = [name for name in needed_libraries(program) if name.startswith("libcudart.")]
    if not runtimes and all(text in data for text in (b"libcuda.so.1\0", b"cudaErrorInsufficientDriver\0")):
        problem = f"{program} holds its own copy of the CUDA runtime, which needs a GPU."
        raise UserError(f"{problem} {REBUILD} In CMake, link CUDA::cudart.")
    for name in (name for name in runtimes if name not in offered):
        raise UserError(f"{program} was built with another version of CUDA: it needs {name}. {REBUILD}")


def reads_the_hosts_clock(program: Path) -> bool:
    return any(map(HOST_CLOCKS.fullmatch, imported_names(program)))
