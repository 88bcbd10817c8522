"""Loops in the form that a sweep takes: counted, checking each subscript once, and with no copy of a sparse row."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.control import AssignSlab, Break, ForLoop, IfElse
from sparsec.ir.encodings import dense
from sparsec.ir.node import Node, Tree, find, map_children, rewrite, substitute
from sparsec.ir.scalar import FALSE, ONE, TRUE, ZERO, Expr
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import RangeCheck, clamped, unclamped
from sparsec.ir.tensor import REPEAT_LABEL, Access, Assign, Reduction, Repeat, Stored
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.liveness import Live, reads
from sparsec.passes.analysis.presence import presence_of
from sparsec.passes.builder import Names
from sparsec.passes.sweeps.lifetimes import changed, needed_before, needed_between_rounds


def as_counted(repeat: Repeat, names: Names) -> tuple[Steps, ForLoop, Steps]:
    """A `for` that does what the repeat does, with the steps before and after it that give its warning."""
    counter, has_left = (TensorDecl(names.fresh("round"), dtype, (), dense(0)) for dtype in (INDEX, DType.BOOL))
    loop = ForLoop(counter, ZERO, repeat.count, ONE, repeat.body, span=repeat.span)
    if repeat.condition is None:
        return (), loop, ()

    def noting(step: Node) -> Tree:
        if isinstance(step, Break):
            return Assign(has_left, (), TRUE, REPEAT_LABEL), step
        return map_children(step, noting) if isinstance(step, IfElse) else step

    body = map_children((IfElse(~repeat.condition, (Break(),)), *repeat.body), noting)
    warning = IfElse(~Access(has_left, ()), (replace(repeat, count=ZERO, body=()),))
    return (Assign(has_left, (), FALSE, REPEAT_LABEL),), replace(loop, body=body), (warning,)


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
    """The tensors in `live` may be needed after the steps, or after a `break` among them."""
    done: list[Step] = []
    while steps:
        step, steps = steps[0], steps[1:]
        if isinstance(step, Assign) and (rest := _inlined(step, steps, live)) is not None:
            steps = rest
            continue
        if isinstance(step, IfElse):
            first, second = (with_rows_inlined(side, live | reads(steps)) for side in (step.if_true, step.if_false))
            step = replace(step, if_true=first, if_false=second)
        elif isinstance(step, ForLoop | Repeat):
            step = replace(step, body=with_rows_inlined(step.body, needed_between_rounds(step, live | reads(steps))))
        done.append(step)
    return tuple(done)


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
    values = {each: value_at(each) for each in find(later, Access) if each.tensor == target}
    return substitute(later, {**tests, **values})
