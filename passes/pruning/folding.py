"""Forward propagation: a term whose value is known leaves its sum, and its weight goes with it.

H[k, n] = relu(sum(j: V[k, j] * X[j, n]) + b[k])         where a row of V is empty, H is relu(b[k])
Y[i, n] = sum(k: W[i, k] * H[k, n])                 ->   Y[i, n] = sum(k: W'[i, k] * H[k, n]) + folded[i]
"""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.node import find, substitute
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Assign, Reduction
from sparsec.passes.pruning.empty_rows import is_scaled, with_empty_rows_tested
from sparsec.passes.pruning.facts import Knowledge, Terms


def folded(statement: Assign, knowledge: Knowledge) -> Assign:
    """Inner sums come first. Folding one changes those around it, which are then looked for again."""
    for reduction in reversed(find(statement, Reduction)):
        terms = knowledge.terms(reduction)
        if terms and terms.facts.known.any() and _may_fold(statement, reduction, terms):
            return folded(_without_known_terms(statement, reduction, terms, knowledge), knowledge)
    return statement


def _may_fold(statement: Assign, reduction: Reduction, terms: Terms) -> bool:
    """The sum will be present everywhere. That must not fill a sparse result, nor let a NaN through."""
    if statement.target.is_sparse:
        return False
    if not is_scaled(statement.value, reduction):
        return True
    is_outermost = not any(reduction in find(each.body, Reduction) for each in find(statement, Reduction))
    return is_outermost and sparse_patterns(statement) == (terms.weights,)


def _without_known_terms(statement: Assign, reduction: Reduction, terms: Terms, knowledge: Knowledge) -> Assign:
    constants, weights, dtype = knowledge.constants, terms.weights, reduction.type.element
    fewer = replace(weights, tensor=constants.selected(weights.tensor, ~terms.facts.known))
    rest, sums = substitute(reduction, {weights: fewer}), terms.sums(dtype)
    if not sums.any() and not is_scaled(statement.value, reduction):
        return substitute(statement, {reduction: rest})
    bias = Access(constants.add_array(f"{weights.tensor.name}.folded", sums, dtype), (terms.row,))
    value = with_empty_rows_tested(statement.value, reduction, weights, terms.row, terms.counts() > 0, constants)
    return replace(statement, value=substitute(value, {reduction: rest + bias}))
