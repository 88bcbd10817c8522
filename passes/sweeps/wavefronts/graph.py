"""A GPU's inspector. It lists the dependences between turns, and then peels the graph from its sources.

Only writes are sorted, by cell and turn. Each touch then finds the writers just before and after it, so the edges are
at most twice the touches.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sparsec.ir.loop import (
    THREAD,
    Await,
    Barrier,
    Body,
    Fence,
    Grid,
    Load,
    Range,
    Search,
    Store,
    Update,
    load_index,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.primitives import Sort
from sparsec.ir.scalar import ZERO, Const, Expr, Var, cast, ceil_div, equal, lift, select
from sparsec.ir.steps import Alias
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.lower.threads import BLOCK_THREADS, each_by_threads
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.wavefronts.footprint import Footprint, Touch
from sparsec.passes.sweeps.wavefronts.lane_groups import GROUP_LANES, group_for_each
from sparsec.passes.sweeps.wavefronts.turns import add_one, visiting, write_turn

_MOST_WRITES, _MOST_EDGES = 1 << 28, 1 << 30
"""Some gigabytes each."""
_WORD = DType.I32


def block_ticket(code: Builder, counters: Buffer) -> Expr:
    """Numbers the blocks in the order in which they start. One that waits only for lower numbers cannot hang."""
    ticket = code.scratch("ticket", 1, INDEX)
    with code.when(equal(THREAD, 0)):
        code.add(Store(ticket, ZERO, add_one(code, counters, ZERO)))
    code.add(Barrier())
    return code.let("ticket", Load(ticket, ZERO))


def _tally(counters: Buffer, place: Expr) -> Update:
    return Update(counters, place, Monoid.SUM, lift(1, counters.element), atomic=True)


@dataclass
class Graph:
    """`count` drops to 0 if the sweep may stop, or is too large. Then there is nothing left to do."""

    steps: StepBuilder
    footprint: Footprint
    count: Expr

    def wavefronts(self) -> Buffer:
        """For each turn, the most that must run one after another before it."""
        return self._peel(*self._edges(*self._writers()))

    def _each_touch(self, hint: str, visit: Callable[[Builder, Expr, Touch], None], stop: Body = ()) -> None:
        with group_for_each(self.steps, hint, self.count, GROUP_LANES) as (group, turn):
            code, touches = group.code, group.spread(self.footprint.touches)
            write_turn(code, self.footprint, turn, visiting(code, touches, lambda each: visit(code, turn, each), stop))

    def _keep_on_if(self, holds: Expr, total: Var) -> Var:
        self.count = self.steps.define("turns", select(holds, self.count, 0))
        return self.steps.define("total", select(holds, total, 0))

    def _writers(self) -> tuple[Buffer, Buffer]:
        """Where each cell's writers start, and their turns, in order."""
        steps, cells = self.steps, self.steps.define("cells", select(self.count > 0, self.footprint.cells, 0))
        starts, stops = steps.allocate("writes", cells + 1, zeroed=True), steps.allocate("stops", 1, zeroed=True)

        def count(code: Builder, _: Expr, touch: Touch) -> None:
            if touch.writes:
                code.add(_tally(starts, touch.cell))

        self._each_touch("count_writes", count, (_tally(stops, ZERO),))
        most = steps.longest(starts, cells, holds_starts=False)
        steps.scan(starts, cells)
        total = steps.read("writes", starts, cells)
        total = self._keep_on_if(equal(steps.read("stops", stops, 0), 0) & (total <= _MOST_WRITES), total)
        filled = steps.allocate("filled", cells, _WORD, zeroed=True)
        written, writers = steps.allocate("written", total), steps.allocate("writers", total, _WORD)

        def fill(code: Builder, turn: Expr, touch: Touch) -> None:
            if touch.writes:
                cell = code.let("cell", touch.cell)
                place = code.let("place", Load(starts, cell) + add_one(code, filled, cell))
                code.add(Store(written, place, cell), Store(writers, place, cast(turn, _WORD)))

        self._each_touch("list_writes", fill)
        with steps.when(most > 1):
            order, in_order = steps.names.buffer("order", INDEX), steps.allocate("writers", total, _WORD)
            steps.add(Sort(order, (written, writers), (cells, self.count), total, steps.label))
            with each_by_threads(steps, "order_writes", total) as (code, place):
                code.add(Store(in_order, place, Load(writers, Load(order, place))))
            steps.add(Alias(writers, in_order))
        return starts, writers

    def _edges(self, writes: Buffer, writers: Buffer) -> tuple[Buffer, Buffer, Buffer]:
        """Where each turn's successors start, those, and for how many each turn waits. Edges may be repeated."""
        steps = self.steps

        def each_edge(hint: str, visit: Callable[[Builder, Expr, Expr], None]) -> None:
            def neighbours(code: Builder, turn: Expr, touch: Touch) -> None:
                cell = code.let("cell", touch.cell)
                first, stop = code.let("first", Load(writes, cell)), code.let("stop", Load(writes, cell + 1))
                place = code.let("place", Search(writers, first, stop, turn))
                with code.when(place > first):
                    visit(code, code.let("earlier", load_index(writers, place - 1)), turn)
                if not touch.writes:
                    later = code.let("later", load_index(writers, place, place < stop))
                    with code.when(later > turn):  # If this turn writes the cell too, its write has the edge.
                        visit(code, turn, later)

            self._each_touch(hint, neighbours)

        starts = steps.allocate("successors", self.count + 1, zeroed=True)
        awaited = steps.allocate("awaited", self.count, _WORD, zeroed=True)
        each_edge("count_edges", lambda code, earlier, later: code.add(_tally(starts, earlier), _tally(awaited, later)))
        steps.scan(starts, self.count)
        total = steps.read("edges", starts, self.count)
        successors = steps.allocate("successors", self._keep_on_if(total <= _MOST_EDGES, total), _WORD)
        filled = steps.allocate("filled", self.count, _WORD, zeroed=True)

        def fill(code: Builder, earlier: Expr, later: Expr) -> None:
            code.add(Store(successors, Load(starts, earlier) + add_one(code, filled, earlier), cast(later, _WORD)))

        each_edge("list_edges", fill)
        return starts, successors, awaited

    def _peel(self, starts: Buffer, successors: Buffer, awaited: Buffer) -> Buffer:
        """Kahn's algorithm, with a warp for each place in the queue. It is filled once those before are done."""
        steps, count, warp = self.steps, self.count, self.steps.target.subgroup
        queue, depths = (steps.allocate(hint, count, _WORD, zeroed=True) for hint in ("queue", "depths"))
        queued, tickets = (steps.allocate(hint, 1, _WORD, zeroed=True) for hint in ("queued", "tickets"))

        def enqueue(code: Builder, turn: Expr) -> None:
            code.add(Update(queue, add_one(code, queued, ZERO), Monoid.MAX, cast(turn + 1, _WORD), atomic=True))

        with each_by_threads(steps, "queue_sources", count) as (code, turn), code.when(equal(Load(awaited, turn), 0)):
            enqueue(code, turn)
        with steps.kernel("peel", Grid(ceil_div(count * warp, BLOCK_THREADS), BLOCK_THREADS)) as code:
            place = code.let("place", (block_ticket(code, tickets) * BLOCK_THREADS + THREAD) // warp)
            with code.when(place < count):
                code.add(Await(entry := code.names.var("entry", _WORD), queue, place, lift(1, _WORD)))
                turn = code.let("turn", cast(entry, INDEX) - 1)
                depth = code.let("depth", Load(depths, turn) + 1)
                edges = Range(Load(starts, turn) + THREAD % warp, Load(starts, turn + 1), Const(warp))
                with code.loop("edge", edges, unroll=1) as edge:
                    later = code.let("later", load_index(successors, edge))
                    code.add(Update(depths, later, Monoid.MAX, depth, atomic=True), Fence())
                    with code.when(equal(add_one(code, awaited, later, -1), 1)):
                        code.add(Fence())
                        enqueue(code, later)
        return depths
