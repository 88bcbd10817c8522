"""A program on a device, and what runs its steps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from sparsec.ir.storage import Buffer
from sparsec.manifest.manifest import Manifest
from sparsec.runtime.devices.device import Device, Memory
from sparsec.runtime.executor.formulas import formula

if TYPE_CHECKING:
    from sparsec.runtime.executor.recording import Recording

Provider = Callable[[Buffer, int], Memory]
"""Gives the memory for that many elements of a result's buffer. It overlaps no other."""


class Lasting(NamedTuple):
    """Memory that is bound or was prepared from what is, and how many of its elements a result's buffer has."""

    identity: Hashable
    memory: Memory
    length: int


class Executable:
    """A program that is loaded on a device. It never changes, so all that is bound from it shares it."""

    def __init__(self, manifest: Manifest, device: Device) -> None:
        self.manifest, self.device = manifest, device
        self.results = [(b, formula(length)) for result in manifest.results for b, length in result.buffers().items()]
        self.patterns = {buffer for result in manifest.results for buffer in result.pattern_buffers()}


class Executor(ABC):
    """An executable with some operands bound, and with what it has prepared from them. One thread uses it at a time."""

    executable: Executable

    @abstractmethod
    def twin(self) -> Self:
        """One that shares all that is bound or prepared, which nothing writes, and has working memory of its own."""

    @abstractmethod
    def with_operands(self, memories: Mapping[str, Memory], scalars: Mapping[str, int]) -> Self:
        """A new executor that has these too, or in place of those so named, and has prepared all that it can."""

    @abstractmethod
    def bound_memory(self, name: str) -> Memory: ...

    @abstractmethod
    def run(
        self,
        names: Sequence[str],
        memories: list[Memory],
        scalars: Mapping[str, int],
        provider: Provider,
        leaves_patterns: bool = False,
    ) -> Mapping[str, int]:
        """Run on the memories of the buffers so named, and return the scalars as they end, until the next run.

        Each of the results' buffers is left at the start of memory from `provider`. Passing the same `scalars` object
        as last time promises that the names and the lengths are the same, too. If it `leaves_patterns`, lasting
        positions and coordinates are not copied there, and `left` lists them.
        """

    @property
    @abstractmethod
    def left(self) -> Mapping[Buffer, Lasting]:
        """The results' positions and coordinates that the last run left where they lie."""

    @property
    def recording(self) -> Recording | None:
        """What would repeat the last run, if anything would."""
        return None

    @abstractmethod
    def free(self) -> None:
        """Free the memory that is kept only for speed."""


def load(manifest: Manifest, code: bytes, device: Device) -> Executor:
    """With nothing bound. The CPU runs the steps natively; Python gives any other device its work."""
    if device.runs_steps:
        from sparsec.runtime.executor.host_executor import HostExecutable, HostExecutor

        return HostExecutor(HostExecutable(manifest, code, device))
    from sparsec.runtime.executor.device_executor import DeviceExecutable, DeviceExecutor

    return DeviceExecutor(DeviceExecutable(manifest, code, device))
