"""Writes out the sums that a statement leaves implicit, each as deep as it can sink.

y[i] = (b[i] - A[i, k] * x[k]) / d[i]   ->   y[i] = (b[i] - sum(k: A[i, k] * x[k])) / d[i]
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce

from sparsec.diagnostics import SourceError, error_at
from sparsec.frontend.syntax import ARITIES, Apply, Element, Fold, Name, Term
from sparsec.ir.monoids import Monoid


def unbound_indices(terms: Sequence[Term], known: Collection[str]) -> list[Name]:
    """The first use of each name in a subscript that is not `known` and that no reduction binds."""

    def visit(term: Term, bound: frozenset[str], in_subscript: bool) -> Iterator[Name]:
        if isinstance(term, Name) and in_subscript and term.name not in bound and term.name not in known:
            yield term
        if isinstance(term, Fold):
            bound |= {index.name for index in term.indices}
        for part in term.parts:
            yield from visit(part, bound, in_subscript or isinstance(term, Element))

    first: dict[str, Name] = {}
    for term in terms:
        for index in visit(term, frozenset(), False):
            first.setdefault(index.name, index)
    return list(first.values())


def with_sums(value: Term, condition: Term | None, indices: Sequence[Name]) -> tuple[Term, Term | None]:
    """`value where condition`, summed over `indices`, and what is left of the condition outside the sums."""
    guarded = [index for index in indices if condition and condition.mentions(index.name)]
    for index in guarded:
        assert condition
        _check_guarded(value, condition, index)
    value = _sunk(value, [index for index in indices if index not in guarded])
    if not condition or not guarded:
        return value, condition
    inner: list[Term] = []
    outer: list[Term] = []
    for part in conjuncts(condition):
        (inner if any(part.mentions(index.name) for index in guarded) else outer).append(part)
    return Fold(value.span, Monoid.SUM, tuple(guarded), value, _joined(inner), implicit=True), _joined(outer)


def conjuncts(condition: Term) -> list[Term]:
    if isinstance(condition, Apply) and condition.op == "and":
        return [part for operand in condition.operands for part in conjuncts(operand)]
    return [condition]


def _joined(parts: list[Term]) -> Term | None:
    return reduce(lambda left, right: Apply(right.span, "and", (left, right)), parts) if parts else None


def _sunk(term: Term, indices: Sequence[Name]) -> Term:
    held = [index for index in indices if term.mentions(index.name)]
    passing = [index for index in held if _passes(term, index)]
    if passing and isinstance(term, Apply):
        term = replace(term, operands=tuple(_sunk(operand, passing) for operand in term.operands))
    elif passing and isinstance(term, Fold):
        term = replace(term, body=_sunk(term.body, passing))
    staying = tuple(index for index in held if index not in passing)
    return Fold(term.span, Monoid.SUM, staying, term, implicit=True) if staying else term


def _passes(term: Term, index: Name) -> bool:
    """Whether the sum over an index that `term` holds sinks into its operands, rather than stays around it."""
    holders = [part for part in term.parts if part.mentions(index.name)]
    match term:
        case Name() | Element() | Apply(_, "and" | "stored"):
            return False
        case Apply(_, "+" | "-"):
            return True
        case Apply(_, "*"):
            return len(holders) == 1
        case Apply(_, "or") if len(holders) == 2:
            return False
        case Apply(_, "/", (_, divisor)) if not divisor.mentions(index.name):
            return True
        case Fold(_, Monoid.SUM, _, body, condition):
            if condition and condition.mentions(index.name):
                _check_guarded(body, condition, index)
                return False
            return True
    raise _ambiguous(term, holders, index)


def _ambiguous(term: Term, holders: list[Term], index: Name) -> SourceError:
    if isinstance(term, Fold):
        place = f"only inside {term.function}(...)"
    else:
        assert isinstance(term, Apply)
        if term.op == "topk":
            return _unbound_in_topk(term, index)
        if term.op in ARITIES:
            place = f"only inside the argument{'s' * (len(term.operands) > 1)} of {term.op}"
        elif len(holders) == 2:
            place = f"on both sides of {term.op}"
        else:
            place = "only inside a divisor" if term.op == "/" else f"only inside an operand of {term.op}"
    inside = _rewritten(term, holders, f"sum({index.name}: {{}})")
    hint = f"write sum({index.name}: {term.text}) or {inside}"
    return error_at(term.span, f"the sum over {index.name} has two readings: {index.name} is {place}", hint)


def _unbound_in_topk(term: Apply, index: Name) -> SourceError:
    hint = f"topk is a condition on an index, as in y[j] = x[j] where topk(3, j: x[j]); or write sum({index.name}: ...)"
    return error_at(term.span, f"{index.name} is not on the left, and topk does not bind it", hint)


def _check_guarded(value: Term, condition: Term, index: Name) -> None:
    """The sum over an index of the condition surrounds the whole value, which is plain only if every term holds it."""
    landings, lacking = _landings(value, index)
    if not lacking:
        return
    name, guard = index.name, condition.text
    if landings:
        other = _rewritten(value, landings, f"sum({name}: {{}} where {guard})")
    else:
        other = f"{value.text} where any({name}: {guard})"
    message = f"the sum over {name} has two readings: {name} is in the where, but not in the term {lacking[0].text}"
    raise error_at(lacking[0].span, message, f"write sum({name}: {value.text} where {guard}) or {other}")


def _landings(term: Term, index: Name) -> tuple[list[Term], list[Term]]:
    """The terms that a sinking sum would come to surround, and those beside them that lack its index."""
    if not term.mentions(index.name):
        return [], [term]
    if not _passes(term, index):
        return [term], []
    adds = isinstance(term, Apply) and term.op in ("+", "-")
    found = [_landings(part, index) for part in term.parts if adds or part.mentions(index.name)]
    return [each for landings, _ in found for each in landings], [each for _, lacking in found for each in lacking]


def _rewritten(term: Term, parts: list[Term], pattern: str) -> str:
    """The text of `term`, with each of `parts` put in the pattern's `{}`."""
    source, at, pieces = term.span.source.text, term.span.start, []
    for part in parts:
        pieces += [source[at : part.span.start], pattern.replace("{}", part.text, 1)]
        at = part.span.stop
    return " ".join("".join([*pieces, source[at : term.span.stop]]).split())
