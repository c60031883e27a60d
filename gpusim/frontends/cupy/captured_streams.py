"""CuPy's calls for graphs, which it makes by capture alone, and for the driver's memory pools."""

from pathlib import Path
from typing import Any

from ...device import DEVICE, RELAXED, Executable, Graph
from ...errors import CallFailed
from ..callers import users_line
from ..exchange import stream_meant
from ..session import SESSION
from .cuda_calls import SERVED, held, hold, serves
from .refusals import refuse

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


# A pool's settings are hints. Its counts of bytes are not kept.

LAST_SETTING = 4  # cudaMemPoolAttr
_pools: dict[int, dict[int, Any]] = {}
serves("deviceGetDefaultMemPool", "deviceGetMemPool")(lambda device: 1)
serves("memPoolCreate")(hold)
serves("deviceSetMemPool", "memPoolTrimTo", "memPoolDestroy")(lambda *arguments: None)
serves("mallocFromPoolAsync")(lambda size, pool, stream: SERVED["mallocAsync"](size, stream))
serves("memPoolSetAttribute")(lambda pool, number, value: _pools.setdefault(pool, {}).update({number: value}))


@serves("memPoolGetAttribute")
def _setting(pool: int, number: int) -> Any:
    if number > LAST_SETTING:
        refuse("the count of bytes in one of the driver's memory pools")
    return _pools.get(pool, {}).get(number, int(number < LAST_SETTING))
