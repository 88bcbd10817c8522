"""A rough count of a statement's work, for comparing loop orders before any size or entry is known."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from sparsec.ir.encodings import Diagonal
from sparsec.ir.formats import Dense
from sparsec.ir.node import find
from sparsec.ir.scalar import Const, Expr, factors_of
from sparsec.ir.support import Support, sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, free_indices
from sparsec.passes.analysis.layouts import accesses_of, is_affordable, storage_order
from sparsec.passes.analysis.regions import constrained_indices
from sparsec.passes.sparsify.loop_tree import PlannedLoop, loop_tree
from sparsec.passes.sparsify.rivals import Side, parents_of, rivals
from sparsec.passes.sparsify.single_terms import renamed_indices
from sparsec.passes.sparsify.spans import IndexSpan
from sparsec.passes.sparsify.traversal import Bound, DenseLoop, Intersection, Union, Walked, depth

# What an index is taken to run over: features, the side of a sparse matrix, and one that is stored in no dense level.
_FEATURES, _SIDE, _HYPERSPARSE_SIDE = 128, 1 << 20, 1 << 30
_ENTRIES_A_ROW = 16
_ENTRIES_A_REVISITED_ROW = 1024
"""A row that is reached through entries is a hub's as often as the hub has entries, so on average it is long."""

# In units of one multiply-add in an inner loop.
SEARCH, SCATTER, WORKSPACE, SORT, CONVERT = 4, 3, 3, 30, 40

OUT_OF_ORDER = 1.3
"""What it adds to write a dense result against the order of its storage."""

LONE_GATHERS = 3
"""What it adds to gather single elements, where another order would gather whole lines."""


@dataclass(frozen=True)
class Work:
    cost: float
    points: float
    """How often the innermost body runs."""


@dataclass(frozen=True)
class CostModel:
    statement: Assign

    @cached_property
    def _sparse(self) -> set[Index]:
        return {index for a in accesses_of(self.statement) if a.tensor.is_sparse for index in free_indices(a)}

    @cached_property
    def _extents(self) -> dict[Index, float]:
        sparse = self._sparse | constrained_indices(self.statement.value)
        rows, extents = self._rows(), dict[Index, float]()
        for index in dict.fromkeys(find(self.statement, Index)):
            if isinstance(index.extent, Const):
                extents[index] = max(index.extent.value.real, 1)
            elif index in sparse:
                extents[index] = _SIDE if is_affordable(index, self.statement) else _HYPERSPARSE_SIDE
            else:
                extents[index] = _SIDE if index in rows else _FEATURES
        # What numbers the pairs of two indices, as a reshape does, is as long as both.
        for index in extents:
            if len(factors := factors_of(index.extent)) > 1:
                extents[index] = max(extents[index], math.prod(_guessed(each, extents) for each in factors))
        return extents

    def _rows(self) -> set[Index]:
        """Dense matrices list many items of few features. That matters if the statement pairs items of two lists."""
        matrices = [each.tensor.shape for each in accesses_of(self.statement) if each.tensor.rank > 1]
        extents = {shape[0] for shape in matrices} - {extent for shape in matrices for extent in shape[1:]}
        rows = {index for index in find(self.statement, Index) if index.extent in extents}
        return rows if len(rows) > 1 else set()

    def points(self, indices: Sequence[Index]) -> float:
        return math.prod(self._extents[index] for index in indices)

    def _size(self, size: Expr) -> float:
        return _guessed(size, self._extents)

    def entries(self, access: Access) -> float:
        return self.nest(access, (access,), storage_order(access), find(access, Index)).points

    def nest(
        self, region: Support, uses: Sequence[Expr], indices: Sequence[Index], order: Sequence[Index], bound: Bound = ()
    ) -> Work:
        """The work of loops over `indices` and of the reductions in `uses`, each computed as early as it can be."""
        works = [self._work(loop) for loop in loop_tree(region, uses, indices, order, bound)]
        return Work(sum(work.cost for work in works), works[-1].points if works and indices else 1)

    def _work(self, loop: PlannedLoop) -> Work:
        trips, walked = self._trips(loop)
        searched = (access for access in sparse_patterns(loop.uses) if access not in walked)
        searches = sum(_searches(access, loop.index, loop.bound) for access in searched)
        inner = [self._work(each) for each in loop.body]
        cost = 1 + SEARCH * searches + sum(work.cost for work in inner)
        return Work(trips * cost, trips * (1 if loop.is_innermost else inner[-1].points))

    def _trips(self, loop: PlannedLoop) -> tuple[float, Sequence[Walked]]:
        index, bound = loop.index, loop.bound
        walked: Sequence[Walked]
        match chosen := loop.traversal:
            case Intersection(driver):
                trips, walked = self._length(driver, index, bound), (driver,)
            case Union(iterators):
                trips, walked = sum(self._length(iterator, index, bound) for iterator in iterators), iterators
            case DenseLoop():
                return self._extents[index], ()
        lists = tuple(each for each in walked if isinstance(each, Access))
        # An index that is only another name for one of theirs does not bring the loops back to these lists.
        renamed = renamed_indices(bound, loop.region).difference(*map(free_indices, lists)) if lists else set()
        around = [each for each in bound if each not in renamed]
        if lists and self._meets_hubs(rivals(chosen, index, loop.region, bound, loop.is_innermost) or [lists], around):
            trips = max(trips, min(self._extents[index] / 8, _ENTRIES_A_REVISITED_ROW))
        span = chosen.within if isinstance(chosen, Intersection) else None
        if span and len({free_indices(end) for end in (span.lowest, span.highest) if end}) < 2:  # Not `i < j < k`.
            trips = min(trips, self._length(span, index, bound))
        return trips, walked

    def _meets_hubs(self, sides: Sequence[Side], bound: Bound) -> bool:
        """Whether the same lists are walked again and again. The shorter of two that vary apart is seldom a hub's."""
        many = {index for index in bound if index in self._sparse and self._extents[index] > _ENTRIES_A_REVISITED_ROW}
        parents = [frozenset.intersection(*(parents_of(access, many) for access in side)) for side in sides]
        vary_apart = any(first - second and second - first for first, second in combinations(parents, 2))
        return many not in parents and not vary_apart

    def _length(self, iterator: Walked, index: Index, bound: Bound) -> float:
        if isinstance(iterator, IndexSpan):
            return iterator.trips(self._extents[index], self._size)
        extent, levels = self._extents[index], iterator.tensor.encoding.levels
        typical = min(max(extent / 8, 1), _ENTRIES_A_ROW)
        if isinstance(levels[0].axis, Diagonal):
            return typical
        above = [iterator.subscripts[level.axis.dimension] for level in levels[: depth(iterator, bound)]]
        if not all(isinstance(subscript, Index) for subscript in above):
            return typical
        # About half of all coordinates occur somewhere, so under few parents the lists are long.
        return max(min(extent, _SIDE) / 2 / self.points(list(dict.fromkeys(find(tuple(above), Index)))), typical)


def _guessed(size: Expr, extents: Mapping[Index, float]) -> float:
    like = (extent for index, extent in extents.items() if index.extent == size)
    return max(size.value.real, 1) if isinstance(size, Const) else next(like, _ENTRIES_A_ROW)


def _searches(access: Access, index: Index, bound: Sequence[Index]) -> int:
    levels = access.tensor.encoding.levels[depth(access, bound) : depth(access, [*bound, index])]
    return sum(not isinstance(level.format, Dense) for level in levels)
