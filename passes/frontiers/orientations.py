"""The copies of matrices that pushing or pulling needs, and when they are worth making."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparsec.ir.encodings import in_order
from sparsec.ir.node import substitute
from sparsec.ir.scalar import FALSE, ZERO, Expr, Var, all_of, cast, equal, unequal
from sparsec.ir.steps import Branch, Define, Prepare
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access, Assign, Index, Reduction
from sparsec.ir.types import INDEX, Kind
from sparsec.passes.analysis.layouts import storage_order
from sparsec.passes.builder import Names
from sparsec.passes.frontiers.activity import Activity
from sparsec.passes.frontiers.flows import Flow
from sparsec.passes.frontiers.symmetry import is_symmetric
from sparsec.passes.sparsify.direct_conversion import Rows
from sparsec.passes.sparsify.in_place import share_all
from sparsec.passes.step_builder import StepBuilder

_UNEVEN = 8
"""A row this many times as long as the average is a hub."""


@dataclass(frozen=True)
class Copy:
    """If the source may be symmetric, and so serve as its own transpose, `is_mirrored` says whether it is."""

    source: TensorDecl
    tensor: TensorDecl
    is_mirrored: Var | None


@dataclass(frozen=True)
class Orientation:
    """The matrices with the entries of each sender together, or with those of each receiver."""

    by_senders: bool
    copies: Mapping[tuple[TensorDecl, int], Copy]
    """By the matrix, and the dimension that is to come first."""

    @staticmethod
    def of(activity: Activity, names: Names, by_senders: bool) -> Orientation:
        copies: dict[tuple[TensorDecl, int], Copy] = {}
        for flow in activity.flows:
            for matrix in flow.matrices:
                first, source = _first_dimension(flow, matrix, by_senders), matrix.tensor
                is_rows = Rows.of(matrix) is not None
                # Both directions must agree on what padding counts as.
                serves = is_rows or not (by_senders or source.encoding.is_padded)
                if serves and storage_order(matrix)[0] == matrix.subscripts[first]:
                    continue
                widths = source.encoding.position_width, source.encoding.coordinate_width
                encoding = replace(
                    in_order((first, 1 - first), 1), position_width=widths[0] if is_rows else max(widths[0], 32)
                )
                encoding = replace(encoding, coordinate_width=max(widths[1], 32))
                if (source, first) not in copies:
                    # On the CPU the test is several times as quick as a transposition.
                    is_tested = is_rows and widths[1] >= 32 and names.target.subgroup == 1
                    is_tested &= source.shape[0] == source.shape[1] and source.dtype.kind is not Kind.COMPLEX
                    tensor = replace(source, name=names.fresh(source.name), encoding=encoding)
                    copies[source, first] = Copy(source, tensor, names.var("is_mirrored") if is_tested else None)
        return Orientation(by_senders, copies)

    def matrix(self, flow: Flow, matrix: Access) -> Access:
        copy = self.copies.get((matrix.tensor, _first_dimension(flow, matrix, self.by_senders)))
        return replace(matrix, tensor=copy.tensor) if copy else matrix

    def reading_copies(self, flow: Flow) -> Reduction:
        return substitute(flow.product.reduction, {matrix: self.matrix(flow, matrix) for matrix in flow.matrices})

    def forget(self, steps: StepBuilder) -> None:
        steps.add(*(Define(copy.is_mirrored, ZERO) for copy in self.copies.values() if copy.is_mirrored))

    def decide(self, steps: StepBuilder, is_paid: Expr, arguments: set[TensorDecl]) -> Expr:
        """Whether to have the copies now: they are paid for, will serve later calls too, or are their sources.

        Testing for that costs a few dense rounds, which is all that a graph with hubs is likely to take. Any other is
        likely to take many small ones, so it is tested as soon as one should push.
        """
        is_due = []
        for copy in self.copies.values():
            is_wanted = is_paid | (unequal(copy.source.is_bound, 0) if copy.source in arguments else FALSE)
            if copy.is_mirrored:
                is_tested = is_wanted | _has_even_rows(steps, copy.source) if self.by_senders else is_wanted
                with steps.when(is_tested), steps.prepare():
                    steps.add(Define(copy.is_mirrored, cast(is_symmetric(steps, copy.source), INDEX)))
            is_due.append(is_wanted | (unequal(copy.is_mirrored, 0) if copy.is_mirrored else FALSE))
        return all_of(is_due)

    def prepare(self, steps: StepBuilder) -> None:
        for copy in self.copies.values():
            point = tuple(Index(steps.names.fresh("d"), extent) for extent in copy.source.shape)
            is_padded = copy.source.encoding.is_padded
            transposing = Prepare((Assign(copy.tensor, point, Access(copy.source, point), steps.label, is_padded),))
            if copy.is_mirrored is None:
                steps.add(transposing)
                continue
            with steps.nested() as sharing:
                share_all(steps, copy.tensor, copy.source)
            steps.add(Branch(equal(copy.is_mirrored, 0), (transposing,), tuple(sharing)))


def _first_dimension(flow: Flow, matrix: Access, by_senders: bool) -> int:
    of_sender = matrix.subscripts.index(flow.product.sender)
    return of_sender if by_senders else 1 - of_sender


def _has_even_rows(steps: StepBuilder, matrix: TensorDecl) -> Expr:
    with steps.prepare():
        longest = steps.longest(matrix.positions(1), matrix.count(0), holds_starts=True)
    return longest * matrix.count(0) <= matrix.count(1) * _UNEVEN
