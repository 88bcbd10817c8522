"""Sizes and subscripts in a normal form, so that `H - 2` equals `H - 3 + 1` and bounds can be proved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from sparsec.diagnostics import Span, error_at
from sparsec.frontend import limits
from sparsec.ir.node import walk
from sparsec.ir.notation import format_expr
from sparsec.ir.scalar import ZERO, Binary, BinaryOp, Const, Expr, product

Monomial = tuple[Expr, ...]
"""A product of atoms: sizes, indices, and operations other than + - and *."""


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def of(value: Expr | int) -> Polynomial:
        match value:
            case int():
                return _collected([((), int(value))])
            case Const(number):
                return Polynomial.of(int(number.real))
            case Binary(BinaryOp.ADD, left, right):
                return Polynomial.of(left) + Polynomial.of(right)
            case Binary(BinaryOp.SUB, left, right):
                return Polynomial.of(left) - Polynomial.of(right)
            case Binary(BinaryOp.MUL, left, right):
                return Polynomial.of(left) * Polynomial.of(right)
        return Polynomial((((value,), 1),))

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return _collected(self.terms + _lifted(other).terms)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + _lifted(other) * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        pairs = ((left, right) for left in self.terms for right in _lifted(other).terms)
        return _collected((tuple(sorted(a + b, key=format_expr)), m * n) for (a, m), (b, n) in pairs)

    @property
    def constant(self) -> int | None:
        return None if any(monomial for monomial, _ in self.terms) else sum(factor for _, factor in self.terms)

    @property
    def is_never_negative(self) -> bool:
        """Whether that is plain from the signs alone."""
        return all(factor > 0 and all(map(_is_never_negative, monomial)) for monomial, factor in self.terms)

    @property
    def expr(self) -> Expr:
        total: Expr = ZERO
        for monomial, factor in self.terms:
            magnitude = product(monomial) * abs(factor)
            total = total + magnitude if factor > 0 else total - magnitude
        return total

    def checked(self, span: Span) -> Polynomial:
        leaves = sum(not isinstance(node, Binary) for monomial, _ in self.terms for node in walk(monomial))
        limits.SIZE_TERMS.enforce(leaves, span)
        if any(abs(factor) >= 2**63 for _, factor in self.terms):
            raise error_at(span, "this does not fit in 64 bits")
        return self


def _lifted(value: Polynomial | int) -> Polynomial:
    return value if isinstance(value, Polynomial) else Polynomial.of(value)


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    factors: Counter[Monomial] = Counter()
    for monomial, factor in terms:
        factors[monomial] += factor
    kept = [(monomial, factor) for monomial, factor in factors.items() if factor]
    return Polynomial(tuple(sorted(kept, key=lambda term: (term[1] < 0, not term[0], list(map(format_expr, term[0]))))))


def _is_never_negative(atom: Expr) -> bool:
    if isinstance(atom, Binary) and atom.op in (BinaryOp.MIN, BinaryOp.MAX):
        join = all if atom.op is BinaryOp.MIN else any
        return join(Polynomial.of(side).is_never_negative for side in (atom.left, atom.right))
    return True
