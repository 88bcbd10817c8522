"""A search's pull on the CPU: all threads look for each listener's first true term.

Mispredicted branches are most of its cost, so it works on a stretch of rows at a time, in passes that need few.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.loop import BLOCK, BLOCKS, Grid, Range, Set, Store, load_index
from sparsec.ir.scalar import FALSE, TRUE, Const, Expr, Var, any_of, cast, maximum, minimum
from sparsec.ir.steps import PROCESSORS, Allocate
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.tensor import Access
from sparsec.ir.types import INDEX
from sparsec.passes.builder import Builder
from sparsec.passes.frontiers.elements import WORK_OF_ELEMENT, Element, loaded_scalars
from sparsec.passes.frontiers.flags import list_flagged
from sparsec.passes.frontiers.pushing import LIST_TYPE, Pushing, Walk
from sparsec.passes.step_builder import StepBuilder

_ROWS_AT_ONCE = 512
_FIRST_PROBES = 2
_LATER_PROBES = 4
_SCANNED_AT_ONCE = 8
_RARE = 16
"""With one sender in this many elements, most rows have no true term."""
_WORK_A_TASK = 1 << 14
_TASKS_A_THREAD = 8


def pull_by_probes(steps: StepBuilder, pushing: Pushing, listening: Access, work: Expr) -> None:
    """Compute the one product, an `any`, for those that are `listening`. `work` is the frontier's."""
    (flow,), size = pushing.state.activity.flows, pushing.size
    steps.add(Allocate(flow.product.result.tensor.values, size, zeroed=True))
    for walk in pushing.walks([flow], pushing.pulled):
        entries = walk.matrix.tensor.count(1)
        tasks = minimum((size + entries) // _WORK_A_TASK + 1, PROCESSORS * _TASKS_A_THREAD)
        with steps.kernel("pull", Grid(minimum(tasks, entries))) as code:
            listed = code.scratch("listed", _ROWS_AT_ONCE + 1, LIST_TYPE, Space.PRIVATE)
            probes = _Probes(code, pushing, walk, loaded_scalars(code, pushing.state.activity))
            start, end = (code.let("row", size * (BLOCK + n) // BLOCKS) for n in (0, 1))
            with code.loop("first", Range(start, end, Const(_ROWS_AT_ONCE)), unroll=1) as first:
                rows = Range(first, code.let("last", minimum(first + _ROWS_AT_ONCE, end)))
                count = list_flagged(code, listening.tensor.values, rows, listed)
                with code.when((work * _RARE < size * WORK_OF_ELEMENT) & (count * 2 > rows.stop - first)):
                    probes.scan(rows)
                with code.otherwise():
                    probes.finish(listed, probes.begin(listed, count))


@dataclass(frozen=True)
class _Probes:
    code: Builder
    pushing: Pushing
    walk: Walk
    scalars: Element

    @property
    def _result(self) -> Access:
        return self.walk.flow.product.result

    def begin(self, listed: Buffer, count: Expr) -> Var:
        """Try each row's first terms, and keep in the list the rows that this leaves open."""
        code, still_open = self.code, self.code.declare("open", 0)
        with code.loop("e", count, unroll=1) as place:
            receiver = self._receiver(row := code.let("row", load_index(listed, place)))
            (start, stop), hears = self.walk.bounds(code, receiver), code.declare("hears", FALSE)
            # An empty row borrows an entry, of which the matrix has some, and ignores the term.
            self._probe(receiver, start, maximum(stop, 1), _FIRST_PROBES, hears)
            code.add(Set(hears, hears & (start < stop) | (receiver[self._result] if self.walk.earlier else FALSE)))
            receiver.store(self._result, hears)
            self._append(listed, still_open, row, ~hears & (start + _FIRST_PROBES < stop))
        return still_open

    def finish(self, listed: Buffer, count: Expr) -> None:
        code = self.code
        with code.loop("e", count, unroll=1) as place:
            receiver = self._receiver(load_index(listed, place))
            (start, stop), hears = self.walk.bounds(code, receiver), code.declare("hears", FALSE)
            position = code.declare("p", start + _FIRST_PROBES)
            with code.while_(~hears & (position < stop)):
                self._probe(receiver, position, stop, _LATER_PROBES, hears)
                code.add(Set(position, position + _LATER_PROBES))
            receiver.store(self._result, hears)

    def scan(self, rows: Range) -> None:
        """Look for senders in the entries as they lie, and only then for the row. Any row may be found to hear."""
        code, positions = self.code, self.walk.matrix.tensor.positions(1)
        row, position = code.declare("row", rows.start), code.declare("p", load_index(positions, rows.start))
        stop, anyone = code.let("stop", load_index(positions, rows.stop)), self._receiver(rows.start)

        def sends(entry: Expr) -> Expr:
            return self.walk.neighbour(anyone, entry, self.scalars)[self.walk.flow.sends]

        with code.while_(position < stop):
            is_quiet = code.declare("is_quiet", TRUE)
            with code.while_(is_quiet & (position + _SCANNED_AT_ONCE <= stop)):
                with code.when(any_of([sends(position + n) for n in range(_SCANNED_AT_ONCE)]), is_rare=True):
                    code.add(Set(is_quiet, FALSE))
                with code.otherwise():
                    code.add(Set(position, position + _SCANNED_AT_ONCE))
            end = code.let("end", minimum(position + _SCANNED_AT_ONCE, stop))
            with code.while_(position < end):
                following = code.declare("following", position + 1)
                with code.when(sends(position)):
                    with code.while_(load_index(positions, row + 1) <= position):
                        code.add(Set(row, row + 1))
                    receiver, hears = self._receiver(row), code.declare("hears", FALSE)
                    self._probe(receiver, position, stop, 1, hears)
                    with code.when(hears):
                        receiver.store(self._result, TRUE)
                        code.add(Set(following, load_index(positions, row + 1)))
                code.add(Set(position, following))

    def _receiver(self, row: Expr) -> Element:
        return self.pushing.element(self.scalars, row)

    def _append(self, listed: Buffer, count: Var, row: Expr, is_listed: Expr) -> None:
        self.code.add(Store(listed, count, cast(row, LIST_TYPE)), Set(count, count + cast(is_listed, INDEX)))

    def _probe(self, receiver: Element, position: Expr, stop: Expr, count: int, hears: Var) -> None:
        """Take in so many terms. The row's last stands in for those past its end."""
        code, pushing = self.code, self.pushing
        walk = replace(self.walk, earlier=())  # It does no harm to hear a term twice.
        for ahead in range(count):
            entry = code.let("p", minimum(position + ahead, stop - 1))
            ends = walk.neighbour(receiver, entry, self.scalars), receiver.nested()
            pushing.at_entry(walk, pushing.pulled, entry, *ends, lambda term, _: code.add(Set(hears, hears | term)))
