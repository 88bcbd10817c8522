"""The commonest operands, `csr`, `csc` and `coo` stored as declared, with the least work that is safe.

A tiny call is mostly this, so each is one straight function. It gives None for anything else, or anything amiss.
Indices stay signed, wide ones of `csr` and `csc` are narrowed, and the result has no placement.
"""

from __future__ import annotations

from collections.abc import Callable
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from numpy import ndarray

from sparsec.api.intake.checks import compressed_check, coordinates_check
from sparsec.api.intake.routines import blocks_for, empty
from sparsec.api.intake.values import WIDENINGS, converted, element_type, is_all_true
from sparsec.ir.encodings import coo
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import DType
from sparsec.runtime.storage.operands import compressed_format
from sparsec.runtime.storage.packing import Packed
from sparsec.tensor import Array

Taker = Callable[[Any], Packed | None]

_WIDE = np.dtype(np.int64)
_first_byte: Callable[[Any], c_char] = c_char.from_buffer
"""It refuses an array that is empty, read-only or not contiguous."""


def taker_for(decl: TensorDecl, format: str) -> Taker | None:
    """For a library's arrays of that format, whose shapes are sound."""
    encoding = decl.encoding
    if not encoding.position_width == encoding.coordinate_width >= 32:
        return None
    of = DType(f"i{encoding.position_width}")
    if format == compressed_format(decl):
        return _compressed(decl, of)
    return (
        _coordinates(decl, of) if format == "coo" and decl.rank and encoding.levels == coo(decl.rank).levels else None
    )


def _compressed(decl: TensorDecl, of: DType) -> Taker:
    check, index, element, most = compressed_check(of), of.numpy, _element(decl), of.highest
    major, minor = (level.axis.dimension for level in decl.encoding.levels)
    positions, coordinates = (buffer.name for buffer in decl.pattern_buffers())
    stored, counted = decl.values.name, decl.stored_count(1).name
    format, narrowed = compressed_format(decl), _WIDE if of is DType.I32 else None

    def take(given: Any) -> Packed | None:
        if given.format != format:
            return None
        offsets, indices, values, shape = given.indptr, given.indices, given.data, given.shape
        if not (type(offsets) is type(indices) is type(values) is ndarray and offsets.dtype is indices.dtype):
            return None
        if len(shape) != 2 or not (values.dtype is element or _also_serve(values, decl)):
            return None
        segments, count = shape[major], values.size
        if offsets.shape != (segments + 1,) or not indices.shape == values.shape == (count,) or count > most:
            return None
        try:
            at_offsets, at_indices = addressof(_first_byte(offsets)), addressof(_first_byte(indices))
        except (TypeError, ValueError, BufferError):
            return None
        blocks, extent = blocks_for(count + 4 * segments), shape[minor]
        if indices.dtype is index:
            if check(blocks, at_offsets, at_indices, segments, extent, count):
                return None
        elif indices.dtype is narrowed and extent <= most:
            offsets, indices = empty(segments + 1, index), empty(count, index)
            copies = addressof(_first_byte(offsets)), addressof(_first_byte(indices))
            if compressed_check(DType.I64, True)(blocks, at_offsets, at_indices, segments, extent, count, *copies):
                return None
        else:
            return None
        arrays = {positions: offsets, coordinates: indices}
        if element is not None:
            arrays[stored] = values.ravel() if values.dtype is element else _widened(values, decl)
        return Packed(shape, arrays, {counted: count})

    return take


def _coordinates(decl: TensorDecl, of: DType) -> Taker:
    check, index, element, most = coordinates_check(of, decl.rank), of.numpy, _element(decl), of.highest
    positions, *coordinates = (buffer.name for buffer in decl.pattern_buffers())
    stored, counted, rank = decl.values.name, decl.stored_count(0).name, decl.rank

    def take(given: Any) -> Packed | None:
        if given.format != "coo":
            return None
        rows, values, shape = given.coords, given.data, given.shape
        if type(values) is not ndarray or values.shape != (count := values.size,) or count > most:
            return None
        if not len(rows) == len(shape) == rank or not (values.dtype is element or _also_serve(values, decl)):
            return None
        arrays, addresses = {positions: np.array((0, count), index)}, []
        for name, row in zip(coordinates, rows):  # noqa: B905
            if type(row) is not ndarray or row.dtype is not index or row.shape != (count,):
                return None
            try:
                addresses.append(addressof(_first_byte(row)))
            except (TypeError, ValueError, BufferError):
                return None
            arrays[name] = row
        if check(blocks_for(count * rank), *addresses, *shape, count):
            return None
        if element is not None:
            arrays[stored] = values.ravel() if values.dtype is element else _widened(values, decl)
        return Packed(shape, arrays, {counted: count})

    return take


def _element(decl: TensorDecl) -> np.dtype[Any] | None:
    return decl.dtype.numpy if decl.stores_values else None


def _also_serve(values: Array, decl: TensorDecl) -> bool:
    """Whether values of another type cannot be refused, and each stands for an entry."""
    of = element_type(values)
    return (of, decl.dtype) in WIDENINGS if decl.stores_values else of is not None and is_all_true(values.ravel())


def _widened(values: Array, decl: TensorDecl) -> Array:
    return converted(values.ravel(), decl.dtype)
