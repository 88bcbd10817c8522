"""Applies the epilogue to a thread's share of the accumulator, and stores it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd

from sparsec.ir.loop import Bitcast, Extract, If, Load, Offset, Scratch, Shuffle, ShuffleMode, Store
from sparsec.ir.node import Node, find, substitute
from sparsec.ir.scalar import Expr, Var, all_of, cast, constant, equal, select, unequal
from sparsec.ir.storage import Space
from sparsec.ir.tiles import Coordinate, Element, StoreTile, Window
from sparsec.ir.types import INDEX, DType, Kind, Vector
from sparsec.passes.builder import Builder
from sparsec.passes.tiles.lowering.cursors import Place, Spread, WindowCursor, counted, packed, small
from sparsec.passes.tiles.preparation import COPY_BYTES

ALL_LANES = constant(-1, DType.U32)
COLUMN = Coordinate(1)


@dataclass(frozen=True)
class Share:
    """`quad_lane` is the thread's lane, if each four lanes hold eight neighbouring columns, two apiece."""

    rows: Spread
    columns: Spread
    sums: list[list[Var]]
    quad_lane: Expr | None


def coordinates(target: Window, place: Place) -> dict[Node, Expr]:
    return {Coordinate(side): target.origin[target.axes[side]] + cast(place[side], INDEX) for side in (0, 1)}


def store_element(b: Builder, store: StoreTile, place: Place, element: Expr) -> None:
    """For a place that is within the array."""
    value = substitute(store.value, {**coordinates(store.target, place), Element(store.source.element): element})
    b.add(Store(store.target.buffer, WindowCursor(b, store.target, place).index((0, 0)), value))


def store_share(b: Builder, store: StoreTile, share: Share) -> None:
    """Whole tiles go from registers in wide stores without masks. The others take a short loop with masks."""
    whole = _WholeTile(b, store, share)
    with b.nested() as wide:
        whole.store()
    with b.nested() as ragged:
        _store_ragged(b, store, share)
    b.add(If(whole.is_possible(), tuple(wide), tuple(ragged)))


def _store_ragged(b: Builder, store: StoreTile, share: Share) -> None:
    held, width = b.names.buffer("held", store.source.element, Space.PRIVATE), len(share.columns)
    sums = [each for row in share.sums for each in row]
    lanes = gcd(len(sums), COPY_BYTES // held.element.bytes)
    b.add(Scratch(held, len(sums)))
    for first in range(0, len(sums), lanes):
        b.add(Store(held, small(first), packed(sums[first : first + lanes]), aligned=True))
    with b.loop("row", counted(len(share.rows)), unroll=1) as row:
        down = b.let("down", share.rows.at(row))
        with b.when(down < small(store.target.inside(0))), b.loop("column", counted(width), unroll=1) as column:
            across = b.let("across", share.columns.at(column))
            with b.when(across < small(store.target.inside(1))):
                store_element(b, store, (down, across), Load(held, row * width + column))


class _WholeTile:
    def __init__(self, b: Builder, store: StoreTile, share: Share) -> None:
        self.b, self.tile, self.share, self.target = b, store, share, store.target
        along_columns = self.target.is_contiguous and self.target.minor == 1
        self.run = share.columns.run if along_columns else 1
        halves = self.target.element.bits == 16 and self.run == 2 and len(share.columns) % 8 == 0
        self.exchanges = halves and share.quad_lane is not None
        self.wide_loads = [load for load in dict.fromkeys(find(store.value, Load)) if self._runs_along_columns(load)]

    def _runs_along_columns(self, load: Load) -> bool:
        if self.run == 1 or not isinstance(load.index, Offset) or load.buffer.element.kind is Kind.COMPLEX:
            return False
        *outer, last = load.index.coordinates or (None,)
        return last == COLUMN and COLUMN not in find(load.index.coordinates[: len(outer)], Coordinate)

    def is_possible(self) -> Expr:
        conditions = [equal(self.target.inside(side), self.target.shape[side]) for side in (0, 1)]
        conditions.append(equal(self.target.extents[-1] % (8 if self.exchanges else self.run), 0))
        lengths = {load.index.extents[-1]: None for load in self.wide_loads if isinstance(load.index, Offset)}
        return all_of([*conditions, *(equal(length % self.run, 0) for length in lengths)])

    def store(self) -> None:
        rows, columns = self.share.rows, self.share.columns
        first = {
            side: self.b.let("at", at) for side, at in coordinates(self.target, (rows.first, columns.first)).items()
        }
        across = columns.first
        group = 8 if self.exchanges else self.run
        if self.exchanges and self.share.quad_lane is not None:
            quad = self.share.quad_lane % 4
            across = across - quad * 2 + Spread(small(0), columns.digits[1:]).at(quad)
        cursor, offsets = WindowCursor(self.b, self.target, (rows.first, across)), columns.offsets
        for start in range(0, len(columns), group):
            for down, sums in zip(rows.offsets, self.share.sums, strict=True):
                runs = [
                    self._values(first, (down, offsets[each]), sums[each : each + self.run])
                    for each in range(start, start + group, self.run)
                ]
                value = self._exchanged(runs) if self.exchanges else runs[0]
                self.b.add(Store(self.target.buffer, cursor.index((down, offsets[start])), value, aligned=True))

    def _values(self, first: dict[Node, Expr], by: tuple[int, int], sums: Sequence[Expr]) -> Expr:
        """The epilogue of neighbouring columns."""
        at = {Coordinate(side): first[Coordinate(side)] + by[side] for side in (0, 1)}
        vectors = {
            load: self.b.let("run", replace(substitute(load, at), lanes=self.run, aligned=True))
            for load in self.wide_loads
        }
        values = []
        for lane, element in enumerate(sums):
            known: dict[Node, Expr] = {load: Extract(vector, lane) for load, vector in vectors.items()}
            known |= {**at, COLUMN: at[COLUMN] + lane, Element(self.tile.source.element): element}
            values.append(substitute(self.tile.value, known))
        return packed(values)

    def _exchanged(self, pairs: list[Expr]) -> Expr:
        """Transpose four pairs among four lanes, which leaves each with eight neighbouring columns."""
        assert self.share.quad_lane is not None
        words = [self.b.let("pair", Bitcast(pair, DType.U32)) for pair in pairs]
        for bit in (1, 2):
            is_upper = unequal(self.share.quad_lane & bit, 0)
            for low in (0, 3 - bit):
                high, got = low + bit, self.b.names.var("got", DType.U32)
                self.b.add(
                    Shuffle(got, ShuffleMode.XOR, select(is_upper, words[low], words[high]), small(bit), ALL_LANES)
                )
                words[low] = self.b.let("pair", select(is_upper, got, words[low]))
                words[high] = self.b.let("pair", select(is_upper, words[high], got))
        return Bitcast(packed(words), Vector(self.target.element, 8))
