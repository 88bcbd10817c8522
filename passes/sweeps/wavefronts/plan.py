"""A CPU's inspector. One pass over the turns finds their wavefronts, and another sorts and cuts them into tasks.

Where wavefronts are wide, threads share each. Otherwise one thread takes the wavefronts of a *window* of adjacent turns
at a time: their elements stay in the caches, and the processor overlaps the loads and divisions of several.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sparsec.ir.loop import (
    CoIterate,
    For,
    Grid,
    Load,
    Set,
    Stmt,
    Store,
    Update,
    load_index,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, rewrite
from sparsec.ir.scalar import FALSE, ONE, TRUE, ZERO, Expr, Var, cast, ceil_div, maximum, minimum, select
from sparsec.ir.steps import PROCESSORS
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.nests import trips
from sparsec.passes.builder import Builder
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.in_order import run_in_order
from sparsec.passes.sweeps.sweep import Sweep
from sparsec.passes.sweeps.wavefronts.footprint import Footprint, Touch
from sparsec.passes.sweeps.wavefronts.turns import Trips, visiting, write_turn

# Work is counted in trips of inner loops.
_TURN = 4
_LEAST_SHARE, _LARGEST_TASK = 1 << 11, 1 << 15
_WAITING, _WAKING = 1 << 10, 1 << 15
"""What threads lose at each wavefront that they share, and once."""
_TURNS_A_LINE, _MISS = 8, 8
"""A turn that lies far from the one before it in its wavefront misses the cache, or takes another thread's line."""
_WORTH_THREADS = 65
"""In hundredths of one thread's time."""
_LEAST_WINDOW, _LARGEST_WINDOW, _OVERLAP = 256, 1 << 14, 4
"""A window ends once its wavefronts have `_OVERLAP` turns on average."""
_WORD = DType.I32


@dataclass(frozen=True)
class _Depths:
    """Each turn has two, side by side: that in the whole graph, and one that counts on from window to window."""

    depths: Buffer
    work: Buffer
    count: Expr
    """0 if the sweep may stop."""
    wavefronts: Expr
    """Of the second kind, of which there are more."""

    @staticmethod
    def inspect(steps: StepBuilder, footprint: Footprint, count: Expr) -> _Depths:
        code, names = Builder(steps.names), steps.names
        depths, work = steps.allocate("depths", 2 * count, _WORD), steps.allocate("work", count, _WORD)
        # For each cell and each kind of depth, the least for a later read, and then for a later write.
        marks = steps.allocate("marks", select(count > 0, 4 * footprint.cells, 0), _WORD, zeroed=True)
        turn, floor, top, first, stops = map(names.var, ("turn", "floor", "top", "first", "stops"))
        carried = {var: steps.allocate(var.name, 1, zeroed=True) for var in (floor, top, first, stops)}
        own = code.declare("depth", ZERO), code.declare("depth", floor)

        def follow(touch: Touch) -> None:
            cell = code.let("cell", touch.cell)
            for kind, depth in enumerate(own):
                code.add(Set(depth, maximum(depth, load_index(marks, 4 * cell + (2 * kind + touch.writes)))))

        def mark(touch: Touch) -> None:
            cell = code.let("cell", touch.cell)
            for kind, depth in enumerate(own):
                for later in (0, 1) if touch.writes else (1,):
                    code.add(Update(marks, 4 * cell + (2 * kind + later), Monoid.MAX, cast(depth + 1, _WORD)))

        write_turn(code, footprint, turn, visiting(code, footprint.touches, follow, (Set(stops, ONE),)))
        write_turn(code, footprint, turn, visiting(code, footprint.touches, mark))
        code.add(*(Store(depths, 2 * turn + kind, cast(depth, _WORD)) for kind, depth in enumerate(own)))
        own_work = minimum(_work(code, footprint, turn), _WORD.highest)
        code.add(Store(work, turn, cast(own_work, _WORD)), Set(top, maximum(top, own[1] + 1)))
        size = code.let("size", turn + 1 - first)
        with code.when((size >= _LEAST_WINDOW) & (size >= minimum((top - floor) * _OVERLAP, _LARGEST_WINDOW))):
            code.add(Set(floor, top), Set(first, turn + 1))
        updated = {depths: 2 * count, work: count, marks: 4 * footprint.cells}
        run_in_order(steps, Sweep(turn, count, (), code.body, updated, {}, carried, None))
        count = steps.define("turns", select(steps.read("stops", carried[stops], 0) > 0, 0, count))
        return _Depths(depths, work, count, steps.read("wavefronts", carried[top], 0))


def _work(code: Builder, footprint: Footprint, turn: Expr) -> Var:
    work = code.declare("work", _TURN)

    def lengths(statement: Stmt) -> Iterator[tuple[Expr, Stmt]]:
        domains = statement.walks if isinstance(statement, CoIterate) else ()
        for domain in (statement.domain,) if isinstance(statement, For) else domains:
            yield TRUE, Trips(cast(trips(domain), INDEX))

    def added(node: Node) -> Node:
        return Set(work, work + node.count) if isinstance(node, Trips) else node

    write_turn(code, footprint, turn, rewrite(footprint.sliced(lengths), added))
    return work


@dataclass(frozen=True)
class Plan:
    """The turn in each slot; each task's first slot, and how many tasks must be done before it starts."""

    count: Expr
    """0 if the sweep may stop."""
    order: Buffer
    first_slots: Buffer
    needs: Buffer
    tasks: Expr
    threads: Expr

    @staticmethod
    def of(steps: StepBuilder, footprint: Footprint, count: Expr) -> Plan:
        found = _Depths.inspect(steps, footprint, count)
        order = steps.allocate("order", found.count, _WORD)
        first_slots, needs = (steps.allocate(hint, found.count + 1, _WORD) for hint in ("first_slots", "needs"))
        loads, latest, places = (
            steps.allocate(x, found.wavefronts + 1, zeroed=True) for x in ("loads", "latest", "places")
        )
        outcome = steps.allocate("outcome", 2)
        with steps.kernel("plan_tasks", Grid(ONE)) as code:
            planner = _Planner(code, found, loads, _threads(code, found, loads, latest))
            planner.sort(order, places)
            code.add(Store(outcome, ZERO, planner.cut(order, first_slots, needs)), Store(outcome, ONE, planner.threads))
        tasks, threads = steps.read("tasks", outcome, 0), steps.read("threads", outcome, 1)
        return Plan(found.count, order, first_slots, needs, tasks, threads)


@dataclass(frozen=True)
class _Planner:
    code: Builder
    found: _Depths
    loads: Buffer
    threads: Expr

    def _depth(self, turn: Expr) -> Expr:
        return self.code.let("depth", load_index(self.found.depths, 2 * turn + select(self.threads > 1, 0, 1)))

    def sort(self, order: Buffer, places: Buffer) -> None:
        code = self.code
        with code.loop("turn", self.found.count, unroll=1) as turn:
            code.add(Update(places, self._depth(turn) + 1, Monoid.SUM, ONE))
        with code.loop("depth", self.found.wavefronts, unroll=1) as depth:
            code.add(Update(places, depth + 1, Monoid.SUM, Load(places, depth)))
        with code.loop("turn", self.found.count, unroll=1) as turn:
            code.add(Update(places, self._depth(turn), Monoid.SUM, ONE, previous=(slot := code.names.var("slot"))))
            code.add(Store(order, slot, cast(turn, _WORD)))

    def cut(self, order: Buffer, first_slots: Buffer, needs: Buffer) -> Expr:
        """The tasks of a wide wavefront wait for those before it, and any other task for all before itself."""
        code, tasks, stage = self.code, self.code.declare("tasks", 0), self.code.declare("stage", 0)
        last, is_wide = code.declare("last", -1), code.declare("is_wide", FALSE)
        share, left = code.declare("share", 0), code.declare("left", 0)
        with code.loop("slot", self.found.count, unroll=1) as slot:
            turn = code.let("turn", load_index(order, slot))
            is_new = code.let("is_new", (depth := self._depth(turn)) > last)
            with code.when(is_new):
                load = code.let("load", Load(self.loads, depth))
                sharers = code.let("sharers", _sharers(load, self.threads))
                code.add(Set(left, select(is_wide | (sharers > 1), 0, left)), Set(is_wide, sharers > 1))
                # The same number of tasks for each thread, and none too large.
                parts = sharers * ceil_div(load, sharers * _LARGEST_TASK)
                code.add(
                    Set(share, select(is_wide, ceil_div(load, maximum(parts, 1)), _LARGEST_TASK)), Set(last, depth)
                )
            with code.when(left <= 0):
                code.add(Set(stage, select(is_wide & ~is_new, stage, tasks)), Store(needs, tasks, cast(stage, _WORD)))
                code.add(Store(first_slots, tasks, cast(slot, _WORD)), Set(tasks, tasks + 1), Set(left, share))
            code.add(Set(left, left - load_index(self.found.work, turn)))
        code.add(Store(first_slots, tasks, cast(self.found.count, _WORD)))
        return tasks


def _sharers(load: Expr, threads: Expr) -> Expr:
    return maximum(minimum(load // _LEAST_SHARE, threads), 1)


def _threads(code: Builder, found: _Depths, loads: Buffer, latest: Buffer) -> Expr:
    """How many pay. Leaves the work of each wavefront of the whole graph in `loads`."""
    jumps = code.declare("jumps", 0)
    with code.loop("turn", found.count, unroll=1) as turn:
        depth = code.let("depth", load_index(found.depths, 2 * turn))
        code.add(Update(loads, depth, Monoid.SUM, load_index(found.work, turn)))
        code.add(
            Set(jumps, jumps + cast(turn > Load(latest, depth) + _TURNS_A_LINE, INDEX)), Store(latest, depth, turn)
        )
    alone, together, most = code.declare("alone", 1), code.declare("together", _WAKING), code.declare("most", 1)
    with code.loop("depth", found.wavefronts, unroll=1) as depth:
        load = code.let("load", Load(loads, depth))
        sharers = code.let("sharers", _sharers(load, PROCESSORS))
        code.add(Set(together, together + select(sharers > 1, load // sharers + _WAITING, load)))
        code.add(Set(alone, alone + load), Set(most, maximum(most, sharers)))
    slowed = alone + jumps * _MISS
    percent = together * 100 // alone * (slowed * 100 // alone) // 100
    return code.let("threads", select(percent < _WORTH_THREADS, most, 1))
