"""The manifest: all that is needed, beside the code, to run a compiled program or to compile it again.

`sparsec.manifest.comment` writes it into the leading comment of a PTX file, and reads it back.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sparsec.diagnostics import Source
from sparsec.ir.naming import is_made_up
from sparsec.ir.node import find
from sparsec.ir.scalar import Var
from sparsec.ir.steps import Steps
from sparsec.ir.storage import TensorDecl
from sparsec.manifest.annotate import annotate

if TYPE_CHECKING:
    from sparsec.tensor import Array, Tensor


@dataclass(frozen=True)
class Origin:
    """What the program was compiled from. The kernel's name is the manifest's own."""

    spec: str
    sizes: Mapping[str, int] = field(default_factory=dict)
    pipeline: str | None = None
    """None for the default one."""
    deterministic: bool = False
    constants: Mapping[str, Tensor | Array] = field(default_factory=dict, compare=False)
    """The operands that the user compiled in, in their declared types, whatever the passes then made of them."""
    types: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    imports: Mapping[str, Source] = field(default_factory=dict, compare=False, kw_only=True)


@dataclass(frozen=True)
class Manifest:
    """`steps` are the executor's own, and `constants` are those of the final `Program`. `chip` is None for the host."""

    name: str
    chip: str | None
    arguments: tuple[TensorDecl, ...]
    results: tuple[TensorDecl, ...]
    steps: Steps
    origin: Origin
    constants: Mapping[TensorDecl, Tensor | Array] = field(default_factory=dict, compare=False)
    sizes: tuple[str, ...] = field(init=False, kw_only=True)
    """Those that a run needs."""

    def __post_init__(self) -> None:
        # The executor trusts the annotations, so no manifest has stale ones, or those that a file claims.
        steps, sizes = annotate(self.steps, (*self.arguments, *self.constants), self.results)
        vars(self).update(steps=steps, sizes=sizes)

    def size_names(self) -> list[str]:
        """Those of the spec that were fixed when it was compiled, and those that are still open."""
        shapes = tuple(extent for tensor in (*self.arguments, *self.results) for extent in tensor.shape)
        open_sizes = {var.name for var in find((*shapes, *self.steps), Var) if not is_made_up(var.name)}
        return sorted(open_sizes | self.origin.sizes.keys())
