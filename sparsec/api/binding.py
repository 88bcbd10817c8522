"""A loaded program with some of its arguments bound: binding more, updating them, and calls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparsec.api.array_library import Library
from sparsec.api.device_arrays import DeviceArrays
from sparsec.api.libraries import Libraries
from sparsec.api.overlap import check_apart
from sparsec.api.ports import Port
from sparsec.api.results import Output, Results
from sparsec.api.shortcut import Shortcut
from sparsec.api.staging import as_bytes, snapshot
from sparsec.api.stream_states import StreamState, StreamStates
from sparsec.api.value_order import ValueOrder
from sparsec.diagnostics import Error, did_you_mean
from sparsec.ir.types import DType
from sparsec.runtime.devices.device import Memory
from sparsec.runtime.executor.formulas import formula
from sparsec.runtime.storage.conversion import check_unrounded
from sparsec.runtime.storage.dense import Shape
from sparsec.runtime.storage.operands import is_sparse
from sparsec.runtime.storage.packing import Packed
from sparsec.runtime.storage.size_binding import Sizes
from sparsec.runtime.storage.validation import naming
from sparsec.shapes import MAX_EXTENT
from sparsec.tensor import numeric_array

Operand = tuple[Library, Packed]


@dataclass(frozen=True)
class _Bound:
    port: Port
    library: Library
    shape: Shape
    counts: dict[str, int]
    order: ValueOrder | None
    """None if a dense array was given for a dense operand."""


@dataclass(frozen=True)
class _Layout:
    """What follows from the shapes and counts of a call's operands, which `key` lists."""

    key: list[object]
    names: list[str]
    scalars: dict[str, int]
    outputs: list[Output]


class Binding:
    """One thread uses it at a time."""

    def __init__(self, state: StreamState, libraries: Libraries, sizes: Sizes, bound: Mapping[str, _Bound]) -> None:
        self._states, self._libraries, self._sizes, self._bound = StreamStates(state), libraries, sizes, bound
        self.manifest, self._device = state.executor.executable.manifest, state.executor.executable.device
        self.free_ports = {decl.name: Port(decl) for decl in self.manifest.arguments if decl.name not in bound}
        self._result_ports = [Port(decl) for decl in self.manifest.results]
        self._no_outs = (None,) * len(self._result_ports)
        self._layout: _Layout | None = None
        self._shortcut: Shortcut | None = None
        ports = (*self.free_ports.values(), *self._result_ports)
        self._is_plain = len(self._result_ports) == 1 and all(port.is_row_major for port in ports)
        takes_arrays = any(port.rank for port in self.free_ports.values())
        on_device = [each.library for each in bound.values() if each.library is not libraries.host]
        self._default_library = on_device[-1] if on_device and not takes_arrays else libraries.host

    def bind(self, inputs: Mapping[str, Any], ports: Mapping[str, Port], program: Binding | None = None) -> Binding:
        """With `program`, which is of the same spec and has only its constants bound, go on in that one."""
        self._check_names(inputs, ports)
        if program is not None:
            return self._moved_to(program).bind(inputs, ports)
        sizes, bound, operands = self._sizes.copy(), dict(self._bound), []
        scalars: dict[str, int] = {}
        for name, value in inputs.items():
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
            raise Error(f"{name} cannot be updated: it is not a bound argument (those are: {_listed(updatable)})")
        updates = {name: self._new_values(self._bound[name], value) for name, value in inputs.items()}
        state = self._with_snapshots([operand for operand, _ in updates.values()], {})
        self._shortcut = None
        self._bound = {**self._bound, **{name: bound for name, (_, bound) in updates.items()}}
        self._states.start_anew(state)

    def abandon_call(self) -> None:
        """Forget a call that will never end, because its thread was left behind by a fork."""
        self._recover(self._states.latest, entered=False)

    def call(self, inputs: Mapping[str, Any], out: Any, as_entries: bool = False) -> list[Any]:
        """`as_entries` gives sparse results as `Tensor`s, for operands on the host."""
        if self._shortcut is not None:
            try:
                if (result := self._shortcut.call(inputs, out)) is not None:
                    return [result]
            except BaseException:
                with self.on_device() as state:
                    self._recover(state, entered=True)
                raise
            self._shortcut = None
        operands, layout, libraries = self.accept(inputs)
        outs = self._no_outs if out is None else self._outs(out, libraries)
        streams = [library.stream() for library in libraries]
        if any(streams) and (captured := next(filter(self._device.is_capturing, streams), 0)):
            with self._states.capturing(captured) as state:
                return self._call_in(state, inputs, operands, layout, outs, libraries, as_entries)
        state = self._states.on(streams[-1])
        values = self._call_in(state, inputs, operands, layout, outs, libraries, as_entries)
        if self._is_plain and (self._device.is_host or libraries[-1] is not self._libraries.host):
            self._shortcut = self._shortcut_for(state, layout, operands, libraries[-1])
        return values

    def _call_in(
        self,
        state: StreamState,
        inputs: Mapping[str, Any],
        operands: Sequence[Operand],
        layout: _Layout,
        outs: Sequence[Any],
        libraries: Sequence[Library],
        as_entries: bool,
    ) -> list[Any]:
        library, device = libraries[-1], self._device
        results = Results(library, state.outputs)
        if outs is not self._no_outs:
            footprints = [library.footprint(v) for name, v in inputs.items() if self._libraries.of(v, name) is library]
            for output, given in zip(layout.outputs, outs, strict=True):
                if given is not None:
                    results.offer(output, given, footprints)
            if len(outs) > 1:
                named = zip(self._result_ports, outs, strict=True)
                check_apart({port.name: library.footprint(given) for port, given in named if given is not None})
        entered = 0
        try:
            for each in libraries:
                device.enter(each.stream(), state.fence if each is library else None)
                entered += 1
            memories = state.place(operands)
            patterns = state.patterns if library.copies_lazily else None
            scalars = results.run(state.executor, layout.names, memories, layout.scalars, patterns is not None)
            if patterns and (left := state.executor.left):
                results.adopt(patterns.arrays(library, left))
            results.download()
        except BaseException:
            self._recover(state, entered > 0)
            raise
        finally:
            for _ in range(entered):
                device.leave()
        outputs = zip(layout.outputs, outs, strict=True)
        return [results.value(output, scalars, given, as_entries) for output, given in outputs]

    def accept(self, inputs: Mapping[str, Any]) -> tuple[list[Operand], _Layout, list[Library]]:
        """Validate and pack a call's inputs. The last of the libraries is the one for its results."""
        if inputs.keys() != self.free_ports.keys():
            self._check_names(inputs, self.free_ports)
            missing = [name for name in self.free_ports if name not in inputs]
            raise Error(f"{self.manifest.name} needs a value for {_listed(missing)}")
        operands, libraries = [], [self._default_library]
        key: list[object] = []
        for name, port in self.free_ports.items():
            value = inputs[name]
            library = self._libraries.of(value, name)
            operand = library.pack(port, value)
            operands.append(operand)
            key += (operand[1].shape, operand[1].counts)
            if library is not libraries[-1] and library is not self._libraries.host:
                libraries = self._ending_with(library, libraries)
        if self._layout is None or self._layout.key != key:
            self._layout = self._lay_out(key, operands)
        return operands, self._layout, libraries

    @contextmanager
    def on_device(self, libraries: Sequence[Library] = ()) -> Iterator[StreamState]:
        """Work that follows the latest call, and that of these libraries. It goes on the last one's stream."""
        state, (*others, last) = self._states.latest, libraries or [self._libraries.host]
        with ExitStack() as stack:
            for library in others:
                stack.enter_context(self._device.entered(library.stream()))
            stack.enter_context(self._device.entered(last.stream(), state.fence))
            yield state

    def _ending_with(self, library: Library, libraries: list[Library]) -> list[Library]:
        return [*(other for other in libraries if other not in (library, self._libraries.host)), library]

    def _outs(self, out: Any, libraries: list[Library]) -> Sequence[Any]:
        """One array or None for each result. Results come from the library of `out`, which `libraries` is told."""
        outs, ports = out if isinstance(out, tuple | list) else (out,), self._result_ports
        if len(outs) != len(ports):
            raise Error(
                f"out must be an array, or a tuple with one or None, for each of: {_listed([p.name for p in ports])}"
            )
        chosen = None
        for port, given in zip(ports, outs, strict=True):
            if given is None:
                continue
            if port.is_sparse:
                raise Error(f"out cannot take {port.name}, which is sparse")
            library = self._libraries.of(given, "out")
            if chosen is not None and library is not chosen:
                raise Error("out must hold arrays of one library, on one device")
            chosen = library
        if chosen is not None and chosen is not libraries[-1]:
            libraries[:] = self._ending_with(chosen, libraries)
        return outs

    def _lay_out(self, key: list[Any], operands: Sequence[Operand]) -> _Layout:
        sizes = self._sizes.copy()
        scalars: dict[str, int] = {}
        for port, (_, packed) in zip(self.free_ports.values(), operands, strict=True):
            sizes.bind(port.decl, packed.shape)
            scalars |= packed.counts | {port.decl.is_bound.name: 0}
        sizes.require(self.manifest.sizes)
        outputs = [Output(port, _result_shape(port, sizes)) for port in self._result_ports]
        return _Layout(key, [name for _, packed in operands for name in packed.arrays], scalars | sizes.values, outputs)

    def _shortcut_for(
        self, state: StreamState, layout: _Layout, operands: Sequence[Operand], library: Library
    ) -> Shortcut | None:
        recording, output = state.executor.recording, layout.outputs[0]
        if recording is None or [length for _, length in recording.results] != [output.length]:
            return None
        if any(holder is not library for holder, _ in operands):
            return None
        inputs = [(port, packed.shape) for port, (_, packed) in zip(self.free_ports.values(), operands, strict=True)]
        return Shortcut(recording, state.fence, self._libraries, library, inputs, output)

    def _recover(self, state: StreamState, entered: bool) -> None:
        """Nothing may still run on the caller's arrays, and the device gets back what can be spared."""
        if entered:
            with suppress(Error):
                self._device.synchronize()
        self._shortcut = None
        state.free()

    def _moved_to(self, program: Binding) -> Binding:
        moved = {name: each for name, each in self._bound.items() if name in program.free_ports}
        memories: dict[str, Memory] = {}
        scalars = dict(self._sizes.values)
        executor = self._states.latest.executor
        for each in moved.values():
            memories |= {buffer.name: executor.bound_memory(buffer.name) for buffer in each.port.decl.buffers()}
            scalars |= each.counts | {each.port.decl.is_bound.name: 1}
        with self.on_device():
            state = program._states.latest.with_operands(memories, scalars)
        return Binding(state, self._libraries, self._sizes, {**program._bound, **moved})

    def _with_snapshots(self, operands: Sequence[Operand], scalars: Mapping[str, int]) -> StreamState:
        host, libraries = self._libraries.host, dict.fromkeys(library for library, _ in operands)
        with self.on_device(sorted(libraries, key=lambda library: library is not host)) as state:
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
        with self.on_device() as state:
            memory = state.executor.bound_memory(name)
            held = np.empty(memory.nbytes, np.uint8)
            self._device.read(held, memory)
        return np.array_equal(held, as_bytes(array))

    def _check_names(self, inputs: Mapping[str, Any], ports: Mapping[str, Port]) -> None:
        for name in inputs:
            if name in self._bound:
                is_argument = any(decl.name == name for decl in self.manifest.arguments)
                raise Error(f"{name} is {'bound already; use update' if is_argument else 'compiled in'}")
            if name not in ports:
                hint = did_you_mean(name, list(ports)) or f"it takes {_listed(list(ports))}"
                raise Error(f"{self.manifest.name} has no argument {name}; {hint}")


def _order_of(port: Port, value: Any, library: Library, holder: Library, packed: Packed) -> ValueOrder | None:
    if packed.placement is None:
        return None
    is_sorted = packed.placement.is_identity and getattr(value, "format", "") == port.format
    if is_sorted or isinstance(holder, DeviceArrays) or port.is_mask:  # A device's is sorted; a mask takes no values.
        return ValueOrder(packed.shape, packed.placement)
    return ValueOrder.of(packed.shape, packed.placement, partial(library.to_host, value))


def _result_shape(port: Port, sizes: Sizes) -> Shape:
    try:
        shape = tuple(formula(extent)(sizes.values) for extent in port.decl.shape)
    except KeyError as missing:
        raise Error(f"the shape of {port.name} depends on {missing}, which is not a size") from None
    if not all(0 <= extent <= MAX_EXTENT for extent in shape):
        known = ", ".join(f"{name} = {value}" for name, value in sizes.values.items())
        raise Error(f"{port.name} would have the shape {shape}, as {known}; sizes lie between 0 and 2^63 - 1")
    return shape


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) or "none"
