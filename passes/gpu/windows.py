"""Balancing by nonzeros where an entry is little work: each block takes a window of consecutive entries.

Its threads load the window in step and leave each entry's value in shared memory. Then a thread reduces each short row
that starts in the window, and a warp each long one. If all rows are short, the windows overlap, so that every row lies
whole in one. Otherwise a row that leaves its window is finished by a second kernel, from the parts that each window
wrote. No atomics are needed, so any monoid and any epilogue will do, and every run gives the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparsec.ir.loop import (
    BLOCK,
    THREAD,
    Accumulate,
    Accumulator,
    Ballot,
    Barrier,
    Body,
    For,
    Grid,
    If,
    Iterations,
    Kernel,
    Let,
    Load,
    Range,
    Reduce,
    Scratch,
    Search,
    Segment,
    Set,
    ShuffleMode,
    Store,
    load_index,
)
from sparsec.ir.node import Node, find, rewrite
from sparsec.ir.scalar import (
    TRUE,
    ZERO,
    Const,
    Expr,
    Unary,
    UnaryOp,
    cast,
    ceil_div,
    equal,
    maximum,
    minimum,
    select,
    unequal,
)
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.types import INDEX, DType
from sparsec.ir.variables import free_variables
from sparsec.passes.builder import Builder
from sparsec.passes.gpu.collectives import WHOLE_WARP, across_warp, shuffled
from sparsec.passes.gpu.rows import RowWalk
from sparsec.passes.gpu.teams import WARP, Teams
from sparsec.passes.loop.cleanup import without_dead_code
from sparsec.passes.loop.nests import strictest
from sparsec.passes.loop.predication import is_harmless, predicated
from sparsec.passes.step_builder import StepBuilder

ENTRIES_A_THREAD = 4
_MOST_OVERLAP = 16
"""Windows overlap by at most this fraction."""
_ROUNDS_OF_ROWS = 8
_GROUPS_A_CUT_ROW = 8
_LOCAL = DType.I32


@dataclass(frozen=True)
class Windows:
    """`count` windows, `stride` entries apart. For each, and for the end, `table` has the first row that starts there
    or later, and the first entry that the window owns."""

    segment: Segment
    table: Buffer
    count: Expr
    stride: Expr
    cuts_rows: Expr

    @staticmethod
    def prepare(steps: StepBuilder, segment: Segment, width: int, longest: Expr | None, threads: int) -> Windows:
        cuts_rows = TRUE if longest is None else longest > width // _MOST_OVERLAP
        stride = (
            Const(width)
            if longest is None
            else steps.define("stride", select(cuts_rows, width, width - ceil_div(longest, WARP) * WARP))
        )
        count = steps.define("windows", maximum(ceil_div(segment.total, stride), 1))
        table = steps.allocate("windows", 2 * (count + 1))
        with (
            steps.kernel("find_windows", schedule=Teams(threads)) as code,
            code.loop("w", count + 1, Iterations.PARALLEL) as window,
        ):
            found = Search(segment.positions, ZERO, segment.parents, window * stride)
            row = code.let("row", select(window < count, found, segment.parents))
            code.add(Store(table, 2 * window, row))
            code.add(
                Store(
                    table,
                    2 * window + 1,
                    select(cuts_rows, minimum(window * stride, segment.total), load_index(segment.positions, row)),
                )
            )
        return Windows(segment, table, count, stride, cuts_rows)

    def first_row(self, window: Expr) -> Expr:
        return Load(self.table, 2 * window)

    def first_entry(self, window: Expr) -> Expr:
        return Load(self.table, 2 * window + 1)

    def row_of(self, window: Expr, entry: Expr) -> Expr:
        return Search(self.segment.positions, self.first_row(window), self.first_row(window + 1), entry + 1) - 1


def reduce_in_windows(steps: StepBuilder, lets: Body, walk: RowWalk, windows: Windows, threads: int) -> None:
    # A row's part in the window where it starts is that window's tail, and its parts in later ones are their heads.
    parts = [steps.allocate("parts", 2 * windows.count, each.var.type.element) for each in walk.accumulators]
    code = Builder(steps.names)
    code.add(*lets)
    blocks = _Block(code, walk, windows, threads, parts).write()
    steps.add(
        Kernel(steps.names.fresh("windows"), steps.label, without_dead_code(code.body), grid=Grid(blocks, threads))
    )
    with steps.when(windows.cuts_rows), steps.kernel("cut_rows", schedule=Teams(threads, _GROUPS_A_CUT_ROW)) as code:
        code.add(*lets)
        with code.loop("w", windows.count - 1, Iterations.PARALLEL) as window:
            _finish_cut_row(code, walk, windows, window, threads * ENTRIES_A_THREAD, parts)


def _finish_cut_row(
    code: Builder, walk: RowWalk, windows: Windows, window: Expr, width: int, parts: Sequence[Buffer]
) -> None:
    code.add(Let(walk.rows.var, windows.first_row(window + 1) - 1))
    last = code.let("last", ceil_div(load_index(walk.segment.positions, walk.rows.var + 1), width))
    with code.when((walk.rows.var >= windows.first_row(window)) & (last > window + 1)):
        code.add(*walk.before)
        with code.reduce(*walk.accumulators), code.loop("w", Range(window, last), Iterations.REDUCTION) as other:
            slot = 2 * other + cast(equal(other, window), INDEX)
            code.add(*(Accumulate(each, Load(part, slot)) for each, part in zip(walk.accumulators, parts, strict=True)))
        code.add(*walk.after)


@dataclass(frozen=True)
class _Block:
    code: Builder
    walk: RowWalk
    windows: Windows
    threads: int
    parts: Sequence[Buffer]

    @property
    def width(self) -> int:
        return self.threads * ENTRIES_A_THREAD

    def write(self) -> Expr:
        """Write the kernel's body, and return how many blocks it needs.

        Any number of empty rows may start in one window. So its block stops after a few thousand, and the grid has a
        spare block for each stretch of that many rows, which takes it over if no other has.
        """
        code, windows, segment = self.code, self.windows, self.walk.segment
        stretch = self.threads * _ROUNDS_OF_ROWS

        def limit(window: Expr) -> Expr:
            return (windows.first_row(window) // stretch + 2) * stretch

        is_spare, spare_row = BLOCK >= windows.count, (BLOCK - windows.count) * stretch
        window, has_work = code.declare("window", BLOCK), code.declare("has_work", TRUE)
        with code.when(is_spare):
            code.add(
                Set(window, minimum(load_index(segment.positions, spare_row) // windows.stride, windows.count - 1))
            )
            code.add(Set(has_work, spare_row >= limit(window)))
        with code.when(has_work):
            first = code.let("first", windows.first_row(window))
            begin = select(is_spare, spare_row, maximum(first - cast(windows.cuts_rows, INDEX), 0))
            end = minimum(windows.first_row(window + 1), select(is_spare, spare_row + stretch, limit(window)))
            self._window(window, first, Range(code.let("begin", begin), code.let("end", end), Const(self.threads)))
        return windows.count + ceil_div(segment.parents, stretch)

    def _window(self, window: Expr, first: Expr, rows: Range) -> None:
        code, walk = self.code, self.walk
        base = code.let("base", window * self.windows.stride)
        staged = [code.names.buffer("staged", each.var.type.element, Space.WORKGROUP) for each in walk.accumulators]
        code.add(*(Scratch(buffer, self.width + self.width // WARP) for buffer in staged))

        def bounds(row: Expr) -> list[Expr]:
            return [load_index(walk.segment.positions, row + step, row < rows.stop) - base for step in (0, 1)]

        # The first rows' bounds are fetched now, so that they arrive while the entries do.
        start, stop = (code.declare("bound", bound) for bound in bounds(rows.start + THREAD))
        self._stage(window, base, staged)
        code.add(Barrier())
        with code.loop("rows", rows, unroll=1) as round_:
            code.add(Let(walk.rows.var, round_ + THREAD))
            inside = (code.let("at", cast(minimum(maximum(bound, 0), self.width), _LOCAL)) for bound in (start, stop))
            totals = self._row_totals(staged, *inside)
            is_head = walk.rows.var < first
            with code.when(walk.rows.var < rows.stop):
                with code.when(is_head | (stop > self.width)):
                    slot = 2 * window + cast(~is_head, INDEX)
                    code.add(*(Store(part, slot, total) for part, total in zip(self.parts, totals, strict=True)))
                with code.otherwise():
                    code.add(*walk.before, *map(Let, (each.var for each in walk.accumulators), totals), *walk.after)
            code.add(*map(Set, (start, stop), bounds(walk.rows.var + self.threads)))

    def _stage(self, window: Expr, base: Expr, staged: Sequence[Buffer]) -> None:
        code, walk, windows = self.code, self.walk, self.windows
        stored = code.let("stored", cast(minimum(walk.segment.total - base, self.width), _LOCAL))
        owned = [code.let("owned", cast(windows.first_entry(window + step) - base, _LOCAL)) for step in (0, 1)]
        values = []
        for number in range(ENTRIES_A_THREAD):
            place = cast(THREAD, _LOCAL) + number * self.threads
            entry = Let(walk.entries.var, base + THREAD + number * self.threads)
            row = Let(walk.rows.var, windows.row_of(window, entry.var))
            needed = without_dead_code((row, *walk.before, *walk.entries.body), keep=walk.accumulators)
            body = _guarded(
                predicated(needed, code.names), entry.var, place < stored, (place >= owned[0]) & (place < owned[1])
            )
            code.add(*(copy := code.names.refreshed((entry, Reduce(walk.accumulators, body)))))
            values.append((place, find(copy, Reduce)[0].accumulators))
        for place, accumulators in values:
            code.add(
                *(Store(buffer, _padded(place), each.var) for buffer, each in zip(staged, accumulators, strict=True))
            )

    def _row_totals(self, staged: Sequence[Buffer], start: Expr, stop: Expr) -> list[Expr]:
        code = self.code
        is_long = code.let("long", stop - start > WARP)
        short = self._reduced(staged, Range(start, select(is_long, start, stop), Const(1, _LOCAL)))
        totals = [code.declare("total", each.var) for each in short]
        voted = code.names.var("voted", DType.U32)
        code.add(Ballot(voted, is_long, WHOLE_WARP))
        waiting, lane = code.declare("waiting", voted), cast(THREAD % WARP, _LOCAL)
        with code.while_(unequal(waiting, 0)):
            owner = code.let("owner", cast(Unary(UnaryOp.TRAILING_ZEROS, waiting), _LOCAL))
            first, last = (shuffled(code, ShuffleMode.INDEX, bound, owner, WHOLE_WARP) for bound in (start, stop))
            for total, part in zip(
                totals, self._reduced(staged, Range(first + lane, last, Const(WARP, _LOCAL))), strict=True
            ):
                code.add(
                    Set(total, select(equal(lane, owner), across_warp(code, part.monoid, part.var, 1, WARP), total))
                )
            code.add(Set(waiting, waiting & waiting - 1))
        return list(totals)

    def _reduced(self, staged: Sequence[Buffer], places: Range) -> list[Accumulator]:
        code = self.code
        own = [Accumulator(code.names.var("part", each.var.type), each.monoid) for each in self.walk.accumulators]
        with code.reduce(*own), code.loop("at", places, unroll=4) as place:
            code.add(
                *(Accumulate(each, Load(buffer, _padded(place))) for each, buffer in zip(own, staged, strict=True))
            )
        return own


def _padded(place: Expr) -> Expr:
    """Skip a bank after every 32 entries, or rows of 32 would all start in the same one."""
    return place + (place >> 5)


def _guarded(body: Body, entry: Expr, is_stored: Expr, is_owned: Expr) -> Body:
    """An entry's work, without branches if possible. The entry's own data is loaded without waiting for the table."""
    if not all(map(is_harmless, body)):
        return (If(is_owned, body),)

    def mask(node: Node) -> Node:
        if not isinstance(node, Load):
            return node
        is_own = node.index == entry
        return replace(node, mask=(is_stored if is_own else is_owned) & node.mask, streaming=is_own)

    return rewrite(body, mask)


def flattened(steps: StepBuilder, walk: RowWalk, threads: int) -> For:
    """Where entries are not reduced by row, one loop over them all. Each looks up its row, if it needs it."""
    entries, segment = walk.entries, walk.segment
    body = without_dead_code((*walk.before, *entries.body))
    if walk.rows.var in free_variables(body):
        with steps.prepare():
            windows = Windows.prepare(steps, segment, threads, None, threads)
        body = (Let(walk.rows.var, windows.row_of(entries.var // threads, entries.var)), *body)
    iterations = strictest(walk.rows.iterations, entries.iterations)
    return replace(entries, domain=Range(ZERO, segment.total), body=body, iterations=iterations)
