"""One statement of a turn as loop IR, which updates its target in place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sparsec.ir.encodings import dense
from sparsec.ir.loop import For, InPlace, Iterations, Load, Offset, Set, Store, Update
from sparsec.ir.node import Node, TreeT, find, map_children, rewrite, walk
from sparsec.ir.scalar import ZERO, Binary, BinaryOp, Const, Expr, Var, cast, constant, product
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.subscripts import Clamp
from sparsec.ir.support import EVERYWHERE, leaves, required
from sparsec.ir.tensor import Access, Index, Reduction, Stored, Where, free_indices, unfilled
from sparsec.ir.types import DType
from sparsec.passes.analysis.liveness import reads
from sparsec.passes.analysis.regions import where_true
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder
from sparsec.passes.schedule.wide_totals import LONGEST_CHAIN, can_drift, total_type
from sparsec.passes.sparsify.complexity import Cost, cost_in_loops
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.traversal import is_known
from sparsec.passes.sweeps.emitter import TurnEmitter, position_of
from sparsec.passes.sweeps.operands import Operands
from sparsec.passes.sweeps.plans import TurnPlan, cheapest_plan
from sparsec.passes.sweeps.writes import Write

_FAR = Const(1 << 62)


@dataclass
class Statements:
    """`work` and `spared` are as a `Replacement`'s. `private` is the room that they need."""

    code: Builder
    operands: Operands
    work: Expr = ZERO
    spared: Expr = ZERO
    costs: dict[str, Cost] = field(default_factory=dict)
    rounds: tuple[Expr, ...] = ()
    """Of the loops around, for the `costs`."""
    private: dict[Buffer, Expr] = field(default_factory=dict)
    walked: dict[Access, Access] = field(default_factory=dict)
    """The elements that the loops around have reached, each in the order in which it was."""
    _indices: dict[Expr, Index] = field(default_factory=dict)

    def index_for(self, subscript: Expr) -> Index:
        if subscript not in self._indices:
            self._indices[subscript] = Index(self.code.names.fresh("at"), _FAR)
        return self._indices[subscript]

    def bound(self, tree: TreeT, scope: Scope) -> tuple[TreeT, Scope]:
        """With an index for each subscript that data or a counter fixes, and the scope that binds those.

        They have been checked, so conditions on them can be solved, and a diagonal is known for one.
        """
        scope, fixed = scope.nested(), dict[Expr, Index]()
        for access in find(tree, Access):
            for at in access.subscripts:
                if find(at, Access) and not free_indices(at) and not isinstance(at, Clamp):
                    fixed[at] = self.index_for(at)
                elif access.tensor.is_sparse and any(isinstance(x, Reduction | Where | Stored) for x in walk(at)):
                    raise Declined(f"a subscript of {access.tensor.name} needs loops of its own")
        for at, index in fixed.items():
            value = self.value(at, scope)
            scope.point[index] = value if isinstance(value, Var) else self.code.let("at", value)
        return self.with_indices(tree, fixed), scope

    def with_indices(self, tree: TreeT, fixed: dict[Expr, Index]) -> TreeT:
        def visit(node: Node, is_equated: bool) -> Node:
            if isinstance(node, Expr) and node in fixed and not is_equated:
                return fixed[node]
            if isinstance(node, Binary):  # An equation of indices is absent where it is false, unlike one of scalars.
                return map_children(node, lambda child: visit(child, is_equated or node.op is BinaryOp.EQ))
            changed = map_children(node, lambda child: visit(child, False))
            return self.walked.get(changed, changed) if isinstance(changed, Access) else changed

        return map_children(tree, lambda child: visit(child, False))

    def value(self, expr: Expr, scope: Scope, label: str = "") -> Expr:
        """Of an expression without free indices. Its cost counts for the statement of that label."""
        if not label and (expr in scope.values or isinstance(expr, Const | Var)):
            return scope.values.get(expr, expr)
        nowhere = Access(TensorDecl("", expr.type.element, (), dense(0)), ())
        write, scope = self.bound(Write(nowhere, (), expr, label), scope)
        plan = self._plan(write, scope)
        emitter = TurnEmitter(self.code, plan.order, self.operands)
        return emitter.value(plan.write.value, emitter.located(scope, plan.write.value))

    def visit(
        self,
        indices: tuple[Index, ...],
        condition: Expr,
        uses: tuple[Expr, ...],
        scope: Scope,
        body: Callable[[list[Expr]], None],
    ) -> None:
        """Hand `body` the values of `uses` wherever the condition holds, in the order of the indices."""
        (condition, *rest), scope = self.bound((condition, *uses), scope)
        order = (*indices, *(index for each in find((condition, *rest), Reduction) for index in each.indices))
        condition, *rest = self.operands.in_order((condition, *rest), order)
        emitter = TurnEmitter(self.code, order, self.operands)

        def at_point(inner: Scope) -> None:
            with self.code.when(emitter.value(condition, inner)):
                body([emitter.value(each, inner) for each in rest])

        iterations = dict.fromkeys(indices, Iterations.SEQUENTIAL)
        emitter.nest(where_true(condition), (condition, *rest), iterations).visit(scope, indices, at_point)

    def _plan(self, write: Write, scope: Scope) -> TurnPlan:
        plan = cheapest_plan(write, tuple(scope.point), self.operands)
        self.work += plan.work()
        if write.label:
            cost = cost_in_loops(plan.statement, plan.loops, self.rounds)
            self.costs[write.label] = self.costs.get(write.label, Cost()) + cost
        return plan

    def write(self, write: Write, scope: Scope) -> None:
        place, value = write.element, unfilled(write.value)
        if not place.subscripts:
            scalar = scope.values[place]
            assert isinstance(scalar, Var)
            self.code.add(Set(scalar, self.value(write.value, scope, write.label)))
            return
        is_sum = isinstance(value, Reduction) and value.monoid.ignores_zeros and not place.tensor.is_sparse
        if is_sum and write.indices and place.tensor.name not in reads((value, *place.subscripts)):
            assert isinstance(value, Reduction)
            added = replace(write, value=Binary(value.monoid.op, place, value))
            with self.code.nested():
                tried, inner = self.bound(added, scope)
            if cheapest_plan(tried, tuple(inner.point), self.operands).scatters:
                self.write(replace(write, value=constant(0, place.type)), scope)
                write = added
        bound, scope = self.bound(write, scope)
        plan = self._plan(bound, scope)
        if place.tensor.is_sparse:
            self.spared += place.tensor.value_count
        elif plan.scatters or required(plan.region):
            self.spared += product(index.extent for index in write.indices)
        _Slab(self, write, plan, TurnEmitter(self.code, plan.order, self.operands)).write(scope)


@dataclass(frozen=True)
class _Slab:
    """Writes the loops of `plan`, which is that of the statement `written`."""

    statements: Statements
    written: Write
    plan: TurnPlan
    emitter: TurnEmitter

    def write(self, scope: Scope) -> None:
        emitter, plan, code = self.emitter, self.plan, self.emitter.code
        scope, target = emitter.located(scope, *plan.uses), plan.write.element.tensor
        for old in find(plan.write.value, Expr) if plan.outer else ():
            if isinstance(old, Access | Reduction) and is_known(old, scope.point) and target.name in reads(old):
                scope.values[old] = code.let("old", emitter.value(old, scope))
        if plan.scatters:
            self._scatter(scope)
        elif self.written.indices and self.written.hazards(self.written.value):
            staged = self._room(target.dtype)
            self._each(scope, lambda at: code.add(Store(staged, self._slot(at), emitter.value(plan.write.value, at))))
            self._each(scope, lambda at: self._store(at, Load(staged, self._slot(at))))
        else:
            is_read = target.name in reads(plan.write.value)
            may_revisit = not is_read and not find(plan.write.value, Reduction)
            with code.nested() as loops:
                self._each(scope, lambda at: self._store(at, emitter.value(plan.write.value, at)), may_revisit)
            code.add(*(rewrite(tuple(loops), _in_place) if is_read else loops))

    def _scatter(self, scope: Scope) -> None:
        emitter, plan, code = self.emitter, self.plan, self.emitter.code
        assert plan.write.accumulation and self.written.accumulation
        (total, combined), target = plan.write.accumulation, plan.write.element.tensor
        terms = product(index.extent for index in total.indices)
        is_long = can_drift(total.monoid, total.type) and not (
            isinstance(terms, Const) and terms.value.real <= LONGEST_CHAIN
        )

        def add(at: Scope, buffer: Buffer, position: Expr, sign: int = 1) -> None:
            def update(term: Expr) -> None:
                code.add(Update(buffer, position, total.monoid, cast(-term if sign < 0 else term, buffer.element)))

            emitter.contribute(total, at, update)

        if not is_long and total.type == target.dtype and not any(self.written.reads(self.written.accumulation[0])):
            sign = -1 if combined.op is BinaryOp.SUB else 1
            self._each(scope, lambda at: add(at, target.values, self._position(at), sign))
            return
        # The loops come to an element many times. The first of them takes its total, and leaves nothing to the others.
        totals = self._room(total_type(total.monoid, total.type).element)
        nothing = total.monoid.identity(totals.element)

        def take(at: Scope) -> None:
            held = code.let("total", cast(Load(totals, self._slot(at)), total.type))
            self._store(at, cast(Binary(combined.op, emitter.value(combined.left, at), held), target.dtype))
            code.add(Store(totals, self._slot(at), nothing))

        self._each(scope, lambda at: code.add(Store(totals, self._slot(at), nothing)), in_order=True)
        self._each(scope, lambda at: add(at, totals, self._slot(at)))
        self._each(scope, take, in_order=True)

    def _each(
        self, scope: Scope, body: Callable[[Scope], None], may_revisit: bool = False, in_order: bool = False
    ) -> None:
        plan, region = self.plan, self.plan.region
        kinds = {i: Iterations.PARALLEL if i in plan.write.indices else Iterations.REDUCTION for i in plan.outer}
        if in_order:
            kinds = {i: kind if kind is Iterations.PARALLEL else Iterations.SEQUENTIAL for i, kind in kinds.items()}
        nest = self.emitter.nest(region, plan.uses, kinds)
        nest.may_revisit = may_revisit and region == EVERYWHERE

        def at_point(inner: Scope) -> None:
            with self.emitter.code.when(inner.may_hold(region)):
                body(inner)

        nest.visit(scope.nested(), plan.outer, at_point)

    def _position(self, scope: Scope) -> Expr:
        return position_of(self.plan.write.element, scope, lambda at: self.emitter.value(at, scope))

    def _store(self, scope: Scope, value: Expr) -> None:
        self.emitter.code.add(Store(self.plan.write.element.tensor.values, self._position(scope), value))

    def _room(self, element: DType) -> Buffer:
        """For a number at each element that the statement may write. The loops will run again to empty it."""
        write, plan = self.written, self.plan
        for leaf in leaves(plan.region if plan.scatters else write.region):
            for part in leaf.subscripts if isinstance(leaf, Access) else (leaf.condition,):
                if any(plan.write.reads(part)) if plan.scatters else write.hazards(part):
                    raise Declined(f"{write.label} changes what decides where it writes")
        room, target = self.emitter.code.names.buffer("staged", element), write.element.tensor
        self.statements.private[room] = target.value_count if target.is_sparse else product(self._extents)
        return room

    @property
    def _extents(self) -> tuple[Expr, ...]:
        return tuple(index.extent for index in self.written.indices)

    def _slot(self, scope: Scope) -> Expr:
        if self.written.element.tensor.is_sparse:
            return self._position(scope)
        return Offset(tuple(scope.point[index] for index in self.written.indices), self._extents)


def _in_place(node: Node) -> Node:
    return InPlace(**vars(node)) if isinstance(node, For) and node.iterations is Iterations.PARALLEL else node
