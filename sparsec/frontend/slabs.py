"""What the checker needs to know of an assignment that has a subscript without indices on its left."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from sparsec.diagnostics import error_at
from sparsec.frontend.extents import extent_of
from sparsec.frontend.implicit_sums import conjuncts, unbound_indices
from sparsec.frontend.size_arithmetic import Arithmetic
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import (
    Apply,
    Assignment,
    Element,
    Iteration,
    Literal,
    Name,
    Statement,
    Term,
    subterms,
    targets_of,
)
from sparsec.ir.naming import spelled
from sparsec.ir.scalar import Expr


def fixed_dimensions(target: Element, values: Collection[str]) -> list[int]:
    """Those whose subscripts hold no index. `values` are the names of the sizes and the scalars."""
    alone = (replace(target, subscripts=(at,)) for at in target.subscripts)
    return [dimension for dimension, element in enumerate(alone) if not unbound_indices([element], values)]


def inferred_shape(statement: Assignment, loops: Mapping[str, Iteration], scope: Scope) -> tuple[Expr, ...]:
    """Of a tensor that the spec does not declare. `loops` are those around the statement, by their counters."""
    target = statement.target
    fixed = fixed_dimensions(target, scope.values)

    def extent(dimension: int, at: Term) -> Expr:
        if isinstance(at, Name) and dimension not in fixed:
            return extent_of(at, statement.right_side, scope)
        if isinstance(at, Name) and at.name in loops and (end := _end(loops[at.name], scope)):
            return Arithmetic(scope, {}).extent(end, target.name)
        sizes = ", ".join("MNKLPQRSTUVWXYZA"[: len(target.subscripts)])
        hint = f"declare it first, as in let {spelled(target.name)}: f64[{sizes}]"
        raise error_at(at.span, f"nothing gives {spelled(target.name)} its size along {at.text}", hint)

    return tuple(extent(dimension, at) for dimension, at in enumerate(target.subscripts))


def _end(loop: Iteration, scope: Scope) -> Term | None:
    """One past the counter's greatest value, if sizes alone give that."""
    start, stop, step = loop.bounds
    is_falling = (isinstance(step, Literal) and step.value.real < 0) or (
        isinstance(step, Apply) and len(step.parts) == 1
    )
    end = Apply(start.span, "+", (start, Literal(start.span, 1))) if is_falling else stop
    return end if _names([end, step]) <= scope.sizes.keys() else None


def _names(terms: Iterable[Term]) -> set[str]:
    return {term.name for term in subterms(terms) if isinstance(term, Name | Element)}


def stored_elements(condition: Term | None) -> list[Element]:
    """Those that are sure to be entries where the condition holds."""
    tests = [part for part in (conjuncts(condition) if condition else ()) if isinstance(part, Apply)]
    return [test.parts[0] for test in tests if test.op == "stored" and isinstance(test.parts[0], Element)]


def still_stored(stored: Iterable[Element], statements: Collection[Statement]) -> list[Element]:
    """Those that are sure to stay entries, in whatever order and however often the assignments run."""
    kept = list(stored)
    for statement in statements:
        for name in (target.name for target in targets_of(statement)):
            is_kept = isinstance(statement, Assignment) and keeps_pattern(statement, kept)
            kept = [each for each in kept if name not in _names(each.parts) and (name != each.name or is_kept)]
    return kept


def keeps_pattern(statement: Assignment, stored: Collection[Element]) -> bool:
    """Whether it reaches only entries, and removes none. `stored` are the elements that an `if` has tested."""
    condition = statement.condition
    may_remove = statement.op == "=" and condition is not None and len(conjuncts(condition)) > 1
    tested = [*stored, *(() if may_remove else stored_elements(condition))]
    return any(_spelling(element) == _spelling(statement.target) for element in tested)


def _spelling(element: Element) -> list[object]:
    """Equal for two that are written alike."""
    return [
        (type(term), len(term.parts), [vars(term).get(field) for field in ("name", "op", "value", "monoid")])
        for term in subterms([element])
    ]
