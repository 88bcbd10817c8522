"""Choosing which of a host kernel's loops become vectors, and how wide."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from sparsec.ir.loop import (
    Accumulate,
    Accumulator,
    Body,
    CoIterate,
    For,
    If,
    InPlace,
    Iterations,
    Kernel,
    LevelWalk,
    Load,
    Reduce,
    Store,
    Update,
    While,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.naming import spelled
from sparsec.ir.node import Node, Tree, find, map_children, rewrite, walk
from sparsec.ir.scalar import ONE, Cast, Const, Var, costly_parts
from sparsec.ir.steps import Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.nests import outer_accumulators, sole_loop
from sparsec.passes.analysis.strides import Strides
from sparsec.passes.base import Declined
from sparsec.passes.builder import Names
from sparsec.passes.cpu import adjacent_rows
from sparsec.passes.cpu.cache_blocking import reduced_by_blocks, stored_by_tiles, transposed_by_tiles
from sparsec.passes.cpu.lanes import (
    gathers,
    in_stages,
    may_overrun,
    not_unrolled,
    overrunning,
)
from sparsec.passes.cpu.leaders import with_losers_skipped
from sparsec.passes.cpu.memory_hints import with_memory_hints
from sparsec.passes.cpu.vector_totals import with_vector_accumulators
from sparsec.passes.cpu.widths import in_tiles, narrow_or, reduced_by_width, shares_width, stands_alone
from sparsec.passes.cpu.work import JAMMED_ROWS, block_size
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.schedule.predication import predicated
from sparsec.passes.schedule.unroll_and_jam import jam_obstacle, unroll_and_jam
from sparsec.passes.schedule.vectorize import obstacle
from sparsec.passes.schedule.wide_totals import can_drift

_OPERAND_REGISTERS = 4
"""All others may hold accumulators."""
_REDUCTION_REGISTERS = _ROW_REGISTERS = 4
_GATHERED_LANES = 4


def vectorize_kernel(kernel: Kernel, vl: int | None, names: Names) -> tuple[Steps, str]:
    """The steps that replace the kernel, and what was done. Raises `Declined`. `vl` is the lanes of one vector."""
    if kernel.schedule is not None:
        raise Declined("it is a product of tiles, which have vectors of their own")
    if vl is not None and vl < 2:
        raise Declined("a vector needs at least two lanes")
    vectorizer = _Vectorizer(names, names.target.vector_bytes, vl)
    body = vectorizer.body(map_children(kernel.body, vectorizer.cache_blocked))
    if not vectorizer.done:
        raise Declined(vectorizer.reasons[-1] if vectorizer.reasons else "it has no loop")
    body = with_losers_skipped(body, names)
    body = without_dead_code(with_vector_accumulators(body, names.target.vector_bytes, names))
    body, hints = with_memory_hints(replace(kernel, body=body), names)
    return (replace(kernel, body=body),), "; ".join(dict.fromkeys([*vectorizer.done, *hints]))


@dataclass
class _Vectorizer:
    """Works from the outside in, and takes the first loop of each nest that pays."""

    names: Names
    vector_bytes: int
    vl: int | None
    done: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def body(self, body: Body) -> Body:
        return map_children(body, self._statement)

    def _statement(self, node: Node) -> Tree:
        if isinstance(node, For):
            alone = self._in_place, self._by_blocks, self._as_vectors
            nested = self._transposing, self._joining_rows, self._along_rows, self._sharing_reductions, self._inside
            return next(body for way in (*alone, *nested) if (body := way(node)) is not None)
        return map_children(node, self._statement) if isinstance(node, If | While | CoIterate | Reduce) else node

    def _inside(self, loop: For) -> Body:
        return (replace(loop, body=self.body(loop.body)),)

    def _suitable(self, loop: For) -> For | None:
        """The loop in a form that can be vectorised, if that pays."""
        if obstacle(loop):
            loop = adjacent_rows.with_shared_slots(loop, self.names)
            loop = replace(loop, body=predicated(loop.body, self.names))
        if reason := obstacle(loop) or _drawback(loop):
            self.reasons.append(f"in the loop over {_index(loop)}, {reason}")
            return None
        return loop

    def _lanes(self, element: DType) -> int:
        return self.vl or max(self.vector_bytes // element.bytes, 2)

    def _in_place(self, loop: For) -> Body | None:
        if not isinstance(loop, InPlace):
            return None
        loop = replace(loop, body=predicated(loop.body, self.names)) if obstacle(loop, runs_once=True) else loop
        if obstacle(loop, runs_once=True) or _drawback(loop):
            return None
        element = _widest_element(loop)
        lanes = self._lanes(element)
        widths = _uneven_widths(loop, lanes) if find(loop.body, For) else [lanes]
        self.done.append(f"updates {widths[0]} lanes of {_index(loop)} in place")
        return in_stages(loop, widths, element, self.names)

    def _joining_rows(self, rows: For) -> Body | None:
        if not (joined := adjacent_rows.as_one_row(rows, self.names)):
            return None
        *lets, loop = joined
        assert isinstance(loop, For)
        self.done.append(f"runs on from each value of {_index(rows)} into the next")
        return *lets, *self._inside(loop)

    def _along_rows(self, rows: For) -> Body | None:
        """Choose a path by the width of a nest's rows, once for all of them."""
        nest, loop = [rows], None
        while not loop and (parts := sole_loop(nest[-1].body)) and block_size(parts[1]) == 1:
            loop = self._suitable(parts[1])
            nest.append(loop or parts[1])
        if not loop and _has_dense_reduction(nest[-1]):
            return self._reducing_rows(nest[:-1], nest[-1])
        if not loop or _has_uneven_lanes(loop) or _is_costly(loop) or not shares_width(nest):
            return None
        element, width = _widest_element(loop), loop.domain.stop - loop.domain.start
        lanes = self._lanes(element)
        if not find(loop.body, For):
            if isinstance(width, Const) or not any(isinstance(each.domain, LevelWalk) for each in nest[:-1]):
                return None
            wide = self._as_vectors(loop) or ()
            self.done.append(f"takes up to {_ROW_REGISTERS * lanes} values of {_index(loop)} in one step")
            return narrow_or(nest, wide, lanes, _ROW_REGISTERS, element, self.names)
        return self._in_tiles(nest)

    def _in_tiles(self, nest: list[For]) -> Body:
        """The last loop's accumulators fill the registers."""
        loop, strides = nest[-1], Strides(nest[-1])
        element = _widest_element(loop)
        lanes = self._lanes(element)
        accumulators = sum(each.var in strides.varying for each in set(find(loop, Accumulator)))
        spare = (self.names.target.vector_registers - _OPERAND_REGISTERS) * self.vector_bytes
        held = (accumulators + (accumulators > 1)) * lanes * element.bytes  # Several share an operand, which stays too.
        registers = max(each for each in (8, 6, 4, 3, 2, 1) if each == 1 or 0 < each * held <= spare)
        self.done.append(f"keeps up to {registers * lanes} lanes of {_index(loop)} in registers")
        return rewrite(in_tiles(nest, lanes, registers, element, self.names), self._common_reduction)

    def _as_vectors(self, original: For) -> Body | None:
        if not (loop := self._suitable(original)):
            return None
        element = _widest_element(loop)
        lanes = self._lanes(element)
        is_innermost, is_gathered = not find(loop.body, For), bool(gathers(loop, loop.body))
        if is_innermost and is_gathered:
            lanes = self.vl or min(lanes, _GATHERED_LANES)
        if may_overrun(loop):
            self.done.append(f"reduces over {_index(loop)} in {lanes} lanes")
            return overrunning(loop, lanes, element, self.names)
        if not is_innermost and not _has_uneven_lanes(loop) and not _is_costly(loop):
            return self._in_tiles([loop])
        if not is_innermost:
            widths = _uneven_widths(loop, lanes)
            self.done.append(f"keeps up to {widths[0]} lanes of {_index(loop)} in registers")
        else:
            is_long_reduction = outer_accumulators(loop) and not is_gathered and not _is_costly(loop)
            widths = [lanes * _REDUCTION_REGISTERS, lanes] if is_long_reduction else [lanes]
            self.done.append(f"runs {_index(loop)} in {widths[0]} lanes")
        stages = in_stages(loop, widths, element, self.names)
        return stages if is_innermost else rewrite(stages, self._common_reduction)

    def _common_reduction(self, node: Node) -> Tree:
        """A reduction that is the same for all lanes of a tile is left scalar by it, and can have lanes of its own."""
        if not isinstance(node, For) or node.iterations is not Iterations.REDUCTION or find(node.body, For):
            return node
        return node if obstacle(node) else self._as_vectors(node) or node

    def _by_blocks(self, rows: For) -> Body | None:
        """Run the rows of a slice as lanes, or interleave those of a block."""
        size, names = block_size(rows), self.names
        if size == 1 or rows.iterations is not Iterations.PARALLEL or rows.domain.step != ONE:
            return None
        block = names.var("block")
        within = adjacent_rows.rows_of_block(rows, size, block, names)
        if not jam_obstacle(within):
            within = replace(within, body=adjacent_rows.with_whole_blocks(within.body, names))
            copies = max(count for count in range(1, JAMMED_ROWS + 1) if size % count == 0)
            self.done.append(f"runs {copies} rows of a block together")
            is_contiguous = not gathers(within, within.body)
            whole = is_contiguous and self._as_vectors(within)
            whole = whole or self._jammed(within, copies)
        elif not (whole := self._as_vectors(within)):
            return None
        return adjacent_rows.block_by_block(rows, size, block, whole, self._ragged_block, names)

    def _sharing_reductions(self, loop: For) -> Body | None:
        """Interleave short dense reductions, which then share their loop and one operand."""
        if not _has_dense_reduction(loop):
            return None
        self.done.append(f"runs {JAMMED_ROWS} values of {_index(loop)} together")
        return self._jammed(loop, JAMMED_ROWS)

    def _reducing_rows(self, outer: list[For], loop: For) -> Body | None:
        """The same for the last loop of a perfect nest, with a path for each few lengths of the reductions."""
        rows, (domain,) = (*outer, loop)[0], (each.domain for each in find(loop.body, For))
        is_fixed = not find(domain, Buffer) and set(defined_in(rows)).isdisjoint(find(domain, Var))
        if not is_fixed or isinstance(domain.stop, Const) or not stands_alone(rows):
            return None
        *lets, jammed = unroll_and_jam(loop, JAMMED_ROWS, self.names)
        assert isinstance(jammed, For)
        (inner,) = find(jammed.body, For)
        if not (wide := self._as_vectors(inner)):
            return None
        self.done.append(f"runs {JAMMED_ROWS} values of {_index(loop)} together, with no loop for a few lanes")
        element = _widest_element(inner)
        if not outer:
            return *lets, *reduced_by_width([jammed], inner, wide, self._lanes(element), element, self.names)
        outer[-1] = replace(outer[-1], body=(*outer[-1].body[:-1], *lets, jammed))
        return reduced_by_width([*outer, jammed], inner, wide, self._lanes(element), element, self.names)

    def _jammed(self, loop: For, copies: int) -> Body:
        *lets, jammed = unroll_and_jam(loop, copies, self.names)
        assert isinstance(jammed, For)
        return *lets, *self._inside(jammed)

    def _ragged_block(self, rows: For) -> Body:
        """At most a few rows: only dense work in them is worth the code."""
        has_dense_work = any(each.iterations is Iterations.PARALLEL for each in find(rows.body, For))
        return self._inside(rows) if has_dense_work else rewrite((rows,), not_unrolled)

    def _transposing(self, outer: For) -> Body | None:
        if tiled := transposed_by_tiles(outer, self.names):
            self.done.append(f"transposes along {_index(outer)} tile by tile")
        return tiled

    def cache_blocked(self, node: Node) -> Tree:
        """For an outermost loop: within another, as in a dense product, the operand is in the caches already."""
        if not isinstance(node, For):
            return map_children(node, self.cache_blocked) if isinstance(node, If) else node
        if blocked := reduced_by_blocks(node, self.names):
            self.done.append(f"reduces a few rows at a time along {_index(node)}")
        elif blocked := stored_by_tiles(node, self.names):
            self.done.append(f"stores along {_index(node)} tile by tile")
        return blocked or node


def _drawback(loop: For) -> str | None:
    """Why a loop that can be vectorised is better left alone."""
    if loop.var.type is not INDEX or any(each.atomic for each in find(loop, Update)):
        return "it is not a plain loop over elements"
    if isinstance(loop.domain.stop - loop.domain.start, Const) and loop.domain.stop - loop.domain.start == ONE:
        return "there is one iteration"
    innermost = [each for each in find(loop.body, For) if not find(each.body, For)]
    if not innermost:
        is_copy = gathers(loop, loop.body) and not outer_accumulators(loop) and not _is_costly(loop)
        return "it only moves scattered elements" if is_copy else None
    if outer_accumulators(loop):
        return "an inner loop serves the reduction as well"
    if any(not obstacle(each) and len(gathers(each, each.body)) < len(gathers(loop, each.body)) for each in innermost):
        return "an inner loop reads adjacent elements"
    return None


def _uneven_widths(loop: For, lanes: int) -> list[int]:
    """For a tile whose gathers, masks or functions take registers too."""
    strides = Strides(loop)
    if _is_costly(loop) or not any(each.var in strides.varying for each in find(loop, Accumulator)):
        return [lanes]
    return [(2 if gathers(loop, loop.body) else 4) * lanes, lanes]


def _has_dense_reduction(loop: For) -> bool:
    """Whether its only loop is a cheap reduction over adjacent elements, which several iterations could share."""
    inner = find(loop.body, For)
    if len(inner) != 1 or inner[0].iterations is not Iterations.REDUCTION or jam_obstacle(loop):
        return False
    return not (obstacle(inner[0]) or gathers(inner[0], inner[0].body) or _is_costly(inner[0]))


def _has_uneven_lanes(loop: For) -> bool:
    """Whether a vector would gather, or leave some lanes out."""
    strides = Strides(loop)
    return bool(gathers(loop, loop.body)) or any(strides.changes(load.mask) for load in find(loop, Load))


def _is_costly(loop: For) -> bool:
    """Whether the lanes evaluate a function that takes many instructions."""
    strides = Strides(loop)
    innermost = tuple(each for each in find(loop, For) if not find(each.body, For))
    return any(map(strides.changes, costly_parts(innermost)))


def _widest_element(loop: For) -> DType:
    """Of what the loop produces. Narrower types are computed in 32 bits, and wide totals do not count."""
    results = []
    for node in walk(loop):
        match node:
            case Update(value=Cast(term)) if can_drift(node.monoid, term.type):
                results.append(term.type.element)
            case Accumulate(Accumulator(_, Monoid.BEST)):  # Keys and places have a register each.
                results.append(INDEX)
            case Accumulate(value=value) | Store(value=value) | Update(value=value):
                results.append(value.type.element)
    return max((DType.F32, *results), key=lambda element: element.bytes)


def _index(loop: For) -> str:
    return spelled(loop.index or loop.var.name)
