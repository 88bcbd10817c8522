"""Cutting rows that are too long for one task into chunks, which a kernel of their own reduces beforehand.

    for i in rows:                       for slot in slots:  (one a task)
      reduce acc:                          if a long row has a chunk that starts in this slot:
        for p in row i: ...                  partials[slot] = its reduction
      y[i] = f(acc)                ->    for i in rows:
                                           reduce acc:
                                             if the row is long: accumulate its chunks' partials
                                             else: for p in row i: ...
                                           y[i] = f(acc)

A slot is a stretch of `size` positions. A row's chunks have that length too, and the last one takes the remainder. So
no two start in one slot, and a chunk that starts in a slot holds the slot's last position.
"""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import BLOCK, Body, For, Grid, If, Kernel, Let, LevelWalk, Range, Reduce, Set, load_index
from sparsec.ir.node import find, substitute
from sparsec.ir.scalar import Expr, maximum, minimum, select
from sparsec.ir.steps import Define
from sparsec.passes.analysis.rows import RowWalk
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder
from sparsec.passes.cpu.partials import in_order
from sparsec.passes.cpu.partitions import MOST_PARTIALS, WORTH_A_TASK, Partitioner
from sparsec.passes.schedule.balance import Balance, balance
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.rfactor import rfactor
from sparsec.passes.schedule.wide_totals import can_drift
from sparsec.passes.step_builder import StepBuilder

_SHORTEST_CHUNK = 2048
_SHORT_ROW, _ROWS_A_LOOK = _SHORTEST_CHUNK, 64
_CHUNKS_A_THREAD = 8
_TASKS_WORTH_A_LAUNCH = 64
"""Looking for long rows takes a launch, which is negligible once each thread has this many tasks' worth of work."""


def cut_long_rows(out: StepBuilder, partitioner: Partitioner, before: Body, rows: For, task: Body) -> Body:
    """Add the kernel for the chunks, and have `task`, which runs in the place of `rows`, use their results."""
    walk = RowWalk.of(rows, partitioner.work.local)
    if not walk or not walk.reduce or not walk.covers_level or find(walk.after, Reduce):
        raise Declined("a row is not one reduction over its entries")
    level, entries, size = walk.level, walk.entries, out.names.var("chunk")
    slots = balance(walk, size=size)
    out.add(Define(size, _chunk_size(partitioner, rows, level.total)))
    partials = rfactor(out, walk.reduce, level.total // size, walk.dense_loops)
    length, first_slot = level.stop - level.start, level.start // size

    code = Builder(out.names)
    code.add(*before, Let(rows.var, slots.last_row(BLOCK)))
    number, count = code.let("chunk", BLOCK - first_slot), code.let("chunks", length // size)
    with code.when((count > 1) & (number < count)):
        first = code.let("first", level.start + number * size)
        last = code.let("last", select(number + 1 < count, first + size, level.stop))
        code.add(*walk.around(partials.producing(BLOCK, replace(entries, domain=level.within(first, last)))))
    out.add(Kernel(out.names.fresh("chunks"), out.label, without_dead_code(code.body), grid=Grid(partials.count)))

    *bounds, own_rows = task
    combining = in_order(partials.combining(Range(first_slot, first_slot + length // size)))
    with_chunks = substitute(own_rows, {entries: If(length >= size * 2, (combining,), (entries,), is_rare=True)})
    if len(find(rows, For)) > 2:
        return *bounds, with_chunks
    # Without a dense loop, a short row is so little work that asking for its length shows.
    code, are_short = Builder(out.names), level.total < size * 2
    if isinstance(own_rows, For) and any(can_drift(each.monoid, each.var.type) for each in walk.accumulators):
        are_short = _look_for_short_rows(code, own_rows, level)
        own_rows = substitute(own_rows, {entries: replace(entries, most_trips=_SHORT_ROW)})
    return *bounds, *code.body, If(are_short, (own_rows,), (out.names.refreshed(with_chunks),))


def _look_for_short_rows(code: Builder, rows: For, level: LevelWalk) -> Expr:
    """Whether the task's rows need neither chunks nor flushes, as seen from a few of their positions."""
    row, stop = code.declare("row", rows.domain.start), rows.domain.stop
    first, last = (load_index(level.positions, minimum(row + ahead, stop)) for ahead in (0, _ROWS_A_LOOK))
    with code.while_((row < stop) & (last - first <= _SHORT_ROW)):
        code.add(Set(row, row + _ROWS_A_LOOK))
    return row >= stop


def _chunk_size(partitioner: Partitioner, rows: For, total: Expr) -> Expr:
    """More than there are positions, where no row is to be cut."""
    threads = partitioner.threads
    slots = partitioner.most_threads or minimum(threads * _CHUNKS_A_THREAD, MOST_PARTIALS // 2)
    length = maximum(total // slots, _SHORTEST_CHUNK)
    if partitioner.most_threads:
        length += 1  # Rounding must not make more slots than threads.
    if partitioner.balance is Balance.NONZEROS:
        return length
    is_large = partitioner.work.of(rows) >= threads * (WORTH_A_TASK * _TASKS_WORTH_A_LAUNCH)
    has_few_rows = total >= rows.domain.stop * length
    return select((threads > 1) & (is_large | has_few_rows), length, total + 1)
