"""A sum that meets no stored entry is absent, and silences a NaN beside it. What takes its place must do so too."""

from __future__ import annotations

from sparsec.ir.node import Node, find, map_children
from sparsec.ir.scalar import Binary, Expr, Select, constant
from sparsec.ir.support import can_annihilate, required, support
from sparsec.ir.tensor import Access, Index, Reduction
from sparsec.ir.types import DType
from sparsec.passes.pruning.constants import Constants
from sparsec.tensor import Array


def is_scaled(value: Expr, reduction: Reduction) -> bool:
    """Whether the sum stands within a product or a quotient, where alone it matters if it is absent."""
    return any(_scales(node, reduction) for node in find(value, Binary))


def _scales(node: Node, reduction: Reduction) -> bool:
    return isinstance(node, Binary) and can_annihilate(node) and reduction in find(node, Reduction)


def with_empty_rows_tested(
    value: Expr, reduction: Reduction, weights: Access, row: Index, has_entries: Array, constants: Constants
) -> Expr:
    """The same value, but no longer relying on the sum's absence. `weights` are its only sparse operand."""
    if has_entries.all() or not is_scaled(value, reduction):
        return value
    test = Access(constants.add_array(f"{weights.tensor.name}.used", has_entries, DType.BOOL), (row,))

    def tested(node: Node) -> Node:
        if not isinstance(node, Expr) or node == reduction:
            return node
        inner = map_children(node, tested)
        vanishes = _scales(node, reduction) and weights in required(support(node))
        return Select(test, inner, constant(0, node.type)) if vanishes else inner

    changed = tested(value)
    assert isinstance(changed, Expr)
    return changed
