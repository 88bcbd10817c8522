"""What all ways to assemble a sparse result share: which points are entries, in what order, and where they go."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

from sparsec.ir.formats import Compressed, Dense
from sparsec.ir.loop import Store
from sparsec.ir.node import find, walk
from sparsec.ir.scalar import ONE, TRUE, Expr, all_of, cast
from sparsec.ir.steps import Allocate, Check
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import Reduction, Where
from sparsec.ir.types import DType, Kind
from sparsec.passes.analysis.layouts import is_in_order, result_of
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.ordering import Plan, conditions_of
from sparsec.passes.sparsify.packing import Entries, pack
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.widths import define_count
from sparsec.passes.step_builder import StepBuilder

Produce = Callable[[Scope, Expr], None]
"""Writes what is to happen to one entry, given its point and its value."""


@dataclass(frozen=True)
class ResultEntries:
    """With a `pattern`, the entries go there without their values, and not into the statement's target."""

    steps: StepBuilder
    plan: Plan
    pattern: TensorDecl | None = None

    @property
    def target(self) -> TensorDecl:
        return self.pattern or self.plan.statement.target

    @property
    def by_rows(self) -> bool:
        return self.has_rows and self.plan.is_sorted

    @property
    def by_columns(self) -> bool:
        """Whether the loops meet the entries column by column, as in a transposition."""
        plan = self.plan
        is_transposed = not plan.scatters and is_in_order(result_of(plan.statement), plan.outer[::-1])
        return self.has_rows and is_transposed and not self.may_miscount

    @property
    def has_rows(self) -> bool:
        encoding = self.plan.statement.target.encoding
        formats = [level.format for level in encoding.levels]
        # With narrow coordinates, whether the result fits depends on its entries, which `pack` looks at.
        return formats == [Dense(), Compressed()] and encoding.coordinate_width >= 32

    @property
    def listed_by(self) -> tuple[int, ...]:
        """The dimensions by which the loops sort the entries."""
        indices = self.plan.statement.indices
        return tuple(map(indices.index, takewhile(indices.__contains__, self.plan.outer)))

    @property
    def drops_zeros(self) -> bool:
        return self.plan.statement.drops_zeros or self.plan.statement.target.dtype is DType.BOOL

    @property
    def conditions(self) -> list[Expr]:
        return [self.plan.scatters.condition] if self.plan.scatters else conditions_of(self.plan.statement.value)

    @property
    def may_miscount(self) -> bool:
        """Whether rounding decides what is an entry. Then both kernels must round alike, and neither may overrun."""
        value = self.plan.uses[-1]
        within = (each.condition for each in walk(value) if isinstance(each, Where | Reduction))
        deciding = (*self.conditions, *((value,) if self.drops_zeros else within))
        return any(each.type.element.kind >= Kind.REAL for each in find(deciding, Reduction))

    def entry(self, emitter: Emitter, scope: Scope, produce: Produce) -> None:
        code = emitter.code
        with code.when(all_of(emitter.value(condition, scope) for condition in self.conditions)):
            inner = scope.nested()
            inner.values |= dict.fromkeys(self.conditions, TRUE)
            value = code.let("v", emitter.value(self.plan.uses[-1], inner))
            is_kept = cast(value, DType.BOOL) if self.drops_zeros else TRUE
            with code.when(emitter.present(self.plan.uses[-1], inner) & is_kept):
                produce(inner, value)

    def count_rows(self, total: Expr) -> None:
        """Define how many entries a csr-like result has, and check that it can hold them."""
        target = self.target
        encoding, columns = target.encoding, target.encoding.levels[1].extent(target.shape)
        define_count(self.steps, target, 1, total)
        message = f"{target.name} has an extent of {{}}, too great for crdWidth = {encoding.coordinate_width}"
        self.steps.add(Check(columns - 1 <= encoding.highest_coordinate(1), message, (columns,)))

    def count_list(self, total: Expr) -> None:
        """Give a coo-like result its count and its positions."""
        target = self.target
        define_count(self.steps, target, 0, total)
        self.steps.add(Allocate(target.positions(0), target.positions_length(0)))
        self.store_starts(target.positions(0), ONE, lambda end: end * total)

    def allocate_rows(self, start_of: Callable[[Expr], Expr], total: Expr, zeroed: bool = False) -> None:
        """A csr-like result, with its positions filled in."""
        target = self.target
        self.count_rows(total)
        self.steps.add(*(Allocate(buffer, length, zeroed) for buffer, length in target.buffers().items()))
        self.store_starts(target.positions(1), target.count(0), start_of)

    def store_starts(self, starts: Buffer, rows: Expr, start_of: Callable[[Expr], Expr]) -> None:
        with self.steps.for_each("rows", rows + 1) as (code, row):
            code.add(Store(starts, row, cast(start_of(row), starts.element)))

    def pack(self, coordinates: tuple[Buffer, ...], values: Buffer | None, total: Expr) -> None:
        """Store a list of the entries, in the order of the loops, as the result."""
        steps, plan = self.steps, self.plan
        combine = plan.scatters.monoid if plan.scatters and not plan.is_sorted else None
        entries, target = Entries(coordinates, values, total, self.listed_by), self.target
        steps.add(
            *pack(entries, target, combine=combine, is_sorted=plan.is_sorted, label=steps.label, names=steps.names)
        )
