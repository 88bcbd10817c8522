"""What sparsification would make of a statement, for tensor passes to compare their choices by."""

from __future__ import annotations

from collections.abc import Iterable

from sparsec.ir.program import Program
from sparsec.ir.tensor import Assign
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.costs import CostModel
from sparsec.passes.sparsify.ordering import Plan, Planner
from sparsec.passes.sparsify.splitting import cheapest_plans


def plans_for(statement: Assign, model: CostModel, program: Program) -> list[Plan]:
    """Statements compare only under one `model`, since it guesses an index's extent from its use."""
    return cheapest_plans(statement, Planner(model, program.target.deterministic), Names(statement))


def total_cost(plans: Iterable[Plan]) -> float:
    return sum(plan.cost for plan in plans)
