"""Calls on the CPU. A small one is mostly Python's overhead, so all that can be is worked out once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import is_
from typing import Any

import numpy as np

from sparsec.api.libraries import Libraries
from sparsec.api.overlap import check_apart
from sparsec.api.results import Output
from sparsec.api.signature import GivenSizes, Signature
from sparsec.api.stream_states import StreamState
from sparsec.runtime.executor.host_executor import HostExecutor
from sparsec.runtime.storage.dense import Shape
from sparsec.runtime.storage.packing import Packed
from sparsec.runtime.storage.unpacking import unpack
from sparsec.tensor import Array

_LAYOUTS = 64
"""Enough for a kernel that serves each level of a hierarchy in turn."""


class HostCalls:
    """Those of one binding. Kernels use the operands where they lie, and the executor makes the results' arrays."""

    def __init__(self, signature: Signature, libraries: Libraries, executor: HostExecutor) -> None:
        self._signature, self._libraries, self._host = signature, libraries, libraries.host
        self._ports, self._names = tuple(signature.arguments.values()), signature.arguments.keys()
        self._patterns = [name for port in signature.results for name in port.pattern]
        self._buffers = [buffer.name for buffer, _ in executor.executable.results]
        counts = [name for port in self._ports for name in port.counts]
        sized, words_for = lru_cache(_LAYOUTS)(signature.sized), executor.executable.layout

        @lru_cache(_LAYOUTS)
        def layout(shapes: tuple[Shape, ...], given: GivenSizes, *values: int) -> tuple[bytes, list[Output]]:
            found = sized(shapes, given)
            return words_for(signature.buffers, found.scalars | dict(zip(counts, values, strict=True))), found.outputs

        self._layout = layout

    def call(self, state: StreamState, inputs: Mapping[str, Any], out: Any, as_entries: bool) -> list[Any]:
        arrays, layout, outputs = self.accept(inputs)
        executor: HostExecutor = state.executor  # type: ignore[assignment]
        if out is None and not self._patterns:
            made, dense = executor.call(layout, arrays), self._host.dense_result
            return [dense(output.port, flat, output.shape) for output, flat in zip(outputs, made)]  # noqa: B905
        if type(out) is np.ndarray and len(outputs) == 1 and _is_storage(out, outputs[0]):
            are_in_place = all(map(is_, inputs.values(), arrays))
            if are_in_place and not _overlaps(out, arrays):
                executor.call(layout, arrays, (out,))
                return [out]
        outs = (None,) * len(outputs) if out is None else self._signature.outs(out)
        targets = () if out is None else self._targets(inputs, arrays, outputs, outs)
        flats = dict(zip(self._buffers, executor.call(layout, arrays, targets, True)))  # noqa: B905
        if state.patterns and self._lacks_pattern(flats):
            flats |= state.patterns.arrays(self._host, executor.left)
        return [self._result(output, flats, given, as_entries) for output, given in zip(outputs, outs)]  # noqa: B905

    def accept(self, inputs: Mapping[str, Any]) -> tuple[tuple[Array, ...], bytes, list[Output]]:
        """Validate and pack. Gives what `HostExecutor.call` takes, and the results' shapes."""
        given = () if inputs.keys() == self._names else self._signature.sizes_of_call(inputs)
        arrays: list[Array] = []
        shapes, counts = [], []
        for port in self._ports:
            value = inputs[port.name]
            if type(value) is np.ndarray and value.dtype is port.plain_type and value.ndim == port.rank:
                flags = value.flags
                if flags.c_contiguous and flags.aligned:
                    arrays.append(value)
                    shapes.append(value.shape)
                    continue
            packed = self._libraries.of(value, port.name).pack(port, value)[1]
            shapes.append(packed.shape)
            for name in port.buffers:
                array = packed.arrays[name]
                arrays.append(array if array.flags.aligned else array.copy())
            for name in port.counts:
                counts.append(packed.counts[name])
        return tuple(arrays), *self._layout(tuple(shapes), given, *counts)

    def _lacks_pattern(self, flats: Mapping[str, Any]) -> bool:
        for name in self._patterns:  # noqa: SIM110 - a generator would double the cost.
            if flats[name] is None:
                return True
        return False

    def _targets(
        self, inputs: Mapping[str, Any], arrays: Sequence[Array], outputs: Sequence[Output], outs: Sequence[Any]
    ) -> tuple[Array | None, ...]:
        """For each of the results' buffers, the part of `outs` that kernels can write straight into, if any.

        Even an input that they read from a copy has to outlast a call that fails halfway.
        """
        host, targets = self._host, {}
        read = [*arrays, *[host.footprint(value) for value in inputs.values() if not _is_among(value, arrays)]]
        for output, given in zip(outputs, outs):  # noqa: B905
            if given is not None:
                stored = self._libraries.of(given, "out").storage_of_out(output.port, given, output.shape)
                if stored is not None and stored.flags.aligned and not _overlaps(stored, read):
                    targets[output.port.values] = stored
        if len(outs) > 1:
            named = zip(outputs, outs, strict=True)
            check_apart({output.port.name: host.footprint(given) for output, given in named if given is not None})
        return tuple(map(targets.get, self._buffers))

    def _result(self, output: Output, flats: Mapping[str, Any], out: Any, as_entries: bool) -> Any:
        port, host = output.port, self._host
        if port.is_sparse:
            counts = {name: len(flats[coordinates]) for name, coordinates in port.counts.items()}
            packed = Packed(output.shape, {name: flats[name] for name in port.buffers}, counts)
            return unpack(port.decl, packed) if as_entries else host.sparse_result(port, packed)
        if (flat := flats[port.values]) is None:
            return out
        result = host.dense_result(port, flat, output.shape)
        if out is None:
            return result
        host.assign(out, result)
        return out


def _is_storage(out: Array, output: Output) -> bool:
    return out.dtype is output.port.plain_type and out.shape == output.shape and out.flags.carray


def _is_among(value: object, arrays: Sequence[Array]) -> bool:
    for array in arrays:  # noqa: SIM110
        if array is value:
            return True
    return False


def _overlaps(array: Array, others: Sequence[Array]) -> bool:
    for other in others:  # noqa: SIM110
        if np.may_share_memory(array, other):
            return True
    return False
