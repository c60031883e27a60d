"""The driver's compiler and linker. NVIDIA's ptxas and nvlink give the verdicts and the logs, and need no GPU."""

import re
import struct
import time
from dataclasses import dataclass, field
from pathlib import Path

from ...ptx import with_register_limit
from .calls import CannotServe, CPointer, Failure, serves
from .device_calls import write_string
from .images import Assembled, assembled, image_at, is_text, linked, path_at, ptx_of, with_ptx
from .kernel_sources import callers_files, sources_of
from .modules import best_ptx, ptx_in
from .state import Runtime

MAX_REGISTERS, WALL_TIME, INFO_LOG, ERROR_LOG = 0, 2, 3, 5  # CUjit_option. Each log's size is the next
CUBIN, PTX, FAT_BINARY, OBJECT, LIBRARY = range(5)  # CUjitInputType
WORD = struct.Struct("Q")


class JitOptions:
    """The program's array of values also takes the results."""

    def __init__(self, runtime: Runtime, count: int, keys: int, values: int) -> None:
        self._runtime, self._started, self._logs = runtime, time.monotonic(), {INFO_LOG: "", ERROR_LOG: ""}
        listed = runtime.memory.read_host(keys, 4 * count).view("i4").tolist() if count else []
        self._slots = {key: values + WORD.size * number for number, key in enumerate(listed)}
        self._values = {key: runtime.process.word_at(slot) for key, slot in self._slots.items()}
        self.most_registers = self._values.get(MAX_REGISTERS, 0) % 2**32

    def checked(self, built: Assembled, error: str, problem: str) -> bytes:
        """Gives the program the log, and returns the cubin."""
        self._logs[INFO_LOG if built.cubin else ERROR_LOG] += built.log
        for key, log in self._logs.items():
            if self._values.get(key) and (size := self._values.get(key + 1, 0) % 2**32):
                write_string(self._runtime, self._values[key], size, log)
                self._runtime.process.write(self._slots[key + 1], WORD.pack(min(len(log), size)))
        if WALL_TIME in self._slots:
            milliseconds = 1000 * (time.monotonic() - self._started)
            self._runtime.process.write(self._slots[WALL_TIME], struct.pack("f", milliseconds))
        if not built.cubin:
            error = "cudaErrorUnsupportedPtxVersion" if "Unsupported .version" in built.log else error
            raise Failure(error, f"{problem}\n{built.log.replace('input.ptx, ', '')[:1000]}")
        return built.cubin


def assemble_as_asked(runtime: Runtime, ptx: str, options: JitOptions, *more: str) -> bytes:
    return options.checked(assembled(runtime, ptx, *more), "cudaErrorInvalidPtx", "The assembler refuses this PTX:")


def readable(runtime: Runtime, ptx: str, options: JitOptions, path: Path | None) -> str:
    """`path` is the file that it came from."""
    text = sources_of(runtime).readable(ptx, [str(path)] if path else callers_files(runtime))
    return with_register_limit(text, options.most_registers) if options.most_registers else text


@dataclass
class LinkState:
    options: JitOptions
    parts: list[str] = field(default_factory=list)
    inputs: dict[str, bytes] = field(default_factory=dict)  # for nvlink
    result: int = 0  # the address of the cubin, which lasts as long as this does


@serves("cuLinkCreate_v2", "cuLinkCreate")
def create_link(runtime: Runtime, count: int, keys: int, values: int, out: CPointer) -> None:
    out.set(runtime.new_handle(LinkState(JitOptions(runtime, count, keys, values))))


def _link_at(runtime: Runtime, handle: int) -> LinkState:
    if not isinstance(link := runtime.handles.get(handle), LinkState):
        raise Failure("CUDA_ERROR_INVALID_HANDLE", "This link was never created, or has been destroyed.", "argument")
    return link


def _add(runtime: Runtime, link: LinkState, kind: int, image: bytes, path: Path | None = None) -> None:
    if kind > LIBRARY:
        raise CannotServe("The simulator has no link-time optimisation. Link PTX instead.")
    if kind == LIBRARY and b"cudadevrt" in (path.name.encode() if path else image):  # the simulator has its own
        link.inputs["libcudadevrt.a"] = image
        return
    if kind < OBJECT and (kind == PTX) != is_text(image):
        raise Failure("cudaErrorInvalidKernelImage", "The input is not of the type that this call names.")
    for text in ptx_of(image) if kind < OBJECT else _ptx_of_objects(image):
        link.inputs[f"part{len(link.inputs)}.cubin"] = assemble_as_asked(runtime, text, link.options, "--compile-only")
        link.parts.append(readable(runtime, text, link.options, path))


def _ptx_of_objects(image: bytes) -> list[str]:
    if not ptx_in(image):
        raise CannotServe("This object holds no PTX that the simulator can read. Build it with nvcc -no-compress.")
    return list(filter(None, map(best_ptx, re.split(rb"\x7fELF\x02\x01\x01[\0\3]", image))))  # one of the host's each


@serves("cuLinkAddData_v2", "cuLinkAddData")
def add_data(runtime: Runtime, handle: int, kind: int, address: int, size: int, *_: int) -> None:
    link = _link_at(runtime, handle)
    is_whole = kind >= OBJECT or (kind == PTX and size)
    _add(runtime, link, kind, runtime.process.read(address, size).tobytes() if is_whole else image_at(runtime, address))


@serves("cuLinkAddFile_v2", "cuLinkAddFile")
def add_file(runtime: Runtime, handle: int, kind: int, name: int, *_: int) -> None:
    link, path = _link_at(runtime, handle), path_at(runtime, name)
    _add(runtime, link, kind, path.read_bytes(), path)


@serves("cuLinkComplete")
def complete_link(runtime: Runtime, handle: int, out: CPointer, size_out: CPointer) -> None:
    link = _link_at(runtime, handle)
    cubin = link.options.checked(linked(runtime, link.inputs), "cudaErrorUnknown", "The linker refuses it:")
    image = with_ptx(cubin, link.parts)
    link.result = runtime.process.call("malloc", len(image))
    runtime.process.write(link.result, image)
    out.set(link.result)
    if size_out:
        size_out.set(len(image))


@serves("cuLinkDestroy")
def destroy_link(runtime: Runtime, handle: int) -> None:
    runtime.process.call("free", _link_at(runtime, handle).result)
    del runtime.handles[handle]
