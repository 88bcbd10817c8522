"""Dense results that the loops update again and again, since they follow an operand's order and not the result's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sparsec.ir.encodings import dense
from sparsec.ir.loop import Iterations, Load, Store, Update
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import FALSE, TRUE, Expr, cast, lift, product
from sparsec.ir.steps import Allocate, Define, Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Index, Reduction, free_indices
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.regions import constraints_in
from sparsec.passes.schedule.wide_totals import LONGEST_CHAIN, can_drift, total_type
from sparsec.passes.sparsify.emitter import Emitter, with_zeros
from sparsec.passes.sparsify.levels import dense_position
from sparsec.passes.sparsify.nest import Nest
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.step_builder import StepBuilder, first_that_holds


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
    steps.add(*first_that_holds([(is_long, in_wide_totals), (TRUE, in_place)]))


def scatter(steps: StepBuilder, plan: Plan, reduction: Reduction, totals: Buffer) -> None:
    """Each point updates its element of `totals`, which is laid out as the result is."""
    statement = plan.statement
    with steps.kernel(statement.target.name) as code:
        emitter = Emitter(code, plan.order)

        def update(scope: Scope) -> None:
            place = dense_position(statement.target, tuple(scope.point[index] for index in statement.indices))

            def add(term: Expr) -> None:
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
    conditions = (constraint.condition for constraint in constraints_in(plan.region))
    sparse = {index for each in (*sparse_patterns(plan.uses), *conditions) for index in free_indices(each)}
    rows = [index for index in plan.statement.indices if index in sparse]
    if by_sizes == FALSE or not 0 < len(rows) < len(plan.statement.indices):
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


def _count_terms(
    steps: StepBuilder, plan: Plan, reduction: Reduction, indices: Sequence[Index], counts: TensorDecl
) -> Buffer:
    """How many points the loops visit for each value of those indices, laid out as `counts` is."""
    steps.add(Allocate(counts.values, counts.value_count, zeroed=True))
    with steps.kernel("count_terms") as code:

        def count(scope: Scope) -> None:
            place = dense_position(counts, tuple(scope.point[index] for index in indices))
            code.add(Update(counts.values, place, Monoid.SUM, lift(1, counts.dtype)))

        nest = Nest(code, plan.region, sparse_patterns(plan.uses), _iterations(plan, reduction))
        nest.visit(Scope(), [index for index in plan.outer if index in (*indices, *reduction.indices)], count)
    return counts.values
