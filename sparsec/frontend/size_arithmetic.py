"""Arithmetic on sizes and indices, and the checks that keep it in range.

What can be proved is not checked, what must fail is an error now, and the rest is a `Check` before the first step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparsec.diagnostics import Span, error_at
from sparsec.frontend.polynomials import Polynomial
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import Apply, Literal, Name, Term
from sparsec.ir.notation import format_expr
from sparsec.ir.scalar import ZERO, Binary, BinaryOp, Expr, any_of, equal, product
from sparsec.ir.steps import Check
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Index, free_indices

HIGHEST_DEGREE = 8
_RANGE_HINT = "shrink the index's range, or clamp the subscript with min and max; a where does not narrow the range"


@dataclass(frozen=True)
class Arithmetic:
    scope: Scope
    indices: Mapping[str, Index]

    def extent(self, term: Term, tensor: str) -> Expr:
        size = self.polynomial(term)
        self._require(size, term.span, f"the size {term.text} of {tensor} is {{}}, which is negative", size)
        return size.expr

    def subscript(self, term: Term, tensor: TensorDecl, extent: Polynomial) -> Expr:
        if isinstance(term, Name) and term.name in self.indices:
            return self.indices[term.name]
        subscript = self.polynomial(term)
        used = free_indices(subscript.expr)
        low, high = _bounds(subscript, term.span)
        message = f"the subscript {term.text} of {tensor.name} reaches {{}}, outside a size of {{}}"
        hint = _RANGE_HINT if used else "subscripts count from 0"
        self._require(low, term.span, message, low, extent, over=used, hint=hint)
        self._require(extent - 1 - high, term.span, message, high, extent, over=used, hint=hint)
        return subscript.expr

    def polynomial(self, term: Term) -> Polynomial:
        return self._polynomial(term).checked(term.span)

    def _polynomial(self, term: Term) -> Polynomial:
        match term:
            case Literal(_, int(value)):
                return Polynomial.of(value)
            case Name(_, name) if name in self.indices or name in self.scope.sizes:
                return Polynomial.of(self.indices[name] if name in self.indices else self.scope.sizes[name])
            case Name(_, name) if name not in self.scope.tensors:
                raise self.scope.unknown(term)
            case Apply(_, "-", (operand,)):
                return self.polynomial(operand) * -1
            case Apply(_, "+", (left, right)):
                return self.polynomial(left) + self.polynomial(right)
            case Apply(_, "-", (left, right)):
                return self.polynomial(left) - self.polynomial(right)
            case Apply(_, "*", (left, right)):
                return self.polynomial(left) * self.polynomial(right)
            case Apply(_, "pow", (base, Literal(_, int(count)))) if 0 <= count <= HIGHEST_DEGREE:
                factor, total = self.polynomial(base), Polynomial.of(1)
                for _ in range(count):
                    total = (total * factor).checked(term.span)
                return total
            case Apply(_, "min" | "max" as op, (left, right)):
                return _extreme(BinaryOp(op), self.polynomial(left), self.polynomial(right))
            case Apply(_, "/" | "floordiv" | "mod" as op, (left, right)):
                return self._quotient(op, left, right)
        raise error_at(term.span, f"{term.text} is not integer arithmetic on sizes and indices")

    def _quotient(self, op: str, left: Term, right: Term) -> Polynomial:
        dividend, divisor = self.polynomial(left), self.polynomial(right)
        used = free_indices(dividend.expr)
        if free_indices(divisor.expr):
            raise error_at(right.span, "this divisor must be an integer or a size, and cannot hold an index")
        if op == "/" and used:
            raise error_at(left.span, "a subscript must be an integer, but / gives a real", "write floordiv")
        low, _ = _bounds(dividend, left.span)
        self._require(divisor - 1, right.span, f"the divisor {right.text} is {{}}, and must be positive", divisor)
        # Whole divisors lift a dividend that is sure to go below zero, as in `(i - 1) mod N`.
        is_lifted = op != "/" and not _is_proved(low, used) and _is_proved(low * -1, used)
        lift = low * -1 if is_lifted else Polynomial.of(0)
        if not is_lifted:
            message = f"the dividend {left.text} reaches {{}}, and must not be negative"
            self._require(low, left.span, message, low, over=used)
        lifted = (dividend + lift * divisor).checked(left.span).expr
        return Polynomial.of(lifted % divisor.expr) if op == "mod" else Polynomial.of(lifted // divisor.expr) - lift

    def _require(
        self,
        margin: Polynomial,
        span: Span,
        message: str,
        *values: Polynomial,
        over: Sequence[Index] = (),
        hint: str | None = None,
    ) -> None:
        """See that `margin` is not negative, unless one of the indices `over` has no value to take."""
        if _is_proved(margin, over) or any(index.extent == ZERO for index in over):
            return
        if margin.constant is not None:
            raise error_at(span, message.format(*(format_expr(value.expr) for value in values)), hint)
        condition = any_of([*(equal(index.extent, 0) for index in over), margin.checked(span).expr >= 0])
        self.scope.checks[Check(condition, message, tuple(value.expr for value in values), span=span)] = None


def _is_proved(margin: Polynomial, over: Sequence[Index]) -> bool:
    known = [Polynomial.of(0), *(Polynomial.of(index.extent) - 1 for index in over)]
    return any((margin - slack).is_never_negative for slack in known)


def _extreme(op: BinaryOp, left: Polynomial, right: Polynomial) -> Polynomial:
    for lower, higher in ((left, right), (right, left)):
        if (higher - lower).is_never_negative:
            return lower if op is BinaryOp.MIN else higher
    return Polynomial.of(Binary(op, left.expr, right.expr))


def _bounds(value: Polynomial, span: Span) -> tuple[Polynomial, Polynomial]:
    """The least and the greatest that `value` can be as its indices run, in terms of sizes."""
    strides: defaultdict[Expr | None, Polynomial] = defaultdict(lambda: Polynomial.of(0))
    for monomial, factor in value.terms:
        moving = [atom for atom in monomial if free_indices(atom)]
        if len(moving) > 1:
            raise error_at(span, "this is not affine: it multiplies two indices")
        fixed = product(atom for atom in monomial if atom not in moving)
        strides[moving[0] if moving else None] += Polynomial.of(fixed) * factor
    low = high = strides.pop(None, Polynomial.of(0))
    for atom, stride in strides.items():
        assert atom is not None
        first, last = (end * stride for end in _atom_bounds(atom, span))
        if (stride * -1).is_never_negative:
            first, last = last, first
        elif not stride.is_never_negative:
            first, last = _extreme(BinaryOp.MIN, first, last), _extreme(BinaryOp.MAX, first, last)
        low, high = (low + first).checked(span), (high + last).checked(span)
    return low, high


def _atom_bounds(atom: Expr, span: Span) -> tuple[Polynomial, Polynomial]:
    if isinstance(atom, Index):
        return Polynomial.of(0), Polynomial.of(atom.extent) - 1
    assert isinstance(atom, Binary)
    low, high = _bounds(Polynomial.of(atom.left), span)
    if atom.op is BinaryOp.MOD:
        return Polynomial.of(0), _extreme(BinaryOp.MIN, high, Polynomial.of(atom.right) - 1)
    if atom.op is BinaryOp.FLOORDIV:
        return Polynomial.of(low.expr // atom.right), Polynomial.of(high.expr // atom.right)
    other_low, other_high = _bounds(Polynomial.of(atom.right), span)
    return _extreme(atom.op, low, other_low), _extreme(atom.op, high, other_high)
