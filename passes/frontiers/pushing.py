"""What a round that pushes does for one entry and for one element, on any target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sparsec.ir.loop import Load, Set, Store, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Expr, Var, any_of, cast, constant, equal, lift, product, select
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import EVERYWHERE
from sparsec.ir.tensor import Access, Index, Reduction
from sparsec.ir.types import DType
from sparsec.passes.builder import Builder
from sparsec.passes.frontiers.dense_rounds import pull_by_statements
from sparsec.passes.frontiers.elements import Element, State, Visit
from sparsec.passes.frontiers.flows import Flow, Push
from sparsec.passes.frontiers.formulas import differs
from sparsec.passes.frontiers.orientations import Orientation
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.levels import Cursor
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.step_builder import StepBuilder

LISTED, STALE = 1, 2
"""An element's marks. The kept products of a stale one must be pulled again."""
LIST_TYPE = DType.U32
_LONG_ROW = 8

Wake = Callable[[Element, int, Expr], None]
"""If the condition holds, gives an element at least that mark, and lists it if it had none."""


@dataclass(frozen=True)
class Walk:
    """One of a flow's matrices, by rows. The entries of the `earlier` ones have been walked already."""

    flow: Flow
    matrix: Access
    earlier: tuple[Access, ...]

    def row(self, element: Element) -> Expr:
        return list(element.point.values())[self.flow.axis]

    def neighbour(self, element: Element, position: Expr, scalars: Element) -> Element:
        """The element at the other end of the entry."""
        axis = list(element.point)[self.flow.axis]
        coordinate = element.code.let(axis.name, load_index(self.matrix.tensor.coordinates(1), position))
        return Element(element.code, {**element.point, axis: coordinate}, dict(scalars.known))

    def bounds(self, code: Builder, element: Element) -> tuple[Expr, Expr]:
        row = self.row(element)
        start, stop = (code.let("bound", load_index(self.matrix.tensor.positions(1), row + n)) for n in (0, 1))
        return start, stop


@dataclass(frozen=True)
class Course:
    """What the host knows as it starts a round, which should push if its `work` is within the `limit`.

    A kernel of rounds updates how many are `left`.
    """

    left: Var
    work: Var
    limit: Expr


@dataclass(frozen=True)
class Pushing(ABC):
    """A subclass writes the kernels for one kind of machine."""

    state: State
    pushed: Orientation
    pulled: Orientation

    @abstractmethod
    def list_frontier(self, steps: StepBuilder) -> Expr:
        """List the marked elements, and return a report with the work of pushing from them."""

    @abstractmethod
    def rounds(self, steps: StepBuilder, course: Course) -> Expr:
        """Run one round, and more for as long as they need no host. Returns the report."""

    def pull(self, steps: StepBuilder, course: Course) -> None:
        """Compute the products for every element that listens."""
        pull_by_statements(steps, self.state.activity, self.pulled)

    @property
    def pulls_by_probes(self) -> bool:
        """Whether a pull leaves each row at its first true term, so that its cost follows the listeners."""
        return False

    @property
    def is_atomic(self) -> bool:
        return False

    @property
    def size(self) -> Expr:
        return product(self.state.activity.round.shape)

    @property
    def inboxes(self) -> list[Flow]:
        """The flows whose products hold their identities between rounds."""
        return [flow for flow in self.state.activity.flows if not flow.is_kept]

    def walks(self, flows: Sequence[Flow], orientation: Orientation | None = None) -> list[Walk]:
        orientation = orientation or self.pushed
        oriented = [(flow, tuple(orientation.matrix(flow, each) for each in flow.matrices)) for flow in flows]
        return [Walk(flow, each, matrices[:n]) for flow, matrices in oriented for n, each in enumerate(matrices)]

    def element(self, scalars: Element, number: Expr) -> Element:
        code, indices = scalars.code, self.state.activity.round.point
        point = code.unravel(number, indices)
        return Element(code, {index: point[index] for index in indices}, dict(scalars.known))

    def number(self, element: Element) -> Expr:
        return cast(element.position(self.state.marks), LIST_TYPE)

    def entries_of(self, element: Element) -> Expr:
        """How many entries the element may push along."""
        bounds = (walk.bounds(element.code, element) for walk in self.walks(self.state.activity.flows))
        return sum((stop - start for start, stop in bounds), ZERO)

    def empty_inboxes(self, element: Element) -> None:
        for flow in self.inboxes:
            element.store(flow.product.result, flow.identity)

    def update(self, visit: Visit, element: Element) -> Expr:
        """Take an element of the list through the round. Returns whether it stays there."""
        is_restless = visit.settle(visit.advance(element))
        self.empty_inboxes(element)
        return is_restless

    def sender(self, walk: Walk, element: Element) -> Element:
        """An element that sends, with what its terms need loaded already."""
        sender, flow = element.nested(), walk.flow
        sender.known[flow.sends] = TRUE
        remembered = [self.state.activity.round.element_of(each) for each in flow.product.operands if each.rank]
        sender.load([*flow.product.operands.values(), *(remembered if flow.is_kept else ())])
        return sender

    def push(self, walk: Walk, sender: Element, position: Expr, scalars: Element, wake: Wake) -> None:
        """Send along the entry at that position."""
        code, flow = sender.code, walk.flow
        receiver = walk.neighbour(sender, position, scalars)

        def deliver(new: Expr, old: Expr) -> None:
            if flow.is_kept:
                self._correct(flow, receiver, old, new, wake)
                return
            with code.when(differs(new, old)):
                self.combine(flow, receiver, new)
                wake(receiver, LISTED, TRUE)

        with code.when(TRUE if flow.is_kept else receiver[self.state.activity.listens]):
            self.at_entry(walk, self.pushed, position, sender.nested(), receiver, deliver)

    def at_entry(
        self,
        walk: Walk,
        orientation: Orientation,
        position: Expr,
        sender: Element,
        receiver: Element,
        take: Callable[[Expr, Expr], None],
    ) -> None:
        """Hand `take` the entry's term, and the term that the product has taken in for it so far."""
        code, flow, round_ = sender.code, walk.flow, self.state.activity.round
        reduction, operands = orientation.reading_copies(flow), flow.product.operands
        ends = {flow.product.sender: sender, round_.point[flow.axis]: receiver}

        def body(scope: Scope) -> None:
            with code.when(~any_of(scope.cursor(each).present for each in walk.earlier)):
                new, old = _Terms(code, (), operands, ends, flow.axis).term(reduction, scope), lift(flow.identity)
                if flow.is_kept:
                    remembered = operands | {each: round_.element_of(each) for each in operands if each.rank}
                    old = _Terms(code, (), remembered, ends, flow.axis).term(reduction, scope)
                take(cast(new, flow.identity.type), cast(old, flow.identity.type))

        scope = Scope({**receiver.point, flow.product.sender: walk.row(sender)})
        row = walk.row(sender if orientation.by_senders else receiver)
        scope.cursors[walk.matrix] = Cursor(walk.matrix.tensor).entered_dense(row).entered(position)
        Emitter(code, ()).nest(EVERYWHERE, (reduction.condition, reduction.body), {}).visit(scope, (), body)

    def combine(self, flow: Flow, receiver: Element, term: Expr, previous: Var | None = None) -> None:
        result, monoid = flow.product.result, flow.product.reduction.monoid
        place = result.tensor.values, receiver.position(result)
        if monoid is Monoid.ANY and not self.is_atomic:
            receiver.code.add(Store(*place, TRUE))
        else:
            receiver.code.add(Update(*place, monoid, term, self.is_atomic, previous=previous))

    def _correct(self, flow: Flow, receiver: Element, old: Expr, new: Expr, wake: Wake) -> None:
        code, monoid = receiver.code, flow.product.reduction.monoid
        with code.when(~self._is_beaten(flow, receiver, old, new)), code.when(differs(old, new)):
            if flow.push is Push.DIFFERENCES:
                self.combine(flow, receiver, new - old)
                wake(receiver, LISTED, TRUE)
            elif monoid is Monoid.SUM:
                wake(receiver, STALE, TRUE)
            else:
                with code.when(differs(code.let("best", monoid.combine(old, new)), new), is_rare=True):
                    wake(receiver, STALE, TRUE)
                with code.otherwise():
                    self.combine(flow, receiver, new, previous := code.names.var("previous", new.type))
                    wake(receiver, LISTED, differs(code.let("best", monoid.combine(previous, new)), previous))

    def _is_beaten(self, flow: Flow, receiver: Element, old: Expr, new: Expr) -> Expr:
        """Whether another term is better than this one was and is. Only in long rows is that likely enough to test."""
        monoid, result = flow.product.reduction.monoid, flow.product.result
        if self.is_atomic or monoid not in (Monoid.MIN, Monoid.MAX):
            return FALSE
        code, matrix = receiver.code, self.pushed.matrix(flow, flow.matrices[0]).tensor
        is_beaten = code.declare("is_beaten", FALSE)
        with code.when(matrix.count(1) > matrix.count(0) * _LONG_ROW):
            best = code.let("best", Load(result.tensor.values, receiver.position(result)))
            code.add(
                Set(is_beaten, (best < old) & (best < new) if monoid is Monoid.MIN else (best > old) & (best > new))
            )
        return is_beaten

    def repair(self, flows: Sequence[Flow], element: Element, scalars: Element) -> None:
        """Pull the kept products again if the element is stale."""
        code, marks = element.code, self.state.marks
        is_marked = equal(Load(marks.tensor.values, element.position(marks)), STALE)
        with code.when(is_marked | element[any_of(flow.is_stale for flow in flows)]):
            for flow in may_go_stale(flows):
                emitter = _Pulling(code, (flow.product.sender,), flow.product.operands, scalars, tuple(element.point))
                value = emitter.value(self.pulled.reading_copies(flow), Scope(dict(element.point)))
                element.store(flow.product.result, cast(value, flow.identity.type))
            element.store(marks, constant(LISTED, marks.type))


def may_go_stale(flows: Sequence[Flow]) -> list[Flow]:
    return [flow for flow in flows if flow.push is Push.CHANGES or flow.is_stale != FALSE]


@dataclass(frozen=True)
class _Terms(Emitter):
    """Takes operands from the `ends` of an entry, by the subscript that they have on the `axis`."""

    operands: Mapping[TensorDecl, Expr]
    ends: Mapping[Index, Element]
    axis: int

    def value(self, expr: Expr, scope: Scope) -> Expr:
        if not isinstance(expr, Access) or expr.tensor not in self.operands:
            return super().value(expr, scope)
        end = next(
            each for index, each in self.ends.items() if not expr.subscripts or index == expr.subscripts[self.axis]
        )
        return end[self.operands[expr.tensor]]

    def term(self, reduction: Reduction, scope: Scope) -> Expr:
        scope = scope.nested()
        holds, body = self.value(reduction.condition, scope), self.value(reduction.body, scope)
        return self.code.let("term", select(holds, body, reduction.monoid.identity(body.type)))


@dataclass(frozen=True)
class _Pulling(Emitter):
    """Computes operands where it meets them."""

    operands: Mapping[TensorDecl, Expr]
    scalars: Element
    point: tuple[Index, ...]

    def value(self, expr: Expr, scope: Scope) -> Expr:
        if not isinstance(expr, Access) or expr.tensor not in self.operands:
            return super().value(expr, scope)
        point = dict(zip(self.point, map(scope.at_point, expr.subscripts), strict=False))
        return Element(self.code, point, dict(self.scalars.known))[self.operands[expr.tensor]]
