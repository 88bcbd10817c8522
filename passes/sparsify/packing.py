"""Storing a list of entries in any encoding, on the device.

Once the entries are sorted and unique, the levels are built from the root down. Each takes the function from an entry
to its position in the level above, which never decreases, and gives the same function for itself.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sparsec.ir.formats import Compressed, Dense, Segmented, Singleton, Sliced, Structured
from sparsec.ir.loop import Iterations, Load, Set, Store, Update
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import ZERO, Expr, Var, cast, equal, lift, minimum
from sparsec.ir.steps import Alias, Allocate, Check, Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.types import INDEX
from sparsec.passes.builder import Builder, Names
from sparsec.passes.sparsify.entry_lists import Entries, compress_entries, ranks_where, sort_entries
from sparsec.passes.sparsify.listings import Listing, is_plain, listed, store_pattern
from sparsec.passes.sparsify.widths import checking_coordinates, define_count
from sparsec.passes.step_builder import StepBuilder

__all__ = ["Entries", "pack"]

Mapper = Callable[[Expr], Expr]


def pack(
    entries: Entries, target: TensorDecl, *, combine: Monoid | None, is_sorted: bool, label: str, names: Names
) -> Steps:
    """Steps that allocate and fill the target's buffers, and define its stored counts.

    `combine` joins duplicates, in their order; None promises that there are none. `is_sorted` promises the order of
    the target's levels. The entries' buffers are only read, and none of them may have the name of one of the target's.
    """
    out, encoding = StepBuilder(names, label), target.encoding
    has_fixed_slots = any(encoding.pads(depth) for depth in range(len(encoding.levels)))
    # Where a parent has a fixed number of slots, a zero must not take one.
    drop_zeros = entries.values is not None and (has_fixed_slots or not target.stores_values)
    is_listed = names.target.costs.sorts_by_counting and is_plain(encoding)
    if not is_sorted and (combine or drop_zeros or not is_listed):
        entries = sort_entries(out, entries, target, has_duplicates=combine is not None)
        is_sorted = True
    if combine or drop_zeros:
        entries = compress_entries(out, entries, target, combine, drop_zeros)
    if is_listed:
        _store_listed(out, entries, target, is_sorted)
    else:
        _Packer(out, entries, target).run()
    return out.steps


def _store_listed(out: StepBuilder, entries: Entries, target: TensorDecl, is_sorted: bool) -> None:
    in_order = tuple(level.axis.dimension for level in target.encoding.levels)
    listing = Listing(entries.coordinates, entries.values, entries.count, in_order if is_sorted else entries.listed_by)
    if values := store_pattern(out, listing, target):
        out.add(Alias(target.values, listed(out, values, entries.count, target.dtype)))
    elif target.stores_values:
        out.add(Allocate(target.values, entries.count))
        with out.for_each("store_values", entries.count) as (code, entry):
            code.add(Store(target.values, entry, lift(1, target.dtype)))


@dataclass(frozen=True)
class _Nodes:
    """The runs of entries that share a position of one level, numbered in order."""

    count: Expr
    of_entry: Mapper
    first_entry: Mapper


@dataclass(frozen=True)
class _Packer:
    out: StepBuilder
    entries: Entries
    target: TensorDecl

    def run(self) -> None:
        self._check_coordinates()
        position: Mapper = lambda entry: ZERO  # noqa: E731
        nodes = None
        for depth, level in enumerate(self.target.encoding.levels):
            if isinstance(level.format, Dense):
                position = self._dense(depth, position)
            elif nodes and self.target.encoding.repeats(depth - 1):
                self._store_coordinates(depth, nodes, position)
            else:
                nodes = self._nodes(depth)
                position = self._stored_level(depth, nodes, position)
        if self.target.stores_values:
            self._store_values(position)

    def _coordinate(self, depth: int, entry: Expr) -> Expr:
        return self.target.encoding.levels[depth].coordinate(self.entries.point(entry))

    def _check_coordinates(self) -> None:
        depths = [depth for depth, level in enumerate(self.target.encoding.levels) if level.has_coordinates]
        with (
            checking_coordinates(self.out, self.target, depths) as note,
            self.out.for_each("check_coordinates", self.entries.count, Iterations.REDUCTION) as (code, entry),
        ):
            code.add(*(note(depth, self._coordinate(depth, entry)) for depth in depths))

    def _nodes(self, depth: int) -> _Nodes:
        encoding, entries = self.target.encoding, self.entries
        while encoding.repeats(depth):
            depth += 1
        if depth == len(encoding.levels) - 1:
            return _Nodes(entries.count, lambda entry: entry, lambda node: node)
        levels = encoding.levels[: depth + 1]
        ranks, count = ranks_where(self.out, entries.count, lambda _, entry: entries.starts_run(entry, levels))
        firsts = self.out.allocate("firsts", count)
        with self.out.for_each("list_runs", entries.count) as (code, entry):
            rank = code.let("rank", Load(ranks, entry))
            with code.when(rank < Load(ranks, entry + 1)):
                code.add(Store(firsts, rank, entry))
        return _Nodes(count, lambda entry: Load(ranks, entry + 1) - 1, lambda node: Load(firsts, node))

    def _dense(self, depth: int, parent: Mapper) -> Mapper:
        extent = self.target.encoding.levels[depth].extent(self.target.shape)
        return lambda entry: parent(entry) * extent + self._coordinate(depth, entry)

    def _stored_level(self, depth: int, nodes: _Nodes, parent: Mapper) -> Mapper:
        match self.target.encoding.levels[depth].format:
            case Segmented() as stored:
                return self._segmented(depth, nodes, parent, stored)
            case Sliced():
                return self._sliced(depth, nodes, parent)
            case Structured(kept):
                return self._fixed(depth, nodes, parent, kept)
            case _:
                return self._fixed(depth, nodes, parent, 1)

    def _starts(self, depth: int, nodes: _Nodes, parent: Mapper, starts: Buffer | None = None) -> Buffer:
        """For each parent, and one more, the first node under it or under a later one.

        Each parent searches for itself, so that no thread has to fill a long run of empty ones.
        """
        length = self.target.count(depth - 1) + 1
        starts = starts or self.out.names.buffer("starts", INDEX)
        self.out.add(Allocate(starts, length))
        with self.out.for_each("find_starts", length) as (code, wanted):
            low, high = code.declare("low", ZERO), code.declare("high", nodes.count)
            code.bisect(low, high, lambda node: parent(nodes.first_entry(node)) < wanted)
            code.add(Store(starts, wanted, cast(low, starts.element)))
        return starts

    def _segmented(self, depth: int, nodes: _Nodes, parent: Mapper, stored: Segmented) -> Mapper:
        define_count(self.out, self.target, depth, nodes.count)
        if stored == Compressed():  # Its positions are the starts themselves.
            self._starts(depth, nodes, parent, self.target.positions(depth))
        else:
            starts = self._starts(depth, nodes, parent)
            self._store_positions(depth, lambda place: stored.position(place, lambda at: Load(starts, at)))
        self._store_coordinates(depth, nodes, nodes.of_entry)
        return nodes.of_entry

    def _sliced(self, depth: int, nodes: _Nodes, parent: Mapper) -> Mapper:
        out, target = self.out, self.target
        starts, height = self._starts(depth, nodes, parent), target.slice_height(depth)
        slices = target.positions_length(depth) - 1
        offsets = out.allocate("offsets", slices + 1, zeroed=True)
        with out.for_each("size_slices", target.count(depth - 1), Iterations.REDUCTION) as (code, row):
            length = Load(starts, row + 1) - Load(starts, row)
            code.add(Update(offsets, row // height, Monoid.MAX, length * height, atomic=True))
        out.scan(offsets, slices)
        define_count(out, target, depth, out.read("slots", offsets, slices))
        self._store_positions(depth, lambda place: Load(offsets, place))

        def position(entry: Expr) -> Expr:
            row = parent(entry)
            return Load(offsets, row // height) + row % height + (nodes.of_entry(entry) - Load(starts, row)) * height

        self._store_coordinates(depth, nodes, position, padding=target.encoding.padding_coordinate(depth))
        return position

    def _fixed(self, depth: int, nodes: _Nodes, parent: Mapper, kept: int) -> Mapper:
        """A level with `kept` slots for each parent, which the lowest unused coordinates fill up."""
        self._check_slots(depth, nodes, parent, kept)
        starts, coordinates = self._starts(depth, nodes, parent), self.target.coordinates(depth)
        self.out.add(Allocate(coordinates, self.target.count(depth)))
        with self.out.for_each("fill_slots", self.target.count(depth - 1)) as (code, group):
            self._fill_slots(code, depth, nodes, starts, group, kept)

        def position(entry: Expr) -> Expr:
            group = parent(entry)
            rank = nodes.of_entry(entry) - Load(starts, group)
            spare = kept - (Load(starts, group + 1) - Load(starts, group))
            return group * kept + rank + minimum(spare, self._coordinate(depth, entry) - rank)

        return parent if kept == 1 else position

    def _fill_slots(self, code: Builder, depth: int, nodes: _Nodes, starts: Buffer, group: Expr, kept: int) -> None:
        coordinates = self.target.coordinates(depth)
        node, stop = code.declare("node", Load(starts, group)), code.let("stop", Load(starts, group + 1))
        chosen = code.declare("chosen", -1)
        with code.loop("slot", kept) as slot:
            code.add(Set(chosen, chosen + 1))
            with code.when(node < stop):
                own = code.let("own", self._coordinate(depth, nodes.first_entry(node)))
                with code.when(equal(own, chosen) | equal(stop - node, kept - slot)):
                    code.add(Set(chosen, own), Set(node, node + 1))
            code.add(Store(coordinates, group * kept + slot, cast(chosen, coordinates.element)))

    def _check_slots(self, depth: int, nodes: _Nodes, parent: Mapper, kept: int) -> None:
        """Fail at the first parent with too many nodes."""
        out, entries = self.out, self.entries
        from_end = out.allocate("crowded", 1, zeroed=True)
        followed = nodes.count - minimum(nodes.count, kept)
        with out.for_each("check_slots", followed, Iterations.REDUCTION) as (code, node):
            entry = code.let("entry", nodes.first_entry(node))
            with code.when(equal(parent(entry), parent(nodes.first_entry(node + kept)))):
                code.add(Update(from_end, ZERO, Monoid.MAX, entries.count - entry, atomic=True))
        found = out.read("crowded", from_end, 0)
        with out.when(found > 0):
            point = [out.read("at", buffer, entries.count - found) for buffer in entries.coordinates]
            out.add(Check(equal(found, 0), *_describe_crowding(self.target, depth, point)))

    def _store_positions(self, depth: int, value: Mapper) -> None:
        positions, length = self.target.positions(depth), self.target.positions_length(depth)
        self.out.add(Allocate(positions, length))
        with self.out.for_each("store_positions", length) as (code, place):
            code.add(Store(positions, place, cast(value(place), positions.element)))

    def _store_coordinates(self, depth: int, nodes: _Nodes, position: Mapper, padding: int | None = None) -> None:
        coordinates = self.target.coordinates(depth)
        self.out.add(Allocate(coordinates, self.target.count(depth)))
        if padding is not None:
            with self.out.for_each("pad_coordinates", self.target.count(depth)) as (code, place):
                code.add(Store(coordinates, place, lift(padding, coordinates.element)))
        with self.out.for_each("store_coordinates", nodes.count) as (code, node):
            entry = code.let("entry", nodes.first_entry(node))
            code.add(Store(coordinates, position(entry), cast(self._coordinate(depth, entry), coordinates.element)))

    def _store_values(self, position: Mapper) -> None:
        target, encoding = self.target, self.target.encoding
        has_gaps = encoding.is_dense or encoding.is_padded or encoding.is_sliced
        self.out.add(Allocate(target.values, target.value_count, zeroed=has_gaps))
        with self.out.for_each("store_values", self.entries.count) as (code, entry):
            code.add(Store(target.values, position(entry), cast(self.entries.value(entry), target.dtype)))


def _describe_crowding(target: TensorDecl, depth: int, point: list[Var]) -> tuple[str, tuple[Expr, ...]]:
    """A message, with its values, about the parent of `point`, which has more entries than slots."""
    level = target.encoding.levels[depth]
    if isinstance(level.format, Singleton):
        marks = ", ".join("{}" for _ in point)
        message = f"{target.name} does not fit its singleton level: ({marks}) shares a parent with another entry"
        return message, tuple(point)
    assert isinstance(level.format, Structured)
    kept, group, along = level.format.kept, level.format.group, level.axis.dimension
    row = point[:along] + point[along + 1 :]
    place = "row " + ", ".join("{}" for _ in row) + ", " if row else ""
    message = f"{target.name} is not {kept}:{group} sparse: {place}group {{}} has more than {kept} nonzeros"
    return message, (*row, point[along] // group)
