"""The calls of CUDA's runtime that a kernel can make, such as those by which it launches another.

Each is a small function in PTX round one instruction, `runtime`, which the simulator serves as it does printf.
Its operands are variables: one for the answer, which is a status and a value; the caller's result; and the arguments.
"""

import re

from .driver import as_the_drivers
from .parser import parse

PREFIX = "__cudaCDP2"
PARAMETER_BUFFER = "launch_parameters"  # the linker gives it the size that the module's kernels need
PENDING = "cudaLimitDevRuntimePendingLaunchCount"
ERRORS = {
    0: ("cudaSuccess", "no error"),
    1: ("cudaErrorInvalidValue", "invalid argument"),
    2: ("cudaErrorMemoryAllocation", "out of memory"),
    9: ("cudaErrorInvalidConfiguration", "invalid configuration argument"),
    21: ("cudaErrorInvalidMemcpyDirection", "invalid copy direction for memcpy"),
    69: ("cudaErrorLaunchPendingCountExceeded", f"launch failed because launch would exceed {PENDING}"),
    98: ("cudaErrorInvalidDeviceFunction", "invalid device function"),
    101: ("cudaErrorInvalidDevice", "invalid device ordinal"),
    400: ("cudaErrorInvalidResourceHandle", "invalid resource handle"),
    -1: ("unrecognized error code", "unrecognized error code"),
}
ERROR_TEXTS = b"".join(text.encode() + b"\0" for texts in ERRORS.values() for text in texts)

# How many arguments each call has; and if the first is a pointer for its result, the type of that.
_CALLS = {
    "LaunchDeviceV2": (2, ""),
    "LaunchDevice": (6, ""),
    "GetLastError": (0, ""),
    "PeekAtLastError": (0, ""),
    "StreamCreateWithFlags": (2, "b64"),
    "StreamDestroy": (1, ""),
    "StreamWaitEvent": (3, ""),
    "EventCreateWithFlags": (2, "b64"),
    "EventRecord": (2, ""),
    "EventRecordWithFlags": (3, ""),
    "EventDestroy": (1, ""),
    "MemcpyAsync": (5, ""),
    "Memcpy2DAsync": (8, ""),
    "MemsetAsync": (4, ""),
    "Memset2DAsync": (6, ""),
    "GetDevice": (1, "b32"),
    "GetDeviceCount": (1, "b32"),
    "DeviceGetAttribute": (3, "b32"),
    "DeviceGetLimit": (2, "b64"),
}
_WITH_STREAMS = [name for name in _CALLS if re.search("Launch|Wait|Record|Async", name)]
PER_THREAD = "_ptsz"  # ends the names of those in a program whose default stream is each thread's own


def _function(name: str, count: int, body: str) -> str:
    parameters = ", ".join(f".param .b64 p{number}" for number in range(count))
    return f"""
.func (.param .b64 result) {PREFIX}{name}({parameters})
{{
    .reg .b64 %address, %b64;
    .reg .b32 %b32;
    .reg .pred %p;
    .param .b8 answer[16];
    {body}
}}"""


def _served(name: str, arguments: list[str], out: str) -> str:
    text = f"""
    st.param.v2.b64 [answer], {{0, 0}};
    runtime.{name} {", ".join(["answer", "result", *arguments])};
    ld.param.b32 %b32, [answer];
    st.param.b32 [result], %b32;"""
    storing = f"""
    setp.ne.b32 %p, %b32, 0;
    @%p ret;
    ld.param.b64 %address, [p0];
    ld.param.{out} %{out}, [answer+8];
    st.{out} [%address], %{out};"""
    return text + storing * bool(out)


def _plain(name: str, count: int, out: str) -> str:
    return _function(name, count, _served(name, [f"p{number}" for number in range(bool(out), count)], out))


_BUFFER = f"""
    .local .b8 {PARAMETER_BUFFER}[];
    mov.u64 %address, {PARAMETER_BUFFER};
    st.param.b64 [result], %address;"""
_CONFIGURE = "runtime.Configure answer, result, result, p0, p1, p2, p3;"
_TEXT = """
    st.param.v2.b64 [answer], {{0, 0}};
    runtime.{} answer, result, p0;
    ld.param.b64 %b64, [answer+8];
    add.u64 %address, %b64, $error_texts;
    st.param.b64 [result], %address;"""
_MALLOC = ".param .b64 got; call (got), malloc, (p1);" + _served("Malloc", ["got", "p1"], "b64")

DEVICE_RUNTIME = parse(
    "\n".join(
        [
            f".global .b8 $error_texts[{len(ERROR_TEXTS)}] = {{{', '.join(map(str, ERROR_TEXTS))}}};",
            *(_plain(name, *form) for name, form in _CALLS.items()),
            *(_plain(name + PER_THREAD, *_CALLS[name]) for name in _WITH_STREAMS),
            *(_function(name, 1, _TEXT.format(name)) for name in ("GetErrorName", "GetErrorString")),
            _function("GetParameterBuffer", 2, _BUFFER),
            _function("GetParameterBufferV2", 4, _BUFFER + _CONFIGURE),
            _function("Malloc", 2, _MALLOC),
            _function("Free", 1, "call free, (p0); st.param.b32 [result], 0;"),
        ]
    )
)
as_the_drivers(DEVICE_RUNTIME)
