"""Moving reductions into statements of their own, where computing them in place would repeat or misorder work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, children, find, rewrite, substitute
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Const, factors_of
from sparsec.ir.support import Somewhere, can_annihilate, leaves, sparse_patterns, support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, free_indices
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.layouts import is_affordable, result_of, storage_order, temporary
from sparsec.passes.sparsify.ordering import Plan, Planner

_OVERHEAD = 1.5
"""A split must save this many times the cost of the statement that it adds."""


def cheapest_plans(statement: Assign, planner: Planner, names: Names) -> list[Plan]:
    """The statement's plans with its sums nested as written, or joined so that their loops can come in any order."""
    forms = dict.fromkeys([rewrite(statement, _joined_sums), statement])
    choices = [_planned_parts(form, planner, names) for form in forms]
    return min(choices, key=lambda plans: sum(plan.cost for plan in plans))


def _joined_sums(node: Node) -> Node:
    """`sum(k: sum(j: a) * b)` as `sum(j, k: a * b)`, if a sparse operand in `a` has both indices."""
    if not isinstance(node, Reduction) or node.monoid is not Monoid.SUM:
        return node
    for inner in factors_of(node.body):
        if isinstance(inner, Reduction) and inner.monoid is Monoid.SUM and inner.condition == TRUE:
            body = substitute(node.body, {inner: inner.body})
            linked = (set(free_indices(access)) for access in sparse_patterns(inner))
            others = find(substitute(node, {inner: TRUE}), Index)
            is_alone = find(node, Reduction).count(inner) == 1 and set(inner.indices).isdisjoint(others)
            if is_alone and any(each & set(inner.indices) and each & set(node.indices) for each in linked):
                return _joined_sums(replace(node, indices=node.indices + inner.indices, body=body))
    return node


def _planned_parts(statement: Assign, planner: Planner, names: Names) -> list[Plan]:
    """Plans for statements that together compute `statement`, which is the last of them."""
    whole = planner.plan(statement)
    for reduction, enclosing in _inner_reductions(statement.value, storage_order(result_of(statement))):
        is_repeated = any(index not in free_indices(reduction) for index in enclosing)
        if reduction is statement.value or not (held := _holder(reduction, enclosing, statement, names, is_repeated)):
            continue
        indices = tuple(index for index in enclosing if index in held.subscripts)
        parts = _planned_parts(Assign(held.tensor, indices, reduction, statement.label), planner, names)
        rest = replace(statement, value=substitute(statement.value, {reduction: held}))
        # Inside a parallel loop, every thread would work out a single number for itself.
        is_one_number = is_repeated and not indices
        if is_one_number or _OVERHEAD * sum(part.cost for part in parts) + planner.plan(rest).cost < whole.cost:
            return parts + _planned_parts(rest, planner, names)
    return [whole]


def _inner_reductions(node: Node, enclosing: tuple[Index, ...]) -> Iterator[tuple[Reduction, tuple[Index, ...]]]:
    if isinstance(node, Reduction):
        yield node, enclosing
        enclosing += node.indices
    for child in children(node):
        yield from _inner_reductions(child, enclosing)


def _holder(
    reduction: Reduction, enclosing: tuple[Index, ...], statement: Assign, names: Names, is_repeated: bool
) -> Access | None:
    """A temporary for the reduction, unless it would have to be dense and so change the statement's meaning."""
    indices = [index for index in enclosing if index in free_indices(reduction)]
    region = support(reduction)
    sparse_indices = {i for leaf in leaves(region) if isinstance(leaf, Access) for i in free_indices(leaf)}
    in_place = not is_repeated and len(indices) == statement.target.rank
    must_stay_absent = in_place and isinstance(region, Somewhere) and _annihilates(reduction, statement)
    is_small = len(sparse_indices.intersection(indices)) < 2 and all(is_affordable(i, statement) for i in indices)
    is_like_result = in_place and not statement.target.is_sparse and not must_stay_absent
    sparse = isinstance(region, Somewhere) and not is_small and not is_like_result
    if must_stay_absent and not sparse:
        return None
    return temporary(names.fresh(statement.target.name), reduction, indices, statement, sparse=sparse)


def _annihilates(reduction: Reduction, statement: Assign) -> bool:
    """Whether the reduction, where it meets no entry, may have to silence a NaN or a zero divisor."""
    for node in find(statement.value, Binary):
        if can_annihilate(node):
            pairs = [(node.left, node.right), (node.right, node.left)][: 1 + (node.op is BinaryOp.MUL)]
            if any(reduction in find(mine, Reduction) and not isinstance(other, Const) for mine, other in pairs):
                return True
    return False
