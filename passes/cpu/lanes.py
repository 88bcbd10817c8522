"""Covering a loop of any length with vectors: wide ones first, then narrower ones, and a masked one at the end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from sparsec.ir.loop import (
    Accumulate,
    Accumulator,
    Body,
    Broadcast,
    Extract,
    For,
    Horizontal,
    Let,
    Load,
    Offset,
    Pack,
    Range,
    Reduce,
    Segment,
    Set,
    Store,
    Update,
)
from sparsec.ir.node import Node, Tree, find, map_children, rewrite
from sparsec.ir.scalar import TRUE, Binary, Cast, Const, Expr, Select, Unary, Var, cast, maximum
from sparsec.ir.types import DType, Vector
from sparsec.passes.builder import Builder, Names
from sparsec.passes.loop.strides import Strides
from sparsec.passes.loop.vectorize import vectorized


def gathers(loop: For, within: Tree) -> list[Load]:
    """The loads in a part of the loop that find neither the same element nor the next one in the next iteration."""
    strides = Strides(loop)
    return [load for load in find(within, Load) if strides.of(load.index) is None]


def in_stages(loop: For, widths: Sequence[int], element: DType, names: Names) -> Body:
    """Run as many steps of each width as fit, in falling order, and then what is left. `element` sizes the masks."""
    code, lanes = Builder(names), widths[-1]
    first = code.let("first", loop.domain.start)
    left = code.let("left", maximum(loop.domain.stop - first, 0))
    if isinstance(left, Const) and 1 < left.value.real < 2 * lanes:
        return _step(loop, first, int(left.value.real), names)
    for wider, width in zip((0, *widths), widths, strict=False):
        if wider == 2 * width:
            with code.when(left >= width):
                code.add(*_step(loop, first, width, names))
        elif left // width != Const(0):
            with code.loop(loop.var.name, Range(first, first + left // width * width, Const(width)), unroll=1) as start:
                code.add(*_step(loop, start, width, names))
        first, left = code.let("first", first + left // width * width), code.let("left", left % width)
    with code.when(left > 0):
        if gathers(loop, loop.body) and not find(loop.body, For):
            code.add(names.refreshed(replace(loop, domain=Range(first, first + left), unroll=1)))
        else:
            mask = code.let("mask", _lanes_below(left, lanes, element))
            code.add(*_step(loop, first, lanes, names, mask))
    return code.body


def may_overrun(loop: For) -> bool:
    """Whether the body can run at the positions after its segment: it only reads, there and at their coordinates."""
    if not isinstance(loop.domain, Segment) or not all(isinstance(each, Let | Accumulate) for each in loop.body):
        return False
    strides, in_range = Strides(loop), {loop.var}
    for let in find(loop, Let):
        match let.value:
            case Cast(Load(_, loop.var)):
                in_range.add(let.var)
    indices = [load.index for load in find(loop.body, Load)]
    subscripts = [each for index in indices for each in (index.coordinates if isinstance(index, Offset) else (index,))]
    return all(each in in_range or not strides.changes(each) for each in subscripts)


def overrunning(loop: For, lanes: int, element: DType, names: Names) -> Body:
    """Reduce a segment in whole vectors. The last one reads on into the next segments, and drops those lanes.

    Short segments of uneven length cost mostly mispredicted branches, and this has one where a remainder has two.
    """
    code, segment = Builder(names), loop.domain
    assert isinstance(segment, Segment)
    first, stop = code.declare("first", segment.start), code.let("stop", segment.stop)
    with code.loop(loop.var.name, Range(first, stop - lanes, Const(lanes)), unroll=1) as start:
        code.add(*_step(loop, start, lanes, names), Set(first, start + lanes))
    with code.when(first <= segment.total - lanes):
        mask = code.let("mask", _lanes_below(stop - first, lanes, element))
        code.add(*rewrite(_step(loop, first, lanes, names), lambda node: _dropping_lanes(node, mask)))
    with code.otherwise():
        code.add(names.refreshed(replace(loop, domain=Range(first, stop), unroll=1)))
    return code.body


def _step(loop: For, first: Expr, lanes: int, names: Names, mask: Expr = TRUE) -> Body:
    """`lanes` iterations from `first`, as vectors."""
    body = rewrite(vectorized(loop, lanes).body, _not_unrolled)
    if mask != TRUE:
        body = rewrite(body, lambda node: _dropping_lanes(_masking_access(node, mask), mask))
    return names.refreshed((Let(loop.var, first), *_with_scalar_gathers(body)))


def _not_unrolled(node: Node) -> Node:
    return replace(node, unroll=1) if isinstance(node, For) and not isinstance(node.domain.stop, Const) else node


def _lanes_below(count: Expr, lanes: int, element: DType) -> Expr:
    """Compared at the width of the data, the mask needs no shuffling."""
    of = DType.I64 if element.real.bytes == 8 else DType.I32
    return Pack(tuple(Const(lane, of) for lane in range(lanes))) < Broadcast(cast(count, of), lanes)


def _masking_access(node: Node, mask: Expr) -> Node:
    match node:
        case Load() if node.type.lanes > 1:
            return replace(node, mask=_both(mask, node.mask))
        case Store():
            return replace(node, mask=_both(mask, node.mask))
        case Update(buffer, index, monoid, value):
            return Store(buffer, index, monoid.combine(Load(buffer, index, mask, value.type.lanes), value), mask)
    return node


def _both(mask: Expr, other: Expr) -> Expr:
    if other == TRUE:
        return mask
    return mask & (other if other.type.lanes > 1 else Broadcast(other, mask.type.lanes))


def _dropping_lanes(node: Node, mask: Expr) -> Node:
    if not isinstance(node, Horizontal):
        return node
    return replace(node, vector=Select(mask, node.vector, node.monoid.identity(node.vector.type)))


def _with_scalar_gathers(body: Body) -> Body:
    """Load each lane of a gather by itself, with its coordinate: on most processors that beats the instruction."""
    values = {let.var: let.value for let in find(body, Let)}

    def lane_of(expr: Node, lane: int) -> Node:
        if not isinstance(expr, Expr) or expr.type.lanes == 1:
            return expr
        match expr:
            case Var() if expr in values:
                return lane_of(values[expr], lane)
            case Const(value):
                return Const(value, expr.type.element)
            case Broadcast(value):
                return value
            case Pack(elements):
                return elements[lane]
            case Cast():
                return replace(map_children(expr, lambda child: lane_of(child, lane)), type=expr.type.element)
            case Load(_, index, _, lanes):
                one = map_children(expr, lambda child: lane_of(child, lane))
                return replace(one, index=index + lane, lanes=1) if lanes > 1 else one
            case Unary() | Binary() | Select():
                return map_children(expr, lambda child: lane_of(child, lane))
        return Extract(expr, lane)

    def scalarize(node: Node) -> Node:
        if isinstance(node, Load) and node.index.type.lanes > 1:
            return Pack(tuple(lane_of(node, lane) for lane in range(node.type.lanes)))  # type: ignore[misc]
        return node

    return rewrite(body, scalarize)


def with_vector_accumulators(body: Body, vector_bytes: int, names: Names) -> Body:
    """Combine a reduction's lanes once at its end, instead of at each step. Wide steps fold into one register first."""

    def widen(node: Node) -> Node:
        if not isinstance(node, Reduce):
            return node
        wide: dict[tuple[Accumulator, int], Accumulator] = {}

        def divert(inner: Node) -> Tree:
            match inner:
                case Accumulate(target, Horizontal(monoid, vector)) if target in node.accumulators:
                    element, code = vector.type.element, Builder(names)
                    parts = _registers(code.let("v", vector), max(vector_bytes // element.bytes, 2))
                    key = target, parts[0].type.lanes
                    if key not in wide:
                        wide[key] = Accumulator(names.var(target.var.name, Vector(element, key[1])), monoid)
                    return *code.body, Accumulate(wide[key], reduce(monoid.combine, parts))
            return inner

        diverted = rewrite(node.body, divert)
        folds = [Accumulate(target, Horizontal(each.monoid, each.var)) for (target, _), each in wide.items()]
        return replace(node, body=(Reduce(tuple(wide.values()), diverted), *folds)) if wide else node

    return rewrite(body, widen)


def _registers(vector: Expr, lanes: int) -> list[Expr]:
    if vector.type.lanes == lanes or vector.type.lanes % lanes:
        return [vector]
    starts = range(0, vector.type.lanes, lanes)
    return [Pack(tuple(Extract(vector, start + lane) for lane in range(lanes))) for start in starts]
