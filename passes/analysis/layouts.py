"""What encodings mean for a statement: the order of their indices, equal layouts, and layouts for temporaries."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sparsec.ir.encodings import Encoding, WithinBlock, bsr, dense, in_order
from sparsec.ir.formats import Dense
from sparsec.ir.node import find
from sparsec.ir.scalar import Expr
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, free_indices

_SMALL_EXTENT = 1 << 20
_SMALLEST_TILE = 8


def result_of(statement: Assign) -> Access:
    return Access(statement.target, statement.indices)


def accesses_of(statement: Assign) -> list[Access]:
    """The result's, and every operand's."""
    return [result_of(statement), *find(statement.value, Access)]


def storage_order(access: Access) -> tuple[Index, ...]:
    """The access's indices in the order in which its levels can be walked."""
    dimensions = [d for level in access.tensor.encoding.levels for d in reversed(level.dimensions)]
    return tuple({index: None for d in dimensions for index in free_indices(access.subscripts[d])})


def is_gathered(access: Access) -> bool:
    """Whether it is of a sparse tensor, and has an index inside a subscript."""
    return access.tensor.is_sparse and any(free_indices(at) and not isinstance(at, Index) for at in access.subscripts)


def is_diagonal(access: Access) -> bool:
    return access.tensor.is_sparse and access.tensor.rank > 1 and len(set(access.subscripts)) == 1


def same_layout(first: Access, second: Access) -> bool:
    """Whether equal entries would be stored in equal buffers, as those of `A[i, j] csr` and `B[j, i] csc` are."""
    return _layout(first) == _layout(second)


def _layout(access: Access) -> object:
    encoding, shape = access.tensor.encoding, access.tensor.shape
    levels = [
        (level.coordinate(access.subscripts), level.extent(shape), level.format, encoding.repeats(depth))
        for depth, level in enumerate(encoding.levels)
    ]
    return levels, encoding.is_dense or (encoding.position_width, encoding.coordinate_width)


def is_affordable(index: Index, statement: Assign) -> bool:
    """Whether memory or time in proportion to the index's extent is spent anyway. If not, it may be 10^9 or more."""
    if index.has_at_most(_SMALL_EXTENT):
        return True
    return index.extent in dense_extents(access.tensor for access in accesses_of(statement)) or any(
        index in free_indices(access) and not access.tensor.is_sparse for access in find(statement.value, Access)
    )


def dense_extents(tensors: Iterable[TensorDecl]) -> set[Expr]:
    """The extents of the dimensions that these tensors keep in a dense level."""
    return {
        tensor.shape[level.axis.dimension]
        for tensor in tensors
        for level in tensor.encoding.levels
        if isinstance(level.format, Dense) and not isinstance(level.axis, WithinBlock)
    }


def temporary(name: str, value: Expr, indices: Sequence[Index], statement: Assign, *, sparse: bool) -> Access:
    """A tensor to hold `value`, a part of `statement`, for loops that meet `indices` in this order."""
    rank = len(indices)
    encoding = dense(rank)
    if sparse:
        encoding = _as_wide_as(statement, in_order(range(rank), int(rank > 1 and is_affordable(indices[0], statement))))
    tensor = TensorDecl(name, value.type.element, tuple(index.extent for index in indices), encoding)
    return Access(tensor, tuple(indices))


def converted_copy(name: str, access: Access, indices: Sequence[Index], statement: Assign) -> Access:
    """A tensor to hold an operand in another order. Blocks that are large enough for tiles stay whole."""
    copy = temporary(name, access, indices, statement, sparse=access.tensor.is_sparse)
    sides = {
        access.subscripts[level.axis.dimension]: level.axis.size
        for level in access.tensor.encoding.levels
        if isinstance(level.axis, WithinBlock) and isinstance(level.format, Dense)
    }
    has_tiles = len(indices) == 2 and all(sides.get(index, 1) % _SMALLEST_TILE == 0 for index in indices)
    if access.tensor.is_sparse and has_tiles:
        blocks = _as_wide_as(statement, bsr(*(sides[index] for index in indices)))
        return replace(copy, tensor=replace(copy.tensor, encoding=blocks))
    return copy


def _as_wide_as(statement: Assign, encoding: Encoding) -> Encoding:
    others = [access.tensor.encoding for access in accesses_of(statement)]
    width = max(32, *(max(other.position_width, other.coordinate_width) for other in others))
    return encoding.with_width(width)


def with_features_last(access: Access, statement: Assign) -> tuple[Index, ...] | None:
    """The order of indices in which each of a dense operand's reads for one entry would be one stretch of memory.

    None if that is so already, as it is for `B[j, k]` and not for `B[k, j]` in a product with `A[i, j]`.
    """
    order = storage_order(access)
    if access.tensor.is_sparse or set(order) != set(access.subscripts) or len(order) < 2:
        return None
    matrices = [each for each in sparse_patterns(statement.value) if each.tensor.encoding.is_permutation]
    walked = {index for each in matrices if each.tensor.rank > 1 for index in free_indices(each)}
    sparse = {index for each in accesses_of(statement) if each.tensor.is_sparse for index in free_indices(each)}
    is_read_once = set(order) == set(statement.indices)
    if order[-1] not in walked or sparse.issuperset(order) or is_read_once:
        return None
    return tuple(sorted(order, key=lambda index: index not in sparse))


def is_in_order(access: Access, order: Sequence[Index]) -> bool:
    """Whether loops in this order meet the access's entries as its storage lists them."""
    encoding = access.tensor.encoding
    wanted = [index for index in order if index in access.subscripts]
    return encoding.is_permutation and [access.subscripts[level.axis.dimension] for level in encoding.levels] == wanted
