"""A sweep on a GPU, in one launch.

The turns are laid out by wavefronts, with a *slot* for each lane that works on one. A *stage* is a wide wavefront,
which several blocks share, or a run of narrow ones, which one block takes with a barrier after each. A block draws a
ticket that names its part, and waits until the stage before is done.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sparsec.ir.loop import (
    THREAD,
    Await,
    Barrier,
    Body,
    Fence,
    For,
    Grid,
    Let,
    Load,
    Prefetch,
    Range,
    Search,
    Set,
    ShuffleMode,
    Stmt,
    Store,
    Update,
    load_index,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, find, rewrite, substitute, walk
from sparsec.ir.primitives import Sort
from sparsec.ir.scalar import ONE, TRUE, ZERO, Expr, cast, ceil_div, equal, lift, maximum, select, unequal
from sparsec.ir.steps import PROCESSORS
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.ir.variables import defined_in, written_buffers
from sparsec.passes.analysis.nests import has_loops, trips
from sparsec.passes.builder import Builder, Names
from sparsec.passes.gpu.collectives import shuffled
from sparsec.passes.lower.threads import each_by_threads
from sparsec.passes.schedule.bits import bits_to_count
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.wavefronts.footprint import MOST_TURNS, Footprint
from sparsec.passes.sweeps.wavefronts.graph import Graph, block_ticket
from sparsec.passes.sweeps.wavefronts.lane_groups import LaneGroup, shared_loops
from sparsec.passes.sweeps.wavefronts.slicing import changed_in, head
from sparsec.passes.sweeps.wavefronts.turns import Trips, allocate_rooms, in_room, write_turn

_THREADS = 512
_TRIPS_A_LANE = 3
_WIDTH_BITS = 3
_WIDTHS = 1 << _WIDTH_BITS
_RESIDENT_BLOCKS = 4


@dataclass(frozen=True)
class Stages:
    """A slot holds its turn and the logarithm of its group's lanes. A run's ticket counts for its last wavefront."""

    footprint: Footprint
    slots: Buffer
    wavefronts: Expr
    first_slots: Buffer
    first_tickets: Buffer
    tickets: Expr
    """0 if the turns must run in order."""

    @staticmethod
    def prepare(steps: StepBuilder, footprint: Footprint) -> Stages:
        with steps.prepare():
            fits = footprint.count <= MOST_TURNS
            graph = Graph(steps, footprint, steps.define("turns", select(fits, footprint.count, 0)))
            depths = graph.wavefronts()
            keys, wavefronts = _keys(graph, depths)
            slots, first_slots = _slots(steps, keys, graph.count, wavefronts)
            first_tickets = steps.allocate("first_tickets", wavefronts + 1)
            with each_by_threads(steps, "count_tickets", wavefronts) as (code, wavefront):
                start, stop = Load(first_slots, wavefront), code.let("stop", Load(first_slots, wavefront + 1))
                has_next = code.let("has_next", wavefront + 1 < wavefronts)
                is_next_narrow = has_next & (Load(first_slots, wavefront + 2, has_next) - stop <= _THREADS)
                blocks = code.let("blocks", ceil_div(stop - start, _THREADS))
                code.add(Store(first_tickets, wavefront, select(equal(blocks, 1) & is_next_narrow, 0, blocks)))
            steps.scan(first_tickets, wavefronts)
            tickets = steps.read("tickets", first_tickets, wavefronts)
        return Stages(footprint, slots, wavefronts, first_slots, first_tickets, tickets)

    def run(self, steps: StepBuilder) -> None:
        # The first counts the tickets drawn. The others count, for each stage, the blocks done of the one before.
        counters = steps.allocate("counters", self.tickets + 1, DType.I32, zeroed=True)
        allocate_rooms(steps, self.footprint.sweep, self.footprint.count)
        with steps.kernel("sweep", Grid(self.tickets, _THREADS)) as code:
            ticket, tickets = block_ticket(code, counters), self.first_tickets
            stop = code.let("stop", Search(tickets, ZERO, self.wavefronts, ticket + 1))
            stage, following = code.let("stage", Load(tickets, stop - 1)), code.let("following", Load(tickets, stop))
            first = code.let("first", Search(tickets, ZERO, stop, stage))
            part = code.let("part", (ticket - stage) * _THREADS + THREAD)
            with code.when(stage > 0):
                # Most blocks of a wavefront that overfills the GPU start when the stage before is long done.
                with code.when(ticket - stage < PROCESSORS * _RESIDENT_BLOCKS):
                    self._turn(code, first, part, self.footprint.sliced(_prefetches))
                with code.when(equal(THREAD, 0)):
                    before = cast(stage - Load(tickets, first - 1), counters.element)
                    code.add(Await(code.names.var("done", counters.element), counters, stage, before))
                code.add(Barrier())
            with code.loop("wavefront", Range(first, stop), unroll=1) as wavefront:
                body = _with_early_loads(self.footprint.body, code.names)
                self._turn(code, wavefront, part, in_room(self.footprint.sweep, body, self.footprint.turn))
                code.add(Barrier())
            with code.when(equal(THREAD, 0)):
                code.add(Fence(), Update(counters, following, Monoid.SUM, lift(1, counters.element), atomic=True))

    def _turn(self, code: Builder, wavefront: Expr, part: Expr, body: Body) -> None:
        place = code.let("place", Load(self.first_slots, wavefront) + part)
        is_busy = code.let("is_busy", place < Load(self.first_slots, wavefront + 1))
        busy = code.ballot(is_busy)
        with code.when(is_busy):
            slot = code.let("slot", load_index(self.slots, place))
            if any(shared_loops(self.footprint.body)):
                lanes = code.let("lanes", ONE << (slot & _WIDTHS - 1))
                body = LaneGroup(code, lanes, busy, shuffled(code, ShuffleMode.INDEX, lanes, 0, busy)).spread(body)
            write_turn(code, self.footprint, slot >> _WIDTH_BITS, body)


def _with_early_loads(body: Body, names: Names) -> Body:
    """What a turn will need after its first loop is asked for before it, so that the waits overlap."""
    first = next((place for place, each in enumerate(body) if has_loops(each)), len(body))
    later = {*defined_in(body[first:]), *changed_in(body), *written_buffers(body)}
    loads = (load for each in body[first + 1 :] for load in find(head(each), Load))
    early = {load: names.var("early", load.type) for load in loads if later.isdisjoint(walk(load))}
    return *body[:first], *map(Let, early.values(), early), *substitute(body[first:], early)


def _prefetches(statement: Stmt) -> Iterator[tuple[Expr, Stmt]]:
    """While a block waits, its rows can be on their way."""
    for load in find(head(statement), Load):
        if (owner := load.buffer.owner) and owner.depth is None and owner.tensor.rank:
            yield load.mask, Prefetch(load.buffer, load.index)


def _keys(graph: Graph, depths: Buffer) -> tuple[Buffer, Expr]:
    """Sorted by these, groups are aligned, as the widest of a wavefront come first. Also gives how many of those."""
    steps, footprint = graph.steps, graph.footprint
    shared, most_bits = {loop.var for loop in shared_loops(footprint.body)}, steps.target.subgroup.bit_length() - 1

    def lanes_wanted(statement: Stmt) -> Iterator[tuple[Expr, Stmt]]:
        if isinstance(statement, For) and statement.var in shared:
            length = cast(trips(statement.domain), INDEX)
            yield TRUE, Trips(length if has_loops(statement.body) else ceil_div(length, _TRIPS_A_LANE))

    keys = steps.allocate("keys", graph.count, DType.I32)
    with each_by_threads(steps, "choose_lanes", graph.count) as (code, turn):
        lanes = code.declare("lanes", ONE)

        def widened(node: Node) -> Node:
            return Set(lanes, maximum(lanes, node.count)) if isinstance(node, Trips) else node

        lengths = footprint.slicer.sliced(footprint.body, lanes_wanted)
        write_turn(code, footprint, turn, rewrite(lengths, widened))
        key = load_index(depths, turn) * _WIDTHS + (_WIDTHS - 1 - bits_to_count(lanes, most_bits))
        code.add(Store(keys, turn, cast(key, DType.I32)))
    deepest = steps.longest(depths, graph.count, holds_starts=False)
    return keys, steps.define("wavefronts", select(graph.count > 0, deepest + 1, 0))


def _slots(steps: StepBuilder, keys: Buffer, count: Expr, wavefronts: Expr) -> tuple[Buffer, Buffer]:
    """The slots, and where each wavefront's start."""
    order, places = steps.names.buffer("order", INDEX), steps.allocate("places", count + 1)
    steps.add(Sort(order, (keys,), (wavefronts * _WIDTHS,), count, steps.label))

    def key_at(rank: Expr, mask: Expr = TRUE) -> Expr:
        return load_index(keys, Load(order, rank, mask), mask)

    with each_by_threads(steps, "count_slots", count) as (code, rank):
        code.add(Store(places, rank, ONE << (~key_at(rank) & _WIDTHS - 1)))
    steps.scan(places, count)
    slots = steps.allocate("slots", steps.read("slots", places, count), DType.I32)
    first_slots = steps.allocate("first_slots", wavefronts + 1, zeroed=True)
    with each_by_threads(steps, "fill_slots", count) as (code, rank):
        key, stop = code.let("key", key_at(rank)), code.let("stop", Load(places, rank + 1))
        slot = code.let("slot", cast(Load(order, rank) * _WIDTHS + (~key & _WIDTHS - 1), DType.I32))
        with code.loop("place", Range(Load(places, rank), stop), unroll=1) as place:
            code.add(Store(slots, place, slot))
        wavefront, has_next = code.let("wavefront", key >> _WIDTH_BITS), code.let("has_next", rank + 1 < count)
        ends = ~has_next | unequal(key_at(rank + 1, has_next) >> _WIDTH_BITS, wavefront)
        code.add(Store(first_slots, wavefront + 1, stop, ends))
    return slots, first_slots
