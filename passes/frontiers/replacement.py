"""From a repeat to the steps that replace it."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.encodings import dense
from sparsec.ir.node import find
from sparsec.ir.program import Program
from sparsec.ir.scalar import (
    ONE,
    TRUE,
    Const,
    constant,
)
from sparsec.ir.steps import Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import REPEAT_LABEL, Access, Assign, Index, Repeat, exhaustion_warning
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.layouts import dense_extents
from sparsec.passes.analysis.liveness import Live, live_before, live_between_rounds
from sparsec.passes.base import Declined, Remarks
from sparsec.passes.builder import Names
from sparsec.passes.frontiers.activity import activity_of
from sparsec.passes.frontiers.elements import State
from sparsec.passes.frontiers.head_start import HeadStart
from sparsec.passes.frontiers.orientations import Orientation
from sparsec.passes.frontiers.pushing import LIST_TYPE, Pushing
from sparsec.passes.frontiers.rounds import round_of
from sparsec.passes.frontiers.sparse_vectors import DenseTwin, reading_twins
from sparsec.passes.frontiers.switching import Switching
from sparsec.passes.sparsify.complexity import cost_of
from sparsec.passes.step_builder import StepBuilder


def with_frontier(
    repeat: Repeat, live: Live, program: Program, names: Names, remarks: Remarks, limit: int | None
) -> Steps:
    """The steps that replace the repeat, after which the tensors in `live` are needed."""
    statements = [step for step in repeat.body if isinstance(step, Assign)]
    if len(statements) < len(repeat.body):
        raise Declined("it holds more than assignments")
    vectors = [statement for statement in statements if statement.indices]
    if not vectors:
        raise Declined("it assigns no vector")
    point = tuple(Index(names.fresh(index.name), index.extent) for index in vectors[0].indices)
    holds = Access(TensorDecl(names.fresh(REPEAT_LABEL), DType.BOOL, (), dense(0)), ())
    test = Assign(holds.tensor, (), repeat.condition or TRUE, REPEAT_LABEL)
    twins = _twins([*statements, test], point, names)
    body = [
        reading_twins(each, twins)
        for step in (*statements, test)
        for each in (twins[step.target].assigned(step, names) if step.target in twins else [step])
    ]
    carried = live_between_rounds(repeat, live)
    needed = live | {holds.tensor.name}
    needed |= {part.name for twin in twins.values() if twin.tensor.name in live for part in twin.parts}
    needed = live_between_rounds(Repeat(ONE, None, tuple(body)), needed)
    body = [each for n, each in enumerate(body) if each.target.name in live_before(body[n + 1 :], needed)]
    round_ = round_of(body, point, {each.target for each in body if each.target.name in needed}, names)
    activity = activity_of(round_, names)

    steps = StepBuilder(names, vectors[-1].label)
    if isinstance(repeat.count, Const) and repeat.count.value and repeat.condition is None:
        # What a round that is sure to run assigns needs no earlier value, and may have none. The state must have one.
        unread = carried - live_before(statements, carried)
        first = {each.target: each for each in statements if each.target.name in unread}
        steps.add(*(replace(each, value=constant(0, target.dtype)) for target, each in first.items()))
    steps.add(
        *(each for twin in twins.values() if twin.tensor.name in carried for each in twin.filled(point, steps.label))
    )
    steps.add(*round_.invariants, test)
    pushing = _pushing(State.of(activity, holds, names), names)
    warning = None if repeat.condition is None else exhaustion_warning(repeat)
    head_start = HeadStart.of(pushing.state) if names.target.subgroup == 1 else None
    Switching(steps, pushing, repeat.count, limit, {*program.arguments, *program.constants}, head_start).write(warning)
    written = {statement.target for statement in statements}
    steps.add(
        *(twin.emptied(point, steps.label) for each, twin in twins.items() if each in written and each.name in live)
    )
    for statement in vectors:
        remarks.costs[statement.label] = f"what changes while that is little, and else {cost_of(statement)}"
    for flow in activity.flows:
        remarks.applied(flow.product.label, f"while the frontier is small, it pushes {flow.push.value}")
    if head_start:
        remarks.applied(REPEAT_LABEL, f"with rounds to spare, it sweeps {head_start.labels.tensor.name} in place first")
    updated = ", ".join(dict.fromkeys(statement.target.name for statement in vectors))
    remarks.applied(REPEAT_LABEL, f"a round with a small frontier computes {updated} only there, in place")
    return steps.steps


def _twins(statements: list[Assign], point: tuple[Index, ...], names: Names) -> dict[TensorDecl, DenseTwin]:
    """For the sparse tensors that are assigned, or read element by element."""
    shape, accesses = tuple(index.extent for index in point), find(tuple(statements), Access)
    tensors = dict.fromkeys([*(each.target for each in statements), *(each.tensor for each in accesses)])
    written = {statement.target for statement in statements}
    sparse = [
        each for each in tensors if each.is_sparse and each.shape == shape and (each in written or len(shape) == 1)
    ]
    is_affordable = any(each.shape == shape and not each.is_sparse for each in tensors)
    if not is_affordable and (len(shape) > 1 or shape[0] not in dense_extents(tensors)):
        raise Declined("a dense vector might take more memory than all its tensors")
    if padded := [each.name for each in sparse if each.encoding.is_padded]:
        raise Declined(f"{padded[0]} has padding")
    return {tensor: DenseTwin.of(tensor, names) for tensor in sparse}


def _pushing(state: State, names: Names) -> Pushing:
    pushed, pulled = (Orientation.of(state.activity, names, by_senders) for by_senders in (True, False))
    frontier, counters = names.buffer("frontier", LIST_TYPE), names.buffer("counters", INDEX)
    if names.target.subgroup == 1:
        from sparsec.passes.frontiers.cpu_rounds import CpuRounds
        from sparsec.passes.frontiers.single_pass import SinglePassRounds, relapse_of

        if (relapse := relapse_of(state.activity)) is not None:
            flags = state.activity.round.new_vector(names, "listening", DType.U8)
            return SinglePassRounds(replace(state, listening=flags), pushed, pulled, frontier, counters, relapse, flags)
        return CpuRounds(state, pushed, pulled, frontier, counters)
    from sparsec.passes.frontiers.gpu_rounds import GpuRounds

    senders, offsets = names.buffer("senders", LIST_TYPE), names.buffer("offsets", LIST_TYPE)
    return GpuRounds(state, pushed, pulled, frontier, counters, senders, offsets)
