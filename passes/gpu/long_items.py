"""Items of any shape whose walks turn out long: each is cut into chunks, which run at once in each phase.

The other items keep their schedule, and pass over the long ones. Chunks combine the partial results of earlier phases
themselves, which a block does in a step or two, so an item that is walked n times takes at most n + 1 launches.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from sparsec.ir.loop import Body, For, If, Iterations, Let, LevelWalk, Range, Reduce
from sparsec.ir.node import Node, find, rewrite
from sparsec.ir.scalar import TRUE, ZERO, Expr, any_of, ceil_div, equal, maximum, minimum, product, select
from sparsec.ir.storage import Buffer
from sparsec.passes.analysis.nests import leading_lets, sole_loop, strictest
from sparsec.passes.analysis.rows import whole_level
from sparsec.passes.builder import Builder
from sparsec.passes.gpu.chunk_table import ChunkTable
from sparsec.passes.gpu.row_lengths import longest_row
from sparsec.passes.gpu.thread_mapping import (
    FEWEST_LANES,
    ThreadMapping,
    for_combining,
    is_in_strips,
    with_cut_loops_shared,
)
from sparsec.passes.gpu.vectors import demands_of
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.phases import Cut, Phases
from sparsec.passes.schedule.predication import predicated
from sparsec.passes.schedule.stretches import Stretch
from sparsec.passes.schedule.wide_totals import LONGEST_CHAIN
from sparsec.passes.step_builder import StepBuilder

SHORTEST_CHUNK, _LONGEST_CHUNK = 1024, LONGEST_CHAIN
LONG_FOR_ONE_THREAD, _SHORTEST_FOR_LANES = 64, 256
_CHUNKS_IN_ALL = 8192
"""While the work is less than so many of the shortest chunks, longer ones would leave a tail."""


def with_long_items_cut(
    steps: StepBuilder, lets: Body, items: For, phases: Phases, mapping: ThreadMapping, is_alone: Expr
) -> For:
    """Add the steps for the long items, and return the loop over the others, where each `is_alone` in a thread or not.

    Raises `Declined`, before it adds any.
    """
    measuring, mapping = phases.measuring(steps.names), mapping.without_lanes_along(phases.loops)
    length = measuring.accumulators[0].var
    stretches = [Stretch.of(loop) for loop in phases.loops]
    mean = reduce(maximum, dict.fromkeys(map(_mean_length, stretches)))
    work, is_rare = items.domain.stop * mean, mean <= LONG_FOR_ONE_THREAD // 4
    multiple = minimum(maximum(work // (_CHUNKS_IN_ALL * SHORTEST_CHUNK), 1), _LONGEST_CHUNK // SHORTEST_CHUNK)
    most = steps.define("short", select(is_alone & is_rare, LONG_FOR_ONE_THREAD, multiple * (SHORTEST_CHUNK // 2)))
    # Lanes that need nothing of one another save a block's barriers, and its search for each piece of a nest.
    lane_loops = [loop for loop in find(phases.body, For) if loop.var.name in mapping.lane_loops]
    by_blocks = phases.count > 1 or not is_in_strips(phases.body, lane_loops)
    size = steps.define("chunk_size", multiple * (SHORTEST_CHUNK if by_blocks else _SHORTEST_FOR_LANES))
    from_start = without_dead_code((*leading_lets(phases.body)[0], measuring), keep=measuring.accumulators)
    # Coordinates are many, and values may change in each round. If a length needs those, the longest rows go first.
    positions = {level.positions for each in stretches for loop in each.loops if (level := whole_level(loop))}
    is_cheap = positions.issuperset(find(from_start, Buffer))
    with steps.when(TRUE if is_cheap else may_exceed(steps, stretches, most)):
        measured = replace(items, body=from_start, iterations=Iterations.PARALLEL)
        parts = select(length > most, ceil_div(length, size), 0)
        chunks = ChunkTable.listed(steps, lets, measured, parts, size, mapping.threads)
        with steps.when(chunks.count > 0):
            _Launches(steps, lets, items, phases, replace(mapping, whole_block=by_blocks), chunks).add()
    return _only_short(items, phases, measuring, length <= most)


def _mean_length(stretch: Stretch) -> Expr:
    top, last = stretch.loop.domain, stretch.loops[-1].domain
    total = last.total if isinstance(last, LevelWalk) else ZERO
    return ceil_div(total, maximum(top.parents, 1)) if isinstance(top, LevelWalk) else total


def may_exceed(steps: StepBuilder, stretches: Sequence[Stretch], most: Expr) -> Expr:
    """What the levels' longest rows tell of the stretches' lengths, without a look at each item."""
    chains = [[level for loop in stretch.loops if (level := whole_level(loop))] for stretch in stretches]
    if any(len(chain) < len(stretch.loops) for chain, stretch in zip(chains, stretches, strict=True)):
        return TRUE
    longest: dict[LevelWalk, Expr] = {}
    for level in dict.fromkeys(level for chain in chains for level in chain):
        longest[level] = minimum(longest_row(steps, level), _LONGEST_CHUNK)
    return any_of(dict.fromkeys(product(longest[level] for level in chain) > most for chain in chains))


def _only_short(items: For, phases: Phases, measuring: Reduce, is_short: Expr) -> For:
    """The test stands inside the dense loops that the item starts with, so that those keep their schedules."""

    def bounded(node: Node) -> Node:
        if isinstance(node, For) and node in lasts:
            return replace(node, most_trips=_LONGEST_CHUNK // 2)
        return node

    def guarded(loop: For) -> For:
        if (inner := sole_loop(loop.body)) and inner[1] not in long:
            return replace(loop, body=(*inner[0], guarded(inner[1])))
        lets, rest = leading_lets(loop.body)
        return replace(loop, body=(*lets, measuring, If(is_short, rewrite(rest, bounded))))

    long, lasts = phases.loops, [Stretch.of(loop).loops[-1] for loop in phases.loops]
    return guarded(replace(items, body=phases.body))


@dataclass(frozen=True)
class _Launches:
    steps: StepBuilder
    lets: Body
    items: For
    phases: Phases
    mapping: ThreadMapping
    chunks: ChunkTable

    def add(self) -> None:
        steps, phases, chunks = self.steps, self.phases, self.chunks
        partials, chunk = phases.partials(steps, chunks.count), steps.names.var("chunk")
        iterations = strictest(self.items.iterations, phases.iterations)
        header = Builder(steps.names)
        item, siblings = chunks.entry(header, chunk)
        header.add(Let(self.items.var, item))
        first = header.let("first", (chunk - siblings.start) * chunks.size)

        def total(cut: Cut) -> Body:
            return (partials[cut].combined(partials[cut].combining(siblings)),)

        def keep(cut: Cut) -> Body:
            return partials[cut].storing(chunk)

        parts = (
            phases.part(phase, equal(first, 0), partial(self._part, first), keep, total)
            for phase in range(phases.count)
        )
        loops: Body = tuple(For(chunk, Range(ZERO, chunks.count), (*header.body, *part), iterations) for part in parts)
        loops = with_cut_loops_shared(loops, phases.around, self.mapping)
        demands = demands_of(predicated((*self.lets, *loops), steps.names), self.mapping.lane_loops)
        for loop in loops:
            with steps.kernel("chunks", schedule=replace(self.mapping, demands=demands)) as code:
                code.add(*self.lets, loop)
        if not phases.needs_finish:
            return
        body = phases.finish(total)
        mapping = for_combining(self.mapping, body)
        with steps.kernel("cut_items", schedule=mapping) as code:
            code.add(*self.lets)
            with code.loop("cut", chunks.cut, self.items.iterations) as cut:
                code.add(Let(chunk, chunks.count + cut), *without_dead_code((*header.body, *body)))

    def _part(self, first: Expr, loop: For) -> Body:
        """A block shares only the outermost loop, so a nest of walks gets one over equal pieces of the chunk."""
        code, stretch, size = Builder(self.steps.names), Stretch.of(loop), self.chunks.size
        if not stretch.inner or not self.mapping.whole_block:
            shortest = SHORTEST_CHUNK if self.mapping.whole_block else _SHORTEST_FOR_LANES
            code.add(stretch.part(code, first, size, _LONGEST_CHUNK // SHORTEST_CHUNK * shortest))
            return code.body
        pieces = SHORTEST_CHUNK // 4 // (FEWEST_LANES if self.mapping.lane_loops else 1)
        with code.loop("piece", pieces, strictest(*(each.iterations for each in stretch.loops)), unroll=1) as piece:
            code.add(stretch.part(code, first + piece * (size // pieces), size // pieces, _LONGEST_CHUNK // pieces))
        return code.body
