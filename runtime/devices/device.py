"""What the executor needs of a machine that runs kernels: a GPU, the simulator or the host."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sparsec.diagnostics import Error
from sparsec.ir.steps import Launch, Steps
from sparsec.ir.types import DType

if TYPE_CHECKING:
    from sparsec.tensor import Array

ALIGNMENT = 16
"""Kernels rely on every buffer starting at a multiple of this."""

SCALAR_BYTES = 16
"""The widest element. No more than this is uploaded without waiting."""


class OutOfMemory(Error):
    """The device has no room for an allocation."""


class MissingLibrary(Error):
    """The program calls a library that is not there for this device."""


def cannot_capture() -> Error:
    """To be raised before anything is done that would make the driver give up a caller's capture."""
    return Error(
        "a CUDA graph cannot capture this call, which waits for the GPU or copies an array from the host; "
        "bind the sparse operands, keep all other arrays on the GPU in their declared types, and call the kernel once "
        "before the capture. `bind`, `update`, a `repeat` with `while`, and a sparse result with a pattern of its own "
        "cannot be captured"
    )


class Memory:
    """`nbytes` at `address` on a device. They stay valid while `owner` lives, and are freed when it is dropped."""

    __slots__ = ("__weakref__", "address", "nbytes", "owner")

    def __init__(self, address: int, nbytes: int, owner: object) -> None:
        self.address = address
        self.nbytes = nbytes
        self.owner = owner


class Fence:
    """Orders the work that shares some memory, on whatever streams it comes. One thread uses it at a time."""

    __slots__ = ("event", "stream")

    def __init__(self) -> None:
        self.stream: int | None = None
        """Where the last of that work went."""
        self.event: Any = None


@dataclass(frozen=True)
class TensorMapArgument:
    """A `steps.TensorMap` whose expressions have been evaluated."""

    address: int
    element: DType
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int


Argument = int | TensorMapArgument
"""A buffer's address, an integer that fits `i64`, or a tensor map."""

Launcher = Callable[[int, Sequence[Argument]], None]
"""Runs one kernel on that many blocks, at least one. This is the hot path of a call, so it has to be cheap."""

Module = Callable[[Launch], Launcher]
"""Loaded code. It prepares a step's kernel, threads and shared memory; its launchers keep the code alive."""


class Device(ABC):
    """Work runs in the order in which it is given. Everything but `enter` is called between `enter` and `leave`.

    One device serves every program and thread of a process. The defaults suit one that finishes work before it returns.
    """

    name: str
    """The target: "cuda", "sim" or "cpu"."""
    processors: int
    """The GPU's multiprocessors, or the CPU's threads."""
    is_host: bool = False
    """Whether addresses are the host's own, so that kernels can work on NumPy's arrays in place."""
    runs_steps: bool = False
    """Whether it is the host, and its native interpreter runs a program's steps."""
    has_graphs: bool = False
    tracks_contents: bool = False
    """Whether it wants to be told of each `discard`."""

    def check_usable(self) -> None:  # noqa: B027
        """Raise an `Error` if this process cannot use the device."""

    def enter(self, stream: int = 0, fence: Fence | None = None) -> None:  # noqa: B027
        """Direct this thread's work to the device, and to the stream with that handle.

        Calls may nest, which ties their streams together. The work follows what was last entered with that `fence`.
        """

    def leave(self) -> None:  # noqa: B027
        """Undo the last `enter`."""

    @contextmanager
    def entered(self, stream: int = 0, fence: Fence | None = None) -> Iterator[None]:
        """`enter`, and later `leave`, where a microsecond does not count."""
        self.enter(stream, fence)
        try:
            yield
        finally:
            self.leave()

    @property
    def stream(self) -> int:
        """The one that this thread last entered."""
        return 0

    def is_capturing(self, stream: int) -> bool:
        """Whether a caller is making a graph of that stream's work. This needs no `enter`."""
        return False

    def capturing(self, stream: int, kept: list[Memory]) -> AbstractContextManager[None]:
        """To be entered in place of such a stream. The graph may use all that is allocated, which goes into `kept`."""
        return self.entered(stream)

    def graph(self, work: Callable[[], None]) -> Callable[[], None] | None:
        """What does the launches, copies and clears of `work` at one stroke, if anything can. They are not done now."""
        return None

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Aligned memory with undefined contents, even for 0 bytes, or `OutOfMemory`."""

    def wrap(self, address: int, nbytes: int, owner: object) -> Memory:
        """Aligned memory on this device that belongs to another library."""
        return Memory(address, nbytes, owner)

    @abstractmethod
    def upload(self, target: Memory, source: Array) -> None:
        """Copy a flat, contiguous array of bytes to the start of `target`. The array may change once this returns."""

    @abstractmethod
    def download(self, target: Array, source: Memory, offset: int = 0) -> None:
        """Wait for earlier work, and fill a flat, contiguous array of bytes from `offset` bytes into `source`."""

    def read(self, target: Array, source: Memory, offset: int = 0) -> None:
        """A `download` of data that the host decides by, as opposed to a result."""
        self.download(target, source, offset)

    @abstractmethod
    def copy(self, target: Memory, source: Memory, nbytes: int) -> None:
        """Copy the start of `source` to the start of `target`. They do not overlap."""

    @abstractmethod
    def zero(self, target: Memory, nbytes: int) -> None:
        """Clear the start of `target`."""

    def discard(self, memory: Memory) -> None:  # noqa: B027
        """Note that the contents are undefined from here on, because the memory is being used for something new."""

    def admit(self, code: bytes, steps: Steps) -> None:  # noqa: B027
        """Raise an `Error` now if any of the steps' launches could not run here. This alone needs no `enter`."""

    @abstractmethod
    def load(self, code: bytes) -> Module:
        """`code` is PTX text, or for the host an object file."""

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all that the stream has been given, and raise an `Error` if any of it failed."""

    def time(self, work: Callable[[], object], repeats: int = 1) -> float:
        """The seconds that the device takes for one `work()`, averaged over that many in a row."""
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        return (time.perf_counter() - start) / repeats
