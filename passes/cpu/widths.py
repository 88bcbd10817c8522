"""Covering rows whose width is known only as the program runs, but is the same for all of them.

There is a path for each few widths, which is chosen outside the loops over the rows. It takes a row in one step: under
a mask if that fits a register, and else as two vectors, which start and end with the row and may overlap.

    for i: for w in 0..W:      ->    if W <= 4:  for i: 4 lanes of w, masked
                                     ...
                                     if W <= 24: for i: 16 lanes from 0, beside 8 lanes from W - 8
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from sparsec.ir.loop import (
    Accumulate,
    Body,
    CoIterate,
    For,
    If,
    Iterations,
    Let,
    Load,
    Range,
    Reduce,
    Stmt,
    Store,
    Update,
    While,
    is_segment,
)
from sparsec.ir.node import Node, Tree, find, rewrite, substitute
from sparsec.ir.scalar import ONE, Const, Expr, maximum, minimum, select, unequal
from sparsec.ir.storage import Buffer
from sparsec.ir.types import DType
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.nests import leading_lets, outer_accumulators, sets_outer_variable, with_own_accumulators
from sparsec.passes.analysis.strides import Strides
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder, Names
from sparsec.passes.cpu.lanes import first_lanes, not_unrolled, one_step
from sparsec.passes.schedule.interchange import interchange
from sparsec.passes.schedule.vectorize import vectorized

Around = Callable[[Body], Body]
"""Puts the loops over the rows around what covers one."""

_NARROWEST_BYTES = 16
_HALVES = (1, 1), (2, 1), (2, 2), (4, 2), (4, 4)
"""The registers of a path's two vectors."""
_WRITTEN_OUT = 1, 2, 4
"""The registers of a reduction's paths."""
_PAIRED_REGISTERS = 2
"""With so few, each step of a reduction would wait for the one before it."""
_ROWS_TOGETHER = 16
"""If a row takes several steps, so many take each in turn. What they touch is still cached for the next."""


def shares_width(nest: Sequence[For]) -> bool:
    """Whether the last loop of a perfect nest is as long each time, and can be cut outside the others."""
    *outer, loop = nest
    if not outer or outer[0].domain.step != ONE or find(loop.domain, Buffer) or not stands_alone(outer[0]):
        return False
    try:
        for each in reversed(outer):
            loop, _ = interchange(replace(each, body=(*each.body[:-1], loop)))
    except Declined:
        return False
    return True


def stands_alone(loop: For) -> bool:
    """Whether it changes no variable from outside, so that it can be outlined."""
    return not outer_accumulators(loop) and not sets_outer_variable(loop)


def in_tiles(nest: Sequence[For], lanes: int, registers: int, element: DType, names: Names) -> Body:
    """One loop, or a nest that `shares_width`, in steps of up to so many `registers`."""
    *outer, loop = nest
    code, widest = Builder(names), registers * lanes
    start, stop = code.let("start", loop.domain.start), code.let("stop", loop.domain.stop)
    has_nests = any(find(inner.body, For) for inner in find(loop.body, For))
    paths = _Paths(loop, lanes, element, names, is_frugal=has_nests or not outer)

    def steps(around: Around) -> None:
        if isinstance(width := stop - start, Const):
            code.add(*paths.exactly(int(width.value.real), start, registers, around))
            return
        with code.loop("first", Range(start, stop, Const(widest)), unroll=1) as first:
            count = code.let("count", minimum(stop - first, widest))
            *narrower, (_, last) = paths.up_to(registers, first, count, around)
            code.add(*_chosen(count, narrower, last))

    if not outer:
        steps(names.refreshed)
        return code.body
    rows, *within = outer
    top, bottom = code.let("top", rows.domain.start), code.let("bottom", rows.domain.stop)
    height = code.let("height", select(stop - start > widest, _ROWS_TOGETHER, maximum(bottom - top, 1)))
    with code.loop("block", Range(top, bottom, height), rows.iterations, unroll=1) as block:
        some = replace(rows, domain=rows.domain.within(block, code.let("end", minimum(block + height, bottom))))
        steps(partial(_nested, (some, *within), names))
    return code.body


def narrow_or(nest: Sequence[For], wide: Body, lanes: int, registers: int, element: DType, names: Names) -> Body:
    """A nest that `shares_width`, in one step if so many `registers` hold a row, and else with `wide` for each."""
    *outer, loop = nest
    code, around = Builder(names), partial(_nested, outer, names)
    first = code.let("first", loop.domain.start)
    count = code.let("count", maximum(loop.domain.stop - first, 0))
    paths = _Paths(loop, lanes, element, names).up_to(registers, first, count, around)
    return *code.body, *_chosen(count, paths, around(wide))


def reduced_by_width(nest: Sequence[For], loop: For, wide: Body, lanes: int, element: DType, names: Names) -> Body:
    """A perfect nest that holds the reduction `loop`: written out if that is short, and else with `wide` for it."""
    *outer, last = nest
    code = Builder(names)
    first = code.let("first", loop.domain.start)
    count = code.let("count", maximum(loop.domain.stop - first, 0))

    def around(cover: Body) -> Body:
        inner = rewrite(last, lambda node: cover if node == loop else node)
        return _nested(outer, names, (inner,)) if outer else names.refreshed((replace(inner, is_outlined=True),))

    def path(registers: int) -> Body:
        places = range(0, registers * lanes, lanes)
        whole = (one_step(loop, first + place, lanes, names) for place in places[: registers // 2])
        masked = (first_lanes(loop, first + at, count - at, lanes, element, names) for at in places[registers // 2 :])
        steps = tuple(chain(*whole, *masked))
        # A prefetch can only use a place that is written out.
        starts = {let.var: let.value for let in find(steps, Let) if let.value in (first + at for at in places)}
        return around(rewrite(steps, lambda node: substitute(node, starts) if isinstance(node, Load) else node))

    return *code.body, *_chosen(count, [(each * lanes, path(each)) for each in _WRITTEN_OUT], around(wide))


def _nested(loops: Sequence[For], names: Names, body: Body) -> Body:
    for loop in reversed(loops):
        body = (replace(loop, body=(*loop.body[:-1], *body), unroll=1, is_outlined=loop is loops[0]),)
    return names.refreshed(body)


def _chosen(count: Expr, paths: Sequence[tuple[int, Body]], otherwise: Body) -> Body:
    for most, path in reversed(paths):
        otherwise = (If(count <= most, path, otherwise),)
    return otherwise


@dataclass(frozen=True)
class _Paths:
    loop: For
    lanes: int
    element: DType
    names: Names
    is_frugal: bool = False
    """Whether there are only the paths that are needed, since more would take longer to compile than they repay."""

    def up_to(self, registers: int, first: Expr, count: Expr, around: Around) -> list[tuple[int, Body]]:
        """Paths for `count` iterations, each with the most that it takes. It needs more than the one before it does."""
        narrowest = min(max(_NARROWEST_BYTES // self.element.bytes, 2), self.lanes)
        paths, lanes = [], self.lanes if self.is_frugal else narrowest
        while lanes <= self.lanes:
            step = first_lanes(self.loop, first, count, lanes, self.element, self.names)
            paths.append((lanes, around(self._paired(step, 1))))
            lanes *= 2
        for head, tail in _HALVES:
            if head + tail == registers or (head + tail < registers and (head == tail or not self.is_frugal)):
                parts = (first, head * self.lanes), (first + count - tail * self.lanes, tail * self.lanes)
                paths.append(((head + tail) * self.lanes, around(self._side_by_side(parts))))
        return paths

    def exactly(self, width: int, start: Expr, registers: int, around: Around) -> Body:
        """A known width needs no choice. Its last step is as wide as what is left."""
        code, widest = Builder(self.names), registers * self.lanes
        if width < 1:
            return ()
        if width < self.lanes and width.bit_count() > 1:
            step = first_lanes(self.loop, start, Const(width), 1 << width.bit_length(), self.element, self.names)
            return around(self._paired(step, 1))
        whole = max(width - self.lanes - 1, 0) // widest * widest
        if whole:
            with code.loop("first", Range(start, start + whole, Const(widest)), unroll=1) as first:
                code.add(*around(self._side_by_side([(first, widest)])))
        parts = []
        while width - whole >= self.lanes:
            lanes = self.lanes << ((width - whole) // self.lanes).bit_length() - 1
            parts.append((start + whole, lanes))
            whole += lanes
        if whole < width:
            lanes = max(1 << (width - whole - 1).bit_length(), 2)
            parts.append((start + (width - lanes), lanes))
        return *code.body, *around(self._side_by_side(parts))

    def _side_by_side(self, parts: Sequence[tuple[Expr, int]]) -> Body:
        """Vectors of several places and lengths, which share their inner loops. Where they overlap, they agree."""
        strides, lets, versions = Strides(self.loop), [], []
        own = {var.name for var in strides.linear | strides.varying}
        for first, lanes in parts:
            body = Let(self.loop.var, first), *rewrite(vectorized(self.loop, lanes).body, not_unrolled)
            renaming = {var: self.names.var(var.name, var.type) for var in defined_in(body) if var.name in own}
            let, *rest = substitute(body, renaming)
            lets.append(let)
            versions.append(tuple(rest))
        merged = *lets, *_merged(self.loop.body, versions, strides, self.names)
        return self._paired(merged, sum(lanes for _, lanes in parts) // self.lanes)

    def _paired(self, step: Body, registers: int) -> Body:
        return (
            rewrite(step, partial(_in_pairs, self.names))
            if registers <= _PAIRED_REGISTERS and not self.is_frugal
            else step
        )


def _merged(scalar: Body, versions: Sequence[Body], strides: Strides, names: Names) -> Body:
    """Versions of a body as one, in which what they have in common is done once."""
    code = Builder(names)

    def inside(field: str, original: Stmt, copies: Sequence[Stmt]) -> Body:
        return _merged(getattr(original, field), [getattr(each, field) for each in copies], strides, names)

    for statement, *copies in zip(scalar, *versions, strict=True):
        match first := copies[0]:
            case Reduce():
                totals = {total: None for each in copies if isinstance(each, Reduce) for total in each.accumulators}
                code.add(Reduce(tuple(totals), inside("body", statement, copies)))
            case For() | While() | CoIterate():
                code.add(replace(first, body=inside("body", statement, copies)))
            case If():
                if_true, if_false = (inside(side, statement, copies) for side in ("if_true", "if_false"))
                code.add(replace(first, if_true=if_true, if_false=if_false))
            case Update():  # All read before any writes, so that an overlap is updated once.
                code.add(*[_as_store(each, code) for each in copies if isinstance(each, Update)])
            case _:
                code.add(*(copies if strides.changes(statement) else copies[:1]))
    return code.body


def _as_store(update: Update, code: Builder) -> Store:
    before = code.let("before", Load(update.buffer, update.index, lanes=update.value.type.lanes))
    return Store(update.buffer, update.index, update.monoid.combine(before, update.value))


def _in_pairs(names: Names, loop: Node) -> Tree:
    """Have every other term of a reduction go to an accumulator of its own."""
    if not isinstance(loop, For) or loop.iterations is not Iterations.REDUCTION or loop.domain.step != ONE:
        return loop
    lets, terms = leading_lets(loop.body)
    is_plain = all(isinstance(each, Accumulate) and each.value.type.lanes > 1 for each in terms)
    if not is_plain or isinstance(loop.domain.stop, Const):
        return loop
    code = Builder(names)
    start, stop = code.let("start", loop.domain.start), code.let("stop", loop.domain.stop)
    odd, totals = with_own_accumulators(terms, names)
    pairs = Range(start, stop - 1, Const(2))
    with code.reduce(*odd.accumulators), code.loop("pair", pairs, unroll=1, most_trips=loop.most_trips) as at:
        one = names.refreshed((Let(loop.var, at), *lets, *terms))
        other = names.refreshed((Let(loop.var, at + 1), *lets, *odd.body))
        code.add(*one[: -len(terms)], *other[: -len(terms)], *one[-len(terms) :], *other[-len(terms) :])
    is_odd = unequal((stop - start) & 1, 0)
    with code.when(is_odd if is_segment(loop.domain) else is_odd & (start < stop)):
        code.add(*names.refreshed((Let(loop.var, stop - 1), *loop.body)))
    return *code.body, *(Accumulate(total, own.var) for total, own in zip(totals, odd.accumulators, strict=True))
