"""The `gathers` pass."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from sparsec.ir.control import targets_in
from sparsec.ir.node import Node, Tree, find, map_children
from sparsec.ir.program import Program
from sparsec.ir.steps import Prepare
from sparsec.ir.tensor import Access, Assign, Reduction
from sparsec.ir.types import Kind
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
        lists = _lists_of_subscripts(program)
        if not lists and not any(map(is_gathered, find(program, Access))):
            remarks.declined(None, "no sparse operand has a computed subscript")
            return program
        from sparsec.passes.tensor.lookups.extraction import Extraction

        extraction = Extraction(program, Names(program), remarks)

        def visit(node: Node) -> Tree:
            if not isinstance(node, Assign):
                return node if isinstance(node, Prepare) else map_children(node, visit)
            if node not in lists:
                return extraction.steps(node)
            remarks.applied(node.label, "it lists subscripts, and is kept for as long as its operands are")
            return Prepare((node,))

        steps = map_children(program.steps, visit)
        return program if steps == program.steps else replace(program, steps=steps)


def _lists_of_subscripts(program: Program) -> set[Assign]:
    """The statements that turn integers into subscripts for sparse results, as a mesh's nodes into its unknowns."""
    scatters = (each.condition for each in find(program, Reduction) if each.needs_a_term)
    wanted = {access.tensor for condition in scatters for access in find(condition, Access)}
    if not wanted:
        return set()
    assigned, found = Counter(targets_in(program)), set()
    for statement in reversed(find(program, Assign)):
        target, operands = statement.target, {access.tensor for access in find(statement.value, Access)}
        is_own = target in wanted and assigned[target] == 1 and target not in (*program.arguments, *program.results)
        if (
            is_own
            and target.rank
            and all(it.dtype.kind <= Kind.INTEGER and not it.is_sparse for it in (target, *operands))
        ):
            found.add(statement)
            wanted |= operands
    return found
