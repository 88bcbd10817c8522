"""Encodings: lists of levels that say how a tensor is stored.

The levels form a tree. Each takes a *position* of the level above (the root has the one position 0) to positions of
its own, each with a *coordinate*; the last level's positions index the values. Whatever its properties allow, storage
is always sorted by its levels' coordinates and holds no entry twice: everything that packs a tensor sees to that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sparsec.ir.formats import Compressed, Dense, Format, Segmented, Singleton, Sliced, Structured
from sparsec.ir.scalar import Const, Expr, ceil_div, maximum
from sparsec.ir.types import DType


@dataclass(frozen=True)
class Whole:
    """The coordinate is a dimension's own: `i`."""

    dimension: int


@dataclass(frozen=True)
class BlockOf:
    """`i floordiv size`. Another level holds `i mod size`."""

    dimension: int
    size: int


@dataclass(frozen=True)
class WithinBlock:
    """`i mod size`."""

    dimension: int
    size: int


@dataclass(frozen=True)
class Diagonal:
    """`j - i`, for `dimension` j and `base` i, which another level holds whole. Never dense; stored with its sign."""

    dimension: int
    base: int


Axis = Whole | BlockOf | WithinBlock | Diagonal
"""How a level's coordinate follows from the dimensions' coordinates."""


@dataclass(frozen=True)
class Level:
    axis: Axis
    format: Format
    unique: bool = True
    ordered: bool = True

    def extent(self, shape: Sequence[Expr]) -> Expr:
        """How many coordinates the level has. A diagonal's start at `1 - shape[base]`, and all others at 0."""
        match self.axis:
            case Whole(dimension):
                return shape[dimension]
            case BlockOf(dimension, size):
                return ceil_div(shape[dimension], size)
            case WithinBlock(_, size):
                return Const(size)
            case Diagonal(dimension, base):
                return maximum(shape[dimension] + shape[base] - 1, 0)

    def coordinate(self, point: Sequence[Expr]) -> Expr:
        """The level's coordinate for a point that is given by dimension."""
        match self.axis:
            case Whole(dimension):
                return point[dimension]
            case BlockOf(dimension, size):
                return point[dimension] // size
            case WithinBlock(dimension, size):
                return point[dimension] % size
            case Diagonal(dimension, base):
                return point[dimension] - point[base]

    @property
    def dimensions(self) -> tuple[int, ...]:
        """The dimensions that the coordinate depends on."""
        return (self.axis.dimension, self.axis.base) if isinstance(self.axis, Diagonal) else (self.axis.dimension,)

    @property
    def has_positions(self) -> bool:
        return self.format.has_positions

    @property
    def has_coordinates(self) -> bool:
        return not isinstance(self.format, Dense)


@dataclass(frozen=True)
class Encoding:
    """Storage may cover points beyond the shape (ragged blocks, the ends of diagonals). Those hold zeros."""

    levels: tuple[Level, ...]
    position_width: int = 32
    coordinate_width: int = 32

    @property
    def is_dense(self) -> bool:
        """Whether every point is stored, in whatever order."""
        return all(isinstance(level.format, Dense) for level in self.levels)

    @property
    def is_permutation(self) -> bool:
        """Whether each level is one whole dimension."""
        return all(isinstance(level.axis, Whole) for level in self.levels)

    @property
    def is_sliced(self) -> bool:
        return any(isinstance(level.format, Sliced) for level in self.levels)

    @property
    def is_padded(self) -> bool:
        """Whether a sparse tensor may hold zeros that only fill its storage and cannot be told from entries."""
        return not self.is_dense and (
            isinstance(self.levels[-1].format, Dense | Structured)
            or any(self.pads(depth) for depth in range(len(self.levels)))
        )

    @property
    def block_sizes(self) -> list[int]:
        """How many adjacent coordinates share a block or a slice, for each level that has those."""
        blocks = [level.axis.size for level in self.levels if isinstance(level.axis, BlockOf)]
        formats = (level.format for level in self.levels)
        return blocks + [stored.height for stored in formats if isinstance(stored, Sliced) and stored.height]

    def repeats(self, depth: int) -> bool:
        """Whether this level gives each position of the singleton below one of its own, as the rows of `coo` do."""
        level, below = self.levels[depth], self.levels[depth + 1 : depth + 2]
        if level.unique or not below or not isinstance(below[0].format, Singleton):
            return False
        return isinstance(level.format, Segmented) or (isinstance(level.format, Singleton) and not self.pads(depth))

    def pads(self, depth: int) -> bool:
        """Whether this level makes up coordinates, to give each parent a fixed number of positions."""
        stored = self.levels[depth].format
        return isinstance(stored, Structured) or (
            isinstance(stored, Singleton) and not (depth > 0 and self.repeats(depth - 1))
        )

    def with_width(self, width: int) -> Encoding:
        """The same levels, with that many bits for positions and for coordinates."""
        return Encoding(self.levels, width, width)

    @property
    def position_type(self) -> DType:
        return DType(f"u{self.position_width}")

    def coordinate_type(self, depth: int) -> DType:
        sign = "i" if isinstance(self.levels[depth].axis, Diagonal) else "u"
        return DType(f"{sign}{self.coordinate_width}")

    def padding_coordinate(self, depth: int) -> int:
        """What marks an unused slot of a sliced level: the type's highest value, which unsigned is all ones."""
        return self.coordinate_type(depth).highest

    @property
    def highest_position(self) -> int:
        return _highest(self.position_width)

    def has_plain_coordinates(self, depth: int) -> bool:
        """Whether none is negative, or marks an unused slot."""
        return not self.is_sliced and not isinstance(self.levels[depth].axis, Diagonal)

    def highest_coordinate(self, depth: int) -> int:
        """The greatest coordinate that fits; on a diagonal level, the greatest magnitude."""
        reserved = isinstance(self.levels[depth].format, Sliced)
        return min(_highest(self.coordinate_width), self.padding_coordinate(depth) - reserved)


def _highest(width: int) -> int:
    # Other libraries read 32 and 64 bits as signed, and share these arrays with us.
    return DType(f"i{width}" if width >= 32 else f"u{width}").highest


def _encoding(*levels: tuple[Axis, Format]) -> Encoding:
    return Encoding(tuple(Level(axis, stored) for axis, stored in levels))


def in_order(dimensions: Sequence[int], dense_levels: int) -> Encoding:
    """Whole dimensions in that order: first dense ones, then compressed ones."""
    formats = [Dense() if depth < dense_levels else Compressed() for depth in range(len(dimensions))]
    return _encoding(*zip(map(Whole, dimensions), formats, strict=True))


def dense(rank: int) -> Encoding:
    return in_order(range(rank), rank)


def colmajor(rank: int) -> Encoding:
    return in_order(range(rank)[::-1], rank)


def csf(rank: int) -> Encoding:
    return in_order(range(rank), 0)


def coo(rank: int) -> Encoding:
    formats = [Singleton() if depth else Compressed() for depth in range(rank)]
    return Encoding(tuple(Level(Whole(d), stored, unique=d == rank - 1) for d, stored in enumerate(formats)))


def bsr(rows: int, columns: int) -> Encoding:
    blocks = (BlockOf(0, rows), Dense()), (BlockOf(1, columns), Compressed())
    return _encoding(*blocks, (WithinBlock(0, rows), Dense()), (WithinBlock(1, columns), Dense()))


def block_shape(encoding: Encoding) -> tuple[int, ...]:
    """That of a `bsr` encoding's blocks, and empty for any other."""
    sizes = [getattr(level.axis, "size", 0) for level in encoding.levels]
    return (sizes[0], sizes[1]) if len(sizes) == 4 and encoding.levels == bsr(*sizes[:2]).levels else ()


def sell(height: int | None) -> Encoding:
    return _encoding((Whole(0), Dense()), (Whole(1), Sliced(height)))


def nm(kept: int, group: int) -> Encoding:
    groups = (BlockOf(1, group), Dense()), (WithinBlock(1, group), Structured(kept, group))
    return _encoding((Whole(0), Dense()), *groups)


CSR, CSC = in_order((0, 1), 1), in_order((1, 0), 1)
DCSR, DCSC = in_order((0, 1), 0), in_order((1, 0), 0)
ELL = sell(None)
DIA = _encoding((Diagonal(1, 0), Compressed()), (Whole(0), Dense()))
