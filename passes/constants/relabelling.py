"""Keeping only some slices of a temporary, or keeping them in another order, with no copy.

An index `i` becomes `order[i']`, in the statement that assigns the temporary and in the sums that read it. Constants
are cut and permuted to match, two tables in a row become one, and only operands that come at run time keep a lookup.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from sparsec.ir.node import Node, TreeT, find, rewrite, substitute
from sparsec.ir.program import Program
from sparsec.ir.scalar import Binary, BinaryOp, Cast, Const
from sparsec.ir.steps import Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import counts_zeros, required, sparse_patterns, visited_support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, free_indices
from sparsec.passes.analysis.liveness import reads, writes
from sparsec.passes.constants.constants import Constants, length_of, places
from sparsec.tensor import Array


def private_temporaries(steps: Steps, program: Program) -> set[TensorDecl]:
    """The dense tensors that one plain statement assigns and only plain statements read, so their layout is free."""
    assignments = Counter(name for step in steps for name in writes(step))
    others = reads(tuple(step for step in steps if not isinstance(step, Assign)))
    taken = others | {tensor.name for tensor in program.declared}
    targets = (step.target for step in steps if isinstance(step, Assign))
    return {
        tensor
        for tensor in targets
        if assignments[tensor.name] == 1 and tensor.name not in taken
        if not tensor.is_sparse and tensor.encoding.is_permutation
    }


def can_renumber(node: Assign | Reduction, index: Index, constants: Constants) -> bool:
    """The levels of a sparse operand cannot be walked through a table, and a product keeps its order."""
    if isinstance(node, Reduction) and node.is_ordered:
        return False
    walked = (each.tensor for each in sparse_patterns(node) if index in free_indices(each))
    return all(map(constants.is_sparse, walked)) and index not in equated_indices(node)


def equated_indices(node: Assign | Reduction) -> set[Index]:
    """An equation of indices makes a value absent where it is false, which one of table entries would not."""
    tests = (each for each in find(node, Binary) if each.op is BinaryOp.EQ and not find(each, Access))
    return {index for each in tests for index in free_indices(each)}


def visited(reduction: Reduction, index: Index, constants: Constants) -> Array:
    """Marks the coordinates of an index that the reduction cannot do without."""
    marks = np.ones(length_of(index.extent) or 0, bool)
    if can_renumber(reduction, index, constants) and not counts_zeros(reduction):
        for guard in required(visited_support(reduction)):
            if index in guard.subscripts:
                coordinates = constants.entries(guard.tensor).coords[guard.subscripts.index(index)]
                marks &= np.bincount(coordinates, minlength=len(marks)) > 0
    return marks


def relabelled(steps: Steps, tensor: TensorDecl, axis: int, order: Array, constants: Constants) -> Steps:
    """`tensor` is private, its statement `can_renumber` the axis, and `order` holds every slice that is read."""
    length, extent = length_of(tensor.shape[axis]) or 0, Const(len(order))
    smaller = replace(tensor, shape=(*tensor.shape[:axis], extent, *tensor.shape[axis + 1 :]))

    def renumbered(node: TreeT, index: Index) -> tuple[TreeT, Index]:
        new = Index(index.name, extent)
        return substitute(node, {index: constants.lookup(f"{tensor.name}.order", order, new)}), new

    def reading(node: Node) -> Node:
        if isinstance(node, Reduction):
            for index in node.indices:
                if follows(node, index):
                    (body, condition), new = renumbered((node.body, node.condition), index)
                    node = Reduction(node.monoid, substitute(node.indices, {index: new}), body, condition)
        return node

    def follows(reduction: Reduction, index: Index) -> bool:
        is_read = any(each.tensor == tensor and each.subscripts[axis] == index for each in find(reduction, Access))
        return (
            is_read
            and can_renumber(reduction, index, constants)
            and bool(np.isin(np.flatnonzero(visited(reduction, index, constants)), order).all())
        )

    def moved(node: Node) -> Node:
        if not isinstance(node, Access) or node.tensor != tensor:
            return node
        place = constants.lookup(f"{tensor.name}.place", places(order, length), node.subscripts[axis])
        return Access(smaller, (*node.subscripts[:axis], place, *node.subscripts[axis + 1 :]))

    changed = []
    for step in steps:
        if isinstance(step, Assign) and step.target == tensor:
            value, new = renumbered(step.value, step.indices[axis])
            indices = (*step.indices[:axis], new, *step.indices[axis + 1 :])
            step = _resolved(replace(step, target=smaller, indices=indices, value=value), constants)
        elif tensor.name in reads(step):
            step = _resolved(rewrite(rewrite(step, reading), moved), constants)
        changed.append(step)
    return tuple(changed)


def _resolved(tree: TreeT, constants: Constants) -> TreeT:
    """Cutting a table by a lookup composes the two, so one rule serves tables and weights alike."""
    done: dict[Access, Access] = {}

    def resolve(node: Node) -> Node:
        if isinstance(node, Access):
            if node not in done:
                done[node] = _without_lookups(node, constants)
            return done[node]
        return node

    return rewrite(tree, resolve)


def _without_lookups(access: Access, constants: Constants) -> Access:
    tensor, subscripts = access.tensor, list(access.subscripts)
    for axis, subscript in enumerate(access.subscripts):
        if isinstance(subscript, Cast) and (found := constants.looked_up(subscript)):
            table, place = found
            slices = np.arange(length_of(tensor.shape[axis]) or 0)
            if np.array_equal(table, slices):
                subscripts[axis] = place
            elif tensor in constants and len(np.intersect1d(table, slices)) == len(table):  # A spec's may be any.
                tensor, subscripts[axis] = constants.taken(tensor, axis, table), place
    return replace(access, tensor=tensor, subscripts=tuple(subscripts))
