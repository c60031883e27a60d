"""Exercises of lessons 04, 09 and 10: coalescing, bank conflicts, reductions."""

from functools import partial

import numpy as np
from numpy.random import Generator

from .kinds import Exercise, ValueExercise, values
from .launching import ArrayExercise, Budget

MATRICES = [(3, 5), (1, 40), (33, 17), (2, 300), (300, 3), (70, 45), (64, 96)]
SECTORS = 64 * 96 // 8  # in the last matrix
VECTORS = [(37,), (1,), (256,), (257,), (1025,), (5000,)]
COALESCE = "Let neighbouring threads, those with consecutive threadIdx.x, use neighbouring addresses."
TRANSPOSE = [
    Budget("global_load_sectors", "Read a along its rows.", at_most=1.25 * SECTORS),
    Budget(
        "global_store_sectors",
        "Write out along its rows too, turning the tile in shared memory.",
        1.25 * SECTORS,
    ),
    Budget("shared_load_bytes", "Pass each tile through shared memory.", at_least=32 * SECTORS),
    Budget("shared_load_conflicts", "The elements of a tile's column must lie in different banks.", at_most=0),
    Budget("shared_store_conflicts", "The elements that a warp stores must lie in different banks.", at_most=0),
]
IN_PARALLEL = Budget("global_load_requests", "Share the elements out among many threads.", at_most=5000 / 8)

_transpose = partial(ArrayExercise, "f(a, out)", "rows cols", MATRICES, lambda rng, *s: [values(rng, *s)], np.transpose)
_asum = partial(
    ArrayExercise,
    "f(x, out)",
    "n",
    VECTORS,
    lambda rng, n: [values(rng, n)],
    lambda x: np.abs(x).sum(keepdims=True),
    terms=lambda n: n,
)


def _with_ties(rng: Generator, n: int, ties: int) -> list[np.ndarray]:
    """The largest magnitude is negative where it first occurs. With no ties, it is the last element."""
    x = values(rng, n) / 4
    places = np.sort(rng.choice(n, ties, replace=False)) if ties else [n - 1]
    x[places] = 0.5
    x[places[0]] = -0.5
    return [x]


def _warp_words(rng: Generator) -> list[tuple[list[int]]]:
    lane = np.arange(32)
    patterns = [
        lane,
        2 * lane,
        32 * lane,
        33 * lane,
        0 * lane,
        lane // 2 * 32,
        *rng.integers(0, 200, (3, 32)),
    ]
    return [(pattern.tolist(),) for pattern in patterns]


EXERCISES: dict[str, Exercise] = {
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
        budgets=[
            Budget("global_load_sectors", COALESCE, at_most=2.5 * SECTORS),
            Budget("global_store_sectors", COALESCE, at_most=1.25 * SECTORS),
            Budget("global_store_requests", COALESCE, at_most=SECTORS),
        ],
        hints=[
            "In the slow kernel, two neighbouring threads are a whole row apart. Give each a column instead.",
            "Let thread col walk down its column: at each step, the warp then reads along one row.",
        ],
    ),
    "scale-points": ArrayExercise(
        "f(points, factors, out)",
        "n",
        [(5,), (1,), (86,), (1000,)],
        lambda rng, n: [values(rng, n, 3), values(rng, 3)],
        np.multiply,
        budgets=[
            Budget(
                "global_store_sectors",
                "A warp should write 32 neighbouring floats at once.",
                at_most=1.25 * 375,
            ),
            Budget("global_load_sectors", "A warp should read 32 neighbouring floats at once.", at_most=2 * 375),
        ],
        hints=[
            "With one thread a point, neighbouring threads are 12 bytes apart. What else could a thread own?",
            "Treat the points as 3 * n floats, with one thread each. Float i belongs to axis i % 3.",
        ],
    ),
    "bank-passes": ValueExercise(
        "f(words)",
        _warp_words,
        lambda words: int(np.bincount(np.unique(words) % 32).max()),
        hints=[
            "Lanes that want the same word share one read, so start from set(words).",
            "Word w is in bank w % 32. Count the different words in each bank: the longest queue decides.",
        ],
    ),
    "transpose": _transpose(
        budgets=TRANSPOSE,
        hints=[
            "The block that reads tile (x, y) of a writes tile (y, x) of out. Only the blocks swap: tx stays "
            "along the row, both times.",
            "Store tile[ty, tx], wait, and load tile[tx, ty]. Each global access needs a guard of its own.",
            "Give the tile one more column than it needs: (32, 33).",
        ],
    ),
    "swizzled-transpose": _transpose(
        budgets=[
            *TRANSPOSE,
            Budget("the shared bytes of all blocks together", "Use no padding.", at_most=32 * SECTORS),
        ],
        hints=[
            "You may keep a row's elements in any order, so long as the reader knows which.",
            "Padding in effect rotates row r by r banks. Do the same inside the row, wrapping round with % 32.",
            "Keep element (r, c) at tile[r][(c + r) % 32]. Store by that rule, and load by it with r and c swapped.",
        ],
    ),
    "atomic-asum": _asum(
        budgets=[IN_PARALLEL, Budget("global_atomics", "Add to out[0] with an atomic.", at_least=1)],
        hints=[
            "cuda.atomic.add(out, 0, value) adds to out[0], and abs() works in a kernel.",
            "out starts as garbage. Call out.fill(0) in the host function, before the launch.",
        ],
    ),
    "tree-asum": _asum(
        budgets=[
            IN_PARALLEL,
            Budget("global_atomics", "Sum each block first, and add one value a block.", at_most=5000 / 30),
            Budget("shared_load_requests", "Sum each block in shared memory.", at_least=5),
            Budget("shared_atomics", "Halve the values in a tree, instead of queueing at one address.", 5000 / 30),
            Budget("absent_at_barriers", "Every thread must reach every barrier: keep it out of the if.", at_most=0),
            Budget("shared_load_conflicts", "Keep the working threads, and their words, side by side.", at_most=0),
            Budget("shared_load_requests", "Use a tree, with its working threads side by side.", at_most=1250),
        ],
        hints=[
            "Every thread fills its slot, with 0 if it is past the end. Then comes a barrier.",
            "Start with gap = half the block. Threads with t < gap add slot t + gap to slot t. Halve the gap.",
            "The barrier belongs in the loop but outside the if. Last, thread 0 adds slot 0 to out[0], atomically.",
        ],
    ),
    "shuffle-asum": _asum(
        budgets=[
            IN_PARALLEL,
            Budget("shuffles", "Pass values between lanes with __shfl_down_sync.", at_least=5),
            Budget("global_atomics", "Add one value a warp, not one a thread.", at_most=5000 / 30),
            Budget("shared_store_bytes", "Shuffles need no shared memory.", at_most=20_000 / 8),
        ],
        hints=[
            "No thread may return early: one past the end joins in with the value 0.",
            "For gap = 16, 8, 4, 2, 1: value += __shfl_down_sync(0xffffffff, value, gap).",
            "Lane 0 of each warp, where threadIdx.x % 32 == 0, then holds the warp's sum. It calls atomicAdd.",
        ],
    ),
    "index-of-largest": ArrayExercise(
        "f(x, out)",
        "n ties",
        [
            (37, 1),
            (1, 1),
            (37, 0),
            (37, 12),
            (64, 20),
            (200, 40),
            (257, 0),
            (600, 300),
            (1025, 0),
            (5000, 3),
            (5000, 900),
        ],
        _with_ties,
        lambda x: np.abs(x).argmax(keepdims=True),
        when_wrong="Are you comparing magnitudes, and does the lower index win a tie, in the loop and in the tree?",
        budgets=[IN_PARALLEL._replace(at_most=5000 / 4)],
        hints=[
            "Reduce pairs: a magnitude and the index it came from, in two shared arrays.",
            "One block is enough. Each thread first finds the best of its own elements with a stride loop.",
            "A rival wins if its magnitude is larger, or if it is equal and its index is lower. "
            "A thread with no elements starts with magnitude -1, so that it never wins.",
        ],
    ),
}
