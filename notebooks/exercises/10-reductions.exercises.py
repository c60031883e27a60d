"""The exercises of lesson 10."""

from functools import partial

import numpy as np
from numpy.random import Generator

from gpulab.exercises import ArrayExercise, Budget, values

VECTORS = [(37,), (1,), (256,), (257,), (1025,), (5000,)]
IN_PARALLEL = Budget("global_load_requests", "Share the elements out among many threads.", at_most=5000 / 8)
# A fold takes 5 steps for a warp, and a second one for a block. Visiting half a warp's lanes in turn takes more.
TREE = Budget(
    "the longest chain of values handed from thread to thread",
    "One thread is collecting the others' values one at a time. Fold them instead, so that each step halves them.",
    at_most=15,
)
asum = partial(
    ArrayExercise,
    "f(x, out)",
    "n",
    VECTORS,
    lambda rng, n: [values(rng, n)],
    lambda x: np.abs(x).sum(keepdims=True),
    terms=lambda n: n,
)


def with_ties(rng: Generator, n: int, ties: int) -> list[np.ndarray]:
    """The largest magnitude is negative where it first occurs. With no ties, it is the last element."""
    x = values(rng, n) / 4
    places = np.sort(rng.choice(n, ties, replace=False)) if ties else [n - 1]
    x[places] = 0.5
    x[places[0]] = -0.5
    return [x]


EXERCISES = {
    "atomic-asum": asum(
        budgets=[IN_PARALLEL, Budget("global_atomics", "Add to out[0] with an atomic.", at_least=1)],
        when_found={
            "race": "Threads may touch out[0] only through an atomic. To clear it, call out.fill(0) before the launch.",
            "uninitialized": "Set out to 0 before the launch, with out.fill(0).",
        },
        hints=[
            "cuda.atomic.add(out, 0, value) adds to out[0], and abs() works in a kernel.",
            "out starts as garbage. Call out.fill(0) in the host function, before the launch.",
        ],
        real_size=(10_000_000,),
    ),
    "tree-asum": asum(
        budgets=[
            IN_PARALLEL,
            Budget("the global atomics of a block", "Fold all the way to one value, and add that one.", at_most=1),
            Budget(
                "the shared atomics for each warp", "Halve the values in a tree, instead of queueing at one address.", 1
            ),
            Budget("the values exchanged through shared memory", "Sum each block in shared memory.", at_least=1),
            Budget("absent_at_barriers", "Every thread must reach every barrier: keep it out of the if.", at_most=0),
            TREE,
            Budget(
                "the gaps between the lanes that read shared memory",
                "Idle lanes lie between your working ones. Let threads 0 to gap - 1 do the adding.",
                0,
            ),
            Budget("shared_load_conflicts", "Keep the working threads, and their words, side by side.", at_most=0),
        ],
        hints=[
            "Every thread fills its slot, with 0 if it is past the end. Then comes a barrier.",
            "Start with gap = half the block. Threads with t < gap add slot t + gap to slot t. Halve the gap.",
            "The barrier belongs in the loop but outside the if. Last, thread 0 adds slot 0 to out[0], atomically.",
        ],
        real_size=(10_000_000,),
    ),
    "shuffle-asum": asum(
        budgets=[
            IN_PARALLEL,
            Budget("shuffles", "Pass values between lanes with __shfl_down_sync.", at_least=5),
            Budget("the global atomics of a warp", "Add one value a warp, not one a thread.", at_most=1),
            Budget("the shared atomics for each warp", "Add one value a warp, not one a thread.", at_most=1),
            Budget("the words stored in shared memory for each warp", "Shuffles need no shared memory.", at_most=8),
            TREE,
        ],
        when_wrong="Does lane 0 of every warp add its sum, and not just thread 0 of the block?",
        hints=[
            "No thread may return early: one past the end joins in with the value 0.",
            "For gap = 16, 8, 4, 2, 1: value += __shfl_down_sync(0xffffffff, value, gap).",
            "Lane 0 of each warp, where threadIdx.x % 32 == 0, then holds the warp's sum. It calls atomicAdd.",
        ],
        real_size=(10_000_000,),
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
        with_ties,
        lambda x: np.abs(x).argmax(keepdims=True),
        when_wrong="Are you comparing magnitudes, and does the lower index win a tie, in the loop and in the tree?",
        budgets=[IN_PARALLEL._replace(at_most=5000 / 4), TREE],
        hints=[
            "Reduce pairs: a magnitude and the index it came from, in two shared arrays.",
            "One block is enough. Each thread first finds the best of its own elements with a stride loop.",
            "A rival wins if its magnitude is larger, or if it is equal and its index is lower. "
            "A thread with no elements starts with magnitude -1, so that it never wins.",
        ],
        real_size=(10_000_000, 0),
    ),
}
