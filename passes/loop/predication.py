"""Turning short branches into masks, so that the loads of several iterations can be in flight at once."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import Accumulate, Body, If, Let, Load, Search, Stmt
from sparsec.ir.node import Node, Tree, find, rewrite
from sparsec.ir.scalar import Binary, BinaryOp, Const, Expr, select
from sparsec.passes.builder import Names


def predicated(body: Body, names: Names) -> Body:
    """Replace each `If` that only names values and accumulates them.

    if j != padding:                    ->    let kept = j != padding
      accumulate acc, a[p] * x[j]             accumulate acc, select(kept, a[p] * (x[j] if kept), 0)
    """

    def flatten(node: Node) -> Tree:
        if not isinstance(node, If) or node.if_false or not all(map(is_harmless, node.if_true)):
            return node
        kept = names.var("kept", node.condition.type)
        return Let(kept, node.condition), *(masked(statement, kept) for statement in node.if_true)

    return rewrite(body, flatten)


def is_harmless(statement: Stmt) -> bool:
    """Whether masking its loads is all that it takes to run it on any values."""
    divisions = [each for each in find(statement, Binary) if each.op in (BinaryOp.FLOORDIV, BinaryOp.MOD)]
    is_safe = not find(statement, Search) and all(isinstance(each.right, Const) for each in divisions)
    return isinstance(statement, Let | Accumulate) and is_safe


def masked(statement: Stmt, kept: Expr) -> Stmt:
    def mask(node: Node) -> Node:
        return replace(node, mask=kept & node.mask) if isinstance(node, Load) else node

    return only_if(rewrite(statement, mask), kept)


def only_if(statement: Stmt, kept: Expr) -> Stmt:
    """Have an `Accumulate` bring nothing unless `kept`."""
    if not isinstance(statement, Accumulate):
        return statement
    nothing = statement.accumulator.monoid.identity(statement.value.type)
    return replace(statement, value=select(kept, statement.value, nothing))
