"""Subscripts on the left that are computed from indices.

Y[c[e], d] = X[e, d] where w[e]   ->   Y[Y.0, d] = sum(e: X[e, d] where w[e] and Y.0 == c[e])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparsec.diagnostics import error_at
from sparsec.frontend.extents import extent_of
from sparsec.frontend.implicit_sums import unbound_indices
from sparsec.frontend.lowering import Lowering
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import Assignment, Element, Name, Term
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import Binary, BinaryOp, Expr, all_of
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import Clamp, Destination, Placement, unclamped
from sparsec.ir.tensor import Index, Reduction, Where
from sparsec.ir.types import DType


def scatters(subscript: Term, target: Element, scope: Scope) -> bool:
    holder = Element(target.span, target.name, (subscript,))
    return not isinstance(subscript, Name) and bool(unbound_indices([holder], scope.values))


@dataclass(frozen=True)
class Scatter:
    statement: Assignment
    target: TensorDecl
    named: dict[str, Index]
    """All indices on the left, in reading order."""
    summed: tuple[Index, ...]

    @staticmethod
    def of(statement: Assignment, scope: Scope, bare: Mapping[str, Index]) -> Scatter | None:
        """`bare` are the indices that are subscripts by themselves."""
        target = statement.target
        if not any(scatters(at, target, scope) for at in target.subscripts):
            return None
        named = {
            at.name: bare.get(at.name) or Index(at.name, extent_of(at, (target, *statement.right_side), scope))
            for at in unbound_indices([target], scope.values)
        }
        summed = tuple(index for name, index in named.items() if name not in bare)
        return Scatter(statement, scope.declared(target), named, summed)

    def lowered(
        self, lowering: Lowering, bare: Sequence[Index], guards: Sequence[Expr], value: Expr
    ) -> tuple[list[Index], Expr]:
        """An index for each subscript that holds any, and the value at those."""
        target, span, remaining = self.statement.target, self.statement.span, iter(bare)
        indices, equations = list[Index](), []
        for dimension, term in enumerate(target.subscripts):
            if scatters(term, target, lowering.scope):
                indices.append(Destination(f"{target.name}.{dimension}", self.target.shape[dimension]))
                equations.append(self._equation(indices[-1], lowering.subscript(term, self.target, dimension)))
            elif isinstance(term, Name) and term.name in self.named:
                indices.append(next(remaining))
        condition = all_of([*guards, *equations])
        if not self.summed:
            return indices, Where(condition, value, span=span)
        monoid = Monoid.ANY if value.type is DType.BOOL else Monoid.SUM
        return indices, Reduction(monoid, self.summed, value, condition, needs_a_term=self.target.is_sparse, span=span)

    def _equation(self, index: Index, place: Expr) -> Expr:
        if isinstance(place, Clamp) or self.target.is_sparse:
            return Binary(BinaryOp.EQ, index, unclamped(place))
        return Placement(BinaryOp.EQ, index, place)


def require_shape(target: Element, scope: Scope) -> None:
    for at in target.subscripts:
        if target.name not in {*scope.tensors, *scope.broken} and scatters(at, target, scope):
            hint = f"declare it first, as in let {target.name}: f64[{', '.join('NMKL'[: len(target.subscripts)])}]"
            raise error_at(at.span, f"a scatter does not tell the shape of {target.name}", hint)
