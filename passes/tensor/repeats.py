"""`for`, `if` and `break` as repeats. A branch is a repeat of one round or none, and a counter is a scalar."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.control import CONTROL_LABEL, AssignSlab, Break, ForLoop, IfElse, may_break
from sparsec.ir.encodings import dense
from sparsec.ir.node import find, substitute
from sparsec.ir.program import Program
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Const, Expr, Select, cast, ceil_div, constant, maximum, select
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import REPEAT_LABEL, Access, Assign, Reduction, Repeat
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.liveness import live_at_end, live_before, reads, writes
from sparsec.passes.base import Remarks
from sparsec.passes.builder import Names
from sparsec.passes.tensor.slab_statements import slab_statements


def as_repeats(program: Program, remarks: Remarks) -> Steps:
    return _with_first_values(_Lowering(Names(program), remarks).block(program.steps, None), program)


@dataclass(frozen=True)
class _Lowering:
    names: Names
    remarks: Remarks

    def block(self, steps: Steps, goes_on: Access | None) -> Steps:
        """`goes_on` is true at the start, and is what a `break` makes false."""
        lowered: list[Step] = []
        for place, step in enumerate(steps):
            if goes_on and may_break(step):
                return *lowered, *self._breaking(step, steps[place + 1 :], goes_on)
            lowered += self._step(step, goes_on)
        return tuple(lowered)

    def _breaking(self, step: Step, rest: Steps, goes_on: Access) -> Steps:
        if not isinstance(step, IfElse):
            return (_set(goes_on, FALSE),)
        sides = (step.condition, step.if_true, step.if_false), (~step.condition, step.if_false, step.if_true)
        for leaves, leaving, staying in sides:
            if leaving[-1:] == (Break(),) and not any(map(may_break, leaving[:-1])):
                last = _when(~goes_on, self.block(leaving[:-1], None))
                return _set(goes_on, ~leaves), *last, *self._unless_left(staying + rest, goes_on)
        return *self._step(step, goes_on), *self._unless_left(rest, goes_on)

    def _unless_left(self, rest: Steps, goes_on: Access) -> Steps:
        body = self.block(rest, goes_on)
        if body and all(map(_is_scalar, body)) and goes_on.tensor.name not in writes(body[:-1]):
            return _selected(goes_on, body)  # Work that is wasted only in the last round.
        return _when(goes_on, body)

    def _step(self, step: Step, goes_on: Access | None) -> Steps:
        match step:
            case AssignSlab():
                return slab_statements(step, self.names, self.remarks)
            case IfElse(condition, if_true, if_false):
                holds = self._scalar("if", DType.BOOL)
                sides = {holds: self.block(if_true, goes_on), ~holds: self.block(if_false, goes_on)}
                both = tuple(each for side in sides.values() for each in side)
                # Arithmetic on scalars costs less than to ask a GPU which way to go.
                guarded = _selected if all(map(_is_scalar, both)) and not find(both, Reduction) else _when
                return _set(holds, condition), *(each for side in sides.items() for each in guarded(*side))
            case ForLoop():
                return self._for(step)
            case Repeat():
                return self._repeat(step)
        return (step,)

    def _for(self, loop: ForLoop) -> Steps:
        counter, start, step, body = Access(loop.counter, ()), loop.start, loop.step, loop.body
        if loop.counter.values not in find(body, Buffer):  # What is known of it then holds of no other loop's.
            own = self._scalar(loop.counter.name, INDEX)
            counter, body = own, substitute(body, {counter: own})
        first = [_set(counter, start)]
        if reads(start):
            start = counter
        if reads(step):
            first.append(_set(step := self._scalar("step", INDEX), loop.step))
        distance = select(step > 0, loop.stop - start, start - loop.stop)
        count = ceil_div(maximum(distance, 0), maximum(maximum(step, ZERO - step), 1))
        self.remarks.applied(REPEAT_LABEL, f"the rounds of {_called(loop)} run one after another")
        return *first, *self._repeat(Repeat(count, None, body, span=loop.span), (_set(counter, counter + step),))

    def _repeat(self, loop: Repeat, advance: Steps = ()) -> Steps:
        """`advance` ends each round, even one that a `break` cuts short."""
        match loop.body:
            case (IfElse(leaves, (Break(),), ()), *rest) if not loop.condition and writes(advance).isdisjoint(
                reads(leaves)
            ):
                loop = replace(loop, condition=~leaves, body=tuple(rest), warns=False)
        if not any(map(may_break, loop.body)):
            return (replace(loop, body=self.block(loop.body, None) + advance),)
        goes_on = self._scalar("goes_on", DType.BOOL)
        test = _set(goes_on, loop.condition or TRUE)
        body = self.block(loop.body + (test,) * (loop.condition is not None), goes_on)
        warns = loop.warns and loop.condition is not None
        return test, replace(loop, condition=goes_on, body=body + advance, warns=warns)

    def _scalar(self, hint: str, dtype: DType) -> Access:
        return Access(TensorDecl(self.names.fresh(hint), dtype, (), dense(0)), ())


def _called(loop: ForLoop) -> str:
    return f"the for in {loop.span.line_text}" if loop.span else "a for"


def _set(scalar: Access, value: Expr) -> Assign:
    return Assign(scalar.tensor, (), value, CONTROL_LABEL)


def _is_scalar(step: Step) -> bool:
    return isinstance(step, Assign) and not step.indices


def _when(condition: Expr, body: Steps) -> Steps:
    return (Repeat(cast(condition, INDEX), None, body),) if body else ()


def _selected(condition: Expr, body: Steps) -> Steps:
    """Assignments to scalars, which keep their values unless the condition holds."""
    return tuple(
        replace(each, value=Select(condition, each.value, Access(each.target, ()))) for each in find(body, Assign)
    )


def _with_first_values(steps: Steps, program: Program) -> Steps:
    """What both sides of an `if` assign now looks as if it might keep an earlier value. So it must have one."""
    given = {tensor.name for tensor in (*program.arguments, *program.constants)}
    lacking = set(live_before(steps, live_at_end(program)) - given)
    started: list[Step] = []
    for step in steps:
        for first in find(step, Assign) if lacking and isinstance(step, Assign | Repeat) else ():
            if first.target.name in lacking:
                lacking.remove(first.target.name)
                zero: Const = constant(0, first.target.dtype)
                started.append(replace(first, value=zero, drops_zeros=False))
        started.append(step)
    return tuple(started)
