"""Loops that do nothing unless an entry is stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sparsec.ir.control import AssignSlab, ForLoop, IfElse
from sparsec.ir.node import find
from sparsec.ir.scalar import TRUE, Const, Expr
from sparsec.ir.steps import Step
from sparsec.ir.subscripts import Clamp, RangeCheck
from sparsec.ir.support import EVERYWHERE, NOWHERE, Constraint, Support, both, either
from sparsec.ir.tensor import Access, Assign, Repeat, free_indices
from sparsec.passes.analysis.liveness import Live, reads
from sparsec.passes.analysis.regions import where_true
from sparsec.passes.sparsify.lattice import lattice
from sparsec.passes.sweeps.lifetimes import changed
from sparsec.passes.sweeps.writes import Write, distance


@dataclass(frozen=True)
class Entries:
    """Only the turns at which one of the `patterns` has an entry do anything, if the `checks` pass at both ends."""

    patterns: tuple[Access, ...]
    checks: tuple[RangeCheck, ...]
    rival: Access | None = None
    """A second list that has all such turns too. The shorter is walked, since either may be a hub's."""

    @staticmethod
    def of(loop: ForLoop, live: Live) -> Entries | None:
        """Between the turns and after them, only the tensors in `live` matter."""
        counter, changing = Access(loop.counter, ()), changed(loop)
        if not isinstance(loop.step, Const) or not any(each.tensor.is_sparse for each in find(loop.body, Access)):
            return None

        def is_steady(expr: Expr) -> bool:
            return not free_indices(expr) and not reads(expr) & changing

        def is_listed(leaf: Access | Constraint) -> bool:
            if not isinstance(leaf, Access) or find(leaf, Clamp):
                return False
            return [at for at in leaf.subscripts if not is_steady(at)] == [counter]

        checks = tuple(
            step
            for step in loop.body
            if isinstance(step, RangeCheck) and step.guard == TRUE
            if is_steady(step.subscript) or distance(step.subscript, counter) is not None
        )
        points = lattice(_acts([step for step in loop.body if step not in checks], live), is_listed)
        patterns = () if points.is_full else tuple(each for each in points.cover if isinstance(each, Access))
        drivers = [each for each in points.drivers if isinstance(each, Access)]
        if len(drivers) > 1 and not find(loop.body, ForLoop):
            return Entries((drivers[0],), checks, drivers[1])
        is_merged_backwards = len(patterns) > 1 and loop.step.value.real < 0
        return Entries(patterns, checks) if patterns and not is_merged_backwards else None


def _acts(steps: Sequence[Step], live: Live) -> Support:
    """Where the steps may have an effect that lasts."""

    def region(step: Step) -> Support:
        match step:
            case Assign(target) | AssignSlab(target):
                return Write.of(step).region if target.name in live else NOWHERE
            case IfElse(condition, if_true, if_false):
                first = both(where_true(condition), _acts(if_true, live))
                return either(first, both(where_true(~condition), _acts(if_false, live)))
            case ForLoop(body=body) | Repeat(_, None, body):
                return _acts(body, live)
            case RangeCheck(guard=guard):
                return where_true(guard)
        return EVERYWHERE

    return either(*map(region, steps))
