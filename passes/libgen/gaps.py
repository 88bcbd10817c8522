"""Keep an empty row absent, though the library stores a zero for it.

A sum that meets no entry silences a NaN or a zero divisor beside it. Only storage does that by itself, so each product
around the library's result has to test whether the row has entries.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import children, map_children
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Cast, Expr, Select, Unary, all_of, any_of, unequal
from sparsec.ir.support import EVERYWHERE, presence, support
from sparsec.ir.tensor import Access, Reduction, Where, free_indices


def with_gaps_kept(value: Expr, gaps: Collection[Expr]) -> Expr:
    """`(t where c) / d` as `t / d where c`, for each `c` among `gaps`."""
    return _lifted(value, gaps)[0] if gaps else value


def _lifted(expr: Expr, gaps: Collection[Expr]) -> tuple[Expr, Expr]:
    """The new expression, and a condition that is false only where it is absent."""
    if isinstance(expr, Access):
        return expr, TRUE
    if isinstance(expr, Where) and expr.condition in gaps:
        return expr.body, expr.condition
    lifted = [_lifted(child, gaps) for child in children(expr) if isinstance(child, Expr)]
    values = iter(value for value, _ in lifted)
    changed = map_children(expr, lambda _: next(values))
    match expr:
        case Unary() | Cast() | Binary():
            rule = presence(expr)
            counted = [lifted[place] for place in rule.operands]
            holds = all_of(dict.fromkeys(each for _, each in counted)) if rule.all else _either(counted)
            silences = isinstance(expr, Binary) and expr.op in (BinaryOp.MUL, BinaryOp.DIV) and holds != TRUE
            return Where(holds, changed) if silences else changed, holds
        case Select():
            return changed, _either(lifted[1:])
        case Where():
            return changed, lifted[1][1]
        case Reduction(Monoid.SUM, indices):
            holds = lifted[len(indices)][1]
            is_alike = set(indices).isdisjoint(free_indices(holds))
            return changed, holds if is_alike else replace(expr, monoid=Monoid.ANY, body=holds)
    return changed, TRUE


def _either(operands: Sequence[tuple[Expr, Expr]]) -> Expr:
    if all(holds == TRUE for _, holds in operands):
        return TRUE
    return any_of(
        unequal(value, 0) if holds == TRUE and support(value) != EVERYWHERE else holds for value, holds in operands
    )
