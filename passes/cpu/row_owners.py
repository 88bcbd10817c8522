"""Sharing a scatter of wide rows whose target is too large to copy: each task goes through all terms, and adds its own.

for e in 0..E:                      each task:
  for d: Y[c[e], d] += ...    ->      for e in 0..E:
                                        if owner(c[e]) == task: for d: Y[c[e], d] += ...
"""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.ir.loop import BLOCK, BLOCKS, Body, For, If, Let, Load, Offset, Reduce, Update
from sparsec.ir.node import Node, find, map_children, substitute
from sparsec.ir.scalar import Expr, Var, equal, minimum, select
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.nests import is_on_host
from sparsec.passes.schedule.bits import GOLDEN_RATIO

_ELEMENTS_AN_OWNER = 16
"""To pass over a term of another task costs about as much as to update so many."""
_FEWEST_OWNERS, _UNCACHED = 4, 1 << 22
"""Fewer would each fetch most terms anyway, as the hardware reads ahead. They gain only if the target's rows miss."""


@dataclass(frozen=True)
class RowOwners:
    """The loop `along` a row, and that row's number."""

    along: For
    row: Expr

    @staticmethod
    def of(loop: For) -> RowOwners | None:
        """If the loop does little but update rows that dense operands pick."""
        match find(loop, For)[-1], find(loop, Update):
            case along, [Update(index=Offset((*leading, last), extents))] if last == along.var and leading:
                row = Offset(tuple(leading), extents[:-1]).flattened()
                is_light = not find(loop, Reduce) and is_on_host(along.domain, defined_in(loop))
                if is_light and set(defined_in(along)).isdisjoint(find(row, Var)) and _is_picked(row, loop):
                    return RowOwners(along, row)
        return None

    def count(self, most: Expr, length: Expr) -> Expr:
        """How many of at `most` so many tasks pay, for a target of that length."""
        count = minimum(self.along.domain.stop // _ELEMENTS_AN_OWNER, most)
        return select((count >= _FEWEST_OWNERS) | (length >= _UNCACHED), count, 1)

    def sharing(self, task: Body, are_used: Expr) -> Body:
        """A `task` has a part of the terms. If owners `are_used`, it has all of them, and a part of the rows."""
        owner = ((self.row * GOLDEN_RATIO >> 32) & 0xFFFFFFFF) * BLOCKS >> 32

        def guarded(node: Node) -> Node:
            if isinstance(node, For) and node.var == self.along.var:
                return If(~are_used | equal(owner, BLOCK), (node,))
            return map_children(node, guarded)

        as_one = {BLOCK: select(are_used, 0, BLOCK), BLOCKS: select(are_used, 1, BLOCKS)}
        return map_children(substitute(task, as_one), guarded)


def _is_picked(row: Expr, loop: For) -> bool:
    for let in reversed(find(loop, Let)):
        row = substitute(row, {let.var: let.value})
    return any(not each.buffer.owner or not each.buffer.owner.tensor.is_sparse for each in find(row, Load))
