"""A call whose inputs and results stay on the device, so that timing it measures no transfers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from sparsec.api.binding import Binding
from sparsec.api.host_arrays import HostArrays
from sparsec.api.results import Results
from sparsec.api.staging import Staging
from sparsec.ir.storage import Buffer
from sparsec.runtime.devices.device import Device, Memory
from sparsec.runtime.executor.host_executor import HostExecutor


class ResidentCall:
    """The inputs are moved once, but are not bound: each run prepares from them anew, as a call does."""

    def __init__(self, binding: Binding, device: Device, inputs: Mapping[str, Any]) -> None:
        self._calls, self._device = binding.device_calls, device
        operands, self._layout, libraries = self._calls.accept(inputs)
        self._library = libraries[-1]
        with self._calls.on_device(libraries) as state:
            self._executor, self._memories = state.executor, state.place(operands)
            executor, leaves = state.executor, self._library.copies_lazily
            names, scalars = self._layout.names, self._layout.scalars
            self._run: Callable[[], object]
            if isinstance(executor, HostExecutor):
                arrays = tuple(memory.owner for memory in self._memories)
                self._run = partial(executor.call, executor.executable.layout(names, scalars), arrays, (), leaves)
            else:
                provide = partial(_reserve, Staging(device))
                self._run = partial(executor.run, names, self._memories, scalars, provide, leaves)
            self._run()
            device.synchronize()

    def time(self, repeats: int = 1) -> float:
        """The seconds of one run, averaged over that many in a row."""
        with self._calls.on_device():
            return self._device.time(self._run, repeats)

    def fetch(self, prepare: Callable[[Memory], None], *, as_entries: bool) -> list[Any]:
        """The results of one more run, into new memory that `prepare` is given first.

        They come as a call returns them or, `as_entries`, on the host and with sparse ones as `Tensor`s.
        """
        library = HostArrays(self._device) if as_entries else self._library
        layout, results = self._layout, Results(library, Staging(self._device))

        def provide(buffer: Buffer, length: int) -> Memory:
            memory = results.provide(buffer, length)
            prepare(memory)
            return memory

        with self._calls.on_device([library]):
            scalars = self._executor.run(layout.names, self._memories, layout.scalars, provide)
            results.download()
        return [results.value(output, scalars, as_entries=as_entries) for output in layout.outputs]


def _reserve(staging: Staging, buffer: Buffer, length: int) -> Memory:
    return staging.reserve(buffer.name, length * buffer.element.bytes)
