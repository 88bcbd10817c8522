"""Prefetches and non-temporal stores, for vector code whose dense operands are too large for the caches.

A row that a coordinate picks cannot be foreseen by the hardware, but the coordinates ahead are there to be read. And a
large result is better written past the caches, which spares reading it in first.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby

from sparsec.ir.loop import Body, CoordinateAt, Domain, For, If, Kernel, Let, Load, Offset, Prefetch, Stmt, Store
from sparsec.ir.node import Node, find, rewrite, substitute
from sparsec.ir.scalar import TRUE, Cast, Expr, Var, equal, minimum, product
from sparsec.ir.storage import Buffer, Owner
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.nests import leading_lets, with_streaming_stores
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
            case For() | If() if not kernel.source:
                pass
            case If(_, if_true, if_false):
                return replace(node, if_true=streamed(if_true), if_false=streamed(if_false))
            case For(_, _, body):
                node = _with_rows_prefetched(node, names)
                if node.body is not body:
                    done.append("prefetches the rows of a large operand")
                return replace(node, body=streamed(node.body))
        return node

    def streamed(body: Body) -> Body:
        runs = [tuple(run) for _, run in groupby(body, _row_stored)]
        hinted = tuple(statement for run in runs for statement in _non_temporal(run))
        if hinted != body:
            done.append("writes a large result past the caches")
        return hinted

    return rewrite(kernel.body, hint), done


def _with_rows_prefetched(loop: For, names: Names) -> For:
    """If the loop starts by reading coordinates, fetch the rows that later ones pick, even under another parent."""
    lets, rest = leading_lets(loop.body)
    read: dict[Expr, list[tuple[Var, Expr]]] = {}
    hints: list[Stmt] = []
    for let in lets:
        match let.value:
            case Cast(CoordinateAt(Buffer(owner=Owner(tensor, int(depth))), position)) if let.var.type.lanes == 1:
                read.setdefault(tensor.count(depth), []).append((let.var, position))
    for count, rows in read.items():
        first = rows[0][1]  # Those of one turn are neighbours, so that one test serves them all.
        for later, (row, position) in enumerate(rows, _ENTRIES_AHEAD):
            for load, offset, end in _rows_read(loop, row):
                # For a small operand the limit is 0. As a condition of its own, that would be a second branch.
                is_large = product(offset.extents) // (_PREFETCHED_FROM // load.buffer.element.bytes)
                limit = minimum(count - (_ENTRIES_AHEAD + len(rows) - 1), is_large * count)
                with suppress(Declined):  # A hint is no reason to give up the vectors.
                    hinted = prefetch(loop, load, {position: first + later}, names, first < limit, end)
                    hints += hinted.body[len(lets) : -len(rest)]
    return replace(loop, body=(*lets, *_joined(hints), *rest)) if hints else loop


def _joined(hints: Sequence[Stmt]) -> Body:
    """Hints share their tests and their loops over lines. They may come in any order, once their values are named."""
    tests: dict[Expr, list[Stmt]] = {}
    loops: dict[Domain, For] = {}
    for each in hints:
        if isinstance(each, If):
            tests.setdefault(each.condition, []).extend(each.if_true)
        elif isinstance(each, For):
            shared = loops.setdefault(each.domain, replace(each, body=()))
            loops[each.domain] = replace(shared, body=(*shared.body, *substitute(each.body, {each.var: shared.var})))
    branches = (If(condition, _joined(body)) for condition, body in tests.items())
    lets, single = ([each for each in hints if isinstance(each, kind)] for kind in (Let, Prefetch))
    return *lets, *branches, *loops.values(), *single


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
        is_looped_over = not set(defined_in(loop.body)).isdisjoint(find(offsets[0].coordinates[-1], Var))
        if any(load.lanes > 1 for load in loads.values()) and (
            is_looped_over or lanes * buffer.element.bytes >= CACHE_LINE
        ):
            end = offsets[-1].coordinates[-1] + loads[offsets[-1]].lanes
            runs.append((Load(buffer, offsets[0], lanes=lanes), offsets[0], end))
    return runs


def _row_stored(statement: Stmt) -> tuple[Buffer, tuple[Expr, ...]] | None:
    match statement:
        case Store(buffer, Offset(coordinates), _, mask) if mask == TRUE:
            return buffer, coordinates[:-1]
    return None


def _non_temporal(run: Body) -> Body:
    """If these are stores of at least two lines of one row, a choice between them and their streaming forms."""
    stores = [each for each in run if isinstance(each, Store) and _row_stored(each)]
    if not stores or not isinstance(index := stores[0].index, Offset):
        return run
    lanes, size = sum(each.value.type.lanes for each in stores), stores[0].buffer.element.bytes
    if lanes * size < 2 * CACHE_LINE or lanes.bit_count() > 1:
        return run
    is_large = product(index.extents) >= _STREAMED_FROM // size
    fills_rows = equal(index.extents[-1] % lanes, 0)  # A line that gets both kinds of store is slow.
    return (If(is_large & fills_rows, with_streaming_stores(run), run),)
