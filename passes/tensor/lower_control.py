"""`lower-control`: loops, branches and slabs, in the forms that the other passes know."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.control import AssignSlab, Break, ForLoop, IfElse
from sparsec.ir.node import walk
from sparsec.ir.program import Program
from sparsec.passes.base import Pass, Remarks, Stage


@dataclass(frozen=True)
class LowerControl(Pass):
    """Turn each for, if and break into a repeat, and compute each slab by a statement of its own.

    for k in range(N):                    k = 0; goes_on = true
      V[k, j] = 2 * x[j]                  repeat N while goes_on:
      if done: break             ->         t[j] = 2 * x[j]; V[k, j] = t[j]
                                            goes_on = not done; k = k + 1

    No other pass but `sweeps` knows these forms, so this runs before the first such pass even if it is not named.
    """

    name = "lower-control"
    stage = Stage.TENSOR

    def run(self, program: Program, remarks: Remarks) -> Program:
        if not has_control(program):
            remarks.declined(None, "there is no for, if, break or slab")
            return program
        from sparsec.passes.tensor.repeats import as_repeats

        return replace(program, steps=as_repeats(program, remarks))


def has_control(program: Program) -> bool:
    return any(
        isinstance(node, ForLoop | IfElse | Break) or (isinstance(node, AssignSlab) and not node.is_copy)
        for node in walk(program.steps)
    )
