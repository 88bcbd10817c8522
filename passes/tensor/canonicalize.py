"""`canonicalize`: the simplest statements that give the same results."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.node import Node, find, map_children, rewrite
from sparsec.ir.notation import format_expr
from sparsec.ir.program import Program
from sparsec.ir.steps import Step, Steps
from sparsec.ir.tensor import Assign, Reduction, Repeat
from sparsec.passes.analysis.liveness import (
    Live,
    copied,
    live_at_end,
    live_before,
    live_between_rounds,
    reading_originals,
)
from sparsec.passes.base import Pass, Remarks, Stage
from sparsec.passes.sparsify.fused import Fused
from sparsec.passes.tensor.contraction_order import in_cheap_order
from sparsec.passes.tensor.identities import simplified


@dataclass(frozen=True)
class Canonicalize(Pass):
    """Drop needless statements, fold constants, and contract products in a cheap order.

    t[k] = 1 * x[k]
    y[i] = sum(k: sum(j: A[i, j] * B[j, k]) * t[k])   ->   y[i] = sum(j: A[i, j] * sum(k: B[j, k] * x[k]))
    """

    name = "canonicalize"
    stage = Stage.TENSOR

    def run(self, program: Program, remarks: Remarks) -> Program:
        def folded(node: Node) -> Node:
            return map_children(node, simplified) if isinstance(node, Assign) else node

        def ordered(node: Node) -> Node:
            if isinstance(node, Assign):
                is_scatter = any(each.needs_a_term for each in find(node, Reduction))  # Its equations belong together.
                return node if is_scatter else in_cheap_order(node, program)
            # In what is fused already, the copies of a sum must stay alike.
            return node if isinstance(node, Fused) else map_children(node, ordered)

        steps = reading_originals(rewrite(program.steps, folded))
        steps = map_children(_needed(steps, live_at_end(program)), ordered)
        _remark(program.steps, steps, remarks)
        return program if steps == program.steps else replace(program, steps=steps)


def _needed(steps: Steps, live: Live) -> Steps:
    backwards: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Assign) and (step.target.name not in live or copied(step) == step.target):
            continue
        if isinstance(step, Repeat):
            step = replace(step, body=_needed(step.body, live_between_rounds(step, live)))
            if not step.body and step.condition is None:  # With a condition, it may still have to warn.
                continue
        backwards.append(step)
        live = live_before([step], live)
    return tuple(reversed(backwards))


def _remark(before: Steps, after: Steps, remarks: Remarks) -> None:
    now = {statement.label: statement for statement in find(after, Assign)}
    for label, statement in {statement.label: statement for statement in find(before, Assign)}.items():
        if label not in now:
            remarks.applied(label, "removed: no result depends on it")
        elif now[label] != statement:
            remarks.applied(label, f"now {format_expr(now[label].value)}")
        else:
            remarks.declined(label, "it is needed, nothing in it folds, and no other order of its sums is cheaper")
