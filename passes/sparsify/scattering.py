"""Dense results that the loops update again and again, since they follow an operand's order and not the result's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from sparsec.ir.encodings import dense
from sparsec.ir.loop import Iterations, Load, Offset, Range, Set, Store, Update
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import FALSE, ONE, TRUE, Expr, all_of, cast, ceil_div, lift, minimum, product, select
from sparsec.ir.steps import Allocate, Define, Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Index, Reduction, free_indices
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.layouts import result_of, storage_order
from sparsec.passes.analysis.regions import constraints_in
from sparsec.passes.schedule.bits import GOLDEN_RATIO, bit, bits_below, lowest_bit, popcount
from sparsec.passes.schedule.wide_totals import LONGEST_CHAIN, can_drift, total_type
from sparsec.passes.sparsify.emitter import Emitter, with_zeros
from sparsec.passes.sparsify.keys import Keys, row_number
from sparsec.passes.sparsify.levels import dense_position
from sparsec.passes.sparsify.nest import Nest, placed
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.step_builder import StepBuilder, first_that_holds

Point = Mapping[Index, Expr]

_TERMS_A_BUCKET = 512


def scatter_sum(steps: StepBuilder, plan: Plan, reduction: Reduction) -> None:
    """Start from zeros. If an element may get too many terms for its type, all are summed in a wider one."""
    target = plan.statement.target

    def in_wide_totals() -> Steps:
        with steps.nested() as added:
            element = total_type(reduction.monoid, target.dtype).element
            totals = steps.allocate("totals", target.value_count, element, zeroed=True)
            scatter(steps, plan, reduction, totals)
            steps.add(Allocate(target.values, target.value_count))
            with steps.for_each("round_totals", target.value_count) as (code, place):
                code.add(Store(target.values, place, cast(Load(totals, place), target.dtype)))
        return tuple(added)

    def in_place() -> Steps:
        with steps.nested() as added:
            steps.add(Allocate(target.values, target.value_count, zeroed=True))
            scatter(steps, plan, reduction, target.values)
        return tuple(added)

    is_long = _may_be_long(steps, plan, reduction) if can_drift(reduction.monoid, target.dtype) else FALSE
    is_compact = Keys.of(plan) and _has_features(plan) and target.encoding.is_permutation
    wide = partial(_in_totals_of_reached_rows, steps, plan, reduction) if is_compact else in_wide_totals
    is_thin: Expr = FALSE
    if Keys.of(plan) and not _has_features(plan) and steps.target.subgroup == 1:
        is_thin = target.value_count > product(index.extent for index in reduction.indices)
    thin = partial(_in_totals_of_reached_elements, steps, plan, reduction)
    steps.add(*first_that_holds([(is_long & is_thin, thin), (is_long, wide), (TRUE, in_place)]))


def _in_totals_of_reached_elements(steps: StepBuilder, plan: Plan, reduction: Reduction) -> Steps:
    """For a result with more elements than terms. A rank for each would be as large as a total, so each has a bit."""
    target, indices = plan.statement.target, plan.statement.indices

    def position(point: Point) -> Expr:
        place = dense_position(target, tuple(point[index] for index in indices))
        return place.flattened() if isinstance(place, Offset) else place

    def mark(point: Point) -> Update:
        return Update(bitmap, position(point) >> 6, Monoid.ANY, bit(position(point) & 63, DType.U64))

    def rank(place: Expr) -> Expr:
        return Load(ranks, place >> 6) + cast(bits_below(Load(bitmap, place >> 6), place & 63), INDEX)

    with steps.nested() as added:
        words = ceil_div(target.value_count, 64)
        with steps.prepare():
            bitmap = steps.allocate("bitmap", words, DType.U64, zeroed=True)
            _at_each_term(steps, plan, reduction, indices, mark, rows_collide=True)
            ranks = steps.allocate("ranks", words + 1)
            with steps.for_each("count_reached", words) as (code, word):
                code.add(Store(ranks, word, cast(popcount(Load(bitmap, word)), INDEX)))
            steps.scan(ranks, words)
            reached = steps.read("reached", ranks, words)
        totals = steps.allocate("totals", reached, total_type(reduction.monoid, target.dtype).element, zeroed=True)
        scatter(steps, plan, reduction, totals, lambda point: rank(position(point)))
        steps.add(Allocate(target.values, target.value_count, zeroed=True))
        with steps.for_each("round_totals", words) as (code, word):
            left = code.declare("left", Load(bitmap, word))
            with code.loop("total", Range(Load(ranks, word), Load(ranks, word + 1)), unroll=1) as total:
                code.add(Store(target.values, word * 64 + lowest_bit(left), cast(Load(totals, total), target.dtype)))
                code.add(Set(left, left & left - 1))
    return tuple(added)


def _in_totals_of_reached_rows(steps: StepBuilder, plan: Plan, reduction: Reduction) -> Steps:
    """Where a few rows get most of the terms, most get none, and need no wide total."""
    statement, target, rows = plan.statement, plan.statement.target, _rows(plan)
    order, count = storage_order(result_of(statement)), product(index.extent for index in rows)
    features = [index for index in order if index not in rows]
    with steps.nested() as added:
        with steps.prepare():
            ranks = steps.allocate("ranks", count + 1, zeroed=True)
            _at_each_term(steps, plan, reduction, rows, lambda at: Update(ranks, row_number(rows, at), Monoid.MAX, ONE))
            steps.scan(ranks, count)
            reached = steps.read("reached", ranks, count)
        extents = (reached, *(index.extent for index in features))
        totals = steps.allocate("totals", product(extents), total_type(reduction.monoid, target.dtype).element, True)

        def place(point: Point) -> Expr:
            return Offset((Load(ranks, row_number(rows, point)), *(point[index] for index in features)), extents)

        scatter(steps, plan, reduction, totals, place)
        steps.add(Allocate(target.values, target.value_count))
        with steps.kernel("round_totals") as code, ExitStack() as loops:
            point = {at: loops.enter_context(code.loop(at.name, at.extent, Iterations.PARALLEL)) for at in order}
            is_reached = Load(ranks, row_number(rows, point) + 1) > Load(ranks, row_number(rows, point))
            total = cast(Load(totals, place(point), is_reached), target.dtype)
            code.add(Store(target.values, dense_position(target, tuple(point[at] for at in statement.indices)), total))
    return tuple(added)


def scatter(
    steps: StepBuilder,
    plan: Plan,
    reduction: Reduction,
    totals: Buffer,
    place_of: Callable[[Point], Expr] | None = None,
) -> None:
    """Each point updates its element of `totals`, which by default is laid out as the result is."""
    statement, keys = plan.statement, Keys.of(plan)
    # An update with nothing costs a CPU less than a branch does, but an atomic one still has to wait its turn.
    guard = all_of(keys.other_conditions if keys and steps.target.subgroup > 1 else ())
    with steps.kernel(statement.target.name) as code:
        emitter = Emitter(code, plan.order)

        def update(scope: Scope) -> None:
            point = tuple(scope.point[index] for index in statement.indices)
            place = place_of(scope.point) if place_of else dense_position(statement.target, point)

            def add(term: Expr) -> None:
                with code.when(scope.at_point(plan.reaches) & emitter.value(guard, scope)):
                    code.add(Update(totals, place, reduction.monoid, cast(term, totals.element)))

            emitter.contribute(reduction, scope, add)

        emitter.nest(plan.region, plan.uses, _iterations(plan, reduction)).visit(Scope(), plan.outer, update)


def include_gaps(steps: StepBuilder, plan: Plan, reduction: Reduction) -> None:
    """After a scatter, bring a zero to each element that has had fewer terms than there are points."""
    statement, target = plan.statement, plan.statement.target
    region = plan.region
    is_few = (
        isinstance(region, Access)
        and set(region.subscripts) == set(plan.outer)
        and region.tensor.encoding.position_width <= 32
        and not region.tensor.encoding.is_padded
    )
    with steps.prepare():
        terms = replace(target, name=steps.names.fresh("terms"), dtype=DType.U32 if is_few else INDEX)
        counts = _count_terms(steps, plan, reduction, statement.indices, terms)
    with steps.for_each("include_gaps", target.value_count) as (code, place):
        code.add(Store(target.values, place, with_zeros(reduction, Load(target.values, place), Load(counts, place))))


def _iterations(plan: Plan, reduction: Reduction) -> dict[Index, Iterations]:
    return {i: Iterations.REDUCTION if i in reduction.indices else Iterations.PARALLEL for i in plan.outer}


def _may_be_long(steps: StepBuilder, plan: Plan, reduction: Reduction) -> Expr:
    """Where each entry updates a whole row of features, counting the terms costs less than wide totals do."""
    by_sizes = product(index.extent for index in reduction.indices) > LONGEST_CHAIN
    rows = _rows(plan)
    if by_sizes != FALSE and (keys := Keys.of(plan)):
        return _may_be_hot(steps, plan, keys, by_sizes)
    if by_sizes == FALSE or not _has_features(plan):
        return by_sizes
    most_terms = steps.define("most_terms", 0)
    with steps.when(by_sizes):
        with steps.prepare():
            terms = TensorDecl(
                steps.names.fresh("terms"), INDEX, tuple(index.extent for index in rows), dense(len(rows))
            )
            counts = _count_terms(steps, plan, reduction, rows, terms)
            longest = steps.longest(counts, terms.value_count, holds_starts=False)
        steps.add(Define(most_terms, longest))
    return most_terms > LONGEST_CHAIN


def _may_be_hot(steps: StepBuilder, plan: Plan, keys: Keys, by_sizes: Expr) -> Expr:
    """For places that come from data, the terms are counted by a hash of their row, in a table that stays cached.

    Wide totals for single elements are quicker still, if there are no more of them than terms.
    """
    rows, reduction = _rows(plan), keys.reduction
    terms, count = (product(index.extent for index in each) for each in (reduction.indices, rows))
    is_worth_counting = count * LONGEST_CHAIN >= terms if _has_features(plan) else count > terms
    most_terms = steps.define("most_terms", select(by_sizes, LONGEST_CHAIN + 1, 0))
    with steps.when(by_sizes & is_worth_counting):
        with steps.prepare():
            points = terms * product(index.extent for index in rows if index not in keys.places)
            buckets = steps.define("buckets", minimum(minimum(points // _TERMS_A_BUCKET, 2 * count), 1 << 30) + 1)
            counts = steps.allocate("terms", buckets, zeroed=True)

            def add(point: Point) -> Update:
                bucket = ((row_number(rows, point) * GOLDEN_RATIO >> 32) & 0xFFFFFFFF) * buckets >> 32
                return Update(counts, bucket, Monoid.SUM, ONE)

            _at_each_term(steps, plan, reduction, rows, add, rows_collide=True)
            longest = steps.longest(counts, buckets, holds_starts=False)
        steps.add(Define(most_terms, longest))
    return most_terms > LONGEST_CHAIN


def _rows(plan: Plan) -> list[Index]:
    """The result's indices that depend on the term. Each term reaches all values of the others, the features."""
    conditions = (constraint.condition for constraint in constraints_in(plan.region))
    sparse = {index for each in (*sparse_patterns(plan.uses), *conditions) for index in free_indices(each)}
    return [index for index in plan.statement.indices if index in sparse]


def _has_features(plan: Plan) -> bool:
    return 0 < len(_rows(plan)) < len(plan.statement.indices)


def _count_terms(
    steps: StepBuilder, plan: Plan, reduction: Reduction, indices: Sequence[Index], counts: TensorDecl
) -> Buffer:
    """How many points the loops visit for each value of those indices, laid out as `counts` is."""
    steps.add(Allocate(counts.values, counts.value_count, zeroed=True))

    def count(point: Point) -> Update:
        place = dense_position(counts, tuple(point[index] for index in indices))
        return Update(counts.values, place, Monoid.SUM, lift(1, counts.dtype))

    _at_each_term(steps, plan, reduction, indices, count)
    return counts.values


def _at_each_term(
    steps: StepBuilder,
    plan: Plan,
    reduction: Reduction,
    indices: Sequence[Index],
    update: Callable[[Point], Update],
    rows_collide: bool = False,
) -> None:
    """A kernel with the scatter's loops, but for those over the result's other indices."""
    with steps.kernel("count_terms") as code:
        iterations, outer = (
            dict.fromkeys(plan.outer, Iterations.REDUCTION) if rows_collide else _iterations(plan, reduction),
            [at for at in plan.outer if at in (*indices, *reduction.indices)],
        )
        nest = Nest(code, plan.region, sparse_patterns(plan.uses), iterations, certain=placed(plan.uses))

        def visit(scope: Scope) -> None:
            with code.when(scope.at_point(plan.reaches)):
                code.add(update(scope.point))

        nest.visit(Scope(), outer, visit)
