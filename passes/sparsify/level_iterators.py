"""Co-iteration: loops over the union of several sorted lists of coordinates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sparsec.ir.loop import CoIterate, Domain, Iterations, LevelWalk, Range, Search, coordinate_at
from sparsec.ir.scalar import ONE, TRUE, ZERO, Expr, equal, maximum, minimum, select
from sparsec.ir.tensor import Access, Index
from sparsec.ir.types import DType
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.levels import run_end
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.traversal import Walked


@dataclass(frozen=True)
class LevelIterator:
    """The sorted coordinates of a walk at the positions from `start` up to `stop`; without a walk, those numbers."""

    walk: LevelWalk | None
    start: Expr
    stop: Expr

    @staticmethod
    def opened(code: Builder, domain: Domain) -> LevelIterator:
        if isinstance(domain, Range):
            return LevelIterator(None, domain.start, domain.stop)
        return LevelIterator(domain, code.let("start", domain.start), code.let("stop", domain.stop))

    def coordinate(self, position: Expr, mask: Expr) -> Expr:
        return coordinate_at(self.walk.tensor, self.walk.depth, position, mask) if self.walk else position

    def run_end(self, code: Builder, coordinate: Expr, start: Expr) -> Expr:
        assert self.walk
        return run_end(code, self.walk.tensor.coordinates(self.walk.depth), start, self.stop, coordinate)

    def first_from(self, coordinate: Expr, start: Expr) -> Expr:
        """The first position from `start` on whose coordinate is not below this one."""
        if self.walk:
            return Search(self.walk.tensor.coordinates(self.walk.depth), start, self.stop, coordinate)
        return minimum(maximum(coordinate, start), self.stop)


@dataclass(frozen=True)
class Slot:
    """A number below `count` that grows with a loop's coordinate, perhaps with gaps. The host can evaluate `count`."""

    number: Expr
    count: Expr


def _domain(code: Builder, scope: Scope, iterator: Walked, index: Index) -> Domain:
    if isinstance(iterator, Access):
        return scope.cursor(iterator).children()
    return scope.range_of(code, iterator, index)


def co_iterate(
    code: Builder, scope: Scope, index: Index, iterators: Sequence[Walked], body: Callable[[Scope], None]
) -> None:
    """The union as one thread's loop, in the order of the coordinates."""
    names, inner = code.names, scope.nested()
    coordinate = inner.point[index] = names.var(index.name)
    walks = tuple(_domain(code, scope, iterator, index) for iterator in iterators)
    found, positions = tuple(names.var("found", DType.BOOL) for _ in walks), tuple(names.var("p") for _ in walks)
    repeats = (isinstance(iterator, Access) and scope.cursor(iterator).repeats for iterator in iterators)
    run_stops = tuple(names.var("stop") if does else None for does in repeats)
    for place in zip(iterators, positions, run_stops, found, strict=True):
        _enter(inner, *place)
    with code.nested() as statements:
        body(inner)
    code.add(CoIterate(coordinate, index.extent, walks, found, positions, run_stops, tuple(statements)))


def spread_union(
    code: Builder,
    scope: Scope,
    index: Index,
    iterators: Sequence[Walked],
    iterations: Iterations,
    body: Callable[[Scope, Slot], None],
) -> None:
    """The union as a loop that can run in parallel: take the lists end to end, and skip what came before."""
    lists = [LevelIterator.opened(code, _domain(code, scope, iterator, index)) for iterator in iterators]
    lengths = [each.stop - each.start for each in lists]
    with code.loop("entry", sum(lengths, ZERO), iterations, index.name) as entry:
        owners = []
        coordinate: Expr = ZERO
        before: Expr = ZERO
        for each, length in zip(lists, lengths, strict=True):
            position = code.let("p", each.start + entry - before)
            is_own = code.let("own", (position >= each.start) & (position < each.stop))
            owners.append((position, is_own))
            coordinate, before = select(is_own, each.coordinate(position, is_own), coordinate), before + length
        inner = scope.nested()
        coordinate = inner.point[index] = code.let(index.name, coordinate)
        is_first: Expr = TRUE
        slot, is_past = Slot(ZERO, ZERO), ~TRUE
        for iterator, each, (position, is_own) in zip(iterators, lists, owners, strict=True):
            start = code.let("p", each.first_from(coordinate, each.start))
            stop = code.let("stop", each.first_from(coordinate + 1, each.start))
            _enter(inner, iterator, start, stop, code.let("found", start < stop))
            is_first &= select(is_own, equal(position, start), is_past | equal(start, stop))
            is_past |= is_own
            slot = Slot(slot.number + (start - each.start), slot.count + (each.walk.total if each.walk else ONE))
        with code.when(is_first):
            body(inner, slot)


def _enter(scope: Scope, iterator: Walked, position: Expr, run_stop: Expr | None, found: Expr) -> None:
    if isinstance(iterator, Access):
        cursor = scope.cursor(iterator)
        scope.cursors[iterator] = cursor.entered(position, run_stop if cursor.repeats else None, found)
