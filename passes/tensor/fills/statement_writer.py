"""Writing the statements that come before the one that is rewritten, and telling which of them could be afforded."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from sparsec.ir.encodings import dense
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import find
from sparsec.ir.scalar import Const, Expr, cast
from sparsec.ir.steps import Alias
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import NOWHERE, Support, has_fill, required, sparse_patterns, support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Where, ZeroFilled, free_indices, unfilled
from sparsec.ir.types import DType
from sparsec.passes.analysis.layouts import accesses_of, is_affordable, storage_order, temporary
from sparsec.passes.analysis.regions import region_of
from sparsec.passes.sparsify.spans import confined_indices
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.tensor.fills.relations import related_indices

_NARROW = 64
"""A sweep over a fixed extent up to this costs about what a row's entries do."""


@dataclass(frozen=True)
class StatementWriter:
    """`dense_extents` are those that the program's arguments and results spend memory on.

    If there are `rows`, a value that has too many elements matters only at that sparse tensor's entries.
    """

    steps: StepBuilder
    statement: Assign
    dense_extents: Collection[Expr]
    stores_target: bool = True
    rows: Access | None = None

    @cached_property
    def _costed(self) -> Assign:
        """The statement, without a result that is never stored."""
        if self.stores_target:
            return self.statement
        return replace(self.statement, target=replace(self.statement.target, shape=(), encoding=dense(0)), indices=())

    @cached_property
    def _sparse_indices(self) -> set[Index]:
        return related_indices(self.statement.value).union(*map(free_indices, sparse_patterns(self.statement)))

    def is_cheap(self, indices: Iterable[Index]) -> bool:
        """Whether a sweep over the indices costs no more than the statement's rows, or its dense tensors."""
        wide = {index for index in indices if index in self._sparse_indices and not index.has_at_most(_NARROW)}
        if len(wide) > 1:
            return self.is_swept(wide)
        return all(index.extent in self.dense_extents or is_affordable(index, self._costed) for index in wide)

    def has_only_features(self, indices: Iterable[Index]) -> bool:
        return all(index not in self._sparse_indices or index.has_at_most(_NARROW) for index in indices)

    def is_affordable(self, value: Expr) -> bool:
        """Whether it can be taken at every point at which it is present."""
        free = free_indices(value)
        return self.is_cheap(free) or self.has_only_features(swept_indices(free, region_of(value)))

    def is_swept(self, indices: set[Index]) -> bool:
        """Whether one dense tensor of the statement has all these indices."""
        dense_ones = (access for access in accesses_of(self._costed) if not access.tensor.is_sparse)
        return any(indices <= set(free_indices(access)) for access in dense_ones)

    def ordered(self, indices: Iterable[Index]) -> tuple[Index, ...]:
        """As the statement's result has them, or else with the features last."""
        chosen = set(indices)
        if chosen == set(self.statement.indices):
            return storage_order(Access(self.statement.target, self.statement.indices))
        walked = (index for access in sparse_patterns(self.statement) for index in storage_order(access))
        known = dict.fromkeys([*walked, *find(self.statement, Index)])
        made_up = sorted(chosen - known.keys(), key=lambda index: index.name)
        return *(index for index in known if index in chosen), *made_up

    def held(self, value: Expr, indices: tuple[Index, ...] | None = None) -> Access:
        """A new tensor with that value, which is dense unless it is needed only at the `rows`."""
        indices = self.ordered(free_indices(value)) if indices is None else indices
        is_sparse = self.rows is not None and not self.is_cheap(indices)
        return self.assign(temporary(self._name(), value, indices, self._costed, sparse=is_sparse), value)

    def within(self, index: Index, start: Expr, stop: Expr) -> Expr:
        """The condition that it lies in a short stretch. Loops follow that only if both ends stay tensors."""
        ends, rows = [], self.ordered(free_indices(start + stop))
        for end in (start, stop):
            held = self.held(end, rows)
            ends.append(replace(held, tensor=replace(held.tensor, name=self._name())))
            self.steps.add(Alias(ends[-1].tensor.values, held.tensor.values))
        return (index >= ends[0]) & (index < ends[1])

    def confined(self, condition: Expr) -> Expr:
        return condition if self.rows is None or self.is_cheap(free_indices(condition)) else self.rows & condition

    def listed(self, value: Expr, indices: tuple[Index, ...]) -> Access:
        """A new sparse tensor with that value, in the layout of an operand that has all its entries, if one does."""
        access = temporary(self._name(), value, indices, self._costed, sparse=True)
        for operand in required(support(value)):
            encoding, is_alike = operand.tensor.encoding, operand.is_whole and set(operand.subscripts) == set(indices)
            if is_alike and encoding.is_permutation and not encoding.is_padded:
                access = replace(access, tensor=replace(access.tensor, encoding=operand.encoding_over(indices)))
                break
        return self._write(access, value)

    def listed_in_order(self, value: Expr, indices: tuple[Index, ...]) -> Access:
        """A new sparse tensor whose values lie side by side, in the order of these indices."""
        return self._write(temporary(self._name(), value, indices, self._costed, sparse=True), value)

    def entries(self, value: Expr) -> tuple[Access, Expr]:
        """A new sparse tensor with an entry wherever the value is present, a false one too; and how to read it."""
        stored = cast(value, DType.I8) if value.type is DType.BOOL else value
        access = self.listed(stored, self.walked(value))
        return access, cast(access, value.type)

    def walked(self, value: Expr) -> tuple[Index, ...]:
        """Its indices, in the order in which its sparse operands lead to them."""
        walked = (index for access in sparse_patterns(value) for index in storage_order(access))
        return tuple(index for index in dict.fromkeys([*walked, *free_indices(value)]) if index in free_indices(value))

    def assign(self, target: Access, value: Expr) -> Access:
        """Give a value to a tensor that was `held`."""
        if self.rows and target.tensor.is_sparse:
            return self._write(target, Where(self.rows, ZeroFilled(value)))
        return self._write(target, unfilled(value))

    def _write(self, target: Access, value: Expr) -> Access:
        indices = tuple(index for index in target.subscripts if isinstance(index, Index))
        drops_zeros = not target.tensor.stores_values and has_fill(value, indices)
        self.steps.add(
            Assign(target.tensor, indices, value, self.statement.label, drops_zeros, span=self.statement.span)
        )
        return target

    def copy_of(self, tensor: TensorDecl) -> TensorDecl:
        """It shares the tensor's memory, and keeps its value when that is assigned again."""
        indices = tuple(Index(self.steps.names.fresh("i"), extent) for extent in tensor.shape)
        copy = replace(tensor, name=self.steps.names.fresh(tensor.name))
        return self._write(Access(copy, indices), Access(tensor, indices)).tensor

    def holds_anywhere(self, condition: Expr) -> Expr:
        """Whether it does for any value of its indices, for a branch to test."""
        if isinstance(condition, Const):
            return condition
        indices = self.ordered(free_indices(condition))
        answer = self.held(Reduction(Monoid.ANY, indices, self.confined(condition)) if indices else condition)
        return self.steps.read("found", answer.tensor.values, 0) > 0

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """Keep what is written only if no exception follows."""
        with self.steps.nested() as written:
            yield
        self.steps.add(*written)

    def _name(self) -> str:
        return self.steps.names.fresh(self.statement.target.name)


def swept_indices(indices: Iterable[Index], region: Support) -> set[Index]:
    """Those along which loops over the region would take every coordinate."""
    return set() if region == NOWHERE else set(indices) - confined_indices(region)
