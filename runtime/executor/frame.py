"""The state of one run: what its names stand for, and what it has asked of the device."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from sparsec.ir.storage import Buffer
from sparsec.runtime.devices.device import Memory
from sparsec.runtime.executor import faults
from sparsec.runtime.executor.executable import Provider
from sparsec.runtime.executor.graphs import Graphs
from sparsec.runtime.executor.memory_pool import MemoryPool
from sparsec.runtime.executor.recording import Journal, Recording

ValueT = TypeVar("ValueT")


class Block:
    """One value of a buffer. With a `pool`, its memory returns there when its last holder lets go.

    Holders are counted by hand, because Python drops a Ctrl-C that arrives while a finaliser runs.
    """

    __slots__ = ("holders", "identity", "lasting", "memory", "nbytes", "pool")

    def __init__(self, memory: Memory, nbytes: int, pool: MemoryPool | None = None, lasting: bool = False) -> None:
        self.memory, self.nbytes, self.pool = memory, nbytes, pool
        self.lasting = lasting
        """Whether later calls see it too: it is bound, or was prepared from what is."""
        self.identity = object()
        """Stands for the value in a memo's key, without keeping the memory."""
        self.holders = 0

    def let_go(self) -> None:
        if self.pool is not None:
            self.holders -= 1
            if not self.holders:
                self.pool.give_back(self.memory, self.nbytes)


@dataclass(frozen=True, eq=False)
class Memo:
    """What a `Prepare` step left behind, when it read the values in `key`."""

    key: tuple[object, ...]
    buffers: dict[str, Block]
    scalars: dict[str, int]
    lasting: bool


Memos = dict[int, Memo]
"""By the `id` of the `Prepare` step."""


class _Names(dict[str, ValueT]):
    def __missing__(self, name: str) -> NoReturn:
        raise faults.undefined(name)


class Frame:
    def __init__(
        self, buffers: Mapping[str, Block], scalars: Mapping[str, int], memos: Memos, pool: MemoryPool, graphs: Graphs
    ) -> None:
        self.buffers: dict[str, Block] = _Names(buffers)
        self.scalars: dict[str, int] = _Names(scalars)
        self.memos, self.pool, self.graphs = memos, pool, graphs
        self.recording: Journal | None = None
        """Records the run for as long as a replay would be right."""
        self.done: deque[int] = deque()
        """The outcomes of the next calls, launches and reads, if a replay has done them already."""
        self.provider: Provider | None = None
        self.provided: dict[str, Memory] = {}

    def assign(self, name: str, block: Block) -> None:
        block.holders += 1
        self.release(name)
        self.buffers[name] = block

    def release(self, name: str) -> None:
        if (block := self.buffers.pop(name, None)) is not None:
            block.let_go()

    def call(self, function: Callable[..., None], *arguments: Memory | int) -> None:
        """Do something on the device, and again at each replay."""
        if self.done:
            self.done.popleft()
            return
        function(*arguments)
        if self.recording is not None:
            self.recording.add_call(function, *arguments)

    def note_library(self) -> None:
        if self.recording is not None:
            self.recording.uses_library = True

    def state(self) -> Hashable:
        """All that decides what the steps do from here on, but for the contents of the device's memory."""
        memos = self.memos.values()
        held = [*self.buffers.values(), *(block for memo in memos for block in memo.buffers.values())]
        places = {block.identity: block.memory.address for block in held}

        def described(memo: Memo) -> Hashable:
            key = [places.get(part) if type(part) is object else part for part in memo.key]
            return memo if memo.lasting else (*key, _addresses(memo.buffers), *memo.scalars.items())

        remembered = frozenset(zip(self.memos, map(described, memos), strict=True))
        return _addresses(self.buffers), frozenset(self.scalars.items()), remembered, self.pool.state()

    def provide(self, buffer: Buffer, length: int) -> Memory:
        assert self.provider is not None
        memory = self.provided[buffer.name] = self.provider(buffer, length)
        if isinstance(self.recording, Recording):
            self.recording.add_result(buffer, length, memory)
        return memory

    def forget(self, number: int) -> None:
        if (memo := self.memos.pop(number, None)) is not None:
            for block in memo.buffers.values():
                block.let_go()

    def close(self) -> None:
        """Let go of all that does not last. A traceback may keep this frame, and must not keep its memory."""
        for number in [number for number, memo in self.memos.items() if not memo.lasting]:
            self.forget(number)
        for name in list(self.buffers):
            self.release(name)
        self.recording = self.provider = None
        self.provided.clear()


def _addresses(buffers: Mapping[str, Block]) -> Hashable:
    return frozenset([(name, block.memory.address) for name, block in buffers.items()])


Action = Callable[[Frame], None]
