"""The kernels that visit every element: a round that pulls, and the search for the first frontier."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from sparsec.ir.loop import Accumulate, Accumulator, Bitcast, Iterations, Store
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import find
from sparsec.ir.scalar import FALSE, ONE, TRUE, ZERO, Binary, Expr, Unary, cast
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import Access, Assign, Where
from sparsec.ir.types import INDEX
from sparsec.passes.analysis.liveness import reading_instead
from sparsec.passes.analysis.presence import silences
from sparsec.passes.frontiers.activity import Activity
from sparsec.passes.frontiers.elements import (
    WORK_OF_ELEMENT,
    Element,
    State,
    Visit,
    allocate,
    loaded_scalars,
    renewed,
    report,
)
from sparsec.passes.frontiers.flows import Flow
from sparsec.passes.frontiers.formulas import graph_of, tree_size
from sparsec.passes.frontiers.orientations import Orientation
from sparsec.passes.frontiers.rounds import Round
from sparsec.passes.step_builder import StepBuilder

REPORT, LISTENERS = ZERO, ONE
"""Places in the buffer through which kernels answer."""
_LARGEST_MASK = 64


def survey(steps: StepBuilder, state: State, answers: Buffer) -> None:
    """Copy the state into memory that the rounds may change, and mark the frontier. No product may be kept."""
    round_ = state.activity.round
    sources = renewed(steps, [*round_.vectors, *round_.scalars])
    allocate(steps, state.bookkeeping)
    visit = Visit.of(state, steps.names, is_of_all=True, with_totals=False)
    count = Accumulator(steps.names.var("restless"), Monoid.SUM)
    with steps.kernel("find_frontier") as code:
        scalars = loaded_scalars(code, state.activity, sources)
        with code.reduce(count, *visit.sums.values()), _each_element(scalars, round_, Iterations.REDUCTION) as element:
            for vector in round_.vectors:
                element.store(vector, element[vector])
            code.add(Accumulate(count, cast(visit.settle(element), INDEX)))
        for scalar in round_.scalars:
            scalars.store(scalar, scalars[scalar])
        for total, accumulator in visit.sums.items():
            scalars.store(total, accumulator.var)
        code.add(Store(answers, REPORT, report(scalars[state.holds], FALSE, count.var * WORK_OF_ELEMENT)))


def pull_by_statements(steps: StepBuilder, activity: Activity, pulled: Orientation) -> None:
    """The products as ordinary statements, which get any schedule that those do."""
    for phase in activity.phases:
        stand_ins = _operands(steps, activity.round, phase)
        steps.add(*(_pull(activity, flow, stand_ins, pulled) for flow in phase))


def advance_all(steps: StepBuilder, state: State, answers: Buffer) -> None:
    """The rest of a round whose products have been pulled."""
    activity, round_ = state.activity, state.activity.round
    sources = renewed(steps, [*round_.vectors, *round_.scalars])
    allocate(steps, [*state.bookkeeping, *activity.kept_operands])
    visit = Visit.of(state, steps.names, is_of_all=True)
    count, listeners = (Accumulator(steps.names.var(hint), Monoid.SUM) for hint in ("restless", "listeners"))
    with steps.kernel(steps.label) as code:
        scalars = loaded_scalars(code, activity, sources)
        with (
            code.reduce(count, listeners, *visit.sums.values()),
            _each_element(scalars, round_, Iterations.REDUCTION) as element,
        ):
            code.add(Accumulate(listeners, cast(element[activity.listens], INDEX)))
            code.add(Accumulate(count, cast(visit.settle(visit.advance(element)), INDEX)))
        holds, upsets = visit.finish(scalars, {each: total.var for each, total in visit.sums.items()})
        code.add(Store(answers, REPORT, report(holds, upsets, count.var * WORK_OF_ELEMENT)))
        code.add(Store(answers, LISTENERS, listeners.var))


def _operands(steps: StepBuilder, round_: Round, flows: Sequence[Flow]) -> dict[TensorDecl, TensorDecl]:
    """Compute the operands, but for those that are some tensor as it stands. Returns such tensors."""
    formulas = {tensor: formula for flow in flows for tensor, formula in flow.product.operands.items()}
    stand_ins = {
        tensor: formula.tensor
        for tensor, formula in formulas.items()
        if isinstance(formula, Access)
        and formula == round_.element_of(formula.tensor)
        and formula.tensor.shape == tensor.shape
    }
    for has_indices in True, False:
        tensors = [tensor for tensor in formulas if tensor not in stand_ins and bool(tensor.rank) == has_indices]
        if not tensors:
            continue
        allocate(steps, list(map(round_.element_of, tensors)))
        with steps.kernel(tensors[0].name) as code, ExitStack() as loops:
            element = Element(code, {})
            if has_indices:
                element = loops.enter_context(_each_element(element, round_, Iterations.PARALLEL))
            for tensor in tensors:
                element.store(round_.element_of(tensor), element[formulas[tensor]])
    return stand_ins


def _pull(activity: Activity, flow: Flow, stand_ins: Mapping[TensorDecl, TensorDecl], pulled: Orientation) -> Assign:
    product = flow.product
    value = cast(reading_instead(pulled.reading_copies(flow), stand_ins), product.result.type)
    if not flow.is_kept and activity.listens != TRUE and _reads_as_statement(activity.listens):
        value = Where(activity.listens, value)
    return Assign(product.result.tensor, activity.round.point, value, product.label)


def _reads_as_statement(formula: Expr) -> bool:
    """Whether it means the same in index notation, where an absent factor may silence a product."""
    operations = (part for part in graph_of([formula]) if isinstance(part, Unary | Binary))
    return tree_size(formula) <= _LARGEST_MASK and not any(map(silences, operations)) and not find(formula, Bitcast)


@contextmanager
def _each_element(scalars: Element, round_: Round, iterations: Iterations) -> Iterator[Element]:
    with ExitStack() as loops:
        loop = scalars.code.loop
        point = {
            each: loops.enter_context(loop(each.name, each.extent, iterations, each.name)) for each in round_.point
        }
        yield Element(scalars.code, point, dict(scalars.known), scalars.sources)
