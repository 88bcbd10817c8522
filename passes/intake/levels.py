"""Between a level's offsets and a coordinate for each entry. No loop runs over one segment, as most are short."""

from __future__ import annotations

from sparsec.ir.loop import BLOCK, BLOCKS, Body, Load, Range, Search, Set, Store, load_index
from sparsec.ir.scalar import ZERO, Expr, any_of, cast, constant, equal, maximum, select, unequal
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.intake.shares import COUNT, SEGMENTS, builder, even_share


def expand_offsets(of: DType) -> Body:
    """`row` gets the segment in which each of `count` entries lies, by the `offsets` of `segments`."""
    b, offsets, row = builder(), Buffer("offsets", of), Buffer("row", of)
    entries = even_share(b, COUNT)
    with b.when(entries.start < entries.stop):
        first = b.let("first", Search(offsets, ZERO, SEGMENTS, entries.start + 1))
        stop = b.let("stop", Search(offsets, first, SEGMENTS, entries.stop))
        _clear(b, row, entries)
        with b.loop("segment", Range(first, stop)) as segment:
            b.add(Store(row, Load(offsets, segment), cast(segment, of)))
        _fill_gaps(b, row, entries, first - 1)
    return b.body


def offsets_of_row(of: DType) -> Body:
    """The inverse of `expand_offsets`, for a sorted `row`."""
    b, offsets, row = builder(), Buffer("offsets", of), Buffer("row", of)
    segments = even_share(b, SEGMENTS)
    start = b.let("start", Search(row, ZERO, COUNT, segments.start))
    stop = b.let("stop", Search(row, start, COUNT, segments.stop))
    ends = Range(segments.start + 1, segments.stop + 1)
    _clear(b, offsets, ends)
    with b.loop("entry", Range(start, stop), unroll=4) as entry:
        b.add(Store(offsets, load_index(row, entry) + 1, cast(entry + 1, of)))
    _fill_gaps(b, offsets, ends, start)
    with b.when(equal(BLOCK, 0)):
        b.add(Store(offsets, ZERO, constant(0, of)))
    return b.body


def _clear(b: Builder, buffer: Buffer, places: Range) -> None:
    with b.loop("place", places) as place:
        b.add(Store(buffer, place, constant(0, buffer.element)))


def _fill_gaps(b: Builder, buffer: Buffer, places: Range, before: Expr) -> None:
    """The numbers rise, and each zero takes the one before it."""
    latest = b.declare("latest", cast(before, buffer.element))
    with b.loop("place", places, unroll=4) as place:
        b.add(Set(latest, maximum(latest, Load(buffer, place))), Store(buffer, place, latest))


def count_runs(of: DType, rank: int) -> Body:
    """`runs[block + 1]` gets how many of the block's entries differ from the one before, in `row0`, `row1`, ..."""
    b = builder()
    entries, runs = even_share(b, COUNT), b.declare("runs", constant(0, of))
    with b.loop("entry", Range(maximum(entries.start, 1), entries.stop)) as entry:
        b.add(Set(runs, runs + cast(_starts_run(of, rank, entry), of)))
    b.add(Store(Buffer("runs", INDEX), BLOCK + 1, cast(runs, INDEX)))
    return b.body


def list_runs(of: DType, rank: int) -> Body:
    """Each run's start goes into `offsets`, and its coordinates into `stored_row0`, `stored_row1`, ...

    There are entries, and `runs` has the running totals of `count_runs`.
    """
    b, offsets, runs = builder(), Buffer("offsets", of), Buffer("runs", INDEX)
    entries = even_share(b, COUNT)
    first, stop = b.let("first", Load(runs, BLOCK) + 1), b.let("stop", Load(runs, BLOCK + 1) + 1)
    run, entry = b.declare("run", first), b.declare("entry", maximum(entries.start, 1))
    with b.while_(run < stop):
        b.add(Store(offsets, run, cast(entry, of)))
        b.add(Set(run, run + cast(_starts_run(of, rank, entry), INDEX)), Set(entry, entry + 1))
    with b.when(equal(BLOCK, 0)):
        b.add(Store(offsets, ZERO, constant(0, of)), Store(offsets, Load(runs, BLOCKS) + 1, cast(COUNT, of)))
    with b.loop("run", Range(select(equal(BLOCK, 0), 0, first), stop)) as each:
        for depth in range(rank):
            b.add(Store(Buffer(f"stored_row{depth}", of), each, Load(Buffer(f"row{depth}", of), Load(offsets, each))))
    return b.body


def _starts_run(of: DType, rank: int, entry: Expr) -> Expr:
    rows = [Buffer(f"row{depth}", of) for depth in range(rank)]
    return any_of(unequal(Load(row, entry), Load(row, entry - 1)) for row in rows)
