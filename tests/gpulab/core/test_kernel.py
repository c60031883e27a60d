"""Making kernels and launching them, with good arguments and bad."""

import numpy as np
import pytest
from numba import cuda

import gpulab

SCALE = """
__global__ void scale(const float* x, float* out, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = factor * x[i];
}"""


def scale(x, out, factor, n):
    i = cuda.grid(1)
    if i < n:
        out[i] = factor * x[i]


SOURCES = {"cpp": SCALE, "python": scale, "cuda.jit": cuda.jit(scale)}


@pytest.fixture(scope="module", params=SOURCES)
def kernel(request):
    return gpulab.kernel(SOURCES[request.param])


def floats(n=8):
    return np.arange(n, dtype=np.float32)


def refusal(launch, *arguments):
    with pytest.raises(gpulab.KernelError) as error:
        launch(*arguments)
    [finding] = error.value.findings
    return finding


def test_numpy_arrays_are_copied_in_and_back(kernel, side):
    out = floats()
    kernel[1, 32](floats(), out, 2, 8)
    assert out.tolist() == (2 * floats()).tolist()


def test_a_slice_of_a_device_array_is_a_view(kernel, side):
    out = gpulab.zeros(8)
    kernel[(1,), [np.int64(32)], 0, 0](gpulab.to_device(floats()), out[2:5], 3.0, np.int32(3))
    assert out.get().tolist() == [0, 0, 0, 3, 6, 0, 0, 0]


def test_strided_and_read_only_numpy_arrays_give_the_right_result(kernel, side):
    x, out = floats()[::-1], np.zeros(16, np.float32)
    x.flags.writeable = False
    kernel[1, 32](x, out[::2], 1, 8)
    assert out.reshape(8, 2).T.tolist() == [x.tolist(), [0] * 8]


def test_one_array_can_be_both_input_and_output(kernel, side):
    x = floats()
    kernel[1, 32](x, x, 2, 8)
    assert x.tolist() == (2 * floats()).tolist()


def test_overlapping_numpy_arrays_are_refused(kernel, side):
    x = floats()
    assert "overlaps" in refusal(kernel[1, 32], x[1:], x[:-1], 1, 7).message


def test_empty_arrays_are_fine(kernel, side):
    out = gpulab.zeros(0)
    kernel[1, 32](floats(0), out, 1, 0)
    assert out.get().shape == (0,)


@pytest.mark.parametrize(
    ("configuration", "message"),
    [
        ((1, 2048), "2,048 threads"),
        ((1, (64, 32)), "2,048 threads"),
        ((1, (1, 1, 65)), "along z"),
        (((1, 65536), 1), "along y"),
        ((0, 32), "at least 1"),
        ((8 / 32, 32), "/ gives a float"),
        (((1, 1, 1, 1), 32), "one to three"),
        ((1, 32, 0, 50_000), "shared memory"),
        ((1, 32, 1024), "comes fourth"),
    ],
)
def test_a_bad_launch_is_refused(kernel, side, configuration, message):
    finding = refusal(kernel[configuration], floats(), floats(), 1, 8)
    assert finding.kind == "launch"
    assert message in finding.message


def test_a_launch_needs_its_brackets(kernel):
    assert "[grid, block]" in refusal(kernel, floats()).message
    assert "[grid, block]" in refusal(lambda: kernel[32]).message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((floats(), floats(), 1), "4 arguments (x, out, factor, n), but was given 3"),
        (([1.0], floats(), 1, 1), "list"),
        ((floats().astype(">f4"), floats(), 1, 1), ">f4"),
        ((np.array(["a"]), floats(), 1, 1), "U1"),
        ((floats(), floats(), 1, 2**70), "does not fit"),
    ],
)
def test_bad_arguments_are_refused(kernel, side, arguments, message):
    finding = refusal(kernel[1, 32], *arguments)
    assert finding.kind == "argument"
    assert message in finding.message


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones(8), floats(), 1, 8), "x points to float32, but the array holds float64"),
        ((floats(), floats(), 1, 8.0), "n takes int32, not float"),
        ((floats(), 1, floats(), 8), "out is a pointer"),
        ((floats(), floats(), floats(), 8), "factor takes one float32"),
        ((floats(), floats(), 1, 2**31), "does not fit"),
    ],
)
def test_cpp_arguments_must_suit_their_types(side, arguments, message):
    finding = refusal(gpulab.kernel(SCALE)[1, 32], *arguments)
    assert (finding.kind, finding.line) == ("argument", 2)
    assert message in finding.message


def test_every_c_type_gets_its_own_bytes(side):
    kernel = gpulab.kernel("""
        #define N 2
        #define T double
        struct Pair { int a; float b; };
        __global__ void k(T out[][N], char c, unsigned short s, long long w, size_t z, bool flag, Pair p, void* none) {
            out[0][0] = c; out[0][1] = s; out[1][0] = w; out[1][1] = z;
            out[2][0] = flag + (none == nullptr); out[2][1] = p.a + p.b;
        }""")
    out, arguments = np.zeros((3, 2)), (-3, 65535, -(2**40), 2**41, True, np.array((1, 0.5), "i4,f4")[()], None)
    kernel[1, 1](out, *arguments)
    assert out.tolist() == [[-3, 65535], [-(2**40), 2**41], [2, 1.5]]
    assert "rows of 2" in refusal(kernel[1, 1], out.T.copy(), *arguments).message


SEVERAL = """
extern "C" __global__ void one(int* out) { *out = 1; }
static __global__ void two(int* out) { *out = 2; }
namespace deep { __global__ void __launch_bounds__(32) three(int* out) { *out = 3; } }
template <int Value> __global__ void any(int* out) { *out = Value; }
"""


@pytest.mark.parametrize(("name", "value"), [("one", 1), ("two", 2), ("deep::three", 3), ("any<4>", 4)])
def test_name_picks_one_of_several_kernels(side, name, value):
    out = np.zeros(1, np.int32)
    gpulab.kernel(SEVERAL, name=name)[1, 1](out)
    assert out[0] == value


def test_several_kernels_need_a_name():
    with pytest.raises(gpulab.CompileError, match="one, two, deep::three"):
        gpulab.kernel(SEVERAL)


def test_launch_bounds_are_enforced(side):
    assert "allow 32" in refusal(gpulab.kernel(SEVERAL, "deep::three")[1, 64], np.zeros(1, np.int32)).message


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SCALE,
        SCALE.replace("\n", "\r\n"),
        ("// a comment\n" + SCALE).replace("\n", "\r"),
        SCALE.replace("    ", "\u00a0" * 4),
        "// größe, 大小 __global__ void other()\n" + SCALE,
        '#include <stdio.h>\n#include <stdlib.h>\n#include <math.h>\n#include "cuda_runtime.h"\n'
        "#include <stdint.h>\n#include <float.h>\n#include <iostream>\nusing namespace std;\n" + SCALE,
        "#include <cuda_fp16.h>\n#include <stdint.h>\n#include <cooperative_groups.h>\n#include <mma.h>\n" + SCALE,
    ],
    ids=["byte order mark", "CRLF", "CR", "no-break spaces", "comment", "textbook includes", "CUDA's includes"],
)
def test_source_as_people_paste_it(text):
    out = floats()
    gpulab.kernel(text)[1, 32](floats(), out, 2, 8)
    assert out[7] == 14


def test_a_cpp_error_names_its_line():
    with pytest.raises(gpulab.CompileError, match='line 4: error: identifier "factr" is undefined') as error:
        gpulab.kernel(SCALE.replace("factor * x", "factr * x"))
    assert error.value.line == 4


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("x[i]", "x[i][0]", "row * cols + col"),
        ("i < n", "i < x.size", "does not know its size"),
        ("threadIdx.x;", "threadIdx.x", "line before"),
        ("    if", "    # a guard\n    if", "starts with //"),
        ("threadIdx", "cuda.threadIdx", "leave out cuda."),
    ],
)
def test_python_habits_in_cpp_get_advice(old, new, advice):
    with pytest.raises(gpulab.CompileError) as error:
        gpulab.kernel(SCALE.replace(old, new))
    assert advice in str(error.value)


def test_host_code_points_to_the_command_that_runs_it():
    with pytest.raises(gpulab.CompileError, match="gpulab run"):
        gpulab.kernel(SCALE + "\nint main() { float* p; cudaMalloc(&p, 4); scale<<<1, 1>>>(p, p, 1, 1); }")


def test_a_numba_error_is_short_and_names_its_line(side):
    @gpulab.kernel
    def two_indices(x):
        x[0, 0] = 1

    with pytest.raises(gpulab.CompileError, match=r"x\[0, 0\] = 1") as error:
        two_indices[1, 1](floats())
    assert error.value.line == two_indices.code.site.line + 1
    assert len(str(error.value).splitlines()) < 8


def test_compiling_leaves_pythons_shared_bytes_alone():
    gpulab.kernel(SCALE)
    assert bytes([32]).hex() == b" ".hex() == "20"


def test_a_trace_runs_on_the_simulator_and_changes_device_arrays(kernel, side):
    x = gpulab.to_device(floats())
    with gpulab.trace() as trace:
        kernel[1, 32](x[:4], x[4:], np.float32(2), 4)
    assert x.get().tolist() == [0, 1, 2, 3, 0, 2, 4, 6]
    assert (trace.findings, trace.counters["global_load_sectors"]) == ([], 1)


def test_a_trace_sees_unwritten_memory_and_overlapping_slices(kernel, side):
    x = gpulab.to_device(floats())
    with gpulab.trace() as trace:
        kernel[1, 32](gpulab.empty(8), x, np.float32(1), 8)
        kernel[1, 32](x[1:], x[:-1], np.float32(1), 7)
        kernel[1, 2048](x, x, 1, 8)
    assert [finding.kind for finding in trace.findings] == ["uninitialized", "race", "launch"]


@pytest.mark.gpu
def test_a_strided_cupy_array_is_refused(kernel):
    assert "not contiguous" in refusal(kernel[1, 32], gpulab.zeros(16)[::2], gpulab.zeros(8), 1, 8).message


@pytest.mark.gpu
def test_a_launch_joins_its_stream(kernel):
    import cupy

    out = floats()
    kernel[1, 32, cupy.cuda.Stream(non_blocking=True)](floats(), out, 2, 8)
    assert out[7] == 14


def test_what_nvcc_programs_take_for_granted(build):
    includes = "".join(f"#include <{name}>\n" for name in ("cmath", "cstdint", "algorithm", "cublas_v2.h"))
    kernel = gpulab.kernel(
        includes + "enum Mode { LOW, HIGH };\n__global__ void k(float2* z, Mode mode) {"
        "uint n = std::uint32_t(UINT32_MAX) % 16; z->x = std::sqrt(z->y) + n * (mode == HIGH); }"
    )
    kernel[1, 1](z := np.complex64([9j]), 1)
    assert z == 18 + 9j


def test_a_read_only_array_can_be_read_but_not_written(kernel, side):
    frozen, out = floats(), floats()
    frozen.flags.writeable = False
    kernel[1, 8](frozen, out, 2.0, 8)
    np.testing.assert_array_equal(out, 2 * frozen)
    with pytest.raises(gpulab.KernelError, match="out was written to, but is a read-only"):
        kernel[1, 8](out, frozen, 2.0, 8)


def test_named_arguments_are_refused(kernel):
    with pytest.raises(gpulab.KernelError, match="leave out n="):
        kernel[1, 8](floats(), floats(), 2.0, n=8)


def test_an_uncalled_barrier_in_a_device_function_is_refused():
    @cuda.jit(device=True)
    def wait():
        cuda.syncthreads  # noqa: B018

    with pytest.raises(gpulab.CompileError, match="Call it"):
        gpulab.kernel(lambda: wait())[1, 1]()


def store_first(value, out):
    out[0] = value[0]


@pytest.mark.parametrize(
    ("source", "value", "phrase"),
    [
        (
            "__global__ void k(const float* value, float* out) { *out = *value; }",
            np.zeros(2, np.complex64),
            "complex64",
        ),
        ("__global__ void k(float value, float* out) { *out = value; }", 1j, "complex"),
        (store_first, np.array(3.0), "no axes"),
        (store_first, np.zeros(2, np.longdouble), "float128"),
        (store_first, np.zeros(2, ">f4"), ""),
        (store_first, np.array(["a"]), ""),
    ],
)
def test_an_unsuitable_argument_is_named(side, source, value, phrase):
    with pytest.raises(gpulab.KernelError) as error:
        gpulab.kernel(source)[1, 1](value, np.zeros(1, np.float32))
    [finding] = error.value.findings
    assert finding.kind == "argument" and "value" in finding.message and phrase in finding.message


def test_an_array_in_the_brackets_is_no_stream(kernel):
    with pytest.raises(gpulab.KernelError, match="arguments come after the brackets"):
        kernel[1, 4, np.array([1, 2])]()


def test_a_kernel_with_a_grid_barrier_is_launched_cooperatively(side):
    mirror = gpulab.kernel("""#include <cooperative_groups.h>
    __global__ void mirror(float* x, float* y) {
        int i = blockIdx.x * 32 + threadIdx.x;
        x[i] = i, cooperative_groups::this_grid().sync(), y[i] = x[63 - i];
    }""")
    x, y = gpulab.zeros(64), gpulab.zeros(64)
    for _ in range(2):  # the second takes the fast path
        mirror[2, 32](x, y)
    assert y.get().tolist() == list(range(63, -1, -1))
