"""What `gpulab doctor` looks at. Each piece is really used, since one that imports may still not work."""

import importlib.util
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gpulab
from gpusim.compile import OPTIONAL, cutlass_package, environment, is_too_old
from gpusim.frontends.cupy import how_to_get_cupy
from install_gpulab import needs_cuda_12

Status = Literal["ok", "note", "warn", "fail"]  # only "fail" stops the course

_REINSTALL = "Install gpulab again in a new virtual environment."


class Check(NamedTuple):
    status: Status
    subject: str
    found: str
    advice: str = ""


class ListedCard(NamedTuple):
    name: str
    driver: str
    capability: str

    @property
    def driver_major(self) -> int:
        return int(self.driver.split(".")[0])

    @property
    def needs_cuda_12(self) -> bool:
        return needs_cuda_12(self.driver, self.capability)


def examine() -> Iterator[Check]:
    """One check a piece, each as soon as it is known."""
    yield Check("ok", "Python", f"{platform.python_version()} at {sys.executable}")

    card, driver = _driver()
    yield driver
    extra = "gpu-cu12" if card and card.needs_cuda_12 else "gpu"
    install = f'In the gpulab folder, run `make doctor` or `pip install ".[{extra}]"`.'
    yield _card(card, install)

    yield _probe("NVRTC", _nvrtc, "fail", _REINSTALL)
    yield _probe("Numba", _numba, "fail", _REINSTALL)
    yield _probe("nvcc", _nvcc, "note", "Only lessons 12 and 13 need it.")
    yield _probe("Debuggers", _debuggers, "note", "Lesson 13 shows recordings of them instead.")
    yield _probe("CUTLASS", lambda: cutlass_package().version, "note", "Only lesson 16 needs it.")
    for subject, module, probe in (("CuPy", "cupy", _cupy), ("cuBLAS", "nvmath", _cublas)):
        if card or importlib.util.find_spec(module):
            yield _probe(subject, probe, "warn" if card else "note", install)
        else:
            lack = ("not installed", how_to_get_cupy()) if module == "cupy" else ("not installed; only a GPU needs it",)
            yield Check("note", subject, *lack)
    yield _probe("JupyterLab", _jupyterlab, "warn", "Run `pip install jupyterlab`, or use another editor.")
    yield _probe("Runs on", _side, "fail", "Fix what is marked above, or unset GPULAB_BACKEND.")


def _probe(subject: str, probe: Callable[[], str], otherwise: Status, advice: str) -> Check:
    try:
        return Check("ok", subject, probe())
    except Exception as error:  # a broken library can raise anything
        return Check(otherwise, subject, _summary(error), advice)


def _summary(error: Exception) -> str:
    # CuPy opens its messages with a rule of "=".
    lines = [line.strip() for line in str(error).splitlines() if re.search(r"\w", line)]
    return lines[0] if lines else type(error).__name__


def _run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr or f"{command[0]} exited with {done.returncode}")
    return done.stdout


def _driver() -> tuple[ListedCard | None, Check]:
    # Ask nvidia-smi, which answers even when no Python package can reach the card.
    if shutil.which("nvidia-smi") is None:
        advice = "If this machine has an NVIDIA card, install its driver (580 or newer)."
        return None, Check("note", "Driver", "none found", advice)
    try:
        rows = _run("nvidia-smi", "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader")
        row = re.search(r"^(.+), (\d[\d.]*), (\d+\.\d+)$", rows, re.MULTILINE)
        if row is None:
            raise RuntimeError(f"nvidia-smi lists no card: {rows}")
        card = ListedCard(*row.groups())
        cuda = re.search(r"CUDA[\w ]* Version *: *([\d.]+)", _run("nvidia-smi"))
    except Exception as error:
        advice = "Restart the machine. If that does not help, install the driver again (580 or newer)."
        return None, Check("warn", "Driver", _summary(error), advice)
    found = card.driver + (f", for CUDA up to {cuda[1]}" if cuda else "")
    if card.driver_major < 525:
        return card, Check("warn", "Driver", found, "Update it: CUDA 12.9 needs 525, and 13.0 needs 580.")
    return card, Check("ok", "Driver", found)


def _card(card: ListedCard | None, install: str) -> Check:
    listed = f"{card.name}, compute capability {card.capability}" if card else ""
    try:
        from .core import find_gpu

        gpu, reason = find_gpu()
    except Exception as error:
        return Check("warn", "Card", f"cannot look for one: {_summary(error)}", _REINSTALL)
    if gpu:
        return Check("ok", "Card", listed if card and card.name == gpu.name else gpu.name)
    if card is None and reason is None:
        return Check("note", "Card", "none found")
    if card and card.needs_cuda_12:
        install = f"It needs the CUDA 12.9 packages, in an environment that never held 13.0. {install}"
    return Check("warn", "Card", f"{listed or 'found'}, but unusable: {reason or 'CUDA cannot see it'}", install)


def _nvrtc() -> str:
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_header_directory

    source = b"#include <cuda_fp16.h>\n__global__ void probe(half *x) { *x = 1.0f; }"
    options = [f"-I{find_nvidia_header_directory('cudart')}".encode()]
    _, program = nvrtc.nvrtcCreateProgram(source, b"probe.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcDestroyProgram(program)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"cannot compile a kernel that includes CUDA's headers ({status.name})")
    _, major, minor = nvrtc.nvrtcVersion()
    return f"{major}.{minor}; compiles CUDA C++"


def _numba() -> str:
    from numba import cuda, float32

    def probe(x: Any) -> None:
        x[0] = 1

    ptx, _ = cuda.compile_ptx(probe, (float32[::1],), cc=(8, 0))
    release = re.search(r"release ([\d.]+\d)", ptx)
    nvvm = f"NVVM {release[1]}" if release else "NVVM"
    return f"numba-cuda {metadata.version('numba-cuda')} with {nvvm}; compiles Python"


def _nvcc() -> str:
    home = Path(environment(cublas=True)["CUDA_HOME"])
    release = re.search(r"release ([\d.]+)", _run(str(home / "bin/nvcc"), "--version"))
    found = f"{release[1] if release else 'unknown version'} in {home}"
    return f"{found}; one cell of lesson 12 needs 12.9 or newer" if is_too_old(home) else found


def _debuggers() -> str:
    environment(tuple(OPTIONAL))
    return ", ".join(OPTIONAL)


def _cupy() -> str:
    return str(importlib.import_module("cupy").__version__)


def _cublas() -> str:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    importlib.import_module("nvmath.bindings.cublas")
    library = Path(load_nvidia_dynamic_lib("cublas").abs_path or "cublas").name
    return f"{library} through nvmath-python {metadata.version('nvmath-python')}"


def _jupyterlab() -> str:
    importlib.import_module("jupyterlab.labapp")
    return metadata.version("jupyterlab")


def _side() -> str:
    device = gpulab.device()
    return f"the GPU ({device.name})" if device.is_gpu else "the simulator; GPU cells show recordings"
