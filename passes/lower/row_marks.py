"""A `Probe` on the CPU: the list's positions are marked in a small table, by the low bits of their coordinates.

    for p in row of A:                        for q in row of B: table[low bits of B.crd[q]] = q
      let place = probe(row of B, j)    ->    for p in row of A:
                                                let q = table[low bits of j]
                                                if q lies in B's row:
                                                  if B.crd[q] != j: search on from the last search

Unlike the steps of a merge, no probe waits for the one before. Old marks lie outside the list or fail the comparison,
so none is ever cleared. A list that is far longer than the loop is not marked, and each probe searches. Nor is one
that seems to be the same as the loop's: each probe tries its next entry.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.loop import (
    CoIterate,
    Domain,
    For,
    Gallop,
    Kernel,
    Let,
    LevelWalk,
    Load,
    Probe,
    Range,
    Set,
    Store,
    coordinate_at,
    load_index,
)
from sparsec.ir.node import Node, Tree, find, rewrite
from sparsec.ir.scalar import (
    FALSE,
    ONE,
    ZERO,
    Expr,
    Var,
    all_of,
    cast,
    constant,
    equal,
    maximum,
    minimum,
    select,
    unequal,
)
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.types import INDEX, DType
from sparsec.ir.variables import defined_in
from sparsec.passes.builder import Builder, Names
from sparsec.passes.lower.row_bitmaps import searched

_SLOTS, _MARK = 1 << 14, DType.U32
_MARKS_A_SEARCH = 32


def with_marks(kernel: Kernel, names: Names) -> Kernel:
    tables = _Tables(Builder(names), [])
    body = rewrite(rewrite(kernel.body, _not_outlined), tables.around)
    body = rewrite(body, lambda node: searched(node) if isinstance(node, Probe) else node)
    return replace(kernel, body=(*tables.start.body, *body))


def _not_outlined(node: Node) -> Node:
    """Probing changes what lies outside the loop."""
    return replace(node, is_outlined=False) if isinstance(node, For) and find(node.body, Probe) else node


@dataclass(frozen=True)
class _Tables:
    """`start` is the code with which a task starts. Loops that do not nest share the tables."""

    start: Builder
    made: list[Buffer]

    def around(self, loop: Node) -> Tree:
        if not isinstance(loop, For | CoIterate) or not find(loop.body, Probe):
            return loop
        local, before, code = set(defined_in(loop)), Builder(self.start.names), Builder(self.start.names)
        used = len(set(self.made) & set(find(loop.body, Buffer)))
        for statement in loop.body:
            match statement:
                case Let(var, Probe() as probe) if local.isdisjoint(find((probe.start, probe.stop), Var)):
                    code.add(Let(var, _probed(before, code, probe, self._table(used), loop)))
                    used += 1
                case _:
                    code.add(statement)
        return *before.body, replace(loop, body=code.body)

    def _table(self, number: int) -> Buffer:
        if number == len(self.made):
            self.made.append(table := self.start.scratch("marks", _SLOTS, _MARK, Space.PRIVATE))
            with self.start.loop("slot", _SLOTS) as slot:
                self.start.add(Store(table, slot, constant(0, _MARK)))
        return self.made[number]


def _probed(before: Builder, code: Builder, probe: Probe, table: Buffer, loop: For | CoIterate) -> Expr:
    """`before` comes ahead of the loop. Of a list that is not marked, all keys share one slot with its first entry."""
    start, stop, length = probe.start, probe.stop, before.let("length", probe.stop - probe.start)
    domains = (loop.domain,) if isinstance(loop, For) else loop.walks
    trips = before.let("trips", maximum(sum((each.stop - each.start for each in domains), ZERO), 0))
    is_alike = _seems_alike(before, probe, loop.domain) if isinstance(loop, For) else FALSE
    is_marked = before.let("marked", ~is_alike & (length <= minimum(trips * _MARKS_A_SEARCH, _SLOTS)))
    origin = before.declare("origin", cast(start, _MARK))
    low_bits, front = before.let("low_bits", select(is_marked, _SLOTS - 1, 0)), before.declare("front", start)
    with before.loop("q", Range(start, select(is_marked, stop, start + 1)), unroll=1) as position:
        before.add(Store(table, load_index(probe.buffer, position) & low_bits, cast(position, _MARK)))
    marked = code.let("place", cast(Load(table, probe.key & low_bits) - origin, INDEX))
    code.add(Set(origin, origin - cast(is_alike, _MARK)))
    place = code.declare("place", -1)
    with code.when(marked < length):
        code.add(Set(place, marked))
        with code.when(unequal(load_index(probe.buffer, start + marked), probe.key), is_rare=True):
            is_past = (front > start) & (load_index(probe.buffer, front - 1, front > start) >= probe.key)
            code.add(Set(front, Gallop(probe.buffer, select(is_past, start, front), stop, probe.key)))
            is_there = (front < stop) & equal(load_index(probe.buffer, front, front < stop), probe.key)
            code.add(Set(place, select(is_there, front - start, -1)))
    return place


def _seems_alike(code: Builder, probe: Probe, walk: Domain) -> Expr:
    """Whether the lists have the same length, which is not 0, and the same first, middle and last coordinates."""
    if not isinstance(walk, LevelWalk) or walk.step != ONE:
        return FALSE
    length, is_alike = probe.stop - probe.start, code.declare("alike", FALSE)
    with code.when(equal(walk.stop - walk.start, length) & (length > 0)):
        places = ZERO, length >> 1, length - 1
        own = (coordinate_at(walk.tensor, walk.depth, walk.start + place) for place in places)
        probed = (load_index(probe.buffer, probe.start + place) for place in places)
        code.add(Set(is_alike, all_of(map(equal, own, probed))))
    return is_alike
