"""Loop nests over the points of a region: the loops, the searches between them, and the tests that prune them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from sparsec.ir.encodings import BlockOf, Diagonal
from sparsec.ir.formats import Dense
from sparsec.ir.loop import Iterations, LevelWalk, Search
from sparsec.ir.node import Tree, find, walk
from sparsec.ir.presence import Equation
from sparsec.ir.scalar import FALSE, ONE, TRUE, ZERO, Const, Expr, ceil_div, equal, minimum, unequal
from sparsec.ir.subscripts import Placement
from sparsec.ir.support import EVERYWHERE, Inequality, Support, leaves, sparse_patterns
from sparsec.ir.tensor import Access, Index, Reduction, Stored, Where, ZeroFilled
from sparsec.passes.analysis.nests import strictest
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.intersections import walk_shortest, with_probes
from sparsec.passes.sparsify.level_iterators import Slot, co_iterate, spread_union
from sparsec.passes.sparsify.levels import Cursor, run_end
from sparsec.passes.sparsify.rivals import along, rivals
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.spans import Breadth, IndexSpan
from sparsec.passes.sparsify.traversal import (
    DenseLoop,
    Intersection,
    Traversal,
    Union,
    Walked,
    can_merge,
    depth,
    is_known,
    listed_together,
    traversal,
    walked_depths,
)

Visit = Callable[[Scope], None]


def placed(tree: Tree) -> list[Equation]:
    return [Equation(each.left, each.right) for each in find(tree, Placement) if each.is_certain]


@dataclass
class Nest:
    """Visits each point at which `region` may hold, once, with every pattern's cursor moved as far as it can go.

    Points come in the order of their coordinates, except in an outermost union that may run in parallel.
    `hoist` is called before each loop.
    `fetch` may load a pattern's values at a slot before it is known to be an entry, so that the load need not wait.
    If the body does nothing where that value is zero, as it is in padding, `fetch` returns the test for that.
    """

    code: Builder
    region: Support
    patterns: Sequence[Access]
    iterations: Mapping[Index, Iterations]
    hoist: Visit = lambda _: None
    fetch: Callable[[Scope, Access, Cursor], Expr | None] = lambda *_: None
    certain: Collection[Equation] = ()
    """Each gives its left side, an index, a value that is in range."""
    trims_lists: bool = False
    """Whether inner loops walk only the part of a list that comparisons of indices leave."""
    may_revisit: bool = False
    """Whether a visit undoes an earlier one to its point, as a store does."""
    revisits: bool = False
    skips_points: bool = False
    """Whether the loops written so far leave any point out."""
    slots: list[Slot] = field(default_factory=list)
    """The slot of each loop written so far that no other encloses."""

    def locate(self, scope: Scope) -> None:
        """Take each operand down the levels that the scope's point decides."""
        for access in sorted(self.patterns, key=lambda each: len(sparse_patterns(each))):  # Subscripts come first.
            scope.cursors[access] = self._advanced(scope, access, scope.cursor(access), depth(access, scope.point))

    def visit(self, scope: Scope, indices: Sequence[Index], body: Visit) -> None:
        self.locate(scope)
        # With no loop left to spare, an inequality is best left to the body, which can do without a branch.
        untested = () if indices else [leaf for leaf in leaves(self.region) if isinstance(leaf, Inequality)]
        may_hold = scope.may_hold(self.region, untested=untested)
        self.skips_points |= may_hold != TRUE
        with self.code.when(may_hold):
            inner = scope.assuming(self.region)
            if indices:
                self.hoist(inner)
                self._loops(inner, indices, body)
            else:
                body(inner)

    def _advanced(self, scope: Scope, access: Access, cursor: Cursor, to_depth: int) -> Cursor:
        needed = {each for level in access.tensor.encoding.levels[cursor.depth : to_depth] for each in level.dimensions}
        point = [self._subscript(scope, at) if each in needed else at for each, at in enumerate(access.subscripts)]
        while cursor.depth < to_depth:
            cursor = cursor.located(self.code, cursor.level.coordinate(point))
        return cursor

    def _subscript(self, scope: Scope, subscript: Expr) -> Expr:
        if not any(isinstance(node, Reduction | Where | Stored | ZeroFilled) for node in walk(subscript)):
            return scope.at_point(subscript)
        from sparsec.passes.sparsify.emitter import Emitter

        return Emitter(self.code, find(subscript, Index)).value(subscript, scope)

    def _loops(self, scope: Scope, indices: Sequence[Index], body: Visit) -> None:
        """A loop over the first index, or several of which the lists' lengths choose one."""
        index, bound = indices[0], scope.point
        chosen = traversal(index, self.region, bound, self.trims_lists and bool(bound))
        if len(sides := rivals(chosen, index, self.region, bound, is_last=len(indices) == 1)) < 2:
            self._loop(scope, indices, body, chosen)
            return
        is_innermost = all(is_known(access, (*bound, index)) for access in self.patterns)
        walk_shortest(
            self.code, scope, sides, is_innermost, lambda at, side: self._loop(at, indices, body, along(side, chosen))
        )

    def _loop(self, scope: Scope, indices: Sequence[Index], body: Visit, chosen: Traversal) -> None:
        index = indices[0]

        def enter(inner: Scope, slot: Slot | None = None) -> None:
            if slot and not scope.point:
                self.slots.append(slot)
            self.visit(inner, [other for other in indices if other not in inner.point], body)

        if len(indices) == 1:
            scope = with_probes(self.code, scope, index, chosen, self.patterns)
        self.skips_points |= not isinstance(chosen, DenseLoop)
        match chosen:
            case DenseLoop() if len(indices) == 1 and (lists := self._worth_revisiting(scope, index)):
                without, self.revisits = scope.nested(), True
                without.cursors |= {each: scope.cursor(each).entered(ZERO, None, FALSE) for each in lists}
                self._dense_loop(without, index, enter)
                self._union(scope, index, lists, enter)
            case DenseLoop(otherwise):
                merged = [leaf for it in otherwise for leaf in (it.constraints if isinstance(it, IndexSpan) else (it,))]
                needs_all = scope.may_hold(self.region, failing=merged) if otherwise else TRUE
                with self.code.when(needs_all):
                    self._dense_loop(scope, index, enter)
                if needs_all != TRUE:
                    self.skips_points = True
                    with self.code.otherwise():
                        self._union(scope, index, otherwise, enter)
            case Union(iterators):
                self._union(scope, index, iterators, enter)
            case Intersection(IndexSpan() as span):
                self._span_loop(scope, index, span, enter)
            case Intersection(Access() as driver, within):
                self._intersection(scope, indices, driver, enter, within)

    def _worth_revisiting(self, scope: Scope, index: Index) -> list[Access]:
        """Lists that a dense loop can take for empty, and need not search, if a second loop goes over their entries."""
        if not self.may_revisit or not scope.point or self.region != EVERYWHERE:
            return []
        lists = [each for each in self.patterns if not is_known(each, scope.point)]
        is_last = all(can_merge(each, index, scope.point) and not scope.cursor(each).repeats for each in lists)
        return lists if is_last else []

    def _dense_loop(self, scope: Scope, index: Index, enter: Callable[[Scope, Slot], None]) -> None:
        with self.code.loop(index.name, index.extent, self.iterations[index], index.name) as coordinate:
            inner = scope.nested()
            inner.point[index] = coordinate
            enter(inner, Slot(coordinate, index.extent))

    def _span_loop(self, scope: Scope, index: Index, span: IndexSpan, enter: Callable[[Scope, Slot], None]) -> None:
        code, iterations = self.code, self.iterations[index]
        if span.lowest and Equation(index, span.lowest) in self.certain and span.breadth is Breadth.POINT:
            enter(scope.within(span, index, code.let(index.name, scope.at_point(span.lowest))), Slot(ZERO, ONE))
            return
        numbers = scope.range_of(code, span, index)
        if span.breadth is Breadth.POINT:
            with code.when(numbers.start < numbers.stop):
                enter(scope.within(span, index, numbers.start), Slot(ZERO, ONE))
        elif scope.point and numbers.step == ONE:
            with code.loop(index.name, numbers, iterations, index.name) as coordinate:
                enter(scope.within(span, index, coordinate), Slot(coordinate, index.extent))
        else:  # Schedulers share and vectorise loops that count up.
            count = ceil_div(numbers.stop - numbers.start, numbers.step)
            with code.loop("turn", count, iterations, index.name) as turn:
                number = code.let(index.name, numbers.start + turn * numbers.step)
                enter(scope.within(span, index, number), Slot(turn, span.width(index)))

    def _union(self, scope: Scope, index: Index, iterators: Sequence[Walked], enter: Callable[..., None]) -> None:
        if iterators and (scope.point or self.iterations[index] is Iterations.SEQUENTIAL):
            co_iterate(self.code, scope, index, iterators, enter)
        elif iterators:
            spread_union(self.code, scope, index, iterators, self.iterations[index], enter)

    def _intersection(
        self,
        scope: Scope,
        indices: Sequence[Index],
        driver: Access,
        enter: Callable[[Scope, Slot], None],
        within: IndexSpan | None = None,
    ) -> None:
        index, cursor = indices[0], scope.cursor(driver)
        part = self._part_within(scope, cursor, within, index) if within else None
        together = indices[: listed_together(driver, indices, scope.point)]
        if len(together) > 1:
            self._walk_list(scope, together, driver, enter, part)
            return

        def bind(below: Cursor, coordinate: Expr, slot: Slot, in_range: Expr) -> None:
            inner = scope.within(within, index, coordinate) if within and within.stride == ONE else scope.nested()
            inner.point[index], inner.cursors[driver] = coordinate, below
            levels = driver.tensor.encoding.levels
            is_direct = all(isinstance(level.format, Dense) for level in levels[below.depth :])
            if in_range != TRUE and is_direct and below.depth + depth(driver, scope.point, below.depth) == len(levels):
                in_range = self.fetch(inner, driver, self._advanced(scope, driver, below, len(levels))) or in_range
            with self.code.when(in_range):
                enter(inner, slot)

        def at_coordinate(below: Cursor, stored: Expr, is_entry: Expr) -> None:
            slot = Slot(below.position, cursor.total)
            match cursor.level.axis:
                case Diagonal(_, base):
                    coordinate = self.code.let(index.name, stored + self._subscript(scope, driver.subscripts[base]))
                    may_stray = driver.tensor.encoding.is_padded or below.depth < len(driver.tensor.encoding.levels)
                    in_range = (coordinate >= 0) & (coordinate < index.extent) if may_stray else TRUE
                    bind(below, coordinate, slot, is_entry & in_range)
                case BlockOf(_, size):
                    with self.code.when(is_entry):
                        self._walk_block(scope, index, driver, below, stored * size, size, bind)
                case _:
                    is_made_up = driver.tensor.encoding.pads(cursor.depth)
                    bind(below, stored, slot, stored < index.extent if is_made_up else is_entry)

        self._walk_level(cursor, index, cursor.level.extent(driver.tensor.shape), at_coordinate, part)

    def _part_within(self, scope: Scope, cursor: Cursor, span: IndexSpan, index: Index) -> LevelWalk:
        """The positions of a sorted list whose coordinates lie between the span's ends."""
        code, children, ends = self.code, cursor.children(), scope.range_of(self.code, span, index)
        start, stop = code.let("start", children.start), code.let("stop", children.stop)
        if span.lowest:
            start = code.let("start", Search(cursor.coordinates, start, stop, ends.start))
        if span.highest:
            stop = code.let("stop", Search(cursor.coordinates, start, stop, ends.stop))
        return children.within(start, stop)

    def _walk_level(
        self,
        cursor: Cursor,
        index: Index,
        extent: Expr,
        body: Callable[[Cursor, Expr, Expr], None],
        part: LevelWalk | None = None,
    ) -> None:
        """One loop over a level's distinct coordinates under `cursor`; a dense level's stop at `extent`.

        `body` gets the cursor, the coordinate, and whether that is a real one.
        """
        code, iterations = self.code, self.iterations[index]
        if isinstance(cursor.level.format, Dense):
            with code.loop(index.name, extent, iterations, index.name) as place:
                body(cursor.entered_dense(place), place, TRUE)
            return
        children = part or cursor.children()
        with code.loop("p", children, iterations, index.name) as position:
            coordinate = code.let(index.name, cursor.coordinate_at(position))
            if not cursor.repeats:
                body(cursor.entered(position), coordinate, cursor.is_entry(coordinate))
                return
            follows = position > children.start
            with code.when(~follows | unequal(cursor.coordinate_at(position - 1, follows), coordinate)):
                run_stop = code.let("stop", run_end(code, cursor.coordinates, position, children.stop, coordinate))
                body(cursor.entered(position, run_stop), coordinate, TRUE)

    def _walk_block(
        self,
        scope: Scope,
        index: Index,
        driver: Access,
        block: Cursor,
        start: Expr,
        size: int,
        bind: Callable[[Cursor, Expr, Slot, Expr], None],
    ) -> None:
        """The coordinates in one block: from their own level if it can be reached, and else all of them."""
        code, start = self.code, self.code.let("start", start)
        is_whole = equal(index.extent % size, 0) == TRUE
        width = Const(size) if is_whole else minimum(index.extent - start, size)
        slots = driver.tensor.count(block.depth - 1) * size

        def at_place(below: Cursor, place: Expr, in_range: Expr = TRUE) -> None:
            bind(below, code.let(index.name, start + place), Slot(block.position * size + place, slots), in_range)

        _, *within = walked_depths(driver, index, scope.point)
        if not within:
            with code.loop(index.name, width, self.iterations[index], index.name) as place:
                at_place(block, place)
            return
        cursor = self._advanced(scope, driver, block, within[0])
        is_dense = isinstance(cursor.level.format, Dense)

        def at_coordinate(below: Cursor, place: Expr, is_entry: Expr) -> None:
            at_place(below, place, is_entry if is_dense or is_whole else is_entry & (place < width))

        self._walk_level(cursor, index, width, at_coordinate)

    def _walk_list(
        self,
        scope: Scope,
        indices: Sequence[Index],
        driver: Access,
        enter: Callable[[Scope, Slot], None],
        part: LevelWalk | None,
    ) -> None:
        """One loop over a `coo` list, which has a coordinate for each of `indices` at every position."""
        cursor, inner = scope.cursor(driver), scope.nested()
        iterations = strictest(*(self.iterations[index] for index in indices))
        with self.code.loop("p", part or cursor.children(), iterations, indices[0].name) as position:
            slot = Slot(position, cursor.total)
            for index in indices:
                inner.point[index] = self.code.let(index.name, cursor.coordinate_at(position))
                cursor = cursor.entered(position)
            inner.cursors[driver] = cursor
            enter(inner, slot)
