"""A reduction as one over its operands' entries, and a closed form for the gaps between them.

| The fill                            | The gaps give                                                     |
|-------------------------------------|-------------------------------------------------------------------|
| Is the identity                     | Nothing                                                           |
| Is the same at each                 | Itself, times their number in a sum                               |
| Is shared by all rows               | What all points give, less the entries' share: `shared_fills`     |
| Is made from terms that are shared  | The same for each: `expansions`, `monotone_fills`                 |
| Is a tie, in an `argmax`            | The first of them                                                 |
| Is anything else                    | Nothing, in the rows where its bounds show it to be the identity  |
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from sparsec.ir.monoids import Monoid
from sparsec.ir.presence import is_always_present
from sparsec.ir.ranks import key_in
from sparsec.ir.scalar import FALSE, ONE, TRUE, Expr, Select, all_of, cast, conjuncts_of, product, select
from sparsec.ir.tensor import Access, Index, Reduction, Stored, ZeroFilled, free_indices
from sparsec.ir.types import INDEX, DType, Kind
from sparsec.passes.analysis.regions import region_of
from sparsec.passes.base import Declined
from sparsec.passes.tensor.fills.expansions import expanded_sum
from sparsec.passes.tensor.fills.factoring import Factored
from sparsec.passes.tensor.fills.first_gap import with_first_gap
from sparsec.passes.tensor.fills.gapped import Gapped, taken_if
from sparsec.passes.tensor.fills.monotone_fills import monotone_extreme
from sparsec.passes.tensor.fills.numbers import number_of
from sparsec.passes.tensor.fills.shared_fills import SharedFill, is_term
from sparsec.passes.tensor.fills.statement_writer import swept_indices
from sparsec.passes.tensor.fills.uniform_fills import is_throughout

_FROM_SHARED_TERMS = {Monoid.SUM: expanded_sum, Monoid.MIN: monotone_extreme, Monoid.MAX: monotone_extreme}


@dataclass(frozen=True)
class Closed:
    """Unless it `keeps_absence`, `value` may hold a zero where the reduction is absent, or the reverse."""

    value: Expr
    remark: str | None
    keeps_absence: bool = False


def closed(gapped: Gapped) -> Closed:
    """Raises `Declined`."""
    fill, monoid = gapped.fill, gapped.fill.monoid
    if fill.condition == FALSE or number_of(fill.body) == monoid.identity(fill.type).value:
        return Closed(gapped.entries, "visits only the entries, since the gaps add nothing")
    used = (*free_indices(fill.body), *free_indices(fill.condition))
    varying = tuple(index for index in fill.indices if index in used)
    if not varying and monoid is not Monoid.PROD:
        return Closed(_by_count(gapped), "counts the gaps, which all give the same", keeps_absence=True)
    if gapped.groups and monoid is not Monoid.PROD and not gapped.varies(fill.body):
        return Closed(_by_groups(gapped), "counts the gaps in each group, which all give the same")
    if not fill.is_ordered and (inner := _inner_indices(gapped, varying)):
        return Closed(_nested(gapped.reduction, inner), None)
    return _by_rows(gapped) if gapped.writer.is_cheap(gapped.free) else _by_listed_rows(gapped)


def _by_count(gapped: Gapped) -> Expr:
    fill, dtype, value = gapped.fill, gapped.fill.type, gapped.fill.body
    counted = INDEX if len(fill.indices) == 1 else DType.F64  # The points of several dimensions may pass 2^63.
    if fill.monoid is Monoid.SUM:
        value = value * cast(gapped.gap_count(INDEX if dtype.element.kind is Kind.INTEGER else counted), dtype)
    whole = gapped.joined(taken_if((gapped.gap_count(counted) > 0) & fill.condition, value, fill.monoid))
    return ZeroFilled(whole) if is_always_present(gapped.reduction) else whole


def _by_groups(gapped: Gapped) -> Expr:
    """Each relation picks the points along one index, so a group has the product of their counts."""
    fill, dtype, value, groups = gapped.fill, gapped.fill.type, gapped.fill.body, gapped.groups
    counts = (
        Reduction(Monoid.SUM, (index,), ONE, groups[index]) if index in groups else index.extent
        for index in fill.indices
    )
    points = product(gapped.writer.held(each) if isinstance(each, Reduction) else each for each in counts)
    gaps = points - Reduction(Monoid.SUM, fill.indices, ONE, gapped.split.mask & all_of(groups.values()))
    guard = all_of(each for each in conjuncts_of(fill.condition) if not gapped.varies(each))
    value = value * cast(gaps, dtype) if fill.monoid is Monoid.SUM else value
    return gapped.joined(taken_if((gaps > 0) & guard, value, fill.monoid))


def _inner_indices(gapped: Gapped, varying: tuple[Index, ...]) -> tuple[Index, ...]:
    """The indices to reduce first, if that leaves a simpler fill."""
    indices = gapped.writer.ordered(gapped.reduction.indices)
    if varying and len(varying) < len(indices) and gapped.reduction.monoid is not Monoid.PROD:
        return tuple(index for index in indices if index not in varying)
    return indices[-1:] if len(indices) > 1 and not gapped.writer.is_cheap(indices) else ()


def _nested(reduction: Reduction, inner: tuple[Index, ...]) -> Expr:
    conditions = conjuncts_of(reduction.condition)
    outside = [each for each in conditions if set(inner).isdisjoint(free_indices(each))]
    body = replace(reduction, indices=inner, condition=all_of(each for each in conditions if each not in outside))
    outer = tuple(index for index in reduction.indices if index not in inner)
    return replace(reduction, indices=outer, body=body, condition=all_of(outside))


def _by_rows(gapped: Gapped) -> Closed:
    factored, monoid = Factored.of(gapped), gapped.fill.monoid
    gaps_tie = monoid is Monoid.BEST and not gapped.varies(key_in(gapped.fill.body))
    if gaps_tie and factored.terms.condition == TRUE and not gapped.writer.rows:
        return Closed(with_first_gap(gapped, factored.guard), "takes only the first gap, since they all tie")
    if _is_shared(gapped, factored):
        return Closed(SharedFill(gapped, factored).closed(), "takes the gaps from a total that all rows share")
    if monoid in _FROM_SHARED_TERMS and not gapped.window:
        with suppress(Declined), gapped.writer.tentatively():
            return Closed(_FROM_SHARED_TERMS[monoid](gapped, factored), "takes the gaps from a few shared totals")
    if monoid is Monoid.BEST:
        raise Declined("its gaps rank differently in each row")
    identity = monoid.identity(gapped.fill.type)
    fill = select(gapped.fill.condition, gapped.fill.body, identity)
    is_neutral = is_throughout(gapped.writer, fill, identity, set(gapped.fill.indices))
    result = gapped.swept_again(gapped.writer.held(gapped.entries, gapped.free), ~is_neutral)
    return Closed(result, "visits only the entries, wherever the gaps turn out to add nothing")


def _is_shared(gapped: Gapped, factored: Factored) -> bool:
    terms = factored.terms
    if terms.is_ordered and not is_always_present(terms.body):  # An absent factor would silence the others' NaNs.
        return False
    needs_count = gapped.window is not None and factored.scale is not None
    return gapped.is_shared(terms) and not (needs_count and is_term(terms) != TRUE)


def _by_listed_rows(gapped: Gapped) -> Closed:
    """There are too many rows to store a result for each. But those without an entry all have the fill's."""
    writer, mask, factored = gapped.writer, gapped.split.mask, Factored.of(gapped)
    has_entry = Reduction(Monoid.ANY, gapped.reduction.indices, TRUE, mask)
    features = set(gapped.free) - set(free_indices(has_entry))
    is_listed = not swept_indices(free_indices(has_entry), region_of(has_entry)) and writer.has_only_features(features)
    if not is_listed or gapped.window or not gapped.is_shared(factored.terms) or factored.is_extreme != FALSE:
        raise Declined("its fill varies along a reduction that has too many elements to store")
    rows = replace(writer, rows=writer.listed(has_entry, writer.walked(has_entry)))
    found = _by_rows(replace(gapped, writer=rows))
    result = found.value if isinstance(found.value, Access) else rows.held(found.value, gapped.free)
    has_terms = (
        TRUE
        if factored.scale is None
        else writer.held(Reduction(Monoid.ANY, factored.terms.indices, is_term(factored.terms)))
    )
    without_entries = ZeroFilled(factored.scaled(writer.held(factored.terms), has_terms))
    return replace(found, value=Select(Stored(result), result, without_entries))
