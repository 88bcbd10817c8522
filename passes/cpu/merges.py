"""Merging sorted lists without asking, at every step, which of them have run out.

    while a < a_stop or b < b_stop:               while a < a_stop and b < b_stop:
      let head = crd[a] if a < a_stop ...    ->     let head = crd[a] ...
                                                  while a < a_stop or b < b_stop: as before

Each step waits for the one before, so a merge takes as long as the chain from a position to the next.
"""

from __future__ import annotations

from sparsec.ir.loop import For, While
from sparsec.ir.node import Node, Tree, find, rewrite, substitute
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Expr, Select, all_of, select
from sparsec.ir.steps import Steps
from sparsec.passes.builder import Names
from sparsec.passes.loop.nests import leading_lets


def with_peeled_merges(steps: Steps, names: Names) -> Steps:
    def peel(node: Node) -> Tree:
        if not isinstance(node, While) or find(node.body, For) or find(node.body, While):
            return node
        (lets, rest), alive = leading_lets(node.body), _alternatives(node.condition)
        plain = substitute(lets, dict.fromkeys(alive, TRUE))
        if len(alive) < 2 or plain is lets:
            return node
        return names.refreshed(While(all_of(alive), (*rewrite(plain, _folded), *rest))), node

    return rewrite(steps, peel)


def _alternatives(condition: Expr) -> list[Expr]:
    match condition:
        case Binary(BinaryOp.OR, left, right):
            return _alternatives(left) + _alternatives(right)
    return [condition]


def _folded(node: Node) -> Node:
    return select(node.condition, node.if_true, node.if_false) if isinstance(node, Select) else node
