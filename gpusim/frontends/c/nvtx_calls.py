"""NVTX's ranges and marks, which nvtx_injection.c passes on. As on a GPU, only a profiler asks for them."""

from ...profiler import Annotations, annotations_kept
from .calls import serves
from .images import text_at
from .state import Runtime

ASCII, WIDE, REGISTERED = 1, 2, 3  # nvtxMessageType_t
UNNAMED = "(no name)"


def _name(runtime: Runtime, kind: int, address: int) -> str:
    if not address or kind not in (ASCII, WIDE, REGISTERED):
        return UNNAMED
    if kind != WIDE:
        return text_at(runtime, address).decode(errors="replace")
    letters = list[int]()
    while letter := runtime.process.read(address + 4 * len(letters), 4).view("u4").item():
        letters.append(letter)
    return "".join(map(chr, letters))


def _annotations() -> Annotations:
    return annotations_kept()[-1]


@serves("nvtxInjectedRegisterString")
def register_name(runtime: Runtime, kind: int, address: int) -> int:
    """Of a range or a domain. Its handle is the address of a copy."""
    return runtime.process.lasting(_name(runtime, kind, address).encode())


@serves("nvtxInjectedMark")
def mark(runtime: Runtime, domain: int, kind: int, address: int) -> None:
    _annotations().mark(_name(runtime, kind, address))


@serves("nvtxInjectedPush")
def push_range(runtime: Runtime, domain: int, kind: int, address: int) -> int:
    return _annotations().push(_name(runtime, kind, address), (runtime.call.thread, domain))


@serves("nvtxInjectedPop")
def pop_range(runtime: Runtime, domain: int) -> int:
    return _annotations().pop((runtime.call.thread, domain))


@serves("nvtxInjectedStart")
def start_range(runtime: Runtime, domain: int, kind: int, address: int) -> int:
    return _annotations().start(_name(runtime, kind, address))


@serves("nvtxInjectedEnd")
def end_range(runtime: Runtime, number: int) -> None:
    _annotations().end(number)
