"""Which patterns last from call to call, so that what follows from them is worth preparing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sparsec.ir.control import targets_in
from sparsec.ir.node import find
from sparsec.ir.program import Program
from sparsec.ir.scalar import FALSE, TRUE, Expr, all_of, any_of
from sparsec.ir.steps import Prepare
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access, Assign, Repeat
from sparsec.ir.types import Kind
from sparsec.passes.base import Remarks


class Bindings:
    """Unless the program `may_bind`, no argument counts as bound, and a remark says which would have."""

    def __init__(self, program: Program, remarks: Remarks, may_bind: bool) -> None:
        self._program, self._remarks, self._may_bind = program, remarks, may_bind
        self._assignments = Counter(targets_in(program))
        self._origins: dict[TensorDecl, list[TensorDecl]] = {}
        self._rounds: list[tuple[Expr, set[TensorDecl]]] = []

    @contextmanager
    def repeating(self, count: Expr, repeat: Repeat) -> Iterator[None]:
        """In its body, lists of subscripts that it does not change are as good as bound."""
        self._rounds.append((count, set(targets_in(repeat))))
        yield
        self._rounds.pop()

    def note_prepared(self, step: Prepare) -> None:
        """What is made from lists of subscripts lasts as long as all that it reads."""
        for statement in find(step, Assign):
            sources = [access.tensor for access in find(statement.value, Access)]
            if any(map(_lists_subscripts, sources)):
                self.derive(statement.target, sources)

    def derive(self, tensor: TensorDecl, sources: Sequence[TensorDecl]) -> None:
        """Note that a tensor's pattern is prepared whenever those of the sources last."""
        if self._assignments[tensor] <= 1:
            self._origins[tensor] = self._roots(sources)

    def are_bound(self, tensors: Sequence[TensorDecl], label: str) -> Expr:
        free = [tensor for tensor in self._roots(tensors) if tensor not in self._program.constants]
        loops = self._rounds if any(map(_lists_subscripts, free)) else []
        is_repeated = any_of(count > 1 for count, changed in loops if changed.isdisjoint(free))
        return TRUE if is_repeated == TRUE else is_repeated | self._are_given(free, label)

    def _are_given(self, free: Sequence[TensorDecl], label: str) -> Expr:
        if any(tensor not in self._program.arguments or self._assignments[tensor] for tensor in free):
            return FALSE
        for tensor in () if self._may_bind else free:
            why = f"this program is not compiled for binding {tensor.name}"
            self._remarks.declined(label, why, unless_bound=tensor.name)
        return all_of(tensor.is_bound > 0 if self._may_bind else FALSE for tensor in free)

    def _roots(self, tensors: Sequence[TensorDecl]) -> list[TensorDecl]:
        return list({root: None for tensor in tensors for root in self._origins.get(tensor, [tensor])})


def _lists_subscripts(tensor: TensorDecl) -> bool:
    return not tensor.is_sparse and tensor.rank > 0 and tensor.dtype.kind is Kind.INTEGER
