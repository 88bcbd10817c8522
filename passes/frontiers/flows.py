"""How each product of a round follows from the frontier alone: what is pushed, by which elements, and along what."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import find
from sparsec.ir.scalar import (
    FALSE,
    TRUE,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Select,
    all_of,
    any_of,
    cast,
    conjuncts_of,
    constant,
)
from sparsec.ir.support import AllOf, AnyOf, Support, counts_zeros, sparse_patterns, visited_support
from sparsec.ir.tensor import Access, Index, Where, ZeroFilled, free_indices
from sparsec.ir.types import DType, Kind
from sparsec.passes.analysis.factors import is_finite
from sparsec.passes.base import Declined
from sparsec.passes.builder import Names
from sparsec.passes.frontiers.formulas import dependence, differs, elements_in, folding, graph_of, parts_of
from sparsec.passes.frontiers.rounds import Product, Round, formula_of


class Push(Enum):
    """What the frontier sends along its entries."""

    TERMS = "its terms"
    """The product starts each round at its identity, since only the frontier has other terms."""
    DIFFERENCES = "the differences of its terms"
    """The product is kept from round to round. It is a sum of integers."""
    CHANGES = "the terms that changed"
    """The product is kept. A term that improves is taken in, and any other has its element pulled again."""


@dataclass(frozen=True)
class Flow:
    """A product, and how it is pushed. The `matrices` have an entry for each of its terms that can matter.

    `axis` is the dimension along which the sender's point differs from the receiver's. `sends` is a formula at the
    sender. A kept product remembers in its operands what they were when it last took them in. It `is_stale`
    at an element whose own operands have changed since, and is pulled again there.
    """

    product: Product
    push: Push
    matrices: tuple[Access, ...]
    axis: int
    sends: Expr
    is_stale: Expr = FALSE

    @property
    def is_kept(self) -> bool:
        return self.push is not Push.TERMS

    @property
    def identity(self) -> Const:
        return self.product.reduction.monoid.identity(self.product.result.type)


def flow_of(round_: Round, product: Product, watched: set[Access], names: Names) -> Flow:
    reduction, sender = product.reduction, product.sender
    if reduction.monoid is Monoid.BEST:
        raise Declined(f"{product.label} asks for the place of an extreme")
    matrices = _covering(visited_support(reduction), sender, round_.point)
    receivers = {index for matrix in matrices for index in matrix.subscripts} - {sender}
    if len(receivers) != 1:
        raise Declined(f"no sparse matrix confines the product in {product.label}")
    axis = round_.point.index(receivers.pop())
    at_sender = (*round_.point[:axis], sender, *round_.point[axis + 1 :])
    read = [access for access in find(reduction, Access) if access.tensor in product.operands]
    if sender.extent != round_.shape[axis] or {each.subscripts for each in read} - {(), round_.point, at_sender}:
        raise Declined(f"the product in {product.label} does not read its operands at the neighbours")

    def guard(assume_finite: bool) -> Expr:
        tests = conjuncts_of(reduction.condition) + [reduction.body] * reduction.monoid.ignores_zeros
        needed = (each for test in tests for each in _needed_nonzero(test, set(at_sender), assume_finite))
        changing = [each for each in needed if not set(read).isdisjoint(find(each, Access))]
        return formula_of(all_of(changing), round_, product.operands, {sender: round_.point[axis]}, names)

    def has_changed(subscripts: tuple[Index, ...]) -> Expr:
        tensors = dict.fromkeys(each.tensor for each in read if each.subscripts == subscripts)
        return any_of(differs(product.operands[tensor], round_.element_of(tensor)) for tensor in tensors)

    scalars = elements_in(*(formula for tensor, formula in product.operands.items() if not tensor.rank))
    can_be_kept = scalars.isdisjoint(round_.scalars.keys() - watched)
    sends = TRUE if counts_zeros(reduction) else guard(assume_finite=False)
    is_real_sum = reduction.monoid is Monoid.SUM and reduction.type.element.kind is Kind.REAL
    is_exact_sum = reduction.monoid.ignores_zeros and not is_real_sum
    if is_real_sum and not _is_only_compared(round_, product.result):
        # Such a sum is part of a numerical iteration, unless a condition on senders or on receivers makes it a search.
        is_search = _is_masked(round_) and not _lingers(round_, guard(assume_finite=True))
        if not is_search and (sends == TRUE or reduction.condition == TRUE):
            raise Declined(f"no condition confines the real sum in {product.label}")
        is_better_kept = False
    else:
        is_better_kept = can_be_kept and (_lingers(round_, sends) or (is_exact_sum and not _is_masked(round_)))
    if sends != TRUE and not is_better_kept:
        return Flow(product, Push.TERMS, matrices, axis, sends)
    if not can_be_kept:
        raise Declined(f"any term of the product in {product.label} may change in any round")
    push = Push.DIFFERENCES if is_exact_sum else Push.CHANGES
    return Flow(product, push, matrices, axis, has_changed(at_sender), has_changed(round_.point))


def listening(round_: Round) -> Expr:
    results = {product.result: constant(0, product.result.type) for product in round_.products}
    depends, given_any = dependence(results), folding(results)
    return given_any(any_of(dict.fromkeys(given_any(depends(formula)) for formula in round_.outputs)))


def _is_only_compared(round_: Round, result: Access) -> bool:
    """Whether a number is only tested, as a degree is. Small changes in it then go no further."""
    carriers: set[Expr] = {result}
    for part in graph_of(round_.outputs):
        if part.type is not DType.BOOL and not carriers.isdisjoint(parts_of(part)):
            carriers.add(part)
    return carriers.isdisjoint(round_.outputs)


def _covering(region: Support, sender: Index, point: tuple[Index, ...]) -> tuple[Access, ...]:
    """Matrices of which one has an entry wherever the region holds; none if there are no such."""
    match region:
        case Access(_, (first, second)) if any({first, second} == {sender, index} for index in point):
            return (region,) if region.is_whole else ()
        case AllOf(parts):
            return min(filter(None, (_covering(part, sender, point) for part in parts)), key=len, default=())
        case AnyOf(parts) if all(covers := [_covering(part, sender, point) for part in parts]):
            return tuple(dict.fromkeys(matrix for cover in covers for matrix in cover))
    return ()


def _needed_nonzero(expr: Expr, known: set[Index], assume_finite: bool) -> list[Expr]:
    """Conditions on the `known` indices alone, without which `expr` is zero."""
    if known.issuperset(free_indices(expr)) and not sparse_patterns(expr):
        return [cast(expr, DType.BOOL)]
    operands: list[Expr] = []
    match expr:
        case Where(condition, body) | Select(condition, body, Const(0)):
            operands = [condition, body]
        case Cast(operand) | ZeroFilled(operand) | Binary(BinaryOp.NE | BinaryOp.GT, operand, Const(0)):
            operands = [operand]
        case Binary(BinaryOp.AND | BinaryOp.MUL, left, right):
            for one, other in (left, right), (right, left):
                operands += [one] if assume_finite or is_finite(other) else _presence_conditions(one)
    return [each for operand in operands for each in _needed_nonzero(operand, known, assume_finite)]


def _presence_conditions(factor: Expr) -> list[Expr]:
    """An absent factor silences a NaN beside it, which a zero does not."""
    match factor:
        case Where(condition, _):
            return [condition]
        case Cast(operand):
            return _presence_conditions(operand)
    return []


def _lingers(round_: Round, sends: Expr) -> bool:
    """Whether having sent bears on sending again, as being visited does. Only speed depends on the answer."""
    following = folding(round_.vectors)(sends)
    return following == TRUE or not elements_in(following).isdisjoint(elements_in(sends) & round_.vectors.keys())


def _is_masked(round_: Round) -> bool:
    """Whether its state can make an element ignore the products, so that a frontier cannot return to it."""
    return not elements_in(listening(round_)).isdisjoint(round_.vectors)


def with_counts(round_: Round, old: list[Flow]) -> tuple[Round, list[Flow]]:
    new = [_as_count(round_, flow) for flow in old]
    pairs = [(before.product.result, after.product.result) for before, after in zip(old, new, strict=True)]
    renewed = folding({before: cast(after, DType.BOOL) for before, after in pairs if before != after})
    for place, flow in enumerate(new):
        operands = {tensor: renewed(formula) for tensor, formula in flow.product.operands.items()}
        product = replace(flow.product, operands=operands)
        new[place] = replace(flow, product=product, sends=renewed(flow.sends), is_stale=renewed(flow.is_stale))
    counting = replace(
        round_,
        vectors={element: renewed(formula) for element, formula in round_.vectors.items()},
        products=[flow.product for flow in new],
        totals=[replace(total, term=renewed(total.term)) for total in round_.totals],
    )
    return counting, new


def _as_count(round_: Round, flow: Flow) -> Flow:
    """A kept `any` counts its true terms, so that one can be taken back."""
    product = flow.product
    if flow.push is not Push.DIFFERENCES or product.reduction.monoid is not Monoid.ANY:
        return flow
    is_narrow = all(matrix.tensor.encoding.position_width <= 32 for matrix in flow.matrices)
    dtype = DType.I32 if is_narrow and len(flow.matrices) == 1 else DType.I64
    reduction = replace(product.reduction, monoid=Monoid.SUM, body=constant(1, dtype))
    result = round_.element_of(replace(product.result.tensor, dtype=dtype))
    return replace(flow, product=replace(product, result=result, reduction=reduction))
