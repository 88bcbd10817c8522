"""What both targets do with a `Workspace`: run its body on some threads, and find what a row costs.

Rows are built in two phases. The first only counts each row's distinct coordinates; once those counts are scanned and
the result is allocated, the second fills it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from sparsec.ir.loop import AnyLoop, Body, CoIterate, For, If, Iterations, Range, Set, Stmt, While
from sparsec.ir.node import Node, Tree, find, map_children, rewrite, substitute, walk
from sparsec.ir.primitives import Insert, Refill, Workspace
from sparsec.ir.scalar import ONE, TRUE, ZERO, Expr, cast, ceil_div, constant, equal, lift, maximum
from sparsec.ir.steps import Allocate, Read
from sparsec.ir.types import DType
from sparsec.passes.analysis.nests import sole_loop
from sparsec.passes.builder import Builder
from sparsec.passes.schedule.bits import GOLDEN_RATIO
from sparsec.passes.step_builder import StepBuilder


@dataclass(frozen=True)
class Share:
    """One of `count` threads, or groups of threads, that divide a loop among themselves."""

    rank: Expr = ZERO
    count: Expr = ONE


@dataclass(frozen=True)
class Spread:
    """How threads divide a row: groups take the outermost loop, and the lanes of a group the innermost.

    With a `barrier`, they insert at distinct coordinates between one barrier and the next, in the body's own order.
    `nest` shares a loop whose body is some `Let`s and an innermost loop in a way of its own, among all the threads.
    """

    groups: Share = Share()
    lanes: Share = Share()
    barrier: Stmt | None = None
    nest: Callable[[For, Body, For], Body] | None = None

    @property
    def threads(self) -> Share:
        return Share(self.groups.rank * self.lanes.count + self.lanes.rank, self.groups.count * self.lanes.count)

    def apply(self, node: Node) -> Tree:
        if not find(node, Insert):
            return node
        wait = (self.barrier,) if self.barrier else ()
        match node:
            case Insert():
                is_first = equal(self.threads.rank, 0)
                return (node if is_first == TRUE else If(is_first, (node,)), *wait)
            case For(iterations=Iterations.PARALLEL) if _is_innermost(node):
                return (shared_loop(node, self.threads), *wait)
            case For(iterations=Iterations.PARALLEL | Iterations.REDUCTION) if not self.barrier:
                if not any(find(loop, Insert) for loop in find(node.body, For)):
                    return shared_loop(node, self.threads)
                lets, inner = sole_loop(node.body) or ((), None)
                if self.nest and inner and inner.iterations is not Iterations.SEQUENTIAL and _is_innermost(inner):
                    return self.nest(node, lets, inner)
                return map_children(shared_loop(node, self.groups), Spread(lanes=self.lanes).apply)
        return map_children(node, self.apply)


def groups_and_lanes(code: Builder, rank: Expr, threads: int, lane_bits: Expr) -> tuple[Share, Share]:
    groups = Share(code.let("group", rank >> lane_bits), code.let("groups", lift(threads) >> lane_bits))
    return groups, Share(code.let("lane", rank & (ONE << lane_bits) - 1), ONE << lane_bits)


def _is_innermost(loop: For) -> bool:
    return not any(isinstance(node, AnyLoop) and find(node, Insert) for node in walk(loop.body))


def inserts_apart(step: Workspace) -> bool:
    """Whether each innermost loop inserts at distinct coordinates."""
    innermost = (loop for loop in find(step.body, For) if find(loop, Insert) and _is_innermost(loop))
    return all(loop.iterations is Iterations.PARALLEL for loop in innermost)


def shared_loop(loop: For, share: Share) -> For:
    domain = loop.domain
    own = Range(domain.start + share.rank * domain.step, domain.stop, domain.step * share.count)
    return replace(loop, domain=own, unroll=1)  # The loops are mostly short, and their insertions wait on memory.


def run_row(
    code: Builder, step: Workspace | Refill, row: Expr, spread: Spread, insert: Callable[[Insert], object]
) -> None:
    """Write the body for one row. `insert` writes what each `Insert` becomes."""

    def expand(node: Node) -> Tree:
        if not isinstance(node, Insert):
            return node
        with code.nested() as statements:
            insert(node)
        return tuple(statements)

    body: Body = code.names.refreshed(substitute(step.body, {step.row: row}))
    code.add(*rewrite(map_children(body, spread.apply), expand))


def row_cost(code: Builder, step: Workspace | Refill, row: Expr, spread: Spread) -> tuple[Expr, Expr]:
    """This thread's part of a bound on the row's insertions, and of how many innermost loops they come from."""
    return _weigh(code, step, row, spread, _is_innermost)


def outer_trips(code: Builder, step: Workspace, row: Expr) -> Expr:
    """About how many turns the row's outermost loops take; 0 if it would have to run them to know."""
    if any(isinstance(node, While | CoIterate) for node in walk(step.body)):
        return ZERO
    return _weigh(code, step, row, Spread(), lambda _: True)[0]


def _weigh(
    code: Builder, step: Workspace | Refill, row: Expr, spread: Spread, is_counted: Callable[[For], bool]
) -> tuple[Expr, Expr]:
    def weighed(node: Node) -> Node:
        """Each loop that is counted, and each `Insert` outside one, becomes an `Insert` of how many it stands for."""
        match node:
            case Insert():
                return Insert(ZERO, ONE)
            case For(_, domain, body) if find(body, Insert) and is_counted(node):
                rounds = ceil_div(maximum(domain.stop - domain.start, 0), domain.step)
                return Insert(ZERO, rounds * len(find(body, Insert)))
        return map_children(node, weighed)

    cost, loops = code.declare("cost", 0), code.declare("loops", 0)
    weights = replace(step, body=map_children(step.body, weighed))
    run_row(code, weights, row, spread, lambda weight: code.add(Set(cost, cost + weight.value), Set(loops, loops + 1)))
    return cost, loops


def allocate_result(out: StepBuilder, step: Workspace) -> None:
    """Between the phases, when `starts` holds the rows' lengths."""
    out.scan(step.starts, step.rows)
    out.add(Read(step.total, step.starts, step.rows), *step.checks, Allocate(step.coordinates, step.total))
    if step.values:
        out.add(Allocate(step.values, step.total))


def hashed(key: Expr, bits: Expr) -> Expr:
    """The first slot to try in a table of `2 ** bits`, in the type of `bits`."""
    width = key.type.element.bits
    word = DType(f"u{width}")
    scattered = cast(key, word) * constant(GOLDEN_RATIO >> 64 - width, word)
    return cast(scattered >> cast(maximum(width - bits, 0), word), bits.type)
