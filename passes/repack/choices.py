"""Which encoding a matrix's rows favour, decided on the device from statistics of its pattern.

A product with a vector is bound by memory traffic, so an encoding wins by moving fewer bytes, in whole lines.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir import encodings
from sparsec.ir.encodings import Dense, Diagonal, Encoding, Level, Sliced, Whole
from sparsec.ir.loop import Accumulate, Accumulator, Range, Update
from sparsec.ir.monoids import Monoid
from sparsec.ir.program import Target
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Const, Expr, Var, ceil_div, maximum, minimum, select
from sparsec.ir.steps import PROCESSORS, Define
from sparsec.passes.sparsify.restacking import Rows, ranked_diagonals
from sparsec.passes.step_builder import StepBuilder

_GPU_SLICE, _CPU_SLICE = 32, 8
_OFFSET_WIDTH = 16
_ROWS_A_TOTAL = 128
"""Rows that are measured together, to keep the atomic updates few. A multiple of both slices."""
_MOST_PADDING = 8
"""Slices may add one slot in this many, beyond which the compressed rows are as fast."""
_SHORT_ROW, _LONGEST_ROW, _ROWS_A_PROCESSOR = 16, 256, 256
"""A GPU gives a row to one thread, which pays if the rows are short, or enough to keep all processors busy."""


@dataclass(frozen=True)
class Choice:
    encoding: Encoding
    description: str


@dataclass(frozen=True)
class _Statistics:
    slots: Expr
    longest: Expr
    reach: Expr
    """How far any entry lies from the main diagonal."""


def choose(steps: StepBuilder, rows: Rows, target: Target, chosen: Var, may_fill: bool) -> list[Choice]:
    """Write steps that define `chosen` as the number of the best choice, from 1 on, or as 0 if none is better.

    `may_fill` admits encodings that store zeros where the matrix has no entry.
    """
    source, height = rows.access.tensor, _GPU_SLICE if target.is_gpu else _CPU_SLICE
    widths = {
        "position_width": max(source.encoding.position_width, 32),
        "coordinate_width": max(source.encoding.coordinate_width, 32),
    }
    slices = replace(encodings.sell(height), **widths)
    offsets = Encoding(
        (Level(Whole(0), Dense()), Level(Diagonal(1, 0), Sliced(height))), slices.position_width, _OFFSET_WIDTH
    )
    diagonals = replace(encodings.DIA, **widths)

    found = _measure(steps, rows, height)
    is_busy = (found.longest <= _SHORT_ROW) | (rows.count >= PROCESSORS * _ROWS_A_PROCESSOR) & (
        found.longest <= _LONGEST_ROW
    )
    suits_threads = (is_busy if target.is_gpu else TRUE) & (rows.entries > 0)
    is_even = (found.slots <= rows.entries + rows.entries // _MOST_PADDING) & (found.slots <= slices.highest_position)
    is_narrow = found.reach <= offsets.highest_coordinate(1)
    value_bytes = source.dtype.bytes * source.stores_values
    entry_bytes = value_bytes + select(is_narrow, _OFFSET_WIDTH // 8, slices.coordinate_width // 8)

    def beats_entries(count: Expr) -> Expr:
        stored = count * rows.count
        return (stored * source.dtype.bytes < rows.entries * entry_bytes) & (stored * 2 < rows.entries * 3)

    is_banded = steps.define("is_banded", 0)
    fits = found.reach <= diagonals.highest_coordinate(0)
    with steps.when(suits_threads & fits & beats_entries(found.longest) if may_fill else FALSE):
        steps.add(Define(is_banded, select(beats_entries(ranked_diagonals(steps, rows)[1]), 1, 0)))
    choices = [
        *([(is_banded > 0, Choice(diagonals, "diagonals if it has few"))] if may_fill else []),
        (
            is_even & is_narrow,
            Choice(offsets, f"slices of {height} rows with 16-bit offsets if its rows are even and near the diagonal"),
        ),
        (is_even, Choice(slices, f"sell({height}) if they are only even")),
    ]
    number: Expr = ZERO
    for place, (condition, _) in reversed(list(enumerate(choices, 1))):
        number = select(condition, place, number)
    steps.add(Define(chosen, select(suits_threads, number, 0)))
    return [choice for _, choice in choices]


def _measure(steps: StepBuilder, rows: Rows, height: int) -> _Statistics:
    totals, monoids = steps.allocate("statistics", 3, zeroed=True), (Monoid.SUM, Monoid.MAX, Monoid.MAX)
    with steps.for_each("measure_rows", ceil_div(rows.count, _ROWS_A_TOTAL)) as (code, group):
        slots, longest, reach = own = [Accumulator(code.names.var("own"), monoid) for monoid in monoids]
        last = code.let("last", minimum((group + 1) * _ROWS_A_TOTAL, rows.count))
        with (
            code.reduce(*own),
            code.loop("first", Range(group * _ROWS_A_TOTAL, last, Const(height)), unroll=1) as first,
        ):
            width = Accumulator(code.names.var("width"), Monoid.MAX)
            with code.reduce(width), code.loop("row", Range(first, minimum(first + height, last)), unroll=1) as row:
                start, stop = rows.bounds(code, row)
                left, right = (rows.column(end, start < stop) for end in (start, stop - 1))
                code.add(Accumulate(width, stop - start))
                code.add(Accumulate(reach, select(start < stop, maximum(row - left, right - row), 0)))
            code.add(Accumulate(slots, width.var * height), Accumulate(longest, width.var))
        code.add(*(Update(totals, Const(n), each.monoid, each.var, atomic=True) for n, each in enumerate(own)))
    return _Statistics(*(steps.read(name, totals, n) for n, name in enumerate(("slots", "longest", "reach"))))
