"""The exercises of lesson 11."""

from functools import partial

import numpy as np
from numpy.random import Generator

from gpulab.exercises import ArrayExercise, values

MATRICES = [(3, 5), (5, 3), (1, 40), (40, 1), (33, 17), (70, 130)]
by_cublas = partial(ArrayExercise, uses_cublas=True)
ALL_COPIED = "Is all of it copied, from the first array to the second, before it is used?"


def system(rng: Generator, n: int) -> list[np.ndarray]:
    """Well conditioned, with zeros on its diagonal so that it needs pivoting, and a solution of about 1."""
    a = np.roll(values(rng, n, n) / (3 * n) + np.eye(n), 1, axis=0)
    if n > 1:
        np.fill_diagonal(a, 0)
    return [a.astype(np.float32), (a @ values(rng, n)).astype(np.float32)]


EXERCISES = {
    "cublas-diagonal": by_cublas(
        "f(a, out)",
        "rows cols",
        MATRICES,
        lambda rng, *shape: [values(rng, *shape)],
        lambda a: np.diagonal(a).copy(),
        when_wrong="How far apart in memory are a[0, 0] and a[1, 1]? It depends on the length of a row.",
        when_nan="Does n cover all of out?",
        hints=[
            "From one diagonal element to the next is one whole row onwards, and then one element more.",
            "cublas.scopy(handle, min(rows, cols), a, cols + 1, out, 1)",
        ],
    ),
    "cublas-project": by_cublas(
        "f(x, u, out)",
        "n",
        [(5,), (1,), (37,), (1025,)],
        lambda rng, n: [values(rng, n), values(rng, n)],
        lambda x, u: (x @ u) * u,
        terms=lambda n: n + 1,
        when_nan=ALL_COPIED,
        hints=[
            "Three calls do it: a dot product, a copy of u into out, and a scaling of out.",
            "With on_device as the handle, sdot takes one more argument: the device array that receives the result.",
            "Pass that same array to sscal, where alpha goes.",
        ],
    ),
    "cublas-matvec": by_cublas(
        "f(a, x, out)",
        "rows cols",
        MATRICES,
        lambda rng, rows, cols: [values(rng, rows, cols), values(rng, cols)],
        np.matmul,
        terms=lambda rows, cols: cols,
        when_wrong="cuBLAS sees a.T. Do m, n and lda describe what it sees, and does the op turn it back?",
        hints=[
            "cuBLAS sees a matrix of cols rows and rows columns. Those are m and n, whatever the op.",
            "You want the transpose of what it sees, so the op is OP_T. lda is cols, and both increments are 1.",
        ],
    ),
    "cublas-solve": by_cublas(
        "f(a, b, out)",
        "n",
        [(3,), (1,), (2,), (17,), (40,)],
        system,
        np.linalg.solve,
        terms=lambda n: n,
        when_nan=f"{ALL_COPIED} Without pivots, a 0 on the diagonal makes NaN too.",
        magnitudes=lambda a, b: np.full(b.shape, 8.0),
        when_wrong="cuBLAS factors the transpose of a, so which op does the solve need? Did you keep the pivots?",
        hints=[
            "Both routines work in place. Copy a into a scratch array, and b into out, with scopy.",
            "The batch is a list of one array. pivots needs n elements of np.int32, and info needs one.",
            "What cuBLAS has factored is a.T. Give sgetrs_batched OP_T, and it solves with a itself. nrhs is 1.",
        ],
    ),
}
