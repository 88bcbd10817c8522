"""Arrays on the host: NumPy's and SciPy's, `Tensor`s, and PyTorch's on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import addressof, c_char
from functools import cache
from typing import Any

import numpy as np

from sparsec.api import torch_arrays
from sparsec.api.array_library import Library, refuse_out
from sparsec.api.overlap import check_distinct_elements
from sparsec.api.ports import Port
from sparsec.api.sparse_results import handed_over
from sparsec.diagnostics import Error
from sparsec.ir.types import DType
from sparsec.memory import require_memory
from sparsec.runtime.devices.device import ALIGNMENT, Memory
from sparsec.runtime.storage.dense import Shape, from_storage
from sparsec.runtime.storage.operands import is_sparse
from sparsec.runtime.storage.packing import Packed
from sparsec.tensor import Array, Tensor, refuse_masks

_FITS_EVERY_REAL = 65504.0
_FITS_ANY_TYPE = (127, 1 << 24)
"""Exactly: the narrow types, and those of 32 bits or more."""
_NOWHERE = np.empty(0)
_NO_COUNTS: dict[str, int] = {}

_numpy_type = cache(lambda dtype: dtype.numpy)


class HostArrays(Library):
    copies_lazily = True

    def copier(self, original: Any) -> Callable[[], Any]:
        from sparsec.api.copy_on_write import copier

        return copier(original)

    def pack(self, port: Port, value: Any, is_kept: bool = False) -> tuple[Library, Packed]:
        if type(value) is not np.ndarray:
            value = self._as_array(port, value)
        is_stored = type(value) is np.ndarray and port.is_row_major and value.dtype == port.dtype
        if is_stored and value.ndim == port.rank and value.flags.c_contiguous:
            return self, Packed(value.shape, {port.values: value}, _NO_COUNTS)
        return self, port.intake.pack(value, is_kept)

    def memory(self, array: Any) -> Memory | None:
        if not self.device.is_host:
            return None
        try:
            address = addressof(c_char.from_buffer(array))  # Three times as quick, but not for every array.
        except (TypeError, ValueError, BufferError):
            address = array.ctypes.data
        return None if address % ALIGNMENT else Memory(address, array.nbytes, array)

    def _as_array(self, port: Port, value: Any) -> Any:
        if type(value) is float and abs(value) <= _FITS_EVERY_REAL and port.dtype.kind == "f":
            return np.array(value, port.dtype)
        if type(value) is int and abs(value) <= _FITS_ANY_TYPE[port.dtype.itemsize >= 4] and port.dtype.kind in "if":
            return np.array(value, port.dtype)
        return np.asarray(value) if isinstance(value, np.number) else torch_arrays.on_host(value, port.name)

    def empty(self, length: int, dtype: DType) -> Any:
        element = _numpy_type(dtype)
        require_memory(length * element.itemsize, "the result")
        return np.empty(length, element)

    def storage_of_out(self, port: Port, out: Any, shape: Shape) -> Any:
        array = out if type(out) is np.ndarray else torch_arrays.on_host(out, "out", written=True)
        if not isinstance(array, np.ndarray):
            raise Error(f"out must be a dense array to take {port.name}, not a {type(out).__name__}")
        if array.shape != shape or array.dtype != port.dtype:
            raise refuse_out(port, shape, array.shape, array.dtype)
        flags = array.flags
        if not flags.writeable:
            raise Error(f"out is read-only, so it cannot take {port.name}")
        if port.is_row_major and flags.c_contiguous and type(array) is np.ndarray:
            return array
        refuse_masks(array, "out")
        check_distinct_elements(np.asarray(array))
        stored = np.asarray(array).transpose(port.order) if port.is_strided else None
        return stored if stored is not None and stored.flags.c_contiguous else None

    def footprint(self, value: Any) -> Array:
        if type(value) is not np.ndarray:
            value = torch_arrays.on_host(value, "it")
        if not isinstance(value, np.ndarray) and is_sparse(value):
            value = value.values if isinstance(value, Tensor) else getattr(value, "data", None)
        return value if isinstance(value, np.ndarray) else _NOWHERE

    def assign(self, out: Any, result: Any) -> None:
        torch_arrays.on_host(out, "out")[...] = result

    def dense_result(self, port: Port, stored: Any, shape: Shape) -> Any:
        if port.is_row_major:
            return stored if port.rank == 1 else stored.reshape(shape) if shape else stored[0]
        return from_storage(stored, port.decl.encoding, shape)

    def sparse_result(self, port: Port, packed: Packed) -> Any:
        return handed_over(port, packed)

    def to_host(self, value: Any) -> Any:
        return torch_arrays.on_host(value, "it")
