"""Whether indices are in range, sorted and unique. The loops over them have no branch, so LLVM makes them vectors."""

from __future__ import annotations

from sparsec.ir.loop import Body, Load, Range, Set, Store, load_index
from sparsec.ir.scalar import FALSE, ZERO, Expr, Var, cast, constant, equal, maximum, minimum, unequal
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.intake.shares import COUNT, SEGMENTS, builder, even_share, report, share_of_segments

_UNSORTED, _INVALID = 1, 2


class _RangeTest:
    """Whether any index that it sees lies outside an extent."""

    def __init__(self, b: Builder, of: DType, extent: Expr) -> None:
        self._b, self._of = b, of
        self._last = b.let("last", cast(minimum(extent - 1, of.highest), of))
        self._seen = b.declare("seen", constant(0, DType.U32 if of is DType.I32 else of))

    def see(self, index: Expr) -> None:
        if self._of is DType.I32:
            self._b.add(Set(self._seen, maximum(self._seen, cast(index, DType.U32))))
        else:  # Few machines have a maximum of 64 bits. Either term is negative for an index outside.
            self._b.add(Set(self._seen, self._seen | index | (self._last - index)))

    @property
    def has_failed(self) -> Expr:
        """Once it has seen an index."""
        return cast(self._seen, INDEX) > cast(self._last, INDEX) if self._of is DType.I32 else self._seen < 0


def check_compressed(of: DType, stored: DType | None = None) -> Body:
    """Whether `offsets` cut `count` `indices` into `segments`, in which they rise and stay below `extent`.

    They rise within segments if they fall just as often in all as where a segment starts. So no loop runs over one
    segment, and short ones cost no mispredicted branch. A block reads indices only once its offsets have passed.

    With `stored`, both arrays are also copied in that type.
    """
    b, offsets, indices = builder(), Buffer("offsets", of), Buffer("indices", of)
    share = share_of_segments(b, offsets)
    start, stop = b.let("start", load_index(offsets, share.start)), b.let("stop", load_index(offsets, share.stop))
    signs = b.declare("signs", constant(0, of))
    with b.loop("segment", share) as segment:
        this, following = Load(offsets, segment), Load(offsets, segment + 1)
        b.add(Set(signs, signs | following | (following - this)))
        _copy(b, offsets, segment + 1, stored)
    with b.when(equal(share.start, 0) & (equal(SEGMENTS, 0) | (share.stop > 0))):
        _copy(b, offsets, ZERO, stored)
    has_wrong_ends = unequal(load_index(offsets, ZERO), 0) | unequal(load_index(offsets, SEGMENTS), COUNT)
    is_broken = b.let("is_broken", has_wrong_ends | (signs < 0) | (start < 0) | (stop > COUNT))
    report(b, _INVALID, is_broken)
    with b.when(~is_broken & (start < stop)):
        in_range, rises = _RangeTest(b, of, Var("extent")), b.declare("rises", constant(0, of))
        in_range.see(Load(indices, start))
        _copy(b, indices, start, stored)
        with b.loop("entry", Range(start + 1, stop)) as entry:
            in_range.see(Load(indices, entry))
            b.add(Set(rises, rises + cast(Load(indices, entry) > Load(indices, entry - 1), of)))
            _copy(b, indices, entry, stored)
        falls = _falls_at_starts(b, offsets, indices, share)
        report(b, _UNSORTED, unequal(cast(rises, INDEX) + cast(falls, INDEX), stop - start - 1))
        report(b, _INVALID, in_range.has_failed)
    return b.body


def _falls_at_starts(b: Builder, offsets: Buffer, indices: Buffer, share: Range) -> Expr:
    """Among segments that start between two of the share's entries, of which it has some."""
    first, stop = b.declare("first", share.start), b.declare("stop", share.stop)
    with b.while_(equal(Load(offsets, first), Load(offsets, share.start))):
        b.add(Set(first, first + 1))
    with b.while_(equal(Load(offsets, stop - 1), Load(offsets, share.stop))):
        b.add(Set(stop, stop - 1))
    falls = b.declare("falls", constant(0, offsets.element))
    with b.loop("segment", Range(first, stop), unroll=4) as segment:
        start = b.let("start", load_index(offsets, segment))
        has_entries = Load(offsets, segment) < Load(offsets, segment + 1)
        b.add(Set(falls, falls + cast(has_entries & (Load(indices, start) <= Load(indices, start - 1)), falls.type)))
    return falls


def check_coordinates(of: DType, rank: int, stored: DType | None = None) -> Body:
    """Whether the `count` entries of `row0`, `row1`, ... rise, and each row stays below `extent0`, `extent1`, ...

    With `stored`, the rows are also copied in that type.
    """
    b, rows = builder(), [Buffer(f"row{depth}", of) for depth in range(rank)]
    share = even_share(b, COUNT)
    with b.when(share.start < share.stop):
        tests = [_RangeTest(b, of, Var(f"extent{depth}")) for depth in range(rank)]

        def visit(entry: Expr) -> None:
            for row, test in zip(rows, tests, strict=True):
                test.see(Load(row, entry))
                _copy(b, row, entry, stored)

        with b.when(equal(share.start, 0)):
            visit(ZERO)
        first, risen = b.let("first", maximum(share.start, 1)), b.declare("risen", constant(0, of))
        with b.loop("entry", Range(first, share.stop)) as entry:
            visit(entry)
            rises: Expr = FALSE
            for row in reversed(rows):
                this, previous = Load(row, entry), Load(row, entry - 1)
                rises = (this > previous) | (equal(this, previous) & rises)
            b.add(Set(risen, risen + cast(rises, of)))
        report(b, _UNSORTED, unequal(cast(risen, INDEX), share.stop - first))
        for test in tests:
            report(b, _INVALID, test.has_failed)
    return b.body


def _copy(b: Builder, source: Buffer, at: Expr, to: DType | None) -> None:
    if to is not None:
        b.add(Store(Buffer(f"stored_{source.name}", to), at, cast(Load(source, at), to)))
