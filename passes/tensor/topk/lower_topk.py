"""The `lower-topk` pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.node import find
from sparsec.ir.program import Program
from sparsec.ir.ranks import TopK
from sparsec.passes.base import Pass, Remarks, Stage


@dataclass(frozen=True)
class LowerTopK(Pass):
    """Find the last point that each topk takes, and compare with that.

    B[i, j] = A[i, j] where topk(5, j: A[i, j] where A[i, j])
        ->   bar[i], last[i] = the value and the place of the fifth greatest in row i
             B[i, j] = A[i, j] where A[i, j] and select(j <= last[i], A[i, j] >= bar[i], A[i, j] > bar[i])

    No later pass knows topk, so this runs before the first of them even if it is not named.
    """

    name = "lower-topk"
    stage = Stage.TENSOR
    after = ("gpu-target", "sweeps", "lower-control")

    def run(self, program: Program, remarks: Remarks) -> Program:
        if not has_topk(program):
            remarks.declined(None, "there is no topk")
            return program
        from sparsec.passes.tensor.topk.contests import without_topk

        return replace(program, steps=without_topk(program, remarks))


def has_topk(program: Program) -> bool:
    return bool(find(program.steps, TopK))
