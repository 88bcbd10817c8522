"""What each kind of level can do: list the positions under a parent, and locate a coordinate among them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.encodings import Level
from sparsec.ir.formats import Dense, Sliced
from sparsec.ir.loop import Gallop, LevelWalk, Lookup, Offset, Range, Search, Set, coordinate_at
from sparsec.ir.scalar import TRUE, ZERO, Expr, ceil_div, equal, unequal
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.passes.builder import Builder


@dataclass(frozen=True)
class Cursor:
    """A place in a tensor's tree of levels, above level `depth`.

    The position is kept as `place` within `extents`, so that dense levels stay visible as subscripts. In a level that
    repeats its coordinates, the cursor covers a run of positions that ends at `run_stop`. Where `present` is false,
    nothing is stored and the position must not be read. A `lookup`, but for its key, stands for searching below.
    """

    tensor: TensorDecl
    depth: int = 0
    place: tuple[Expr, ...] = ()
    extents: tuple[Expr, ...] = ()
    run_stop: Expr | None = None
    present: Expr = TRUE
    lookup: Lookup | None = None

    @property
    def position(self) -> Expr:
        return Offset(self.place, self.extents) if len(self.place) > 1 else (*self.place, ZERO)[0]

    @property
    def level(self) -> Level:
        return self.tensor.encoding.levels[self.depth]

    @property
    def repeats(self) -> bool:
        return self.tensor.encoding.repeats(self.depth)

    @property
    def coordinates(self) -> Buffer:
        return self.tensor.coordinates(self.depth)

    @property
    def total(self) -> Expr:
        return self.tensor.count(self.depth)

    def children(self) -> LevelWalk:
        """The positions of a sparse level under this cursor; none if it is not present."""
        return LevelWalk(self.tensor, self.depth, self.position, self.present, self.run_stop)

    def coordinate_at(self, position: Expr, mask: Expr = TRUE) -> Expr:
        return coordinate_at(self.tensor, self.depth, position, mask)

    def is_entry(self, coordinate: Expr) -> Expr:
        """Whether a stored coordinate is a real one, and does not mark an unused slot."""
        if not isinstance(self.level.format, Sliced):
            return TRUE
        return unequal(coordinate, self.tensor.encoding.padding_coordinate(self.depth))

    def entered(self, position: Expr, run_stop: Expr | None = None, present: Expr = TRUE) -> Cursor:
        """The cursor at one of a sparse level's `children`."""
        return Cursor(self.tensor, self.depth + 1, (position,), (self.total,), run_stop, present)

    def entered_dense(self, coordinate: Expr) -> Cursor:
        extents = (*self.extents, self.level.extent(self.tensor.shape))
        return replace(self, depth=self.depth + 1, place=(*self.place, coordinate), extents=extents)

    def located(self, code: Builder, coordinate: Expr) -> Cursor:
        """The cursor at `coordinate` of this level. Storage is always sorted, so every level can be searched."""
        if isinstance(self.level.format, Dense):
            return self.entered_dense(coordinate)
        if self.lookup:
            place = code.let("place", replace(self.lookup, key=coordinate))
            return self.entered(code.let("p", self.lookup.start + place), None, code.let("found", place >= 0))
        children = self.children()
        start, stop = code.let("start", children.start), code.let("stop", children.stop)
        if isinstance(self.level.format, Sliced):
            position = self._search_slots(code, Range(start, stop, children.step), coordinate)
        else:
            position = code.let("p", Search(self.coordinates, start, stop, coordinate))
        if self.repeats:
            run_stop = code.let("stop", run_end(code, self.coordinates, position, stop, coordinate))
            return self.entered(position, run_stop, code.let("found", position < run_stop))
        matches = equal(self.coordinate_at(position, position < stop), coordinate) & self.is_entry(coordinate)
        return self.entered(position, None, code.let("found", (position < stop) & matches))

    def _search_slots(self, code: Builder, slots: Range, coordinate: Expr) -> Expr:
        low, high = code.declare("low", ZERO), code.declare("high", ZERO)
        with code.when(slots.start < slots.stop):
            code.add(Set(high, ceil_div(slots.stop - slots.start, slots.step)))

        def is_below(slot: Expr) -> Expr:
            stored = code.let("stored", self.coordinate_at(slots.start + slot * slots.step))
            return (stored < coordinate) & self.is_entry(stored)

        code.bisect(low, high, is_below)
        return code.let("p", slots.start + low * slots.step)


def run_end(code: Builder, coordinates: Buffer, start: Expr, stop: Expr, coordinate: Expr) -> Expr:
    """Where a repeated coordinate's run ends. Lanes that run in step gain nothing from one that gets there early."""
    return (Gallop if code.subgroup == 1 else Search)(coordinates, start, stop, coordinate + 1)


def dense_position(tensor: TensorDecl, point: tuple[Expr, ...]) -> Expr:
    """Where a tensor without sparse levels keeps the element at `point`."""
    cursor = Cursor(tensor)
    for level in tensor.encoding.levels:
        cursor = cursor.entered_dense(level.coordinate(point))
    return cursor.position
