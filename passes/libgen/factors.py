"""A product as a number times a list of factors, however it was bracketed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sparsec.ir.scalar import Binary, BinaryOp, Cast, Const, Expr, Unary, UnaryOp, constant
from sparsec.ir.tensor import Access, Index, free_indices
from sparsec.ir.types import Kind, Type

_MODEST = 1e9
"""Literals within this factor of 1 can be multiplied together, or moved out of a sum, with no fear of overflow."""


@dataclass(frozen=True)
class Factor:
    value: Expr
    divides: bool = False

    @property
    def indices(self) -> set[Index]:
        return set(free_indices(self.value))


@dataclass(frozen=True)
class Stored:
    """A value that a library can read where it lies: at most converted, and at most conjugated."""

    access: Access
    conjugated: bool


def factorised(expr: Expr) -> tuple[float, tuple[Factor, ...]]:
    """The number is real, finite and not zero, so it treats what is absent, and NaN, as 1 does."""
    match expr:
        case Const(value) if expr.type.element.kind >= Kind.REAL and value.imag == 0 and is_modest(value.real):
            return float(value.real), ()
        case Unary(UnaryOp.NEG, operand):
            scale, factors = factorised(operand)
            return -scale, factors
        case Unary(UnaryOp.CONJ, operand):
            scale, factors = factorised(operand)
            return scale, tuple(replace(factor, value=conjugate(factor.value)) for factor in factors)
        case Binary(BinaryOp.MUL, left, right):
            (first, some), (second, others) = factorised(left), factorised(right)
            if is_modest(first * second):
                return first * second, some + others
            return first, (*some, Factor(right))
        case Binary(BinaryOp.DIV, left, right):
            (first, some), (second, others) = factorised(left), factorised(right)
            if not others and is_modest(first / second):
                return first / second, some
            return first, (*some, Factor(right, divides=True))
    return 1.0, (Factor(expr),)


def is_modest(number: float) -> bool:
    return 1 / _MODEST <= abs(number) <= _MODEST


def multiplied(factors: Iterable[Factor], of: Type) -> Expr:
    """The divisors come last, so that an absent numerator still silences them."""
    whole: Expr | None = None
    for factor in sorted(factors, key=lambda factor: factor.divides):
        if factor.divides:
            whole = Binary(BinaryOp.DIV, whole or constant(1, of), factor.value)
        else:
            whole = Binary(BinaryOp.MUL, whole, factor.value) if whole else factor.value
    return whole or constant(1, of)


def conjugate(expr: Expr) -> Expr:
    match expr:
        case Unary(UnaryOp.CONJ, operand):
            return operand
        case Cast(operand) if operand.type.element.kind is not Kind.COMPLEX:
            return expr
    return Unary(UnaryOp.CONJ, expr) if expr.type.element.kind is Kind.COMPLEX else expr


def stored(expr: Expr) -> Stored | None:
    conjugated = isinstance(expr, Unary) and expr.op is UnaryOp.CONJ
    match conjugate(expr) if conjugated else expr:
        case (Access() as access) | Cast(Access() as access):
            return Stored(access, conjugated)
    return None
