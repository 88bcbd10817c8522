"""Dealing a loop's iterations out to tasks: each runs the same loop over a stretch of its own."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from sparsec.ir.loop import BLOCK, BLOCKS, Body, For, Iterations
from sparsec.ir.node import find
from sparsec.ir.scalar import ONE, ZERO, Const, Expr, maximum, minimum, select
from sparsec.ir.steps import PROCESSORS
from sparsec.passes.analysis.nests import counts_up, sole_loop
from sparsec.passes.analysis.rows import RowWalk
from sparsec.passes.analysis.strides import Strides, memory_accesses
from sparsec.passes.builder import Builder, Names
from sparsec.passes.cpu.work import JAMMED_ROWS, Work, block_size
from sparsec.passes.schedule.balance import Balance, Granules, balance, divide
from sparsec.passes.schedule.wide_totals import LONGEST_CHAIN

WORTH_A_TASK = 40_000
"""Several times what it costs to hand a task to another thread, in the units of `Work`."""
_TASKS_A_THREAD = 8
"""Spare tasks let a thread that is ahead take over from one that is behind."""
MOST_PARTIALS = LONGEST_CHAIN // 2
"""A sum of no more partial results than this needs no flush."""
_TILE = 64
"""Iterations that lie side by side in memory stay together, so that they fill vectors and cache lines."""


@dataclass(frozen=True)
class Partitioner:
    """How one kernel's loops are dealt out. `most_threads` is None for all that the machine has."""

    work: Work
    names: Names
    balance: Balance
    most_threads: int | None

    @property
    def threads(self) -> Expr:
        return PROCESSORS if self.most_threads is None else Const(self.most_threads)

    def tasks(self, loop: For) -> Expr:
        """A launch never takes more threads than it has tasks, which is how `most_threads` holds."""
        most = self.most_threads or select(PROCESSORS > 1, minimum(PROCESSORS * _TASKS_A_THREAD, MOST_PARTIALS), 1)
        return maximum(minimum(self.work.of(loop) // WORTH_A_TASK, most), 1)

    def partition(self, loop: For, has_spare_tasks: bool = True) -> tuple[Body, str]:
        """What task `BLOCK` of `BLOCKS` runs in the loop's place, and a few words on how that is chosen.

        Equal numbers of entries leave out what the rows cost, which only spare tasks even out.
        """
        code, inner, local = Builder(self.names), _divisible_inner_loop(loop), self.work.local
        is_uneven = self.work.is_uneven(loop)
        if is_uneven and self.balance is not Balance.ROWS:
            cuts_rows = has_spare_tasks or self.balance is Balance.NONZEROS
            if cuts_rows and (walk := RowWalk.of(loop, local)) and walk.entries is inner and walk.covers_level:
                code.add(balance(walk, BLOCKS).nest(code, BLOCK))
                return code.body, "equal numbers of entries"
            code.add(_granules(code, loop).by_cost(BLOCK, BLOCKS, partial(self.work.before, loop)))
            return code.body, "rows balanced by their entries"
        if inner and not is_uneven and counts_up(inner, local) and not _is_short(inner):
            _rectangle(code, loop, inner)
        else:
            code.add(_granules(code, loop).evenly(BLOCK, BLOCKS))
        return code.body, "equal numbers of iterations"


def _granules(code: Builder, loop: For) -> Granules:
    return divide(code, loop, _kept_together(loop))


def _kept_together(loop: For) -> int:
    if (size := block_size(loop)) > 1 or loop.domain.step != ONE:
        return size
    strides, within_loops = Strides(loop), tuple(each for inner in find(loop.body, For) for each in inner.body)
    accesses = memory_accesses(within_loops or loop.body)
    if any(strides.of(access.index) == 1 for access in accesses):
        return _TILE
    inner = find(loop.body, For)
    is_dense_reduction = (
        len(inner) == 1 and inner[0].iterations is Iterations.REDUCTION and inner[0].domain.start == ZERO
    )
    return JAMMED_ROWS if is_dense_reduction else 1


def _divisible_inner_loop(loop: For) -> For | None:
    """The one loop within `loop`, if tasks may share its iterations as safely as they share those of `loop`."""
    if not (parts := sole_loop(loop.body)) or loop.domain.step != ONE:
        return None
    return parts[1] if parts[1].iterations in (Iterations.PARALLEL, loop.iterations) else None


def _is_short(loop: For) -> bool:
    """Such a loop gains more from bounds that are constant than from being shared."""
    return isinstance(loop.domain.stop, Const) and loop.domain.stop.value.real <= _TILE**2


def _rectangle(code: Builder, loop: For, inner: For) -> None:
    """With fewer rows than tasks, several tasks divide each row."""
    rows = code.let("rows", maximum(_granules(code, loop).count, 1))
    across = code.let("across", maximum(BLOCKS // rows, 1))
    down = code.let("down", BLOCKS // across)
    with code.when(across * down > BLOCK):
        part = _granules(code, inner).evenly(BLOCK % across, across)
        code.add(replace(_granules(code, loop).evenly(BLOCK // across, down), body=(*loop.body[:-1], part)))
