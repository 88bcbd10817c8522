"""A program's statements, one after another, as steps and kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from sparsec.ir.encodings import dense
from sparsec.ir.node import Node, find, map_children, rewrite, walk
from sparsec.ir.scalar import TRUE, Cast, Const, Expr, Var, unequal
from sparsec.ir.steps import Branch, Check, Define, Loop, Prepare, Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import REPEAT_LABEL, Access, Assign, Repeat
from sparsec.ir.types import Kind
from sparsec.passes.base import Remarks
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.assembly import assemble
from sparsec.passes.sparsify.fused import Fused, lane_index, obstacle_to_sweep, plan_by_lanes, sweep
from sparsec.passes.sparsify.in_place import share_all, write_in_place
from sparsec.passes.sparsify.ordering import Plan, Planner
from sparsec.passes.sparsify.restacking import restack
from sparsec.passes.sparsify.row_views import with_row_views
from sparsec.passes.sparsify.splitting import cheapest_plans
from sparsec.passes.step_builder import StepBuilder


@dataclass
class StatementLowering:
    names: Names
    remarks: Remarks
    planner_for: Callable[[Assign], Planner]
    dense_extents: Collection[Expr]
    on_host: bool
    _like: dict[TensorDecl, TensorDecl] = field(default_factory=dict)
    """The tensors that now have another's very positions."""

    def steps(self, steps: Steps) -> Steps:
        return tuple(lowered for step in steps for lowered in self._step(step))

    def _step(self, step: Step) -> Steps:
        match step:
            case Assign():
                return self._statement(step)
            case Fused():
                return self._fused(step)
            case Check() | Define():
                return (step,)
            case Repeat() | Branch() | Loop() | Prepare():
                # What the step assigns may or may not have changed, at its start as well as after it.
                assigned = [statement.target for statement in find(step, Assign)]
                self._forget(*assigned)
                lowered = self._repeat(step) if isinstance(step, Repeat) else (self._compound(step, assigned),)
                self._forget(*assigned)
                return lowered
        self._like.clear()
        return (step,)

    def _compound(self, step: Step, assigned: list[TensorDecl]) -> Step:
        def lower(node: Node) -> Node | Steps:
            if isinstance(step, Branch):
                self._forget(*assigned)  # One side must not rely on what the other did.
            return self._step(node) if isinstance(node, Step) else node

        return map_children(step, lower)

    def _fused(self, fused: Fused) -> Steps:
        statements = tuple(step for step in fused.steps if isinstance(step, Assign))
        if statements != fused.steps or any(self.planner_for(each).wanted for each in statements):
            return self.steps(fused.steps)
        if len(statements) == 1:
            return self._statement(statements[0], by_lanes=True)
        if obstacle_to_sweep(statements):
            return self.steps(statements)
        steps = StepBuilder(self.names, fused.label)
        sweep(steps, statements)
        members = ("the repeat's condition" if each.label == REPEAT_LABEL else each.label for each in statements)
        self.remarks.applied(fused.label, f"one kernel for {', '.join(members)}")
        return steps.steps

    def _forget(self, *tensors: TensorDecl) -> None:
        self._like = {
            tensor: like for tensor, like in self._like.items() if tensor not in tensors and like not in tensors
        }

    def _repeat(self, repeat: Repeat) -> Steps:
        steps = StepBuilder(self.names, REPEAT_LABEL)
        count = self._on_host(steps, repeat.count)
        if repeat.condition is None:
            return *steps.steps, Loop(count, (), TRUE, self.steps(repeat.body))
        with steps.nested() as test:
            condition = unequal(self._on_host(steps, repeat.condition), 0)
        place = f"the repeat in line {repeat.span.line}" if repeat.span else "a repeat"
        warning = f"{place} ran out of rounds while its condition still held"
        return *steps.steps, Loop(count, tuple(test), condition, self.steps(repeat.body), warning)

    def _on_host(self, steps: StepBuilder, value: Expr) -> Expr:
        """An integer or a truth value, as a scalar of the executor."""
        match value:
            case Const() | Var() if value.type.element.kind is Kind.INTEGER:
                return value
            case Access(tensor, ()) | Cast(Access(tensor, ())) if tensor.dtype.kind is value.type.element.kind:
                return steps.read(tensor.name, tensor.values, 0)
        held = TensorDecl(self.names.fresh(REPEAT_LABEL), value.type.element, (), dense(0))
        steps.add(*self._statement(Assign(held, (), value, REPEAT_LABEL)))
        return steps.read(REPEAT_LABEL, held.values, 0)

    def _statement(self, statement: Assign, by_lanes: bool = False) -> Steps:
        steps, target = StepBuilder(self.names, statement.label), statement.target
        old = target
        if any(isinstance(node, Access) and target in (node.tensor, node.like) for node in walk(statement.value)):
            old = replace(target, name=self.names.fresh(f"{target.name}.old"))
            share_all(steps, old, target)
        like = {old if key == target else key: old if value == target else value for key, value in self._like.items()}

        def resolve(node: Node) -> Node:
            if not isinstance(node, Access):
                return node
            tensor = old if node.tensor == target else node.tensor
            anchor = old if node.like == target else node.like
            return replace(node, tensor=tensor, like=like.get(anchor, anchor) if anchor else like.get(tensor))

        planner = self.planner_for(statement)
        resolved, lanes = rewrite(statement, resolve), lane_index(statement) if by_lanes else None
        self._forget(target)
        if restack(steps, resolved, self.dense_extents):
            self.remarks.applied(statement.label, f"{target.name} is filled row by row, with no sort")
            return steps.steps
        plans = [plan_by_lanes(resolved, lanes)] if lanes else cheapest_plans(resolved, planner, self.names)
        for plan in plans:
            self._remark(plan, planner)
            self._carry_out(steps, plan, planner)
        if (pattern := plans[-1].pattern) and pattern.subscripts == statement.indices and pattern.tensor != old:
            self._like[target] = pattern.tensor
        return steps.steps

    def _carry_out(self, steps: StepBuilder, plan: Plan, planner: Planner) -> None:
        copies, plan = plan.with_conversions(self.names.fresh)
        for copy in copies:
            with steps.nested() as converting:
                self._carry_out(steps, replace(planner, wanted=(), may_convert=False).plan(copy), planner)
            steps.add(Prepare(tuple(converting)))
        if plan.statement.target.is_sparse and not plan.pattern:
            assemble(steps, plan, self.on_host)
        else:
            write_in_place(steps, with_row_views(steps, plan))

    def _remark(self, plan: Plan, planner: Planner) -> None:
        statement, target = plan.statement, plan.statement.target
        loops = f"loops {', '.join(index.name for index in plan.order)}" if plan.order else "no loops"
        if plan.pattern:
            result = f"takes the pattern of {plan.pattern.tensor.name}"
        elif target.is_sparse and plan.scatters_by_rows:
            result = "is built row by row in a workspace"
        elif target.is_sparse:
            result = "is counted, then filled in order" if plan.is_sorted else "is counted, filled and sorted"
        else:
            result = "is updated in place" if plan.scatters else "is written once"
        converted = "".join(f"; {access.tensor.name} is converted to that order" for access in plan.converted)
        self.remarks.applied(statement.label, f"{loops}{converted}; {target.name} {result}")
        if not planner.obeys(plan):
            self.remarks.declined(statement.label, "the statement's reductions and its result rule out the given order")
