"""Copies of what a sweep reads from lasting operands, in the order in which its turns will run.

    for p in row i:                          for q in starts[slot]..starts[slot + 1]:
      if crd[p] < i:                    ->     accumulate values'[q] * x[crd'[q]]
        accumulate values[p] * x[crd[p]]     x[i] = (b[i] - sum) / diagonal[slot]
    x[i] = (b[i] - sum) / values[search(i)]

The body is split in two. The *recorder* runs all that those operands decide, and stores each result that the rest uses
on a *tape*. The *player* runs the rest.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from sparsec.ir.loop import (
    AnyLoop,
    Body,
    Declare,
    For,
    If,
    Iterations,
    LevelWalk,
    Load,
    Range,
    Reduce,
    Search,
    Set,
    Stmt,
    Store,
    load_index,
)
from sparsec.ir.node import Node, Tree, find, map_children, rewrite, substitute
from sparsec.ir.scalar import ZERO, Cast, Expr, Var, cast
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX
from sparsec.ir.variables import defined_in, free_variables, written_buffers
from sparsec.passes.base import Declined
from sparsec.passes.builder import Names
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.sweeps.wavefronts.slicing import Slicer, changed_in

_Halves = tuple[Body, Body]
"""The recorder's part and the player's."""


@dataclass(frozen=True)
class Reel:
    """Tapes of one length: with a place for each slot, or for each entry of a loop, whose `starts` a scan gives."""

    written_at: Var
    read_at: Var
    starts: Buffer | None = None
    tapes: dict[Buffer, Expr] = field(default_factory=dict)


class Tapes:
    """Raises `Declined` if the body does not fall apart."""

    def __init__(self, body: Body, slicer: Slicer, turn: Var, slot: Var, names: Names) -> None:
        self._slicer, self._flow, self._turn, self._slot, self._names = slicer, slicer.flow, turn, slot, names
        self.reels = [Reel(slot, slot)]
        self._recorder, player = self._split(body, self.reels[0])
        self.player = without_dead_code(player)
        if find(self.player, LevelWalk):
            raise Declined("it would still walk the rows themselves")

    def counter(self) -> Body:
        """Stores how many entries the slot has, in the `starts` of each reel."""
        counted = [(reel.written_at, reel.starts) for reel in self.reels if reel.starts]
        stores = (Store(starts, self._slot, cursor) for cursor, starts in counted)
        return without_dead_code((*(Declare(cursor, ZERO) for cursor, _ in counted), *self._recording(()), *stores))

    def recorder(self, tapes: Collection[Buffer]) -> Body:
        cursors = (Declare(reel.written_at, Load(reel.starts, self._slot)) for reel in self.reels if reel.starts)
        return without_dead_code((*cursors, *self._recording(tapes)))

    def _recording(self, tapes: Collection[Buffer]) -> Body:
        def kept(node: Node) -> Tree:
            if isinstance(node, For):
                return replace(node, iterations=Iterations.SEQUENTIAL)
            return () if isinstance(node, Store) and node.buffer not in tapes else node

        return rewrite(self._recorder, kept)

    def _is_known(self, tree: Tree) -> bool:
        return self._slicer.knows(tree) and not written_buffers(tree)

    def _is_worth_a_tape(self, expr: Expr) -> bool:
        return self._is_known(expr) and bool(self._flow.buffers(expr)) and self._turn in self._flow.sources(expr)

    def _split(self, body: Body, reel: Reel) -> _Halves:
        halves = [self._statement(statement, reel) for statement in body]
        return sum((each for each, _ in halves), ()), sum((each for _, each in halves), ())

    def _statement(self, statement: Stmt, reel: Reel) -> _Halves:
        """The player keeps known statements too. It needs few, and dead code goes."""
        if self._is_known(statement):
            return (statement,), (statement,)
        match statement:
            case Reduce(_, body):
                recorded, played = self._split(body, reel)
                return (replace(statement, body=recorded),), (replace(statement, body=played),)
            case If(condition, if_true, if_false) if self._is_known(condition):
                stores, (test,) = self._taped(If(condition, ()), reel)
                assert isinstance(test, If)
                first, second = self._split(if_true, reel), self._split(if_false, reel)
                played = (replace(statement, condition=test.condition, if_true=first[1], if_false=second[1]),)
                return (*stores, If(condition, first[0], second[0])), played
            case For(var) if reel.starts is None and self._is_worth_a_tape(var):
                return self._loop(statement)
        if any(map(self._is_known, changed_in(statement).difference(defined_in(statement)))):
            raise Declined("the pattern's part of a loop cannot be told from the rest")
        return self._taped(statement, reel)

    def _loop(self, loop: For) -> _Halves:
        names = self._names
        reel = Reel(names.var("cursor"), names.var("entry"), starts := names.buffer("starts", INDEX))
        self.reels.append(reel)
        recorded, played = self._entries(loop.body, reel)
        domain = Range(load_index(starts, self._slot), load_index(starts, self._slot + 1))
        return (replace(loop, body=recorded),), (replace(loop, var=reel.read_at, domain=domain, body=played),)

    def _entries(self, body: Body, reel: Reel) -> _Halves:
        """Trips in which the player has nothing to do are left off the tapes."""
        match [each for each in body if not self._is_known(each)]:
            case [If(condition, if_true, if_false) as branch] if self._is_known(condition):
                for side, busy, idle in ("if_true", if_true, if_false), ("if_false", if_false, if_true):
                    if self._is_known(idle):
                        recorded, played = self._entries(busy, reel)
                        place = body.index(branch)
                        recorded = (replace(branch, **{side: recorded}),)  # type: ignore[arg-type]
                        return (*body[:place], *recorded, *body[place + 1 :]), (*body[:place], *played)
        recorded, played = self._split(body, reel)
        return (*recorded, Set(reel.written_at, reel.written_at + 1)), played

    def _taped(self, statement: Stmt, reel: Reel) -> _Halves:
        """Loads within its branches and loops stay, as they might not be safe before it."""
        stores: list[Stmt] = []

        def played(expr: Expr) -> Expr:
            value = self._flow.value_of(expr)
            is_widened = isinstance(value, Cast) and value.type is INDEX and isinstance(value.operand, Load)
            element = value.operand.type.element if is_widened and isinstance(value, Cast) else expr.type.element
            same = (tape for tape, held in reel.tapes.items() if held == expr and self._flow.is_settled(expr))
            tape = next(same, None) or self._names.buffer("tape", element)
            reel.tapes[tape] = expr
            stores.append(Store(tape, reel.written_at, cast(expr, tape.element)))
            return cast(Load(tape, reel.read_at), expr.type)

        def visit(node: Node) -> Node:
            is_leaf = isinstance(node, Var | Load | Search) and self._is_worth_a_tape(node)
            return played(node) if is_leaf and isinstance(node, Expr) else map_children(node, visit)

        if isinstance(statement, AnyLoop | If) and find(statement, Stmt)[1:]:
            statement = substitute(statement, {var: visit(var) for var in free_variables(statement)})
        else:
            statement = map_children(statement, visit)
        return tuple(stores), (statement,)
