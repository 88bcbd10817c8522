"""The first gap of each row, which is the one that an `argmax` takes where all of them tie."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.encodings import dense, in_order
from sparsec.ir.loop import Store, load_index
from sparsec.ir.node import substitute
from sparsec.ir.ranks import key_in, ranked
from sparsec.ir.scalar import TRUE, ZERO, Expr, product
from sparsec.ir.steps import Allocate
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import has_fill
from sparsec.ir.tensor import Access, Assign, Where, free_indices
from sparsec.ir.types import INDEX
from sparsec.passes.analysis.layouts import temporary
from sparsec.passes.tensor.fills.gapped import Gapped, taken_if


def with_first_gap(gapped: Gapped, guard: Expr) -> Expr:
    """Until then an entry's coordinate follows from its position, so a bisection finds it."""
    writer, steps, window, [index] = gapped.writer, gapped.writer.steps, gapped.window, gapped.fill.indices
    start, stop, inside = (window.start, window.stop, window.condition) if window else (ZERO, index.extent, TRUE)
    mask = Where(gapped.split.mask & inside, TRUE)
    rows = writer.ordered(set(free_indices(mask)) - {index})
    depth, indices, shape = len(rows), (*rows, index), tuple(row.extent for row in rows)
    entries = temporary(steps.names.fresh("entries"), mask, indices, gapped.writer.statement, sparse=True).tensor
    entries = replace(entries, encoding=replace(entries.encoding, levels=in_order(range(depth + 1), depth).levels))
    first = TensorDecl(steps.names.fresh("first_gap"), INDEX, shape, dense(depth))
    steps.add(Assign(entries, indices, mask, steps.label, has_fill(mask, indices)))
    steps.add(Allocate(first.values, product(shape)))
    with steps.for_each("first_gap", product(shape)) as (code, row):
        base, end = (code.let("end", load_index(entries.positions(depth), row + side)) for side in (0, 1))
        shift = code.let("shift", substitute(start, code.unravel(row, rows)) - base)
        low, high = code.declare("low", base), code.declare("high", end)
        code.bisect(low, high, lambda at: load_index(entries.coordinates(depth), at) <= at + shift)
        code.add(Store(first.values, row, low + shift))
    place = Access(first, rows)
    return gapped.joined(taken_if(guard & (place < stop), ranked(key_in(gapped.fill.body), place), gapped.fill.monoid))
