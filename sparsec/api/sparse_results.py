"""A packed result on the host, in the form that users get: a SciPy array, or for other ranks a `Tensor`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sparsec.api import scipy_arrays
from sparsec.api.conversions import WORTH_COMPILING, in_encoding
from sparsec.api.ports import Port
from sparsec.ir.encodings import CSR, DIA, coo
from sparsec.ir.types import HALF_TYPES
from sparsec.memory import require_dense
from sparsec.runtime.storage.packing import Packed
from sparsec.runtime.storage.unpacking import unpack
from sparsec.tensor import Array, Tensor, index_type

_FEW_ROWS = 1 << 20
"""Up to this many rows, or four an entry, csr costs little more than coo."""


def handed_over(port: Port, packed: Packed) -> Any:
    if port.rank == 2 and (port.is_list or port.format in ("csr", "csc")):
        arrays, pattern = packed.arrays, port.pattern
        outer, inner = arrays[pattern[-2]], arrays[pattern[-1]]
        data = _for_scipy(port, arrays.get(port.values), len(inner))
        if port.format is None:
            return scipy_arrays.listed(data, outer, inner, packed.shape)
        return scipy_arrays.compressed(port.format, data, inner, outer, packed.shape)
    if port.is_list:
        return _tensor(port, packed)
    if matrix := port.as_matrix(packed):
        data = _for_scipy(port, matrix.data, len(matrix.indices))
        return scipy_arrays.compressed(matrix.format, data, matrix.indices, matrix.indptr, matrix.shape)
    if port.decl.encoding.levels == DIA.levels:
        return _diagonals(port, packed)
    stored = len(packed.arrays[port.buffers[-1]])
    if stored < WORTH_COMPILING:
        listed: Any = unpack(port.decl, packed)
        if port.rank == 2:
            rows, columns = listed.coords
            listed = scipy_arrays.listed(_for_scipy(port, listed.values, 0), rows, columns, listed.shape)
    else:
        plain = CSR if port.rank == 2 and packed.shape[0] <= _FEW_ROWS else coo(port.rank)
        plain = plain.with_width(32 if max(stored, *packed.shape) < 2**31 else 64)
        listed = handed_over(Port(replace(port.decl, encoding=plain)), in_encoding(plain, port.decl, packed))
    return listed.tocsr() if port.rank == 2 and packed.shape[0] <= max(_FEW_ROWS, 4 * listed.nnz) else listed


def _tensor(port: Port, packed: Packed) -> Tensor:
    rows, wanted = [packed.arrays[name] for name in port.pattern[1:]], index_type(max(packed.shape))
    is_shared = len(rows) == 1 and rows[0].itemsize == wanted.itemsize
    tensor = object.__new__(Tensor)  # The constructor would check every coordinate.
    tensor.coords = rows[0].view(wanted)[np.newaxis] if is_shared else np.array(rows, wanted)
    tensor.values = packed.arrays[port.values] if port.values in packed.arrays else np.ones(len(rows[0]), bool)
    tensor.shape = packed.shape
    return tensor


def _diagonals(port: Port, packed: Packed) -> Any:
    """Ours are stored by row, and SciPy's by column. Zeros are padding, so a diagonal of them is left out."""
    (rows, columns), offsets = packed.shape, packed.arrays[port.pattern[-1]]
    by_row = _for_scipy(port, packed.arrays[port.values], 0).reshape(len(offsets), rows)
    inside = [row[max(-at, 0) : columns - at] for row, at in zip(by_row, offsets.tolist(), strict=True)]
    kept = [number for number, diagonal in enumerate(inside) if diagonal.any()]
    require_dense((len(kept), columns), by_row.dtype)
    by_column = np.zeros((len(kept), columns), by_row.dtype)
    for target, number in zip(by_column, kept, strict=True):
        target[max(int(offsets[number]), 0) :][: len(inside[number])] = inside[number]
    return scipy_arrays.module().dia_array((by_column, offsets[kept]), shape=packed.shape)


def _for_scipy(port: Port, values: Array | None, count: int) -> Array:
    """SciPy has no sparse arrays of 16-bit reals, and f32 holds them exactly."""
    if values is None:
        return np.ones(count, bool)
    return values.astype(np.float32) if port.decl.dtype in HALF_TYPES else values
