"""Runs a program's statements in order.

Error bounds that are carried through an iteration such as conjugate gradients soon say nothing, while the true error
stays small. So a `repeat` also runs a few times with each statement's result disturbed by that statement's own bound,
and how far those runs stray limits the bound.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from sparsec.diagnostics import Error, error_at
from sparsec.ir import scalar
from sparsec.ir.encodings import Encoding
from sparsec.ir.node import find, unexpected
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
from sparsec.reference.stored import assigned, given, keeps_only_nonzeros, padded
from sparsec.reference.tables import Table, aligned
from sparsec.reference.values import EXACT, Values, distance, magnitude, rounding
from sparsec.tensor import Array, Tensor

State = dict[str, Table]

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
    early = cache(lambda: [results(_Run(plain.sizes, most_rounds=rounds)) for rounds in (0, 1)])

    def padded_result(name: str) -> Table:
        return with_padding()[name]

    def scale(name: str) -> float:
        if find(program.steps, Repeat):
            return max(typical(state[name].values.value) for state in early())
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
    """The states before and after a loop's last round."""

    before: State
    after: State
    rounds: int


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

    def _evaluator(self, state: State) -> Evaluator:
        return Evaluator(state, self.sizes, self.doubts)

    def filled(self, tensor: TensorDecl, table: Table) -> Table:
        if self.padding is not None and tensor.is_sparse:
            for encoding in (tensor.encoding, *self.padding):
                table = padded(table, encoding) if _rank(encoding) == tensor.rank else table
        return table

    def _assigned(self, statement: Assign, state: State) -> Table:
        table = assigned(statement, self._evaluator(state).table(statement.value, statement.indices))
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
                case Assign(target):
                    state = state | {target.name: self._disturbed(self._assigned(step, state))}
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
        outcome = self._loop(loop, state, self.most_rounds)
        targets = {assign.target.name: assign.target.dtype for assign in find(loop, Assign)}
        if self.most_rounds <= 1 or all(table.values.is_exact for table in outcome.after.values()):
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
        if neighbours or not agree:
            self.doubts.add(loop.count)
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
