"""Strip-mining and interchange, for loops that are no product of tiles.

for i in 0..M:             for i.tile in 0..M step 8:
  for n in 0..N:      ->     for n.tile in 0..N step 32:
    ...                        for i in i.tile..min(i.tile + 8, M):
                                 for n in n.tile..min(n.tile + 32, N):
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from sparsec.ir.loop import Body, For, Iterations, Let, Range, Stmt
from sparsec.ir.node import Node, Tree, find, rewrite
from sparsec.ir.scalar import ONE, Binary, BinaryOp, Const, Var, minimum
from sparsec.ir.storage import Buffer
from sparsec.ir.variables import defined_in, written_buffers
from sparsec.passes.builder import Builder, Names
from sparsec.passes.tiles.kernel_pass import Declined, spelled


def capacity(loop: For) -> int | None:
    """The most iterations that a loop over one strip can have, and None for any other loop."""
    match loop.domain:
        case Range(start, Binary(BinaryOp.MIN, Binary(BinaryOp.ADD, base, Const(int(size)))), _) if base == start:
            return size
    return None


def strip_mine(body: Body, sizes: Mapping[str, int], names: Names) -> tuple[Body, str]:
    """A loop over a sparse level is cut into strips of that many entries."""
    written, cut = set(written_buffers(body)), {}
    tile_variables: set[Var] = set()

    def visit(node: Node) -> Tree:
        if not isinstance(node, For):
            return node
        index = spelled(node.index or "")
        if index not in sizes or node.domain.step != ONE:
            return node
        cut[index] = size = sizes[index]
        b = Builder(names)
        start, stop = (
            b.let("bound", each) if find(each, Buffer) else each for each in (node.domain.start, node.domain.stop)
        )
        tile = names.var(f"{index}.tile", node.var.type)
        tile_variables.add(tile)
        strip = replace(node, domain=Range(tile, minimum(tile + size, stop)))
        outer = Range(start, stop, Const(size, tile.type))
        return *b.body, For(tile, outer, _sunk(strip, tile_variables, written), node.iterations, node.index)

    mined = rewrite(body, visit)
    if not cut:
        known = ", ".join(dict.fromkeys(spelled(loop.index) for loop in find(body, For) if loop.index)) or "none"
        raise Declined(f"it has no counted loop over {' or '.join(sizes)}; its loops are over {known}")
    return mined, "strip-mines " + ",".join(f"{index}:{size}" for index, size in sizes.items() if index in cut)


def _sunk(strip: For, tile_variables: set[Var], written: set[Buffer]) -> tuple[Stmt, ...]:
    """Move a strip's loop below the tile loops that it holds, as far as their order is free."""
    *lets, inner = strip.body
    if not isinstance(inner, For) or inner.var not in tile_variables:
        return (strip,)
    is_free = Iterations.SEQUENTIAL not in (strip.iterations, inner.iterations)
    is_pure = all(isinstance(each, Let) and written.isdisjoint(find(each, Buffer)) for each in lets)
    is_rectangular = {strip.var, *defined_in(tuple(lets))}.isdisjoint(find(inner.domain, Var))
    if not (is_free and is_pure and is_rectangular):
        return (strip,)
    return (replace(inner, body=_sunk(replace(strip, body=(*lets, *inner.body)), tile_variables, written)),)
