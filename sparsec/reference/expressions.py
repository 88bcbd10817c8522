"""Evaluates the right side of one statement.

An index that a sparse operand restricts is *listed*: it has a column of coordinates, one a row. Any other is *swept*:
it has an axis of its own, along which NumPy broadcasts. So the work follows the entries, times the dense extents.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sparsec.ir import scalar
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import find, unexpected
from sparsec.ir.ranks import TopK, key_in
from sparsec.ir.scalar import ONE, TRUE, Binary, BinaryOp, Cast, Const, Expr, Select, Unary, UnaryOp, Var
from sparsec.ir.tensor import Access, Index, Reduction, Stored, Where, ZeroFilled, free_indices
from sparsec.ir.types import INDEX, Kind
from sparsec.memory import require_memory
from sparsec.reference import gaps, operations
from sparsec.reference.fast_products import contracted, two_sides
from sparsec.reference.patterns import Pattern, grouped
from sparsec.reference.points import NEVER, ORIGIN, Deferred, Linear, Listed, Lister, Needs, Points, either, indices_of
from sparsec.reference.presence import deciders, is_equation, is_everywhere, keeps_zero
from sparsec.reference.ranks import Contest
from sparsec.reference.reductions import Reducer, Tally
from sparsec.reference.subscripts import element, preimage
from sparsec.reference.tables import Table
from sparsec.reference.values import EXACT, YES, Values, wide, zero
from sparsec.tensor import Array

_CHUNK = 1 << 17
"""Elements to evaluate at once: enough to hide Python's overhead, and few enough to stay in the cache."""
_LARGEST_DENSE = 1 << 28


@dataclass(frozen=True)
class Frame:
    """Rows of listed indices along axis 0, then an axis for each swept one. They are a part of `batch` rows."""

    points: Points
    swept: Mapping[str, int]
    batch: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.points.count, *self.swept.values())

    def coordinates(self, name: str) -> Array:
        axis = 1 + list(self.swept).index(name) if name in self.swept else 0
        column = np.arange(self.swept[name]) if axis else self.points.columns[name]
        return column.reshape([-1 if other == axis else 1 for other in range(len(self.shape))])


@dataclass(frozen=True)
class Evaluator:
    tensors: Mapping[str, Table]
    sizes: Mapping[str, int]
    open_conditions: set[Expr] = field(default_factory=set)
    """Collects each `where` that rounding could flip at some point."""
    _whole: dict[Expr, Table] = field(default_factory=dict, init=False)

    def number(self, size: Expr) -> int:
        return scalar.evaluate(size, self.sizes)

    def _volume(self, indices: Sequence[Index]) -> int:
        return math.prod(self.number(index.extent) for index in indices)

    def scalar(self, expr: Expr) -> Values:
        return self.values(expr, Frame(ORIGIN, {})).map(lambda part: part.reshape(()))

    def values(self, expr: Expr, frame: Frame) -> Values:
        dtype = expr.type.element
        match expr:
            case Const(value):
                return Values(np.asarray(value, wide(dtype)), present=np.asarray(value != 0))
            case Var(name):
                return Values(np.asarray(self.sizes[name], np.int64))
            case Index(name):
                return Values(frame.coordinates(name))
            case Access(tensor, subscripts):
                return element(self.tensors[tensor.name], subscripts, [self.values(at, frame) for at in subscripts])
            case Stored(access):
                listed = self.values(access, frame).present
                return Values(listed, present=listed)
            case ZeroFilled(operand):
                return self.values(operand, frame)._replace(present=YES)
            case Unary(UnaryOp.PLACE, Reduction(_, (index,), pair, condition)):
                contest = Contest(self, index, key_in(pair), condition)
                return self._once(expr, contest.first).at([frame.coordinates(row.name) for row in contest.rows])
            case TopK(condition=condition):
                table, indices = self._winners(expr)
                wins = table.at([frame.coordinates(index.name) for index in indices])
                return wins._replace(present=self._test(condition, frame).present)
            case Unary(op, operand):
                return operations.unary(op, self.values(operand, frame), dtype)
            case Binary(_, left, right):
                return operations.binary(expr, self.values(left, frame), self.values(right, frame))
            case Cast(operand):
                return operations.cast(self.values(operand, frame), dtype)
            case Select(condition, if_true, if_false):
                test, first, second = (
                    self._test(condition, frame),
                    *(self.values(at, frame) for at in (if_true, if_false)),
                )
                present = np.asarray((test.present & first.present) | second.present)
                return operations.choice(test, first, second)._replace(present=present)
            case Where(condition, body):
                return operations.choice(self._filter(condition, frame), self.values(body, frame), zero(dtype))
            case Reduction():
                return self._reduced(expr, frame).at([frame.coordinates(index.name) for index in free_indices(expr)])
        unexpected(expr)

    def _winners(self, topk: TopK) -> tuple[Table, tuple[Index, ...]]:
        contest = Contest(self, topk.index, topk.key, topk.condition, topk.count)
        return self._once(topk, contest.winners), (*contest.rows, topk.index)

    def _once(self, expr: Expr, decide: Callable[[], Table]) -> Table:
        if expr not in self._whole:
            self._whole[expr] = decide()
        return self._whole[expr]

    def _test(self, condition: Expr, frame: Frame) -> Values:
        """As a condition, an equation of indices is present only where it holds."""
        if isinstance(condition, Binary) and condition.op in (BinaryOp.AND, BinaryOp.OR):
            return operations.binary(condition, self._test(condition.left, frame), self._test(condition.right, frame))
        values = self.values(condition, frame)
        return values._replace(present=values.value) if is_equation(condition) else values

    def _filter(self, condition: Expr, frame: Frame) -> Values:
        values = self.values(condition, frame)
        if values.error.any():
            self.open_conditions.add(condition)
        return values

    def needs(self, expr: Expr) -> Needs:
        """What holds wherever `expr` is present."""
        match expr:
            case Const(value):
                return NEVER if value == 0 else ()
            case Access(tensor, subscripts):
                return self._entries(self.tensors[tensor.name], subscripts) if tensor.is_sparse else ()
            case Stored(access):
                return self.needs(access)
            case Unary(op, operand) if keeps_zero(op):
                return self.needs(operand)
            case Cast(operand):
                return self.needs(operand)
            case Binary(_, left, right):
                needs_all, places = deciders(expr)
                parts = [self.needs((left, right)[place]) for place in places]
                return sum(parts, ()) if needs_all else either(*parts)
            case Select(condition, if_true, if_false):
                return either(self.truth_needs(condition, is_true=False) + self.needs(if_true), self.needs(if_false))
            case Where(condition, body):
                return self.truth_needs(condition) + self.needs(body)
            case TopK(condition=condition):
                return self.truth_needs(condition, is_true=False)
            case Reduction(Monoid.SUM | Monoid.ANY):
                inside = indices_of(self._visit_needs(expr))
                names = tuple(index.name for index in free_indices(expr) if index.name in inside)
                return (
                    (Deferred(names, lambda: self._listed(expr, names)),) if names and not is_everywhere(expr) else ()
                )
        return ()

    def _entries(self, table: Table, subscripts: Sequence[Expr]) -> Needs:
        listed = [subscripts[dimension] for dimension in table.listed]
        if not all(map(self._is_exact, listed)):
            return ()
        if all(isinstance(each, Index) or not free_indices(each) for each in listed):
            point = tuple(each.name if isinstance(each, Index) else int(self.scalar(each).value) for each in listed)
            return (Listed(table.pattern, point),)
        indices = [index for each in listed for index in free_indices(each)]
        if len(set(indices)) < len(indices) or any(
            self._volume(free_indices(at)) > _LARGEST_DENSE >> 3 for at in listed
        ):
            return ()
        names = tuple(index.name for index in indices)

        def resolve() -> Listed:
            maps = [self.table(each, free_indices(each)).densified().values.value[0] for each in listed]
            return Listed(preimage(table.pattern, maps), names)

        return (Deferred(names, resolve),)

    def _is_exact(self, integer: Expr) -> bool:
        """Whether no rounding has a say in it."""
        tables = (self.tensors[access.tensor.name] for access in find(integer, Access))
        has_reals = any(part.type.element.kind >= Kind.REAL for part in find(integer, Expr))
        return not has_reals and not any(table.values.error.any() for table in tables)

    def truth_needs(self, condition: Expr, is_true: bool = True) -> Needs:
        """Unless it `is_true`, it is only present, which is all that a `select` asks."""
        match condition:
            case Binary(BinaryOp.AND, left, right):
                return self.truth_needs(left, is_true) + self.truth_needs(right, is_true)
            case Binary(BinaryOp.OR, left, right):
                return either(self.truth_needs(left, is_true), self.truth_needs(right, is_true))
            case Binary(BinaryOp.EQ, left, right) if is_equation(condition):
                gap = Binary(BinaryOp.SUB, left, right)
                if slopes := {name: slope for name, slope in (_slopes(gap) or {}).items() if abs(slope) == 1}:
                    names = tuple(index.name for index in free_indices(gap))
                    return (Linear(names, slopes, lambda points: self.values(gap, Frame(points, {})).value),)
            case TopK() if is_true:
                table, indices = self._winners(condition)
                return (Listed(table.pattern, tuple(index.name for index in indices)),)
        return self.needs(condition) + (self._solved(condition) if is_true else ())

    def _solved(self, condition: Expr) -> Needs:
        """An index that equals something without it, as in a scatter."""
        match condition:
            case Binary(BinaryOp.EQ, Index() as index, other) | Binary(BinaryOp.EQ, other, Index() as index):
                if index not in free_indices(other) and self._is_exact(other):
                    names, gap = (*(each.name for each in free_indices(other)), index.name), index - other
                    return (Linear(names, {index.name: 1}, lambda points: self.values(gap, Frame(points, {})).value),)
        return ()

    def _visit_needs(self, reduction: Reduction) -> Needs:
        """A reduction that tells zero from nothing must visit every point of its condition, or else count the rest."""
        skips_absent = reduction.monoid in (Monoid.SUM, Monoid.ANY) or reduction.condition == TRUE
        return self.truth_needs(reduction.condition) + (self.needs(reduction.body) if skips_absent else ())

    def _listed(self, reduction: Reduction, names: tuple[str, ...]) -> Listed:
        table, free = self._whole_table(reduction), free_indices(reduction)
        kept = [place for place, dimension in enumerate(table.listed) if free[dimension].name in names]
        pattern = table.pattern
        if len(kept) < len(table.listed):
            columns, extents = [pattern.columns[at] for at in kept], [pattern.extents[at] for at in kept]
            pattern = Pattern.distinct(columns, extents, pattern.count)
        return Listed(pattern, tuple(free[table.listed[place]].name for place in kept))

    def _reduced(self, reduction: Reduction, frame: Frame) -> Table:
        """The reduction at all of the frame's points: only at those, if a mask leaves few."""
        free = free_indices(reduction)
        given = [index for index in free if index.name in frame.points.columns]
        is_worth_it = self._volume(given) <= 16 * frame.batch and self._volume(free) <= _LARGEST_DENSE
        if reduction in self._whole or is_worth_it or not given:
            return self._whole_table(reduction)
        columns, extents = [frame.points.columns[at.name] for at in given], [self.number(at.extent) for at in given]
        seed = Pattern.distinct(columns, extents, frame.points.count)
        names = [index.name for index in given]
        return self._tabulated(reduction, free, Points(dict(zip(names, seed.columns, strict=True)), seed.count))

    def _whole_table(self, reduction: Reduction) -> Table:
        if reduction not in self._whole:
            self._whole[reduction] = self.table(reduction, free_indices(reduction))
        return self._whole[reduction]

    def table(self, expr: Expr, indices: tuple[Index, ...]) -> Table:
        """`expr` at every point of `indices`."""
        if isinstance(expr, Access) and expr.subscripts == indices:
            return self.tensors[expr.tensor.name]
        if not isinstance(expr, Reduction):
            return self._mapped(expr, indices)
        if product := self._product(expr, indices):
            return _finished(expr, product)
        return self._with_gaps(expr, indices) or self._tabulated(expr, indices, ORIGIN)

    def _gaps(self, exprs: tuple[Expr, ...], indices: Sequence[Index]) -> tuple[gaps.Gaps, Evaluator] | None:
        """If a sweep would be too long and one of the fills would not, those, and what evaluates them."""
        found = gaps.Gaps.of(exprs, self.tensors) if self._volume(indices) > gaps.LARGEST_SWEEP else None
        if (
            not found
            or self._volume(list({i: None for e in found.fills for i in free_indices(e)})) > _LARGEST_DENSE >> 4
        ):
            return None
        return found, Evaluator({**self.tensors, **found.tables}, self.sizes, self.open_conditions)

    def _with_gaps(self, reduction: Reduction, free: tuple[Index, ...]) -> Table | None:
        """The terms at the entries, and those of the fill at all other points."""
        reducer, bound = Reducer(reduction.monoid, reduction.type.element), reduction.indices
        if self._visit_needs(reduction) or reduction.monoid is Monoid.PROD or self._volume(free) > _LARGEST_DENSE >> 4:
            return None
        if not (split := self._gaps((reduction.body, reduction.condition), (*free, *bound))):
            return None
        found, empty = split
        varying = {index for fill in found.fills for index in free_indices(fill)}
        same, points = [index for index in bound if index not in varying], self._volume(bound)
        sweep = Frame(ORIGIN, {at.name: self.number(at.extent) if at in varying else 1 for at in (*free, *bound)})
        fill = empty._tally(reducer, found.fills, sweep, len(bound))
        fill, is_constant = [part[0] for part in fill], len(same) == len(bound)
        if points >= 1 << 62 or not (is_constant or (reducer.monoid is Monoid.SUM and np.isfinite(fill[2]).all())):
            return None
        shape, counter = tuple(self.number(index.extent) for index in free), Reducer(Monoid.SUM, INDEX)
        entries = self._at_entries(reducer, (reduction.body, reduction.condition), found.entries, free, bound)
        if is_constant:
            visits = self._at_entries(counter, (ONE, TRUE), found.entries, free, bound)[0]
            rest: Tally | None = gaps.repeated(reducer, fill, points - visits)
        else:
            whole = [part * self._volume(same) for part in fill]
            rest = gaps.without(whole, empty._at_entries(reducer, found.fills, found.entries, free, bound), entries)
        if rest is None:
            return None
        tally = [operation(*parts) for operation, *parts in zip(reducer.operations, entries, rest, strict=True)]
        table = Table.dense(shape, reducer.total([np.asarray(part) for part in tally]))
        return _finished(reduction, table) if reducer.skips_zeros else table

    def _tally(self, reducer: Reducer, term: Sequence[Expr], frame: Frame, reduced_axes: int) -> Tally:
        """Of a body and a condition, along the frame's last axes."""
        tally = reducer.terms(self.values(term[0], frame), self._filter(term[1], frame))
        return reducer.along(tally, frame.shape, tuple(range(len(frame.shape) - reduced_axes, len(frame.shape))))

    def _at_entries(
        self, reducer: Reducer, term: Sequence[Expr], needs: Needs, free: Sequence[Index], bound: Sequence[Index]
    ) -> Tally:
        """A dense tally of the points that `needs` list."""
        totals = gaps.empty_tally(reducer, tuple(self.number(index.extent) for index in free))
        listed, frames = self.frames(needs, free, bound, ORIGIN)
        for frame, starts in frames:
            tally = self._tally(reducer, term, frame, len(frame.swept) - len(free) + len(listed))
            columns = [frame.points.columns[free[at].name][starts] for at in listed]
            gaps.combine_into(totals, reducer, listed, columns, reducer.by_runs(tally, starts))
        return totals

    def _product(self, reduction: Reduction, indices: tuple[Index, ...]) -> Table | None:
        sides = two_sides(reduction)
        if not sides or set(indices) != set(free_indices(reduction)):
            return None
        is_listed = [set(indices_of(self.needs(side))) == {at.name for at in free_indices(side)} for side in sides]
        dense = [free_indices(side) for side, listed in zip(sides, is_listed, strict=True) if not listed]
        dense += [(index,) for index in (*indices, *reduction.indices)] + ([] if all(is_listed) else [indices])
        if not all(0 < self._volume(each) <= _LARGEST_DENSE >> 1 for each in dense):
            return None
        left, right = ((self.table(side, free_indices(side)), free_indices(side)) for side in sides)
        if left[0].fill is not None or right[0].fill is not None:
            return None
        return contracted(left, right, indices, reduction.type.element)

    def frames(
        self, needs: Needs, free: Sequence[Index], bound: Sequence[Index], seed: Points
    ) -> tuple[tuple[int, ...], Iterator[tuple[Frame, Array]]]:
        """Which of `free` are listed; and frames over all points, each with where its runs of equal ones start."""
        extents = {index.name: self.number(index.extent) for index in (*free, *bound)}
        listed = list(dict.fromkeys([*seed.columns, *indices_of(needs)]))
        swept = {name: extent for name, extent in extents.items() if name not in listed}
        while math.prod(swept.values()) > _CHUNK:
            listed.append(next(iter(swept)))
            del swept[listed[-1]]
        names = [index.name for index in free if index.name in listed]

        def frames() -> Iterator[tuple[Frame, Array]]:
            for batch in Lister(extents).extend(seed, needs, listed) if all(extents.values()) else ():
                order, starts = grouped([batch.columns[at] for at in names], [extents[at] for at in names], batch.count)
                batch, step = batch[order], _CHUNK // math.prod(swept.values())
                for first in range(0, batch.count, step):
                    low, high = np.searchsorted(starts, (first + 1, first + step))
                    yield Frame(batch[first : first + step], swept, batch.count), np.append(0, starts[low:high] - first)

        return tuple(place for place, index in enumerate(free) if index.name in listed), frames()

    def _mapped(self, expr: Expr, indices: tuple[Index, ...]) -> Table:
        needs, fill = self.needs(expr), None
        if not needs and (split := self._gaps((expr,), indices)):
            found, empty = split
            [outside] = found.fills
            if one := gaps.uniform(empty.table(outside, free_indices(outside)).densified().values):
                needs, fill = found.entries, one.value if one.present else None
        listed, frames = self.frames(needs, indices, (), ORIGIN)
        rows = _Rows(tuple(self.number(index.extent) for index in indices), listed)
        terms = 0.0
        for frame, _ in frames:
            values = self.values(expr, frame)
            terms = max(terms, values.terms)
            columns = [frame.points.columns[indices[at].name] for at in listed]
            rows.add(columns, [np.broadcast_to(part, frame.shape) for part in values[:3]])
        pattern, (value, error, present), _ = rows.merged(list(zero(expr.type.element)[:3]))
        values = Values(value, error if error.any() else EXACT, YES if present.all() else present, terms)
        return Table(rows.shape, listed, pattern, values, fill)

    def _tabulated(self, reduction: Reduction, free: tuple[Index, ...], seed: Points) -> Table:
        reducer, needs = Reducer(reduction.monoid, reduction.type.element), self._visit_needs(reduction)
        counts_zeros = not reducer.skips_zeros and reduction.condition == TRUE
        counts_absent = reduction.monoid is Monoid.PROD and not counts_zeros
        listed, frames = self.frames(needs, free, reduction.indices, seed)
        rows = _Rows(tuple(self.number(index.extent) for index in free), listed)
        for frame, starts in frames:
            body = self.values(reduction.body, frame)
            condition = self._filter(reduction.condition, frame)
            tally = reducer.terms(body, condition)
            if counts_zeros and isinstance(reduction.body, Const):
                tally[3] = YES
            elif counts_absent:
                tally[3] = condition.value & ~body.present
            axes = tuple(range(len(frame.shape)))[1 + len(free) - len(listed) :]
            columns = [frame.points.columns[free[at].name][starts] for at in listed]
            rows.add(columns, reducer.by_runs(reducer.along(tally, frame.shape, axes), starts))
        pattern, tally, starts = rows.merged(reducer.terms(zero(reducer.dtype), Values(YES)))
        tally, points = reducer.by_runs(tally, starts), self._volume(reduction.indices)
        if counts_zeros or counts_absent:
            tally = reducer.with_absent(tally, tally[3] > 0 if counts_absent else tally[3] < float(points))
        table = Table(rows.shape, listed, pattern, reducer.total(tally))
        if not reducer.skips_zeros:
            return replace(table, fill=zero(reducer.dtype).value if counts_zeros and points else reducer.identity)
        return _finished(reduction, table)


def _finished(total: Reduction, table: Table) -> Table:
    """A sum that nothing sparse restricts is present even where it has no term."""
    return table.present_everywhere() if is_everywhere(total) else table


class _Rows:
    """The rows of a table in the making, in any order."""

    def __init__(self, shape: tuple[int, ...], listed: tuple[int, ...]) -> None:
        self.shape, self._extents = shape, [shape[dimension] for dimension in listed]
        self._block = [extent for dimension, extent in enumerate(shape) if dimension not in listed]
        self._parts: list[list[Array]] = []
        self._bytes = 0

    def add(self, columns: list[Array], arrays: Tally) -> None:
        self._parts.append(columns + arrays)
        self._bytes += sum(array.nbytes for array in self._parts[-1])
        if len(self._parts) % 64 == 0:
            require_memory(3 * self._bytes, "the reference evaluator")

    def merged(self, example: Tally) -> tuple[Pattern, Tally, Array]:
        """The distinct points, the rows sorted by them, and where each one's rows start."""
        rank = len(self._extents)
        empty = [np.empty(0, np.int64)] * rank + [np.empty((0, *self._block), part.dtype) for part in example]
        whole = [np.concatenate(parts) for parts in zip(empty, *self._parts, strict=True)]
        self._parts.clear()
        order, starts = grouped(whole[:rank], self._extents, len(whole[-1]))
        pattern = Pattern([column[order][starts] for column in whole[:rank]], self._extents, len(starts))
        return pattern, [array[order] for array in whole[rank:]], starts


def _slopes(expr: Expr) -> dict[str, int] | None:
    """By how much `expr` changes with each index, if it only adds and subtracts indices, sizes and numbers."""
    match expr:
        case Index(name):
            return {name: 1}
        case Const() | Var():
            return {}
        case Binary(BinaryOp.ADD | BinaryOp.SUB as op, left, right):
            first, second, sign = _slopes(left), _slopes(right), 1 if op is BinaryOp.ADD else -1
            if first is not None and second is not None:
                return {name: first.get(name, 0) + sign * second.get(name, 0) for name in first | second}
    return None
