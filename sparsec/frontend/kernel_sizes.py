"""Which of a kernel's names are sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral

from sparsec.diagnostics import Error
from sparsec.frontend.syntax import (
    Apply,
    Call,
    Declaration,
    Element,
    Iteration,
    Kernel,
    Name,
    Term,
    flattened,
    subterms,
    targets_of,
    terms_of,
)
from sparsec.ir.naming import spelled
from sparsec.ir.scalar import Const, Expr, Var


def size_names(kernel: Kernel) -> tuple[list[str], set[str]]:
    """Those that must be sizes, from where they stand; and the other names that become sizes if given a value."""
    parameters = [each for each in (*kernel.arguments, *kernel.results) if isinstance(each, Declaration)]
    statements = list(flattened(kernel.body))
    tensors = {each.name.name for each in parameters} | {at.name for each in statements for at in targets_of(each)}
    local = {spelled(each.name.name) for each in statements if isinstance(each, Declaration)}
    local |= {spelled(each.counter.name) for each in statements if isinstance(each, Iteration)}
    measures: list[Term] = []
    for statement in statements:
        if isinstance(statement, Declaration | Iteration):
            measures += terms_of(statement)
        elif isinstance(statement, Call):
            measures += (value for _, value in statement.sizes)
    shapes = [term.name for each in parameters for term in subterms(each.shape) if isinstance(term, Name)]
    needed = [*shapes, *(name for name in _operands(measures) if name not in tensors and spelled(name) not in local)]
    terms = list(subterms(term for statement in statements for term in terms_of(statement)))
    indices = {at.name for term in terms if isinstance(term, Element) for at in term.parts if isinstance(at, Name)}
    return list(dict.fromkeys(needed)), {term.name for term in terms if isinstance(term, Name)} - indices - tensors


def _operands(terms: Iterable[Term]) -> Iterator[str]:
    """The names in plain arithmetic, where none can be an index."""
    for term in terms:
        if isinstance(term, Name):
            yield term.name
        elif isinstance(term, Apply):
            yield from _operands(term.operands)


def outermost_sizes(kernel: Kernel, given: Mapping[str, int]) -> dict[str, Expr]:
    needed, others = size_names(kernel)
    sizes: dict[str, Expr] = {name: Var(name) for name in needed}
    for name, value in given.items():
        if name not in sizes and name not in others:
            known = f"its sizes are {', '.join(sizes)}" if sizes else "it has none"
            raise Error(f"the kernel {kernel.name.name} has no size {name}; {known}")
        if not isinstance(value, Integral) or not 0 <= int(value) < 2**63:
            raise Error(f"the size {name} must be an integer between 0 and 2^63 - 1")
        sizes[name] = Const(int(value))
    return sizes
