"""Lists the points at which an expression may be present, by joining its sparse operands.

A list may hold too many points, since evaluation is exact at each, but never too few and none twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sparsec.diagnostics import Error
from sparsec.reference.patterns import Pattern
from sparsec.tensor import Array

BATCH = 1 << 20
_MOST_POINTS = 1 << 36


@dataclass(frozen=True)
class Points:
    """A column of coordinates for each of some indices."""

    columns: Mapping[str, Array]
    count: int

    def __getitem__(self, rows: Array | slice) -> Points:
        count = len(range(self.count)[rows]) if isinstance(rows, slice) else len(rows)
        return Points({name: column[rows] for name, column in self.columns.items()}, count)

    def kept(self, keep: Array) -> Points:
        return self if keep.all() else self[np.flatnonzero(np.broadcast_to(keep, self.count))]

    def joined(self, name: str, column: Array) -> Points:
        return Points({**self.columns, name: column}, self.count)


ORIGIN = Points({}, 1)


@dataclass(frozen=True)
class Listed:
    """The subscripts, each an index or a number, make a point of the pattern."""

    pattern: Pattern
    subscripts: tuple[str | int, ...]


@dataclass(frozen=True)
class Either:
    branches: tuple[Needs, ...]


@dataclass(frozen=True)
class Linear:
    """`gap` is zero. It changes with each of `indices`, and by the slope 1 or -1 with those that have one."""

    indices: tuple[str, ...]
    slopes: Mapping[str, int]
    gap: Callable[[Points], Array]


@dataclass(frozen=True)
class Deferred:
    """A need that is costly to work out, and so is used only if nothing else lists its indices."""

    indices: tuple[str, ...]
    resolve: Callable[[], Listed]


Need = Listed | Either | Linear | Deferred
Needs = tuple[Need, ...]
"""All of them must hold."""

NEVER: Needs = (Either(()),)


def either(*branches: Needs) -> Needs:
    possible = tuple(branch for branch in branches if branch != NEVER)
    if () in possible:
        return ()
    return possible[0] if len(possible) == 1 else (Either(possible),)


def indices_of(needs: Iterable[Need]) -> list[str]:
    names: list[str] = []
    for need in needs:
        match need:
            case Listed(_, subscripts):
                names += [subscript for subscript in subscripts if isinstance(subscript, str)]
            case Either(branches):
                names += [name for branch in branches for name in indices_of(branch)]
            case Linear(indices) | Deferred(indices):
                names += indices
    return list(dict.fromkeys(names))


def _repeated(points: Points, counts: Array) -> Iterator[tuple[Array, Array]]:
    """In batches, each row as often as its count says, and which of its copies each is."""
    stops = np.cumsum(np.broadcast_to(counts, points.count))
    starts = stops - counts
    for first in range(0, int(stops[-1]) if points.count else 0, BATCH):
        last = min(first + BATCH, int(stops[-1]))
        rows = np.arange(np.searchsorted(stops, first, side="right"), np.searchsorted(starts, last))
        rows = np.repeat(rows, np.minimum(stops[rows], last) - np.maximum(starts[rows], first))
        yield rows, np.arange(first, last) - starts[rows]


@dataclass(frozen=True)
class Lister:
    extents: Mapping[str, int]

    def extend(self, points: Points, needs: Sequence[Need], wanted: Sequence[str]) -> Iterator[Points]:
        """In batches, `points` with columns for the `wanted` indices too, among which are all that `needs` name."""
        if NEVER[0] in needs:
            return
        unmet = []
        for need in needs:
            if any(name not in points.columns for name in indices_of([need])):
                unmet.append(need)
            elif isinstance(need, Listed):
                points = points.kept(need.pattern.find(_known(need, points)[1])[1])
        missing = [name for name in wanted if name not in points.columns]
        if points.count and missing:
            for batch, used in self._step(points, unmet, missing):
                yield from self.extend(batch, [need for need in unmet if need is not used], wanted)
        elif points.count:
            yield points

    def _step(self, points: Points, needs: list[Need], missing: list[str]) -> Iterator[tuple[Points, Need | None]]:
        """Add at least one column by the cheapest means, and say which need that has met."""
        for equation in (need for need in needs if isinstance(need, Linear)):
            unknown, *more = (name for name in equation.indices if name not in points.columns)
            if not more and unknown in equation.slopes:
                yield self._solved(points, equation, unknown), equation
                return
        lists = [need for need in needs if isinstance(need, Listed)]
        unions = [need for need in needs if isinstance(need, Either)]
        deferred = [need for need in needs if isinstance(need, Deferred)]
        if lists:
            yield from _by_shortest(points, lists)
        elif unions:
            yield self._union(points, unions[0]), unions[0]
        elif deferred:
            listed = deferred[0].resolve()
            yield from ((batch, deferred[0]) for batch in self.extend(points, [listed], indices_of([listed])))
        else:
            yield from ((batch, None) for batch in self._swept(points, missing[0]))

    def _swept(self, points: Points, name: str) -> Iterator[Points]:
        if (count := points.count * self.extents[name]) > _MOST_POINTS:
            raise Error(f"the reference evaluator would have to visit {count:,} points: nothing sparse limits {name}")
        for rows, copies in _repeated(points, np.asarray(self.extents[name])):
            yield points[rows].joined(name, copies)

    def _solved(self, points: Points, equation: Linear, name: str) -> Points:
        gap = equation.gap(points.joined(name, np.zeros(points.count, np.int64)))
        column = np.broadcast_to(gap * -equation.slopes[name], points.count)
        return points.joined(name, column).kept((column >= 0) & (column < self.extents[name]))

    def _union(self, points: Points, union: Either) -> Points:
        names = list(dict.fromkeys([*points.columns, *indices_of([union])]))
        batches = [batch for branch in union.branches for batch in self.extend(points, branch, names)]
        columns = [np.concatenate([np.empty(0, np.int64), *(each.columns[name] for each in batches)]) for name in names]
        distinct = Pattern.distinct(columns, [self.extents[name] for name in names], len(columns[0]))
        return Points(dict(zip(names, distinct.columns, strict=True)), distinct.count)


def _known(need: Listed, points: Points) -> tuple[tuple[int, ...], list[Array]]:
    """The dimensions whose coordinates the points already settle, and those."""
    known = {
        dimension: np.asarray(subscript) if isinstance(subscript, int) else points.columns[subscript]
        for dimension, subscript in enumerate(need.subscripts)
        if isinstance(subscript, int) or subscript in points.columns
    }
    return tuple(known), list(known.values())


def _by_shortest(points: Points, needs: list[Listed]) -> Iterator[tuple[Points, Need]]:
    """Each point follows whichever operand offers it the fewest entries, so that one long row does not set the cost."""
    runs = [
        [np.broadcast_to(part, points.count) for part in need.pattern.runs(*_known(need, points))] for need in needs
    ]
    choices = np.argmin([lengths for _, lengths in runs], axis=0)
    for choice, (need, (starts, lengths)) in enumerate(zip(needs, runs, strict=True)):
        dimensions, _ = _known(need, points)
        for rows, copies in _repeated(points, np.where(choices == choice, lengths, 0)):
            batch, keep = points[rows], np.ones((), bool)
            for dimension, column in enumerate(need.pattern.at(dimensions, starts[rows] + copies)):
                name = str(need.subscripts[dimension])
                if dimension not in dimensions and name in batch.columns:
                    keep = keep & (batch.columns[name] == column)
                elif dimension not in dimensions:
                    batch = batch.joined(name, column)
            yield batch.kept(keep), need
