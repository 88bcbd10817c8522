"""Finds the first point at which a subscript that depends on data is out of range."""

from __future__ import annotations

from dataclasses import replace

from sparsec.diagnostics import Error
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import substitute
from sparsec.ir.scalar import Var
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.tensor import Reduction, anywhere
from sparsec.reference.expressions import Evaluator


def check_range(check: RangeCheck, evaluator: Evaluator) -> None:
    subscript, extent = check.subscript, check.extent
    fails, shown = check.guard & ~((subscript >= 0) & (subscript < extent)), check.values
    if not evaluator.scalar(anywhere(fails)).value:
        return
    for place, index in enumerate(check.indices):
        first = int(evaluator.scalar(Reduction(Monoid.MIN, check.indices[place:], index, fails)).value)
        fixed = Var(f"{index.name}.first")
        evaluator = replace(evaluator, sizes={**evaluator.sizes, fixed.name: first})
        fails, shown = substitute(fails, {index: fixed}), substitute(shown, {index: fixed})
    message = check.message
    for value in shown:
        message = message.replace("{}", str(int(evaluator.scalar(value).value)), 1)
    raise Error(message)
