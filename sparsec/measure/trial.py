"""A kernel with its operands on the device, to be checked and then timed."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from sparsec.api import Kernel
from sparsec.api.host_arrays import HostArrays
from sparsec.api.resident import ResidentCall
from sparsec.api.results import Results
from sparsec.api.staging import Staging
from sparsec.ir.storage import Buffer
from sparsec.runtime.device import Memory
from sparsec.runtime.unpacking import unpack
from sparsec.tensor import Array, Tensor

_POISON = 0xFF
"""In every byte, it makes a NaN of each real type, and -1 of each integer."""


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
        super().__init__(binding, kernel.device, {name: inputs[name] for name in inputs if name not in bound})

    def results(self) -> dict[str, Tensor | Array]:
        """Of one more run, into poisoned memory: what it fails to write cannot pass for right."""
        layout, results = self._layout, Results(HostArrays(self._device), Staging(self._device))

        def poisoned(buffer: Buffer, length: int) -> Memory:
            memory = results.provide(buffer, length)
            self._device.upload(memory, np.full(memory.nbytes, _POISON, np.uint8))
            return memory

        with self._binding.on_device() as executor:
            scalars = executor.run(layout.names, self._memories, layout.scalars, poisoned)
            results.download()
        return {
            output.port.name: unpack(output.port.decl, results.packed(output, scalars))
            if output.port.is_sparse
            else np.asarray(results.dense(output, None))
            for output in layout.outputs
        }
