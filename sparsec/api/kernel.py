"""`Kernel`: a compiled program, ready to be called."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

import numpy as np

from sparsec.api.binding import Binding
from sparsec.api.cache import Artefact
from sparsec.api.libraries import Libraries
from sparsec.api.ports import Port
from sparsec.api.resident import ResidentCall
from sparsec.api.signature import by_name
from sparsec.api.stream_states import StreamState
from sparsec.diagnostics import Error
from sparsec.forking import delaying_fork, is_abandoned, mend_after_fork
from sparsec.manifest.manifest import Manifest
from sparsec.runtime.devices.device import Device, OutOfMemory
from sparsec.runtime.devices.targets import open_device
from sparsec.runtime.executor.executable import load
from sparsec.runtime.storage.size_binding import Sizes
from sparsec.tensor import Array, Tensor

ResultT = TypeVar("ResultT")


@dataclass
class BoundVariant:
    """The program that is faster once one of `operands` is bound. A kernel and its copies load it at most once."""

    operands: tuple[str, ...]
    compile: Callable[[], Artefact]
    loaded: Binding | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Kernel:
    """What `sparsec.compile` returns. Any thread may use it; calls of one `Kernel` take turns."""

    def __init__(
        self,
        manifest: Manifest,
        code: bytes,
        target: str | Device,
        sizes: Mapping[str, int] | None = None,
        variant: BoundVariant | None = None,
    ) -> None:
        with delaying_fork():
            self.device = target if isinstance(target, Device) else open_device(target)
        self._lock, self._variant = threading.RLock(), variant
        self._libraries, self._sizes = Libraries(self.device), _known_sizes(manifest, sizes or {})
        self._binding = self._load(manifest, code)
        mend_after_fork(self)

    @property
    def manifest(self) -> Manifest:
        return self._binding.manifest

    @property
    def target(self) -> str:
        """Where it runs: "cuda", "cpu" or "sim"."""
        return self.device.name

    def __call__(self, /, *unnamed: Any, out: Any = None, **inputs: Any) -> Any:
        """The result, or a tuple of several. `out` takes a dense result, or is a tuple of arrays and Nones."""
        if unnamed:
            inputs = by_name(self._binding.manifest.name, self._binding.signature.arguments, unnamed, inputs)
        return self.call(inputs, out)

    def call(self, inputs: Mapping[str, Any], out: Any) -> Any:
        """For sparsec's own tools."""
        results = self._locked(self._binding.call, inputs, out)
        return results[0] if len(results) == 1 else tuple(results)

    def bind(self, /, *unnamed: Any, **inputs: Any) -> Kernel:
        """A kernel without these arguments and sizes. Each operand is copied, packed, analysed and uploaded now."""
        inputs = by_name(self.manifest.name, self._binding.signature.arguments, unnamed, inputs)
        program = self.variant_for(inputs)
        bound = object.__new__(Kernel)
        vars(bound).update(vars(self), _lock=threading.RLock(), _variant=None if program else self._variant)
        bound._binding = self._locked(self._binding.bind, inputs, self._binding.signature.arguments, program)
        mend_after_fork(bound)
        return bound

    def update(self, /, *unnamed: Any, **inputs: Any) -> None:
        """Give bound arguments new values: for a sparse one, a value an entry, in the order first given."""
        if unnamed:
            raise Error("update takes its arguments by name, as in update(A=...)")
        self._locked(self._binding.update, inputs)

    def entries(self, /, **inputs: Any) -> dict[str, Tensor | Array]:
        """For sparsec's own tools: call with operands on the host, and give each result by name, never as SciPy's."""
        results = self._locked(self._binding.call, inputs, None, True)
        values = [result if isinstance(result, Tensor) else np.asarray(result) for result in results]
        return {decl.name: value for decl, value in zip(self.manifest.results, values, strict=True)}

    def resident(self, /, **inputs: Any) -> ResidentCall:
        """For sparsec's own tools: a call that can be timed without its transfers."""
        return ResidentCall(self.bind()._binding, self.device, inputs)

    def variant_for(self, names: Iterable[str]) -> Binding | None:
        """For sparsec's own tools too: compile and load the other program, if binding these arguments needs it."""
        variant = self._variant
        if variant is None or set(names).isdisjoint(variant.operands):
            return None
        with delaying_fork(), variant.lock:  # In this order, no fork finds the lock held.
            if variant.loaded is None:
                artefact = variant.compile()
                variant.loaded = self._load(artefact.manifest, artefact.code)
            return variant.loaded

    def after_fork(self) -> None:
        if is_abandoned(self._lock):
            self._lock = threading.RLock()
            self._binding.abandon_call()

    def __copy__(self) -> Kernel:
        return self.bind()

    def __deepcopy__(self, memo: object) -> Kernel:
        """Snapshots never change, so a copy can share them."""
        return self.bind()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a sparsec.Kernel cannot be pickled; compile its spec again, which the cache makes quick")

    def __repr__(self) -> str:
        results = ", ".join(decl.name for decl in self.manifest.results)
        arguments = ", ".join(self._binding.signature.arguments)
        return f"<sparsec.Kernel {self.manifest.name}({arguments}) -> ({results}) on {self.target}>"

    def _load(self, manifest: Manifest, code: bytes) -> Binding:
        """The program, with its constants bound."""
        with delaying_fork():
            self.device.admit(code, manifest.steps)
            with self.device.entered():
                executor = load(manifest, code, self.device)
        unbound = Binding(StreamState(executor), self._libraries, self._sizes, {})
        constants = {decl.name: data for decl, data in manifest.constants.items()}
        return unbound.bind(constants, {decl.name: Port(decl) for decl in manifest.constants})

    def _locked(self, work: Callable[..., ResultT], *arguments: Any) -> ResultT:
        try:
            with self._lock:
                return work(*arguments)
        except (Error, KeyboardInterrupt, MemoryError) as fault:
            cause: BaseException | None = fault
            while cause is not None:  # Whoever keeps the exception must not keep the device's memory with it.
                traceback.clear_frames(cause.__traceback__)
                cause = cause.__context__ if cause.__suppress_context__ else None
            if isinstance(fault, MemoryError):
                raise OutOfMemory(f"{self.manifest.name} ran out of memory") from None
            raise


def _known_sizes(manifest: Manifest, given: Mapping[str, int]) -> Sizes:
    fixed = manifest.origin.sizes
    for name, value in given.items():
        if fixed.get(name, value) != value:
            raise Error(f"size {name} was compiled in as {fixed[name]}, so it cannot be {value}")
    return Sizes({**fixed, **given})
