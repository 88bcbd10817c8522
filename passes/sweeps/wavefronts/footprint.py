"""What each turn of a sweep reads and writes of the buffers that it updates.

Those are divided into *cells*. Two turns must keep their order if they touch one cell and either writes it. A cell is
an element, unless turns write whole rows. Then it is a row, which spares the inspector the inner loops.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, takewhile

from sparsec.ir.loop import (
    AnyLoop,
    Body,
    Declare,
    For,
    If,
    Let,
    Load,
    Offset,
    Range,
    Set,
    Stmt,
    Store,
    Update,
)
from sparsec.ir.node import Node, Tree, find, rewrite, substitute
from sparsec.ir.scalar import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Binary,
    BinaryOp,
    Const,
    Expr,
    Unary,
    UnaryOp,
    Var,
    binary,
    cast,
    product,
)
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType, Kind
from sparsec.ir.variables import defined_by, defined_in, free_variables, written_buffers
from sparsec.passes.analysis.nests import has_loops
from sparsec.passes.analysis.strides import MemoryAccess, memory_accesses
from sparsec.passes.base import Declined
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.sweeps.sweep import InRow, Sweep, without_rows
from sparsec.passes.sweeps.wavefronts.slicing import Dataflow, Probe, Slicer, changed_in, head

MOST_TURNS = (1 << 28) - 1
"""The tables of an inspection have 32 bits for a turn, and a GPU's keep three for the width of its group."""


@dataclass(frozen=True)
class Touch(Stmt):
    cell: Expr
    writes: bool


@dataclass(frozen=True)
class Stops(Stmt):
    """The sweep may end here, at a `break` or a fault."""


_Place = tuple[tuple[Expr, Expr], ...]
"""Coordinates, each with its extent."""


class Footprint:
    """Raises `Declined` unless the order that turns must keep can be told before they run."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.turn, self.count = sweep, sweep.turn, sweep.count
        marked = rewrite(sweep.body, self._with_stops_marked)
        if not changed_in(marked).isdisjoint(sweep.carried):
            raise Declined("a scalar is carried from one turn to the next")
        flags = [sweep.stop] if sweep.stop else []
        carried = (Let(var, Load(buffer, ZERO)) for var, buffer in sweep.carried.items())
        self._body = (*carried, *sweep.setup, *(Declare(flag, FALSE) for flag in flags), *marked)
        self.flow = Dataflow(self._body, exempt=flags)
        self._places = {
            buffer: self._places_in(buffer, length)
            for buffer, length in sweep.updated.items()
            if any(access.buffer == buffer for access in memory_accesses(marked))
        }
        self.slicer = Slicer(self.flow, self._known())

    def _with_stops_marked(self, node: Node) -> Tree:
        """What a turn does as it stops does not matter: a sweep that may stop runs in order."""
        stop = self.sweep.stop
        if isinstance(node, Set) and node.var == stop:
            ending = Stops(), Set(node.var, TRUE)
            return ending if node.value == TRUE else If(node.value, ending)
        if isinstance(node, If) and stop:
            sides = (node.if_true, node.if_false)
            if_true, if_false = (tuple(filter(_leaves, side)) if Stops() in side else side for side in sides)
            return replace(node, if_true=if_true, if_false=if_false)
        return node

    @cached_property
    def body(self) -> Body:
        """A whole turn, for a sweep that is known not to stop."""

        def without_stops(node: Node) -> Tree:
            if isinstance(node, If) and Stops() in node.if_true + node.if_false:
                return node.if_false if Stops() in node.if_true else node.if_true
            return () if isinstance(node, Declare) and node.var == self.sweep.stop else node

        body = rewrite(without_rows(self._body), without_stops)
        return without_dead_code(rewrite(substitute(body, {self.sweep.stop: FALSE}), _folded))

    @cached_property
    def touches(self) -> Body:
        """A turn's `Touch`es, and where it `Stops`."""
        return without_dead_code(rewrite(self.sliced(self._touches_of), self._without_repeats))

    def _without_repeats(self, loop: Node) -> Tree:
        """What is touched in any trip of a loop alike counts as touched before it, even if there is no trip."""
        if not isinstance(loop, AnyLoop):
            return loop
        own = {*defined_in(loop), *changed_in(loop)}
        fixed = [each for each in find(loop, Touch) if own.isdisjoint(find(each, Var)) and not find(each, Buffer)]
        hoisted = (If((each.cell >= 0) & (each.cell < self.cells), (each,)) for each in dict.fromkeys(fixed))
        rest = without_dead_code(rewrite(loop.body, lambda node: () if node in fixed else node))
        if changed_in(loop).difference(defined_in(loop)):
            return *hoisted, rewrite(loop, lambda node: () if node in fixed else node)
        if isinstance(loop, For) and loop.var not in free_variables(rest):
            return *hoisted, If(loop.domain.start < loop.domain.stop, rest)
        return *hoisted, replace(loop, body=rest)

    def sliced(self, probe: Probe) -> Body:
        return without_dead_code(without_rows(self.slicer.sliced(self._body, probe)))

    @property
    def cells(self) -> Expr:
        return sum(self._sizes.values(), ZERO)

    @property
    def are_independent(self) -> bool:
        """Whether the subscripts alone show that no two turns meet."""

        def has_own_part(places: Sequence[_Place]) -> bool:
            alongs = ({self.flow.expanded(coordinate) for coordinate, _ in axis} for axis in zip(*places, strict=True))
            return any(len(along) == 1 and self._differs_by_turn(along.pop()) for along in alongs)

        return not find(self._body, Stops) and all(has_own_part([*each.values()]) for each in self._places.values())

    def require_slack(self) -> None:
        """Raises `Declined` if an inspection would be in vain."""
        for branch in find(self._body, If):
            for holds, side in (True, branch.if_true), (False, branch.if_false):
                if Stops() in side and self.slicer.may(branch.condition, holds) == TRUE:
                    raise Declined("whether it stops depends on the values")
        touches = find(self.touches, Touch)
        if all(self._is_invariant(each) for each in touches if each.writes):
            raise Declined("every turn writes the same elements")
        if not self.flow.buffers(self.touches) and (has_loops(self.touches) or self._is_chain(touches)):
            raise Declined("each turn needs the one before")

    def _is_chain(self, touches: Sequence[Touch]) -> bool:
        """Whether a turn touches what the last one wrote, and no remainder breaks that now and then."""
        cells = [self.flow.expanded(each.cell) for each in touches]
        written = compress(cells, (each.writes for each in touches))
        before = [_terms(substitute(cell, {self.turn: self.turn - 1})) for cell in written]
        is_periodic = any(each.op in (BinaryOp.MOD, BinaryOp.FLOORDIV) for each in find(self.touches, Binary))
        return not is_periodic and any(_terms(cell) in before for cell in cells)

    def _differs_by_turn(self, coordinate: Expr) -> bool:
        terms = _terms(coordinate)
        return bool(terms.pop(self.turn, 0)) and self._is_invariant(tuple(terms))

    def _is_invariant(self, tree: Tree) -> bool:
        return self._is_of_turn(tree) and self.turn not in self.flow.sources(tree)

    def _is_of_turn(self, tree: Tree) -> bool:
        """Whether it has one value in a turn."""
        sources, inner = self.flow.sources(tree), [each for each in find(self._body, Stmt) if each.binds]
        counters = {var for loop in inner for var in defined_by(loop)}
        return sources.isdisjoint((*counters, *changed_in(self._body), *written_buffers(self._body)))

    def _places_in(self, buffer: Buffer, length: Expr) -> dict[MemoryAccess, _Place]:
        accesses = [each for each in memory_accesses(self._body) if each.buffer == buffer]
        writes = [not isinstance(each, Load) for each in accesses]
        places = [self._place(each.index) for each in accesses]
        rows = [each.index.row for each in compress(accesses, writes) if isinstance(each.index, InRow)]
        if not all(places) or len({tuple(x for _, x in each) for each in places}) > 1 or not self._is_of_turn((*rows,)):
            places = [((cast(each, INDEX), length),) for each in without_rows(tuple(x.index for x in accesses))]
        axes = [
            axis
            for axis in zip(*places, strict=True)
            if not any(writes) or not all(self._spans(each) for each, _ in compress(axis, writes))
        ]
        return {access: tuple(axis[number] for axis in axes) for number, access in enumerate(accesses)}

    def _place(self, index: Expr) -> _Place:
        match self.flow.value_of(index) or index:
            case InRow(_, row, rows):
                return ((row, rows),)
            case Offset(coordinates, extents) if set(defined_in(self._body)).isdisjoint(find(extents, Var)):
                return tuple(zip(coordinates, extents, strict=True))
        return ()

    def _spans(self, coordinate: Expr) -> bool:
        """Whether it takes the same values in every turn, from a loop of its own."""
        coordinate = self.flow.expanded(coordinate)
        loop = self.flow.definitions.get(coordinate) if isinstance(coordinate, Var) else None
        return isinstance(loop, For) and isinstance(loop.domain, Range) and self._is_invariant(loop.domain)

    @cached_property
    def _sizes(self) -> Mapping[Buffer, Expr]:
        return {
            buffer: product(extent for _, extent in next(iter(places.values())))
            for buffer, places in self._places.items()
        }

    def _touches_of(self, statement: Stmt) -> Iterator[tuple[Expr, Stmt]]:
        if isinstance(statement, Stops):
            yield TRUE, statement
        own = [statement] if isinstance(statement, Store | Update) else []
        for access in (*find(head(statement), Load), *own):
            if access.buffer in self._places:
                earlier = takewhile(access.buffer.__ne__, self._sizes)
                place = self._places[access.buffer][access]
                cell = Offset(*map(tuple, zip(*place, strict=True))).flattened() if place else ZERO
                touch = Touch(sum(map(self._sizes.__getitem__, earlier), cell), not isinstance(access, Load))
                yield TRUE if isinstance(access, Update) else access.mask, touch

    def _known(self) -> set[Buffer]:
        """The patterns, and whatever else the cells and the faults follow from. Other conditions may go either way."""
        needed: set[Buffer] = set()
        written = written_buffers(self._body)
        for statement in find(self._body, Stmt):
            needed |= self.flow.buffers(tuple(mark for _, mark in self._touches_of(statement)))
            is_marked = any(True for each in find(statement, Stmt) for _ in self._touches_of(each))
            if isinstance(statement, AnyLoop) and is_marked:
                needed |= self.flow.control(statement)
            elif isinstance(statement, If) and Stops() in statement.if_true + statement.if_false:
                deciding = self.flow.control(statement).difference(written)
                needed |= {each for each in deciding if each.element.kind <= Kind.INTEGER}
        if changing := needed.intersection(written):
            raise Declined(f"what it touches depends on {min(each.operand for each in changing)}, which it writes")
        return needed | {each for each in self.flow.buffers(self._body) if is_pattern(each)}


def is_pattern(buffer: Buffer) -> bool:
    return buffer.owner is not None and buffer.owner.depth is not None


def _leaves(statement: Stmt) -> bool:
    """Whether it is a `Stops`, or raises one of the flags that keep the rest of the turn from running."""
    return isinstance(statement, Stops) or (isinstance(statement, Set) and statement.value == TRUE)


def _terms(expr: Expr) -> Counter[Expr]:
    """A sum's terms, with their whole factors. That of `ONE` is its constant."""
    terms: Counter[Expr] = Counter()
    match expr:
        case Const(value):
            terms[ONE] = int(value.real)
        case Binary(BinaryOp.ADD | BinaryOp.SUB as op, left, right):
            terms = _terms(left)
            (terms.update if op is BinaryOp.ADD else terms.subtract)(_terms(right))
        case Binary(BinaryOp.MUL, Const(value), other) | Binary(BinaryOp.MUL, other, Const(value)):
            terms.update({term: factor * int(value.real) for term, factor in _terms(other).items()})
        case _:
            terms[expr] = 1
    return terms


def _folded(node: Node) -> Tree:
    match node:
        case Unary(UnaryOp.NOT, Const() as operand):
            return ~operand
        case Binary(BinaryOp.AND | BinaryOp.OR as op, left, right) if node.type is DType.BOOL:
            return binary(op, left, right)
        case If(Const(value), if_true, if_false):
            return if_true if value else if_false
    return node
