"""Sharing the reduction of a tall, narrow matrix down its columns, of which there are too few to share.

for j in 0..N:                       for each strip of rows:  (one a task)
  reduce: for i in 0..M:      ->       for j in 0..N: partials[strip, j] = the reduction over its rows
    accumulate D[i, j]               for j in 0..N:
  y[j] = ...                           y[j] = ... of the reduction over the strips
"""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import BLOCK, For, Grid, Iterations, Kernel, Load, Offset, Range, Reduce
from sparsec.ir.node import find
from sparsec.ir.scalar import FALSE, ONE, ceil_div, maximum, minimum
from sparsec.ir.steps import Branch, Steps
from sparsec.ir.variables import written_buffers
from sparsec.passes.analysis.nests import counts_up, has_loops, leading_lets
from sparsec.passes.base import Declined
from sparsec.passes.cpu.partitions import Partitioner
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.rfactor import factored_loop, rfactor
from sparsec.passes.step_builder import StepBuilder

_STRIP = 1024
"""So few rows need no flush."""
_FEWEST_STRIPS, _MOST_COLUMNS = 8, 256
_LONG_RUN = 1024
"""A task that takes fewer columns reads too little of each row for the hardware to read ahead."""


def cut_long_columns(kernel: Kernel, columns: For, scheduled: Kernel, partitioner: Partitioner) -> Steps:
    """Steps that cut the kernel's last loop if the matrix turns out to be tall, and else run it as `scheduled`."""
    (lets, rest), names = leading_lets(columns.body), partitioner.names
    if not rest or not isinstance(reduce := rest[0], Reduce) or len(find(columns.body, For)) != 1:
        raise Declined("a column is not one reduction")
    rows, before = factored_loop(reduce), kernel.body[:-1]
    places = [load.index.coordinates for load in find(rows, Load) if isinstance(load.index, Offset)]
    if (rows.var, columns.var) not in places or not counts_up(rows, partitioner.work.local):
        raise Declined("the reduction does not walk down a matrix")
    is_tall = (rows.domain.stop >= _FEWEST_STRIPS * _STRIP) & (columns.domain.stop <= _MOST_COLUMNS)
    if is_tall == FALSE or partitioner.most_threads or has_loops(before) or written_buffers(reduce):
        raise Declined("its strips would not be tasks of their own")
    out = StepBuilder(names, kernel.label)
    partials = rfactor(out, reduce, out.define("strips", ceil_div(rows.domain.stop, _STRIP)), (columns,))
    strip = Range(BLOCK * _STRIP, minimum(BLOCK * _STRIP + _STRIP, rows.domain.stop))
    producing = partials.producing(BLOCK, replace(rows, domain=strip, most_trips=_STRIP))
    body = without_dead_code((*before, replace(columns, body=(*lets, *producing))))
    out.add(Kernel(names.fresh("strips"), kernel.label, body, grid=Grid(partials.count)))
    in_order = replace(partials.combining(), iterations=Iterations.SEQUENTIAL, unroll=1)
    finishing = replace(columns, body=(*lets, partials.combined(in_order), *rest[1:]), unroll=1)
    out.add(Kernel(names.fresh("combine"), kernel.label, without_dead_code((*before, finishing)), grid=Grid(ONE)))
    tasks = minimum(partitioner.tasks(columns), maximum(columns.domain.stop // _LONG_RUN, partitioner.threads))
    return (Branch(is_tall, out.steps, (replace(scheduled, grid=Grid(tasks)),)),)
