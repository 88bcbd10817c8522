"""Calls on a device that Python gives its work: the streams that they go on, and the arrays that they move."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sparsec.api.array_library import Library
from sparsec.api.device_arrays import DeviceArrays
from sparsec.api.libraries import Libraries
from sparsec.api.overlap import check_apart
from sparsec.api.results import Output, Results
from sparsec.api.shortcut import Shortcut
from sparsec.api.signature import GivenSizes, Signature
from sparsec.api.stream_states import StreamState, StreamStates
from sparsec.diagnostics import Error
from sparsec.runtime.storage.packing import Packed

Operand = tuple[Library, Packed]


@dataclass(frozen=True)
class _Layout:
    """What follows from the shapes and counts of a call's operands, which `key` lists."""

    key: list[object]
    names: list[str]
    scalars: dict[str, int]
    outputs: list[Output]


class DeviceCalls:
    """Those of one binding. `bound` has the libraries of its operands on the device."""

    def __init__(
        self, signature: Signature, libraries: Libraries, states: StreamStates, bound: Sequence[Library]
    ) -> None:
        self._signature, self._libraries = signature, libraries
        self._states, self._device = states, states.latest.device
        self._no_outs = (None,) * len(signature.results)
        self._layout: _Layout | None = None
        self._shortcut: Shortcut | None = None
        ports = (*signature.arguments.values(), *signature.results)
        self._is_plain = len(signature.results) == 1 and all(port.is_row_major for port in ports)
        takes_arrays = any(port.rank for port in signature.arguments.values())
        self._default_library = bound[-1] if bound and not takes_arrays else libraries.host

    def call(self, inputs: Mapping[str, Any], out: Any, as_entries: bool) -> list[Any]:
        if self._shortcut is not None:
            try:
                if (result := self._shortcut.call(inputs, out)) is not None:
                    return [result]
            except BaseException:
                with self.on_device() as state:
                    self.recover(state, entered=True)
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
        if self._is_plain and isinstance(libraries[-1], DeviceArrays) and len(inputs) == len(operands):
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
                named = zip(self._signature.results, outs, strict=True)
                check_apart({port.name: library.footprint(given) for port, given in named if given is not None})
        entered = 0
        try:
            for each in libraries:
                device.enter(each.stream(), state.fence if each is library else None)
                entered += 1
            memories = results.in_use = state.place(operands)
            patterns = state.patterns if library.copies_lazily else None
            scalars = state.executor.run(layout.names, memories, layout.scalars, results.provide, patterns is not None)
            if patterns and (left := state.executor.left):
                results.adopt(patterns.arrays(library, left))
            results.download()
        except BaseException:
            self.recover(state, entered > 0)
            raise
        finally:
            for _ in range(entered):
                device.leave()
        outputs = zip(layout.outputs, outs, strict=True)
        return [results.value(output, scalars, given, as_entries) for output, given in outputs]

    def accept(self, inputs: Mapping[str, Any]) -> tuple[list[Operand], _Layout, list[Library]]:
        """Validate and pack a call's inputs. The last of the libraries is the one for its results."""
        given = () if inputs.keys() == self._signature.arguments.keys() else self._signature.sizes_of_call(inputs)
        operands, libraries = [], [self._default_library]
        key: list[object] = [given]
        for name, port in self._signature.arguments.items():
            value = inputs[name]
            library = self._libraries.of(value, name)
            operand = library.pack(port, value)
            operands.append(operand)
            key += (operand[1].shape, operand[1].counts, *operand[1].arrays)
            if library is not libraries[-1] and library is not self._libraries.host:
                libraries = self._ending_with(library, libraries)
        if self._layout is None or self._layout.key != key:
            self._layout = self._lay_out(key, operands, given)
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

    def forget_shortcut(self) -> None:
        self._shortcut = None

    def recover(self, state: StreamState, entered: bool) -> None:
        """Nothing may still run on the caller's arrays, and the device gets back what can be spared."""
        if entered:
            with suppress(Error):
                self._device.synchronize()
        self._shortcut = None
        state.free()

    def _ending_with(self, library: Library, libraries: list[Library]) -> list[Library]:
        return [*(other for other in libraries if other not in (library, self._libraries.host)), library]

    def _outs(self, out: Any, libraries: list[Library]) -> Sequence[Any]:
        """Results come from the library of `out`, which `libraries` is told."""
        outs = self._signature.outs(out)
        chosen = {self._libraries.of(given, "out") for given in outs if given is not None}
        if len(chosen) > 1:
            raise Error("out must hold arrays of one library, on one device")
        for library in chosen - {libraries[-1]}:
            libraries[:] = self._ending_with(library, libraries)
        return outs

    def _lay_out(self, key: list[Any], operands: Sequence[Operand], given: GivenSizes) -> _Layout:
        sized = self._signature.sized([packed.shape for _, packed in operands], given)
        counts = {name: count for _, packed in operands for name, count in packed.counts.items()}
        return _Layout(
            key, [name for _, packed in operands for name in packed.arrays], sized.scalars | counts, sized.outputs
        )

    def _shortcut_for(
        self, state: StreamState, layout: _Layout, operands: Sequence[Operand], library: DeviceArrays
    ) -> Shortcut | None:
        recording, output = state.executor.recording, layout.outputs[0]
        if recording is None or [length for _, length in recording.results] != [output.length]:
            return None
        if any(holder is not library for holder, _ in operands):
            return None
        inputs = [
            (port, packed.shape) for port, (_, packed) in zip(self._signature.arguments.values(), operands, strict=True)
        ]
        return Shortcut(recording, state.fence, self._libraries, library, inputs, output)
