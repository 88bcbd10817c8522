"""Labels that spread until none changes may spread in any order. For the CPU.

    repeat N while changed:
      next[i] = min(c[i], min(j: c[j] where A[i, j]));  changed = any(i: next[i] < c[i]);  c[i] = next[i]

Each element ends with the least label that can reach it, within as many rounds as there are elements. If that many are
left, the rounds may start from any state on the way. A sweep in place carries a label as far as the numbering allows,
where a round takes it along one edge.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from sparsec.ir.loop import BLOCK, BLOCKS, For, Grid, Iterations, Load, Offset, Range, Set, Store, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import find
from sparsec.ir.scalar import (
    ZERO,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    binary,
    cast,
    maximum,
    minimum,
    select,
    unequal,
)
from sparsec.ir.steps import PROCESSORS, Define, Loop
from sparsec.ir.tensor import Access, free_indices
from sparsec.ir.types import INDEX, DType, Kind
from sparsec.passes.frontiers.elements import WORK_OF_ELEMENT, State, renewed
from sparsec.passes.frontiers.flows import Flow
from sparsec.passes.frontiers.formulas import elements_in
from sparsec.passes.frontiers.orientations import Orientation
from sparsec.passes.schedule.balance import divide
from sparsec.passes.sparsify.direct_conversion import Rows
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.step_builder import StepBuilder

_ENTRIES_A_TASK = 1 << 15
_IDLING_SWEEPS = 4
"""If most threads have no task, it goes on only for as long as a good numbering needs."""
_FEW = 8
"""Once a sweep changes less than one element in so many, a frontier does better."""


@dataclass(frozen=True)
class HeadStart:
    flow: Flow
    labels: Access

    @staticmethod
    def of(state: State) -> HeadStart | None:
        (flow, *others), round_ = state.activity.flows, state.activity.round
        reduction, carried = flow.product.reduction, round_.vectors.keys() | round_.scalars.keys()
        read = elements_in(*round_.outputs, *round_.scalars.values()) & carried
        if others or len(read) != 1 or len(round_.point) != 1 or reduction.monoid not in (Monoid.MIN, Monoid.MAX):
            return None
        (old,), op, product = read, reduction.monoid.op, flow.product
        new = round_.vectors.get(old)
        if old.type.element.kind is not Kind.INTEGER or list(product.operands.values()) != [old]:
            return None
        if new is None or new not in (binary(op, old, product.result), binary(op, product.result, old)):
            return None
        label = Access(next(iter(product.operands)), (product.sender,))
        if reduction.body != label or any(each.tensor == label.tensor for each in find(reduction.condition, Access)):
            return None
        low, high = (new, old) if reduction.monoid is Monoid.MIN else (old, new)
        changes = (low < high, high > low, unequal(new, old), unequal(old, new))
        counts = [each.result for each in round_.totals if each.monoid is Monoid.SUM and each.term in changes]
        return HeadStart(flow, old) if _tested_count(round_.scalars[state.holds]) in counts else None

    def write(self, steps: StepBuilder, pulled: Orientation, entries: Expr) -> None:
        """Sweep up and down in turn. The tasks' copies of the labels are no more than the entries and one vector."""
        size = self.labels.tensor.value_count
        tasks = steps.define("tasks", minimum(entries // maximum(size, _ENTRIES_A_TASK) + 1, PROCESSORS))
        goes_down, changes = steps.define("goes_down", 0), steps.define("changes", size)
        with steps.nested() as turn:
            steps.add(Define(changes, self._sweep(steps, pulled, tasks, goes_down)), Define(goes_down, 1 - goes_down))
        most = select(tasks * 2 >= PROCESSORS, size, _IDLING_SWEEPS)
        steps.add(Loop(most, (), changes * _FEW > size, tuple(turn)))

    def _sweep(self, steps: StepBuilder, pulled: Orientation, tasks: Expr, goes_down: Expr) -> Expr:
        """A task sees the new labels of its own rows, and the old ones of the others. Returns how many changed."""
        (index,), tensor, product = free_indices(self.labels), self.labels.tensor, self.flow.product
        size, old = tensor.value_count, renewed(steps, [self.labels])[tensor]
        copies, total = steps.allocate("labels", tasks * size, tensor.dtype), steps.allocate("changes", 1, zeroed=True)
        with steps.kernel("sweep", Grid(tasks)) as code:

            def place_of(row: Expr) -> Expr:
                return Offset((BLOCK, row), (tasks, size))

            with code.loop("row", size) as each:
                code.add(Store(copies, place_of(each), Load(old, each)))
            rows = divide(code, For(steps.names.var("row"), Range(ZERO, size), (), Iterations.PARALLEL))
            own, changes = (
                rows.by_cost(BLOCK, BLOCKS, partial(self._work_before, pulled)).domain,
                code.declare("changes", 0),
            )
            with code.loop("e", own, unroll=1) as number:
                row = code.let("row", select(goes_down > 0, own.stop - 1 - (number - own.start), number))
                label = Access(next(iter(product.operands)), (product.sender,))
                emitter = _Reading(code, (product.sender,), label, lambda sender: Load(copies, place_of(sender)))
                heard = emitter.value(pulled.reading_copies(self.flow), Scope({index: row}))
                new = code.let("label", product.reduction.monoid.combine(Load(old, row), heard))
                code.add(Store(copies, place_of(row), new), Store(tensor.values, row, new))
                code.add(Set(changes, changes + cast(unequal(new, Load(old, row)), INDEX)))
            code.add(Update(total, ZERO, Monoid.SUM, changes, atomic=True))
        return steps.read("changes", total, 0)

    def _work_before(self, pulled: Orientation, row: Expr) -> Expr:
        matrices = (pulled.matrix(self.flow, each) for each in self.flow.matrices)
        return sum(
            (load_index(each.tensor.positions(1), row) for each in matrices if Rows.of(each)), row * WORK_OF_ELEMENT
        )


def _tested_count(holds: Expr) -> Expr:
    """The count that must not be 0 for this to hold, and that is enough for it."""
    match holds:
        case Binary(BinaryOp.GT | BinaryOp.NE, inner, Const(0)):
            return _tested_count(inner)
        case Cast(inner, to) if to is DType.BOOL or to.element.bytes >= 4:  # Narrower counts would wrap.
            return _tested_count(inner)
    return holds


@dataclass(frozen=True)
class _Reading(Emitter):
    label: Access
    label_of: Callable[[Expr], Expr]

    def value(self, expr: Expr, scope: Scope) -> Expr:
        if expr == self.label:
            return self.label_of(scope.at_point(self.label.subscripts[0]))
        return super().value(expr, scope)
