"""Starts a program with the shims, and serves its calls until it ends."""

import ctypes
import os
import re
import resource
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from ...compile import TIMED_OUT, ended_with_children
from ...device import Device, Listener, Reports, listening, too_long
from ...device.blas import CublasError
from ...errors import CallFailed, Refused
from ...findings import Finding, SimulatorError
from . import contexts, crashes, ending, streams
from .calls import NO_MEMORY, SERVED, CannotServe, Failure, Hook, as_python, error_for
from .causes import FailedCall
from .executables import reads_the_hosts_clock, refuse_if_unfit
from .features import refusal
from .process import BadAddress, Call, Ended, Process
from .shims import PER_THREAD, Shims, unpacked_shims
from .state import LOST, Runtime
from .symboliser import Symboliser

STOPPED = 1  # the exit status of a program that gpulab could not take further
NOTICEABLE_SECONDS = 2e-3  # of the host's own work between two calls. Less is left off the card's clock, as noise
CALL_SECONDS = 1e-3
MFD_CLOEXEC = 1
OVERFLOWED = range(2**64 - 2**36, 2**64 - 2**16)  # sizes from a negative int. The very largest are asked for as a test
IGNORE_STICKY = re.compile(
    r"__cuda(?!Launch)|cublas|curand|nv|cuda(Get(Error|Last|Device)|PeekAt|DeviceReset|DeviceGetAttr|\w+Version)"
    r"|cu(Init|Get|Driver|Device|Ctx(Destroy|Push|Pop|[GS]etCurrent))"
)
UNSAFE_IN_A_CAPTURE = re.compile(
    r"cuda(Malloc(|Pitch|3D|Host|Managed|Array|3DArray)|Free(|Host|Array)|Host(Alloc|Register|Unregister))"
    r"|cuda(Stream|Event)(Synchronize|Query)|cublas(Create|Destroy)_v2|cuMem(Alloc|Free)(|Host|Pitch|Managed)(_v2)?"
)
IN_A_HOST_FUNCTION = (
    "A stream's host function or callback must not call CUDA. Queue this work in the stream after the function, or "
    "have the function wake another thread."
)

for _module in iter_modules([str(Path(__file__).parent)]):  # they fill the table of calls
    import_module(f".{_module.name}", __package__)


class _OutOfTime(Exception):
    pass


def simulate_program(
    command: Sequence[str],
    variables: Mapping[str, str],
    reports: Reports,
    seconds: float,
    hook: Hook | None = None,
    listener_for: Callable[[Device], Listener] | None = None,
    most_bytes: int | None = None,
    **options: Any,
) -> int:
    """Returns its exit status, as a shell reports it. No file may grow past `most_bytes`. The rest is subprocess's."""
    if most_bytes:
        options["preexec_fn"] = partial(_limit_files, most_bytes)
    with ExitStack() as cleanup:
        shims = cleanup.enter_context(unpacked_shims(variables, SERVED, program := Path(command[0])))
        refuse_if_unfit(program, shims.libraries.keys())
        ours, theirs = map(cleanup.enter_context, socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        # From the C library, since some of conda's Pythons lack os.memfd_create.
        cleanup.callback(os.close, shared_file := ctypes.CDLL(None).memfd_create(b"gpulab", MFD_CLOEXEC))
        variables = {**variables, **shims.loading(variables), "GPULAB_CHANNEL": str(theirs.fileno())}
        child = subprocess.Popen(command, env=variables, pass_fds=(theirs.fileno(), shared_file), **options)
        cleanup.enter_context(ended_with_children(child))
        theirs.close()
        server = _CallServer(
            child, ours, Symboliser(child.pid, variables["CUDA_HOME"]), shims, reports, shared_file, seconds, hook
        )
        cleanup.callback(server.process.close)
        if listener_for:
            cleanup.enter_context(listening(listener_for(server.runtime.device)))
        status = server.run()
    if server.runtime.device.has_worked and reads_the_hosts_clock(program):
        reports.say(
            "The host's clocks, such as clock() and std::chrono, timed the simulator, and say nothing about a GPU. "
            "CUDA events give estimates."
        )
    return status


def _limit_files(most_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)


def _with_overflow(failure: Failure, arguments: list[Any]) -> Failure:
    if not (sizes := [size for size in arguments if type(size) is int and size in OVERFLOWED]):
        return failure
    message = (
        f"Its size is negative: {sizes[0] - 2**64:,} bytes, which CUDA takes for a huge number. Was it worked out in "
        "an int, which overflows at 2 GiB? Use size_t throughout: size_t bytes = (size_t)rows * cols * sizeof(float)."
    )
    return Failure(failure.error, message, failure.kind, NO_MEMORY)


@cache
def _packing(ffi: Any, name: str) -> tuple[Any, list[str]]:
    """The type of a pointer to the struct of a call's arguments, and their names."""
    pointer = ffi.typeof(f"struct {name}_arguments*")
    return pointer, [field for field, _ in pointer.item.fields if field != "none"]


class _CallServer:
    def __init__(
        self,
        child: subprocess.Popen,
        channel: socket.socket,
        symboliser: Symboliser,
        shims: Shims,
        reports: Reports,
        shared_file: int,
        seconds: float,
        hook: Hook | None,
    ) -> None:
        self.child, self.seconds, self.hook = child, seconds, hook
        self.deadline = time.monotonic() + seconds
        self.has_warned = False  # the program, that its time is up
        self.process = Process(child.pid, channel, self._serve, self._while_waiting)
        self.runtime = Runtime(self.process, symboliser, shims, reports, shared_file, self._while_working)

    def run(self) -> int:
        status = None
        try:
            self.process.serve_until_a_result()
        except Ended:
            with suppress(subprocess.TimeoutExpired):
                status = self.child.wait(min(max(self.deadline - time.monotonic(), 1), 2**31))
        except _OutOfTime:
            pass
        except CannotServe:
            return STOPPED
        if status is None or self.has_warned:
            if not any(finding.kind == "timeout" for finding in self.runtime.reports.findings):
                self.runtime.reports.add(Finding("timeout", None, too_long(self.seconds, "Is a loop endless?")))
            return TIMED_OUT
        ending.conclude(self.runtime, status)
        return 128 - status if status < 0 else status

    def _while_working(self) -> None:
        if time.monotonic() > self.deadline:
            raise _OutOfTime

    def _while_waiting(self) -> None:
        if time.monotonic() > self.deadline + 2 * self.has_warned:
            if self.has_warned:
                raise _OutOfTime
            self.has_warned = True
            self.child.send_signal(signal.SIGXCPU)  # whose handler tells where it is
        if self.child.poll() is not None:  # a child of its own may hold the channel open
            raise Ended

    def _serve(self, call: Call) -> None:
        runtime, outer = self.runtime, getattr(self.runtime, "call", call)
        runtime.call = call
        runtime.symboliser.note(call.frames)
        try:
            result = self._result(call)
        except (CannotServe, SimulatorError, _OutOfTime) as lack:
            is_late, self.deadline, self.has_warned = isinstance(lack, _OutOfTime), time.monotonic() + 2, False
            self.process.call("fflush", 0)
            if is_late:
                runtime.report("timeout", too_long(self.seconds, "The simulator was working on this call."))
                raise
            runtime.report("unsupported", f"{lack}\nSo gpulab stopped the program.")
            raise CannotServe from None
        runtime.call = outer
        self.process.answer(result)

    def _result(self, call: Call) -> int:
        runtime, name = self.runtime, PER_THREAD.sub("", call.name)
        if name == "start":
            self.process.started(call.arguments)
            return 0
        if runtime.idle_seconds is not None:  # a host that does little but call may be waiting too
            runtime.idle_seconds += max(call.host_seconds, CALL_SECONDS)
        if name == "watchdog":
            return streams.on_watchdog(runtime)
        if name == "stepped":
            runtime.guard.update()
            return 0
        if name in ("signal", "free"):
            return crashes.on_signal(runtime, self.seconds) if name == "signal" else crashes.on_free(runtime)
        if name not in SERVED:
            raise CannotServe(refusal(runtime, name))
        runtime.device.queues.now += call.host_seconds * (call.host_seconds > NOTICEABLE_SECONDS)
        arguments = []
        try:
            if runtime.thread.is_in_a_host_function and not re.match(r"__|nv|\w+Get(Error|Status)", name):
                raise Failure("cudaErrorNotPermitted", IN_A_HOST_FUNCTION, "argument")
            if self.hook and self.hook(name):
                return 0
            if not IGNORE_STICKY.match(name) and (name != "cudaSetDevice" or runtime.sticky == LOST):
                runtime.check_card()
            if runtime.device.captures.of and UNSAFE_IN_A_CAPTURE.fullmatch(name):
                streams.check_unsafe(runtime, name, call.arguments)
            if name == "cudaDeviceReset":
                runtime.device.before_a_wait()
            packing, fields = _packing(runtime.ffi, name)
            runtime.ffi.memmove(packed := runtime.ffi.new(packing), call.arguments, len(call.arguments))
            arguments = [as_python(runtime, getattr(packed, field)) for field in fields]
            contexts.admit(runtime, name, arguments)
            result = SERVED[name](runtime, *arguments) or 0
        except Failure as failure:
            result = self._failed(name, _with_overflow(failure, arguments))
        except CallFailed as error:
            result = self._failed(name, Failure(error.error, error.reason, error.kind), is_news=bool(error.kind))
        except Refused as late:  # of work that was captured or put off
            result = self._failed(name, Failure("cudaErrorInvalidValue", str(late), late.kind))
        except CublasError as error:
            result = self._failed(name, Failure(error.status, str(error).partition(": ")[2], "argument"))
        except BadAddress:
            result = self._failed(
                name, Failure("cudaErrorInvalidValue", "A pointer leads to no memory of the host's.", "argument")
            )
        streams.watch_if_needed(runtime)
        runtime.guard.update()
        return result

    def _failed(self, name: str, failure: Failure, is_news: bool = True) -> int:
        runtime, name = self.runtime, re.sub(r"_v\d$", "", name)
        if failure.error.startswith("cuda"):
            failure.error = error_for(runtime, name, failure)
        if failure.error.startswith("cuda"):
            runtime.thread.last_error = failure.error
        if re.match("cudaMalloc|cudaHostAlloc", name):
            failure.cause = NO_MEMORY
        if failure.kind:
            what = "This launch" if name.startswith("__") else name
            runtime.report(failure.kind, f"{what} fails with {failure.error}. {failure}", failure.cause)
        elif is_news and not runtime.sticky:
            runtime.causes.add_failed(FailedCall(name, failure, failure.place or runtime.here()))
        return runtime.code_of(failure.error)
