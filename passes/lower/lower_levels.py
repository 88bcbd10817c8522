"""`lower-levels`: write the loads and the merge loops that walks and co-iterations stand for."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.loop import CoIterate, CoordinateAt, Kernel, LevelWalk, Load, Lookup, Probe
from sparsec.ir.node import Node, Tree, rewrite, walk
from sparsec.ir.program import Program
from sparsec.ir.steps import Steps
from sparsec.passes.analysis.nests import map_kernels
from sparsec.passes.base import Pass, Remarks, Stage
from sparsec.passes.builder import Names
from sparsec.passes.lower.merge_loops import merge_loops


@dataclass(frozen=True)
class LowerLevels(Pass):
    """Turn walks of levels into loads of positions and coordinates, and co-iterations into merge loops.

    for p in walk(A.level1 under i):      ->   for p in A.pos1[i]..A.pos1[i + 1]:
      let j = coordinate(A.level1, p)            let j = A.crd1[p]

    co-iterate j                          ->   while a < a_stop or b < b_stop:
        with found at p in walk(...) ...         let j = min(A.crd1[a], B.crd1[b]) ...
    """

    name = "lower-levels"
    stage = Stage.LOWER

    def run(self, program: Program, remarks: Remarks) -> Program:
        names = Names(program)
        labels: dict[str, None] = {}

        def merged(node: Node) -> Tree:
            return merge_loops(node, names) if isinstance(node, CoIterate) else node

        def lowered(kernel: Kernel) -> Steps:
            kinds = {type(node) for node in walk(kernel)}
            if kinds.isdisjoint((LevelWalk, CoordinateAt, CoIterate, Lookup, Probe)):
                return (kernel,)
            labels[kernel.label] = None
            if Probe in kinds:
                from sparsec.passes.lower.row_marks import with_marks

                kernel = with_marks(kernel, names)
            kernel = rewrite(rewrite(kernel, merged) if CoIterate in kinds else kernel, _as_loads)
            if Lookup not in kinds:
                return (kernel,)
            from sparsec.passes.lower.row_bitmaps import with_bitmaps

            return with_bitmaps(kernel, names)

        steps = map_kernels(program.steps, lowered)
        for label in labels:
            remarks.applied(label, "its levels are read by loads of positions and coordinates")
        if not labels:
            remarks.declined(None, "no loop walks a sparse level")
        return replace(program, steps=steps) if labels else program


def _as_loads(node: Node) -> Node:
    if isinstance(node, CoordinateAt):
        return Load(**vars(node))
    return node.range if isinstance(node, LevelWalk) else node
