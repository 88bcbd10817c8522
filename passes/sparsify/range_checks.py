"""Range checks as statements and steps: a quick test of the subscripts alone, and behind it the exact one.

check c[e] in 0..N where g[e]   ->   prepare: suspect = max(e: unsigned(c[e])) >= N
                                     if suspect:
                                       prepare: first = min(e: e where g[e] and c[e] outside 0..N)
                                       if first < E: fail with "the subscript is {}", c[first]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from sparsec.ir.encodings import dense
from sparsec.ir.loop import For, Iterations
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, find, rewrite, substitute
from sparsec.ir.scalar import (
    FALSE,
    TRUE,
    Cast,
    Expr,
    Var,
    all_of,
    any_of,
    cast,
    conjuncts_of,
    constant,
    minimum,
    unequal,
)
from sparsec.ir.steps import Check, Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import Clamp, RangeCheck, clamped
from sparsec.ir.tensor import Access, Assign, Index, Reduction, free_indices
from sparsec.ir.types import DType
from sparsec.passes.analysis.liveness import reads, writes
from sparsec.passes.analysis.nests import is_on_host
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.fused import Fused
from sparsec.passes.step_builder import StepBuilder


def gathered(steps: Steps) -> list[Step | list[RangeCheck]]:
    """The steps, without the checks that have passed, and with each other one beside the last if it can run there."""
    result: list[Step | list[RangeCheck]] = []
    passed: set[Expr] = set()
    group: list[RangeCheck] = []
    changed: set[str] = set()
    for step in steps:
        if not isinstance(step, RangeCheck):
            result.append(step)
            changed |= (written := _written(step))
            passed = {each for each in passed if written.isdisjoint(reads(each))}
            group = group if isinstance(step, Assign | Fused) else []
        elif passed.isdisjoint((failure := _numbered(step.fails), _numbered(step.strays))):
            if not group or not changed.isdisjoint(reads(step)):
                group, changed = [], set()
                result.append(group)
            group.append(step)
            passed.add(failure)
    return result


def _written(step: Step) -> frozenset[str]:
    return writes(step.steps if isinstance(step, Fused) else step)


def _numbered(expr: Expr) -> Expr:
    """The same, whatever its indices are called."""
    return substitute(expr, {at: Index(f"at.{place}", at.extent) for place, at in enumerate(free_indices(expr))})


@dataclass(frozen=True)
class RangeTests:
    """`lower` takes statements to kernels."""

    names: Names
    lower: Callable[[Steps], Steps]

    def steps(self, checks: Sequence[RangeCheck]) -> Steps:
        """The host waits once for them all. Each test is kept apart, since only some operands may be bound."""
        steps = StepBuilder(self.names, checks[0].label)
        tests = list({_numbered_inside(test): None for check in checks for test in _quick_tests(check, checks)})
        on_host = [test for test in tests if is_on_host(test, ())]
        tests = [test for test in tests if test not in on_host]
        for place, test in enumerate(tests) if len(tests) > 1 else ():
            with steps.prepare():
                tests[place] = self._computed(steps, "strays", test)
        if tests:
            with steps.prepare():
                on_host.append(unequal(self._fetched(steps, "suspect", any_of(tests)), 0))
        with steps.when(any_of(on_host)):
            for check in checks:
                self._report(steps, check)
        return steps.steps

    def _report(self, steps: StepBuilder, check: RangeCheck) -> None:
        fails, values, indices = check.fails, check.values, check.indices
        with steps.prepare():
            test = Reduction(Monoid.MIN, indices, indices[0], fails) if indices else fails
            found = self._fetched(steps, "first", test, is_rare=check.guard == TRUE)
        with steps.when(found < indices[0].extent if indices else unequal(found, 0)):
            for place, index in enumerate(indices):
                if place:
                    found = self._fetched(steps, "first", Reduction(Monoid.MIN, indices[place:], index, fails), True)
                fails, values = substitute(fails, {index: found}), substitute(values, {index: found})
            shown = tuple(
                each if is_on_host(each, ()) else self._fetched(steps, "shown", each, True) for each in values
            )
            steps.add(Check(FALSE, check.message, shown, span=check.span))

    def _computed(self, steps: StepBuilder, hint: str, value: Expr, is_rare: bool = False) -> Access:
        held = TensorDecl(self.names.fresh(hint), value.type.element, (), dense(0))
        lowered = self.lower((Assign(held, (), value, steps.label),))
        steps.add(*(rewrite(lowered, self._plain) if is_rare else lowered))
        return Access(held, ())

    def _fetched(self, steps: StepBuilder, hint: str, value: Expr, is_rare: bool = False) -> Var:
        return steps.read(hint, self._computed(steps, hint, value, is_rare).tensor.values, 0)

    def _plain(self, node: Node) -> Node:
        """What runs only before an error is not worth the time to compile it for vectors, nor for a CPU's threads."""
        if not isinstance(node, For) or self.names.target.subgroup > 1:
            return node
        return replace(node, unroll=1, iterations=Iterations.SEQUENTIAL)


def _numbered_inside(test: Expr) -> Expr:
    indices = dict.fromkeys(find(test, Index))
    return substitute(test, {at: Index(f"at.{place}", at.extent) for place, at in enumerate(indices)})


def _quick_tests(check: RangeCheck, group: Sequence[RangeCheck]) -> Iterator[Expr]:
    """One of them holds if the check fails."""
    conditions = conjuncts_of(check.guard)
    if conditions and is_on_host(conditions[0], ()):  # As where only an empty tensor has no room for the subscript.
        yield conditions[0]
        return
    pending = {(other.subscript, other.extent) for other in group}

    def safe(node: Node) -> Node:
        """The checks before this one have yet to pass."""
        if not isinstance(node, Access):
            return node
        pairs = zip(node.subscripts, node.tensor.shape, strict=True)
        return replace(
            node, subscripts=tuple(clamped(*pair) if _may_stray(*pair, pending) else pair[0] for pair in pairs)
        )

    subscript, guard = rewrite((check.subscript, all_of(_worth_testing(check))), safe)
    sparse = [each for each in dict.fromkeys(find(subscript, Access)) if each.tensor.is_sparse and free_indices(each)]
    if sparse and not find(subscript, Reduction):
        yield _strays(substitute(subscript, {each: constant(0, each.type) for each in sparse}), check.extent, TRUE)
        guard &= any_of(cast(each, DType.BOOL) for each in sparse)
    yield _strays(subscript, check.extent, guard)


def _may_stray(subscript: Expr, extent: Expr, pending: set[tuple[Expr, Expr]]) -> bool:
    is_data = bool(find(subscript, Access)) and not isinstance(subscript, Clamp)
    return is_data or (subscript, extent) in pending


def _worth_testing(check: RangeCheck) -> list[Expr]:
    """The guards that read no more than the subscript does. All, if it has more points than any of its operands."""
    subscript, conditions = check.subscript, conjuncts_of(check.guard)
    indices = set(free_indices(subscript))
    if not any(indices <= set(free_indices(each)) for each in find(subscript, Access)):
        return conditions
    return [each for each in conditions if reads(each) <= reads(subscript) and indices.issuperset(free_indices(each))]


def _strays(subscript: Expr, extent: Expr, guard: Expr) -> Expr:
    """Without a sign, a negative number is too large. So one maximum tells, in lanes as narrow as the operand's."""
    indices = free_indices(guard & (subscript < extent))
    if not indices:
        return guard & ((subscript < 0) | (subscript >= extent))
    if isinstance(subscript, Cast) and subscript.operand.type is DType.I32:
        number, limit = cast(subscript.operand, DType.U32), cast(minimum(extent, 1 << 31), DType.U32)
    else:
        number, limit = cast(subscript, DType.U64), cast(extent, DType.U64)
    return Reduction(Monoid.MAX, indices, number, guard) >= limit
