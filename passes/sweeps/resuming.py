"""Leaving a turn in the middle, for the next launch to go on with it: an inner loop that data ends may never end.

let a = e                      var a; if at == 0: a = e, else: a = saved[0]
while c: body           ->     while at == 1 or at == 0 and c:
rest                             at = 0; body; if the work is done and c: saved[0] = a; at = -1, and next time 1
                               if at == 0: rest
"""

from __future__ import annotations

from dataclasses import dataclass, field

from sparsec.ir.loop import Body, Declare, For, If, Let, Load, Range, Reduce, Set, Stmt, Store, While
from sparsec.ir.node import Tree, find, substitute
from sparsec.ir.scalar import FALSE, ONE, TRUE, ZERO, Const, Expr, Var, any_of, constant, equal
from sparsec.ir.steps import Allocate, Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.types import DType
from sparsec.passes.builder import Builder
from sparsec.passes.sweeps.sweep import OpenEnded


@dataclass
class Resumer:
    """`at` is 0 while code runs, -1 on the way out, and a loop's number on the way back in. `where` keeps that."""

    code: Builder
    at: Var
    where: Buffer
    is_due: Expr
    _numbers: dict[Stmt, int] = field(default_factory=dict)
    _saved: dict[DType, tuple[Buffer, list[Var]]] = field(default_factory=dict)

    def allocations(self) -> Steps:
        rooms = (Allocate(buffer, Const(len(held)), zeroed=True) for buffer, held in self._saved.values())
        return Allocate(self.where, ONE, zeroed=True), *rooms

    def block(self, body: Body, visible: tuple[Var, ...] = ()) -> None:
        code, runs = self.code, equal(self.at, 0)
        if not find(body, OpenEnded):
            code.add(*[If(runs, body)] * bool(body))
            return
        for statement in body:
            match statement:
                case Let(var, value) | Declare(var, value):
                    visible += self._define({var: value})
                case Reduce(accumulators):
                    own = {each.var: code.names.var(each.var.name, each.var.type) for each in accumulators}
                    visible += self._define(dict(own), substitute(statement, own))
                case If(condition, if_true, if_false) if find(statement, OpenEnded):
                    with code.when(self._enters(condition, if_true), statement.is_rare):
                        self.block(if_true, visible)
                    with code.otherwise():
                        self.block(if_false, visible)
                case For(var, Range(start, stop, step), inner) if find(inner, OpenEnded):
                    end = code.names.var("end")
                    loop = While(var < end, (*inner, Set(var, var + step)))
                    self.block((Declare(var, start), Let(end, stop), loop), visible)
                case While() if find(statement, OpenEnded):
                    self._loop(statement, visible)
                case _:
                    code.add(If(runs, (statement,)))

    def _define(self, values: dict[Var, Expr], *before: Stmt) -> tuple[Var, ...]:
        self.code.add(*(Declare(var, constant(0, var.type)) for var in values))
        loads = tuple(Set(var, Load(*self._place(var))) for var in values)
        self.code.add(If(~equal(self.at, 0), loads, (*before, *map(Set, values, values.values())), is_rare=True))
        return tuple(values)

    def _place(self, var: Var) -> tuple[Buffer, Expr]:
        if (element := var.type.element) not in self._saved:
            self._saved[element] = self.code.names.buffer("saved", element), []
        buffer, held = self._saved[element]
        held += [var] * (var not in held)
        return buffer, Const(held.index(var))

    def _number(self, loop: Stmt) -> Const:
        return Const(self._numbers.setdefault(loop, len(self._numbers) + 1))

    def _enters(self, condition: Expr, inside: Tree) -> Var:
        is_there = any_of(equal(self.at, self._number(loop)) for loop in find(inside, OpenEnded))
        enters = self.code.declare("enters", FALSE)
        self.code.add(If(~equal(self.at, 0), (Set(enters, is_there),), (Set(enters, condition),), is_rare=True))
        return enters

    def _loop(self, loop: While, visible: tuple[Var, ...]) -> None:
        code, at, is_open = self.code, self.at, isinstance(loop, OpenEnded)
        with code.while_(goes_on := self._enters(loop.condition, loop)):
            is_innermost = not find(loop.body, OpenEnded)
            with code.when(TRUE if is_innermost else equal(at, self._number(loop)) if is_open else FALSE):
                code.add(Set(at, ZERO))
            self.block(loop.body, visible)
            code.add(Set(goes_on, equal(at, 0) & loop.condition))
            if is_open:
                with code.when(goes_on & self.is_due, is_rare=True):
                    code.add(*(Store(*self._place(var), var) for var in visible))
                    code.add(Store(self.where, ZERO, self._number(loop)), Set(at, Const(-1)), Set(goes_on, FALSE))
