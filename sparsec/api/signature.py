"""What a binding still takes and gives, and what follows from the shapes of one call's operands."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from sparsec.api.ports import Port
from sparsec.api.results import Output
from sparsec.diagnostics import Error, did_you_mean
from sparsec.manifest.manifest import Manifest
from sparsec.runtime.executor.formulas import formula
from sparsec.runtime.storage.dense import Shape
from sparsec.runtime.storage.size_binding import Sizes
from sparsec.shapes import MAX_EXTENT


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

    def sized(self, shapes: Sequence[Shape]) -> Sized:
        sizes = self.sizes.copy()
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

    def refuse(self, inputs: Mapping[str, Any]) -> NoReturn:
        """For a call whose names are not those of the arguments."""
        self.check_names(inputs, self.arguments)
        missing = [name for name in self.arguments if name not in inputs]
        raise Error(f"{self.manifest.name} needs a value for {listed(missing)}")

    def check_names(self, inputs: Mapping[str, Any], ports: Mapping[str, Port]) -> None:
        for name in inputs:
            if name in self._bound:
                is_argument = any(decl.name == name for decl in self.manifest.arguments)
                raise Error(f"{name} is {'bound already; use update' if is_argument else 'compiled in'}")
            if name not in ports:
                hint = did_you_mean(name, list(ports)) or f"it takes {listed(list(ports))}"
                raise Error(f"{self.manifest.name} has no argument {name}; {hint}")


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
