"""A kernel whose element types wait for its inputs."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from sparsec.api.element_types import Evidence
from sparsec.api.kernel import Kernel
from sparsec.api.resident import ResidentCall
from sparsec.api.signature import by_name, checked_size, listed
from sparsec.diagnostics import Error, check_names
from sparsec.forking import delaying_fork
from sparsec.frontend.kernel_sizes import size_names
from sparsec.tensor import Array, Tensor

Types = tuple[tuple[str, str], ...]


@dataclass
class Instances:
    """The compilations that a kernel shares with those that are bound from it."""

    target: str
    compile: Callable[[dict[str, str]], Kernel]
    compiled: dict[Types, Kernel] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)


class GenericKernel(Kernel):
    """It hands each call to the kernel for those types. What is bound before they are known is kept as a copy."""

    def __init__(
        self,
        instances: Instances,
        evidence: Evidence,
        arguments: list[str],
        bound: Mapping[str, Any],
        updates: Mapping[str, Any],
    ) -> None:
        self._instances, self._evidence, self._arguments = instances, evidence, arguments
        self._bound, self._updates, self._name = bound, updates, evidence.kernel.name.name
        self._deciding = [name for name in evidence.deciding if name in arguments]
        self._by_types: dict[Types, Kernel] = {}
        self._by_inputs: dict[tuple[object, ...], Kernel] = {}

    @property
    def manifest(self) -> NoReturn:
        raise Error(f"{self._name} is generic, and has a manifest for each of its types; give types= to compile")

    @property
    def target(self) -> str:
        return self._instances.target

    def __call__(self, /, *unnamed: Any, out: Any = None, **inputs: Any) -> Any:
        if unnamed:
            inputs = by_name(self._name, self._arguments, unnamed, inputs)
        return self._kernel_for(inputs).call(inputs, out)

    def bind(self, /, *unnamed: Any, **inputs: Any) -> Kernel:
        inputs = by_name(self._name, self._arguments, unnamed, inputs)
        self._check_names(inputs)
        evidence, left = self._evidence.including(inputs), [name for name in self._arguments if name not in inputs]
        if not any(name in left for name in evidence.deciding):
            return self._instance(evidence, inputs)
        return GenericKernel(self._instances, evidence, left, {**self._bound, **_copies(inputs)}, self._updates)

    def update(self, /, *unnamed: Any, **inputs: Any) -> None:
        updatable = [each.name.name for each in self._evidence.kernel.arguments if each.name.name in self._bound]
        if unnamed or not inputs.keys() <= set(updatable):
            raise Error(f"update takes bound arguments by name (those are: {listed(updatable)})")
        with delaying_fork(), self._instances.lock:
            for kernel in self._by_types.values():
                kernel.update(**inputs)
            self._updates = {**self._updates, **_copies(inputs)}

    def entries(self, /, **inputs: Any) -> dict[str, Tensor | Array]:
        return self._kernel_for(inputs).entries(**inputs)

    def resident(self, /, **inputs: Any) -> ResidentCall:
        return self._kernel_for(inputs).resident(**inputs)

    def __repr__(self) -> str:
        types = ", ".join(self._evidence.kernel.type_names)
        return f"<sparsec.Kernel {self._name}<{types}>({', '.join(self._arguments)}) on {self.target}>"

    def _kernel_for(self, inputs: Mapping[str, Any]) -> Kernel:
        values = map(inputs.get, self._deciding)
        key = tuple([(type(value), getattr(value, "dtype", None)) for value in values])
        if (kernel := self._by_inputs.get(key)) is not None:
            return kernel
        self._check_names(inputs)
        if missing := [name for name in self._arguments if name not in inputs]:
            raise Error(f"{self._name} needs a value for {listed(missing)}")
        evidence = self._evidence.including(inputs)
        types = tuple(evidence.types.items())
        with delaying_fork(), self._instances.lock:  # In this order, no fork finds the lock held.
            if types not in self._by_types:
                self._by_types[types] = self._instance(evidence, {})
        if all(dtype is not None or kind in (bool, int, float, complex) for kind, dtype in key):
            self._by_inputs[key] = self._by_types[types]  # A list's type depends on what it holds.
        return self._by_types[types]

    def _instance(self, evidence: Evidence, inputs: Mapping[str, Any]) -> Kernel:
        instances, types = self._instances, tuple(evidence.types.items())
        with delaying_fork(), instances.lock:
            if types not in instances.compiled:
                instances.compiled[types] = instances.compile(evidence.types)
        kernel = instances.compiled[types].bind(**{**self._bound, **inputs})
        if self._updates:
            kernel.update(**self._updates)
        return kernel

    def _check_names(self, inputs: Mapping[str, Any]) -> None:
        kernel = self._evidence.kernel
        sizes, others = size_names(kernel)
        for name, value in inputs.items():
            if name in self._arguments:
                continue
            if any(each.name.name == name for each in kernel.arguments):
                raise Error(f"{name} is {'bound already; use update' if name in self._bound else 'compiled in'}")
            if name not in sizes and name not in others:
                check_names([name], self._arguments, f"{self._name} has no argument")
            if checked_size(name, value) != self._bound.get(name, value):
                raise Error(f"size {name} was given as {self._bound[name]}, so it cannot be {value}")


def _copies(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """PyTorch's tensors are cloned, since `deepcopy` would take all of the storage that a view is part of."""
    return {name: value.clone() if hasattr(value, "clone") else copy.deepcopy(value) for name, value in inputs.items()}
