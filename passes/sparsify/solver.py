"""Solving one comparison for one index."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache

from sparsec.ir.node import walk
from sparsec.ir.scalar import (
    KERNEL_OPS,
    ONE,
    TRUE,
    ZERO,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Unary,
    UnaryOp,
    Var,
    all_of,
    factors_of,
    maximum,
    minimum,
    select,
)
from sparsec.ir.subscripts import Destination
from sparsec.ir.support import Constraint
from sparsec.ir.tensor import Index, free_indices
from sparsec.ir.types import INDEX, Kind

_TAME = 1 << 56
"""A sum of numbers within this does not wrap, so that its terms may change sides."""


@lru_cache(maxsize=4096)  # The cost model asks again and again.
def solution(constraint: Constraint, index: Index, bound: frozenset[Index]) -> Solver | None:
    comparison, solver = constraint.condition, Solver(index, bound)
    indices = set(free_indices(comparison))
    if index not in indices or (indices - bound - {index} and not indices & bound):
        return None  # The ranges of other indices alone would seldom rule out much.
    if any(isinstance(other, Destination) for other in indices - bound - {index}):
        return None  # Every term has its place there.
    low = {BinaryOp.EQ: ZERO, BinaryOp.GE: ZERO, BinaryOp.GT: ONE}.get(comparison.op)
    high = {BinaryOp.EQ: ZERO, BinaryOp.LE: ZERO, BinaryOp.LT: Const(-1)}.get(comparison.op)
    solver.narrow(Binary(BinaryOp.SUB, comparison.left, comparison.right), low, high)
    solver.finish()
    if Counter(factors_of(index.extent)) <= Counter(solver.spread):
        return None  # It is as wide as the whole range.
    return solver if solver.lows or solver.highs or solver.strides else None


@dataclass
class Solver:
    """Undoes the operations around `index`, one by one. Other indices that are not `bound` may be anywhere in range."""

    index: Index
    bound: frozenset[Index]
    lows: list[Expr] = field(default_factory=list)
    highs: list[Expr] = field(default_factory=list)
    strides: list[tuple[Expr, Expr]] = field(default_factory=list)
    provisos: list[Expr] = field(default_factory=list)
    """What the data must satisfy for the bounds to be right. Where it does not, every coordinate is tried."""
    spread: list[Expr] = field(default_factory=list)
    is_exact: bool = True
    is_point: bool = False
    only_adds: bool = True

    def finish(self) -> None:
        if self.is_point and self.only_adds:
            return  # Sums that wrap can be undone all the same.
        if (holds := all_of(dict.fromkeys(self.provisos))) != TRUE:
            self.is_exact = self.is_point = False
            self.lows = [select(holds, low, 0) for low in self.lows]
            self.highs = [select(holds, high, self.index.extent) for high in self.highs]
            self.strides = [(select(holds, stride, 1), select(holds, phase, 0)) for stride, phase in self.strides]

    def narrow(self, expr: Expr, low: Expr | None, high: Expr | None, is_single: bool = False) -> None:
        """Note what follows from `low <= expr <= high`, which `is_single` if at most one number can satisfy it."""
        if self.index not in free_indices(expr) or not (low or high):
            return
        is_single |= low == high
        match expr:
            case Index():
                self.lows += [low] if low else []
                self.highs += [high] if high else []
                self.is_point = is_single and self.is_exact
            case Unary(UnaryOp.NEG, operand):
                self.narrow(operand, _minus(ZERO, high), _minus(ZERO, low), is_single)
            case Binary(BinaryOp.ADD | BinaryOp.SUB as op, left, right):
                self._narrow_sum(op, left, right, low, high, is_single)
            case Binary(BinaryOp.MUL, left, right) if self._is_known(left) or self._is_known(right):
                factor, operand = (left, right) if self._is_known(left) else (right, left)
                self._narrow_product(factor, operand, low, high, is_single)
            case Binary(BinaryOp.FLOORDIV, dividend, divisor):
                most, self.only_adds = Const(INDEX.highest) // divisor - 1, False
                self.spread += factors_of(divisor)
                first = low and minimum(maximum(low, 0), most) * divisor
                self.narrow(dividend, first, high and minimum(maximum(high, -1), most) * divisor + (divisor - 1))
            case Binary(BinaryOp.MOD, dividend, divisor) if low and low == high:
                self._narrow_remainder(dividend, divisor, low)
            case Unary(UnaryOp.ABS, operand):
                self.is_exact, self.only_adds = self.is_exact and not low, False
                self.narrow(operand, _minus(ZERO, high), high)
            case Binary(BinaryOp.MIN | BinaryOp.MAX as op, left, right):
                self._narrow_extreme(op, left, right, low, high)
            case _:
                self.is_exact = False

    def _narrow_sum(
        self, op: BinaryOp, left: Expr, right: Expr, low: Expr | None, high: Expr | None, is_single: bool
    ) -> None:
        for operand, other, is_left in (left, right, True), (right, left, False):
            if self.index not in free_indices(operand):
                continue
            least, most = self._reach(other)
            if op is BinaryOp.ADD:
                ends = _minus(low, most), _minus(high, least)
            else:
                ends = (_plus(least, low), _plus(most, high)) if is_left else (_minus(least, high), _minus(most, low))
            self.narrow(operand, *ends, is_single and self._is_known(other))

    def _narrow_product(
        self, factor: Expr, operand: Expr, low: Expr | None, high: Expr | None, is_single: bool
    ) -> None:
        if isinstance(factor, Unary) and factor.op is UnaryOp.NEG:
            factor, low, high = factor.operand, _minus(ZERO, high), _minus(ZERO, low)
        elif isinstance(factor, Const) and factor.value.real < 0:
            factor, low, high = ZERO - factor, _minus(ZERO, high), _minus(ZERO, low)
        self.provisos.append(factor > 0)
        self.only_adds, self.spread = False, list((Counter(self.spread) - Counter(factors_of(factor))).elements())
        if not _is_of_sizes(factor):
            self.provisos.append(factor <= Const(_TAME) // maximum(self.index.extent, 1))
        divisor = maximum(factor, 1)
        first, last = low and _floor(low + (divisor - 1), divisor), high and _floor(high, divisor)
        self.narrow(operand, first, last, is_single)

    def _narrow_remainder(self, dividend: Expr, divisor: Expr, remainder: Expr) -> None:
        """The index is the remainder less the rest of the dividend, give or take multiples of the divisor."""
        inner = Solver(self.index, self.bound)
        inner.narrow(dividend, remainder, remainder)
        if not (inner.is_point and inner.only_adds):
            self.is_exact = False
            return
        (first,) = inner.lows
        self.strides.append((divisor, first - _floor(first, divisor) * divisor))
        self.highs.append(select((remainder >= 0) & (remainder < divisor), self.index.extent, -1))

    def _narrow_extreme(self, op: BinaryOp, left: Expr, right: Expr, low: Expr | None, high: Expr | None) -> None:
        """Both operands of `min` are at least `low`. One is at most `high` only if the other cannot be."""
        self.is_exact = False
        for operand, other in (left, right), (right, left):
            if self.index not in free_indices(operand):
                continue
            least, most = self._reach(operand)
            limit = other if self._is_known(other) else None
            if op is BinaryOp.MIN:
                self.narrow(operand, low, limit and high and most and select(limit > high, high, most))
            else:
                self.narrow(operand, limit and low and least and select(limit < low, low, least), high)

    def _reach(self, expr: Expr) -> tuple[Expr | None, Expr | None]:
        """The least and the greatest that it can be."""
        if self._is_known(expr):
            self._require_tame(expr)
            return expr, expr
        self.is_exact = False
        match expr:
            case Index(_, extent):
                self.spread += factors_of(extent)
                return ZERO, extent - 1
            case Binary(BinaryOp.ADD | BinaryOp.SUB as op, left, right):
                (least, most), (low, high) = self._reach(left), self._reach(right)
                is_sum = op is BinaryOp.ADD
                ends = (_plus(least, low), _plus(most, high)) if is_sum else (_minus(least, high), _minus(most, low))
                return ends if all(ends) else (None, None)
            case Binary(BinaryOp.MUL, left, right) if _is_of_sizes(left) or _is_of_sizes(right):
                factor, operand = (left, right) if _is_of_sizes(left) else (right, left)
                least, most = self._reach(operand)
                return least and least * factor, most and most * factor
            case Binary(BinaryOp.FLOORDIV, dividend, divisor):
                return ZERO, (most := self._reach(dividend)[1]) and maximum(most, 0) // divisor
            case Binary(BinaryOp.MOD, _, divisor):
                return ZERO, divisor - 1
            case Unary(UnaryOp.ABS, operand):
                spread, (least, most) = list(self.spread), self._reach(operand)
                self.spread = spread  # A distance is added to others, which its least value bounds.
                return (ZERO, maximum(ZERO - least, most)) if least and most else (None, None)
        return None, None

    def _require_tame(self, known: Expr) -> None:
        match known:
            case Binary(BinaryOp.ADD | BinaryOp.SUB | BinaryOp.MIN | BinaryOp.MAX, left, right):
                self._require_tame(left)
                self._require_tame(right)
            case Unary(UnaryOp.NEG | UnaryOp.ABS, operand):
                self._require_tame(operand)
            case Cast(operand) if operand.type.element.kind <= Kind.INTEGER and operand.type.element.bits <= 32:
                pass
            case _ if isinstance(known, Const) or not all(
                isinstance(n, Const | Var | Index) or (isinstance(n, Binary) and n.op not in KERNEL_OPS)
                for n in walk(known)
            ):
                self.provisos.append((known >= -_TAME) & (known <= _TAME))

    def _is_known(self, expr: Expr) -> bool:
        return self.bound.issuperset(free_indices(expr))


def _is_of_sizes(expr: Expr) -> bool:
    """Whether it is a product of sizes and positive numbers, and so never negative."""
    return all(isinstance(each, Var) or (isinstance(each, Const) and each.value.real > 0) for each in factors_of(expr))


def _plus(left: Expr | None, right: Expr | None) -> Expr | None:
    return left and right and left + right


def _minus(left: Expr | None, right: Expr | None) -> Expr | None:
    return left and right and left - right


def _floor(dividend: Expr, divisor: Expr) -> Expr:
    """The IR divides only numbers that are not negative."""
    if isinstance(dividend, Index):
        return dividend // divisor
    below = ZERO - (maximum(ZERO - dividend, 0) + (divisor - 1)) // divisor
    return select(dividend >= 0, maximum(dividend, 0) // divisor, below)
