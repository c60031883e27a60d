"""Integer and floating-point results, against Python's integers and NumPy."""

import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from numba import cuda
from scipy import special

import gpulab

C_TYPES = {
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float16": "__half",
    "float32": "float",
    "float64": "double",
}
compiled = cache(gpulab.kernel)


def evaluate(expressions, a, b, dtype=None):
    """Each C++ expression of `a` and `b`, whose type is T, for all elements."""
    out = np.zeros((len(expressions), a.size), dtype or a.dtype)
    header = "#include <cuda_fp16.h>" if np.float16 in (a.dtype, out.dtype) else ""
    lines = "\n".join(f"out[{row} * n + i] = {expression};" for row, expression in enumerate(expressions))
    source = f"""{header}
    typedef {C_TYPES[a.dtype.name]} T;
    typedef unsigned long long U;
    __global__ void each(const T* as, const T* bs, {C_TYPES[out.dtype.name]}* out, int n) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i >= n) return;
        T a = as[i], b = bs[i];
        {lines}
    }}"""
    compiled(source)[-(-a.size // 96), 96](a, b, out, a.size)
    return dict(zip(expressions, out, strict=True))


def integers(dtype):
    """All pairs of awkward values, then random ones."""
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    edges = np.array([0, 1, 2, 7, 31, 32, limits.max, limits.max - 1, limits.min, limits.min + 1], dtype)
    edges = np.append(edges, ~edges[:3])
    random = rng.integers(limits.min, limits.max, (2, 100), dtype) >> rng.integers(
        limits.bits, size=(2, 100), dtype=dtype
    )
    return np.append(edges.repeat(edges.size), random[0]), np.append(np.tile(edges, edges.size), random[1])


def assert_exact(table, a, b):
    for expression, got in evaluate(table, a, b).items():
        exact = [int(table[expression](x, y)) % 2**64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
        np.testing.assert_array_equal(got, np.array(exact, np.uint64).astype(a.dtype), expression)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize("dtype", [name for name in C_TYPES if "int" in name])
def test_integer_operators(build, dtype):
    bits = np.iinfo(dtype).bits
    table = {
        "(U)a + b": lambda a, b: a + b,
        "(U)a - b": lambda a, b: a - b,
        "(U)a * b + a": lambda a, b: a * b + a,
        "b && b != (T)-1 ? a / b : 0": lambda a, b: quotient(a, b) if b and (b + 1) % 2**bits else 0,
        "b && b != (T)-1 ? a % b : 0": lambda a, b: a - b * quotient(a, b) if b and (b + 1) % 2**bits else 0,
        "a / 7": lambda a, b: quotient(a, 7),
        "a % 10": lambda a, b: a - 10 * quotient(a, 10),
        "a / 8": lambda a, b: quotient(a, 8),
        "(a & b) ^ (~a | 5)": lambda a, b: (a & b) ^ (~a | 5),
        f"(U)a << (b & {bits - 1})": lambda a, b: a << (b & bits - 1),
        f"a >> (b & {bits - 1})": lambda a, b: a >> (b & bits - 1),
        "(a >> 3) & 15": lambda a, b: a >> 3 & 15,
        "(signed char)(a >> 2)": lambda a, b: ((a >> 2) + 128) % 256 - 128,
        "(a < b) + 2 * (a >= b) + 4 * (a == b) + 8 * !a": lambda a, b: (
            (a < b) + 2 * (a >= b) + 4 * (a == b) + 8 * (not a)
        ),
        "(a > 3) != (b > 3)": lambda a, b: (a > 3) != (b > 3),
        "min(a, b)": min,
        "max(a, b)": max,
    }
    assert_exact(table, *integers(dtype))


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def bytes_of(value):
    return value.to_bytes(4, "little")


def test_bit_intrinsics_of_32_bits(build):
    table = {
        "__popc(a)": lambda a, b: a.bit_count(),
        "__clz(a)": lambda a, b: 32 - a.bit_length(),
        "__ffs(a)": lambda a, b: (a & -a).bit_length(),
        "__brev(a)": lambda a, b: int(f"{a:032b}"[::-1], 2),
        "__fns(a, 4, 2)": lambda a, b: [*(i for i in range(4, 32) if a >> i & 1), -1, -1][1],
        "__fns(a, 20, -1)": lambda a, b: (a % 2**21).bit_length() - 1,
        "__umulhi(a, b)": lambda a, b: a * b >> 32,
        "__mulhi(a, b)": lambda a, b: signed(a, 32) * signed(b, 32) >> 32,
        "__mul24(a, b)": lambda a, b: signed(a, 24) * signed(b, 24),
        "__umul24(a, b)": lambda a, b: a % 2**24 * (b % 2**24),
        "__usad(a, b, 3)": lambda a, b: abs(a - b) + 3,
        "__uhadd(a, b)": lambda a, b: a + b >> 1,
        "__byte_perm(a, b, 0x0426)": lambda a, b: int.from_bytes(
            bytes_of(b)[2:3] + bytes_of(a)[2:3] + bytes_of(b)[:1] + bytes_of(a)[:1], "little"
        ),
        "__funnelshift_l(a, b, b)": lambda a, b: (b << 32 | a) << b % 32 >> 32,
        "__funnelshift_rc(a, b, b)": lambda a, b: (b << 32 | a) >> min(b, 32),
        "a << 5 | a >> 27": lambda a, b: a << 5 | a >> 27,
        "__dp4a(a, b, 1u)": lambda a, b: 1 + sum(x * y for x, y in zip(bytes_of(a), bytes_of(b), strict=True)),
    }
    assert_exact(table, *integers("uint32"))


def test_bit_intrinsics_of_64_bits(build):
    table = {
        "__popcll(a)": lambda a, b: a.bit_count(),
        "__clzll(a)": lambda a, b: 64 - a.bit_length(),
        "__ffsll(a)": lambda a, b: (a & -a).bit_length(),
        "__brevll(a)": lambda a, b: int(f"{a:064b}"[::-1], 2),
        "__umul64hi(a, b)": lambda a, b: a * b >> 64,
        "__mul64hi(a, b)": lambda a, b: signed(a, 64) * signed(b, 64) >> 64,
        "a << 13 | a >> 51": lambda a, b: a << 13 | a >> 51,
    }
    assert_exact(table, *integers("uint64"))


def reals(dtype):
    rng = np.random.default_rng(1)
    return rng.uniform(-9, 9, 200).astype(dtype), rng.uniform(0.1, 9, 200).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_correctly_rounded_operations_are_exact(build, dtype):
    a, b = reals(dtype)
    a[:8] = [0.5, -0.5, 1.5, 2.5, 0, np.inf, np.nan, np.finfo(dtype).smallest_subnormal]
    with np.errstate(all="ignore"):
        table = {
            "a + b": a + b,
            "a - b": a - b,
            "a * b": a * b,
            "a / b": a / b,
            "1 / b": 1 / b,
            "sqrt(a)": np.sqrt(a),
            "fabs(a)": abs(a),
            "fmin(a, b)": np.fmin(a, b),
            "fmax(a, b)": np.fmax(a, b),
            "floor(a)": np.floor(a),
            "ceil(a)": np.ceil(a),
            "trunc(a)": np.trunc(a),
            "rint(a)": np.rint(a),
            "round(a)": np.trunc(a + np.copysign(0.5, a)),
            "fmod(a, b)": np.fmod(a, b),
            "copysign(b, -b)": -b,
            "ldexp(a, 5)": a * 32,
            "isnan(a) + 2 * isinf(a) + 4 * isfinite(a)": np.isnan(a) + 2 * np.isinf(a) + 4 * np.isfinite(a),
            "(a < b) + 2 * !(a >= b) + 4 * (a != a)": (a < b) + 2 * ~(a >= b) + 4 * (a != a),
        }
    for expression, got in evaluate(table, a, b).items():
        np.testing.assert_array_equal(got, table[expression], expression)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_math_library(build, dtype):
    a, b = reals(dtype)
    x, y = a.astype(float), b.astype(float)
    table = {
        f"{name}(a)": getattr(np, name)(x)
        for name in ["sin", "cos", "tan", "exp", "exp2", "expm1", "tanh", "sinh", "cbrt", "atan"]
    }
    table |= {f"{name}(b)": getattr(np, name)(y) for name in ["log", "log2", "log10", "log1p", "asinh"]}
    for name, power in (("sin", 20), ("cos", 40), ("tan", 100)):
        table[f"{name}(ldexp(a, {power}))"] = getattr(np, name)(x * 2.0**power)
    table |= {
        "pow(b, a)": y**x,
        "pow(a, (T)3)": x**3,
        "atan2(a, b)": np.atan2(x, y),
        "hypot(a, b)": np.hypot(x, y),
        "asin(a / 16)": np.asin(x / 16),
        "acos(a / 16)": np.acos(x / 16),
        "rsqrt(b)": y**-0.5,
        "erf(a)": special.erf(x),
        "erfc(a / 4)": special.erfc(x / 4),
        "tgamma(b)": special.gamma(y),
        "lgamma(b + 3)": special.gammaln((b + 3).astype(float)),
    }
    for expression, got in evaluate(table, a, b).items():
        np.testing.assert_allclose(got, table[expression], rtol=16 * np.finfo(dtype).eps, err_msg=expression)


def test_fast_intrinsics(build):
    a, b = reals("float32")
    table = {
        "__sinf(a)": np.sin(a),
        "__cosf(a)": np.cos(a),
        "__expf(a)": np.exp(a),
        "__logf(b)": np.log(b),
        "__powf(b, a)": b**a,
        "__fdividef(a, b)": a / b,
        "__saturatef(a)": a.clip(0, 1),
        "__frsqrt_rn(b)": b**-0.5,
        "__fmaf_rn(a, b, a)": a * b + a,
    }
    for expression, got in evaluate(table, a, b).items():
        np.testing.assert_allclose(got, table[expression], rtol=1e-4, atol=1e-5, err_msg=expression)


@pytest.mark.parametrize(("name", "operator"), [("add", np.add), ("mul", np.multiply), ("div", np.divide)])
def test_directed_rounding_brackets_the_exact_result(build, name, operator):
    a, b = reals("float32")
    down, up, inward = evaluate([f"__f{name}_{mode}(a, b)" for mode in ("rd", "ru", "rz")], a, b).values()
    exact = operator(a, b, dtype=float)
    assert ((down <= exact) & (exact <= up)).all()
    np.testing.assert_array_equal(up, np.where(down == exact, down, np.nextafter(down, np.inf)))
    np.testing.assert_array_equal(inward, np.where(exact < 0, up, down))


def test_conversions_to_integers_round_and_saturate(build):
    a = np.array([0.5, 1.5, -2.5, -0.7, 7.9, 3e9, -3e9, 1e30, np.inf, -np.inf], np.float32)
    x = a.astype(float)
    table = {
        "__float2int_rz(a)": np.trunc(x).clip(-(2**31), 2**31 - 1),
        "__float2int_rn(a)": np.rint(x).clip(-(2**31), 2**31 - 1),
        "__float2int_rd(a)": np.floor(x).clip(-(2**31), 2**31 - 1),
        "__float2uint_ru(a)": np.ceil(x).clip(0, 2**32 - 1),
        "__double2int_rz(a)": np.trunc(x).clip(-(2**31), 2**31 - 1),
        "__float2ll_rz(a) >> 32": np.floor(np.trunc(x) / 2**32).clip(-(2**31), 2**31 - 1),
        "__float_as_int(a)": a.view(np.int32),
    }
    for expression, got in evaluate(table, a, a, np.int64).items():
        np.testing.assert_array_equal(got, table[expression], expression)


@pytest.mark.parametrize("source", ["int8", "uint32", "int64", "uint64"])
def test_conversions_from_integers(build, source):
    a, b = integers(source)
    single, double = evaluate(["(float)a", "(double)a"], a, b, np.float64).values()
    np.testing.assert_array_equal(single, a.astype(np.float32))
    np.testing.assert_array_equal(double, a.astype(np.float64))


def test_float16(build):
    a, b = reals("float16")
    table = {
        "__float2half(__half2float(a) / 3)": (a.astype(np.float32) / 3).astype(np.float16),
        "a + b": a + b,
        "a * b": a * b,
        "__hfma(a, b, a)": (a.astype(float) * b + a).astype(np.float16),
        "a < b ? -a : __habs(b)": np.where(a < b, -a, b),
        "__high2half(__hadd2(__halves2half2(a, b), __halves2half2(b, b)))": b + b,
        "__low2half(__hmul2(__floats2half2_rn(__half2float(a), 1), __half2half2(b)))": a * b,
    }
    for expression, got in evaluate(table, a, b).items():
        np.testing.assert_array_equal(got, table[expression], expression)


@gpulab.kernel
def python_integers(a, b, out):
    i = cuda.grid(1)
    if i < a.size:
        x, y = a[i], b[i]
        out[0, i], out[1, i], out[2, i] = x // y, x % y, x * y - x
        out[3, i], out[4, i], out[5, i] = x >> 3, min(x, y), abs(x) ** 2
        out[6, i] = cuda.popc(x)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_python_integers_divide_as_python_does(build, dtype):
    a = np.arange(-50, 50, dtype=dtype) * 41
    b = np.resize(np.array([3, -7, 1, -1, 64], dtype), 100)
    out = np.zeros((7, 100), dtype)
    python_integers[2, 64](a, b, out)
    ones = np.bitwise_count(a.view("u" + dtype))
    np.testing.assert_array_equal(out, [a // b, a % b, a * b - a, a >> 3, np.minimum(a, b), a * a, ones])


@gpulab.kernel
def python_math(a, b, out):
    i = cuda.grid(1)
    if i < a.size:
        x, y = a[i], b[i]
        out[0, i], out[1, i], out[2, i], out[3, i] = math.sin(x), math.exp(x), math.log(y), math.sqrt(y)
        out[4, i], out[5, i], out[6, i], out[7, i] = y**x, x % y, x // y, round(x)
        out[8, i], out[9, i], out[10, i], out[11, i] = math.erf(x), math.floor(x), int(x), abs(complex(x, y) ** 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_python_math(build, dtype):
    a, b = reals(dtype)
    out = np.zeros((12, a.size), dtype)
    python_math[2, 128](a, b, out)
    expected = [np.sin(a), np.exp(a), np.log(b), np.sqrt(b), b**a, a % b, a // b, np.rint(a), special.erf(a)]
    tolerance = 64 * np.finfo(dtype).eps
    np.testing.assert_allclose(out, [*expected, np.floor(a), np.trunc(a), a * a + b * b], tolerance, tolerance)


@gpulab.kernel
def python_halves(a, wide, total):
    i = cuda.grid(1)
    wide[i] = a[i]
    total[i] = wide[i] + wide[i]


def test_python_float16_conversions(build):
    a, _ = reals("float16")
    wide, total = np.zeros(200, np.float32), np.zeros(200, np.float16)
    python_halves[2, 100](a, wide, total)
    np.testing.assert_array_equal([wide, total], [a, a + a])


@pytest.mark.parametrize(("dtype", "suffix"), [(np.float32, "f"), (np.float64, "")])
def test_plus_zero_is_the_greater_zero(build, dtype, suffix):
    zeros = np.array([0.0, -0.0], dtype)
    largest, smallest = evaluate([f"fmax{suffix}(a, b)", f"fmin{suffix}(a, b)"], zeros, zeros[::-1].copy()).values()
    assert not np.signbit(largest).any() and np.signbit(smallest).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fused_multiply_add_rounds_once(build, dtype):
    bits, rng = np.finfo(dtype).nmant + 1, np.random.default_rng(0)
    # The square of each lies exactly halfway between two floats, so that the tiniest term decides its rounding.
    odd = 2 * rng.integers(int(2 ** (bits / 2 - 1)) + 1, int(2 ** (bits / 2 - 0.5)), 50) + 1
    a = np.append(odd, rng.normal(size=50)).astype(dtype)
    b = np.append(rng.choice([-1e-30, 1e-30], 50), -(a[50:] ** 2)).astype(dtype)
    [got] = evaluate(["fma(a, a, b)"], a, b).values()
    for x, y, result in zip(a.tolist(), b.tolist(), got, strict=True):
        exact = Fraction(x) ** 2 + Fraction(y)
        neighbours = [result, *np.nextafter(result, np.array([-np.inf, np.inf], dtype))]
        assert min(neighbours, key=lambda value: abs(Fraction(float(value)) - exact)) == result


def test_operations_on_packed_bytes(build):
    def bytewise(function):
        return lambda a, b: sum(function(a >> at & 255, b >> at & 255) << at for at in range(0, 32, 8))

    table = {
        "__vabsdiffu4(a, b)": bytewise(lambda a, b: abs(a - b)),
        "__vaddus4(a, b)": bytewise(lambda a, b: min(a + b, 255)),
        "__vmaxu4(a, b)": bytewise(max),
        "__dp4a(a, b, 5u)": lambda a, b: 5 + sum((a >> at & 255) * (b >> at & 255) for at in range(0, 32, 8)),
    }
    assert_exact(table, *integers("uint32"))
