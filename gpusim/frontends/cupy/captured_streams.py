"""CuPy's calls for graphs, which it makes by capture alone, and for the driver's memory pools."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from ...device import DEVICE, RELAXED, Executable, Graph
from ...errors import CallFailed
from ..callers import users_line
from ..exchange import stream_meant
from ..session import SESSION
from .cuda_calls import SERVED, held, hold, serves

SERVED["graphDestroy"] = SERVED["graphExecDestroy"] = SERVED["free"]
serves("streamEndCapture")(lambda stream: hold(DEVICE.captures.end(SESSION.stream(stream))))
serves("graphInstantiate")(lambda graph: hold(Executable(held[graph])))
serves("graphUpload")(lambda graph, stream: None)


@serves("streamBeginCapture")
def _begin(stream: int, mode: int = RELAXED) -> None:
    DEVICE.stream_meant = stream_meant  # gpulab's own launches go to CuPy's current stream, as on a GPU
    DEVICE.captures.begin(SESSION.stream(stream), mode, users_line(), Graph())


@serves("streamIsCapturing")
def _is_capturing(stream: int) -> bool:
    if (capture := DEVICE.captures.of.get(SESSION.stream(stream))) and capture.is_spoilt:
        raise CallFailed("cudaErrorStreamCaptureInvalidated", "An earlier error has spoilt this stream's capture.")
    return bool(capture)


@serves("graphLaunch")
def _launch(graph: int, stream: int) -> None:
    DEVICE.launch_graph(held[graph], SESSION.stream(stream))
    SESSION.be_patient()


@serves("graphDebugDotPrint")
def _save(graph: Any, path: str, flags: int) -> None:
    Path(path).write_text(held[graph].in_dot(), "utf-8")


# A pool's settings are hints. It keeps nothing back here, so it has reserved just what is in use.

LAST_SETTING, RESERVED, MOST_RESERVED, USED, MOST_USED = range(4, 9)  # cudaMemPoolAttr
DEFAULT_POOL = 1
_attributes: defaultdict[int, dict[int, Any]] = defaultdict(dict)
_taken: dict[int, tuple[int, int]] = {}  # by address: the pool, and the size
serves("deviceGetDefaultMemPool", "deviceGetMemPool")(lambda device: DEFAULT_POOL)
serves("memPoolCreate")(hold)
serves("deviceSetMemPool", "memPoolTrimTo", "memPoolDestroy")(lambda *arguments: None)
serves("mallocAsync")(lambda size, stream: _take(size, DEFAULT_POOL, stream))
serves("memPoolSetAttribute")(lambda pool, number, value: _attributes[pool].update({number: value}))


@serves("memPoolGetAttribute")
def _attribute(pool: int, number: int) -> Any:
    return _attributes[pool].get(number, int(number < LAST_SETTING))


@serves("mallocFromPoolAsync")
def _take(size: int, pool: int, stream: int) -> int:
    address: int = SERVED["malloc"](size)
    _taken[address] = pool, size
    _count(pool, size)
    return address


@serves("freeAsync")
def _give_back(address: int, stream: int) -> None:
    SERVED["free"](address)
    if taken := _taken.pop(address, None):
        _count(taken[0], -taken[1])


def _count(pool: int, change: int) -> None:
    used = _attribute(pool, USED) + change
    _attributes[pool] |= {RESERVED: used, USED: used}
    _attributes[pool] |= {most: max(used, _attribute(pool, most)) for most in (MOST_RESERVED, MOST_USED)}
