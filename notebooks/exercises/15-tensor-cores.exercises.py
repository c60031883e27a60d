"""The exercises of lesson 15."""

import math
from functools import partial

import numpy as np
from matrix_products import on_tensor_cores, product_of_halves

from gpulab.exercises import ArrayExercise, Budget, ValueExercise, values

UNFILLED = {"uninitialized": "A fragment of totals starts as garbage. Is fill_fragment called on it, before the loop?"}


def rounded(x: float, bits: int) -> float:
    fraction, exponent = math.frexp(x)
    return math.ldexp(round(fraction * 2 ** (bits + 1)), exponent - bits - 1)


def dealt(a: np.ndarray) -> np.ndarray:
    """A tile of 16 by 64 as out[fragment][register][lane][half of the register]."""
    fragment, register, lane, within = np.indices((4, 4, 32, 2))
    row, col = lane // 4 + register % 2 * 8, lane % 4 * 2 + register // 2 * 8 + within
    return a[row, 16 * fragment + col]


NUMBERED = 100 * np.arange(16)[:, None] + np.arange(64)
HOW_TO_READ = (
    "The indices are out[fragment][register][lane][half], and in case 1 an element holds 100 times its row plus its "
    "column."
)
TILE_BYTES = 16 * 64 * 2
FROM_THE_TILE = [
    Budget("shared_load_bytes", "Read the fragments from the tile in shared memory.", at_least=TILE_BYTES),
    Budget("shared_load_requests", "One call of load_fragment deals a whole fragment.", at_most=4),
]
dealing = partial(
    ArrayExercise,
    call="f(a, out)",
    sizes="case",
    shapes=[(1,), (2,)],
    inputs=lambda rng, case: [(NUMBERED if case == 1 else values(rng, 16, 64)).astype(np.float16)],
    reference=dealt,
    oldest_card=(8, 0),
    when_nan="Does every lane call keep for each of the four fragments?",
)
STAGE_BYTES = 128 * 4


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
    "ldmatrix-lanes": dealing(
        budgets=FROM_THE_TILE,
        when_found={"misaligned": "A piece starts at a column that is a multiple of 8."},
        when_wrong=f"{HOW_TO_READ} Does each lane point at the piece that has its number on the left of the picture, "
        "and does each fragment start 16 columns after the last?",
        hints=[
            "Read the left of the picture. Lanes 0 to 15 run down the first column of pieces, and lanes 16 to 31 down "
            "the second. In which row is lane 21, and in which column does its piece start?",
            "The row is a remainder of lane, and the column is a quotient of lane, times the length of a piece.",
            "Loop over the four fragments. Pass the address of tile[row][16 * fragment + col] to load_fragment, "
            "and then call keep.",
        ],
    ),
    "ldmatrix-swizzle": dealing(
        budgets=[
            *FROM_THE_TILE,
            Budget("the shared bytes of all blocks together", "Use the tile as it is, with no padding.", TILE_BYTES),
            Budget("shared_load_conflicts", "The 8 rows of a square must keep a piece in 8 different places.", 0),
            Budget("shared_store_conflicts", "Keep each piece in its own row, and fill the tile along its rows.", 0),
        ],
        when_found={
            "out-of-bounds": "A row has 8 pieces, and the tile 16 rows. Can rows 8 to 15 send a piece past the end?",
            "misaligned": "Move whole pieces: the place of an element within its piece must not change.",
            "race": "Is there a barrier after the filling, and does every element have a place of its own? Put "
            "brackets round a ^, since + and * are worked out first.",
            "uninitialized": "Do the filling and the loads both go through place, with a barrier between them?",
        },
        when_wrong=f"{HOW_TO_READ} Do the filling and the loads both go through place, and does a piece keep its 8 "
        "halves in order?",
        hints=[
            "Split col into the number of its piece, and its place within that piece. Change only the first.",
            "Lesson 9 kept word col of a row at col ^ row. Do that to the piece's number, which must stay below 8.",
            "The piece moves to piece ^ (row % 8). The index is the start of the row, plus the start of that piece, "
            "plus the place within it.",
        ],
    ),
    "copy-ring": ArrayExercise(
        call="f(x, out)",
        sizes="steps",
        shapes=[(1,), (2,), (4,), (13,)],
        inputs=lambda rng, steps: [values(rng, 4 * steps, 32)],
        reference=lambda x: x.sum(axis=0),
        terms=lambda steps: 4 * steps,
        budgets=[
            Budget("the shared bytes of all blocks together", "Use a ring of three stages.", 3 * STAGE_BYTES),
            Budget(
                "the bytes under way during an average read of shared memory",
                f"A tile is {STAGE_BYTES} bytes. While one is added up, the next two should be on their way, except "
                "in the last steps. "
                "Start the step after next before you add, and wait for no group that is not needed yet.",
                at_least=1.5 * STAGE_BYTES,
            ),
        ],
        oldest_card=(8, 0),
        when_nan="Does each thread store its total?",
        when_found={
            "out-of-bounds": "The last two steps have no step after next to copy. And there may be just one step.",
            "uninitialized": "add_up read a stage before its copy was sure to have landed, so look at your wait. "
            "Count the groups that are newer than the one that a step needs, in the last steps too.",
            "race": "A barrier must come between the wait and the adding. One must also come between adding a stage "
            "up and refilling it. One barrier in each step can do both.",
        },
        when_wrong="Is each step added up once, from the stage that it was copied to?",
        hints=[
            "Write a function fetch(step), which starts a copy if there is such a step, and commits a group. "
            "Which steps must be fetched before the loop, and which one is fetched during step 0?",
            "When step 0 waits, groups 0 and 1 have been committed, and it needs group 0. How many may be unfinished? "
            "For that count to hold in the last steps, commit a group even when there is nothing to copy.",
            "A step waits, meets the others at the barrier, fetches, and adds. Step s uses stage s % 3.",
        ],
    ),
}
