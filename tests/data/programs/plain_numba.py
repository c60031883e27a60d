"""Uses much of numba.cuda, and nothing of gpulab. Its stdout is the same on any GPU."""

import math
import sys
import warnings

import numpy as np
from numba import cuda, float32, vectorize
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

warnings.simplefilter("ignore")


@cuda.jit
def add(a, b, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = a[i] + b[i]


@cuda.jit(device=True)
def squared(x):
    return x * x


@cuda.jit("void(float32[:, :], float32)")
def scale(matrix, factor):
    col, row = cuda.grid(2)
    if row < matrix.shape[0] and col < matrix.shape[1]:
        matrix[row, col] = squared(matrix[row, col]) * factor


@cuda.jit
def throw_darts(states, hits):
    i = cuda.grid(1)
    for _ in range(100):
        x, y = xoroshiro128p_uniform_float32(states, i), xoroshiro128p_uniform_float32(states, i)
        if x * x + y * y <= 1:
            cuda.atomic.add(hits, 0, 1)


@cuda.reduce
def total(a, b):
    return a + b


@vectorize([float32(float32, float32)], target="cuda")
def hypotenuse(a, b):
    return math.sqrt(a * a + b * b)


print(cuda.is_available(), len(cuda.gpus) > 0, cuda.get_current_device().MAX_THREADS_PER_BLOCK)
n = 1_000_000
a = np.arange(n, dtype=np.float32)
device_a = cuda.to_device(a)
out = cuda.device_array_like(a)
add.forall(n)(device_a, device_a, out)
print("forall", out.copy_to_host()[-1], out[7], out[10:13].copy_to_host())

on_host = np.zeros(5)
add[1, 32](np.ones(5), np.arange(5), on_host)
print("NumPy's arrays", on_host)

matrix = np.arange(12, dtype=np.float32).reshape(3, 4)
for name, order in (("rows", "C"), ("columns", "F")):
    on_device = cuda.to_device(np.asarray(matrix, order=order))
    scale[(1, 1), (8, 8)](on_device[1:, ::2], 2)
    print(name, on_device.copy_to_host().ravel())
on_device = cuda.to_device(matrix)
on_device[0] = -1
print("assigned and transposed", on_device.T.copy_to_host()[1])

pinned, streams = cuda.pinned_array(n, np.float32), [cuda.stream() for _ in range(4)]
pinned[:] = 1
start, end = cuda.event(), cuda.event()
start.record()
for number, stream in enumerate(streams):
    part = slice(number * n // 4, (number + 1) * n // 4)
    out[part].copy_to_device(pinned[part], stream=stream)
    add[1000, 256, stream](out[part], device_a[part], out[part])
    out[part].copy_to_host(pinned[part], stream=stream)
end.record()
end.synchronize()
print("streams", pinned[0], pinned[-1], cuda.event_elapsed_time(start, end) > 0)
print(f"measured {cuda.event_elapsed_time(start, end):f} ms", file=sys.stderr)

hits = cuda.to_device(np.zeros(1, np.int64))
throw_darts[16, 64](create_xoroshiro128p_states(1024, seed=1), hits)
print("darts", hits.copy_to_host()[0])
print("reduce", total(np.arange(10_000, dtype=np.int64)))
print("vectorize", hypotenuse(np.full(3, 3, np.float32), np.full(3, 4, np.float32)))
cuda.synchronize()
