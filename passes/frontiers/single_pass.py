"""Rounds on the CPU in which the first term to arrive settles an element, as in a breadth-first search.

If the only product is an `any`, and whoever has heard it stops listening for good, no element both sends and receives
in a round. A push then needs no inbox: it lists a receiver and lowers its flag, and a pull may stop at a true term.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_

from sparsec.ir.loop import Grid, Load, Prefetch, Range, Set, Store
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Unary,
    UnaryOp,
    Var,
    conjuncts_of,
    minimum,
    select,
    unequal,
)
from sparsec.ir.tensor import Access, free_indices
from sparsec.passes.builder import Builder
from sparsec.passes.frontiers.activity import Activity
from sparsec.passes.frontiers.cpu_rounds import CpuRounds
from sparsec.passes.frontiers.elements import WORK_OF_ELEMENT, Element, Visit, loaded_scalars
from sparsec.passes.frontiers.flows import Flow
from sparsec.passes.frontiers.formulas import elements_in, folding
from sparsec.passes.frontiers.probing import pull_by_probes
from sparsec.passes.frontiers.pushing import Course, Walk
from sparsec.passes.sparsify.direct_conversion import Rows
from sparsec.passes.step_builder import StepBuilder

_ENTRIES_AT_ONCE = 4


def relapse_of(activity: Activity) -> Expr | None:
    """A condition on scalars under which an element might listen on after it has heard; None if there is no such."""
    (flow, *others), listens = activity.flows, activity.listens
    if others or flow.is_kept or flow.product.reduction.monoid is not Monoid.ANY:
        return None
    if not elements_in(listens).isdisjoint(activity.round.scalars):
        return None
    afterwards = folding(activity.round.vectors)(listens)
    if listens == TRUE or _given(afterwards, _assuming([listens], FALSE)) != FALSE:
        return None
    relapse = _given(afterwards, {flow.product.result: TRUE} | _assuming(conjuncts_of(listens), TRUE))
    return None if free_indices(relapse) or relapse == TRUE else relapse


def _given(formula: Expr, values: dict[Expr, Expr]) -> Expr:
    """Twice, since what is left of the formula may be one of the assumptions."""
    return folding(values)(folding(values)(formula))


def _assuming(conditions: list[Expr], value: Expr) -> dict[Expr, Expr]:
    negated = (each.operand for each in conditions if isinstance(each, Unary) and each.op is UnaryOp.NOT)
    return dict.fromkeys(conditions, value) | dict.fromkeys(negated, ~value)


@dataclass(frozen=True)
class SinglePassRounds(CpuRounds):
    """The frontier lies in one half of the list, and the next one grows in the other.

    A round of which the above is not sure is left to a dense one. `listening` is the state's.
    """

    relapse: Expr
    listening: Access

    @property
    def inboxes(self) -> list[Flow]:
        return []

    @property
    def pulls_by_probes(self) -> bool:
        activity = self.state.activity
        walks_rows = all(Rows.of(walk.matrix) for walk in self.walks(activity.flows, self.pulled))
        return walks_rows and len(activity.round.point) == 1

    def pull(self, steps: StepBuilder, course: Course) -> None:
        if self.pulls_by_probes:
            pull_by_probes(steps, self, self.listening, course.work)
        else:
            super().pull(steps, course)

    @property
    def _listed_vector(self) -> Access | None:
        """A vector that is true just in the frontier. The list stands for it while the kernel runs."""
        activity = self.state.activity
        unheard = activity.round.vectors.keys() - elements_in(activity.listens)
        return next((each for each in unheard if each == activity.is_restless), None)

    def obstructs(self, element: Element) -> Expr:
        return element[self.state.activity.listens] | element[self.relapse]

    def rounds(self, steps: StepBuilder, course: Course) -> Expr:
        with steps.kernel("search_rounds", Grid(ONE)) as code:
            self._mark_listed(code, *self.listed(code), FALSE)
            self._mark_listed(code, *self.run(code, course, partial(self._search_round, code)), TRUE)
        return self.outcome(steps, course)

    def _mark_listed(self, code: Builder, first: Expr, length: Expr, value: Expr) -> None:
        if vector := self._listed_vector:
            with self.each_listed(Element(code, {}), first, length) as element:
                element.store(vector, value)

    def _search_round(self, code: Builder, first: Var, length: Var, work: Var) -> tuple[Expr, Expr]:
        activity, vector = self.state.activity, self._listed_vector
        (flow,), scalars = activity.flows, loaded_scalars(code, activity)
        other = code.let("other", self.size + 1 - first)
        heard, end = code.declare("heard", other), code.declare("end", other)
        with self.each_listed(scalars, first, length) as element:
            element.known |= {vector: TRUE} if vector else {}
            with code.when(element[flow.sends]):
                for walk in self.walks([flow]):
                    self._send(replace(walk, earlier=()), self.sender(walk, element), scalars, heard)

        unstored = {self.state.marks, self.listening, vector or self.listening}
        visit = Visit.of(self.state, code.names, is_of_all=False, unstored=unstored)
        code.add(Set(work, ZERO))
        with code.reduce(*visit.sums.values()):
            for start, count, has_heard in (other, heard - other, TRUE), (first, length, FALSE):
                with self.each_listed(scalars, start, count) as element:
                    element.known |= {flow.product.result: has_heard, activity.listens: has_heard}
                    element.known |= {vector: ~has_heard} if vector else {}
                    with code.when(self.update(visit, element)):
                        self._keep(element, end, work)
        code.add(Set(first, other), Set(length, end - other))
        holds, upsets = visit.finish(scalars, {each: total.var for each, total in visit.sums.items()})
        return holds, upsets | Element(code, {})[self.relapse]

    def _keep(self, element: Element, end: Var, work: Var) -> None:
        """List it for the next round, which will then find its rows in the cache."""
        code = element.code
        self.append(element, end, TRUE)
        code.add(Set(work, work + WORK_OF_ELEMENT))
        for walk in self.walks(self.state.activity.flows):
            start, stop = walk.bounds(code, element)
            code.add(Set(work, work + (stop - start)), Prefetch(walk.matrix.tensor.coordinates(1), start))

    def _send(self, walk: Walk, sender: Element, scalars: Element, heard: Var) -> None:
        """Few of a long row's neighbours still listen, so one branch serves several. The last group may overlap."""
        code, group = sender.code, _ENTRIES_AT_ONCE
        start, stop = walk.bounds(code, sender)
        with code.when(stop - start < group), code.loop("p", Range(start, stop), unroll=1) as position:
            self._tell(walk, sender, walk.neighbour(sender, position, scalars), position, heard)
        with code.otherwise(), code.loop("p", Range(start, stop, Const(group)), unroll=1) as position:
            first = code.let("p", minimum(position, stop - group))
            receivers = [walk.neighbour(sender, first + n, scalars) for n in range(group)]
            flags = [Load(self.listening.tensor.values, each.position(self.listening)) for each in receivers]
            with code.when(unequal(reduce(or_, flags), 0)):
                for n, receiver in enumerate(receivers):
                    self._tell(walk, sender, receiver, first + n, heard)

    def _tell(self, walk: Walk, sender: Element, receiver: Element, position: Expr, heard: Var) -> None:
        """Without a branch, since whether a receiver listens cannot be predicted."""
        code, flags, place = sender.code, self.listening.tensor.values, receiver.position(self.listening)

        def take(term: Expr, _: Expr) -> None:
            listens = code.let("listens", Load(flags, place))
            self.append(receiver, heard, select(term, listens, 0))
            code.add(Store(flags, place, select(term, 0, listens)))

        self.at_entry(walk, self.pushed, position, sender.nested(), receiver, take)
