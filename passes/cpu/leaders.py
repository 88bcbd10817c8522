"""In a long `argmax`, few steps hold a key that could lead, so the others do no more than compare theirs."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import Accumulate, Body, Broadcast, Declare, Horizontal, Reduce, Set
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, Tree, rewrite
from sparsec.ir.ranks import key_in
from sparsec.ir.scalar import Binary, BinaryOp
from sparsec.passes.builder import Builder, Names

_LONG_STEP = 16
"""The fewest lanes for which a test saves more than its wrong guesses cost."""


def with_losers_skipped(body: Body, names: Names) -> Body:
    def changed(reduce: Node) -> Node:
        if not isinstance(reduce, Reduce) or all(each.monoid is not Monoid.BEST for each in reduce.accumulators):
            return reduce
        leaders: list[Declare] = []

        def tested(node: Node) -> Tree:
            match node:
                case Accumulate(total, Horizontal(_, Binary(BinaryOp.RANKED) as pairs)) if (
                    total in reduce.accumulators and pairs.type.lanes >= _LONG_STEP
                ):
                    code, keys = Builder(names), key_in(pairs)
                    leader = names.var("leader", keys.type.element)
                    leaders.append(Declare(leader, Monoid.MAX.identity(leader.type)))
                    with code.when(Horizontal(Monoid.ANY, keys >= Broadcast(leader, keys.type.lanes)), is_rare=True):
                        code.add(node, Set(leader, Horizontal(Monoid.MAX, keys)))
                    return code.body
            return node

        tests = rewrite(reduce.body, tested)
        return replace(reduce, body=(*leaders, *tests))

    return rewrite(body, changed)
