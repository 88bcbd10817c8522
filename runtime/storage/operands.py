"""Take what the user gives on the host, dense or sparse, to what a declaration asks for."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsec.ir.encodings import CSC, CSR
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import DType
from sparsec.runtime.storage.conversion import check_unrounded, convert
from sparsec.runtime.storage.dense import Shape, to_storage
from sparsec.runtime.storage.entry_order import ordering
from sparsec.runtime.storage.packing import Packed, Placement, check_coordinate, check_position, narrowed, pack
from sparsec.runtime.storage.size_binding import Sizes, check_rank
from sparsec.runtime.storage.validation import (
    BLOCK_FORMATS,
    check_compressed,
    elements_of,
    entries_of,
    naming,
    without_padding,
)
from sparsec.tensor import Array, Tensor, numeric_array


@dataclass(frozen=True)
class RawMatrix:
    """A "csr", "csc", "bsr" or "bsc" matrix of any library, not yet validated, with SciPy's names for its parts."""

    format: str
    indptr: Any
    indices: Any
    data: Any
    shape: Shape

    def map(self, change: Callable[[Any], Any]) -> RawMatrix:
        return RawMatrix(self.format, change(self.indptr), change(self.indices), change(self.data), self.shape)


@dataclass(frozen=True)
class RawEntries:
    """Likewise for a list of entries. `coords` has a row a dimension."""

    coords: Any
    data: Any
    shape: Shape
    format: str = "coo"

    def map(self, change: Callable[[Any], Any]) -> RawEntries:
        return RawEntries(change(self.coords), change(self.data), self.shape)


def is_sparse(data: object) -> bool:
    scipy = sys.modules.get("scipy.sparse")  # Nobody has a SciPy array without having imported SciPy.
    return isinstance(data, (Tensor, RawMatrix, RawEntries)) or (scipy is not None and scipy.issparse(data))


def compressed_format(decl: TensorDecl) -> str | None:
    """The name under which other libraries have the same three arrays, if they do."""
    return {CSR.levels: "csr", CSC.levels: "csc"}.get(decl.encoding.levels)


def pack_operand(decl: TensorDecl, given: Any) -> Packed:
    """Validate and pack. The arrays may share memory with `given`."""
    data = _shaped(decl, given)
    with naming(decl.name):
        if isinstance(data, np.ndarray) and not decl.is_sparse:
            return Packed(data.shape, {decl.values.name: to_storage(convert(data, decl.dtype), decl.encoding)}, {})
        format = getattr(data, "format", "")
        if format == compressed_format(decl):
            is_canonical = check_compressed(format, data.indptr, data.indices, data.data, data.shape)
            if is_canonical and (decl.stores_values or _is_all_true(data.data)):
                return _share(decl, data)
        tensor, zeros_are_entries = _elements(data, decl.dtype)
        return pack(decl, tensor, zeros_are_entries=zeros_are_entries)


def listed(data: Any) -> Tensor:
    """A new, validated `Tensor` of what a sparse operand lists, or of an array's nonzeros."""
    if isinstance(data, Tensor):
        return Tensor(data.coords, data.values, data.shape)  # Its arrays may have changed since it was checked.
    if isinstance(data, np.ndarray):
        nonzero = data != 0
        return Tensor(np.nonzero(nonzero), data[nonzero], data.shape)
    return entries_of(data)


def _elements(data: Any, dtype: DType) -> tuple[Tensor, bool]:
    """All that an operand holds, and whether the zeros among that are entries. Padding and falsehoods are not."""
    has_padding = getattr(data, "format", "") in BLOCK_FORMATS
    tensor = elements_of(data) if has_padding else listed(data)
    if dtype is not DType.BOOL:
        return tensor, not has_padding
    if tensor.dtype != bool:
        tensor.values = tensor.values != 0 if has_padding else np.ones(tensor.nnz, bool)
    return tensor, False


def _is_all_true(listed_values: Any) -> bool:
    values = numeric_array(listed_values, "data")
    return values.dtype != bool or bool(values.all())


def constant(decl: TensorDecl, given: Any, sizes: dict[str, int]) -> Tensor | Array:
    """A copy in the form that `Program.constants` holds. The sizes that its shape gives are added to `sizes`."""
    data = _shaped(decl, given)
    Sizes(sizes).bind(decl, tuple(data.shape))
    with naming(decl.name):
        if isinstance(data, np.ndarray) and not decl.is_sparse:
            return convert(data, decl.dtype).copy()
        tensor, zeros_are_entries = _elements(data, decl.dtype)
        tensor = tensor if zeros_are_entries else without_padding(tensor)
        order = ordering(list(tensor.coords), tensor.nnz)
        values = convert(order.of_values(tensor.values), decl.dtype).copy()
        tensor = Tensor([order.of_coordinates(row) for row in tensor.coords], values, tensor.shape)
        if not decl.is_sparse:
            return tensor.toarray()
        pack(decl, tensor)  # What does not fit its encoding is refused now, not when the program is loaded.
        return tensor


def _shaped(decl: TensorDecl, given: Any) -> Any:
    data = given if is_sparse(given) else numeric_array(given, decl.name)
    check_rank(decl, tuple(data.shape))
    if data is not given:
        with naming(decl.name):
            check_unrounded(given, data, decl.dtype)
    return data


def _share(decl: TensorDecl, matrix: Any) -> Packed:
    count = len(matrix.indices)
    check_position(decl, count)
    if count and max(matrix.shape) > decl.encoding.highest_coordinate(1):
        check_coordinate(decl, 1, int(matrix.indices.max()))
    indices = {decl.positions(1): matrix.indptr, decl.coordinates(1): matrix.indices}
    arrays = {
        buffer.name: narrowed(numeric_array(array, "indices"), buffer.element) for buffer, array in indices.items()
    }
    if decl.stores_values:
        arrays[decl.values.name] = np.ascontiguousarray(convert(numeric_array(matrix.data, "data"), decl.dtype))
    return Packed(tuple(matrix.shape), arrays, {decl.stored_count(1).name: count}, Placement(count, count))
