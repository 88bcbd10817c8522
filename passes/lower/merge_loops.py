"""A co-iteration as loops that take the least coordinate of all lists, again and again.

Each step waits for the one before, so a merge takes as long as the chain from a position to the next. Peeling takes
the tests for the lists' ends out of that chain:

    while a < a_stop or b < b_stop:               while a < a_stop and b < b_stop:
      let head = crd[a] if a < a_stop ...    ->     let head = crd[a] ...
                                                  while a < a_stop: the same, with b's entry never found
                                                  while b < b_stop: the same, with a's entry never found

Two lists often share long runs of coordinates, or have runs of their own. A loop for each kind of run has no such
chain, but its end is mispredicted. So a peeled merge of two starts by runs, and goes on by steps if they are short.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

from sparsec.ir.loop import Body, CoIterate, For, Let, Range, Set, While
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Expr, Var, all_of, any_of, cast, equal, minimum, select
from sparsec.ir.types import INDEX
from sparsec.passes.builder import Builder, Names
from sparsec.passes.sparsify.level_iterators import LevelIterator

_PASSED_A_ROUND = 10
"""A run of each kind must pass this many entries between them, or steps are faster."""
_CREDIT = 12


def merge_loops(merge: CoIterate, names: Names) -> Body:
    code = Builder(names)
    lists = [LevelIterator.opened(code, walk) for walk in merge.walks]
    loops = _Merge(merge, names, lists, [code.declare("front", each.start) for each in lists])
    tests = loops.have_more
    if not merge.peeled:
        return *code.body, loops.by_steps(any_of(tests), tests)
    is_pair = len(lists) == 2 and not any(merge.run_stops)
    if is_pair:
        loops.by_runs(code)
    code.add(names.refreshed(loops.by_steps(all_of(tests), [TRUE] * len(lists))))
    if is_pair:
        return *code.body, loops.rest(0), loops.rest(1)
    return *code.body, names.refreshed(loops.by_steps(any_of(tests), tests))


@dataclass(frozen=True)
class _Merge:
    merge: CoIterate
    names: Names
    lists: Sequence[LevelIterator]
    fronts: Sequence[Var]

    @property
    def have_more(self) -> list[Expr]:
        return [front < each.stop for front, each in zip(self.fronts, self.lists, strict=True)]

    def by_steps(self, condition: Expr, alive: Sequence[Expr]) -> While:
        """`alive` says which lists have entries left."""
        merge, step = self.merge, Builder(self.names)
        heads = [
            step.let("head", select(has_more, each.coordinate(front, has_more), merge.extent))
            for each, front, has_more in zip(self.lists, self.fronts, alive, strict=True)
        ]
        step.add(Let(merge.coordinate, reduce(minimum, heads)))
        for number, (front, position) in enumerate(zip(self.fronts, merge.positions, strict=True)):
            found, run_stop = merge.found[number], merge.run_stops[number]
            step.add(Let(position, front), Let(found, equal(heads[number], merge.coordinate)))
            if run_stop:
                step.add(Let(run_stop, self.lists[number].run_end(step, merge.coordinate, position)))
            step.add(Set(front, run_stop or position + cast(found, INDEX) * merge.walks[number].step))
        return While(condition, (*step.body, *merge.body))

    def by_runs(self, code: Builder) -> None:
        passed, have_more = sum(self.fronts, ZERO), self.have_more
        due = code.declare("due", passed - _CREDIT)
        with code.while_(all_of(have_more) & (passed >= due)):
            self._run(code, (0, 1), lambda head: equal(head, self._head(1)))
            for own, other in (0, 1), (1, 0):
                with code.when(have_more[other]):
                    self._run(code, (own,), code.let("head", self._head(other)).__gt__)
            code.add(Set(due, due + _PASSED_A_ROUND))

    def rest(self, own: int) -> For:
        """It is usually too short to gain from unrolling."""
        position, each = self.names.var("p"), self.lists[own]
        positions = [position if number == own else front for number, front in enumerate(self.fronts)]
        body = self._visit(each.coordinate(position, TRUE), positions, (own,))
        return For(position, Range(self.fronts[own], each.stop, self.merge.walks[own].step), body, unroll=1)

    def _head(self, number: int) -> Expr:
        return self.lists[number].coordinate(self.fronts[number], TRUE)

    def _run(self, code: Builder, having: Sequence[int], belongs: Callable[[Expr], Expr]) -> None:
        """Of coordinates that just the lists in `having` have."""
        have_more = all_of(self.have_more[number] for number in having)
        goes_on = code.declare("goes_on", have_more)
        with code.while_(goes_on):
            head = code.let("head", self._head(having[0]))
            with code.when(belongs(head)):
                code.add(*self._visit(head, self.fronts, having))
                code.add(*(Set(self.fronts[n], self.fronts[n] + self.merge.walks[n].step) for n in having))
                code.add(Set(goes_on, have_more))
            with code.otherwise():
                code.add(Set(goes_on, FALSE))

    def _visit(self, coordinate: Expr, positions: Sequence[Expr], having: Sequence[int]) -> Body:
        """A copy of the body."""
        merge = self.merge
        found = (Let(var, TRUE if number in having else FALSE) for number, var in enumerate(merge.found))
        lets = Let(merge.coordinate, coordinate), *map(Let, merge.positions, positions), *found
        return self.names.refreshed((*lets, *merge.body))
