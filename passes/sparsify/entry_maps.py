"""Sparse results of bound operands on a CPU: the merge is prepared once, and a call only computes values.

    C[i, j] = A[i, j] + B[i, j]   ->   prepare: C's pattern, and for each entry its positions in A and in B
                                       for e in C's entries: C.values[e] = A.values[from_A[e]] + B.values[from_B[e]]

It is for results whose entries follow from the operands' patterns alone, so new values leave the preparation valid.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from sparsec.ir.loop import Body, Iterations, Store, load_index
from sparsec.ir.node import find
from sparsec.ir.scalar import TRUE, Expr, Var, select
from sparsec.ir.steps import Allocate, Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.support import required, sparse_patterns
from sparsec.ir.tensor import Access, Reduction
from sparsec.ir.types import DType
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder, Names
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.sparsify.appending import Keep
from sparsec.passes.sparsify.assembly_by_pieces import Pieces
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.in_place import share_pattern
from sparsec.passes.sparsify.levels import Cursor
from sparsec.passes.sparsify.nest import Nest
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.result_entries import ResultEntries
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.step_builder import StepBuilder


@dataclass(frozen=True)
class EntryMaps:
    plan: Plan
    pieces: Pieces
    names: Names

    @staticmethod
    def of(plan: Plan, names: Names) -> EntryMaps:
        result, encoding = ResultEntries(StepBuilder(names, plan.statement.label), plan), plan.statement.target.encoding
        if not plan.is_sorted or find(plan.uses, Reduction) or not encoding.is_permutation:
            raise Declined("its entries do not come in order, each from one point")
        if encoding.is_padded or encoding.is_sliced:
            raise Declined("its values do not lie side by side")
        pieces = Pieces.of(result)
        if any(buffer.owner and buffer.owner.depth is None for buffer in find(deciding_code(result), Buffer)):
            raise Declined("values decide which entries it has")
        return EntryMaps(plan, pieces, names)

    def steps(self) -> Steps:
        plan, target, steps = self.plan, self.plan.statement.target, StepBuilder(self.names, self.plan.statement.label)
        pattern = replace(target, name=steps.names.fresh(target.name), dtype=DType.BOOL)
        maps = {
            each: steps.names.buffer("map", each.tensor.encoding.position_type) for each in sparse_patterns(plan.uses)
        }
        values = self._values(steps, maps) if target.stores_values else ()
        used = {buffer: partial(_mapped, each) for each, buffer in maps.items() if buffer in find(values, Buffer)}
        with steps.prepare():
            self.pieces.assemble(ResultEntries(steps, plan, pattern), used)
        share_pattern(steps, target, pattern)
        if values:
            steps.add(Allocate(target.values, target.value_count))
            with steps.kernel(target.name) as code:
                code.add(*values)
        return steps.steps

    def _values(self, steps: StepBuilder, maps: Mapping[Access, Buffer]) -> Body:
        """One flat loop, unless the value depends on the point."""
        plan, target, code = self.plan, self.plan.statement.target, Builder(steps.names)
        own, conditions = Access(target, plan.statement.indices), ResultEntries(steps, plan).conditions

        def store(code: Builder, scope: Scope, entry: Expr) -> None:
            scope.values |= dict.fromkeys(conditions, TRUE)
            for access, buffer in maps.items():
                after = code.let("after", load_index(buffer, entry))
                present = TRUE if access in required(plan.region) else code.let("found", after > 0)
                scope.cursors[access] = Cursor(
                    access.tensor, len(access.tensor.encoding.levels), (after - 1,), present=present
                )
            code.add(Store(target.values, entry, Emitter(code, plan.order).value(plan.uses[-1], scope)))

        unknown = Scope({index: steps.names.var(index.name) for index in plan.outer})
        with code.loop("e", target.value_count, Iterations.PARALLEL) as entry:
            store(code, unknown, entry)
        if set(find(flat := without_dead_code(code.body), Var)).isdisjoint(unknown.point.values()):
            return flat
        code = Builder(steps.names)
        nest = Nest(code, own, (own,), dict.fromkeys(plan.outer, Iterations.PARALLEL))
        nest.visit(Scope(), plan.outer, lambda scope: store(code, scope, scope.cursor(own).position))
        return without_dead_code(code.body)


def _mapped(access: Access, scope: Scope, _value: Expr) -> Expr:
    """One more than the position, or 0 for none."""
    cursor = scope.cursor(access)
    return select(cursor.present, cursor.position + 1, 0)


def deciding_code(result: ResultEntries) -> Body:
    """The code that finds the entries."""
    plan, code = result.plan, Builder(result.steps.names)
    emitter = Emitter(code, plan.order)
    nest = emitter.nest(plan.region, plan.uses, dict.fromkeys(plan.outer, Iterations.SEQUENTIAL))
    nest.visit(Scope(), plan.outer, lambda at: result.entry(emitter, at, lambda *_: code.add(Keep((), TRUE))))
    return without_dead_code(code.body)
