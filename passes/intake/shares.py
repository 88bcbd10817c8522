"""What the kernels have in common: each block's share of the work, and the verdict that they report."""

from __future__ import annotations

from sparsec.ir.loop import BLOCK, BLOCKS, Range, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import ZERO, Expr, Var, cast, equal, minimum, select
from sparsec.ir.storage import Buffer
from sparsec.ir.types import DType
from sparsec.passes.builder import Builder, Names

COUNT, SEGMENTS = Var("count"), Var("segments")

_VERDICT = Buffer("verdict", DType.I32)
_SEGMENT_COST = 4
"""A segment takes about as long as this many entries."""


def builder() -> Builder:
    return Builder(Names())


def report(b: Builder, verdict: int, condition: Expr) -> None:
    """The verdict starts at zero, and ends as the greatest that any block reports."""
    with b.when(condition, is_rare=True):
        b.add(Update(_VERDICT, ZERO, Monoid.MAX, cast(ZERO + verdict, DType.I32), atomic=True))


def even_share(b: Builder, count: Expr) -> Range:
    """Cut at multiples of 16, so that blocks write cache lines of their own."""
    each = b.let("each", (count // BLOCKS + 16) & -16)
    return Range(b.let("start", minimum(each * BLOCK, count)), b.let("stop", minimum(each * (BLOCK + 1), count)))


def share_of_segments(b: Builder, offsets: Buffer, segments: Expr = SEGMENTS) -> Range:
    """Shares of equal work. They cover each segment once whatever the offsets hold, as bisection is monotone."""
    each = b.let("each", (COUNT + segments * _SEGMENT_COST) // BLOCKS)

    def first_of(block: Expr) -> Expr:
        low = b.declare("low", select(equal(block, BLOCKS), segments, 0))
        high = b.declare("high", select(equal(block, 0), 0, segments))
        b.bisect(low, high, lambda segment: load_index(offsets, segment) < each * block - segment * _SEGMENT_COST)
        return b.let("first", low)

    return Range(first_of(BLOCK), first_of(BLOCK + 1))
