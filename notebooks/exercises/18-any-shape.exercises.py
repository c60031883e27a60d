"""The exercises of lesson 18."""

from matrix_products import product

from gpulab.exercises import Budget, ValueExercise


def round_up(count: int, size: int) -> int:
    return -(-count // size)


def busy_share(m: int, n: int, bm: int, bn: int, sms: int) -> float:
    waves = round_up(round_up(m, bm) * round_up(n, bn), sms)
    return m * n / (waves * sms * bm * bn)


def stretch(k: int, step: int, parts: int, part: int) -> tuple[int, int]:
    length = step * round_up(round_up(k, step), parts)
    return min(part * length, k), min((part + 1) * length, k)


EXERCISES = {
    "busy-share": ValueExercise(
        "f(m, n, bm, bn, sms)",
        lambda rng: [
            (20, 20, 10, 10, 4),
            (20, 20, 10, 10, 8),
            (10, 50, 10, 10, 4),
            (20, 15, 10, 10, 4),
            (30, 70, 8, 32, 5),
            *((*sizes, 128, 64, 132) for sizes in rng.integers(1, 4000, (3, 2)).tolist()),
        ],
        busy_share,
        when_wrong="Print your counts of blocks and of waves. Is each a whole number, rounded up?",
        hints=[
            "Count the blocks, and then the waves. Both round up: a tile that overhangs C takes as long as any other, "
            "and so does a wave that is nearly empty.",
            "In one wave, the card has room for sms tiles of bm * bn outputs each. How many outputs were wanted?",
        ],
    ),
    "stretch-of-k": ValueExercise(
        "f(k, step, parts, part)",
        lambda rng: [
            *((64, 16, 2, part) for part in range(2)),
            *((100, 16, 3, part) for part in range(3)),
            *((70, 16, 4, part) for part in range(4)),
            (5, 16, 8, 7),
            *((int(k), 8, 7, part) for k in rng.integers(50, 5000, 2) for part in (1, 6)),
        ],
        stretch,
        hints=[
            "How many steps does all of K take? Share those among the parts, rounding up both times.",
            "That gives every part the same length, so part p starts at p times that length. Then keep both ends "
            "from going past k.",
        ],
    ),
    "split-k-matmul": product(
        shapes=[(3, 5, 4), (2, 3, 130), (17, 19, 37), (35, 18, 700), (16, 16, 1024)],
        large=[(2, 70, 3), (70, 2, 3), (2, 3, 5001)],
        budgets=[
            Budget(
                "the percentage of K that one block covers",
                "Let blockIdx.z pick a stretch of K, in four parts or more.",
                at_most=26,
            ),
            # One count for each block, to find the last to finish, is a sound way to save the second launch.
            Budget(
                "global_atomics",
                "Atomics add the parts in whatever order they arrive, so the last digits change from run to run. "
                "Let each part write a layer of its own, and add the layers in order.",
                at_most=16 * 16,
            ),
        ],
        when_wrong="Do the stretches cover all of K, with no term in two of them? Are all the layers added?",
        when_found={
            "race": "Two blocks may not write one place. Does each part write to a layer of its own?",
            "uninitialized": "Both layers and out start as garbage, so add up in a variable, and store it with =. "
            "A part with nothing to add must still write its layer, with zeros.",
        },
        hints=[
            "Start from your tiled kernel of lesson 6. Two things change: the bounds of the loop along K, and the "
            "place where the total is stored.",
            "Work out begin and end as in stretch(), and loop over range(begin, end, TILE). Store the total even if "
            "that loop is empty.",
            "add_layers has a thread for each element of out, with a guard. It runs through the layers, and adds "
            "layers[part, row, col] to a float32 total.",
        ],
        real_size=(64, 64, 65536),
    ),
}
