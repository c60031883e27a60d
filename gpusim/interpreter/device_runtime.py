"""Serves one grid's calls of CUDA's runtime. The work that it asks for is noted, and done once the grid has ended.

That is an order which a card may choose too, since a kernel has no way to wait for the work that it starts.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, ClassVar, NamedTuple

from ..errors import Refused
from ..findings import Site
from ..geometry import Geometry
from ..h100 import ATTRIBUTES
from ..heap import Array
from ..limits import geometry
from ..ptx.runtime_library import ERROR_TEXTS, ERRORS, PER_THREAD

INVALID_VALUE, NO_MEMORY, BAD_CONFIGURATION, BAD_DIRECTION, BAD_DEVICE, BAD_HANDLE = 1, 2, 9, 21, 101, 400
LEGACY_STREAM, THREADS_STREAM, TAIL_STREAM, FIRE_AND_FORGET = 1, 2, 3, 4
STREAM_FLAGS, EVENT_FLAGS = {0: "cudaStreamDefault", 1: "cudaStreamNonBlocking"}, {2: "cudaEventDisableTiming"}
ON_THE_DEVICE = (3, 4)  # the directions cudaMemcpyDeviceToDevice and cudaMemcpyDefault
TAIL = "tail"

_handles = count(2**12)  # no two grids share one, so a parent's is known for a stranger in its child


class Caller(NamedTuple):
    block: int
    thread: int
    site: Site
    variable_at: Callable[[int], tuple[Array, Array]]  # one of its own: the bytes, and which have been written


class ChildLaunch(NamedTuple):
    kernel: int  # its address
    geometry: Geometry
    parameters: bytes
    written: bytes  # 1 for each of those that is


class Transfer(NamedTuple):
    """A copy of rows; or with no source, a memset."""

    target: int
    target_pitch: int
    source: int | None
    source_pitch: int
    width: int
    height: int
    value: int = 0


class Command(NamedTuple):
    work: ChildLaunch | Transfer
    block: int
    thread: int
    site: Site
    stream: Hashable
    after: dict[Hashable, int]  # for each stream, the number of its last command that ends before this one starts


@dataclass(eq=False)
class RuntimeFailure(Exception):
    code: int
    why: str
    is_harmless: bool = False  # as a launch of no blocks is
    caller: Caller | None = None
    is_seen: bool = False  # by the kernel

    @property
    def name(self) -> str:
        return ERRORS[self.code][0]


@dataclass
class DeviceRuntime:
    limit_on: Callable[[int], int] = lambda what: 0
    check_launch: Callable[[int, Geometry], None] = lambda kernel, shape: None  # raises Refused
    commands: list[Command] = field(default_factory=list)
    failures: list[RuntimeFailure] = field(default_factory=list)
    # The grid's own accesses after it had given so many commands, by their lines. Each is an observer of footprints.
    later_accesses: dict[tuple[int, Site], Any] = field(default_factory=dict)
    _last_errors: dict[tuple[int, int], RuntimeFailure] = field(default_factory=dict)
    _configurations: dict[tuple[int, int, int], tuple[int, ...]] = field(default_factory=dict)
    _streams: dict[Hashable, dict[Hashable, int]] = field(default_factory=dict)  # what each has come after
    _events: dict[int, dict[Hashable, int]] = field(default_factory=dict)

    def start_again(self) -> None:
        for record in vars(self).values():
            if isinstance(record, list | dict):
                record.clear()

    def serve(self, name: str, caller: Caller, arguments: list[int], is_checked: bool) -> tuple[int, int]:
        """The status and the value. `is_checked` says whether the kernel looks at that status."""
        self._caller, self._is_per_thread = caller, name.endswith(PER_THREAD)
        if name in ("GetLastError", "PeekAtLastError"):
            return self._last_error(forget=name == "GetLastError"), 0
        try:
            return 0, self.CALLS[name.removesuffix(PER_THREAD)](self, *arguments) or 0
        except RuntimeFailure as failure:
            failure.caller, failure.is_seen = caller, is_checked
            self.failures.append(failure)
            self._last_errors[caller.block, caller.thread] = failure
            return failure.code, 0

    def _last_error(self, forget: bool) -> int:
        if not (failure := self._last_errors.get(thread := (self._caller.block, self._caller.thread))):
            return 0
        if forget:
            del self._last_errors[thread]
        failure.is_seen = True
        return failure.code

    # Streams and events

    def _stream(self, handle: int) -> Hashable:
        """A block's threads share a default stream."""
        if handle == THREADS_STREAM or (not handle and self._is_per_thread):
            return self._caller.block, self._caller.thread
        if handle in (0, LEGACY_STREAM):
            return (self._caller.block,)
        if handle in (TAIL_STREAM, FIRE_AND_FORGET):
            return TAIL if handle == TAIL_STREAM else next(_handles)
        return _known(handle, self._streams, "stream")

    def _create(self, table: dict[Any, Any], flags: int, known: dict[int, str]) -> int:
        if flags not in known:
            raise RuntimeFailure(INVALID_VALUE, f"In a kernel, this call needs the flag {' or '.join(known.values())}.")
        table[handle := next(_handles)] = {}
        return handle

    def _destroy(self, table: dict[Any, Any], handle: int, what: str) -> None:
        del table[_known(handle, table, what)]

    def _for_events(self, handle: int) -> dict[Hashable, int]:
        if handle in (TAIL_STREAM, FIRE_AND_FORGET):
            raise RuntimeFailure(INVALID_VALUE, "Events do not work in the tail-launch and fire-and-forget streams.")
        return self._streams.setdefault(self._stream(handle), {})

    def _record(self, event: int, stream: int, flags: int = 0) -> None:
        self._events[_known(event, self._events, "event")] = dict(self._for_events(stream))

    def _wait(self, stream: int, event: int, flags: int) -> None:
        after, recorded = self._for_events(stream), self._events[_known(event, self._events, "event")]
        after |= {other: number for other, number in recorded.items() if number > after.get(other, -1)}

    # Work

    def _enqueue(self, work: ChildLaunch | Transfer, handle: int) -> None:
        after = self._streams.setdefault(stream := self._stream(handle), {})
        self.commands.append(Command(work, *self._caller[:3], stream, dict(after)))
        after[stream] = len(self.commands) - 1

    def _configure(self, buffer: int, *configuration: int) -> None:
        self._configurations[self._caller.block, self._caller.thread, buffer] = configuration

    def _launch_configured(self, buffer: int, stream: int) -> None:
        kernel, grid, block, shared = self._configurations.pop((self._caller.block, self._caller.thread, buffer))
        self._launch(kernel, buffer, grid, block, shared, stream)

    def _launch(self, kernel: int, buffer: int, grid: int, block: int, shared: int, stream: int) -> None:
        try:
            self.check_launch(kernel, shape := geometry(_dim3(grid), _dim3(block), shared))
        except Refused as refusal:
            raise RuntimeFailure(BAD_CONFIGURATION, str(refusal), is_harmless=0 in _dim3(grid)) from None
        data, written = (bytes(each) for each in self._caller.variable_at(buffer)) if buffer else (b"", b"")
        self._enqueue(ChildLaunch(kernel, shape, data, written), stream)

    def _copy(self, target: int, source: int, size: int, direction: int, stream: int) -> None:
        self._copy_rows(target, size, source, size, size, 1, direction, stream)

    def _copy_rows(self, *arguments: int) -> None:
        *rows, direction, stream = arguments
        if direction not in ON_THE_DEVICE:
            raise RuntimeFailure(BAD_DIRECTION, "A kernel can copy only with cudaMemcpyDeviceToDevice.")
        self._enqueue(Transfer(*rows), stream)

    def _fill(self, target: int, value: int, size: int, stream: int) -> None:
        self._fill_rows(target, size, value, size, 1, stream)

    def _fill_rows(self, target: int, pitch: int, value: int, width: int, height: int, stream: int) -> None:
        self._enqueue(Transfer(target, pitch, None, pitch, width, height, value % 256), stream)

    CALLS: ClassVar[dict[str, Callable[..., int | None]]] = {
        "Configure": _configure,
        "LaunchDeviceV2": _launch_configured,
        "LaunchDevice": _launch,
        "MemcpyAsync": _copy,
        "Memcpy2DAsync": _copy_rows,
        "MemsetAsync": _fill,
        "Memset2DAsync": _fill_rows,
        "StreamCreateWithFlags": lambda r, flags: r._create(r._streams, flags, STREAM_FLAGS),
        "EventCreateWithFlags": lambda r, flags: r._create(r._events, flags, EVENT_FLAGS),
        "StreamDestroy": lambda r, handle: r._destroy(r._streams, handle, "stream"),
        "EventDestroy": lambda r, handle: r._destroy(r._events, handle, "event"),
        "EventRecord": _record,
        "EventRecordWithFlags": _record,
        "StreamWaitEvent": _wait,
        "Malloc": lambda r, address, size: _allocated(address, size),
        "GetErrorName": lambda r, code: _place_of_text(code, 0),
        "GetErrorString": lambda r, code: _place_of_text(code, 1),
        "GetDevice": lambda r: 0,
        "GetDeviceCount": lambda r: 1,
        "DeviceGetAttribute": lambda r, number, device: _attribute(number, device),
        "DeviceGetLimit": lambda r, what: r.limit_on(what),
    }


def _known(handle: int, table: dict[Any, Any], what: str) -> int:
    if handle not in table:
        why = f"A kernel can use only the {what}s that its own grid has created, and not yet destroyed."
        raise RuntimeFailure(BAD_HANDLE, f"{why} Those of the host, or of a parent, mean nothing here.")
    return handle


def _dim3(packed: int) -> tuple[int, ...]:
    return tuple(packed >> 32 * axis & 2**32 - 1 for axis in range(3))


def _allocated(address: int, size: int) -> int:
    if not size:
        raise RuntimeFailure(INVALID_VALUE, "A kernel cannot allocate 0 bytes.", is_harmless=True)
    if not address:
        why = "The heap from which kernels allocate is full. The host can enlarge it with cudaLimitMallocHeapSize."
        raise RuntimeFailure(NO_MEMORY, why)
    return address


def _place_of_text(code: int, which: int) -> int:
    return ERROR_TEXTS.index(ERRORS.get(code, ERRORS[-1])[which].encode() + b"\0")


def _attribute(number: int, device: int) -> int:
    from cuda.bindings.runtime import cudaDeviceAttr

    if device:
        raise RuntimeFailure(BAD_DEVICE, f"There is no device {device}.")
    if not (names := [name for name, known in cudaDeviceAttr.__members__.items() if known == number]):
        raise RuntimeFailure(INVALID_VALUE, f"There is no attribute {number}.")
    return max((ATTRIBUTES.get(name.removeprefix("cudaDevAttr"), 0) for name in names), key=abs)
