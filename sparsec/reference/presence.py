"""The rules of where an expression is present, as far as they follow from its form.

They are stated here anew, so that a fault in the compiler's analysis does not excuse its own results.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import children
from sparsec.ir.ranks import TopK
from sparsec.ir.scalar import Binary, BinaryOp, Cast, Const, Expr, Select, Unary, UnaryOp, Var
from sparsec.ir.tensor import Access, Index, Reduction, Stored, Where
from sparsec.ir.types import INDEX

_UNITING: dict[BinaryOp, Callable[[Any, Any], Any]] = {
    BinaryOp.ADD: operator.add,
    BinaryOp.SUB: operator.sub,
    BinaryOp.MIN: np.minimum,
    BinaryOp.MAX: np.maximum,
    BinaryOp.OR: np.maximum,
    BinaryOp.EQ: operator.eq,
    BinaryOp.NE: operator.ne,
    BinaryOp.LT: operator.lt,
    BinaryOp.LE: operator.le,
    BinaryOp.GT: operator.gt,
    BinaryOp.GE: operator.ge,
}


def keeps_zero(op: UnaryOp) -> bool:
    return op not in (UnaryOp.EXP, UnaryOp.LOG, UnaryOp.COS, UnaryOp.SIGMOID, UnaryOp.NOT, UnaryOp.PLACE)


def deciders(expr: Binary) -> tuple[bool, list[int]]:
    """Whether the operation needs all or any of some operands to be present, and those, by place."""
    operands = (expr.left, expr.right)
    places = [place for place, operand in enumerate(operands) if not isinstance(operand, Const)]
    if expr.op in (BinaryOp.MUL, BinaryOp.AND):
        return True, places
    if expr.op is BinaryOp.POW:
        exponent = expr.right.value if isinstance(expr.right, Const) else 0
        return True, [0] if exponent.real > 0 and exponent.imag == 0 else []
    if expr.op in (BinaryOp.DIV, BinaryOp.FLOORDIV, BinaryOp.MOD, BinaryOp.QUOTIENT, BinaryOp.REMAINDER):
        return True, [place for place in places if place == 0]
    when_absent = (operand.value if isinstance(operand, Const) else 0 for operand in operands)
    return (False, places) if places and _UNITING[expr.op](*when_absent) == 0 else (True, [])


def is_equation(expr: Expr) -> bool:
    """Whether it equates indices and sizes."""
    return isinstance(expr, Binary) and expr.op is BinaryOp.EQ and all(map(_is_of_indices, (expr.left, expr.right)))


def _is_of_indices(expr: object) -> bool:
    if isinstance(expr, Binary):
        return expr.type is INDEX and all(map(_is_of_indices, children(expr)))
    return isinstance(expr, Index | Var | Const) and expr.type is INDEX


def is_everywhere(expr: Expr, is_condition: bool = False) -> bool:
    """Whether no sparse operand, and in a condition no equation, restricts where it is present."""
    match expr:
        case Const(value):
            return value != 0
        case Access(tensor):
            return not tensor.is_sparse
        case TopK(condition=condition):
            return is_everywhere(condition, True)
        case Stored() | Where():
            return False
        case Unary(op, operand):
            return not keeps_zero(op) or is_everywhere(operand)
        case Cast(operand):
            return is_everywhere(operand)
        case Binary() if is_condition and is_equation(expr):
            return False
        case Binary(op, left, right):
            needs_all, places = deciders(expr)
            passes_on = is_condition and op in (BinaryOp.AND, BinaryOp.OR)
            return (all if needs_all else any)(is_everywhere((left, right)[place], passes_on) for place in places)
        case Select(condition, if_true, if_false):
            return (is_everywhere(condition, True) and is_everywhere(if_true)) or is_everywhere(if_false)
        case Reduction(Monoid.SUM | Monoid.ANY, _, body, condition):
            return not expr.needs_a_term and is_everywhere(condition, True) and is_everywhere(body)
    return True
