"""Split-K: a deep product with few tiles is cut along its depth, and a second kernel adds the parts in order."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import Accumulate, Accumulator, Body, Iterations, Kernel, Load, Offset, Range, Store
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import substitute
from sparsec.ir.scalar import FALSE, TRUE, Const, Expr, cast, ceil_div, constant, lift, maximum, minimum, product
from sparsec.ir.steps import Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.tensor import Index
from sparsec.ir.tiles import Element, Fill, StoreTile, TileSchedule, TileView
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.layouts import result_of, storage_order
from sparsec.passes.builder import Builder, Names
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.tiles.admission import Tileable
from sparsec.passes.tiles.product_loops import LeftOperand, Point, TiledProduct
from sparsec.passes.tiles.sizes import Sizes, tile_count

_BLOCKS, _MOST_TILES = 256, 64
"""The same on every GPU, so that all get the same bits."""
_SHALLOWEST_PART, _FEWEST_STEPS = 256, 8
_MOST_NARROW_RESULTS = 256


def pays(contraction: Tileable, sizes: Sizes) -> Expr:
    if contraction.blocks:
        return FALSE
    is_deep = product(index.extent for index in contraction.reduction.indices) >= 2 * _fewest_steps(sizes) * sizes.depth
    return is_deep & (tile_count(contraction, sizes) <= _MOST_TILES)


def is_narrow(contraction: Tileable) -> Expr:
    """Whether a tile would be nearly all padding, while threads that keep a few sums each would read whole lines."""
    c, results = contraction, contraction.row.extent * contraction.column.extent
    is_fitted = isinstance(results, Const)
    if is_fitted or c.left.tensor.is_sparse or storage_order(c.right)[-1] != c.column:
        return FALSE
    return results <= _MOST_NARROW_RESULTS


def in_parts(kernel: Kernel, contraction: Tileable, left: LeftOperand, sizes: Sizes, names: Names) -> Steps:
    steps = StepBuilder(names, kernel.label)
    split = SplitProduct(contraction, left, sizes, names)
    wanted = Const(_BLOCKS) // maximum(split.tiles, 1)
    split.cut(steps, maximum(ceil_div(split.dense_steps, wanted), _fewest_steps(sizes)))
    split.partials = steps.allocate("partials", product(split.extents), contraction.summed_type)
    schedule = TileSchedule(is_spare=True, is_part=True)
    steps.add(replace(kernel, name=names.fresh(f"{kernel.name}.parts"), body=split.body(), schedule=schedule))
    steps.add(Kernel(names.fresh(f"{kernel.name}.combine"), kernel.label, split.combining()))
    return steps.steps


def _fewest_steps(sizes: Sizes) -> int:
    return max(_SHALLOWEST_PART // sizes.depth, _FEWEST_STEPS)


class SplitProduct(TiledProduct):
    """Each of the `parts` takes `size` steps, and has a copy of the result in `partials`."""

    partials: Buffer
    unroll = 8
    """Of the loop that adds the parts."""

    def cut(self, steps: StepBuilder, size: Expr) -> None:
        self.order = storage_order(result_of(self.contraction.statement))
        self.size = steps.define("part_steps", size)
        self.parts = steps.define("parts", self._part_count)
        self.extents = (self.parts, *(index.extent for index in self.order))

    @property
    def _part_count(self) -> Expr:
        return ceil_div(self.dense_steps, self.size)

    def body(self) -> Body:
        c, b = self.contraction, self.b
        with b.loop("tile", self.tiles * self.parts, Iterations.PARALLEL) as block:
            number, tiles = cast(block, DType.U32), cast(self.tiles, DType.U32)
            corner, part = self._corner(number % tiles), b.let("part", cast(number // tiles, INDEX))
            b.add(Fill(self.accumulator, constant(0, c.summed_type)))
            first = b.let("first", part * self.size)
            self._sum_dense(corner, Range(first, b.let("last", minimum(first + self.size, self.dense_steps))))
            self._store_part(corner, part)
        return b.body

    def _store_part(self, corner: Point, part: Expr) -> None:
        c, partials, lengths = self.contraction, self.partials, tuple(map(lift, self._sides)) if self.lengths else ()
        origin, axes = (part, *map(corner.__getitem__, self.order)), (self._axis(c.row), self._axis(c.column))
        target = TileView(partials.name, partials, self.extents, origin, axes, self.accumulator.shape, lengths)
        self.b.add(StoreTile(target, self.accumulator, Element(c.summed_type)))

    def combining(self) -> Body:
        c, b, length = self.contraction, Builder(self.b.names), product(self.extents[1:])
        self.b, total = b, Accumulator(b.names.var("sum", c.summed_type), Monoid.SUM)
        with b.loop("point", length, Iterations.PARALLEL) as place:
            with b.reduce(total), b.loop("part", self.parts, unroll=self.unroll, most_trips=_BLOCKS) as part:
                b.add(Accumulate(total, Load(self.partials, Offset((part, place), (self.parts, length)))))
            value = self._epilogue(b.unravel(place, self.order), TRUE)
            b.add(Store(c.statement.target.values, place, value))
        return substitute(b.body, {Element(c.summed_type): total.var})

    def _axis(self, index: Index) -> int:
        return 1 + self.order.index(index)
