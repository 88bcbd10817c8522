"""A `Distribute` by tasks: each counts its share of the entries by key, and then moves it to where the counts say.

A task needs a counter for each key, so there are only as many tasks as the entries can pay counters for. Keys that
need no starts and far outnumber the entries are sorted digit by digit, lowest first.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.loop import BLOCK, Grid, Load, Prefetch, Range, Set, Store, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.primitives import Distribute, Runs
from sparsec.ir.scalar import ONE, ZERO, Expr, Var, cast, ceil_div, equal, lift, maximum, minimum
from sparsec.ir.steps import Alias, Allocate, Define
from sparsec.ir.storage import Buffer, Space
from sparsec.passes.builder import Builder
from sparsec.passes.lower.threads import own_chunk, task_count
from sparsec.passes.sparsify.runs import run_at, spread
from sparsec.passes.step_builder import StepBuilder

COUNTERS_AN_ENTRY = 2
DIGIT_BITS = 11
_RADIX = 1 << DIGIT_BITS
_BLOCK = 1024
"""So many destinations are found before any is written to, which lets them be fetched ahead."""
_AHEAD = 48
_PADDING = 32
"""Counters between those of two tasks, so that they share no cache line."""


def distribute_by_tasks(out: StepBuilder, step: Distribute) -> None:
    count = out.define("count", step.count)  # So that all rounds have the same kernels.
    if step.starts:
        _Round.of(out, replace(step, count=count), out.define("extent", step.extent)).run()
        return
    carried = tuple(out.names.buffer("carried", each.element) for each in step.results)
    key, shift = out.names.buffer("key", carried[step.sources.index(step.key)].element), out.define("shift", 0)
    for held, source in zip(carried, step.sources, strict=True):
        assert isinstance(source, Buffer)
        out.add(Alias(held, source))
    highest = maximum(step.extent - 1, 0) >> shift

    def sort_digit(results: tuple[Buffer, ...], extent: Expr, mask: int) -> None:
        out.add(Alias(key, carried[step.sources.index(step.key)]))
        digit = replace(step, key=key, sources=carried, results=results, count=count)
        _Round.of(out, digit, out.define("extent", extent), shift, out.define("mask", mask)).run()

    with out.while_(highest >= maximum(count, _RADIX), 64 // DIGIT_BITS):
        moved = tuple(out.names.buffer("moved", each.element) for each in carried)
        sort_digit(moved, lift(_RADIX), _RADIX - 1)
        out.add(*map(Alias, carried, moved), Define(shift, shift + DIGIT_BITS))
    sort_digit(step.results, highest + 1, -1)


@dataclass(frozen=True)
class _Round:
    """Sorts by a digit below `extent`. Each of the `tasks` has a `chunk` of the entries, and a `band` of the digits."""

    out: StepBuilder
    step: Distribute
    extent: Expr
    shift: Expr
    mask: Expr | None
    tasks: Expr
    chunk: Expr
    band: Expr
    counters: Buffer
    sums: Buffer
    """For each task, how many of its entries lie in each band."""

    @staticmethod
    def of(out: StepBuilder, step: Distribute, extent: Expr, shift: Expr = ZERO, mask: Expr | None = None) -> _Round:
        affordable = step.count * COUNTERS_AN_ENTRY // maximum(extent, 1)
        tasks = out.define("tasks", maximum(minimum(task_count(step.count), affordable), 1))
        chunk, band = out.define("chunk", ceil_div(step.count, tasks)), out.define("band", ceil_div(extent, tasks))
        counters = out.allocate("counters", tasks * (extent + _PADDING), step.place_type)
        return _Round(out, step, extent, shift, mask, tasks, chunk, band, counters, out.allocate("sums", tasks * tasks))

    def run(self) -> None:
        out, step = self.out, self.step
        with out.kernel("count_keys", Grid(self.tasks)) as code:
            self._count(code)
        if step.starts:
            out.add(Allocate(step.starts, self.extent + 1))
        with out.kernel("place_keys", Grid(self.tasks)) as code:
            self._scan(code)
        out.add(*(Allocate(result, step.count) for result in step.results))
        with out.kernel("move_entries", Grid(self.tasks)) as code:
            self._move(code)

    def _counter(self, task: Expr, digit: Expr) -> Expr:
        return task * (self.extent + _PADDING) + digit

    def _take(self, entry: Expr, previous: Var | None = None) -> Update:
        key = load_index(self.step.key, entry)
        counter = self._counter(BLOCK, key if self.mask is None else (key >> self.shift) & self.mask)
        return Update(self.counters, counter, Monoid.SUM, lift(1, self.step.place_type), previous=previous)

    def _count(self, code: Builder) -> None:
        zero = lift(0, self.step.place_type)
        with code.loop("digit", self.extent) as digit:
            code.add(Store(self.counters, self._counter(BLOCK, digit), zero))
        with code.loop("e", own_chunk(code, self.chunk, self.step.count), unroll=2) as entry:
            code.add(self._take(entry))
        with code.loop("band", self.tasks - 1, unroll=1) as band:
            total = code.declare("total", zero)
            with code.loop("digit", Range(band * self.band, minimum((band + 1) * self.band, self.extent))) as digit:
                code.add(Set(total, total + Load(self.counters, self._counter(BLOCK, digit))))
            code.add(Store(self.sums, band * self.tasks + BLOCK, cast(total, self.sums.element)))

    def _scan(self, code: Builder) -> None:
        """Each counter becomes the place of its first entry. Only the scan across digits cannot use vectors."""
        step, own = self.step, own_chunk(code, self.band, self.extent)
        totals = code.scratch("totals", _BLOCK, step.place_type, Space.PRIVATE)
        running = code.declare("running", lift(0, step.place_type))
        with code.loop("e", BLOCK * self.tasks, unroll=1) as earlier:
            code.add(Set(running, running + cast(Load(self.sums, earlier), step.place_type)))
        with code.loop("first", Range(own.start, own.stop, lift(_BLOCK)), unroll=1) as first:
            length = code.let("length", minimum(own.stop - first, _BLOCK))
            with code.loop("e", length) as digit:
                code.add(Store(totals, digit, Load(self.counters, first + digit)))
            with code.loop("task", Range(ONE, self.tasks), unroll=1) as task, code.loop("e", length) as digit:
                code.add(Update(totals, digit, Monoid.SUM, Load(self.counters, self._counter(task, first + digit))))
            with code.loop("e", length, unroll=2) as digit:
                total = code.let("total", Load(totals, digit))
                if step.starts:
                    code.add(Store(step.starts, first + digit, cast(running, step.starts.element)))
                code.add(Store(totals, digit, running), Set(running, running + total))
            with code.loop("task", self.tasks, unroll=1) as task, code.loop("e", length) as digit:
                counter, start = self._counter(task, first + digit), code.names.var("start", step.place_type)
                code.add(Update(totals, digit, Monoid.SUM, Load(self.counters, counter), previous=start))
                code.add(Store(self.counters, counter, start))
        if step.starts:
            code.add(Store(step.starts, self.extent, cast(step.count, step.starts.element), equal(BLOCK, 0)))

    def _move(self, code: Builder) -> None:
        step, own = self.step, own_chunk(code, self.chunk, self.step.count)
        places = code.scratch("places", _BLOCK + _AHEAD, step.place_type, Space.PRIVATE)
        runs = {source: run_at(code, source, own.start) for source in step.sources if isinstance(source, Runs)}
        with code.loop("e", _BLOCK + _AHEAD) as entry:
            code.add(Store(places, entry, lift(0, step.place_type)))
        with code.loop("first", Range(own.start, own.stop, lift(_BLOCK)), unroll=1) as first:
            length = code.let("length", minimum(own.stop - first, _BLOCK))
            with code.loop("e", length, unroll=2) as entry:
                place = code.names.var("place", step.place_type)
                code.add(self._take(first + entry, place), Store(places, entry, place))
            blocks = [
                (spread(code, source, runs[source], first, length, _BLOCK, result.element), ZERO)
                if isinstance(source, Runs)
                else (source, first)
                for source, result in zip(step.sources, step.results, strict=True)
            ]
            with code.loop("e", length, unroll=2) as entry:
                now, later = (code.let("place", load_index(places, entry + ahead)) for ahead in (0, _AHEAD))
                moved = [code.let("moved", Load(buffer, start + entry)) for buffer, start in blocks]
                for result, value in zip(step.results, moved, strict=True):
                    code.add(Prefetch(result, later), Store(result, now, cast(value, result.element)))
