"""Wide loads and stores for the feature loops of a kernel of teams."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import For, Kernel
from sparsec.ir.node import Node, find, map_children
from sparsec.ir.program import Target
from sparsec.ir.scalar import FALSE, TRUE, all_of
from sparsec.ir.steps import Steps
from sparsec.passes.builder import Names
from sparsec.passes.gpu.teams import Teams
from sparsec.passes.loop.predication import predicated
from sparsec.passes.loop.strides import Strides, memory_accesses
from sparsec.passes.loop.vectorize import alignment_condition, obstacle, vectorized
from sparsec.passes.step_builder import first_that_holds

_MOST_LANES = 8


def vectorize_kernel(kernel: Kernel, vl: int | None, target: Target, names: Names) -> tuple[Steps | None, str]:
    """The steps that replace the kernel, or None; and what was done, or why not.

    Wide accesses must be aligned, so the scalar kernel stays for extents that are no multiple of the vector's length.
    """
    features = kernel.schedule.features if isinstance(kernel.schedule, Teams) else ()
    body = predicated(kernel.body, names)
    loops = [loop for loop in find(body, For) if loop.var.name in features]
    if not loops:
        return None, "no dense loop runs across lanes"
    if why := next(filter(None, map(obstacle, loops)), None):
        return None, f"the loop across lanes has no vector form: {why}"
    lanes = vl or min(target.vector_bytes // max(map(_widest_element, loops)), _MOST_LANES)
    fits = all_of(dict.fromkeys(alignment_condition(loop, lanes) for loop in loops))
    if lanes == 1 or fits == FALSE:
        return None, "a vector would have one lane" if lanes == 1 else f"an extent is no multiple of {lanes}"

    def widen(node: Node) -> Node:
        if isinstance(node, For) and node.var.name in features:
            node = vectorized(node, lanes, aligned=True)
        return map_children(node, widen)

    wide = replace(kernel, name=names.fresh(kernel.name), body=map_children(body, widen))
    steps = first_that_holds([(fits, lambda: (wide,)), (TRUE, lambda: (kernel,))])
    return steps, f"{lanes} elements a lane" + (f" if the extents are multiples of {lanes}" if fits != TRUE else "")


def _widest_element(loop: For) -> int:
    strides = Strides(loop)
    return max((each.buffer.element.bytes for each in memory_accesses(loop) if strides.changes(each.index)), default=1)
