"""The tensor IR: statements in index notation, with every sum and every conversion written out.

An expression is *absent* at a point where it is zero because nothing is stored there (see `presence`). An absent factor
or numerator makes the product or quotient absent, even beside a NaN. Everywhere else, absent reads as zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparsec.ir.encodings import Encoding, Whole
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Form, Node, Place, children
from sparsec.ir.scalar import TRUE, Const, Expr
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import INDEX, DType, Kind, Type


@dataclass(frozen=True)
class Index(Expr, place=Place.STATEMENT):
    """An index that runs from 0 up to `extent`, bound by a statement or a reduction. No index shadows another."""

    name: str
    extent: Expr

    @property
    def type(self) -> DType:
        return INDEX

    def has_at_most(self, count: int) -> bool:
        """Whether its extent is fixed, and no greater."""
        return isinstance(self.extent, Const) and self.extent.value.real <= count


@dataclass(frozen=True)
class Access(Expr, place=Place.STATEMENT):
    """An element. A subscript is an `Index` or an affine expression of indices and sizes, and never out of range.

    Sparsification sets `like` to a tensor that is known to have this one's very positions, so that it walks only one.
    """

    tensor: TensorDecl
    subscripts: tuple[Expr, ...]
    like: TensorDecl | None = None

    @property
    def pattern(self) -> Access:
        """The access whose levels lead to this one's position."""
        return Access(self.like, self.subscripts) if self.like else self

    @property
    def is_whole(self) -> bool:
        """Whether the subscripts are distinct indices that run over all of the tensor."""
        extents = tuple(each.extent for each in dict.fromkeys(self.subscripts) if isinstance(each, Index))
        return extents == self.tensor.shape

    @property
    def type(self) -> DType:
        return self.tensor.dtype

    def encoding_over(self, indices: tuple[Index, ...]) -> Encoding:
        """The same levels, each a whole dimension, for a tensor that has these subscripts in that order."""
        encoding, places = self.tensor.encoding, [indices.index(subscript) for subscript in self.subscripts]
        levels = tuple(replace(level, axis=Whole(places[level.axis.dimension])) for level in encoding.levels)
        return replace(encoding, levels=levels)


@dataclass(frozen=True)
class Where(Expr, place=Place.STATEMENT):
    """`body` where the `bool` condition holds. Elsewhere it is absent, and `body` is not evaluated."""

    condition: Expr
    body: Expr

    @property
    def type(self) -> Type:
        return self.body.type


@dataclass(frozen=True)
class Stored(Expr, place=Place.STATEMENT):
    """Whether a sparse tensor has an entry at this element, zero or not."""

    access: Access

    @property
    def type(self) -> DType:
        return DType.BOOL


@dataclass(frozen=True)
class ZeroFilled(Expr, place=Place.STATEMENT):
    """`operand` as a dense tensor would hold it: with a stored zero wherever it is absent."""

    operand: Expr

    @property
    def type(self) -> Type:
        return self.operand.type


@dataclass(frozen=True)
class Reduction(Expr, place=Place.STATEMENT):
    """Combines `body`, absent zeros included, over the points of `indices` at which the `bool` condition holds."""

    monoid: Monoid
    indices: tuple[Index, ...]
    body: Expr
    condition: Expr = TRUE
    is_named: bool = False
    """Whether the spec gave the result a name. It then has one value, so no real factor from outside may enter it."""
    needs_a_term: bool = False
    """Whether it is absent without one, as a sum is, whatever its monoid. Only a sparse tensor's whole value is so."""

    @property
    def type(self) -> Type:
        return self.body.type

    @property
    def is_ordered(self) -> bool:
        """Whether the terms must be taken as written, the last index fastest. Another order might overflow."""
        return self.monoid is Monoid.PROD and self.type.element.kind >= Kind.REAL

    def indices_in(self, order: Sequence[Index]) -> Sequence[Index]:
        """Its loops, outermost first, as near to that order as they may come."""
        return self.indices if self.is_ordered else sorted(self.indices, key=order.index)


@dataclass(frozen=True)
class Assign(Step, place=Place.STATEMENT, last_form=Form.TENSOR):
    """Give `target` a new value: `value`, which has its element type and may read its old one, at every point.

    `indices` are distinct, one a dimension. `label` is what a pass's `on` option calls the statement: `r`, `r.2`.
    Statements that a pass splits off keep the label of the one they came from.

    A sparse target stores the points at which the value is present, or if `drops_zeros` only its nonzeros. The front
    end decides that, so that no pass changes it by changing the value's form.
    """

    target: TensorDecl
    indices: tuple[Index, ...]
    value: Expr
    label: str
    drops_zeros: bool = False


REPEAT_LABEL = "repeat"
"""The label of the statements that work out a `Repeat`'s count or condition. As a keyword, it is no tensor's name."""


@dataclass(frozen=True)
class Repeat(Step, place=Place.STATEMENT, last_form=Form.TENSOR):
    """Up to `count` (an `i64`) rounds, while `condition` holds if there is one. Neither has a free index."""

    count: Expr
    condition: Expr | None
    body: Steps
    warns: bool = True
    """Whether it does if the rounds run out while the condition holds."""


def unfilled(value: Expr) -> Expr:
    """For a place that cannot tell an absent value from a zero."""
    return unfilled(value.operand) if isinstance(value, ZeroFilled) else value


def anywhere(condition: Expr) -> Expr:
    """Whether it holds for any value of its free indices."""
    indices = free_indices(condition)
    return Reduction(Monoid.ANY, indices, condition) if indices else condition


def exhaustion_warning(repeat: Repeat) -> str:
    place = f"the repeat in {repeat.span.line_text}" if repeat.span else "a repeat"
    return f"{place} ran out of rounds while its condition still held" * repeat.warns


def free_indices(node: Node) -> tuple[Index, ...]:
    """The indices that `node` uses and does not bind, in order of first use."""
    if isinstance(node, Index):
        return (node,)
    if (found := getattr(node, "_free_indices", None)) is None:
        bound = getattr(node, "indices", ()) if isinstance(node, Reduction | Step) else ()
        found = tuple({index: None for child in children(node) for index in free_indices(child) if index not in bound})
        object.__setattr__(node, "_free_indices", found)
    return found
