"""What -lcuda links against on a machine with no driver. NVIDIA's toolkit has such a stub, and its packages do not."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import Unavailable

DRIVER = "libcuda.so.1"
STUB_LIBRARY = 34  # the CUresult of every function of a stub
DRIVER_HEADERS = ("cuda.h", "cudaProfiler.h", "cudaGL.h", "cudaEGL.h", "cudaVDPAU.h")


def driver_functions(toolkit: Path) -> list[str]:
    """All that a driver exports: every version of each function, for both kinds of default stream."""
    headers = (toolkit / "include" / header for header in DRIVER_HEADERS)
    text = "".join(header.read_text("latin-1") for header in headers if header.exists())
    names = {"cuProfilerStart", "cuProfilerStop", *re.findall(r"CUDAAPI\s+(cu\w+)\s*\(", text)}
    for suffix, name in re.findall(r"#\s*define\s+cu\w+\s+(?:__CUDA_API_(PT..)\()?(cu\w+)", text):
        names |= {name, f"{name}_{suffix.lower()}" if suffix else name}
    return sorted(names)


def add_stub(toolkit: Path, variables: Mapping[str, str]) -> None:
    """Programs do not look in its folder when they start, so they still load a real driver where there is one."""
    if (stub := toolkit / "lib64/stubs/libcuda.so").exists():
        return
    aliases = (f'int {name}(void) __attribute__((alias("refuse")));\n' for name in driver_functions(toolkit))
    source = f"static int refuse(void) {{ return {STUB_LIBRARY}; }}\n{''.join(aliases)}"
    stub.parent.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=stub.parent) as folder:  # since another process may be linking
        made = Path(folder, stub.name)
        command = "gcc", "-shared", "-fPIC", f"-Wl,-soname,{DRIVER}", "-xc", "-", "-o", str(made)
        ran = subprocess.run(command, input=source, env=variables, capture_output=True, text=True, errors="replace")
        if ran.returncode:
            raise Unavailable(f"gpulab cannot build the library that -lcuda needs:\n{ran.stderr[-2000:]}")
        made.replace(stub)
