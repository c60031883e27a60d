"""The exercises of lesson 15."""

import math

from gpulab.exercises import (
    Budget,
    ValueExercise,
    on_tensor_cores,
    product_of_halves,
)

UNFILLED = {"uninitialized": "A fragment of totals starts as garbage. Is fill_fragment called on it, before the loop?"}


def rounded(x: float, bits: int) -> float:
    fraction, exponent = math.frexp(x)
    return math.ldexp(round(fraction * 2 ** (bits + 1)), exponent - bits - 1)


EXERCISES = {
    "round-to-format": ValueExercise(
        "f(x, bits)",
        lambda rng: [
            *[(1.3, 2), (1.4, 2), (5.4, 2), (-0.3, 3), (0.0, 7), (1000.3, 10)],
            *zip((rng.normal(size=4) * [1e-9, 1, 1e3, 1e12]).tolist(), (3, 7, 7, 4), strict=True),
        ],
        rounded,
        hints=[
            "To round to a multiple of some spacing: divide by it, round to a whole number, and multiply by it.",
            "f is from 0.5 to 1, where the spacing is half of that from 1 to 2. Round f, then multiply by 2.0**e.",
        ],
    ),
    "wmma-matmul": product_of_halves(
        shapes=[(16, 16, 16), (16, 48, 32), (80, 32, 112)],
        budgets=[on_tensor_cores(80, 32, 112)],
        oldest_card=(7, 0),
        when_found=UNFILLED,
        when_wrong="Is the distance between rows k for a, and n for b and c?",
        hints=[
            "Fill total once, walk i along k in steps of 16 with two loads and an mma_sync, and store once.",
            "A's fragment starts at &a[top * k + i], and its rows are k apart. B's starts in row i, at column left.",
        ],
    ),
    "wmma-outer": product_of_halves(
        shapes=[(64, 64, 16), (64, 192, 32), (192, 128, 80)],
        budgets=[
            on_tensor_cores(192, 128, 80),
            Budget(
                "global_load_bytes",
                "Load the 8 fragments of a step once, before the loops that multiply them.",
                at_most=6 * 80 * 128 * 2,
            ),
        ],
        oldest_card=(7, 0),
        when_found=UNFILLED,
        when_wrong="Does total[r][s] start 16 * r rows down and 16 * s columns across, in the loads and the stores?",
        hints=[
            "Each line of your last kernel becomes a loop, or two nested ones.",
            "from_a[r] starts in row top + 16 * r, and from_b[s] in column left + 16 * s. "
            "total[r][s] collects their products.",
        ],
    ),
    "mma-fragments": product_of_halves(
        shapes=[(16, 8, 16)],
        budgets=[on_tensor_cores(16, 8, 16)],
        oldest_card=(8, 0),
        when_wrong="Compare lane 5's elements with the picture. A's registers go down first, and B's pairs run down.",
        hints=[
            "In each 8 by 8 square of A and of C, a lane has row lane / 4, and two columns from lane % 4 * 2. "
            "In B, rows and columns change places.",
            "With line = lane / 4 and pair = lane % 4 * 2: from_a[1] = half2(a[line + 8][pair], a[line + 8][pair + 1]) "
            "and from_b[0] = half2(b[pair][line], b[pair + 1][line]).",
            "total[0] and total[1] go to c[line][pair] and its right-hand neighbour. The others go 8 rows lower.",
        ],
        real_size=(),
    ),
}
