"""Whether indices are in range, sorted and unique. They are read in vectors, whatever segments they belong to."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sparsec.ir.loop import (
    BLOCK,
    Bitcast,
    Body,
    Broadcast,
    Extract,
    Horizontal,
    Load,
    Pack,
    Range,
    Set,
    Store,
    load_index,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import ZERO, Expr, Var, cast, constant, equal, lift, maximum, minimum, select, unequal
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType, Vector, with_lanes
from sparsec.passes.builder import Builder
from sparsec.passes.intake.shares import COUNT, SEGMENTS, builder, even_share, report, share_of_segments

_UNSORTED, _INVALID = 1, 2
_LANES = 16


def check_compressed(of: DType, stored: DType | None = None) -> Body:
    """Whether `offsets` cut `count` `indices` into `segments`, in which they rise and stay below `extent`.

    They rise within segments if they fall just as often in all as where a segment starts. So no loop runs over one
    segment, and short ones cost no mispredicted branch. A block reads indices only once its offsets have passed.

    With `stored`, both arrays are also copied in that type.
    """
    b, offsets, indices = builder(), Buffer("offsets", of), Buffer("indices", of)
    share = share_of_segments(b, offsets)
    start, stop = b.let("start", load_index(offsets, share.start)), b.let("stop", load_index(offsets, share.stop))

    def signs_at(segment: Expr, lanes: int) -> list[Expr]:
        following = b.let("following", Load(offsets, segment + 1, lanes=lanes))
        _copy(b, offsets, segment + 1, following, stored)
        return [following | (following - Load(offsets, segment, lanes=lanes))]

    (signs,) = _totals(b, share, [(Monoid.ANY, of)], signs_at)
    with b.when(equal(BLOCK, 0)):
        _copy(b, offsets, ZERO, Load(offsets, ZERO), stored)
    has_wrong_ends = unequal(load_index(offsets, ZERO), 0) | unequal(load_index(offsets, SEGMENTS), COUNT)
    is_broken = b.let("is_broken", has_wrong_ends | (signs < 0) | (start < 0) | (stop > COUNT))
    report(b, _INVALID, is_broken)
    with b.when(~is_broken & (start < stop)):
        _check_entry(b, [indices], [Var("extent")], start, stored)
        falls = _check_entries(b, [indices], [Var("extent")], Range(start + 1, stop), stored)
        report(b, _UNSORTED, unequal(falls, _falls_at_starts(b, offsets, indices, share)))
    return b.body


def check_coordinates(of: DType, rank: int, stored: DType | None = None) -> Body:
    """Whether the `count` entries of `row0`, `row1`, ... rise, and each row stays below `extent0`, `extent1`, ...

    With `stored`, the rows are also copied in that type.
    """
    b = builder()
    rows, extents = [Buffer(f"row{depth}", of) for depth in range(rank)], [Var(f"extent{n}") for n in range(rank)]
    share = even_share(b, COUNT)
    with b.when(share.start < share.stop):
        with b.when(equal(BLOCK, 0)):
            _check_entry(b, rows, extents, ZERO, stored)
        falls = _check_entries(b, rows, extents, Range(maximum(share.start, 1), share.stop), stored)
        report(b, _UNSORTED, falls > 0)
    return b.body


def _check_entry(b: Builder, rows: Sequence[Buffer], extents: Sequence[Expr], at: Expr, stored: DType | None) -> None:
    for row, extent in zip(rows, extents, strict=True):
        report(b, _INVALID, (load_index(row, at) < 0) | (load_index(row, at) >= extent))
        _copy(b, row, at, Load(row, at), stored)


def _check_entries(
    b: Builder, rows: Sequence[Buffer], extents: Sequence[Expr], entries: Range, stored: DType | None
) -> Expr:
    """Report those out of range, and return how many fail to rise above the one before."""
    of = rows[0].element
    lasts = [b.let("last", cast(minimum(extent - 1, of.highest), of)) for extent in extents]
    has_maximum = of is DType.I32  # Few machines have one of 64 bits. There, a sign marks an index outside.

    def visit(entry: Expr, lanes: int) -> list[Expr]:
        vector, ranges, steps = with_lanes(of, lanes), [], []
        for row, last in zip(rows, lasts, strict=True):
            index = b.let("index", Load(row, entry, lanes=lanes))
            _copy(b, row, entry, index, stored)
            room = (Broadcast(last, lanes) if lanes > 1 else last) - index
            ranges.append(cast(index, with_lanes(DType.U32, lanes)) if has_maximum else index | room)
            steps.append((Load(row, entry - 1, lanes=lanes), index))
        rises: Expr = constant(0, vector)
        for previous, index in reversed(steps):
            bar = previous + rises  # If a later row rises, this one need only stay.
            rises = select(index > bar, constant(-1, vector), constant(0, vector))
        return [rises, *ranges]

    monoids = [(Monoid.MAX, DType.U32) if has_maximum else (Monoid.ANY, of)] * len(rows)
    rises, *ranges = _totals(b, entries, [(Monoid.SUM, of), *monoids], visit)
    for seen, last in zip(ranges, lasts, strict=True):
        report(b, _INVALID, cast(seen, INDEX) > cast(last, INDEX) if has_maximum else seen < 0)
    return entries.stop - entries.start + cast(rises, INDEX)


def _falls_at_starts(b: Builder, offsets: Buffer, indices: Buffer, share: Range) -> Expr:
    """Among segments that start between two of the share's entries, of which it has some."""
    of, first, stop = offsets.element, b.declare("first", share.start), b.declare("stop", share.stop)
    with b.while_(equal(Load(offsets, first), Load(offsets, share.start))):
        b.add(Set(first, first + 1))
    with b.while_(equal(Load(offsets, stop - 1), Load(offsets, share.stop))):
        b.add(Set(stop, stop - 1))

    def visit(segment: Expr, lanes: int) -> list[Expr]:
        previous, this = _pairs(b, indices, [load_index(offsets, segment + lane) - 1 for lane in range(lanes)])
        has_entries = Load(offsets, segment, lanes=lanes) < Load(offsets, segment + 1, lanes=lanes)
        return [cast(has_entries & (this <= previous), with_lanes(of, lanes))]

    return cast(_totals(b, Range(first, stop), [(Monoid.SUM, of)], visit, 4)[0], INDEX)


def _pairs(b: Builder, indices: Buffer, places: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The elements at the places, and those after them. One load for both is quicker than any gather."""
    if len(places) == 1:
        return Load(indices, places[0]), Load(indices, places[0] + 1)
    pairs = [b.let("pair", Load(indices, place, lanes=2)) for place in places]
    if indices.element is DType.I32:
        whole = Pack(tuple(Bitcast(pair, DType.F64) for pair in pairs))
        both = b.let("pairs", Bitcast(whole, Vector(DType.I32, 2 * len(places))))
        first, second = (Pack(tuple(Extract(both, 2 * n + side) for n in range(len(places)))) for side in (0, 1))
    else:
        first, second = (Pack(tuple(Extract(pair, side) for pair in pairs)) for side in (0, 1))
    return first, second


def _totals(
    b: Builder,
    domain: Range,
    reductions: Sequence[tuple[Monoid, DType]],
    terms: Callable[[Expr, int], list[Expr]],
    lanes: int = _LANES,
) -> list[Expr]:
    """Reduce `terms(place, lanes)`, a vector at a time and then one by one. Each monoid starts at zero."""
    rest = b.let("rest", domain.stop - ((domain.stop - domain.start) & (lanes - 1)))
    monoids = [monoid for monoid, _ in reductions]
    results: list[Expr] = [constant(0, Vector(of, lanes)) for _, of in reductions]
    for width, part in ((lanes, Range(domain.start, rest, lift(lanes))), (1, Range(rest, domain.stop))):
        totals = [b.declare("total", each) for each in results]
        with b.loop("place", part, unroll=2 if width > 1 else 1) as place:
            for total, monoid, term in zip(totals, monoids, terms(place, width), strict=True):
                b.add(Set(total, monoid.combine(total, term)))
        results = [*map(Horizontal, monoids, totals)] if width > 1 else [*totals]
    return results


def _copy(b: Builder, source: Buffer, at: Expr, value: Expr, to: DType | None) -> None:
    if to is not None:
        b.add(Store(Buffer(f"stored_{source.name}", to), at, cast(value, with_lanes(to, value.type.lanes))))
