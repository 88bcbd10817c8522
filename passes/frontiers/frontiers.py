"""`frontiers`: a round of a `repeat` costs what changed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import find
from sparsec.ir.program import Program
from sparsec.ir.scalar import Const, Expr
from sparsec.ir.steps import Step, Steps
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import REPEAT_LABEL, Access, Assign, Reduction, Repeat
from sparsec.ir.types import DType, Kind
from sparsec.passes.analysis.factors import is_flag
from sparsec.passes.analysis.liveness import Live, live_at_end, live_before, live_between_rounds, reads, writes
from sparsec.passes.base import BadOption, Declined, Pass, Remarks, Stage, option
from sparsec.passes.builder import Names


@dataclass(frozen=True)
class Frontiers(Pass):
    """Run each round of a repeat only on the elements that can change, while those are few.

    repeat N while any(i: f[i]):                      list the elements that are not at rest
      f[i] = any(j: A[j, i] and f[j])           ->    each round, if the list is short:
               where level[i] < 0                       for j in the list, if f[j]: push to each i with A[j, i]
      level[i] = select(f[i], depth, level[i])          update f and level in place at the list; drop what is at rest
                                                      else: pull for every i
    """

    name = "frontiers"
    stage = Stage.TENSOR

    push_up_to: int | None = option(
        None, "the most work, in elements and entries, that a round pushes; by default, a share of a dense round's"
    )

    def __post_init__(self) -> None:
        if self.push_up_to is not None and self.push_up_to < 0:
            raise BadOption("push_up_to", f"push-up-to cannot be negative, and is {self.push_up_to}")

    def run(self, program: Program, remarks: Remarks) -> Program:
        if not any(isinstance(step, Repeat) for step in program.steps):
            remarks.declined(None, "there is no repeat")
            return program
        steps = self._block(program.steps, live_at_end(program), program, cache(lambda: Names(program)), remarks)
        return program if steps == program.steps else replace(program, steps=steps)

    def _block(self, steps: Steps, live: Live, program: Program, names: Callable[[], Names], remarks: Remarks) -> Steps:
        changed: list[Step] = []
        for place, step in enumerate(steps):
            if isinstance(step, Repeat):
                changed += self._repeat(step, live_before(steps[place + 1 :], live), program, names, remarks)
            else:
                changed.append(step)
        return tuple(changed)

    def _repeat(
        self, repeat: Repeat, live: Live, program: Program, names: Callable[[], Names], remarks: Remarks
    ) -> Steps:
        try:
            _require_promise(repeat)
            from sparsec.passes.frontiers.branches import with_straight_rounds
            from sparsec.passes.frontiers.replacement import with_frontier

            take = partial(with_frontier, program=program, names=names(), remarks=remarks, limit=self.push_up_to)
            return with_straight_rounds(repeat, live, names(), take)
        except Declined as reason:
            remarks.declined(REPEAT_LABEL, f"each round visits every element: {reason}")
        return (
            replace(repeat, body=self._block(repeat.body, live_between_rounds(repeat, live), program, names, remarks)),
        )


def _require_promise(repeat: Repeat) -> None:
    """A quick test, which spares numerical iterations the analysis."""
    if is_flag(repeat.count) or (isinstance(repeat.count, Const) and repeat.count.value.real < 2):
        raise Declined("there is no second round")
    if not all(is_flag(each.count) for each in find(repeat.body, Repeat)):
        raise Declined("it holds another repeat")
    changing = writes(repeat)
    if any(reads(access.subscripts) & changing for access in find(repeat, Access)):
        raise Declined("a subscript changes from round to round")
    matrices = {each for each in sparse_patterns(repeat) if each.tensor.rank == 2 and each.tensor.name not in changing}
    products = [each for each in find(repeat, Reduction) if not matrices.isdisjoint(sparse_patterns(each))]
    if not products:
        raise Declined("it has no product with a sparse matrix that stays the same")
    vectors = tuple(each for each in find(repeat, Assign) if each.indices)
    conditions = tuple(each for each in find(vectors, Expr) if each.type is DType.BOOL)
    is_steered = any(each.subscripts and each.tensor.name in changing for each in find(conditions, Access))
    if not is_steered and all(each.monoid is Monoid.SUM and each.type.element.kind >= Kind.REAL for each in products):
        raise Declined("no condition confines its real sums")
