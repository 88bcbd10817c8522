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
from sparsec.ir.tensor import REPEAT_LABEL, Assign, Repeat
from sparsec.passes.analysis.layouts import dense_extents
from sparsec.passes.analysis.liveness import Live, live_at_end
from sparsec.passes.base import Declined, Remarks
from sparsec.passes.builder import Names
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.lifetimes import needed_before, needed_between_rounds
from sparsec.passes.sweeps.replacement import Replacement, replacement
from sparsec.passes.sweeps.simplifying import as_counted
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
        return self._block(self.program.steps, live_at_end(self.program), frozenset(), is_in_for=False)

    def _block(self, steps: Steps, live: Live, on_break: Live, is_in_for: bool) -> Steps:
        changed: list[Step] = []
        for place, step in enumerate(steps):
            if not isinstance(step, ForLoop | Repeat | IfElse):
                changed.append(step)
                continue
            after = needed_before(steps[place + 1 :], live, on_break)
            if isinstance(step, IfElse):
                first, second = (self._block(x, after, on_break, is_in_for) for x in (step.if_true, step.if_false))
                changed.append(replace(step, if_true=first, if_false=second))
            else:
                changed += self._loop(step, after, is_in_for)
        return tuple(changed)

    def _loop(self, loop: ForLoop | Repeat, live: Live, is_in_for: bool) -> Steps:
        is_for = isinstance(loop, ForLoop)
        found = self._sweep(loop, live) if is_for or is_in_for or find(loop, AssignSlab) else None
        if found and self._is_small(found) == TRUE:
            return found.steps
        body = self._block(loop.body, needed_between_rounds(loop, live), live, is_in_for or is_for)
        general = (replace(loop, body=body),)
        return (*found.sizing, IfElse(self._is_small(found), found.steps, general)) if found else general

    def _sweep(self, loop: ForLoop | Repeat, live: Live) -> Replacement | None:
        label = next((each.label for each in walk(loop) if isinstance(each, Assign | AssignSlab)), REPEAT_LABEL)
        called = f"the loop over {spelled(loop.counter.name)}" if isinstance(loop, ForLoop) else "the repeat"
        before, counted, after = ((), loop, ()) if isinstance(loop, ForLoop) else as_counted(loop, self._names)
        steps, affordable = StepBuilder(self._names, label), dense_extents(self.program.declared)
        try:
            if find(loop, TopK):
                raise Declined("a topk takes kernels of its own")
            found = replacement(counted, needed_before(after, live), affordable, steps, partial(self.run, counted))
            if (is_small := self._is_small(found)) == FALSE or (is_small != TRUE and counted is not loop):
                raise Declined("its rounds may be large")
        except Declined as reason:
            self.remarks.declined(label, f"{called} launches its statements in each round: {reason}")
            return None
        proviso = "" if is_small == TRUE else " while its rounds are small"
        self.remarks.applied(label, "; ".join([f"{called} is one kernel{proviso}", *dict.fromkeys(found.remarks)]))
        for each, cost in found.costs.items():
            self.remarks.costs.setdefault(each, str(cost))
        return replace(found, steps=(*before, *found.steps, *after))

    def _is_small(self, found: Replacement) -> Expr:
        if self.most_work is not None:
            return FALSE if self.most_work == 0 else found.work <= self.most_work
        least = _WORTH_A_LAUNCH[self.program.target.subgroup > 1]
        if (found.work <= least) == TRUE:
            return TRUE
        return found.work <= minimum(maximum(found.spared // _WRITES_A_TRIP, least), _HEARS_NO_SIGNAL)
