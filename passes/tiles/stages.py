"""The loop transformations behind `pipeline`: rings filled ahead of their use, by all warps or by a producer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum

from sparsec.ir.loop import Barrier, Body, Set, Stmt
from sparsec.ir.node import TreeT, find, substitute
from sparsec.ir.scalar import ONE, TRUE, ZERO, Expr, cast, ceil_div, constant, equal, maximum, select
from sparsec.ir.storage import Space
from sparsec.ir.tiles import (
    Arrive,
    Await,
    AwaitCopies,
    BulkCopies,
    CommitCopies,
    Roles,
    Signal,
    Signals,
    TileCopy,
)
from sparsec.ir.types import DType
from sparsec.passes.builder import Builder, Names
from sparsec.passes.tiles.copy_loops import CopyLoop, Slice, TiledLoops, needed

_FIRST_STAGE = constant(0, DType.U32)


class Transport(Enum):
    REGISTERS = "loads and stores"
    ASYNCHRONOUS = "cp.async"
    BULK = "TMA"


def _rotated(loop: CopyLoop, buffers: int, names: Names) -> list[Slice]:
    """The slices, taking turns at `buffers` sets of cooperative tensors."""
    slices = loop.slices
    held = [load.target for load in slices[0].loads]
    sets = [{each: replace(each, name=names.fresh(each.name)) for each in held} for _ in range(buffers)]
    return [
        Slice(substitute(each.loads, sets[number % buffers]), substitute(each.product, sets[number % buffers]))
        for number, each in enumerate(slices)
    ]


def _loading_ahead(loop: CopyLoop, buffers: int, names: Names) -> Body:
    """One step's consumers, with each slice loaded `buffers - 1` products before its own."""
    if buffers == 1:
        return loop.consumers
    slices = _rotated(loop, buffers, names)
    statements: list[Stmt] = [load for each in slices[: buffers - 1] for load in each.loads]
    for number, each in enumerate(slices):
        if (ahead := number + buffers - 1) < len(slices):
            statements += slices[ahead].loads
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

    def __init__(self, loop: CopyLoop, transport: Transport, names: Names) -> None:
        self.loop, self.transport, self.b = loop, transport, Builder(names)
        self.stages, domain = loop.stages, loop.loop.domain
        self.start, self.step = self.b.let("start", domain.start), domain.step
        self.landed = _signals("landed", self.stages, names)
        length = domain.stop - self.start
        self.turns = self.b.let("turns", length if self.step == ONE else ceil_div(maximum(length, 0), self.step))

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
        self.b.add(*self._at(statements, turn))

    def _at(self, statements: TreeT, turn: _Turn) -> TreeT:
        return self.loop.at(self.b, statements, self.start + turn.number * self.step, turn.stage)

    def _send_if_any(self, turn: _Turn) -> None:
        self._send(turn, turn.number < self.turns)

    def _send(self, turn: _Turn, guard: Expr = TRUE) -> None:
        with self.b.when(guard):
            copies = self._at(self.loop.copies, turn)
            if self.transport is Transport.BULK:
                self.b.add(BulkCopies(tuple(find(copies, TileCopy)), Signal(self.landed, turn.stage)))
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


def overlapped(loop: CopyLoop, buffers: int, transport: Transport, names: Names) -> Body:
    overlap = _Overlap(loop, transport, names)
    if loop.stages == 1:
        overlap.single(buffers)
    elif buffers > 1 and len(loop.slices) % buffers == 0:
        overlap.two_levels(buffers)
    else:
        overlap.ring(buffers)
    return overlap.b.body


def specialized(loops: TiledLoops, buffers: int, producer_warps: int, names: Names) -> Roles:
    """Both roles walk the same tiles and steps, so the producer starts on a tile while the last one is stored."""
    loop = loops.steps
    full, empty = _signals("full", loop.stages, names), _signals("empty", loop.stages, names, per_warp=True)
    producer, consumer = _Role(loop, names), _Role(loop, names)
    with producer.steps() as (b, step):
        copies = loop.at(b, loop.copies, step, producer.stage)
        b.add(Await(Signal(empty, producer.stage), producer.parity ^ 1))
        b.add(BulkCopies(tuple(find(copies, TileCopy)), Signal(full, producer.stage)))
    with consumer.steps() as (b, step):
        b.add(Await(Signal(full, consumer.stage), consumer.parity))
        b.add(*loop.at(b, _loading_ahead(loop, buffers, names), step, consumer.stage))
        b.add(Arrive(Signal(empty, consumer.stage)))
    sending = replace(loops, before=tuple(needed(loops.before, producer.b.body)), after=())
    return Roles(producer_warps, names.refreshed(producer.over(sending)), consumer.over(loops))


class _Role:
    """A role's place in the ring, which it keeps from tile to tile."""

    def __init__(self, loop: CopyLoop, names: Names) -> None:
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

    def over(self, loops: TiledLoops) -> Body:
        return (*self._start.body, loops.with_steps(self.b.body))
