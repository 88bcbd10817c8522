"""Floored division of signed integers, as NumPy has it: it never traps, and gives 0 for a divisor of 0."""

from __future__ import annotations

from sparsec.codegen.formulas.bits import absolute, convert, nearest_integer
from sparsec.ir.scalar import Const, Expr, Unary, UnaryOp, equal, select, unequal
from sparsec.ir.types import DType


def quotient(dividend: Expr, divisor: Expr, through_reals: bool) -> Expr:
    """`//` divides without a sign, so it also takes the magnitude of the lowest integer."""
    element = dividend.type.element
    if isinstance(divisor, Const) and divisor.value.real > 0:
        sign = dividend >> element.bits - 1
        return (dividend ^ sign) // divisor ^ sign
    if through_reals and element.bits <= 32:
        ratio = convert(dividend, DType.F64) / convert(divisor, DType.F64)
        floored = convert(nearest_integer(Unary(UnaryOp.FLOOR, ratio), 1)[1], element)
    else:
        sign = 0 - convert(((dividend ^ divisor) < 0) & unequal(dividend, 0), element)
        floored = (absolute(dividend) + sign) // absolute(divisor) ^ sign
    return select(equal(divisor, 0), 0, floored)


def remainder(dividend: Expr, divisor: Expr, through_reals: bool) -> Expr:
    return select(equal(divisor, 0), 0, dividend - quotient(dividend, divisor, through_reals) * divisor)
