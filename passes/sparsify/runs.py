"""Between a coordinate for each entry and the offsets of its runs, for tasks.

Runs are short and of any length, so these kernels go through blocks of entries and do not branch at a run's end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparsec.ir.loop import Broadcast, Load, Range, Search, Set, Store, load_index
from sparsec.ir.primitives import Runs
from sparsec.ir.scalar import ONE, ZERO, Expr, Var, cast, ceil_div, equal, maximum, minimum, select
from sparsec.ir.steps import Allocate
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.step_builder import StepBuilder

_BLOCK = 4096
"""Long enough to pay for a search."""
_AT_ONCE = 16
"""Most runs are no longer, and so take one store."""


def run_at(code: Builder, runs: Runs, entry: Expr) -> Var:
    """A variable for `spread`, which starts at the run that holds the entry."""
    return code.declare("run", Search(runs.starts, ONE, runs.count + 1, entry + 1) - 1)


def spread(code: Builder, runs: Runs, run: Var, first: Expr, length: Expr, most: int, element: DType) -> Buffer:
    """A private buffer with the coordinates of `length` entries from `first` on. The next ones may follow with `run`.

    A run's store reaches past its end, where the following runs overwrite it.
    """
    coordinates = code.scratch("coordinates", most + _AT_ONCE, element, Space.PRIVATE)
    place = code.declare("place", ZERO)
    with code.while_(place < length):
        label = code.let("label", Broadcast(cast(runs.coordinate(run), element), _AT_ONCE))
        stop = code.let("stop", minimum(load_index(runs.starts, run + 1) - first, length))
        code.add(Store(coordinates, place, label))
        with code.loop("e", Range(place + _AT_ONCE, stop, ONE * _AT_ONCE), unroll=1) as further:
            code.add(Store(coordinates, further, label))
        code.add(Set(place, stop), Set(run, run + 1))
    code.add(Set(run, run - 1))  # The last one may go on.
    return coordinates


@contextmanager
def _each_block(out: StepBuilder, hint: str, count: Expr) -> Iterator[tuple[Builder, Expr, Expr, Expr]]:
    """A kernel's code for each block, with its number, first entry and length. There is always one."""
    with out.for_each(hint, _blocks(count)) as (code, number):
        first = code.let("first", number * _BLOCK)
        yield code, number, first, minimum(count - first, _BLOCK)


def _blocks(count: Expr) -> Expr:
    return maximum(ceil_div(count, _BLOCK), 1)


def expand(out: StepBuilder, runs: Runs, count: Expr, result: Buffer) -> None:
    """Allocate a buffer with the coordinate of each of `count` entries."""
    out.add(Allocate(result, count))
    with _each_block(out, "expand_runs", count) as (code, _, first, length):
        coordinates = spread(code, runs, run_at(code, runs, first), first, length, _BLOCK, result.element)
        with code.loop("e", length) as place:
            code.add(Store(result, first + place, Load(coordinates, place)))


def find_starts(out: StepBuilder, keys: Buffer, count: Expr, extent: Expr, starts: Buffer) -> None:
    """Allocate a buffer with, for each number up to and including `extent`, how many of the sorted keys are less.

    A block owns the numbers after the last key before it, up to its own last key. It notes where each key's run ends,
    and a running maximum serves the numbers that are no keys.
    """
    out.add(Allocate(starts, extent + 1))
    with _each_block(out, "find_starts", count) as (code, _, first, length):
        stop = code.let("stop", first + length)
        lowest = code.let("lowest", select(first > 0, load_index(keys, first - 1, first > 0) + 1, 0))
        highest = code.let("highest", select(equal(stop, count), extent, load_index(keys, stop - 1, stop > 0)))
        start = code.let("start", Search(keys, first, stop, lowest))
        end = code.let("end", Search(keys, start, stop, highest))
        owned = Range(lowest, highest + 1)
        with code.loop("number", owned) as number:
            code.add(Store(starts, number, cast(start, starts.element)))
        with code.loop("e", minimum(end - start, _BLOCK), unroll=4) as place:
            code.add(Store(starts, load_index(keys, start + place) + 1, cast(start + place + 1, starts.element)))
        reached = code.declare("reached", cast(ZERO, starts.element))
        with code.loop("number", owned, unroll=1) as number:
            code.add(Set(reached, maximum(reached, Load(starts, number))), Store(starts, number, reached))


def places_where(out: StepBuilder, count: Expr, holds: Callable[[Expr], Expr], element: DType) -> tuple[Buffer, Var]:
    """The places below `count` at which a condition holds, followed by `count`; and how many they are."""
    offsets = out.allocate("offsets", _blocks(count) + 1)
    with _each_block(out, "count_places", count) as (code, number, first, length):
        found = code.declare("found", ZERO)
        with code.loop("e", length) as place:
            code.add(Set(found, found + cast(holds(first + place), INDEX)))
        code.add(Store(offsets, number, found))
    out.scan(offsets, _blocks(count))
    total = out.read("places", offsets, _blocks(count))
    places = out.allocate("places", total + 1, element)
    with _each_block(out, "list_places", count) as (code, number, first, length):
        rank, stop = code.declare("rank", Load(offsets, number)), code.let("stop", Load(offsets, number + 1))
        with code.loop("e", length, unroll=1) as place, code.when(rank < stop):
            code.add(Store(places, rank, cast(first + place, element)))
            code.add(Set(rank, rank + cast(holds(first + place), INDEX)))
        code.add(Store(places, total, cast(count, element), equal(number, 0)))
    return places, total
