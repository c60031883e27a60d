"""The exercises of lesson 14."""

from functools import partial

from matrix_products import ALL_STORED, product

from gpulab.exercises import Budget

in_whole_tiles = partial(product, shapes=[(128, 128, 8), (128, 256, 16), (256, 384, 40)], when_nan=ALL_STORED)
# Of the last shape. The slack admits a pipeline that fetches one step too many.
MULTIPLY_ADDS, BLOCKS, STEPS, SLACK = 256 * 384 * 40, 6, 5, 1.25
TILE_BYTES = BLOCKS * STEPS * 2 * 128 * 8 * 4
WIDE_REQUEST = 32 * 16
OUTER = [
    Budget("global_load_bytes", "Load each value once for a block, into the shared tiles.", SLACK * TILE_BYTES),
    Budget(
        "shared_load_bytes",
        "For each i, read TM values of A and TN of B into registers, and multiply every pair.",
        SLACK * MULTIPLY_ADDS,
    ),
]
WIDE = [
    *OUTER,
    Budget("global_load_requests", "Load both a and b with four().", SLACK * TILE_BYTES / WIDE_REQUEST),
    Budget(
        "shared_load_requests",
        "Read both tiles with four(). For that, A's tile must be stored transposed.",
        SLACK * MULTIPLY_ADDS / WIDE_REQUEST,
    ),
    Budget(
        "the percentage of shared memory stored 16 bytes at a time",
        "Store B's tile with four(). Only A's, which is transposed on the way, needs single floats.",
        at_least=50 / SLACK,
    ),
    Budget("global_store_requests", "Store the results with four() too.", 256 * 384 * 4 / WIDE_REQUEST),
]
WARP_TILED = [
    *WIDE,
    Budget("shared_load_conflicts", "Neighbouring lanes should read neighbouring fours of the tiles.", 0),
    Budget(
        "the long side of a warp's results over the short side",
        "The squarer a warp's part of C, the fewer different values its lanes read. Build y and x from warp and lane.",
        at_most=2,
    ),
]

EXERCISES = {
    "outer-matmul": in_whole_tiles(
        budgets=OUTER,
        hints=[
            "The loop over start, the loading of the tiles and both barriers are those of coarsened, less the guards.",
            "For each i: from_a[r] = tile_a[y + r][i] for every r, and from_b[s] = tile_b[i][x + s] for every s. "
            "Then two nested loops add from_a[r] * from_b[s] to total[r][s].",
            "After the last step, total[r][s] goes to row top + y + r and column left + x + s of c.",
        ],
    ),
    "wide-matmul": in_whole_tiles(
        budgets=WIDE,
        when_found={
            "out-of-bounds": "A's tile is now tile_a[i][row], with i below BK and row below BM.",
            "misaligned": "A four must start at an index that is a multiple of 4, counted from the start of its array.",
        },
        when_wrong="Is A's tile both written and read as tile_a[i][row], and does each loop over fours step by 4?",
        hints=[
            "Number a tile's fours row by row, and give four number t to thread t. Its row is a quotient of t, and "
            "its place in the row is a remainder. Remember that each four is 4 columns wide.",
            "A row of A's tile holds 2 fours, so thread t takes row t / 2, from column t % 2 * 4. "
            "A row of B's holds 32.",
            "With v loaded from (row, i) of A's tile, v.x goes to tile_a[i][row], v.y to tile_a[i + 1][row], "
            "and so on.",
            "for (int r = 0; r < TM; r += 4) four(from_a[r]) = four(tile_a[i][y + r]); "
            "and likewise for from_b and for the stores to c. The multiply-adds do not change.",
        ],
    ),
    "warptiled-matmul": in_whole_tiles(
        budgets=WARP_TILED,
        when_found={"uninitialized": "A tile holds 256 fours. Does each of the 128 threads load two of them?"},
        when_wrong="Do the reads from the tiles and the stores to c agree on where total[r][s] belongs?",
        hints=[
            "Item number e of a grid with w items across is in row e / w and column e % w. Use that once for the "
            "warp, and once for the lane. How many outputs high and wide is an item each time?",
            "The warps form 2 rows of 2, each 64 by 64. The lanes form 4 rows of 8, each 4 by 4. "
            "So y = warp / 2 * 64 + lane / 8 * 4, and x is built from the remainders.",
            "total[r][s] belongs to row y + r / 4 * 16 + r % 4, and column x + s / 4 * 32 + s % 4. "
            "Use those in the reads from the tiles, and in the stores to c.",
            "Load as before, and then once more: 64 rows further down in A's tile, and 4 further down in B's.",
        ],
    ),
    "pipelined-matmul": in_whole_tiles(
        budgets=[
            *WARP_TILED,
            Budget("the barriers of each block", "With two buffers, a step needs one barrier.", STEPS + 2),
            Budget(
                "the percentage of loads that arithmetic can hide",
                "A thread stops where it first uses a loaded value, which is the stash. "
                "So fetch the next step first, then multiply this one, and only then stash.",
                at_least=100 * (STEPS - 1) / STEPS / SLACK,
            ),
        ],
        when_found={
            "race": "A step must stash into the buffer that it is not reading, and end with the barrier. "
            "The stash before the loop needs a barrier after it too.",
            "out-of-bounds": "The last step has no next step to fetch.",
        },
        when_wrong="Does each step read the buffer that the step before it filled, and fetch from start + BK?",
        hints=[
            "Split your loading code in two. Fetching fills next_a and next_b from global memory. "
            "Stashing copies them to tile_a[buffer] and tile_b[buffer]. You need both before the loop, and inside it.",
            "Keep an int buffer, which starts at 0. A step reads from it, stashes to 1 - buffer, and then flips it.",
            "The last step has nothing to fetch: test start + BK < k. Keep the barrier outside that if.",
        ],
    ),
}
