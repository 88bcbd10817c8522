"""Prefetches for a workspace whose rows list elements of dense operands, as a node lists its tetrahedra.

for p in walk(G row r):               for p in walk(G row r):
  let e = crd[p]               ->       prefetch both ends of Ke[crd[p + 16], ...]
  for b in 0..4: ... Ke[e, b]           ...
"""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import Body, CoordinateAt, For, Let, Load, Offset, Prefetch, Range, is_segment
from sparsec.ir.node import Node, find, rewrite, substitute
from sparsec.ir.scalar import Expr, Var, minimum
from sparsec.ir.variables import defined_in

_AHEAD = 16


def with_elements_prefetched(body: Body, needed: Body) -> Body:
    """`needed` is the part of the body that will remain. The positions ahead may be those of later rows."""
    buffers = {load.buffer for load in find(needed, Load)}

    def hinted(node: Node) -> Node:
        if not isinstance(node, For) or not is_segment(walk := node.domain):
            return node
        position, hints = minimum(node.var + _AHEAD, walk.total - 1), dict[Prefetch, None]()
        for is_last in False, True:
            later: dict[Expr, Expr] = {node.var: position}
            for each in find(node.body, Let):
                later[each.var] = substitute(each.value, later)
            ranges = {each.var: each.domain for each in find(node.body, For) if isinstance(each.domain, Range)}
            ends: dict[Expr, Expr] = {var: it.stop - 1 if is_last else it.start for var, it in ranges.items()}
            for load in find(node.body, Load):
                if load.buffer in buffers and isinstance(load.index, Offset) and ranges.keys() & find(load, Var):
                    index = substitute(substitute(load.index, later), ends)
                    reads = find(index, Load)
                    is_listed = all(isinstance(it, CoordinateAt) and it.index == position for it in reads)
                    if reads and is_listed and set(defined_in(node.body)).isdisjoint(find(index, Var)):
                        hints[Prefetch(load.buffer, index)] = None
        return replace(node, body=(*hints, *node.body)) if hints else node

    return rewrite(body, hinted)
