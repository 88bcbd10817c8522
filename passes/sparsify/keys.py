"""Scatters whose places come from data. They can also run as gathers, through a table of each element's terms.

y[k] = sum(e: v[e] where k == c[e])   ->   prepare: G[k, e] = true where k == c[e]
                                           y[k] = sum(e: v[e] where G[k, e])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sparsec.ir.loop import Offset
from sparsec.ir.node import find
from sparsec.ir.scalar import (
    TRUE,
    Binary,
    BinaryOp,
    Expr,
    all_of,
    conjuncts_of,
    equal,
    product,
)
from sparsec.ir.steps import Prepare, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Where, free_indices
from sparsec.passes.analysis.layouts import result_of, storage_order, temporary
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.ordering import Plan


@dataclass(frozen=True)
class Keys:
    """`places` has the value of each of the result's indices that one of the `equations` gives."""

    statement: Assign
    reduction: Reduction
    equations: tuple[Expr, ...]
    places: dict[Index, Expr]

    @staticmethod
    def of(plan: Plan) -> Keys | None:
        statement, reduction = plan.statement, plan.scatters
        if not reduction or statement.target.is_sparse:
            return None
        equations, places = [], dict[Index, Expr]()
        for part in conjuncts_of(reduction.condition):
            match part:
                case Binary(BinaryOp.EQ, Index() as index, key) | Binary(BinaryOp.EQ, key, Index() as index):
                    if index in statement.indices and index not in free_indices(key) and find(key, Access):
                        equations.append(part)
                        places[index] = key
        return Keys(statement, reduction, tuple(equations), places) if places else None

    @property
    def keyed(self) -> tuple[Index, ...]:
        """The indices that the places depend on, in the order of the loops over the terms."""
        used = {index for key in self.places.values() for index in free_indices(key)}
        return tuple(index for index in (*self.statement.indices, *self.reduction.indices) if index in used)

    @property
    def points(self) -> Expr:
        return product(index.extent for index in self.keyed)

    @property
    def operands(self) -> list[TensorDecl]:
        return list({access.tensor: None for access in find(self.equations, Access)})

    @property
    def has_features(self) -> bool:
        """Whether each place stands for a row of elements."""
        return len(self.rows) < len(self.statement.indices)

    @property
    def rows(self) -> list[Index]:
        """The result's indices that a term settles, in the order of its storage."""
        return [at for at in storage_order(result_of(self.statement)) if at in (*self.places, *self.keyed)]

    @property
    def other_conditions(self) -> list[Expr]:
        return [part for part in conjuncts_of(self.reduction.condition) if part not in self.equations]

    @property
    def are_plain(self) -> bool:
        """Whether each place can be worked out by itself, at any point."""
        is_direct = not sparse_patterns(self.equations) and not find(self.equations, Reduction)
        return is_direct and self.places.keys().isdisjoint(self.keyed)

    @property
    def can_group(self) -> bool:
        """Whether the table would have no more entries than a dense operand has."""
        dense_ones = (each for each in find(self.reduction, Access) if not each.tensor.is_sparse)
        return self.are_plain and any(set(self.keyed) <= set(free_indices(each)) for each in dense_ones)

    def grouped(self, names: Names) -> Steps:
        statement = self.statement
        indices = tuple(dict.fromkeys([*self.rows, *self.keyed]))
        value = Where(all_of(equal(*pair) for pair in self.places.items()), TRUE)
        table = temporary(names.fresh("groups"), value, indices, statement, sparse=True)
        looking_up = replace(self.reduction, condition=all_of([table, *self.other_conditions]))
        return Prepare((Assign(table.tensor, indices, value, statement.label),)), replace(statement, value=looking_up)


def row_number(indices: Sequence[Index], point: Mapping[Index, Expr]) -> Expr:
    return Offset(tuple(point[index] for index in indices), tuple(index.extent for index in indices)).flattened()
