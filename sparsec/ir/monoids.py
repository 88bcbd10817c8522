"""The operations that a reduction can use."""

from __future__ import annotations

import math
from enum import Enum

from sparsec.ir.scalar import BinaryOp, Combination, Const, Expr, binary, constant
from sparsec.ir.types import Kind, Type


class Monoid(Enum):
    SUM = "sum"
    PROD = "prod"
    MIN = "min"
    MAX = "max"
    ANY = "any"
    ALL = "all"
    BEST = "best"

    @property
    def op(self) -> BinaryOp:
        return _OPERATIONS[self]

    @property
    def ignores_zeros(self) -> bool:
        """Whether zero is the identity, so that entries which are not stored need no visit and no count."""
        return self in (Monoid.SUM, Monoid.ANY)

    def identity(self, of: Type) -> Const:
        if self not in (Monoid.MIN, Monoid.MAX):
            return constant(self in (Monoid.PROD, Monoid.ALL), of)
        element = of.element
        if element.kind is Kind.REAL:
            return Const(math.inf if self is Monoid.MIN else -math.inf, of)
        if element.kind is Kind.BOOL:
            return constant(self is Monoid.MIN, of)
        return constant(element.highest if self is Monoid.MIN else element.lowest, of)

    def combine(self, total: Expr, term: Expr) -> Expr:
        is_exact = term.type.element.kind <= Kind.INTEGER
        return binary(self.op, total, term) if is_exact else Combination(self.op, total, term)


_OPERATIONS = {
    Monoid.SUM: BinaryOp.ADD,
    Monoid.PROD: BinaryOp.MUL,
    Monoid.MIN: BinaryOp.MIN,
    Monoid.MAX: BinaryOp.MAX,
    Monoid.ANY: BinaryOp.OR,
    Monoid.ALL: BinaryOp.AND,
    Monoid.BEST: BinaryOp.BEST,
}
