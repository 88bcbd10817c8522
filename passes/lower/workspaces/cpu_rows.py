"""A `Workspace` on the CPU: Gustavson's algorithm, with a table for each thread.

Threads claim batches of rows of about equal cost. A table has a slot for every coordinate if setting those up is
no more than the work to do, and is hashed if not. Where the tables would outgrow the operands, fewer threads take part.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from sparsec.ir.loop import Body, For, Grid, Load, Range, Search, Set, Store, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, Tree, find, rewrite
from sparsec.ir.primitives import Insert, Refill, Workspace
from sparsec.ir.scalar import TRUE, ZERO, Expr, Var, cast, ceil_div, maximum, minimum
from sparsec.ir.steps import Allocate, Steps
from sparsec.ir.storage import Buffer
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder
from sparsec.passes.lower.threads import own_chunk, task_count
from sparsec.passes.lower.workspaces.cpu_hints import with_elements_prefetched
from sparsec.passes.lower.workspaces.cpu_tables import DenseTable, HashTable, Part, per_thread
from sparsec.passes.lower.workspaces.row_bodies import Spread, allocate_result, row_cost, run_row
from sparsec.passes.schedule.batch import batch
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.wide_totals import total_type
from sparsec.passes.sparsify.workspace import without_values
from sparsec.passes.step_builder import StepBuilder, first_that_holds

BATCHES_PER_THREAD = 32
_ROWS_A_TASK = 2048
ALWAYS_DENSE = 1 << 16
"""Tables with this many slots in all take no time to set up."""
WIDEST_DENSE = 1 << 25
"""Beyond this, searching a bitmap for a row's coordinates can take longer than hashing and sorting them."""
_SLOTS_A_KEY = 8
"""With their totals, so many dense slots take less memory than a hash table does for one key."""
_ALWAYS_ROOM = 4 << 20


def build_rows_on_cpu(out: StepBuilder, step: Workspace) -> None:
    plan = _Plan.of(out, step)
    out.add(Allocate(step.starts, step.rows + 1))
    longest = minimum(out.longest(plan.costs, step.rows, holds_starts=True), step.extent)

    def build(nbytes: Expr, make_table: Callable[[Expr], DenseTable | HashTable]) -> Steps:
        with out.nested() as steps:
            fitted = plan.with_room_for(nbytes)
            _count(fitted, table := make_table(fitted.threads))
            allocate_result(out, step)
            _fill(fitted, table)
        return tuple(steps)

    dense_bytes, hashed_bytes = step.extent * DenseTable.SLOT_BYTES, longest * HashTable.KEY_BYTES
    fits = (step.extent <= WIDEST_DENSE) & (step.rows <= DenseTable.MOST_ROWS)
    is_dense = fits & (plan.affords_dense | (step.extent <= longest * _SLOTS_A_KEY))
    dense = partial(build, dense_bytes, lambda threads: DenseTable(out, threads, step.extent))
    hashed = partial(build, hashed_bytes, lambda threads: HashTable(out, threads, plan.bound, longest))
    out.add(*first_that_holds([(is_dense, dense), (TRUE, hashed)]))


def refill_rows(out: StepBuilder, step: Refill) -> None:
    """A coordinate is its own slot, or else its place in the row is."""
    with out.prepare():
        plan = _Plan.of(out, step)
        longest = out.longest(step.starts, step.rows, holds_starts=True)
    out.add(Allocate(step.values, step.total))

    def refill(is_dense: bool) -> Steps:
        with out.nested() as steps:
            fitted, totals = plan.with_totals(step.extent if is_dense else longest, step.values)
            with fitted.each_row("refill_rows") as (code, row):
                start, stop = (code.let("bound", load_index(step.starts, row + end)) for end in (0, 1))

                def insert(entry: Insert) -> None:
                    key = entry.coordinate
                    code.add(totals.add(key if is_dense else Search(step.coordinates, start, stop, key) - start, entry))

                plan.run(code, row, insert, in_batches=is_dense)
                with code.loop("p", Range(start, stop), unroll=1) as position:
                    slot = code.let("slot", load_index(step.coordinates, position) if is_dense else position - start)
                    code.add(*totals.take(slot, position))
        return tuple(steps)

    out.add(*first_that_holds([(plan.affords_dense, partial(refill, True)), (TRUE, partial(refill, False))]))


@dataclass(frozen=True)
class _Plan:
    """`costs` holds the prefix sums of the rows' costs, and `work` is their total."""

    out: StepBuilder
    step: Workspace | Refill
    costs: Buffer
    work: Expr
    threads: Expr

    @staticmethod
    def of(out: StepBuilder, step: Workspace | Refill) -> _Plan:
        costs = out.allocate("costs", step.rows + 1)
        with (
            out.kernel("row_costs", Grid(ceil_div(step.rows, _ROWS_A_TASK))) as code,
            code.loop("row", own_chunk(code, _ROWS_A_TASK, step.rows), unroll=1) as row,
        ):
            code.add(Store(costs, row, row_cost(code, step, row, Spread())[0] + 1))
        out.scan(costs, step.rows)
        work = out.read("work", costs, step.rows)
        return _Plan(out, step, costs, work, out.define("threads", task_count(work)))

    @property
    def affords_dense(self) -> Expr:
        return self.step.extent <= maximum(self.work, ALWAYS_DENSE) // self.threads

    def run(
        self, code: Builder, row: Expr, insert: Callable[[Insert], object], in_batches: bool, counts: bool = False
    ) -> None:
        def batched(node: Node) -> Tree:
            with suppress(Declined):
                if isinstance(node, For) and isinstance(node.body[-1], Insert):
                    return batch(node, code.names)
            return node

        body = self.step.body
        body = with_elements_prefetched(body, without_dead_code(without_values(body)) if counts else body)
        body = rewrite(body, batched) if in_batches else body
        run_row(code, replace(self.step, body=body), row, Spread(), insert)

    def bound(self, row: Expr) -> Expr:
        """A bound on the row's length."""
        return minimum(Load(self.costs, row + 1) - Load(self.costs, row), self.step.extent)

    def with_room_for(self, nbytes: Expr, result_bytes: Expr = ZERO) -> _Plan:
        """With only as many threads as can have so much each, within the size of the operands and the result."""
        owners = (buffer.owner for buffer in find(self.step.body, Buffer))
        operands = dict.fromkeys(owner.tensor for owner in owners if owner)
        sizes = (length * buffer.element.bytes for each in operands for buffer, length in each.buffers().items())
        most = maximum(sum(sizes, result_bytes), _ALWAYS_ROOM) // maximum(nbytes, 1)
        return replace(self, threads=self.out.define("threads", maximum(minimum(self.threads, most), 1)))

    def with_totals(self, count: Expr, values: Buffer) -> tuple[_Plan, _Totals]:
        step, dtype = self.step, total_type(self.step.monoid, values.element).element
        result_bytes = step.total * (step.coordinates.element.bytes + values.element.bytes)
        fitted = self.with_room_for(count * dtype.bytes, result_bytes)
        slots = per_thread(self.out, "totals", fitted.threads, count, dtype, zeroed=step.monoid.ignores_zeros)
        if not step.monoid.ignores_zeros:
            with self.out.kernel("reset_totals", Grid(fitted.threads)) as code, code.loop("slot", count) as slot:
                code.add(slots.store(slot, step.monoid.identity(dtype)))
        return fitted, _Totals(slots, step.monoid, values)

    @contextmanager
    def each_row(self, hint: str) -> Iterator[tuple[Builder, Var]]:
        claimed = self.out.allocate("claimed", 1, zeroed=True)
        share = self.out.define("batch", ceil_div(self.work, self.threads * BATCHES_PER_THREAD))
        with self.out.kernel(hint, Grid(self.threads)) as code:
            done = code.declare("done", ZERO)
            with code.while_(done < self.work):
                start = code.names.var("start")
                code.add(Update(claimed, ZERO, Monoid.SUM, share, atomic=True, previous=start))
                code.add(Set(done, start + share))
                first, stop = (code.let("row", Search(self.costs, ZERO, self.step.rows, at)) for at in (start, done))
                with code.loop("row", Range(first, stop)) as row:
                    yield code, row


def _count(plan: _Plan, table: DenseTable | HashTable) -> None:
    with plan.each_row("count_rows") as (code, row):

        def run(add: Callable[[Expr], Expr]) -> None:
            plan.run(code, row, lambda entry: add(entry.coordinate), isinstance(table, DenseTable), counts=True)

        code.add(Store(plan.step.starts, row, table.count(code, row, run)))


def _fill(plan: _Plan, table: DenseTable | HashTable) -> None:
    step = plan.step
    plan, totals = plan.with_totals(table.slots, step.values) if step.values else (plan, None)
    with plan.each_row("fill_rows") as (code, row):
        start, stop = (code.let("bound", Load(step.starts, row + end)) for end in (0, 1))

        def run(add: Callable[[Expr], Expr]) -> None:
            def insert(entry: Insert) -> None:
                slot = add(entry.coordinate)
                if totals:
                    code.add(totals.add(slot, entry))

            plan.run(code, row, insert, in_batches=False)

        def emit(rank: Expr, key: Expr, slot: Expr) -> None:
            code.add(Store(step.coordinates, start + rank, cast(key, step.coordinates.element)))
            if totals:
                code.add(*totals.take(slot, start + rank))

        table.fill(code, row, stop - start, run, emit)


@dataclass(frozen=True)
class _Totals:
    """The slots' values, on their way to `values`. Between rows, all are the identity."""

    slots: Part
    monoid: Monoid
    values: Buffer

    def add(self, slot: Expr, entry: Insert) -> Update:
        buffer = self.slots.buffer
        return Update(buffer, self.slots.first + slot, self.monoid, cast(entry.value, buffer.element))

    def take(self, slot: Expr, position: Expr) -> Body:
        total, identity = self.slots.load(slot), self.monoid.identity(self.slots.buffer.element)
        return Store(self.values, position, cast(total, self.values.element)), self.slots.store(slot, identity)
