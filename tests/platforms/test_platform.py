"""What must hold on every platform. `make windows` and `make arm64` run it there."""

import subprocess
import sys
import time

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel
from numba import cuda

import gpulab

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

ADD = """__global__ void add(const float* a, float* out, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float one_more = a[i] + 1;
    if (i < n) out[i] = one_more;
}"""
TYPES = """extern "C" __global__ void types(long* out, long n)
{
    char c = n;
    out[0] = sizeof(long), out[1] = n * n * n * n * n, out[2] = 1L << 40, out[3] = c;
}"""
AS_ON_X86_LINUX = [8, 200**5, 2**40, -56]


def add(a, out, n):
    i = cuda.grid(1)
    one_more = a[i] + 1
    if i < n:
        out[i] = one_more


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (own := tmp_path / "李 Learner's é").mkdir()
    monkeypatch.chdir(own)
    return own


def command(*words):
    given = [sys.executable, "-m", "gpulab", *words]
    return subprocess.run(given, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")


@pytest.mark.parametrize(("code", "line"), [(ADD, 5), (add, add.__code__.co_firstlineno + 3)], ids=["C++", "Python"])
def test_a_kernel_runs_is_watched_and_has_its_fault_named(code, line, folder):
    adding, a, out = gpulab.kernel(code), np.arange(64, dtype="f"), np.zeros(64, "f")
    with gpulab.trace() as t:
        adding[2, 32](a, out, 64)
    assert (out == a + 1).all()
    assert t.watch("one_more", line, block=1, thread=2) == [35]
    with pytest.raises(gpulab.KernelError, match=r"one_more = a\[i\] \+ 1"), gpulab.core.simulating():
        adding[3, 32](a, out, 96)


@pytest.mark.parametrize("code", [ADD, add], ids=["C++", "Python"])
def test_a_large_launch_runs_and_is_estimated(code, folder):
    adding, a, out = gpulab.kernel(code), gpulab.to_device(np.arange(n := 2**22, dtype="f")), gpulab.zeros(n)
    adding[n // 256, 256](a, out, n)
    assert (out.get() == a.get() + 1).all()
    assert 5e-6 < gpulab.estimate(lambda: adding[n // 256, 256](a, out, n), card="H100").seconds < 50e-6


def test_the_engine_finds_the_hosts_mathematics(engine_alone):
    text = (
        "__global__ void k(float* x) { float& v = x[threadIdx.x]; v = __sinf(v) + __cosf(v) + __expf(v) + __logf(v); }"
    )
    x = (given := np.linspace(0.5, 3, 256, dtype="f")).copy()
    engine_alone()
    with gpulab.core.simulating():
        gpulab.kernel(text)[1, 256](x)
    assert np.allclose(x, np.sin(given) + np.cos(given) + np.exp(given) + np.log(given), atol=1e-4)


def test_a_check_passes_the_right_answer_alone():
    assert gpulab.check("gflops", lambda m, n, k, seconds: 2 * m * n * k / seconds / 1e9).passed
    assert not gpulab.check("gflops", lambda m, n, k, seconds: m * n * k / seconds / 1e9).passed


def test_long_has_64_bits_and_char_has_a_sign(folder):
    gpulab.kernel(TYPES)[1, 1](out := np.zeros(4, np.int64), 200)
    assert out.tolist() == AS_ON_X86_LINUX


def test_what_does_not_compile_on_linux_compiles_nowhere():
    with pytest.raises(gpulab.CompileError, match="atomicAdd"):
        gpulab.kernel("__global__ void k(size_t* count) { atomicAdd(count, (size_t)1); }")


def test_cupy_runs_with_the_same_types(simulated_cp, folder):
    cp = simulated_cp
    cp.RawKernel(TYPES, "types")((1,), (1,), (out := cp.zeros(4, np.int64), np.int64(200)))
    assert out.tolist() == AS_ON_X86_LINUX
    x = cp.arange(6, dtype="f").reshape(2, 3)
    assert float((x @ x.T).sum()) == 83 and 0 < float(cp.random.rand(100).mean()) < 1


def test_numba_finds_its_headers(folder):
    @gpulab.kernel
    def halve(x):
        x[0] = cuda.fp16.hmul(x[0], x[1])

    halve[1, 1](x := np.array([3, 0.5], np.float16))
    assert x[0] == 1.5


def test_printf_prints_the_same(capsys):
    gpulab.kernel(r'__global__ void k() { printf("%ld %5.2f %e %s %c\n", 1L << 40, 0.5f, 1e5, "é", 65); }')[1, 1]()
    assert capsys.readouterr().out == "1099511627776  0.50 1.000000e+05 é A\n"


def test_the_stop_button_ends_a_long_launch_and_the_next_one_runs(monkeypatch):
    monkeypatch.setenv("GPULAB_BACKEND", "sim")
    text = "__global__ void k(float* x, int n) { while (n--) x[blockIdx.x * 256 + threadIdx.x] += sinf(n); }"
    manager, client = start_new_kernel(startup_timeout=300, stderr=subprocess.DEVNULL)
    try:
        ready = f"import gpulab; k, x = gpulab.kernel({text!r}), gpulab.zeros(2**20); k[1, 256](x, 1)"
        assert client.execute(ready, reply=True, timeout=300)["content"]["status"] == "ok"
        client.execute("k[4096, 256](x, 2000)")
        time.sleep(2)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=300)["content"]["ename"] == "LaunchInterrupted"
        assert client.execute("k[1, 256](x, 1)", reply=True, timeout=300)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_command_hands_out_a_lesson_and_runs_a_script(folder):
    assert "1 written" in command("start", "课 程", "--lessons", "1", "--no-launch").stdout
    assert "Solved 0 of" in command("progress", "课 程").stdout
    script = f"import gpulab\ngpulab.kernel({ADD!r})[2, 32](gpulab.zeros(40), gpulab.zeros(40), 64)"
    (folder / "脚本.py").write_text(script, "utf-8")
    ran = command("run", "脚本.py")
    assert ran.returncode == 1 and "one_more = a[i] + 1" in ran.stderr


@on_linux
@pytest.mark.usefixtures("tools")
def test_a_whole_program_has_a_signed_char_and_its_trap_is_named(folder):
    (folder / "trap.cu").write_text("""#include <cstdio>
__global__ void k(char c) { printf("%d ", c); }
int main(int count, char**) {
    char c = 199 + count;
    k<<<1, 1>>>(c), cudaDeviceSynchronize(), printf("%d", c);
    __builtin_trap();
}""")
    ran = command("run", "trap.cu")
    assert ran.stdout.startswith("-56 -56")
    assert "illegal instruction" in ran.stderr and "__builtin_trap();" in ran.stderr


@on_windows
@pytest.mark.parametrize(
    "words", ["run a.cu", "debug a.cu", "profile a.cu", "toolkit", "grade . --out marks", "validate ."]
)
def test_a_command_that_needs_linux_says_so_in_one_line(folder, words):
    (folder / "a.cu").write_text("int main() {}")
    ran = command(*words.split())
    [line] = ran.stderr.splitlines()
    assert ran.returncode == 1 and "WSL 2" in line


@on_windows
def test_so_do_a_cell_and_a_check(folder, capsys):
    from gpulab.notebook.magics import CourseMagics

    CourseMagics().terminal("", "nvcc --version")
    assert "WSL 2" in capsys.readouterr().out.splitlines()[0]
    (folder / "row_sums.c").write_text("int main() {}")
    verdict = gpulab.check("host-steps", "row_sums.c")
    assert verdict.status == "not checked" and "WSL 2" in verdict.message
