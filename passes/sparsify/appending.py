"""Appending entries to a list without a branch, since whether one is kept follows the data and cannot be predicted.

    if A[p] > t:                        let kept = A[p] > t
      let v = A[p] * x[j]        ->     let v = A[p] * (x[j] if kept)
      keep (j, v)                       keep (j, v) if kept

A loop that keeps all that it meets appends whole vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparsec.ir.loop import Body, CoIterate, For, If, Iterations, Let, LevelWalk, Load, Lookup, Range, Set, Stmt, Store
from sparsec.ir.node import Node, Tree, find, rewrite
from sparsec.ir.scalar import TRUE, BinaryOp, Const, Expr, Var, cast, chained, costly_parts, minimum
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX
from sparsec.passes.analysis.nests import has_loops
from sparsec.passes.analysis.strides import Strides
from sparsec.passes.builder import Builder, Names
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.predication import is_harmless
from sparsec.passes.schedule.vectorize import obstacle, vectorized

OVERRUN = 8


@dataclass(frozen=True)
class Keep(Stmt):
    """Write these at the list's end, and make them part of it if the entry `is_kept`. No kernel holds one."""

    fields: tuple[Expr, ...]
    is_kept: Expr


def appended(body: Body, buffers: Sequence[Buffer], end: Var, names: Names) -> Body:
    """With each `Keep` as stores at the list's `end`. Up to `OVERRUN` elements after that may be written too."""

    def stores(keep: Keep, place: Expr) -> Body:
        return tuple(Store(to, place, cast(x, to.element)) for to, x in zip(buffers, keep.fields, strict=True))

    def by_vectors(node: Node) -> Tree:
        match node:
            case For(position, LevelWalk() as walk, (*lets, Keep(is_kept=Const(True)) as keep)):
                code = Builder(names)
                shift = code.let("shift", end - walk.start)
                loop = replace(node, body=(*lets, *stores(keep, shift + position)), iterations=Iterations.PARALLEL)
                if not obstacle(loop) and not has_loops(loop.body) and not _gathers(loop):
                    _overrunning(code, loop, walk)
                    return *code.body, Set(end, shift + walk.stop)
        return node

    def one_by_one(node: Node) -> Tree:
        return (*stores(node, end), Set(end, end + cast(node.is_kept, INDEX))) if isinstance(node, Keep) else node

    return rewrite(rewrite(without_branches(body, names), by_vectors), one_by_one)


def _gathers(loop: For) -> bool:
    strides = Strides(loop)
    return any(strides.of(load.index) is None for load in find(loop.body, Load))


def _overrunning(code: Builder, loop: For, walk: LevelWalk) -> None:
    """In whole vectors, of which the last goes on into the next rows. So all short rows take the same branches."""
    first, stop = code.declare("first", walk.start), code.let("stop", walk.stop)
    limit = code.let("limit", minimum(stop, walk.total - OVERRUN))
    with code.while_(first < limit):
        code.add(Let(loop.var, first), *vectorized(loop, OVERRUN).body, Set(first, first + OVERRUN))
    rest = replace(loop, domain=Range(first, stop), iterations=Iterations.SEQUENTIAL, unroll=1)
    code.add(code.names.refreshed(rest))


def without_branches(body: Body, names: Names) -> Body:
    """Make the conditions around each `Keep` its own, where what they guard is cheap."""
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
    is_costly = bool(costly_parts(statement))
    return isinstance(statement, Let) and is_harmless(statement) and not is_costly and not find(statement, Lookup)
