"""A loaded program with some of its arguments bound: binding more, updating them, and calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparsec.api.array_library import Library
from sparsec.api.device_arrays import DeviceArrays
from sparsec.api.device_calls import DeviceCalls, Operand
from sparsec.api.host_calls import HostCalls
from sparsec.api.libraries import Libraries
from sparsec.api.ports import Port
from sparsec.api.signature import Signature, listed
from sparsec.api.staging import as_bytes, snapshot
from sparsec.api.stream_states import StreamState, StreamStates
from sparsec.api.value_order import ValueOrder
from sparsec.diagnostics import Error
from sparsec.ir.types import DType
from sparsec.runtime.devices.device import Memory
from sparsec.runtime.executor.host_executor import HostExecutor
from sparsec.runtime.storage.conversion import check_unrounded
from sparsec.runtime.storage.dense import Shape
from sparsec.runtime.storage.operands import is_sparse
from sparsec.runtime.storage.packing import Packed
from sparsec.runtime.storage.size_binding import Sizes
from sparsec.runtime.storage.validation import naming
from sparsec.tensor import numeric_array


@dataclass(frozen=True)
class _Bound:
    port: Port
    library: Library
    shape: Shape
    counts: dict[str, int]
    order: ValueOrder | None
    """None if a dense array was given for a dense operand."""


class Binding:
    """One thread uses it at a time."""

    def __init__(self, state: StreamState, libraries: Libraries, sizes: Sizes, bound: Mapping[str, _Bound]) -> None:
        self._states, self._libraries, self._sizes, self._bound = StreamStates(state), libraries, sizes, bound
        self.manifest, self._device = state.executor.executable.manifest, state.executor.executable.device
        self.signature = Signature(self.manifest, sizes, set(bound))
        on_device = [each.library for each in bound.values() if each.library is not libraries.host]
        self.device_calls = DeviceCalls(self.signature, libraries, self._states, on_device)
        executor = state.executor
        self.host_calls = HostCalls(self.signature, libraries, executor) if isinstance(executor, HostExecutor) else None

    def bind(self, inputs: Mapping[str, Any], ports: Mapping[str, Port], program: Binding | None = None) -> Binding:
        """With `program`, which is of the same spec and has only its constants bound, go on in that one."""
        given = self.signature.sizes_among(inputs, ports)
        if program is not None:
            return self._moved_to(program).bind(inputs, ports)
        sizes, bound, operands = self._sizes.including(given), dict(self._bound), []
        scalars: dict[str, int] = {}
        for name, value in inputs.items():
            if name not in ports:
                continue
            port, library = ports[name], self._libraries.of(value, name)
            library.refuse_capture()
            holder, packed = library.pack(port, value, is_kept=True)
            sizes.bind(port.decl, packed.shape)
            operands.append((holder, packed))
            order = _order_of(port, value, library, holder, packed)
            bound[name] = _Bound(port, library, packed.shape, packed.counts, order)
            scalars |= packed.counts | {port.decl.is_bound.name: 1}
        return Binding(self._with_snapshots(operands, scalars | sizes.values), self._libraries, sizes, bound)

    def update(self, inputs: Mapping[str, Any]) -> None:
        updatable = [decl.name for decl in self.manifest.arguments if decl.name in self._bound]
        if others := inputs.keys() - set(updatable):
            name = min(others)
            raise Error(f"{name} cannot be updated: it is not a bound argument (those are: {listed(updatable)})")
        updates = {name: self._new_values(self._bound[name], value) for name, value in inputs.items()}
        state = self._with_snapshots([operand for operand, _ in updates.values()], {})
        self.device_calls.forget_shortcut()
        self._bound = {**self._bound, **{name: bound for name, (_, bound) in updates.items()}}
        self._states.start_anew(state)

    def abandon_call(self) -> None:
        """Forget a call that will never end, because its thread was left behind by a fork."""
        self.device_calls.recover(self._states.latest, entered=False)

    def call(self, inputs: Mapping[str, Any], out: Any, as_entries: bool = False) -> list[Any]:
        """`as_entries` gives sparse results as `Tensor`s, for operands on the host."""
        if self.host_calls is None:
            return self.device_calls.call(inputs, out, as_entries)
        return self.host_calls.call(self._states.latest, inputs, out, as_entries)

    def _moved_to(self, program: Binding) -> Binding:
        moved = {name: each for name, each in self._bound.items() if name in program.signature.arguments}
        memories: dict[str, Memory] = {}
        scalars = dict(self._sizes.values)
        executor = self._states.latest.executor
        for each in moved.values():
            memories |= {buffer.name: executor.bound_memory(buffer.name) for buffer in each.port.decl.buffers()}
            scalars |= each.counts | {each.port.decl.is_bound.name: 1}
        with self.device_calls.on_device():
            state = program._states.latest.with_operands(memories, scalars)
        return Binding(state, self._libraries, self._sizes, {**program._bound, **moved})

    def _with_snapshots(self, operands: Sequence[Operand], scalars: Mapping[str, int]) -> StreamState:
        host, libraries = self._libraries.host, dict.fromkeys(library for library, _ in operands)
        with self.device_calls.on_device(sorted(libraries, key=lambda library: library is not host)) as state:
            arrays = [(library, *named) for library, packed in operands for named in packed.arrays.items()]
            bound = state.with_operands({name: snapshot(library, array) for library, name, array in arrays}, scalars)
            if list(libraries) == [host]:  # The caller knows nothing of this stream, so no graph would wait for it.
                self._device.synchronize()
            return bound

    def _new_values(self, bound: _Bound, value: Any) -> tuple[Operand, _Bound]:
        port, library, order = bound.port, self._libraries.of(value, bound.port.name), bound.order
        library.refuse_capture()
        given = library.unwrap(value, port.name) if isinstance(library, DeviceArrays) else library.to_host(value)
        if not isinstance(library, DeviceArrays) and not is_sparse(given):
            given = numeric_array(given, port.name)
        shape = tuple(given.shape)
        with naming(port.name):
            is_list = order is not None and not is_sparse(given) and order.takes_as_list(shape)
        if order is None or not is_list:
            return self._same_pattern(bound, library, value, shape)
        if port.is_mask:
            raise Error(f"{port.name} is a sparse bool, which is true at every entry and has no values to update")
        with naming(port.name):
            order.check()
        if isinstance(library, DeviceArrays) and order.placement.is_identity and port.decl.dtype is not DType.BOOL:
            stored = library.stored(given, port.decl.dtype)
            if stored is not None:
                return (library, Packed(bound.shape, {port.values: stored}, {})), bound
        with naming(port.name):
            values = numeric_array(library.to_host(given), "the values")
            check_unrounded(value, values, port.decl.dtype)
            if port.decl.dtype is DType.BOOL and values.dtype != bool and not values.all():
                raise Error("a listed zero counts as true, which may not be meant; give the values as bools")
            stored = order.placement.store(values.reshape(-1), port.decl.dtype)
        return (self._libraries.host, Packed(bound.shape, {port.values: stored}, {})), bound

    def _same_pattern(self, bound: _Bound, library: Library, value: Any, shape: Shape) -> tuple[Operand, _Bound]:
        """The values of a whole new operand."""
        port = bound.port
        if shape != bound.shape:
            listed = f"its {bound.order.placement.given} values, or " if bound.order else ""
            raise Error(f"updating {port.name} takes {listed}an operand of shape {bound.shape}, not of shape {shape}")
        holder, packed = library.pack(port, value, is_kept=True)
        pattern = [name for name in packed.arrays if name != port.values]
        if packed.counts != bound.counts or not all(self._holds(n, holder.to_host(packed.arrays[n])) for n in pattern):
            raise Error(f"the new {port.name} has another pattern than the bound one; bind it instead")
        if bound.order is not None:
            bound = replace(bound, order=replace(bound.order, latest=_order_of(port, value, library, holder, packed)))
        values = {name: array for name, array in packed.arrays.items() if name == port.values}
        return (holder, replace(packed, arrays=values)), bound

    def _holds(self, name: str, array: Any) -> bool:
        with self.device_calls.on_device() as state:
            memory = state.executor.bound_memory(name)
            held = np.empty(memory.nbytes, np.uint8)
            self._device.read(held, memory)
        return np.array_equal(held, as_bytes(array))


def _order_of(port: Port, value: Any, library: Library, holder: Library, packed: Packed) -> ValueOrder | None:
    if packed.placement is None:
        return None
    is_sorted = packed.placement.is_identity and getattr(value, "format", "") == port.format
    if is_sorted or isinstance(holder, DeviceArrays) or port.is_mask:  # A device's is sorted; a mask takes no values.
        return ValueOrder(packed.shape, packed.placement)
    return ValueOrder.of(packed.shape, packed.placement, partial(library.to_host, value))
