"""Reads a sum as a matrix product, whatever the names of its indices and the order, signs and brackets of its factors.

What a pass can do with the product is for that pass's `admission` to say.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sparsec.ir.monoids import Monoid
from sparsec.ir.naming import spelled
from sparsec.ir.node import find, substitute
from sparsec.ir.notation import format_expr
from sparsec.ir.presence import is_always_present
from sparsec.ir.scalar import TRUE, ZERO, Expr, all_of, conjuncts_of, constant, select
from sparsec.ir.support import is_pattern, sparse_patterns, support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Where, free_indices
from sparsec.ir.types import DType
from sparsec.passes.analysis.factors import factorised, multiplied
from sparsec.passes.analysis.masks import masks_of
from sparsec.passes.base import Declined

_SUMMED_TYPES = (DType.F32, DType.F64, DType.I32, DType.I64)


@dataclass(frozen=True)
class Contraction:
    """`number * sum(depth: left * right)`, where `left` has the index `row` and `right` lacks it.

    `reduction` is that product times `scales`, summed over its other indices where `condition` holds.
    """

    reduction: Reduction
    left: Expr
    right: Expr
    row: Index
    depth: Index
    number: float
    scales: tuple[Expr, ...]
    condition: Expr
    walked: Access | None
    """The sparse operand in `left` whose entries give the terms."""
    mask: Access | None
    """If none is walked: a sparse matrix over the row and the column, outside which the product does not matter."""

    @property
    def columns(self) -> tuple[Index, ...]:
        return tuple(index for index in free_indices(self.right) if index != self.depth)

    @property
    def remaining(self) -> tuple[Index, ...]:
        return tuple(index for index in self.reduction.indices if index != self.depth)

    @property
    def transposed(self) -> Contraction:
        """Of two matrices."""
        return replace(self, left=self.right, right=self.left, row=self.columns[0])

    def within_sum(self, product: Expr) -> Expr:
        """`reduction`, given a value for the product, if `depth` takes any values."""
        body = multiplied((product, *self.scales))
        if self.remaining:
            return Reduction(Monoid.SUM, self.remaining, body, self.condition)
        if self.condition == TRUE or is_always_present(self.reduction):
            return select(self.condition, body, 0)
        return Where(self.condition, body)


def contractions(reduction: Reduction, masks: Sequence[Access] = ()) -> Iterator[Contraction | Declined]:
    """The product along each summed index, or why there is none. Outside any of `masks`, the sum does not matter."""
    for depth in reduction.indices:
        try:
            yield _along(depth, reduction, masks)
        except Declined as reason:
            yield reason


def sole_contraction(statement: Assign, masks: Sequence[Access] = (), *, or_complex: bool = False) -> Contraction:
    """The product in a statement whose other parts are its epilogue, if it sums in a type that tiles are summed in."""
    reductions = set(find(statement.value, Reduction))
    if len(reductions) != 1:
        raise Declined(f"it is no matrix product: it has {len(reductions) or 'no'} reductions")
    (reduction,) = reductions
    found = _along(reduction.indices[0], reduction, masks)
    if reduction.type not in _SUMMED_TYPES and not (or_complex and reduction.type in (DType.C64, DType.C128)):
        raise Declined(f"it sums in {reduction.type}")
    return found


def require_dense_epilogue(statement: Assign, found: Contraction) -> None:
    if statement.target.is_sparse or not statement.target.encoding.is_permutation:
        raise Declined("its result is not plainly dense")
    if sparse := sparse_patterns(substitute(statement.value, {found.reduction: ZERO})):
        raise Declined(f"it reads the sparse {sparse[0].tensor.name} outside the product")


def masks_within(reduction: Reduction) -> tuple[Access, ...]:
    """The sparse patterns outside which a sum has no term."""
    return *masks_of(reduction.body), *masks_of(reduction.condition, is_condition=True)


def _along(depth: Index, reduction: Reduction, masks: Sequence[Access]) -> Contraction:
    """What lacks `depth` leaves the sum. Of the others, those with the row's index are `left`, and the rest `right`."""
    if reduction.monoid is not Monoid.SUM:
        raise Declined(f"it is no matrix product: it reduces with {reduction.monoid.value}")
    number, factors = factorised(reduction.body)
    summed, scales = _by_index(factors, depth)
    inner, outer = _by_index(conjuncts_of(reduction.condition), depth)
    masks = (*masks, *masks_within(reduction))
    walked = _walked([each for each in masks if depth in free_indices(each)])
    if not walked and (sparse := sparse_patterns(summed)):
        raise Declined(f"the terms of the sum over {spelled(depth.name)} are not multiples of {sparse[0].tensor.name}")
    others = list({index: None for factor in summed for index in free_indices(factor) if index != depth})
    sampling = (each for each in masks if _is_matrix(each) and set(each.subscripts) == set(others))
    mask = None if walked else next(sampling, None)
    leader = walked or mask
    rows = (index for index in (free_indices(leader) if leader else others) if _by_index(summed, index)[1])
    if (row := next(rows, None)) is None:
        along = spelled(depth.name)
        if leader:
            raise Declined(f"{leader.tensor.name} is not multiplied by a vector or a matrix along {along}")
        raise Declined(f"it is no matrix product: no factor along {along} has an index that another lacks")
    with_row, without = _by_index(summed, row)
    left = multiplied(with_row or [constant(1, reduction.type)])
    for condition in inner:
        repeats_pattern = is_pattern(condition) and support(condition) in masks_of(left)
        left = left if repeats_pattern else Where(condition, left)
    return Contraction(reduction, left, multiplied(without), row, depth, number, scales, all_of(outer), walked, mask)


def _by_index(parts: Sequence[Expr], index: Index) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """Those that have the index, and those that lack it."""
    having = tuple(part for part in parts if index in free_indices(part))
    return having, tuple(part for part in parts if index not in free_indices(part))


def _is_matrix(pattern: Access) -> bool:
    return pattern.tensor.rank == 2 and pattern.is_whole


def _walked(patterns: Sequence[Access]) -> Access | None:
    """A matrix, if there is one."""
    found = max(patterns, key=_is_matrix, default=None)
    if found and not found.is_whole:
        raise Declined(f"{format_expr(found)} is not the whole {'matrix' if found.tensor.rank == 2 else 'tensor'}")
    return found
