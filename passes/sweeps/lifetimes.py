"""Which tensors keep a value from one turn to the next, or for what follows the loop."""

from __future__ import annotations

from collections.abc import Sequence

from sparsec.ir.control import Break, ForLoop, IfElse, targets_in
from sparsec.ir.node import Tree, find
from sparsec.ir.steps import Step
from sparsec.ir.tensor import Assign, Repeat
from sparsec.passes.analysis.liveness import Live, reads


def changed(tree: Tree) -> Live:
    """What it assigns, and its counters."""
    return frozenset(each.name for each in (*targets_in(tree), *(loop.counter for loop in find(tree, ForLoop))))


def needed_before(steps: Sequence[Step], live: Live, on_break: Live = frozenset()) -> Live:
    """The tensors whose values matter before the steps, if those in `live` do after them."""
    for step in reversed(steps):
        match step:
            case Assign(target):
                live = live - {target.name} | reads(step)
            case IfElse(condition, if_true, if_false):
                live = reads(condition).union(*(needed_before(side, live, on_break) for side in (if_true, if_false)))
            case ForLoop(_, start, stop, stride):
                live = needed_between_rounds(step, live) | reads((start, stop, stride))
            case Repeat(count):
                live = needed_between_rounds(step, live) | reads(count)
            case Break():
                live = on_break
            case _:
                live |= reads(step)
    return live


def needed_between_rounds(loop: ForLoop | Repeat, live: Live) -> Live:
    tested = reads(loop.condition or ()) if isinstance(loop, Repeat) else frozenset()
    return live | tested | needed_before(loop.body, frozenset())
