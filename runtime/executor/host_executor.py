"""Run a program's steps on the CPU, in one native call.

The interpreter stops for all that is rare: errors and warnings, integers beyond 64 bits, leave to take much memory, and
a look at signals. Python deals with that, and lets it go on.
"""

from __future__ import annotations

import warnings
from array import array
from collections.abc import Iterator, Mapping, Sequence
from tracemalloc import is_tracing
from typing import Any, Self, cast

import numpy as np

from sparsec.diagnostics import Error, SparsecWarning
from sparsec.ir.node import unexpected
from sparsec.ir.scalar import Expr, Var
from sparsec.ir.steps import PROCESSORS, Alias, Allocate, Check, Launch, Loop, Read
from sparsec.ir.storage import Buffer
from sparsec.manifest.manifest import Manifest
from sparsec.memory import require_memory
from sparsec.runtime.devices.device import Device, Memory, OutOfMemory
from sparsec.runtime.devices.host import HostDevice
from sparsec.runtime.devices.host.native import calls, heap
from sparsec.runtime.devices.host.native.heap import Block, Spares
from sparsec.runtime.devices.host.native.language import Words
from sparsec.runtime.devices.host.native.table import GREATEST, LEAST, UNDEFINED, Frame, Instruction, Op, Slots, Stop
from sparsec.runtime.devices.host.runtime import capsule_pointer, runtime
from sparsec.runtime.executor import faults
from sparsec.runtime.executor.assembler import Assembly, Delivery, Evaluation
from sparsec.runtime.executor.executable import Executable, Executor, Lasting, Provider
from sparsec.runtime.executor.formulas import formula


class HostExecutable(Executable):
    def __init__(self, manifest: Manifest, code: bytes, device: Device) -> None:
        super().__init__(manifest, device)
        host = cast(HostDevice, device)
        self.module, self.pool = host.load(code), host.pool
        self.assembly = Assembly(manifest, self.module.address)

    def layout(self, names: Sequence[str], scalars: Mapping[str, int]) -> bytes:
        """For calls with the buffers so named, and these scalars."""
        assembly = self.assembly
        slots, registers = assembly.slots, assembly.registers
        words = [assembly.call, len(names), 0, *[slots[name] for name in names]]
        for name, value in scalars.items():
            if name in registers:
                words += registers[name], value
                words[2] += 1
        return array("q", words).tobytes()


class HostExecutor(Executor):
    executable: HostExecutable
    _frame: Frame

    def __init__(self, executable: HostExecutable, like: HostExecutor | None = None) -> None:
        self.executable, self._assembly, self._native = executable, executable.assembly, runtime().functions
        self._capsule = self._native[calls.new_frame](
            self._assembly.table, executable.pool.state, like._frame if like else 0
        )
        self._frame = Frame(capsule_pointer(self._capsule, None))
        self._begin, self._address = self._native[calls.begin], int(self._frame)
        self._memories: dict[str, Memory] = dict(like._memories) if like else {}
        self._first_registers: array[int] = array(
            "q", like._first_registers if like else self._assembly.first_registers
        )
        self._frame.first_registers = Words(self._first_registers.buffer_info()[0])
        self.scalars = _Scalars(self._assembly, self._frame, self._capsule)
        """As the last call has left them."""
        if like is None:
            self._bind_scalars({PROCESSORS.name: executable.device.processors})

    def twin(self) -> Self:
        return type(self)(self.executable, self)

    def with_operands(self, memories: Mapping[str, Memory], scalars: Mapping[str, int]) -> Self:
        bound = self.twin()
        bound._memories |= memories
        bound._bind_scalars(scalars)
        for name, memory in memories.items():
            self._native[calls.bind_operand](bound._frame, self._assembly.slots[name], memory.address, memory.nbytes)
        bound.call(array("q", [self._assembly.prepare, 0, 0]).tobytes(), ())
        bound.free()
        return bound

    def bound_memory(self, name: str) -> Memory:
        return self._memories[name]

    def call(
        self, layout: bytes, arrays: tuple[Any, ...], outs: tuple[Any, ...] = (), leaves_patterns: bool = False
    ) -> list[Any]:
        """For each of the results' buffers, a flat array of the caller's own, or None if it is in `outs` or `left`.

        The arrays are contiguous. `outs` is empty, or has for each of those buffers None or an array of exactly its
        bytes, which overlaps no other.
        """
        try:
            results = self._begin(self._address, layout, arrays, outs, leaves_patterns + calls.TRACES * is_tracing())
            while results is None:
                self._attend()
                results = self._native[calls.resume](self._frame)
        except BaseException:
            self.free()
            raise
        return results  # type: ignore[no-any-return]

    def run(
        self,
        names: Sequence[str],
        memories: list[Memory],
        scalars: Mapping[str, int],
        provider: Provider,
        leaves_patterns: bool = False,
    ) -> Mapping[str, int]:
        """`call` is quicker: this copies the sparse results."""
        results, registers = self.executable.results, self._assembly.registers
        known = {name: self._first_registers[number] for name, number in registers.items()} | dict(scalars)
        dense = {decl.values for decl in self.executable.manifest.results if not decl.is_sparse}
        outs = tuple(provider(it, length_of(known)).owner if it in dense else None for it, length_of in results)
        made = self.call(
            self.executable.layout(names, scalars), tuple(each.owner for each in memories), outs, leaves_patterns
        )
        for (buffer, _), flat in zip(results, made, strict=True):
            if flat is not None:
                self.executable.device.upload(provider(buffer, len(flat)), flat.view(np.uint8))
        return self.scalars

    @property
    def left(self) -> Mapping[Buffer, Lasting]:
        left, slots, first = {}, Slots(self._frame.slots), len(self._assembly.slots)
        for number, (buffer, _) in enumerate(self.executable.results):
            if block := slots[first + number]:
                length = Words(self._frame.registers)[number]
                left[buffer] = Lasting(block.identity, Memory(block.data, block.nbytes, self), length)
        return left

    def free(self) -> None:
        self._native[calls.free_frame](self._frame)

    def _bind_scalars(self, scalars: Mapping[str, int]) -> None:
        for name, value in scalars.items():
            if name in self._assembly.registers:
                self._first_registers[self._assembly.registers[name]] = self._assembly.word_for(value)

    def _attend(self) -> None:
        """Do what the interpreter has stopped for, or raise the error."""
        frame, assembly = self._frame, self._assembly
        if frame.stopped_by == Stop.TIME:
            return
        if frame.stopped_by == Stop.END:
            name = self.executable.manifest.name
            raise Error(f"a signal's or a warning's handler called {name} amid this call; give it a `bind()` of it")
        at, registers = Instruction(frame.at), Words(frame.registers)
        number = assembly.number_of(at)
        onward, origin = number + 1, assembly.origins[number]
        match origin:
            case Evaluation(expr, target, is_named, onward):
                value = self._exactly(expr)
                registers[target] = assembly.word_for(value) if is_named else min(max(value, LEAST), GREATEST)
            case Delivery(buffer) if at.op == Op.ALIAS:
                raise faults.undefined(buffer.name)
            case Delivery(buffer, length) if frame.stopped_by == Stop.INSTRUCTION:
                raise faults.too_short(buffer.name, self._exactly(length))
            case Allocate(buffer, length) | Delivery(buffer, length):
                nbytes = faults.checked_length(buffer.name, self._exactly(length)) * buffer.element.bytes
                self._find_room(nbytes, "the result" if isinstance(origin, Delivery) or origin.result else "a buffer")
                onward = number
            case Alias(_, source):
                raise faults.undefined(source.name)
            case Read(_, buffer, index):
                registers[at.a] = assembly.word_for(self._read(buffer, self._exactly(index)))
            case Check():
                raise faults.failed(origin, self.scalars)
            case Launch(blocks=blocks, arguments=arguments):
                values = [self._argument(each.name, isinstance(each, Var)) for each in arguments]
                self.executable.module(origin)(faults.checked_blocks(origin, self._exactly(blocks)), values)
            case Loop(warning=warning):
                warnings.warn(warning, SparsecWarning, stacklevel=2)
            case _:
                unexpected(origin)
        frame.at = assembly.instruction(onward)

    def _exactly(self, expr: Expr) -> int:
        return formula(expr)(self.scalars)

    def _block(self, name: str) -> Block:
        if block := Slots(self._frame.slots)[self._assembly.slot(name)]:
            return block
        raise faults.undefined(name)

    def _argument(self, name: str, is_scalar: bool) -> int:
        return faults.checked_argument(name, self.scalars[name]) if is_scalar else self._block(name).data

    def _read(self, buffer: Buffer, index: int) -> int:
        block, element = self._block(buffer.name), np.empty(1, buffer.element.numpy)
        if not 0 <= index < block.nbytes // element.nbytes:
            raise faults.read_outside(buffer.name)
        self.executable.device.read(
            element.view(np.uint8), Memory(block.data, block.nbytes, None), index * element.nbytes
        )
        return int(element.item())

    def _find_room(self, nbytes: int, what: str) -> None:
        """Approve of fresh memory. If there is none, the spares go first."""
        frame, spares = self._frame, (Spares(self._frame.spares), runtime().spares)
        try:
            require_memory(nbytes, what)
            if frame.stopped_by != Stop.MEMORY:
                raise OutOfMemory(f"the host has no room for {nbytes} more bytes")
        except Error:
            if not any(each.newest for each in spares):
                raise
            for each in spares:
                self._native[heap.trim](each, 0)
        else:
            frame.approved_bytes = nbytes


class _Scalars(Mapping[str, int]):
    def __init__(self, assembly: Assembly, frame: Frame, owner: object) -> None:
        self._assembly, self._words, self._owner = assembly, Words(frame.registers), owner

    def __getitem__(self, name: str) -> int:
        if (word := self._word(name)) == UNDEFINED:
            raise faults.undefined(name)
        return self._assembly.integers.get(word, word)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._assembly.registers if self._word(name) != UNDEFINED)

    def __len__(self) -> int:
        return len(list(self.__iter__()))

    def _word(self, name: str) -> int:
        return self._words[self._assembly.registers[name]] if name in self._assembly.registers else UNDEFINED
