"""Range checks as statements and steps: a quick test, and behind it the search for what to report.

check c[e] in 0..N where g[e]   ->   prepare: suspect = any(e: c[e] outside 0..N)
                                     if suspect:
                                       first = min(e: e where g[e] and c[e] outside 0..N)
                                       check first >= E else "the subscript is {}", c[first]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sparsec.ir.encodings import dense
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, find, rewrite, substitute
from sparsec.ir.scalar import FALSE, Expr, Var, any_of, unequal
from sparsec.ir.steps import Check, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import RangeCheck, clamped
from sparsec.ir.tensor import Access, Assign, Reduction, anywhere
from sparsec.passes.builder import Names
from sparsec.passes.step_builder import StepBuilder


def tests_for(checks: Sequence[RangeCheck], names: Names) -> Steps:
    """For checks that follow one another, the host waits only once."""
    steps = StepBuilder(names, checks[0].label)
    with steps.prepare():
        suspect = _fetched(steps, "suspect", any_of(dict.fromkeys(_quick_test(check, checks) for check in checks)))
    with steps.when(unequal(suspect, 0)):
        for check in checks:
            _report(steps, check)
    return steps.steps


def _quick_test(check: RangeCheck, others: Sequence[RangeCheck]) -> Expr:
    """Holds if the check fails. The others have not passed yet, so their subscripts are clamped."""
    pending = {(other.subscript, other.extent) for other in others}

    def safe(node: Node) -> Node:
        if not isinstance(node, Access):
            return node
        pairs = zip(node.subscripts, node.tensor.shape, strict=True)
        return replace(
            node,
            subscripts=tuple(clamped(*pair) if find(pair[0], Access) or pair in pending else pair[0] for pair in pairs),
        )

    return anywhere(rewrite(check.fails, safe))


def _report(steps: StepBuilder, check: RangeCheck) -> None:
    fails, values = check.fails, check.values
    with steps.when(unequal(_fetched(steps, "fails", anywhere(fails)), 0)):
        for place, index in enumerate(check.indices):
            first = _fetched(steps, "first", Reduction(Monoid.MIN, check.indices[place:], index, fails))
            fails, values = substitute(fails, {index: first}), substitute(values, {index: first})
        shown = tuple(_fetched(steps, "shown", value) if find(value, Access) else value for value in values)
        steps.add(Check(FALSE, check.message, shown, span=check.span))


def _fetched(steps: StepBuilder, hint: str, value: Expr) -> Var:
    held = TensorDecl(steps.names.fresh(hint), value.type.element, (), dense(0))
    steps.add(Assign(held, (), value, steps.label))
    return steps.read(hint, held.values, 0)
