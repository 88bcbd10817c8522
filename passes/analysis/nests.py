"""Reading the shape of a kernel's loop nest, and flattening its outer loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import replace

from sparsec.ir.loop import (
    Accumulate,
    Accumulator,
    AnyLoop,
    Body,
    CoordinateAt,
    Domain,
    For,
    Iterations,
    Kernel,
    Let,
    LevelWalk,
    Range,
    Reduce,
    Set,
    Stmt,
    Store,
)
from sparsec.ir.naming import is_made_up
from sparsec.ir.node import Node, Tree, TreeT, find, map_children, rewrite, substitute, walk
from sparsec.ir.program import Program
from sparsec.ir.scalar import (
    KERNEL_OPS,
    ONE,
    ZERO,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Select,
    Var,
    ceil_div,
    maximum,
    product,
)
from sparsec.ir.steps import PROCESSORS, Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.ir.variables import defined_in, free_variables, written_buffers
from sparsec.passes.builder import Names


def map_kernels(steps: Steps, change: Callable[[Kernel], Steps]) -> Steps:
    """Replace each kernel, however deep in the steps it stands."""

    def visit(node: Node) -> Tree:
        return change(node) if isinstance(node, Kernel) else map_children(node, visit)

    return map_children(steps, visit)


def is_on_host(expr: Node, kernel_locals: Collection[Var]) -> bool:
    """Whether the executor can work this out before the launch."""
    return all(
        isinstance(node, Const | Var | Binary | Select | Range)
        and not (isinstance(node, Binary) and node.op in KERNEL_OPS)
        and node not in kernel_locals
        and (isinstance(node, Range) or node.type in (INDEX, DType.BOOL))
        for node in walk(expr.range if isinstance(expr, LevelWalk) else expr)
    )


def with_host_values_inlined(body: Body) -> Body:
    """Write out the leading `Let`s that the executor can evaluate, so that loop bounds show as such."""
    lets, _ = leading_lets(body)
    for place, let in enumerate(lets):
        if is_on_host(let.value, defined_in(lets)):
            return with_host_values_inlined(body[:place] + substitute(body[place + 1 :], {let.var: let.value}))
    return body


def leading_lets(body: Body) -> tuple[tuple[Let, ...], Body]:
    lets: list[Let] = []
    while len(lets) < len(body) and isinstance(statement := body[len(lets)], Let):
        lets.append(statement)
    return tuple(lets), body[len(lets) :]


def sole_loop(body: Body) -> tuple[tuple[Let, ...], For] | None:
    """The parts of a body that only names values and then runs one loop."""
    lets, rest = leading_lets(body)
    return (lets, rest[0]) if len(rest) == 1 and isinstance(rest[0], For) else None


def counts_up(loop: For, kernel_locals: Collection[Var]) -> bool:
    """Whether the loop runs from 0, by ones, to an extent that the executor knows."""
    domain = loop.domain
    return (domain.start, domain.step) == (ZERO, ONE) and is_on_host(domain, kernel_locals)


def trips(domain: Domain) -> Expr:
    """How many iterations a loop over it has."""
    length = domain.stop - domain.start
    is_whole = isinstance(domain, LevelWalk) and domain.part is None
    is_size = isinstance(length, Var) and not is_made_up(length.name)
    return ceil_div(length if (is_whole and domain.step == ONE) or is_size else maximum(length, 0), domain.step)


def most_trips(loop: For) -> float:
    """A bound on the loop's length, which may be infinite."""
    start, stop, step = loop.domain.start, loop.domain.stop, loop.domain.step

    def reach(bound: Expr) -> float:
        match bound:
            case Const(value) if isinstance(start, Const):
                return value.real - start.value.real
            case Binary(BinaryOp.ADD, base, Const(value)) if base == start:
                return value.real
            case Binary(BinaryOp.MIN, left, right):
                return min(reach(left), reach(right))
        return math.inf

    if loop.most_trips is not None:
        return loop.most_trips
    length = reach(stop) / (step.value.real if isinstance(step, Const) else 1)
    return length if length == math.inf else max(math.ceil(length), 0)


def reads_coordinates(loop: For) -> bool:
    """Whether the loop runs over a sparse level's positions, and so starts by loading the coordinate at each."""
    match loop.body:
        case (Let(_, Cast(CoordinateAt(_, position))), *_):
            return position == loop.var
    return False


def has_loops(tree: Tree) -> bool:
    return any(isinstance(node, AnyLoop) for node in walk(tree))


def strictest(*iterations: Iterations) -> Iterations:
    """What holds of the iterations of several loops taken as one."""
    return max(iterations, key=list(Iterations).index)


def outer_accumulators(tree: Tree) -> tuple[Accumulator, ...]:
    """The accumulators that `tree` adds to and does not define."""
    own = {accumulator for reduce in find(tree, Reduce) for accumulator in reduce.accumulators}
    return tuple({each.accumulator: None for each in find(tree, Accumulate) if each.accumulator not in own})


def has_effects(tree: Tree) -> bool:
    """Whether `tree` writes memory, or a variable that it does not define."""
    return bool(written_buffers(tree)) or sets_outer_variable(tree)


def sets_outer_variable(tree: Tree) -> bool:
    free = free_variables(tree)
    return any(each.var in free for each in find(tree, Set))


def is_changed_by(read: Tree, body: Tree) -> bool:
    """Whether `body` writes a buffer or sets a variable that `read` mentions."""
    changed = {*written_buffers(body), *(each.var for each in find(body, Set))}
    return not changed.isdisjoint((*find(read, Buffer), *find(read, Var)))


def with_own_accumulators(body: Body, names: Names) -> tuple[Reduce, tuple[Accumulator, ...]]:
    """`body` as a reduction into new accumulators, and the outer ones that those stand in for, in the same order."""
    outer = outer_accumulators(body)
    own = {each: Accumulator(names.var(each.var.name, each.var.type), each.monoid) for each in outer}
    return Reduce(tuple(own.values()), substitute(body, own)), outer


def collapsed(loop: For, names: Names, may_join: Callable[[For], bool]) -> For:
    """One loop for a perfect nest of counting loops, as far down as `may_join` allows. The innermost runs fastest."""
    loops, body = [loop], loop.body
    lets: list[Stmt] = []
    while (inner := sole_loop(body)) and may_join(inner[1]):
        lets += inner[0]
        loops.append(inner[1])
        body = inner[1].body
    if len(loops) == 1:
        return loop
    point = names.var("point")
    rest: Expr = point
    coordinates: list[Stmt] = []
    for each in reversed(loops[1:]):
        coordinates.append(Let(each.var, rest % each.domain.stop))
        rest //= each.domain.stop
    domain = Range(ZERO, product(each.domain.stop for each in loops))
    iterations = strictest(*(each.iterations for each in loops))
    body = (Let(loop.var, rest), *coordinates, *lets, *body)
    return replace(loop, var=point, domain=domain, body=body, iterations=iterations)


def with_streaming_stores(tree: TreeT) -> TreeT:
    return rewrite(tree, lambda node: replace(node, streaming=True) if isinstance(node, Store) else node)


def for_any_processors(program: Program, assumed: int) -> Program:
    """If results must be deterministic, divide the work as for `assumed` processors, however many will share it."""
    if not program.target.deterministic:
        return program
    return replace(program, steps=substitute(program.steps, {PROCESSORS: Const(assumed)}))
