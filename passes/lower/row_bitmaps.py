"""A `Lookup` on the CPU: each thread keeps a bitmap of the list that it last looked in.

    for p in row j:                            if row i is not the one in the bitmap:
      let place = lookup(row i, k)      ->       clear the old row's words, and set the bits of row i
                                               for p in row j:
                                                 let place = firsts[word] + the bits below k's, if that is set

A bitmap stays in the fastest cache, and the places cost nothing where only presence is asked for.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.loop import (
    BLOCK,
    BLOCKS,
    For,
    Grid,
    Kernel,
    Let,
    Load,
    Lookup,
    Range,
    Search,
    Set,
    Store,
    Update,
    While,
    load_index,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, Tree, find, rewrite, substitute
from sparsec.ir.scalar import ONE, TRUE, ZERO, Expr, Var, all_of, cast, constant, equal, minimum, select, unequal
from sparsec.ir.steps import PROCESSORS, Steps
from sparsec.ir.types import INDEX, DType
from sparsec.ir.variables import defined_in
from sparsec.passes.builder import Builder, Names
from sparsec.passes.schedule.bits import bit, popcount
from sparsec.passes.step_builder import StepBuilder

_WORD, _WORD_LOG = DType.U64, 6
_PADDING = 16
"""Words between the threads' parts of a buffer, so that they share no cache line."""


def with_bitmaps(kernel: Kernel, names: Names) -> Steps:
    """There are several tasks a thread, and bitmaps are worth keeping between them. So threads claim the tasks."""
    out = StepBuilder(names, kernel.label)
    tasks = out.define("tasks", kernel.grid.blocks if kernel.grid else ONE)
    bitmaps, task = _Bitmaps(out, out.define("threads", minimum(tasks, PROCESSORS)), Builder(names)), names.var("task")
    body = rewrite(rewrite(substitute(kernel.body, {BLOCK: task, BLOCKS: tasks}), bitmaps.around), searched)
    code, claimed = bitmaps.start, out.allocate("claimed", 1, zeroed=True)
    next_task = code.declare("next", BLOCK)
    with code.while_(next_task < tasks):
        code.add(Let(task, next_task), *body)
        others = names.var("claimed")
        code.add(Update(claimed, ZERO, Monoid.SUM, ONE, atomic=True, previous=others), Set(next_task, BLOCKS + others))
    return *out.steps, replace(kernel, body=code.body, grid=Grid(bitmaps.threads))


@dataclass(frozen=True)
class _Bitmaps:
    """`start` is the code with which a thread starts."""

    out: StepBuilder
    threads: Expr
    start: Builder

    def around(self, loop: Node) -> Tree:
        """The loop with a bitmap for its lookups, if their list stays the same in it."""
        if not isinstance(loop, For | While) or not (lookups := find(loop.body, Lookup)):
            return loop
        code, local = Builder(self.out.names), set(defined_in(loop))
        steady = [each for each in lookups if local.isdisjoint(find((each.start, each.stop), Var))]
        if not steady:
            return loop
        with code.when(has_room := all_of(each.bits > 0 for each in steady)):
            code.add(substitute(loop, {each: self._looked_up(code, each) for each in dict.fromkeys(steady)}))
        if has_room != TRUE:
            with code.otherwise():
                code.add(code.names.refreshed(rewrite(loop, searched)))
        return code.body

    def _looked_up(self, code: Builder, lookup: Lookup) -> Expr:
        """Bring a bitmap up to date, and return what reads it."""
        stride = (lookup.bits >> _WORD_LOG) + _PADDING
        words = self.out.allocate("bitmap", self.threads * stride, _WORD, zeroed=True)
        firsts = self.out.allocate("firsts", self.threads * stride, DType.U32, zeroed=True)
        own = self.start.let("own", BLOCK * stride)
        held_start, held_stop = self.start.declare("start", ZERO), self.start.declare("stop", ZERO)
        start, stop = code.let("start", lookup.start), code.let("stop", lookup.stop)

        def word(key: Expr) -> Expr:
            return own + (key >> _WORD_LOG)

        def flag(key: Expr) -> Expr:
            return bit(key & (_WORD.bits - 1), _WORD)

        with code.when(unequal(start, held_start) | unequal(stop, held_stop)):
            with code.loop("p", Range(held_start, held_stop), unroll=1) as position:
                code.add(Store(words, word(load_index(lookup.buffer, position)), constant(0, _WORD)))
            with code.loop("left", stop - start, unroll=1) as done:  # Backwards, so that a word's first entry is last.
                place = code.let("place", stop - start - 1 - done)
                key = code.let("key", load_index(lookup.buffer, start + place))
                code.add(Update(words, word(key), Monoid.ANY, flag(key)))
                code.add(Store(firsts, word(key), cast(place, firsts.element)))
            code.add(Set(held_start, start), Set(held_stop, stop))
        bits, mine = Load(words, word(lookup.key)), flag(lookup.key)
        place = load_index(firsts, word(lookup.key)) + cast(popcount(bits & (mine - 1)), INDEX)
        return select(unequal(bits & mine, 0), place, -1)


def searched(node: Node) -> Node:
    if not isinstance(node, Lookup):
        return node
    position = Search(node.buffer, node.start, node.stop, node.key)
    is_there = (position < node.stop) & equal(load_index(node.buffer, position, position < node.stop), node.key)
    return select(is_there, position - node.start, -1)
