"""What both ways of finding cutoffs are given, and what they must produce."""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.ir.ranks import key_of
from sparsec.ir.scalar import Expr, Select
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access
from sparsec.ir.types import DType


@dataclass(frozen=True)
class Cutoffs:
    """`values` is a matrix, dense or with compressed rows. `counts` is a scalar, or has an element for each row.

    Each row is to get a key in `bars` and a place in `lasts`, which just that many of its points pass, or all.
    """

    values: TensorDecl
    counts: TensorDecl
    bars: TensorDecl
    lasts: TensorDecl

    def count(self, row: Expr) -> Access:
        return Access(self.counts, (row,) * self.counts.rank)


def key_type(values: TensorDecl) -> DType:
    return key_of(Access(values, ())).type.element


def passes(key: Expr, place: Expr, bar: Expr, last: Expr) -> Expr:
    return Select(place <= last, key >= bar, key > bar)
