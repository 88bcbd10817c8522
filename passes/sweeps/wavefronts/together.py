"""Choosing how a sweep's turns run."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from sparsec.ir.control import ForLoop
from sparsec.ir.loop import BLOCK, Grid, Store
from sparsec.ir.program import Program
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Expr, ceil_div, maximum, minimum
from sparsec.ir.steps import PROCESSORS, Define, Steps
from sparsec.ir.variables import written_buffers
from sparsec.passes.analysis.nests import has_loops
from sparsec.passes.analysis.strides import memory_accesses
from sparsec.passes.base import Declined, Remarks
from sparsec.passes.lower.threads import WORTH_A_TASK, own_chunk
from sparsec.passes.step_builder import StepBuilder, first_that_holds
from sparsec.passes.sweeps.in_order import run_in_order
from sparsec.passes.sweeps.sweep import Sweep
from sparsec.passes.sweeps.wavefronts.blocks import Stages
from sparsec.passes.sweeps.wavefronts.footprint import Footprint
from sparsec.passes.sweeps.wavefronts.lane_groups import GROUP_LANES, group_for_each, shared_loops
from sparsec.passes.sweeps.wavefronts.reuse import Reuse
from sparsec.passes.sweeps.wavefronts.slicing import Source
from sparsec.passes.sweeps.wavefronts.tasks import Tasks
from sparsec.passes.sweeps.wavefronts.turns import allocate_rooms, in_room, write_turn

_FEWEST_TURNS = 32
_USUAL_TRIPS = 16
_ROOM_AN_ELEMENT, _FREE_ROOM = 4, 1 << 20
"""A copy of the rows, or private room for all turns, may have so many elements for each of the operands', and more."""


@dataclass(frozen=True)
class Scheduler:
    program: Program
    remarks: Remarks
    is_on: bool
    may_bind: bool

    def __call__(self, loop: ForLoop, steps: StepBuilder, sweep: Sweep) -> None:
        try:
            if not self.is_on:
                raise Declined("the pipeline says so")
            reuse = Reuse(self.program, loop, steps.steps, self.remarks, self.may_bind)
            self.remarks.applied(steps.label, _schedule(steps, sweep, reuse))
        except Declined as reason:
            self.remarks.declined(steps.label, f"its turns run in order: {reason}")
            run_in_order(steps, sweep)


def _schedule(steps: StepBuilder, sweep: Sweep, reuse: Reuse) -> str:
    """Adds no step if it raises `Declined`."""
    footprint, on_gpu = Footprint(sweep), steps.target.subgroup > 1
    is_small = sum(sweep.private.values(), ZERO) * sweep.count <= _room(footprint) if sweep.private else TRUE
    if footprint.are_independent:
        with steps.nested() as together:
            _run_at_once(steps, footprint)
        _either(steps, is_small if on_gpu else TRUE, tuple(together), sweep)
        return "its turns are independent, and run at once"
    footprint.require_slack()
    pays = sweep.count >= _FEWEST_TURNS
    if pays == FALSE:
        raise Declined("they are few")
    inputs = footprint.flow.sources((sweep.count, *footprint.touches))
    pays &= is_small if on_gpu else reuse.of(inputs, steps.label)
    if pays == FALSE:
        raise Declined("an inspection would serve too few sweeps")
    tickets = steps.define("tickets", 0)
    with steps.when(pays):
        schedule = Stages.prepare(steps, footprint) if on_gpu else _tasks(steps, footprint, reuse, inputs)
        steps.add(Define(tickets, schedule.tickets))
    with steps.nested() as together:
        schedule.run(steps)
    _either(steps, tickets > 0, tuple(together), sweep)
    deciding = ", ".join(sorted({each.operand for each in footprint.flow.buffers(footprint.touches) if each.owner}))
    return f"its turns run by wavefronts, which are prepared from {deciding or 'the sizes'}"


def _tasks(steps: StepBuilder, footprint: Footprint, reuse: Reuse, inputs: Collection[Source]) -> Tasks:
    read = footprint.flow.buffers(footprint.body).difference(written_buffers(footprint.body))
    return Tasks.prepare(
        steps, footprint, {each for each in read if reuse.follows_from(each, inputs)}, _room(footprint)
    )


def _either(steps: StepBuilder, condition: Expr, together: Steps, sweep: Sweep) -> None:
    def in_order() -> Steps:
        with steps.nested() as added:
            run_in_order(steps, sweep)
        return tuple(added)

    steps.add(*first_that_holds([(condition, lambda: together), (TRUE, in_order)]))


def _room(footprint: Footprint) -> Expr:
    tensors = dict.fromkeys(each.buffer.owner.tensor for each in memory_accesses(footprint.body) if each.buffer.owner)
    return sum((each.value_count for each in tensors), ZERO) * _ROOM_AN_ELEMENT + _FREE_ROOM


def _run_at_once(steps: StepBuilder, footprint: Footprint) -> None:
    sweep, body = footprint.sweep, footprint.body
    written = written_buffers(body)
    if [type(each) for each in memory_accesses(body) if each.buffer in written] == [Store]:
        with steps.for_each("sweep", sweep.count) as (code, turn):  # As good as a statement, for any scheduler.
            write_turn(code, footprint, turn, body)
    elif steps.target.subgroup > 1:
        allocate_rooms(steps, sweep, sweep.count)
        lanes = GROUP_LANES if any(shared_loops(body)) else 1
        with group_for_each(steps, "sweep", sweep.count, lanes) as (group, turn):
            write_turn(group.code, footprint, turn, group.spread(in_room(sweep, body, turn)))
    else:
        work = sweep.count * (_USUAL_TRIPS if has_loops(body) else 1)
        tasks = steps.define("tasks", minimum(ceil_div(work, WORTH_A_TASK), PROCESSORS))
        allocate_rooms(steps, sweep, tasks)
        chunk = ceil_div(sweep.count, maximum(tasks, 1))
        with steps.kernel("sweep", Grid(tasks)) as code, code.loop("turn", own_chunk(code, chunk, sweep.count)) as turn:
            write_turn(code, footprint, turn, in_room(sweep, body, BLOCK))
