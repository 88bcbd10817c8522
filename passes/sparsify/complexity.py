"""What a plan costs, as a formula in sizes and entries, and whether it sweeps the gaps of a sparse operand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from sparsec.ir.formats import Dense
from sparsec.ir.naming import spelled
from sparsec.ir.node import find
from sparsec.ir.notation import format_expr
from sparsec.ir.scalar import ONE, ZERO, Const, Expr, Var, factors_of, maximum, product
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, free_indices
from sparsec.passes.analysis.layouts import accesses_of, result_of
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.costs import CostModel
from sparsec.passes.sparsify.loop_tree import PlannedLoop, loop_tree
from sparsec.passes.sparsify.ordering import Plan, Planner
from sparsec.passes.sparsify.spans import Breadth, IndexSpan
from sparsec.passes.sparsify.splitting import cheapest_plans
from sparsec.passes.sparsify.traversal import DenseLoop, Intersection, Union, Walked, is_known

_SMALL = 1024
"""A fixed size up to this is never what makes a sweep dear."""
_WIDTH = Var("width")
"""Of a band or a slice."""

Term = frozenset[tuple[Expr, int]]
"""Sizes and counts of entries, each with its power."""


@dataclass(frozen=True)
class Cost:
    """A sum of terms. Searches and sorts are left out, and rows are taken to be alike."""

    terms: frozenset[Term] = frozenset()

    @staticmethod
    def of(*factors: Expr) -> Cost:
        return Cost(frozenset({_times(frozenset(), factors)}))

    def __add__(self, other: Cost) -> Cost:
        terms = self.terms | other.terms
        return Cost(frozenset(term for term in terms if not any(_divides(term, larger) for larger in terms)))

    def __str__(self) -> str:
        texts = (format_expr(_quotient(term)).replace(" floordiv ", " / ") for term in self.terms)
        return " + ".join(sorted(texts, key=lambda text: (len(text), text))) or "1"

    def value(self, counts: Mapping[Expr, Expr]) -> Expr:
        return sum((_quotient(term, counts) for term in sorted(self.terms, key=_spelling)), ZERO)


@dataclass(frozen=True)
class Sweep:
    """A loop over all of `inner` for each `outer`, where `operand` has few entries."""

    outer: Index
    inner: Index
    operand: Access


@dataclass(frozen=True)
class Complexity:
    cost: Cost
    sweep: Sweep | None = None
    counts: Mapping[Expr, Expr] = field(default_factory=dict)
    """How the executor knows each count of entries in the cost."""


def entries_of(tensor: TensorDecl, label: str) -> Var:
    """A copy goes by its original's name, and a part of a statement by its own."""
    is_part = spelled(tensor.name) == spelled(label) and ".old" not in tensor.name
    return Var(f"nnz({tensor.name if is_part else spelled(tensor.name)})")


def cost_of(statement: Assign) -> Cost:
    """For a pass that takes the statement away from sparsification."""
    plans = cheapest_plans(statement, Planner(CostModel(statement), deterministic=False), Names(statement))
    return sum((complexity(plan).cost for plan in plans), Cost())


def complexity(plan: Plan, dense_shapes: Collection[Collection[Expr]] = (), lanes: Index | None = None) -> Complexity:
    """The user has paid for a dense tensor of any of the `dense_shapes`, so filling another is no sweep.

    The iterations over `lanes` share the reductions that do not depend on it.
    """
    statement = plan.statement
    _, direct = plan.with_conversions(lambda name: name)
    counter = _Counter(direct.statement, dense_shapes, lanes)
    cost = counter.loops(loop_tree(direct.region, direct.uses, direct.outer, direct.order), {_Path(frozenset())})
    if not statement.target.is_sparse:
        cost += Cost.of(*statement.target.shape)
    operands, sweep = sparse_patterns(statement.value), counter.sweep
    if sweep:  # A converted copy has its subscripts in another order than the user wrote.
        alike = (each for each in operands if each.tensor.name == sweep.operand.tensor.name)
        sweep = replace(sweep, operand=next(alike, sweep.operand))
    counts: dict[Expr, Expr] = {entries_of(each.tensor, statement.label): each.tensor.value_count for each in operands}
    return Complexity(cost, sweep, counts)


def cost_in_loops(statement: Assign, loops: Iterable[PlannedLoop], rounds: Iterable[Expr | Access]) -> Cost:
    """Of a statement's loops within others. Each of those has so many `rounds`, or walks one list of an operand."""
    term: Term = frozenset()
    for each in rounds:
        if isinstance(each, Access):
            pairs = zip(each.tensor.shape, each.subscripts, strict=True)
            parents = [size for size, at in pairs if not isinstance(at, Index)]
            term = _times(term, (Var(f"nnz({spelled(each.tensor.name)})"),), parents)
        else:
            term = _times(term, (each,))
    return Cost(frozenset({term})) + _Counter(replace(statement, label=""), (), None).loops(loops, {_Path(term)})


@dataclass(frozen=True)
class _Path:
    """How often a body runs, by way of some operands. A `walked` one's entries all count at its first level."""

    term: Term
    walked: frozenset[Access] = frozenset()


@dataclass
class _Counter:
    statement: Assign
    dense_shapes: Collection[Collection[Expr]]
    lanes: Index | None
    sweep: Sweep | None = None

    def loops(self, loops: Iterable[PlannedLoop], paths: set[_Path]) -> Cost:
        cost = Cost()
        for loop in loops:
            inner = {onward for path in paths for onward in self._onward(loop, path)}
            is_shared = self.lanes in loop.bound and not any(self.lanes in free_indices(use) for use in loop.uses)
            sharing = (self.lanes.extent,) if self.lanes and is_shared else ()
            cost += Cost(frozenset(_times(path.term, (), sharing) for path in inner)) + self.loops(loop.body, inner)
        return cost

    def _onward(self, loop: PlannedLoop, path: _Path) -> Iterator[_Path]:
        walked: Iterable[Walked | None]
        match loop.traversal:
            case Intersection(driver, within=within):
                walked = (within if within and within.breadth <= Breadth.WINDOW else driver,)
            case Union(iterators):
                walked = [each for each in iterators if each in path.walked] or iterators
            case DenseLoop():
                walked = (None,)
        for each in walked:
            if isinstance(each, Access):
                if set(free_indices(each)).isdisjoint(loop.bound):  # The same list for every outer iteration.
                    self.sweep = self.sweep or self._sweep_in(loop, among_linked=True)
                yield path if each in path.walked else self._through(each, loop, path)
            elif isinstance(each, IndexSpan) and each.breadth is not Breadth.WEDGE:
                yield _Path(_times(path.term, _widths(each)), path.walked)
            else:
                self.sweep = self.sweep or self._sweep_in(loop)
                yield _Path(_times(path.term, (loop.index.extent,)), path.walked)

    def _through(self, access: Access, loop: PlannedLoop, path: _Path) -> _Path:
        sizes = zip(access.tensor.shape, access.subscripts, strict=True)
        parents = [size for size, subscript in sizes if is_known(subscript, loop.bound)]
        entries = entries_of(access.tensor, self.statement.label)
        return _Path(_times(path.term, (entries,), parents), path.walked | {access})

    def _sweep_in(self, loop: PlannedLoop, among_linked: bool = False) -> Sweep | None:
        """`among_linked` counts only the operands with this loop's index: an outer product has no gaps to spare."""
        inner = loop.index
        operands = [
            each for each in sparse_patterns(self.statement.value) if inner in free_indices(each) or not among_linked
        ]
        listed = {index for access in operands for index in free_indices(access) if _is_large(index.extent)}
        around = [index for index in loop.bound if index in listed]
        if inner not in listed or not around or any(self._is_paid_for(outer, inner) for outer in around):
            return None
        having = (access for access in operands if inner in free_indices(access))
        operand = max(having, key=lambda access: len(set(around) & set(free_indices(access))))
        return Sweep(next((index for index in around if index in free_indices(operand)), around[0]), inner, operand)

    def _is_paid_for(self, outer: Index, inner: Index) -> bool:
        """Whether the statement reads or writes that many elements anyway."""
        for access in accesses_of(self.statement):
            levels, subscripts = access.tensor.encoding.levels, access.subscripts
            if access == result_of(self.statement) and set(access.tensor.shape) not in self.dense_shapes:
                continue
            for depth, level in enumerate(levels):
                above = {
                    index for each in levels[: depth + 1] for index in free_indices(subscripts[each.axis.dimension])
                }
                own = free_indices(subscripts[level.axis.dimension])
                is_reached = inner in own or not access.tensor.is_sparse
                if isinstance(level.format, Dense) and is_reached and {outer, inner} <= above:
                    return True
        return False


def _widths(span: IndexSpan) -> list[Expr]:
    if span.breadth is Breadth.POINT:
        return []
    return [size for size in span.spread if size != span.stride] if span.spread else [_WIDTH]


def _is_large(size: Expr) -> bool:
    return not isinstance(size, Const) or size.value.real > _SMALL


def _times(term: Term, factors: Iterable[Expr], divisors: Iterable[Expr] = ()) -> Term:
    powers = Counter(dict(term))
    powers.update(_growing(factors))
    powers.subtract(_growing(divisors))
    return frozenset((size, power) for size, power in powers.items() if power)


def _growing(sizes: Iterable[Expr]) -> Iterator[Expr]:
    """A formula in one size grows as that size does."""
    for size in sizes:
        for factor in factors_of(size):
            names = set(find(factor, Var))
            if factor != ONE and (names or factor == size):
                yield names.pop() if len(names) == 1 else factor


def _divides(term: Term, larger: Term) -> bool:
    rest = Counter(dict(larger))
    rest.subtract(dict(term))
    return term != larger and min(rest.values()) >= 0


def _spelling(term: Term) -> str:
    return format_expr(_quotient(term))


def _quotient(term: Term, counts: Mapping[Expr, Expr] | None = None) -> Expr:
    """With `counts`, for the executor."""
    ordered = sorted(term, key=lambda each: (not format_expr(each[0]).startswith("nnz("), format_expr(each[0])))
    above, below = ([size for size, power in ordered for _ in range(sign * power)] for sign in (1, -1))
    if counts is not None:
        above, below = (
            [counts.get(size, ONE if size == _WIDTH else size) for size in above],
            [maximum(s, 1) for s in below],
        )
    return reduce(lambda left, right: left // right, below, product(above))
