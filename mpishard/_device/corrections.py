"""The loops for which CuPy's kernel gives other values than NumPy, or none, each with CUDA C++ that gives NumPy's.

The code reads `a` and `b` and sets `out`, and for divmod `out2`. `W` is the type of `a`; halves arrive as floats.
Each is one pass over memory, like the kernel that it replaces.
"""

import numpy as np

# NumPy's letters for the dtype of a loop's first input. E is bfloat16.
_SIGNED, _INTEGERS, _FLOATS, _COMPLEX = "bhilq", "bhilqBHILQ", "eEfd", "FD"

PREAMBLE = """
typedef unsigned long long Bits;

template <class T> __device__ Bits magnitude(T x) { return x < 0 ? 0 - Bits(x) : Bits(x); }

__device__ Bits common_divisor(Bits x, Bits y) {
    while (y) { Bits rest = x % y; x = y; y = rest; }
    return x;
}

// By the real parts and then the imaginary ones. With a NaN in any, nothing comes before anything.
template <class T> __device__ bool precedes(T x, T y, bool or_equals) {
    if (isnan(x) || isnan(y)) return false;
    return x.real() != y.real() ? x.real() < y.real() : x.imag() < y.imag() || (or_equals && x.imag() == y.imag());
}
"""

# From the exact fmod. CuPy floors the rounded quotient, so that 1.0 % 0.1 is 0.
_FLOAT_DIVISION = """
W rest = fmod(a, b), quotient = a / b;
if (b != 0) {
    bool overshoots = rest != 0 && (rest < 0) != (b < 0);
    W nearly_whole = (a - rest) / b - overshoots, below = floor(nearly_whole);
    quotient = copysign(below + (nearly_whole - below > W(0.5)), quotient);
    rest = copysign(overshoots ? rest + b : rest, b);
}
"""
# C++ leaves the lowest integer over -1 undefined.
_INTEGER_DIVISION = """
W rest = 0, quotient = b == 0 ? 0 : 0 - Bits(a);
if (b != 0 && b != -1) {
    bool overshoots = a % b != 0 && (a < 0) != (b < 0);
    quotient = a / b - overshoots;
    rest = a % b + (overshoots ? b : 0);
}
"""
# Smith's method, which does not overflow on the way, and divides each part by a zero.
_COMPLEX_DIVISION = """
auto p = a.real(), q = a.imag(), x = b.real(), y = b.imag();
if (x == 0 && y == 0) {
    out = W(p / fabs(x), q / fabs(x));
} else if (fabs(x) >= fabs(y)) {
    auto ratio = y / x, scale = 1 / (x + y * ratio);
    out = W((p + q * ratio) * scale, (q - p * ratio) * scale);
} else {
    auto ratio = x / y, scale = 1 / (y + x * ratio);
    out = W((p * ratio + q) * scale, (q * ratio - p) * scale);
}
"""
_COMPLEX_RECIPROCAL = """
auto x = a.real(), y = a.imag();
bool is_flat = fabs(y) <= fabs(x);
auto ratio = is_flat ? y / x : x / y, scale = is_flat ? x + y * ratio : x * ratio + y;
out = is_flat ? W(1 / scale, -ratio / scale) : W(ratio / scale, -1 / scale);
"""
_COMPLEX_SIGN = """
auto x = a.real(), y = a.imag(), size = hypot(x, y);
if (size == 0) out = W(0);
else if (!isinf(size)) out = W(x / size, y / size);
else if (isinf(x) && isinf(y)) out = W(x - x, x - x);
else out = isinf(x) ? W(x > 0 ? 1 : -1, 0) : W(0, y > 0 ? 1 : -1);
"""
_COMPLEX_EXPM1 = """
auto x = a.real(), y = a.imag(), half_sine = sin(y / 2);
out = W(expm1(x) * cos(y) - 2 * half_sine * half_sine, exp(x) * sin(y));
"""


def _division(results: str) -> dict[str, str]:
    return {_FLOATS: _FLOAT_DIVISION + results, _SIGNED: _INTEGER_DIVISION + results}


KERNELS: dict[np.ufunc, dict[str, str]] = {
    np.floor_divide: _division("out = quotient"),
    np.remainder: _division("out = rest"),
    np.divmod: _division("out = quotient; out2 = rest"),
    # CuPy's goes through doubles.
    np.fmod: {_INTEGERS: "out = b == 0 || magnitude(b) == 1 ? 0 : a % b"},
    np.gcd: {_SIGNED: "out = common_divisor(magnitude(a), magnitude(b))"},
    np.lcm: {_SIGNED: "out = a && b ? magnitude(a) / common_divisor(magnitude(a), magnitude(b)) * magnitude(b) : 0"},
    # C++ leaves shifts by the width or more undefined.
    np.left_shift: {_INTEGERS: "out = Bits(b) < 8 * sizeof(W) ? Bits(a) << b : 0"},
    np.right_shift: {_INTEGERS: "out = Bits(b) < 8 * sizeof(W) ? a >> b : a < 0 ? -1 : 0"},
    # CuPy's cuts the exponent to 32 bits.
    np.ldexp: {_FLOATS: "out = ldexp(a, b < -9999 ? -9999 : b > 9999 ? 9999 : int(b))"},
    np.divide: {_COMPLEX: _COMPLEX_DIVISION},
    np.reciprocal: {_COMPLEX: _COMPLEX_RECIPROCAL},
    np.sign: {_COMPLEX: _COMPLEX_SIGN},
    np.expm1: {_COMPLEX: _COMPLEX_EXPM1},
    np.log1p: {_COMPLEX: "out = W(log(hypot(a.real() + 1, a.imag())), atan2(a.imag(), a.real() + 1))"},
    np.log2: {_COMPLEX: "W natural = log(a); out = W(natural.real() / log(2.0), natural.imag() / log(2.0))"},
    np.less: {_COMPLEX: "out = precedes(a, b, false)"},
    np.less_equal: {_COMPLEX: "out = precedes(a, b, true)"},
    np.greater: {_COMPLEX: "out = precedes(b, a, false)"},
    np.greater_equal: {_COMPLEX: "out = precedes(b, a, true)"},
    np.logical_not: {_COMPLEX: "out = a == W(0)"},
    np.logical_and: {_COMPLEX: "out = a != W(0) && b != W(0)"},
    np.logical_or: {_COMPLEX: "out = a != W(0) || b != W(0)"},
    np.logical_xor: {_COMPLEX: "out = (a != W(0)) != (b != W(0))"},
}
# Those loops that are too rare to deserve a kernel.
ON_HOST: dict[np.ufunc, str] = {np.nextafter: "eE"}
