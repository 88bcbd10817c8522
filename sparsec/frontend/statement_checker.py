"""Checks one assignment, or the head of one loop or `if`, and lowers it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sparsec.diagnostics import Span, error_at
from sparsec.frontend import limits
from sparsec.frontend.extents import extent_of
from sparsec.frontend.implicit_sums import unbound_indices, with_sums
from sparsec.frontend.lowering import Lowering, converted, fresh_index
from sparsec.frontend.promotion import Demand, Promotion, as_integers
from sparsec.frontend.scatters import Scatter, require_shape
from sparsec.frontend.slabs import fixed_dimensions
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import Assignment, Element, Fold, Literal, Name, Term, subterms
from sparsec.ir.monoids import Monoid
from sparsec.ir.naming import is_made_up
from sparsec.ir.node import Node, children
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Cast, Expr, all_of, cast, equal
from sparsec.ir.support import has_fill, reads_padding
from sparsec.ir.tensor import Access, Index, Reduction, Where
from sparsec.ir.types import DType, Kind


@dataclass(frozen=True)
class Lowered:
    """The value has the target's type, or the type that a new temporary is to take."""

    indices: tuple[Index, ...]
    value: Expr
    subscripts: tuple[Expr, ...]
    """The target's: the indices, and among them those that fix a slab."""
    scatters: bool

    @property
    def has_fill(self) -> bool:
        """Whether its zeros are no entries of a sparse target. A scatter's are."""
        return reads_padding(self.value) if self.scatters else has_fill(self.value, self.indices)


def lower_assignment(statement: Assignment, scope: Scope, inferred: DType | None) -> Lowered:
    """`inferred` is the type of a new temporary, if other assignments have a say in it."""
    target, terms = statement.target, statement.right_side
    require_shape(target, scope)
    if statement.op != "=":
        scope.read(target)
    declared = scope.declared(target) if target.name in scope.tensors or target.name in scope.broken else None
    dtype = declared.dtype if declared else inferred
    types = Promotion(scope, terms, dtype)
    left = [at for at in target.subscripts if isinstance(at, Name) and at.name not in scope.values]
    summed = _summed_indices(statement, scope.values)

    indices: list[Index] = []
    named: dict[str, Index] = {}
    for index in left:
        extent = extent_of(index, (target, *terms) if declared else terms, scope)
        indices.append(fresh_index(index.name, extent, tuple(other.name for other in indices)))
        named.setdefault(index.name, indices[-1])
    scatter = Scatter.of(statement, scope, named)
    named = scatter.named if scatter else named
    extents = {index.name: extent_of(index, terms, scope) for index in summed}

    term, condition = with_sums(statement.value, statement.condition, summed)
    if dtype and dtype.kind is Kind.INTEGER:
        term = as_integers(term, scope)
    computing = _computing_type(term, statement, dtype, types)
    # A new temporary counts as a declared one would, so that declaring or returning it changes no condition.
    types = Promotion(scope, terms, dtype or computing)
    lowering = Lowering(scope, types, extents, named, tuple(dict.fromkeys([*named, *(at.name for at in indices)])))
    fixed = {
        dimension: lowering.subscript(target.subscripts[dimension], scope.declared(target), dimension)
        for dimension in fixed_dimensions(target, scope.values)
    }
    holds = lowering.truth(condition) if condition else TRUE
    lowering = lowering.under(holds)
    value = lowering.value(term, computing)
    if dtype and statement.op == "=" and not scatter:
        value = _with_identity_of(dtype, value)
    guards = [equal(named[at.name], index) for at, index in zip(left, indices, strict=True) if is_made_up(index.name)]
    guards += [holds] if condition else []
    if scatter:
        indices, value = scatter.lowered(lowering, indices, guards, value)
    elif guards:
        value = Where(all_of(guards), value, span=statement.span)
    subscripts: list[Expr] = [*indices]
    for dimension, subscript in fixed.items():
        subscripts.insert(dimension, subscript)
    if declared and statement.op != "=":
        op = BinaryOp.OR if value.type is DType.BOOL else BinaryOp(statement.op[0])
        old = Access(declared, tuple(subscripts), span=target.span)
        value = Binary(op, cast(old, value.type), value, span=statement.span)
    value = _shallow(_stored(value, dtype) if dtype else value, statement.span)
    return Lowered(tuple(indices), value, tuple(subscripts), bool(scatter))


def with_written_sums(statement: Assignment, sizes: Collection[str]) -> tuple[Term, Term | None]:
    """The value, and what is left of the condition outside its sums."""
    return with_sums(statement.value, statement.condition, _summed_indices(statement, sizes))


def _summed_indices(statement: Assignment, sizes: Collection[str]) -> list[Name]:
    left = unbound_indices([statement.target], sizes)
    summed = unbound_indices(statement.right_side, {*sizes, *(index.name for index in left)})
    _check_limits(statement.right_side, [*left, *summed], statement.span)
    return summed


def _check_limits(terms: Sequence[Term], indices: list[Name], span: Span) -> None:
    parts = list(subterms(terms))
    bound = [index for part in parts if isinstance(part, Fold) for index in part.indices]
    limits.TERMS.enforce(len(parts), span)
    limits.OPERANDS.enforce(sum(isinstance(part, Element) for part in parts), span)
    limits.INDICES.enforce(len({index.name for index in indices + bound}), span)


def _computing_type(term: Term, statement: Assignment, dtype: DType | None, types: Promotion) -> DType:
    demand, target = types.demand(term), statement.target
    if not dtype:
        return types.computing_type(demand)
    if dtype is DType.BOOL and (statement.op == "=" or (statement.op == "+=" and demand.kind is Kind.BOOL)):
        return dtype
    if demand.kind > dtype.kind > Kind.BOOL:
        what = f"{'a real' if demand.kind is Kind.REAL else 'a complex'} value"
        hint = f"write {dtype}(...) around it, or declare {target.name} as {types.computing_type(demand)}"
        raise error_at(statement.value.span, f"{what} cannot be stored in {target.name}, which is {dtype}", hint)
    return types.computing_type(demand | Demand.of(dtype) | Demand(Kind.INTEGER))


def _with_identity_of(dtype: DType, value: Expr) -> Expr:
    """The least of no `i8`s is 127, where the identity of the `i32` that it computes in would wrap to -1."""
    match value:
        case Reduction(Monoid.MIN | Monoid.MAX, _, Cast(operand)) if operand.type is dtype is DType.I8:
            return converted(value, dtype)
    return value


def _stored(value: Expr, dtype: DType) -> Expr:
    if isinstance(value, Cast) and value.operand.type is dtype:
        return value.operand  # Widening and narrowing again changes nothing.
    return cast(value, dtype)


def lower_count(count: Term, scope: Scope, keyword: str = "repeat") -> Expr:
    """Or an argument of `range`."""
    lowering = _without_indices(count, scope, DType.I64, keyword)
    count = as_integers(count, scope)
    if lowering.types.demand(count).kind is not Kind.INTEGER:
        raise error_at(count.span, f"{keyword} takes an integer, a size or an integer scalar")
    if keyword == "repeat" and isinstance(count, Literal) and count.value.real < 0:
        raise error_at(count.span, "repeat cannot run a negative number of rounds")
    return _shallow(lowering.value(count, DType.I64), count.span)


def lower_condition(condition: Term, scope: Scope, keyword: str = "repeat") -> Expr:
    return _shallow(_without_indices(condition, scope, None, keyword).truth(condition), condition.span)


def _without_indices(term: Term, scope: Scope, target: DType | None, keyword: str) -> Lowering:
    for index in unbound_indices([term], scope.values):
        scope.check_index(index)
        hint = f"reduce over it, as in any({index.name}: ...) or sum({index.name}: ...)"
        raise error_at(index.span, f"{keyword} needs one value, but this has one for each {index.name}", hint)
    _check_limits([term], [], term.span)
    return Lowering(scope, Promotion(scope, [term], target), {}, {}, ())


def _shallow(value: Expr, span: Span) -> Expr:
    limits.DEPTH.enforce(_depth(value), span)
    return value


def _depth(node: Node) -> int:
    depth, layer = 0, [node]
    while layer:
        depth, layer = depth + 1, [child for parent in layer for child in children(parent)]
    return depth
