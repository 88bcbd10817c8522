"""A `Workspace` on the CPU: Gustavson's algorithm, with a table for each thread.

Threads claim batches of rows of about equal cost. A table has a slot for every coordinate if that is no more than the
work to do, and is hashed if not. Slots are stamped with the row that last used them, so nothing is ever cleared.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sparsec.ir.loop import BLOCK, Grid, Load, Range, Search, Set, Store, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.primitives import Insert, Workspace
from sparsec.ir.program import Target
from sparsec.ir.scalar import ONE, ZERO, Expr, Var, cast, ceil_div, equal, maximum, minimum, unequal
from sparsec.ir.steps import Allocate
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.primitives.cpu_row_sort import BitmapSorter, shell_sort
from sparsec.passes.primitives.rows import Spread, allocate_result, hashed, key_type, row_cost, run_row
from sparsec.passes.primitives.threads import ceil_log2, each_element, task_count
from sparsec.passes.step_builder import StepBuilder

BATCHES_PER_THREAD = 32
ALWAYS_DENSE = 1 << 16
"""Tables with this many slots in all take no time to set up."""


def build_rows_on_cpu(out: StepBuilder, step: Workspace, target: Target) -> None:
    costs = out.allocate("costs", step.rows + 1)
    with each_element(out, "row_costs", step.rows, target) as (code, row):
        code.add(Store(costs, row, row_cost(code, step, row, Spread())[0] + 1))
    out.scan(costs, step.rows)
    work = out.read("work", costs, step.rows)
    plan = _Plan(out, step, target, costs, work, out.define("threads", task_count(work)))
    # A dense table's stamps have 32 bits, to save cache.
    is_dense = (step.extent * plan.threads <= maximum(work, ALWAYS_DENSE)) & (step.rows < (1 << 32) - 1)
    out.add(Allocate(step.starts, step.rows + 1))
    for phase in _count, _fill:
        if phase is _fill:
            allocate_result(out, step)
        with out.when(is_dense):
            phase(plan, _DenseTable.allocate(plan))
        with out.when(~is_dense):
            phase(plan, _HashTable.allocate(plan))


@dataclass(frozen=True)
class _Plan:
    """`costs` holds the prefix sums of the rows' costs, and `work` is their total."""

    out: StepBuilder
    step: Workspace
    target: Target
    costs: Buffer
    work: Expr
    threads: Expr

    def longest(self, row: Expr) -> Expr:
        """A bound on the row's length."""
        return minimum(Load(self.costs, row + 1) - Load(self.costs, row), self.step.extent)

    @contextmanager
    def each_row(self, hint: str) -> Iterator[tuple[Builder, Var]]:
        claimed = self.out.allocate("claimed", 1, zeroed=True)
        batch = self.out.define("batch", ceil_div(self.work, self.threads * BATCHES_PER_THREAD))
        with self.out.kernel(hint, Grid(self.threads)) as code:
            done = code.declare("done", ZERO)
            with code.while_(done < self.work):
                start = code.names.var("start")
                code.add(Update(claimed, ZERO, Monoid.SUM, batch, atomic=True, previous=start))
                code.add(Set(done, start + batch))
                first, stop = (code.let("row", Search(self.costs, ZERO, self.step.rows, at)) for at in (start, done))
                with code.loop("row", Range(first, stop)) as row:
                    yield code, row


@dataclass(frozen=True)
class _DenseTable:
    """`slots` for each thread, one after another."""

    slots: Expr
    stamps: Buffer

    @staticmethod
    def allocate(plan: _Plan) -> _DenseTable:
        slots = plan.step.extent
        return _DenseTable(slots, plan.out.allocate("stamps", plan.threads * slots, DType.U32, zeroed=True))

    def slot(self, code: Builder, row: Expr, key: Expr) -> Expr:
        return code.let("slot", BLOCK * self.slots + key)


@dataclass(frozen=True)
class _HashTable:
    slots: Expr
    stamps: Buffer
    keys: Buffer
    plan: _Plan

    @staticmethod
    def allocate(plan: _Plan) -> _HashTable:
        out = plan.out
        longest = out.allocate("longest", 1, zeroed=True)
        with each_element(out, "longest_row", plan.step.rows, plan.target) as (code, row):
            code.add(Update(longest, ZERO, Monoid.MAX, plan.longest(row), atomic=True))
        slots = out.read("longest", longest, 0) * 4  # Room for twice the row, rounded up to a power of two.
        stamps = out.allocate("stamps", plan.threads * slots, zeroed=True)
        return _HashTable(slots, stamps, out.allocate("keys", plan.threads * slots), plan)

    def slot(self, code: Builder, row: Expr, key: Expr) -> Expr:
        """The slot that holds the key, or the free one that is to."""
        bits, first = code.let("bits", ceil_log2(self.plan.longest(row) * 2)), BLOCK * self.slots
        probe = code.declare("probe", hashed(key, bits))
        is_taken = equal(Load(self.stamps, first + probe), row + 1)
        with code.while_(is_taken & unequal(Load(self.keys, first + probe, is_taken), key)):
            code.add(Set(probe, (probe + 1) & ((ONE << bits) - 1)))
        slot = code.let("slot", first + probe)
        code.add(Store(self.keys, slot, key))
        return slot


_Table = _DenseTable | _HashTable


def _stamp(code: Builder, table: _Table, row: Expr, slot: Expr, length: Var) -> None:
    """Count the slot if it is new to the row; without a branch, which would be hard to predict."""
    stamp = cast(row + 1, table.stamps.element)
    code.add(Set(length, length + cast(unequal(Load(table.stamps, slot), stamp), INDEX)))
    code.add(Store(table.stamps, slot, stamp))


def _count(plan: _Plan, table: _Table) -> None:
    with plan.each_row("count_rows") as (code, row):
        length = code.declare("length", 0)

        def insert(entry: Insert) -> None:
            _stamp(code, table, row, table.slot(code, row, entry.coordinate), length)

        run_row(code, plan.step, row, Spread(), insert)
        code.add(Store(plan.step.starts, row, length))


def _fill(plan: _Plan, table: _Table) -> None:
    out, step = plan.out, plan.step
    # Each insertion writes its coordinate after those found so far, and only a new one stays.
    found = out.allocate("found", plan.threads * (table.slots + 1), key_type(step))
    totals = step.values and _allocate_totals(plan, plan.threads * table.slots, step.values.element)
    sorter = BitmapSorter(out, plan.threads, step.extent) if isinstance(table, _DenseTable) else None
    with plan.each_row("fill_rows") as (code, row):
        first = code.let("first", BLOCK * (table.slots + 1))
        stop = code.declare("stop", first)

        def insert(entry: Insert) -> None:
            slot = table.slot(code, row, entry.coordinate)
            code.add(Store(found, stop, cast(entry.coordinate, found.element)))
            _stamp(code, table, row, slot, stop)
            if totals:
                code.add(Update(totals, slot, step.monoid, entry.value))

        run_row(code, step, row, Spread(), insert)
        (sorter.sort if sorter else shell_sort)(code, found, first, stop)
        shift = code.let("shift", Load(step.starts, row) - first)
        with code.loop("place", Range(first, stop)) as place:
            key = code.let("key", load_index(found, place))
            code.add(Store(step.coordinates, place + shift, cast(key, step.coordinates.element)))
            if totals and step.values:
                slot = table.slot(code, row, key)
                code.add(Store(step.values, place + shift, Load(totals, slot)))
                code.add(Store(totals, slot, step.monoid.identity(totals.element)))


def _allocate_totals(plan: _Plan, length: Expr, dtype: DType) -> Buffer:
    """The slots' values. Between rows, all are the identity."""
    monoid = plan.step.monoid
    totals = plan.out.allocate("totals", length, dtype, zeroed=monoid.ignores_zeros)
    if not monoid.ignores_zeros:
        with each_element(plan.out, "reset_totals", length, plan.target) as (code, slot):
            code.add(Store(totals, slot, monoid.identity(dtype)))
    return totals
