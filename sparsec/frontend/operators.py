"""Powers and integer division, which become older operations where those give the same values."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sparsec.diagnostics import error_at
from sparsec.frontend.size_arithmetic import Arithmetic
from sparsec.frontend.subscripts import is_affine, is_never_negative
from sparsec.frontend.syntax import Apply
from sparsec.ir.node import walk
from sparsec.ir.scalar import Binary, BinaryOp, Const, Expr, Unary, UnaryOp, constant
from sparsec.ir.types import DType, Kind

if TYPE_CHECKING:
    from sparsec.frontend.lowering import Lowering

_MOST_NODES = 400
"""Of a power that is written out as a product. Nested ones would grow exponentially."""


def lower_power(lowering: Lowering, term: Apply, dtype: DType) -> Expr:
    """A small power is a product, so that all which passes know of products holds for it."""
    (base, exponent), span = (lowering.value(operand, dtype) for operand in term.operands), term.span
    match exponent.value if isinstance(exponent, Const) else None:
        case 1:
            return base
        case 0.5:
            return Unary(UnaryOp.SQRT, base, span=span)
        case -1:
            return Binary(BinaryOp.DIV, constant(1, dtype), base, span=span)
        case 2 | 3 | 4 as count if (
            not isinstance(base, Const) and count.real * sum(1 for _ in walk(base)) <= _MOST_NODES
        ):
            square = Binary(BinaryOp.MUL, base, base, span=span)
            return square if count == 2 else Binary(BinaryOp.MUL, square, base if count == 3 else square, span=span)
    return Binary(BinaryOp.POW, base, exponent, span=span)


def lower_division(lowering: Lowering, term: Apply, dtype: DType) -> Expr:
    """`floordiv` or `mod`. On sizes and indices alone, what they need is checked before anything runs."""
    if is_affine(term, lowering.scope, lowering.indices):
        return Arithmetic(lowering.scope, lowering.indices).polynomial(term).expr
    for operand in term.operands:
        if (demand := lowering.types.demand(operand)).kind > Kind.INTEGER:
            formula = "floor(a / b)" if term.op == "floordiv" else "a - b * floor(a / b)"
            message = f"{term.op} takes integers, but {operand.text} is {lowering.types.computing_type(demand)}"
            raise error_at(operand.span, message, f"write i64({operand.text}), or for reals {formula}")
    left, right = (lowering.value(operand, dtype) for operand in term.operands)
    if isinstance(right, Const) and right.value.real > 0 and is_never_negative(left, lowering.scope):
        return Binary(BinaryOp(term.op), left, right, span=term.span)  # The host can do this to a loop's counter.
    return Binary(BinaryOp.QUOTIENT if term.op == "floordiv" else BinaryOp.REMAINDER, left, right, span=term.span)
