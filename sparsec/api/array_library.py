"""What a call needs of the library whose arrays it takes and gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

from sparsec.api.ports import Port
from sparsec.diagnostics import Error
from sparsec.ir.types import DType
from sparsec.runtime.devices.device import Device, Memory, cannot_capture
from sparsec.runtime.storage.dense import Shape
from sparsec.runtime.storage.packing import Packed
from sparsec.tensor import Array


class Library(ABC):
    """Its own operations run on its current stream. A call's kernels go on that of the library of its results."""

    copies_lazily = False
    """Whether its `copier` moves no memory before a copy is written."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def stream(self) -> int:
        return 0

    def refuse_capture(self) -> None:
        """Comes before any of its own operations that waits for the device."""
        if self.device.is_capturing(self.stream()):
            raise cannot_capture()

    def copier(self, original: Any) -> Callable[[], Any]:
        """Each call gives a copy of its own of the flat array, which must not change."""
        return cast("Callable[[], Any]", original.copy)

    @abstractmethod
    def pack(self, port: Port, value: Any, is_kept: bool = False) -> tuple[Library, Packed]:
        """Validate an operand and lay it out. The library that is returned holds the arrays.

        Only one that `is_kept`, for `bind` or `update`, is sure to get its placement.
        """

    @abstractmethod
    def memory(self, array: Any) -> Memory | None:
        """The memory of a contiguous array, if kernels can work on it in place."""

    @abstractmethod
    def empty(self, length: int, dtype: DType) -> Any: ...

    @abstractmethod
    def storage_of_out(self, port: Port, out: Any, shape: Shape) -> Any:
        """Raise unless `out` can take the result. Return it with the levels for axes if that is contiguous, or None."""

    @abstractmethod
    def footprint(self, value: Any) -> Array:
        """An array that lies where the values of an operand or an `out` do. It is for comparing, never for reading."""

    @abstractmethod
    def assign(self, out: Any, result: Any) -> None: ...

    @abstractmethod
    def dense_result(self, port: Port, stored: Any, shape: Shape) -> Any: ...

    @abstractmethod
    def sparse_result(self, port: Port, packed: Packed) -> Any: ...

    @abstractmethod
    def to_host(self, value: Any) -> Array | Any:
        """A dense array as NumPy's, and a sparse one in a form that `pack_operand` takes."""


def refuse_out(port: Port, shape: Shape, given_shape: Shape, given_type: object) -> Error:
    wanted = f"shape {shape} and type {port.decl.dtype}"
    return Error(f"out must have {wanted} to take {port.name}, not shape {given_shape} and type {given_type}")
