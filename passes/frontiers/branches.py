"""A round with an `if` or a `break`, as assignments that always run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sparsec.ir.control import CONTROL_LABEL
from sparsec.ir.encodings import dense
from sparsec.ir.node import find
from sparsec.ir.scalar import TRUE, ZERO, Expr, Select, cast
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import REPEAT_LABEL, Access, Assign, Repeat, Where
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.factors import is_flag
from sparsec.passes.analysis.layouts import result_of
from sparsec.passes.analysis.liveness import Live, live_before, live_between_rounds, reads, writes
from sparsec.passes.base import Declined
from sparsec.passes.builder import Names


def with_straight_rounds(repeat: Repeat, live: Live, names: Names, take: Callable[[Repeat, Live], Steps]) -> Steps:
    """What `take` makes of the repeat, and of the tensors that are needed after it, once it has no branches.

    A `break` in the middle moves to the end, since vectors may read a reduction only in the next round:

    repeat n: A; break if c; B   ->   A; repeat n - 1 while not c: B; A;  if not c: B
    """
    for place, rest in enumerate(repeat.body):
        if isinstance(rest, Repeat) and is_flag(rest.count) and rest.count.operand == repeat.condition:
            head, tail = repeat.body[:place], repeat.body[place + 1 :]
            count = Access(TensorDecl(names.fresh("rounds"), INDEX, (), dense(0)), ())
            again = (replace(rest, body=head),) if reads(rest.count) & writes(rest) else head
            rotated = replace(repeat, count=count - 1, body=rest.body + tail + again, warns=False)
            warning = (replace(repeat, count=ZERO, body=()),) if repeat.warns else ()
            needed = live_before((rest, *tail, *warning), live)
            with suppress(Declined):
                rounds = (*head, *take(_without_branches(rotated, needed, names), needed), rest, *tail)
                starts = Repeat(cast((count > 0) & rest.count.operand, INDEX), None, rounds)
                return Assign(count.tensor, (), repeat.count, REPEAT_LABEL), starts, *warning
    return take(_without_branches(repeat, live, names), live)


def _without_branches(repeat: Repeat, live: Live, names: Names) -> Repeat:
    """`if c { x[i] = e }` becomes `x[i] = select(c, e, x[i])`."""
    conditions = {each.target.name for each in find(repeat, Assign) if each.label == CONTROL_LABEL}

    def block(steps: Steps, holds: Expr, after: Live, kept: Live) -> Steps:
        """The tensors in `kept` must stay as they are unless the condition `holds`."""
        flat: list[Step] = []
        for place, step in enumerate(steps):
            if isinstance(step, Repeat) and is_flag(step.count) and reads(step.count) & conditions:
                inner, needed = holds & step.count.operand, live_before(steps[place + 1 :], after)
                if reads(inner) & writes(step):
                    flag = TensorDecl(names.fresh("if"), DType.BOOL, (), dense(0))
                    flat.append(Assign(flag, (), inner, CONTROL_LABEL))
                    inner = Access(flag, ())
                flat += block(step.body, inner, needed, kept | needed)
            elif isinstance(step, Assign) and step.target.name in kept:
                flat.append(_only_if(holds, step))
            else:
                flat.append(step)
        return tuple(flat)

    return replace(repeat, body=block(repeat.body, TRUE, live_between_rounds(repeat, live), frozenset()))


def _only_if(holds: Expr, statement: Assign) -> Assign:
    old, new = result_of(statement), statement.value
    if not statement.target.is_sparse:
        return replace(statement, value=Select(holds, new, old))
    if statement.drops_zeros and statement.target.stores_values:
        raise Declined(f"{statement.label} drops zeros only in some rounds")
    return replace(statement, value=Select(holds, Where(holds, new), Where(~holds, old)))
