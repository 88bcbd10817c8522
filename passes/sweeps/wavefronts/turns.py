"""What every way of running turns together needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from sparsec.ir.loop import Body, Let, Load, Stmt, Store, Update
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, Tree, rewrite
from sparsec.ir.scalar import Expr, cast, lift
from sparsec.ir.steps import Allocate
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX
from sparsec.passes.builder import Builder
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.sweep import Sweep
from sparsec.passes.sweeps.wavefronts.footprint import Footprint, Stops, Touch


@dataclass(frozen=True)
class Trips(Stmt):
    """Stands in a slice for a loop of this length."""

    count: Expr


def write_turn(code: Builder, footprint: Footprint, turn: Expr, body: Body) -> None:
    """A copy of the body, or of a slice, for that turn."""
    code.add(*code.names.refreshed((Let(footprint.turn, cast(turn, INDEX)), *body)))


def visiting(code: Builder, body: Body, visit: Callable[[Touch], None], stop: Body = ()) -> Body:
    """A slice with what `visit` adds to the code for each `Touch`, and with `stop` where it `Stops`."""

    def expanded(node: Node) -> Tree:
        if not isinstance(node, Touch):
            return stop if isinstance(node, Stops) else node
        with code.nested() as statements:
            visit(node)
        return tuple(statements)

    return rewrite(body, expanded)


def allocate_rooms(steps: StepBuilder, sweep: Sweep, rooms: Expr) -> None:
    steps.add(*(Allocate(buffer, length * rooms) for buffer, length in sweep.private.items()))


def in_room(sweep: Sweep, body: Body, room: Expr) -> Body:
    """Turns that run at once each need their own part of the private buffers."""

    def moved(node: Node) -> Node:
        if isinstance(node, Load | Store | Update) and node.buffer in sweep.private:
            return replace(node, index=room * sweep.private[node.buffer] + cast(node.index, INDEX))
        return node

    return rewrite(body, moved)


def add_one(code: Builder, counters: Buffer, place: Expr, step: int = 1) -> Expr:
    """Atomically. Returns what stood there."""
    previous = code.names.var("previous", counters.element)
    code.add(Update(counters, place, Monoid.SUM, lift(step, counters.element), atomic=True, previous=previous))
    return cast(previous, INDEX)
