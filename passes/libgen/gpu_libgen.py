"""`gpu-libgen`: hand the products that cuSPARSE knows to it, and leave the rest to be sparsified."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.node import Node, Tree, find, map_children
from sparsec.ir.program import Program
from sparsec.ir.steps import Branch, Step
from sparsec.ir.tensor import Assign, Repeat
from sparsec.passes.base import Remarks, SchedulingPass, Stage
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.fused import Fused


@dataclass(frozen=True)
class GpuLibgen(SchedulingPass):
    """Call cuSPARSE for SpMV, SpMM, SDDMM and SpGEMM, and cuSPARSELt for 2:4 products.

    y[i] = relu(sum(j: x[j] * A[j, i]))   ->   prepare: analyse plan = spmv(transpose A)
                                               call plan(A, x) -> t
                                               y[i] = relu(t[i])
    """

    name = "gpu-libgen"
    stage = Stage.TENSOR

    def run(self, program: Program, remarks: Remarks) -> Program:
        from sparsec.passes.libgen.statements import with_calls

        names = Names(program)

        def visit(node: Node) -> Tree:
            match node:
                case Assign() if self.applies_to(node.label):
                    return with_calls(node, names, program.target.deterministic, remarks)
                case Fused(steps):
                    changed = map_children(steps, visit)
                    return node if changed == steps else changed
                case Repeat() | Branch():
                    return map_children(node, lambda child: visit(child) if isinstance(child, Step) else child)
            return node

        steps = map_children(program.steps, visit)
        if not find(program, Assign):
            remarks.declined(None, "no statement in index notation is left")
        return program if steps == program.steps else replace(program, steps=steps)
