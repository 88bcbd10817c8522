"""Repeat a call whose arrays are all used in place, as a solver's loop does, with the least work that is safe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sparsec.api.device_arrays import DeviceArrays
from sparsec.api.libraries import Libraries
from sparsec.api.ports import Port
from sparsec.api.results import Output, overlaps
from sparsec.runtime.devices.device import Fence
from sparsec.runtime.executor.recording import Recording
from sparsec.runtime.storage.dense import Shape


class Shortcut:
    """A recorded call on one stream: dense, row-major operands of these shapes and one such result, of one library."""

    def __init__(
        self,
        recording: Recording,
        fence: Fence,
        libraries: Libraries,
        library: DeviceArrays,
        inputs: Sequence[tuple[Port, Shape]],
        output: Output,
    ) -> None:
        self._recording, self._libraries, self._library = recording, libraries, library
        self._inputs, self._output, self._fence, self._stream = inputs, output, fence, library.stream()

    def call(self, inputs: Mapping[str, Any], out: Any) -> Any:
        """The result, or None, with nothing done, if the call is unlike the recorded one or anything is amiss."""
        library, port, shape = self._library, self._output.port, self._output.shape
        device, stream = library.device, library.stream()
        if len(inputs) != len(self._inputs) or stream != self._stream or (stream and device.is_capturing(stream)):
            return None
        memories = []
        for operand, its_shape in self._inputs:
            value = inputs.get(operand.name)
            if self._libraries.of(value, operand.name) is not library:
                return None
            if (memory := library.in_place(operand, value, its_shape)) is None:
                return None
            memories.append(memory)
        if out is None:
            stored = library.empty(self._output.length, port.decl.dtype)
        else:
            is_alike = not isinstance(out, (tuple, list)) and self._libraries.of(out, "out") is library
            stored = library.storage_of_out(port, out, shape) if is_alike else None
        if stored is None or (memory := library.memory(stored)) is None or overlaps(memory, memories):
            return None
        memories.append(memory)
        device.enter(stream, self._fence)
        try:
            self._recording.replay(memories)
        finally:
            device.leave()
        return library.dense_result(port, stored, shape) if out is None else out
