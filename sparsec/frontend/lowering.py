"""Turns an expression into the tensor IR, with every name resolved and every conversion written out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparsec.diagnostics import error_at
from sparsec.frontend import limits
from sparsec.frontend.extents import extent_of
from sparsec.frontend.operators import lower_division, lower_power
from sparsec.frontend.polynomials import Polynomial
from sparsec.frontend.promotion import LOGIC, Demand, Promotion, joined
from sparsec.frontend.ranks import lower_key, lower_topk
from sparsec.frontend.size_arithmetic import Arithmetic
from sparsec.frontend.subscripts import checked, is_affine
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import COMPARISONS, TYPES, Apply, Element, Fold, Literal, Name, Term
from sparsec.ir.monoids import Monoid
from sparsec.ir.naming import spelled
from sparsec.ir.ranks import first_greatest
from sparsec.ir.scalar import (
    TRUE,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Number,
    Select,
    Unary,
    UnaryOp,
    cast,
    constant,
    maximum,
    minimum,
)
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access, Index, Reduction, Stored
from sparsec.ir.types import INDEX, DType, Kind

_ON_BOOLS = dict.fromkeys(("and", "*", "min"), BinaryOp.AND) | dict.fromkeys(("or", "+", "max"), BinaryOp.OR)
_COMPLEX_OF = {DType.F32: DType.C64, DType.F64: DType.C128}


def fresh_index(name: str, extent: Expr, taken: tuple[str, ...]) -> Index:
    """An index called `name`, or `name.1` and so on if it would shadow another."""
    count = sum(spelled(other) == name for other in taken)
    return Index(f"{name}.{count}" if count else name, extent)


@dataclass(frozen=True)
class Lowering:
    scope: Scope
    types: Promotion
    implicit_extents: Mapping[str, Expr]
    indices: Mapping[str, Index]
    """By the names that the spec uses."""
    taken: tuple[str, ...]
    """The names in the IR of all indices that are bound here, hidden ones too."""
    guards: tuple[Expr, ...] = ()
    """What holds wherever this is evaluated."""

    def under(self, guard: Expr) -> Lowering:
        return self if guard == TRUE else replace(self, guards=(*self.guards, guard))

    def subscript(self, term: Term, tensor: TensorDecl, dimension: int) -> Expr:
        """An `i64` in range. If that depends on data, the scope is given the check to run first."""
        extent = tensor.shape[dimension]
        if is_affine(term, self.scope, self.indices):
            return Arithmetic(self.scope, self.indices).subscript(term, tensor, Polynomial.of(extent))
        demand = self.types.demand(term)
        if demand.kind is not Kind.INTEGER:
            hint = "write floordiv" if isinstance(term, Apply) and term.op == "/" else f"write i64({term.text})"
            found = self.types.computing_type(demand)
            raise error_at(term.span, f"a subscript must be an integer, but {term.text} is {found}", hint)
        return checked(self.value(term, INDEX), term, tensor, extent, self.guards, self.taken, self.scope)

    def value(self, term: Term, dtype: DType) -> Expr:
        """`term`, computed in `dtype`, whose kind is no lower than it demands."""
        if dtype is DType.BOOL:
            return self.truth(term)
        own = self._own_type(term, dtype)
        if own is not dtype:
            return cast(self.value(term, own), dtype)
        match term:
            case Literal():
                return replace(_rounded(term.value, dtype), span=term.span)
            case Name() | Element():
                return cast(self._leaf(term), dtype)
            case Fold(_, monoid):
                return self._reduction(term, monoid, dtype)
        assert isinstance(term, Apply)
        return self._operation(term, dtype)

    def _own_type(self, term: Term, dtype: DType) -> DType:
        """The type of a part that does not compute as its surroundings do; else `dtype`."""
        if not isinstance(term, Apply | Fold):
            return dtype
        op = term.op if isinstance(term, Apply) else term.function
        if op in (*LOGIC, "any", "all", "bool"):
            return DType.BOOL
        if op in ("argmin", "argmax"):
            return INDEX
        demand = self.types.demand(term)
        if op in ("floordiv", "mod"):
            return dtype if dtype.kind is Kind.INTEGER and demand.has_data and not demand.has_indices else INDEX
        if demand.is_exact:
            return INDEX
        if op == "pow" and dtype is DType.F32 and self.types.demand(term.parts[1]).is_exact:
            return DType.F64  # An f32 would lose a large index's parity.
        if op == "/" and joined(map(self.types.demand, term.parts)).is_exact:
            return DType.F64
        if op == "sum" and self.types.demand(term.parts[0]).kind is Kind.BOOL:
            return DType.I64
        if op == "erf" and demand.kind is Kind.COMPLEX:
            raise error_at(term.span, "erf does not apply to complex numbers", "take real(e), imag(e) or abs(e)")
        if op in ("min", "max", "relu", "floor", "ceil", "erf"):
            self.require_order(term, op, demand)
            return dtype.real
        return dtype

    def require_order(self, term: Term, op: str, demand: Demand) -> None:
        if demand.kind is Kind.COMPLEX:
            hint = "take abs(e), or the real part with real(e)"
            raise error_at(term.span, f"complex numbers have no order, so {op} does not apply to them", hint)

    def _leaf(self, term: Name | Element) -> Expr:
        if isinstance(term, Element):
            tensor = self.scope.read(term)
            subscripts = tuple(self.subscript(at, tensor, dimension) for dimension, at in enumerate(term.subscripts))
            return Access(tensor, subscripts, span=term.span)
        if term.name in self.indices:
            return self.indices[term.name]
        if term.name in self.scope.sizes:
            return self.scope.sizes[term.name]
        return Access(self.scope.read(term), (), span=term.span)

    def _operation(self, term: Apply, dtype: DType) -> Expr:
        op, span, first = term.op, term.span, term.operands[0]
        if op in TYPES:
            inner = self.value(first, self.types.casting_type(first, TYPES[op]))
            return cast(converted(inner, TYPES[op]), dtype)
        if op in ("floordiv", "mod"):
            return lower_division(self, term, dtype)
        if op == "pow":
            return lower_power(self, term, dtype)
        if op == "select":
            return self._select(term, dtype)
        if op in ("min", "max"):
            left, right = (self._bound(operand, dtype) for operand in term.operands)
            return Binary(BinaryOp(op), left, right, span=span)
        if len(term.operands) == 2:
            return Binary(BinaryOp(op), self.value(first, dtype), self.value(term.operands[1], dtype), span=span)
        if (op == "conj" and dtype.kind < Kind.COMPLEX) or (op in ("floor", "ceil") and dtype.kind < Kind.REAL):
            return self.value(first, dtype)
        is_complex = op in ("abs", "real", "imag") and self.types.demand(first).kind is Kind.COMPLEX
        operand = self.value(first, _COMPLEX_OF[dtype.real] if is_complex else dtype)
        if op == "real":
            return cast(cast(operand, dtype.real), dtype)
        if op == "imag":
            operand = cast(operand, _COMPLEX_OF[dtype.real])
        return cast(Unary(UnaryOp(op), operand, span=span), dtype)

    def _select(self, term: Apply, dtype: DType) -> Expr:
        condition, (_, first, second) = self.truth(term.operands[0]), term.operands
        if_true, if_false = self.under(condition).value(first, dtype), self.under(~condition).value(second, dtype)
        return Select(condition, if_true, if_false, span=term.span)

    def _bound(self, term: Term, dtype: DType) -> Expr:
        """An operand of `min` or `max`. A size that wrapped would be the wrong one to keep."""
        if dtype is DType.I32 and self.types.demand(term).is_exact:
            return converted(self.value(term, INDEX), dtype)
        return self.value(term, dtype)

    def _reduction(self, fold: Fold, monoid: Monoid, dtype: DType) -> Expr:
        bound: dict[str, Index] = {}
        for index in fold.indices:
            if index.name in bound:
                raise error_at(index.span, f"index {index.name} is named twice")
            extent = self.implicit_extents[index.name] if fold.implicit else extent_of(index, fold.parts, self.scope)
            bound[index.name] = fresh_index(index.name, extent, self.taken)
        taken = (*self.taken, *(index.name for index in bound.values()))
        limits.INDICES.enforce(len(taken), fold.span)
        inner = replace(self, indices={**self.indices, **bound}, taken=taken)
        counts = dtype is not DType.BOOL and monoid is Monoid.SUM and self.types.demand(fold.body).kind is Kind.BOOL
        condition = inner.truth(fold.condition) if fold.condition else TRUE
        inner = inner.under(condition)
        if fold.finds_place:
            return first_greatest(lower_key(inner, fold.body, fold.function), bound[fold.indices[0].name], condition)
        body = cast(inner.truth(fold.body), dtype) if counts else inner.value(fold.body, dtype)
        return Reduction(monoid, tuple(bound.values()), body, condition, span=fold.span)

    def truth(self, term: Term) -> Expr:
        """The `bool` that says whether `term` is not zero."""
        match term:
            case Literal(span, value):
                return Const(bool(value), DType.BOOL, span=span)
            case Apply(_, op) if op in COMPARISONS:
                return self._comparison(term)
            case Apply(span, "not", (operand,)):
                return Unary(UnaryOp.NOT, self.truth(operand), span=span)
            case Apply(_, "stored", (Element() as element,)):
                return self._stored(term, element)
            case Apply(span, "isnan", (operand,)):
                dtype = self.types.computing_type(self.types.demand(operand) | Demand(Kind.REAL))
                return Unary(UnaryOp.ISNAN, self.value(operand, dtype), span=span)
            case Apply(_, "topk"):
                return lower_topk(self, term)
            case Apply(_, "bool", (operand,)):
                return self.truth(operand)
        if not self._is_count(term):
            dtype = (
                self.types.comparing_type(term) if term.parts else self.types.computing_type(self.types.demand(term))
            )
            if isinstance(term, Element):  # Widening a stored value would not change the outcome.
                dtype = _at_least_32_bits(self.scope.read(term).dtype)
            return Binary(BinaryOp.NE, self.value(term, dtype), constant(0, dtype), span=term.span)
        match term:
            case Apply(_, "select"):
                return self._select(term, DType.BOOL)
            case Apply(span, op, (left, right)):
                first = self.truth(left)
                rest = self.under({"and": first, "or": ~first}.get(op, TRUE))
                return Binary(_ON_BOOLS[op], first, rest.truth(right), span=span)
            case Fold(_, monoid):
                needs_all = monoid in (Monoid.ALL, Monoid.MIN, Monoid.PROD)
                return self._reduction(term, Monoid.ALL if needs_all else Monoid.ANY, DType.BOOL)
        assert isinstance(term, Name | Element)
        return self._leaf(term)

    def _stored(self, term: Term, element: Element) -> Expr:
        self.scope.check_lists_entries(element)
        access = self._leaf(element)
        assert isinstance(access, Access)
        return Stored(access, span=term.span) if access.tensor.stores_values else access

    def _is_count(self, term: Term) -> bool:
        """Whether `term` only adds and multiplies `bool`s, so that logic alone tells whether it is zero."""
        match term:
            case Apply(_, "+" | "*", operands):
                return all(map(self._is_count, operands))
            case Fold(_, Monoid.SUM, _, body):
                return self._is_count(body)
        return self.types.demand(term).kind is Kind.BOOL

    def _comparison(self, term: Apply) -> Expr:
        dtype = self.types.comparing_type(*term.operands)
        if term.op not in ("==", "!="):
            self.require_order(term, term.op, Demand.of(dtype))
        left, right = (self.value(operand, dtype) for operand in term.operands)
        return Binary(BinaryOp(term.op), left, right, span=term.span)


def converted(value: Expr, to: DType) -> Expr:
    """A spec's cast. A complex number goes to an integer or a real by its real part.

    The IR's own cast between integers wraps, which costs positions and coordinates nothing. This one saturates.
    """
    source = value.type.element
    held = value.operand.type.element if isinstance(value, Cast) else source
    fits = held.kind <= Kind.INTEGER and held.bits <= to.bits
    if source.kind is to.kind is Kind.INTEGER and source.bits > to.bits and not fits:
        value = maximum(minimum(value, to.highest), to.lowest)
    return cast(cast(value, source.real) if source.kind is Kind.COMPLEX > to.kind else value, to)


def _at_least_32_bits(dtype: DType) -> DType:
    return {DType.I8: DType.I32, DType.F16: DType.F32, DType.BF16: DType.F32}.get(dtype, dtype)


def _rounded(number: Number, dtype: DType) -> Const:
    if dtype.kind is Kind.INTEGER:
        return constant(number, dtype)
    import numpy as np

    with np.errstate(over="ignore"):
        return constant(dtype.numpy.type(number).item(), dtype)
