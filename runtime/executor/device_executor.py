"""Give a device the work of a program's steps, and replay a recording of them while the sizes stay the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self

from sparsec.ir.steps import PROCESSORS
from sparsec.ir.storage import Buffer
from sparsec.manifest.manifest import Manifest
from sparsec.runtime.devices.device import Device, Memory
from sparsec.runtime.executor import faults
from sparsec.runtime.executor.actions import Actions
from sparsec.runtime.executor.ahead import ahead_of_calls
from sparsec.runtime.executor.executable import Executable, Executor, Lasting, Provider
from sparsec.runtime.executor.frame import Block, Frame, Memos
from sparsec.runtime.executor.graphs import Graphs
from sparsec.runtime.executor.memory_pool import MemoryPool
from sparsec.runtime.executor.recording import Recording


class DeviceExecutable(Executable):
    def __init__(self, manifest: Manifest, code: bytes, device: Device) -> None:
        super().__init__(manifest, device)
        actions = Actions(device, device.load(code))
        self.body, self.prepare = actions.sequence(manifest.steps), actions.sequence(ahead_of_calls(manifest.steps))


class DeviceExecutor(Executor):
    executable: DeviceExecutable

    def __init__(self, executable: DeviceExecutable) -> None:
        self.executable = executable
        self._buffers: dict[str, Block] = {}
        self._scalars = {PROCESSORS.name: executable.device.processors}
        self._memos: Memos = {}
        self._pool, self._graphs = MemoryPool(executable.device), Graphs(executable.device)
        self._recording: Recording | None = None
        self._recorded_for: Mapping[str, int] | None = None
        self._final_scalars: Mapping[str, int] = {}
        self._leaves_patterns = False
        self._left: dict[Buffer, Lasting] = {}

    def twin(self) -> Self:
        twin = type(self)(self.executable)
        twin._buffers, twin._scalars, twin._memos = dict(self._buffers), dict(self._scalars), dict(self._memos)
        return twin

    def with_operands(self, memories: Mapping[str, Memory], scalars: Mapping[str, int]) -> Self:
        bound = self.twin()
        bound._buffers |= {name: Block(memory, memory.nbytes, lasting=True) for name, memory in memories.items()}
        bound._scalars |= scalars
        frame = Frame(bound._buffers, bound._scalars, bound._memos, bound._pool, bound._graphs)
        try:
            self.executable.prepare(frame)
        finally:
            frame.close()
        return bound

    def bound_memory(self, name: str) -> Memory:
        return self._buffers[name].memory

    def run(
        self,
        names: Sequence[str],
        memories: list[Memory],
        scalars: Mapping[str, int],
        provider: Provider,
        leaves_patterns: bool = False,
    ) -> Mapping[str, int]:
        if self._recording is not None and scalars is self._recorded_for and leaves_patterns == self._leaves_patterns:
            self._recording.replay(memories + [provider(buffer, length) for buffer, length in self._recording.results])
            return self._final_scalars
        self._recording, self._leaves_patterns, self._left = None, leaves_patterns, {}
        inputs = {name: Block(memory, memory.nbytes) for name, memory in zip(names, memories, strict=True)}
        frame = Frame(self._buffers | inputs, self._scalars | dict(scalars), self._memos, self._pool, self._graphs)
        del inputs
        frame.recording = recording = Recording(memories, Graphs(self.executable.device))
        frame.provider = provider
        try:
            self.executable.body(frame)
            self._deliver(frame)
            is_repeatable = frame.recording is recording
        finally:
            frame.close()
        if is_repeatable:
            recording.seal()
            self._pool.clear()
            self._recording, self._recorded_for, self._final_scalars = recording, scalars, frame.scalars
        return frame.scalars

    @property
    def left(self) -> Mapping[Buffer, Lasting]:
        return self._left

    @property
    def recording(self) -> Recording | None:
        return self._recording

    def free(self) -> None:
        self._recording, self._graphs = None, Graphs(self.executable.device)
        self._pool.clear()

    def _deliver(self, frame: Frame) -> None:
        """Copy the results that were not made in place: they are operands, other results, or memory to be reused."""
        for buffer, length_of in self.executable.results:
            block, length = frame.buffers[buffer.name], length_of(frame.scalars)
            nbytes = length * buffer.element.bytes
            if not 0 <= nbytes <= block.nbytes:
                raise faults.too_short(buffer.name, length)
            if buffer.name in frame.provided:
                continue
            if self._leaves_patterns and block.lasting and buffer in self.executable.patterns:
                self._left[buffer] = Lasting(block.identity, block.memory, length)
            else:
                frame.call(self.executable.device.copy, frame.provide(buffer, length), block.memory, nbytes)
