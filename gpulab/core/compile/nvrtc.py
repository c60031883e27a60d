"""NVIDIA's run-time compiler. It needs no GPU and no driver."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from ..errors import CompileError
from . import cutlass
from .complaints import CPP_ADVICE, REACHED_FROM, advice, cpp_summary

FILE_NAME = "gpulab_kernel.cu"

# NVRTC has printf, assert and the math functions built in, but none of the headers that textbooks include.
_INTEGERS = "".join(
    f"typedef signed {c} int{bits}_t; typedef unsigned {c} uint{bits}_t;"
    for bits, c in ((8, "char"), (16, "short"), (32, "int"), (64, "long long"), ("ptr", "long long"))
)
_MATH = "abs ceil cos erf exp exp2 fabs floor fma fmax fmin fmod isinf isnan log log2 pow round sin sqrt tan tanh"
_ALWAYS = "gpulab_types.h"  # what nvcc gives a program that includes nothing
_HEADERS = {
    # CUTLASS calls std::sqrt on cards older than 5.3, and includes nothing for it.
    _ALWAYS: "typedef unsigned int uint; typedef unsigned short ushort; namespace std { using ::size_t, ::sqrt; }",
    "stdio.h cstdio string.h cstring assert.h cassert stddef.h cstddef stdbool.h time.h ctime sys/time.h unistd.h "
    "algorithm chrono iomanip iostream limits numeric random string vector "
    "cuda.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h cublas_v2.h": "",
    "stdlib.h cstdlib": "#define RAND_MAX 2147483647",
    "stdint.h cstdint": f"{_INTEGERS} namespace std {{ {_INTEGERS} }}\n#define INT32_MAX 2147483647\n"
    "#define INT32_MIN (-INT32_MAX - 1)\n#define UINT32_MAX 4294967295U",
    "math.h cmath": "#define INFINITY __int_as_float(0x7f800000)\n#define NAN __int_as_float(0x7fffffff)\n"
    "#define M_PI 3.14159265358979323846\n#define M_E 2.7182818284590452354\n#define HUGE_VALF INFINITY\n"
    "#define M_SQRT2 1.41421356237309504880\n#define M_SQRT1_2 0.70710678118654752440\n"
    "#define M_LN2 0.69314718055994530942\n"
    + "".join(f"namespace std {{ using ::{name}; }}" for name in _MATH.split()),
    "float.h cfloat": "#define FLT_MAX 3.402823466e38f\n#define FLT_MIN 1.175494351e-38f\n"
    "#define FLT_EPSILON 1.192092896e-7f\n#define DBL_MAX 1.7976931348623157e308",
    "limits.h climits": "#define INT_MAX 2147483647\n#define INT_MIN (-INT_MAX - 1)\n#define UINT_MAX 4294967295U",
}
HOST_CODE = (
    "This is host code, and here only kernels and __device__ functions are compiled. Keep the kernel and launch it "
    "from Python, as kernel[grid, block](...). Whole programs need nvcc: see lesson 12."
)


class Compiled(NamedTuple):
    image: bytes  # PTX for a compute_ architecture, machine code for an sm_ one
    lowered: list[str]  # the linker's name for each expression
    warnings: str


@cache
def _include_options() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    folders = (find_nvidia_header_directory(library) for library in ("cudart", "cccl", "nvcc"))
    return [f"--include-path={folder}" for folder in dict.fromkeys(folders) if folder]


def compile_cpp(
    source: str,
    architecture: str,
    expressions: Sequence[str] = (),
    optimise: bool = True,
    report: bool = False,
    names_only: bool = False,
) -> Compiled:
    """With `report`, the warnings also hold the assembler's account of registers and memory.

    `names_only` stops once the expressions are lowered, which is several times as fast.
    """
    from cuda.bindings import nvrtc

    # Unused variables are normal in an exercise that is half done.
    options = [
        f"--gpu-architecture={architecture}",
        "--std=c++17",
        "--diag-suppress=177,550",
        f"--pre-include={_ALWAYS}",
        *_include_options(),
    ]
    options.append("--generate-line-info" if optimise else "--device-debug")
    if names_only:
        options.append("--fdevice-syntax-only")
    if report:
        options += ["--ptxas-options=-v", "--no-cache"]  # the driver's cache would skip the assembler
    if not cutlass.is_included(source):
        return _compile(source, options, expressions)
    options += cutlass.options()
    choices = [option for option in options if not option.startswith("--include-path")]  # environments may share
    inputs = (source.rstrip(), choices, list(expressions), _HEADERS, nvrtc.nvrtcVersion()[1:])
    return Compiled(*cutlass.cached(inputs, lambda: _compile(source, options, expressions)))


def _compile(source: str, options: list[str], expressions: Sequence[str]) -> Compiled:
    from cuda.bindings import nvrtc

    headers = {
        name.encode(): f"#pragma once\n{text}\n".encode() for key, text in _HEADERS.items() for name in key.split()
    }
    _, program = nvrtc.nvrtcCreateProgram(
        source.encode(), FILE_NAME.encode(), len(headers), list(headers.values()), list(headers)
    )

    def fetch(what: str) -> bytes:
        buffer = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        log = re.sub(rf"{FILE_NAME}\((\d+)\)", r"line \1", log)
        log = re.sub(r"nvrtc: warning: Architectures prior.*", "", log)  # of an old card, which no edit mends
        log = re.sub(
            r"\n(\d+ (catastrophic )?errors? detected|Remark: The warnings|Compilation term).*", "", log
        ).strip()
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise _error(log, status)
        lowered = [nvrtc.nvrtcGetLoweredName(program, e.encode())[1].decode() for e in expressions]
        return Compiled(
            fetch("CUBIN") if "=sm_" in options[0] else fetch("PTX").rstrip(b"\0"),
            lowered,
            log + advice(CPP_ADVICE, log),
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _error(log: str, status: Any) -> CompileError:
    host = re.search(r"line (\d+): error: .*(?:host function|__host__ function).*\n(.*)", log)
    if host:
        return CompileError(f"line {host[1]}:\n  {host[2].strip()}\n{HOST_CODE}", int(host[1]))
    first = re.search(r"line (\d+): (?:catastrophic )?error", log) or REACHED_FROM.search(log)
    complaints = list(dict.fromkeys(map(cpp_summary, re.split(r"\n\n+", log or status.name))))
    complaints[0] += advice(CPP_ADVICE, complaints[0])
    more = [f"(and {len(complaints) - 3} more)"] if len(complaints) > 3 else []
    return CompileError("\n\n".join(complaints[:3] + more), int(first[1]) if first else None)
