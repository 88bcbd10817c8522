"""An assignment as an update in place: where it changes anything, and whether it disturbs what it reads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sparsec.ir.control import AssignSlab
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, children, find
from sparsec.ir.presence import BOOLEANS, Holds, is_always_present, present
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Cast, Const, Expr, Select, conjuncts_of
from sparsec.ir.steps import Step
from sparsec.ir.support import EVERYWHERE, NOWHERE, Somewhere, Support, both, either, required, support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Stored, Where, free_indices, unfilled
from sparsec.passes.analysis.regions import narrowest_region, narrowest_terms, where_true
from sparsec.passes.base import Declined

_APART = BinaryOp.LT, BinaryOp.GT, BinaryOp.NE


@dataclass(frozen=True)
class Write(Step):
    """Store `value` at `element` for all of `indices`. Of a sparse tensor, only the entries are written."""

    element: Access
    indices: tuple[Index, ...]
    value: Expr
    label: str

    @staticmethod
    def of(statement: Assign | AssignSlab) -> Write:
        """Raises `Declined`."""
        target = statement.target
        place = Access(target, statement.subscripts if isinstance(statement, AssignSlab) else statement.indices)
        if target.is_sparse:
            is_kept = (isinstance(statement, AssignSlab) and statement.keeps_pattern) or _keeps_pattern(
                statement, place
            )
            if not is_kept or not target.stores_values or target.encoding.is_padded:
                raise Declined(f"{statement.label} may change where {target.name} has entries")
        return Write(place, statement.indices, statement.value, statement.label)

    @property
    def region(self) -> Support:
        """Outside it, the element keeps its value."""
        changes = self._changes(self.value)
        return both(self.element.pattern, changes) if self.element.tensor.is_sparse else changes

    def _is_old(self, expr: Expr) -> bool:
        """Casts around the old value only ever widen it, and then round it back."""
        expr = unfilled(expr)
        return self._is_old(expr.operand) if isinstance(expr, Cast) and _widens(expr) else expr == self.element

    def _computed(self, value: Expr) -> Expr:
        value = unfilled(value)
        return unfilled(value.operand) if isinstance(value, Cast) and value is unfilled(self.value) else value

    def _changes(self, value: Expr) -> Support:
        if self._is_old(value := self._computed(value)):
            return NOWHERE
        match value:
            case Select(condition, if_true, if_false):
                first = both(where_true(condition), self._changes(if_true))
                return either(first, both(where_true(~condition), self._changes(if_false)))
            case Binary(BinaryOp.ADD | BinaryOp.SUB | BinaryOp.OR as op, left, right):
                kept, term = (right, left) if op is not BinaryOp.SUB and self._is_old(right) else (left, right)
                return either(self._changes(kept), narrowest_region(unfilled(term)))
            case Binary() if found := self.accumulation:
                return Somewhere(found[0].indices, narrowest_terms(found[0])) if value is self.value else EVERYWHERE
        return EVERYWHERE

    @property
    def accumulation(self) -> tuple[Reduction, Binary] | None:
        """If the value only combines the old one with a reduction: that, and the operation with it on the right."""
        if not isinstance(value := self._computed(self.value), Binary):
            return None
        left, right = value.left, value.right
        if value.op is not BinaryOp.SUB and self._is_old(right):
            left, right = right, left
        total = _as_one_sum(unfilled(right))
        if not self._is_old(left) or not isinstance(total, Reduction) or total.is_ordered:
            return None
        fits = value.op is total.monoid.op or (value.op is BinaryOp.SUB and total.monoid is Monoid.SUM)
        is_whole = total.monoid.ignores_zeros or (total.condition != TRUE and value is self.value)
        return (total, Binary(value.op, left, total)) if fits and is_whole else None

    def reads(self, tree: Node) -> Iterator[Access]:
        """Where a part of the value reads the target's values, but for what can be had before anything is written."""
        if not isinstance(tree, Expr) or not free_indices(tree):
            return
        if isinstance(tree, Access) and tree.tensor.name == self.element.tensor.name:
            yield tree
        for child in children(tree.access if isinstance(tree, Stored) else tree):
            yield from self.reads(child)

    def hazards(self, tree: Node) -> list[Access]:
        """The reads that may meet what the statement writes at another point."""
        return [read for read in self.reads(tree) if not self._is_harmless(read)]

    def _is_harmless(self, read: Access) -> bool:
        pairs = list(zip(self.element.subscripts, read.subscripts, strict=True))
        if all(written == at for written, at in pairs if written in self.indices):
            return True
        tests = [
            {each.left, each.right} for each in self._conditions() if isinstance(each, Binary) and each.op in _APART
        ]
        fixed = [(written, at) for written, at in pairs if not free_indices(at)]
        return any({written, at} in tests or distance(at, written) not in (None, 0) for written, at in fixed)

    def _conditions(self) -> list[Expr]:
        """They hold wherever anything changes."""
        match self._computed(self.value):
            case Binary(BinaryOp.ADD | BinaryOp.SUB, old, Where(condition)) | Select(condition, _, old):
                return conjuncts_of(condition) if self._is_old(old) else []
        return []


def _as_one_sum(term: Expr) -> Expr:
    """With the conditions and the factors around a sum moved into it, where a sum without terms silences them."""
    match term:
        case Where(condition, body) if isinstance(total := _as_one_sum(body), Reduction) and total.monoid.ignores_zeros:
            return replace(total, condition=condition & total.condition)
        case Binary(BinaryOp.MUL, left, right):
            for total, factor in (_as_one_sum(left), right), (_as_one_sum(right), left):
                is_sum = isinstance(total, Reduction) and total.monoid is Monoid.SUM and not find(factor, Reduction)
                if isinstance(total, Reduction) and is_sum and not total.is_named and not is_always_present(total):
                    return replace(total, body=total.body * factor)
    return term


def _widens(cast: Cast) -> bool:
    before, after = cast.operand.type.element, cast.type.element
    return before.kind is after.kind and before.bits < after.bits


def _keeps_pattern(statement: Assign | AssignSlab, old: Access) -> bool:
    """Whether the value is present just where the target has entries."""
    fills = present(statement.value, lambda leaf: leaf in (old, Holds(Stored(old))), BOOLEANS)
    return fills and old in required(support(statement.value)) and not statement.drops_zeros


def distance(expr: Expr, base: Expr) -> int | None:
    """How much greater the first is, if they differ only in the numbers that are added to them."""
    (one, more), (other, less) = _less_constant(expr), _less_constant(base)
    return more - less if one == other else None


def _less_constant(expr: Expr) -> tuple[Expr | None, int]:
    match expr:
        case Const(number):
            return None, int(number.real)
        case Binary(BinaryOp.ADD | BinaryOp.SUB as op, left, Const(number)):
            rest, added = _less_constant(left)
            return rest, added + int(number.real) * (1 if op is BinaryOp.ADD else -1)
    return expr, 0
