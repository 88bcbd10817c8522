"""The points that loops have to visit: what storage allows (`ir/support.py`), less what conditions on indices rule out.

A `support` is part of a spec's meaning, since the front end infers encodings from it. A region only saves work.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from functools import lru_cache

from sparsec.ir.node import children, find, rewrite, substitute, walk
from sparsec.ir.presence import Equation, Holds, Leaf, is_always_present, is_read_by_form, present
from sparsec.ir.scalar import (
    NEGATED_ORDER,
    ZERO,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    UnaryOp,
    Var,
    cast,
)
from sparsec.ir.support import (
    EVERYWHERE,
    FORMULAS,
    NOWHERE,
    AllOf,
    AnyOf,
    Constraint,
    Inequality,
    Somewhere,
    Support,
    both,
    condition_support,
    counts_zeros,
    either,
    leaves,
    required,
    support,
    visited_support,
)
from sparsec.ir.tensor import Access, Index, Reduction, Stored, Where, ZeroFilled, free_indices
from sparsec.ir.types import INDEX, DType, Kind
from sparsec.passes.analysis.layouts import storage_order

_MOST_ALTERNATIVES, _MOST_FOLDS, _MOST_PERIODS = 128, 2, 6
_KEY_SCALE = 1 << 24
_NOT_STRICT = {BinaryOp.LT: BinaryOp.LE, BinaryOp.GT: BinaryOp.GE}
_OPPOSITE = NEGATED_ORDER | {BinaryOp.NE: BinaryOp.EQ}


@lru_cache(maxsize=4096)
def region_of(expr: Expr) -> Support:
    """A condition that holds wherever `expr` is present."""
    return _if_it_pays(_present(expr), support(expr))


@lru_cache(maxsize=4096)
def visited_region(reduction: Reduction) -> Support:
    """The points that a reduction has to visit, as `visited_support` gives them but for its conditions on indices."""
    return _if_it_pays(_terms(reduction), visited_support(reduction))


def narrowest_region(expr: Expr) -> Support:
    """As `region_of`, with the conditions on indices even where they save no more than a part of each list."""
    return _present(expr)


def narrowest_terms(reduction: Reduction) -> Support:
    """The same for `visited_region`."""
    region = _terms(reduction)
    return visited_support(reduction) if _alternatives(region) > _MOST_ALTERNATIVES else region


def constraints_in(region: Support) -> list[Constraint]:
    return [leaf for leaf in leaves(region) if not isinstance(leaf, Access)]


def confining_conditions(value: Expr) -> tuple[Expr, ...]:
    """The comparisons that narrow its loops, those of its reductions too."""
    regions = region_of(value), *map(visited_region, find(value, Reduction))
    return tuple(constraint.condition for region in regions for constraint in constraints_in(region))


def constrained_indices(value: Expr) -> set[Index]:
    """Those that a condition ties to another, which makes them the sides of a sparse matrix in all but name."""
    tied = map(free_indices, confining_conditions(value))
    return {index for indices in tied if len(indices) > 1 for index in indices}


def where_true(condition: Expr, listed: Collection[Access] = ()) -> Support:
    """A condition that holds wherever the `bool` `condition` is true, and the `listed` patterns have entries."""
    match condition:
        case Binary(BinaryOp.AND | BinaryOp.OR as op, left, right):
            return (both if op is BinaryOp.AND else either)(where_true(left, listed), where_true(right, listed))
        case ZeroFilled(operand):
            return where_true(operand)
        case Where(mask, body):
            return both(where_true(mask), where_true(body))
        case Unary(UnaryOp.NOT, Binary(BinaryOp.AND | BinaryOp.OR as op, left, right)):
            found = (either if op is BinaryOp.AND else both)(where_true(~left), where_true(~right))
            return found if constraints_in(found) else EVERYWHERE
        case Unary(UnaryOp.NOT, Binary(op, left, right)) if op in _OPPOSITE and left.type is INDEX:
            return _compared(Binary(_OPPOSITE[op], left, right))
        case Binary(op) if op.is_comparison and (found := _compared(condition, listed)) != EVERYWHERE:
            return both(found, _present(condition))
    return _present(condition)


def is_plain(expr: Expr) -> bool:
    """Whether this is arithmetic on indices and dense operands, in which nothing absent can silence a NaN."""
    for node in walk(expr):
        if isinstance(node, Reduction | Where | Stored) or (isinstance(node, Access) and node.tensor.is_sparse):
            return False
        if isinstance(node, Unary | Binary) and node.type.element.kind >= Kind.REAL and not is_always_present(node):
            return False
    return True


def indices_as_numbers(expr: Expr) -> set[Index]:
    """Those that are computed with, and do not only pick an element."""
    if isinstance(expr, Index):
        return {expr}
    operands = children(expr) if isinstance(expr, Unary | Binary | Cast | Select | ZeroFilled) else ()
    return {index for operand in operands if isinstance(operand, Expr) for index in indices_as_numbers(operand)}


def _present(expr: Expr) -> Support:
    return present(expr, _at_leaf, FORMULAS)


def _at_leaf(leaf: Leaf) -> Support:
    match leaf:
        case Holds(condition):
            return where_true(condition, required(condition_support(condition)))
        case Reduction(_, indices):
            inner = visited_region(leaf)
            return inner if inner in (EVERYWHERE, NOWHERE) else Somewhere(indices, inner)
    return leaf


def _terms(reduction: Reduction) -> Support:
    holds = where_true(reduction.condition, required(visited_support(reduction)))
    return both(holds, _present(reduction.body)) if reduction.monoid.ignores_zeros or counts_zeros(reduction) else holds


def _compared(comparison: Binary, listed: Collection[Access] = ()) -> Support:
    """Constraints on integers that follow from a comparison."""
    entries = {each: Var("entry", each.type) for each in find(comparison, Access) if each.pattern in listed}
    if comparison.op is BinaryOp.NE or not is_plain(substitute(comparison, entries)):
        return EVERYWHERE
    comparison = rewrite(comparison, lambda node: node.operand if isinstance(node, ZeroFilled) else node)
    op, left, right = comparison.op, comparison.left, comparison.right
    if left.type is DType.F64 and any(_as_integer(side) != Cast(side, INDEX) for side in (left, right)):
        # An integer that lies on one side of a real number does not lie on the other side of its whole part.
        return _compared(Binary(_NOT_STRICT.get(op, op), _as_integer(left), _as_integer(right)), listed)
    if op is BinaryOp.EQ and _is_join(left, right) and (not entries or indices_as_numbers(comparison)):
        return _equal(_as_key(left), _as_key(right))
    if left.type is not INDEX:
        return EVERYWHERE
    if op is BinaryOp.EQ and (indices_as_numbers(comparison) or is_read_by_form(comparison)):
        return _equal(left, right)
    return _unequal(comparison) if indices_as_numbers(comparison) else EVERYWHERE


def _is_join(left: Expr, right: Expr) -> bool:
    """Whether two numbers vary with different indices, so that few pairs of them may be equal."""
    one, other = set(free_indices(left)), set(free_indices(right))
    return bool(one and other) and one.isdisjoint(other) and left.type.element.kind in (Kind.INTEGER, Kind.REAL)


def _as_key(number: Expr) -> Expr:
    """An integer that equal numbers share, and few others."""
    return cast(number * _KEY_SCALE if number.type.element.kind is Kind.REAL else number, INDEX)


def _as_integer(real: Expr) -> Expr:
    match real:
        case Cast(operand) if operand.type is INDEX and indices_as_numbers(operand):
            return operand
    return Cast(real, INDEX)


def _equal(left: Expr, right: Expr) -> Support:
    for side, other in (left, right), (right, left):
        if isinstance(side, Unary) and side.op is UnaryOp.ABS:
            return either(Equation(side.operand, other), Equation(side.operand, ZERO - other))
    return Equation(left, right)


def _unequal(comparison: Binary) -> Support:
    """A band that wraps around is several: one for each case of the operation that folds it."""
    is_less = comparison.op in (BinaryOp.LT, BinaryOp.LE)
    sides = ((comparison.left, is_less), (comparison.right, not is_less))
    folds = [found for side, is_small in sides for found in _folds(side, is_small)]
    if not 0 < len(folds) <= _MOST_FOLDS:
        return Inequality(comparison)
    fold, cases = folds[0]
    return either(*(both(_unequal(substitute(comparison, {fold: value})), *within) for value, within in cases))


def _folds(expr: Expr, is_small: bool) -> Iterator[tuple[Expr, list[tuple[Expr, list[Support]]]]]:
    """Operations that let `expr` be small, or else great, in several places. Each equals one of its cases."""
    match expr if len(indices_as_numbers(expr)) > 1 else None:
        case Binary(BinaryOp.ADD | BinaryOp.SUB as op, left, right):
            yield from _folds(left, is_small)
            yield from _folds(right, is_small == (op is BinaryOp.ADD))
        case Binary(BinaryOp.MIN, left, right) if is_small:
            yield expr, [(left, []), (right, [])]
        case Unary(UnaryOp.ABS, operand) if not is_small:
            yield expr, [(operand, []), (ZERO - operand, [])]
        case Binary(BinaryOp.MOD, dividend, divisor) if (most := _periods(dividend, divisor)) <= _MOST_PERIODS:
            rests = [dividend - divisor * period for period in range(int(most) + 1)]
            yield expr, [(rest, [Inequality(Binary(BinaryOp.GE, rest, ZERO))]) for rest in rests]


def _periods(dividend: Expr, divisor: Expr) -> float:
    """At most so many times a positive divisor goes into it."""
    match dividend:
        case Binary(BinaryOp.ADD, left, right):
            return _periods(left, divisor) + _periods(right, divisor)
        case Binary(BinaryOp.SUB, left, Index() | Var() | Const()):
            return _periods(left, divisor)
        case Const(value):
            return value.real
    return 1 if divisor in (dividend, isinstance(dividend, Index) and dividend.extent) else math.inf


def _if_it_pays(region: Support, stored: Support) -> Support:
    """Where one walk meets each entry once, it is as quick to test the entries, and their rows stay easy to share."""
    if region == stored or _alternatives(region) > _MOST_ALTERNATIVES:
        return stored
    added = [set(free_indices(each.condition)) for each in constraints_in(region) if each not in leaves(stored)]
    operands = [leaf for leaf in leaves(stored) if isinstance(leaf, Access)]
    if not operands or not (required(stored) or len(operands) == len(leaves(stored))):
        return region
    order = storage_order(operands[0])
    is_one_walk = all(storage_order(each) == order for each in operands)
    return stored if is_one_walk and all(order and order[-1] in each <= set(order) for each in added) else region


def _alternatives(region: Support) -> int:
    """At most so many points has its lattice."""
    match region:
        case AllOf(parts):
            return math.prod(map(_alternatives, parts))
        case AnyOf(parts):
            return sum(map(_alternatives, parts))
        case Somewhere(_, part):
            return _alternatives(part)
    return 1
