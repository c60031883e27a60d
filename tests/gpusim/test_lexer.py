"""What is told about a kernel without running it: from the tokens of its source, and from its PTX."""

import pytest

from gpusim.compile import CppModule, lexer, names_in
from gpusim.compile.call_graph import may_print, waits_for_earlier_launch


@pytest.mark.parametrize(
    ("head", "names"),
    [
        ("void add(const float* __restrict__ a, unsigned int n)", ["a", "n"]),
        ("void add()", []),
        ("void add(void)", []),
        ("void __launch_bounds__(2 * (N), 1) add(float a[][N + 1], float (*b)[4])", ["a", "b"]),
        ("BOUNDS(256) void add(Pair<int, Pair<A, B>> p, float (*f)(float x, int y))", ["p", "f"]),
        ("void add(int a /* rows, columns */, // b)\n int b = max(1, 2), bool c = 1 < 2, int d = 3)", [*"abcd"]),
        ("void add(float*, unsigned int, std::size_t, const T n)", ["#1", "#2", "#3", "n"]),
        ("void add(int n) noexcept(true)", ["n"]),
    ],
)
def test_a_kernels_parameters_are_named(head, names):
    found = lexer.kernel_definition(f"__global__ void add(int);\n__global__ {head} {{}}", "space::add<4>")
    assert (found.line, names_in(found, len(names))) == (2, names)


def test_comments_and_strings_hide_what_they_hold():
    text = """// __global__ void in_comment() \\
    __global__ void in_its_next_line()
    #define URL "https://example.org/*" // #include "no.h"
    auto raw = R"x(" __global__ void in_string() )x"; int n = 1'000; char quote = '"';
    #include "yes.h"
    __global__ void unfinished(int a"""
    assert (lexer.kernel_names(text), lexer.includes(text), lexer.macros(text)) == (["unfinished"], ["yes.h"], ["URL"])
    assert '"https://example.org/*"' in lexer.without_comments(text) and "no.h" not in lexer.without_comments(text)
    assert list(map(len, lexer.bare_code(text).split("\n"))) == list(map(len, text.split("\n")))


KERNELS = r"""
__device__ __noinline__ void wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
__device__ __noinline__ int say(int n) { return n > 9 ? say(n / 2) + say(n / 3) : printf("%d", n); }
__device__ __noinline__ int both(int n) { wait(); return say(n); }
__device__ int (*chosen)(int) = say;
__global__ void waits(int* x) { wait(); *x = 1; }
__global__ void neither(int* x) { asm volatile("// griddepcontrol.wait; vprintf"); *x = 1; }
__global__ void prints(int* x) { printf("%d", *x); }
__global__ void through_another(int* x) { *x = both(*x); }
__global__ void through_a_pointer(int* x) { *x = chosen(*x); }
"""


@pytest.mark.parametrize(("capability", "waiting"), [((9, 0), {"waits", "through_another"}), ((8, 0), set())])
def test_only_a_kernel_that_reaches_the_wait_starts_early_and_likewise_for_printing(capability, waiting):
    module = CppModule(KERNELS)
    ptx, entries = module.assembled(capability).ptx, module.entries.items()
    assert {name for name, entry in entries if waits_for_earlier_launch(ptx, entry)} == waiting
    printing = {name for name, entry in entries if may_print(ptx, entry)}
    assert printing == {"prints", "through_another", "through_a_pointer"}
