"""`collapse`: one loop over a level's entries, where nothing depends on the row that an entry lies in.

for i in rows:
  for p in row i: C[p] = 2 * A[p]    ->    for p in 0..entries: C[p] = 2 * A[p]
"""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.formats import Compressed
from sparsec.ir.loop import Body, For, Iterations, LevelWalk, Range, Reduce, is_segment
from sparsec.ir.scalar import ZERO, Expr
from sparsec.ir.variables import free_variables
from sparsec.passes.analysis.nests import strictest


def collapsed(body: Body) -> Body:
    """With each of its outermost nests collapsed as deep as that is legal."""
    return tuple(
        _nest(each)
        if isinstance(each, For)
        else replace(each, body=collapsed(each.body))
        if isinstance(each, Reduce)
        else each
        for each in body
    )


def _nest(rows: For) -> For:
    match rows.body:
        case (For(domain=level) as entries,) if is_segment(level) and level.parent == rows.var:
            iterations = strictest(rows.iterations, entries.iterations)
            is_whole = _positions_covered(rows) == level.parents
            if is_whole and iterations is not Iterations.SEQUENTIAL and rows.var not in free_variables(entries.body):
                return _nest(replace(entries, domain=Range(ZERO, level.total), iterations=iterations))
    return rows


def _positions_covered(loop: For) -> Expr | None:
    """How many positions the loop visits, if it starts at the first and skips none."""
    domain = loop.domain
    if isinstance(domain, LevelWalk):
        return domain.total if domain == LevelWalk(domain.tensor, 0) and domain.format == Compressed() else None
    return domain.stop if domain == Range(ZERO, domain.stop) else None
