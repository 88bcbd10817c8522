"""Whether tiles can compute a statement's product, and which of its indices they span."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from sparsec.ir.encodings import BlockOf, Whole, WithinBlock
from sparsec.ir.formats import Compressed, Dense, Structured
from sparsec.ir.naming import spelled
from sparsec.ir.notation import format_expr
from sparsec.ir.presence import is_always_present
from sparsec.ir.scalar import TRUE, Const, Expr
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, Reduction, free_indices
from sparsec.ir.types import DType, Kind
from sparsec.passes.analysis.contraction import Contraction, require_dense_epilogue, sole_contraction
from sparsec.passes.analysis.factors import plain
from sparsec.passes.analysis.layouts import result_of, storage_order
from sparsec.passes.base import Declined

_SHORTEST_SIDE = 16


@dataclass(frozen=True)
class Blocks:
    """The block of a block-sparse operand, and whether its rows are stored one after another."""

    rows: int
    depth: int
    row_major: bool


@dataclass(frozen=True)
class Tileable:
    """`reduction` is `number` times `scales` times the sum of `left[row, depth] * right[column, depth]`.

    The result's other indices are a batch, and the reduction's others are summed around `depth`.
    Only `left` may be sparse.
    """

    statement: Assign
    reduction: Reduction
    number: float
    scales: tuple[Expr, ...]
    left: Access
    right: Access
    row: Index
    column: Index
    depth: Index
    blocks: Blocks | None

    @property
    def batch(self) -> tuple[Index, ...]:
        return tuple(index for index in self.statement.indices if index not in (self.row, self.column))

    @property
    def summed_type(self) -> DType:
        return self.reduction.type.element

    @property
    def operand_type(self) -> DType | None:
        """The type that both operands are stored in, if they agree."""
        return self.left.type if self.left.type is self.right.type else None


def admitted(statement: Assign, preferred: Container[str], *, or_complex: bool = False) -> Tileable:
    """Of several indices that could be the row, column or depth, it takes a `preferred` one, or the innermost.

    It passes over one that is known to be short.
    """
    found = sole_contraction(statement, or_complex=or_complex)
    require_dense_epilogue(statement, found)
    reduction, (left, right) = found.reduction, _operands(found)
    result = storage_order(result_of(statement))
    # Neighbouring columns share a thread, so they should be neighbours in the result too.
    if not left.tensor.is_sparse and result[-1] not in right.subscripts:
        left, right = right, left
    if right.tensor.is_sparse:
        raise Declined("both operands are sparse")
    rows = [index for index in storage_order(left) if index in result and index not in right.subscripts]
    columns = [index for index in storage_order(right) if index in result and index not in left.subscripts]
    if not rows or not columns:
        raise Declined("it is no matrix product: each operand needs a result index that the other lacks")
    depths = [index for index in storage_order(left) if index in reduction.indices]
    row, column, depth = (
        max(reversed(indices), key=lambda index: (spelled(index.name) in preferred, not _is_short(index)))
        for indices in (rows, columns, depths)
    )
    blocks = _blocks(left, row, depth) if left.tensor.is_sparse and not is_structured(left) else None
    return Tileable(statement, reduction, found.number, found.scales, left, right, row, column, depth, blocks)


def is_structured(access: Access) -> bool:
    """Whether the tensor keeps n of every m elements along its innermost dimension, and is otherwise dense."""
    *outer, last = access.tensor.encoding.levels
    if not isinstance(last.format, Structured) or not outer:
        return False
    *wholes, groups = outer
    return (
        all(isinstance(level.format, Dense) for level in outer)
        and all(isinstance(level.axis, Whole) for level in wholes)
        and groups.axis == BlockOf(last.axis.dimension, last.format.group)
    )


def _is_short(index: Index) -> bool:
    return isinstance(index.extent, Const) and index.extent.value.real < _SHORTEST_SIDE


def _operands(found: Contraction) -> list[Access]:
    summed = set(found.reduction.indices)
    if found.reduction.condition != TRUE:
        raise Declined("its sum has a condition")
    if sparse_patterns(found.scales) or not all(map(is_always_present, found.scales)):
        raise Declined("a sparse factor samples the product")
    if any(summed.intersection(free_indices(scale)) for scale in found.scales):
        raise Declined("a factor of the sum lacks one of the summed indices")
    is_complex, operands = found.reduction.type.element.kind is Kind.COMPLEX, []
    if is_complex and (found.number != 1 or found.scales or sparse_patterns(found.reduction)):
        raise Declined("a complex product is tiled only if it has just two factors, which are dense")
    for operand in found.left, found.right:
        if not (access := plain(operand, or_complex=is_complex)):
            raise Declined(f"{format_expr(operand)} is not a whole tensor of numbers as it is stored")
        if not summed.issubset(access.subscripts):
            raise Declined(f"{access.tensor.name} lacks one of the summed indices")
        operands.append(access)
    return operands


def _blocks(access: Access, row: Index, depth: Index) -> Blocks:
    levels = access.tensor.encoding.levels
    match [(level.axis, level.format) for level in levels]:
        case [
            (BlockOf(outer, rows), Dense()),
            (BlockOf(inner, columns), Compressed(loose=False)),
            (WithinBlock(first), Dense()),
            (WithinBlock(), Dense()),
        ]:
            if (access.subscripts[outer], access.subscripts[inner]) != (row, depth):
                raise Declined(f"the sum runs across the block rows of {access.tensor.name}")
            return Blocks(rows, columns, row_major=first == outer)
    raise Declined(f"{access.tensor.name} is sparse, but neither in rows of blocks nor n of every m")
