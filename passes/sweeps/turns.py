"""The body of a loop as loop IR: its branches, its inner loops, and the ways out of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from sparsec.ir.control import AssignSlab, Break, ForLoop, IfElse, may_break
from sparsec.ir.loop import Set, While
from sparsec.ir.naming import spelled
from sparsec.ir.node import find, substitute
from sparsec.ir.scalar import FALSE, ONE, TRUE, ZERO, Const, Expr, Var, all_of, equal, maximum, minimum, select
from sparsec.ir.steps import Step, Steps
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.tensor import Access, Assign, Index, Repeat, anywhere, exhaustion_warning
from sparsec.ir.types import INDEX
from sparsec.passes.analysis.liveness import Live
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.level_iterators import co_iterate
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sweeps.emitter import TURN, TurnEmitter
from sparsec.passes.sweeps.entries import Entries
from sparsec.passes.sweeps.faults import Faults
from sparsec.passes.sweeps.lifetimes import needed_before, needed_between_rounds
from sparsec.passes.sweeps.operands import unchecked
from sparsec.passes.sweeps.statements import Statements
from sparsec.passes.sweeps.sweep import OpenEnded
from sparsec.passes.sweeps.writes import Write, distance

_FEW_TURNS = 1 << 12


def trip_count(start: Expr, stop: Expr, step: Expr) -> Expr:
    """The length of Python's `range`, for the host or a kernel. No more than 2^63 numbers are counted."""

    def rising(low: Expr, high: Expr, stride: Expr) -> Expr:
        if stride == ONE and low == ZERO:
            return maximum(high, 0)
        span = minimum(high, minimum(low, 0) + INDEX.highest) - low
        return select(high > low, span if stride == ONE else maximum(span - 1, 0) // maximum(stride, 1) + 1, 0)

    return select(step > 0, rising(start, stop, step), rising(stop, start, ZERO - step))


@dataclass(frozen=True)
class Place:
    """Where a step stands. `live` is needed after it, and `on_break` after the innermost loop.

    `exits` has a flag for each loop around that may be left early, outermost first.
    """

    scope: Scope
    live: Live
    on_break: Live
    exits: tuple[Var, ...]


@dataclass
class Turns:
    """`rounds` guesses on the host how many an inner loop has."""

    statements: Statements
    faults: Faults
    rounds: Callable[[ForLoop | Repeat], Expr]
    remarks: list[str] = field(default_factory=list)

    @property
    def code(self) -> Builder:
        return self.statements.code

    def block(self, steps: Sequence[Step], place: Place) -> None:
        may_have_left = False
        for number, step in enumerate(steps):
            live = needed_before(steps[number + 1 :], place.live, place.on_break) if find(step, ForLoop) else place.live
            with self.code.when(~place.exits[-1] if may_have_left else TRUE):
                self._step(step, replace(place, live=live))
            may_have_left |= may_leave((step,))

    def _step(self, step: Step, place: Place) -> None:
        code, scope, statements = self.code, place.scope, self.statements
        match step:
            case Assign() | AssignSlab():
                statements.write(Write.of(step), scope)
                statements.work += 1
            case IfElse(condition, if_true, if_false):
                with code.when(statements.value(condition, scope)):
                    self.block(if_true, place)
                with code.otherwise():
                    self.block(if_false, place)
            case Break():
                code.add(Set(place.exits[-1], TRUE))
            case RangeCheck():
                self._check(step, place)
            case ForLoop():
                self.loop(step, place)
            case Repeat():
                self._repeat(step, place)
            case _:
                raise Declined("it holds a step that only the host can take")

    def _check(self, check: RangeCheck, place: Place) -> None:
        code, statements = self.code, self.statements

        def fail(values: list[Expr]) -> None:
            with code.when(~place.exits[0] if check.indices else TRUE):
                self.faults.fail(code, check.message, values, check.span)
                code.add(*(Set(flag, TRUE) for flag in place.exits))

        # Loops are left to the turns in which a test that needs none has failed.
        tests = statements.operands.with_totals((anywhere(check.fails), anywhere(check.strays)))
        may_fail = next((test for test in tests if not check.indices or not find(test, Index)), TRUE)
        with code.when(statements.value(may_fail, place.scope), is_rare=True):
            statements.visit(check.indices, check.fails if check.indices else TRUE, check.values, place.scope, fail)

    @contextmanager
    def _inside(self, loop: ForLoop | Repeat, place: Place, rounds: Expr) -> Iterator[tuple[Place, Expr]]:
        """The place of its body, and the condition under which it goes on. `rounds` may be the list that it walks."""
        exits, before, around = place.exits, self.statements.work, self.statements.rounds
        self.statements.rounds += (rounds if isinstance(rounds, Access) else named_rounds(loop, rounds),)
        if may_leave(loop.body):
            exits = (*exits, self.code.declare("leaves", FALSE))
        self.statements.work = ONE
        inner = Place(place.scope.nested(), needed_between_rounds(loop, place.live), place.live, exits)
        yield inner, ~exits[-1] if exits != place.exits else TRUE
        self.statements.work = before + (ONE if isinstance(rounds, Access) else rounds) * self.statements.work
        self.statements.rounds = around

    @contextmanager
    def _each_turn(self, count: Expr, goes_on: Expr, is_open: bool = False) -> Iterator[Expr]:
        code = self.code
        if goes_on == TRUE:
            with code.loop("turn", count) as turn:
                yield turn
            return
        count, turn = code.let("count", count), code.declare("turn", ZERO)
        with code.nested() as body:
            yield turn
        is_short = isinstance(count, Const) and count.value.real <= _FEW_TURNS
        code.add(
            (OpenEnded if is_open and not is_short else While)((turn < count) & goes_on, (*body, Set(turn, turn + 1)))
        )

    def _repeat(self, repeat: Repeat, place: Place) -> None:
        code, count = self.code, self.code.let("count", self.statements.value(repeat.count, place.scope))
        with self._inside(repeat, place, self.rounds(repeat)) as (inner, goes_on):
            condition = repeat.condition
            holds = code.declare("holds", self.statements.value(condition, inner.scope)) if condition else None
            with self._each_turn(count, goes_on & (holds or TRUE), is_open=True):
                self.block(repeat.body, inner)
                with code.when(goes_on if condition else FALSE):
                    if holds and condition:
                        code.add(Set(holds, self.statements.value(condition, inner.scope)))
            if holds and repeat.warns:
                with code.when(holds & goes_on, is_rare=True):
                    self.faults.warn(code, exhaustion_warning(repeat))

    def loop(self, loop: ForLoop, place: Place) -> None:
        code, scope = self.code, place.scope
        start, stop, step = (
            code.let("end", self.statements.value(at, scope)) for at in (loop.start, loop.stop, loop.step)
        )
        count, counter = trip_count(start, stop, step), Access(loop.counter, ())
        entries, costs = Entries.of(loop, needed_between_rounds(loop, place.live)), self.statements.costs
        is_safe = self._passes(entries, counter, (start, start + (count - 1) * step), scope) if entries else FALSE
        if entries:
            with code.when(is_safe):
                rest = tuple(each for each in loop.body if each not in entries.checks)
                self._walk_shorter(replace(loop, body=rest), entries, place)
            self.statements.costs = {}  # Any other turns only find the first that fails.
        if is_safe != TRUE:
            with (
                code.when(~is_safe, is_rare=True),
                self._inside(loop, place, ZERO if entries else self.rounds(loop)) as (inner, goes_on),
                self._each_turn(count, goes_on, any(map(may_break, loop.body))) as turn,
            ):
                inner.scope.values[counter] = code.let(loop.counter.name, start + turn * step)
                self.block(loop.body, inner)
        self.statements.costs = costs

    def _passes(self, entries: Entries, counter: Access, ends: Sequence[Expr], scope: Scope) -> Expr:
        """Whether no turn that a walk skips would fail."""
        passes, scope = [], scope.nested()
        for end in ends if entries.checks else ():
            scope.values[counter] = self.code.let("end", end)
            passes += [~self.statements.value(unchecked(each.strays), scope) for each in entries.checks]
        return self.code.let("is_safe", all_of(passes))

    def _walk_shorter(self, loop: ForLoop, entries: Entries, place: Place) -> None:
        if not entries.rival:
            self._walk(loop, entries, place)
            return
        code, statements, scope = self.code, self.statements, place.scope.nested()
        outer, both = dict(statements.walked), replace(entries, patterns=(*entries.patterns, entries.rival))
        lists = self._lists(both, Access(loop.counter, ()), scope)
        located, statements.walked = TurnEmitter(code, (), statements.operands).located(scope, *lists), outer
        first, second = (located.cursor(each.pattern).children() for each in lists)
        with code.when(first.stop - first.start <= second.stop - second.start):
            self._walk(loop, entries, place)
        with code.otherwise():
            self._walk(loop, replace(entries, patterns=(entries.rival,)), place)

    def _walk(self, loop: ForLoop, entries: Entries, place: Place) -> None:
        code, statements, counter = self.code, self.statements, Access(loop.counter, ())
        assert isinstance(loop.step, Const)
        index, stride, outer = statements.index_for(counter), int(loop.step.value.real), dict(statements.walked)
        tensors = " and ".join(dict.fromkeys(spelled(each.tensor.name) for each in entries.patterns))
        self.remarks.append(f"{spelled(loop.counter.name)} walks the entries of {tensors}")
        with self._inside(loop, place, substitute(entries.patterns[0], {counter: index})) as (inner, goes_on):
            emitter, walked = (
                TurnEmitter(code, [index], statements.operands),
                self._lists(entries, counter, inner.scope),
            )
            scope, patterns = emitter.located(inner.scope, *walked), [each.pattern for each in walked]
            ends = (loop.start, loop.stop) if stride > 0 else (loop.stop + 1, loop.start + 1)
            first, end = (statements.value(each, scope) for each in ends)
            low, high = code.let("first", first), code.let("end", end)

            def turn(at: Scope) -> None:
                number = at.values[counter] = at.point[index]
                at = emitter.located(at, *walked)
                at.point.pop(TURN, None)  # So the row that is walked counts as reused, and is indexed once.
                with code.when(equal((number - low if stride > 0 else high - 1 - number) % abs(stride), 0)):
                    self.block(loop.body, replace(inner, scope=at))

            def merged_turn(at: Scope) -> None:
                with code.when((at.point[index] >= low) & (at.point[index] < high) & goes_on):
                    turn(at)

            if len(patterns) > 1:
                co_iterate(code, scope, index, patterns, merged_turn)
            else:
                cursor = scope.cursor(patterns[0])
                extent = cursor.level.extent(cursor.tensor.shape)
                lower = None if first == ZERO else (first, minimum(maximum(low, 0), extent))
                upper = None if distance(end, extent) == 0 else (end, minimum(maximum(high, 0), extent))
                part = emitter.nest(patterns[0], (), {}).between(cursor, lower, upper)
                with self._each_turn(part.stop - part.start, goes_on) as number:
                    position = code.let("p", part.start + number if stride > 0 else part.stop - 1 - number)
                    scope.point[index] = code.let(loop.counter.name, cursor.coordinate_at(position))
                    scope.cursors[patterns[0]] = cursor.entered(position)
                    turn(scope)
        statements.walked = outer

    def _lists(self, entries: Entries, counter: Access, scope: Scope) -> tuple[Access, ...]:
        """The operands in an order that lists the counter's values. Their other subscripts are bound in the scope."""
        statements = self.statements
        subscripts = (at for each in entries.patterns for at in each.subscripts if find(at, Access))
        fixed = {at: statements.index_for(at) for at in subscripts}
        for at in (each for each in fixed if each != counter):
            value = statements.value(unchecked(at), scope)
            scope.point[fixed[at]] = value if isinstance(value, Var) else self.code.let("at", value)
        named = statements.with_indices(entries.patterns, fixed)
        walked = statements.operands.in_order(named, [fixed[counter]])
        statements.walked |= dict(zip(named, walked, strict=True))
        return walked


def named_rounds(loop: ForLoop | Repeat, guess: Expr) -> Expr:
    """How many rounds it has, for a formula that people read."""
    names = {spelled(each.name) for each in find(guess, Var)}
    ends = (loop.start, loop.stop) if isinstance(loop, ForLoop) else (loop.count,)
    if all(isinstance(each, Const) for each in ends) and not any(map(may_break, loop.body)) and not names:
        return guess
    return Var(names.pop() if len(names) == 1 else "rounds")


def may_leave(steps: Steps) -> bool:
    """Whether they may stop the loop that they stand in, by a `break` or a fault."""
    return any(map(may_break, steps)) or bool(find(steps, RangeCheck))
