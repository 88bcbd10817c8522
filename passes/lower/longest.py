"""The longest of some lengths, on each kind of machine."""

from __future__ import annotations

from sparsec.ir.loop import Accumulate, Accumulator, Grid, Update
from sparsec.ir.monoids import Monoid
from sparsec.ir.primitives import Longest
from sparsec.ir.scalar import ZERO, Const, ceil_div
from sparsec.ir.steps import Define, Read
from sparsec.passes.lower.threads import WORTH_A_TASK, own_chunk
from sparsec.passes.step_builder import StepBuilder


def longest_by_tasks(out: StepBuilder, step: Longest) -> None:
    longest = out.allocate("longest", 1, zeroed=True)
    with out.kernel("longest_row", Grid(ceil_div(step.count, WORTH_A_TASK))) as code:
        own = Accumulator(code.names.var("longest"), Monoid.MAX)
        with code.reduce(own), code.loop("row", own_chunk(code, WORTH_A_TASK, step.count)) as row:
            code.add(Accumulate(own, step.length(row)))
        code.add(Update(longest, ZERO, Monoid.MAX, own.var, atomic=True))
    out.add(Read(step.scalar, longest, ZERO))


def longest_by_blocks(out: StepBuilder, step: Longest) -> None:
    from sparsec.passes.gpu.row_census import CountedRows, take_census
    from sparsec.passes.gpu.work_list import LONGEST_CHUNK

    out.add(Define(step.scalar, take_census(out, CountedRows(step.count, step.length, Const(LONGEST_CHUNK))).longest))
