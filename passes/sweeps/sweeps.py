"""`sweeps`: a `for` loop whose rounds are small becomes one kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.control import AssignSlab, ForLoop
from sparsec.ir.node import walk
from sparsec.ir.program import Program
from sparsec.passes.base import BadOption, Pass, Remarks, Stage, option


@dataclass(frozen=True)
class Sweeps(Pass):
    """Run a `for` loop whose rounds are small as one kernel, which updates its tensors in place.

    for i in range(N):                       ->    for i in 0..N:
      x[i] = (b[i] - sum(j: L[i, j] * x[j]           reduce acc: for p in row i of L, up to the diagonal: ...
                     where j < i)) / L[i, i]         x.values[i] = (b.values[i] - acc) / L.values[diagonal[i]]
    """

    name = "sweeps"
    stage = Stage.TENSOR

    most_work: int | None = option(
        None, "the most elements that a round of a sweep visits; by default, as many as are not worth a launch"
    )
    together: bool = option(True, "run those turns together that do not depend on one another")
    bound: bool = option(True, "be ready for arguments to be bound, for which a CPU finds such turns")

    def __post_init__(self) -> None:
        if self.most_work is not None and self.most_work < 0:
            raise BadOption("most_work", f"most-work cannot be negative, and is {self.most_work}")

    def run(self, program: Program, remarks: Remarks) -> Program:
        if not any(isinstance(node, ForLoop | AssignSlab) for node in walk(program.steps)):
            remarks.declined(None, "there is no for loop")
            return program
        from sparsec.passes.sweeps.choice import Chooser
        from sparsec.passes.sweeps.wavefronts.together import Scheduler

        steps = Chooser(
            program, remarks, self.most_work, Scheduler(program, remarks, self.together, self.bound)
        ).steps()
        return program if steps == program.steps else replace(program, steps=steps)
