"""Sparsification's emitter, for statements that run once a turn and read what other turns write."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sparsec.ir.formats import Compressed, Dense
from sparsec.ir.loop import Iterations, LevelWalk, Load, Search, load_index
from sparsec.ir.node import find
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Const, Expr, cast, equal
from sparsec.ir.subscripts import has_room
from sparsec.ir.support import EVERYWHERE, Support
from sparsec.ir.tensor import Access, Index, Reduction
from sparsec.ir.types import INDEX
from sparsec.passes.analysis.liveness import reads
from sparsec.passes.analysis.regions import narrowest_terms
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.levels import Cursor, dense_position
from sparsec.passes.sparsify.nest import Nest
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.spans import IndexSpan
from sparsec.passes.sweeps.operands import Operands
from sparsec.passes.sweeps.sweep import InRow
from sparsec.passes.sweeps.writes import distance

TURN = Index("turn.for", Const(INDEX.highest))
"""Bound in each turn, so that no loop there is taken for a kernel's outermost."""


@dataclass
class TurnScope(Scope):
    """Scalars and counters are among its `values`."""

    def cursor(self, access: Access) -> Cursor:
        return self.cursors.get(access) or Cursor(access.tensor, present=has_room(access))

    def element(self, access: Access, subscript_at: Callable[[Expr], Expr]) -> Expr:
        if not access.tensor.is_sparse or not access.tensor.stores_values:
            return super().element(access, subscript_at)
        return Load(access.tensor.values, position_of(access, self, subscript_at), self.cursor(access.pattern).present)


def position_of(access: Access, scope: Scope, subscript_at: Callable[[Expr], Expr]) -> Expr:
    """Where the tensor keeps that element's value."""
    if not access.tensor.is_sparse:
        return dense_position(access.tensor, tuple(map(subscript_at, access.subscripts)))
    cursor = scope.cursor(access.pattern)
    if access.like:
        return load_index(access.like.values, cursor.position, cursor.present)
    tensor, (first, *_) = access.tensor, access.tensor.encoding.levels
    if not isinstance(first.format, Dense) or not tensor.encoding.is_permutation:
        return cursor.position
    row = access.subscripts[first.dimensions[0]]
    return InRow(cursor.position, scope.point[row], tensor.count(0)) if row in scope.point else cursor.position


@dataclass
class TurnNest(Nest):
    """Finds the diagonal of a row, and the parts on either side of it, without a search."""

    operands: Operands = field(kw_only=True)

    def _diagonal(self, cursor: Cursor) -> tuple[Expr, Expr] | None:
        """Under a row of a matrix: the first position that is not left of the diagonal, and whether it is on it."""
        formats = [level.format for level in cursor.tensor.encoding.levels]
        if formats != [Dense(), Compressed()] or cursor.depth != 1 or cursor.present != TRUE:
            return None
        place = self.code.let("p", load_index(self.operands.diagonal(cursor.tensor), cursor.position))
        is_in_row = place < cursor.children().stop
        return place, self.code.let("found", is_in_row & equal(cursor.coordinate_at(place, is_in_row), cursor.position))

    def _advanced(self, scope: Scope, access: Access, cursor: Cursor, to_depth: int) -> Cursor:
        if cursor.depth < to_depth == 2 == len(access.subscripts) and len(set(access.subscripts)) == 1:
            cursor = super()._advanced(scope, access, cursor, 1)
            if found := self._diagonal(cursor):
                return cursor.entered(found[0], None, found[1])
        return super()._advanced(scope, access, cursor, to_depth)

    def _part_within(self, scope: Scope, cursor: Cursor, span: IndexSpan, index: Index) -> LevelWalk:
        ends = scope.range_of(self.code, span, index)
        first = (scope.at_point(span.lowest), ends.start) if span.lowest else None
        return self.between(cursor, first, (scope.at_point(span.highest) + 1, ends.stop) if span.highest else None)

    def between(self, cursor: Cursor, *ends: tuple[Expr, Expr] | None) -> LevelWalk:
        """The positions whose coordinates are from the first end up to the second.

        Each is given as it was worked out, and as a number that is safe to search for.
        """
        children = cursor.children()
        start, stop = self.code.let("start", children.start), self.code.let("stop", children.stop)

        def position(end: Expr, key: Expr) -> Expr:
            beyond = distance(end, cursor.position)
            if beyond in (0, 1) and (found := self._diagonal(cursor)):
                return found[0] + cast(found[1], INDEX) if beyond else found[0]
            return Search(cursor.coordinates, start, stop, key)

        start = self.code.let("start", position(*ends[0])) if ends[0] else start
        stop = self.code.let("stop", position(*ends[1])) if ends[1] else stop
        return children.within(start, stop)


@dataclass(frozen=True)
class TurnEmitter(Emitter):
    operands: Operands

    def nest(
        self, region: Support, uses: Sequence[Expr], iterations: Mapping[Index, Iterations], condition: Expr = TRUE
    ) -> TurnNest:
        # A subscript may read a sparse operand, whose cursor must have moved first.
        patterns = [each for use in uses for each in reversed(find(use, Access)) if each.tensor.is_sparse]
        plain = super().nest(region, uses, iterations, condition)
        plain = replace(plain, patterns=list(dict.fromkeys(each.pattern for each in patterns)), trims_lists=True)
        return TurnNest(**vars(plain), operands=self.operands)

    def located(self, scope: Scope, *uses: Expr) -> Scope:
        """With the cursors moved as far as the bound indices take them."""
        found: list[Scope] = []
        self.nest(EVERYWHERE, uses, {}).visit(scope.nested(), (), found.append)
        return found[0]

    def visited(self, reduction: Reduction) -> Support:
        return narrowest_terms(reduction)

    def contribute(
        self,
        reduction: Reduction,
        scope: Scope,
        add: Callable[[Expr], None],
        note: Callable[[Expr, Scope], None] = lambda *_: None,
    ) -> None:
        """A term that does not count is not loaded, or the turn would seem to depend on the one that writes it."""
        condition = reduction.condition
        is_usual = isinstance(condition, Binary) and condition.op is BinaryOp.NE
        if is_usual or not reads(reduction.body) & self.operands.changing:
            super().contribute(reduction, scope, add, note)
            return
        with self.code.when(self.value(condition, scope)):
            add(self.value(reduction.body, inner := scope.nested()))
            note(TRUE, inner)
