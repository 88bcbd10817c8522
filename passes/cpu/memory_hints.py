"""Prefetches and non-temporal stores, for vector code whose dense operands are too large for the caches.

A row that a coordinate picks cannot be foreseen by the hardware, but the coordinates ahead are there to be read. And a
large result is better written past the caches, which spares reading it in first.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from sparsec.ir.loop import Body, CoordinateAt, For, If, Kernel, Let, Load, Offset, Store
from sparsec.ir.node import Node, find, rewrite
from sparsec.ir.scalar import TRUE, Cast, Expr, Var, equal, minimum, product
from sparsec.ir.storage import Buffer, Owner
from sparsec.passes.analysis.nests import leading_lets
from sparsec.passes.base import Declined
from sparsec.passes.builder import Names
from sparsec.passes.schedule.prefetch import prefetch
from sparsec.targets.host import CACHE_LINE

_ENTRIES_AHEAD = 16
_PREFETCHED_FROM = 2 << 20
_STREAMED_FROM = 8 << 20
"""In bytes. Below these sizes the hints cost more than they save."""


def with_memory_hints(kernel: Kernel, names: Names) -> tuple[Body, list[str]]:
    """The kernel's body, and what was done."""
    done: list[str] = []

    def hint(node: Node) -> Node:
        match node:
            case For(_, _, body) if kernel.source:
                for let in reversed(leading_lets(body)[0]):
                    node = _with_rows_prefetched(node, let, names)
                if node.body is not body:
                    done.append("prefetches the rows of a large operand")
            case Store(buffer, Offset(_, extents), value, mask) if mask == TRUE and kernel.source:
                if value.type.lanes * buffer.element.bytes >= CACHE_LINE:
                    done.append("writes a large result past the caches")
                    return _non_temporal(node, extents)
        return node

    return rewrite(kernel.body, hint), done


def _with_rows_prefetched(loop: For, let: Let, names: Names) -> For:
    """If `let` reads a coordinate, fetch the rows that a later one picks, even if that is under another parent."""
    match let.value:
        case Cast(CoordinateAt(Buffer(owner=Owner(tensor, int(depth))), position)) if let.var.type.lanes == 1:
            count = tensor.count(depth)
            for load, offset, end in reversed(_rows_read(loop, let.var)):
                # For a small operand the limit is 0. As a condition of its own, that would be a second branch.
                is_large = product(offset.extents) // (_PREFETCHED_FROM // load.buffer.element.bytes)
                limit = minimum(count - _ENTRIES_AHEAD, is_large * count)
                with suppress(Declined):  # A hint is no reason to give up the vectors.
                    loop = prefetch(loop, load, {position: position + _ENTRIES_AHEAD}, names, position < limit, end)
    return loop


def _rows_read(loop: For, row: Var) -> list[tuple[Load, Offset, Expr]]:
    """For each operand of which at least a cache line is read from that row, one load of all that, and its end."""
    found: dict[Buffer, dict[Offset, Load]] = {}
    for load in find(loop.body, Load):
        match load.index:
            case Offset((picked, _)) if picked == row:
                found.setdefault(load.buffer, {}).setdefault(load.index, load)
    runs = []
    for buffer, loads in found.items():
        offsets, lanes = list(loads), sum(load.lanes for load in loads.values())
        if lanes * buffer.element.bytes >= CACHE_LINE:
            end = offsets[-1].coordinates[-1] + loads[offsets[-1]].lanes
            runs.append((Load(buffer, offsets[0], lanes=lanes), offsets[0], end))
    return runs


def _non_temporal(store: Store, extents: tuple[Expr, ...]) -> If:
    is_large = product(extents) >= _STREAMED_FROM // store.buffer.element.bytes
    lanes = max(store.value.type.lanes, 2 * CACHE_LINE // store.buffer.element.bytes)
    fills_rows = equal(extents[-1] % lanes, 0)  # A line that gets both kinds of store is slow.
    return If(is_large & fills_rows, (replace(store, streaming=True),), (store,))
