"""Expressions in index notation as loop IR: values at a point, with a loop nest for each reduction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sparsec.ir.loop import Accumulate, Accumulator, Iterations, Load, Set
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, children, find, map_children
from sparsec.ir.presence import Holds, Leaf, is_always_present, present
from sparsec.ir.scalar import (
    FALSE,
    ONE,
    TRUE,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Unary,
    Var,
    all_of,
    binary,
    cast,
    constant,
    select,
)
from sparsec.ir.subscripts import Placement
from sparsec.ir.support import Somewhere, Support, counts_zeros, sparse_patterns
from sparsec.ir.tensor import Access, Index, Reduction, Stored, Where, ZeroFilled
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.masks import entry_tests, only_tests_entries
from sparsec.passes.analysis.nests import is_on_host
from sparsec.passes.analysis.presence import CONDITIONS, silences
from sparsec.passes.analysis.regions import region_of, visited_region
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.levels import Cursor
from sparsec.passes.sparsify.nest import Nest, placed
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.traversal import is_known


@dataclass(frozen=True)
class Emitter:
    """Writes into `code`. A reduction's loops come in the order that its indices have in `order`."""

    code: Builder
    order: Sequence[Index]

    def nest(
        self, region: Support, uses: Sequence[Expr], iterations: Mapping[Index, Iterations], condition: Expr = TRUE
    ) -> Nest:
        """Loops over `region` whose body will evaluate `uses`, to no effect unless `condition` holds.

        What can be computed early is.
        """

        def hoist(scope: Scope) -> None:
            for expr in uses:
                self._hoist(expr, scope)

        def fetch(scope: Scope, pattern: Access, cursor: Cursor) -> Expr | None:
            for access in dict.fromkeys(find(tuple(uses), Access)):
                if access.pattern == pattern and access.tensor.stores_values:
                    scope.values[access] = self._named(Load(access.tensor.values, cursor.position, cursor.present))
            if not (test := _filler_tests(condition).get(pattern)):
                return None
            passes = self._named(self.value(test, scope))
            scope.values[test] = TRUE
            return passes

        return Nest(self.code, region, sparse_patterns(tuple(uses)), iterations, hoist, fetch, placed(tuple(uses)))

    def _hoist(self, expr: Node, scope: Scope) -> None:
        if isinstance(expr, Const | Var | Index) or expr in scope.values:
            return
        if isinstance(expr, Expr) and is_known(expr, scope.point):
            scope.values[expr] = self._named(self.value(expr, scope))
        elif not isinstance(expr, Access):  # Subscripts stay whole, for passes to read their strides.
            for child in children(expr):
                self._hoist(child, scope)

    def _named(self, value: Expr) -> Expr:
        return value if isinstance(value, Var) else self.code.let("v", value)

    def value(self, expr: Expr, scope: Scope) -> Expr:
        """The value at the scope's point; zero where `expr` is absent."""
        if expr in scope.values:
            return scope.values[expr]
        match expr:
            case Index():
                return scope.point[expr]
            case Access():
                return scope.element(expr, lambda at: self.value(at, scope) if find(at, Access) else scope.at_point(at))
            case Reduction():
                scope.values[expr] = self._reduction(expr, scope)
                return scope.values[expr]
            case Where():
                return self._where(expr, scope)
            case Stored(access):
                return scope.cursor(access.pattern).present
            case ZeroFilled(operand):
                return self.value(operand, scope)
            case Placement():
                return self.value(expr.equation, scope)
            case Cast(operand, to):
                return cast(self.value(operand, scope), to)
            case Unary(op, operand):
                return self._silenced(expr, Unary(op, self.value(operand, scope)), scope)
            case Binary(op, left, right):
                return self._silenced(expr, binary(op, self.value(left, scope), self.value(right, scope)), scope)
        return map_children(expr, lambda child: self.value(child, scope) if isinstance(child, Expr) else child)

    def present(self, expr: Expr, scope: Scope, known: Mapping[Expr, Expr] | None = None) -> Expr:
        """Whether `expr` is present at the scope's point."""

        def holds(leaf: Leaf) -> Expr:
            match leaf:
                case Holds(condition):
                    return self.value(condition, scope)
                case Reduction():
                    self.value(leaf, scope)
                    return scope.presences.get(leaf, TRUE)
            return scope.may_hold(leaf)

        return present(expr, holds, CONDITIONS, {**scope.presences, **(known or {})})

    def _silenced(self, operation: Unary | Binary, result: Expr, scope: Scope) -> Expr:
        if is_always_present(operation) or not silences(operation):
            return result
        is_division = isinstance(operation, Binary) and operation.op is BinaryOp.DIV
        fillers = self._without_fillers(operation, scope) if is_division else None
        return select(self.present(operation, scope, fillers), result, 0)

    def _without_fillers(self, division: Expr, scope: Scope) -> dict[Expr, Expr]:
        """Where the padded operands hold more than a zero that fills their storage, which must not become 0 / 0."""
        padded = (a for a in find(division, Access) if a.tensor.encoding.is_padded and is_known(a, scope.point))
        return {access: cast(self.value(access, scope), DType.BOOL) for access in padded}

    def _where(self, where: Where, scope: Scope) -> Expr:
        code, condition, body = self.code, where.condition, where.body
        if not _is_worth_a_branch(condition, body):
            return select(self.value(condition, scope), self.value(body, scope), 0)
        result, is_present = code.declare("v", constant(0, body.type)), code.declare("present", FALSE)
        with code.when(self.value(condition, scope)):
            inner = scope.nested()
            code.add(Set(result, self.value(body, inner)))
            code.add(Set(is_present, self.present(body, inner)))
        scope.values[where], scope.presences[where] = code.let("v", result), code.let("present", is_present)
        return scope.values[where]

    def contribute(
        self,
        reduction: Reduction,
        scope: Scope,
        add: Callable[[Expr], None],
        note: Callable[[Expr, Scope], None] = lambda *_: None,
    ) -> None:
        """Hand `add` what the scope's point brings to a reduction, and then `note` whether the condition held."""
        holds, body = self.value(reduction.condition, scope), reduction.body
        if _is_worth_a_branch(reduction.condition, body):
            with self.code.when(holds):
                add(self.value(body, inner := scope.nested()))
                note(TRUE, inner)
        else:
            add(select(holds, self.value(body, scope), reduction.monoid.identity(body.type)))
            note(holds, scope)

    def visited(self, reduction: Reduction) -> Support:
        return visited_region(reduction)

    def _reduction(self, reduction: Reduction, scope: Scope) -> Expr:
        """Cleaning up removes the counts that nothing reads."""
        code, region, somewhere = self.code, self.visited(reduction), region_of(reduction)
        condition, fillers = reduction.condition, _filler_tests(reduction.condition)
        result = Accumulator(code.names.var("acc", reduction.type), reduction.monoid)
        visits, terms, gaps = (Accumulator(code.names.var(hint), Monoid.SUM) for hint in ("visits", "terms", "gaps"))
        is_silenced = reduction.is_ordered and not is_always_present(reduction.body)

        def count(holds: Expr, inner: Scope) -> None:
            is_present = self.present(reduction.body, inner)
            code.add(Accumulate(terms, cast(holds & is_present, INDEX)))
            if is_silenced:
                code.add(Accumulate(gaps, cast(holds & ~is_present, INDEX)))

        def body(inner: Scope) -> None:
            self.contribute(reduction, inner, lambda value: code.add(Accumulate(result, value)), count)
            is_entry = all_of([inner.may_hold(region), *(self.value(test, inner) for test in fillers.values())])
            code.add(Accumulate(visits, ONE if counts_zeros(reduction) else cast(is_entry, INDEX)))

        indices = reduction.indices_in(self.order)
        iterations = dict.fromkeys(indices, Iterations.SEQUENTIAL if reduction.is_ordered else Iterations.REDUCTION)
        nest = self.nest(region, (condition, reduction.body), iterations, condition)
        with code.reduce(result, visits, terms, gaps):
            nest.visit(scope.nested(), indices, body)
        if isinstance(somewhere, Somewhere):
            scope.settled[somewhere] = visits.var > 0
        if not is_always_present(reduction):
            scope.presences[reduction] = terms.var > 0
        total = select(gaps.var > 0, 0, result.var) if is_silenced else result.var
        return with_zeros(reduction, total, visits.var) if counts_zeros(reduction) else total


def _filler_tests(condition: Expr) -> dict[Access, Expr]:
    """The parts of a condition that skip the zeros which fill an operand's blocks or diagonals, and are no entries."""
    return {access: test for access, test in entry_tests(condition).items() if access.tensor.encoding.is_padded}


def with_zeros(reduction: Reduction, result: Expr, visits: Expr) -> Expr:
    """Let one zero stand for all the points that were not visited."""
    extents = [index.extent for index in reduction.indices]
    counted = INDEX if len(extents) == 1 else DType.F64  # The points of several dimensions may pass 2^63.
    points = cast(extents[0], counted)
    for extent in extents[1:]:
        points *= cast(extent, counted)
    zero = constant(0, result.type)
    with_zero = zero if reduction.monoid is Monoid.PROD else reduction.monoid.combine(result, zero)
    return select(cast(visits, counted) < points, with_zero, result)


def _is_worth_a_branch(condition: Expr, body: Expr) -> bool:
    # Evaluating has no effects and stays in bounds, so a branch only ever saves time.
    return bool(find(body, Reduction)) and not only_tests_entries(condition) and not is_on_host(condition, ())
