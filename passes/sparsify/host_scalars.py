"""Keeps loop counters and the conditions of branches in the executor's scalars, which kernels take as arguments.

k = k + 1                  define k = k + 1
holds = k > 3        ->    define holds = k > 3
repeat holds: ...          if holds: ...
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from sparsec.ir.control import CONTROL_LABEL, AssignSlab, IfElse
from sparsec.ir.loop import Kernel, Store, Update
from sparsec.ir.node import Node, Tree, find, map_children, rewrite, substitute, walk
from sparsec.ir.scalar import (
    ON_INTEGERS,
    ZERO,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    UnaryOp,
    Var,
    cast,
    maximum,
    unequal,
)
from sparsec.ir.steps import Alias, Allocate, Branch, Check, Define, Read, Step, Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.tensor import Access, Assign, Repeat, ZeroFilled
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.factors import is_flag
from sparsec.passes.analysis.nests import map_kernels
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.fused import Fused

_SMALL = 1 << 31


@dataclass(frozen=True)
class _Held:
    """Passes take a `Var` for a size, which is never negative. So a signed number is the difference of two."""

    tensor: TensorDecl
    above: Var
    below: Var | None

    @property
    def value(self) -> Expr:
        if self.tensor.dtype is DType.BOOL:
            return unequal(self.above, 0)
        return self.above - self.below if self.below else self.above

    def taking(self, number: Var) -> Steps:
        """`number` has the new value, and may be `above` itself."""
        if self.below:
            return Define(self.below, maximum(ZERO - number, 0)), Define(self.above, maximum(number, 0))
        return ()


def with_host_scalars(steps: Steps, names: Names) -> Steps:
    statements = find(map_kernels(steps, lambda _: ()), Assign)
    written = {node.buffer for node in walk(steps) if isinstance(node, Allocate | Alias | Store | Update)}
    others = {each.target for each in statements if each.label != CONTROL_LABEL or each.target.values in written}
    # What a pass takes out of a condition has its label too.
    others |= {each.target for each in statements if each.target.rank or each.target.dtype not in (INDEX, DType.BOOL)}
    statements = [each for each in statements if each.target not in others]
    signed: set[TensorDecl] = set()
    natural = {each.target for each in statements}
    while newly := {each.target for each in statements if not _is_natural(each.value, natural)} - signed:
        signed, natural = signed | newly, natural - newly
    held = {
        tensor: _Held(tensor, names.var(tensor.name), names.var(tensor.name) if tensor in signed else None)
        for tensor in dict.fromkeys(each.target for each in statements)
    }
    return _Rewriting(held, set(find(steps, Buffer)), names).steps(steps)


def _is_natural(value: Expr, natural: set[TensorDecl]) -> bool:
    match value:
        case Const(number):
            return number.real >= 0
        case ZeroFilled(operand):
            return _is_natural(operand, natural)
        case Binary(BinaryOp.ADD, left, right):
            return _is_natural(left, natural) and _is_natural(right, natural)
    return isinstance(value, Var) or value.type is DType.BOOL or (isinstance(value, Access) and value.tensor in natural)


def _on_host(value: Expr) -> Expr | None:
    """The value as the executor takes it, if it can. Its integers never wrap, so it gets none that are likely to."""
    value = rewrite(value, lambda node: node.operand if isinstance(node, ZeroFilled) else node)
    products = sum(each.op is BinaryOp.MUL for each in find(value, Binary))
    is_tame = not products or (products < 3 and all(abs(each.value) < _SMALL for each in find(value, Const)))
    return value if is_tame and all(map(_is_integer_arithmetic, walk(value))) else None


def _is_integer_arithmetic(node: Node) -> bool:
    match node:
        case Binary(op) if op not in ON_INTEGERS:
            return False
        case Unary(op) if op not in (UnaryOp.NEG, UnaryOp.NOT):
            return False
    return isinstance(node, Const | Var | Unary | Binary | Select | Cast) and node.type in (INDEX, DType.BOOL)


def _reading(node: Node, values: Mapping[TensorDecl, Expr]) -> Node:
    """A scalar is present everywhere, and so is an equation that holds one, unlike one of sizes."""
    match node:
        case Access(tensor) if tensor in values:
            return ZeroFilled(values[tensor])
        case Access() | AssignSlab():
            plain = {Access(tensor, ()): value for tensor, value in values.items()}
            node = replace(node, subscripts=substitute(node.subscripts, plain))
    return map_children(node, lambda child: _reading(child, values))


@dataclass(frozen=True)
class _Rewriting:
    held: Mapping[TensorDecl, _Held]
    buffers: set[Buffer]
    """Those that other passes' steps use, which must stay on the device too."""
    names: Names

    def steps(self, steps: Steps) -> Steps:
        return map_children(steps, self._step)

    def _read(self, expr: Expr) -> Expr:
        changed = _reading(expr, self._values)
        assert isinstance(changed, Expr)
        return changed

    @property
    def _values(self) -> dict[TensorDecl, Expr]:
        return {tensor: held.value for tensor, held in self.held.items()}

    def _step(self, step: Node) -> Tree:
        match step:
            case Assign():
                return tuple(self._statements(Fused((step,), step.label), is_fused=False))
            case Fused(members) if all(isinstance(each, Assign) for each in members):
                return tuple(self._statements(step, is_fused=True))
            case Repeat():
                return self._repeat(step)
            case RangeCheck():
                return self._check(step)
            case Kernel() | AssignSlab():
                return _reading(step, self._values)
            case Step():
                return map_children(step, self._step)
        return _reading(step, self._values)

    def _statements(self, fused: Fused, is_fused: bool) -> Iterator[Step]:
        """The executor learns of new values only after their kernel."""
        values, kept, after = self._values, list[Assign](), list[Step]()
        for statement in find(fused, Assign):
            held, value = self.held.get(statement.target), _reading(statement.value, values)
            assert isinstance(value, Expr)
            now, then = _on_host(value), _on_host(self._read(statement.value))
            if held and now and then:
                values[held.tensor] = now
                after += Define(held.above, cast(then, INDEX)), *held.taking(held.above)
                if held.tensor.values not in self.buffers:
                    continue
            elif held:
                values.pop(held.tensor, None)
                after += Read(held.above, held.tensor.values, ZERO), *held.taking(held.above)
            kept.append(replace(statement, value=value))
        is_still_fused = is_fused and (len(kept) > 1 or len(kept) == len(fused.steps))
        yield from [replace(fused, steps=tuple(kept))] if is_still_fused else kept
        yield from after

    def _repeat(self, repeat: Repeat) -> Steps:
        count, condition = self._read(repeat.count), repeat.condition and self._read(repeat.condition)
        rounds, condition = _on_host(count), condition and (_on_host(condition) or condition)
        if rounds and is_flag(rounds) and not condition:
            return (IfElse(rounds.operand, self.steps(repeat.body)),)
        first: Steps = ()
        if rounds and not isinstance(count := rounds, Const | Var):
            first = (Define(count := self.names.var("rounds"), rounds),)
        return *first, replace(repeat, count=count, condition=condition, body=self.steps(repeat.body))

    def _check(self, check: RangeCheck) -> Step:
        read = substitute(check, {Access(tensor, ()): value for tensor, value in self._values.items()})
        strays, fails, shown = _on_host(read.strays), _on_host(read.fails), tuple(map(_on_host, read.values))
        if fails and all(shown):
            return Check(~fails, check.message, tuple(filter(None, shown)), span=check.span)
        return Branch(strays, (read,)) if strays else read
