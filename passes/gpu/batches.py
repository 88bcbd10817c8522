"""Taking a loop's iterations four at a time, where each starts with a reduction across lanes.

    for p in row:                      for first in row step 4:
      reduce s: for k (lanes): ...       s0, s1, s2, s3 = this lane's part, for first + 0, 1, 2, 3
      finish(p, s)               ->      s = one shuffle tree; lane n gets the total for first + n
                                         finish(first + lane, s)

The four reductions' loads overlap, they share their shuffles, and what follows runs once for all four.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from sparsec.ir.loop import THREAD, Accumulate, Accumulator, Body, For, Let, Reduce, ShuffleMode
from sparsec.ir.node import Node, children, find, substitute
from sparsec.ir.scalar import Expr, Var, minimum
from sparsec.passes.builder import Builder
from sparsec.passes.gpu.collectives import each_across_lanes, shuffled
from sparsec.passes.loop.nests import has_effects, leading_lets, outer_accumulators, sole_loop
from sparsec.passes.loop.predication import only_if
from sparsec.passes.loop.strides import Strides

BATCH = 4


@dataclass(frozen=True)
class Batches:
    """A loop over `var` whose body is `lets`, a reduction by `feature` into `total`, and `rest`.

    If the lanes are spread over an enclosing loop, `within`, each needs every total, and `rest` only accumulates.
    """

    var: Var
    lets: Body
    total: Accumulator
    feature: For
    rest: Body
    within: Strides | None

    @staticmethod
    def of(loop: For, features: Collection[str], within: Strides | None) -> Batches | None:
        lets, body = leading_lets(loop.body)
        match body:
            case (Reduce((total,), reduction), *others) if (parts := sole_loop(reduction)) and not find(
                tuple(others), For
            ):
                inner_lets, feature = parts
                rest = tuple(others) if within is None else _without_lets(tuple(others))
                is_plain = outer_accumulators(feature) == (total,) and not has_effects(feature)
                can_repeat = within is None or all(isinstance(statement, Accumulate) for statement in rest)
                if feature.var.name in features and is_plain and can_repeat:
                    return Batches(loop.var, (*lets, *inner_lets), total, feature, rest, within)
        return None

    def write(
        self,
        code: Builder,
        first: Expr,
        stop: Expr,
        lanes: int,
        mask: Expr,
        share: Callable[[For], None],
        finish: Callable[[Body], None],
    ) -> None:
        """One batch. `share` writes this lane's part of a feature loop, and `finish` what a single lane does."""

        def at(offset: Expr | int) -> Body:
            return Let(self.var, minimum(first + offset, stop - 1)), *self.lets

        parts = []
        for offset in range(BATCH):
            *lets, reduce = code.names.refreshed((*at(offset), Reduce((self.total,), (self.feature,))))
            assert isinstance(reduce, Reduce)
            code.add(*lets)
            with code.reduce(*reduce.accumulators):
                share(find(reduce, For)[0])
            parts.append(reduce.accumulators[0].var)
        code.add(
            *at(THREAD % BATCH), Let(self.total.var, each_across_lanes(code, self.total.monoid, parts, lanes, mask))
        )
        if self.within is None:
            with code.when((THREAD % lanes < BATCH) & (first + THREAD % BATCH < stop)):
                finish(self.rest)
            return
        common = {expr: code.let("v", expr) for expr in dict.fromkeys(self._common_parts(self.rest, self.within))}
        for offset in range(BATCH):
            told = {expr: shuffled(code, ShuffleMode.INDEX, own, offset, mask, lanes) for expr, own in common.items()}
            rest = (only_if(statement, first + offset < stop) for statement in substitute(self.rest, told))
            code.add(*code.names.refreshed((*at(offset), *rest)))

    def _common_parts(self, tree: Node | Body, within: Strides) -> Iterator[Expr]:
        """The greatest expressions of the total that are the same in all lanes: one lane can work them out."""
        for node in children(tree):
            if isinstance(node, Expr) and node.type.lanes == 1 and not within.changes(node):
                if self.total.var in find(node, Var):
                    yield node
            else:
                yield from self._common_parts(node, within)


def _without_lets(body: Body) -> Body:
    for place, statement in enumerate(body):
        if isinstance(statement, Let):
            return body[:place] + _without_lets(substitute(body[place + 1 :], {statement.var: statement.value}))
    return body
