"""How fast the simulator is, with all checks and counters on and compilation left out. Needs no GPU.

python benchmarks/simulator.py
"""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numba import cuda, float32

TILE = 16
TARGET_RATIO = 100


def tiled(a: Any, b: Any, out: Any) -> None:
    tile_a = cuda.shared.array((TILE, TILE), float32)
    tile_b = cuda.shared.array((TILE, TILE), float32)
    col, row = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for base in range(0, a.shape[1], TILE):
        tile_a[ty, tx] = a[row, base + tx] if row < a.shape[0] and base + tx < a.shape[1] else float32(0)
        tile_b[ty, tx] = b[base + ty, col] if base + ty < b.shape[0] and col < b.shape[1] else float32(0)
        cuda.syncthreads()
        for k in range(TILE):
            total += tile_a[ty, k] * tile_b[k, tx]
        cuda.syncthreads()
    if row < out.shape[0] and col < out.shape[1]:
        out[row, col] = total


def endless(a: Any) -> None:
    i = cuda.grid(1)
    while a[i] >= 0:
        a[i] += 1


def time_product(kernel: Any, context: Callable[[], AbstractContextManager[Any]], n: int) -> float:
    a, b = np.random.default_rng(0).random((2, n, n), np.float32)
    out = np.zeros_like(a)
    start = time.perf_counter()
    with context():
        kernel[(n // TILE, n // TILE), (TILE, TILE)](a, b, out)
    seconds = time.perf_counter() - start
    np.testing.assert_allclose(out, a @ b, rtol=1e-4)
    return seconds


def on_numba(n: int) -> float:
    return time_product(cuda.jit(tiled), nullcontext, n)


def on_gpulab(n: int) -> float:
    import gpulab

    kernel = gpulab.kernel(tiled)
    time_product(kernel, gpulab.trace, TILE)
    return statistics.median(time_product(kernel, gpulab.trace, n) for _ in range(5))


def until_timeout(blocks: int) -> float:
    import gpulab

    kernel = gpulab.kernel(endless)
    with gpulab.trace() as trace:
        kernel[1, 1](np.full(1, -1, np.float32))
        start = time.perf_counter()
        kernel[blocks, 256](np.zeros(blocks * 256, np.float32))
    assert "timeout" in [finding.kind for finding in trace.findings], trace
    return time.perf_counter() - start


def in_child(function: Callable[[int], float], size: int) -> tuple[float, float]:
    """Seconds, and peak megabytes, which only a fresh process can tell."""
    environment = os.environ | {"GPULAB_BACKEND": "sim", "TQDM_DISABLE": "1"}
    environment["NUMBA_ENABLE_CUDASIM"] = str(int(function is on_numba))
    output = subprocess.check_output([sys.executable, __file__, function.__name__, str(size)], env=environment)
    seconds, megabytes = map(float, output.split())
    return seconds, megabytes


def main() -> int:
    times = {}
    for n in (64, 128, 256):
        times[n], megabytes = in_child(on_gpulab, n)
        print(f"Tiled {n}³ product: {times[n]:.3f} s (median of 5), peak memory {megabytes:.0f} MB")
    theirs, _ = in_child(on_numba, 64)
    print(f"Tiled 64³ product under NUMBA_ENABLE_CUDASIM=1: {theirs:.1f} s, {theirs / times[64]:.0f}× as long")
    for blocks in (1, 1024):
        print(f"An endless loop in {blocks * 256:,} threads ends after {in_child(until_timeout, blocks)[0]:.1f} s")
    return int(theirs / times[64] < TARGET_RATIO)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(main())
    print(globals()[sys.argv[1]](int(sys.argv[2])), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
