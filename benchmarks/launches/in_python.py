"""The launches' kernels that are written in Python."""

import math

from numba import cuda, float32

import gpulab


@gpulab.kernel
def matadd(a, b, c):
    x, y = cuda.grid(2)
    if y < c.shape[0] and x < c.shape[1]:
        c[y, x] = a[y, x] + b[y, x]


@gpulab.kernel
def matadd_down(a, b, c):
    y, x = cuda.grid(2)
    if y < c.shape[0] and x < c.shape[1]:
        c[y, x] = a[y, x] + b[y, x]


@gpulab.kernel
def scale_loop(a, b):
    for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
        b[i] = 2.0 * a[i]


@gpulab.kernel
def jacobi(a, b):
    x, y = cuda.grid(2)
    if 0 < y < a.shape[0] - 1 and 0 < x < a.shape[1] - 1:
        b[y, x] = (a[y, x - 1] + a[y, x + 1] + a[y - 1, x] + a[y + 1, x]) / 4


@gpulab.kernel
def transpose(a, b):
    x, y = cuda.grid(2)
    b[x, y] = a[y, x]


@gpulab.kernel
def transpose_padded(a, b):
    tile = cuda.shared.array((32, 33), float32)
    x, y, left, top = cuda.threadIdx.x, cuda.threadIdx.y, cuda.blockIdx.x * 32, cuda.blockIdx.y * 32
    tile[y, x] = a[top + y, left + x]
    cuda.syncthreads()
    b[left + y, top + x] = tile[x, y]


@gpulab.kernel
def sum_tree(a, out):
    s, t = cuda.shared.array(256, float32), cuda.threadIdx.x
    total = float32(0)
    for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
        total += a[i]
    s[t] = total
    step = 128
    while step:
        cuda.syncthreads()
        if t < step:
            s[t] += s[t + step]
        step //= 2
    if t == 0:
        cuda.atomic.add(out, 0, s[0])


@gpulab.kernel
def histogram(a, bins):
    cuda.atomic.add(bins, int(a[cuda.grid(1)] * bins.size) % bins.size, 1)


@gpulab.kernel
def product(a, b, c):
    x, y = cuda.grid(2)
    if y < c.shape[0] and x < c.shape[1]:
        total = float32(0)
        for k in range(a.shape[1]):
            total += a[y, k] * b[k, x]
        c[y, x] = total


@gpulab.kernel
def product_in_float64(a, b, c):
    x, y = cuda.grid(2)
    if y < c.shape[0] and x < c.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[y, k] * b[k, x]
        c[y, x] = total


@gpulab.kernel
def product_tiled(a, b, c):
    left, right = cuda.shared.array((16, 16), float32), cuda.shared.array((16, 16), float32)
    (column, row), x, y = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], 16):
        left[y, x] = a[row, start + x] if row < a.shape[0] and start + x < a.shape[1] else float32(0)
        right[y, x] = b[start + y, column] if column < b.shape[1] and start + y < b.shape[0] else float32(0)
        cuda.syncthreads()
        for k in range(16):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    if row < c.shape[0] and column < c.shape[1]:
        c[row, column] = total


@gpulab.kernel
def bell_curves(a, b, terms):
    i, total = cuda.grid(1), 0.0
    for k in range(terms):
        total += math.exp(-((a[i] - k / terms) ** 2))
    b[i] = total


@gpulab.kernel
def bell_curves_float32(a, b, terms):
    i, total = cuda.grid(1), float32(0)
    for k in range(terms):
        distance = a[i] - float32(k) * float32(0.03)
        total += math.exp(-distance * distance)
    b[i] = total
