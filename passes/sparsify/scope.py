"""What the emitter knows at one place in a loop nest."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self

from sparsec.ir.loop import Load, Range
from sparsec.ir.node import find, substitute
from sparsec.ir.scalar import FALSE, ONE, TRUE, ZERO, Expr, all_of, any_of, cast, maximum, minimum
from sparsec.ir.subscripts import has_room
from sparsec.ir.support import AllOf, AnyOf, Constraint, Somewhere, Support, required
from sparsec.ir.tensor import Access, Index
from sparsec.ir.types import INDEX
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.levels import Cursor, dense_position
from sparsec.passes.sparsify.spans import Breadth, IndexSpan
from sparsec.passes.sparsify.traversal import is_known


@dataclass
class Scope:
    point: dict[Index, Expr] = field(default_factory=dict)
    cursors: dict[Access, Cursor] = field(default_factory=dict)
    values: dict[Expr, Expr] = field(default_factory=dict)
    """Expressions that have been computed already."""
    settled: dict[Somewhere, Expr] = field(default_factory=dict)
    """Whether each of these holds, where that has been found out."""
    presences: dict[Expr, Expr] = field(default_factory=dict)
    """Whether each of these is present, where that was found out along with its value."""
    copies: int = 1
    """How many times the code here is written, for the sides of the intersections around it."""

    def nested(self) -> Self:
        """A copy for an inner body, whose variables the outer one must not see."""
        return type(self)(**{name: copy(known) for name, known in vars(self).items()})

    def cursor(self, access: Access) -> Cursor:
        return self.cursors.get(access) or Cursor(access.tensor, present=has_room(access))

    def at_point(self, expr: Expr) -> Expr:
        """Plain arithmetic on indices, sizes and operands, in the loops' variables."""
        elements = {each: self.values.get(each) or self.element(each, self.at_point) for each in find(expr, Access)}
        return substitute(expr, {**self.point, **elements})

    def element(self, access: Access, subscript_at: Callable[[Expr], Expr]) -> Expr:
        tensor = access.tensor
        if not tensor.is_sparse:
            position = dense_position(tensor, tuple(map(subscript_at, access.subscripts)))
            return Load(tensor.values, position, has_room(access))
        cursor = self.cursor(access.pattern)
        return Load(tensor.values, cursor.position, cursor.present) if tensor.stores_values else cursor.present

    def range_of(self, code: Builder, span: IndexSpan, index: Index) -> Range:
        """The span's coordinates that are in range."""
        lowest, highest = (end and self.at_point(end) for end in (span.lowest, span.highest))
        if lowest and lowest == highest and span.breadth is Breadth.POINT:
            only = code.let(index.name, lowest)
            return Range(only, only + cast((only >= 0) & (only < index.extent), INDEX))
        start = code.let("start", minimum(maximum(lowest, 0), index.extent)) if lowest else ZERO
        if (stride := self.at_point(span.stride)) != ONE:
            start = code.let("start", start + (self.at_point(span.phase) + stride - start % stride) % stride)
        stop = minimum(highest, index.extent - 1) + 1 if highest else index.extent
        return Range(start, code.let("stop", maximum(stop, start)), stride)

    def within(self, span: IndexSpan, index: Index, coordinate: Expr) -> Scope:
        """The scope at one of the span's coordinates, where what it solved exactly needs no test."""
        inner = self.nested()
        inner.point[index] = coordinate
        inner.values |= {constraint.condition: TRUE for constraint in span.exact}
        return inner

    def may_hold(
        self, region: Support, failing: Collection[Access | Constraint] = (), untested: Collection[Constraint] = ()
    ) -> Expr:
        """False where the levels entered so far rule `region` out; exact once all are, if nothing is `untested`."""
        match region:
            case AllOf(parts):
                return all_of(self.may_hold(part, failing, untested) for part in parts)
            case AnyOf(parts):
                return any_of(self.may_hold(part, failing, untested) for part in parts)
            case Somewhere(_, part):
                return self.settled.get(region) or self.may_hold(part, failing, untested)
        if region in failing:
            return FALSE
        if isinstance(region, Access):
            return self.cursor(region).present
        if region in untested or not is_known(region.condition, self.point):
            return TRUE
        return self.values.get(region.condition) or self.at_point(region.condition)

    def assuming(self, region: Support) -> Scope:
        """The scope inside a test of `may_hold(region)`."""
        inner = self.nested()
        for access in required(region):
            inner.cursors[access] = replace(inner.cursor(access), present=TRUE)
        return inner
