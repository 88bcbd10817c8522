"""The terms of a sparse result in the order of its loops: counted once, and then listed as often as is needed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sparsec.ir.loop import LevelWalk
from sparsec.ir.node import find
from sparsec.ir.presence import Equation
from sparsec.ir.scalar import Cast, Expr
from sparsec.ir.steps import Check
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import Index
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.layouts import is_affordable
from sparsec.passes.base import Declined
from sparsec.passes.sparsify.assembly import Counting
from sparsec.passes.sparsify.entry_lists import Entries
from sparsec.passes.sparsify.entry_maps import deciding_code
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.result_entries import ResultEntries
from sparsec.passes.sparsify.single_terms import sole_point
from sparsec.passes.step_builder import StepBuilder


@dataclass(frozen=True)
class Terms:
    result: ResultEntries
    count: Expr
    fill: Callable[[dict[Index, Buffer], Buffer | None], None]

    @staticmethod
    def of(steps: StepBuilder, plan: Plan) -> Terms:
        counting = Counting(steps, plan, by_blocks=steps.target.subgroup == 1)
        if steps.target.subgroup > 1:
            from sparsec.passes.sparsify.assembly_by_slots import ranked

            with suppress(Declined):
                ranking, _ = ranked(counting)

                def fill(coordinates: Mapping[Index, Buffer], values: Buffer | None) -> None:
                    by_dimension = {plan.statement.indices.index(index): to for index, to in coordinates.items()}
                    ranking.fill(f"{plan.statement.target.name}.fill", by_dimension, values)

                return Terms(counting, ranking.total, fill)
        offsets, count = counting.count()
        return Terms(counting, count, partial(counting.fill, offsets))

    def listed(self, dtype: DType | None) -> Entries:
        """With values if they are given a type."""
        steps, indices = self.result.steps, self.result.plan.statement.indices
        coordinates = {index: steps.allocate(index.name, self.count, self._coordinate_type(index)) for index in indices}
        values = dtype and steps.allocate("values", self.count, dtype)
        self.fill(coordinates, values)
        return Entries(tuple(coordinates.values()), values, self.count, self.result.listed_by)

    def values(self, dtype: DType) -> Buffer:
        self.fill({}, values := self.result.steps.allocate("values", self.count, dtype))
        return values

    def _coordinate_type(self, index: Index) -> DType:
        plan, target = self.result.plan, self.result.target
        match sole_point(plan.outer, index, plan.region):
            case Equation(_, Cast(subscript)) if subscript.type.element.bits <= 32:
                return DType.U32
        if (width := target.encoding.coordinate_width) > 32 or not is_affordable(index, plan.statement):
            return INDEX
        message = f"{target.name} has an extent of {{}}, too great for crdWidth = {width}"
        self.result.steps.add(Check(index.extent - 1 <= DType.U32.highest, message, (index.extent,)))
        return DType.U32


def deciding_tensors(result: ResultEntries) -> list[TensorDecl]:
    """Those that have a say in which entries the result has."""
    code = deciding_code(result)
    owners = (buffer.owner.tensor for buffer in find(code, Buffer) if buffer.owner)
    return list(dict.fromkeys([*owners, *(walk.tensor for walk in find(code, LevelWalk))]))
