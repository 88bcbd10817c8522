"""The loop transformations behind `pipeline`: rings filled ahead of their use, by all warps or by a producer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum

from sparsec.ir.loop import Barrier, Body, For, Kernel, Let, Set, Stmt
from sparsec.ir.node import TreeT, find, substitute
from sparsec.ir.scalar import TRUE, ZERO, Expr, Var, cast, constant, equal, select
from sparsec.ir.storage import Space
from sparsec.ir.tiles import (
    Arrive,
    Await,
    AwaitCopies,
    BulkCopies,
    CommitCopies,
    LoadTile,
    MultiplyAccumulate,
    Roles,
    Signal,
    Signals,
    Slot,
    TileCopy,
)
from sparsec.ir.types import DType
from sparsec.ir.variables import free_variables
from sparsec.passes.builder import Builder, Names
from sparsec.passes.tiles.kernel_pass import Declined

_FIRST_STAGE = constant(0, DType.U32)


class Transport(Enum):
    REGISTERS = "loads and stores"
    ASYNCHRONOUS = "cp.async"
    BULK = "TMA"


@dataclass(frozen=True)
class Slice:
    loads: tuple[LoadTile, ...]
    product: MultiplyAccumulate


@dataclass(frozen=True)
class StepLoop:
    """A loop that fills rings and then reads them, taken apart. It stands between `before` and `after` in `tiles`.

    `addresses` define what the others need. They only read operands, so they can be worked out for any step early.
    """

    tiles: For
    before: Body
    loop: For
    after: Body
    addresses: Body
    copies: tuple[TileCopy, ...]
    consumers: Body

    @staticmethod
    def of(kernel: Kernel) -> StepLoop:
        if not find(kernel.body, TileCopy):
            raise Declined("nothing is promoted to workgroup memory, so there is no copy to overlap")
        if any(find(kernel.body, kind) for kind in (BulkCopies, CommitCopies)) or len(find(kernel.body, For)) > 2:
            raise Declined("it is pipelined already")
        (tiles,) = kernel.body
        assert isinstance(tiles, For)
        ((place, loop),) = [(place, each) for place, each in enumerate(tiles.body) if isinstance(each, For)]
        addresses = tuple(each for each in loop.body if isinstance(each, Let))
        copies = tuple(each for each in loop.body if isinstance(each, TileCopy))
        consumers = tuple(each for each in loop.body if not isinstance(each, Let | TileCopy | Barrier))
        if not all(isinstance(each, LoadTile | MultiplyAccumulate) for each in consumers):
            raise Declined("it is pipelined already")
        return StepLoop(tiles, tiles.body[:place], loop, tiles.body[place + 1 :], addresses, copies, consumers)

    @property
    def stages(self) -> int:
        return self.copies[0].target.ring.stages

    @property
    def slices(self) -> list[Slice]:
        """The products of cooperative tensors, each with its loads."""
        slices, loads = [], []
        for each in self.consumers:
            if isinstance(each, LoadTile):
                loads.append(each)
            elif isinstance(each, MultiplyAccumulate) and loads:
                slices.append(Slice(tuple(loads), each))
                loads = []
        return slices

    def at(self, b: Builder, statements: TreeT, step: Expr, stage: Expr) -> TreeT:
        """The statements as they are in another step, whose addresses this works out, on that stage of the rings."""
        renamed: dict[Var | Slot, Expr | Slot] = {self.loop.var: step}
        for address in needed(self.addresses, statements):
            renamed[address.var] = b.let(address.var.name, substitute(address.value, renamed))
        renamed |= {copy.target: replace(copy.target, stage=stage) for copy in self.copies}
        return substitute(statements, renamed)


def needed(statements: Body, by: TreeT) -> list[Let]:
    """The definitions among `statements` that `by` depends on."""
    wanted, kept = set(free_variables(by)), []
    for each in reversed(statements):
        if isinstance(each, Let) and each.var in wanted:
            wanted |= set(free_variables(each.value))
            kept.append(each)
    return kept[::-1]


def _rotated(loop: StepLoop, buffers: int, names: Names) -> list[Slice]:
    """The slices, taking turns at `buffers` sets of cooperative tensors."""
    slices = loop.slices
    held = [load.target for load in slices[0].loads]
    sets = [{each: replace(each, name=names.fresh(each.name)) for each in held} for _ in range(buffers)]
    return [
        Slice(substitute(each.loads, sets[number % buffers]), substitute(each.product, sets[number % buffers]))
        for number, each in enumerate(slices)
    ]


def _loading_ahead(loop: StepLoop, buffers: int, names: Names) -> Body:
    """One step's consumers, with each slice loaded `buffers - 1` products before its own."""
    if buffers == 1:
        return loop.consumers
    slices = _rotated(loop, buffers, names)
    statements: list[Stmt] = [load for each in slices[: buffers - 1] for load in each.loads]
    for number, each in enumerate(slices):
        statements += [load for later in slices[number + buffers - 1 :][:1] for load in later.loads]
        statements.append(each.product)
    return tuple(statements)


def _signals(hint: str, stages: int, names: Names, per_warp: bool = False) -> Signals:
    return Signals(names.buffer(hint, DType.U64, Space.WORKGROUP), stages, per_warp)


@dataclass(frozen=True)
class _Turn:
    """A step, counted from zero, and its stage of the rings."""

    number: Expr
    stage: Expr


class _Overlap:
    """Writes the loop for warps that all copy and all multiply.

    The drain is the loop's last turns, in which the guard on the copies fails. Groups are committed even when empty,
    so that the same number is always pending.
    """

    def __init__(self, loop: StepLoop, transport: Transport, names: Names) -> None:
        self.loop, self.transport, self.b = loop, transport, Builder(names)
        self.stages, self.start = loop.stages, loop.loop.domain.start
        self.landed = _signals("landed", self.stages, names)
        self.turns = self.b.let("turns", loop.loop.domain.stop - self.start)

    def single(self, buffers: int) -> None:
        with self._turns() as turn:
            self._send(turn)
            self._receive(turn, pending=0, barrier=self.transport is not Transport.BULK)
            self._emit(_loading_ahead(self.loop, buffers, self.b.names), turn)
            self.b.add(Barrier())

    def ring(self, buffers: int) -> None:
        self._prologue()
        with self._turns() as turn:
            # Besides showing this turn's tile, the barrier frees the last turn's slot for the copy.
            self._receive(turn, self.stages - 2)
            self._send_if_any(self._later(turn, self.stages - 1))
            self._emit(_loading_ahead(self.loop, buffers, self.b.names), turn)

    def two_levels(self, buffers: int) -> None:
        """The first slices of a turn are loaded during the last products of the turn before."""
        slices, ahead = _rotated(self.loop, buffers, self.b.names), buffers - 1
        self._prologue()
        with self.b.when(self.turns > 0):
            first = _Turn(ZERO, _FIRST_STAGE)
            self._receive(first, self.stages - 2, barrier=self.transport is not Transport.BULK)
            self._emit(tuple(load for each in slices[:ahead] for load in each.loads), first)
        with self._turns() as turn:
            self._send_if_any(self._later(turn, self.stages - 1))
            for each, later in zip(slices, slices[ahead:], strict=False):
                self._emit((*later.loads, each.product), turn)
            following = self._later(turn, 1)
            for each, later in zip(slices[-ahead:], slices, strict=False):
                with self.b.when(following.number < self.turns):
                    if later is slices[0]:
                        self._receive(following, self.stages - 2)
                    self._emit(later.loads, following)
                self.b.add(each.product)

    @contextmanager
    def _turns(self) -> Iterator[_Turn]:
        stage = self.b.declare("stage", _FIRST_STAGE) if self.stages > 1 else None
        with self.b.loop("turn", self.turns, index=self.loop.loop.index, unroll=1) as number:
            turn = _Turn(number, stage or _FIRST_STAGE)
            yield turn
            if stage:
                self.b.add(Set(stage, self._later(turn, 1).stage))

    def _later(self, turn: _Turn, by: int) -> _Turn:
        wrapped = select(turn.stage < self.stages - by, turn.stage + by, turn.stage - (self.stages - by))
        return _Turn(turn.number + by, self.b.let("stage", wrapped))

    def _prologue(self) -> None:
        with self.b.loop("ahead", self.stages - 1, unroll=1) as number:
            self._send_if_any(_Turn(number, cast(number, DType.U32)))

    def _emit(self, statements: Body, turn: _Turn) -> None:
        self.b.add(*self.loop.at(self.b, statements, self.start + turn.number, turn.stage))

    def _send_if_any(self, turn: _Turn) -> None:
        self._send(turn, turn.number < self.turns)

    def _send(self, turn: _Turn, guard: Expr = TRUE) -> None:
        with self.b.when(guard):
            copies = self.loop.at(self.b, self.loop.copies, self.start + turn.number, turn.stage)
            if self.transport is Transport.BULK:
                self.b.add(BulkCopies(copies, Signal(self.landed, turn.stage)))
            else:
                self.b.add(*(replace(copy, asynchronous=self.transport is Transport.ASYNCHRONOUS) for copy in copies))
        if self.transport is Transport.ASYNCHRONOUS:
            self.b.add(CommitCopies())

    def _receive(self, turn: _Turn, pending: int, barrier: bool = True) -> None:
        if self.transport is Transport.BULK:
            self.b.add(Await(Signal(self.landed, turn.stage), cast(turn.number, DType.U32) // self.stages % 2))
        elif self.transport is Transport.ASYNCHRONOUS:
            self.b.add(AwaitCopies(pending))
        if barrier:
            self.b.add(Barrier())


def overlapped(kernel: Kernel, loop: StepLoop, buffers: int, transport: Transport, names: Names) -> Kernel:
    overlap = _Overlap(loop, transport, names)
    if loop.stages == 1:
        overlap.single(buffers)
    elif buffers > 1 and len(loop.slices) % buffers == 0:
        overlap.two_levels(buffers)
    else:
        overlap.ring(buffers)
    return replace(kernel, body=(replace(loop.tiles, body=(*loop.before, *overlap.b.body, *loop.after)),))


def specialized(kernel: Kernel, loop: StepLoop, buffers: int, producer_warps: int, names: Names) -> Kernel:
    """Both roles walk the same tiles and steps, so the producer starts on a tile while the last one is stored."""
    full, empty = _signals("full", loop.stages, names), _signals("empty", loop.stages, names, per_warp=True)
    producer, consumer = _Role(loop, names), _Role(loop, names)
    with producer.steps() as (b, step):
        copies = loop.at(b, loop.copies, step, producer.stage)
        b.add(Await(Signal(empty, producer.stage), producer.parity ^ 1))
        b.add(BulkCopies(copies, Signal(full, producer.stage)))
    with consumer.steps() as (b, step):
        b.add(Await(Signal(full, consumer.stage), consumer.parity))
        b.add(*loop.at(b, _loading_ahead(loop, buffers, names), step, consumer.stage))
        b.add(Arrive(Signal(empty, consumer.stage)))
    sends = names.refreshed(producer.over_tiles(tuple(needed(loop.before, producer.b.body)), ()))
    return replace(kernel, body=(Roles(producer_warps, sends, consumer.over_tiles(loop.before, loop.after)),))


class _Role:
    """A role's place in the ring, which it keeps from tile to tile."""

    def __init__(self, loop: StepLoop, names: Names) -> None:
        self.loop, self.b, self._start = loop, Builder(names), Builder(names)
        self.stage = self._start.declare("stage", _FIRST_STAGE)
        self.parity = self._start.declare("parity", constant(0, DType.U32))

    @contextmanager
    def steps(self) -> Iterator[tuple[Builder, Expr]]:
        with self.b.loop("step", self.loop.loop.domain, index=self.loop.loop.index, unroll=1) as step:
            yield self.b, step
            wraps = self.b.let("wraps", equal(self.stage, self.loop.stages - 1))
            self.b.add(Set(self.parity, select(wraps, self.parity ^ 1, self.parity)))
            self.b.add(Set(self.stage, select(wraps, 0, self.stage + 1)))

    def over_tiles(self, before: Body, after: Body) -> Body:
        return (*self._start.body, replace(self.loop.tiles, body=(*before, *self.b.body, *after)))
