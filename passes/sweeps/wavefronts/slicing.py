"""The part of a body that some buffers decide, and that can so be run ahead of it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace

from sparsec.ir.loop import (
    Accumulate,
    AnyLoop,
    Body,
    CoIterate,
    Declare,
    Drain,
    For,
    If,
    Iterations,
    Let,
    LevelWalk,
    Prefetch,
    Reduce,
    Set,
    Stmt,
    While,
)
from sparsec.ir.node import Node, Tree, TreeT, children_in, find, rewrite, walk
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Expr, Unary, UnaryOp, Var
from sparsec.ir.storage import Buffer
from sparsec.ir.variables import defined_by, defined_in
from sparsec.passes.analysis.nests import sets_outer_variable
from sparsec.passes.schedule.cleanup import without_dead_code

Source = Buffer | Var
Probe = Callable[[Stmt], Iterable[tuple[Expr, Stmt]]]
"""Gives what a slice is to do where a statement stood, each with its condition."""


def head(statement: Stmt) -> tuple[Node, ...]:
    """What the statement itself evaluates, apart from any statements within it."""
    if isinstance(statement, Set | Accumulate):
        return (statement.value,)
    own = statement.defines + statement.binds
    parts = children_in(statement, [name for name in vars(statement) if name not in own])
    return tuple(part for part in parts if not isinstance(part, Stmt))


def changed_in(tree: Tree) -> set[Var]:
    accumulated = (each.accumulator.var for each in walk(tree) if isinstance(each, Accumulate | Drain))
    return {*(each.var for each in find(tree, Set)), *accumulated}


def with_bodies(statement: Stmt, change: Callable[[Body], Body]) -> Stmt:
    if isinstance(statement, If):
        return replace(statement, if_true=change(statement.if_true), if_false=change(statement.if_false))
    return replace(statement, body=change(statement.body)) if isinstance(statement, AnyLoop | Reduce) else statement


class Dataflow:
    """What the values in a body follow from. Whether one of the `exempt` variables is set follows from nothing."""

    def __init__(self, body: Body, exempt: Iterable[Var] = ()) -> None:
        self._changed, times = changed_in(body), Counter(var for each in find(body, Stmt) for var in defined_by(each))
        self.definitions = {var: each for each in find(body, Stmt) for var in defined_by(each) if times[var] == 1}
        self._sources: dict[Var, set[Source]] = defaultdict(set)
        flows = [(var, origin) for each in find(body, Stmt) for var, origin in _flows(each) if var not in exempt]
        known = -1
        while known < (known := sum(map(len, self._sources.values()))):
            for var, origin in flows:
                self._sources[var] |= self.sources(origin)

    def sources(self, tree: Tree) -> set[Source]:
        """The buffers and variables that it reads, at any remove."""
        found: set[Source] = set()
        for node in walk(tree):
            if isinstance(node, Source):
                found |= {node, *(self._sources.get(node, ()) if isinstance(node, Var) else ())}
            elif isinstance(node, LevelWalk):
                found |= self.sources(node.range)
            found.update(_merged_coordinates(node))
        return found

    def buffers(self, tree: Tree) -> set[Buffer]:
        return {each for each in self.sources(tree) if isinstance(each, Buffer)}

    def control(self, statement: Stmt) -> set[Buffer]:
        """The buffers that the statement itself depends on."""
        return self.buffers((*head(statement), *_merged_coordinates(statement)))

    def value_of(self, expr: Expr) -> Expr | None:
        """What a variable was given as, if that still holds wherever the variable is seen."""
        let = self.definitions.get(expr) if isinstance(expr, Var) else None
        return let.value if isinstance(let, Let) and self.is_settled(let.value) else None

    def is_settled(self, tree: Tree) -> bool:
        return self._changed.isdisjoint(find(tree, Var))

    def expanded(self, tree: TreeT) -> TreeT:
        """With the values in place of those variables that are mere arithmetic."""

        def expand(node: Node) -> Node:
            value = self.value_of(node) if isinstance(node, Var) else None
            return node if value is None or find(value, Buffer) else self.expanded(value)

        return rewrite(tree, expand)


def _merged_coordinates(statement: Node) -> list[Buffer]:
    walks = statement.walks if isinstance(statement, CoIterate) else ()
    return [each.tensor.coordinates(each.depth) for each in walks if isinstance(each, LevelWalk)]


def _flows(statement: Stmt) -> Iterator[tuple[Var, Tree]]:
    """A variable follows from what it is given, and from what decides whether it is."""
    origin = (*head(statement), *_merged_coordinates(statement))
    changed = set() if isinstance(statement, Reduce) else changed_in(statement).difference(defined_in(statement))
    return ((var, origin) for var in (*defined_by(statement), *changed))


@dataclass(frozen=True)
class Slicer:
    """Writes what probes ask for, with all that it needs, reading only the `known` buffers.

    Where a branch depends on others, both sides are taken. Where a loop's length or a probe does, it is left out.
    """

    flow: Dataflow
    known: AbstractSet[Buffer]

    def knows(self, tree: Tree) -> bool:
        return self.flow.buffers(tree) <= self.known

    def sliced(self, body: Body, probe: Probe) -> Body:
        """What the probes do may be done in any order."""
        return rewrite(without_dead_code(self.known_part(body, probe)), _in_any_order)

    def known_part(self, body: Body, probe: Probe = lambda _: ()) -> Body:
        return tuple(kept for statement in body for kept in self._statement(statement, probe))

    def _statement(self, statement: Stmt, probe: Probe) -> Iterator[Stmt]:
        for condition, action in probe(statement):
            if self.knows(action.index if isinstance(action, Prefetch) else action):
                yield from _when(self.may(condition, hold=True), (action,))
        match statement:
            case If(condition, if_true, if_false) if not self.knows(condition):
                yield from _when(self.may(condition, hold=True), self.known_part(if_true, probe))
                yield from _when(self.may(condition, hold=False), self.known_part(if_false, probe))
            case If() | For() | While() | CoIterate() | Reduce() if self.flow.control(statement) <= self.known:
                yield with_bodies(statement, lambda body: self.known_part(body, probe))
            case Let() | Declare() | Set() | Accumulate() | Drain() if self.knows(statement):
                yield statement

    def may(self, condition: Expr, hold: bool) -> Expr:
        """A known condition that is true wherever this one has that outcome."""
        if self.knows(condition):
            return condition if hold else ~condition
        match self.flow.value_of(condition) or condition:
            case Unary(UnaryOp.NOT, operand):
                return self.may(operand, not hold)
            case Binary(BinaryOp.AND | BinaryOp.OR as op, left, right):
                first, second = self.may(left, hold), self.may(right, hold)
                return first & second if (op is BinaryOp.AND) == hold else first | second
        return TRUE


def _when(condition: Expr, body: Body) -> Body:
    return body if condition == TRUE else (If(condition, body),)


def _in_any_order(node: Node) -> Node:
    is_free = isinstance(node, For) and not sets_outer_variable(node)
    return replace(node, iterations=Iterations.REDUCTION) if isinstance(node, For) and is_free else node
