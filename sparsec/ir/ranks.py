"""`argmax`, `argmin` and `topk`, which order the points of an index by an integer key, and then by their places.

`argmax` is an ordinary reduction over pairs of the two, so every schedule serves it, and each key is computed once:

    argmax(j: e where c)   ->   place(best(j: ranked(ordinal(e), j) where c))

A pair has the size of a `c128` and travels as one. Only these operations read its bits. All zeros is the identity,
which loses to every point, and whose place is -1.
"""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Form, Place
from sparsec.ir.scalar import Binary, BinaryOp, Cast, Expr, Unary, UnaryOp, cast
from sparsec.ir.tensor import Index, Reduction
from sparsec.ir.types import INDEX, DType, Kind


@dataclass(frozen=True)
class TopK(Expr, place=Place.STATEMENT, last_form=Form.TENSOR):
    """Whether `index` is among the `count` points with the greatest `key` at which the condition holds.

    The index is free, and the first points win a tie. It is present where the condition is.
    """

    count: Expr
    index: Index
    key: Expr
    condition: Expr

    @property
    def type(self) -> DType:
        return DType.BOOL


def key_of(value: Expr, least_first: bool = False) -> Expr:
    """An integer that is the greater, the earlier the value ranks. A NaN ranks first either way."""
    if isinstance(value, Cast) and value.type is DType.F64 and value.operand.type is DType.F32:
        value = value.operand
    if value.type.element.kind is Kind.REAL:
        return Unary(UnaryOp.ORDINAL, -value if least_first else value)
    return -1 - value if least_first else value


def ranked_value(key: Expr) -> Expr:
    """A number in the order of the key, from which `key_of` gives that again."""
    return key.operand if isinstance(key, Unary) and key.op is UnaryOp.ORDINAL else key


def ranked(key: Expr, place: Expr) -> Expr:
    return Binary(BinaryOp.RANKED, cast(key, INDEX), place)


def place_of(pair: Expr) -> Expr:
    return Unary(UnaryOp.PLACE, pair)


def first_greatest(key: Expr, index: Index, condition: Expr) -> Expr:
    return place_of(Reduction(Monoid.BEST, (index,), ranked(key, index), condition))


def key_in(pair: Expr) -> Expr:
    """As it was given to `ranked`."""
    assert isinstance(pair, Binary)
    return (
        pair.left.operand if isinstance(pair.left, Cast) and pair.left.operand.type.element is DType.I32 else pair.left
    )
