"""Telling at run time, without a sweep, where a fill has one value throughout.

A fill such as `relu(0 - r[i] - c[j])` has too many points to try. But rounded arithmetic is monotonic, so its values at
the least and the greatest `c[j]` bound all the others.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import reduce

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import children, find, walk
from sparsec.ir.scalar import (
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    UnaryOp,
    all_of,
    constant,
    equal,
    maximum,
    minimum,
)
from sparsec.ir.tensor import Access, Index, Reduction, Where, ZeroFilled, free_indices
from sparsec.ir.types import DType, Kind
from sparsec.passes.base import Declined
from sparsec.passes.tensor.fills.numbers import vanishes
from sparsec.passes.tensor.fills.statement_writer import StatementWriter

_Ends = tuple[Expr, Expr]

_MOST_NODES = 24
"""A longer bound gets a temporary, since each product mentions its operands' bounds four times."""
_MONOTONIC = UnaryOp.RELU, UnaryOp.SQRT, UnaryOp.FLOOR, UnaryOp.CEIL, UnaryOp.SIGN
"""A series need not be so in its last bit."""
_RISING = BinaryOp.ADD, BinaryOp.MIN, BinaryOp.MAX, BinaryOp.AND, BinaryOp.OR


def is_throughout(writer: StatementWriter, fill: Expr, number: Const, over: set[Index]) -> Expr:
    """A condition, free of the indices `over`, under which the fill is that number at all their points."""
    if writer.is_cheap(free_indices(fill)):
        swept = writer.ordered(over.intersection(free_indices(fill)))
        return writer.held(Reduction(Monoid.ALL, swept, equal(fill, number))) if swept else equal(fill, number)
    if not any(map(_is_flat, find(fill, Expr))):
        raise Declined("its fill varies along several sparse indices, and is no sum of products")
    bounds = _Bounds(writer, over)
    lowest, highest = bounds.of(fill)
    return all_of([*dict.fromkeys(bounds.provisos), equal(lowest, number), equal(highest, number)])


def _is_flat(part: Expr) -> bool:
    """Whether it can give one value for many, other than by accident."""
    match part:
        case Binary(BinaryOp.MUL | BinaryOp.DIV, left, right):
            return any(vanishes(side) or (isinstance(side, Access) and not side.subscripts) for side in (left, right))
        case Binary(BinaryOp.MIN | BinaryOp.MAX) | Unary(UnaryOp.RELU | UnaryOp.FLOOR | UnaryOp.CEIL | UnaryOp.SIGN):
            return True
    return part.type is DType.BOOL


@dataclass
class _Bounds:
    """The bounds hold if the `provisos` do. Among them is that all is finite, so absent values act as zeros."""

    writer: StatementWriter
    over: set[Index]
    provisos: list[Expr] = field(default_factory=list)

    def of(self, expr: Expr) -> _Ends:
        if expr.type.element.kind is Kind.COMPLEX:
            raise Declined("its fill is complex, and varies along several sparse indices")
        lowest, highest = map(self._short, self._interval(expr))
        if expr.type.element.kind is Kind.REAL:
            self.provisos += [lowest > -math.inf, highest < math.inf]
        return lowest, highest

    def _short(self, bound: Expr) -> Expr:
        return self.writer.held(bound) if sum(1 for _ in walk(bound)) > _MOST_NODES else bound

    def _interval(self, expr: Expr) -> _Ends:
        swept = self.writer.ordered(self.over.intersection(free_indices(expr)))
        if not swept:
            return ZeroFilled(expr), ZeroFilled(expr)
        if self.writer.is_cheap(free_indices(expr)):
            least, greatest = (Monoid.ALL, Monoid.ANY) if expr.type is DType.BOOL else (Monoid.MIN, Monoid.MAX)
            return self.writer.held(Reduction(least, swept, expr)), self.writer.held(Reduction(greatest, swept, expr))
        match expr:
            case ZeroFilled(operand):
                return self.of(operand)
            case Where(condition, body):
                return self._chosen(condition, body, constant(0, body.type))
            case Select(condition, if_true, if_false):
                return self._chosen(condition, if_true, if_false)
            case Cast(operand, to) if to.element.kind is Kind.REAL or operand.type is DType.BOOL:
                lowest, highest = self.of(operand)
                return Cast(lowest, to), Cast(highest, to)
            case Unary(op, operand) if expr.type.element.kind is not Kind.INTEGER:
                return self._unary(op, *self.of(operand))
            case Binary(op) if expr.type.element.kind is not Kind.INTEGER or op in (BinaryOp.MIN, BinaryOp.MAX):
                return self._binary(op, *(self.of(side) for side in children(expr) if isinstance(side, Expr)))
        raise Declined("its fill varies along several sparse indices, and is no product of a factor for each")

    def _chosen(self, condition: Expr, if_true: Expr, if_false: Expr) -> _Ends:
        (always, ever), first, second = self.of(condition), self.of(if_true), self.of(if_false)
        lowest, highest = (
            Select(always, one, Select(ever, join(one, other), other))
            for join, one, other in zip((minimum, maximum), first, second, strict=True)
        )
        return lowest, highest

    def _unary(self, op: UnaryOp, lowest: Expr, highest: Expr) -> _Ends:
        if op in (UnaryOp.NEG, UnaryOp.NOT):
            return Unary(op, highest), Unary(op, lowest)
        if op is UnaryOp.ABS:
            return maximum(maximum(lowest, -highest), 0), maximum(-lowest, highest)
        if op not in _MONOTONIC:
            self.provisos.append(equal(lowest, highest))
        return Unary(op, lowest), Unary(op, highest)

    def _binary(self, op: BinaryOp, left: _Ends, right: _Ends) -> _Ends:
        (a, b), (c, d) = left, right
        if op in _RISING:
            return Binary(op, a, c), Binary(op, b, d)
        if op in (BinaryOp.SUB, BinaryOp.GT, BinaryOp.GE):
            return Binary(op, a, d), Binary(op, b, c)
        if op in (BinaryOp.LT, BinaryOp.LE):
            return Binary(op, b, c), Binary(op, a, d)
        if op in (BinaryOp.EQ, BinaryOp.NE):
            always, ever = equal(a, d) & equal(b, c), (a <= d) & (c <= b)
            return (always, ever) if op is BinaryOp.EQ else (~ever, ~always)
        if op is BinaryOp.POW:
            self.provisos += [equal(a, b), equal(c, d)]
        if op is BinaryOp.DIV:
            self.provisos.append((c > 0) | (d < 0))
        corners: list[Expr] = [Binary(op, one, other) for one in dict.fromkeys(left) for other in dict.fromkeys(right)]
        return reduce(minimum, corners), reduce(maximum, corners)
