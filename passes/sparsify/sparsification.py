"""`sparsification`: statements in index notation become kernels that walk their operands' levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum

from sparsec.diagnostics import did_you_mean
from sparsec.ir.control import CONTROL_LABEL, AssignSlab
from sparsec.ir.loop import For, Iterations, Kernel, LevelWalk
from sparsec.ir.naming import spelled
from sparsec.ir.node import Node, find, map_children, rewrite_outside
from sparsec.ir.program import Program
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.tensor import Assign, Index, Repeat
from sparsec.passes.analysis.nests import map_kernels, reads_coordinates
from sparsec.passes.base import BadOption, Remarks, SchedulingPass, Stage, option
from sparsec.passes.bindings import Bindings
from sparsec.passes.builder import Names
from sparsec.passes.schedule.cleanup import cleaned
from sparsec.passes.schedule.merge_reductions import with_merged_reductions
from sparsec.passes.sparsify.costs import CostModel
from sparsec.passes.sparsify.ledger import warn_of_sweep
from sparsec.passes.sparsify.ordering import Planner
from sparsec.passes.sparsify.statements import StatementLowering


class Strategy(Enum):
    NONE = "none"
    DENSE_OUTER_LOOP = "dense-outer-loop"
    ANY_STORAGE_OUTER_LOOP = "any-storage-outer-loop"
    DENSE_ANY_LOOP = "dense-any-loop"
    ANY_STORAGE_ANY_LOOP = "any-storage-any-loop"

    def allows(self, loop: For, is_outermost: bool) -> bool:
        is_dense = not isinstance(loop.domain, LevelWalk) and not reads_coordinates(loop)
        by_storage = is_dense or self.value.startswith("any-storage")
        return self is not Strategy.NONE and by_storage and (is_outermost or self.value.endswith("any-loop"))


@dataclass(frozen=True)
class Sparsification(SchedulingPass):
    """Turn each statement into loops over the levels of its operands.

    y[i] = sum(j: A[i, j] * x[j])   ->   for i in 0..M parallel:
                                           reduce acc: sum:
                                             for p in walk(A.level1 under i) reduction:
                                               accumulate acc, A.values[p] * x.values[coordinate(A.level1, p)]
                                           y.values[i] = acc

    Every statement is turned; `on` says which ones the other options are for.
    """

    name = "sparsification"
    stage = Stage.SPARSIFY

    parallelization_strategy: Strategy = option(
        Strategy.ANY_STORAGE_ANY_LOOP, "which loops may run in parallel", tries=(Strategy.ANY_STORAGE_OUTER_LOOP,)
    )
    order: tuple[str, ...] = option((), "indices, outermost first; by default, the cheapest order")
    bound: bool = option(True, "be ready for arguments to be bound, and then work out their results' patterns once")

    def run(self, program: Program, remarks: Remarks) -> Program:
        statements = find(map_kernels(program.steps, lambda _: ()), Assign)
        if not statements and not any(find(program, kind) for kind in (Repeat, RangeCheck, AssignSlab)):
            remarks.declined(None, "no statement in index notation is left")
            return program
        self._check_order(statements)

        def planner_for(statement: Assign) -> Planner:
            order = self.order if self.applies_to(statement.label) else ()
            model, on_gpu = CostModel(statement), program.target.subgroup > 1
            deterministic = program.target.deterministic
            return Planner(model, deterministic, order, counts_terms=not on_gpu, scatters_atomically=on_gpu)

        bindings = Bindings(program, remarks, self.bound)
        lowering = StatementLowering(Names(program), remarks, planner_for, program.declared, bindings)
        steps = program.steps
        if any(statement.label == CONTROL_LABEL for statement in statements):
            from sparsec.passes.sparsify.host_scalars import with_host_scalars

            steps = with_host_scalars(steps, lowering.names)
        steps = lowering.steps(steps)
        for label, account in lowering.ledger.closed().items():
            remarks.costs[label] = str(account)
            if account.sweep:
                warn_of_sweep(label, account.sweep, account.usual, account.span)
        return replace(program, steps=rewrite_outside(steps, Kernel, self._finished))

    def _check_order(self, statements: list[Assign]) -> None:
        chosen = tuple(statement for statement in statements if self.applies_to(statement.label))
        known = list({spelled(index.name): None for index in find(chosen, Index)})
        for place, name in enumerate(self.order):
            if name not in known:
                hint = did_you_mean(name, known) or f"the indices are {', '.join(known)}"
                raise BadOption("order", f"no statement has an index {name}", hint)
            if name in self.order[:place]:
                raise BadOption("order", f"index {name} is named twice")

    def _finished(self, node: Node) -> Node:
        if not isinstance(node, Kernel) or node.grid or node.schedule:
            return node
        kernel = replace(node, body=with_merged_reductions(cleaned(node.body)))
        return self._restricted(kernel, is_outermost=True) if self.applies_to(node.label) else kernel

    def _restricted(self, node: Node, is_outermost: bool) -> Node:
        if isinstance(node, For):
            if not self.parallelization_strategy.allows(node, is_outermost):
                node = replace(node, iterations=Iterations.SEQUENTIAL)
            is_outermost = False
        return map_children(node, lambda child: self._restricted(child, is_outermost))
