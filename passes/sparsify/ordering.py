"""Loop ordering: the cheapest order for a statement, with the operands that must be converted to suit it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sparsec.ir.formats import Dense, Segmented, Singleton
from sparsec.ir.monoids import Monoid
from sparsec.ir.naming import spelled
from sparsec.ir.node import find, substitute
from sparsec.ir.presence import Equation
from sparsec.ir.scalar import TRUE, Cast, Expr
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import Placement
from sparsec.ir.support import AllOf, Somewhere, Support, counts_zeros, sparse_patterns, support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Where, free_indices
from sparsec.ir.types import Kind
from sparsec.passes.analysis.layouts import (
    converted_copy,
    is_gathered,
    is_in_order,
    result_of,
    same_layout,
    storage_order,
    with_features_last,
)
from sparsec.passes.analysis.masks import only_tests_entries
from sparsec.passes.analysis.regions import constraints_in, region_of, visited_region
from sparsec.passes.sparsify import costs
from sparsec.passes.sparsify.costs import CostModel
from sparsec.passes.sparsify.guided_orders import guided_orders
from sparsec.passes.sparsify.single_terms import meets_each_once

_DISOBEYS = 1e12
_FOLLOWS_PLACES = 8
"""The model does not see that the other orders test each term, and get no vectors."""
_FEW_TASKS = 64
"""A list of terms is shared among threads by its outermost loop."""
_MOST_ORDERS, _MOST_SPARED = 7, 3
"""Bounds on the search, which only statements with many sparse operands meet."""


@dataclass(frozen=True)
class Plan:
    """`outer` are the loops around each write to the result, and `order` ranks all indices, outermost first.

    If the plan `scatters`, the statement is one reduction and `outer` holds its indices too: an element is written many
    times. `pattern` is an operand whose positions the result takes over.
    """

    statement: Assign
    order: tuple[Index, ...]
    outer: tuple[Index, ...]
    pattern: Access | None = None
    converted: tuple[Access, ...] = ()
    cost: float = 0
    reaches: Expr = TRUE
    """A scatter leaves alone the elements at whose indices this is false."""

    @property
    def scatters(self) -> Reduction | None:
        value = self.statement.value
        return value if isinstance(value, Reduction) and len(self.outer) > len(self.statement.indices) else None

    @property
    def region(self) -> Support:
        """The points that the outer loops visit."""
        if self.scatters:
            return visited_region(self.scatters)
        return self.pattern or (region_of if self.statement.target.is_sparse else support)(self.statement.value)

    @property
    def uses(self) -> tuple[Expr, ...]:
        """What is evaluated at each of them."""
        return (self.scatters.condition, self.scatters.body) if self.scatters else (self.statement.value,)

    @cached_property
    def is_sorted(self) -> bool:
        """Whether the outer loops meet each of the result's entries once, in the order of its storage."""
        statement, total = self.statement, self.scatters
        if total and not (statement.target.is_sparse and self.outer[0] in statement.indices):
            return False
        is_once = not total or meets_each_once(self.outer, total.indices, self.region)
        return is_once and is_in_order(result_of(statement), self.outer)

    @property
    def column(self) -> Index:
        """The innermost of the result's indices."""
        return next(index for index in reversed(self.outer) if index in self.statement.indices)

    @property
    def scatters_by_rows(self) -> bool:
        """Whether the outer loops pick a row of the result, and those inside them scatter along it."""
        indices = self.statement.indices
        is_summed = self.scatters is not None and not self.is_sorted
        return is_summed and len(indices) > 1 and set(self.outer[: len(indices) - 1]) <= set(indices)

    @property
    def places_terms(self) -> bool:
        """Whether computed subscripts tell where the terms of a sparse result go, or where they come from."""
        total, equations = self.scatters, (each for each in constraints_in(self.region) if isinstance(each, Equation))
        is_scatter = total is not None and total.needs_a_term and total.monoid.ignores_zeros
        reads_data = any(free_indices(access) for each in equations for access in find(each.condition, Access))
        is_gather = any(map(is_gathered, sparse_patterns(self.uses)))
        return self.statement.target.is_sparse and not self.pattern and (is_scatter or reads_data or is_gather)

    def with_conversions(self, name: Callable[[str], str]) -> tuple[tuple[Assign, ...], Plan]:
        """The copies that put operands in the loops' order, and the plan that reads them instead."""
        copies, replacements, made = [], {}, dict[object, TensorDecl]()
        for access in dict.fromkeys(find(self.statement.value, Access)):
            if access.pattern in self.converted:
                indices = sorted(free_indices(access), key=self.order.index)
            elif not (indices := list(with_features_last(access, self.statement) or ())):
                continue
            dimensions = tuple(access.subscripts.index(index) for index in indices) if access.is_whole else access
            if (key := (access.tensor, dimensions)) in made:  # An operand that stands twice is copied once.
                replacements[access] = Access(made[key], tuple(indices))
                continue
            copy = converted_copy(name(access.tensor.name), access, indices, self.statement)
            made[key] = copy.tensor
            has_fill = access.tensor.encoding.is_padded
            copies.append(Assign(copy.tensor, tuple(indices), access, self.statement.label, drops_zeros=has_fill))
            replacements[access] = copy
        return tuple(copies), replace(self, statement=substitute(self.statement, replacements), converted=())


@dataclass(frozen=True)
class Planner:
    """Plans a statement and the parts split off it, all by one `model`. `wanted` is the user's order of indices."""

    model: CostModel
    deterministic: bool
    wanted: Sequence[str] = ()
    may_convert: bool = True
    counts_terms: bool = False
    """Whether updates are cheap, so that a second scatter, to find a vector's gaps, costs less than a conversion."""
    scatters_atomically: bool = False
    """Then the pairs of an `argmax` cannot be scattered: each update would take a lock, for which a hub would queue."""

    def plan(self, statement: Assign) -> Plan:
        wanted = self.wanted_in(statement)
        orders = list(dict.fromkeys([_completed(wanted, statement)] if wanted else _likely_orders(statement)))
        most = _MOST_ORDERS + len(guided_orders(statement))
        plans = [self._converting(plan) for order in orders[:most] for plan in self._plans(statement, order)]
        return min(plans, key=lambda plan: plan.cost / (_FOLLOWS_PLACES if self._follows_places(plan) else 1))

    def _follows_places(self, plan: Plan) -> bool:
        """Whether it takes each term to its place, where other orders would search or test for each element's terms.

        A GPU solves affine subscripts all the same, as that needs no atomics.
        """
        if not plan.scatters or plan.statement.target.is_sparse:
            return False
        places = [each.right for each in find(plan.scatters.condition, Placement)] if self.counts_terms else []
        is_window = any(len(set(free_indices(place)) & set(plan.scatters.indices)) > 1 for place in places)
        return is_window or _reads_places(plan)

    def wanted_in(self, statement: Assign) -> tuple[Index, ...]:
        indices = dict.fromkeys(find(statement, Index))
        return tuple(index for name in self.wanted for index in indices if spelled(index.name) == name)

    def obeys(self, plan: Plan) -> bool:
        wanted = self.wanted_in(plan.statement)
        return wanted == tuple(index for index in plan.order if index in wanted)

    def _plans(self, statement: Assign, order: Sequence[Index]) -> Iterator[Plan]:
        def plan(outer: Sequence[Index], pattern: Access | None = None) -> Plan:
            inner = [i for each in find(statement.value, Reduction) for i in each.indices_in(order)]
            return Plan(statement, tuple(dict.fromkeys([*outer, *inner])), tuple(outer), pattern)

        if pattern := shared_pattern(statement):
            yield plan(storage_order(pattern), pattern)
            return
        if pattern := _filtered_pattern(statement):
            yield plan(storage_order(pattern), pattern)
        free = sorted(statement.indices, key=order.index)
        yield plan(free)
        if isinstance(value := statement.value, Reduction) and self._can_scatter(statement, value):
            outer = sorted((*statement.indices, *value.indices), key=order.index)
            if outer[: len(free)] != free:
                yield plan(outer)

    def _can_scatter(self, statement: Assign, reduction: Reduction) -> bool:
        if statement.target.is_sparse:
            return reduction.monoid.ignores_zeros or reduction.needs_a_term
        if reduction.monoid is Monoid.BEST and self.scatters_atomically:
            return False
        rounds = reduction.monoid is Monoid.SUM and reduction.type.element.kind >= Kind.REAL
        misses_zeros = counts_zeros(reduction) and not (self.counts_terms and len(statement.indices) == 1)
        return not (misses_zeros or reduction.is_ordered or (rounds and self.deterministic))

    def _converting(self, plan: Plan) -> Plan:
        """Convert every operand that is out of order, then spare those that do not need it."""
        awkward = [a for a in sparse_patterns(plan.statement) if a != plan.pattern and not _suits(a, plan.order)]
        best = self._priced(plan)
        if not awkward or not self.may_convert:
            return best
        converting = self._priced(replace(plan, converted=tuple(awkward)))
        for spared in awkward if 1 < len(awkward) <= _MOST_SPARED else ():
            fewer = replace(plan, converted=tuple(access for access in converting.converted if access != spared))
            converting = min(self._priced(fewer), converting, key=lambda each: each.cost)
        return min(best, converting, key=lambda each: each.cost)

    def _priced(self, plan: Plan) -> Plan:
        model = self.model
        _, direct = plan.with_conversions(lambda name: f"{name}.converted")
        work = model.nest(direct.region, direct.uses, direct.outer, direct.order)
        cost = work.cost + costs.CONVERT * sum(map(model.entries, plan.converted))
        if not plan.statement.target.is_sparse:
            cost += model.points(plan.statement.indices) + (costs.SCATTER * work.points if plan.scatters else 0)
            cost *= 1 if plan.is_sorted or _reads_places(plan) else costs.OUT_OF_ORDER
            cost *= costs.LONE_GATHERS if _gathers_lone_elements(direct) else 1
        elif not plan.pattern:
            unsorted = costs.WORKSPACE if plan.scatters_by_rows else costs.SORT
            cost += work.cost + (0 if plan.is_sorted else unsorted * work.points)  # Counted, then filled.
            if plan.scatters_by_rows and plan.outer[0] != storage_order(result_of(plan.statement))[0]:
                cost += costs.SORT * work.points
            if plan.places_terms and plan.outer[0].has_at_most(_FEW_TASKS):
                cost *= costs.OUT_OF_ORDER
        return replace(plan, cost=cost if self.obeys(plan) else cost * _DISOBEYS)


def _reads_places(plan: Plan) -> bool:
    """Whether it scatters to places that it reads, term by term, from operands."""
    equations = (each for each in constraints_in(plan.region) if isinstance(each, Equation)) if plan.scatters else ()
    keys = (access for each in equations for access in find(each.condition, Access))
    return any(not set(plan.statement.indices).issuperset(free_indices(key)) for key in keys)


def _gathers_lone_elements(plan: Plan) -> bool:
    """Whether the features of a gathered operand are looped over outside the sparse rows, and so fetched one by one."""
    sparse = {index for access in sparse_patterns(plan.statement.value) for index in free_indices(access)}
    gathered = [a for a in find(plan.statement.value, Access) if not a.tensor.is_sparse and sparse & set(a.subscripts)]
    features = {storage_order(access)[-1] for access in gathered} - sparse
    return any(sparse.intersection(plan.outer[place:]) for place, index in enumerate(plan.outer) if index in features)


def _suits(access: Access, order: Sequence[Index]) -> bool:
    levels = access.tensor.encoding.levels
    is_plain = all(isinstance(level.format, Dense | Segmented | Singleton) for level in levels)
    return not free_indices(access) or (
        is_plain and is_in_order(access, order) and not access.tensor.encoding.is_padded
    )


def _likely_orders(statement: Assign) -> Iterator[tuple[Index, ...]]:
    yield _completed(storage_order(result_of(statement)), statement)
    yield from guided_orders(statement)
    for access in sparse_patterns(statement):
        walk = storage_order(access)
        yield _completed(walk, statement)
        yield _completed([index for index in statement.indices if index not in walk] + list(walk), statement)


def _completed(start: Sequence[Index], statement: Assign) -> tuple[Index, ...]:
    """`start`, then the indices that sparse operands lead on to from there, then all others."""
    order = dict.fromkeys(start)
    walks = [storage_order(access) for access in sparse_patterns(statement)]
    while walk := next((w for w in walks if w and w[0] in order and not order.keys() >= set(w)), None):
        order |= dict.fromkeys(walk)
    rest = *(index for walk in walks for index in walk), *storage_order(result_of(statement)), *find(statement, Index)
    return tuple(order | dict.fromkeys(rest))


def shared_pattern(statement: Assign) -> Access | None:
    """The operand that has all of the sparse result's entries and few others, if there is one in the same layout."""
    target, value = statement.target, statement.value
    if not target.is_sparse or (statement.drops_zeros and not target.encoding.is_padded):
        return None
    if not (pattern := _sole_pattern(statement)):
        return None
    if not target.stores_values:  # It cannot hold a false entry.
        return pattern if isinstance(value, Access) else None
    return pattern if all(map(only_tests_entries, conditions_of(value))) else None


def _filtered_pattern(statement: Assign) -> Access | None:
    """The operand at whose entries to compute a costly value once, where counting and filling would do it twice."""
    is_costly = any(set(free_indices(each)) >= set(statement.indices) for each in find(statement.value, Reduction))
    can_filter = statement.target.is_sparse and not statement.target.encoding.is_padded
    return _sole_pattern(statement) if is_costly and can_filter else None


def _sole_pattern(statement: Assign) -> Access | None:
    region = support(statement.value)
    parts = region.parts if isinstance(region, AllOf) else (region,)
    match [part for part in parts if not isinstance(part, Somewhere)]:
        case [Access() as pattern] if same_layout(pattern, result_of(statement)):
            return pattern
    return None


def conditions_of(value: Expr) -> list[Expr]:
    """The conditions without which all of `value` is absent."""
    match value:
        case Where(condition, body):
            return [condition, *conditions_of(body)]
        case Cast(operand):
            return conditions_of(operand)
    return []
