"""NVIDIA's run-time compiler. It needs no GPU and no driver."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..errors import CompileError
from ..interrupts import uninterrupted
from . import cutlass
from .complaints import CPP_ADVICE, REACHED_FROM, advice, cpp_summary, unclosed_brace
from .headers import ALWAYS, bare_code, include_folders, own_headers, stand_ins

FILE_NAME = "gpulab_kernel.cu"

HOST_CODE = (
    "This is host code, and here only kernels and __device__ functions are compiled. Keep the kernel and launch it "
    "from Python, as kernel[grid, block](...). Whole programs need nvcc: see lesson 12."
)


class Compiled(NamedTuple):
    image: bytes  # PTX for a compute_ architecture, machine code for an sm_ one
    lowered: list[str]  # the linker's name for each expression
    warnings: str


def compile_cpp(
    source: str,
    architecture: str,
    expressions: Sequence[str] = (),
    optimise: bool = True,
    report: bool = False,
    names_only: bool = False,
    relocatable: bool = False,
) -> Compiled:
    """With `report`, the warnings also hold the assembler's account of registers and memory.

    `names_only` stops once the expressions are lowered, which is several times as fast.
    """
    with uninterrupted():
        from cuda.bindings import nvrtc

    # Unused variables are normal in an exercise that is half done.
    options = [
        f"--gpu-architecture={architecture}",
        "--std=c++17",
        "--diag-suppress=177,550",
        f"--pre-include={ALWAYS}",
        *(f"--include-path={folder}" for folder in include_folders()),
    ]
    options.append("--generate-line-info" if optimise else "--device-debug")
    if names_only:
        options.append("--fdevice-syntax-only")
    if relocatable:  # which keeps device functions that no kernel of the text calls
        options.append("--relocatable-device-code=true")
    if report:
        options += ["--ptxas-options=-v", "--no-cache"]  # the driver's cache would skip the assembler
    if not cutlass.is_included(source):
        return _compile(source, options, expressions)
    options += cutlass.options()
    choices = [option for option in options if not option.startswith("--include-path")]  # environments may share
    inputs = (
        source.rstrip(),
        choices,
        list(expressions),
        stand_ins(source),
        own_headers(source),
        nvrtc.nvrtcVersion()[1:],
    )
    return Compiled(*cutlass.cached(inputs, lambda: _compile(source, options, expressions)))


def _compile(source: str, options: list[str], expressions: Sequence[str]) -> Compiled:
    from cuda.bindings import nvrtc

    headers = {name.encode(): f"#pragma once\n{text}\n".encode() for name, text in stand_ins(source).items()}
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
            raise _error(log, status, source)
        lowered = [nvrtc.nvrtcGetLoweredName(program, e.encode())[1].decode() for e in expressions]
        return Compiled(
            fetch("CUBIN") if "=sm_" in options[0] else fetch("PTX").rstrip(b"\0"),
            lowered,
            log + advice(CPP_ADVICE, log),
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _error(log: str, status: Any, source: str) -> CompileError:
    if 'At end of source: error: expected a "}"' in log and (line := unclosed_brace(bare_code(source))):
        quote = source.split("\n")[line - 1].strip()
        return CompileError(f"line {line}:\n  {quote}\nA closing brace is missing. It is probably this line's.", line)
    host = re.search(r"line (\d+): error: .*(?:host function|__host__ function).*\n(.*)", log)
    if host:
        return CompileError(f"line {host[1]}:\n  {host[2].strip()}\n{HOST_CODE}", int(host[1]))
    first = re.search(r"line (\d+): (?:catastrophic )?error", log) or REACHED_FROM.search(log)
    complaints = list(dict.fromkeys(map(cpp_summary, re.split(r"\n\n+", log or status.name))))
    complaints[0] += advice(CPP_ADVICE, complaints[0])
    more = [f"(and {len(complaints) - 3} more)"] if len(complaints) > 3 else []
    return CompileError("\n\n".join(complaints[:3] + more), int(first[1]) if first else None)
