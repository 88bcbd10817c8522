"""Closed forms for a fill that varies along a reduction, but that all rows share.

Each starts from the reduction of the fill at all points, which is right for most rows. A branch computes the others
again: from a tree of partial results, or as written if the operand is nearly dense.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import find, substitute
from sparsec.ir.ranks import place_of
from sparsec.ir.scalar import (
    FALSE,
    TRUE,
    ZERO,
    Const,
    Expr,
    Select,
    Unary,
    UnaryOp,
    cast,
    constant,
    equal,
    maximum,
    product,
    select,
    unequal,
)
from sparsec.ir.steps import Branch
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Index, Reduction, ZeroFilled, free_indices
from sparsec.ir.types import DType, Kind
from sparsec.passes.analysis.layouts import storage_order
from sparsec.passes.analysis.presence import has_terms
from sparsec.passes.tensor.fills.factoring import Factored
from sparsec.passes.tensor.fills.gap_tree import over_gaps
from sparsec.passes.tensor.fills.gapped import Gapped

_POINTS_FOR_AN_ENTRY = 16
"""How many points a sweep takes in the time that the tree needs for one entry."""
_MOST_GROWTH = 2.0**30
"""If no factors of a product multiply to more, another order moves its underflow by only that much."""


@dataclass(frozen=True)
class SharedFill:
    gapped: Gapped
    factored: Factored

    def closed(self) -> Expr:
        gapped, monoid = self.gapped, self.factored.terms.monoid
        if monoid is Monoid.PROD:
            return self._product()
        if gapped.window:  # Each row has a total of its own.
            result = self._repaired(gapped.writer.held(gapped.entries, gapped.free), TRUE)
            return gapped.swept_again(result, self._is_infinite) if self._is_infinite != FALSE else result
        if monoid is Monoid.SUM:
            is_rounded = gapped.reduction.type.element.kind >= Kind.REAL
            return self._sum_of_zeros() if is_rounded and self.factored.is_zero else self._sum()
        return self._extreme() if monoid in (Monoid.MIN, Monoid.MAX, Monoid.BEST) else self._truth()

    def _truth(self) -> Expr:
        gapped, terms = self.gapped, self.factored.terms
        if terms.monoid is Monoid.ANY:
            return gapped.joined(self.factored.scaled(gapped.in_a_gap(terms.condition & terms.body)))
        return gapped.joined(self.factored.scaled(~gapped.in_a_gap(terms.condition & ~terms.body)))

    def _sum(self) -> Expr:
        """The error is that of a plain sum of all the fill's terms, and of those at the entries again.

        So it is at most three times the plain reading's if the gaps hold at least half of the terms' magnitude.
        """
        gapped, factored, writer, terms = self.gapped, self.factored, self.gapped.writer, self.factored.terms
        value = gapped.excess + factored.scaled(writer.held(terms))
        if value.type.element.kind is Kind.INTEGER:
            return value
        magnitudes = replace(terms, body=Unary(UnaryOp.ABS, terms.body))
        at_entries = replace(magnitudes, condition=gapped.split.mask & terms.condition)
        is_safe = at_entries <= writer.held(magnitudes) - at_entries
        is_safe |= FALSE if factored.scale is None else equal(factored.scale, 0)
        result = writer.held(self._gathering_once(marked_unless(is_safe, value)), gapped.free)
        return self._repaired(result, is_marked(result))

    def _gathering_once(self, value: Expr) -> Expr:
        """With the vectors that each entry reads side by side, so that it misses the cache once and not for each."""
        gapped, writer = self.gapped, self.gapped.writer
        gathered = [storage_order(access)[-1:] for access in sparse_patterns(gapped.split.mask)]
        terms = self.factored.terms
        vectors = [each for each in dict.fromkeys(find(terms, Access)) if each.subscripts == terms.indices]
        vectors = [each for each in vectors if not each.tensor.is_sparse and each.type is terms.type]
        if len(vectors) < 2 or terms.indices not in gathered:
            return value
        place = Index(writer.steps.names.fresh("vector"), Const(len(vectors)))
        either: Expr = vectors[0]
        for number, vector in enumerate(vectors[1:], 1):
            either = Select(place >= number, vector, either)
        packed = writer.held(either, (*terms.indices, place)).tensor
        return substitute(value, {each: Access(packed, (*terms.indices, Const(at))) for at, each in enumerate(vectors)})

    def _sum_of_zeros(self) -> Expr:
        """A stored zero times an infinity is a NaN, and all else that the gaps can give is zero."""
        gapped, writer, terms = self.gapped, self.gapped.writer, self.factored.terms
        total, result = writer.held(terms), writer.held(gapped.entries, gapped.free)
        with gapped.if_any(unequal(self.factored.scaled(total), 0)):
            has_nan = gapped.in_a_gap(terms.condition & unequal(terms.body, 0))
            writer.assign(result, result + self._scaled(select(has_nan, total, 0)))
        return result if self.factored.is_extreme == FALSE else gapped.swept_again(result, self.factored.is_extreme)

    def _extreme(self) -> Expr:
        """Most rows have a gap at the most extreme term."""
        gapped, writer, terms = self.gapped, self.gapped.writer, self.factored.terms
        extreme = writer.held(terms)
        if terms.monoid is Monoid.BEST:
            is_extreme = equal(terms.indices[0], place_of(extreme))
        else:
            is_extreme = terms.condition & (equal(terms.body, extreme) | unequal(terms.body, terms.body))
        has_gap = writer.held(cast(gapped.in_a_gap(is_extreme), DType.I8), gapped.free)
        result = writer.held(gapped.joined(self.factored.scaled(extreme)), gapped.free)
        return self._repaired(result, equal(has_gap, 0))

    def _product(self) -> Expr:
        """Nothing can be taken out of a product. The tree may reorder real factors only if no order overflows."""
        gapped, terms = self.gapped, self.factored.terms
        result = gapped.writer.held(gapped.entries, gapped.free)
        has_factors = Reduction(Monoid.ANY, terms.indices, unequal(terms.body, 1), terms.condition)
        could_overflow = ~(_growth(gapped.entries) * _growth(terms) <= _MOST_GROWTH) if terms.is_ordered else FALSE
        return self._repaired(result, gapped.writer.held(has_factors), could_overflow)

    def _repaired(self, result: Access, is_unsafe: Expr, needs_sweep: Expr = FALSE) -> Access:
        """Compute the unsafe elements of the result again."""
        gapped, writer, steps = self.gapped, self.gapped.writer, self.gapped.writer.steps
        is_extreme = writer.holds_anywhere(self.factored.is_extreme)
        with steps.when(writer.holds_anywhere(is_unsafe) | is_extreme):
            is_swept = is_extreme | writer.holds_anywhere(needs_sweep) | self._is_nearly_dense()
            with steps.nested() as sweep:
                writer.assign(result, gapped.reduction)
            with steps.nested() as tree:
                from_gaps = self._scaled(over_gaps(gapped, self.factored.terms, is_unsafe))
                writer.assign(result, select(is_unsafe, gapped.joined(from_gaps), result))
            steps.add(Branch(is_swept, tuple(sweep), tuple(tree)))
        return result

    def _is_nearly_dense(self) -> Expr:
        """Rows without any point count as full, since they would make a tree without a node."""
        gapped, mask = self.gapped, self.gapped.split.mask
        entries = sum((access.tensor.value_count for access in sparse_patterns(mask)), start=ZERO)
        rows = product(index.extent for index in free_indices(mask) if index in gapped.free)
        points = product(index.extent for index in gapped.reduction.indices)
        return equal(points, 0) | (rows <= entries * _POINTS_FOR_AN_ENTRY // maximum(points, 1))

    def _scaled(self, from_gaps: Expr) -> Expr:
        """A factor that is NaN must not reach a row whose gaps hold no term.

        One that is infinite gives NaN, unless the terms all have one sign.
        """
        gapped, terms = self.gapped, self.factored.terms
        if self.factored.scale is None:
            return self.factored.scaled(from_gaps)
        if self._is_infinite != FALSE and not gapped.window and not self.factored.is_zero:
            low, high = (gapped.in_a_gap(is_term(terms) & sign) for sign in (terms.body <= 0, terms.body >= 0))
            from_gaps = Select(self._is_infinite & low & high, constant(math.nan, terms.type), ZeroFilled(from_gaps))
        return self.factored.scaled(from_gaps, gapped.in_a_gap(is_term(terms)))

    @property
    def _is_infinite(self) -> Expr:
        """Whether a row's real factor is."""
        scale = self.factored.scale
        is_real = scale is not None and scale.type.element.kind is Kind.REAL
        return equal(Unary(UnaryOp.ABS, scale), math.inf) if scale is not None and is_real else FALSE


def is_term(reduction: Reduction) -> Expr:
    return reduction.condition & has_terms(reduction).body


def marked_unless(is_safe: Expr, value: Expr) -> Expr:
    """One value says both what a sum is and whether to trust it, so that one walk of a row finds both."""
    return Select(is_safe, value, constant(math.inf, value.type))


def is_marked(result: Expr) -> Expr:
    """Any result that is not finite may come from a term that was taken out again."""
    return unequal(result - result, 0)


def _growth(factors: Reduction) -> Expr:
    """The greatest magnitude that a product of some of them has."""
    return replace(factors, body=maximum(Unary(UnaryOp.ABS, factors.body), 1))
