"""Arrays that another library keeps on the device, handled with that library's own operations.

Whatever is not stored as declared, or looks wrong, goes through the host, which converts it or says what is wrong.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsec.api.array_library import Library, refuse_out
from sparsec.api.overlap import check_distinct_elements, footprint_at
from sparsec.api.ports import Port
from sparsec.diagnostics import Error
from sparsec.ir.encodings import coo
from sparsec.ir.types import DType, Kind
from sparsec.runtime.devices.device import ALIGNMENT, Memory
from sparsec.runtime.storage.dense import Shape, from_storage, level_extents
from sparsec.runtime.storage.operands import RawEntries, RawMatrix
from sparsec.runtime.storage.packing import Packed, Placement
from sparsec.runtime.storage.size_binding import check_rank
from sparsec.runtime.storage.unpacking import unpack
from sparsec.tensor import Array, Tensor

SIGNED = {DType.U16: DType.I16, DType.U32: DType.I32, DType.U64: DType.I64}
"""Indices are held in these types, for which the libraries have all their operations."""


class DeviceArrays(Library):
    def __init__(self, host: Library, namespace: Any) -> None:
        super().__init__(host.device)
        self.host, self.namespace = host, namespace

    @abstractmethod
    def unwrap(self, value: Any, name: str) -> Any:
        """A dense array as it is, a sparse one as a `RawMatrix` or `RawEntries`, or an `Error` if it cannot be used."""

    @abstractmethod
    def type_of(self, dtype: DType) -> Any: ...

    @abstractmethod
    def kind_of(self, array: Any) -> Kind: ...

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def is_contiguous(self, array: Any) -> bool: ...

    @abstractmethod
    def strides(self, array: Any) -> Sequence[int]:
        """In bytes."""

    @abstractmethod
    def permuted(self, array: Any, order: Sequence[int]) -> Any: ...

    @abstractmethod
    def copied(self, array: Any, dtype: DType) -> Any:
        """A new, contiguous array."""

    @abstractmethod
    def from_host(self, array: Array) -> Any: ...

    @abstractmethod
    def sparse_array(self, parts: RawMatrix | RawEntries) -> Any:
        """None if the library has no sparse array of that kind."""

    def pack(self, port: Port, value: Any, is_kept: bool = False) -> tuple[Library, Packed]:
        if port.is_sparse:
            self.refuse_capture()
        given, packed = self.unwrap(value, port.name), None
        shape = tuple(given.shape)
        if len(shape) != port.rank:
            check_rank(port.decl, shape)
        if isinstance(given, RawMatrix):
            packed = self._pack_matrix(port, given)
        elif isinstance(given, RawEntries):
            packed = self._pack_entries(port, given)
        elif port.is_strided:
            stored = self.stored(given if port.is_row_major else self.permuted(given, port.order), port.decl.dtype)
            packed = None if stored is None else Packed(shape, {port.values: stored}, {})
        if packed:
            return self, packed
        self.refuse_capture()
        return self.host.pack(port, self.to_host(value), is_kept)

    def stored(self, array: Any, dtype: DType) -> Any:
        """The array in that type, contiguous and aligned; or None if its values need a closer look."""
        if array.dtype == self.type_of(dtype):
            usable = self.is_contiguous(array) and self.address(array) % ALIGNMENT == 0
            return array if usable else self.copied(array, dtype)
        if dtype is DType.BOOL:
            return self.copied(array != 0, dtype)
        if self.kind_of(array) > dtype.kind:
            return None
        converted = self.copied(array, dtype)
        if self.kind_of(array) is Kind.BOOL:
            return converted
        self.refuse_capture()
        if dtype.kind is Kind.INTEGER:
            return converted if _within(array, dtype.lowest, dtype.highest) else None
        return converted if (self.namespace.isfinite(converted) == self.namespace.isfinite(array)).all() else None

    def memory(self, array: Any) -> Memory | None:
        address = self.address(array)
        return None if address % ALIGNMENT else self.device.wrap(address, array.nbytes, array)

    def in_place(self, port: Port, value: Any, shape: Shape) -> Memory | None:
        """The memory of a value that is, as it stands, the storage of a dense, row-major operand of that shape."""
        is_stored = self.unwrap(value, port.name) is value and value.shape == shape
        is_stored = is_stored and value.dtype == self.type_of(port.decl.dtype) and self.is_contiguous(value)
        return self.memory(value) if is_stored else None

    def storage_of_out(self, port: Port, out: Any, shape: Shape) -> Any:
        array = self.unwrap(out, "out")
        if isinstance(array, RawMatrix | RawEntries):
            raise Error(f"out must be a dense array to take {port.name}, not a sparse one")
        if array.shape != shape or array.dtype != self.type_of(port.decl.dtype):
            raise refuse_out(port, shape, tuple(array.shape), array.dtype)
        if not self.is_contiguous(array):
            check_distinct_elements(self.footprint(array))
        if array is not out or not port.is_strided:
            return None
        stored = array if port.is_row_major else self.permuted(array, port.order)
        return stored if self.is_contiguous(stored) and self.address(stored) % ALIGNMENT == 0 else None

    def footprint(self, value: Any) -> Array:
        array = self.unwrap(value, "it")
        array = array.data if isinstance(array, RawMatrix | RawEntries) else array
        return footprint_at(self.address(array), tuple(array.shape), self.strides(array), array.itemsize)

    def assign(self, out: Any, result: Any) -> None:
        out[...] = result

    def dense_result(self, port: Port, stored: Any, shape: Shape) -> Any:
        if port.is_row_major:
            return stored if port.rank == 1 else stored.reshape(shape)
        if port.is_strided:
            return self.permuted(stored.reshape([shape[dimension] for dimension in port.order]), port.inverse_order)
        self.refuse_capture()
        return self.from_host(from_storage(self.to_host(stored), port.decl.encoding, shape))

    def sparse_result(self, port: Port, packed: Packed) -> Any:
        matrix = port.as_matrix(packed) if port.has_signed_indices else None
        if matrix is not None:
            data = self._trues(len(matrix.indices)) if matrix.data is None else matrix.data
            result = self.sparse_array(RawMatrix(matrix.format, matrix.indptr, matrix.indices, data, matrix.shape))
            if result is not None:
                return result
        self.refuse_capture()
        arrays = {b.name: self.to_host(packed.arrays[b.name]).view(b.element.numpy) for b in port.decl.buffers()}
        on_host = Packed(packed.shape, arrays, packed.counts)
        entries: Tensor = unpack(port.decl, on_host)
        result = self.sparse_array(
            RawEntries(self.from_host(entries.coords), self.from_host(entries.values), entries.shape)
        )
        return self.host.sparse_result(port, on_host) if result is None else result

    def _pack_matrix(self, port: Port, matrix: RawMatrix) -> Packed | None:
        indptr, indices, count = matrix.indptr, matrix.indices, len(matrix.indices)
        if matrix.format != port.format or any(map(int.__mod__, matrix.shape, port.block)):
            return None
        segments, extent = level_extents(port.decl.encoding, matrix.shape)[:2]
        if (indptr.shape, indices.shape, matrix.data.shape) != ((segments + 1,), (count,), (count, *port.block)):
            return None
        if not self._can_share(port, count, [indptr, indices]) or count > _highest(indptr):
            return None
        may_stand = self._trues(count + 1)
        may_stand[1:-1] = indices[1:] > indices[:-1]
        may_stand[indptr.clip(0, count)] = True
        offsets_rise = (indptr[0] == 0) & (indptr[-1] == count) & (indptr[1:] >= indptr[:-1]).all()
        is_valid = _also_in_range(offsets_rise & may_stand.all(), port, indices, extent)
        return self._share(port, matrix, [indptr, indices], count, is_valid)

    def _pack_entries(self, port: Port, entries: RawEntries) -> Packed | None:
        rows, count = list(entries.coords), len(entries.data)
        if port.rank == 0 or port.decl.encoding.levels != coo(port.rank).levels:
            return None
        if any(array.shape != (count,) for array in (*rows, entries.data)) or len(rows) != port.rank:
            return None
        if not self._can_share(port, count, rows):
            return None
        rises = rows[-1][1:] > rows[-1][:-1]
        for row in reversed(rows[:-1]):
            rises = (row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & rises)
        is_valid = rises.all()
        for row, extent in zip(rows, entries.shape, strict=True):
            is_valid = _also_in_range(is_valid, port, row, extent)
        return self._share(port, entries, [self.from_host(np.array([0, count])), *rows], count, is_valid)

    def _can_share(self, port: Port, count: int, indices: list[Any]) -> bool:
        encoding = port.decl.encoding
        if not port.has_signed_indices or count > encoding.highest_position or (port.is_mask and encoding.is_padded):
            return False
        return all(self.kind_of(array) is Kind.INTEGER for array in indices)

    def _share(
        self, port: Port, given: RawMatrix | RawEntries, indices: list[Any], count: int, is_valid: Any
    ) -> Packed | None:
        """`is_valid` still lies on the device, so that all tests of the pattern together cost one wait."""
        decl, arrays = port.decl, {}
        if not decl.stores_values and self.kind_of(given.data) is Kind.BOOL:
            is_valid = is_valid & given.data.all()
        if not is_valid:
            return None
        for buffer, array in zip(decl.pattern_buffers(), indices, strict=True):
            signed = SIGNED[buffer.element]
            arrays[buffer.name] = (self.stored if array.dtype == self.type_of(signed) else self.copied)(array, signed)
        if decl.stores_values:
            arrays[port.values] = self.stored(given.data, decl.dtype)
            if arrays[port.values] is None:
                return None
        values = math.prod(given.data.shape)
        return Packed(given.shape, arrays, {decl.stored_counts()[0].name: count}, Placement(values, values))

    def _trues(self, count: int) -> Any:
        array = self.empty(count, DType.BOOL)
        array[...] = True
        return array


def _within(array: Any, lowest: int, highest: int) -> bool:
    return 0 in array.shape or (lowest <= int(array.min()) and int(array.max()) <= highest)


def _highest(indices: Any) -> int:
    """The greatest number that they can be compared with, whether their type has a sign or not."""
    return (1 << 8 * int(indices.itemsize) - 1) - 1


def _also_in_range(is_valid: Any, port: Port, indices: Any, extent: int) -> Any:
    highest = min(extent - 1, port.decl.encoding.highest_position, _highest(indices))
    if 0 in indices.shape:
        return is_valid
    return is_valid & (indices.min() >= 0) & (indices.max() <= max(highest, 0)) & (highest >= 0)
