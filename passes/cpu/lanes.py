"""Covering a loop of any length with vectors: wide ones first, then narrower ones, and a masked one at the end."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from sparsec.ir.loop import (
    Accumulate,
    Body,
    Broadcast,
    Extract,
    For,
    Horizontal,
    If,
    Let,
    LevelWalk,
    Load,
    Offset,
    Pack,
    Range,
    Set,
    Store,
    Update,
    is_segment,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, Tree, find, map_children, rewrite
from sparsec.ir.scalar import (
    TRUE,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    Var,
    cast,
    maximum,
    select,
    unequal,
)
from sparsec.ir.types import DType
from sparsec.passes.analysis.strides import Strides
from sparsec.passes.builder import Builder, Names
from sparsec.passes.schedule.vectorize import vectorized
from sparsec.passes.tiles.cursors import packed

SHUFFLED_BYTES = 16
"""Lanes move cheaply only within so many."""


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
        return one_step(loop, first, int(left.value.real), names)
    for wider, width in zip((0, *widths), widths, strict=False):
        if left // width != Const(0):
            steps = Range(first, first + left // width * width, Const(width))
            with code.loop(loop.var.name, steps, unroll=1, most_trips=wider // width or loop.most_trips) as start:
                code.add(*one_step(loop, start, width, names, is_rare=wider > 0))
        first, left = code.let("first", first + left // width * width), code.let("left", left % width)
    with code.when(left > 0):
        if gathers(loop, loop.body) and not find(loop.body, For):
            code.add(names.refreshed(replace(loop, domain=Range(first, first + left), unroll=1, most_trips=lanes)))
        else:
            code.add(*first_lanes(loop, first, left, lanes, element, names))
    return code.body


def first_lanes(loop: For, first: Expr, count: Expr, lanes: int, element: DType, names: Names) -> Body:
    """`count` iterations from `first`, as vectors of at least that many `lanes`."""
    code = Builder(names)
    mask = code.let("mask", lanes_below(count, lanes, element))

    def in_pieces(node: Node) -> Tree:
        return _stored_in_pieces(node, count, names) if isinstance(node, Store) and node.mask == mask else node

    step = one_step(loop, first, lanes, names, mask)
    is_cheap = names.target.masks_stores or lanes.bit_count() > 1
    return *code.body, *(step if is_cheap else rewrite(step, in_pieces))


def _stored_in_pieces(store: Store, count: Expr, names: Names) -> Body:
    """The first `count` lanes, with a plain store for each bit of their number."""
    code, lanes = Builder(names), store.value.type.lanes
    rest, index = code.let("rest", store.value), code.let("index", store.index)
    with code.when(count >= lanes):
        code.add(Store(store.buffer, index, rest))
    with code.otherwise():
        while lanes := lanes // 2:
            (low, high), is_due = in_registers(rest, lanes), code.let("is_due", unequal(count & lanes, 0))
            with code.when(is_due):
                code.add(Store(store.buffer, index + (count & -2 * lanes), low))
            rest = code.let("rest", select(is_due, high, low))
    return code.body


def may_overrun(loop: For) -> bool:
    """Whether the body can run at the positions after its segment: it only reads, there and at their coordinates."""
    if not is_segment(loop.domain) or not all(isinstance(each, Let | Accumulate) for each in loop.body):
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
    assert isinstance(segment, LevelWalk)
    first, stop = code.declare("first", segment.start), code.let("stop", segment.stop)
    whole = Range(first, stop - lanes, Const(lanes))
    with code.loop(loop.var.name, whole, unroll=1, most_trips=loop.most_trips) as start:
        code.add(*one_step(loop, start, lanes, names), Set(first, start + lanes))
    with code.when(first <= segment.total - lanes):
        mask = code.let("mask", lanes_below(stop - first, lanes, element))
        code.add(*rewrite(one_step(loop, first, lanes, names), lambda node: _dropping_lanes(node, mask)))
    with code.otherwise():
        code.add(names.refreshed(replace(loop, domain=Range(first, stop), unroll=1, most_trips=lanes)))
    return code.body


def one_step(loop: For, first: Expr, lanes: int, names: Names, mask: Expr = TRUE, is_rare: bool = False) -> Body:
    """`lanes` iterations from `first`, as vectors. A step that `is_rare` is not worth a second path."""
    body = rewrite(vectorized(loop, lanes).body, not_unrolled)
    if mask != TRUE:
        body = rewrite(body, lambda node: _dropping_lanes(_masking_access(node, mask), mask))
    elif not is_rare:
        body = _with_unmasked_paths(body, loop, names)
    return names.refreshed((Let(loop.var, first), *_with_scalar_gathers(body)))


def not_unrolled(node: Node) -> Node:
    """Vectors leave nothing to gain from it, and it takes long to compile."""
    return replace(node, unroll=1) if isinstance(node, For) and not isinstance(node.domain.stop, Const) else node


def lanes_below(count: Expr, lanes: int, element: DType) -> Expr:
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
    if not isinstance(node, Horizontal) or (node.monoid is Monoid.SUM and _is_zero_outside(mask, node.vector)):
        return node
    return replace(node, vector=Select(mask, node.vector, node.monoid.identity(node.vector.type)))


def _is_zero_outside(mask: Expr, vector: Expr) -> bool:
    match vector:
        case Binary(BinaryOp.ADD | BinaryOp.SUB | BinaryOp.MUL, left, right):
            return _is_zero_outside(mask, left) and _is_zero_outside(mask, right)
        case Cast(operand):
            return _is_zero_outside(mask, operand)
    return isinstance(vector, Load) and vector.mask == mask


def _with_unmasked_paths(body: Body, scalar_loop: For, names: Names) -> Body:
    """Drop a mask from the data where it holds in all lanes, as it does away from padding and edges."""
    strides, values = Strides(scalar_loop), _definitions(body)
    conditions = {let.var.name: let.value for let in find(scalar_loop, Let)}
    masks = {load.mask for load in find(body, Load) if load.mask.type.lanes > 1}

    def version(node: Node) -> Tree:
        if not isinstance(node, For):
            return node
        for place, let in enumerate(node.body):
            if isinstance(let, Let) and let.var in masks:
                before, plain = node.body[:place], rewrite(node.body[place:], partial(_assuming, let.var))
                if _holds_in_an_interval(conditions[let.var.name], strides):
                    holds = _lane(let.var, 0, values) & _lane(let.var, let.var.type.lanes - 1, values)
                    return replace(node, body=(*before, If(holds, names.refreshed(plain), node.body[place:])))
                if all(isinstance(each, Let) for each in before):
                    return _plain_at_first(node, before, Horizontal(Monoid.ALL, let.value), plain, names)
        return node

    return rewrite(body, version)


def _plain_at_first(loop: For, lets: Body, holds: Expr, plain: Body, names: Names) -> Body:
    """Run `plain` in the place of the loop's body until `holds` first fails. Padding comes last."""
    code, domain = Builder(names), loop.domain
    first, stop = code.declare("first", domain.start), code.let("stop", domain.stop)
    limit = code.declare("limit", stop)
    with code.while_(first < limit):
        branch = If(holds, (*plain, Set(first, first + domain.step)), (Set(limit, first),))
        code.add(*names.refreshed((Let(loop.var, first), *lets, branch)))
    return *code.body, replace(loop, domain=Range(first, stop, domain.step))


def _holds_in_an_interval(condition: Expr, strides: Strides) -> bool:
    match condition:
        case Binary(BinaryOp.AND, left, right):
            return _holds_in_an_interval(left, strides) and _holds_in_an_interval(right, strides)
        case Binary(BinaryOp.LT | BinaryOp.LE | BinaryOp.GT | BinaryOp.GE, left, right):
            return None not in (strides.of(left), strides.of(right))
    return False


def _assuming(mask: Var, node: Node) -> Node:
    match node:
        case Load() if node.mask == mask:
            return replace(node, mask=TRUE)
        case Select(condition, if_true) if condition == mask:
            return if_true
    return node


def _with_scalar_gathers(body: Body) -> Body:
    """Load each lane of a gather by itself, with its coordinate: on most processors that beats the instruction."""
    values = _definitions(body)

    def scalarize(node: Node) -> Node:
        if isinstance(node, Load) and node.index.type.lanes > 1:
            return Pack(tuple(_lane(node, lane, values) for lane in range(node.type.lanes)))
        return node

    return rewrite(body, scalarize)


def _definitions(body: Body) -> dict[Var, Expr]:
    return {let.var: let.value for let in find(body, Let)}


def _lane(expr: Expr, lane: int, values: Mapping[Var, Expr]) -> Expr:
    """One lane, computed as a scalar from the start."""

    def of_child(child: Node) -> Node:
        return _lane(child, lane, values) if isinstance(child, Expr) else child

    match expr:
        case _ if expr.type.lanes == 1:
            return expr
        case Var() if expr in values:
            return _lane(values[expr], lane, values)
        case Const() | Cast():
            return replace(map_children(expr, of_child), type=expr.type.element)
        case Broadcast(value):
            return value
        case Pack(elements):
            return elements[lane]
        case Load(_, index, _, lanes) if lanes > 1:
            return replace(map_children(expr, of_child), index=index + lane, lanes=1)
        case Load() | Unary() | Binary() | Select():
            return map_children(expr, of_child)
    return Extract(expr, lane)


def in_registers(vector: Expr, lanes: int) -> list[Expr]:
    """A vector cut into runs of so many lanes, if they divide it."""
    if vector.type.lanes == lanes or vector.type.lanes % lanes:
        return [vector]
    starts = range(0, vector.type.lanes, lanes)
    return [packed([Extract(vector, start + lane) for lane in range(lanes)]) for start in starts]
