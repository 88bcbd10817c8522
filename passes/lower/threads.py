"""What the primitives' kernels share: ways for tasks and threads to divide elements, and to work together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.ir.loop import BLOCK, THREAD, Barrier, Grid, Load, Range, ShuffleMode, Store
from sparsec.ir.scalar import Expr, Unary, UnaryOp, ceil_div, equal, lift, maximum, minimum, select
from sparsec.ir.steps import PROCESSORS
from sparsec.ir.types import DType
from sparsec.passes.builder import Builder
from sparsec.passes.gpu.collectives import shuffled
from sparsec.passes.step_builder import StepBuilder

BLOCK_THREADS = 256

WORTH_A_TASK = 1 << 15
"""The fewest elements for which it pays to wake one more of the CPU's threads."""


def ceil_log2(count: Expr) -> Expr:
    """At least 1, so that a table of that many bits has a hash."""
    return count.type.element.bits - Unary(UnaryOp.LEADING_ZEROS, maximum(count - 1, 1))


def task_count(work: Expr) -> Expr:
    return maximum(minimum(work // WORTH_A_TASK, PROCESSORS), 1)


def own_chunk(code: Builder, chunk: Expr | int, count: Expr) -> Range:
    """This block's part of `count` elements."""
    start = code.let("start", BLOCK * chunk)
    return Range(start, code.let("stop", minimum(start + chunk, count)))


@contextmanager
def each_by_threads(out: StepBuilder, hint: str, count: Expr) -> Iterator[tuple[Builder, Expr]]:
    """A kernel with a thread for each of `count` elements."""
    with out.kernel(hint, Grid(ceil_div(count, BLOCK_THREADS), BLOCK_THREADS)) as code:
        element = code.let("e", BLOCK * BLOCK_THREADS + THREAD)
        with code.when(element < count):
            yield code, element


def _scan_warp(code: Builder, value: Expr) -> Expr:
    """Inclusive prefix sums."""
    for step in range(code.subgroup.bit_length() - 1):
        below = shuffled(code, ShuffleMode.UP, value, 1 << step, code.all_lanes)
        value = code.let("sum", value + select(1 << step <= THREAD % code.subgroup, below, 0))
    return value


class BlockScan:
    """Prefix sums over the threads of a block. Make it at the top of the kernel; all threads must call it."""

    def __init__(self, code: Builder, threads: int, element: DType) -> None:
        self._code, self._warps = code, threads // code.subgroup
        self._totals = code.scratch("warp_totals", self._warps, element)

    def __call__(self, value: Expr) -> tuple[Expr, Expr]:
        """The sum over the threads before this one, and that over all."""
        code = self._code
        inclusive = _scan_warp(code, value)
        with code.when(equal(THREAD % code.subgroup, code.subgroup - 1)):
            code.add(Store(self._totals, THREAD // code.subgroup, inclusive))
        code.add(Barrier())
        before, total = inclusive - value, lift(0, value.type)
        for warp in range(self._warps):
            part = code.let("part", Load(self._totals, lift(warp)))
            before, total = before + select(warp < THREAD // code.subgroup, part, 0), total + part
        sums = code.let("before", before), code.let("total", total)
        code.add(Barrier())  # The next call overwrites the totals.
        return sums
