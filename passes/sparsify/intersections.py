"""Walking the shortest side of an intersection, which bounds the cost where a few rows hold most entries.

The other sides are searched. On a CPU, a row that many intersections in turn take part in is indexed instead. A
lookup in it is so much cheaper than a search that it is walked only if it is by far the shortest. Any other row that
an innermost loop looks in is probed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from sparsec.ir.loop import Lookup, Probe
from sparsec.ir.scalar import ZERO, Expr, minimum, select
from sparsec.ir.tensor import Access, Index
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.rivals import Side, parents_of
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.traversal import DenseLoop, Intersection, Traversal, can_merge

_MOST_COPIES = 24
"""Of a nest's body. That lets each loop choose in a count of cliques of five."""
_LOOKUPS_A_SEARCH = 32
_BITS_AN_ENTRY, _FREE_BITS = 64, 1 << 16
"""An index has a bit for each coordinate, so it is for levels that are not too sparse."""


def walk_shortest(
    code: Builder, scope: Scope, sides: Sequence[Side], is_innermost: bool, walk: Callable[[Scope, Side], None]
) -> None:
    """`walk` writes a loop over one side."""
    sides, scope = sides[: max(_MOST_COPIES // scope.copies, 1)], scope.nested()
    scope.copies *= len(sides)
    lengths = {side: sum((_length(scope, access) for access in side), ZERO) for side in sides}
    reused = next((side for side in sides if len(side) == 1 and _is_reused(scope, side[0])), None)
    if reused and is_innermost and len(sides) > 1 and code.names.target.costs.indexes_rows:
        cursor = scope.cursor(reused[0])
        extent = cursor.level.extent(cursor.tensor.shape)
        bits = select(extent <= minimum(cursor.total * _BITS_AN_ENTRY + _FREE_BITS, 1 << 32), extent, 0)
        # Named here, the ends are never read before the tests that make them safe to read.
        start, stop = code.let("start", cursor.children().start), code.let("stop", cursor.children().stop)
        scope.cursors[reused[0]] = replace(cursor, lookup=Lookup(cursor.coordinates, start, stop, ZERO, bits))
        lengths[reused] *= select(bits > 0, _LOOKUPS_A_SEARCH, 1)

    def choose(first: Side, *others: Side) -> None:
        if not others:
            walk(scope, first)
            return
        with code.when(lengths[first] <= reduce(minimum, (lengths[other] for other in others))):
            walk(scope, first)
        with code.otherwise():
            choose(*others)

    choose(*sides)


def with_probes(code: Builder, scope: Scope, index: Index, chosen: Traversal, patterns: Sequence[Access]) -> Scope:
    """The scope for a nest's innermost loop, in which a CPU probes the lists that it does not walk."""
    if not code.names.target.costs.indexes_rows or isinstance(chosen, DenseLoop):
        return scope
    walked, scope = (chosen.driver,) if isinstance(chosen, Intersection) else chosen.iterators, scope.nested()
    if not all(isinstance(each, Access) and can_merge(each, index, scope.point) for each in walked):
        return scope
    for access in patterns:
        cursor = scope.cursor(access)
        if access not in walked and can_merge(access, index, scope.point) and not cursor.repeats and not cursor.lookup:
            start, stop = code.let("start", cursor.children().start), code.let("stop", cursor.children().stop)
            scope.cursors[access] = replace(cursor, lookup=Probe(cursor.coordinates, start, stop, ZERO, ZERO))
    return scope


def _length(scope: Scope, access: Access) -> Expr:
    children = scope.cursor(access).children()
    return children.stop - children.start


def _is_reused(scope: Scope, access: Access) -> bool:
    """Whether only the outermost loops pick its list, so that it never comes back once they have moved on."""
    parents, loops = parents_of(access, scope.point), list(scope.point)
    return len(parents) < len(loops) and parents == set(loops[: len(parents)]) and not scope.cursor(access).repeats
