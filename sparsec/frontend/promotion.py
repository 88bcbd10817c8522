"""Which type an expression computes in.

A statement's value has one type throughout. A condition, a comparison and the inside of a cast each have their own:
a real mask does not make a count real, and `i32(x[i])` is an integer whatever `x` is.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import (
    COMPARISONS,
    MATH_FUNCTIONS,
    TYPES,
    Apply,
    Element,
    Fold,
    Literal,
    Name,
    Term,
    subterms,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import Number
from sparsec.ir.types import DType, Kind

LOGIC = ("and", "or", "not", "stored", "topk", "isnan", *COMPARISONS)


@dataclass(frozen=True)
class Demand:
    """What an expression asks of the type that it computes in. Literals ask for a kind, but for no width."""

    kind: Kind = Kind.BOOL
    integer_bits: int = 0
    real_bits: int = 0
    has_indices: bool = False
    """Whether an index or a size is among its values."""
    has_data: bool = False

    @staticmethod
    def of(dtype: DType) -> Demand:
        bits = max(dtype.real.bits, 32)
        return Demand(dtype.kind, bits * (dtype.kind is Kind.INTEGER), bits * (dtype.kind >= Kind.REAL), has_data=True)

    def __or__(self, other: Demand) -> Demand:
        return Demand(*map(max, vars(self).values(), vars(other).values()))

    @property
    def is_exact(self) -> bool:
        """Whether it is integer arithmetic on indices and sizes alone."""
        return self.kind is Kind.INTEGER and self.has_indices and not self.has_data


def joined(demands: Iterable[Demand]) -> Demand:
    return reduce(Demand.__or__, demands, Demand())


class Promotion:
    """The types within one statement."""

    def __init__(self, scope: Scope, terms: Iterable[Term], target: DType | None = None) -> None:
        self._scope = scope
        types = [dtype for term in terms for dtype in self._tensor_types(term)] + ([target] if target else [])
        self._statement = joined(map(Demand.of, types))

    @property
    def has_precision(self) -> bool:
        """Whether a real or complex tensor takes part."""
        return bool(self._statement.real_bits)

    def _tensor_types(self, term: Term) -> Iterator[DType]:
        if isinstance(term, Apply) and term.op in TYPES:
            yield TYPES[term.op]
        elif isinstance(term, Apply) and term.op == "stored":
            yield DType.BOOL
        elif isinstance(term, Element) or (isinstance(term, Name) and self._scope.scalar(term.name)):
            yield self._scope.read(term).dtype
        else:
            if isinstance(term, Fold) and term.finds_place:
                yield DType.I64
            for part in term.parts:
                yield from self._tensor_types(part)

    def demand(self, term: Term) -> Demand:
        match term:
            case Literal():
                return _literal_demand(term.value)
            case Name(_, name) if not self._scope.scalar(name):
                return Demand(Kind.INTEGER, has_indices=True)
            case Name() | Element():
                return Demand.of(self._scope.read(term).dtype)
            case Fold(finds_place=True):
                return Demand.of(DType.I64)
            case Fold(_, Monoid.ANY | Monoid.ALL):
                return Demand.of(DType.BOOL)
            case Fold(_, monoid, indices, body):
                inner = self.demand(body)
                # One dimension's points fit an i32, but those of several soon outnumber it.
                is_long = len(indices) > 1 or any(isinstance(part, Fold) for part in subterms([body]))
                counts = inner.kind is Kind.BOOL or (is_long and inner.kind is Kind.INTEGER and not inner.integer_bits)
                return Demand.of(DType.I64) if monoid is Monoid.SUM and counts else replace(inner, has_data=True)
        assert isinstance(term, Apply)
        return self._operation_demand(term)

    def _operation_demand(self, term: Apply) -> Demand:
        if term.op in LOGIC or term.op in TYPES:
            return Demand.of(TYPES.get(term.op, DType.BOOL))
        inner = joined(map(self.demand, term.operands[term.op == "select" :]))
        if term.op in ("*", "min", "max", "select"):
            return inner
        if term.op in ("abs", "real", "imag") and inner.kind is Kind.COMPLEX:
            return replace(inner, kind=Kind.REAL)
        if term.op == "pow":  # Powers of indices soon outgrow an i64, so among reals they are not exact arithmetic.
            kind = Kind.INTEGER if self._is_natural(term.operands[1]) else Kind.REAL
            return inner | Demand(kind, has_data=not is_square(term))
        return inner | Demand(Kind.REAL if term.op in ("/", "imag", *MATH_FUNCTIONS) else Kind.INTEGER)

    def _is_natural(self, term: Term) -> bool:
        """Whether its form shows that it is not negative."""
        match term:
            case Literal(_, int(value)):
                return value >= 0
            case Name(_, name):
                return not self._scope.scalar(name)
            case Apply(_, "+" | "*" | "floordiv" | "mod" | "min" | "max" | "pow", operands):
                return all(map(self._is_natural, operands))
        return False

    def computing_type(self, demand: Demand) -> DType:
        if demand.kind is Kind.BOOL:
            return DType.BOOL
        if demand.kind is Kind.INTEGER:
            return DType.I64 if (demand.integer_bits or 64 * demand.has_indices) == 64 else DType.I32
        from_integers = not demand.real_bits and (demand.integer_bits or demand.has_indices)
        is_single = not from_integers and max(demand.real_bits, self._statement.real_bits) == 32
        if demand.kind is Kind.REAL:
            return DType.F32 if is_single else DType.F64
        return DType.C64 if is_single else DType.C128

    def comparing_type(self, *sides: Term) -> DType:
        """A type that holds both sides exactly, and in which they wrap no sooner than the statement's value does."""
        demand = joined(map(self.demand, sides)) | Demand(Kind.INTEGER)
        if demand.kind is not Kind.INTEGER:
            return self.computing_type(demand | Demand(real_bits=64 * bool(demand.integer_bits or demand.has_indices)))
        computes = not all(isinstance(side, Literal | Name | Element) for side in sides)
        is_wide = demand.has_indices or (computes and (self._statement.real_bits or self._statement.integer_bits == 64))
        return DType.I64 if is_wide else self.computing_type(demand)

    def casting_type(self, operand: Term, to: DType) -> DType:
        """What the operand of a cast computes in: its own kind, at no less than the precision that is asked for."""
        demand, asked = self.demand(operand), Demand.of(to)
        if demand.kind is Kind.INTEGER and (to.kind > Kind.INTEGER or demand.has_indices):
            return DType.I64
        return self.computing_type(demand | replace(asked, kind=Kind.BOOL))


def as_integers(term: Term, scope: Scope) -> Term:
    """On the way to an integer target, `2.0` and `1e6` are integers, and so is a temporary that is made of such."""
    match term:
        case Literal(span, float(value)) if value.is_integer() and abs(value) < 2**63:
            return Literal(span, int(value))
        case Name(span, name) | Element(span, name) if name in scope.whole and name in scope.tensors:
            is_real = scope.tensors[name].dtype.kind is Kind.REAL and (term.parts or scope.scalar(name))
            return Apply(span, "i64", (term,)) if is_real else term
        case Apply(_, "select", (condition, *choices)):
            return replace(term, operands=(condition, *(as_integers(choice, scope) for choice in choices)))
        case Apply(_, op, operands) if op not in LOGIC and op not in TYPES:
            return replace(term, operands=tuple(as_integers(operand, scope) for operand in operands))
        case Fold(_, monoid, _, body, finds_place=False) if monoid not in (Monoid.ANY, Monoid.ALL):
            return replace(term, body=as_integers(body, scope))
    return term


def is_square(power: Apply) -> bool:
    return isinstance(exponent := power.operands[1], Literal) and exponent.value == 2


def _literal_demand(value: Number) -> Demand:
    if isinstance(value, bool):
        return Demand()
    if isinstance(value, int) and value < 2**63:
        return Demand(Kind.INTEGER, integer_bits=0 if -(2**31) <= value < 2**31 else 64)
    return Demand(Kind.COMPLEX if isinstance(value, complex) else Kind.REAL)
