"""The CPU as a device: its memory is NumPy's, and its work is done when a call returns."""

from __future__ import annotations

from functools import cache

import numpy as np

from sparsec.ir.steps import Launch
from sparsec.memory import require_memory
from sparsec.runtime.devices.device import Device, Launcher, Memory, OutOfMemory
from sparsec.runtime.devices.host.jit import Library
from sparsec.runtime.devices.host.pool import Pool, pool_of, thread_count
from sparsec.runtime.devices.host.runtime import runtime
from sparsec.tensor import Array


class HostDevice(Device):
    name = "cpu"
    is_host = runs_steps = True

    def __init__(self) -> None:
        self.processors = thread_count()

    @property
    def pool(self) -> Pool:
        return pool_of(self.processors)

    def allocate(self, nbytes: int) -> Memory:
        """The memory's owner is an array of exactly its bytes."""
        require_memory(nbytes, "a buffer")
        try:
            array = runtime().empty(nbytes, np.dtype(np.uint8))
        except MemoryError:
            raise OutOfMemory(f"the host has no room for {nbytes} more bytes") from None
        return Memory(array.ctypes.data, nbytes, array)

    def upload(self, target: Memory, source: Array) -> None:
        self.pool.transfer(target.address, source.ctypes.data, source.nbytes)

    def download(self, target: Array, source: Memory, offset: int = 0) -> None:
        self.pool.transfer(target.ctypes.data, source.address + offset, target.nbytes)

    def copy(self, target: Memory, source: Memory, nbytes: int) -> None:
        self.pool.transfer(target.address, source.address, nbytes)

    def zero(self, target: Memory, nbytes: int) -> None:
        self.pool.transfer(target.address, 0, nbytes)

    def load(self, code: bytes) -> HostModule:
        return HostModule(Library(code), self.pool)


class HostModule:
    def __init__(self, library: Library, pool: Pool) -> None:
        self._library, self._pool, self.address = library, pool, cache(library.address)

    def __call__(self, step: Launch) -> Launcher:
        return self._pool.launcher(self._library, step.kernel, len(step.arguments))
