"""Reductions and scatters that several tasks take part in, with a partial result for each task."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

from sparsec.ir.loop import BLOCK, BLOCKS, Body, CoordinateAt, For, Grid, Iterations, Kernel, Reduce, Update
from sparsec.ir.node import Node, Tree, find, rewrite
from sparsec.ir.scalar import Expr, maximum, minimum, select
from sparsec.passes.analysis.rows import is_ragged
from sparsec.passes.base import Declined
from sparsec.passes.builder import Names
from sparsec.passes.cpu.partitions import MOST_PARTIALS, WORTH_A_TASK, Partitioner
from sparsec.passes.cpu.row_owners import RowOwners
from sparsec.passes.schedule.batch import batch
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.rfactor import factored_loop, rfactor, rfactor_updates
from sparsec.passes.step_builder import StepBuilder

_WORK_A_COPIED_ELEMENT = 8
"""A private copy must be filled, and then fetched from another core's cache."""
_PADDING = 16
"""Elements between private copies, which keep short ones off one another's cache lines."""


def reduce_in_tasks(out: StepBuilder, partitioner: Partitioner, before: Body, reduce: Reduce) -> Reduce:
    """Add a kernel for the reduction's partial results, and return the reduction that combines them.

    `before` is what precedes the reduction in its kernel, and has no effects.
    """
    loop = factored_loop(reduce)
    partials = rfactor(out, reduce, out.define("tasks", partitioner.tasks(loop)))
    body = without_dead_code((*before, *partials.producing(BLOCK, *partitioner.partition(loop)[0])))
    out.add(Kernel(out.names.fresh("partials"), out.label, body, grid=Grid(partials.count)))
    return partials.combined(in_order(partials.combining()))


def in_order(combining: For) -> For:
    """There are too few partial results for vectors, unrolling or flushes."""
    return replace(combining, iterations=Iterations.SEQUENTIAL, unroll=1, most_trips=MOST_PARTIALS)


def scatter_into_copies(out: StepBuilder, partitioner: Partitioner, kernel: Kernel, loop: For, length: Expr) -> None:
    """Run a kernel that ends in `loop`, whose updates collide in `length` elements, with a copy for each thread.

    That is several times as fast as atomics. Where the copies would cost more than they save, there is one task,
    unless the rows are wide enough for `RowOwners`.
    """
    affordable = partitioner.work.of(loop) // (length * _WORK_A_COPIED_ELEMENT + WORTH_A_TASK)
    count = maximum(minimum(affordable, partitioner.threads), 1)
    if owners := RowOwners.of(loop):
        most = owners.count(minimum(partitioner.threads, partitioner.work.of(loop) // WORTH_A_TASK), length)
        tasks = out.define("tasks", maximum(most, count))
        count = out.define("copies", select(most > count, 1, count))
    else:
        tasks = count = out.define("tasks", count)
    copies = rfactor_updates(out, loop, count, length, _PADDING)
    body = copies.producing(BLOCK, BLOCKS, *kernel.body[:-1], *partitioner.partition(loop, has_spare_tasks=False)[0])
    body = owners.sharing(body, tasks > count) if owners else body
    body = rewrite(body, partial(_unrolled, out.names))
    out.add(Kernel(out.names.fresh(kernel.name), out.label, body, grid=Grid(tasks)))
    combining = copies.combining()
    grid = Grid(select(copies.are_apart, partitioner.tasks(combining), 0))
    out.add(Kernel(out.names.fresh("combine"), out.label, partitioner.partition(combining)[0], grid=grid))


def _unrolled(names: Names, node: Node) -> Tree:
    """A loop that updates one element for each stored coordinate. Rows are often too short for a batch."""
    if isinstance(node, For) and find(node.body, CoordinateAt) and isinstance(node.body[-1], Update):
        with suppress(Declined):
            return replace(node, unroll=node.unroll or 2) if is_ragged(node) else batch(node, names)
    return node
