"""A second thread, or an interrupt, leaves nothing broken."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda
from numba.cuda import dispatcher

import gpulab

INTERRUPTED = """
import signal, sys, numpy as np, gpulab
from numba import cuda

@gpulab.kernel
def fill(out):
    out[cuda.grid(1)] = 2

def interrupt(frame, event, argument):
    if frame.f_code.co_name == sys.argv[1]:
        sys.settrace(None)
        signal.raise_signal(signal.SIGINT)

out = np.zeros(32, np.float32)
sys.settrace(interrupt)
try:
    fill[1, 32](out)
except KeyboardInterrupt:
    fill[1, 32](out)
    print(out.sum())
"""


def in_two_threads(function, count):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(function, range(count)))


def test_two_threads_lose_no_atomics():
    kernel, total = gpulab.kernel("__global__ void k(int* total) { atomicAdd(total, 1); }"), gpulab.zeros(1, np.int32)
    in_two_threads(lambda _: kernel[64, 256](total), 60)
    assert total.get()[0] == 60 * 64 * 256


def test_two_threads_compile_device_functions():
    def launch(number):
        @cuda.jit(device=True)
        def after(value):
            return value + 1

        @gpulab.kernel
        def kernel(out):
            out[0] = after(number)

        with gpulab.trace():
            kernel[1, 1](out := np.zeros(1, np.int32))
        return out[0]

    before = dispatcher.get_current_device
    assert in_two_threads(launch, 6) == [1, 2, 3, 4, 5, 6]
    assert dispatcher.get_current_device is before


def test_two_threads_check_and_both_are_heard(capsys):
    kernel = gpulab.kernel("""__global__ void k(const float* x, float* out, int n) {
        int i = blockIdx.x * 256 + threadIdx.x; if (i < n) atomicAdd(out, fabsf(x[i]));
    }""")

    def asum(x, out):
        out.fill(0)
        kernel[(x.size + 255) // 256, 256](x, out, x.size)

    before = sys.stdout
    assert all(in_two_threads(lambda _: gpulab.check("atomic-asum", asum), 4))
    assert sys.stdout is before and capsys.readouterr().out.count("atomic-asum: passed") == 4


@pytest.mark.parametrize("moment", ["_fill_ufunc_db", "lower_normal_function"])
def test_an_interrupt_in_a_processs_first_numba_launch(tmp_path, moment):
    (script := tmp_path / "interrupted.py").write_text(INTERRUPTED)
    assert subprocess.check_output([sys.executable, script, moment], text=True) == "64.0\n"
