"""Constant folding, and the identities that hold for every value: NaN, infinities and negative zero too."""

from __future__ import annotations

import operator

from sparsec.ir.node import Node, map_children
from sparsec.ir.scalar import (
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    UnaryOp,
    binary,
    cast,
    constant,
)
from sparsec.ir.support import support
from sparsec.ir.tensor import Access, Index, Where
from sparsec.ir.types import DType, Kind

_ON_REALS = {
    BinaryOp.ADD: operator.add,
    BinaryOp.SUB: operator.sub,
    BinaryOp.MUL: operator.mul,
    BinaryOp.DIV: operator.truediv,
}
_INVOLUTIONS = UnaryOp.NEG, UnaryOp.NOT, UnaryOp.CONJ
_IDEMPOTENT = UnaryOp.ABS, UnaryOp.RELU, UnaryOp.FLOOR, UnaryOp.CEIL


def simplified(node: Node) -> Node:
    if isinstance(node, Access | Index):
        return node
    simpler = map_children(node, simplified)
    if not isinstance(node, Expr) or not isinstance(simpler, Expr):
        return simpler
    simpler = _folded(simpler)
    # What is absent silences a NaN beside it, so that must not change either.
    return simpler if simpler is node or support(simpler) == support(node) else node


def _folded(expr: Expr) -> Expr:
    match expr:
        case Binary(op, left, right) if right.type.element.kind <= Kind.INTEGER:
            folded = binary(op, left, right)
            return expr if folded == Binary(op, left, right) else folded
        case Binary() if expr.type in (DType.F32, DType.F64):
            return _folded_reals(expr)
        case Unary(UnaryOp.NEG, Const(value)) if expr.type.element.kind in (Kind.INTEGER, Kind.REAL) and value != 0:
            return constant(-value, expr.type)
        case Unary(op, Unary(inner, operand)) if op is inner and op in _INVOLUTIONS:
            return operand
        case Unary(op, Unary(inner) as operand) if op is inner and op in _IDEMPOTENT:
            return operand
        case Select(Const(value), if_true, if_false):
            return if_true if value else if_false
        case Where(Const(value), body):
            return body if value else constant(0, body.type)
        case Cast(Cast(operand, wider), to) if operand.type is to and wider.element.holds(to.element):
            return operand
        case Cast(Const() as number, to):
            return cast(number, to) if isinstance(cast(number, to), Const) else expr
    return expr


def _folded_reals(expr: Binary) -> Expr:
    match expr:
        case Binary(op, Const(left), Const(right)) if op in _ON_REALS:
            import numpy as np

            number = expr.type.element.numpy.type
            with np.errstate(all="ignore"):
                value = _ON_REALS[op](number(left), number(right)).item()
            # A constant zero would count as absent, and a node that holds a NaN would not equal its twin.
            return constant(value, expr.type) if abs(value) > 0 else expr
        case Binary(BinaryOp.MUL, Const(1), other) | Binary(BinaryOp.MUL | BinaryOp.DIV, other, Const(1)):
            return other
    return expr
