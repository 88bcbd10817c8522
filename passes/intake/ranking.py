"""Sort short segments in one pass: an entry's place is the number of smaller indices in its segment."""

from __future__ import annotations

from sparsec.ir.loop import BLOCK, Body, Broadcast, Load, Pack, Range, Set, Store, load_index
from sparsec.ir.scalar import ZERO, Const, cast, constant, lift, minimum, unequal
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.types import INDEX, DType, Vector
from sparsec.passes.intake.shares import SEGMENTS, builder, even_share, report, share_of_segments

_LANES = 16
_LONGEST = 1 << 12
"""A segment is one thread's work, which grows with its length squared."""


def count_pairs(of: DType) -> Body:
    """`pairs[block]` gets the sum of the squared lengths of its `segments`. The verdict says if one is too long."""
    b, offsets = builder(), Buffer("offsets", of)
    pairs, too_long = b.declare("pairs", ZERO), b.declare("too_long", ZERO)
    with b.loop("segment", even_share(b, SEGMENTS)) as segment:
        length = b.let("length", load_index(offsets, segment + 1) - load_index(offsets, segment))
        b.add(Set(pairs, pairs + length * length), Set(too_long, too_long | (_LONGEST - length)))
    b.add(Store(Buffer("pairs", INDEX), BLOCK, pairs))
    report(b, 1, too_long < 0)
    return b.body


def rank_segments(of: DType, value: DType | None, size: int) -> Body:
    """From `indices`, with `size` `values` each, into `stored_indices` and `stored`. Duplicates give a verdict."""
    b, offsets, indices = builder(), Buffer("offsets", of), Buffer("indices", of)
    vector, ranks = Vector(of, _LANES), b.scratch("ranks", _LANES, of, Space.PRIVATE)
    lanes, ties = Pack(tuple(Const(lane, of) for lane in range(_LANES))), b.declare("ties", ZERO)
    with b.loop("segment", share_of_segments(b, offsets)) as segment:
        start, stop = b.let("start", load_index(offsets, segment)), b.let("stop", load_index(offsets, segment + 1))
        # Without ties, the ranks add up to the number of pairs.
        b.add(Set(ties, ties + (((stop - start) * (stop - start - 1)) >> 1)))
        with b.loop("first", Range(start, stop, lift(_LANES))) as first:
            width = b.let("width", minimum(stop - first, _LANES))
            these = b.let("these", Load(indices, first, lanes < Broadcast(cast(width, of), _LANES), _LANES))
            smaller = b.declare("smaller", constant(0, vector))
            with b.loop("other", Range(start, stop), unroll=1) as other:
                b.add(Set(smaller, smaller + cast(Broadcast(Load(indices, other), _LANES) < these, vector)))
            b.add(Store(ranks, ZERO, smaller))
            with b.loop("lane", width, unroll=1) as lane:
                rank, entry = b.let("rank", load_index(ranks, lane)), first + lane
                b.add(Set(ties, ties - rank), Store(Buffer("stored_indices", of), start + rank, Load(indices, entry)))
                if value is not None:
                    with b.loop("within", size) as within:
                        moved = Load(Buffer("values", value), entry * size + within)
                        b.add(Store(Buffer("stored", value), (start + rank) * size + within, moved))
    report(b, 1, unequal(ties, 0))
    return b.body
