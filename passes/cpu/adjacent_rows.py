"""Making adjacent rows take the same path, so that they can run together: those of a block, a slice or a band."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from sparsec.ir.formats import Sliced
from sparsec.ir.loop import Body, For, If, Iterations, Let, LevelWalk, Offset, Pack, Range
from sparsec.ir.node import Node, find, rewrite, substitute
from sparsec.ir.scalar import ONE, TRUE, ZERO, Binary, BinaryOp, Const, Var, ceil_div, equal, maximum, minimum, select
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.nests import has_loops, is_changed_by, sole_loop, strictest
from sparsec.passes.builder import Builder, Names


def rows_of_block(rows: For, size: int, block: Var, names: Names) -> For:
    """The iterations of `rows` that lie in one whole block, as a loop from 0 to `size`."""
    within = names.var("within")
    body = substitute(with_shared_slots(rows, names, size).body, {rows.var // size: block, rows.var % size: within})
    return replace(
        rows, var=within, domain=Range(ZERO, Const(size)), body=(Let(rows.var, block * size + within), *body)
    )


def block_by_block(rows: For, size: int, block: Var, whole: Body, ragged: Callable[[For], Body], names: Names) -> Body:
    """Run `whole` for each block that `rows` covers, and the original loop, through `ragged`, for a part of one."""
    code = Builder(names)
    start, stop = code.let("start", rows.domain.start), code.let("stop", rows.domain.stop)
    first, last = block * size, block * size + size
    part = names.refreshed(replace(rows, domain=Range(maximum(first, start), minimum(last, stop))))
    body = (If((first >= start) & (last <= stop), whole, ragged(part)),)
    return *code.body, For(block, Range(start // size, ceil_div(stop, size)), body, rows.iterations, rows.index)


def as_one_row(rows: For, names: Names) -> Body | None:
    """Let the inner loop run on through all the rows, if it covers them whole and only finds elements by its place.

    for i in a..b: for w in 0..W: Y[i, w] = f(X[i, w])   ->   for i in a..a + 1: for w in 0..(b - a) * W: the same
    """
    if not (parts := sole_loop(rows.body)) or has_loops((row := parts[1]).body) or not isinstance(row.domain, Range):
        return None
    places = {each for each in find(row.body, Offset) if each.coordinates[-2:] == (rows.var, row.var)}
    widths = {each.extents[-1] for each in places}
    others = substitute(
        (*parts[0], row.domain, *row.body), {each: Pack((ZERO, *each.coordinates[:-2])) for each in places}
    )
    if len(widths) != 1 or not {rows.var, row.var}.isdisjoint(find(others, Var)) or is_changed_by(row.domain, row):
        return None
    if any(each.iterations is Iterations.SEQUENTIAL or each.domain.step != ONE for each in (rows, row)):
        return None
    if not set(defined_in(parts[0])).isdisjoint(find(row.domain, Var)):
        return None
    code, (width,) = Builder(names), widths
    top, bottom = code.let("top", rows.domain.start), code.let("bottom", rows.domain.stop)
    is_whole = code.let("is_whole", equal(row.domain.start, 0) & equal(row.domain.stop, width))
    across = Range(row.domain.start, code.let("stop", select(is_whole, (bottom - top) * width, row.domain.stop)))
    longer = replace(
        row, domain=across, iterations=strictest(rows.iterations, row.iterations), most_trips=None, unroll=0
    )
    down = Range(top, select(is_whole, minimum(top + 1, bottom), bottom))
    return *code.body, replace(rows, domain=down, body=(*parts[0], longer))


def with_shared_slots(rows: For, names: Names, height: int | None = None) -> For:
    """Walk slices of that height from their start, so that all rows of one have the same loop.

    for p in walk(A.level1 under row)   ->   for slot in the slice step height: let p = slot + row % height

    A slice holds a whole number of slots for each of its rows, so the two loops are as long.
    """

    def share(node: Node) -> Node:
        match node:
            case For(var, LevelWalk(parent=rows.var, part=None) as walk) if walk.format == Sliced(height):
                start = walk.stored_position(rows.var // height) if height else ZERO
                slot, row = names.var("slot"), rows.var % height if height else rows.var
                if height or walk.present == TRUE:
                    slots = Range(start, walk.stop, walk.step)
                    return replace(node, var=slot, domain=slots, body=(Let(var, slot + row), *node.body))
        return node

    return rewrite(rows, share)


def with_whole_blocks(body: Body, names: Names) -> Body:
    """Give a loop within a block a constant length, unless the block hangs over the edge."""

    def version(node: Node) -> Node:
        match node:
            case For(_, Range(Const(0), Binary(BinaryOp.MIN, left, Const() as size), Const(1))):
                whole = names.refreshed(replace(node, domain=Range(ZERO, size)))
                return If(left >= size, (whole,), (replace(node, iterations=Iterations.SEQUENTIAL, unroll=1),))
        return node

    return rewrite(body, version)
