"""Lowers `argmax`, `argmin` and `topk`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from sparsec.diagnostics import error_at
from sparsec.frontend.syntax import Apply, Name, Term
from sparsec.ir.ranks import TopK, key_of
from sparsec.ir.scalar import Expr
from sparsec.ir.tensor import free_indices
from sparsec.ir.types import INDEX, Kind

if TYPE_CHECKING:
    from sparsec.frontend.lowering import Lowering


def lower_key(lowering: Lowering, term: Term, function: str) -> Expr:
    types = lowering.types
    demand = types.demand(term)
    lowering.require_order(term, function, demand)
    dtype = types.computing_type(demand) if demand.kind is Kind.REAL else types.comparing_type(term)
    return key_of(lowering.value(term, dtype), least_first=function == "argmin")


def lower_topk(lowering: Lowering, term: Apply) -> Expr:
    count, name, value, condition = term.operands
    assert isinstance(name, Name)
    if name.name not in lowering.indices:
        hint = f"topk is a condition on {name.name}, as in y[{name.name}] = x[{name.name}] where topk(...)"
        raise error_at(name.span, f"{name.name} is no index of this statement, or of a reduction around topk", hint)
    if count.mentions(name.name):
        raise error_at(count.span, f"the count of topk cannot depend on {name.name}, the index that it ranks")
    if lowering.types.demand(count).kind is not Kind.INTEGER:
        raise error_at(count.span, "the count of topk must be an integer", f"write i64({count.text})")
    index = lowering.indices[name.name]
    # All points compete, also those that a condition around it leaves out.
    inner = replace(lowering, guards=tuple(each for each in lowering.guards if index not in free_indices(each)))
    holds = inner.truth(condition)
    return TopK(inner.value(count, INDEX), index, lower_key(inner.under(holds), value, "topk"), holds, span=term.span)
