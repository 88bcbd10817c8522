"""Code for one element of a repeat's vectors: its formulas, and its part in a round."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sparsec.ir.loop import Accumulate, Accumulator, Load, Store
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import substitute
from sparsec.ir.scalar import ZERO, Const, Expr, Var, cast, select
from sparsec.ir.steps import Alias, Allocate
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import Access, Index
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder, Names
from sparsec.passes.frontiers.activity import Activity
from sparsec.passes.frontiers.formulas import graph_of, with_parts
from sparsec.passes.frontiers.rounds import Total
from sparsec.passes.sparsify.levels import dense_position
from sparsec.passes.step_builder import StepBuilder


@dataclass
class Element:
    """Evaluates formulas at a point, and each part once. `sources` hold what tensors held before the kernel."""

    code: Builder
    point: Mapping[Index, Expr]
    known: dict[Expr, Expr] = field(default_factory=dict)
    sources: Mapping[TensorDecl, Buffer] = field(default_factory=dict)

    def __getitem__(self, formula: Expr) -> Expr:
        if isinstance(formula, Const | Var):
            return formula
        if isinstance(formula, Index):
            return self.point[formula]
        if formula not in self.known:
            if isinstance(formula, Access):
                value: Expr = Load(self.sources.get(formula.tensor, formula.tensor.values), self.position(formula))
            else:
                value = with_parts(formula, self.__getitem__)
            self.known[formula] = self.code.let("v", value)
        return self.known[formula]

    def load(self, formulas: Iterable[Expr]) -> None:
        for formula in formulas:
            self.known[formula] = self[formula]

    def position(self, access: Access) -> Expr:
        return dense_position(access.tensor, substitute(access.subscripts, self.point))

    def store(self, access: Access, value: Expr) -> None:
        self.code.add(Store(access.tensor.values, self.position(access), value))

    def nested(self) -> Element:
        """A copy for an inner body, whose variables the outer one must not see."""
        return replace(self, known=dict(self.known))


def loaded_scalars(code: Builder, activity: Activity, sources: Mapping[TensorDecl, Buffer] | None = None) -> Element:
    """For code outside the loops over elements, with the scalars that those read loaded already."""
    scalars = Element(code, {}, sources=sources or {})
    scalars.load(part for part in graph_of(activity.round.outputs) if isinstance(part, Access) and not part.subscripts)
    return scalars


def renewed(steps: StepBuilder, accesses: Sequence[Access]) -> dict[TensorDecl, Buffer]:
    """Give the tensors new memory, and return the buffers that hold the old."""
    sources = {each.tensor: steps.names.buffer(f"{each.tensor.name}.old", each.type) for each in accesses}
    steps.add(*(Alias(old, tensor.values) for tensor, old in sources.items()))
    allocate(steps, accesses)
    return sources


def allocate(steps: StepBuilder, accesses: Sequence[Access]) -> None:
    steps.add(*(Allocate(each.tensor.values, each.tensor.value_count) for each in accesses))


@dataclass(frozen=True)
class Resting:
    """Each element's term while it is at rest, and 0 while it is not; and the sum of those."""

    terms: Access
    total: Access


@dataclass(frozen=True)
class State:
    """What the rounds keep besides the program's tensors. `marks` are not 0 in the frontier.

    Some kinds of rounds ask for flags that are 1 at the elements that are `listening`.
    """

    activity: Activity
    holds: Access
    marks: Access
    resting: Mapping[Total, Resting]
    listening: Access | None = None

    @staticmethod
    def of(activity: Activity, holds: Access, names: Names) -> State:
        round_ = activity.round
        resting = {
            total: Resting(
                round_.new_vector(names, "resting", term.type.element),
                Access(replace(total.result.tensor, name=names.fresh("resting")), ()),
            )
            for total, term in activity.resting_terms.items()
        }
        marks = round_.new_vector(names, "marks", DType.I32 if names.target.subgroup > 1 else DType.U8)
        return State(activity, holds, marks, resting)

    @property
    def bookkeeping(self) -> list[Access]:
        flags = [self.marks, self.listening] if self.listening else [self.marks]
        return [*flags, *(part for each in self.resting.values() for part in (each.terms, each.total))]


@dataclass(frozen=True)
class Visit:
    """A kernel's visit to the elements. Unless it visits all, the totals are corrected for those that were at rest."""

    state: State
    is_of_all: bool
    unstored: Collection[Access]
    sums: Mapping[Access, Accumulator]
    """By the totals' results, and by the totals of the resting terms."""

    @staticmethod
    def of(
        state: State, names: Names, is_of_all: bool, with_totals: bool = True, unstored: Collection[Access] = ()
    ) -> Visit:
        monoids = {total.result: total.monoid for total in state.activity.round.totals if with_totals}
        monoids |= {each.total: Monoid.SUM for each in state.resting.values()}
        sums = {each: Accumulator(names.var("acc", each.type), monoid) for each, monoid in monoids.items()}
        return Visit(state, is_of_all, unstored, sums)

    def advance(self, element: Element) -> Element:
        """Take the element through the round, and return it as the next one finds it."""
        activity, code = self.state.activity, element.code
        for total in activity.round.totals:
            term = cast(element[total.term], total.result.type)
            code.add(Accumulate(self.sums[total.result], self._corrected(term, total, element)))
        new = {each: element[formula] for each, formula in (activity.round.vectors | activity.kept_operands).items()}
        for access, value in new.items():
            if access not in self.unstored:
                element.store(access, value)
        loaded = (*element.known.items(), *new.items())
        return replace(element, known={each: value for each, value in loaded if isinstance(each, Access)})

    def settle(self, element: Element) -> Expr:
        """Mark the element unless it is at rest, and say which."""
        state = self.state
        is_restless = element[state.activity.is_restless]
        for total, resting in state.resting.items():
            term = element.code.let("term", select(is_restless, 0, element[state.activity.resting_terms[total]]))
            change = self._corrected(cast(term, total.result.type), total, element)
            element.code.add(Accumulate(self.sums[resting.total], change))
            element.store(resting.terms, term)
        for flags, formula in (state.marks, state.activity.is_restless), (state.listening, state.activity.listens):
            if flags and flags not in self.unstored:
                element.store(flags, cast(element[formula], flags.type))
        return is_restless

    def _corrected(self, term: Expr, total: Total, element: Element) -> Expr:
        if self.is_of_all or total not in self.state.resting:
            return term
        return term - cast(element[self.state.resting[total].terms], term.type)

    def finish(self, scalars: Element, sums: Mapping[Access, Expr]) -> tuple[Expr, Expr]:
        """Store the scalars, given what the accumulators came to. Returns `holds` and `upsets`."""
        state, round_ = self.state, self.state.activity.round
        totals = dict(sums)
        for total, resting in () if self.is_of_all else state.resting.items():
            for each in total.result, resting.total:
                totals[each] = totals[each] + scalars[resting.total]
        scalars.known |= {total.result: scalars.code.let("total", totals[total.result]) for total in round_.totals}
        new = {scalar: scalars[formula] for scalar, formula in round_.scalars.items()}
        upsets = scalars[state.activity.upsets]
        for scalar, value in (new | {each.total: totals[each.total] for each in state.resting.values()}).items():
            scalars.store(scalar, value)
        return new[state.holds], upsets


HOLDS, UPSETS, WORK = 1, 2, 4
"""A kernel's report to the host is one integer, so that it takes one read. These are the weights of its parts."""
WORK_OF_ELEMENT = 4
"""What visiting an element of the frontier costs, in entries."""


def report(holds: Expr, upsets: Expr, work: Expr = ZERO) -> Expr:
    return cast(holds, INDEX) * HOLDS + cast(upsets, INDEX) * UPSETS + work * WORK
