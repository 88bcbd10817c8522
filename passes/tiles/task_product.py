"""A dense product as a CPU's tasks. One kernel serves every shape, since its tiles are cut to fit as the program runs.

Their rows and columns are chosen so that tiles are about equal, and each thread has some. The depth is cut by the shape
alone, so the number of threads changes no bit.
"""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import For, Kernel
from sparsec.ir.node import Node, rewrite
from sparsec.ir.scalar import FALSE, TRUE, Const, Expr, ceil_div, maximum, minimum, product, select
from sparsec.ir.steps import PROCESSORS, Steps
from sparsec.ir.tiles import TileSchedule
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.tiles.product_loops import Point
from sparsec.passes.tiles.resources import micro_tile
from sparsec.passes.tiles.sizes import tile_count
from sparsec.passes.tiles.split_k import SplitProduct

_TASKS_A_THREAD = 2
_LEAST_TASK = 1 << 17
"""In multiply-adds."""
_LEAST_ROWS = 24
"""With fewer, copying the right operand takes about as long as multiplying by it."""
_DEEP_TASKS, _FEW_TILES, _FEWEST_STEPS = 128, 8, 4


class TaskProduct(SplitProduct):
    """With one part, it stores the result itself."""

    unroll = 1

    def steps(self, kernel: Kernel) -> Steps:
        c, names = self.contraction, self.b.names
        steps, whole_tiles = StepBuilder(names, kernel.label), maximum(tile_count(c, self.sizes), 1)
        size = maximum(
            ceil_div(self.dense_steps, Const(_DEEP_TASKS) // minimum(whole_tiles, _FEW_TILES)), _FEWEST_STEPS
        )
        is_deep = (whole_tiles <= _FEW_TILES) & (self.dense_steps >= 2 * _FEWEST_STEPS)
        self.cut(steps, select(is_deep, size, maximum(self.dense_steps, 1)))
        self._fit(steps)
        self.is_split = FALSE if is_deep == FALSE else self.parts > 1
        if self.is_split != FALSE:
            length = select(self.is_split, product(self.extents), 0)
            self.partials = steps.allocate("partials", length, c.summed_type)
        steps.add(replace(kernel, body=self.body(), schedule=TileSchedule()))
        if self.is_split != FALSE:
            with steps.when(self.is_split):
                combining = rewrite(self.combining(), _kept_small)
                steps.add(Kernel(names.fresh(f"{kernel.name}.combine"), kernel.label, combining))
        return steps.steps

    @property
    def _part_count(self) -> Expr:
        return maximum(super()._part_count, 1)

    def _fit(self, steps: StepBuilder) -> None:
        c, target, (rows, columns, depth) = self.contraction, self.b.names.target, self.sizes
        micro = micro_tile((rows, columns), c.summed_type, target)
        across = ceil_div(c.column.extent, columns)
        width = steps.define("tile_columns", _evenly(c.column.extent, across, micro[1]))
        others = maximum(product(index.extent for index in c.batch) * across * self.parts, 1)
        work = c.row.extent * width * minimum(self.size * depth, product(each.extent for each in c.reduction.indices))
        worth = minimum(work // _LEAST_TASK, c.row.extent // _LEAST_ROWS)
        wanted = select(PROCESSORS > 1, ceil_div(PROCESSORS * _TASKS_A_THREAD, others), 1)
        down = maximum(ceil_div(c.row.extent, rows), minimum(wanted, worth))
        self.lengths = {c.row: steps.define("tile_rows", _evenly(c.row.extent, down, micro[0])), c.column: width}

    def _store_part(self, corner: Point, part: Expr) -> None:
        with self.b.when(~self.is_split):
            self._store(corner, TRUE)
        if self.is_split != FALSE:
            with self.b.otherwise():
                super()._store_part(corner, part)


def _evenly(extent: Expr, parts: Expr, granule: int) -> Expr:
    """The least multiple of `granule` of which so many cover the extent."""
    return maximum(ceil_div(extent, maximum(parts, 1) * granule), 1) * granule


def _kept_small(node: Node) -> Node:
    """Each part is a deep product, beside which adding them is nothing."""
    return replace(node, unroll=1) if isinstance(node, For) else node
