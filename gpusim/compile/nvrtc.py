"""NVIDIA's run-time compiler. It needs no GPU and no driver."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from ..cache import Entry, key_of, load, stamp, store
from ..errors import CompileError
from ..interrupts import uninterrupted
from . import cutlass
from .complaints import CPP_ADVICE, REACHED_FROM, advice, cpp_summary, unclosed_brace
from .headers import ALWAYS, HEADER_FOLDERS, header_shims, included_files, toolkit_folders
from .lexer import bare_code, includes, reads_the_clock
from .nvrtc_options import X86_LINUX_TYPES, encoded

FILE_NAME = "gpulab_kernel.cu"

HOST_CODE = (
    "This is host code, and here only kernels and __device__ functions are compiled. Keep the kernel and launch it "
    "from Python, as kernel[grid, block](...). A whole program needs nvcc: save it as a .cu file, and run that with "
    "`gpulab run`."
)


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes  # machine code, for an sm_ architecture only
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
    uses_cutlass = cutlass.is_included(source)
    installed = [*toolkit_folders(), *([cutlass.header_folder()] if uses_cutlass else [])]
    # Unused variables are normal in a kernel that is half written.
    options = [
        f"--gpu-architecture={architecture}",
        "--std=c++17",
        "--diag-suppress=177,550",
        f"--pre-include={ALWAYS}",
        # Or the names in an unnamed namespace would differ between processes, and so between two kept builds.
        "--frandom-seed=1",
        *X86_LINUX_TYPES,
        *(f"--include-path={folder}" for folder in (*installed, *HEADER_FOLDERS)),
        *(cutlass.OPTIONS if uses_cutlass else ()),
    ]
    options.append("--generate-line-info" if optimise else "--device-debug")
    if names_only:
        options.append("--fdevice-syntax-only")
    if relocatable:  # which keeps device functions that no kernel of the text calls
        options.append("--relocatable-device-code=true")
    if report:
        options += ["--ptxas-options=-v", "--no-cache"]  # the driver's cache would skip the assembler
    shims, headers = header_shims(source), included_files(source)
    key = key_of("nvrtc", _compiler(), [*map(stamp, installed)], source, options, list(expressions), shims, headers)
    if (entry := load(key)) is None:
        entry = _compile(source, options, expressions, shims)
        is_repeatable = all(all(includes(text)) and not reads_the_clock(text) for text in (source, *headers.values()))
        if is_repeatable and included_files(source) == headers:  # or else one was saved while NVRTC worked
            store(key, entry)
    log = _tidied(entry["log"])
    return Compiled(
        entry["ptx"].decode(), entry["cubin"], entry["lowered"].decode().split(), log + advice(CPP_ADVICE, log)
    )


@cache
def _compiler() -> object:
    """The library that cuda.bindings will use. A build that is kept is spared importing those."""
    with uninterrupted():
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return stamp(str(load_nvidia_dynamic_lib("nvrtc").abs_path))


def _compile(source: str, options: list[str], expressions: Sequence[str], shims: dict[str, str]) -> Entry:
    # cuda.core's Program asks the driver for its version before it makes PTX, and takes no headers from memory.
    with uninterrupted():
        from cuda.bindings import nvrtc

    headers = {name.encode(): f"#pragma once\n{text}\n".encode() for name, text in shims.items()}
    _, program = nvrtc.nvrtcCreateProgram(
        source.encode(), FILE_NAME.encode(), len(headers), list(headers.values()), list(headers)
    )

    def fetch(what: str) -> bytes:
        if buffer := bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1] or 0):
            getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(encoded, options)))
        log = fetch("ProgramLog").rstrip(b"\0")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise _error(_tidied(log), status, source)
        lowered = b" ".join(nvrtc.nvrtcGetLoweredName(program, e.encode())[1] for e in expressions)
        return {"ptx": fetch("PTX").rstrip(b"\0"), "cubin": fetch("CUBIN"), "lowered": lowered, "log": log}
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _tidied(said: bytes) -> str:
    log = re.sub(rf"{FILE_NAME}\((\d+)\)", r"line \1", said.decode(errors="replace"))
    log = re.sub(r"nvrtc: warning: Architectures prior.*", "", log)  # of an old card, which no edit mends
    return re.sub(r"\n(\d+ (catastrophic )?errors? detected|Remark: The warnings|Compilation term).*", "", log).strip()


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
