"""Subscripts that depend on data, and what keeps them in range.

A gather is an `Access` with such a subscript, and a scatter is an equation: `y[k] = sum(e: v[e] where k == c[e])`. The
front end puts a `RangeCheck` before the statement. It clamps a subscript that a condition may excuse, so that passes
can still evaluate any `Access` at any point.
"""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.ir.node import Form, Place, Tree, find
from sparsec.ir.scalar import ZERO, Binary, BinaryOp, Expr, all_of
from sparsec.ir.steps import Step
from sparsec.ir.tensor import Access, Index


@dataclass(frozen=True)
class RangeCheck(Step, place=Place.STATEMENT, last_form=Form.TENSOR):
    """Stop with an error at the first point of `indices` where `guard` holds and `subscript` is outside `extent`."""

    indices: tuple[Index, ...]
    subscript: Expr
    extent: Expr
    guard: Expr
    message: str
    shown: tuple[Expr, ...]
    """The loop counters and the indices that tell the point."""
    label: str

    @property
    def strays(self) -> Expr:
        return (self.subscript < 0) | (self.subscript >= self.extent)

    @property
    def fails(self) -> Expr:
        return self.guard & self.strays

    @property
    def values(self) -> tuple[Expr, ...]:
        """What fills the message's `{}` marks."""
        return self.subscript, *self.shown, self.extent


@dataclass(frozen=True)
class Clamp(Binary):
    """`max(min(subscript, extent - 1), 0)`, which changes the subscript only where its element is not used."""


@dataclass(frozen=True)
class Destination(Index):
    """Runs over a whole dimension of a scatter's target."""


@dataclass(frozen=True)
class Placement(Binary):
    """A scatter's equation, `destination == place`, where the place is known to be in range at every point."""

    @property
    def equation(self) -> Binary:
        return Binary(BinaryOp.EQ, self.left, self.right)

    @property
    def is_certain(self) -> bool:
        """Whether that still holds. Fusion may have put a shorter index on the left, or a clamped one on the right."""
        return isinstance(self.left, Destination) and not find(self.right, Clamp)


def clamped(subscript: Expr, extent: Expr) -> Expr:
    return Clamp(BinaryOp.MAX, Binary(BinaryOp.MIN, subscript, extent - 1), ZERO)


def unclamped(subscript: Expr) -> Expr:
    match subscript:
        case Clamp(_, Binary(BinaryOp.MIN, inner)):
            return inner
    return subscript


def has_room(access: Access) -> Expr:
    """Whether the dimensions that clamped subscripts go into have any element. If not, nothing may be loaded."""
    pairs = zip(access.subscripts, access.tensor.shape, strict=True)
    return all_of(extent > 0 for subscript, extent in pairs if find(subscript, Clamp))


def relies_on_checks(tree: Tree) -> bool:
    """Whether it may be evaluated only after the range checks that stand before it."""
    return bool(find(tree, Placement)) or any(find(access.subscripts, Access) for access in find(tree, Access))
