"""Runs a program's statements in order.

Error bounds that are carried through an iteration such as conjugate gradients soon say nothing, while the true error
stays small. So a `repeat` also runs a few times with each statement's result disturbed by that statement's own bound,
and how far those runs stray limits the bound.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from sparsec.diagnostics import Error, error_at
from sparsec.ir import scalar
from sparsec.ir.node import find, unexpected
from sparsec.ir.program import Program
from sparsec.ir.scalar import Var
from sparsec.ir.steps import Check, Steps
from sparsec.ir.tensor import Assign, Index, Repeat
from sparsec.ir.types import DType, Kind
from sparsec.reference.comparison import Expected, aligned
from sparsec.reference.expressions import Evaluator
from sparsec.reference.storage import assigned, given
from sparsec.reference.tables import Table
from sparsec.reference.values import EXACT, Values, distance, magnitude, rounding
from sparsec.tensor import Array, Tensor

State = dict[str, Table]

_DISTURBED_RUNS = 3
_STRAY_FACTOR = 8


def evaluate(
    program: Program, inputs: Mapping[str, Tensor | Array], sizes: Mapping[str, int] | None = None
) -> dict[str, Expected]:
    """The results of a program as the front end gives it. `sizes` need hold only those that no input gives."""
    data = {tensor.name: value for tensor, value in program.constants.items()} | dict(inputs)
    known = _sizes(program, data, sizes or {})

    @cache
    def run(stores_zeros: bool) -> State:
        with np.errstate(all="ignore"):
            operands = (*program.arguments, *program.constants)
            state = {tensor.name: given(tensor, data[tensor.name], stores_zeros) for tensor in operands}
            state = _Run(known, stores_zeros).steps(program.steps, state)
            return {tensor.name: state[tensor.name] for tensor in program.results}

    def with_stored_zeros(name: str) -> Table:
        return run(True)[name]

    return {
        tensor.name: Expected(
            run(False)[tensor.name], tensor.dtype, tensor.is_sparse, partial(with_stored_zeros, tensor.name)
        )
        for tensor in program.results
    }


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
    """The states before and after a loop's last round."""

    before: State
    after: State
    rounds: int


@dataclass(frozen=True)
class _Run:
    sizes: Mapping[str, int]
    stores_zeros: bool
    noise: np.random.Generator | None = None
    leans: bool = False
    """Whether the noise pushes every value away from zero, as roundings that add up would."""

    def _evaluator(self, state: State) -> Evaluator:
        return Evaluator(state, self.sizes, self.stores_zeros)

    def steps(self, steps: Steps, state: State) -> State:
        for step in steps:
            match step:
                case Check(condition, message, values):
                    if not scalar.evaluate(condition, self.sizes):
                        raise error_at(step.span, message.format(*(scalar.evaluate(at, self.sizes) for at in values)))
                case Assign(target, indices, value):
                    evaluator = Evaluator(state, self.sizes, self.stores_zeros, tuple(find(step, Index)))
                    table = assigned(target, evaluator.table(value, indices), self.stores_zeros)
                    state = state | {target.name: self._disturbed(table)}
                case Repeat():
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

    def _test(self, loop: Repeat, state: State) -> Values:
        return self._evaluator(state).scalar(loop.condition or scalar.TRUE)

    def _loop(self, loop: Repeat, state: State, most: float = np.inf) -> _Outcome:
        outcome, count = _Outcome(state, state, 0), min(int(self._evaluator(state).scalar(loop.count).value), most)
        while outcome.rounds < count and self._test(loop, outcome.after).value:
            outcome = _Outcome(outcome.after, self.steps(loop.body, outcome.after), outcome.rounds + 1)
        return outcome

    def _bounded_loop(self, loop: Repeat, state: State) -> State:
        outcome = self._loop(loop, state)
        targets = {assign.target.name: assign.target.dtype for assign in find(loop, Assign)}
        if all(table.values.is_exact for table in outcome.after.values()):
            return outcome.after
        others = []
        for seed in range(_DISTURBED_RUNS):
            run = replace(self, noise=np.random.default_rng(seed), leans=seed == 0)
            start = {name: run._disturbed(table) for name, table in state.items()}
            others.append(run._loop(loop, start, most=outcome.rounds * 1.5 + 4))
        agree = all(other.rounds == outcome.rounds for other in others)
        before = _limited(outcome.before, [other.before for other in others], targets, agree)
        after = _limited(outcome.after, [other.after for other in others], targets, agree)
        # Where rounding could flip the last tests, a correct program may run one round fewer or one more.
        neighbours = [before] if outcome.rounds and self._test(loop, before).error else []
        if self._test(loop, after).error and outcome.rounds < self._evaluator(state).scalar(loop.count).value:
            neighbours.append(self.steps(loop.body, outcome.after))
        for neighbour in neighbours:
            after |= {
                name: _reaching(after[name], neighbour[name]) for name in targets if name in after and name in neighbour
            }
        return after


def _limited(state: State, others: list[State], targets: Mapping[str, DType], rounds_agree: bool) -> State:
    """The state, with the errors that the disturbed runs suggest, unless its own bounds are lower and apply."""
    limited = dict(state)
    for name in targets.keys() & state.keys():
        table, *strayed = aligned([state[name], *(other[name] for other in others if name in other)])
        value, bound = table.values.value, table.values.error
        gaps = [distance(value, other.values.value) for other in strayed]
        stray = np.max([np.zeros(value.shape), *gaps], axis=0)
        if targets[name].kind >= Kind.REAL:
            # A few runs may by chance leave one element alone, but not all of them.
            finite = stray[np.isfinite(stray)]
            typical = np.sqrt(np.square(finite).sum() / max(finite.size, 1))
            stray = _STRAY_FACTOR * (stray + typical + rounding(magnitude(value), targets[name]))
            stray = np.where(np.isfinite(value) | np.any(gaps, axis=0), stray, 0)
        error = np.fmin(bound, stray) if rounds_agree else stray
        limited[name] = table.with_values(table.values._replace(error=error if error.any() else EXACT))
    return limited


def _reaching(table: Table, other: Table) -> Table:
    """The table, with errors that reach to the other's values too."""
    table, other = aligned([table, other])
    error = table.values.error + distance(table.values.value, other.values.value)
    return table.with_values(table.values._replace(error=error))
