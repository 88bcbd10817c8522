"""Appending entries to a list without a branch, since whether one is kept follows the data and cannot be predicted.

if found:                           let v = A[p] * (B[q] if found)
  let v = A[p] * B[q]        ->     keep (j, v) if found
  keep (j, v)
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.loop import Body, CoIterate, For, If, Let, LevelWalk, Load, Lookup, Stmt
from sparsec.ir.node import Node, Tree, find, rewrite
from sparsec.ir.scalar import TRUE, BinaryOp, Expr, Unary, UnaryOp, chained
from sparsec.passes.builder import Names
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.predication import is_harmless

_COSTLY = UnaryOp.EXP, UnaryOp.LOG, UnaryOp.TANH


@dataclass(frozen=True)
class Keep(Stmt):
    """Write these at the list's end, and make them part of it if the entry `is_kept`. No kernel holds one."""

    fields: tuple[Expr, ...]
    is_kept: Expr


def without_branches(body: Body, names: Names) -> Body:
    walked = {loop.var for loop in find(body, For) if isinstance(loop.domain, LevelWalk)}
    merges = find(body, CoIterate)
    merged = {position for merge in merges for position in merge.positions}

    places = {let.var >= 0 for let in find(body, Let) if isinstance(let.value, Lookup)}
    probed = {let.var for let in find(body, Let) if let.value in places}  # Finding them has taken a branch already.

    def is_safe(load: Load) -> bool:
        return load.index in walked or (load.index in merged and load.mask != TRUE)

    def flattened(node: Node) -> Tree:
        match node:
            case If(condition, inner, ()) if any(
                set(each.found) <= set(chained(BinaryOp.OR, condition)) for each in merges
            ):
                return inner
            case If(condition, (*lets, Keep() as keep), ()) if all(map(_is_cheap, lets)) and condition not in probed:
                kept = names.var("kept", condition.type)

                def masked(load: Node) -> Node:
                    return (
                        replace(load, mask=kept & load.mask) if isinstance(load, Load) and not is_safe(load) else load
                    )

                return Let(kept, condition), *rewrite((*lets, replace(keep, is_kept=kept & keep.is_kept)), masked)
        return node

    return rewrite(without_dead_code(body), flattened)


def _is_cheap(statement: Stmt) -> bool:
    is_costly = any(each.op in _COSTLY for each in find(statement, Unary))
    return isinstance(statement, Let) and is_harmless(statement) and not is_costly and not find(statement, Lookup)
