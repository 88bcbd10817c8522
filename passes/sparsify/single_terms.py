"""Sums that only renumber entries, as a slice or a gather of rows does. They need no workspace and no sort."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from sparsec.ir.presence import Equation
from sparsec.ir.scalar import Binary, BinaryOp, Const, Expr, factors_of
from sparsec.ir.support import AllOf, Support
from sparsec.ir.tensor import Index, free_indices
from sparsec.passes.analysis.regions import constraints_in
from sparsec.passes.sparsify.spans import Breadth, IndexSpan
from sparsec.passes.sparsify.traversal import Intersection, traversal


def meets_each_once(outer: Sequence[Index], summed: Collection[Index], region: Support) -> bool:
    """Whether these loops meet each point of the other indices once at most, and in order.

    They do if each summed index has one value, or is followed by an index that rises with it, as in `j == k + 5`.
    The digits of one number, as in `j == k * Q + l`, count as one index.
    """
    for place, index in enumerate(outer):
        if index not in summed or sole_point(outer, index, region) or _is_digit(index, outer, region):
            continue
        follower = outer[place + 1] if place + 1 < len(outer) else None
        if not follower or follower in summed or not (equation := sole_point(outer, follower, region)):
            return False
        difference = Binary(BinaryOp.SUB, equation.left, equation.right)
        if _slope(difference, index) * _slope(difference, follower) >= 0:
            return False
    return True


def renamed_indices(outer: Sequence[Index], region: Support) -> set[Index]:
    """Those of the equations that leave one of these loops a single coordinate."""
    indices = outer if constraints_in(region) else ()
    equations = (equation for index in indices if (equation := sole_point(outer, index, region)))
    return {index for equation in equations for index in free_indices(equation.condition)}


def _is_digit(index: Index, outer: Sequence[Index], region: Support) -> bool:
    """Whether it is one of a number that the loops have reached, or that follows its digits at once."""
    for equation in region.parts if isinstance(region, AllOf) else (region,):
        if isinstance(equation, Equation) and isinstance(number := equation.left, Index) and number in outer:
            digits, before = _digits(equation.right), list(outer[: outer.index(number)])
            if (
                len(digits) > 1
                and index in digits
                and (set(before).isdisjoint(digits) or before[-len(digits) :] == digits)
            ):
                return True
    return False


def _digits(number: Expr) -> list[Index]:
    """Highest first, if it numbers the points of some indices in order, from any start."""
    match number:
        case Index():
            return [number]
        case Binary(BinaryOp.ADD, left, right):
            for high, low in (left, right), (right, left):
                if not free_indices(low):
                    return _digits(high)
                factors = factors_of(high)
                moving, base = (
                    [it for it in factors if free_indices(it)],
                    [it for it in factors if not free_indices(it)],
                )
                if isinstance(low, Index) and len(moving) == 1 and Counter(base) == Counter(factors_of(low.extent)):
                    return [*higher, low] if (higher := _digits(moving[0])) and low not in higher else []
    return []


def sole_point(outer: Sequence[Index], index: Index, region: Support) -> Equation | None:
    """The equation that leaves one of these loops a single coordinate."""
    match traversal(index, region, outer[: outer.index(index)]):
        case Intersection(IndexSpan((Equation() as equation,), breadth=Breadth.POINT)):
            return equation
    return None


def _slope(expr: Expr, index: Index) -> float:
    """By how much it grows with the index, if it is plainly linear in it; else 0."""
    match expr:
        case Binary(op, left, right) if (index in free_indices(left)) != (index in free_indices(right)):
            inner, other = (left, right) if index in free_indices(left) else (right, left)
            if op in (BinaryOp.ADD, BinaryOp.SUB):
                return _slope(inner, index) * (-1 if op is BinaryOp.SUB and inner is right else 1)
            if op is BinaryOp.MUL and isinstance(other, Const):
                return _slope(inner, index) * other.value.real
    return int(expr == index)
