"""A sweep's turns one after another, on one thread."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import AnyLoop, Body, CoIterate, Declare, For, Grid, If, Iterations, Let, Load, Reduce, Set, Store
from sparsec.ir.node import Node, Tree, find, map_children
from sparsec.ir.scalar import FALSE, ONE, ZERO, Const, Expr, Var, maximum, select
from sparsec.ir.steps import Allocate, Loop, Read
from sparsec.ir.types import INDEX
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.nests import is_on_host
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.resuming import Resumer
from sparsec.passes.sweeps.sweep import OpenEnded, Sweep, without_rows

_WORK_A_LAUNCH = {False: 1 << 23, True: 1 << 18}
"""After this much the kernel returns, so that Ctrl-C is heard. One thread of a GPU is slow."""
_USUAL_ROW = 16


def run_in_order(steps: StepBuilder, sweep: Sweep) -> None:
    steps.add(*map(Allocate, sweep.private, sweep.private.values()))
    reached, done, resumer = steps.allocate("reached", 1), steps.define("done", 0), None
    with steps.nested() as launch:
        with steps.kernel("sweep", Grid(ONE)) as code:
            code.add(*sweep.setup, *(Declare(var, Load(buffer, ZERO)) for var, buffer in sweep.carried.items()))
            code.add(*[Declare(sweep.stop, FALSE)] if sweep.stop else ())
            turn, work, stops = code.declare("turn", done), code.declare("work", 0), sweep.stop or FALSE
            count, most = code.let("count", sweep.count), _WORK_A_LAUNCH[steps.target.subgroup > 1]
            body = *_counting(without_rows(sweep.body), work), Set(turn, turn + 1)
            if find(body, OpenEnded):
                where = steps.names.buffer("where", INDEX)
                resumer = Resumer(code, code.declare("at", Load(where, ZERO)), where, work >= most)
                code.add(Store(where, ZERO, ZERO))
            with code.while_((turn < count) & (work < most) & ~stops):
                code.add(Let(sweep.turn, turn))
                if resumer:
                    resumer.block(body)
                else:
                    code.add(*body)
            code.add(*(Store(buffer, ZERO, var) for var, buffer in sweep.carried.items()))
            code.add(Store(reached, ZERO, select(stops, count, turn)))
        steps.add(Read(done, reached, ZERO))
    steps.add(*resumer.allocations() if resumer else ())
    steps.add(Loop(Const(INDEX.highest), (), done < sweep.count, tuple(launch)))


def _counting(body: Body, work: Var) -> Body:
    """The body, adding the trips of its loops to `work`. Those that may become vectors are counted beforehand."""
    local = defined_in(body)

    def trips(loop: For | CoIterate, is_inner: bool = False) -> Expr:
        domains = (loop.domain,) if isinstance(loop, For) else loop.walks
        if is_inner and not all(is_on_host(each, local) for each in domains):
            return ONE * _USUAL_ROW * within(loop)
        return maximum(sum((each.stop - each.start for each in domains), ZERO), 0) * within(loop)

    def within(loop: For | CoIterate) -> Expr:
        inner = next((each for each in find(loop.body, Node) if isinstance(each, For | CoIterate)), None)
        return trips(inner, is_inner=True) + 1 if inner else ONE

    def visit(node: Node) -> Tree:
        if isinstance(node, For) and node.iterations is not Iterations.SEQUENTIAL:
            return Set(work, work + trips(node)), node
        if isinstance(node, AnyLoop):
            return replace(node, body=counted(node.body))
        return map_children(node, visit) if isinstance(node, If | Reduce) else node

    def counted(statements: Body) -> Body:
        return *map_children(statements, visit), Set(work, work + 1)

    return counted(body)
