"""Rounds that push on a GPU, with a thread for each entry, however the frontier's entries lie in its rows.

A round is a few stages, each of which waits for the last. Small rounds run in one block, with barriers between the
stages and no host between the rounds. In a large round each stage is a launch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from sparsec.ir.loop import (
    BLOCK,
    BLOCKS,
    THREAD,
    Accumulate,
    Accumulator,
    Barrier,
    Grid,
    Load,
    Range,
    Search,
    Set,
    Store,
    Update,
    load_index,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Var,
    cast,
    ceil_div,
    constant,
    equal,
    minimum,
    select,
    unequal,
)
from sparsec.ir.steps import PROCESSORS, Allocate, Branch, Define, Read
from sparsec.ir.storage import Buffer
from sparsec.ir.tensor import Access
from sparsec.passes.builder import Builder
from sparsec.passes.frontiers.elements import (
    HOLDS,
    UPSETS,
    WORK,
    WORK_OF_ELEMENT,
    Element,
    Visit,
    allocate,
    loaded_scalars,
    report,
)
from sparsec.passes.frontiers.flows import Flow
from sparsec.passes.frontiers.formulas import differs
from sparsec.passes.frontiers.pushing import LIST_TYPE, Course, Pushing, may_go_stale
from sparsec.passes.step_builder import StepBuilder

_LENGTH, _KEPT, _HALF, _COMING, _REPORT, _LEFT, _PLANNED = map(Const, range(7))
"""Places among the counters. The list has two halves, which take turns. Each phase has a place from `_PLANNED` on."""
_SENDER_BITS = 31
"""A count of entries stands above that of their senders, so that one atomic addition claims places for both."""
_THREADS = 256
_WORK_OF_BLOCK = 16 * _THREADS
_BLOCKS_A_PROCESSOR = 8
_ROUNDS_A_LAUNCH = 4096
"""After this many the kernel returns, so that Ctrl-C is heard."""


@dataclass(frozen=True)
class _Team:
    """The threads that share a stage."""

    code: Builder
    member: Expr
    count: Expr

    @contextmanager
    def share(self, length: Expr) -> Iterator[Var]:
        with self.code.loop("e", Range(self.member, length, self.count), unroll=1) as number:
            yield number


_Stage = Callable[[_Team], None]


@dataclass(frozen=True)
class GpuRounds(Pushing):
    """`senders` lists those that have entries to push along, and `offsets` how many such entries come before each."""

    frontier: Buffer
    counters: Buffer
    senders: Buffer
    offsets: Buffer

    @property
    def is_atomic(self) -> bool:
        return True

    def list_frontier(self, steps: StepBuilder) -> Expr:
        phases, marks = len(self.state.activity.phases), self.state.marks
        steps.add(Allocate(self.frontier, self.size * 2), Allocate(self.counters, _PLANNED + phases, zeroed=True))
        steps.add(Allocate(self.senders, self.size), Allocate(self.offsets, self.size))
        allocate(steps, [flow.product.result for flow in self.inboxes])
        visit, work = (
            Visit.of(self.state, steps.names, is_of_all=False),
            Accumulator(steps.names.var("work"), Monoid.SUM),
        )
        steps.add(*(Allocate(_partial_sum(total), ONE) for total in visit.sums))
        with self._launch(steps, "list_frontier", self.size) as team:
            code = team.code
            with code.reduce(work), team.share(self.size) as number:
                element = self.element(Element(code, {}), number)
                self.empty_inboxes(element)
                with code.when(unequal(element[marks], 0)):
                    self._append(element, _LENGTH, ZERO)
                    code.add(Accumulate(work, self.entries_of(element) + WORK_OF_ELEMENT))
            _contribute(code, self.counters, _REPORT, work)
            with code.when(equal(team.member, 0)):
                _clear_sums(code, visit)
        return report(TRUE, FALSE, steps.read("work", self.counters, _REPORT))

    def rounds(self, steps: StepBuilder, course: Course) -> Expr:
        left, work, limit = course.left, course.work, course.limit
        with steps.nested() as small:
            self._in_one_block(steps, left, minimum(limit, _WORK_OF_BLOCK))
            steps.add(Read(left, self.counters, _LEFT))
        with steps.nested() as large:
            for hint, stage in self._stages():
                with self._launch(steps, hint, work) as team:
                    stage(team)
            with steps.kernel("finish_round", Grid(ONE, steps.target.subgroup)) as code, code.when(equal(THREAD, 0)):
                self._finish(code)
            steps.add(Define(left, left - 1))
        steps.add(Branch(work <= _WORK_OF_BLOCK, tuple(small), tuple(large)))
        return steps.read("report", self.counters, _REPORT)

    def _in_one_block(self, steps: StepBuilder, left: Var, limit: Expr) -> None:
        with steps.kernel("push_rounds", Grid(ONE, _THREADS)) as code:
            done, goes_on = code.declare("done", ZERO), code.declare("goes_on", TRUE)
            with code.while_(goes_on):
                for _, stage in self._stages():
                    stage(_Team(code, THREAD, Const(_THREADS)))
                    code.add(Barrier())
                with code.when(equal(THREAD, 0)):
                    self._finish(code)
                code.add(Barrier(), Set(done, done + 1))
                told = code.let("report", Load(self.counters, _REPORT))
                is_calm = equal(told & (HOLDS | UPSETS), HOLDS) & (told // WORK <= limit)
                code.add(Set(goes_on, is_calm & (done < minimum(left, _ROUNDS_A_LAUNCH))))
            with code.when(equal(THREAD, 0)):
                code.add(Store(self.counters, _LEFT, left - done))

    @contextmanager
    def _launch(self, steps: StepBuilder, hint: str, work: Expr) -> Iterator[_Team]:
        blocks = minimum(ceil_div(work + 1, _THREADS), PROCESSORS * _BLOCKS_A_PROCESSOR)
        with steps.kernel(hint, Grid(blocks, _THREADS)) as code:
            yield _Team(code, code.let("thread", BLOCK * _THREADS + THREAD), BLOCKS * _THREADS)

    def _stages(self) -> Iterator[tuple[str, _Stage]]:
        for number, flows in enumerate(self.state.activity.phases):
            yield "plan_pushes", partial(self._plan, flows, _PLANNED + number)
            yield "push", partial(self._push_entries, flows, _PLANNED + number)
            if may_go_stale(flows):
                yield "pull_stale", partial(self._pull_stale, flows)
        yield "update_frontier", self._update_listed

    @contextmanager
    def _each_listed(self, team: _Team, scalars: Element) -> Iterator[Element]:
        half = team.code.let("half", Load(self.counters, _HALF))
        with team.share(Load(self.counters, _LENGTH)) as place:
            yield self.element(scalars, load_index(self.frontier, half + place))

    def _append(self, element: Element, counter: Expr, half: Expr) -> None:
        place = element.code.names.var("place")
        element.code.add(Update(self.counters, counter, Monoid.SUM, ONE, atomic=True, previous=place))
        element.code.add(Store(self.frontier, half + place, self.number(element)))

    def _lengths(self, flows: Sequence[Flow], element: Element) -> list[tuple[Expr, Expr]]:
        """For each walk, its first position, and the number of entries that it pushes along."""
        code, found = element.code, []
        for walk in self.walks(flows):
            start, stop = walk.bounds(code, element)
            found.append((start, code.let("length", select(element[walk.flow.sends], stop - start, 0))))
        return found

    def _plan(self, flows: Sequence[Flow], planned: Expr, team: _Team) -> None:
        code = team.code
        with self._each_listed(team, loaded_scalars(code, self.state.activity)) as element:
            entries = code.let("entries", sum((length for _, length in self._lengths(flows, element)), ZERO))
            with code.when(entries > 0):
                before, claim = code.names.var("before"), (entries << _SENDER_BITS) + 1
                code.add(Update(self.counters, planned, Monoid.SUM, claim, atomic=True, previous=before))
                place = code.let("place", _senders_in(before))
                code.add(Store(self.senders, place, self.number(element)))
                code.add(Store(self.offsets, place, cast(before >> _SENDER_BITS, LIST_TYPE)))

    def _push_entries(self, flows: Sequence[Flow], planned: Expr, team: _Team) -> None:
        code, marks, walks = team.code, self.state.marks, self.walks(flows)
        scalars = loaded_scalars(code, self.state.activity)
        claimed, half = (code.let("counter", Load(self.counters, each)) for each in (planned, _HALF))

        def wake(receiver: Element, mark: int, condition: Expr) -> None:
            old, place = code.names.var("mark", marks.type), (marks.tensor.values, receiver.position(marks))
            with code.when(condition):
                code.add(Update(*place, Monoid.MAX, constant(mark, marks.type), atomic=True, previous=old))
                with code.when(equal(old, 0)):
                    self._append(receiver, _LENGTH, half)

        with team.share(claimed >> _SENDER_BITS) as entry:
            place = code.let("place", Search(self.offsets, ZERO, _senders_in(claimed), entry + 1) - 1)
            element = self.element(scalars, load_index(self.senders, place))
            within = code.let("within", entry - load_index(self.offsets, place))
            for walk, (start, length) in zip(walks, self._lengths(flows, element), strict=True):
                with code.when((within >= 0) & (within < length) if len(walks) > 1 else TRUE):
                    self.push(walk, self.sender(walk, element), code.let("p", start + within), scalars, wake)
                within = code.let("within", within - length)

    def _pull_stale(self, flows: Sequence[Flow], team: _Team) -> None:
        scalars = loaded_scalars(team.code, self.state.activity)
        with self._each_listed(team, scalars) as element:
            self.repair(flows, element, scalars)

    def _update_listed(self, team: _Team) -> None:
        code = team.code
        scalars, visit = loaded_scalars(code, self.state.activity), Visit.of(self.state, code.names, is_of_all=False)
        other_half = code.let("half", self.size - Load(self.counters, _HALF))
        work = Accumulator(code.names.var("work"), Monoid.SUM)
        with (
            code.reduce(work, *visit.sums.values()),
            self._each_listed(team, scalars) as element,
            code.when(self.update(visit, element)),
        ):
            self._append(element, _KEPT, other_half)
            code.add(Accumulate(work, self.entries_of(element) + WORK_OF_ELEMENT))
        _contribute(code, self.counters, _COMING, work)
        for total, accumulator in visit.sums.items():
            _contribute(code, _partial_sum(total), ZERO, accumulator)

    def _finish(self, code: Builder) -> None:
        """For one thread, once the others are done with the round."""
        visit = Visit.of(self.state, code.names, is_of_all=False)
        sums = {total: code.let("sum", Load(_partial_sum(total), ZERO)) for total in visit.sums}
        holds, upsets = visit.finish(Element(code, {}), sums)
        kept, half, work = (code.let("counter", Load(self.counters, each)) for each in (_KEPT, _HALF, _COMING))
        counters: dict[Expr, Expr] = {_REPORT: report(holds, upsets, work), _LENGTH: kept, _HALF: self.size - half}
        counters |= {_PLANNED + number: ZERO for number in range(len(self.state.activity.phases))}
        counters |= {_KEPT: ZERO, _COMING: ZERO}
        code.add(*(Store(self.counters, place, value) for place, value in counters.items()))
        _clear_sums(code, visit)


def _partial_sum(total: Access) -> Buffer:
    """Where the threads' parts of a total meet."""
    return Buffer(f"{total.tensor.name}.parts", total.type)


def _clear_sums(code: Builder, visit: Visit) -> None:
    code.add(*(Store(_partial_sum(each), ZERO, sum_.monoid.identity(each.type)) for each, sum_ in visit.sums.items()))


def _contribute(code: Builder, buffer: Buffer, place: Expr, part: Accumulator) -> None:
    with code.when(differs(part.var, part.monoid.identity(part.var.type))):
        code.add(Update(buffer, place, part.monoid, part.var, atomic=True))


def _senders_in(claimed: Expr) -> Expr:
    return claimed & ((1 << _SENDER_BITS) - 1)
