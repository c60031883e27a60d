"""The exercises of lesson 7."""

from functools import partial

import numpy as np
from numpy.random import Generator

from gpulab.exercises import ArrayExercise, ValueExercise, values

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
product = partial(ArrayExercise, sizes="M N K", shapes=SHAPES, large=THIN, terms=lambda m, n, k: k)
by_cublas = partial(
    product,
    uses_cublas=True,
    when_wrong="cuBLAS is column-major: is b first, n before m, and each leading dimension its array's shape[1]?",
)


def a_b(rng: Generator, m: int, n: int, k: int) -> list[np.ndarray]:
    return [values(rng, m, k), values(rng, k, n)]


def a_bt(rng: Generator, m: int, n: int, k: int) -> list[np.ndarray]:
    return [values(rng, m, k), values(rng, n, k)]


EXERCISES = {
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
    "cublas-matmul": by_cublas(
        "f(a, b, out)",
        inputs=a_b,
        reference=np.matmul,
        hints=[
            "Ask cuBLAS for out.T = b.T @ a.T. It already sees each array transposed, so both ops are OP_N.",
            "b goes first, and the sizes are n, m, k. Each leading dimension is the length of that array's rows.",
            "cublas.sgemm(handle, OP_N, OP_N, n, m, k, 1.0, b, n, a, k, 0.0, out, n)",
        ],
    ),
    "cublas-matmul-bt": by_cublas(
        "f(a, b, out)",
        inputs=a_bt,
        reference=lambda a, b: a @ b.T,
        hints=[
            "Transpose both sides: out.T = b @ a.T. cuBLAS sees b.T and a.T. Which must it turn back?",
            "The first op is OP_T. A leading dimension describes the array as stored, so b's is now k.",
        ],
    ),
    "cublas-corner": by_cublas(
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
