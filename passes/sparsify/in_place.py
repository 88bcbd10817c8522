"""Results whose positions are known beforehand: dense ones, and those that take over an operand's pattern."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import Iterations, Kernel, Store
from sparsec.ir.node import find
from sparsec.ir.scalar import Expr, cast
from sparsec.ir.steps import Alias, Allocate, Define
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.support import counts_zeros
from sparsec.ir.tensor import Access, Reduction
from sparsec.passes.analysis.layouts import result_of, same_layout
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.levels import dense_position
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.row_views import with_row_views
from sparsec.passes.sparsify.scattering import include_gaps, scatter, scatter_sum
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.step_builder import StepBuilder


def share_pattern(steps: StepBuilder, target: TensorDecl, source: TensorDecl) -> None:
    steps.add(*map(Alias, target.pattern_buffers(), source.pattern_buffers()))
    steps.add(*map(Define, target.stored_counts(), source.stored_counts()))


def share_all(steps: StepBuilder, target: TensorDecl, source: TensorDecl) -> None:
    share_pattern(steps, target, source)
    if target.stores_values:
        steps.add(Alias(target.values, source.values))


def write_in_place(steps: StepBuilder, plan: Plan) -> None:
    statement, target = plan.statement, plan.statement.target
    if isinstance(value := statement.value, Access) and same_layout(value, result_of(statement)):
        share_all(steps, target, value.tensor)
        return
    if plan.pattern:
        share_pattern(steps, target, plan.pattern.tensor)
    if plan.scatters:
        _scatter(steps, plan, plan.scatters)
    else:
        _gather(steps, with_row_views(steps, plan))


def write_marked(steps: StepBuilder, plan: Plan, marks: Buffer) -> None:
    """Take over the plan's pattern, and note in `marks`, beside each value, whether it is present."""
    assert plan.pattern
    share_pattern(steps, plan.statement.target, plan.pattern.tensor)
    steps.add(Allocate(marks, plan.statement.target.value_count))
    _gather(steps, with_row_views(steps, plan), marks)


def _position(plan: Plan, scope: Scope) -> Expr:
    if plan.pattern:
        return scope.cursor(plan.pattern).position
    return dense_position(plan.statement.target, tuple(scope.point[index] for index in plan.statement.indices))


def _gather(steps: StepBuilder, plan: Plan, marks: Buffer | None = None) -> None:
    """Each element is computed whole, and stored once unless the nest revisits it."""
    statement, target = plan.statement, plan.statement.target
    code = Builder(steps.names)
    emitter = Emitter(code, plan.order)
    nest = emitter.nest(plan.region, plan.uses, dict.fromkeys(plan.outer, Iterations.PARALLEL))
    nest.may_revisit = steps.target.subgroup == 1 and not find(statement.value, Reduction)

    def store(scope: Scope) -> None:
        code.add(Store(target.values, _position(plan, scope), emitter.value(statement.value, scope)))
        if marks:
            code.add(Store(marks, _position(plan, scope), cast(emitter.present(statement.value, scope), marks.element)))

    nest.visit(Scope(), plan.outer, store)
    encoding = target.encoding
    has_padding = not encoding.is_permutation or encoding.is_padded or encoding.is_sliced
    steps.add(Allocate(target.values, target.value_count, has_padding or (nest.skips_points and not plan.pattern)))
    steps.add(Kernel(steps.names.fresh(target.name), statement.label, code.body, None if nest.revisits else statement))


def _scatter(steps: StepBuilder, plan: Plan, reduction: Reduction) -> None:
    """The result starts as the reduction's identity, and each point updates its element."""
    target, monoid = plan.statement.target, reduction.monoid
    if monoid.ignores_zeros:
        scatter_sum(steps, plan, reduction)
    else:
        start = replace(plan.statement, value=monoid.identity(target.dtype))
        _gather(steps, Plan(start, start.indices, start.indices))
        scatter(steps, plan, reduction, target.values)
        if counts_zeros(reduction):
            include_gaps(steps, plan, reduction)
