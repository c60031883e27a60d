"""Exercises of lessons 05 to 07: the matrix product, naive, tiled and by cuBLAS."""

from functools import partial

import numpy as np
from numpy.random import Generator

from .basics import round_up
from .kinds import Exercise, ValueExercise, values
from .launching import ArrayExercise, Budget

SHAPES = [
    (3, 5, 4),
    (1, 40, 7),
    (2, 3, 130),
    (270, 2, 3),
    (2, 270, 3),
    (17, 19, 37),
    (37, 35, 70),
    (64, 64, 64),
]
THIN = [(2, 1100, 3), (1100, 2, 3), (2, 3, 1100)]  # too long for a fixed grid, one block, or one tile
NAIVE_BYTES = 2 * 64**3 * 4  # on the last shape
# Tiles of 8 load an eighth of that. The slack admits one that also keeps its running total in global memory.
TILED = [
    Budget(
        "global_load_bytes",
        "A block should load each value once, into a shared tile of 8 by 8 or more, and read it from there.",
        at_most=1.6 * NAIVE_BYTES / 8,
    ),
    Budget("shared_store_bytes", "Stage the tiles of both inputs in shared memory.", at_least=2 * 64**2 * 4),
]

_product = partial(ArrayExercise, sizes="M N K", shapes=SHAPES, large=THIN, terms=lambda m, n, k: k)
_by_cublas = partial(
    _product,
    uses_cublas=True,
    when_wrong="cuBLAS is column-major: is b first, n before m, and each leading dimension its array's shape[1]?",
)


def _a_b(rng: Generator, m: int, n: int, k: int) -> list[np.ndarray]:
    return [values(rng, m, k), values(rng, k, n)]


def _a_bt(rng: Generator, m: int, n: int, k: int) -> list[np.ndarray]:
    return [values(rng, m, k), values(rng, n, k)]


def _near_pairs(rng: Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    arrays = [rng.normal(size=shape) for shape in ((3,), (2, 3), (40, 50))]
    pairs = [(x + rng.normal(size=x.shape) * noise, x) for x in arrays for noise in (0.5, 1e-6)]
    return [(np.array([3.0, 5.0]), np.array([3.0, 4.0])), *pairs]


EXERCISES: dict[str, Exercise] = {
    "naive-matmul": _product(
        "f(a, b, out)",
        inputs=_a_b,
        reference=np.matmul,
        hints=[
            "A thread owns out[row, col]. It walks along that row of a and down that column of b together.",
            "Start with total = float32(0). For i in range(a.shape[1]), add a[row, i] * b[i, col]. Store once.",
            "The grid covers out, not a or b: x over its columns, y over its rows, both rounded up.",
        ],
    ),
    "relative-error": ValueExercise(
        "f(got, expected)",
        _near_pairs,
        lambda got, expected: float(np.linalg.norm(got - expected) / np.linalg.norm(expected)),
        hints=[
            "The length of an array is the square root of the sum of its squares: "
            "np.linalg.norm(x) computes it. Do not pass it ord=2, which means something else for a matrix.",
            "Divide the length of got - expected by the length of expected.",
        ],
    ),
    "matmul-bt": _product(
        "f(a, b, out)",
        inputs=_a_bt,
        reference=lambda a, b: a @ b.T,
        hints=[
            "out[row, col] pairs row `row` of a with row `col` of b. Nothing needs to be moved.",
            "b is n by k, so its rows are k long, just like those of a: b[col * k + i].",
        ],
    ),
    "reverse-groups": ArrayExercise(
        "f(x, out)",
        "n",
        [(64,), (192,), (1024,)],
        lambda rng, n: [values(rng, n)],
        lambda x: x.reshape(-1, 64)[:, ::-1].ravel(),
        budgets=[Budget("shared_load_bytes", "Pass the values through shared memory.", at_least=4096)],
        hints=[
            "Each thread puts its own element in the shared array, then takes out another thread's.",
            "Thread t writes group[t] and reads group[63 - t]. What must happen in between?",
        ],
    ),
    "tile-loads": ValueExercise(
        "f(m, n, k, tile)",
        lambda rng: [
            (16, 16, 16, 16),
            (32, 64, 48, 16),
            (10, 20, 30, 1),
            (17, 40, 5, 16),
            *((*sizes, 8) for sizes in rng.integers(1, 999, (3, 3)).tolist()),
        ],
        lambda m, n, k, tile: m * k * round_up(n, tile) + k * n * round_up(m, tile),
        hints=[
            "Take one element of A. Which blocks load it? Those in one row of the grid: how many are they?",
            "A has m * k elements, each loaded once for every tile across n. Count B likewise, and round up.",
        ],
    ),
    "tiled-matmul": _product(
        "f(a, b, out)",
        inputs=_a_b,
        reference=np.matmul,
        budgets=TILED,
        hints=[
            "Every thread takes part in every load and every barrier, even one outside the matrix. "
            "So guard the loads and the last store, and do not return early.",
            "Load a[row, start + tx] if row < m and start + tx < k, and otherwise put 0 in the tile. "
            "For b the conditions are start + ty < k and col < n.",
            "Each phase is: fill both tiles, barrier, add TILE products to total, barrier.",
        ],
    ),
    "tiled-matmul-bt": _product(
        "f(a, b, out)",
        inputs=_a_bt,
        reference=lambda a, b: a @ b.T,
        budgets=[
            *TILED,
            Budget(
                "the bytes moved for each byte loaded",
                "Read global memory along its rows: tx should pick the position along k, for b as well as for a.",
                at_most=2,
            ),
        ],
        hints=[
            "Start from the tiled kernel. Only the load of tile_b, and perhaps its use, must change.",
            "A thread need not load the value that it will use. The block needs rows blockIdx.x * TILE onwards "
            "of b: let ty pick the row and tx the place along it.",
            "tile_b[ty][tx] = b[(blockIdx.x * TILE + ty) * k + start + tx], guarded; then use tile_b[tx][i].",
        ],
    ),
    "column-major-index": ValueExercise(
        "f(row, col, ld)",
        lambda rng: [
            (1, 0, 3),
            (0, 1, 3),
            (2, 3, 5),
            *map(tuple, rng.integers([0, 0, 50], [50, 50, 99], (3, 3)).tolist()),
        ],
        lambda row, col, ld: col * ld + row,
        hints=["Step over col whole columns, each of which starts ld after the last. Then go down row elements."],
    ),
    "cublas-matmul": _by_cublas(
        "f(a, b, out)",
        inputs=_a_b,
        reference=np.matmul,
        hints=[
            "Ask cuBLAS for out.T = b.T @ a.T. It already sees each array transposed, so both ops are OP_N.",
            "b goes first, and the sizes are n, m, k. Each leading dimension is the length of that array's rows.",
            "cublas.sgemm(handle, OP_N, OP_N, n, m, k, 1.0, b, n, a, k, 0.0, out, n)",
        ],
    ),
    "cublas-matmul-bt": _by_cublas(
        "f(a, b, out)",
        inputs=_a_bt,
        reference=lambda a, b: a @ b.T,
        hints=[
            "Transpose both sides: out.T = b @ a.T. cuBLAS sees b.T and a.T. Which must it turn back?",
            "The first op is OP_T. A leading dimension describes the array as stored, so b's is now k.",
        ],
    ),
    "cublas-corner": _by_cublas(
        "f(a, b, out)",
        shapes=[(3, 5, 4), (1, 40, 7), (17, 19, 37), (37, 35, 70)],
        inputs=lambda rng, m, n, k: [values(rng, m, k + 3), values(rng, k, n)],
        reference=lambda a, b: 2 * a[:, -len(b) :] @ b,
        hints=[
            "The corner's rows are k long, but they start a.shape[1] apart. That is its leading dimension.",
            "In C you would pass a pointer to the corner's first element. Here that is a.ravel()[first:].",
            "first is a.shape[1] - k, and alpha does the doubling.",
        ],
    ),
}
