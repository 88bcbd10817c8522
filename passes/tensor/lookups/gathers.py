"""The `gathers` pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.node import Node, Tree, find, map_children
from sparsec.ir.program import Program
from sparsec.ir.tensor import Access, Assign
from sparsec.passes.analysis.layouts import is_gathered
from sparsec.passes.base import Pass, Remarks, Stage
from sparsec.passes.builder import Names


@dataclass(frozen=True)
class Gathers(Pass):
    """Copy out the part of a sparse operand that computed subscripts pick, unless loops can go straight to it.

    y[i] = sum(j: A[i, p[j]] * x[j])   ->   prepare: T[i, j] = sum(k: A[i, k] where k == p[j])
                                            y[i] = sum(j: T[i, j] * x[j])

    A[rows[r], j] and A[r[e], c[e]] stay, as they only locate a row or an entry.
    """

    name = "gathers"
    stage = Stage.TENSOR

    def run(self, program: Program, remarks: Remarks) -> Program:
        if not any(map(is_gathered, find(program, Access))):
            remarks.declined(None, "no sparse operand has a computed subscript")
            return program
        from sparsec.passes.tensor.lookups.extraction import Extraction

        extraction = Extraction(program, Names(program), remarks)

        def visit(node: Node) -> Tree:
            return extraction.steps(node) if isinstance(node, Assign) else map_children(node, visit)

        return replace(program, steps=map_children(program.steps, visit))
