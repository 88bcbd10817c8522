"""The schedule that `sparse-gpu-codegen` leaves on a kernel, for `lower-to-threads` to carry out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from sparsec.ir.loop import Body, For, Iterations, Load, Scratch, Update
from sparsec.ir.node import Form, Node, Place, Tree, children, find, rewrite
from sparsec.ir.scalar import Const, Expr, Var
from sparsec.ir.variables import written_buffers
from sparsec.passes.analysis.nests import counts_up, sole_loop
from sparsec.passes.analysis.strides import Strides, memory_accesses

FEWEST_LANES, _GROUPS_TO_COMBINE = 8, 8


@dataclass(frozen=True)
class VectorDemands(Node, place=Place.KERNEL, last_form=Form.LOOP):
    """Lane loops run as vectors if there is no `obstacle`, the lanes divide all `extents`, and `is_small` holds."""

    obstacle: str | None
    element_bytes: int
    extents: tuple[Expr, ...]
    is_small: Expr


@dataclass(frozen=True)
class ThreadMapping(Node, place=Place.KERNEL, last_form=Form.LOOP):
    """Each iteration of the kernel's one outer loop, an *item*, goes to a thread group.

    A thread group is `lane_groups` groups of lanes, or as many as fill the `whole_block`. The lanes of one share the
    dense loops named in `lane_loops`, so that they touch adjacent memory; how many lanes follows from those extents.
    The lane groups share the outermost other loop, such as that over a row's entries. All threads do the rest alike.

    Kernels that work out the same sums have the `demands` of them all, so that they add the terms in the same order.
    """

    threads: int
    lane_groups: int = 1
    whole_block: bool = False
    lane_loops: tuple[str, ...] = ()
    demands: VectorDemands | None = None

    def without_lanes_along(self, loops: Collection[For]) -> ThreadMapping:
        """For loops that are cut. Lanes share only a loop whose extent is known before the launch."""
        names = {loop.var.name for loop in loops}
        return replace(self, lane_loops=tuple(name for name in self.lane_loops if name not in names))


def for_combining(mapping: ThreadMapping, body: Body) -> ThreadMapping:
    """For an item that combines partial results, of which most have a few and a hub has thousands."""
    loops = [loop for loop in find(body, For) if loop.var.name in mapping.lane_loops]
    if not loops:
        return ThreadMapping(mapping.threads, _GROUPS_TO_COMBINE)
    groups = _GROUPS_TO_COMBINE // 2 if is_in_strips(body, loops) else 1  # Else the lanes may fill the warp.
    return ThreadMapping(mapping.threads, groups, lane_loops=tuple(loop.var.name for loop in loops))


def with_cut_loops_shared(body: Body, around: Collection[For], mapping: ThreadMapping) -> Body:
    """Lane groups would share the loops `around` a cut one, however short. So they take those in order."""
    in_order = {loop.var for loop in around if loop.var.name not in mapping.lane_loops}

    def ordered(node: Node) -> Node:
        return (
            replace(node, iterations=Iterations.SEQUENTIAL) if isinstance(node, For) and node.var in in_order else node
        )

    return rewrite(body, ordered)


def is_in_strips(body: Body, lane_loops: Sequence[For]) -> bool:
    """Whether an item is one lane loop whose lanes need nothing of one another, so that their number is free."""
    inner = sole_loop(body)
    return inner is not None and list(lane_loops) == [inner[1]] and inner[1].iterations is Iterations.PARALLEL


def outermost_loops(tree: Tree) -> Iterator[For]:
    for child in children(tree):
        yield from (child,) if isinstance(child, For) else outermost_loops(child)


def can_share(tree: Tree) -> bool:
    """Whether several threads can work on one item. Each would need to see the others' writes, if it read any."""
    written = written_buffers(tree)
    reads_writes = any(load.buffer in written for load in find(tree, Load))
    return not (reads_writes or find(tree, Scratch) or any(update.previous for update in find(tree, Update)))


def find_lane_loops(tree: Tree, kernel_locals: Collection[Var]) -> Iterator[For]:
    """The outermost dense loops that run along memory and, in those, the reductions that all lanes have in common."""
    for loop in outermost_loops(tree):
        if not is_lane_loop(loop, kernel_locals):
            yield from find_lane_loops(loop.body, kernel_locals)
            continue
        yield loop
        if (strides := Strides(loop)).keeps_step:
            common = [inner for inner in find(loop.body, For) if not strides.changes(inner)]
            yield from (inner for inner in common if is_lane_loop(inner, kernel_locals) and not find(inner.body, For))


def runs_along_memory(items: For) -> bool:
    """Whether neighbouring items read neighbouring elements in their inner loops, as the rows of a diagonal do.

    Then a thread an item reads whole lines, and lanes along an inner loop would not.
    """
    across = Strides(items)
    read = [
        (across.of(access.index), Strides(loop).of(access.index))
        for loop in outermost_loops(items.body)
        for access in memory_accesses(loop)
        if across.changes(access.index) and isinstance(access, Load)
    ]
    return (1, None) in read and all(along_items == 1 for along_items, _ in read)


def is_lane_loop(loop: For, kernel_locals: Collection[Var]) -> bool:
    extent = loop.domain.stop
    is_short = (
        isinstance(extent, Const) and extent.value.real < FEWEST_LANES and loop.iterations is not Iterations.PARALLEL
    )
    if loop.iterations is Iterations.SEQUENTIAL or not counts_up(loop, kernel_locals) or is_short:
        return False
    strides = Strides(loop)
    inner = [access for each in outermost_loops(loop.body) for access in memory_accesses(each)]
    busiest = [access for access in inner if strides.changes(access.index)] or memory_accesses(loop)
    return any(strides.of(access.index) == 1 for access in busiest)
