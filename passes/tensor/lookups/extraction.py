"""Gathered sparse operands as sums of one term, whose equations the loops can solve in either direction."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import find, substitute
from sparsec.ir.notation import format_expr
from sparsec.ir.program import Program
from sparsec.ir.scalar import Binary, BinaryOp, Expr, all_of
from sparsec.ir.steps import Prepare, Step, Steps
from sparsec.ir.subscripts import unclamped
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, Reduction, free_indices
from sparsec.ir.types import DType
from sparsec.passes.analysis.layouts import is_gathered, storage_order, temporary
from sparsec.passes.analysis.regions import is_plain
from sparsec.passes.base import Remarks
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.complexity import complexity
from sparsec.passes.sparsify.costs import CostModel
from sparsec.passes.tensor.estimates import plans_for, total_cost
from sparsec.passes.tensor.lookups.grouping import Grouping

_SURE_GAIN = 4
"""Copies must save so much, since an operand with repeated subscripts may give more entries than the model expects."""


@dataclass(frozen=True)
class Extraction:
    program: Program
    names: Names
    remarks: Remarks

    def steps(self, statement: Assign) -> Steps:
        """The statement with as few operands copied out as it takes to cost no more than their entries."""
        if not (gathered := [each for each in sparse_patterns(statement.value) if is_gathered(each)]):
            return (statement,)
        chosen, least = [], self._cost((statement,))
        if len(gathered) > 1 and (cost := self._cost(self._with_copies(statement, gathered))) * _SURE_GAIN < least:
            chosen, least = gathered, cost
        for access in gathered:
            other = [each for each in gathered if (each in chosen) != (each == access)]
            cost = self._cost(self._with_copies(statement, other))
            if cost < least if access in chosen else cost * _SURE_GAIN < least:
                chosen, least = other, cost
        if self._sweeps(self._with_copies(statement, chosen)[-1]):  # Then `fill-values` needs whole operands.
            chosen = gathered
        for access in gathered:
            if access in chosen:
                self.remarks.applied(statement.label, f"{format_expr(access)} is built from its entries")
            else:
                self.remarks.declined(statement.label, f"its loops can go straight to {format_expr(access)}")
        return self._with_copies(statement, chosen)

    def _with_copies(self, statement: Assign, accesses: list[Access]) -> Steps:
        before: list[Step] = []
        for access in accesses:
            if access not in sparse_patterns(statement.value):
                continue
            value = self._as_sum(access, statement, before)
            if statement.value == access and statement.target.is_sparse:
                return *before, replace(statement, value=value)
            indices = storage_order(access)
            copy = temporary(self.names.fresh(access.tensor.name), value, indices, statement, sparse=True)
            is_padded = access.tensor.encoding.is_padded
            before.append(Prepare((Assign(copy.tensor, indices, value, statement.label, is_padded),)))
            statement = substitute(statement, {access: copy})
        return *before, statement

    def _as_sum(self, access: Access, statement: Assign, before: list[Step]) -> Reduction:
        subscripts, equations = list(access.subscripts), dict[Index, Expr]()
        for dimension, subscript in enumerate(access.subscripts):
            if free_indices(subscript) and not isinstance(subscript, Index):
                index = subscripts[dimension] = Index(self.names.fresh("k"), access.tensor.shape[dimension])
                equations[index] = Binary(BinaryOp.EQ, index, self._plain(unclamped(subscript), statement, before))
        monoid = Monoid.ANY if access.type is DType.BOOL else Monoid.SUM
        element = replace(access, subscripts=tuple(subscripts))
        return Reduction(
            monoid, tuple(equations), element, all_of(equations.values()), needs_a_term=True, span=access.span
        )

    def _plain(self, subscript: Expr, statement: Assign, before: list[Step]) -> Expr:
        """Equations are solved only if they read dense operands, so any other list of subscripts becomes one."""
        if is_plain(subscript) or len(indices := free_indices(subscript)) > 1:
            return subscript
        listed = temporary(self.names.fresh("subscripts"), subscript, indices, statement, sparse=False)
        before.append(Prepare((Assign(listed.tensor, indices, subscript, statement.label),)))
        return listed

    def _cost(self, steps: Steps) -> float:
        """With the tables that `lookups` will add."""
        grouping = Grouping(self.program, self.names, Remarks(self.remarks.pass_name), is_quiet=True)
        parts = (part for statement in find(steps, Assign) for part in find(grouping.steps(statement), Assign))
        return sum(total_cost(plans_for(part, CostModel(part), self.program)) for part in parts)

    def _sweeps(self, statement: Step) -> bool:
        assert isinstance(statement, Assign)
        shapes = [set(tensor.shape) for tensor in self.program.declared if not tensor.is_sparse]
        return any(complexity(plan, shapes).sweep for plan in plans_for(statement, CostModel(statement), self.program))
