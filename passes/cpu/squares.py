"""Transposing in registers: an operand that lies across a vector's lanes is read along its own rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sparsec.ir.loop import Body, Extract, For, Iterations, Let, Load, Pack, Range, Store, Update
from sparsec.ir.node import Node, find, rewrite, substitute
from sparsec.ir.scalar import TRUE, Const, Expr, Var, minimum
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.strides import Strides
from sparsec.passes.builder import Builder, Names
from sparsec.passes.cpu.lanes import SHUFFLED_BYTES, gathers, one_step

_LEAST_LANES = 8
"""Fewer would come back to a line of the result too often. Many more read more rows than a set of the cache holds."""


def by_squares(rows: For, names: Names) -> Body:
    """A tile, whose `rows` name some values and end with a loop that can be a vector. The longer side runs fastest.

    A square that would hang over an edge is moved back, and repeats part of the last one.
    """
    columns, code = rows.body[-1], Builder(names)
    assert isinstance(columns, For)
    across = _read_across(rows, columns)
    element = max((load.buffer.element.bytes for load in across), default=SHUFFLED_BYTES)
    height, widest = SHUFFLED_BYTES // element, max(names.target.vector_bytes // _stored_bytes(columns), _LEAST_LANES)
    sides = [(code.let("start", each.domain.start), code.let("stop", each.domain.stop)) for each in (rows, columns)]
    plain = replace(
        rows, body=(*rows.body[:-1], replace(columns, iterations=Iterations.SEQUENTIAL, unroll=1)), unroll=1
    )
    order = (0, 1) if (rows.most_trips or 0) < (columns.most_trips or 0) else (1, 0)

    def squares(lanes: int) -> Body:
        inner, corner = Builder(names), {side: names.var("corner") for side in order}
        _square(inner, rows, across, (corner[0], corner[1]), (height, lanes))
        body = inner.body
        for side in reversed(order):
            (start, stop), size, at = sides[side], (height, lanes)[side], names.var("square")
            body = (
                For(
                    at, Range(start, stop, Const(size)), (Let(corner[side], minimum(at, stop - size)), *body), unroll=1
                ),
            )
        return body

    def choose(widths: Sequence[int]) -> None:
        if not widths:
            code.add(names.refreshed(plain))
            return
        with code.when((sides[0][1] - sides[0][0] >= height) & (sides[1][1] - sides[1][0] >= widths[0])):
            code.add(*squares(widths[0]))
        with code.otherwise():
            choose(widths[1:])

    widths = [widest, *([height] if 1 < height < widest and order == (1, 0) else [])]
    choose([] if find(rows, Update) else widths)
    return code.body


def _stored_bytes(columns: For) -> int:
    return max([4, *(store.buffer.element.bytes for store in find(columns, Store))])


def _read_across(rows: For, columns: For) -> list[Load]:
    """The loads that are always made, and find the next element in the next row. All have one size of element."""
    strides, named = Strides(rows), set(defined_in(rows.body)) - {columns.var}
    always = tuple(each for each in columns.body if isinstance(each, Let | Store))
    loads = [
        load
        for load in dict.fromkeys(gathers(columns, always))
        if strides.of(load.index) == 1 and load.mask == TRUE and named.isdisjoint(find(load.index, Var))
    ]
    sizes = [load.buffer.element.bytes for load in loads if load.buffer.element.bytes in (4, 8)]
    return [load for load in loads if load.buffer.element.bytes in sizes[:1]]


def _square(
    code: Builder, rows: For, across: Sequence[Load], corner: tuple[Expr, Expr], shape: tuple[int, int]
) -> None:
    *lets, columns = rows.body
    assert isinstance(columns, For)
    (top, left), (height, lanes), names = corner, shape, code.names
    vectors: dict[Buffer, list[Expr]] = {}
    for load in across:  # It is vectorised as a load from a stand-in, which then gives way to the registers.
        places = ({rows.var: top, columns.var: left + lane} for lane in range(lanes))
        runs = [code.let("run", replace(substitute(load, place), lanes=height)) for place in places]
        stand_in = names.buffer("transposed", load.buffer.element, Space.PRIVATE)
        vectors[stand_in] = transposed(code, runs)
        columns = substitute(columns, {load: Load(stand_in, columns.var)})

    def from_registers(row: int, node: Node) -> Node:
        return vectors[node.buffer][row] if isinstance(node, Load) and node.buffer in vectors else node

    step = one_step(columns, left, lanes, names)
    for row in range(height):
        code.add(*names.refreshed((Let(rows.var, top + row), *lets, *rewrite(step, partial(from_registers, row)))))


def transposed(code: Builder, runs: Sequence[Expr]) -> list[Expr]:
    """A vector of the runs' first lanes, one of their second, and so on. A run's length is a power of two.

    Runs that are that far apart share a register first, so that no later shuffle moves a lane out of its run's place.
    """
    length = runs[0].type.lanes
    vectors = [_joined(code, runs[first::length]) for first in range(length)]
    half, starts = length // 2, range(0, len(runs), length)
    for _ in range(length.bit_length() - 1):
        vectors = [
            code.let(
                "zipped",
                Pack(
                    tuple(
                        Extract(each, start + side + lane) for start in starts for lane in range(half) for each in pair
                    )
                ),
            )
            for pair in zip(vectors[:half], vectors[half:], strict=True)
            for side in (0, half)
        ]
    return vectors


def _joined(code: Builder, runs: Sequence[Expr]) -> Expr:
    if len(runs) == 1:
        return runs[0]
    halves = _joined(code, runs[: len(runs) // 2]), _joined(code, runs[len(runs) // 2 :])
    return code.let("joined", Pack(tuple(Extract(each, lane) for each in halves for lane in range(each.type.lanes))))
