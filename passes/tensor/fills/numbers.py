"""The value of an expression of literals, where it is sure to be the one that generated code would find."""

from __future__ import annotations

import ctypes
import math
import operator

from sparsec.ir.presence import KEEPS_ZERO, is_positive_literal
from sparsec.ir.scalar import (
    FALSE,
    ON_INTEGERS,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Number,
    Select,
    Unary,
    UnaryOp,
    constant,
    unequal,
)
from sparsec.ir.tensor import Access, Where, ZeroFilled
from sparsec.ir.types import DType, Kind

_EXACT_POINTS: dict[tuple[UnaryOp, Number], float] = {(UnaryOp.EXP, 0): 1, (UnaryOp.LOG, 1): 0, (UnaryOp.SQRT, 1): 1}
_EXACT_POINTS |= {(UnaryOp.COS, 0): 1, (UnaryOp.SIGMOID, 0): 0.5}
"""Elsewhere, the last bit of an elementary function is the code generator's to decide."""


def number_of(expr: Expr) -> Number | None:
    """None if it is not known, or not finite."""
    dtype = expr.type.element
    match expr:
        case Const(literal):
            return literal if abs(literal) < math.inf else None
        case ZeroFilled(operand):
            return number_of(operand)
        case Select(condition, if_true, if_false) if (value := number_of(condition)) is not None:
            return number_of(if_true if value else if_false)
        case Where(_, body) if is_positive_zero(value := number_of(body)):
            return value
        case Cast(operand) if (value := number_of(operand)) is not None:
            return constant(value, dtype).value if value in (0, 1) else _rounded(value, dtype)
        case Unary(op, operand) if (value := number_of(operand)) is not None:
            return _unary(op, value, dtype)
        case Binary(op, left, right):
            return _binary(op, number_of(left), number_of(right), right.type.element, dtype)
    return None


def vanishes(expr: Expr) -> bool:
    """Whether it is zero unless it meets a NaN, an infinity or a zero divisor."""
    if number_of(expr) == 0:
        return True
    match expr:
        case Binary(BinaryOp.MUL | BinaryOp.AND, left, right):
            return vanishes(left) or vanishes(right)
        case Binary(BinaryOp.ADD | BinaryOp.SUB | BinaryOp.OR, left, right) | Select(_, left, right):
            return vanishes(left) and vanishes(right)
        case Binary(BinaryOp.DIV, operand) | ZeroFilled(operand) | Cast(operand) | Where(_, operand):
            return vanishes(operand)
        case Binary(BinaryOp.QUOTIENT | BinaryOp.REMAINDER, operand):
            return vanishes(operand)
        case Binary(BinaryOp.POW, base, exponent):
            return is_positive_literal(exponent) and vanishes(base)
        case Unary(op, operand) if op in KEEPS_ZERO:
            return vanishes(operand)
    return False


def is_positive_zero(number: Number | None) -> bool:
    """Only that zero can stand for an absent value."""
    return number is not None and number == 0 and math.copysign(1, number.real) > 0


def differs(value: Expr, fill: Expr) -> Expr:
    """Inverses tell the two zeros apart."""
    return unequal(value, fill) | (unequal(1 / value, 1 / fill) if value.type.element.kind is Kind.REAL else FALSE)


def is_likely_zero(fill: Expr) -> bool:
    """Whether a variant for a fill of zero is worth compiling. Nobody adds a vector or a scalar that is zero."""
    match fill:
        case ZeroFilled(operand) | Cast(operand):
            return is_likely_zero(operand)
        case Binary(BinaryOp.ADD | BinaryOp.SUB, Const(0), Access()) | Unary(UnaryOp.EXP | UnaryOp.SIGMOID):
            return False
    return number_of(fill) in (0, None)


def _rounded(value: Number, dtype: DType) -> Number | None:
    """Double precision holds more than twice the bits of single, so an operation may round twice."""
    if dtype not in (DType.F32, DType.F64) or isinstance(value, complex) or abs(value) > 2**53:
        return None
    return ctypes.c_float(value).value if dtype is DType.F32 else float(value)


def _unary(op: UnaryOp, value: Number, dtype: DType) -> Number | None:
    if dtype is DType.BOOL:
        return not value if op is UnaryOp.NOT else False if op is UnaryOp.ISNAN else None
    if isinstance(value, complex):
        return None
    match op:
        case UnaryOp.NEG:
            return constant(-value, dtype).value
        case UnaryOp.ABS:
            return constant(abs(value), dtype).value
        case UnaryOp.RELU:
            return value if value > 0 else constant(0, dtype).value
        case UnaryOp.SIGN:
            return constant((value > 0) - (value < 0), dtype).value
        case UnaryOp.FLOOR | UnaryOp.CEIL:
            return math.copysign((math.floor if op is UnaryOp.FLOOR else math.ceil)(value), value)
        case _ if value == 0 and op in KEEPS_ZERO:
            return value
    return constant(_EXACT_POINTS[op, value], dtype).value if (op, value) in _EXACT_POINTS else None


def _binary(op: BinaryOp, left: Number | None, right: Number | None, operands: DType, dtype: DType) -> Number | None:
    if operands.kind <= Kind.INTEGER and op in (BinaryOp.MUL, BinaryOp.AND) and 0 in (left, right):
        return constant(0, dtype).value
    if dtype is DType.BOOL and op is BinaryOp.OR and True in (left, right):
        return True
    if left is None or right is None or Kind.COMPLEX in (operands.kind, dtype.kind):
        return None
    if op is BinaryOp.POW:
        is_one = right == 0 or left == 1
        return constant(is_one, dtype).value if is_one or (is_positive_zero(left) and right.real > 0) else None
    op = {BinaryOp.QUOTIENT: BinaryOp.FLOORDIV, BinaryOp.REMAINDER: BinaryOp.MOD}.get(op, op)  # As Python has them.
    if op in (BinaryOp.DIV, BinaryOp.FLOORDIV, BinaryOp.MOD) and right == 0:
        return None
    if op in (BinaryOp.MIN, BinaryOp.MAX) and math.copysign(1, left.real) != math.copysign(1, right.real):
        return left if (math.copysign(1, left.real) < 0) == (op is BinaryOp.MIN) else right  # Orders the zeros too.
    value = (operator.truediv if op is BinaryOp.DIV else ON_INTEGERS[op])(left, right)
    return constant(value, dtype).value if dtype.kind <= Kind.INTEGER else _rounded(value, dtype)
