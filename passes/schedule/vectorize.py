"""Running several iterations of a loop as the lanes of a vector.

The loop need not be innermost. Loops inside it stay scalar and carry vectors, which is what makes a register tile:

    for n in 0..N:                        for n in 0..N step 4:
      reduce acc:                           reduce acc: f32x4:
        for p in row:               ->        for p in row:
          accumulate acc, a[p] * B[k, n]        accumulate acc, broadcast(a[p]) * B[k, n : n + 4]
      C[i, n] = acc                         C[i, n : n + 4] = acc
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.loop import (
    Accumulate,
    Accumulator,
    AnyLoop,
    Broadcast,
    Declare,
    For,
    Horizontal,
    If,
    InPlace,
    Iterations,
    Let,
    Load,
    Offset,
    Pack,
    Range,
    Reduce,
    Set,
    Stmt,
    Store,
    Update,
)
from sparsec.ir.node import Node, map_children, walk
from sparsec.ir.scalar import ONE, ZERO, Binary, Cast, Const, Expr, Select, Unary, Var
from sparsec.ir.types import Vector
from sparsec.ir.variables import defined_in, written_buffers
from sparsec.passes.analysis.strides import Strides, memory_accesses

_ELEMENTWISE = Var | Unary | Binary | Select | Cast | Load | Offset
_STRUCTURE = Let | Declare | Set | Accumulate | Reduce | AnyLoop | If


def obstacle(loop: For, *, runs_once: bool = False) -> str | None:
    """Why the loop cannot be vectorised, if it cannot. Vectors may overlap, unless each iteration `runs_once`."""
    if loop.iterations is Iterations.SEQUENTIAL or loop.domain.step != ONE:
        return "its iterations are not adjacent and independent"
    strides, written = Strides(loop), written_buffers(loop)
    if not strides.keeps_step:
        return "its iterations take different paths"
    for node in walk(loop.body):
        match node:
            case Store(_, index) | Update(_, index, previous=None):
                if strides.of(index) != 1:
                    return "it does not write adjacent elements"
            case Load(buffer) if buffer in written and not (runs_once and isinstance(loop, InPlace)):
                return "it reads what it writes"
            case Expr() if node.type.lanes > 1:
                return "it holds vectors already"
            case Expr() | Stmt() if not isinstance(node, _ELEMENTWISE | _STRUCTURE):
                if isinstance(node, Stmt) or strides.changes(node):
                    return f"it holds a {type(node).__name__.lower()} that has no vector form"
    return None


def aligned_extents(loop: For) -> list[Expr]:
    """The extents that must be multiples of the lanes, for `vectorized(loop, lanes, aligned=True)` to be right."""
    rows = [access.index for access in memory_accesses(loop) if _is_aligned(access.index, loop)]
    return [loop.domain.stop, *(row.extents[-1] for row in rows if isinstance(row, Offset))]


def _is_aligned(index: Expr, loop: For) -> bool:
    last = index.coordinates[-1] if isinstance(index, Offset) else index
    return last == loop.var and loop.domain.start == ZERO


def vectorized(loop: For, lanes: int, *, aligned: bool = False) -> For:
    """The loop in steps of `lanes`. It has no `obstacle`, and the caller sees to it that whole steps cover it.

    An accumulator from outside receives each step's lanes combined, as a `Horizontal`.
    """
    widen = _Widen(loop, Strides(loop), frozenset(defined_in(loop)), lanes, aligned)
    domain = Range(loop.domain.start, loop.domain.stop, Const(lanes))
    return replace(loop, domain=domain, body=map_children(loop.body, widen.statement))


@dataclass(frozen=True)
class _Widen:
    loop: For
    strides: Strides
    inner: frozenset[Var]
    lanes: int
    aligned: bool

    def statement(self, node: Node) -> Node:
        match node:
            case Let(var, value) | Declare(var, value) | Set(var, value) if var in self.strides.varying:
                return replace(node, var=self._wide(var), value=self.vector(value))
            case Accumulator(var) if var in self.strides.varying:
                return replace(node, var=self._wide(var))
            case Accumulate(accumulator, value) if accumulator.var in self.strides.varying:
                return Accumulate(replace(accumulator, var=self._wide(accumulator.var)), self.vector(value))
            case Accumulate(accumulator, value) if accumulator.var not in self.inner:
                return Accumulate(accumulator, Horizontal(accumulator.monoid, self.vector(value)))
            case Store(_, index, value, mask):
                return replace(node, value=self.vector(value), mask=self._mask(mask), aligned=self._is_aligned(index))
            case Update(_, index, _, value):
                return replace(node, value=self.vector(value), aligned=self._is_aligned(index))
            case Stmt():
                return map_children(node, self.statement)
        return node

    def _wide(self, var: Var) -> Var:
        return Var(var.name, Vector(var.type.element, self.lanes))

    def _is_aligned(self, index: Expr) -> bool:
        return self.aligned and _is_aligned(index, self.loop)

    def _mask(self, mask: Expr) -> Expr:
        return self.vector(mask) if self.strides.changes(mask) else mask

    def vector(self, expr: Expr) -> Expr:
        """`expr` in each lane's iteration."""
        stride, wide = self.strides.of(expr), Vector(expr.type.element, self.lanes)
        if stride == 0:
            return Const(expr.value, wide) if isinstance(expr, Const) else Broadcast(expr, self.lanes)
        if stride == 1:
            return Broadcast(expr, self.lanes) + Pack(tuple(Const(lane, expr.type) for lane in range(self.lanes)))
        match expr:
            case Var():
                return self._wide(expr)
            case Offset():
                return self.vector(expr.flattened())
            case Cast(operand):
                return Cast(self.vector(operand), wide)
            case Select(condition, if_true, if_false):
                return Select(self._mask(condition), self.vector(if_true), self.vector(if_false))
            case Load(_, index, mask) if self.strides.of(index) == 1:
                return replace(expr, mask=self._mask(mask), lanes=self.lanes, aligned=self._is_aligned(index))
            case Load(_, index, mask):
                return replace(expr, index=self.vector(index), mask=self._mask(mask))
        return map_children(expr, lambda child: self.vector(child) if isinstance(child, Expr) else child)
