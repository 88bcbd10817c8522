"""Find memory for the results of one call, and then give them the form in which the user gets them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sparsec.api.array_library import Library
from sparsec.api.ports import Port
from sparsec.api.staging import Staging, as_bytes
from sparsec.ir.scalar import evaluate
from sparsec.ir.storage import Buffer
from sparsec.runtime.devices.device import Memory
from sparsec.runtime.storage.dense import Shape, level_extents
from sparsec.runtime.storage.packing import Packed
from sparsec.runtime.storage.unpacking import unpack
from sparsec.tensor import Array


class Output:
    """A result, once its shape is known."""

    def __init__(self, port: Port, shape: Shape) -> None:
        self.port, self.shape = port, shape
        self.length = 0 if port.is_sparse else math.prod(level_extents(port.decl.encoding, shape))


class Results:
    __slots__ = ("_arrays", "_downloads", "_library", "_offers", "_staging", "in_use")

    def __init__(self, library: Library, staging: Staging) -> None:
        self._library, self._staging = library, staging
        self.in_use: list[Memory] = []
        """The operands' memory, which no kernel may write."""
        self._offers: dict[str, tuple[Any, int]] = {}
        self._arrays: dict[str, Any] = {}
        self._downloads: list[tuple[Any, Memory]] = []

    def offer(self, output: Output, out: Any, inputs: Sequence[Array]) -> None:
        """Let kernels write straight into `out`, if that proves possible.

        `inputs` are footprints. Even one that kernels read from a copy has to outlast a call that fails halfway.
        """
        stored = self._library.storage_of_out(output.port, out, output.shape)
        if stored is None:
            return
        footprint = self._library.footprint(stored)
        for given in inputs:
            if np.may_share_memory(footprint, given):
                return
        self._offers[output.port.values] = stored, output.length

    def provide(self, buffer: Buffer, length: int) -> Memory:
        name, library = buffer.name, self._library
        array, offered_length = self._offers.get(name, (None, -1))
        memory = library.memory(array) if offered_length == length else None
        if memory is not None and not overlaps(memory, self.in_use):
            self.in_use = [*self.in_use, memory]
            return memory
        if memory is not None or offered_length != length:
            array = self._arrays[name] = library.empty(length, buffer.element)
            memory = library.memory(array)
        if memory is None:
            memory = self._staging.reserve(name, array.nbytes)
            self._downloads.append((array, memory))
        return memory

    def adopt(self, arrays: Mapping[str, Any]) -> None:
        """Take buffers that the run did not provide for."""
        self._arrays |= arrays

    def download(self) -> None:
        for array, memory in self._downloads:
            self._library.device.download(as_bytes(array), memory)

    def value(self, output: Output, scalars: Mapping[str, int], out: Any = None, as_entries: bool = False) -> Any:
        """After `download`. `as_entries` gives a sparse result on the host as a `Tensor`."""
        if not output.port.is_sparse:
            return self._dense(output, out)
        packed = self._packed(output, scalars)
        return unpack(output.port.decl, packed) if as_entries else self._library.sparse_result(output.port, packed)

    def _dense(self, output: Output, out: Any) -> Any:
        stored = self._arrays.get(output.port.values)
        if stored is None:
            return out
        if stored.shape[0] != output.length:
            stored = stored[: output.length]
        result = self._library.dense_result(output.port, stored, output.shape)
        if out is None:
            return result
        self._library.assign(out, result)
        return out

    def _packed(self, output: Output, scalars: Mapping[str, int]) -> Packed:
        decl, arrays = output.port.decl, {}
        for buffer, length in decl.buffers().items():
            array, used = self._arrays[buffer.name], evaluate(length, scalars)
            if 2 * used < len(array):  # A view would keep all the room that was set aside.
                array, whole = self._library.empty(used, buffer.element), array
                self._library.assign(array, whole[:used])
            arrays[buffer.name] = array[:used]
        return Packed(output.shape, arrays, {count.name: scalars[count.name] for count in decl.stored_counts()})


def overlaps(memory: Memory, others: Sequence[Memory]) -> bool:
    start, stop = memory.address, memory.address + memory.nbytes
    for other in others:  # noqa: SIM110 - a generator would double the cost.
        if other.address < stop and start < other.address + other.nbytes:
            return True
    return False
