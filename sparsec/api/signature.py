"""What a binding still takes and gives, and what follows from the shapes of one call's operands."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sparsec.api.ports import Port
from sparsec.api.results import Output
from sparsec.diagnostics import Error, did_you_mean
from sparsec.manifest.manifest import Manifest
from sparsec.runtime.executor.formulas import formula
from sparsec.runtime.storage.dense import Shape
from sparsec.runtime.storage.size_binding import Sizes
from sparsec.shapes import MAX_EXTENT
from sparsec.wording import counted

GivenSizes = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Sized:
    """The scalars that a run starts with, but for the operands' counts, and its results."""

    scalars: dict[str, int]
    outputs: list[Output]


class Signature:
    def __init__(self, manifest: Manifest, sizes: Sizes, bound: Collection[str]) -> None:
        self.manifest, self.sizes, self._bound = manifest, sizes, bound
        self.arguments = {decl.name: Port(decl) for decl in manifest.arguments if decl.name not in bound}
        self.results = [Port(decl) for decl in manifest.results]
        self.buffers = [name for port in self.arguments.values() for name in port.buffers]
        """The names of the arguments' buffers."""

    @cached_property
    def _size_names(self) -> list[str]:
        """A tensor may be named like a size, and then the name means the tensor."""
        tensors = {*self.arguments, *self._bound}
        return [name for name in self.manifest.size_names() if name not in tensors]

    def sized(self, shapes: Sequence[Shape], given: GivenSizes) -> Sized:
        sizes = self.sizes.including(given)
        for port, shape in zip(self.arguments.values(), shapes, strict=True):
            sizes.bind(port.decl, shape)
        sizes.require(self.manifest.sizes)
        unbound = {port.decl.is_bound.name: 0 for port in self.arguments.values()}
        return Sized(unbound | sizes.values, [Output(port, _result_shape(port, sizes)) for port in self.results])

    def outs(self, out: Any) -> Sequence[Any]:
        """One array or None for each result."""
        outs = out if isinstance(out, tuple | list) else (out,)
        if len(outs) != len(self.results):
            names = listed([port.name for port in self.results])
            raise Error(f"out must be an array, or a tuple with one or None, for each of: {names}")
        for port, given in zip(self.results, outs, strict=True):
            if given is not None and port.is_sparse:
                raise Error(f"out cannot take {port.name}, which is sparse")
        return outs

    def sizes_of_call(self, inputs: Mapping[str, Any]) -> GivenSizes:
        """For a call whose names are not just those of the arguments."""
        given = self.sizes_among(inputs, self.arguments)
        if len(inputs) - len(given) < len(self.arguments):
            missing = [name for name in self.arguments if name not in inputs]
            raise Error(f"{self.manifest.name} needs a value for {listed(missing)}")
        return given

    def sizes_among(self, inputs: Mapping[str, Any], ports: Mapping[str, Port]) -> GivenSizes:
        """Each name that is no port's has to be a size's."""
        given = []
        for name, value in inputs.items():
            if name in self._bound:
                is_argument = any(decl.name == name for decl in self.manifest.arguments)
                raise Error(f"{name} is {'bound already; use update' if is_argument else 'compiled in'}")
            if name in ports:
                continue
            if name not in self._size_names:
                sizes = f", and the sizes {listed(self._size_names)}" if self._size_names else ""
                hint = did_you_mean(name, list(ports)) or f"it takes {listed(list(ports))}{sizes}"
                raise Error(f"{self.manifest.name} has no argument {name}; {hint}")
            given.append((name, checked_size(name, value)))
        return tuple(given)


def by_name(kernel: str, names: Collection[str], unnamed: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """As in Python, values without a name go to the first arguments."""
    if len(unnamed) > len(names):
        takes = f"{counted(len(names), 'argument')} ({listed(list(names))})"
        raise Error(f"{kernel} takes {takes}, but was given {len(unnamed)} by position; sizes and out go by name")
    inputs = dict(zip(names, unnamed), **named)  # noqa: B905
    if len(inputs) < len(unnamed) + len(named):
        twice = next(name for name in names if name in named)
        raise Error(f"{twice} is given both by position and by name; {kernel} takes {listed(list(names))}")
    return inputs


def checked_size(name: str, value: Any) -> int:
    try:
        if 0 <= (size := operator.index(value)) <= MAX_EXTENT:
            return size
    except TypeError:
        pass
    raise Error(f"size {name} must be an integer from 0 to 2^63 - 1, not {value!r:.80}")


def listed(names: Sequence[str]) -> str:
    return ", ".join(names) or "none"


def _result_shape(port: Port, sizes: Sizes) -> Shape:
    try:
        shape = tuple(formula(extent)(sizes.values) for extent in port.decl.shape)
    except KeyError as missing:
        raise Error(f"the shape of {port.name} depends on {missing}, which is not a size") from None
    if not all(0 <= extent <= MAX_EXTENT for extent in shape):
        known = ", ".join(f"{name} = {value}" for name, value in sizes.values.items())
        raise Error(f"{port.name} would have the shape {shape}, as {known}; sizes lie between 0 and 2^63 - 1")
    return shape
