"""Bounds on the real values that an expression takes among a reduction's terms. Any value may also be NaN."""

from __future__ import annotations

import math
from typing import NamedTuple

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import substitute
from sparsec.ir.scalar import Binary, BinaryOp, Cast, Const, Expr, Unary, UnaryOp
from sparsec.ir.tensor import Reduction, ZeroFilled, free_indices, unfilled
from sparsec.ir.types import Kind

_SMALLEST_SCALE, _GREATEST_SCALE = 1e-4, 1e4
"""Literals in this range are neither zero nor infinite in any real type."""


class Range(NamedTuple):
    """All values lie from `lowest` to `highest`. If there are any, one is at least `peak`, or NaN."""

    lowest: float = -math.inf
    highest: float = math.inf
    peak: float = -math.inf


def range_of(expr: Expr, among: Reduction) -> Range:
    """Over the points at which the reduction's condition holds. Bounds are 0, 1 or infinite, so none is rounded."""
    match expr:
        case Const(value) if value in (0, 1):
            return Range(value.real, value.real, value.real)
        case ZeroFilled(operand):
            return range_of(operand, among)
        case Cast(operand) if operand.type.element.kind is expr.type.element.kind is Kind.REAL:
            return range_of(operand, among)
        case Binary(BinaryOp.SUB, left, right):
            if _is_extreme(right, Monoid.MAX, left, among) or _is_extreme(left, Monoid.MIN, right, among):
                return Range(highest=0, peak=0)
        case Binary(BinaryOp.MUL | BinaryOp.DIV, scaled, Const(scale)) | Binary(BinaryOp.MUL, Const(scale), scaled):
            if _SMALLEST_SCALE <= scale.real <= _GREATEST_SCALE:
                inner = range_of(scaled, among)
                return Range(*(0 if bound == 0 else wide for bound, wide in zip(inner, Range(), strict=True)))
        case Unary(UnaryOp.EXP, operand):
            inner = range_of(operand, among)
            return Range(float(inner.lowest >= 0), 1 if inner.highest <= 0 else math.inf, float(inner.peak >= 0))
        case Unary(UnaryOp.SIGMOID):
            return Range(0, 1)
    return Range()


def over_same_points(expr: Expr, monoid: Monoid, other: Reduction) -> Expr | None:
    """If `expr` reduces with `monoid` over the very points of `other`, its body, in the indices of `other`."""
    expr = unfilled(expr)
    if not isinstance(expr, Reduction) or expr.monoid is not monoid or set(free_indices(expr)) & set(other.indices):
        return None
    if [index.extent for index in expr.indices] != [index.extent for index in other.indices]:
        return None
    same = substitute(expr, dict(zip(expr.indices, other.indices, strict=True)))
    return same.body if same.condition == other.condition else None


def _is_extreme(expr: Expr, monoid: Monoid, of: Expr, among: Reduction) -> bool:
    body = over_same_points(expr, monoid, among)
    return body is not None and unfilled(body) == unfilled(of)
