"""How one loop finds its index's coordinates, given the indices of the loops around it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sparsec.ir.encodings import BlockOf, Diagonal, Level, Whole, WithinBlock
from sparsec.ir.formats import Dense, Segmented, Singleton
from sparsec.ir.scalar import Expr
from sparsec.ir.support import AllOf, AnyOf, Constraint, Somewhere, Support, leaves
from sparsec.ir.tensor import Access, Index, free_indices
from sparsec.passes.analysis.nests import is_on_host
from sparsec.passes.sparsify.lattice import Iterator, Point, lattice
from sparsec.passes.sparsify.spans import Breadth, IndexSpan, span_of

Bound = Collection[Index]
Walked = Access | IndexSpan


@dataclass(frozen=True)
class DenseLoop:
    """Every coordinate. If what makes it so is absent from an outer loop's point, the union of `otherwise` will do."""

    otherwise: tuple[Walked, ...] = ()


@dataclass(frozen=True)
class Intersection:
    """Walk one iterator and search in the others. Of a sorted list, only the part `within` a span is walked."""

    driver: Walked
    within: IndexSpan | None = None


@dataclass(frozen=True)
class Union:
    """Co-iterate all of these."""

    iterators: tuple[Walked, ...]


Traversal = DenseLoop | Intersection | Union


def traversal(index: Index, region: Support, bound: Bound, trims_lists: bool = False) -> Traversal:
    """If it `trims_lists`, a span's ends are searched for even in a list that is walked once."""
    drivers = lattice(region, lambda leaf: can_drive(leaf, index, bound)).drivers
    span, listed = _span_among(drivers, index, bound), [each for each in drivers if isinstance(each, Access)]
    if span and (span.breadth is Breadth.POINT or (span.breadth is Breadth.WINDOW and not listed)):
        return Intersection(span)
    if listed:
        first = max(listed, key=lambda access: depth(access, bound))  # Deeper segments are shorter.
        if not can_merge(first, index, bound):
            return Intersection(first)
        within = span if span and (trims_lists or _is_worth_searching(span, first, region, bound)) else None
        return Intersection(first, within)
    union = lattice(region, lambda leaf: can_merge(leaf, index, bound)).mapped(lambda at: _shortest(at, index, bound))
    cover = () if union.is_full else tuple(each for each in union.cover if isinstance(each, Walked))
    # Beside something short, a wedge is likely a corner. Wedges alone leave too little out to pay for a merge.
    is_wide = bool(cover) and all(isinstance(each, IndexSpan) and each.breadth is Breadth.WEDGE for each in cover)
    if not union.is_full and cover != (span,) and not is_wide:
        return Union(cover)
    if span and (bound or _suits_outermost_loop(span, index, region)):
        return Intersection(span)
    return DenseLoop(tuple(dict.fromkeys(_all_that_merge(region, index, bound))))


def _span_among(iterators: Iterable[Iterator | Support], index: Index, bound: Bound) -> IndexSpan | None:
    return span_of((each for each in iterators if isinstance(each, Constraint)), index, bound)


def _shortest(point: Point, index: Index, bound: Bound) -> Point:
    """What is worth merging of a lattice point's iterators, with its constraints taken together."""
    span, listed = _span_among(point, index, bound), tuple(each for each in point if isinstance(each, Access))
    if span and span.breadth <= Breadth.WINDOW:
        return span, *listed
    return (span,) if span and not listed else listed


def _all_that_merge(region: Support, index: Index, bound: Bound) -> list[Walked]:
    if isinstance(region, Somewhere):
        return _all_that_merge(region.part, index, bound)
    if isinstance(region, AnyOf):
        return [found for part in region.parts for found in _all_that_merge(part, index, bound)]
    parts = region.parts if isinstance(region, AllOf) else (region,)
    merging = [part for part in parts if isinstance(part, Access | Constraint) and can_merge(part, index, bound)]
    span, nested = _span_among(merging, index, bound), (part for part in parts if isinstance(part, AnyOf | Somewhere))
    found: list[Walked] = [*(part for part in merging if isinstance(part, Access)), *((span,) if span else ())]
    return found + [each for part in nested for each in _all_that_merge(part, index, bound)]


def _is_worth_searching(span: IndexSpan, driver: Access, region: Support, bound: Bound) -> bool:
    """A list that is walked once costs its entries anyway, and whole rows are easier to share among threads."""
    operands = (leaf for leaf in leaves(region) if isinstance(leaf, Access))
    repeating = {index for each in (*operands, *span.parts) for index in free_indices(each) if index in bound}
    return not repeating <= set(free_indices(driver))


def _suits_outermost_loop(span: IndexSpan, index: Index, region: Support) -> bool:
    """Threads can share it only if the executor knows its length, and by entries only if it has all rows."""
    has_rows = any(isinstance(leaf, Access) and index in free_indices(leaf) for leaf in leaves(region))
    return not has_rows and all(is_on_host(part, ()) for part in span.parts)


def is_known(expr: Expr, bound: Bound) -> bool:
    return all(index in bound for index in free_indices(expr))


def _is_level_known(access: Access, level: Level, bound: Bound) -> bool:
    return all(is_known(access.subscripts[dimension], bound) for dimension in level.dimensions)


def depth(access: Access, bound: Bound, first: int = 0) -> int:
    """How many levels in a row, from `first` on, the bound indices determine."""
    levels = access.tensor.encoding.levels[first:]
    return next((d for d, level in enumerate(levels) if not _is_level_known(access, level, bound)), len(levels))


def walked_depths(access: Access, index: Index, bound: Bound) -> tuple[int, ...]:
    """The levels that list `index`'s coordinates in order: one level, or its blocks and then the places in them."""
    levels, first = access.tensor.encoding.levels, depth(access, bound)
    if first == len(levels) or access.subscripts[levels[first].axis.dimension] != index:
        return ()
    match levels[first].axis:
        case Whole():
            return (first,)
        case Diagonal(_, base) if is_known(access.subscripts[base], bound):
            return (first,)
        case BlockOf(dimension, size):
            unknown = [d for d in range(first + 1, len(levels)) if not _is_level_known(access, levels[d], bound)]
            return (first, unknown[0]) if levels[unknown[0]].axis == WithinBlock(dimension, size) else (first,)
    return ()


def can_drive(leaf: Access | Constraint, index: Index, bound: Bound) -> bool:
    if not isinstance(leaf, Access):
        return span_of([leaf], index, bound) is not None
    levels = leaf.tensor.encoding.levels
    return any(not isinstance(levels[walked].format, Dense) for walked in walked_depths(leaf, index, bound))


def can_merge(leaf: Access | Constraint, index: Index, bound: Bound) -> bool:
    """Whether the coordinates lie in one sorted stretch of memory, with no padding."""
    if not isinstance(leaf, Access):  # The executor must know how long an outermost union can be.
        return (span := span_of([leaf], index, bound)) is not None and (bool(bound) or span.breadth is Breadth.POINT)
    if not can_drive(leaf, index, bound):
        return False
    encoding, first = leaf.tensor.encoding, depth(leaf, bound)
    level = encoding.levels[first]
    is_list = isinstance(level.format, Segmented | Singleton) and not encoding.pads(first)
    return is_list and isinstance(level.axis, Whole)


def listed_together(access: Access, indices: Sequence[Index], bound: Bound) -> int:
    """How many of the next `indices` one loop over `access` binds: all those of a `coo` list, if they come in turn."""
    encoding, first = access.tensor.encoding, depth(access, bound)
    last = next(d for d in range(first, len(encoding.levels)) if not encoding.repeats(d))
    axes = [level.axis for level in encoding.levels[first : last + 1]]
    listed = [access.subscripts[axis.dimension] for axis in axes if isinstance(axis, Whole)]
    return len(axes) if len(listed) == len(axes) and listed == list(indices[: len(axes)]) else 1
