"""Declared tensors, and the buffers and scalars that hold one while a program runs."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from sparsec.ir.encodings import Encoding
from sparsec.ir.formats import Sliced
from sparsec.ir.naming import spelled
from sparsec.ir.node import Node, Place
from sparsec.ir.scalar import ONE, Expr, Var, lift
from sparsec.ir.types import DType


class Space(Enum):
    GLOBAL = "global"
    WORKGROUP = "workgroup"
    PRIVATE = "private"


@dataclass(frozen=True)
class Owner:
    """The tensor that a buffer is part of: its values, or the positions or coordinates of the level at `depth`."""

    tensor: TensorDecl
    depth: int | None = None


@dataclass(frozen=True)
class Buffer(Node, place=Place.HOST | Place.KERNEL):
    """A flat array. Global ones start at a multiple of 16 bytes."""

    name: str
    element: DType
    space: Space = Space.GLOBAL
    owner: Owner | None = field(default=None, compare=False, repr=False, kw_only=True)

    @property
    def operand(self) -> str:
        """What remarks and options call it: its tensor, as the spec spells that."""
        return spelled(self.owner.tensor.name) if self.owner else self.name

    @property
    def is_shared(self) -> Var:
        """Before an update in place: 0 if no other name, and no `Prepare`, can see this memory."""
        return Var(f"{self.name}.shared")


@dataclass(frozen=True)
class TensorDecl:
    """An argument, result or temporary; a scalar has rank 0. An argument's extents are each a `Const` or a `Var`."""

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    encoding: Encoding

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_sparse(self) -> bool:
        return not self.encoding.is_dense

    @property
    def stores_values(self) -> bool:
        """A `bool` tensor without padding is true wherever it has an entry, and needs no values."""
        return self.dtype is not DType.BOOL or self.encoding.is_dense or self.encoding.is_padded

    @property
    def values(self) -> Buffer:
        return Buffer(f"{self.name}.values", self.dtype, owner=Owner(self))

    def positions(self, depth: int) -> Buffer:
        return Buffer(f"{self.name}.pos{depth}", self.encoding.position_type, owner=Owner(self, depth))

    def coordinates(self, depth: int) -> Buffer:
        return Buffer(f"{self.name}.crd{depth}", self.encoding.coordinate_type(depth), owner=Owner(self, depth))

    def stored_count(self, depth: int) -> Var:
        """The scalar that counts the positions of a level which has a positions buffer."""
        return Var(f"{self.name}.count{depth}")

    def count(self, depth: int) -> Expr:
        """How many positions a level has, padding included. Depth -1 is the root."""
        if depth < 0:
            return ONE
        level = self.encoding.levels[depth]
        if level.has_positions:
            return self.stored_count(depth)
        return self.count(depth - 1) * lift(level.format.width(level.extent(self.shape)))

    @property
    def value_count(self) -> Expr:
        return self.count(len(self.encoding.levels) - 1)

    def slice_height(self, depth: int) -> Expr | int:
        stored = self.encoding.levels[depth].format
        assert isinstance(stored, Sliced)
        return stored.height_for(self.count(depth - 1))

    def positions_length(self, depth: int) -> Expr:
        return lift(self.encoding.levels[depth].format.positions_length(self.count(depth - 1)))

    def pattern_buffers(self) -> dict[Buffer, Expr]:
        """The buffers that say where the entries are, each with its length."""
        lengths = {}
        for depth, level in enumerate(self.encoding.levels):
            if level.has_positions:
                lengths[self.positions(depth)] = self.positions_length(depth)
            if level.has_coordinates:
                lengths[self.coordinates(depth)] = self.count(depth)
        return lengths

    def buffers(self) -> dict[Buffer, Expr]:
        """All of the tensor's buffers, each with its length."""
        return self.pattern_buffers() | ({self.values: self.value_count} if self.stores_values else {})

    def stored_counts(self) -> tuple[Var, ...]:
        return tuple(self.stored_count(d) for d, level in enumerate(self.encoding.levels) if level.has_positions)

    @property
    def is_bound(self) -> Var:
        """For an argument: 1 if it was bound for reuse, so that preparing it at length pays, and else 0."""
        return Var(f"{self.name}.bound")
