"""A sweep on a CPU, in the order of a `Plan`, and from copies of its rows in that order.

Threads draw the tasks in order, and each waits only for tasks that have been drawn. So any number of them gets through.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from sparsec.ir.loop import (
    BLOCK,
    Await,
    Body,
    Fence,
    For,
    Grid,
    Iterations,
    Let,
    Range,
    Set,
    Update,
    load_index,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, rewrite
from sparsec.ir.scalar import FALSE, ONE, ZERO, Expr, Var, all_of, minimum, select
from sparsec.ir.steps import Allocate, Define, Loop
from sparsec.ir.storage import Buffer
from sparsec.passes.base import Declined
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.wavefronts.footprint import MOST_TURNS, Footprint
from sparsec.passes.sweeps.wavefronts.plan import Plan
from sparsec.passes.sweeps.wavefronts.slicing import Slicer
from sparsec.passes.sweeps.wavefronts.tapes import Tapes
from sparsec.passes.sweeps.wavefronts.turns import add_one, allocate_rooms, in_room

_TASKS_A_LAUNCH = 256
"""For each thread. Signals are heard between launches."""
_SHORT_ROW = 8
"""Below this mean length, vectors cost more than they save."""
_LINE = 16


@dataclass(frozen=True)
class Tasks:
    footprint: Footprint
    plan: Plan
    slot: Var
    body: Body
    has_short_rows: Expr
    tickets: Expr
    """0 if the turns must run in order."""

    @staticmethod
    def prepare(steps: StepBuilder, footprint: Footprint, lasting: Collection[Buffer], room: Expr) -> Tasks:
        """Neither the turns nor the entries on a tape may outnumber `room`."""
        slot, tapes = steps.names.var("slot"), None
        with suppress(Declined):
            tapes = Tapes(footprint.body, Slicer(footprint.flow, {*lasting}), footprint.turn, slot, steps.names)
        reels = tapes.reels if tapes else []

        def each_slot(hint: str, count: Expr, body: Body) -> None:
            if body:
                with steps.for_each(hint, count) as (code, own):
                    turn = Let(footprint.turn, load_index(plan.order, slot))
                    code.add(*code.names.refreshed((Let(slot, own), turn, *body)))

        def record(of_patterns: bool) -> None:
            chosen = {
                tape: select(count > 0, length, 0)
                for reel, length in zip(reels, lengths, strict=True)
                for tape, held in reel.tapes.items()
                if footprint.slicer.knows(held) == of_patterns
            }
            steps.add(*map(Allocate, chosen, chosen.values()))
            each_slot("record", count, tapes.recorder(chosen) if tapes else ())

        with steps.prepare():
            fits = footprint.count <= minimum(room, MOST_TURNS)
            plan = Plan.of(steps, footprint, steps.define("turns", select(fits, footprint.count, 0)))
            lengths = [plan.count] if tapes else []
            starts = [reel.starts for reel in reels if reel.starts]
            steps.add(*(Allocate(each, plan.count + 1) for each in starts))
            each_slot("count_entries", plan.count, tapes.counter() if tapes else ())
            for each in starts:
                steps.scan(each, plan.count)
                lengths.append(steps.read("entries", each, plan.count))
            count = steps.define("turns", select(all_of(length <= room for length in lengths), plan.count, 0))
            record(of_patterns=True)
        if not all(footprint.slicer.knows(held) for reel in reels for held in reel.tapes.values()):
            with steps.prepare():  # All that `update` repeats.
                record(of_patterns=False)
        are_short = all_of(length < count * _SHORT_ROW for length in lengths[1:]) if starts else FALSE
        body = tapes.player if tapes else footprint.body
        return Tasks(footprint, plan, slot, body, are_short, select(count > 0, plan.tasks, 0))

    def run(self, steps: StepBuilder) -> None:
        plan, sweep, first = self.plan, self.footprint.sweep, steps.define("first", 0)
        allocate_rooms(steps, sweep, plan.threads)
        with steps.nested() as launch:
            stop = steps.define("stop", minimum(first + plan.threads * _TASKS_A_LAUNCH, plan.tasks))
            counters, drawn, done = steps.allocate("counters", 2 * _LINE, zeroed=True), ZERO, ZERO + _LINE
            with steps.kernel("sweep", Grid(plan.threads)) as code:
                task = code.declare("task", first + add_one(code, counters, drawn))
                with code.while_(task < stop):
                    code.add(Await(code.names.var("done"), counters, done, load_index(plan.needs, task) - first))
                    slots = Range(load_index(plan.first_slots, task), load_index(plan.first_slots, task + 1))
                    turn = Let(self.footprint.turn, load_index(plan.order, self.slot))
                    body = (turn, *in_room(sweep, self.body, BLOCK))
                    turns = For(self.slot, slots, body, unroll=1, is_outlined=True)
                    with code.when(self.has_short_rows):
                        code.add(code.names.refreshed(rewrite(turns, _scalar)))
                    with code.otherwise():
                        code.add(code.names.refreshed(turns))
                    code.add(Fence(), Update(counters, done, Monoid.SUM, ONE, atomic=True))
                    code.add(Set(task, first + add_one(code, counters, drawn)))
            steps.add(Define(first, stop))
        steps.add(Loop(plan.tasks, (), first < plan.tasks, tuple(launch)))


def _scalar(node: Node) -> Node:
    is_sum = isinstance(node, For) and node.iterations is Iterations.REDUCTION
    return replace(node, iterations=Iterations.SEQUENTIAL, unroll=1) if is_sum and isinstance(node, For) else node
