"""Runs a program's statements in order.

Error bounds that are carried through an iteration such as conjugate gradients soon say nothing, while the true error
stays small. So a loop also runs a few times with each statement's result disturbed by that statement's own bound,
and how far those runs stray limits the bound.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce

import numpy as np

from sparsec.diagnostics import Error, error_at
from sparsec.ir import scalar
from sparsec.ir.control import AssignSlab, Break, ForLoop, IfElse, targets_in
from sparsec.ir.encodings import Encoding
from sparsec.ir.node import find, unexpected, walk
from sparsec.ir.program import Program
from sparsec.ir.scalar import Cast, Expr, Var
from sparsec.ir.steps import Check, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.tensor import Assign, Repeat
from sparsec.ir.types import DType, Kind
from sparsec.reference.expected import Expected, Listing, precision_of, typical
from sparsec.reference.expressions import Evaluator
from sparsec.reference.fast_products import may_regroup
from sparsec.reference.ranges import check_range
from sparsec.reference.stored import assigned, assigned_slab, given, keeps_only_nonzeros, padded
from sparsec.reference.tables import Table, aligned
from sparsec.reference.values import EXACT, Values, distance, magnitude, rounding
from sparsec.tensor import Array, Tensor

State = dict[str, Table]
Loop = Repeat | ForLoop

_DISTURBED_RUNS = 3
_STRAY_FACTOR = 8


def evaluate(
    program: Program,
    inputs: Mapping[str, Tensor | Array],
    sizes: Mapping[str, int] | None = None,
    repacked: Sequence[Encoding] = (),
) -> dict[str, Expected]:
    """The results of a program as the front end gives it. `sizes` need hold only those that no input gives.

    `repacked` are the encodings that a pipeline asks for, whose padding may act as entries just as the spec's may.
    """
    data = {tensor.name: value for tensor, value in program.constants.items()} | dict(inputs)
    plain = _Run(_sizes(program, data, sizes or {}))
    operands, statements = (*program.arguments, *program.constants), find(program.steps, Assign)
    tensors = {*operands, *(statement.target for statement in statements)}
    is_padded = any(encoding.is_padded for encoding in (*repacked, *(tensor.encoding for tensor in tensors)))
    with np.errstate(all="ignore"):
        start = {tensor.name: given(tensor, data[tensor.name]) for tensor in operands}

    def results(run: _Run) -> State:
        with np.errstate(all="ignore"):
            state = run.steps(program.steps, {each.name: run.filled(each, start[each.name]) for each in operands})
        return {tensor.name: state[tensor.name] for tensor in program.results}

    tables = results(plain)
    with_padding = cache(partial(results, _Run(plain.sizes, padding=repacked)))

    @cache
    def early(rounds: int) -> State:
        """With its loops cut short, a program may read a tensor that has no value, or a subscript out of range."""
        with suppress(Error, KeyError):
            return results(_Run(plain.sizes, most_rounds=rounds))
        return {}

    def padded_result(name: str) -> Table:
        return with_padding()[name]

    def scale(name: str) -> float:
        if any(isinstance(node, Loop) for node in walk(program.steps)):
            return max((typical(state[name].values.value) for state in map(early, (0, 1)) if state), default=0.0)
        return _small_input([start[tensor.name] for tensor in operands if tensor.dtype.kind >= Kind.REAL])

    types = [each.target.dtype for each in statements] + [each.type.element for each in find(program.steps, Cast)]
    return {
        tensor.name: Expected(
            tables[tensor.name],
            tensor.dtype,
            tensor.is_sparse,
            precision_of(types),
            Listing.UNKNOWN if not tensor.is_sparse else Listing.AT_MOST if plain.doubts else Listing.EXACTLY,
            partial(padded_result, tensor.name) if is_padded else None,
            partial(scale, tensor.name),
            regroups=may_regroup(program.steps),
        )
        for tensor in program.results
    }


def _rank(encoding: Encoding) -> int:
    return 1 + max(level.axis.dimension for level in encoding.levels)


def _small_input(tables: Sequence[Table]) -> float:
    """A magnitude that hardly any number in any of the inputs falls below, zeros aside."""
    sizes = [magnitude(table.values.value) for table in tables]
    sizes = [size[(size > 0) & np.isfinite(size)] for size in sizes]
    return min((float(np.quantile(size, 0.01, method="lower")) for size in sizes if size.size), default=1.0)


def _sizes(program: Program, data: Mapping[str, Tensor | Array], sizes: Mapping[str, int]) -> dict[str, int]:
    known = dict(sizes)
    for tensor in program.arguments:
        if tensor.name not in data:
            raise Error(f"the argument {tensor.name} has no value")
        value = data[tensor.name]
        shape = value.shape if isinstance(value, Tensor) else np.shape(value)
        for extent, length in zip(tensor.shape, shape, strict=False):
            if isinstance(extent, Var):
                known.setdefault(extent.name, length)
        if len(shape) != tensor.rank or shape != tuple(scalar.evaluate(extent, known) for extent in tensor.shape):
            raise Error(f"{tensor.name} has shape {shape}, which does not fit its declaration and the other sizes")
    for size in find((*program.steps, *(extent for tensor in program.results for extent in tensor.shape)), Var):
        if size.name not in known:
            raise Error(f"no input gives the size {size.name} a value")
    return known


@dataclass(frozen=True)
class _Outcome:
    """The states before a loop's last round but one, and before and after its last."""

    earlier: State
    before: State
    after: State
    rounds: int
    is_left: bool


@dataclass
class _Left(Exception):
    """A `break`."""

    state: State


@dataclass(frozen=True)
class _Run:
    sizes: Mapping[str, int]
    padding: Sequence[Encoding] | None = None
    """If given, all padding is stored: that of each tensor's own encoding, and that of these."""
    most_rounds: float = np.inf
    doubts: set[Expr] = field(default_factory=set)
    """Collects the expressions whose rounding may decide which entries are stored."""
    noise: np.random.Generator | None = None
    leans: bool = False
    """Whether the noise pushes every value away from zero, as roundings that add up would."""
    path: list[bool] = field(default_factory=list)
    """Collects which way each `if` went."""
    flips: bool = False
    """Whether an `if` that rounding could flip goes the other way."""
    is_in_loop: bool = False

    def _evaluator(self, state: State) -> Evaluator:
        return Evaluator(state, self.sizes, self.doubts)

    def filled(self, tensor: TensorDecl, table: Table) -> Table:
        if self.padding is not None and tensor.is_sparse:
            for encoding in (tensor.encoding, *self.padding):
                table = padded(table, encoding) if _rank(encoding) == tensor.rank else table
        return table

    def _assigned(self, statement: Assign | AssignSlab, state: State) -> Table:
        evaluator, target = self._evaluator(state), statement.target
        table = evaluator.table(statement.value, statement.indices)
        if isinstance(statement, Assign):
            table = assigned(statement, table)
        else:
            old = state[target.name]
            fixed = {dimension: int(evaluator.scalar(at).value) for dimension, at in statement.fixed.items()}
            if self.noise and not all(0 <= at < old.shape[dimension] for dimension, at in fixed.items()):
                return old
            table = assigned_slab(statement, table, old, fixed)
        if statement.drops_zeros or keeps_only_nonzeros(statement.target):
            value, error, _, _ = table.values
            if ((error > 0) & (magnitude(value) <= error)).any():
                self.doubts.add(statement.value)
        return self.filled(statement.target, table)

    def steps(self, steps: Steps, state: State) -> State:
        for step in steps:
            match step:
                case Check(condition, message, values):
                    if not scalar.evaluate(condition, self.sizes):
                        raise error_at(step.span, message.format(*(scalar.evaluate(at, self.sizes) for at in values)))
                case RangeCheck():
                    if not self.noise:
                        check_range(step, self._evaluator(state))
                case Assign(target) | AssignSlab(target):
                    state = state | {target.name: self._disturbed(self._assigned(step, state))}
                case IfElse():
                    state = self._branch(step, state)
                case Break():
                    raise _Left(state)
                case Repeat() | ForLoop():
                    state = self._loop(step, state).after if self.noise else self._bounded_loop(step, state)
                case _:
                    unexpected(step)
        return state

    def _disturbed(self, table: Table) -> Table:
        """In a disturbed run, the values moved by their errors and taken as exact."""
        if not self.noise or table.values.is_exact:
            return table
        value, error, present, _ = table.values
        if value.dtype.kind in "fc":
            direction = np.sign(value) if self.leans else self.noise.uniform(-1, 1, value.shape)
            value = np.where(np.isfinite(error) & (error > 0), value + direction * error, value)
        return table.with_values(Values(value, EXACT, present))

    def _branch(self, branch: IfElse, state: State) -> State:
        holds = self._evaluator(state).scalar(branch.condition)
        is_taken = bool(holds.value) != (self.flips and bool(holds.error))
        self.path.append(is_taken)
        taken, other = (branch.if_true, branch.if_false) if is_taken else (branch.if_false, branch.if_true)
        if holds.error and self.flips:
            self.doubts.add(branch.condition)
        if not holds.error or self.is_in_loop:
            return self.steps(taken, state)
        self.doubts.add(branch.condition)
        after = self.steps(taken, state)
        with suppress(Error):
            return _reaching_all(after, self.steps(other, state))
        return after

    def _test(self, loop: Loop, state: State) -> Values:
        return self._evaluator(state).scalar((isinstance(loop, Repeat) and loop.condition) or scalar.TRUE)

    def _turns(self, loop: Loop, state: State) -> range:
        bounds = (loop.count,) if isinstance(loop, Repeat) else (loop.start, loop.stop, loop.step)
        # Only a disturbed run, which checks nothing, gets here with a step of 0.
        *ends, step = (int(self._evaluator(state).scalar(bound).value) for bound in bounds)
        return range(ends[0], ends[1], step or 1) if ends else range(step)

    def _round(self, loop: Loop, turn: int, state: State) -> tuple[State, bool]:
        """And whether it ended in a `break`."""
        if isinstance(loop, ForLoop):
            state = state | {loop.counter.name: Table.dense((), Values(np.asarray(turn, np.int64)))}
        try:
            return replace(self, is_in_loop=True).steps(loop.body, state), False
        except _Left as left:
            return left.state, True

    def _loop(self, loop: Loop, state: State, most: float = np.inf) -> _Outcome:
        outcome = _Outcome(state, state, state, 0, False)
        for turn in self._turns(loop, state):
            if outcome.is_left or outcome.rounds >= most or not self._test(loop, outcome.after).value:
                break
            after, is_left = self._round(loop, turn, outcome.after)
            outcome = _Outcome(outcome.before, outcome.after, after, outcome.rounds + 1, is_left)
        return outcome

    def _bounded_loop(self, loop: Loop, state: State) -> State:
        outcome = (plain := replace(self, path=[]))._loop(loop, state, self.most_rounds)
        self.path.extend(plain.path)
        targets = {target.name: target.dtype for target in targets_in(loop)}
        if self.most_rounds <= 1 or all(table.values.is_exact for table in outcome.after.values()):
            return outcome.after
        others, agree = [], True
        for seed in range(_DISTURBED_RUNS):
            run = replace(self, noise=np.random.default_rng(seed), leans=seed == 0, path=[], flips=False)
            start = {name: run._disturbed(table) for name, table in state.items()}
            others.append(run._loop(loop, start, most=outcome.rounds * 1.5 + 4))
            agree &= others[-1].rounds == outcome.rounds and run.path == plain.path
        before = _limited(outcome.before, [other.before for other in others], targets, agree)
        after = _limited(outcome.after, [other.after for other in others], targets, agree)
        # Where rounding could flip the last tests, a correct program may run one round fewer or one more.
        turns = self._turns(loop, state)
        neighbours = [before] if outcome.rounds and self._test(loop, before).error else []
        if not outcome.is_left and self._test(loop, after).error and turns[outcome.rounds :]:
            neighbours.append(self._round(loop, turns[outcome.rounds], outcome.after)[0])
        if outcome.rounds and find(loop.body, IfElse) and not self.flips:
            earlier = _limited(outcome.earlier, [other.earlier for other in others], targets, agree)
            for start, left in ((earlier, outcome.rounds - 2), (before, outcome.rounds - 1))[outcome.rounds < 2 :]:
                neighbours += self._otherwise(loop, turns[left : outcome.rounds + 1], start)
        if neighbours or not agree:
            self.doubts.add(scalar.TRUE)
        return reduce(_reaching_all, neighbours, after)

    def _otherwise(self, loop: Loop, turns: range, state: State) -> list[State]:
        """Where these rounds end if each `if` of the first that rounding could flip goes the other way."""
        flipped = replace(self, flips=True, path=[], doubts=set())
        with suppress(Error):
            state, is_left = flipped._round(loop, turns[0], state)
            for turn in turns[1:] if flipped.doubts else ():
                if not is_left and self._test(loop, state).value:
                    state, is_left = replace(flipped, flips=False)._round(loop, turn, state)
            return [state] if flipped.doubts else []
        return []


def _reaching_all(state: State, other: State) -> State:
    changed = (name for name in state.keys() & other.keys() if state[name] is not other[name])
    return state | {name: _reaching(state[name], other[name]) for name in changed}


def _limited(state: State, others: list[State], targets: Mapping[str, DType], rounds_agree: bool) -> State:
    """The state, with the errors that the disturbed runs suggest, unless its own bounds are lower and apply."""
    limited = dict(state)
    for name in targets.keys() & state.keys():
        table, *strayed = aligned([state[name], *(other[name] for other in others if name in other)])
        value, bound = table.values.value, table.values.error
        gaps = [distance(value, other.values.value) for other in strayed]
        stray = np.max([np.zeros(value.shape), *gaps], axis=0)
        if targets[name].kind >= Kind.REAL:
            size = magnitude(value)
            stray = _STRAY_FACTOR * (stray + _shared(stray, size) + rounding(size, targets[name]))
            stray = np.where(np.isfinite(value) | np.any(gaps, axis=0), stray, 0)
        error = np.fmin(bound, stray) if rounds_agree else stray
        limited[name] = table.with_values(table.values._replace(error=error if error.any() else EXACT))
    return limited


def _shared(stray: Array, size: Array) -> Array:
    """What any element may stray: a few runs may by chance leave one alone, but not all of them.

    That is what the elements stray on average, unless all stray in proportion to their sizes.
    """
    moved = np.isfinite(stray) & (stray > 0)
    average = np.sqrt(np.square(stray[moved]).sum() / max(stray.size, 1))
    return np.asarray(np.fmin(average, (stray[moved] / size[moved]).max(initial=0) * size))


def _reaching(table: Table, other: Table) -> Table:
    """The table, with errors that reach to the other's values too."""
    table, other = aligned([table, other])
    error = table.values.error + distance(table.values.value, other.values.value)
    present = np.asarray(table.values.present | other.values.present)
    return table.with_values(table.values._replace(error=error, present=present))
