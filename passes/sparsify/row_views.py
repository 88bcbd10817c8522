"""Reading a `coo` list row by row, through row offsets that are worked out once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sparsec.ir.formats import Compressed, Dense
from sparsec.ir.loop import Load, Search, Store
from sparsec.ir.node import find, substitute
from sparsec.ir.scalar import ZERO, Const, cast, equal, maximum, unequal
from sparsec.ir.steps import Alias, Allocate, Define
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access, Index, Reduction
from sparsec.passes.sparsify.entry_lists import ranks_where
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.runs import find_starts
from sparsec.passes.step_builder import StepBuilder


def with_row_views(steps: StepBuilder, plan: Plan) -> Plan:
    """Where a result is gathered by an operand's rows, give that operand the levels that `csr` or `dcsr` has.

    It keeps its other coordinates and its values, so the view costs one offset a row, as a dense result does. A result
    with the list's own pattern needs rows only to reduce each of them once, and not once for each of its entries.
    """
    statement = plan.statement
    lists = [each for each in find(statement.value, Access) if _is_listed_by(each, plan.outer)]
    is_reduced = any(each in lists for reduction in find(statement, Reduction) for each in find(reduction, Access))
    if plan.scatters or (statement.target.is_sparse and not is_reduced):
        return plan
    tensors = dict.fromkeys(tensor for access in lists for tensor in (access.like, access.tensor) if tensor)
    views = {tensor: _row_view(steps, tensor, statement.target.is_sparse) for tensor in tensors}

    def viewed(access: Access) -> Access:
        return Access(views[access.tensor], access.subscripts, access.like and views[access.like])

    pattern = viewed(plan.pattern) if plan.pattern and plan.pattern.tensor in views else plan.pattern
    return replace(plan, statement=substitute(statement, {each: viewed(each) for each in lists}), pattern=pattern)


def _is_listed_by(access: Access, indices: Sequence[Index]) -> bool:
    encoding = access.tensor.encoding
    is_list = access.tensor.is_sparse and encoding.repeats(0) and encoding.is_permutation
    return is_list and access.subscripts[encoding.levels[0].axis.dimension] in indices


def _row_view(steps: StepBuilder, tensor: TensorDecl, skips_rows: bool) -> TensorDecl:
    rows, columns, *others = tensor.encoding.levels
    rows = replace(rows, format=Compressed() if skips_rows else Dense(), unique=True)
    encoding = replace(tensor.encoding, levels=(rows, replace(columns, format=Compressed()), *others))
    view = replace(tensor, name=steps.names.fresh(tensor.name), encoding=encoding)
    with steps.prepare():
        (_list_rows if skips_rows else _find_rows)(steps, tensor, view)
    steps.add(Define(view.stored_count(1), tensor.count(0)))
    shared = list(tensor.buffers())[2:]
    steps.add(*map(Alias, list(view.buffers())[-len(shared) :], shared))
    steps.add(*map(Define, view.stored_counts()[1 + skips_rows :], tensor.stored_counts()[1:]))
    return view


def _find_rows(steps: StepBuilder, tensor: TensorDecl, view: TensorDecl) -> None:
    offsets = view.positions(1)
    if steps.target.costs.sorts_by_counting:
        find_starts(steps, tensor.coordinates(0), tensor.count(0), view.count(0), offsets)
        return
    steps.add(Allocate(offsets, view.positions_length(1)))
    with steps.for_each(f"{tensor.name}.rows", view.positions_length(1)) as (code, row):
        code.add(Store(offsets, row, cast(Search(tensor.coordinates(0), ZERO, tensor.count(0), row), offsets.element)))


def _list_rows(steps: StepBuilder, tensor: TensorDecl, view: TensorDecl) -> None:
    """Only those that have entries."""
    count, rows, offsets = tensor.count(0), tensor.coordinates(0), view.positions(1)
    ranks, listed = ranks_where(
        steps, count, lambda _, entry: equal(entry, 0) | unequal(Load(rows, entry), Load(rows, maximum(entry - 1, 0)))
    )
    steps.add(Define(view.stored_count(0), listed))
    steps.add(*(Allocate(buffer, length) for buffer, length in list(view.pattern_buffers().items())[:3]))
    with steps.for_each(f"{tensor.name}.rows", count + 1) as (code, entry):
        rank, is_end = code.let("rank", Load(ranks, entry)), equal(entry, count)
        with code.when(is_end):
            code.add(Store(offsets, rank, cast(entry, offsets.element)))
            code.add(*(Store(view.positions(0), Const(n), cast(rank * n, offsets.element)) for n in (0, 1)))
        with code.otherwise(), code.when(rank < Load(ranks, entry + 1)):
            code.add(
                Store(offsets, rank, cast(entry, offsets.element)), Store(view.coordinates(0), rank, Load(rows, entry))
            )
