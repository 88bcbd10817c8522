"""A loop's body without the checks that it repeats, and without sparse temporaries that only name a row."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.control import AssignSlab, ForLoop, IfElse
from sparsec.ir.node import Node, find, rewrite, substitute
from sparsec.ir.scalar import TRUE, Expr
from sparsec.ir.steps import Step, Steps
from sparsec.ir.subscripts import RangeCheck, clamped, unclamped
from sparsec.ir.tensor import Access, Assign, Reduction, Repeat, Stored
from sparsec.passes.analysis.liveness import Live, reads
from sparsec.passes.analysis.presence import presence_of
from sparsec.passes.sweeps.lifetimes import changed, needed_before


def checked_once(steps: Steps, passed: frozenset[Expr] = frozenset()) -> Steps:
    """`passed` has the clamps that are known to change nothing."""

    def plain(node: Node) -> Node:
        return unclamped(node) if isinstance(node, Expr) and node in passed else node

    kept: list[Step] = []
    for step in steps:
        later = frozenset(each for each in passed if not reads(each) & changed(step))
        match step:
            case IfElse(condition, if_true, if_false):
                step = IfElse(rewrite(condition, plain), checked_once(if_true, passed), checked_once(if_false, passed))
            case ForLoop() | Repeat():
                step = replace(step, body=checked_once(step.body, later))
            case _:
                step = rewrite(step, plain)
        if isinstance(step, RangeCheck):
            if (clamp := clamped(step.subscript, step.extent)) in passed:
                continue
            later |= {clamp} if step.guard == TRUE and not step.indices else set()
        kept.append(step)
        passed = later
    return tuple(kept)


def with_rows_inlined(steps: Steps, live: Live) -> Steps:
    """The tensors in `live` are needed after the steps."""
    for place, step in enumerate(steps):
        if isinstance(step, Assign) and (rest := _inlined(step, steps[place + 1 :], live)) is not None:
            return *steps[:place], *with_rows_inlined(rest, live)
    return steps


def _inlined(row: Assign, later: Steps, live: Live) -> Steps | None:
    target = row.target
    if not target.is_sparse or row.drops_zeros or not target.stores_values or find(row, Reduction):
        return None
    if target.name in live | changed(later) or target.encoding.is_padded:
        return None
    for place, step in enumerate(later):
        rest = later[place + 1 :] if isinstance(step, Assign | AssignSlab) else later[place:]
        if changed(step) & reads(row) and target.name in needed_before(rest, frozenset()):
            return None

    def value_at(access: Access) -> Expr:
        return substitute(row.value, dict(zip(row.indices, access.subscripts, strict=True)))

    tests = {each: presence_of(value_at(each.access)) for each in find(later, Stored) if each.access.tensor == target}
    return substitute(
        later, {**tests, **{each: value_at(each) for each in find(later, Access) if each.tensor == target}}
    )
