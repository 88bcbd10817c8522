"""Cache blocking: nests whose inner loop goes across rows, reordered so that memory is touched in long runs."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import (
    BLOCK,
    Accumulate,
    Body,
    For,
    If,
    Iterations,
    Load,
    Offset,
    Range,
    Reduce,
    Scratch,
    Store,
    Update,
)
from sparsec.ir.node import find, walk
from sparsec.ir.scalar import ONE, TRUE, Const, Expr, Var, equal, maximum, select
from sparsec.ir.storage import Space
from sparsec.ir.variables import defined_in, written_buffers
from sparsec.passes.analysis.nests import leading_lets, outer_accumulators, sole_loop
from sparsec.passes.analysis.strides import Strides, memory_accesses
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder, Names
from sparsec.passes.cpu.lanes import gathers
from sparsec.passes.cpu.squares import by_squares
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.interchange import interchange
from sparsec.passes.schedule.predication import predicated
from sparsec.passes.schedule.prefetch import prefetch
from sparsec.passes.schedule.split import split
from sparsec.passes.schedule.vectorize import obstacle
from sparsec.passes.schedule.wide_totals import LONGEST_CHAIN, WideTotals, can_drift
from sparsec.targets.host import CACHE_LINE

_TILE_HEIGHT, _TILE_WIDTH = 64, 16
_TOTALS, _STAGED = 2048, 128
_STREAMS, _BAND_STREAMS = 4, 8
"""The hardware reads ahead in only so many places at once. A band's few diagonals are still best taken together."""


def transposed_by_tiles(outer: For, names: Names) -> Body | None:
    """Copy tile by tile, so that each cache line is used up, and fetch the next tile meanwhile."""
    if not (inner := _parallel_inner(outer)) or find(inner.body, For) or obstacle(inner):
        return None
    if not any(Strides(outer).of(each.index) == 1 for each in gathers(inner, inner.body)):
        return None
    if not (nest := _tiled(outer, inner, _TILE_HEIGHT, _TILE_WIDTH, names)):
        return None
    down, across, rows, _ = nest
    wraps = across.var + 1 >= across.domain.stop
    ahead: dict[Expr, Expr] = {
        down.var: select(wraps, down.var + 1, down.var),
        across.var: select(wraps, 0, across.var + 1),
    }
    for access in reversed(memory_accesses(inner)):
        if isinstance(access.index, Offset) and set(access.index.coordinates) == {outer.var, inner.var}:
            across = prefetch(across, access, ahead, names)
    return (replace(down, body=(replace(across, body=(*across.body[:-1], *by_squares(rows, names))),)),)


def stored_by_tiles(outer: For, names: Names) -> Body | None:
    """Collect a result that is stored across the inner loop in a tile, so that this loop can be a vector.

    for i: for k:                    for each tile:
      reduce: ...             ->       for i: for k: reduce: ...; tile[i, k] = ...
      C[k, i] = ...                    for k: for i: C[k, i] = tile[i, k]
    """
    if not (inner := _parallel_inner(outer)) or not find(inner.body, For):
        return None
    *work, store = inner.body
    if not isinstance(store, Store) or store.mask != TRUE or written_buffers(tuple(work)):
        return None
    if not isinstance(store.index, Offset) or store.index.coordinates != (inner.var, outer.var):
        return None
    if not (nest := _tiled(outer, inner, _TILE_HEIGHT, _STAGED, names)):
        return None
    down, across, rows, columns = nest
    tile = names.buffer("tile", store.buffer.element, Space.PRIVATE)
    pitch = _STAGED + CACHE_LINE // tile.element.bytes  # Else its rows would compete for a few sets of the cache.
    place = (rows.var - rows.domain.start) * pitch + (columns.var - columns.domain.start)
    staging = replace(columns, body=(*work, Store(tile, place, store.value)))
    if obstacle(replace(staging, body=predicated(staging.body, names))):
        return None
    copies, _ = interchange(replace(rows, body=(replace(columns, body=(replace(store, value=Load(tile, place)),)),)))
    *hints, _ = prefetch(copies, store, {}, names).body
    ahead = names.refreshed(replace(copies, body=tuple(hints), iterations=Iterations.SEQUENTIAL, unroll=1))
    copy = by_squares(replace(copies, most_trips=None), names)
    body = ahead, names.refreshed(replace(rows, body=(*rows.body[:-1], staging))), *copy
    return Scratch(tile, _TILE_HEIGHT * pitch, CACHE_LINE), replace(down, body=(replace(across, body=body),))


def _parallel_inner(outer: For) -> For | None:
    """The one loop of the body, if both loops are parallel and count by ones."""
    if not (parts := sole_loop(outer.body)) or not isinstance((inner := parts[1]).domain, Range):
        return None
    is_plain = all(each.iterations is Iterations.PARALLEL and each.domain.step == ONE for each in (outer, inner))
    return inner if is_plain else None


def _tiled(outer: For, inner: For, height: int, width: int, names: Names) -> tuple[For, For, For, For] | None:
    """The nest's loops from the outside in: down and across the tiles, then over the rows and columns of one."""
    try:
        across, columns = split(inner, width, names)
        down, rows = split(replace(outer, body=(*outer.body[:-1], across)), height, names)
        across, rows = interchange(rows)
    except Declined:
        return None
    return replace(down, body=(across,)), across, rows, columns


def reduced_by_blocks(columns: For, names: Names) -> Body | None:
    """Reduce a few rows at a time, as of a transposed product or of diagonals, into the totals of many columns.

    for j in columns:                for block of columns:
      reduce: for i in rows:   ->      for each few rows but the last:
        accumulate D[i, j]               for j in block: totals[j] += the reduction over those
      y[j] = ...                       for j in block: y[j] = ... of totals[j] and the reduction over the last
    """
    lets, rest = leading_lets(columns.body)
    if not rest or not isinstance(reduce := rest[0], Reduce) or len(find(columns.body, For)) != 1:
        return None
    if not (parts := sole_loop(reduce.body)) or not _reads_long_rows(columns, rows := parts[1]):
        return None
    code, start, stop = Builder(names), rows.domain.start, rows.domain.stop
    streams = _BAND_STREAMS if find(rows.body, If) else _STREAMS
    unflushed = streams * LONGEST_CHAIN // 4
    totals = {each: names.buffer("totals", each.var.type.element, Space.PRIVATE) for each in reduce.accumulators}
    code.add(*(Scratch(buffer, _TOTALS, CACHE_LINE) for buffer in totals.values()))
    long_sums = [buffer for each, buffer in totals.items() if can_drift(each.monoid, buffer.element)]
    wide = {buffer: WideTotals(code, buffer.element, _TOTALS) for buffer in long_sums}
    last_few = code.let("last", start + maximum(stop - start - 1, 0) // streams * streams)
    try:
        blocks, own = split(columns, _TOTALS, names)
        place, count = own.var - own.domain.start, own.domain.stop - own.domain.start
        fews, few = split(replace(rows, domain=Range(start, last_few)), streams, names, has_tail=False)
        updates = (Update(buffer, place, each.monoid, each.var) for each, buffer in totals.items())
        fews = replace(fews, body=(replace(reduce, body=(*parts[0], few)), *updates))
        fews, _ = interchange(replace(own, body=(*lets, fews)))
    except Declined:
        return None
    with code.nested() as flushes:
        done, is_last = (fews.var + 1) * streams, fews.var + 1 >= fews.domain.stop
        with code.when((done >= unflushed) & (equal(done % unflushed, 0) | is_last), is_rare=True):
            for buffer, each_wide in wide.items():
                each_wide.flush(buffer, count, equal(done, unflushed), is_last)
    with code.nested() as block:
        with code.loop("place", select(start < last_few, count, 0)) as at:
            code.add(*(Store(buffer, at, each.monoid.identity(buffer.element)) for each, buffer in totals.items()))
        body = *names.refreshed(without_dead_code(fews.body)), *flushes
        code.add(replace(fews, body=body, iterations=Iterations.SEQUENTIAL))
        earlier = If(start < last_few, tuple(Accumulate(each, Load(buffer, place)) for each, buffer in totals.items()))
        last = replace(reduce, body=(earlier, *parts[0], replace(few, domain=Range(last_few, stop))))
        code.add(replace(own, body=(*lets, last, *rest[1:])))
    return *code.body, replace(blocks, body=tuple(block))


def _reads_long_rows(columns: For, rows: For) -> bool:
    """Whether `rows` walks down a matrix that `columns` runs along, and neither is known to be short."""
    local = set(defined_in(columns))
    is_plain = (columns.iterations, rows.iterations) == (Iterations.PARALLEL, Iterations.REDUCTION)
    is_rectangle = all(each.domain.step == ONE for each in (columns, rows)) and local.isdisjoint(find(rows.domain, Var))
    is_short = isinstance(rows.domain.stop, Const) and rows.domain.stop.value.real <= _BAND_STREAMS
    is_narrow = isinstance(columns.domain.stop, Const) and columns.domain.stop.value.real <= _TILE_HEIGHT
    is_narrow |= BLOCK in walk(rows.domain)  # Only a narrow matrix is cut into strips.
    indices = [load.index for load in find(rows.body, Load)]
    walks_down = any(isinstance(each, Offset) and each.coordinates == (rows.var, columns.var) for each in indices)
    return is_plain and is_rectangle and walks_down and not (is_short or is_narrow or outer_accumulators(columns))
