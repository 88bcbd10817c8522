"""Addresses in tiles. Each is a thread's own place, worked out once, plus a constant that costs nothing at run time."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from sparsec.ir.loop import Extract, Load, Offset, Pack, Range
from sparsec.ir.scalar import TRUE, Const, Expr, cast, constant, lift
from sparsec.ir.storage import Buffer
from sparsec.ir.tiles import Ring, Shape, Slot, Tile, TileView
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.tiles.preparation import COPY_BYTES

SMALL = DType.U32
"""The type of places within a tile, which a GPU computes at twice the speed of an index."""

Place = tuple[Expr, Expr]


def small(value: Expr | int) -> Expr:
    return constant(value, SMALL) if isinstance(value, int) else cast(value, SMALL)


def counted(stop: Expr | int, stride: int = 1) -> Range:
    """A loop's variable is signed, so take it as `small` where it is used."""
    return Range(constant(0, DType.I32), cast(lift(stop), DType.I32), constant(stride, DType.I32))


def oriented(minor: int, along_major: Expr | int, along_minor: Expr | int) -> Place:
    place = small(along_major), small(along_minor)
    return place if minor else (place[1], place[0])


def step(side: int, distance: int, across: int = 0) -> Shape:
    """The constant that goes `distance` along one side, and `across` along the other."""
    return (across, distance) if side else (distance, across)


class Cursor(ABC):
    """A place in a tile. Adding a constant to it must carry no bit within a panel's row, or within eight rows."""

    buffer: Buffer

    @abstractmethod
    def index(self, by: Shape) -> Expr: ...

    @abstractmethod
    def is_inside(self, by: Shape) -> Expr: ...

    @abstractmethod
    def run(self, by: Shape, side: int, count: int) -> list[Expr]:
        """`count` neighbours along a side, from a multiple of `count`."""

    def element(self, by: Shape = (0, 0)) -> Expr:
        return Load(self.buffer, self.index(by), self.is_inside(by))

    def _one_by_one(self, by: Shape, side: int, count: int) -> list[Expr]:
        return [self.element(step(side, by[side] + each, by[1 - side])) for each in range(count)]


class ViewCursor(Cursor):
    def __init__(self, b: Builder, view: TileView, place: Place) -> None:
        self.buffer = view.buffer
        self._strides = [b.let("stride", view.stride(side)) for side in (0, 1)]
        first = Offset(view.origin, view.extents).flattened()
        moved = [cast(place[side], INDEX) * self._strides[side] for side in (0, 1)]
        self._start = b.let("start", first + (moved[0] + moved[1]))
        self.room = [b.let("room", cast(view.inside(s), DType.I32) - cast(place[s], DType.I32)) for s in (0, 1)]

    def index(self, by: Shape) -> Expr:
        return self._start + (self._strides[0] * by[0] + self._strides[1] * by[1])

    def is_inside(self, by: Shape) -> Expr:
        return self.is_inside_along(0, by[0]) & self.is_inside_along(1, by[1])

    def is_inside_along(self, side: int, by: int) -> Expr:
        return self.room[side] > by

    def run(self, by: Shape, side: int, count: int) -> list[Expr]:
        return self._one_by_one(by, side, count)


class SlotCursor(Cursor):
    def __init__(self, b: Builder, slot: Slot, place: Place) -> None:
        self.b, self.ring, self.buffer = b, slot.ring, slot.ring.buffer
        self._stage = cast(slot.stage, place[0].type) * (slot.ring.stage_bytes // slot.element.bytes)
        self._own = b.let("own", offset_in(slot.ring, place))
        self._starts: dict[int, Expr] = {}

    def index(self, by: Shape) -> Expr:
        moved = offset_in(self.ring, (small(by[0]), small(by[1])))
        assert isinstance(moved, Const) and isinstance(moved.value, int)
        # A swizzle is linear in xor, so only the constant's part within a row needs an instruction.
        flipped = moved.value % self.ring.panel if self.ring.swizzled else 0
        if flipped not in self._starts:
            self._starts[flipped] = self.b.let("start", cast((self._own ^ flipped) + self._stage, INDEX))
        return self._starts[flipped] + (moved.value - flipped)

    def is_inside(self, by: Shape) -> Expr:
        return TRUE

    def run(self, by: Shape, side: int, count: int) -> list[Expr]:
        if side != self.ring.minor or count == 1:
            return self._one_by_one(by, side, count)
        vector = self.b.let("run", Load(self.buffer, self.index(by), lanes=count, aligned=True))
        return [Extract(vector, lane) for lane in range(count)]


def cursor(b: Builder, tile: Tile, place: Place) -> Cursor:
    return SlotCursor(b, tile, place) if isinstance(tile, Slot) else ViewCursor(b, tile, place)


def offset_in(ring: Ring, place: Place) -> Expr:
    major, minor = place[1 - ring.minor], place[ring.minor]
    is_one_panel = ring.panel == ring.shape[ring.minor]
    within = minor if is_one_panel else minor % ring.panel
    if ring.swizzled:
        pieces, piece = ring.panel_bytes // COPY_BYTES, COPY_BYTES // ring.buffer.element.bytes
        within = within ^ (major // (8 // pieces) % pieces * piece)
    row = major * ring.panel + within
    return row if is_one_panel else minor // ring.panel * ring.panel_length + row


def packed(elements: Sequence[Expr]) -> Expr:
    return Pack(tuple(elements)) if len(elements) > 1 else elements[0]


@dataclass(frozen=True)
class Spread:
    """A thread's places along one side of the accumulator: `first`, plus each digit times its stride.

    `digits` are pairs of a count and a stride, fastest first.
    """

    first: Expr
    digits: tuple[tuple[int, int], ...]

    def __len__(self) -> int:
        return prod(count for count, _ in self.digits)

    @property
    def run(self) -> int:
        """How many of the places are neighbours."""
        count, stride = self.digits[0]
        return count if stride == 1 else 1

    @property
    def offsets(self) -> list[int]:
        offsets = [0]
        for count, stride in self.digits:
            offsets = [digit * stride + offset for digit in range(count) for offset in offsets]
        return offsets

    def at(self, number: Expr) -> Expr:
        place = self.first
        for count, stride in self.digits:
            place, number = place + number % count * stride, number // count
        return place
