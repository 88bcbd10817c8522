"""Tiles: their copies, the cooperative tensors that multiply them, and the waits that order the two.

In a kernel with a `TileSchedule`, a statement is run by a whole workgroup, and its parallel loop hands tiles to
workgroups. Nothing here names a vendor or says which thread does what; `lower-tiles` decides that.

Both operands of a product are laid out as (outer, depth), so `accumulator[r, c] += left[r, d] * right[c, d]`.
A transposed operand is a view with its axes the other way round.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from math import prod

from sparsec.ir.loop import Body, Stmt
from sparsec.ir.node import Form, Node, Place
from sparsec.ir.scalar import ZERO, Expr, minimum, product, rounded_up
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType

Shape = tuple[int, int]

SWIZZLE_PERIOD = 1024
"""The bytes after which the widest swizzle repeats. A swizzled tile starts at a multiple."""


@dataclass(frozen=True)
class TileSchedule(Node, place=Place.KERNEL, last_form=Form.LOOP):
    """`warps` compute on each tile; None leaves their number to the tile's size.

    A kernel that `is_spare` stands in for another one on small products, and on those too deep for one that
    `is_shallow`, which has no registers to spare for flushing its sums. One that `is_part` of a split product has
    few tiles, and a block for each.
    """

    tensorized: bool = False
    pipelined: bool = False
    warps: int | None = None
    is_spare: bool = False
    is_shallow: bool = False
    is_part: bool = False


@dataclass(frozen=True)
class TileView(Node, place=Place.KERNEL, last_form=Form.LOOP):
    """A tile of a row-major array of `extents`, from `origin` along two `axes`. Beyond the array it reads as zero.

    A CPU's tile may be cut to `lengths` that are known only as the program runs.
    """

    tensor: str
    buffer: Buffer
    extents: tuple[Expr, ...]
    origin: tuple[Expr, ...]
    axes: tuple[int, int]
    shape: Shape
    lengths: tuple[Expr, ...] = ()

    @property
    def element(self) -> DType:
        return self.buffer.element

    @property
    def minor(self) -> int:
        """The side of the tile along which elements lie closer together."""
        return int(self.axes[1] > self.axes[0])

    @property
    def is_contiguous(self) -> bool:
        return max(self.axes) == len(self.extents) - 1

    def stride(self, side: int) -> Expr:
        return product(self.extents[self.axes[side] + 1 :])

    def inside(self, side: int) -> Expr:
        """How much of that side lies within the array."""
        axis = self.axes[side]
        return minimum(self.extents[axis] - self.origin[axis], (self.lengths or self.shape)[side])


@dataclass(frozen=True)
class Ring(Node, place=Place.KERNEL, last_form=Form.LOOP, defines=("buffer",)):
    """Room for `stages` copies of a tile. Each is cut along its `minor` side into panels, stored one after another.

    If `swizzled`, the 16-byte pieces of a panel's row are permuted by the row's number, to spread a column over banks.
    """

    buffer: Buffer
    shape: Shape
    minor: int
    panel: int
    alignment: int
    stages: int = 1
    swizzled: bool = False

    @property
    def panel_bytes(self) -> int:
        return self.panel * self.buffer.element.bytes

    @property
    def panel_length(self) -> int:
        return self.panel * self.shape[1 - self.minor]

    @property
    def tile_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.buffer.element.bytes

    @property
    def stage_alignment(self) -> int:
        return max(self.alignment, SWIZZLE_PERIOD if self.swizzled else 1)

    @property
    def stage_bytes(self) -> int:
        return rounded_up(self.tile_bytes, self.stage_alignment)


@dataclass(frozen=True)
class Slot(Node, place=Place.KERNEL, last_form=Form.LOOP):
    """The tile in one stage of a ring."""

    ring: Ring
    stage: Expr = ZERO

    @property
    def element(self) -> DType:
        return self.ring.buffer.element

    @property
    def shape(self) -> Shape:
        return self.ring.shape

    @property
    def minor(self) -> int:
        return self.ring.minor


Tile = TileView | Slot


@dataclass(frozen=True)
class Signals(Node, place=Place.KERNEL, last_form=Form.LOOP, defines=("buffer",)):
    """A barrier for each stage of a ring. A phase ends when its arrivals, and the bytes they announced, are all in.

    One thread arrives in each phase, or one from each computing warp if `per_warp`.
    """

    buffer: Buffer
    stages: int
    per_warp: bool = False


@dataclass(frozen=True)
class Signal(Node, place=Place.KERNEL, last_form=Form.LOOP):
    signals: Signals
    stage: Expr


@dataclass(frozen=True)
class TileCopy(Stmt, last_form=Form.LOOP):
    """Fill a slot from a view. Unless `full`, what lies beyond the array may be left undefined."""

    target: Slot
    source: TileView
    full: bool = True
    asynchronous: bool = False


@dataclass(frozen=True)
class Region(Node, place=Place.KERNEL, last_form=Form.LOOP):
    """Room for `shape` elements of a row-major array, from `origin` on, of which `wanted` matter along each side.

    An array without `extents` is flat.
    """

    buffer: Buffer
    extents: tuple[Expr, ...]
    origin: tuple[Expr, ...]
    shape: tuple[int, ...]
    wanted: tuple[Expr, ...]

    @property
    def length(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class RegionCopy(Stmt, last_form=Form.LOOP):
    """A block's threads fill `target`, from `first` on. If `full`, what is not wanted becomes zero."""

    target: Buffer
    source: Region
    full: bool
    first: Expr = ZERO
    asynchronous: bool = False


@dataclass(frozen=True)
class CommitCopies(Stmt, last_form=Form.LOOP):
    """Close a group of this thread's asynchronous copies."""


@dataclass(frozen=True)
class AwaitCopies(Stmt, last_form=Form.LOOP):
    """Wait until this thread has at most `pending` groups in flight."""

    pending: int


@dataclass(frozen=True)
class BulkCopies(Stmt, last_form=Form.LOOP):
    """One thread hands these to a copy engine, and arrives at `done`, whose phase ends when they have landed."""

    copies: tuple[TileCopy, ...]
    done: Signal


@dataclass(frozen=True)
class Arrive(Stmt, last_form=Form.LOOP):
    signal: Signal


@dataclass(frozen=True)
class Await(Stmt, last_form=Form.LOOP):
    """Wait for the end of the phase with this parity. A new barrier counts as having ended an odd one."""

    signal: Signal
    parity: Expr


@dataclass(frozen=True)
class Roles(Stmt, last_form=Form.LOOP):
    """Extra warps, of which one thread runs `producer`, work beside the computing warps, which run `consumer`."""

    producer_warps: int
    producer: Body
    consumer: Body


class Use(Enum):
    LEFT = "left"
    RIGHT = "right"
    SELECTOR = "selector"
    ACCUMULATOR = "accumulator"


@dataclass(frozen=True)
class Cooperative(Node, place=Place.KERNEL, last_form=Form.LOOP):
    """A tile that the computing threads hold jointly, in their registers, in a layout that suits its `use`."""

    name: str
    element: DType
    shape: Shape
    use: Use


Operand = TileView | Slot | Cooperative


@dataclass(frozen=True)
class Fill(Stmt, last_form=Form.LOOP, defines=("target",)):
    target: Cooperative
    value: Expr


@dataclass(frozen=True)
class LoadTile(Stmt, last_form=Form.LOOP, defines=("target",)):
    """Load the slice of `source` that starts at `depth`."""

    target: Cooperative
    source: Tile
    depth: int


SELECTOR_ROWS, SELECTOR_DEPTH = 16, 32
SELECTOR_WORDS = 16
SELECTOR_PADDING = 0x44444444


@dataclass(frozen=True)
class MultiplyAccumulate(Stmt, last_form=Form.LOOP):
    """Add the product of `left` and `right`. Only `bounds` rows, columns and depths matter, if they are given.

    With a `selector`, `left` holds two of every four elements. The selector has 16 words for each 16 rows by 32
    depths, and in them two bits for each held element: its place among the four. Those of row r and held element h
    are in word `r % 8 * 2 + h / 8`, at bit `r / 8 * 16 + h % 8 * 2`. Words are stored xor `SELECTOR_PADDING`, so that
    the zeros beyond the array select places 0 and 1.
    """

    accumulator: Cooperative
    left: Operand
    right: Operand
    selector: Operand | None = None
    bounds: tuple[Expr, ...] = ()

    @property
    def depth(self) -> int:
        return self.right.shape[1]

    @property
    def operands(self) -> dict[Use, Operand]:
        held = {Use.LEFT: self.left, Use.RIGHT: self.right}
        return held | ({Use.SELECTOR: self.selector} if self.selector else {})


@dataclass(frozen=True)
class Element(Expr, place=Place.KERNEL, last_form=Form.LOOP):
    """In a `StoreTile`, the element being stored."""

    type: DType = DType.F32


@dataclass(frozen=True)
class Coordinate(Expr, place=Place.KERNEL, last_form=Form.LOOP):
    """In a `StoreTile`, the element's coordinate in the array, along that side of the view."""

    side: int

    @property
    def type(self) -> DType:
        return INDEX


@dataclass(frozen=True)
class StoreTile(Stmt, last_form=Form.LOOP):
    """Store `value`, the epilogue, for each element of `source` that lies within the array."""

    target: TileView
    source: Cooperative
    value: Expr
