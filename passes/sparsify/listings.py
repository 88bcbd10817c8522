"""Entries on a target that sorts by counting: read from a tensor's levels, reordered, and stored as other levels.

A coordinate that comes in runs stays in runs for as long as it can, and a buffer that does not change is shared.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from sparsec.ir.encodings import Encoding, Level, Whole
from sparsec.ir.formats import Compressed, Dense
from sparsec.ir.loop import Iterations, Load, Search, Store, load_index
from sparsec.ir.primitives import Distribute, Runs
from sparsec.ir.scalar import TRUE, ZERO, Expr, any_of, cast, equal, maximum, unequal
from sparsec.ir.steps import Alias, Allocate
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.types import INDEX, DType
from sparsec.passes.sparsify.runs import expand, find_starts, places_where
from sparsec.passes.sparsify.widths import checking_coordinates, define_count
from sparsec.passes.step_builder import StepBuilder

Column = Buffer | Runs


@dataclass(frozen=True)
class Listing:
    """`count` entries, with a column of coordinates for each dimension. The type `place` holds `count`.

    They are sorted by the dimensions in `listed_by`. A dimension's runs are those of it and all before it there.
    """

    columns: tuple[Column, ...]
    values: Buffer | None
    count: Expr
    listed_by: tuple[int, ...] = ()
    place: DType = INDEX


def is_plain(encoding: Encoding) -> bool:
    """Whether it has whole dimensions, of which only the first may be dense and only the last ones a `coo` list."""
    if encoding.is_dense or not encoding.is_permutation:
        return False
    formats = [level.format for level in encoding.levels[: _list_depth(encoding) + 1]]
    is_tree = not any(map(encoding.repeats, range(len(formats) - 1)))
    return is_tree and all(each == Compressed() for each in formats[formats[0] == Dense() :])


def _list_depth(encoding: Encoding) -> int:
    """The first level that has a position for each entry."""
    depth = len(encoding.levels) - 1
    while depth and encoding.repeats(depth - 1):
        depth -= 1
    return depth


def listing_of(out: StepBuilder, tensor: TensorDecl, dimensions: Sequence[int]) -> Listing:
    """The pattern of a plain tensor, whose levels are to be those `dimensions`."""
    encoding, columns, starts = tensor.encoding, dict[int, Column](), None
    for depth in reversed(range(len(encoding.levels))):
        if depth >= _list_depth(encoding):
            columns[dimensions[depth]] = tensor.coordinates(depth)
            continue
        starts = _gathered(out, starts, tensor.positions(depth + 1), tensor.count(depth) + 1)
        labels = tensor.coordinates(depth) if encoding.levels[depth].has_coordinates else None
        columns[dimensions[depth]] = Runs(starts, tensor.count(depth), labels)
    by_dimension = tuple(columns[dimension] for dimension in range(len(columns)))
    return Listing(by_dimension, None, tensor.value_count, tuple(dimensions), encoding.position_type)


def _gathered(out: StepBuilder, source: Buffer | None, places: Buffer, count: Expr) -> Buffer:
    """With no source, the places themselves."""
    if source is None:
        return places
    result = out.allocate("starts", count, source.element)
    with out.for_each("gather", count, unroll=1) as (code, number):
        code.add(Store(result, number, Load(source, Load(places, number))))
    return result


def listed(out: StepBuilder, column: Column, count: Expr, element: DType | None = None) -> Buffer:
    """A buffer with an element for each entry, by default of the column's own type."""
    element = element or column.element
    if isinstance(column, Buffer) and column.element is element:
        return column
    result = out.names.buffer("listed", element)
    if isinstance(column, Runs):
        expand(out, column, count, result)
        return result
    out.add(Allocate(result, count))
    with out.for_each("convert", count) as (code, entry):
        code.add(Store(result, entry, cast(Load(column, entry), element)))
    return result


def sorted_by(
    out: StepBuilder, listing: Listing, dimension: int, extent: Expr, may_run: bool, types: Mapping[int, DType]
) -> Listing:
    """Keeps the order of ties. Only if it `may_run` does it spend memory on the extent. Columns may take `types`."""
    count, columns = listing.count, dict(enumerate(listing.columns))
    if not may_run:
        columns = {each: listed(out, column, count, types.get(each)) for each, column in columns.items()}
    key = listed(out, columns.pop(dimension) if may_run else columns[dimension], count)
    moved = {each: out.names.buffer("sorted", types.get(each, column.element)) for each, column in columns.items()}
    sources, results, values = [*columns.values()], [*moved.values()], None
    if listing.values:
        sources.append(listing.values)
        results.append(values := out.names.buffer("values", listing.values.element))
    starts = out.names.buffer("starts", listing.place) if may_run else None
    out.add(Distribute(tuple(results), starts, tuple(sources), key, extent, count, listing.place, out.label))
    ordered: dict[int, Column] = {**moved, dimension: Runs(starts, extent) if starts else moved[dimension]}
    listed_by = dimension, *(each for each in listing.listed_by if each != dimension)
    return Listing(tuple(ordered[each] for each in sorted(ordered)), values, count, listed_by, listing.place)


def unsettled(levels: Sequence[Level], listed_by: Sequence[int]) -> int:
    """How many of the first levels to sort by. The sort is stable, so a transposition needs only one."""
    for count in range(len(levels)):
        left = [Whole(dimension) for dimension in listed_by]
        left = [axis for axis in left if all(level.axis != axis for level in levels[:count])]
        if [level.axis for level in levels[count:]] == left[: len(levels) - count]:
            return count
    return len(levels)


def store_pattern(
    out: StepBuilder, listing: Listing, target: TensorDecl, dense_extents: Collection[Expr] = ()
) -> Buffer | None:
    """Give a plain tensor the entries, which are all different, and return their values in its order.

    Memory in proportion to `dense_extents` is spent anyway.
    """
    encoding = target.encoding
    _check_coordinates(out, listing, target)
    stored = [(depth, level) for depth, level in enumerate(encoding.levels) if level.has_coordinates]
    types = {level.axis.dimension: encoding.coordinate_type(depth) for depth, level in stored}
    if listing.place.bits > encoding.position_width:
        define_count(out, target, _list_depth(encoding), listing.count)
        listing = replace(listing, place=encoding.position_type)
    for level in reversed(encoding.levels[: unsettled(encoding.levels, listing.listed_by)]):
        extent = level.extent(target.shape)
        may_run = not level.has_coordinates or extent in dense_extents
        listing = sorted_by(out, listing, level.axis.dimension, extent, may_run, types)
    _store_levels(out, listing, target)
    return listing.values


def _check_coordinates(out: StepBuilder, listing: Listing, target: TensorDecl) -> None:
    encoding = target.encoding
    for depth, level in enumerate(encoding.levels):
        column = listing.columns[level.axis.dimension]
        stored = column.labels if isinstance(column, Runs) else column
        fits = stored and stored.owner and stored.element.bits <= encoding.coordinate_width
        if fits or not level.has_coordinates:
            continue
        count = column.count if isinstance(column, Runs) else listing.count
        with (
            checking_coordinates(out, target, [depth]) as note,
            out.for_each("check_coordinates", count, Iterations.REDUCTION, unroll=1) as (code, number),
            code.when(column.has_entries(number) if isinstance(column, Runs) else TRUE),
        ):
            code.add(note(depth, column.coordinate(number) if isinstance(column, Runs) else load_index(column, number)))


def _store_levels(out: StepBuilder, listing: Listing, target: TensorDecl) -> None:
    """From the root down. `above` has the first entry under each position of the level above, and then the count."""
    encoding, count, above = target.encoding, listing.count, None
    columns = [listing.columns[level.axis.dimension] for level in encoding.levels]
    for depth, (level, column) in enumerate(zip(encoding.levels, columns, strict=True)):
        if depth >= (list_depth := _list_depth(encoding)):
            if depth == list_depth:
                _store_positions(out, target, depth, above, None, count)
            out.add(Alias(target.coordinates(depth), listed(out, column, count, encoding.coordinate_type(depth))))
        elif level.has_coordinates:
            firsts, nodes = _store_nodes(out, listing, columns[: depth + 1], target.coordinates(depth))
            _store_positions(out, target, depth, above, firsts, nodes)
            above = firsts
        else:
            above = _all_starts(out, listing, column, target.count(0))


def _all_starts(out: StepBuilder, listing: Listing, column: Column, extent: Expr) -> Buffer:
    """Where each coordinate's entries start, if it has any or not."""
    starts = out.names.buffer("starts", listing.place)
    if isinstance(column, Buffer):
        find_starts(out, column, listing.count, extent, starts)
        return starts
    if column.labels is None:
        return column.starts
    runs = out.names.buffer("runs", column.starts.element)
    find_starts(out, column.labels, column.count, extent, runs)
    return _gathered(out, column.starts, runs, extent + 1)


def _store_nodes(out: StepBuilder, listing: Listing, path: Sequence[Column], result: Buffer) -> tuple[Buffer, Expr]:
    """Store the last column's coordinate once for each run of all. Returns where those start, and their number."""
    if isinstance(column := path[-1], Runs):
        places, nodes = places_where(out, column.count, column.has_entries, INDEX)
        firsts, coordinate = _gathered(out, column.starts, places, nodes + 1), column.coordinate
    else:
        lists = [listed(out, each, listing.count) for each in path]

        def starts_run(entry: Expr) -> Expr:
            before = maximum(entry - 1, 0)
            return equal(entry, 0) | any_of(unequal(Load(each, entry), Load(each, before)) for each in lists)

        def coordinate(number: Expr) -> Expr:
            return Load(lists[-1], number)

        firsts, nodes = places_where(out, listing.count, starts_run, listing.place)
        places = firsts
    out.add(Allocate(result, nodes))
    with out.for_each("store_coordinates", nodes, unroll=1) as (code, node):
        code.add(Store(result, node, cast(coordinate(load_index(places, node)), result.element)))
    return firsts, nodes


def _store_positions(
    out: StepBuilder, target: TensorDecl, depth: int, above: Buffer | None, firsts: Buffer | None, nodes: Expr
) -> None:
    """Without `firsts`, the level's nodes are the entries."""
    positions, length = target.positions(depth), target.positions_length(depth)
    define_count(out, target, depth, nodes)
    if above and not firsts:
        out.add(Alias(positions, listed(out, above, length, positions.element)))
        return
    out.add(Allocate(positions, length))
    with out.for_each("store_positions", length, unroll=1) as (code, parent):
        first = Search(firsts, ZERO, nodes, load_index(above, parent)) if above and firsts else parent * nodes
        code.add(Store(positions, parent, cast(first, positions.element)))
