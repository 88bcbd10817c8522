"""Writing a producer's value into a statement that reads it, if that keeps the meaning and repeats no costly work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sparsec.ir.node import Node, children, find, substitute, walk
from sparsec.ir.presence import is_read_by_form
from sparsec.ir.program import Program
from sparsec.ir.scalar import Binary, BinaryOp, Const, Expr, unequal
from sparsec.ir.support import leaves, sparse_patterns, support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Stored, Where, ZeroFilled, free_indices
from sparsec.passes.analysis.liveness import uses_of
from sparsec.passes.analysis.presence import absence_matters, zeros_matter
from sparsec.passes.analysis.regions import confining_conditions, is_plain
from sparsec.passes.base import Declined
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.costs import CostModel
from sparsec.passes.sparsify.fused import lane_index, plan_by_lanes
from sparsec.passes.sparsify.keys import Keys
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.twins import twins_agree, twins_in
from sparsec.passes.tensor.estimates import plans_for, total_cost
from sparsec.passes.tensor.mask_merging import with_masks_merged

_MOST_NODES, _MOST_SPARSE_OPERANDS = 600, 8
_MOST_USES = 3
"""At how many different points one statement may compute a value again, as a softmax does."""
_MOST_LANES = 256
"""About as many elements of a row as a scheduler works on at once."""
_SLACK, _GREAT_GAIN = 1.1, 4


@dataclass(frozen=True)
class Consumer:
    """If `by_lanes`, the statement holds reductions that only its lanes' sharing them makes cheap."""

    statement: Assign
    by_lanes: bool = False

    def plans(self, model: CostModel, program: Program) -> list[Plan]:
        lanes = lane_index(self.statement) if self.by_lanes else None
        return [plan_by_lanes(self.statement, lanes)] if lanes else plans_for(self.statement, model, program)


def inlined(producer: Assign, consumer: Consumer, program: Program, names: Names) -> Consumer:
    """The consumer with the producer's value in place of its every use. Raises `Declined`."""
    uses = list(dict.fromkeys(uses_of(consumer.statement, producer.target)))
    _check_form(producer, uses, consumer.statement)
    producer = with_own_indices(producer, consumer.statement, names)
    values = {use: as_named(at_use(producer, use).value) for use in uses}
    whole = substitute(consumer.statement, _as_held(values, producer, consumer.statement))
    if sum(1 for _ in walk(whole)) > _MOST_NODES or len(sparse_patterns(whole)) > _MOST_SPARSE_OPERANDS:
        raise Declined(f"{whole.label} would grow too large")
    statement = with_masks_merged(whole)
    assert isinstance(statement, Assign)
    fused = replace(consumer, statement=statement)
    if not producer.indices and not find(producer, Reduction):
        return fused  # Kernels work out a number before their loops.
    return _if_cheaper(at_use(producer, uses[0]), consumer, fused, CostModel(whole), program)


def _check_form(producer: Assign, uses: Sequence[Access], consumer: Assign) -> None:
    target = producer.target
    if len(uses) > _MOST_USES:
        raise Declined(f"it would be computed {len(uses)} times")
    if not all(use.is_whole for use in uses):
        raise Declined("it is read with subscripts other than plain, distinct indices")
    if target.is_sparse:
        is_listed = any(isinstance(leaf, Access) for leaf in leaves(support(producer.value)))
        if not is_listed or not target.stores_values or any(each.access in uses for each in find(consumer, Stored)):
            raise Declined("storing it is what finds its entries")
        if target.encoding.is_padded or not target.encoding.is_permutation:
            raise Declined("its readers are to use its encoding")
    elif not is_plain(producer.value) and uses_of(confining_conditions(consumer.value), target):
        raise Declined(f"it bounds a loop of {consumer.label}, which would then test every coordinate")


def with_own_indices(producer: Assign, consumer: Assign, names: Names) -> Assign:
    """Rename the indices of the producer's reductions where the consumer has the same names."""
    taken = {index.name for index in find(consumer, Index)}
    bound = dict.fromkeys(index for reduction in find(producer, Reduction) for index in reduction.indices)
    return substitute(producer, {i: Index(names.fresh(i.name), i.extent) for i in bound if i.name in taken})


def at_use(producer: Assign, use: Access) -> Assign:
    return substitute(producer, dict(zip(producer.indices, use.subscripts, strict=True)))


def as_named(value: Expr) -> Expr:
    """Only factors distribute."""
    match value:
        case Reduction():
            return replace(value, is_named=True)
        case Binary(BinaryOp.MUL, left, right):
            return replace(value, left=as_named(left), right=as_named(right))
        case Where(_, body):
            return replace(value, body=as_named(body))
    return value


def _as_held(values: dict[Access, Expr], producer: Assign, consumer: Assign) -> dict[Access, Expr]:
    """The values of the uses, present just where the producer's tensor would be."""
    if producer.target.is_sparse:
        dropped = [use for use in values if producer.drops_zeros and zeros_matter(use, consumer)]
        return values | {use: Where(unequal(values[use], 0), values[use]) for use in dropped}
    whole = substitute(consumer, values)

    def shows(use: Access, value: Expr) -> bool:
        """A literal or an equation is present itself, but can make what is around it absent, as in `A[i, j] > 1`."""
        around = [part for part in find(consumer, Expr) if use in walk(part)] if is_read_by_form(value) else []
        changed = (new for part in around if support(new := substitute(part, values)) != support(part))
        return any(absence_matters(part, whole) for part in (value, *changed))

    return {use: ZeroFilled(value) if shows(use, value) else value for use, value in values.items()}


def _if_cheaper(producer: Assign, consumer: Consumer, fused: Consumer, model: CostModel, program: Program) -> Consumer:
    label, reading = consumer.statement.label, consumer.plans(model, program)
    making = plans_for(producer, model, program)
    repeating = {index for plan in reading for index in _repeating(plan.statement.value, producer, plan.outer, plan)}
    allowed = total_cost(making + reading) * _SLACK
    if repeating and not _is_shared_by_lanes(producer, fused.statement, repeating):
        raise Declined(f"{label} would compute it again for each {min(index.name for index in repeating)}")
    if repeating and find(producer, Reduction):
        if not making[-1].pattern and making[-1].scatters:
            raise Declined(f"{label} would compute its sums again for each lane")
        fused = replace(fused, by_lanes=True)
        allowed += total_cost(making) * (_MOST_USES - 1)  # A row's operands are still in the cache the next time.
    plans = fused.plans(model, program)
    if total_cost(plans) > allowed:
        converts = sum(len(plan.converted) for plan in plans) > sum(len(plan.converted) for plan in making + reading)
        raise Declined(f"in {label} it would {'need an operand converted' if converts else 'take more work'}")
    if total_cost(plans) * _GREAT_GAIN > allowed:
        if len(plans) >= len(making + reading):
            raise Declined(f"{label} would need it in a temporary all the same")
        if _needs_own_schedule(producer, consumer.statement):
            raise Declined(f"inside {label}, its reduction could not be scheduled on its own terms")
    if (fused.by_lanes or find(producer, Reduction)) and not _has_one_value(consumer, fused, plans):
        raise Declined(f"{label} would compute a sum twice, perhaps in different orders")
    return fused


def _has_one_value(consumer: Consumer, fused: Consumer, plans: Sequence[Plan]) -> bool:
    if fused.by_lanes and (lanes := lane_index(fused.statement)):
        return twins_agree(fused.statement, lanes)
    as_written = twins_in([consumer.statement])
    return twins_in([fused.statement]) | twins_in([plan.statement for plan in plans]) <= as_written


def _repeating(node: Node, producer: Assign, loops: tuple[Index, ...], plan: Plan) -> Iterator[Index]:
    """The loops that would compute the producer's elements again, though each is computed as early as it can be."""
    is_use = isinstance(node, Access) and node.tensor == producer.target
    if is_use or (isinstance(node, Reduction) and node is not plan.scatters):
        needed = free_indices(node)
        loops = loops[: max((place + 1 for place, index in enumerate(loops) if index in needed), default=0)]
        if isinstance(node, Reduction):
            loops += tuple(sorted(node.indices, key=plan.order.index))
        else:
            placed = keys.places if (keys := Keys.of(plan)) else {}  # Each has one value, and so repeats nothing.
            yield from (index for index in loops if index not in needed and index not in placed)
    for child in children(node):
        yield from _repeating(child, producer, loops, plan)


def _is_shared_by_lanes(producer: Assign, consumer: Assign, repeating: set[Index]) -> bool:
    """Whether each entry of a sparse producer would be computed once for all the lanes that work on a row."""
    lanes = lane_index(consumer)
    if not lanes or repeating != {lanes} or not producer.target.is_sparse:
        return False
    return not isinstance(lanes.extent, Const) or lanes.extent.value.real <= _MOST_LANES


def _needs_own_schedule(producer: Assign, consumer: Assign) -> bool:
    """Schedulers tile, balance and split a statement's main reduction, and a statement has only one."""
    if producer.target.is_sparse or not find(producer, Reduction):
        return False
    is_per_row = producer.target.rank == 1 and set(producer.indices) <= set(consumer.indices)
    return bool(find(consumer, Reduction)) and not is_per_row
