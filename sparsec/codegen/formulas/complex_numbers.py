"""Complex arithmetic, in terms of real and imaginary parts."""

from __future__ import annotations

import math
from dataclasses import dataclass

from sparsec.codegen.formulas import elementary, trigonometry
from sparsec.codegen.formulas.bits import absolute, convert, copy_sign, is_infinite, is_nan, multiply_add
from sparsec.ir.node import unexpected
from sparsec.ir.scalar import BinaryOp, Expr, Unary, UnaryOp, constant, equal, select, unequal
from sparsec.ir.types import DType, Kind, Type, with_lanes


@dataclass(frozen=True)
class Part(Expr):
    of: Expr
    imaginary: bool

    @property
    def type(self) -> Type:
        return with_lanes(self.of.type.element.real, self.of.type.lanes)


@dataclass(frozen=True)
class Complex(Expr):
    real: Expr
    imaginary: Expr

    @property
    def type(self) -> Type:
        part = self.real.type
        return with_lanes(DType.C64 if part.element is DType.F32 else DType.C128, part.lanes)


def parts(z: Expr) -> tuple[Expr, Expr]:
    if z.type.element.kind is Kind.COMPLEX:
        return Part(z, imaginary=False), Part(z, imaginary=True)
    return z, constant(0, z.type)


def converted(z: Expr, to: DType) -> Expr:
    """A cast from or to a complex type."""
    x, y = parts(z)
    if to.kind is Kind.COMPLEX:
        return Complex(convert(x, to.real), convert(y, to.real))
    return unequal(x, 0) | unequal(y, 0) if to is DType.BOOL else convert(x, to)


def unary(op: UnaryOp, z: Expr) -> Expr:
    x, y = parts(z)
    match op:
        case UnaryOp.NEG:
            return Complex(-x, -y)
        case UnaryOp.CONJ:
            return Complex(x, -y)
        case UnaryOp.ABS:
            return _magnitude(x, y)
        case UnaryOp.SQRT:
            return _sqrt(x, y)
        case UnaryOp.IMAG:
            return y
        case UnaryOp.ISNAN:
            return is_nan(x) | is_nan(y)
        case UnaryOp.SIGN:
            return _sign(x, y)
    return convert(_IN_DOUBLE[op](convert(x, DType.F64), convert(y, DType.F64)), z.type.element)


def binary(op: BinaryOp, left: Expr, right: Expr) -> Expr:
    (a, b), (c, d) = parts(left), parts(right)
    match op:
        case BinaryOp.MUL:
            return Complex(a * c - b * d, a * d + b * c)
        case BinaryOp.DIV:
            return _quotient(a, b, c, d)
        case BinaryOp.POW:
            return convert(_power(*(convert(part, DType.F64) for part in (a, b, c, d))), left.type.element)
        case BinaryOp.EQ:
            return equal(a, c) & equal(b, d)
        case BinaryOp.NE:
            return unequal(a, c) | unequal(b, d)
    unexpected(op)


def fused_product(left: Expr, right: Expr) -> Expr:
    """A term of a sum. Elsewhere products are not fused, so that they commute and `z * conj(z)` is real."""
    (a, b), (c, d) = parts(left), parts(right)
    return Complex(multiply_add(a, c, -(b * d)), multiply_add(a, d, b * c))


def _quotient(a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    """Smith's method, which never squares the divisor's parts and so does not overflow early."""
    is_flat = absolute(c) >= absolute(d)
    larger, smaller = select(is_flat, c, d), select(is_flat, d, c)
    first, second = select(is_flat, a, b), select(is_flat, b, a)
    is_zero = equal(larger, 0) & equal(smaller, 0)
    ratio = select(is_zero, 0, smaller / larger)
    divisor = select(is_zero, 0, multiply_add(smaller, ratio, larger))
    imaginary = multiply_add(-first, ratio, second) / divisor
    return Complex(multiply_add(second, ratio, first) / divisor, select(is_flat, imaginary, -imaginary))


def _magnitude(x: Expr, y: Expr) -> Expr:
    larger, ratio = elementary.larger_and_ratio(x, y)
    finite = larger * Unary(UnaryOp.SQRT, multiply_add(ratio, ratio, 1))
    return select(is_infinite(x) | is_infinite(y), math.inf, finite)


def _sqrt(x: Expr, y: Expr) -> Expr:
    # Scaling keeps the sum below from overflowing, and from losing the bits of subnormal numbers.
    is_large = (absolute(x) > 1) | (absolute(y) > 1)
    scale = select(is_large, constant(0.5, x.type), 2.0**27)
    scaled_x, scaled_y = x * (scale * scale), y * (scale * scale)
    larger = Unary(UnaryOp.SQRT, (absolute(scaled_x) + _magnitude(scaled_x, scaled_y)) * 0.5) / scale
    smaller = select(equal(larger, 0), 0, absolute(y) / (larger * 2))
    root = Complex(select(x < 0, smaller, larger), copy_sign(select(x < 0, larger, smaller), y))
    return select(is_infinite(y), Complex(absolute(y), y), root)


def _sign(x: Expr, y: Expr) -> Expr:
    larger, ratio = elementary.larger_and_ratio(x, y)
    major, is_flat = 1 / Unary(UnaryOp.SQRT, multiply_add(ratio, ratio, 1)), absolute(x) >= absolute(y)
    major = select(equal(larger, 0), 0, select(is_infinite(x) & is_infinite(y), math.nan, major))
    minor = major * ratio
    return Complex(copy_sign(select(is_flat, major, minor), x), copy_sign(select(is_flat, minor, major), y))


def _sin_cos(x: Expr) -> tuple[Expr, Expr]:
    return parts(trigonometry.of_angle(x, lambda angle: Complex(angle.sine(), angle.cosine())))


def _exp(x: Expr, y: Expr) -> Expr:
    sine, cosine = _sin_cos(y)
    radius = elementary.exp(x)
    rotated = Complex(radius * cosine, select(equal(y, 0), y, radius * sine))
    return select(equal(radius, 0), 0, rotated)


def _log(x: Expr, y: Expr) -> Expr:
    larger, ratio = elementary.larger_and_ratio(x, y)
    square = ratio * ratio
    rounded = square + 1
    log_of_sum = elementary.log(rounded) + (square - (rounded - 1)) / rounded  # The second term undoes the rounding.
    real = select(is_infinite(x) | is_infinite(y), math.inf, elementary.log(larger) + log_of_sum * 0.5)
    return Complex(real, elementary.atan2(y, x))


def _tanh(x: Expr, y: Expr) -> Expr:
    sine, cosine = _sin_cos(y)
    tanh, decay = elementary.tanh(x), elementary.exp(absolute(x) * -2)
    sech_squared = decay * 4 / ((decay + 1) * (decay + 1))
    divisor = multiply_add(tanh, tanh, cosine * cosine * sech_squared)
    quotient = Complex(tanh / divisor, sine * cosine * sech_squared / divisor)
    return select(equal(y, 0) | equal(decay, 0), Complex(tanh, copy_sign(constant(0, y.type), y)), quotient)


def _hyperbolic(even: Expr, odd: Expr, y: Expr) -> Expr:
    """`even cosh(y) + i odd sinh(y)`. A large exponential comes in two halves, since the products may be finite."""
    is_large = absolute(y) > 700
    less_one = elementary.expm1(absolute(y) * select(is_large, constant(0.5, y.type), 1))
    growth = less_one + 1
    cosh = (growth + 1 / growth) * 0.5
    sinh = copy_sign(select(is_large, cosh, (less_one + less_one / growth) * 0.5), y)
    rest = select(is_large, growth, 1)
    return Complex(*(select(equal(a, 0), a, a * b * rest) for a, b in ((even, cosh), (odd, sinh))))


def _sin(x: Expr, y: Expr) -> Expr:
    return _hyperbolic(*_sin_cos(x), y)


def _cos(x: Expr, y: Expr) -> Expr:
    sine, cosine = _sin_cos(x)
    return _hyperbolic(cosine, -sine, y)


def _expm1(x: Expr, y: Expr) -> Expr:
    sine, cosine = _sin_cos(y)
    versine = select(cosine > 0, sine * sine / (cosine + 1), 1 - cosine)
    return Complex(elementary.expm1(x) * cosine - versine, select(equal(y, 0), y, elementary.exp(x) * sine))


def _log1p(x: Expr, y: Expr) -> Expr:
    far, angle = parts(_log(x + 1, y))
    near = elementary.log1p(multiply_add(x, x + 2, y * y)) * 0.5
    return Complex(select((absolute(x) < 0.5) & (absolute(y) < 0.5), near, far), angle)


def _sigmoid(x: Expr, y: Expr) -> Expr:
    real, imaginary = parts(_exp(-absolute(x), select(x < 0, y, -y)))
    return _quotient(select(x < 0, real, 1), select(x < 0, imaginary, 0), real + 1, imaginary)


def _power(a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    size, angle = parts(_log(a, b))
    general = _exp(multiply_add(c, size, -(d * angle)), multiply_add(c, angle, d * size))
    of_zero = select(c > 0, constant(0, c.type), math.nan)
    power = select(equal(a, 0) & equal(b, 0), Complex(of_zero, of_zero), general)
    return select(equal(c, 0) & equal(d, 0), 1, power)


_IN_DOUBLE = {
    UnaryOp.EXP: _exp,
    UnaryOp.LOG: _log,
    UnaryOp.TANH: _tanh,
    UnaryOp.SIN: _sin,
    UnaryOp.COS: _cos,
    UnaryOp.EXPM1: _expm1,
    UnaryOp.LOG1P: _log1p,
    UnaryOp.SIGMOID: _sigmoid,
}
