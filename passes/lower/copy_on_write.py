"""The `copy-on-write` pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from sparsec.ir.library import Analyse
from sparsec.ir.loop import Kernel
from sparsec.ir.node import Node, Tree, find, map_children, rewrite_outside
from sparsec.ir.program import Program
from sparsec.ir.scalar import ONE, ZERO, Var, unequal
from sparsec.ir.steps import Alias, Allocate, Branch, Define, Loop, Prepare, Step, Steps
from sparsec.ir.storage import Buffer
from sparsec.manifest.dataflow import counters_of, names_in
from sparsec.passes.base import Pass, Remarks, Stage

Owned = frozenset[Buffer]
"""The buffers whose memory is sure to have no other name, and to be known to no `Prepare`."""


@dataclass(frozen=True)
class CopyOnWrite(Pass):
    """Before an update in place, copy a buffer only if something else can see its memory.

    allocate V                          allocate V
    repeat N:                     ->    repeat N:
      copy V; kernel (updates V)          kernel (updates V)

    Where that depends on the path taken, a scalar tells.
    """

    name = "copy-on-write"
    stage = Stage.LOWER

    def run(self, program: Program, remarks: Remarks) -> Program:
        flags = {step.scalar for step in find(program, Define) if step.value == ONE}
        allocated = (step.buffer for step in find(program, Allocate))
        updated = {buffer.is_shared: buffer for buffer in allocated if buffer.is_shared in flags}
        if not updated:
            remarks.declined(None, "nothing is updated in place")
            return program
        plain = rewrite_outside(program.steps, Kernel, partial(_without_futile_preparations, set(updated.values())))
        steps, _ = _Tracker(updated, set()).steps(plain, frozenset())
        tested = {var for branch in find(steps, Branch) for var in find(branch.condition, Var)} & updated.keys()
        steps, _ = _Tracker(updated, tested).steps(plain, frozenset())
        for flag, buffer in updated.items():
            remarks.applied(
                None, f"{buffer.name} is " + ("copied when it is shared" if flag in tested else "never copied")
            )
        return replace(program, steps=(*(Define(flag, ONE) for flag in updated if flag in tested), *steps))


def _without_futile_preparations(updated: set[Buffer], loop: Node) -> Node:
    """A `Prepare` that reads an updated buffer costs a copy of it. That buys nothing if each round runs it anyway."""
    if not isinstance(loop, Loop):
        return loop
    counters, defined = counters_of(loop.body), {step.scalar for step in find(loop.body, Define)}

    def unwrapped(step: Node) -> Tree:
        if not isinstance(step, Prepare) or find(step, Analyse):
            return map_children(step, unwrapped) if isinstance(step, Branch) else step
        read = updated.intersection(find(step, Buffer))
        is_futile = read and (counters & names_in(step) or any(buffer.is_shared in defined for buffer in read))
        return map_children(step.body, unwrapped) if is_futile else step

    return map_children(loop, unwrapped)


@dataclass(frozen=True)
class _Tracker:
    updated: dict[Var, Buffer]
    tested: set[Var]
    """The flags to keep up to date."""

    def steps(self, steps: Steps, owned: Owned) -> tuple[Steps, Owned]:
        tracked: list[Step] = []
        for step in steps:
            new, owned = self._step(step, owned)
            tracked += new
        return tuple(tracked), owned

    def _step(self, step: Step, owned: Owned) -> tuple[Steps, Owned]:
        match step:
            case Define(scalar) if scalar in self.updated:
                return (), owned
            case Allocate(buffer):
                return self._noted(step, {buffer}, is_shared=False), owned | {buffer}
            case Alias() | Prepare():
                shared = set(find(step, Buffer))
                return self._noted(step, shared, is_shared=True), owned - shared
            case Branch(condition, if_true, if_false):
                taken = {buffer for flag, buffer in self.updated.items() if condition == unequal(flag, 0)}
                if taken & owned:  # `join-kernels` may have put a kernel on each side.
                    return self.steps(if_false, owned)
                (if_true, one), (if_false, other) = self.steps(if_true, owned), self.steps(if_false, owned)
                return (replace(step, if_true=if_true, if_false=if_false),), one & other | taken
            case Loop(_, test, _, body):
                owned &= self.steps(test + body, owned)[1]
                test, owned = self.steps(test, owned)
                return (replace(step, test=test, body=self.steps(body, owned)[0]),), owned
        return (step,), owned

    def _noted(self, step: Step, buffers: set[Buffer], *, is_shared: bool) -> Steps:
        flags = (flag for flag, buffer in self.updated.items() if buffer in buffers and flag in self.tested)
        return step, *(Define(flag, ONE if is_shared else ZERO) for flag in flags)
