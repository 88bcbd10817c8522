"""Run at `bind` what can be run ahead of the calls: the `Prepare` steps whose inputs are known by then.

Only the names whose values are known are in use. A step that cannot run yet makes unknown what it defines.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from sparsec.ir.node import find
from sparsec.ir.scalar import FALSE, Var
from sparsec.ir.steps import Alias, Branch, Check, Define, Loop, Names, Prepare, Step, Steps
from sparsec.ir.storage import Buffer
from sparsec.manifest import dataflow


@dataclass(frozen=True)
class Forget(Step):
    names: Names


@dataclass(frozen=True)
class IfKnown(Step):
    names: Names
    step: Step
    otherwise: Forget


def ahead_of_calls(steps: Steps) -> Steps:
    """They hold the very same `Prepare` steps."""
    return tuple(each for step in steps for each in _ahead(step))


def _ahead(step: Step) -> Steps:
    forget = Forget(_names(dataflow.definitions((step,))))
    match step:
        case Prepare():
            return (IfKnown(step.reads, step, forget),)
        case Alias() | Define() | Check():
            return (IfKnown(_names(dataflow.used(step)), step, forget),)
        case Branch(_, if_true) if any(each.condition == FALSE for each in find(if_true, Check)):
            # It looks for a subscript that is out of range, which only a call can report. Until then none may be used.
            read = (name for name in dataflow.inputs_of(if_true) if name[0] is Buffer)
            suspects = Forget(_names([*dataflow.definitions((step,)), *read]))
            return (IfKnown(_names(dataflow.used(step)), Branch(step.condition, (suspects,), ()), suspects),)
        case Branch(condition, if_true, if_false):
            branch = Branch(condition, ahead_of_calls(if_true), ahead_of_calls(if_false))
            return (IfKnown(_names(dataflow.used(step)), branch, forget),)
        case Loop(_, test, _, body):  # It may have no rounds, so its checks must wait.
            return forget, *ahead_of_calls(tuple(each for each in test + body if not isinstance(each, Check))), forget
    return (forget,)


def _names(names: Iterable[dataflow.Name]) -> Names:
    return Names(dataflow.of_kind(names, Buffer), dataflow.of_kind(names, Var))
