"""The loop on the host that chooses, round by round, between pushing from a list and pulling for every element."""

from __future__ import annotations

from sparsec.ir.encodings import dense
from sparsec.ir.scalar import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Var,
    cast,
    equal,
    lift,
    maximum,
    minimum,
    product,
)
from sparsec.ir.steps import PROCESSORS, Define, Loop
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import REPEAT_LABEL, Assign
from sparsec.ir.types import INDEX
from sparsec.passes.frontiers.dense_rounds import LISTENERS, REPORT, advance_all, survey
from sparsec.passes.frontiers.elements import HOLDS, UPSETS, WORK, WORK_OF_ELEMENT
from sparsec.passes.frontiers.head_start import HeadStart
from sparsec.passes.frontiers.orientations import Orientation
from sparsec.passes.frontiers.pushing import Course, Pushing
from sparsec.passes.step_builder import StepBuilder

_MOST_LISTED = (1 << 31) - 1
"""Lists are of 32-bit numbers."""
_WORK_OF_LAUNCHES = 8192
"""A push this small costs less than the launches of a dense round do."""
_SKIPPED_A_LISTENER = 16
"""A pull passes over so many other elements in the time that it spends on one that listens."""
_DENSE_ROUNDS_A_COPY = 4
"""What a transposition costs."""
_MOST_TURNS = Const(1 << 62)
"""A turn of the host's loop runs any number of rounds, or none. They are counted in `left`."""


class Switching:
    """A direction that needs copies of the matrices waits until the other has cost about as much as they would.

    The host's flags are 0 or 1.
    """

    def __init__(
        self,
        steps: StepBuilder,
        pushing: Pushing,
        count: Expr,
        limit: int | None,
        arguments: set[TensorDecl],
        head_start: HeadStart | None,
    ) -> None:
        self.steps, self.pushing, self.arguments, self.head_start = steps, pushing, arguments, head_start
        self.size, self.entries = pushing.size, steps.define("entries", self._entries())
        dense_work = steps.define("dense_work", self.size + self.entries)
        self.price = dense_work * _DENSE_ROUNDS_A_COPY
        self.is_too_large = steps.define("is_too_large", cast(dense_work > _MOST_LISTED, INDEX))
        self.holds, self.goes_on, self.upsets = map(steps.names.var, ("holds", "goes_on", "upsets"))
        self.is_small, self.is_listed = steps.names.var("is_small"), steps.define("is_listed", 0)
        self.is_tuned = limit is None
        self.course = Course(
            left=steps.define("left", maximum(self._on_host(count), 0)),
            work=steps.names.var("work"),
            limit=steps.define("most_pushed", self._most_pushed(dense_work) if limit is None else limit),
        )
        self.can_push = steps.define("can_push", 0) if pushing.pushed.copies else ONE
        self.can_pull = steps.define("can_pull", 0) if pushing.pulled.copies else ONE
        self.spent = steps.define("spent", 0)

    def write(self, warning: str | None) -> None:
        """`warning` is for when the rounds run out."""
        steps, state = self.steps, self.pushing.state
        answers = steps.allocate("answers", 2)
        for orientation in self.pushing.pushed, self.pushing.pulled:
            orientation.forget(steps)
        if any(flow.is_kept for flow in state.activity.flows):  # Only a dense round gives them their first values.
            self._take(steps.read("holds", state.holds.tensor.values, 0) * HOLDS + UPSETS)
        else:
            survey(steps, state, answers)
            self._take(steps.read("report", answers, REPORT))
        pulls = steps.define("pulls", 1 - self.is_small)
        with steps.nested() as turn:
            self._consider(self.pushing.pulled, self.can_pull, pulls, self.upsets > 0)
            with steps.when(pulls & self.can_pull > 0):
                self._dense_round(answers)
            must_push = pulls & 1 - self.can_pull
            with steps.when(self.goes_on & (self.is_small | must_push) > self.upsets):
                self._listed_rounds(must_push)
            steps.add(Define(pulls, 1 - (self.is_small & self.can_push)))
        steps.add(Loop(_MOST_TURNS, (), self.goes_on > 0, tuple(turn)))
        if warning:
            steps.warn(self.holds > 0, warning)

    def _take(self, report: Expr) -> None:
        steps, course = self.steps, self.course
        steps.add(Define(self.holds, report & HOLDS), Define(self.goes_on, minimum(self.holds, course.left)))
        steps.add(Define(self.upsets, minimum(report & UPSETS | self.is_too_large, 1)))
        steps.add(Define(course.work, report // WORK))
        steps.add(Define(self.is_small, cast(course.work <= course.limit, INDEX) & 1 - self.upsets))

    def _dense_round(self, answers: Buffer) -> None:
        steps, pushing, course = self.steps, self.pushing, self.course
        pushing.pulled.prepare(steps)
        if self.head_start:
            with steps.when((course.left >= self.size) & equal(self.is_too_large, 0)):
                self.head_start.write(steps, pushing.pulled, self.entries)
        pushing.pull(steps, course)
        advance_all(steps, pushing.state, answers)
        steps.add(Define(course.left, course.left - 1), Define(self.is_listed, ZERO))
        self._take(steps.read("report", answers, REPORT))
        if pushing.pulls_by_probes and self.is_tuned:  # Another pull is cheaper if it has fewer listeners than senders.
            senders, listened = course.work // WORK_OF_ELEMENT, steps.read("listeners", answers, LISTENERS)
            is_cheaper = senders > listened - senders + self.size // _SKIPPED_A_LISTENER
            steps.add(Define(self.is_small, self.is_small & 1 - cast(is_cheaper, INDEX)))
        with steps.when(self.is_small > self.can_push if pushing.pushed.copies else FALSE):
            pulled = self.entries * steps.read("listeners", answers, LISTENERS) // maximum(self.size, 1)
            steps.add(Define(self.spent, self.spent + self.size + pulled))

    def _listed_rounds(self, must_push: Expr) -> None:
        steps, pushing, course = self.steps, self.pushing, self.course
        self._consider(pushing.pushed, self.can_push, self.is_small | must_push, FALSE)
        with steps.when(self.can_push > 0):
            pushing.pushed.prepare(steps)
            with steps.when(equal(self.is_listed, 0)):
                self._take(pushing.list_frontier(steps))
                steps.add(Define(self.is_listed, ONE))
            with steps.when(self.is_small | must_push > self.upsets):
                if pushing.pulled.copies:
                    steps.add(Define(self.spent, self.spent + course.work * must_push))
                self._take(pushing.rounds(steps, course))

    def _consider(self, orientation: Orientation, is_ready: Expr, is_wanted: Expr, is_needed: Expr) -> None:
        if isinstance(is_ready, Var):
            steps, pushing = self.steps, self.pushing
            is_due = TRUE if pushing.pushed.copies and pushing.pulled.copies else self.spent >= self.price
            with steps.when(is_wanted > is_ready):
                steps.add(Define(is_ready, cast(orientation.decide(steps, is_due | is_needed, self.arguments), INDEX)))

    def _on_host(self, count: Expr) -> Expr:
        if isinstance(count, Const | Var):
            return count
        held = TensorDecl(self.steps.names.fresh(REPEAT_LABEL), INDEX, (), dense(0))
        self.steps.add(Assign(held, (), count, REPEAT_LABEL))
        return self.steps.read(REPEAT_LABEL, held.values, 0)

    def _entries(self) -> Expr:
        """How many terms the products of a dense round have."""
        activity, entries = self.pushing.state.activity, lift(0)
        for flow in activity.flows:
            others = (extent for axis, extent in enumerate(activity.round.shape) if axis != flow.axis)
            entries += sum((matrix.tensor.value_count for matrix in flow.matrices), ZERO) * product(others)
        return entries

    def _most_pushed(self, dense_work: Expr) -> Expr:
        """A pull has all threads, reads in order, and may skip rows. On the CPU a push has one thread."""
        share = minimum(PROCESSORS * 6 + 6, 64) if self.steps.target.subgroup == 1 else lift(8)
        if self.pushing.pulls_by_probes:  # Its pushes are several times as quick as others.
            share = minimum(PROCESSORS * 2 + 2, 32)
        return dense_work // share + _WORK_OF_LAUNCHES
