"""Tiles on a CPU: packed copies, and a micro-kernel that keeps part of the accumulator in vector registers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from math import gcd

from sparsec.ir.loop import (
    Bitcast,
    Body,
    Broadcast,
    Extract,
    For,
    If,
    Iterations,
    Load,
    Pack,
    Prefetch,
    Range,
    Scratch,
    Set,
    Store,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Expr, cast, constant, lift, minimum, select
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
from sparsec.ir.types import Kind, Type, with_lanes
from sparsec.passes.builder import Builder
from sparsec.passes.cpu.lanes import in_stages, lanes_below
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.vectorize import obstacle
from sparsec.passes.schedule.wide_totals import WideTotals
from sparsec.passes.tiles.cursors import Cursor, Place, SlotCursor, ViewCursor, cursor, packed, step
from sparsec.passes.tiles.epilogue import store_element
from sparsec.passes.tiles.resources import micro_tile
from sparsec.passes.tiles.unit import Unit
from sparsec.targets.host import CACHE_LINE
from sparsec.targets.target import Target

_ROWS_AHEAD = 8
"""A tile's rows are too short for the hardware to read ahead."""
_UNROLLED, _MOST_LINES = 2, 4


def pack(b: Builder, copy: TileCopy, target: Target) -> None:
    """Patch by patch, along the source's rows. Unless the copy is `full`, it ends with the last patch that is used."""
    view, ring, minor = copy.source, copy.target.ring, copy.target.minor
    lanes = gcd(ring.panel, target.product_vector_bytes // ring.buffer.element.bytes)
    # A copy that transposes reads a square, so that its loads are vectors too.
    patch = step(minor, lanes, 1 if view.minor == minor else gcd(lanes, view.shape[1 - minor]))
    stops = [lift(view.shape[side]) if copy.full else b.let("inside", view.inside(side)) for side in (0, 1)]
    domains = [Range(ZERO, stops[side], lift(patch[side])) for side in (0, 1)]
    with (
        _outlined(b),
        b.loop("outer", domains[1 - view.minor], unroll=1) as outer,
        b.loop("inner", domains[view.minor], unroll=1) as inner,
    ):
        place = (outer, inner) if view.minor else (inner, outer)
        source, slot = ViewCursor(b, view, place), SlotCursor(b, copy.target, place)
        elements, stored = _read_patch(b, source, view, patch), with_lanes(ring.buffer.element, lanes)
        if view.is_contiguous:
            b.add(Prefetch(view.buffer, source.index(step(view.minor, 0, _ROWS_AHEAD))))
        for row in range(patch[1 - minor]):
            vector = packed([elements[step(minor, lane, row)] for lane in range(lanes)])
            b.add(Store(ring.buffer, slot.index(step(minor, 0, row)), cast(vector, stored)))


def _read_patch(b: Builder, source: ViewCursor, view: TileView, patch: Shape) -> dict[Shape, Expr]:
    """What lies beyond the array is zero."""
    minor, length = view.minor, patch[view.minor]
    if not view.is_contiguous or length == 1:
        return {by: b.let("element", source.element(by)) for by in product(range(patch[0]), range(patch[1]))}
    starts = [step(minor, 0, row) for row in range(patch[1 - minor])]
    runs = {by: b.declare("run", constant(0, with_lanes(view.element, length))) for by in starts}
    with b.when(source.is_inside((patch[0] - 1, patch[1] - 1))):
        b.add(*(Set(run, Load(view.buffer, source.index(by), lanes=length)) for by, run in runs.items()))
    with b.otherwise():
        for by, run in runs.items():
            count = select(source.is_inside_along(1 - minor, by[1 - minor]), source.room[minor], 0)
            b.add(Set(run, Load(view.buffer, source.index(by), lanes_below(count, length, view.element), length)))
    return {step(minor, lane, by[1 - minor]): Extract(run, lane) for by, run in runs.items() for lane in range(length)}


@contextmanager
def _outlined(b: Builder) -> Iterator[None]:
    """For a loop."""
    with b.nested() as body:
        yield
    b.add(*(replace(each, is_outlined=True) if isinstance(each, For) else each for each in body))


class HostUnit(Unit):
    """The accumulator lies in the task's memory. Loading an operand only names it, for the micro-kernel to read."""

    def __init__(self, b: Builder, store: StoreTile, target: Target, vectorized: bool) -> None:
        super().__init__(b)
        self.result, self.shape, self.summed = store.target, store.source.shape, store.source.element
        self.sums = b.names.buffer("sums", self.summed, Space.PRIVATE)
        self.lanes = gcd(self.shape[1], target.product_vector_bytes // self.summed.bytes) if vectorized else 1
        self.micro = micro_tile(self.shape, self.summed, target) if vectorized else (1, 1)
        self.loaded: dict[Operand, Tile] = {}

    def fill(self, fill: Fill, operands: list[Cooperative]) -> None:
        """The first product takes the place of the zeros."""
        assert fill.value == constant(0, self.summed)
        self.b.add(Scratch(self.sums, self.shape[0] * self.shape[1], CACHE_LINE))
        self.has_sums = self.b.declare("has_sums", FALSE)

    def load(self, load: LoadTile) -> None:
        self.loaded[load.target] = load.source

    def _tile(self, operand: Operand) -> Tile:
        return operand if isinstance(operand, Slot | TileView) else self.loaded[operand]

    def multiply(self, product: MultiplyAccumulate) -> None:
        """A few rows of the left operand stay in the nearest cache while the right one passes by."""
        b, (rows, columns), left = self.b, self.micro, self._tile(product.left)
        height, width, depth = (
            b.let("bound", each) for each in product.bounds or map(lift, (*self.shape, product.depth))
        )
        if isinstance(left, TileView):
            height, depth = (
                b.let("bound", minimum(most, left.inside(side))) for side, most in enumerate((height, depth))
            )
        with (
            _outlined(b),
            b.loop("row", Range(ZERO, height, lift(rows)), unroll=1) as row,
            b.loop("column", Range(ZERO, width, lift(columns)), unroll=1) as column,
        ):
            if isinstance(left, TileView) and left.minor == 1 and self.lanes > 1:
                self._prefetch(left, row + rows, column // columns)
            choice: Body = ()
            for wide in range(self.lanes, columns + 1, self.lanes):
                with b.nested() as body:
                    self._multiply_in_registers(product, (row, column), wide, depth)
                choice = (If(width - column > wide - self.lanes, tuple(body), choice),) if choice else tuple(body)
            b.add(*choice)
        b.add(Set(self.has_sums, TRUE))

    def _prefetch(self, left: TileView, row: Expr, turn: Expr) -> None:
        """Each turn across the tile fetches a part of the rows that come next."""
        line, turns = CACHE_LINE // left.element.bytes, self.shape[1] // self.micro[1]
        lines = min(-(-left.shape[1] // (line * turns)), _MOST_LINES)
        first = ViewCursor(self.b, left, (row, turn * (lines * line)))
        places = product(range(self.micro[0]), range(0, lines * line, line))
        self.b.add(*(Prefetch(left.buffer, first.index(by)) for by in places))

    def _multiply_in_registers(self, product: MultiplyAccumulate, place: Place, columns: int, depth: Expr) -> None:
        b, (row, column), of = self.b, place, with_lanes(self.summed, self.lanes)
        places = [(down, across) for down in range(self.micro[0]) for across in range(0, columns, self.lanes)]
        first = b.let("first", row * self.shape[1] + column)
        indices = {(down, across): first + (down * self.shape[1] + across) for down, across in places}
        sums = {by: (_ComplexSum if self.summed.kind is Kind.COMPLEX else _Sum)(b, of) for by in places}
        with b.when(self.has_sums):
            for by, index in indices.items():
                sums[by].start_at(Load(self.sums, index, lanes=self.lanes))
        is_unrolled = columns == self.micro[1] > 1 and self.summed.kind is not Kind.COMPLEX  # That would spill.
        with b.loop("depth", depth, unroll=_UNROLLED if is_unrolled else 1) as deep:
            right = cursor(b, self._tile(product.right), (column, deep))
            rights = {across: self._vector(right, across) for across in range(0, columns, self.lanes)}
            for down, element in enumerate(self._factors(self._tile(product.left), row, deep)):
                factor = b.let("factor", cast(element, self.summed))
                for across, each in rights.items():
                    sums[down, across].add(Broadcast(factor, self.lanes) if self.lanes > 1 else factor, each)
        for by, total in sums.items():
            b.add(Store(self.sums, indices[by], total.value()))

    def _factors(self, left: Tile, row: Expr, depth: Expr) -> list[Expr]:
        """Beyond an array its last row is read again, into sums that are not stored."""
        downs = range(self.micro[0])
        if isinstance(left, Slot):
            first = cursor(self.b, left, (row, depth))
            return [first.element((down, 0)) for down in downs]
        places = [(minimum(row + down, left.inside(0) - 1) if down else row, depth) for down in downs]
        return [Load(left.buffer, ViewCursor(self.b, left, place).index((0, 0))) for place in places]

    def _vector(self, right: Cursor, across: int) -> Expr:
        vector = packed(right.run((across, 0), 0, self.lanes))
        return self.b.let("vector", cast(vector, with_lanes(self.summed, self.lanes)))

    def wide_totals(self) -> WideTotals:
        return WideTotals(self.b, self.summed, self.shape[0] * self.shape[1])

    def flush(self, totals: WideTotals, is_first: Expr, is_last: bool) -> None:
        totals.flush(self.sums, self.shape[0] * self.shape[1], is_first, TRUE if is_last else FALSE)

    def store(self, store: StoreTile) -> None:
        b, minor, row_code = self.b, store.target.minor, Builder(self.b.names)
        counts = [b.let("inside", store.target.inside(side)) for side in (0, 1)]
        with b.when(~self.has_sums, is_rare=True), b.loop("sum", self.shape[0] * self.shape[1]) as each:
            b.add(Store(self.sums, each, constant(0, self.summed)))
        with _outlined(b), b.loop("outer", counts[1 - minor], unroll=1) as outer:
            with row_code.loop("inner", counts[minor], Iterations.PARALLEL) as inner:
                row, column = (outer, inner) if minor else (inner, outer)
                store_element(row_code, store, (row, column), Load(self.sums, row * self.shape[1] + column))
            (loop,) = without_dead_code(row_code.body)
            assert isinstance(loop, For)
            is_vector = self.lanes > 1 and not obstacle(loop)
            b.add(*in_stages(loop, [self.lanes], self.summed, b.names) if is_vector else (loop,))


class _Sum:
    """A sum of products, in a register."""

    def __init__(self, b: Builder, of: Type) -> None:
        self.b, self.total = b, b.declare("sum", constant(0, of))

    def start_at(self, value: Expr) -> None:
        self.b.add(Set(self.total, value))

    def add(self, left: Expr, right: Expr) -> None:
        self.b.add(Set(self.total, Monoid.SUM.combine(self.total, left * right)))

    def value(self) -> Expr:
        return self.total


class _ComplexSum(_Sum):
    """The four products of parts are summed apart, so that a term takes two multiply-adds and hardly a shuffle."""

    def __init__(self, b: Builder, of: Type) -> None:
        self.b, self.type, self.flat = b, of, with_lanes(of.element.real, 2 * of.lanes)
        self.straight, self.crossed = _Sum(b, self.flat), _Sum(b, self.flat)

    def start_at(self, value: Expr) -> None:
        parts, zeros = self._parts(value), constant(0, self.flat)
        self.straight.start_at(self._paired((parts, 0), (zeros, 1)))
        self.crossed.start_at(self._paired((zeros, 0), (parts, 1)))

    def add(self, left: Expr, right: Expr) -> None:
        left, right = self._parts(left), self._parts(right)
        self.straight.add(left, right)
        self.crossed.add(self._paired((left, 1), (left, 0)), right)

    def value(self) -> Expr:
        straight, crossed = self.straight.total, self.crossed.total
        negated = self.b.let("negated", -straight)
        parts = self._paired((straight, 0), (crossed, 0)) + self._paired((negated, 1), (crossed, 1))
        return Bitcast(parts, self.type)

    def _parts(self, value: Expr) -> Expr:
        return self.b.let("parts", Bitcast(value, self.flat))

    def _paired(self, *sources: tuple[Expr, int]) -> Expr:
        """For each number, two lanes: of each of two vectors, its real or its imaginary place."""
        starts = range(0, self.flat.lanes, 2)
        return Pack(tuple(Extract(vector, start + part) for start in starts for vector, part in sources))
