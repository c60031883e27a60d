"""The exercises of lesson 7."""

from typing import Any

from matrix_products import product_of_any_shape, product_with_b_transposed

from gpulab.exercises import ValueExercise, values

BY_CUBLAS: dict[str, Any] = {
    "uses_cublas": True,
    "in_parallel": False,
    "when_wrong": "cuBLAS is column-major: is b first, n before m, and each leading dimension its array's shape[1]?",
}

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
    "cublas-matmul": product_of_any_shape(
        **BY_CUBLAS,
        hints=[
            "Ask cuBLAS for out.T = b.T @ a.T. It already sees each array transposed, so both ops are OP_N.",
            "b goes first, and the sizes are n, m, k. Each leading dimension is the length of that array's rows.",
            "cublas.sgemm(handle, OP_N, OP_N, n, m, k, 1.0, b, n, a, k, 0.0, out, n)",
        ],
    ),
    "cublas-matmul-bt": product_with_b_transposed(
        **BY_CUBLAS,
        hints=[
            "Transpose both sides: out.T = b @ a.T. cuBLAS sees b.T and a.T. Which must it turn back?",
            "The first op is OP_T. A leading dimension describes the array as stored, so b's is now k.",
        ],
    ),
    "cublas-corner": product_of_any_shape(
        **BY_CUBLAS,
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
