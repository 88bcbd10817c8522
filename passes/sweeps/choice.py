"""Which loops become sweeps, and for what sizes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from sparsec.ir.control import AssignSlab, ForLoop, IfElse
from sparsec.ir.naming import spelled
from sparsec.ir.node import find, walk
from sparsec.ir.program import Program
from sparsec.ir.ranks import TopK
from sparsec.ir.scalar import FALSE, TRUE, Expr, maximum, minimum
from sparsec.ir.steps import Step, Steps
from sparsec.ir.tensor import Assign, Repeat
from sparsec.passes.analysis.layouts import dense_extents
from sparsec.passes.analysis.liveness import Live, live_at_end
from sparsec.passes.base import Declined, Remarks
from sparsec.passes.builder import Names
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.lifetimes import needed_before, needed_between_rounds
from sparsec.passes.sweeps.replacement import Replacement, replacement
from sparsec.passes.sweeps.sweep import Sweep

_WORTH_A_LAUNCH = {False: 1 << 15, True: 1 << 9}
"""The work of a round from which threads gain more than launches cost, by whether the target has subgroups."""
_WRITES_A_TRIP = 4
_HEARS_NO_SIGNAL = 1 << 27


@dataclass
class Chooser:
    program: Program
    remarks: Remarks
    most_work: int | None
    run: Callable[[ForLoop, StepBuilder, Sweep], None]

    @cached_property
    def _names(self) -> Names:
        return Names(self.program)

    def steps(self) -> Steps:
        return self._block(self.program.steps, live_at_end(self.program), frozenset())

    def _block(self, steps: Steps, live: Live, on_break: Live) -> Steps:
        changed: list[Step] = []
        for place, step in enumerate(steps):
            if isinstance(step, ForLoop | Repeat | IfElse):
                changed += self._compound(step, needed_before(steps[place + 1 :], live, on_break), on_break)
            else:
                changed.append(step)
        return tuple(changed)

    def _compound(self, step: ForLoop | Repeat | IfElse, live: Live, on_break: Live) -> Steps:
        if isinstance(step, IfElse):
            first, second = (self._block(side, live, on_break) for side in (step.if_true, step.if_false))
            return (replace(step, if_true=first, if_false=second),)
        found = self._sweep(step, live) if isinstance(step, ForLoop) else None
        is_small = self._is_small(found) if found else FALSE
        if found and is_small == TRUE:
            return found.steps
        general = replace(step, body=self._block(step.body, needed_between_rounds(step, live), live))
        return (*found.sizing, IfElse(is_small, found.steps, (general,))) if found and is_small != FALSE else (general,)

    def _sweep(self, loop: ForLoop, live: Live) -> Replacement | None:
        label = next((each.label for each in walk(loop) if isinstance(each, Assign | AssignSlab)), "for")
        counter, steps = spelled(loop.counter.name), StepBuilder(self._names, label)
        try:
            if find(loop, TopK):
                raise Declined("a topk takes kernels of its own")
            found = replacement(loop, live, dense_extents(self.program.declared), steps, partial(self.run, loop))
            if (is_small := self._is_small(found)) == FALSE:
                raise Declined("its rounds are large")
        except Declined as reason:
            self.remarks.declined(label, f"the loop over {counter} launches its statements in each round: {reason}")
            return None
        proviso = "" if is_small == TRUE else " while its rounds are small"
        self.remarks.applied(label, "; ".join([f"the loop over {counter} is one kernel{proviso}", *found.remarks]))
        return found

    def _is_small(self, found: Replacement) -> Expr:
        if self.most_work is not None:
            return FALSE if self.most_work == 0 else found.work <= self.most_work
        least = _WORTH_A_LAUNCH[self.program.target.subgroup > 1]
        if (found.work <= least) == TRUE:
            return TRUE
        return found.work <= minimum(maximum(found.spared // _WRITES_A_TRIP, least), _HEARS_NO_SIGNAL)
