"""Exercises of lessons 00 to 03: the card, threads and blocks, matrices, transfers."""

import numpy as np

from .kinds import Exercise, ValueExercise, values
from .launching import ArrayExercise, Budget

VECTORS = [(5,), (1,), (37,), (256,), (1025,), (5000,)]
MATRICES = [(3, 5), (1, 40), (33, 17), (32, 32), (2, 1100), (1100, 3), (70, 130)]


def round_up(count: int, size: int) -> int:
    return -(-count // size)


def _blocks_per_sm(threads: int, registers: int, shared_bytes: int) -> int:
    warps = round_up(threads, 32)
    by_shared = 96 * 1024 // shared_bytes if shared_bytes else 32
    return min(32, 64 // warps, 65536 // (warps * 32 * registers), by_shared)


def _smooth(x: np.ndarray, steps: int) -> np.ndarray:
    for _ in range(steps):
        x = (np.roll(x, 1) + x + np.roll(x, -1)) / 3
    return x


EXERCISES: dict[str, Exercise] = {
    "warps-per-block": ValueExercise(
        "f(threads)",
        lambda rng: [(n,) for n in (64, 32, 33, 1, 100, 1024, *rng.integers(1, 1025, 4).tolist())],
        lambda threads: round_up(threads, 32),
        hints=[
            "32 threads fill one warp. The 33rd needs a second, though it has that warp to itself.",
            "// rounds down. Add 31 before you divide, and any remainder tips it over to the next warp.",
        ],
    ),
    "squares": ArrayExercise(
        "f(x, out)",
        "n",
        [(5,), (1,), (32,), (100,), (1024,)],
        lambda rng, n: [values(rng, n)],
        np.square,
        hints=[
            "There is no loop. Each thread runs the whole body once, and looks after one element.",
            "cuda.threadIdx.x is the thread's number. Call it i, and store x[i] * x[i] in out[i].",
        ],
    ),
    "blocks-per-sm": ValueExercise(
        "f(threads, registers, shared_bytes)",
        lambda rng: [
            (256, 16, 1024),
            (256, 64, 1024),
            (128, 16, 40_000),
            (32, 16, 1024),
            (100, 16, 1024),
            (100, 128, 1024),
            (256, 16, 0),
            *((t, r, s) for t, r, s in rng.integers([1, 8, 1], [1025, 65, 20_000], (4, 3)).tolist()),
        ],
        _blocks_per_sm,
        hints=[
            "Ask each resource in turn how many blocks it has room for. The scarcest one decides.",
            "A block takes whole warps, and each warp takes 32 * registers registers, even if it is not full.",
            "There are four limits: 32 blocks, 64 // warps, 65536 // (warps * 32 * registers), and "
            "98304 // shared_bytes, which does not apply when shared_bytes is 0.",
        ],
    ),
    "blocks-needed": ValueExercise(
        "f(n, threads)",
        lambda rng: [
            (1000, 256),
            (1024, 256),
            (1, 256),
            (257, 256),
            *map(tuple, rng.integers(1, 999, (4, 2)).tolist()),
        ],
        round_up,
        hints=[
            "n // threads is one block too few whenever there is a remainder, and adding 1 is too many when not.",
            "Add threads - 1 before you divide.",
        ],
    ),
    "vector-add": ArrayExercise(
        "f(a, b, out)",
        "n",
        VECTORS,
        lambda rng, n: [values(rng, n), values(rng, n)],
        np.add,
        large=[(300_000,)],  # too many for a fixed grid, or for a launch with its two numbers swapped
        hints=[
            "A thread's element is the number of threads in the blocks before its own, plus its place in its block.",
            "i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x, and store only if i < out.size.",
            "Launch (n + threads - 1) // threads blocks, where n is out.size and threads is 256, say.",
        ],
    ),
    "saxpy": ArrayExercise(
        "f(alpha, x, y, out)",
        "n",
        VECTORS,
        lambda rng, n: [float(2 * values(rng, 1)[0]), values(rng, n), values(rng, n)],
        lambda alpha, x, y: alpha * x + y,
        hints=[
            "The index and the guard are those of vector-add, without the `cuda.` and with types and semicolons.",
            "A pointer does not know its length, so the guard compares i with n.",
        ],
    ),
    "grid-stride-reverse": ArrayExercise(
        "f(x, out)",
        "n",
        VECTORS,
        lambda rng, n: [values(rng, n)],
        lambda x: x[::-1],
        budgets=[
            Budget(
                "the threads launched",
                "Keep the grid small, and let each thread loop over several elements.",
                at_most=256,
            ),
            Budget("global_store_bytes", "Step by the threads of the whole grid, to write each once.", at_most=20_000),
        ],
        hints=[
            "Element i of out comes from element n - 1 - i of x.",
            "Start at the thread's global index, and step by the number of threads in the whole grid.",
            "for i in range(cuda.grid(1), out.size, cuda.gridsize(1)) needs no guard: the range is the guard.",
        ],
    ),
    "grid-shape": ValueExercise(
        "f(rows, cols, block)",
        lambda rng: [
            (32, 64, (16, 16)),
            (20, 50, (16, 16)),
            (1, 1, (16, 16)),
            (100, 100, (32, 8)),
            *((rows, cols, (32, 4)) for rows, cols in rng.integers(1, 999, (3, 2)).tolist()),
        ],
        lambda rows, cols, block: (round_up(cols, block[0]), round_up(rows, block[1])),
        hints=[
            "A shape is (rows, cols), but a grid and a block are (x, y), and x runs along the columns.",
            "The first number covers cols with block[0]; the second covers rows with block[1]. Round both up.",
        ],
    ),
    "matrix-add": ArrayExercise(
        "f(a, b, out)",
        "rows cols",
        MATRICES,
        lambda rng, *shape: [values(rng, *shape), values(rng, *shape)],
        np.add,
        hints=[
            "col, row = cuda.grid(2): x comes first, and x is the column.",
            "Guard both indices: row against out.shape[0], and col against out.shape[1].",
            "With 16 by 16 blocks, the grid is ((cols + 15) // 16, (rows + 15) // 16).",
        ],
    ),
    "add-row": ArrayExercise(
        "f(a, v, out)",
        "rows cols",
        MATRICES,
        lambda rng, rows, cols: [values(rng, rows, cols), values(rng, cols)],
        np.add,
        hints=[
            "To reach row r you step over r whole rows, and each is cols elements long.",
            "a and out are indexed by row * cols + col. v has one row, so col alone indexes it.",
        ],
    ),
    "stack-add": ArrayExercise(
        "f(stack, b, out)",
        "layers rows cols",
        [(2, 3, 5), (1, 1, 40), (5, 19, 7), (70, 2, 3), (3, 37, 70)],
        lambda rng, layers, rows, cols: [values(rng, layers, rows, cols), values(rng, rows, cols)],
        np.add,
        hints=[
            "x, y and z run along the last, middle and first axis: col, row, layer = cuda.grid(3).",
            "A block of (16, 16, 16) has 4,096 threads, which is too many. Try (8, 8, 4).",
            "The grid has three sizes, each rounded up, in the order (cols, rows, layers).",
        ],
    ),
    "round-trip": ArrayExercise(
        "f(a, b)",
        "n",
        VECTORS,
        lambda rng, n: [values(rng, n), values(rng, n)],
        np.add,
        on_host=True,
        budgets=[
            Budget("global_store_bytes", "Let the kernel compute the result.", at_least=20_000),
            Budget(
                "the bytes copied to the device",
                "Copy a and b, once. The output needs only allocating.",
                40_000,
                40_000,
            ),
            Budget("the bytes copied to the host", "Copy the result back, and nothing else.", 20_000, 20_000),
        ],
        hints=[
            "Four steps: copy each input with gpulab.to_device, allocate the output, launch, copy it back.",
            "gpulab.empty(a.shape, a.dtype) allocates without copying, and .get() returns a NumPy array.",
        ],
    ),
    "break-even": ValueExercise(
        "f(nbytes, link_rate, cpu_seconds, gpu_seconds)",
        lambda rng: [
            (1000, 100, 3.0, 1.5),
            (1000, 100, 3.0, 1.0),
            (10**9, 10**10, 0.5, 0.001),
            *((n, 10**10, c / 1e4 + 1e-7, 1e-5) for n, c in rng.integers([10**7, 1], [10**9, 99], (3, 2)).tolist()),
        ],
        lambda nbytes, rate, cpu, gpu: int(nbytes / rate / (cpu - gpu)) + 1,
        hints=[
            "The copies cost nbytes / link_rate seconds, once. Each step wins back cpu_seconds - gpu_seconds.",
            "Divide the cost by the saving. A tie is not a win, so round down and add one.",
        ],
    ),
    "stay-on-device": ArrayExercise(
        "f(x, steps)",
        "n steps",
        [(5, 2), (5, 1), (37, 3), (300, 4), (1000, 7)],
        lambda rng, n, steps: [values(rng, n), steps],
        _smooth,
        terms=lambda n, steps: 3 * steps,
        on_host=True,
        budgets=[
            Budget("global_store_bytes", "Let the kernel compute the result.", at_least=4000),
            Budget("the bytes copied to the device", "Copy x to the device once, before the loop.", 4000, 4000),
            Budget("the bytes copied to the host", "Copy the result back once, after the loop.", 4000, 4000),
        ],
        hints=[
            "One array cannot be both input and output: a thread would read a neighbour that is already smoothed.",
            "Use two device arrays. Each step reads one and writes the other.",
            "After each launch, swap the names: current, spare = spare, current. That copies nothing.",
        ],
    ),
}
