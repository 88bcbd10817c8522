"""Orders of loops that follow a statement's conditions on indices, as others follow its operands' levels."""

from __future__ import annotations

from functools import lru_cache

from sparsec.ir.node import find
from sparsec.ir.presence import Equation
from sparsec.ir.support import Support, both, sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, Reduction, free_indices
from sparsec.passes.analysis.layouts import result_of, storage_order
from sparsec.passes.analysis.regions import constrained_indices, constraints_in, region_of, visited_region
from sparsec.passes.sparsify.spans import Breadth, IndexSpan
from sparsec.passes.sparsify.traversal import Intersection, Union, traversal

_MOST_STARTS = 6


@lru_cache(maxsize=256)
def guided_orders(statement: Assign) -> tuple[tuple[Index, ...], ...]:
    """From each likely start, go on to the index that has the fewest coordinates left."""
    if not (tied := constrained_indices(statement.value)):
        return ()
    region = both(region_of(statement.value), *map(visited_region, find(statement.value, Reduction)))
    leading = [index for access in sparse_patterns(statement) for index in storage_order(access)[:1]]
    indices = list(dict.fromkeys([*storage_order(result_of(statement)), *leading, *find(statement, Index)]))
    starts = [index for index in indices if index in tied or index in leading][:_MOST_STARTS]
    given = _given_by_equations(region)

    def completed(order: list[Index]) -> tuple[Index, ...]:
        while rest := [index for index in indices if index not in order]:
            order.append(min(rest, key=lambda index: _rank(index, region, order, by_ties(index))))
        return tuple(order)

    def by_ties(index: Index) -> int:
        return (index not in leading) + (index not in tied) + 3 * (index in given and index not in leading)

    orders = [completed([start]) for start in starts]
    if given.intersection(statement.indices):  # A scatter goes through its largest operand as that is stored.
        operands = sorted(find(statement.value, Access), key=lambda at: (not at.tensor.is_sparse, -at.tensor.rank))
        stored = [index for access in operands for index in storage_order(access)]
        order: list[Index] = []
        for index in dict.fromkeys(
            each for each in (*stored, *indices) if each not in given.intersection(statement.indices)
        ):
            order += [index] * (index not in order)
            order += [each for each in indices if each not in order and _rank(each, region, order, 0) == Breadth.POINT]
        orders.insert(0, completed(order))
    return tuple(orders)


def _given_by_equations(region: Support) -> set[Index]:
    """The indices that equal a subscript which could not be solved for its own indices one by one."""
    equations = (each for each in constraints_in(region) if isinstance(each, Equation))
    sides = (pair for each in equations for pair in ((each.left, each.right), (each.right, each.left)))
    return {
        index
        for index, other in sides
        if isinstance(index, Index) and len(free_indices(other)) > (0 if find(other, Access) else 1)
    }


def _rank(index: Index, region: Support, bound: list[Index], unlikeliness: int) -> int:
    match traversal(index, region, bound):
        case Intersection(IndexSpan(breadth=breadth, spread=spread)) if breadth <= Breadth.WINDOW:
            return Breadth.SLICE if spread else breadth
        case Intersection(Access() as driver) if not set(free_indices(driver)).isdisjoint(bound):
            return Breadth.WINDOW
        case Union():
            return Breadth.SLICE
    return Breadth.WEDGE + unlikeliness
