"""Choosing how a scatter with places from data runs. Atomic updates of one element would wait for one another.

A GPU first samples the places. One hot row is left out of the scatter, and summed as any reduction is. With several,
and wherever the places last and each term is a whole row, the terms are grouped and the scatter becomes a gather.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace

from sparsec.ir.encodings import dense
from sparsec.ir.loop import Iterations, Store
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import substitute
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Const, Expr, Var, all_of, cast, equal, select, unequal
from sparsec.ir.steps import Read, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access, Assign, Index, Reduction
from sparsec.ir.types import INDEX
from sparsec.passes.analysis.layouts import result_of, storage_order
from sparsec.passes.schedule.bits import GOLDEN_RATIO
from sparsec.passes.sparsify.keys import Keys, row_number
from sparsec.passes.sparsify.levels import dense_position
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.step_builder import StepBuilder, first_that_holds

_FEWEST_TERMS = 4096
"""With fewer, the longest queue is shorter than the wait for the samples."""
_SAMPLES, _HOT = 128, 8
_NONE, _SEVERAL, _FIRST_ROW = range(3)
"""The verdicts on the samples. From the last one on, they number the one hot row."""


@dataclass(frozen=True)
class KeyedScatter:
    """`lower` takes statements to kernels."""

    steps: StepBuilder
    keys: Keys
    lower: Callable[[Steps], Steps]

    def write(self, plan: Plan, scatter: Callable[[Plan], None]) -> None:
        steps, keys = self.steps, self.keys
        is_grouped = steps.is_bound(keys.operands) if keys.has_features and keys.can_group else FALSE
        is_sampled = (keys.points >= _FEWEST_TERMS) & ~is_grouped if steps.target.subgroup > 1 else FALSE
        verdict = None if is_sampled == FALSE else self._verdict(is_sampled)
        if verdict and keys.can_group:
            is_grouped |= equal(verdict, _SEVERAL)

        def directly() -> Steps:
            with steps.nested() as added:
                row = row_number(keys.rows, {index: index for index in keys.rows})
                scatter(replace(plan, reaches=unequal(row + _FIRST_ROW, verdict)) if verdict else plan)
                if verdict:
                    with steps.when(verdict >= _FIRST_ROW):
                        self._reduce_row(verdict - _FIRST_ROW)
            return tuple(added)

        steps.add(*first_that_holds([(is_grouped, lambda: self.lower(keys.grouped(steps.names))), (TRUE, directly)]))

    def _verdict(self, is_sampled: Expr) -> Var:
        steps = self.steps
        one, other = (Index(steps.names.fresh("sample"), Const(_SAMPLES)) for _ in range(2))
        verdict = steps.define("hot", _NONE)
        with steps.when(is_sampled), steps.prepare():
            row = self._stored("rows", (one,), self._sampled_row(one))
            alike = Reduction(Monoid.SUM, (other,), cast(equal(row, replace(row, subscripts=(other,))), INDEX))
            hot = self._stored("hot", (one,), select(alike >= _HOT, row, -1))
            first, last = (Reduction(monoid, (one,), hot, hot >= 0) for monoid in (Monoid.MIN, Monoid.MAX))
            found = self._stored(
                "verdict", (), select(last < 0, _NONE, select(first < last, _SEVERAL, last + _FIRST_ROW))
            )
            steps.add(Read(verdict, found.tensor.values, ZERO))
        return verdict

    def _sampled_row(self, sample: Index) -> Expr:
        """The number of the row that a term goes to, or -1. Terms at even distances might all be alike."""
        keys, point = self.keys, dict[Index, Expr]()
        mixed: Expr = sample
        for index in keys.keyed:
            mixed = ((mixed + 1) * GOLDEN_RATIO >> 17) & ((1 << 46) - 1)
            point[index] = mixed % index.extent
        places = point | {index: substitute(place, point) for index, place in keys.places.items()}
        is_inside = all_of((places[index] >= 0) & (places[index] < index.extent) for index in keys.places)
        return select(is_inside, row_number(keys.rows, places), -1)

    def _reduce_row(self, number: Expr) -> None:
        steps, keys, statement = self.steps, self.keys, self.keys.statement
        row: dict[Index, Expr] = {}
        for index in reversed(keys.rows):
            row[index], number = steps.define("row", number % index.extent), number // index.extent
        features = tuple(index for index in storage_order(result_of(statement)) if index not in row)
        condition = all_of([*(equal(place, index) for index, place in keys.places.items()), *keys.other_conditions])
        total = self._stored("total", features, substitute(replace(keys.reduction, condition=condition), row))
        with steps.kernel("hot_row") as code, ExitStack() as loops:
            point = row | {
                at: loops.enter_context(code.loop(at.name, at.extent, Iterations.PARALLEL)) for at in features
            }
            place = dense_position(statement.target, tuple(point[index] for index in statement.indices))
            code.add(Store(statement.target.values, place, Scope(point).at_point(total)))

    def _stored(self, hint: str, indices: tuple[Index, ...], value: Expr) -> Access:
        shape = tuple(index.extent for index in indices)
        tensor = TensorDecl(self.steps.names.fresh(hint), value.type.element, shape, dense(len(shape)))
        self.steps.add(*self.lower((Assign(tensor, indices, value, self.steps.label),)))
        return Access(tensor, indices)
