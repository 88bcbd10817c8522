"""Sparse results whose last index lies under a reduction, as in a product of sparse matrices.

Each row collects its values in a `Workspace`, so memory follows the result and not the partial products.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from sparsec.ir.encodings import in_order
from sparsec.ir.loop import Body, Iterations, LevelWalk, Load, Search, Set, Store
from sparsec.ir.node import find, rewrite, substitute
from sparsec.ir.primitives import Insert, Refill, Workspace
from sparsec.ir.scalar import FALSE, ONE, TRUE, ZERO, Expr, Var, cast, maximum, product
from sparsec.ir.steps import Allocate, Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Index, Reduction
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.layouts import is_in_order, result_of
from sparsec.passes.builder import Builder
from sparsec.passes.schedule.cleanup import cleaned
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.nest import Nest
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.packing import Entries, pack
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.widths import checking_coordinates, define_count
from sparsec.passes.step_builder import StepBuilder, first_that_holds


def build_in_workspace(steps: StepBuilder, plan: Plan) -> None:
    """Rows go straight into a csr-like result. For any other, those that can have entries are listed first."""
    assert plan.scatters
    statement = plan.statement
    head = plan.outer[: len(statement.indices) - 1]
    (last,) = (index for index in statement.indices if index not in head)
    rows = _Rows(steps, plan, plan.scatters, head, last)
    by_rows = in_order([statement.indices.index(index) for index in (*head, last)], len(head))
    if statement.target.encoding.levels == by_rows.levels:
        rows.build_all()
    else:
        rows.build_listed()


@dataclass(frozen=True)
class _Rows:
    """The indices in `head` pick a row, and `last` runs along it."""

    steps: StepBuilder
    plan: Plan
    reduction: Reduction
    head: Sequence[Index]
    last: Index

    def build_all(self) -> None:
        steps, target, depth = self.steps, self.plan.statement.target, len(self.head)
        row, total, extents = steps.names.var("row"), steps.names.var("entries"), [index.extent for index in self.head]
        outermost, *others = (row // product(extents[place + 1 :]) for place in range(depth))
        body = self._body([outermost, *(each % extent for each, extent in zip(others, extents[1:], strict=True))])
        coordinates, values = target.coordinates(depth), target.values if target.stores_values else None
        rows, pattern = product(extents), cleaned(without_values(body))

        def build(body: Body, values: Buffer | None) -> None:
            with (
                checking_coordinates(steps, target, [depth]) as note,
                steps.kernel("check_coordinates") as code,
                code.loop("row", rows, Iterations.REDUCTION, unroll=1) as each,
            ):
                noted = rewrite(body, lambda node: note(depth, node.coordinate) if isinstance(node, Insert) else node)
                code.add(*cleaned(substitute(noted, {row: each})))
            with steps.nested() as checks:
                define_count(steps, target, depth, total)
            starts = self._workspace(row, rows, body, total, tuple(checks), coordinates, values)
            steps.add(Allocate(target.positions(depth), target.positions_length(depth)))
            with steps.for_each("store_positions", target.positions_length(depth)) as (code, place):
                code.add(
                    Store(target.positions(depth), place, cast(Load(starts, place), target.encoding.position_type))
                )

        def at_once() -> Steps:
            with steps.nested() as added:
                build(body, values)
            return tuple(added)

        def pattern_first() -> Steps:
            with steps.nested() as added:
                with steps.prepare():
                    build(pattern, None)
                if values:
                    known = target.positions(depth), target.count(depth), coordinates
                    steps.add(
                        Refill(row, rows, self.last.extent, self.reduction.monoid, body, *known, values, steps.label)
                    )
            return tuple(added)

        steps.add(*first_that_holds([(self._lasts(pattern), pattern_first), (TRUE, at_once)]))

    def _lasts(self, pattern: Body) -> Expr:
        """Whether the operands are bound that decide where a row inserts."""
        owners = [buffer.owner for buffer in find(pattern, Buffer)]
        if self.steps.target.subgroup > 1 or not all(owners):
            return FALSE
        tensors = [*(owner.tensor for owner in owners if owner), *(walk.tensor for walk in find(pattern, LevelWalk))]
        return self.steps.is_bound(tensors, self.plan.statement.target)

    def build_listed(self) -> None:
        steps, statement, names = self.steps, self.plan.statement, self.steps.names
        listed, rows = self._list_rows()
        row, total, target = names.var("row"), names.var("entries"), statement.target
        body = self._body([Load(buffer, row) for buffer in listed])
        columns = names.buffer(self.last.name, INDEX)
        values = None if target.dtype is DType.BOOL else names.buffer("values", target.dtype)
        starts = self._workspace(row, rows, body, total, (), columns, values)
        coordinates = {index: steps.allocate(index.name, total) for index in self.head} | {self.last: columns}
        with steps.for_each("expand_rows", total) as (code, entry):
            own_row = code.let("row", Search(starts, ONE, rows + 1, entry + 1) - 1)
            for index, buffer in zip(self.head, listed, strict=True):
                code.add(Store(coordinates[index], entry, Load(buffer, own_row)))
        entries = Entries(tuple(coordinates[index] for index in statement.indices), values, total)
        is_sorted = is_in_order(result_of(statement), (*self.head, self.last))
        steps.add(*pack(entries, target, combine=None, is_sorted=is_sorted, label=steps.label, names=names))

    def _workspace(
        self, row: Var, rows: Expr, body: Body, total: Var, checks: Steps, columns: Buffer, values: Buffer | None
    ) -> Buffer:
        """Add the step, and return where its rows start."""
        starts, extent, monoid = self.steps.names.buffer("starts", INDEX), self.last.extent, self.reduction.monoid
        label = self.steps.label
        self.steps.add(Workspace(row, rows, extent, monoid, body, starts, total, checks, columns, values, label))
        return starts

    def _body(self, point: Sequence[Expr]) -> Body:
        """What the row at those coordinates inserts."""
        plan, code = self.plan, Builder(self.steps.names)
        emitter, inner = Emitter(code, plan.order), plan.outer[len(self.head) :]
        iterations = dict.fromkeys(inner, Iterations.REDUCTION) | {self.last: Iterations.PARALLEL}

        def insert(scope: Scope) -> None:
            with code.when(emitter.value(self.reduction.condition, scope)):
                scope = scope.nested()
                value = code.let("v", emitter.value(self.reduction.body, scope))
                with code.when(value if value.type is DType.BOOL else emitter.present(self.reduction.body, scope)):
                    code.add(Insert(scope.point[self.last], value))

        scope = Scope({index: code.let(index.name, at) for index, at in zip(self.head, point, strict=True)})
        emitter.nest(plan.region, plan.uses, iterations).visit(scope, inner, insert)
        return cleaned(code.body)

    def _list_rows(self) -> tuple[list[Buffer], Expr]:
        """The coordinates of the rows that the operands' outer levels allow, in order, and how many there are."""
        steps, offsets = self.steps, self.steps.names.buffer("offsets", INDEX)
        with steps.nested() as counting:
            slots = self._walk_rows(offsets, None)
        steps.add(Allocate(offsets, slots + 1, zeroed=True), *counting)
        steps.scan(offsets, slots)
        rows = steps.read("rows", offsets, slots)
        listed = [steps.allocate(index.name, rows) for index in self.head]
        self._walk_rows(offsets, listed)
        return listed, rows

    def _walk_rows(self, offsets: Buffer, listed: list[Buffer] | None) -> Expr:
        """A kernel that counts the rows under each slot of the outermost loop, or lists them. Returns the slots."""
        outermost, *others = self.head
        with self.steps.kernel("list_rows") as code:
            iterations = dict.fromkeys(others, Iterations.SEQUENTIAL) | {outermost: Iterations.PARALLEL}
            nest = Nest(code, self.plan.region, sparse_patterns(self.plan.uses), iterations)

            def at_slot(scope: Scope) -> None:
                slot = nest.slots[-1].number
                place = code.declare("next", Load(offsets, slot) if listed else ZERO)

                def at_row(inner: Scope) -> None:
                    for index, buffer in zip(self.head, listed or (), strict=False):
                        code.add(Store(buffer, place, inner.point[index]))
                    code.add(Set(place, place + 1))

                nest.visit(scope.nested(), others, at_row)
                if not listed:
                    code.add(Store(offsets, slot, place))

            nest.visit(Scope(), [outermost], at_slot)
        return reduce(maximum, [slot.count for slot in nest.slots] or [ZERO])


def without_values(body: Body) -> Body:
    return rewrite(body, lambda node: Insert(node.coordinate, TRUE) if isinstance(node, Insert) else node)
