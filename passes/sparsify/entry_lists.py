"""Lists of entries on the device, and how to make one sorted and unique."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sparsec.ir.encodings import Diagonal, Level, Whole
from sparsec.ir.formats import Dense
from sparsec.ir.loop import Load, Set, Store, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.primitives import Sort
from sparsec.ir.scalar import TRUE, Expr, all_of, cast, equal, maximum, minimum
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.schedule.wide_totals import total_type
from sparsec.passes.sparsify.listings import Listing, listed, sorted_by, unsettled
from sparsec.passes.step_builder import StepBuilder


@dataclass(frozen=True)
class Entries:
    """`count` entries, with coordinates by dimension, of any integer type. Without `values`, all are true.

    They are known to be sorted by the dimensions in `listed_by`, the first of which matters most.
    """

    coordinates: tuple[Buffer, ...]
    values: Buffer | None
    count: Expr
    listed_by: tuple[int, ...] = ()

    def point(self, entry: Expr) -> list[Expr]:
        return [load_index(buffer, entry) for buffer in self.coordinates]

    def value(self, entry: Expr) -> Expr:
        return TRUE if self.values is None else Load(self.values, entry)

    def agree(self, first: Expr, second: Expr, levels: Sequence[Level]) -> Expr:
        """Whether two entries have the same coordinates on those levels."""
        one, other = self.point(first), self.point(second)
        return all_of(equal(level.coordinate(one), level.coordinate(other)) for level in levels)

    def starts_run(self, entry: Expr, levels: Sequence[Level]) -> Expr:
        """Whether an entry differs on those levels from the one before."""
        return equal(entry, 0) | ~self.agree(entry, maximum(entry - 1, 0), levels)


def ranks_where(out: StepBuilder, count: Expr, holds: Callable[[Builder, Expr], Expr]) -> tuple[Buffer, Expr]:
    """For each place up to and including `count`, at how many before it a condition holds; and at how many in all."""
    ranks = out.allocate("ranks", count + 1)
    with out.for_each("mark", count) as (code, place):
        code.add(Store(ranks, place, cast(holds(code, place), INDEX)))
    out.scan(ranks, count)
    return ranks, out.read("marked", ranks, count)


def sort_entries(out: StepBuilder, entries: Entries, target: TensorDecl, has_duplicates: bool) -> Entries:
    """Sort by the target's levels. Dense levels at the end take entries in any order, unless duplicates must meet."""
    levels = list(target.encoding.levels)
    while levels and not has_duplicates and isinstance(levels[-1].format, Dense):
        levels.pop()
    levels = levels[: unsettled(levels, entries.listed_by)]
    if not levels:
        return entries
    keys, extents = _sort_keys(out, entries, levels, target.shape), [level.extent(target.shape) for level in levels]
    if out.target.costs.sorts_by_counting:
        return _sorted_by_counting(out, entries, keys, extents)
    order = out.names.buffer("order", INDEX)
    out.add(Sort(order, keys, tuple(extents), entries.count, out.label))
    ordered = _allocate_like(out, entries, entries.count, entries.values.element if entries.values else None)
    with out.for_each("permute", entries.count) as (code, entry):
        source = code.let("source", Load(order, entry))
        _copy_entry(code, entries, source, ordered, entry, entries.value(source))
    return ordered


def _sorted_by_counting(out: StepBuilder, entries: Entries, keys: Sequence[Buffer], extents: Sequence[Expr]) -> Entries:
    """A key that is no coordinate moves along as one more."""
    columns = (*entries.coordinates, *(key for key in keys if key not in entries.coordinates))
    listing = Listing(columns, entries.values, entries.count)
    for key, extent in reversed(list(zip(keys, extents, strict=True))):
        listing = sorted_by(out, listing, columns.index(key), extent, may_run=False, types={})
    moved = (listed(out, column, entries.count) for column in listing.columns[: len(entries.coordinates)])
    return Entries(tuple(moved), listing.values, entries.count)


def _sort_keys(out: StepBuilder, entries: Entries, levels: list[Level], shape: Sequence[Expr]) -> tuple[Buffer, ...]:
    computed = {level: out.allocate("key", entries.count) for level in levels if not isinstance(level.axis, Whole)}
    if computed:
        with out.for_each("keys", entries.count) as (code, entry):
            for level, key in computed.items():
                shift = shape[level.axis.base] - 1 if isinstance(level.axis, Diagonal) else 0
                code.add(Store(key, entry, level.coordinate(entries.point(entry)) + shift))
    return tuple(computed.get(level) or entries.coordinates[level.axis.dimension] for level in levels)


def compress_entries(
    out: StepBuilder, entries: Entries, target: TensorDecl, combine: Monoid | None, drop_zeros: bool
) -> Entries:
    """Combine neighbouring duplicates, in order, into values of the target's type, and leave out zeros if asked."""
    levels = target.encoding.levels

    def value(code: Builder, entry: Expr) -> Expr:
        if combine is None or entries.values is None:
            return cast(entries.value(entry), target.dtype)
        wide = total_type(combine, entries.values.element)
        total, other = code.declare("total", cast(entries.value(entry), wide)), code.declare("other", entry + 1)
        with code.while_((other < entries.count) & entries.agree(entry, minimum(other, entries.count - 1), levels)):
            code.add(Set(total, combine.combine(total, cast(entries.value(other), wide))), Set(other, other + 1))
        return cast(total, target.dtype)

    def is_kept(code: Builder, entry: Expr) -> Expr:
        kept = code.declare("kept", entries.starts_run(entry, levels) if combine else TRUE)
        if drop_zeros:
            with code.when(kept):
                code.add(Set(kept, cast(value(code, entry), DType.BOOL)))
        return kept

    ranks, count = ranks_where(out, entries.count, is_kept)
    kept = _allocate_like(out, entries, count, target.dtype if entries.values and target.stores_values else None)
    with out.for_each("compress", entries.count) as (code, entry):
        rank = code.let("rank", Load(ranks, entry))
        with code.when(rank < Load(ranks, entry + 1)):
            _copy_entry(code, entries, entry, kept, rank, value(code, entry) if kept.values else TRUE)
    return kept


def _allocate_like(out: StepBuilder, entries: Entries, count: Expr, dtype: DType | None) -> Entries:
    coordinates = tuple(out.allocate("coordinates", count, buffer.element) for buffer in entries.coordinates)
    return Entries(coordinates, dtype and out.allocate("values", count, dtype), count)


def _copy_entry(code: Builder, source: Entries, entry: Expr, destination: Entries, place: Expr, value: Expr) -> None:
    for old, new in zip(source.coordinates, destination.coordinates, strict=True):
        code.add(Store(new, place, Load(old, entry)))
    if destination.values:
        code.add(Store(destination.values, place, value))
