"""Rounds that push on the CPU: one thread runs them in one kernel, for as long as they stay small."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from sparsec.ir.loop import Grid, Load, Prefetch, Range, Set, Store, load_index
from sparsec.ir.scalar import FALSE, ONE, TRUE, ZERO, Const, Expr, Var, cast, constant, equal, maximum
from sparsec.ir.steps import Allocate, Read
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX
from sparsec.passes.builder import Builder
from sparsec.passes.frontiers.elements import WORK_OF_ELEMENT, Element, Visit, allocate, loaded_scalars, report
from sparsec.passes.frontiers.flags import list_flagged
from sparsec.passes.frontiers.flows import Flow
from sparsec.passes.frontiers.formulas import elements_in
from sparsec.passes.frontiers.pushing import Course, Pushing, Wake, Walk, may_go_stale
from sparsec.passes.step_builder import StepBuilder

_FIRST, _LENGTH, _REPORT, _LEFT = map(Const, range(4))
"""Places among the counters."""
_WORK_A_LAUNCH = 1 << 24
"""After this much the kernel returns, so that Ctrl-C is heard."""
_WORK_OF_ROUND = 8
_AHEAD = 6
_CACHED = 1 << 17
"""With no more elements than this, prefetches cost more than they save."""

OneRound = Callable[[Var, Var, Var], tuple[Expr, Expr]]
"""Takes the list's start, its length and its work, and updates them. Returns `holds` and `upsets`."""


@dataclass(frozen=True)
class CpuRounds(Pushing):
    frontier: Buffer
    counters: Buffer

    def obstructs(self, element: Element) -> Expr:
        """Whether the coming round must be dense if this element is in the frontier."""
        return FALSE

    def list_frontier(self, steps: StepBuilder) -> Expr:
        steps.add(Allocate(self.frontier, self.size * 2 + 2), Allocate(self.counters, _LEFT + 1))
        allocate(steps, [flow.product.result for flow in self.inboxes])
        with steps.kernel("list_frontier", Grid(ONE)) as code:
            for flow in self.inboxes:
                with code.loop("e", self.size) as number:
                    code.add(Store(flow.product.result.tensor.values, number, flow.identity))
            length = list_flagged(code, self.state.marks.tensor.values, Range(ZERO, self.size), self.frontier)
            upsets = code.declare("upsets", FALSE)
            with self.each_listed(Element(code, {}), ZERO, length) as element:
                code.add(Set(upsets, upsets | self.obstructs(element)))
            counters = {_FIRST: ZERO, _LENGTH: length, _REPORT: report(TRUE, upsets, self.work_of(code, ZERO, length))}
            code.add(*(Store(self.counters, place, value) for place, value in counters.items()))
        return steps.read("report", self.counters, _REPORT)

    def rounds(self, steps: StepBuilder, course: Course) -> Expr:
        with steps.kernel("push_rounds", Grid(ONE)) as code:
            self.run(code, course, partial(self._round, code))
        return self.outcome(steps, course)

    def run(self, code: Builder, course: Course, one_round: OneRound) -> tuple[Var, Var]:
        """Rounds for as long as they are small. Returns where the list starts in the end, and its length."""
        first, length = self.listed(code)
        left, work = code.declare("left", course.left), code.declare("work", course.work)
        done, goes_on = code.declare("done", 0), code.declare("goes_on", TRUE)
        with code.while_(goes_on):
            code.add(Set(done, done + work + _WORK_OF_ROUND), Set(left, left - 1))
            holds, upsets = one_round(first, length, work)
            code.add(Store(self.counters, _REPORT, report(holds, upsets, work)))
            code.add(Set(goes_on, holds & ~upsets & (left > 0) & (work <= course.limit) & (done < _WORK_A_LAUNCH)))
        counters = {_FIRST: first, _LENGTH: length, _LEFT: left}
        code.add(*(Store(self.counters, place, value) for place, value in counters.items()))
        return first, length

    def listed(self, code: Builder) -> tuple[Var, Var]:
        """Where the list starts, and its length."""
        first, length = (code.declare("counter", Load(self.counters, each)) for each in (_FIRST, _LENGTH))
        return first, length

    def outcome(self, steps: StepBuilder, course: Course) -> Expr:
        steps.add(Read(course.left, self.counters, _LEFT))
        return steps.read("report", self.counters, _REPORT)

    def work_of(self, code: Builder, first: Expr, length: Expr) -> Expr:
        """In a loop of their own, these loads wait for no branch, and fetch what the round will need."""
        work = code.declare("work", length * WORK_OF_ELEMENT)
        with self.each_listed(Element(code, {}), first, length) as element:
            code.add(Set(work, work + self.entries_of(element)))
        return work

    def _round(self, code: Builder, first: Var, length: Var, work: Var) -> tuple[Expr, Expr]:
        """The list starts at 0. It grows by those that receive, and shrinks by those that come to rest."""
        scalars = loaded_scalars(code, self.state.activity)
        for phase in self.state.activity.phases:
            self._push_phase(phase, scalars, length)
        visit, kept = Visit.of(self.state, code.names, is_of_all=False), code.declare("kept", ZERO)
        with code.reduce(*visit.sums.values()), self.each_listed(scalars, ZERO, length) as element:
            self.append(element, kept, self.update(visit, element))
        code.add(Set(length, kept))
        code.add(Set(work, self.work_of(code, first, length)))
        return visit.finish(scalars, {each: total.var for each, total in visit.sums.items()})

    def append(self, element: Element, end: Var, is_listed: Expr) -> None:
        """`is_listed` is 0 or 1. There is no branch, so the list needs room for one more."""
        element.code.add(Store(self.frontier, end, self.number(element)), Set(end, end + cast(is_listed, INDEX)))

    def send(self, flows: Sequence[Flow], element: Element, scalars: Element, wake: Wake) -> None:
        code = element.code
        for walk in self.walks(flows):
            with code.when(element[walk.flow.sends]):
                sender = self.sender(walk, element)
                with code.loop("p", Range(*walk.bounds(code, sender)), unroll=1) as position:
                    self.push(walk, sender, position, scalars, wake)

    @contextmanager
    def each_listed(self, scalars: Element, first: Expr, length: Expr, prefetches: bool = False) -> Iterator[Element]:
        """Those that are listed when the loop begins."""
        code, stop = scalars.code, scalars.code.let("stop", first + length)
        with code.loop("e", Range(first, stop), unroll=1) as place:
            with code.when((self.size > _CACHED) & (place + 2 * _AHEAD < stop) if prefetches else FALSE):
                far, near = (self.element(scalars, load_index(self.frontier, place + n)) for n in (2 * _AHEAD, _AHEAD))
                for walk in self.walks(self.state.activity.flows):
                    self._prefetch(walk, far, near)
            yield self.element(scalars, load_index(self.frontier, place))

    def _prefetch(self, walk: Walk, far: Element, near: Element) -> None:
        """The list tells which rows come next. In a mesh, the neighbours at a row's ends are the far ones."""
        code, matrix, activity = far.code, walk.matrix.tensor, self.state.activity
        start = code.let("start", load_index(matrix.positions(1), walk.row(far)))
        code.add(Prefetch(matrix.coordinates(1), start), *[Prefetch(matrix.values, start)] * matrix.stores_values)
        heard = elements_in(activity.listens) & activity.round.vectors.keys() if not walk.flow.is_kept else set()
        start, stop = walk.bounds(code, near)
        with code.when(start < stop):
            for neighbour in (walk.neighbour(near, position, Element(code, {})) for position in (start, stop - 1)):
                for each in sorted(heard, key=lambda each: each.tensor.name) or [walk.flow.product.result]:
                    code.add(Prefetch(each.tensor.values, neighbour.position(each)))

    def _push_phase(self, flows: Sequence[Flow], scalars: Element, length: Var) -> None:
        code, marks = scalars.code, self.state.marks

        def wake(receiver: Element, mark: int, condition: Expr) -> None:
            old = code.let("mark", Load(marks.tensor.values, receiver.position(marks)))
            holds = code.let("holds", condition)
            self.append(receiver, length, holds & equal(old, 0))
            receiver.store(marks, maximum(old, cast(holds, marks.type) * constant(mark, marks.type)))

        with self.each_listed(scalars, ZERO, length, prefetches=True) as element:
            self.send(flows, element, scalars, wake)
        if may_go_stale(flows):
            with self.each_listed(scalars, ZERO, length) as element:
                self.repair(flows, element, scalars)
