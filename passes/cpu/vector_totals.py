"""Reductions whose terms are vectors: they are kept lane by lane, and the lanes are combined at the end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from sparsec.ir.loop import Accumulate, Accumulator, Body, Extract, Horizontal, Pack, Reduce
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, Tree, rewrite
from sparsec.ir.scalar import Expr
from sparsec.ir.types import DType, Vector
from sparsec.passes.builder import Builder, Names
from sparsec.passes.cpu.lanes import SHUFFLED_BYTES, in_registers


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
                    lane_bytes = element.real.bytes if monoid is Monoid.BEST else element.bytes
                    parts = in_registers(code.let("v", vector), max(vector_bytes // lane_bytes, 2))
                    key = target, parts[0].type.lanes
                    if key not in wide:
                        wide[key] = Accumulator(names.var(target.var.name, Vector(element, key[1])), monoid)
                    return *code.body, Accumulate(wide[key], reduce(monoid.combine, parts))
            return inner

        diverted = rewrite(node.body, divert)
        if not wide:
            return node
        code, alike = Builder(names), defaultdict(list)
        for (target, _), each in wide.items():
            alike[each.monoid, each.var.type].append((target, each.var))
        for (monoid, _), pairs in alike.items():
            targets, vectors = zip(*pairs, strict=True)
            code.add(*map(Accumulate, targets, _folded(code, monoid, vectors)))
        return replace(node, body=(Reduce(tuple(wide.values()), diverted), *code.body))

    return rewrite(body, widen)


def _folded(code: Builder, monoid: Monoid, vectors: Sequence[Expr]) -> list[Expr]:
    """The total of each vector. Several share their shuffles, and each has its lanes combined in the same order."""
    element, lanes = vectors[0].type.element, vectors[0].type.lanes
    group = SHUFFLED_BYTES // element.bytes
    if element not in (DType.F32, DType.F64) or lanes % group or lanes.bit_count() > 1 or len(vectors) % group:
        return [Horizontal(monoid, vector) for vector in vectors]
    totals: list[Expr] = []
    for first in range(0, len(vectors), group):
        some = list(vectors[first : first + group])
        while len(some) > 1:
            some = [_pairwise(code, monoid, pair, group) for pair in zip(some[::2], some[1::2], strict=True)]
        (total,) = some
        while total.type.lanes > group:
            total = code.let("folded", monoid.combine(*in_registers(total, total.type.lanes // 2)))
        totals += in_registers(total, 1)
    return totals


def _pairwise(code: Builder, monoid: Monoid, pair: tuple[Expr, Expr], group: int) -> Expr:
    """Combine neighbouring lanes. Each group of the result has those of the first vector, then those of the second."""
    starts = range(0, pair[0].type.lanes, group)
    even, odd = (
        Pack(tuple(Extract(each, start + lane) for start in starts for each in pair for lane in range(side, group, 2)))
        for side in (0, 1)
    )
    return code.let("folded", monoid.combine(even, odd))
