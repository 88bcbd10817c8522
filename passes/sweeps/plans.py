"""The order of one statement's loops within a turn, and how much work they are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from sparsec.ir.encodings import dense
from sparsec.ir.naming import spelled
from sparsec.ir.node import find
from sparsec.ir.scalar import ONE, ZERO, Expr
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import Support, both, sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, Reduction, free_indices
from sparsec.passes.analysis.layouts import storage_order
from sparsec.passes.analysis.regions import narrowest_terms
from sparsec.passes.base import Declined
from sparsec.passes.sparsify.costs import SCATTER, CostModel
from sparsec.passes.sparsify.loop_tree import PlannedLoop, loop_tree
from sparsec.passes.sparsify.spans import Breadth, IndexSpan
from sparsec.passes.sparsify.traversal import Bound, DenseLoop, Intersection, depth
from sparsec.passes.sweeps.operands import Operands
from sparsec.passes.sweeps.writes import Write

_MOST_PERMUTED = 4
_CONVERTED = 1.01
"""A conversion is made once, so it only breaks ties."""


@dataclass(frozen=True)
class TurnPlan:
    """As a `Plan`. If it `scatters`, `outer` holds that reduction's indices too."""

    write: Write
    order: tuple[Index, ...]
    bound: Bound
    scatters: bool = False

    @property
    def total(self) -> Reduction:
        assert self.write.accumulation
        return self.write.accumulation[0]

    @property
    def outer(self) -> list[Index]:
        return sorted((*self.write.indices, *(self.total.indices if self.scatters else ())), key=self.order.index)

    @property
    def region(self) -> Support:
        place = self.write.element
        if not self.scatters:
            return self.write.region
        return both(*[place.pattern] * place.tensor.is_sparse, narrowest_terms(self.total))

    @property
    def uses(self) -> tuple[Expr, ...]:
        return self.write.element, *((self.total.condition, self.total.body) if self.scatters else (self.write.value,))

    @property
    def statement(self) -> Assign:
        """For those who count the work of one."""
        write = self.write
        target = TensorDecl("", write.element.type, tuple(i.extent for i in write.indices), dense(len(write.indices)))
        return Assign(target, write.indices, write.element + write.value, write.label)

    @property
    def loops(self) -> tuple[PlannedLoop, ...]:
        return loop_tree(self.region, self.uses, self.outer, self.order, self.bound)

    @property
    def cost(self) -> float:
        work = CostModel(self.statement).nest(self.region, self.uses, self.outer, self.order, self.bound)
        return work.cost * (SCATTER if self.scatters else 1)

    def work(self) -> Expr:
        """The trips of its loops that threads could share. Raises `Declined` if it goes through a whole matrix."""
        walked = [each for each in sparse_patterns(self.uses) if depth(each, self.bound) < len(each.subscripts)]
        if any(depth(each, self.bound) for each in walked):
            return _gaps(self.loops, {index for each in walked for index in free_indices(each)})
        if matrix := next((each.tensor for each in walked if each.tensor.rank > 1), None):
            raise Declined(f"each goes through all of {spelled(matrix.name)}")
        return _trips(self.loops)


def _gaps(loops: Sequence[PlannedLoop], sparse: set[Index]) -> Expr:
    """A sparse row is little work, unless a loop visits its gaps too."""
    swept = (loop.index.extent for loop in loops if loop.index in sparse and isinstance(loop.traversal, DenseLoop))
    return sum((*swept, *(_gaps(loop.body, sparse) for loop in loops)), ZERO)


def _trips(loops: Sequence[PlannedLoop]) -> Expr:
    def length(loop: PlannedLoop) -> Expr:
        match loop.traversal:
            case Intersection(Access(tensor)):
                return tensor.count(0)
            case Intersection(IndexSpan(breadth=breadth)) if breadth > Breadth.WINDOW:
                return loop.index.extent
        return loop.index.extent if isinstance(loop.traversal, DenseLoop) else ONE

    return sum((length(loop) * (_trips(loop.body) if loop.body else ONE) for loop in loops), ZERO)


def cheapest_plan(write: Write, bound: Bound, operands: Operands) -> TurnPlan:
    free = [index for index in storage_order(write.element) if index in write.indices]
    indices = tuple(dict.fromkeys([*free, *(i for each in find(write.value, Reduction) for i in each.indices)]))

    def plans() -> Iterator[TurnPlan]:
        for order in permutations(indices) if len(indices) <= _MOST_PERMUTED else (indices, indices[::-1]):
            is_gathered = set(order[: len(free)]) == set(free)
            if is_gathered or write.accumulation:
                yield TurnPlan(operands.in_order(write, order), order, bound, not is_gathered)

    def price(plan: TurnPlan) -> float:
        converted = set(sparse_patterns(plan.write)) - set(sparse_patterns(write))
        return plan.cost * _CONVERTED ** len(converted)

    found = list(plans())
    return min(found, key=price) if len(found) > 1 else found[0]
