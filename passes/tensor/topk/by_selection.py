"""Cutoffs on the CPU, in one pass: a row's points join a list if they beat the best that it had when it was last full.

A full list is cut down by quickselect, so the cost is linear for any count and any order. Tasks take equal numbers of
points. Of a row that several share, each leaves its best, and a second kernel chooses among those.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sparsec.ir.loop import BLOCK, Broadcast, Grid, Horizontal, Load, Range, Set, Store, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.ranks import key_of
from sparsec.ir.scalar import FALSE, ZERO, Expr, Var, cast, ceil_div, constant, equal, maximum, minimum, select
from sparsec.ir.steps import PROCESSORS, Allocate, Define
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.types import INDEX
from sparsec.passes.builder import Builder
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.tensor.topk.cutoffs import Cutoffs, key_type

_WORTH_A_TASK, _TASKS_A_THREAD = 1 << 13, 4
_LISTS = 3
"""A task has one for the row that reaches into its share, one for its whole rows, and one for the row that leaves."""
_BLOCK = 16
"""So many points are skipped at once if none of them can join."""
_MULTIPLIER = 6364136223846793005
"""Knuth's, for the generator that picks pivots."""


def find_by_selection(steps: StepBuilder, cutoffs: Cutoffs) -> None:
    values = cutoffs.values
    steps.add(Allocate(cutoffs.bars.values, values.shape[0]), Allocate(cutoffs.lasts.values, values.shape[0]))

    def store(code: Builder, best: _List, row: Expr, _: Buffer) -> None:
        place, was_cut = best.last - row * values.shape[1], best.last >= 0
        place = load_index(values.coordinates(1), best.last, was_cut) if values.is_sparse else place
        last = select(was_cut, place, select(best.count > 0, INDEX.highest, -1))
        code.add(Store(cutoffs.bars.values, row, best.bar), Store(cutoffs.lasts.values, row, last))

    _select_in_rows(steps, values, cutoffs.counts, store)


def list_winners(steps: StepBuilder, values: TensorDecl, count: TensorDecl, winners: TensorDecl) -> None:
    """Fill the last level of `winners` from a dense matrix, whose rows have at least that many points."""
    (rows, columns), depth, each = values.shape, winners.rank - 1, steps.read("count", count.values, 0)
    starts, places = winners.positions(depth), winners.coordinates(depth)
    steps.add(
        Define(winners.stored_count(depth), rows * each), Allocate(starts, rows + 1), Allocate(places, rows * each)
    )
    with steps.for_each("starts", rows + 1, unroll=1) as (code, row):
        code.add(Store(starts, row, cast(row * each, starts.element)))

    def store(code: Builder, best: _List, row: Expr, positions: Buffer) -> None:
        with code.loop("p", each, unroll=1) as at:
            place = select(each < columns, Load(positions, best.base + at, each < columns) - row * columns, at)
            code.add(Store(places, row * each + at, cast(place, places.element)))

    _select_in_rows(steps, values, count, store)


def _select_in_rows(steps: StepBuilder, values: TensorDecl, counts: TensorDecl, store: _Outcome) -> None:
    total, of = values.value_count, key_type(values)
    tasks = steps.define("tasks", maximum(minimum(total // _WORTH_A_TASK, PROCESSORS * _TASKS_A_THREAD), 1))
    longest = total if counts.rank else _full(steps.read("count", counts.values, 0)) + _BLOCK
    room = steps.define("room", select(longest < total // (tasks * _LISTS), longest, 0))
    size = steps.define("size", select(room > 0, room * tasks * _LISTS, total))
    lists = steps.allocate("keys", size, of), steps.allocate("positions", size), steps.allocate("work", size * 2, of)
    selection = _Selection(values, counts, store, steps.define("share", ceil_div(total + 1, tasks)), room, *lists)
    with steps.kernel("select", Grid(tasks)) as code:
        selection.within_share(code)
    with steps.kernel("reselect", Grid(tasks - 1)) as code:
        selection.across_shares(code)


def _full(count: Expr) -> Expr:
    return (count + _BLOCK) * 2


@dataclass(frozen=True)
class _List:
    """`size` points from `base` on, in order. No key below `least` can win. `last` is the position of one at `bar`."""

    base: Expr
    count: Expr
    size: Var
    least: Var
    bar: Var
    last: Var


_Outcome = Callable[[Builder, _List, Expr, Buffer], None]
"""Writes what is wanted of a row, given its list and the buffer of positions. A row that loses no point has no list."""


@dataclass(frozen=True)
class _Selection:
    values: TensorDecl
    counts: TensorDecl
    store: _Outcome
    share: Expr
    room: Expr
    """For each list. If it is 0, a list lies where its points do, which leaves room for any count."""
    keys: Buffer
    positions: Buffer
    work: Buffer

    def within_share(self, code: Builder) -> None:
        """A task has the rows that start in its share, and the rest of one that reaches into it."""
        start, stop = code.let("start", BLOCK * self.share), code.let("stop", (BLOCK + 1) * self.share)
        first, end = self._first_row(code, start), self._first_row(code, stop)
        common = code.let("common", self._start(first))
        with code.loop("row", Range(maximum(first - 1, 0), end)) as row:
            row_start, row_stop = code.let("start", self._start(row)), code.let("stop", self._start(row + 1))
            low, high = code.let("low", maximum(row_start, start)), code.let("high", minimum(row_stop, stop))
            is_whole = code.let("is_whole", (row >= first) & (row_stop <= stop))
            number = select(is_whole, 1, select(row < first, 0, 2))
            best = self._empty_list(code, row, self._base(BLOCK, number, select(is_whole, common, low)))
            with code.when((best.count > 0) & (row_stop - row_start > best.count)):
                self._stream(code, best, low, high)
            with code.when(is_whole):
                self.store(code, best, row, self.positions)

    def across_shares(self, code: Builder) -> None:
        """The row that starts in this task's share and ends beyond it, if there is one."""
        stop = code.let("stop", (BLOCK + 1) * self.share)
        row = code.let("row", self._first_row(code, stop) - 1)
        row_start, row_stop = code.let("start", self._start(row)), code.let("stop", self._start(row + 1))
        with code.when((row_start >= stop - self.share) & (row_stop > stop)):
            best = self._empty_list(code, row, self._base(BLOCK, 2, row_start))
            with code.when((best.count > 0) & (row_stop - row_start > best.count)):
                with code.loop("task", Range(BLOCK, ceil_div(row_stop, self.share))) as task:
                    low = code.let("low", maximum(task * self.share, row_start))
                    left = minimum(minimum((task + 1) * self.share, row_stop) - low, best.count)
                    base = code.let("base", self._base(task, select(task > BLOCK, 0, 2), low))
                    with code.loop("p", Range(base, base + left)) as at:
                        self._append(code, best, Load(self.keys, at), Load(self.positions, at))
                self._cut(code, best)
            self.store(code, best, row, self.positions)

    def _base(self, task: Expr, number: Expr | int, position: Expr) -> Expr:
        return select(self.room > 0, (task * _LISTS + number) * self.room, position)

    def _start(self, row: Expr) -> Expr:
        values = self.values
        return load_index(values.positions(1), row) if values.is_sparse else row * values.shape[1]

    def _first_row(self, code: Builder, position: Expr) -> Expr:
        """The first that starts there or later."""
        low, high = code.declare("low", 0), code.declare("high", self.values.shape[0])
        code.bisect(low, high, lambda row: self._start(row) < position)
        return code.let("row", low)

    def _empty_list(self, code: Builder, row: Expr, base: Expr) -> _List:
        counts, of = self.counts, self.keys.element
        count, lowest = code.let("count", Load(counts.values, row if counts.rank else ZERO)), constant(of.lowest, of)
        state = {"size": ZERO, "least": lowest, "bar": select(count > 0, lowest, of.highest), "last": ZERO - 1}
        return _List(code.let("base", base), count, *(code.declare(*each) for each in state.items()))

    def _stream(self, code: Builder, best: _List, start: Expr, stop: Expr) -> None:
        values, at = self.values.values, code.declare("at", start)
        with code.while_(at < stop):
            skips = code.declare("skips", best.last >= 0)
            with code.while_(skips & (at + _BLOCK < stop)):
                joins = key_of(Load(values, at, lanes=_BLOCK)) >= Broadcast(best.least, _BLOCK)
                with code.when(Horizontal(Monoid.ANY, joins)):
                    code.add(Set(skips, FALSE))
                with code.otherwise():
                    code.add(Set(at, at + _BLOCK))
            full = code.let("full", _full(best.count))
            end = code.let("end", minimum(at + select(best.last >= 0, _BLOCK, full), stop))
            with code.loop("p", Range(at, end), unroll=1) as position:
                self._append(code, best, key_of(Load(values, position)), position)
            code.add(Set(at, end))
            with code.when((best.size >= full) | (equal(at, stop) & (best.size > best.count))):
                self._cut(code, best)

    def _append(self, code: Builder, best: _List, key: Expr, position: Expr) -> None:
        key = code.let("key", key)
        self._append_if(code, best, key, position, key >= best.least)

    def _append_if(self, code: Builder, best: _List, key: Expr, position: Expr, joins: Expr) -> None:
        slot = best.base + best.size
        code.add(Store(self.positions, slot, position), Store(self.keys, slot, key))
        code.add(Set(best.size, best.size + cast(joins, INDEX)))

    def _cut(self, code: Builder, best: _List) -> None:
        """Keep just the best, of which there are enough."""
        stop, ties = code.let("stop", best.base + best.size), self._select(code, best)
        code.add(Set(best.size, ZERO), Set(best.least, minimum(best.bar, self.keys.element.highest - 1) + 1))
        with code.loop("p", Range(best.base, stop), unroll=1) as at:
            key, position = code.let("key", Load(self.keys, at)), code.let("position", Load(self.positions, at))
            is_tie = code.let("is_tie", equal(key, best.bar) & (ties > 0))
            code.add(Set(ties, ties - cast(is_tie, INDEX)), Set(best.last, select(is_tie, position, best.last)))
            self._append_if(code, best, key, position, (key > best.bar) | is_tie)

    def _select(self, code: Builder, best: _List) -> Var:
        """Set the bar to the last key that wins, and return how many that have it do."""
        size, wanted = code.declare("size", best.size), code.declare("wanted", best.count)
        here, there = code.declare("here", best.base * 2), code.declare("there", best.base * 2 + best.size)
        chance = code.declare("chance", best.base + best.size)
        with code.loop("p", size, unroll=1) as at:
            code.add(Store(self.work, here + at, Load(self.keys, best.base + at)))
        with code.while_(size > 0):
            code.add(Set(best.bar, self._pivot(code, here, size, wanted, chance)))
            above, below = code.declare("above", 0), code.declare("below", 0)
            with code.loop("p", size, unroll=1) as at:
                key = code.let("key", Load(self.work, here + at))
                code.add(Store(self.work, here + above, key), Set(above, above + cast(key > best.bar, INDEX)))
                code.add(Store(self.work, there + below, key), Set(below, below + cast(key < best.bar, INDEX)))
            is_above, is_below = code.let("is_above", wanted <= above), code.let("is_below", wanted > size - below)
            other = code.let("other", select(is_above, there, here))
            code.add(Set(wanted, wanted - select(is_above, 0, select(is_below, size - below, above))))
            code.add(Set(size, select(is_above, above, select(is_below, below, 0))))
            code.add(Set(here, here + there - other), Set(there, other))
        return wanted

    def _pivot(self, code: Builder, start: Expr, size: Expr, wanted: Expr, chance: Var) -> Expr:
        """Of three keys at random, the one that is likely to lie nearest to what is wanted."""
        drawn = []
        for _ in range(3):
            code.add(Set(chance, chance * _MULTIPLIER + 1))
            at = ((chance >> 33 & (1 << 31) - 1) * minimum(size, 1 << 31)) >> 31
            drawn.append(code.let("key", Load(self.work, start + at)))
        low, high, third = minimum(*drawn[:2]), maximum(*drawn[:2]), drawn[2]
        lesser = select(wanted * 4 > size * 3, minimum(low, third), maximum(low, minimum(high, third)))
        return select(wanted * 4 < size, maximum(high, third), lesser)
