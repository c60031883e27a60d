"""Measures the pace of each tile in gpulab/ladder/tiles.py, on an H100 or H200. It takes about a minute.

Each tile is timed on seeded random shapes, whole and split. Its three numbers are those with which the rule in
choosing.py comes closest to the times. No shape of `gpulab bench` is among them.
"""

import math
from functools import partial

import cupy as cp
import numpy as np
from scipy.optimize import least_squares

import gpulab
from gpulab.ladder import auto, tiles
from gpulab.ladder.plans import Matrices
from gpulab.ladder.rungs import RUNGS

SHAPES, SMS = 40, gpulab.device().sm_count
EMPTY_LAUNCH_NS = 4500  # what two events measure around a kernel that does nothing


def shapes():
    rng = np.random.default_rng(0)
    while True:
        shape = (np.exp(rng.uniform(np.log(8), np.log(8192), 3)) // 8 * 8).astype(int).tolist()
        if 1e7 < math.prod(shape) < 3e10:
            yield shape


def timings(tile):
    dtype = np.dtype(RUNGS[tile.method].dtype)
    for _, (m, n, k) in zip(range(SHAPES), shapes(), strict=False):
        n = 1 if tile in tiles.FOR_VECTORS else n
        a, b, out = (cp.random.randn(*shape, dtype=cp.float32).astype(dtype) for shape in ((m, k), (k, n), (m, n)))
        matrices = Matrices(m, n, k, dtype, (True,) * 3, True)
        for candidate in sorted(auto.candidates(tile, matrices, SMS), key=lambda each: each.cost)[:2]:
            rung = auto.as_rung(candidate, matrices)
            timing = gpulab.benchmark(partial(gpulab.matmul, a, b, rung, out), repeats=3, warmup=1)
            yield matrices, candidate.parts, 1e9 * timing.median


def misses(pace, tile, measured):
    tile = tile._replace(**dict(zip(("crowded", "alone", "ends"), pace, strict=True)))
    return [
        math.log((EMPTY_LAUNCH_NS + auto.reckon(tile, parts, matrices, SMS).cost) / ns)
        for matrices, parts, ns in measured
    ]


print(gpulab.device().name)
for tile in tiles.ALL:
    fit = least_squares(
        misses, (tile.crowded, 1.2 * tile.alone, 1), bounds=(0, np.inf), args=(tile, list(timings(tile)))
    )
    (crowded, alone, ends), error = fit.x, np.median(abs(fit.fun))
    alone = max(alone, crowded)  # a smaller one has no effect, so the fit leaves it anywhere
    print(f"{tile.method} {tile.rows}×{tile.columns}: {crowded:.0f}, {alone:.0f}, {ends:.1f} (median miss {error:.0%})")
