"""Elementary functions of `f32` and `f64`: an exact reduction to a small interval, then a Taylor series."""

from __future__ import annotations

import math

from sparsec.codegen.formulas.bits import (
    absolute,
    bits_of,
    clamped,
    convert,
    copy_sign,
    exponent_bias,
    fraction_bits,
    from_bits,
    in_two_chains,
    is_nan,
    multiply_add,
    nearest_integer,
    polynomial,
    power_of_two,
)
from sparsec.ir.scalar import FALSE, Expr, constant, equal, maximum, minimum, select
from sparsec.ir.types import DType

_LN2 = 0xB17217F7D1CF79ABC9E3B39803F2F6AF
_ERF_SINGLE = (
    *(0.128379171, 0.636619442, 0.102777153, -0.0191502313, -0.000166063527, 0.00167302832, -0.000636269951),
    *(0.00011863972, -9.37154726e-06),
)
_ERF_DOUBLE = (
    *(0.12837916709551256, 0.6366197723675924, 0.10277260330122745, -0.01912844699099992, -0.00020919488002677297),
    *(0.001696207866949865, -0.0005901334143454363, 2.590794397034596e-05, 6.4411678660865e-05),
    *(-2.955880767189241e-05, 3.1448761594750412e-06, 3.1613658721753496e-06, -2.0628056581117355e-06),
    *(5.889492656380448e-07, -2.2126977623594973e-08, -6.101920555998714e-08, 3.289427994362597e-08),
    *(-1.0296810520589212e-08, 2.2563900929602173e-09, -3.588238143710661e-10, 4.092780255233699e-11),
    *(-3.1898156166682945e-12, 1.525214124913824e-13, -3.3788897879308774e-15),
)
"""Least-squares fits of `-log(erfc(x)) / x - 1` at 120 Chebyshev points, weighted by `x erfc(x) / erf(x)`."""


def pieces_of(number: int, point: int, bits: int, count: int) -> list[float]:
    """Terms that add up to a fixed-point number. All but the last are short, so products with them are exact."""
    pieces = []
    for _ in range(count - 1):
        dropped = number.bit_length() - bits
        pieces.append(number >> dropped << dropped)
        number -= pieces[-1]
    return [math.ldexp(piece, -point) for piece in (*pieces, number)]


def is_double(x: Expr) -> bool:
    return x.type.element is DType.F64


def ln2_pieces(x: Expr) -> list[float]:
    return pieces_of(_LN2, 128, 40 if is_double(x) else 15, 2)


def _split_exp(x: Expr) -> tuple[Expr, Expr]:
    """An integer k and a small q with `exp(x) = 2^k (1 + q)`."""
    high, low = ln2_pieces(x)
    whole, k = nearest_integer(x, math.log2(math.e))
    r = multiply_add(whole, -low, multiply_add(whole, -high, x))
    degree = 13 if is_double(x) else 7
    square = r * r
    return k, multiply_add(square, in_two_chains(r, exp_series(degree), square), r)


def exp_series(degree: int) -> list[float]:
    """From the term of degree 2."""
    return [1 / math.factorial(n) for n in range(2, degree + 1)]


def exp(x: Expr) -> Expr:
    limit = 750 if is_double(x) else 105  # Past overflow and underflow.
    k, q = _split_exp(minimum(maximum(x, -limit), limit))
    half = k >> 1  # 2^k itself may be out of range.
    scale = power_of_two(half)
    return multiply_add(q, scale, scale) * power_of_two(k - half)


def tanh(x: Expr) -> Expr:
    k, q = _split_exp(minimum(absolute(x), 20) * 2)
    scale = power_of_two(k)
    exp_minus_one = multiply_add(scale, q, scale - 1)
    return copy_sign(exp_minus_one / (exp_minus_one + 2), x)


def expm1(x: Expr) -> Expr:
    k, q = _split_exp(clamped(x, -40, 710 if is_double(x) else 89))
    half = power_of_two(k - 1)  # 2^k itself may be out of range.
    return select(absolute(x) < 2.0**-60, x, multiply_add(half, q, half - 0.5) * 2)


def sigmoid(x: Expr) -> Expr:
    decay = exp(-absolute(x))
    return select(x < 0, decay, 1) / (decay + 1)


def erf(x: Expr) -> Expr:
    """`1 - exp(-x (1 + p(x)))`, up to where that rounds to 1."""
    limit, fit = (6, _ERF_DOUBLE) if is_double(x) else (4, _ERF_SINGLE)
    size = clamped(absolute(x), 0, limit)
    k, q = _split_exp(-multiply_add(size, in_two_chains(size, fit), size))
    scale = power_of_two(k)
    return copy_sign(multiply_add(scale, q, scale - 1), x)


def split_log(x: Expr, may_be_subnormal: bool = True) -> tuple[Expr, Expr]:
    """A whole real k, and an f with `x = 2^k (1 + f)` and 1 + f between the roots of 1/2 and of 2."""
    width = fraction_bits(x)
    is_subnormal = x < 2.0 ** (1 - exponent_bias(x)) if may_be_subnormal else FALSE
    bits = bits_of(select(is_subnormal, x * 2.0**width, x))
    exponent = (bits - bits_of(constant(math.sqrt(0.5), x.type))) >> width
    f = from_bits(bits - (exponent << width)) - 1
    return convert(convert(select(is_subnormal, exponent - width, exponent), DType.I32), x.type.element), f


def _log_from(x: Expr, k: Expr, f: Expr) -> Expr:
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f.
    s = f / (f + 2)
    square = s * s
    series = polynomial(square, [2 / (2 * n + 3) for n in range(10 if is_double(x) else 4)])
    high, low = ln2_pieces(x)
    finite = multiply_add(k, high, f - multiply_add(s, multiply_add(-square, series, f), k * -low))
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), finite, special)


def log(x: Expr) -> Expr:
    return _log_from(x, *split_log(x))


def log1p(x: Expr) -> Expr:
    """What the sum with 1 loses goes back into f."""
    rounded = x + 1
    k, f = split_log(rounded, may_be_subnormal=False)
    _, exponent = nearest_integer(clamped(k, -64, 64), -1)
    return select(equal(x, 0), x, _log_from(rounded, k, multiply_add(x - (rounded - 1), power_of_two(exponent), f)))


def sign(x: Expr) -> Expr:
    return select(x > 0, 1, select(x < 0, -1, absolute(x)))  # Also of an integer.


def larger_and_ratio(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """The larger magnitude, and the smaller over the larger: 0 for two zeros, and 1 for two infinities."""
    larger, smaller = maximum(absolute(x), absolute(y)), minimum(absolute(x), absolute(y))
    return larger, select(equal(larger, 0), 0, select(equal(smaller, larger), 1, smaller / larger))


def atan2(y: Expr, x: Expr) -> Expr:
    """Of two `f64`s."""
    _, ratio = larger_and_ratio(x, y)
    is_steep = ratio > math.tan(math.pi / 8)
    t = select(is_steep, (ratio - 1) / (ratio + 1), ratio)
    angle = t * polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(21)])
    angle = select(is_steep, angle + math.pi / 4, angle)
    angle = select(absolute(y) > absolute(x), math.pi / 2 - angle, angle)
    angle = select(bits_of(x) < 0, math.pi - angle, angle)
    return select(is_nan(ratio), ratio, copy_sign(angle, y))
