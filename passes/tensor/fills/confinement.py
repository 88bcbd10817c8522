"""Computing a dense temporary only where its readers' conditions on indices let it through.

S[i, j] = sum(d: Q[i, d] * K[j, d])                 S[i, j] = sum(d: Q[i, d] * K[j, d]) where abs(i - j) <= w
m[i] = max(j: S[i, j] where abs(i - j) <= w)   ->   m[i] = max(j: S[i, j] where abs(i - j) <= w)

It is then mostly zeros, and is held as its entries like any other such temporary.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from sparsec.ir.node import Node, children, substitute
from sparsec.ir.scalar import TRUE, Expr, all_of, any_of, conjuncts_of
from sparsec.ir.steps import Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import relies_on_checks
from sparsec.ir.tensor import Access, Assign, Reduction, Where, free_indices
from sparsec.passes.analysis.liveness import reads, writes
from sparsec.passes.analysis.regions import is_plain
from sparsec.passes.base import Remarks
from sparsec.passes.tensor.fills.relations import exceptions_of


def with_temporaries_confined(steps: Steps, results: Collection[str], remarks: Remarks) -> Steps:
    """From the last statement back, since one that is confined confines what it reads."""
    later: Steps = ()
    for step in reversed(steps):
        is_matrix = isinstance(step, Assign) and step.target.rank > 1 and not step.target.is_sparse
        if isinstance(step, Assign) and is_matrix and step.target.name not in results:
            step = _confined(step, later, remarks)
        later = step, *later
    return later


def _confined(producer: Assign, later: Steps, remarks: Remarks) -> Assign:
    masks = []
    for use, around in _uses(later, producer.target, ()):
        mask = all_of(each for each in around if set(free_indices(each)) <= set(use.subscripts))
        if not use.is_whole or mask == TRUE or exceptions_of(mask) != mask:
            return producer
        masks.append(substitute(mask, dict(zip(use.subscripts, producer.indices, strict=True))))
    condition, changing = any_of(dict.fromkeys(masks)), writes(later)
    is_confined = isinstance(producer.value, Where) and producer.value.condition == condition
    if not masks or is_confined or not changing.isdisjoint({producer.target.name, *reads(condition)}):
        return producer
    remarks.applied(producer.label, "computed only where its readers' conditions on indices hold")
    return replace(producer, value=Where(condition, producer.value))


def _uses(
    tree: Node | Steps, tensor: TensorDecl, around: tuple[Expr, ...]
) -> Iterator[tuple[Access, tuple[Expr, ...]]]:
    """Each use of the tensor, with the tests of indices and dense operands outside which it is not evaluated."""
    if isinstance(tree, Access) and tree.tensor == tensor:
        yield tree, around
    elif isinstance(tree, Where | Reduction):
        yield from _uses(tree.condition, tensor, around)
        plain = (each for each in conjuncts_of(tree.condition) if is_plain(each) and tensor.name not in reads(each))
        yield from _uses(tree.body, tensor, (*around, *(each for each in plain if not relies_on_checks(each))))
    else:
        for child in children(tree):
            yield from _uses(child, tensor, around)
