"""Find the values of a kernel's sizes in the shapes of its operands."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sparsec.diagnostics import Error
from sparsec.ir.scalar import Var, evaluate
from sparsec.ir.storage import TensorDecl
from sparsec.runtime.storage.dense import Shape
from sparsec.tensor import Array, Tensor


@dataclass
class Sizes:
    """The sizes known so far. Those that no operand is named for were given by the user."""

    values: dict[str, int] = field(default_factory=dict)
    _witnesses: dict[str, str] = field(default_factory=dict)

    def including(self, given: Iterable[tuple[str, int]]) -> Sizes:
        """A copy that has these too."""
        sizes = Sizes(dict(self.values), dict(self._witnesses))
        for name, value in given:
            if sizes.values.setdefault(name, value) != value:
                raise Error(f"size {name} {self._origin(name)}, so it cannot be {value}")
        return sizes

    def bind(self, decl: TensorDecl, shape: Shape) -> None:
        """Learn from an operand's shape, or raise if it contradicts its declaration or what is known."""
        check_rank(decl, shape)
        witness = f"{decl.name}, whose shape is {shape}"
        for dimension, (declared, extent) in enumerate(zip(decl.shape, shape, strict=True)):
            if not isinstance(declared, Var):
                if extent != (fixed := evaluate(declared, self.values)):
                    raise Error(f"{decl.name} has shape {shape}, but its dimension {dimension} must have size {fixed}")
            elif declared.name not in self.values:
                self.values[declared.name], self._witnesses[declared.name] = extent, witness
            elif self.values[declared.name] != extent:
                raise Error(f"size {declared.name} {self._origin(declared.name)}, but is {extent} in {witness}")

    def require(self, names: Collection[str]) -> None:
        if missing := set(names) - self.values.keys():
            name = min(missing)
            raise Error(f"no input gives the size {name}; set it with --size {name}=... or {name}=... in the call")

    def _origin(self, name: str) -> str:
        known, witness = self.values[name], self._witnesses.get(name)
        return f"is {known} in {witness}" if witness else f"was given as {known}"


def check_rank(decl: TensorDecl, shape: Shape) -> None:
    if len(shape) != decl.rank:
        declared = f"with rank {decl.rank}" if decl.rank else "as a scalar"
        given = f"has shape {shape}" if shape else "is a single number"
        fitting = tuple(shape[dimension] for dimension in _kept_dimensions(shape, decl.rank))
        hint = f"; reshape it to {fitting}" if len(fitting) == decl.rank else ""
        raise Error(f"{decl.name} is declared {declared}, but what was given {given}{hint}")


def fit_open_shapes(
    decls: Sequence[TensorDecl],
    inputs: Mapping[str, Tensor | Array],
    open_names: Collection[str],
    sizes: Mapping[str, int],
) -> tuple[dict[str, Tensor | Array], dict[str, int]]:
    """Fit what files hold to their declarations, and return it with all sizes known by then. Some may be absent.

    A matrix of one row or column stands for a vector. Tensors with open shapes grow to what the others say.
    """
    given = [decl for decl in decls if decl.name in inputs]
    fitted = dict(inputs) | {decl.name: _squeezed(inputs[decl.name], decl.rank) for decl in given}
    known = Sizes(dict(sizes))
    least: dict[str, int] = {}
    for decl in given:
        shape = fitted[decl.name].shape
        if decl.name not in open_names:
            known.bind(decl, shape)
        elif _is_blank(fitted[decl.name]):
            fitted[decl.name] = Tensor([], [], (0,) * decl.rank)
        else:
            check_rank(decl, shape)
        for declared, extent in zip(decl.shape, fitted[decl.name].shape, strict=True):
            if isinstance(declared, Var):
                least[declared.name] = max(extent, least.get(declared.name, 0))
    for decl in given:
        data = fitted[decl.name]
        if decl.name in open_names and isinstance(data, Tensor):
            wanted = (evaluate(declared, least | known.values) for declared in decl.shape)
            grown = tuple(map(max, wanted, data.shape))
            known.bind(decl, grown)
            fitted[decl.name] = Tensor(data.coords, data.values, grown)
    return fitted, known.values


def _is_blank(data: Tensor | Array) -> bool:
    return isinstance(data, Tensor) and data.nnz == 0


def _kept_dimensions(shape: Shape, rank: int) -> list[int]:
    """All of them, but for those of size 1 that keep a matrix from being a vector or a scalar."""
    units = [dimension for dimension, extent in enumerate(shape) if extent == 1]
    surplus = len(shape) - rank
    dropped = units[-surplus:] if 0 < surplus <= len(units) and len(shape) <= 2 else []
    return [dimension for dimension in range(len(shape)) if dimension not in dropped]


def _squeezed(data: Tensor | Array, rank: int) -> Tensor | Array:
    kept = _kept_dimensions(data.shape, rank)
    if len(kept) == data.ndim:
        return data
    shape = [data.shape[dimension] for dimension in kept]
    return Tensor(data.coords[kept], data.values, shape) if isinstance(data, Tensor) else data.reshape(shape)
