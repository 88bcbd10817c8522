"""Results in another order or format than their loops give, on a target that sorts by counting.

They are computed in the layout that is cheapest to write, and then converted. A conversion of a bound pattern is
prepared along with where each entry comes from, so that a call only gathers the values.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from sparsec.ir.encodings import CSR, DCSR
from sparsec.ir.loop import Load, Store, load_index
from sparsec.ir.node import find, substitute
from sparsec.ir.scalar import FALSE, TRUE, Expr, all_of, cast
from sparsec.ir.steps import Alias, Allocate, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Assign, Reduction
from sparsec.passes.analysis.layouts import is_affordable, result_of, same_layout, storage_order, temporary
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.direct_conversion import Rows
from sparsec.passes.sparsify.listings import is_plain, listing_of, store_pattern, unsettled
from sparsec.passes.sparsify.ordering import Plan, shared_pattern
from sparsec.passes.step_builder import StepBuilder, first_that_holds

_ROWS_AN_ENTRY = 2


def _has_other_layout(access: Access, statement: Assign) -> bool:
    """Whether it is all of a plain tensor, whose entries are points of the result but are not stored as those are."""
    is_whole = access.is_whole and set(access.subscripts) == set(statement.indices)
    is_listed = is_plain(access.tensor.encoding) and statement.target.is_sparse
    return is_whole and is_listed and not same_layout(access, result_of(statement))


def is_reordering(statement: Assign) -> bool:
    value = statement.value
    is_copy = isinstance(value, Access) and not statement.drops_zeros and _has_other_layout(value, statement)
    return is_copy and is_plain(statement.target.encoding)


def reorder(steps: StepBuilder, statement: Assign, dense_extents: Collection[Expr]) -> bool:
    """Write a statement that `is_reordering`. Returns whether it has to sort."""
    target, source = statement.target, statement.value
    assert isinstance(source, Access)
    pattern, values = source.pattern.tensor, source.tensor.values if target.stores_values else None
    dimensions = [statement.indices.index(index) for index in storage_order(source)]
    sorts = unsettled(target.encoding.levels, dimensions) > 0

    def moving() -> Steps:
        with steps.nested() as added:
            listing = replace(listing_of(steps, pattern, dimensions), values=values)
            if moved := store_pattern(steps, listing, target, dense_extents):
                steps.add(Alias(target.values, moved))
        return tuple(added)

    def gathering() -> Steps:
        with steps.nested() as added:
            with steps.prepare():
                listing = listing_of(steps, pattern, dimensions)
                if values and sorts:
                    places = steps.allocate("places", listing.count, listing.place)
                    with steps.for_each("number_entries", listing.count) as (code, entry):
                        code.add(Store(places, entry, cast(entry, places.element)))
                    listing = replace(listing, values=places)
                order = store_pattern(steps, listing, target, dense_extents)
            if values and order:
                steps.add(Allocate(target.values, target.value_count))
                with steps.for_each("gather_values", target.value_count, unroll=4) as (code, entry):
                    code.add(Store(target.values, entry, Load(values, load_index(order, entry))))
            elif values:
                steps.add(Alias(target.values, values))
        return tuple(added)

    steps.add(*first_that_holds([(steps.is_bound([pattern], target), gathering), (TRUE, moving)]))
    return sorts


def at_operand_entries(statement: Assign, names: Names) -> Assign | None:
    """The statement for a temporary with an operand's very pattern, if the result is that in another layout."""
    if isinstance(statement.value, Access) or sparse_patterns(tuple(find(statement.value, Reduction))):
        return None
    for access in sparse_patterns(statement.value):
        if _has_other_layout(access, statement):
            like = replace(access.tensor, name=names.fresh(statement.target.name), dtype=statement.target.dtype)
            indices = tuple(sorted(statement.indices, key=access.subscripts.index))
            staged = replace(statement, target=like, indices=indices)
            if shared_pattern(staged):
                return staged
    return None


def by_rows_first(plan: Plan, names: Names) -> Assign | None:
    """The plan's statement for compressed rows in the order of its loops, if the result is a matrix of another kind."""
    statement = plan.statement
    indices = tuple(index for index in plan.outer if index in statement.indices)
    if len(indices) != 2 or not all(is_affordable(index, statement) for index in indices):
        return None
    has_rows = isinstance(statement.value, Access) and Rows.of(statement.value) and not statement.drops_zeros
    if has_rows or (Rows.of(result_of(statement)) and storage_order(result_of(statement)) == indices):
        return None
    rows = temporary(names.fresh(statement.target.name), statement.value, indices, statement, sparse=True)
    staged = replace(statement, target=rows.tensor, indices=indices)
    planned = replace(plan, statement=staged)
    return staged if planned.is_sorted or planned.scatters_by_rows else None


def as_plain_first(plan: Plan, names: Names) -> Assign | None:
    """The plan's statement for a plain tensor with its indices in the result's order, if that is of another kind."""
    statement = plan.statement
    if is_plain(statement.target.encoding):
        return None
    indices = storage_order(result_of(statement))
    plain = temporary(names.fresh(statement.target.name), statement.value, indices, statement, sparse=True)
    return replace(statement, target=plain.tensor, indices=indices)


def through_rows(statement: Assign, names: Names) -> Assign | None:
    """A copy into compressed rows, if the statement copies a plain matrix of another kind into padded rows."""
    source, indices = statement.value, statement.indices
    if not isinstance(source, Access) or len(indices) != 2 or is_plain(statement.target.encoding):
        return None
    if not _has_other_layout(source, statement) or (Rows.of(source) and storage_order(source) == indices):
        return None
    rows = temporary(names.fresh(statement.target.name), source, indices, statement, sparse=True)
    return replace(statement, target=rows.tensor) if Rows.of(rows) and not statement.drops_zeros else None


def with_dense_rows(copies: Sequence[Assign], plan: Plan, names: Names) -> tuple[Expr, list[Assign], Plan]:
    """The same with a place for each row of the converted matrices, which spares a search; and when that is cheap."""
    conditions, renamed = [], dict[TensorDecl, TensorDecl]()
    for copy in copies:
        target, source = copy.target, copy.value
        if target.encoding.levels == DCSR.levels and isinstance(source, Access):
            encoding = replace(target.encoding, levels=CSR.levels)
            renamed[target] = replace(target, name=names.fresh(target.name), encoding=encoding)
            conditions.append(target.shape[0] // _ROWS_AN_ENTRY <= source.tensor.value_count)
    accesses = (each for each in find(plan.statement, Access) if each.tensor in renamed)
    statement = substitute(plan.statement, {each: replace(each, tensor=renamed[each.tensor]) for each in accesses})
    direct = [replace(copy, target=renamed.get(copy.target, copy.target)) for copy in copies]
    return all_of(conditions) if renamed else FALSE, direct, replace(plan, statement=statement)
