"""The bits of `f32` and `f64` numbers, and small helpers that all formulas share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sparsec.ir.loop import Bitcast
from sparsec.ir.scalar import Expr, Unary, UnaryOp, cast, constant, equal, lift, select, unequal
from sparsec.ir.types import DType, Type, with_lanes


@dataclass(frozen=True)
class MultiplyAdd(Expr):
    """`left * right + addend`, rounded once on a target that has such an instruction."""

    left: Expr
    right: Expr
    addend: Expr

    @property
    def type(self) -> Type:
        return self.left.type


@dataclass(frozen=True)
class ProductError(Expr):
    """What rounding takes from `left * right`."""

    left: Expr
    right: Expr

    @property
    def type(self) -> Type:
        return self.left.type

    def by_halves(self) -> Expr:
        """Without a multiply-add. Products of half the bits are exact."""
        mask = -1 << fraction_bits(self.left) // 2 + 1
        a, c = (from_bits(bits_of(side) & mask) for side in (self.left, self.right))
        b, d = self.left - a, self.right - c
        return a * c - self.left * self.right + a * d + b * c + b * d


@dataclass(frozen=True)
class Rarely(Expr):
    """`formula(operand)` where the condition holds, and else `usual`. It is worked out only if some lane needs it."""

    condition: Expr
    formula: Callable[[Expr], Expr]
    operand: Expr
    usual: Expr

    @property
    def type(self) -> Type:
        return self.usual.type


def multiply_add(left: Expr, right: Expr | float, addend: Expr | float) -> Expr:
    return MultiplyAdd(left, lift(right, left.type), lift(addend, left.type))


def convert(value: Expr, element: DType) -> Expr:
    return cast(value, with_lanes(element, value.type.lanes))


def reinterpret(value: Expr, element: DType) -> Expr:
    return Bitcast(value, with_lanes(element, value.type.lanes))


def bits_of(x: Expr) -> Expr:
    """As a signed integer."""
    return reinterpret(x, DType(f"i{x.type.element.bits}"))


def from_bits(bits: Expr) -> Expr:
    return reinterpret(bits, DType(f"f{bits.type.element.bits}"))


def fraction_bits(x: Expr) -> int:
    return 52 if x.type.element.bits == 64 else 23


def exponent_bias(x: Expr) -> int:
    return 1023 if x.type.element.bits == 64 else 127


def power_of_two(exponent: Expr) -> Expr:
    """For an integer, as wide as the result, in the range of normal numbers."""
    return from_bits((exponent + exponent_bias(exponent)) << fraction_bits(exponent))


def nearest_integer(x: Expr, scale: float) -> tuple[Expr, Expr]:
    """To `x * scale`, as a real and as an integer. Adding a large number leaves the whole part in the low bits."""
    large = constant(1.5 * 2 ** fraction_bits(x), x.type)
    shifted = multiply_add(x, scale, large)
    return shifted - large, bits_of(shifted) - bits_of(large)


def absolute(x: Expr) -> Expr:
    return Unary(UnaryOp.ABS, x)


def copy_sign(magnitude: Expr, sign: Expr) -> Expr:
    return from_bits(bits_of(absolute(magnitude)) | (bits_of(sign) & (1 << sign.type.element.bits - 1)))


def is_nan(x: Expr) -> Expr:
    return unequal(x, x)


def is_infinite(x: Expr) -> Expr:
    return equal(absolute(x), math.inf)


def clamped(x: Expr, lowest: float, highest: float) -> Expr:
    """A NaN stays."""
    x = select(x < lowest, lowest, x)
    return select(x > highest, highest, x)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    total: Expr = constant(coefficients[-1], x.type)
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(total, x, coefficient)
    return total


def in_two_chains(x: Expr, coefficients: Sequence[float], square: Expr | None = None) -> Expr:
    """A polynomial, whose even and odd terms run side by side."""
    square = square or x * x
    return multiply_add(polynomial(square, coefficients[1::2]), x, polynomial(square, coefficients[::2]))
