"""Writes a contraction as a loop over result tiles, each a sum of products of operand tiles."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparsec.ir.loop import Body, Iterations, LevelWalk, Range, coordinate_at
from sparsec.ir.scalar import (
    TRUE,
    ZERO,
    Const,
    Expr,
    all_of,
    cast,
    ceil_div,
    constant,
    minimum,
    product,
    select,
)
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import Access, Index, ZeroFilled
from sparsec.ir.tiles import (
    SELECTOR_DEPTH,
    SELECTOR_ROWS,
    SELECTOR_WORDS,
    Cooperative,
    Coordinate,
    Element,
    Fill,
    MultiplyAccumulate,
    Shape,
    StoreTile,
    TileView,
    Use,
)
from sparsec.ir.types import INDEX, DType, Kind
from sparsec.passes.analysis.factors import times
from sparsec.passes.analysis.layouts import result_of, storage_order
from sparsec.passes.analysis.presence import with_stored
from sparsec.passes.builder import Builder, Names
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.tiles.admission import Tileable, is_structured
from sparsec.passes.tiles.preparation import Preparation, held_extents
from sparsec.passes.tiles.sizes import Sizes, tile_count

BAND = 16
"""Tiles are numbered down bands of this many rows of tiles, so that those in flight share operands in the cache."""

Point = Mapping[Index, Expr]


@dataclass(frozen=True)
class LeftOperand:
    """The left operand as a tiled kernel reads it: with the buffer and extents of its selector, if it has one."""

    access: Access
    selector: tuple[Buffer, tuple[Expr, Expr]] | None = None

    @staticmethod
    def prepared(access: Access, selected: bool, preparation: Preparation) -> LeftOperand:
        """An n-of-m operand that no tensor core takes is multiplied as a dense one."""
        if selected:
            return LeftOperand(access, preparation.selector(access.tensor))
        if is_structured(access):
            return LeftOperand(replace(access, tensor=preparation.expanded(access.tensor)))
        return LeftOperand(access)


class TiledProduct:
    def __init__(self, contraction: Tileable, left: LeftOperand, sizes: Sizes, names: Names) -> None:
        self.contraction, self.sizes, self.b = contraction, sizes, Builder(names)
        self.left, self.selector = left.access, left.selector
        shape = sizes.rows, sizes.columns
        self.accumulator = Cooperative(names.fresh("sum"), contraction.summed_type, shape, Use.ACCUMULATOR)
        self.lengths: dict[Index, Expr] = {}
        """For the row and the column, if tiles are cut shorter than their `sizes`."""

    def body(self) -> Body:
        c, b = self.contraction, self.b
        with b.loop("tile", self.tiles, Iterations.PARALLEL) as tile:
            corner = self._corner(tile)
            b.add(Fill(self.accumulator, constant(0, c.summed_type)))
            self._store(corner, self._sum_blocks(corner) if c.blocks else self._sum_dense(corner))
        return b.body

    @property
    def tiles(self) -> Expr:
        return tile_count(self.contraction, self._sides)

    @property
    def _sides(self) -> tuple[Expr | int, Expr | int]:
        c = self.contraction
        return self.lengths.get(c.row, self.sizes.rows), self.lengths.get(c.column, self.sizes.columns)

    def _store(self, corner: Point, found: Expr) -> None:
        c = self.contraction
        target = self._view(result_of(c.statement), corner, (c.row, c.column), self.accumulator.shape)
        point = {**corner, c.row: Coordinate(0), c.column: Coordinate(1)}
        self.b.add(StoreTile(target, self.accumulator, self._epilogue(point, found)))

    def _epilogue(self, point: Point, found: Expr) -> Expr:
        """The statement's value, as a function of the accumulated element. `found` says if the sum met a block."""
        c, names = self.contraction, self.b.names
        total, has_terms = names.var("sum", c.summed_type), names.var("found", DType.BOOL)
        scaled = times(c.number, total)
        for scale in c.scales:
            scaled = scale * scaled
        if c.summed_type.kind is Kind.REAL and (c.scales or c.number < 0):  # A sum without terms is +0.
            scaled = select(has_terms & all_of(index.extent > 0 for index in c.reduction.indices), scaled, 0)
        statement = with_stored(c.statement, c.reduction, ZeroFilled(scaled), lambda: has_terms)
        scope = Scope(dict(point), values={total: Element(c.summed_type), has_terms: found})
        return Emitter(self.b, ()).value(statement.value, scope)

    def _corner(self, tile: Expr) -> Point:
        c, b, (down, across) = self.contraction, self.b, self._sides
        rows, columns = ceil_div(c.row.extent, down), ceil_div(c.column.extent, across)
        number, rows, columns = (cast(count, DType.U32) for count in (tile, rows, columns))  # Wider division is slow.
        corner = {}
        if c.batch:
            corner = b.unravel(cast(number // (rows * columns), INDEX), c.batch)
            number = b.let("tile", number % (rows * columns))
        if c.blocks:  # The dense operand is nearly all of the traffic, so one band has all rows.
            row, column = number % rows, number // rows
        else:
            top = b.let("top", number // (columns * BAND) * BAND)
            height, place = b.let("height", minimum(rows - top, BAND)), b.let("place", number - top * columns)
            row, column = top + place % height, place // height
        corner[c.row] = b.let(c.row.name, cast(row, INDEX) * down)
        corner[c.column] = b.let(c.column.name, cast(column, INDEX) * across)
        return corner

    @property
    def dense_steps(self) -> Expr:
        c = self.contraction
        outer = product(index.extent for index in c.reduction.indices if index != c.depth)
        return outer * ceil_div(c.depth.extent, self.sizes.depth)

    def _sum_dense(self, corner: Point, part: Range | None = None) -> Expr:
        c, b = self.contraction, self.b
        rows, _, depth = self.sizes
        outer = [index for index in c.reduction.indices if index != c.depth]
        steps = ceil_div(c.depth.extent, depth)
        with b.loop("step", part or self.dense_steps, index=c.depth.name) as step:
            start = b.let(c.depth.name, (step % steps if outer else step) * depth)
            point = {**corner, **b.unravel(step // steps, outer), c.depth: start}
            if self.selector:
                self._multiply(point, *self._held_views(point[c.row], start))
            else:
                left = self._view(self.left, point, (c.row, c.depth), (rows, depth))
                self._multiply(point, replace(left, tensor=c.left.tensor.name))
        return TRUE

    def _held_views(self, row: Expr, start: Expr) -> tuple[TileView, TileView]:
        assert self.selector
        tensor, (rows, _, depth) = self.left.tensor, self.sizes
        held = TileView(tensor.name, tensor.values, held_extents(tensor), (row, start // 2), (0, 1), (rows, depth // 2))
        origin = (row // SELECTOR_ROWS, start // SELECTOR_DEPTH * SELECTOR_WORDS)
        shape = (rows // SELECTOR_ROWS, depth // SELECTOR_DEPTH * SELECTOR_WORDS)
        return held, TileView(tensor.name, *self.selector, origin, (0, 1), shape)

    def _sum_blocks(self, corner: Point) -> Expr:
        """Walk one row of blocks. Returns whether it has any."""
        c, b, tensor = self.contraction, self.b, self.left.tensor
        rows, _, depth = self.sizes
        assert c.blocks
        row, slices = corner[c.row], c.blocks.depth // depth
        walk = LevelWalk(tensor, 1, row // c.blocks.rows)
        first, last = b.let("first", walk.start), b.let("last", walk.stop)
        # The slices of all blocks are one loop, so that copies can run ahead from one block into the next.
        steps = walk.within(first, last) if slices == 1 else Range(first * slices, last * slices)
        with b.loop("step", steps, index=c.depth.name) as step:
            block, within = step // slices, step % slices * depth
            start = b.let(c.depth.name, coordinate_at(tensor, 1, block) * c.blocks.depth + within)
            inner = ZERO if rows == c.blocks.rows else row % c.blocks.rows
            self._multiply({**corner, c.depth: start}, self._block_view(tensor, block, inner, within))
        return first < last

    def _block_view(self, tensor: TensorDecl, block: Expr, row: Expr, depth: Expr) -> TileView:
        """The blocks stand on top of one another as one tall matrix."""
        blocks = self.contraction.blocks
        assert blocks
        sides = [(blocks.rows, row), (blocks.depth, depth)]
        (height, down), (width, across) = sides if blocks.row_major else sides[::-1]
        extents, origin = (tensor.count(1) * height, constant(width, INDEX)), (block * height + down, across)
        axes = (0, 1) if blocks.row_major else (1, 0)
        return TileView(tensor.name, tensor.values, extents, origin, axes, (self.sizes.rows, self.sizes.depth))

    def _multiply(self, point: Point, left: TileView, selector: TileView | None = None) -> None:
        c = self.contraction
        right = self._view(c.right, point, (c.column, c.depth), self.sizes[1:])
        bounds = (left.inside(0), right.inside(0), right.inside(1))
        self.b.add(MultiplyAccumulate(self.accumulator, left, right, selector, bounds))

    def _view(self, access: Access, point: Point, sides: tuple[Index, Index], shape: Shape) -> TileView:
        order, tensor = storage_order(access), access.tensor
        extents, origin = tuple(index.extent for index in order), tuple(point[index] for index in order)
        axes = order.index(sides[0]), order.index(sides[1])
        lengths = tuple(self.lengths.get(side, Const(size)) for side, size in zip(sides, shape, strict=True))
        return TileView(tensor.name, tensor.values, extents, origin, axes, shape, lengths if self.lengths else ())
