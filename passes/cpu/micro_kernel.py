"""Tiles on a CPU: packed copies, and a micro-kernel that keeps part of the accumulator in vector registers."""

from __future__ import annotations

from math import gcd

from sparsec.ir.loop import Broadcast, Extract, Load, Range, Scratch, Set, Store
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Expr, cast, ceil_div, lift
from sparsec.ir.storage import Space
from sparsec.ir.tiles import (
    Cooperative,
    Fill,
    LoadTile,
    MultiplyAccumulate,
    Operand,
    Shape,
    Slot,
    StoreTile,
    Tile,
    TileCopy,
    TileView,
)
from sparsec.ir.types import with_lanes
from sparsec.passes.builder import Builder
from sparsec.passes.schedule.wide_totals import WideTotals
from sparsec.passes.tiles.cursors import Cursor, SlotCursor, ViewCursor, cursor, packed, step
from sparsec.passes.tiles.epilogue import store_element
from sparsec.passes.tiles.resources import micro_tile
from sparsec.passes.tiles.unit import Unit
from sparsec.targets.target import Target


def pack(b: Builder, copy: TileCopy, target: Target) -> None:
    """Patch by patch, along the source's rows. Unless the copy is `full`, it ends with the last panel that is used."""
    view, ring, minor = copy.source, copy.target.ring, copy.target.minor
    lanes = gcd(ring.panel, target.product_vector_bytes // ring.buffer.element.bytes)
    # A copy that transposes reads a square, so that its loads are vectors too.
    patch = step(minor, lanes, 1 if view.minor == minor else gcd(lanes, view.shape[1 - minor]))
    stops = [lift(view.shape[side]) if copy.full else b.let("inside", view.inside(side)) for side in (0, 1)]
    stops[minor] = ceil_div(stops[minor], ring.panel) * ring.panel
    domains = [Range(ZERO, stops[side], lift(patch[side])) for side in (0, 1)]
    with b.loop("outer", domains[1 - view.minor]) as outer, b.loop("inner", domains[view.minor]) as inner:
        place = (outer, inner) if view.minor else (inner, outer)
        source, slot = ViewCursor(b, view, place), SlotCursor(b, copy.target, place)
        rows = [step(minor, 0, row) for row in range(patch[1 - minor])]
        indices, stored = [slot.index(by) for by in rows], with_lanes(ring.buffer.element, lanes)
        with b.when(source.is_inside((patch[0] - 1, patch[1] - 1))):
            elements = _read_patch(b, source, view, patch)
            for row, index in enumerate(indices):
                vector = packed([elements[step(minor, lane, row)] for lane in range(lanes)])
                b.add(Store(ring.buffer, index, cast(vector, stored)))
        with b.otherwise(), b.loop("element", patch[0] * patch[1], unroll=1) as element:
            at = place[0] + element // patch[1], place[1] + element % patch[1]
            value = cast(ViewCursor(b, view, at).element(), ring.buffer.element)
            b.add(Store(ring.buffer, SlotCursor(b, copy.target, at).index((0, 0)), value))


def _read_patch(b: Builder, source: ViewCursor, view: TileView, patch: Shape) -> dict[Shape, Expr]:
    elements: dict[Shape, Expr] = {}
    length = patch[view.minor] if view.is_contiguous else 1
    for row in range(patch[1 - view.minor]):
        for first in range(0, patch[view.minor], length):
            run = b.let("run", Load(view.buffer, source.index(step(view.minor, first, row)), lanes=length))
            for lane in range(length):
                elements[step(view.minor, first + lane, row)] = Extract(run, lane) if length > 1 else run
    return elements


class HostUnit(Unit):
    """The accumulator lies in the task's memory. Loading an operand only names it, for the micro-kernel to read."""

    def __init__(self, b: Builder, store: StoreTile, target: Target, vectorized: bool) -> None:
        super().__init__(b)
        self.result, self.shape, self.summed = store.target, store.source.shape, store.source.element
        self.sums = b.names.buffer("sums", self.summed, Space.PRIVATE)
        self.lanes = gcd(self.shape[1], target.product_vector_bytes // self.summed.bytes) if vectorized else 1
        self.micro = micro_tile(self.shape, self.lanes, target) if vectorized else (1, 1)
        self.loaded: dict[Operand, Tile] = {}

    def fill(self, fill: Fill, operands: list[Cooperative]) -> None:
        self.b.add(Scratch(self.sums, self.shape[0] * self.shape[1], 64))
        used = [ceil_div(self.result.inside(side), self.micro[side]) * self.micro[side] for side in (0, 1)]
        with self.b.loop("row", used[0]) as row, self.b.loop("column", used[1]) as column:
            self.b.add(Store(self.sums, row * self.shape[1] + column, fill.value))

    def load(self, load: LoadTile) -> None:
        self.loaded[load.target] = load.source

    def _tile(self, operand: Operand) -> Tile:
        return operand if isinstance(operand, Slot | TileView) else self.loaded[operand]

    def multiply(self, product: MultiplyAccumulate) -> None:
        b, (rows, columns) = self.b, self.micro
        bounds = [b.let("bound", each) for each in product.bounds or map(lift, (*self.shape, product.depth))]
        # The right operand's panel stays in the nearest cache while the left one passes by.
        with (
            b.loop("column", Range(ZERO, bounds[1], lift(columns))) as column,
            b.loop("row", Range(ZERO, bounds[0], lift(rows))) as row,
        ):
            first = b.let("first", row * self.shape[1] + column)
            places = [(down, across) for down in range(rows) for across in range(0, columns, self.lanes)]
            indices = {(down, across): first + (down * self.shape[1] + across) for down, across in places}
            sums = {by: b.declare("sum", Load(self.sums, index, lanes=self.lanes)) for by, index in indices.items()}
            with b.loop("depth", bounds[2], unroll=1) as depth:
                left = cursor(b, self._tile(product.left), (row, depth))
                right = cursor(b, self._tile(product.right), (column, depth))
                rights = {across: self._vector(right, across) for across in range(0, columns, self.lanes)}
                for down in range(rows):
                    factor = b.let("factor", cast(left.element((down, 0)), self.summed))
                    factor = Broadcast(factor, self.lanes) if self.lanes > 1 else factor
                    for at, each in rights.items():
                        b.add(Set(sums[down, at], Monoid.SUM.combine(sums[down, at], factor * each)))
            b.add(*(Store(self.sums, indices[by], total) for by, total in sums.items()))

    def _vector(self, right: Cursor, across: int) -> Expr:
        vector = packed(right.run((across, 0), 0, self.lanes))
        return self.b.let("vector", cast(vector, with_lanes(self.summed, self.lanes)))

    def wide_totals(self) -> WideTotals:
        return WideTotals(self.b, self.summed, self.shape[0] * self.shape[1])

    def flush(self, totals: WideTotals, is_first: Expr, is_last: bool) -> None:
        totals.flush(self.sums, self.shape[0] * self.shape[1], is_first, TRUE if is_last else FALSE)

    def store(self, store: StoreTile) -> None:
        minor = store.target.minor
        with (
            self.b.loop("outer", store.target.inside(1 - minor)) as outer,
            self.b.loop("inner", store.target.inside(minor)) as inner,
        ):
            row, column = (outer, inner) if minor else (inner, outer)
            store_element(self.b, store, (row, column), Load(self.sums, row * self.shape[1] + column))
