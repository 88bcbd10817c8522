"""Powers: products where the exponent is a small constant, and else `exp(y log(x))` with bits to spare."""

from __future__ import annotations

import math

from sparsec.codegen.formulas import complex_numbers
from sparsec.codegen.formulas.bits import (
    ProductError,
    absolute,
    bits_of,
    clamped,
    convert,
    in_two_chains,
    is_infinite,
    multiply_add,
    nearest_integer,
    power_of_two,
)
from sparsec.codegen.formulas.elementary import exp_series, is_double, ln2_pieces, split_log
from sparsec.ir.scalar import BinaryOp, Const, Expr, Unary, UnaryOp, constant, equal, select, unequal
from sparsec.ir.types import DType, Kind

_AS_PRODUCTS = {Kind.INTEGER: range(1 << 63), Kind.REAL: range(-2, 5), Kind.COMPLEX: range(-99, 100)}
"""Further products of reals would lose more than two ulps. Of complex numbers they lose less than a logarithm does."""
_TWO_THIRDS_REST = 2.0**-53 / 3


def power(x: Expr, y: Expr) -> Expr | None:
    """None for an integer whose exponent is not known, which takes a loop."""
    kind, known = x.type.element.kind, y.value if isinstance(y, Const) else math.nan
    if known.real % 1 == 0 and not known.imag and (count := int(known.real)) in _AS_PRODUCTS[kind]:
        return _product(x if count >= 0 else 1 / x, abs(count))
    if kind is not Kind.REAL:
        return complex_numbers.binary(BinaryOp.POW, x, y) if kind is Kind.COMPLEX else None
    if known in (-0.5, 1.5):
        base = select(equal(x, -math.inf), math.inf, x + 0.0)  # Neither -inf nor -0 keeps its sign.
        return 1 / Unary(UnaryOp.SQRT, base) if known == -0.5 else base * Unary(UnaryOp.SQRT, base)
    size = (_in_double if is_double(x) else _in_single)(absolute(x), y)
    is_whole, half = equal(Unary(UnaryOp.FLOOR, y), y), y * 0.5
    signed = select(is_whole & unequal(Unary(UnaryOp.FLOOR, half), half) & (bits_of(x) < 0), -size, size)
    is_one = equal(x, 1) | equal(y, 0) | (equal(x, -1) & is_infinite(y))
    return select(is_one, 1, select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed))


def _product(x: Expr, count: int) -> Expr:
    if count < 2:
        return x if count else constant(1, x.type)
    root = _product(x, count // 2)
    return root * root * x if count % 2 else root * root


def _with_limits(x: Expr, logarithm: Expr) -> Expr:
    return select(equal(x, 0), -math.inf, select(x < math.inf, logarithm, x))


def _in_single(x: Expr, y: Expr) -> Expr:
    """Double precision has the bits to spare, even with short series."""
    k, f = (convert(part, DType.F64) for part in split_log(x))
    s = f / (f + 2)
    series = in_two_chains(s * s, [2 / math.log(2) / (2 * n + 1) for n in range(7)])
    log2 = multiply_add(s, series, k + convert(_with_limits(x, constant(0, x.type)), DType.F64))
    exponent = clamped(log2 * convert(y, DType.F64), -160, 160)
    whole, n = nearest_integer(exponent, 1)
    growth = in_two_chains(exponent - whole, [math.log(2) ** n / math.factorial(n) for n in range(9)])
    return convert(growth * power_of_two(n), DType.F32)


def _sum(larger: Expr, smaller: Expr) -> tuple[Expr, Expr]:
    """Rounded, and what that takes from it."""
    total = larger + smaller
    return total, larger - total + smaller


def _long_log(x: Expr) -> tuple[Expr, Expr]:
    """As a sum of two, to 64 bits: `k log(2) + 2 s + 2 s^3 / 3 + ...`, where three terms keep their errors."""
    k, f = split_log(x)
    divisor, divisor_rest = _sum(constant(2, x.type), f)
    inverse = 1 / divisor
    s = f * inverse
    s_rest = multiply_add(-s, divisor_rest, f - s * divisor - ProductError(s, divisor)) * inverse
    square, two_thirds = s * s, constant(2 / 3, x.type)
    cube, cube_rest = square * s, multiply_add(ProductError(s, s), s, ProductError(square, s))
    rest = multiply_add(cube_rest, 2 / 3, multiply_add(cube, _TWO_THIRDS_REST, ProductError(cube, two_thirds)))
    rest = multiply_add(s_rest * 2, multiply_add(square, square + 1, 1), rest)
    high, low = ln2_pieces(x)
    total, first_rest = _sum(k * high, s * 2)
    total, second_rest = _sum(total, cube * two_thirds)
    series = in_two_chains(square, [2 / (2 * n + 5) for n in range(11)])
    return _sum(total, multiply_add(cube * square, series, multiply_add(k, low, rest) + (first_rest + second_rest)))


def _in_double(x: Expr, y: Expr) -> Expr:
    """Less than half an ulp is lost before the last rounding, so a power that a number can hold comes out exactly."""
    logarithm, rest = _long_log(x)
    logarithm = _with_limits(x, logarithm)
    exponent = y * logarithm
    rest = select(absolute(exponent) < 750, multiply_add(y, rest, ProductError(y, logarithm)), 0)
    exponent = clamped(exponent, -750, 750)
    high, low = ln2_pieces(x)
    whole, k = nearest_integer(exponent, math.log2(math.e))
    r, r_rest = _sum(multiply_add(whole, -high, exponent), multiply_add(whole, -low, rest))
    linear, linear_rest = _sum(constant(1, x.type), r)
    curve = multiply_add(r * r, in_two_chains(r, exp_series(13)), multiply_add(r_rest, linear, linear_rest))
    half = k >> 1  # 2^k itself may be out of range.
    return (linear + curve) * power_of_two(half) * power_of_two(k - half)
