"""Pack entries into the buffers of any encoding, level by level, in time and memory that follow the storage."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsec.diagnostics import Error
from sparsec.ir.encodings import Axis, BlockOf, Diagonal, Whole, WithinBlock
from sparsec.ir.formats import Compressed, Dense, Segmented, Singleton, Sliced, Structured
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import DType
from sparsec.memory import require_memory
from sparsec.runtime.storage.dense import Shape, level_extents
from sparsec.runtime.storage.entry_order import Ordering, differences, ordering
from sparsec.tensor import Array, Tensor


@dataclass(frozen=True)
class Placement:
    """Where the values go that were given in some order: what it takes to store new ones in the same pattern."""

    given: int
    stored: int
    order: Ordering = field(default_factory=Ordering)
    kept: Array | None = None
    """Which of the sorted and unique entries have a place, if some zeros have none."""
    positions: Array | None = None
    """Their places, unless they fill the storage in order."""

    @property
    def is_identity(self) -> bool:
        return self.order.is_identity and self.kept is None and self.positions is None

    def is_like(self, other: Placement) -> bool:
        """Whether values in one order suit both."""
        parts = [(each.order.permutation, each.order.starts, each.kept, each.positions) for each in (self, other)]
        return self.given == other.given and all(map(_are_equal, *parts))

    def store(self, values: Array, dtype: DType) -> Array:
        values = self.order.stored_values(values, dtype)
        if self.kept is not None:
            if (values[~self.kept] != 0).any():
                raise Error("a zero that was padding, or had no room in the encoding, is now not zero; bind it instead")
            values = values[self.kept]
        if self.positions is None:
            return np.ascontiguousarray(values)
        require_memory(self.stored * dtype.bytes, "storing it in this encoding")
        stored = np.zeros(self.stored, dtype.numpy)
        stored[self.positions] = values
        return stored


def _are_equal(one: Array | None, other: Array | None) -> bool:
    return one is other if one is None or other is None else np.array_equal(one, other)


@dataclass(slots=True)
class Packed:
    """A tensor as kernels see it: contiguous arrays by buffer name, and counts by scalar name."""

    shape: Shape
    arrays: dict[str, Any]
    counts: dict[str, int]
    placement: Placement | None = None
    """None if a dense array was given for a dense tensor."""


class _NoRoom(Error):
    """A parent has more entries than its level has places for."""


def pack(decl: TensorDecl, tensor: Tensor, *, zeros_are_entries: bool = True) -> Packed:
    """`tensor` has been validated, and has the declared rank.

    Zeros that are not entries still get a place in a padded encoding, so that `update` can set them.
    """
    rows = [_level_coordinates(level.axis, tensor.coords) for level in decl.encoding.levels]
    order = ordering(rows, tensor.nnz)
    rows = [order.of_coordinates(row) for row in rows]
    count, kept = tensor.nnz if order.starts is None else len(order.starts), None
    if not zeros_are_entries and decl.is_sparse and not decl.encoding.is_padded and not tensor.values.all():
        kept = order.of_values(tensor.values != 0)
        rows, count = [row[kept] for row in rows], int(kept.sum())
    try:
        levels = _Levels(decl, tensor.shape, rows, count)
    except _NoRoom:  # Zeros that happen to be listed need no place.
        kept = order.of_values(tensor.values) != 0
        levels = _Levels(decl, tensor.shape, [row[kept] for row in rows], int(kept.sum()))
    in_order = levels.count == len(levels.position) and not isinstance(levels.last_format, Sliced)
    placement = Placement(tensor.nnz, levels.count, order, kept, None if in_order else levels.position)
    if decl.stores_values:
        levels.arrays[decl.values.name] = placement.store(tensor.values, decl.dtype)
    return Packed(tensor.shape, levels.arrays, levels.counts, placement)


def check_position(decl: TensorDecl, count: int) -> None:
    encoding = decl.encoding
    if count > encoding.highest_position:
        raise Error(
            f"it needs {count} positions, but posWidth = {encoding.position_width} holds at most "
            f"{encoding.highest_position}; declare a greater posWidth"
        )


def check_coordinate(decl: TensorDecl, depth: int, coordinate: int) -> None:
    encoding = decl.encoding
    if abs(coordinate) > encoding.highest_coordinate(depth):
        raise Error(
            f"it has the coordinate {coordinate}, but crdWidth = {encoding.coordinate_width} holds at most "
            f"{encoding.highest_coordinate(depth)}; declare a greater crdWidth"
        )


def narrowed(indices: Array, to: DType) -> Array:
    """Indices that are known to fit, in their stored type; shared if they have its width."""
    if indices.dtype.itemsize == to.bytes:
        return np.ascontiguousarray(indices).view(to.numpy)
    return indices.astype(to.numpy)


def _level_coordinates(axis: Axis, coords: Array) -> Array:
    row: Array = coords[axis.dimension]
    match axis:
        case Whole():
            return row
        case BlockOf(_, size):
            return row // np.int64(size)
        case WithinBlock(_, size):
            return row % np.int64(size)
        case Diagonal(_, base):
            return np.asarray(row.astype(np.int64) - coords[base])


class _Levels:
    """Builds the levels from the root down, over entries that are sorted and unique.

    After each level, `count` is the number of its positions, and `position` holds the one that each entry lies under.
    """

    def __init__(self, decl: TensorDecl, shape: Shape, rows: list[Array], entries: int) -> None:
        self.decl, self.encoding, self.rows = decl, decl.encoding, rows
        self.arrays: dict[str, Any] = {}
        self.counts: dict[str, int] = {}
        self.count = 1
        self.position: Array = np.zeros(entries, np.int64)
        self.last_format = None
        for depth, extent in enumerate(level_extents(self.encoding, shape)):
            self.last_format = self.encoding.levels[depth].format
            match self.last_format:
                case Dense():
                    self._dense(depth, extent)
                case Segmented() as stored:
                    self._segmented(depth, stored)
                case Singleton():
                    self._singleton(depth, extent)
                case Structured(kept, group):
                    self._structured(depth, kept, group)
                case Sliced(height):
                    self._sliced(depth, height or max(self.count, 1))

    def _dense(self, depth: int, extent: int) -> None:
        self.count *= extent
        self._require(self.count)
        self.position *= extent
        self.position += self.rows[depth]

    def _segmented(self, depth: int, stored: Segmented) -> None:
        last = depth
        while self.encoding.repeats(last):
            last += 1
        first = self._firsts(last)
        self._require(self.count * (16 + 3 * self.encoding.position_type.bytes))
        length = stored.positions_length(self.count)
        starts = self._store_offsets(depth, np.bincount(self.position[first], minlength=self.count))
        if stored != Compressed():  # Else the positions are the starts themselves.
            self._require(length * 32)
            positions = stored.position(np.arange(length), starts.__getitem__)
            self.arrays[self.decl.positions(depth).name] = positions.astype(starts.dtype, copy=False)
        self._store_coordinates(depth, self.rows[depth][first])
        self.position = np.cumsum(first) - 1

    def _singleton(self, depth: int, extent: int) -> None:
        if self.encoding.pads(depth):
            if self.count and not extent:
                raise Error("a singleton level cannot store a dimension of size 0")
            self._refuse_crowding(depth, 1)
        self._require(self.count * 8)
        coordinates = np.zeros(self.count, self.rows[depth].dtype)
        coordinates[self.position] = self.rows[depth]
        self._store_coordinates(depth, coordinates)

    def _structured(self, depth: int, kept: int, group: int) -> None:
        self._refuse_crowding(depth, kept)
        self._require(self.count * (group * 12 + kept * 16))
        chosen = np.zeros((self.count, group), bool)
        chosen[self.position, self.rows[depth]] = True
        missing = kept - chosen.sum(axis=1, keepdims=True)
        chosen |= np.cumsum(~chosen, axis=1, dtype=np.int32) <= missing
        slots = np.cumsum(chosen, axis=1, dtype=np.int32)[self.position, self.rows[depth]] - 1
        self._store_coordinates(depth, np.nonzero(chosen)[1])
        self.position = self.position * kept + slots
        self.count *= kept

    def _sliced(self, depth: int, height: int) -> None:
        slices = -(-self.count // height)
        self._require(slices * height * 24)
        lengths = np.bincount(self.position, minlength=slices * height)
        slots = np.arange(len(self.position)) - (np.cumsum(lengths) - lengths)[self.position]
        offsets = self._store_offsets(depth, lengths.reshape(slices, height).max(axis=1) * height)
        self.position = offsets[self.position // height].astype(np.int64) + self.position % height + slots * height
        self._check_coordinates(depth, self.rows[depth])
        buffer = self.decl.coordinates(depth)
        self._require(self.count * (buffer.element.bytes + self.decl.dtype.bytes))
        self.arrays[buffer.name] = np.full(self.count, self.encoding.padding_coordinate(depth), buffer.element.numpy)
        self.arrays[buffer.name][self.position] = self.rows[depth]

    def _firsts(self, depth: int) -> Array:
        """Whether each entry is the first with its coordinates down to that level."""
        if depth == len(self.rows) - 1:
            return np.ones(len(self.position), bool)
        return differences(self.rows[: depth + 1], len(self.position))

    def _refuse_crowding(self, depth: int, room: int) -> None:
        firsts = np.flatnonzero(self._firsts(depth))
        parents = self.position[firsts]
        crowded = np.flatnonzero(parents[room:] == parents[:-room])
        if len(crowded):
            found = np.count_nonzero(parents == parents[crowded[0]])
            stored = self.encoding.levels[depth].format
            holder = f"{room}:{stored.group} storage" if isinstance(stored, Structured) else "a singleton level"
            place = self._describe(firsts[crowded[0]], depth)
            raise _NoRoom(f"{place} has {found} nonzeros, but {holder} holds at most {room}")

    def _describe(self, entry: int, depth: int) -> str:
        parts = []
        for level, row in zip(self.encoding.levels[:depth], self.rows, strict=False):
            at, dimension = int(row[entry]), level.axis.dimension
            noun = ("row", "column")[dimension] if self.decl.rank == 2 else "coordinate"
            if isinstance(level.axis, BlockOf):
                start = at * level.axis.size
                parts.append(f"group {at} ({noun}s {start} to {start + level.axis.size - 1})")
            else:
                parts.append(f"{'diagonal' if isinstance(level.axis, Diagonal) else noun} {at}")
        return ", ".join(parts) or "it"

    def _store_offsets(self, depth: int, lengths: Array) -> Array:
        self.count = int(lengths.sum())
        check_position(self.decl, self.count)
        offsets = np.zeros(len(lengths) + 1, self.encoding.position_type.numpy)
        offsets[1:] = np.cumsum(lengths)
        self.arrays[self.decl.positions(depth).name] = offsets
        self.counts[self.decl.stored_count(depth).name] = self.count
        return offsets

    def _store_coordinates(self, depth: int, coordinates: Array) -> None:
        self._check_coordinates(depth, coordinates)
        buffer = self.decl.coordinates(depth)
        self.arrays[buffer.name] = narrowed(coordinates, buffer.element)

    def _check_coordinates(self, depth: int, coordinates: Array) -> None:
        if len(coordinates):
            check_coordinate(self.decl, depth, max(int(coordinates.min()), int(coordinates.max()), key=abs))

    def _require(self, nbytes: int) -> None:
        require_memory(nbytes, "storing it in this encoding")
