"""What Numba and CuPy share when they run on the simulator: one set of streams, of pinned memory and of reports."""

import atexit
import ctypes
import threading
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.format import descr_to_dtype

from ..array_kinds import View
from ..device import DEVICE, Event, Launch, Reports, Sanitizer, Stream, listeners
from ..errors import KernelError, UserError
from ..findings import Finding
from ..heap import HEAP_START, Allocation
from ..host import running_shell
from .callers import users_line

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # CUDA's own handles
GARBAGE = "This copies garbage to the host: nothing has written that part of the device array."
TOO_EARLY_FOR_A_TIME = (
    "The host asks for a time without having waited for both events. If the card has not reached them, "
    "the call fails. Call synchronize() on the later one first."
)
Side = View | np.ndarray  # of a copy


class Session:
    def __init__(self) -> None:
        self.has_begun = False  # whether this process's libraries are to use the simulator
        self.has_a_gpu = False  # whether gpulab has chosen one
        self.gives_cupys_arrays = False  # whether gpulab's new arrays are to be CuPy's
        self.reports = Reports()
        self.sanitizer = Sanitizer(self.reports)
        self._streams, self._numbers = {PER_THREAD_STREAM: Stream(PER_THREAD_STREAM)}, count(0x1000, 0x10)
        self.mirrors = {0: DEVICE.queues.default}  # of a GPU's streams whose waits are heard of, by handle
        self._captures = DEVICE.captures  # since a stream may be destroyed after Python has dropped this module's names
        self._pinned: dict[int, int] = {}  # sizes, by the host's address
        self._shared: WeakValueDictionary[int, Allocation] = WeakValueDictionary()  # by the host's address

    def begin(self) -> None:
        """In a notebook, each cell is like a program of its own."""
        if not self.has_begun:
            self.has_begun = True
            DEVICE.listeners.append(self.sanitizer)
            atexit.register(self.sanitizer.finish)
            if shell := running_shell():
                shell.events.register("post_run_cell", lambda result: self.finish())

    def finish(self) -> list[Finding]:
        """At the end of a cell or a test. Returns its findings, which the next one may then have again."""
        self.sanitizer.finish()
        findings = list(self.reports.findings)
        self.reports.forget()
        DEVICE.repeats.forget()
        return findings

    # Streams and events

    def new_stream(self, is_blocking: bool = True, priority: int = 0) -> int:
        """Returns its handle, which means the same stream to every library."""
        handle = next(self._numbers)
        self._streams[handle] = Stream(handle, is_blocking, priority)
        return handle

    def destroy_stream(self, handle: int) -> None:
        if stream := self._streams.pop(handle, None):
            self._captures.abandon(stream)

    def stream(self, handle: int | None) -> Stream:
        if not handle or handle == LEGACY_STREAM:
            return DEVICE.queues.default
        if handle not in self._streams:
            raise UserError(f"The stream {handle:#x} was never created on the simulator, or has been destroyed.")
        return self._streams[handle]

    def mirror(self, handle: int) -> Stream:
        """It is given no work, and serves to follow the order of a GPU's."""
        return self.mirrors.get(handle) or self.mirrors.setdefault(handle, Stream(handle))

    def wait(self, until: Stream | Event | None = None) -> None:
        with DEVICE.heap.lock:
            DEVICE.before_a_wait(until)
            DEVICE.queues.wait(until)

    def is_ready(self, mark: Stream | Event) -> bool:
        """The answer to a query. If that is yes, the host has waited."""
        if is_ready := DEVICE.is_ready(mark, users_line()()):
            self.wait(mark)
        return is_ready

    def milliseconds_between(self, start: Event, end: Event) -> float:
        """An estimate, and the user is told so. Both events are timed, and have been recorded."""
        if not all(map(DEVICE.queues.has_passed, (start, end))):
            self.reports.add(Finding.at(users_line()(), "unsynchronized", TOO_EARLY_FOR_A_TIME))
        for caveat in DEVICE.clock.caveats:
            self.reports.say(caveat)
        return 1000 * DEVICE.seconds_between(start, end)

    def call_in_turn(self, stream: Stream, function: Callable[[], object]) -> None:
        """Puts a function of the host's in a stream."""

        def call(turn: Event) -> None:
            DEVICE.queues.wait(turn)
            function()

        with DEVICE.heap.lock:
            DEVICE.call_host(stream, call, users_line())
        self.be_patient()

    def be_patient(self) -> None:
        """Calls the host's functions that are queued, unless the host soon waits for them itself."""

        def lose_patience() -> None:
            with DEVICE.heap.lock:
                DEVICE.host_functions.lose_patience()

        if DEVICE.host_functions:
            threading.Timer(DEVICE.host_functions.patience, lose_patience).start()

    # Memory

    def share(self, allocation: Allocation) -> int:
        """Makes a new allocation pinned or managed memory. Returns the address at which the host has it."""
        allocation.is_pinned, self._shared[allocation.data.ctypes.data] = True, allocation
        DEVICE.share(allocation)
        return int(allocation.data.ctypes.data)

    def pin(self, address: int, size: int) -> None:
        """For memory of the host's own, whose accesses are not followed."""
        self._pinned[address] = size

    def unpin(self, address: int) -> None:
        self._pinned.pop(address, None)

    def locate(self, address: int) -> tuple[Allocation, int] | None:
        """The allocation that a pointer of the device's or of the host's leads into, and how far into it."""
        if address >= HEAP_START:
            allocation = DEVICE.heap.find(address)
            return (allocation, address - allocation.address) if allocation else None
        shared = ((each, address - start) for start, each in list(self._shared.items()))
        return next(((each, offset) for each, offset in shared if 0 <= offset < each.data.size), None)

    def bytes_at(self, address: int, size: int) -> Side:
        """The device's, or else the host's."""
        if not (found := self.locate(address)):
            if address >= HEAP_START or not address:
                raise UserError(f"The pointer {address:#x} leads to no array. Has its array been freed?")
            return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        allocation, start = found
        if not 0 <= start <= allocation.data.size - size:
            what = f"{size:,} bytes, from byte {start:,} on, of an array that has {allocation.data.size:,}"
            raise KernelError([Finding.at(users_line()(), "out-of-bounds", f"This call uses {what}.")])
        return View(DEVICE, allocation, allocation.data[start : start + size])

    def array_of(self, interface: Mapping[str, Any]) -> View:
        """What a `__cuda_array_interface__` describes, with no copy."""
        shape, dtype = interface["shape"], np.dtype(interface["typestr"])
        if dtype.kind == "V" and interface.get("descr"):
            dtype = descr_to_dtype(interface["descr"])
        if 0 in shape:
            return DEVICE.allocate(shape, dtype)
        if not (found := self.locate(interface["data"][0])):
            raise UserError(
                "This array is not in the simulator's memory. Either it has been freed, or it is on a real GPU, "
                "and must be copied to the host first."
            )
        allocation, start = found
        return View(DEVICE, allocation, np.ndarray(shape, dtype, allocation.data, start, interface.get("strides")))

    def is_pinned(self, side: Side) -> bool:
        if isinstance(side, View):
            return side.allocation.is_pinned
        return any(0 <= side.ctypes.data - start < size for start, size in list(self._pinned.items()))

    # Work

    def copy(self, target: Side, source: Side, stream: Stream, is_async: bool) -> None:
        into, out_of = (
            "pinned" if self.is_pinned(side) else "device" if isinstance(side, View) else "pageable"
            for side in (target, source)
        )
        is_later = listeners() or DEVICE.captures.of or DEVICE.backlog  # and so the kernel that writes it has not run
        if into != "device" and not is_later and _is_garbage(source):
            self.sanitizer.remark(Finding.at(users_line()(), "suspect", GARBAGE))
        is_pinned = "pageable" not in (into, out_of)
        DEVICE.copy(target, source, is_pinned=is_pinned, stream=stream, place=users_line(), is_synchronous=False)
        # CUDA's "API synchronization behavior".
        if is_async and stream in DEVICE.captures.of:
            return
        if into == "pageable" or (not is_async and (into, out_of) != ("device", "device")):
            self.wait(stream)

    def launch(self, launch: Launch) -> Finding | None:
        """Returns the fault that has ended it, unless a listener has taken that. Raises Refused."""
        failures = []

        def around(ours: Launch, proceed: Callable[[], None]) -> None:
            proceed()
            if operation := ours.operation:
                print(operation.output, end="")  # at once, since a notebook has no end at which it could be lost
                DEVICE.queues.unseen.clear()
                if operation.failure and not ours.is_collected:
                    failures.append(operation.failure)
                    if has_returned:
                        self.fail(operation.failure.placed(ours.place))

        launch.around, has_returned = around, False
        DEVICE.launch(launch)
        has_returned = True
        return next(iter(failures), None)

    def fail(self, finding: Finding) -> NoReturn:
        """A script may catch the error, so it is reported too. A notebook would then show it twice."""
        if not running_shell():
            self.reports.add(finding)
        raise KernelError([finding]) from None


def _is_garbage(source: Side) -> bool:
    if not isinstance(source, View) or source.allocation.is_shared or source.allocation.written is None:
        return False
    return bool(source.size) and not source.allocation.written[source.offset :][: source.nbytes].any()


SESSION = Session()
