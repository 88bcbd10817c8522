"""Finds the range of an index from the dimensions that it subscripts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sparsec.diagnostics import error_at
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import Element, Fold, Name, Term
from sparsec.ir.notation import format_expr
from sparsec.ir.scalar import Expr
from sparsec.ir.storage import TensorDecl


class _Use(NamedTuple):
    element: Element
    tensor: TensorDecl
    dimension: int

    @property
    def extent(self) -> Expr:
        return self.tensor.shape[self.dimension]


def extent_of(index: Name, terms: Iterable[Term], scope: Scope) -> Expr:
    scope.check_index(index)
    uses = list(_uses(index.name, terms, scope))
    if not uses:
        hint = "an index takes its range from a tensor that it alone subscripts; let declares a temporary's shape"
        raise error_at(index.span, f"nothing gives index {index.name} its range", hint)
    first = uses[0]
    for use in uses:
        if use.extent != first.extent:
            here, there = (f"{format_expr(each.extent)} in {each.tensor.name}" for each in (first, use))
            span = use.element.subscripts[use.dimension].span
            raise error_at(span, f"index {index.name} runs over {here} but over {there}", _mismatch_hint(first, use))
    return first.extent


def _uses(name: str, terms: Iterable[Term], scope: Scope) -> Iterator[_Use]:
    for term in terms:
        if isinstance(term, Element):
            for dimension, subscript in enumerate(term.subscripts):
                if isinstance(subscript, Name) and subscript.name == name:
                    yield _Use(term, scope.declared(term), dimension)
        if not (isinstance(term, Fold) and term.binds(name)):
            yield from _uses(name, term.parts, scope)


def _mismatch_hint(first: _Use, second: _Use) -> str:
    shape = [first.extent if at == second.dimension else extent for at, extent in enumerate(second.tensor.shape)]
    hint = f"declare {second.tensor.name} as {second.tensor.dtype}[{', '.join(map(format_expr, shape))}]"
    for use, other in ((first, second), (second, first)):
        if (
            use.tensor.rank == 2
            and use.element != other.element
            and use.tensor.shape[1 - use.dimension] == other.extent
        ):
            row, column = use.element.subscripts
            return f"{hint}, or write {use.tensor.name}[{column.text}, {row.text}]"
    return hint
