"""Sparse results whose terms land where their subscripts say: in any order, and perhaps on one another.

    A[r[e], c[e]] = w[e]   ->   prepare: list each term's coordinates and number, and sort the list
                                         A's pattern, and the map M from each entry to the numbers of its terms
                                A.values[n] = sum(q: w[q] where M[n, q])

The last statement is an ordinary product, so its schedule shares a long sum among threads, and needs no atomics. A CPU
that will not use the map again sorts the terms only by row, and merges each row in a `Workspace`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from sparsec.ir.encodings import CSR, dense
from sparsec.ir.loop import Iterations, Load, Range, Store, load_index
from sparsec.ir.primitives import Insert, Runs, Workspace
from sparsec.ir.scalar import TRUE, Cast, Expr, cast, equal, lift, maximum
from sparsec.ir.steps import Alias, Allocate, Branch, Check, Define, Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, Reduction
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.assembly import assemble
from sparsec.passes.sparsify.entry_lists import Entries, ranks_where, sort_entries
from sparsec.passes.sparsify.in_place import share_pattern, write_in_place
from sparsec.passes.sparsify.listings import Listing, listed, sorted_by
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.packing import pack
from sparsec.passes.sparsify.result_entries import ResultEntries
from sparsec.passes.sparsify.single_terms import sole_point
from sparsec.passes.sparsify.terms import Terms, deciding_tensors
from sparsec.passes.step_builder import StepBuilder, first_that_holds


def place_terms(steps: StepBuilder, plan: Plan) -> None:
    """For a plain target. With a variant for when all that decides on its pattern lasts."""
    placing, on_cpu = _Placing(steps, plan), steps.target.subgroup == 1

    def written(write: Callable[[], None]) -> Callable[[], Steps]:
        def nested() -> Steps:
            with steps.nested() as added:
                write()
            return tuple(added)

        return nested

    if plan.scatters_by_rows and (on_cpu or sum(it.tensor.stores_values for it in sparse_patterns(plan.uses)) > 1):
        assemble(steps, plan)  # A workspace has such a variant on a CPU, and a product has too many terms to list.
    elif (
        placing.collides
        and not on_cpu
        and (not plan.scatters_by_rows or sole_point(plan.outer, plan.column, plan.region))
    ):
        placing.by_map()  # In a workspace, the terms of one entry would take turns.
    else:
        is_listed = on_cpu and not plan.is_sorted
        at_once = placing.by_sorting if is_listed else lambda: assemble(steps, plan)
        lasts = steps.is_bound(deciding_tensors(ResultEntries(steps, plan)), plan.statement.target)
        steps.add(*first_that_holds([(lasts, written(placing.by_map)), (TRUE, written(at_once))]))


@dataclass(frozen=True)
class _Placing:
    steps: StepBuilder
    plan: Plan

    @property
    def target(self) -> TensorDecl:
        return self.plan.statement.target

    @property
    def collides(self) -> bool:
        return self.plan.scatters is not None and not self.plan.is_sorted

    @property
    def _place(self) -> DType:
        """What numbers the terms."""
        return DType.U64 if self.target.encoding.position_width > 32 else DType.U32

    def _require_numbers(self, count: Expr) -> None:
        if self._place is DType.U32:
            message = f"{self.target.name} is made of {{}} terms, too many for its positions: declare posWidth = 64"
            self.steps.add(Check(count <= DType.I32.highest, message, (count,)))

    def by_sorting(self) -> None:
        steps, target, total = self.steps, self.target, self.plan.scatters
        terms = Terms.of(steps, self.plan)
        entries = terms.listed(target.dtype if target.stores_values else None)
        result = ResultEntries(steps, self.plan)
        if not (total and result.has_rows):
            combine = total.monoid if total else None
            steps.add(*pack(entries, target, combine=combine, is_sorted=False, label=steps.label, names=steps.names))
            return
        self._require_numbers(entries.count)
        row, column = (level.axis.dimension for level in target.encoding.levels)
        listing = Listing(entries.coordinates, entries.values, entries.count, place=self._place)
        listing = sorted_by(steps, listing, row, target.shape[row], may_run=True, types={})
        rows, columns = listing.columns[row], listed(steps, listing.columns[column], listing.count)
        assert isinstance(rows, Runs)
        code, number, count = Builder(steps.names), steps.names.var("row"), steps.names.var("entries")
        own = Range(*(load_index(rows.starts, number + end) for end in (0, 1)))
        with code.loop("p", own, Iterations.REDUCTION) as term:
            code.add(Insert(load_index(columns, term), Load(listing.values, term) if listing.values else TRUE))
        with steps.nested() as checks:
            result.count_rows(count)
        starts, values = steps.names.buffer("starts", INDEX), target.values if target.stores_values else None
        shape, buffers = (rows.count, target.shape[column]), (target.coordinates(1), values)
        steps.add(
            Workspace(number, *shape, total.monoid, code.body, starts, count, tuple(checks), *buffers, steps.label),
            Allocate(target.positions(1), rows.count + 1),
        )
        result.store_starts(target.positions(1), rows.count, lambda each: Load(starts, each))

    def by_map(self) -> None:
        steps, plan, target = self.steps, self.plan, self.target
        pattern = replace(target, name=steps.names.fresh(target.name), dtype=DType.BOOL)
        operand = self._dense_operand() if target.stores_values and self.collides else None
        with steps.prepare():
            terms = Terms.of(steps, self._numbering(operand) if operand else plan)
            entries = terms.listed(self._place if operand else None)
            if not plan.is_sorted:
                self._require_numbers(maximum(terms.count, operand.tensor.value_count) if operand else terms.count)
                if target.stores_values and not operand:
                    entries = replace(entries, values=self._numbers(terms.count))
                entries = sort_entries(steps, entries, target, has_duplicates=True)
            numbers = entries.values
            starts, entries = self._distinct(entries) if self.collides else (None, replace(entries, values=None))
            steps.add(*pack(entries, pattern, combine=None, is_sorted=True, label=steps.label, names=steps.names))
        share_pattern(steps, target, pattern)
        if not target.stores_values:
            return
        values = operand.tensor.values if operand else terms.values(target.dtype)
        if numbers is None:
            steps.add(Alias(target.values, values))
            return
        with steps.nested() as gathering:
            steps.add(Allocate(target.values, terms.count))
            with steps.for_each("gather_values", terms.count, unroll=4) as (code, entry):
                code.add(Store(target.values, entry, cast(Load(values, load_index(numbers, entry)), target.dtype)))
        if starts is None:
            steps.add(*gathering)
            return
        with steps.nested() as summing:
            length = steps.define("terms", operand.tensor.value_count) if operand else terms.count
            self._combine(Entries((starts, numbers), values, terms.count), entries.count, length)
        steps.add(Branch(equal(entries.count, terms.count), tuple(gathering), tuple(summing)))

    def _dense_operand(self) -> Access | None:
        """The one whose elements are the terms. The map then leads into it, and nothing is copied."""
        body = self.plan.uses[-1]
        operand = body.operand if isinstance(body, Cast) else body
        is_dense = isinstance(operand, Access) and not operand.tensor.is_sparse
        return operand if isinstance(operand, Access) and is_dense and not self.plan.statement.drops_zeros else None

    def _numbering(self, operand: Access) -> Plan:
        """The plan with the places of that operand's elements for its terms."""
        statement, place = self.plan.statement, lift(0)
        for level in operand.tensor.encoding.levels:
            place = place * level.extent(operand.tensor.shape) + level.coordinate(operand.subscripts)
        assert isinstance(statement.value, Reduction)
        return replace(
            self.plan, statement=replace(statement, value=replace(statement.value, body=Cast(place, self._place)))
        )

    def _numbers(self, count: Expr) -> Buffer:
        numbers = self.steps.allocate("numbers", count, self._place)
        with self.steps.for_each("number_terms", count) as (code, term):
            code.add(Store(numbers, term, cast(term, self._place)))
        return numbers

    def _distinct(self, terms: Entries) -> tuple[Buffer, Entries]:
        """Where the sorted terms of each entry start, and the entries."""
        steps, levels = self.steps, self.target.encoding.levels
        ranks, count = ranks_where(steps, terms.count, lambda _, term: terms.starts_run(term, levels))
        starts = steps.allocate("starts", count + 1, self._place)
        coordinates = tuple(steps.allocate("coordinates", count, each.element) for each in terms.coordinates)
        with steps.for_each("list_entries", terms.count + 1) as (code, term):
            rank, is_term = code.let("rank", Load(ranks, term)), code.let("is_term", term < terms.count)
            with code.when(~is_term | (rank < Load(ranks, term + 1, is_term))):
                code.add(Store(starts, rank, cast(term, self._place)))
                with code.when(is_term):
                    code.add(
                        *(
                            Store(to, rank, Load(of, term))
                            for to, of in zip(coordinates, terms.coordinates, strict=True)
                        )
                    )
        return starts, Entries(coordinates, None, count)

    def _combine(self, mapping: Entries, entries: Expr, length: Expr) -> None:
        """`mapping` has the positions and coordinates of a matrix, and a value for each of its `length` columns."""
        steps, total, fresh = self.steps, self.plan.scatters, self.steps.names.fresh
        assert total and mapping.values
        entry, term = Index(fresh("entry"), entries), Index(fresh("term"), length)
        matrix = TensorDecl(fresh("map"), DType.BOOL, (entries, length), CSR.with_width(self._place.bits))
        terms = TensorDecl(fresh("terms"), mapping.values.element, (length,), dense(1))
        totals = TensorDecl(fresh(self.target.name), self.target.dtype, (entries,), dense(1))
        steps.add(*map(Alias, (*matrix.pattern_buffers(), terms.values), (*mapping.coordinates, mapping.values)))
        steps.add(Define(matrix.stored_count(1), mapping.count))
        value = Reduction(
            total.monoid, (term,), cast(Access(terms, (term,)), totals.dtype), Access(matrix, (entry, term))
        )
        write_in_place(steps, Plan(Assign(totals, (entry,), value, steps.label), (entry, term), (entry,)))
        steps.add(Alias(self.target.values, totals.values))
