"""What the names of a kernel mean at one point of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from sparsec.diagnostics import SourceError, did_you_mean, error_at
from sparsec.frontend.faults import FollowUp
from sparsec.frontend.syntax import Element, Name
from sparsec.ir.notation import format_expr
from sparsec.ir.scalar import Expr
from sparsec.ir.steps import Check
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import RangeCheck
from sparsec.wording import counted

_FOREIGN_CONSTANTS = {"True": "true", "False": "false", "Inf": "inf", "INF": "inf", "infinity": "inf", "NaN": "nan"}
_FOREIGN_CONSTANTS |= dict.fromkeys(("pi", "PI"), "3.141592653589793")


@dataclass
class Scope:
    """A tensor with subscripts may share its name with a size or an index: brackets tell them apart."""

    sizes: dict[str, Expr]
    tensors: dict[str, TensorDecl] = field(default_factory=dict)
    checks: dict[Check, None] = field(default_factory=dict)
    """What must hold of the sizes before anything runs."""
    assigned: set[str] = field(default_factory=set)
    uncertain: set[str] = field(default_factory=set)
    """Assigned so far only in the body of a loop or an `if`, which may not have run."""
    zeroed: set[str] = field(default_factory=set)
    """Read while uncertain, so they have to start as zeros."""
    broken: set[str] = field(default_factory=set)
    """Their declarations are in error."""
    inferred: set[str] = field(default_factory=set)
    """The temporaries that the spec does not declare."""
    whole: set[str] = field(default_factory=set)
    """Inferred temporaries that only ever hold whole numbers."""
    counters: dict[str, tuple[Expr | None, Expr | None]] = field(default_factory=dict)
    """The least and the greatest value of each enclosing loop's counter, where sizes tell them."""
    range_checks: list[RangeCheck] = field(default_factory=list)

    def take_range_checks(self) -> tuple[RangeCheck, ...]:
        """What must run before the expressions that were lowered since the last call."""
        taken, self.range_checks = tuple(self.range_checks), []
        return taken

    @property
    def values(self) -> set[str]:
        """The names that are no indices where they stand in a subscript."""
        return {*self.sizes, *(name for name, tensor in self.tensors.items() if not tensor.rank)}

    def scalar(self, name: str) -> TensorDecl | None:
        tensor = self.tensors.get(name)
        return tensor if tensor and not tensor.rank else None

    def declared(self, use: Element | Name) -> TensorDecl:
        """The tensor that `use` names, with as many subscripts as it takes."""
        if use.name in self.broken:
            raise FollowUp
        if use.name not in self.tensors:
            raise self.unknown(use)
        tensor = self.tensors[use.name]
        given = len(use.parts)
        if given != tensor.rank:
            example = f"{use.name}[{', '.join('ijklmnpqrstuvwab'[: tensor.rank])}]" if tensor.rank else use.name
            wanted = counted(tensor.rank, "subscript")
            raise error_at(use.span, f"{use.name} takes {wanted}, not {given}", f"write {example}")
        return tensor

    def read(self, use: Element | Name) -> TensorDecl:
        tensor = self.declared(use)
        if use.name not in self.assigned:
            hint = "assign it with = first, or make it an argument too, to start from the caller's values"
            raise error_at(use.span, f"{use.name} is read before it is assigned", hint)
        if use.name in self.uncertain:
            self.zeroed.add(use.name)
        return tensor

    def unknown(self, use: Element | Name) -> SourceError:
        if use.name in self.sizes:
            return error_at(use.span, f"{use.name} is a size, not a tensor")
        if use.name in _FOREIGN_CONSTANTS:
            return error_at(use.span, f"unknown name {use.name}", f"write {_FOREIGN_CONSTANTS[use.name]}")
        known = [*self.tensors, *(self.sizes if isinstance(use, Name) else ())]
        hint = did_you_mean(use.name, known) or did_you_mean(use.name.swapcase(), known)
        return error_at(use.span, f"unknown name {use.name}", hint or "make it an argument, or assign it before this")

    def check_lists_entries(self, use: Element) -> None:
        """`stored` needs an encoding that tells an entry from a zero that only fills the storage."""
        tensor, name = self.read(use), use.name
        if tensor.is_sparse and not tensor.encoding.is_padded:
            return
        encoding = {1: "sparse", 2: "csr"}.get(tensor.rank, "csf")
        declaration = f"{name}: {tensor.dtype}[{', '.join(map(format_expr, tensor.shape))}] {encoding}"
        if name in self.inferred:
            reason, remedy = "is inferred to be dense", f"write let {declaration} before it is assigned"
        elif tensor.is_sparse:
            reason, remedy = "is padded with zeros that cannot be told from entries", f"declare {declaration}"
        else:
            reason, remedy = "is dense", f"declare {declaration}"
        hint = f"{remedy}, or test {use.text} != 0" if tensor.rank else f"test {name} != 0"
        raise error_at(use.span, f"stored needs a tensor that lists its entries, but {name} {reason}", hint)

    def check_index(self, index: Name) -> None:
        if index.name in self.sizes:
            raise error_at(index.span, f"{index.name} is a size, so it cannot be an index", "rename the index")
        if self.scalar(index.name):
            raise error_at(index.span, f"{index.name} is a scalar, so it cannot be an index", "rename the index")
