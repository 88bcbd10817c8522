"""Expressions, rewritten to work in 32 bits wherever their values fit.

Sums, products and bitwise operations can give their low 32 bits from those of their operands, whatever the values.
Comparisons, divisions and shifts to the right need the operands themselves to fit.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

from sparsec.ir.loop import Exact, Load, Offset, Search
from sparsec.ir.node import Node, TreeT, map_children
from sparsec.ir.scalar import KERNEL_OPS, TRUE, Binary, BinaryOp, Cast, Const, Expr, Select, Var, cast
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.intervals import VALUES_OF, Interval, Intervals
from sparsec.passes.lower.narrowing.host_facts import HostFacts

_CAN_WRAP = BinaryOp.ADD, BinaryOp.SUB, BinaryOp.MUL, BinaryOp.SHL
_MODULAR = *_CAN_WRAP, BinaryOp.AND, BinaryOp.OR, BinaryOp.XOR
_SHIFTS = Interval(0, 31)
_UNSIGNED, _SIGNED = VALUES_OF[DType.U32], VALUES_OF[DType.I32]


def narrow_type(*intervals: Interval) -> DType | None:
    """A type of 32 bits that holds them all."""
    hull = reduce(Interval.joined, intervals)
    return DType.U32 if hull.is_within(_UNSIGNED) else DType.I32 if hull.is_within(_SIGNED) else None


@dataclass
class Expressions:
    """At one place in a kernel. `intervals` speak of the old variables, and `narrowed` has the new for the old."""

    host: HostFacts
    intervals: Intervals
    narrowed: Mapping[Expr, Var]

    def in_parts(self, node: TreeT) -> TreeT:
        return map_children(node, self._part)

    def _part(self, node: Node) -> Node:
        return self.same(node) if isinstance(node, Expr) else node

    def same(self, expr: Expr) -> Expr:
        """With the same type and value."""
        match expr:
            case Var():
                of = self._fit(expr) if expr.type is INDEX else None
                return cast(self.low(expr, of) if of else self.narrowed.get(expr, expr), expr.type)
            case Const():
                return expr
            case Offset():
                return self.same(expr.flattened())
            case Load(buffer, index, mask):
                return replace(expr, index=self.index(buffer, index, mask), mask=self.same(mask))
            case Search(_, start, stop, key) if self._fit(start, stop, stop + stop) is DType.U32:  # For the middle.
                return replace(expr, start=self.low(start), stop=self.low(stop), key=self.same(key))
            case Binary(op, left, right) if op.is_comparison and left.type is INDEX:
                if of := self._fit(left, right):
                    return Binary(op, self.low(left, of), self.low(right, of))
            case Binary() | Select() if expr.type is INDEX and (of := self._fit(expr)) and self._can_narrow(expr):
                return cast(self.low(expr, of), INDEX)
            case Cast(operand, DType.U32 | DType.I32 as of) if operand.type is INDEX:
                return self.low(operand, of)
        return self.in_parts(expr)

    def index(self, buffer: Buffer, index: Expr, mask: Expr) -> Expr:
        """An access stays within its buffer. So if that is short, the low bits of a subscript are all there is."""
        if isinstance(index, Offset) and self.host.longest(buffer) <= DType.U32.highest:
            is_exact = mask == TRUE and all(self.intervals.of(each).lowest >= 0 for each in index.coordinates)
            return self._low_offset(index.flattened(), index, is_exact)
        return self.same(index)

    def _low_offset(self, part: Expr, offset: Offset, is_exact: bool) -> Expr:
        if not isinstance(part, Binary) or part in (*offset.coordinates, *offset.extents):
            return self.low(part)
        sides = (self._low_offset(side, offset, is_exact) for side in (part.left, part.right))
        return (Exact if is_exact else Binary)(part.op, *sides)

    def low(self, expr: Expr, of: DType = DType.U32) -> Expr:
        """The low 32 bits of an `INDEX`, which are its value if that fits."""
        match expr:
            case Var() | Const():
                return cast(self.narrowed.get(expr, expr), of)
            case Offset():
                return self.low(expr.flattened(), of)
            case Cast(operand) if operand.type.element in VALUES_OF:
                return cast(self.same(operand), of)
            case Select(condition, if_true, if_false):
                return Select(self.same(condition), self.low(if_true, of), self.low(if_false, of))
            case Binary(op, left, right) if self._can_narrow(expr):
                exact = narrow_type(*map(self.intervals.of, (left, right)), self.intervals.unwrapped(expr))
                own = (exact or of) if op in _MODULAR else self._fit(left, right)
                assert own
                kind = Exact if exact and op in _CAN_WRAP else Binary
                return cast(kind(op, self.low(left, own), self.low(right, own)), of)
            case Binary():
                return cast(self.in_parts(expr), of)
        return cast(self.same(expr), of)

    def _fit(self, *values: Expr) -> DType | None:
        return narrow_type(*map(self.intervals.of, values))

    def _can_narrow(self, expr: Binary | Select) -> bool:
        if isinstance(expr, Select):
            return True
        if expr.op in (BinaryOp.SHL, BinaryOp.SHR) and not self.intervals.of(expr.right).is_within(_SHIFTS):
            return False
        if expr.op in KERNEL_OPS:
            return False
        if expr.op in (BinaryOp.FLOORDIV, BinaryOp.MOD):
            return self._fit(expr.left, expr.right) is DType.U32
        return expr.op in _MODULAR or self._fit(expr.left, expr.right) is not None
