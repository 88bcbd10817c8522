"""A turn that a few adjacent lanes of a warp run together. Their number may differ from one turn to the next."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sparsec.ir.loop import (
    BLOCK,
    THREAD,
    Accumulate,
    Barrier,
    Body,
    For,
    Grid,
    If,
    Iterations,
    Range,
    Reduce,
    Scratch,
    Set,
    ShuffleMode,
    Stmt,
    Store,
    Update,
)
from sparsec.ir.node import Tree, children, find
from sparsec.ir.scalar import ONE, Const, Expr, cast, ceil_div, equal, select
from sparsec.ir.variables import written_buffers
from sparsec.passes.analysis.nests import has_loops, sets_outer_variable, with_own_accumulators
from sparsec.passes.builder import Builder
from sparsec.passes.gpu.collectives import members, shuffled
from sparsec.passes.lower.threads import BLOCK_THREADS
from sparsec.passes.schedule.predication import predicated
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.wavefronts.footprint import Touch
from sparsec.passes.sweeps.wavefronts.slicing import with_bodies

GROUP_LANES = 16
"""For a turn of whose loops nothing is known."""


@contextmanager
def group_for_each(steps: StepBuilder, hint: str, count: Expr, lanes: int) -> Iterator[tuple[LaneGroup, Expr]]:
    """A kernel with a group for each of `count` turns."""
    grid = Grid(ceil_div(count * lanes, BLOCK_THREADS), BLOCK_THREADS, min_blocks=1)  # Else ptxas may spill.
    with steps.kernel(hint, grid) as code:
        turn = code.let("turn", (BLOCK * BLOCK_THREADS + THREAD) // lanes)
        with code.when(turn < count):
            yield LaneGroup(code, Const(lanes), members(code, lanes), Const(lanes)), turn


def shared_loops(tree: Tree) -> Iterator[For]:
    """The loops whose trips a group deals out to its lanes."""
    if find(tree, Scratch) or any(update.previous for update in find(tree, Update)):
        return
    for child in children(tree):
        yield from (child,) if isinstance(child, For) and _is_divisible(child) else shared_loops(child)


def _is_divisible(loop: For) -> bool:
    may_collide = loop.iterations is not Iterations.PARALLEL and written_buffers(loop)
    return loop.iterations is not Iterations.SEQUENTIAL and not may_collide and not sets_outer_variable(loop)


@dataclass(frozen=True)
class LaneGroup:
    """`lanes` is a power of two that divides the place of the first. Outside shared loops they all work alike.

    The lanes in `members` run in step, and none of their groups has more than `widest`.
    """

    code: Builder
    lanes: Expr
    members: Expr
    widest: Expr

    @property
    def _lane(self) -> Expr:
        return THREAD & self.lanes - 1

    def spread(self, body: Body) -> Body:
        if self.lanes == ONE:
            return body
        with self.code.nested() as statements:
            for statement in body:
                self._statement(statement)
        return tuple(statements)

    def _statement(self, statement: Stmt) -> None:
        code = self.code
        match statement:
            case For() if _is_divisible(statement):
                self._share(statement)
            case Touch():
                code.add(If(equal(self._lane, 0), (statement,)))
            case Store() | Update():
                code.add(Barrier(self.members), If(equal(self._lane, 0), (statement,)), Barrier(self.members))
            case Reduce():
                code.add(with_bodies(statement, self.spread))
            case _:
                code.add(with_bodies(statement, self._apart.spread))

    @property
    def _apart(self) -> LaneGroup:
        """Where other groups may have gone another way."""
        ones, warp = self.code.all_lanes, self.code.subgroup
        own = ones >> cast(warp - self.lanes, ones.type) << cast(THREAD % warp - self._lane, ones.type)
        return replace(self, members=own, widest=self.lanes)

    def _share(self, loop: For) -> None:
        code, domain = self.code, loop.domain
        meeting = (Barrier(self.members),) if written_buffers(loop) else ()
        lane, lanes = (cast(each, loop.var.type) for each in (self._lane, self.lanes))
        own = Range(domain.start + lane * domain.step, domain.stop, domain.step * lanes)
        body = predicated(loop.body, code.names)
        share = replace(loop, domain=own, body=body, unroll=1 if has_loops(body) else 2)
        parts, totals = with_own_accumulators((share,), code.names)
        code.add(*meeting, parts if totals else share, *meeting)
        if not totals:
            return
        sums = [code.declare("sum", part.var) for part in parts.accumulators]
        distance = code.declare("distance", ONE)
        with code.while_(distance < self.widest):
            is_within = code.let("is_within", distance < self.lanes)
            partner = code.let("partner", (THREAD ^ select(is_within, distance, 0)) % code.subgroup)
            for value, total in zip(sums, totals, strict=True):
                other = shuffled(code, ShuffleMode.INDEX, value, partner, self.members)
                code.add(Set(value, select(is_within, total.monoid.combine(value, other), value)))
            code.add(Set(distance, distance * 2))
        code.add(*map(Accumulate, totals, sums))
