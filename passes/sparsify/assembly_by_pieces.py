"""Sparse results on a CPU in one pass, where the operands' entries bound their number.

    for piece in pieces parallel:                       scan counts
      first, last = its part of the outermost loop      for piece in pieces parallel:
      next = the bound on the entries before first        move its entries up to those of the piece before
      for i in first..last, j in row i:
        staged[next] = entry; next += it is kept
      counts[piece] = how many it kept

There is room for every point that the loops meet, so an entry is stored before it is known to be kept, and that takes
no branch. A single piece is in place already.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from sparsec.ir.formats import Compressed, Singleton
from sparsec.ir.loop import Body, CoIterate, Domain, For, Iterations, LevelWalk, Load, Range, Set, Stmt, Store
from sparsec.ir.node import Node, Tree, find, map_children
from sparsec.ir.scalar import TRUE, ZERO, Expr, Var, all_of, cast, equal, maximum, minimum, select
from sparsec.ir.steps import PROCESSORS, Alias, Allocate, Branch
from sparsec.ir.storage import Buffer
from sparsec.ir.support import AllOf, Inequality, Support
from sparsec.ir.tensor import Access, Index, Reduction
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.regions import narrowest_region
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.appending import OVERRUN, Keep, appended
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.entry_bounds import EntryBound, first_position
from sparsec.passes.sparsify.level_iterators import co_iterate
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.result_entries import ResultEntries
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.traversal import DenseLoop, Intersection, Union, can_merge, traversal

Field = Callable[[Scope, Expr], Expr]
"""What a buffer holds for an entry, given its point and its value."""

_ENTRIES_A_PIECE, _REDUCTIONS_A_PIECE = 8192, 512
_PIECES_A_THREAD = 8
_WORK_A_PIECE = _ENTRIES_A_PIECE * 8
_ENTRIES_A_ROW = 4
"""As many take as long as it does to start and leave a row."""


def assemble_by_pieces(result: ResultEntries) -> None:
    """If it declines, it has added no step."""
    pieces = Pieces.of(result)
    if isinstance(result.plan.region, Access) and all_of(result.conditions) == TRUE and not result.drops_zeros:
        raise Declined("its entries are counted without a look at them")
    if sum(buffer.element.bytes for buffer in pieces.fields(result)) > pieces.bound.entry_bytes:
        raise Declined("room for all that the loops meet could take more memory than the operands and the result")
    pieces.assemble(result, {})


@dataclass(frozen=True)
class Pieces:
    """`has_all_rows` if the outermost loop meets every coordinate, and not just those that operands list."""

    bound: EntryBound
    has_all_rows: bool

    @staticmethod
    def of(result: ResultEntries) -> Pieces:
        plan = result.plan
        if plan.scatters or not (bound := EntryBound.of(plan.region, plan.outer)) or not bound.operands:
            raise Declined("no operands bound its entries")
        match traversal(plan.outer[0], plan.region, ()):
            case DenseLoop(()):
                return Pieces(bound, True)
            case Intersection(Access() as driver, None) if can_merge(driver, plan.outer[0], ()):
                return Pieces(bound, False)
            case Union(lists) if all(isinstance(each, Access) for each in lists):
                return Pieces(bound, False)
        raise Declined("its outermost loop cannot be cut by coordinates")

    def assemble(self, result: ResultEntries, extra: Mapping[Buffer, Field]) -> None:
        """The result, and `extra` buffers with an element for each of its entries."""
        fields, rank = self.fields(result), result.target.rank
        total = _Listing(self, result, {**fields, **extra}).run()
        if self._is_list(result):
            result.count_list(total)
        elif not result.by_rows:
            buffers = tuple(fields)
            result.pack(buffers[:rank], next(iter(buffers[rank:]), None), total)

    def fields(self, result: ResultEntries) -> dict[Buffer, Field]:
        """The coordinates, and then any values: in the result's own buffers, or else in some that are to be packed."""
        target, indices, names = result.target, result.plan.statement.indices, result.steps.names
        levels, values = target.encoding.levels, target.values
        if result.by_rows or self._is_list(result):
            depths = (1,) if result.by_rows else range(len(levels))
            coordinates = {target.coordinates(depth): indices[levels[depth].axis.dimension] for depth in depths}
        else:
            element = DType.U32 if self.bound.coordinate_width <= 32 else INDEX
            coordinates = {names.buffer(index.name, element): index for index in indices}
            values = names.buffer("values", target.dtype)
        fields: dict[Buffer, Field] = {buffer: partial(_coordinate, index) for buffer, index in coordinates.items()}
        return fields if target.dtype is DType.BOOL else {**fields, values: lambda _, value: value}

    def _is_list(self, result: ResultEntries) -> bool:
        """Whether the result is stored as `coo` and sparse vectors are, and its coordinates are sure to fit."""
        encoding = result.target.encoding
        first, *others = (level.format for level in encoding.levels)
        is_flat = all(each == Singleton() and encoding.repeats(depth) for depth, each in enumerate(others))
        fits = encoding.is_permutation and encoding.coordinate_width >= self.bound.coordinate_width
        return result.plan.is_sorted and first == Compressed() and is_flat and fits


def _coordinate(index: Index, scope: Scope, _value: Expr) -> Expr:
    return scope.point[index]


class _Listing:
    """The steps that fill `fields`, and the positions of a csr-like result."""

    def __init__(self, pieces: Pieces, result: ResultEntries, fields: Mapping[Buffer, Field]) -> None:
        self.pieces, self.result, self.fields, self.steps = pieces, result, fields, result.steps
        steps, bound, self.target = result.steps, pieces.bound, result.target
        self.row_cost = _ENTRIES_A_ROW * pieces.has_all_rows
        most = select(PROCESSORS > 1, PROCESSORS * _PIECES_A_THREAD, 1)
        self.work = bound.total + bound.rows * self.row_cost
        size = _REDUCTIONS_A_PIECE if find(result.plan.uses, Reduction) else _ENTRIES_A_PIECE
        self.count = steps.define("pieces", maximum(minimum(self.work // size, most), 1))
        self.staged = {
            each: steps.allocate("staged", bound.total + self.count * OVERRUN, each.element) for each in fields
        }
        self.starts, self.offsets = steps.allocate("starts", self.count), steps.allocate("offsets", self.count + 1)
        self.positions = self.target.positions(1) if result.by_rows else None
        self.cuts = steps.allocate("cuts", self.count + 1) if self.positions else None

    def run(self) -> Var:
        """Returns how many entries there are."""
        steps = self.steps
        if self.positions:
            steps.add(Allocate(self.positions, self.target.count(0) + 1))
        self._fill()
        steps.scan(self.offsets, self.count)
        total = steps.read("entries", self.offsets, self.count)
        if self.positions:
            self.result.count_rows(total)
        with steps.nested() as closing:
            steps.add(*(Allocate(each, total) for each in self.fields))
            self._close_up()
        steps.add(Branch(self.count > 1, tuple(closing), tuple(map(Alias, self.fields, self.staged.values()))))
        return total

    @contextmanager
    def _each_piece(self, hint: str) -> Iterator[tuple[Builder, Var]]:
        piece = self.steps.names.var("piece")
        with self.steps.kernel(f"{self.target.name}.{hint}") as code:
            with code.nested() as body:
                yield code, piece
            code.add(For(piece, Range(ZERO, self.count), tuple(body), Iterations.PARALLEL, work=_WORK_A_PIECE))

    def _cut(self, code: Builder, piece: Expr) -> Expr:
        """The coordinate at which a piece starts, such that all have about the same work."""
        bound, row_cost = self.pieces.bound, self.row_cost
        share = code.let("share", self.work // self.count * piece)
        low = code.declare("low", select(piece < self.count, ZERO, bound.rows))
        high = code.declare("high", select(piece > 0, bound.rows, ZERO))
        with code.while_(low < high):
            middle = code.let("middle", low + ((high - low) >> 1))
            is_early = code.let("early", bound.before(middle) + middle * row_cost < share)
            code.add(Set(low, select(is_early, middle + 1, low)), Set(high, select(is_early, high, middle)))
        return code.let("cut", low)

    def _fill(self) -> None:
        with self._each_piece("fill") as (code, piece):
            rows = Range(self._cut(code, piece), self._cut(code, piece + 1))
            start = code.let("start", self.pieces.bound.before(rows.start) + piece * OVERRUN)
            place = code.declare("next", start)

            code.add(*appended(self._nest(rows, place - start), tuple(self.staged.values()), place, code.names))
            code.add(Store(self.starts, piece, start), Store(self.offsets, piece, place - start))
            if self.cuts and self.positions:
                code.add(Store(self.cuts, piece + 1, rows.stop))
                code.add(Store(self.cuts, ZERO, ZERO, equal(piece, 0)))
                code.add(Store(self.positions, ZERO, cast(ZERO, self.positions.element), equal(piece, 0)))

    def _nest(self, rows: Range, kept: Expr) -> Body:
        """The loops over these rows. Each row's end is stored as how many entries the piece has `kept` by then."""
        plan, positions, code = self.result.plan, self.positions, Builder(self.steps.names)
        emitter = Emitter(code, plan.order)
        nest = emitter.nest(_trimmed_region(plan), plan.uses, dict.fromkeys(plan.outer, Iterations.SEQUENTIAL))
        nest.trims_lists = True

        def keep(scope: Scope, value: Expr) -> None:
            code.add(Keep(tuple(field(scope, value) for field in self.fields.values()), TRUE))

        def entry(scope: Scope) -> None:
            self.result.entry(emitter, scope, keep)

        def end_rows(stop: Expr) -> None:
            assert positions
            with code.while_(open_row < stop):
                code.add(Set(open_row, open_row + 1), Store(positions, open_row, cast(kept, positions.element)))

        def row(scope: Scope) -> None:
            number, skips_rows = scope.point[plan.outer[0]], nest.skips_points
            if positions and skips_rows:
                end_rows(number)
            nest.visit(scope.nested(), plan.outer[1:], entry)
            if positions and not skips_rows:
                code.add(Store(positions, number + 1, cast(kept, positions.element)), Set(open_row, number + 1))

        open_row = code.declare("row", rows.start)
        lists = [each for each in nest.patterns if can_merge(each, plan.outer[0], ())]
        with code.nested() as loops:
            if not positions and (len(nest.patterns) == 1 or len(plan.outer) == 1):
                nest.visit(Scope(), plan.outer, entry)
            elif self.pieces.has_all_rows:
                nest.visit(Scope(), plan.outer[:1], row)
            else:  # To merge the lists of rows costs less than to search one for each row of another.
                nest.skips_points = True
                nest.locate(start := Scope())
                co_iterate(code, start, plan.outer[0], lists, lambda scope: nest.visit(scope, (), row))
        code.add(*_within(tuple(loops), rows))
        if positions:
            end_rows(rows.stop)
        return code.body

    def _close_up(self) -> None:
        with self._each_piece("close_up") as (code, piece):
            start, offset = code.let("start", Load(self.starts, piece)), code.let("offset", Load(self.offsets, piece))
            count = code.let("count", Load(self.offsets, piece + 1) - offset)
            for buffer, staged in self.staged.items():
                with code.loop("e", count) as entry:
                    code.add(Store(buffer, offset + entry, Load(staged, start + entry)))
            if self.cuts and (positions := self.positions):
                with code.loop("row", Range(Load(self.cuts, piece) + 1, Load(self.cuts, piece + 1) + 1)) as row:
                    code.add(Store(positions, row, Load(positions, row) + cast(offset, positions.element)))


def _trimmed_region(plan: Plan) -> Support:
    """With the comparisons of indices that cut a stretch out of each of one operand's rows, as in a band."""
    narrow, first = narrowest_region(plan.uses[-1]), plan.outer[0]
    if not isinstance(plan.region, Access) or not isinstance(narrow, AllOf):
        return plan.region
    is_plain = all(part == plan.region or isinstance(part, Inequality) for part in narrow.parts)
    return narrow if is_plain and traversal(first, narrow, ()) == traversal(first, plan.region, ()) else plan.region


def _within(loops: Body, rows: Range) -> Body:
    """The same statements, with their outermost loops confined to these coordinates."""

    def part(domain: Domain) -> Domain:
        if isinstance(domain, LevelWalk):
            return domain.within(first_position(domain, rows.start), first_position(domain, rows.stop))
        return rows

    def confined(node: Node) -> Tree:
        if isinstance(node, For | CoIterate) and find(node, Keep):
            if isinstance(node, For):
                return replace(node, domain=part(node.domain))
            return replace(node, walks=tuple(map(part, node.walks)))
        return map_children(node, confined) if isinstance(node, Stmt) else node

    return map_children(loops, confined)
