"""A program's statements, one after another, as steps and kernels."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from sparsec.ir.control import AssignSlab, IfElse, targets_in
from sparsec.ir.encodings import dense
from sparsec.ir.node import Node, find, rewrite
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Cast, Const, Expr, Var, unequal
from sparsec.ir.steps import Branch, Check, Define, Loop, Prepare, Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import REPEAT_LABEL, Access, Assign, Index, Reduction, Repeat, exhaustion_warning
from sparsec.ir.types import DType, Kind
from sparsec.passes.analysis.layouts import dense_extents, result_of, temporary
from sparsec.passes.base import Remarks
from sparsec.passes.bindings import Bindings
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.assembly import assemble, assemble_or_map
from sparsec.passes.sparsify.complexity import Complexity, Cost, complexity, entries_of
from sparsec.passes.sparsify.direct_conversion import convert_directly
from sparsec.passes.sparsify.filtering import fills_pattern, write_within_pattern
from sparsec.passes.sparsify.fused import Fused, lane_index, obstacle_to_sweep, plan_by_lanes, sweep, swept_shape
from sparsec.passes.sparsify.in_place import share_all, write_in_place
from sparsec.passes.sparsify.keys import Keys
from sparsec.passes.sparsify.ledger import Ledger, is_wasteful, late_sweep_warning
from sparsec.passes.sparsify.listings import is_plain
from sparsec.passes.sparsify.numeric_masks import NumericMasks
from sparsec.passes.sparsify.ordering import Plan, Planner
from sparsec.passes.sparsify.reordering import (
    as_plain_first,
    at_operand_entries,
    by_rows_first,
    is_reordering,
    reorder,
    through_rows,
    with_dense_rows,
)
from sparsec.passes.sparsify.result_entries import ResultEntries
from sparsec.passes.sparsify.splitting import cheapest_plans
from sparsec.passes.sparsify.twins import twins_in
from sparsec.passes.step_builder import StepBuilder, first_that_holds


@dataclass
class StatementLowering:
    names: Names
    remarks: Remarks
    planner_for: Callable[[Assign], Planner]
    declared: Collection[TensorDecl]
    bindings: Bindings | None = None
    ledger: Ledger = field(default_factory=Ledger)
    _is_conditional: bool = False
    _like: dict[TensorDecl, TensorDecl] = field(default_factory=dict)
    """The tensors that now have another's very positions."""
    _masks: NumericMasks = field(default_factory=NumericMasks)

    def steps(self, steps: Steps) -> Steps:
        if any(isinstance(step, AssignSlab) for step in steps):
            from sparsec.passes.sparsify.slabs import with_slabs_computed_in_place

            steps = with_slabs_computed_in_place(steps)
        if not any(isinstance(step, RangeCheck) for step in steps):
            return tuple(lowered for step in steps for lowered in self._step(step))
        from sparsec.passes.sparsify.range_checks import RangeTests, gathered

        tests = RangeTests(self.names, self._aside)
        runs = (tests.steps(each) if isinstance(each, list) else self._step(each) for each in gathered(steps))
        return tuple(lowered for run in runs for lowered in run)

    def _aside(self, steps: Steps) -> Steps:
        """Statements that the spec does not have, so that they leave no remark and no cost."""
        quiet = replace(self, remarks=Remarks(self.remarks.pass_name), ledger=Ledger(), bindings=None)
        return quiet._nested(steps)

    def _step(self, step: Step) -> Steps:
        match step:
            case Assign():
                return self._statement(step)
            case AssignSlab():
                return self._slab(step)
            case Fused():
                return self._fused(step)
            case Check() | Define():
                return (step,)
            case IfElse(condition, body):  # Unlike a branch between variants, it is accounted for as if it ran.
                return (Branch(condition, self._nested(body)),)
            case Repeat() | Branch() | Loop() | Prepare():
                # What the step assigns may or may not have changed, at its start as well as after it.
                self._forget(*targets_in(step))
                return self._repeat(step) if isinstance(step, Repeat) else (self._compound(step),)
        self._like, self._masks = {}, NumericMasks()
        return (step,)

    def _compound(self, step: Branch | Loop | Prepare) -> Step:
        if isinstance(step, Branch):
            first, second = Ledger(), Ledger()
            step = replace(
                step, if_true=self._nested(step.if_true, first), if_false=self._nested(step.if_false, second)
            )
            self.ledger.enter_either(first, second)
            return step
        if isinstance(step, Prepare) and self.bindings:
            self.bindings.note_prepared(step)
        return replace(step, body=self._nested(step.body, is_prepared=isinstance(step, Prepare)))

    def _nested(self, steps: Steps, side: Ledger | None = None, is_prepared: bool = False) -> Steps:
        """Steps that may not run, so that nothing after them can rely on what they found."""
        inner = replace(self, _like=dict(self._like), _masks=self._masks.without(()))
        if is_prepared:
            inner.bindings = None
        if side is not None:
            inner.ledger, inner._is_conditional = side, True
        lowered = inner.steps(steps)
        self._like = {tensor: like for tensor, like in self._like.items() if inner._like.get(tensor) == like}
        return lowered

    def _fused(self, fused: Fused) -> Steps:
        statements = tuple(step for step in fused.steps if isinstance(step, Assign))
        is_reordered = any(self.planner_for(each).wanted for each in statements) and not twins_in(statements[:1])
        if statements != fused.steps or is_reordered:
            return self.steps(fused.steps)
        if len(statements) == 1:
            return self._statement(statements[0], by_lanes=True)
        if obstacle_to_sweep(statements):
            return self.steps(statements)
        steps = StepBuilder(self.names, fused.label)
        sweep(steps, statements)
        for each in statements:
            self.ledger.enter(each, Complexity(Cost.of(*swept_shape(each) or ())))
        members = ("the repeat's condition" if each.label == REPEAT_LABEL else each.label for each in statements)
        self.remarks.applied(fused.label, f"one kernel for {', '.join(members)}")
        return steps.steps

    def _slab(self, slab: AssignSlab) -> Steps:
        from sparsec.passes.sparsify.slabs import write_slab

        steps = StepBuilder(self.names, slab.label)
        write_slab(steps, slab)
        self._forget(slab.target)
        whole = Assign(slab.target, slab.whole_indices, slab.value, slab.label, span=slab.span)
        ranges = (*slab.indices, *(index for each in find(slab.value, Reduction)[:1] for index in each.indices))
        sizes = [Var("the slab's entries")] if slab.target.is_sparse and slab.indices else [at.extent for at in ranges]
        self.ledger.enter(whole, Complexity(Cost.of(*sizes)))
        return steps.steps

    def _forget(self, *tensors: TensorDecl) -> None:
        self._like = {
            tensor: like for tensor, like in self._like.items() if tensor not in tensors and like not in tensors
        }
        self._masks = self._masks.without(tensors)

    def _repeat(self, repeat: Repeat) -> Steps:
        steps = StepBuilder(self.names, REPEAT_LABEL)
        match repeat:
            case Repeat(Cast(flag), None, body) if flag.type is DType.BOOL:  # One round or none.
                holds = unequal(self._on_host(steps, flag), 0)
                return *steps.steps, self._compound(Branch(holds, body))
        count = self._on_host(steps, repeat.count)

        def each_round() -> Steps:
            with self.bindings.repeating(count, repeat) if self.bindings else nullcontext():
                return self._nested(repeat.body)

        if repeat.condition is None:
            return *steps.steps, Loop(count, (), TRUE, each_round())
        with steps.nested() as test:
            condition = unequal(self._on_host(steps, repeat.condition), 0)
        warning = exhaustion_warning(repeat)
        return *steps.steps, Loop(count, tuple(test), condition, each_round(), warning)

    def _on_host(self, steps: StepBuilder, value: Expr) -> Expr:
        """An integer or a truth value, as a scalar of the executor."""
        match value:
            case Const() | Var() if value.type.element.kind is Kind.INTEGER:
                return value
            case Binary(BinaryOp.NE, Var() as flag, Const(0)):
                return flag
            case Access(tensor, ()) | Cast(Access(tensor, ())) if tensor.dtype.kind is value.type.element.kind:
                return steps.read(tensor.name, tensor.values, 0)
        held = TensorDecl(self.names.fresh(REPEAT_LABEL), value.type.element, (), dense(0))
        steps.add(*self._statement(Assign(held, (), value, REPEAT_LABEL)))
        return steps.read(REPEAT_LABEL, held.values, 0)

    def _statement(self, statement: Assign, by_lanes: bool = False) -> Steps:
        steps, target = StepBuilder(self.names, statement.label, self.bindings), statement.target
        planner, lanes = self.planner_for(statement), lane_index(statement) if by_lanes else None
        resolved = self._masks.resolved(steps, rewrite(statement, self._with_anchor))
        resolved = _reading_old_value(steps, resolved)
        self._forget(target)
        if how := self._convert(steps, resolved, planner):
            entries = (entries_of(access.tensor, statement.label) for access in sparse_patterns(resolved.value))
            self.ledger.enter(statement, Complexity(Cost.of(*entries)))
            self.remarks.applied(statement.label, f"{target.name} {how}")
            return steps.steps
        if self._sorts_by_counting and not planner.wanted and (staged := at_operand_entries(resolved, self.names)):
            copy = Assign(target, resolved.indices, result_of(staged), resolved.label)
            return *steps.steps, *self._statement(staged, by_lanes), *self._statement(copy)
        plans = [plan_by_lanes(resolved, lanes)] if lanes else cheapest_plans(resolved, planner, self.names)
        for plan in plans:
            self._remark(plan, planner)
            self._account(steps, statement, plan, lanes)
            if (keys := Keys.of(plan)) and keys.are_plain and not planner.wanted:
                from sparsec.passes.sparsify.hot_spots import KeyedScatter

                KeyedScatter(steps, keys, self._aside).write(plan, partial(self._carry_out, steps, planner=planner))
            else:
                self._carry_out(steps, plan, planner)
        if (pattern := plans[-1].pattern) and pattern.subscripts == statement.indices and fills_pattern(plans[-1]):
            self._like[target] = pattern.tensor
        return steps.steps

    @property
    def _sorts_by_counting(self) -> bool:
        return self.names.target.costs.sorts_by_counting

    def _convert(self, steps: StepBuilder, copy: Assign, planner: Planner) -> str | None:
        """Write a copy into another encoding that needs no loop nest, and say how; or else write nothing."""
        spent = dense_extents(self.declared)
        if convert_directly(steps, copy, spent, lambda: self._planned_copy(steps, copy, planner)):
            return "is filled row by row, with no sort"
        if not (self._sorts_by_counting and copy.target.is_sparse and isinstance(copy.value, Access)):
            return None
        if is_reordering(copy):
            return "is sorted by counting" if reorder(steps, copy, spent) else "keeps the order of its entries"
        if staged := through_rows(copy, self.names):
            self._copy(steps, staged, planner)
            self._copy(steps, replace(copy, value=result_of(staged)), planner)
            return "is filled from compressed rows"
        return None

    def _account(self, steps: StepBuilder, statement: Assign, plan: Plan, lanes: Index | None) -> None:
        found = complexity(plan, [set(tensor.shape) for tensor in self.declared if not tensor.is_sparse], lanes)
        self.ledger.enter(statement, found)
        if found.sweep and self._is_conditional:
            steps.warn(is_wasteful(found), late_sweep_warning(statement, found))

    def _with_anchor(self, node: Node) -> Node:
        if not isinstance(node, Access):
            return node
        return replace(node, like=self._like.get(node.like or node.tensor, node.like))

    def _carry_out(self, steps: StepBuilder, plan: Plan, planner: Planner) -> None:
        copies, plan = plan.with_conversions(self.names.fresh)

        def variant(copies: Sequence[Assign], plan: Plan) -> Steps:
            with steps.nested() as added:
                for copy in copies:
                    with steps.prepare():
                        self._copy(steps, copy, planner)
                    if self.bindings:
                        self.bindings.derive(copy.target, [each.tensor for each in find(copy.value, Access)])
                self._write(steps, plan, planner)
            return tuple(added)

        choices: list[tuple[Expr, Callable[[], Steps]]] = [(TRUE, partial(variant, copies, plan))]
        if self._sorts_by_counting and plan.scatters_by_rows and plan.statement.target.is_sparse:
            is_narrow, direct_copies, direct_plan = with_dense_rows(copies, plan, self.names)
            choices.insert(0, (is_narrow, partial(variant, direct_copies, direct_plan)))
        steps.add(*first_that_holds(choices))

    def _write(self, steps: StepBuilder, plan: Plan, planner: Planner) -> None:
        statement = plan.statement
        if plan.pattern and not fills_pattern(plan):
            write_within_pattern(steps, plan)
        elif plan.pattern or not statement.target.is_sparse:
            write_in_place(steps, plan)
        elif plan.scatters and not plan.is_sorted and statement.drops_zeros and statement.target.stores_values:
            # Which sums are zero shows only once they are complete.
            indices = tuple(index for index in plan.outer if index in statement.indices)
            sums = temporary(self.names.fresh(statement.target.name), statement.value, indices, statement, sparse=True)
            summing = Assign(sums.tensor, indices, statement.value, statement.label)
            (self._place if plan.places_terms else assemble)(steps, replace(plan, statement=summing))
            self._copy(steps, replace(statement, value=sums), planner)
        elif (self._sorts_by_counting and (staged := by_rows_first(plan, self.names))) or (
            plan.places_terms and (staged := as_plain_first(plan, self.names))
        ):
            self._place(steps, replace(plan, statement=staged))
            self._copy(steps, Assign(statement.target, statement.indices, result_of(staged), statement.label), planner)
        else:
            self._place(steps, plan)

    def _place(self, steps: StepBuilder, plan: Plan) -> None:
        is_listed = plan.places_terms and is_plain(plan.statement.target.encoding)
        if not is_listed or ResultEntries(steps, plan).may_miscount:
            assemble_or_map(steps, plan)
            return
        from sparsec.passes.sparsify.placing import place_terms

        place_terms(steps, plan)

    def _copy(self, steps: StepBuilder, copy: Assign, planner: Planner) -> None:
        if not (self._sorts_by_counting and self._convert(steps, copy, planner)):
            self._planned_copy(steps, copy, planner)

    def _planned_copy(self, steps: StepBuilder, copy: Assign, planner: Planner) -> None:
        self._carry_out(steps, replace(planner, wanted=(), may_convert=False).plan(copy), planner)

    def _remark(self, plan: Plan, planner: Planner) -> None:
        statement, target = plan.statement, plan.statement.target
        loops = f"loops {', '.join(index.name for index in plan.order)}" if plan.order else "no loops"
        if plan.pattern and not fills_pattern(plan):
            result = f"is computed at the entries of {plan.pattern.tensor.name}, then filtered"
        elif plan.pattern:
            result = f"takes the pattern of {plan.pattern.tensor.name}"
        elif target.is_sparse and plan.scatters_by_rows:
            result = "is built row by row in a workspace"
        elif target.is_sparse:
            result = "is filled in order" if plan.is_sorted else "is filled and sorted"
        else:
            result = "is updated in place" if plan.scatters else "is written once"
        converted = "".join(f"; {access.tensor.name} is converted to that order" for access in plan.converted)
        self.remarks.applied(statement.label, f"{loops}{converted}; {target.name} {result}")
        if not planner.obeys(plan):
            self.remarks.declined(statement.label, "the statement's reductions and its result rule out the given order")


def _reading_old_value(steps: StepBuilder, statement: Assign) -> Assign:
    """The target is allocated anew, so whatever reads its values, or walks its pattern, needs them by another name."""
    target = statement.target
    if not any(target in (access.tensor, access.like) for access in find(statement.value, Access)):
        return statement
    old = replace(target, name=steps.names.fresh(f"{target.name}.old"))
    share_all(steps, old, target)

    def renamed(node: Node) -> Node:
        if not isinstance(node, Access):
            return node
        return replace(
            node, tensor=old if node.tensor == target else node.tensor, like=old if node.like == target else node.like
        )

    return rewrite(statement, renamed)
