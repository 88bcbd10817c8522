"""A kernel with its operands on the device, to be checked and then timed."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from sparsec.api import Kernel
from sparsec.api.host_arrays import HostArrays
from sparsec.api.library import Library
from sparsec.api.resident import ResidentCall
from sparsec.api.results import Results
from sparsec.api.staging import Staging
from sparsec.ir.storage import Buffer
from sparsec.runtime.device import Device, Memory
from sparsec.runtime.unpacking import unpack
from sparsec.tensor import Array, Tensor

_POISON = 0xFF
"""In every byte, it makes a NaN of each real type, and -1 of each integer."""
_UPLOADED_POISON = 1 << 12


class Trial(ResidentCall):
    """The `bound` inputs are prepared once, which takes `preparation` seconds. The rest are run on as given.

    Its `time` is a `Timer`. Unless told otherwise, the sparse arguments are bound.
    """

    def __init__(self, kernel: Kernel, inputs: Mapping[str, Any], bound: Collection[str] | None = None) -> None:
        if bound is None:
            bound = [decl.name for decl in kernel.manifest.arguments if decl.is_sparse and decl.name in inputs]
        start = time.perf_counter()
        binding = kernel.bind(**{name: inputs[name] for name in bound})._binding
        with binding.on_device():
            kernel.device.synchronize()
        self.preparation = time.perf_counter() - start
        self._free = {name: inputs[name] for name in inputs if name not in bound}
        super().__init__(binding, kernel.device, self._free)

    def results(self) -> dict[str, Tensor | Array]:
        """Of one more run, into poisoned memory: what it fails to write cannot pass for right."""
        results, scalars = self._run_poisoned(HostArrays(self._device))
        return {
            output.port.name: unpack(output.port.decl, results.packed(output, scalars))
            if output.port.is_sparse
            else np.asarray(results.dense(output, None))
            for output in self._layout.outputs
        }

    def returned(self) -> list[Any]:
        """The same, but as a call returns them: if the inputs are a library's arrays on the device, so are these."""
        library = self._binding.accept(self._free)[2][-1]
        results, scalars = self._run_poisoned(library)
        return [
            library.sparse_result(output.port, results.packed(output, scalars))
            if output.port.is_sparse
            else results.dense(output, None)
            for output in self._layout.outputs
        ]

    def _run_poisoned(self, library: Library) -> tuple[Results, Mapping[str, int]]:
        layout, results = self._layout, Results(library, Staging(self._device))

        def poisoned(buffer: Buffer, length: int) -> Memory:
            memory = results.provide(buffer, length)
            _poison(self._device, memory)
            return memory

        with self._binding.on_device([library]) as executor:
            scalars = executor.run(layout.names, self._memories, layout.scalars, poisoned)
            results.download()
        return results, scalars


def _poison(device: Device, memory: Memory) -> None:
    """Only the start is uploaded. The rest is copied from it, on the device."""
    done = min(memory.nbytes, _UPLOADED_POISON)
    device.upload(memory, np.full(done, _POISON, np.uint8))
    while step := min(done, memory.nbytes - done):
        device.copy(Memory(memory.address + done, step, memory), memory, step)
        done += step
