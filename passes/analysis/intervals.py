"""Bounds on the integers of steps and kernels, from types, encodings and the conditions under which code runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sparsec.ir.loop import Extract, Load, Offset, Search
from sparsec.ir.naming import is_made_up
from sparsec.ir.node import find
from sparsec.ir.scalar import NEGATED_ORDER, Binary, BinaryOp, Cast, Const, Expr, Select, Unary, UnaryOp, Var
from sparsec.ir.storage import Buffer
from sparsec.ir.types import DType, Kind


class Interval(NamedTuple):
    """All values lie from `lowest` to `highest`."""

    lowest: int
    highest: int

    def is_within(self, other: Interval) -> bool:
        return other.lowest <= self.lowest and self.highest <= other.highest

    def joined(self, other: Interval) -> Interval:
        return Interval(min(self.lowest, other.lowest), max(self.highest, other.highest))

    def met(self, other: Interval) -> Interval:
        """Where the two have nothing in common, the code never runs, and either will do."""
        lowest, highest = max(self.lowest, other.lowest), min(self.highest, other.highest)
        return Interval(lowest, highest) if lowest <= highest else self


VALUES_OF = {each: Interval(each.lowest, each.highest) for each in DType if each.kind is Kind.INTEGER}
VALUES_OF[DType.BOOL] = Interval(0, 1)

_MIRRORED = {BinaryOp.GT: BinaryOp.LT, BinaryOp.GE: BinaryOp.LE}


class Intervals:
    """What is `known` at one place. To learn more is to make another. The steps' arithmetic never `wraps`."""

    def __init__(self, known: Mapping[Expr, Interval], wraps: bool = True) -> None:
        self.known, self.wraps = known, wraps
        self._found: dict[Expr, Interval] = {}

    def of(self, expr: Expr) -> Interval:
        """For an integer or a `bool`; for a vector of them, in each lane."""
        if (found := self._found.get(expr)) is None:
            found, possible = self.unwrapped(expr), VALUES_OF[expr.type.element]
            found = possible if self.wraps and not found.is_within(possible) else found
            found = self._found[expr] = found.met(self.known[expr]) if expr in self.known else found
        return found

    def unwrapped(self, expr: Expr) -> Interval:
        """What the last operation would give if its type had no limits."""
        match expr:
            case Const(value):
                return Interval(int(value.real), int(value.real))
            case Var(name) if not is_made_up(name) and expr not in self.known:
                return Interval(0, expr.type.element.highest)  # A size.
            case Binary(op, left, right) if expr.type.element is not DType.BOOL:
                return _applied(op, self.of(left), self.of(right), expr.type.element)
            case Cast(operand) if operand.type.element in VALUES_OF and expr.type.element is not DType.BOOL:
                return self.of(operand)
            case Select(_, if_true, if_false):
                return self.of(if_true).joined(self.of(if_false))
            case Unary(UnaryOp.NEG, operand):
                return Interval(-self.of(operand).highest, -self.of(operand).lowest)
            case Unary(UnaryOp.POPCOUNT | UnaryOp.LEADING_ZEROS | UnaryOp.TRAILING_ZEROS):
                return Interval(0, expr.type.element.bits)
            case Extract(vector):
                return self.of(vector)
            case Offset():
                return self.of(expr.flattened())
            case Search(_, start, stop):
                return self.of(start).joined(self.of(stop))
            case Load(buffer):
                return _stored_in(buffer)
        return VALUES_OF[expr.type.element]

    def given(self, facts: Mapping[Expr, Interval]) -> Intervals:
        more = Intervals({**self.known, **facts}, self.wraps)
        if not any(each in self._found for each in facts):
            more._found = self._found.copy()
        return more

    def without(self, changed: Collection[Var]) -> Intervals:
        """Forget all that depends on these variables."""
        kept = {each: known for each, known in self.known.items() if not any(v in changed for v in find(each, Var))}
        return Intervals(kept, self.wraps)

    def implied_by(self, condition: Expr, holds: bool = True) -> dict[Expr, Interval]:
        """What a condition, or its failing, tells of the integers that it compares."""
        match condition:
            case Unary(UnaryOp.NOT, operand):
                return self.implied_by(operand, not holds)
            case Binary(op, left, right) if op is (BinaryOp.AND if holds else BinaryOp.OR):
                facts = self.implied_by(left, holds)
                return facts | self.given(facts).implied_by(right, holds)
            case Binary(op, left, right) if op in NEGATED_ORDER and left.type.element.kind is Kind.INTEGER:
                op = op if holds else NEGATED_ORDER[op]
                less, more = (right, left) if op in _MIRRORED else (left, right)
                gap = int(_MIRRORED.get(op, op) is BinaryOp.LT)
                facts = self._at_most(less, self.of(more).highest - gap)
                return facts | {more: self.of(more).met(Interval(self.of(less).lowest + gap, self.of(more).highest))}
        return {}

    def _at_most(self, expr: Expr, most: int) -> dict[Expr, Interval]:
        facts = {expr: self.of(expr).met(Interval(self.of(expr).lowest, most))}
        match expr:
            case Binary(BinaryOp.MAX, left, right):
                return facts | self._at_most(left, most) | self._at_most(right, most)
            case Binary(BinaryOp.FLOORDIV, left, Const(int(divisor))) if divisor > 0:
                return facts | self._at_most(left, (most + 1) * divisor - 1)
        return facts


def _stored_in(buffer: Buffer) -> Interval:
    """Positions and coordinates keep to what their encoding allows."""
    if buffer.owner is None or (depth := buffer.owner.depth) is None:
        return VALUES_OF[buffer.element]
    tensor, encoding = buffer.owner.tensor, buffer.owner.tensor.encoding
    if buffer == tensor.positions(depth):
        return Interval(0, encoding.highest_position)
    if buffer != tensor.coordinates(depth) or not encoding.has_plain_coordinates(depth):
        return VALUES_OF[buffer.element]
    return Interval(0, encoding.highest_coordinate(depth))


def _applied(op: BinaryOp, left: Interval, right: Interval, of: DType) -> Interval:
    is_shift = right.is_within(Interval(0, of.bits - 1))
    match op:
        case BinaryOp.ADD:
            return Interval(left.lowest + right.lowest, left.highest + right.highest)
        case BinaryOp.SUB:
            return Interval(left.lowest - right.highest, left.highest - right.lowest)
        case BinaryOp.MUL:
            return _hull([one * other for one in left for other in right])
        case BinaryOp.SHL if is_shift:
            return _hull([one << other for one in left for other in right])
        case BinaryOp.SHR if is_shift:
            return _hull([one >> other for one in left for other in right])
        case BinaryOp.MIN:
            return Interval(min(left.lowest, right.lowest), min(left.highest, right.highest))
        case BinaryOp.MAX:
            return Interval(max(left.lowest, right.lowest), max(left.highest, right.highest))
        case BinaryOp.FLOORDIV:
            return Interval(max(left.lowest, 0) // max(right.highest, 1), max(left.highest, 0) // max(right.lowest, 1))
        case BinaryOp.MOD:
            return Interval(0, max(min(left.highest, right.highest - 1), 0))
        case BinaryOp.REMAINDER:
            return Interval(min(right.lowest + 1, 0), max(right.highest - 1, 0))
        case BinaryOp.AND if natural := [side.highest for side in (left, right) if side.lowest >= 0]:
            return Interval(0, min(natural))
        case BinaryOp.OR | BinaryOp.XOR if left.lowest >= 0 and right.lowest >= 0:
            return Interval(0, (1 << max(left.highest, right.highest).bit_length()) - 1)
    return VALUES_OF[of]


def _hull(values: list[int]) -> Interval:
    return Interval(min(values), max(values))
