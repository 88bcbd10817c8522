"""The loop IR: kernels of structured loops over buffers.

Sparsification writes kernels without a `grid`, whose meaning is sequential. Their loops say what may run at once, walk
levels as `LevelWalk`s, merge them in a `CoIterate`, keep reductions with their monoids and subscripts with their
extents. Scheduling passes work on that structure, and end with a `grid`: then every thread of every block runs the
body. On the CPU a block is one task of one thread. Only `lower-levels` writes the loads of positions and merge loops.

A variable is visible from its statement to the end of the enclosing body, and shadows no other. A kernel's parameters
are the global buffers, tensor maps and free variables that it mentions.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import TypeGuard

from sparsec.ir.formats import Compressed, Format
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Form, Node, Place
from sparsec.ir.scalar import ONE, TRUE, ZERO, Binary, Expr, Var, cast
from sparsec.ir.steps import Step
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import Assign
from sparsec.ir.types import INDEX, DType, Type, Vector, with_lanes


@dataclass(frozen=True)
class Offset(Expr, place=Place.KERNEL):
    """The row-major place of `coordinates` in an array of `extents`."""

    coordinates: tuple[Expr, ...]
    extents: tuple[Expr, ...]

    @property
    def type(self) -> DType:
        return INDEX

    def flattened(self) -> Expr:
        place: Expr = ZERO
        for coordinate, extent in zip(self.coordinates, self.extents, strict=True):
            place = place * extent + coordinate
        return place


@dataclass(frozen=True)
class Exact(Binary, place=Place.KERNEL):
    """A sum, difference, product or shift to the left of integers, which is known not to wrap."""


@dataclass(frozen=True)
class Load(Expr, place=Place.KERNEL):
    """`lanes` consecutive elements, or a gather if `index` is a vector. An index may have any integer type.

    Where `mask` (one `bool`, or one a lane) is false, memory is not touched and the value is zero. `aligned` promises
    that `index` is a multiple of `lanes`, as a GPU's wide loads need. `streaming` data is not worth caching.
    """

    buffer: Buffer
    index: Expr
    mask: Expr = TRUE
    lanes: int = 1
    aligned: bool = False
    streaming: bool = False

    @property
    def type(self) -> Type:
        return with_lanes(self.buffer.element, max(self.lanes, self.index.type.lanes))


def load_index(buffer: Buffer, index: Expr, mask: Expr = TRUE) -> Expr:
    """A position or coordinate, widened for arithmetic."""
    return cast(Load(buffer, index, mask), INDEX)


@dataclass(frozen=True)
class CoordinateAt(Load, last_form=Form.LOOP):
    """The coordinate at the position `index` of the level that owns `buffer`. It is masked and widened as any load."""


def coordinate_at(tensor: TensorDecl, depth: int, position: Expr, mask: Expr = TRUE) -> Expr:
    return cast(CoordinateAt(tensor.coordinates(depth), position, mask), INDEX)


@dataclass(frozen=True)
class Search(Expr, place=Place.KERNEL):
    """The first place from `start` up to `stop` whose element is at least `key`, or else `stop`. They are sorted."""

    buffer: Buffer
    start: Expr
    stop: Expr
    key: Expr

    @property
    def type(self) -> DType:
        return INDEX


@dataclass(frozen=True)
class Gallop(Search):
    """A search that is likely to end near its start. It costs the logarithm of the distance."""


@dataclass(frozen=True)
class Lookup(Expr, place=Place.KERNEL, last_form=Form.LOOP):
    """How far after `start` the sorted elements up to `stop` have `key`, or -1. Many keys in turn will be looked up.

    All lie below `bits`, which the host can evaluate, unless that is 0: then a bitmap would be too large.
    """

    buffer: Buffer
    start: Expr
    stop: Expr
    key: Expr
    bits: Expr

    @property
    def type(self) -> DType:
        return INDEX


@dataclass(frozen=True)
class Probe(Lookup):
    """A lookup whose keys mostly rise in the loop around it. The list serves that loop alone, and `bits` is unused."""


@dataclass(frozen=True)
class Pack(Expr, place=Place.KERNEL):
    """A vector of these scalars."""

    elements: tuple[Expr, ...]

    @property
    def type(self) -> Vector:
        return Vector(self.elements[0].type.element, len(self.elements))


@dataclass(frozen=True)
class Broadcast(Expr, place=Place.KERNEL):
    value: Expr
    lanes: int

    @property
    def type(self) -> Vector:
        return Vector(self.value.type.element, self.lanes)


@dataclass(frozen=True)
class Extract(Expr, place=Place.KERNEL):
    vector: Expr
    lane: int

    @property
    def type(self) -> DType:
        return self.vector.type.element


@dataclass(frozen=True)
class Horizontal(Expr, place=Place.KERNEL):
    """A vector's lanes, combined in a fixed order."""

    monoid: Monoid
    vector: Expr

    @property
    def type(self) -> DType:
        return self.vector.type.element


@dataclass(frozen=True)
class Bitcast(Expr, place=Place.KERNEL):
    operand: Expr
    type: Type = INDEX


class GridAxis(Enum):
    THREAD = "thread"
    BLOCK = "block"
    BLOCKS = "blocks"


@dataclass(frozen=True)
class GridValue(Expr, place=Place.KERNEL):
    axis: GridAxis

    @property
    def type(self) -> DType:
        return INDEX


THREAD, BLOCK, BLOCKS = GridValue(GridAxis.THREAD), GridValue(GridAxis.BLOCK), GridValue(GridAxis.BLOCKS)


@dataclass(frozen=True)
class Stmt(Node, place=Place.KERNEL):
    pass


Body = tuple[Stmt, ...]


@dataclass(frozen=True)
class Let(Stmt, defines=("var",)):
    var: Var
    value: Expr


@dataclass(frozen=True)
class Declare(Stmt, defines=("var",)):
    """A variable that `Set` may change."""

    var: Var
    value: Expr


@dataclass(frozen=True)
class Set(Stmt):
    var: Var
    value: Expr


@dataclass(frozen=True)
class Scratch(Stmt, defines=("buffer",)):
    """A workgroup or private buffer with undefined contents. `alignment` is in bytes."""

    buffer: Buffer
    length: int
    alignment: int = 16


@dataclass(frozen=True)
class Store(Stmt):
    """The counterpart of `Load`; the value's type gives the lanes."""

    buffer: Buffer
    index: Expr
    value: Expr
    mask: Expr = TRUE
    aligned: bool = False
    streaming: bool = False


@dataclass(frozen=True)
class Prefetch(Stmt):
    """Start to bring an element into the caches. `index` may be out of range."""

    buffer: Buffer
    index: Expr


@dataclass(frozen=True)
class Update(Stmt, defines=("previous",)):
    """Combine `value`, lane by lane, into the buffer. `previous` is defined as what stood there before."""

    buffer: Buffer
    index: Expr
    monoid: Monoid
    value: Expr
    atomic: bool = False
    aligned: bool = False
    previous: Var | None = None


@dataclass(frozen=True)
class CompareAndSwap(Stmt, defines=("previous",)):
    """Atomically store the integer `value` if `expected` stands there. `previous` is defined as what did."""

    previous: Var
    buffer: Buffer
    index: Expr
    expected: Expr
    value: Expr


@dataclass(frozen=True)
class Range(Node, place=Place.KERNEL):
    """Integers from `start` up to `stop`, a positive `step` apart. Their type holds the first one past the end too."""

    start: Expr
    stop: Expr
    step: Expr = ONE

    def within(self, start: Expr, stop: Expr) -> Range:
        return Range(start, stop, self.step)


@dataclass(frozen=True)
class LevelWalk(Node, place=Place.KERNEL, last_form=Form.LOOP):
    """The positions of a tensor's sparse level under the position `parent`; none unless that is `present`.

    Under a level that repeats its coordinates, the parents are a run that ends at `run_stop`. After a split, `part`
    holds the positions that are left to this walk.
    """

    tensor: TensorDecl
    depth: int
    parent: Expr = ZERO
    present: Expr = TRUE
    run_stop: Expr | None = None
    part: Range | None = None

    @property
    def format(self) -> Format:
        return self.tensor.encoding.levels[self.depth].format

    @property
    def positions(self) -> Buffer:
        return self.tensor.positions(self.depth)

    @property
    def parents(self) -> Expr:
        """How many positions the level above has."""
        return self.tensor.count(self.depth - 1)

    @property
    def total(self) -> Expr:
        """How many positions the level has."""
        return self.tensor.count(self.depth)

    @property
    def adjoins(self) -> bool:
        """Whether it runs from `positions[parent]` to `positions[parent + 1]`, where the next parent's walk starts."""
        is_whole = self.depth > 0 and self.present == TRUE and self.part is None
        return is_whole and self.format == Compressed()

    @property
    def range(self) -> Range:
        return self.part or Range(*self.format.children(self))

    @property
    def start(self) -> Expr:
        return self.range.start

    @property
    def stop(self) -> Expr:
        return self.range.stop

    @property
    def step(self) -> Expr:
        return self.range.step

    def stored_position(self, place: Expr) -> Expr:
        return load_index(self.positions, place, self.present)

    def within(self, start: Expr, stop: Expr) -> LevelWalk:
        """A part of the walk."""
        return replace(self, part=Range(start, stop, self.step))


Domain = Range | LevelWalk


def is_segment(domain: Node) -> TypeGuard[LevelWalk]:
    """Whether this is a walk that `adjoins` the next parent's, as a row of `csr` does."""
    return isinstance(domain, LevelWalk) and domain.adjoins


class Iterations(Enum):
    """What the iterations of a loop have to do with one another."""

    PARALLEL = "parallel"
    """Nothing: they write different elements."""
    REDUCTION = "reduction"
    """They meet only in `Accumulate` and `Update`, in any order. If they run at once, an `Update` must be atomic."""
    SEQUENTIAL = "sequential"
    """They must run in order."""


@dataclass(frozen=True)
class For(Stmt, binds=("var",)):
    """The domain is evaluated once. `index` names the statement's index that the loop runs over, wholly or in part.

    `unroll` asks the back end for that many copies of the body; 1 forbids unrolling, and 0 leaves the choice to it.
    `most_trips` is a bound on its length that a schedule knows, and the domain does not show. A loop that
    `is_tile` was cut to that length by `tile`, so `promote` may copy what it touches. One that `is_outlined`
    becomes a function on the host, with all the registers to itself, unless it changes a variable from outside.
    `work` is what an iteration costs, in trips of a dense loop, where it was cut to that and its body does not show it.
    """

    var: Var
    domain: Domain
    body: Body
    iterations: Iterations = Iterations.SEQUENTIAL
    index: str | None = None
    unroll: int = 0
    most_trips: int | None = None
    is_tile: bool = False
    is_outlined: bool = False
    work: int | None = None


@dataclass(frozen=True)
class InPlace(For):
    """A parallel loop that reads the buffer which it writes, though no iteration reads what another writes."""


@dataclass(frozen=True)
class While(Stmt):
    condition: Expr
    body: Body


@dataclass(frozen=True)
class CoIterate(Stmt, last_form=Form.LOOP, binds=("coordinate", "found", "positions", "run_stops")):
    """Run `body` in order for each `coordinate` that any of the walks has. All lie below `extent`.

    For each walk, `found` says whether it has the coordinate, and `positions` where. In a level that repeats its
    coordinates, `run_stops` says where their run ends. The numbers of a `Range` are their own coordinates.

    If `peeled`, the steps in which no walk has run out get a loop of their own, which tests for no ends.
    """

    coordinate: Var
    extent: Expr
    walks: tuple[Domain, ...]
    found: tuple[Var, ...]
    positions: tuple[Var, ...]
    run_stops: tuple[Var | None, ...]
    body: Body
    peeled: bool = False


AnyLoop = For | While | CoIterate


@dataclass(frozen=True)
class If(Stmt):
    """If the condition `is_rare`, the other side gets the registers and the straight path."""

    condition: Expr
    if_true: Body
    if_false: Body = ()
    is_rare: bool = False


@dataclass(frozen=True)
class Accumulator(Node, place=Place.KERNEL):
    var: Var
    monoid: Monoid


@dataclass(frozen=True)
class Reduce(Stmt, defines=("accumulators",)):
    """Defines accumulators. They start at their identities, `body` may only `Accumulate`, and then they are read."""

    accumulators: tuple[Accumulator, ...]
    body: Body


@dataclass(frozen=True)
class Accumulate(Stmt):
    accumulator: Accumulator
    value: Expr


@dataclass(frozen=True)
class Drain(Stmt, defines=("var",)):
    """Define `var` as what an accumulator holds so far, and start that again at its identity."""

    var: Var
    accumulator: Accumulator


class ShuffleMode(Enum):
    INDEX = "idx"
    XOR = "bfly"
    UP = "up"
    DOWN = "down"


@dataclass(frozen=True)
class Shuffle(Stmt, defines=("var",)):
    """Define `var` as another lane's `value`, of any type. The lanes in the mask `members` must all run it."""

    var: Var
    mode: ShuffleMode
    value: Expr
    lane: Expr
    members: Expr
    width: int = 32


@dataclass(frozen=True)
class Ballot(Stmt, defines=("var",)):
    """Define the mask `var` with a bit for each of the `members` whose condition holds."""

    var: Var
    condition: Expr
    members: Expr


@dataclass(frozen=True)
class Barrier(Stmt):
    """Wait for, and see the writes of, the whole block; or those lanes of the warp that are in `members`."""

    members: Expr | None = None


@dataclass(frozen=True)
class Fence(Stmt):
    """Order this thread's accesses, and those that it has seen, for the whole device.

    What comes before a fence and an atomic write is seen after an atomic read of that write and another fence.
    """


@dataclass(frozen=True)
class Await(Stmt, defines=("var",)):
    """Read an integer atomically until it has reached `least`, define `var` as it, and then `Fence`.

    Whoever is to raise it must be running already, since nothing says when, or on how many threads, blocks run.
    """

    var: Var
    buffer: Buffer
    index: Expr
    least: Expr


@dataclass(frozen=True)
class Address(Expr, place=Place.KERNEL):
    """Where an element lies, for an `Instruction`: a `u32` in workgroup memory, and else a `u64`.

    The address of a `TensorMap` is generic. Pass `written` for a global buffer that the instruction stores to.
    """

    of: Node
    index: Expr = ZERO
    written: bool = False
    type: Type = DType.U64


@dataclass(frozen=True)
class Instruction(Stmt, defines=("results",)):
    """One machine instruction that has no other node, as inline assembly with side effects on memory.

    In `template`, `$0` onwards stand for `results`, which it defines, then `updated`, which are declared variables
    that it reads and writes in place, then `operands`, of which a `Const` is an immediate. All are scalars.
    """

    template: str
    operands: tuple[Expr, ...] = ()
    results: tuple[Var, ...] = ()
    updated: tuple[Var, ...] = ()


@dataclass(frozen=True)
class Grid(Node, place=Place.HOST):
    """`blocks` is evaluated on the host. `min_blocks` should fit on a multiprocessor at once; 0 asks for nothing."""

    blocks: Expr
    threads: int = 1
    min_blocks: int = 0


@dataclass(frozen=True)
class Kernel(Step):
    """One launch. `label` is that of the statement it serves.

    `source` is set if the kernel computes all of that statement, with one `Store` for each stored element of the
    target. `schedule` holds what scheduling passes have decided and a lowering pass has yet to carry out.
    """

    name: str
    label: str
    body: Body
    source: Assign | None = None
    schedule: Node | None = None
    grid: Grid | None = None
