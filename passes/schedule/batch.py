"""The verb `batch`: load for several iterations of a scatter before any of them writes.

                                      for p in row step 2:
for p in row:                           let j0, v0, j1, v1 = crd[p], A[p] * x, crd[p + 1], A[p + 1] * x
  y[crd[p]] += A[p] * x       ->        y[j0] += v0; y[j1] += v1
                                      for p in what is left: y[crd[p]] += A[p] * x

A processor may hold a load back until it knows where all earlier stores go. Writes keep their order.
"""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import AnyLoop, Body, For, Load, Range, Store, Update
from sparsec.ir.node import Node, find, map_children, substitute, walk
from sparsec.ir.scalar import ONE, maximum
from sparsec.ir.variables import defined_in, free_variables
from sparsec.passes.analysis.nests import is_changed_by, leading_lets
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder, Names

BATCH = 4


def batch(loop: For, names: Names, size: int = BATCH) -> Body:
    (lets, rest), early = leading_lets(loop.body), Builder(names)
    if loop.domain.step != ONE or any(isinstance(node, AnyLoop) for node in walk(rest)):
        raise Declined("it is no innermost loop over adjacent positions")
    if is_changed_by(lets, loop):
        raise Declined("it loads what it writes")
    early.add(*lets)
    own = set(defined_in(rest))

    def loaded_early(node: Node) -> Node:
        if isinstance(node, Load) and own.isdisjoint(free_variables(node)) and not is_changed_by(node, loop):
            return early.let("loaded", node)
        return map_children(node, loaded_early)

    late = tuple(map_children(each, loaded_early) if isinstance(each, Store | Update) else each for each in rest)
    if not find(early.body, Load):
        raise Declined("it has nothing to load early")
    code, body = Builder(names), (*early.body, *late)
    start, stop = code.let("start", loop.domain.start), code.let("stop", loop.domain.stop)
    left = code.let("left", stop - (maximum(stop - start, 0) & (size - 1)))
    trips = loop.most_trips
    with code.loop(loop.var.name, Range(start, left, ONE * size), loop.iterations, loop.index, 1, trips) as first:
        copies = [names.refreshed(substitute(body, {loop.var: first + copy})) for copy in range(size)]
        for part in slice(len(early.body)), slice(len(early.body), None):
            code.add(*(statement for copy in copies for statement in copy[part]))
    return *code.body, replace(loop, domain=Range(left, stop), unroll=1)
