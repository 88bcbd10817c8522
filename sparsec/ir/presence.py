"""The one rule for where an expression in index notation is present, and not a zero that nothing stores."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

from sparsec.ir.node import children, unexpected
from sparsec.ir.ranks import TopK
from sparsec.ir.scalar import ON_INTEGERS, TRUE, Binary, BinaryOp, Cast, Const, Expr, Select, Unary, UnaryOp, Var
from sparsec.ir.tensor import Access, Index, Reduction, Stored, Where, ZeroFilled
from sparsec.ir.types import INDEX

T = TypeVar("T")

KEEPS_ZERO = frozenset(
    {UnaryOp.NEG, UnaryOp.ABS, UnaryOp.SQRT, UnaryOp.TANH, UnaryOp.RELU, UnaryOp.CONJ, UnaryOp.ERF, UnaryOp.SIN}
    | {UnaryOp.LOG1P, UnaryOp.EXPM1, UnaryOp.FLOOR, UnaryOp.CEIL, UnaryOp.SIGN, UnaryOp.IMAG, UnaryOp.ISNAN}
)


@dataclass(frozen=True)
class Equation:
    """Two expressions of indices and sizes are equal, as a condition demands."""

    left: Expr
    right: Expr

    @property
    def condition(self) -> Binary:
        return Binary(BinaryOp.EQ, self.left, self.right)


@dataclass(frozen=True)
class Holds:
    """A `where`'s condition is true."""

    condition: Expr


Leaf = Access | Equation | Holds | Reduction
"""What presence comes down to. An `Access` holds where that sparse tensor has an entry, and a `Reduction` where it has
a term: a point at which its condition is true and its body present."""


@dataclass(frozen=True)
class Logic(Generic[T]):
    """How to combine answers, which may be booleans, arrays, formulas or code."""

    all: Callable[[Iterable[T]], T]
    any: Callable[[Iterable[T]], T]


BOOLEANS = Logic[bool](all, any)


def present(expr: Expr, leaf: Callable[[Leaf], T], logic: Logic[T], known: Mapping[Expr, T] | None = None) -> T:
    """Where `expr` is present, given where each leaf holds. `known` has the answers for some of its parts."""

    def of(part: Expr) -> T:
        if known and part in known:
            return known[part]
        match part:
            case Const(0):
                return logic.any(())
            case (Access(tensor) as access) | Stored(Access(tensor) as access) if tensor.is_sparse:
                return leaf(access.pattern)
            case Const() | Var() | Index() | Access() | ZeroFilled():
                return logic.all(())
            case Unary() | Binary() | Cast():
                needs_all, operands = deciding_operands(part)
                return (logic.all if needs_all else logic.any)([of(operand) for operand in operands])
            case Select(condition, if_true, if_false):
                return logic.any([logic.all([as_condition(condition, of, leaf, logic), of(if_true)]), of(if_false)])
            case Where(condition, body):
                return logic.all([leaf(Holds(condition)), of(body)])
            case TopK(condition=condition):
                return as_condition(condition, of, leaf, logic)
            case Reduction():
                return leaf(part) if _needs_a_term(part) else logic.all(())
        unexpected(part)

    return of(expr)


def as_condition(condition: Expr, of: Callable[[Expr], T], leaf: Callable[[Leaf], T], logic: Logic[T]) -> T:
    """The presence of a condition, from that `of` its parts. Only here is an equation absent where it is false."""
    match condition:
        case Binary(BinaryOp.AND | BinaryOp.OR as op, left, right):
            join = logic.all if op is BinaryOp.AND else logic.any
            return join([as_condition(side, of, leaf, logic) for side in (left, right)])
        case Binary(BinaryOp.EQ, left, right) if _is_of_indices(left) and _is_of_indices(right):
            return leaf(Equation(left, right))
    return of(condition)


def deciding_operands(expr: Unary | Binary | Cast) -> tuple[bool, list[Expr]]:
    """Whether an operation needs all or any of some operands to be present, and those operands."""
    operands = [operand for operand in children(expr) if isinstance(operand, Expr)]
    if not isinstance(expr, Binary):
        return True, operands if isinstance(expr, Cast) or expr.op in KEEPS_ZERO else []
    variable = [operand for operand in operands if not isinstance(operand, Const)]
    match expr.op:
        case BinaryOp.RANKED | BinaryOp.BEST:
            return True, []
        case BinaryOp.MUL | BinaryOp.AND:
            return True, variable  # A literal 0 is a stored one.
        case BinaryOp.DIV | BinaryOp.FLOORDIV | BinaryOp.MOD | BinaryOp.QUOTIENT | BinaryOp.REMAINDER:
            return True, [] if isinstance(expr.left, Const) else [expr.left]
        case BinaryOp.POW:
            return True, [expr.left] if is_positive_literal(expr.right) else []
    zeroed = [operand.value if isinstance(operand, Const) else 0 for operand in operands]
    is_nan = any(value != value for value in zeroed)
    return (True, []) if is_nan or not variable or ON_INTEGERS[expr.op](*zeroed) != 0 else (False, variable)


def is_positive_literal(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.value.real > 0 and not expr.value.imag


@lru_cache(maxsize=4096)  # Each reduction asks about all those within it.
def is_always_present(expr: Expr) -> bool:
    return present(expr, _is_certain, BOOLEANS)


def is_read_by_form(expr: Expr) -> bool:
    """Whether the rule treats this otherwise than a tensor of the same value, though it is present: so must a pass."""
    return isinstance(expr, Const) or not as_condition(expr, lambda _: True, _is_certain, BOOLEANS)


def _is_certain(leaf: Leaf) -> bool:
    return leaf == Holds(TRUE)


def _needs_a_term(reduction: Reduction) -> bool:
    """A sum of dense tensors is zero if it has no term, as in NumPy, and silences nothing."""
    if reduction.needs_a_term:
        return True
    return reduction.monoid.ignores_zeros and not (
        is_always_present(reduction.body)
        and as_condition(reduction.condition, is_always_present, _is_certain, BOOLEANS)
    )


def _is_of_indices(expr: Expr) -> bool:
    if isinstance(expr, Binary):
        return not expr.op.is_comparison and _is_of_indices(expr.left) and _is_of_indices(expr.right)
    return isinstance(expr, Index | Var | Const) and expr.type is INDEX
