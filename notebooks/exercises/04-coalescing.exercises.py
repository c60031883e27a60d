"""The exercises of lesson 4."""

import numpy as np

from gpulab.exercises import ArrayExercise, Budget, ValueExercise, values

MATRICES = [(3, 5), (1, 40), (33, 17), (2, 300), (300, 3), (70, 45), (64, 96)]
COALESCE = "Let neighbouring threads, those with consecutive threadIdx.x, use neighbouring addresses."

EXERCISES = {
    "count-sectors": ValueExercise(
        "f(first, stride)",
        lambda rng: [
            (0, 1),
            (0, 2),
            (1, 1),
            (0, 8),
            (0, 100),
            (5, 0),
            *map(tuple, rng.integers(0, 9, (4, 2)).tolist()),
        ],
        lambda first, stride: len({(first + lane * stride) // 8 for lane in range(32)}),
        hints=[
            "Lane l reads element first + l * stride. A sector holds 8 float32 elements.",
            "Element e is in sector e // 8. Put the 32 sector numbers in a set, and count them.",
        ],
    ),
    "coalesced-subtract": ArrayExercise(
        "f(a, b, out)",
        "rows cols",
        MATRICES,
        lambda rng, *shape: [values(rng, *shape), values(rng, *shape)],
        np.subtract,
        magnitudes=np.add,
        in_parallel=True,
        budgets=[
            Budget("the bytes moved for each byte loaded", COALESCE, at_most=1.5),
            Budget("the bytes moved for each byte stored", COALESCE, at_most=1.5),
        ],
        hints=[
            "In the slow kernel, two neighbouring threads are a whole row apart. Give each a column instead.",
            "Let thread col walk down its column: at each step, the warp then reads along one row.",
        ],
        real_size=(4096, 4096),
    ),
    "scale-points": ArrayExercise(
        "f(points, factors, out)",
        "n",
        [(5,), (1,), (86,), (1000,)],
        lambda rng, n: [values(rng, n, 3), values(rng, 3)],
        np.multiply,
        in_parallel=True,
        budgets=[
            Budget("the bytes moved for each byte stored", "A warp should write 32 neighbouring floats at once.", 1.5),
            Budget("global_load_sectors", "A warp should read 32 neighbouring floats at once.", at_most=2 * 375),
        ],
        hints=[
            "With one thread a point, neighbouring threads are 12 bytes apart. What else could a thread own?",
            "Treat the points as 3 * n floats, with one thread each. Float i belongs to axis i % 3.",
        ],
        real_size=(10_000_000,),
    ),
}
