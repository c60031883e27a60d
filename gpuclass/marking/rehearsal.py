"""Tries the grader's own tools on code that is known to be right, so that no student is failed for their faults.

It is confined much as a student's code is. But it may write to the caches that students share, and so fills them.
"""

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from gpulab.core import kernel
from gpulab.exercises import with_own, words
from gpusim.compile import cutlass_package, environment, run
from gpusim.errors import Unavailable
from gpusim.frontends.running import SIMULATED_CARD, simulated

from ..contents import Lesson, read_course
from .confinement import READ, WRITE, Confinement, shared_caches
from .holdings import digest
from .landlock import Files, can_refuse
from .marks import Found, refused
from .notebook import NotebookRun

IN_CPP = "#include <cuda_fp16.h>\n__global__ void store(float* x) { *x = __half2float(__float2half(1)); }"
PROGRAM = {
    "main.cu": """#include <vector>
extern "C" int one(void);
__global__ void store(int* x, int value) { *x = value; }
int main() {
    std::vector<int> host(1);
    int* x;
    cudaMalloc(&x, sizeof(int));
    store<<<1, 1>>>(x, one());
    cudaMemcpy(host.data(), x, sizeof(int), cudaMemcpyDeviceToHost);
    return cudaFree(x) || host[0] != 1;
}""",
    "one.c": "int one(void) { return 1; }",
}


def _in_python(x: np.ndarray) -> None:
    x[0] = 1


def _launch(source: object) -> None:
    kernel(source)[1, 1](x := np.zeros(1, np.float32))
    if x[0] != 1:
        raise Unavailable("A right kernel gave a wrong result.")


def _build_and_run(variables: dict[str, str]) -> None:
    for name, text in PROGRAM.items():
        Path(name).write_text(text)
    ran = run(["nvcc", f"-arch={SIMULATED_CARD}", *PROGRAM, "-o", "program"], Path.cwd(), variables)
    if ran.status or (ran := simulated([os.path.abspath("program")], variables, 300, None)[0]).status:
        raise Unavailable(f"A right program ended with exit status {ran.status}.{words(ran)}")


def _fill_the_cache(lesson: Lesson, confinement: Confinement) -> None:
    """A kernel of CUTLASS's takes seconds to build, and most of a lesson's are the same for every student."""
    with suppress(Unavailable, OSError):
        stamp = shared_caches()[0] / f"rehearsed-{digest(lesson.solved, sys.prefix, cutlass_package().version)[:16]}"
        if not stamp.exists():
            trusting = Confinement(scratch := confinement.scratch, replace(confinement.settings, is_confined=False))
            trusting.own_folder = confinement.own_folder
            NotebookRun(dict(enumerate(lesson.solved, 1)), [lesson], trusting, seed=1).run(scratch / "work", scratch)
            stamp.touch()


def rehearse(confinement: Confinement, stems: Sequence[str]) -> Found:
    """`stems` are the lessons that have been worked on. What it finds is nothing, or a refusal."""
    held = [lesson for lesson in read_course(confinement.settings.own_folder) if lesson.path.stem in stems]
    steps: dict[str, Callable[[], object]] = {
        "Matplotlib": lambda: import_module("matplotlib.pyplot"),
        "the exercises": lambda: with_own(confinement.own_folder),
    }
    if any(lesson.answers.keys() - lesson.files.keys() for lesson in held):
        steps["Jupyter"] = lambda: import_module("ipykernel.kernelapp")
        steps["Numba's compiler"] = lambda: _launch(_in_python)
        steps["NVIDIA's compiler of C++"] = lambda: _launch(IN_CPP)
    for lesson in (lesson for lesson in held if re.search(r"#include\s*.(cutlass|cute)/", "".join(lesson.solved))):
        steps[lesson.path.name] = partial(_fill_the_cache, lesson, confinement)
    confinement.move_to(confinement.scratch)
    with suppress(Unavailable):  # with a tool that is simply missing, only its own exercises go ungraded
        tools = environment()
        if any(lesson.files for lesson in held):
            steps["nvcc and gcc"] = lambda: _build_and_run(tools)
            if not can_refuse(Files.REFER):  # before Linux 5.19, confined code cannot move a build into the cache
                _build_and_run(tools)
    for folder in shared_caches():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    writable = [confinement.scratch, *shared_caches(), *confinement.software]  # the last for Python's bytecode
    confinement.restrict([], *((path, READ | WRITE | Files.MAKE_SYM) for path in writable))
    for tool, step in steps.items():
        try:
            step()
        except Exception as error:  # a broken library can raise anything
            cause = error.__context__ or error  # without the advice that is meant for a kernel's author
            return refused(f"{tool} failed with {type(cause).__name__}: {cause}")
    return Found()
