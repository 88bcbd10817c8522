"""Where an expression in index notation can be present, judged by storage alone: what its loops have to visit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from sparsec.ir.node import Tree, find
from sparsec.ir.presence import Equation, Holds, Leaf, Logic, as_condition, present
from sparsec.ir.scalar import TRUE, Binary, Expr
from sparsec.ir.tensor import Access, Index, Reduction, Stored, free_indices


@dataclass(frozen=True)
class AllOf:
    parts: tuple[Support, ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[Support, ...]


@dataclass(frozen=True)
class Somewhere:
    """`part` holds for some value of `indices`."""

    indices: tuple[Index, ...]
    part: Support


@dataclass(frozen=True)
class Inequality:
    """A comparison of integers that an index takes part in. Only the regions of loops have these, and no `support`."""

    condition: Binary


Constraint = Equation | Inequality
Support = Access | Constraint | AllOf | AnyOf | Somewhere
"""A condition on a point. An `Access` holds where that sparse tensor stores an entry."""

EVERYWHERE, NOWHERE = AllOf(()), AnyOf(())


def both(*parts: Support) -> Support:
    return _joined(AllOf, parts, NOWHERE)


def either(*parts: Support) -> Support:
    return _joined(AnyOf, parts, EVERYWHERE)


def _joined(kind: type[AllOf] | type[AnyOf], parts: tuple[Support, ...], decisive: Support) -> Support:
    flat = tuple({inner: None for part in parts for inner in (part.parts if isinstance(part, kind) else (part,))})
    if decisive in flat:
        return decisive
    return flat[0] if len(flat) == 1 else kind(flat)


FORMULAS = Logic[Support](lambda parts: both(*parts), lambda parts: either(*parts))


@lru_cache(maxsize=4096)  # The cost model asks again and again.
def support(expr: Expr) -> Support:
    """A condition that holds wherever `expr` is present."""
    return present(expr, _by_storage, FORMULAS)


def condition_support(condition: Expr) -> Support:
    """A condition that holds wherever the `bool` `condition` is true. Unlike `support`, it sees equations."""
    return as_condition(condition, support, _by_storage, FORMULAS)


def _by_storage(leaf: Leaf) -> Support:
    match leaf:
        case Holds(condition):
            return condition_support(condition)
        case Reduction(_, indices):
            inner = visited_support(leaf)
            return inner if inner in (EVERYWHERE, NOWHERE) else Somewhere(indices, inner)
    return leaf


def is_pattern(condition: Expr) -> bool:
    """Whether the condition holds just where a sparse tensor has an entry."""
    return isinstance(condition, Stored) or (isinstance(condition, Access) and not condition.tensor.stores_values)


def visited_support(reduction: Reduction) -> Support:
    """The points that a reduction has to visit. At the others it meets nothing, or, if `counts_zeros`, a zero."""
    if reduction.monoid.ignores_zeros or reduction.condition == TRUE:
        return both(condition_support(reduction.condition), support(reduction.body))
    return condition_support(reduction.condition)


def counts_zeros(reduction: Reduction) -> bool:
    """Whether the points that a reduction does not visit bring it a zero that matters."""
    return not reduction.monoid.ignores_zeros and reduction.condition == TRUE and support(reduction.body) != EVERYWHERE


def required(region: Support) -> tuple[Access, ...]:
    """The accesses that are stored wherever `region` holds."""
    match region:
        case Access():
            return (region,)
        case AllOf(parts):
            return tuple({access: None for part in parts for access in required(part)})
        case AnyOf((first, *others)):
            return tuple(access for access in required(first) if all(access in required(other) for other in others))
        case Somewhere(_, part):
            return required(part)
    return ()


def leaves(region: Support) -> tuple[Access | Constraint, ...]:
    match region:
        case AllOf(parts) | AnyOf(parts):
            return tuple({leaf: None for part in parts for leaf in leaves(part)})
        case Somewhere(_, part):
            return leaves(part)
    return (region,)


def sparse_patterns(tree: Tree) -> tuple[Access, ...]:
    """The distinct sparse patterns that `tree` reads, in reading order."""
    return tuple({access.pattern: None for access in find(tree, Access) if access.tensor.is_sparse})


def sparse_indices(region: Support) -> set[Index]:
    """The indices along which `region`, which is not `NOWHERE`, holds only here and there."""
    match region:
        case Access():
            return set(free_indices(region))
        case Equation(left, right):
            return {*free_indices(left), *free_indices(right)}
        case Inequality():
            return set()
        case AllOf(parts):
            return set().union(*map(sparse_indices, parts))
        case AnyOf(parts):
            return set.intersection(*map(sparse_indices, parts))
        case Somewhere(_, part):
            return sparse_indices(part)


def has_fill(value: Expr, indices: tuple[Index, ...]) -> bool:
    """Whether the zeros of a value over these indices are no entries: it is dense along one, or has padding."""
    region = support(value)
    is_dense = region != NOWHERE and not sparse_indices(region).issuperset(indices)
    return is_dense or reads_padding(value)


def reads_padding(value: Expr) -> bool:
    return any(access.tensor.encoding.is_padded for access in sparse_patterns(value))
