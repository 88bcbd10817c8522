"""Choosing how a host kernel's outer loop becomes tasks."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from sparsec.ir.loop import Body, CompareAndSwap, For, Grid, If, Iterations, Kernel, Reduce, Update
from sparsec.ir.node import find, walk
from sparsec.ir.program import Program
from sparsec.ir.scalar import ONE, Const, Expr
from sparsec.ir.steps import Alias, Allocate, Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.types import Kind
from sparsec.ir.variables import written_buffers
from sparsec.passes.base import Declined
from sparsec.passes.cpu.long_columns import cut_long_columns
from sparsec.passes.cpu.long_rows import cut_long_rows
from sparsec.passes.cpu.partials import reduce_in_tasks, scatter_into_copies
from sparsec.passes.cpu.partitions import WORTH_A_TASK, Partitioner
from sparsec.passes.schedule.balance import Balance, require_divisible
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.rfactor import colliding_updates, factored_loop, scattered_update
from sparsec.passes.step_builder import StepBuilder


def lengths_at_kernels(program: Program) -> dict[str, Mapping[Buffer, Expr]]:
    """For each kernel, the lengths of the buffers that were allocated for its statement just before it."""
    found: dict[str, Mapping[Buffer, Expr]] = {}
    lengths: dict[Buffer, Expr] = {}
    for node in walk(program.steps):
        match node:
            case Allocate(buffer, length):
                lengths[buffer] = length
            case Alias(buffer):
                lengths.pop(buffer, None)
            case Kernel(name):
                found[name] = dict(lengths)
    return found


@dataclass(frozen=True)
class Scheduler:
    out: StepBuilder
    partitioner: Partitioner
    lengths: Mapping[Buffer, Expr]
    deterministic: bool

    def schedule(self, kernel: Kernel) -> str:
        """Add the steps that replace the kernel, and say what they do; or add none, and say why."""
        if kernel.grid or kernel.schedule:
            return "it has a schedule already"
        kernel = replace(kernel, body=self._with_partial_reductions(kernel.body))
        try:
            loop = self._outer_loop(kernel.body)
            return self._scatter(kernel, loop) if colliding_updates(loop) else self._partition(kernel, loop)
        except Declined as why:
            if not self.out.steps:
                return str(why)
            self.out.add(replace(kernel, grid=Grid(ONE)))
            return "reduces in tasks, and combines their results in order"

    def _with_partial_reductions(self, body: Body) -> Body:
        for place, statement in enumerate(body):
            with suppress(Declined):
                if isinstance(statement, Reduce) and self._is_worth_tasks(loop := factored_loop(statement)):
                    self._require_apart(loop, body[:place])
                    combined = reduce_in_tasks(self.out, self.partitioner, body[:place], statement)
                    body = (*body[:place], combined, *body[place + 1 :])
            if written_buffers(body[place]):
                break
        return without_dead_code(body) if self.out.steps else body

    def _is_worth_tasks(self, loop: For) -> bool:
        work = self.partitioner.work.of(loop)
        return not isinstance(work, Const) or work.value.real >= 2 * WORTH_A_TASK

    def _outer_loop(self, body: Body) -> For:
        require_divisible(loop := _final_loop(body))
        self._require_apart(loop, _with_final_loop(body, ()))
        return loop

    def _require_apart(self, loop: For, repeated: Body) -> None:
        """Tasks share the loop, and each of them runs all that is `repeated`."""
        if not set(written_buffers(loop)).isdisjoint(find(repeated, Buffer)):
            raise Declined("it reads what its outer loop writes")
        if self.deterministic and loop.iterations is Iterations.REDUCTION and _order_shows(loop):
            raise Declined("its atomic updates would not be deterministic")

    def _scatter(self, kernel: Kernel, loop: For) -> str:
        target = scattered_update(loop).buffer
        if target not in self.lengths or loop is not kernel.body[-1]:
            raise Declined("its updates collide, and one thread is faster than atomics")
        scatter_into_copies(self.out, self.partitioner, kernel, loop, self.lengths[target])
        return "scatters into a copy for each thread, and combines the copies in order"

    def _partition(self, kernel: Kernel, loop: For) -> str:
        task, how = self.partitioner.partition(loop)
        if self.partitioner.balance is not Balance.ROWS and loop is kernel.body[-1]:
            with suppress(Declined):
                task = cut_long_rows(self.out, self.partitioner, kernel.body[:-1], loop, task)
                how += ", and cuts very long rows"
        grid = Grid(self.partitioner.tasks(loop))
        scheduled = replace(kernel, body=_with_final_loop(kernel.body, task), grid=grid)
        steps: Steps = (scheduled,)
        if loop is kernel.body[-1]:
            with suppress(Declined):
                steps = cut_long_columns(kernel, loop, scheduled, self.partitioner)
                how += ", or with strips of a tall matrix"
        self.out.add(*steps)
        return f"runs as tasks with {how}"


def _final_loop(body: Body) -> For:
    """The loop that has all of the body's effects, so that every task can run the rest."""
    if written_buffers(body[:-1]):
        raise Declined("it writes outside its last loop")
    match body[-1:]:
        case (For() as loop,):
            return loop
        case (If(_, if_true, ()),):
            return _final_loop(if_true)
    raise Declined("it has no outer loop to share")


def _with_final_loop(body: Body, replacement: Body) -> Body:
    *before, last = body
    if isinstance(last, If):
        return *before, replace(last, if_true=_with_final_loop(last.if_true, replacement))
    return *before, *replacement


def _order_shows(loop: For) -> bool:
    atomics = [each for each in find(loop, Update) if each.atomic]
    inexact = any(each.previous or each.buffer.element.kind > Kind.INTEGER for each in atomics)
    return inexact or bool(find(loop, CompareAndSwap))
