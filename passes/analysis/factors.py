"""A product as a number times a list of factors, however it was bracketed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeGuard

from sparsec.ir.scalar import Binary, BinaryOp, Cast, Const, Expr, Unary, UnaryOp, constant
from sparsec.ir.tensor import Access
from sparsec.ir.types import DType, Kind

_MODEST = 1e9
"""Literals within this factor of 1 can be multiplied together, and are neither zero nor infinite in any sum."""


@dataclass(frozen=True)
class AsStored:
    """A value that a routine can read where it lies: at most converted, and at most conjugated."""

    access: Access
    conjugated: bool


def factorised(expr: Expr) -> tuple[float, tuple[Expr, ...]]:
    """The number is real, finite and not zero, so it treats what is absent, and NaN, as 1 does.

    A quotient is one factor, since moving its divisor could make a sum overflow or underflow.
    """
    match expr:
        case Const(value) if expr.type.element.kind >= Kind.REAL and value.imag == 0 and is_modest(value.real):
            return float(value.real), ()
        case Unary(UnaryOp.NEG, operand):
            scale, factors = factorised(operand)
            return -scale, factors
        case Unary(UnaryOp.CONJ, operand):
            scale, factors = factorised(operand)
            return scale, tuple(map(conjugate, factors))
        case Binary(BinaryOp.MUL, left, right):
            (first, some), (second, others) = factorised(left), factorised(right)
            if is_modest(first * second):
                return first * second, some + others
            return first, (*some, right)
    return 1.0, (expr,)


def is_modest(number: float) -> bool:
    return 1 / _MODEST <= abs(number) <= _MODEST


def multiplied(factors: Iterable[Expr]) -> Expr:
    return reduce(partial(Binary, BinaryOp.MUL), factors)


def times(number: float, value: Expr) -> Expr:
    return value if number == 1 else constant(number, value.type) * value


def conjugate(expr: Expr) -> Expr:
    match expr:
        case Unary(UnaryOp.CONJ, operand):
            return operand
        case Cast(operand) if operand.type.element.kind is not Kind.COMPLEX:
            return expr
    return Unary(UnaryOp.CONJ, expr) if expr.type.element.kind is Kind.COMPLEX else expr


def stored(expr: Expr) -> AsStored | None:
    conjugated = isinstance(expr, Unary) and expr.op is UnaryOp.CONJ
    match conjugate(expr) if conjugated else expr:
        case (Access() as access) | Cast(Access() as access):
            return AsStored(access, conjugated)
    return None


def plain(expr: Expr, *, or_complex: bool = False) -> Access | None:
    """The whole tensor of integers or reals that `expr` is, at most converted. A dense one is not stored in blocks."""
    found = stored(expr)
    kinds = (Kind.INTEGER, Kind.REAL, *([Kind.COMPLEX] if or_complex and found and not found.conjugated else []))
    if not found or not found.access.is_whole or found.access.type.kind not in kinds:
        return None
    return found.access if found.access.tensor.is_sparse or found.access.tensor.encoding.is_permutation else None


def is_flag(expr: Expr) -> TypeGuard[Cast]:
    """Whether it is 0 or 1."""
    return isinstance(expr, Cast) and expr.operand.type is DType.BOOL


def is_finite(expr: Expr) -> bool:
    """Whether it is an integer, or one converted to a type whose range holds it."""
    uncast = expr.operand if isinstance(expr, Cast) and expr.type is not DType.F16 else expr
    return uncast.type.element.kind <= Kind.INTEGER
