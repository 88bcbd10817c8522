"""The right side of a statement, as a term of an array library."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeGuard

from sparsec.bench.baselines.terms import Algebra, Indices, Term, Unsuited
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import unexpected
from sparsec.ir.presence import KEEPS_ZERO, is_positive_literal
from sparsec.ir.ranks import TopK, key_in, ranked_value
from sparsec.ir.scalar import (
    KERNEL_OPS,
    TRUE,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    UnaryOp,
    Var,
    all_of,
    chained,
    conjuncts_of,
    constant,
)
from sparsec.ir.subscripts import Destination, clamped
from sparsec.ir.tensor import Access, Index, Reduction, Stored, Where, free_indices
from sparsec.ir.types import DType

_FUNCTIONS = {
    UnaryOp.NEG: "negative",
    UnaryOp.NOT: "logical_not",
    BinaryOp.ADD: "add",
    BinaryOp.SUB: "subtract",
    BinaryOp.MUL: "multiply",
    BinaryOp.DIV: "divide",
    BinaryOp.FLOORDIV: "floor_divide",
    BinaryOp.MIN: "minimum",
    BinaryOp.MAX: "maximum",
    BinaryOp.AND: "logical_and",
    BinaryOp.OR: "logical_or",
    BinaryOp.EQ: "equal",
    BinaryOp.NE: "not_equal",
    BinaryOp.LT: "less",
    BinaryOp.LE: "less_equal",
    BinaryOp.GT: "greater",
    BinaryOp.GE: "greater_equal",
}
"""NumPy's names, where they are not the language's."""
_SPECIAL = {UnaryOp.ERF: "erf", UnaryOp.SIGMOID: "expit"}
_OF_SPARSE_MATRICES = {BinaryOp.ADD: operator.add, BinaryOp.SUB: operator.sub, BinaryOp.OR: operator.add}
_PRODUCTS = {Monoid.SUM: BinaryOp.MUL, Monoid.ANY: BinaryOp.AND}


@dataclass(frozen=True)
class Translator:
    """`read` gives the array of an access with plain subscripts, in a type, and `read_pattern` where it has entries."""

    algebra: Algebra
    read: Callable[[Access, DType], Term]
    read_pattern: Callable[[Access], Term]

    def term(self, expr: Expr) -> Term:
        dtype, xp = expr.type.element, self.algebra.library.xp
        match expr:
            case Const() | Var():
                number = dtype.numpy.type(expr.value if isinstance(expr, Const) else self.algebra.sizes[expr.name])
                return Term((), lambda: number)
            case Index():
                self.algebra.require_room(shape := self.algebra.shape([expr]), dtype)
                counted = xp.arange(shape[0])
                return Term((expr,), lambda: counted)
            case (Access() as access) | Cast(Access() as access):
                return self.read(access, dtype) if _is_plain(access) else self._gathered(access, dtype)
            case Stored(access):
                return self.read_pattern(_plain(access))
            case Cast(operand):
                term = self.term(operand)
                return term.then(operator.methodcaller("astype", self.algebra.library.element(dtype, term.is_sparse)))
            case Unary(UnaryOp.PLACE, Reduction(_, (index,), pair, condition)):
                return self._first_greatest(index, ranked_value(key_in(pair)), condition)
            case TopK():
                raise Unsuited(f"{self.algebra.library.name} has no topk that takes the first on a tie")
            case Unary(op, operand):
                return self._unary(op, self.term(operand))
            case Binary():
                return self._binary(expr)
            case Select(condition, if_true, if_false):
                return self._dense(xp.where, (condition, if_true, if_false), dtype, "select")
            case Where(condition, body):
                return self._dense(xp.where, (condition, body, constant(0, dtype)), dtype, "`where`")
            case Reduction(condition=condition) if any(map(_is_place, conjuncts_of(condition))):
                return self._scattered(expr)
            case Reduction():
                return self._reduction(expr)
        unexpected(expr)

    def _gathered(self, access: Access, dtype: DType) -> Term:
        if access.tensor.is_sparse:
            raise self._lacks("such subscripts")
        whole = tuple(Index(f"axis.{axis}", extent) for axis, extent in enumerate(access.tensor.shape))
        array = self.algebra.along(self.read(Access(access.tensor, whole), dtype), whole).run
        subscripts = list(access.subscripts)
        rows = _trailing_indices(subscripts, access.tensor.shape)
        places = self._places(
            subscripts[: len(subscripts) - len(rows)], indices := free_indices(access)[: -len(rows) or None]
        )
        self.algebra.require_room(self.algebra.shape((*indices, *rows)), dtype)
        return Term((*indices, *rows), lambda: array()[places()])

    def _scattered(self, scatter: Reduction) -> Term:
        dtype, algebra, xp = scatter.type.element, self.algebra, self.algebra.library.xp
        equations = [part for part in conjuncts_of(scatter.condition) if _is_place(part)]
        guard = all_of(part for part in conjuncts_of(scatter.condition) if part not in equations)
        body = self.term(scatter.body if guard == TRUE else Where(guard, scatter.body))
        if body.is_sparse or scatter.needs_a_term:
            raise self._lacks("scatter")
        destinations = tuple(index for part in equations for index in free_indices(part.left))
        subscripts = [
            part.right if guard == TRUE else clamped(part.right, at.extent)
            for part, at in zip(equations, destinations, strict=True)
        ]
        others = [index for index in free_indices(scatter) if index not in destinations]
        keyed = tuple(index for index in others if any(index in free_indices(each) for each in subscripts))
        rows = tuple(index for index in others if index not in keyed)
        places = self._places([*subscripts, *keyed], (*keyed, *scatter.indices))
        values = algebra.spread(body, (*keyed, *scatter.indices, *rows)).run
        algebra.require_room(shape := algebra.shape((*destinations, *keyed, *rows)), dtype)

        def run() -> Any:
            self._function(scatter.monoid.op).at(totals := xp.zeros(shape, dtype.numpy), places(), values())
            return totals

        return Term((*destinations, *keyed, *rows), run)

    def _places(self, subscripts: Sequence[Expr], indices: Indices) -> Callable[[], tuple[Any, ...]]:
        """An array for each subscript, as advanced indexing takes them."""
        terms = [self.term(each) for each in subscripts]
        if any(term.is_sparse for term in terms):
            raise self._lacks("subscript")
        runs = [self.algebra.spread(term, indices).run for term in terms]
        return lambda: tuple(run() for run in runs)

    def _function(self, op: UnaryOp | BinaryOp) -> Any:
        xp = self.algebra.library.xp
        if op is UnaryOp.RELU:
            return lambda array: xp.maximum(array, 0)
        if op in _SPECIAL:
            return getattr(
                import_module("scipy.special" if xp.__name__ == "numpy" else "cupyx.scipy.special"), _SPECIAL[op]
            )
        return getattr(xp, _FUNCTIONS.get(op, op.value))

    def _unary(self, op: UnaryOp, operand: Term) -> Term:
        function = self._function(op)
        if not operand.is_sparse:
            return operand.then(function)
        if op not in KEEPS_ZERO:
            raise self._lacks(op.value)
        return _of_entries(function, operand)

    def _binary(self, expr: Binary) -> Term:
        op, dtype, algebra = expr.op, expr.type.element, self.algebra
        left, right = self.term(expr.left), self.term(expr.right)
        if not (left.is_sparse or right.is_sparse):
            return algebra.elementwise(self._function(op), (left, right), dtype)
        if op in _PRODUCTS.values():
            return algebra.times(left, right, dtype)
        if op in KERNEL_OPS and isinstance(expr.right, Const) and is_positive_literal(expr.right):
            function, number = self._function(op), dtype.numpy.type(expr.right.value)
            return _of_entries(lambda values: function(values, number), left)
        if op is BinaryOp.DIV and not right.is_sparse:
            return algebra.times(left, right.then(lambda divisor: 1 / divisor), dtype)
        if op in _OF_SPARSE_MATRICES and left.is_sparse and right.is_sparse and {*left.indices} == {*right.indices}:
            return algebra.elementwise(_OF_SPARSE_MATRICES[op], (left, right), dtype)
        raise self._lacks(f"such `{op.value}`")

    def _dense(self, function: Callable[..., Any], operands: Sequence[Expr], dtype: DType, what: str) -> Term:
        terms = [self.term(operand) for operand in operands]
        if any(term.is_sparse for term in terms):
            raise self._lacks(what)
        return self.algebra.elementwise(function, terms, dtype)

    def _reduction(self, expr: Reduction) -> Term:
        dtype, algebra, monoid = expr.type.element, self.algebra, expr.monoid
        if monoid in _PRODUCTS and set(expr.indices) <= set(free_indices(expr.body)):
            factors = _conditioned(chained(_PRODUCTS[monoid], expr.body), expr.condition)
            if algebra.library.multiplies_halves and (halves := _halves(factors)):
                product = algebra.contracted([self.term(half) for half in halves], expr.indices, DType.F16)
                return product.then(operator.methodcaller("astype", dtype.numpy))
            return algebra.contracted([self.term(factor) for factor in factors], expr.indices, dtype)
        if expr.condition == TRUE:
            body = self.term(expr.body)
        else:
            operands = expr.condition, expr.body, monoid.identity(dtype)
            body = self._dense(algebra.library.xp.where, operands, dtype, "`where`")
        if body.is_sparse:
            return self._extremes(monoid, body, expr.indices)
        kept = tuple(index for index in body.indices if index not in expr.indices)
        if 0 in algebra.shape(expr.indices):
            return algebra.spread(self.term(monoid.identity(dtype)), kept)
        axes, reduce = tuple(range(len(expr.indices))), getattr(algebra.library.xp, monoid.value)
        return Term(kept, algebra.spread(body, expr.indices + kept).then(lambda array: reduce(array, axes)).run)

    def _first_greatest(self, index: Index, value: Expr, condition: Expr) -> Term:
        if condition != TRUE or 0 in self.algebra.shape(free_indices(value)):
            raise Unsuited(f"{self.algebra.library.name} has no argmax that may find nothing")
        method = "argmax"
        if isinstance(value, Unary) and value.op is UnaryOp.NEG:
            method, value = "argmin", value.operand
        body = self.term(value)
        kept = tuple(each for each in body.indices if each != index)
        return Term(kept, body.then(operator.methodcaller(method, axis=body.indices.index(index))).run)

    def _extremes(self, monoid: Monoid, body: Term, indices: Sequence[Index]) -> Term:
        kept = tuple(index for index in body.indices if index not in indices)
        is_empty = 0 in self.algebra.shape((*body.indices, *indices))
        if monoid not in (Monoid.MIN, Monoid.MAX) or is_empty:
            raise self._lacks(f"such {monoid.value}")
        if len(kept) == 2:
            return body
        axis = 1 - body.indices.index(kept[0]) if kept else None
        reduced = body.then(operator.methodcaller(monoid.value, axis=axis))
        return Term(kept, (reduced.then(operator.methodcaller("toarray")) if kept else reduced).run)

    def _lacks(self, what: str) -> Unsuited:
        return Unsuited(f"{self.algebra.library.name} has no {what} for sparse matrices")


def _of_entries(function: Callable[[Any], Any], matrix: Term) -> Term:
    compressed = matrix.then(lambda m: m if m.format in ("csr", "csc") else m.tocsr())
    return compressed.then(lambda m: type(m)((function(m.data), m.indices, m.indptr), shape=m.shape))


def _is_place(condition: Expr) -> TypeGuard[Binary]:
    return isinstance(condition, Binary) and isinstance(condition.left, Destination)


def _trailing_indices(subscripts: Sequence[Expr], shape: Sequence[Expr]) -> Indices:
    """The last subscripts, as far as each takes a whole axis by itself. Such rows are copied at once."""
    *leading, last = subscripts
    is_own = all(last not in free_indices(each) for each in leading)
    if leading and isinstance(last, Index) and last.extent == shape[len(leading)] and is_own:
        return *_trailing_indices(leading, shape), last
    return ()


def _is_plain(access: Access) -> bool:
    return access.subscripts == free_indices(access)


def _plain(access: Access) -> Access:
    if not _is_plain(access):
        raise Unsuited(f"the subscripts of {access.tensor.name} are not plain, distinct indices")
    return access


def _conditioned(factors: list[Expr], condition: Expr) -> list[Expr]:
    """The condition zeroes one factor that has its indices, or else is a factor itself."""
    if condition == TRUE:
        return factors
    for place, factor in enumerate(factors):
        if set(free_indices(condition)) <= set(free_indices(factor)):
            return [*factors[:place], Where(condition, factor), *factors[place + 1 :]]
    return [*factors, Cast(condition, factors[0].type)]


def _halves(factors: Sequence[Expr]) -> list[Expr] | None:
    """The two f16 tensors, if the factors only widen such."""
    halves = [factor.operand for factor in factors if isinstance(factor, Cast) and factor.operand.type is DType.F16]
    return halves if len(halves) == len(factors) == 2 else None
