"""Which patterns last from call to call, so that what follows from them is worth preparing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from sparsec.ir.node import find
from sparsec.ir.program import Program
from sparsec.ir.scalar import FALSE, Expr, all_of
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Assign
from sparsec.passes.base import Remarks


class Bindings:
    """Unless the program `may_bind`, no argument counts as bound, and a remark says which would have."""

    def __init__(self, program: Program, remarks: Remarks, may_bind: bool) -> None:
        self._program, self._remarks, self._may_bind = program, remarks, may_bind
        self._assignments = Counter(statement.target for statement in find(program, Assign))
        self._origins: dict[TensorDecl, list[TensorDecl]] = {}

    def derive(self, tensor: TensorDecl, sources: Sequence[TensorDecl]) -> None:
        """Note that a tensor's pattern is prepared whenever those of the sources last."""
        if self._assignments[tensor] <= 1:
            self._origins[tensor] = self._roots(sources)

    def are_bound(self, tensors: Sequence[TensorDecl], label: str) -> Expr:
        free = [tensor for tensor in self._roots(tensors) if tensor not in self._program.constants]
        if any(tensor not in self._program.arguments or self._assignments[tensor] for tensor in free):
            return FALSE
        for tensor in () if self._may_bind else free:
            why = f"this program is not compiled for binding {tensor.name}"
            self._remarks.declined(label, why, unless_bound=tensor.name)
        return all_of(tensor.is_bound > 0 if self._may_bind else FALSE for tensor in free)

    def _roots(self, tensors: Sequence[TensorDecl]) -> list[TensorDecl]:
        return list({root: None for tensor in tensors for root in self._origins.get(tensor, [tensor])})
