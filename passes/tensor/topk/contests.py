"""Each `topk` as a tensor of the points that compete, a cutoff for each of its rows, and a comparison."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from sparsec.ir.control import CONTROL_LABEL
from sparsec.ir.encodings import dense, in_order
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, Tree, find, map_children, substitute
from sparsec.ir.presence import is_always_present
from sparsec.ir.program import Program
from sparsec.ir.ranks import TopK, key_of, ranked_value
from sparsec.ir.scalar import ONE, TRUE, ZERO, Expr, all_of, conjuncts_of, maximum, minimum
from sparsec.ir.steps import Alias, Define, Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.support import condition_support, reads_padding, required, sparse_patterns
from sparsec.ir.tensor import (
    Access,
    Assign,
    Index,
    Reduction,
    Repeat,
    Stored,
    Where,
    ZeroFilled,
    free_indices,
    unfilled,
)
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.layouts import dense_extents, storage_order
from sparsec.passes.analysis.presence import absence_matters, presence_of
from sparsec.passes.analysis.regions import region_of, visited_region, where_true
from sparsec.passes.base import Remarks
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.in_place import share_pattern
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.tensor.fills.entries_and_gaps import Split
from sparsec.passes.tensor.fills.gapped import Window
from sparsec.passes.tensor.fills.statement_writer import StatementWriter, swept_indices
from sparsec.passes.tensor.topk.by_counting import find_by_counting
from sparsec.passes.tensor.topk.by_selection import find_by_selection, list_winners
from sparsec.passes.tensor.topk.cutoffs import Cutoffs, passes


def without_topk(program: Program, remarks: Remarks) -> Steps:
    names, spent = Names(program), dense_extents(program.declared)

    def lowered(statement: Assign) -> tuple[Steps, Assign]:
        steps = StepBuilder(names, statement.label)
        while found := find(statement, TopK):
            contest = _Contest(StatementWriter(steps, statement, spent), found[-1])
            statement = substitute(statement, {contest.topk: contest.test()})
            remarks.applied(statement.label, f"finds a cutoff along {contest.topk.index.name}")
        if statement.target.dtype is DType.BOOL:
            statement = replace(statement, value=unfilled(statement.value))
        return steps.steps, statement

    def apart(value: Expr, label: str) -> tuple[Steps, Expr]:
        """For a value that no tensor is given."""
        nothing = TensorDecl(label, value.type.element, (), dense(0))
        before, statement = lowered(Assign(nothing, (), value, label))
        return before, statement.value

    def visit(node: Node) -> Tree:
        if not isinstance(node, Step) or not find(node, TopK):
            return node
        if isinstance(node, Assign):
            before, statement = lowered(node)
            return *before, statement
        if isinstance(node, RangeCheck):
            (first, subscript), (second, guard) = apart(node.subscript, node.label), apart(node.guard, node.label)
            return *first, *second, replace(node, subscript=subscript, guard=guard)
        if not isinstance(node, Repeat):
            return map_children(node, visit)
        counting, count = apart(node.count, CONTROL_LABEL)
        test, condition = tuple[Step, ...](), node.condition
        if condition and find(condition, TopK):
            holds = TensorDecl(names.fresh(CONTROL_LABEL), DType.BOOL, (), dense(0))
            test, condition = (Assign(holds, (), condition, CONTROL_LABEL),), Access(holds, ())
        body = map_children((*node.body, *test), visit)
        return *counting, *map_children(test, visit), replace(node, count=count, condition=condition, body=body)

    return map_children(program.steps, visit)


@dataclass(frozen=True)
class _Contest:
    writer: StatementWriter
    topk: TopK

    @cached_property
    def _value(self) -> Expr:
        return ranked_value(self.topk.key)

    @cached_property
    def _rows(self) -> tuple[Index, ...]:
        walked = (index for access in sparse_patterns(self.topk) for index in storage_order(access))
        used = [index for index in free_indices(self.topk) if index != self.topk.index]
        return tuple(index for index in dict.fromkeys([*walked, *used]) if index in used)

    @cached_property
    def _count(self) -> Expr:
        return maximum(minimum(self.topk.count, self.topk.index.extent), 0)

    def test(self) -> Expr:
        """Write the steps that find the cutoffs, and return what then stands for the `topk`."""
        topk, statement, early = self.topk, self.writer.statement, self._early_enough()
        rivals = self._rivals(topk.condition & early)
        test = self._winners(rivals) if self._is_worth_a_list(rivals) else self._compared(rivals, early != TRUE)
        if is_always_present(topk):
            return test if is_always_present(test) else ZeroFilled(test)
        return Where(presence_of(topk), ZeroFilled(test)) if absence_matters(topk, statement) else test

    def _compared(self, rivals: Access, has_gaps: bool) -> Expr:
        competes = Stored(rivals) if rivals.tensor.is_sparse else TRUE
        key, condition = self.topk.key, self.topk.condition
        if find((key, condition), Reduction):  # Computed again, a sum might have other bits.
            key, condition = key_of(rivals), competes
        elif has_gaps and self._is_swept:
            condition = competes
        return condition & ZeroFilled(passes(key, self.topk.index, *self._cutoffs(rivals)))

    def _is_worth_a_list(self, rivals: Access) -> bool:
        """Whether the statement would sweep dense rows again, only to skip all but their winners."""
        value = self.writer.statement.value
        if self.writer.steps.target.subgroup > 1 or rivals.tensor.is_sparse or free_indices(self._count):
            return False
        conditions = [value, *(each.condition for each in find(value, Expr) if isinstance(each, Where | Reduction))]
        return self._is_swept and any(self.topk in conjuncts_of(each) for each in conditions)

    def _winners(self, rivals: Access) -> Access:
        steps, shape, depth = self.writer.steps, rivals.tensor.shape, len(self._rows)
        encoding = in_order(range(depth + 1), depth).with_width(64)
        winners = TensorDecl(steps.names.fresh("winners"), DType.BOOL, shape, encoding)
        list_winners(steps, self._as_matrix(rivals.tensor), self.writer.held(self._count).tensor, winners)
        return Access(winners, rivals.subscripts)

    def _as_matrix(self, tensor: TensorDecl) -> TensorDecl:
        """The same storage, with a row for each position of the level before the last."""
        steps, depth = self.writer.steps, len(self._rows)
        rows = steps.define("rows", tensor.count(depth - 1)) if depth > 1 else tensor.count(depth - 1)
        encoding = replace(tensor.encoding, levels=in_order((0, 1), 1 if tensor.is_sparse else 2).levels)
        matrix = TensorDecl(steps.names.fresh("rivals"), tensor.dtype, (rows, tensor.shape[-1]), encoding)
        steps.add(Alias(matrix.values, tensor.values))
        if tensor.is_sparse:
            steps.add(Alias(matrix.positions(1), tensor.positions(depth)))
            steps.add(Alias(matrix.coordinates(1), tensor.coordinates(depth)))
            steps.add(Define(matrix.stored_count(1), tensor.stored_count(depth)))
        return matrix

    @property
    def _is_swept(self) -> bool:
        """Whether the statement would take every coordinate of the index."""
        value, index = self.writer.statement.value, self.topk.index
        regions = [visited_region(each) for each in find(value, Reduction) if index in each.indices]
        return any(swept_indices((index,), region) for region in regions or [region_of(value)])

    def _early_enough(self) -> Expr:
        """Where a sparse value's gaps tie, only the first few can win. This holds at those, and at the entries.

        It holds at one gap more, which loses, so that the cutoff shuts out all the later ones.
        """
        index, conditions = self.topk.index, conjuncts_of(self.topk.condition)
        split = Split.of((self._value,), lambda along: index in along)
        if not split or not swept_indices((index,), where_true(self.topk.condition)):
            return TRUE
        if index in free_indices(split.value(self._value)):
            return TRUE
        windows = [window for each in conditions if (window := Window.of(each, index))]
        start = next((window.start for window in windows if window.start != ZERO), ZERO)
        others = all_of(each for each in conditions if each not in [window.condition for window in windows])
        passed: Expr = Reduction(Monoid.SUM, (index,), ONE, split.mask)
        if others != TRUE:
            passed += index.extent - Reduction(Monoid.SUM, (index,), ONE, others)
        return split.mask | self.writer.within(index, start, start + passed + self._count + 1)

    def _rivals(self, condition: Expr) -> Access:
        """A tensor of the values that compete, with the index last."""
        value, indices = self._value, (*self._rows, self.topk.index)
        if condition == TRUE:
            return self.writer.held(value, indices)
        is_listed = value in required(condition_support(condition)) and not reads_padding(value)
        return self.writer.listed_in_order(Where(condition, value if is_listed else ZeroFilled(value)), indices)

    def _cutoffs(self, rivals: Access) -> tuple[Access, Access]:
        """They have all the levels of `rivals` but the last."""
        steps, tensor, matrix = self.writer.steps, rivals.tensor, self._as_matrix(rivals.tensor)
        levels = replace(tensor.encoding, levels=tensor.encoding.levels[:-1])

        def by_rows(hint: str, dtype: DType) -> tuple[Access, TensorDecl]:
            """A tensor with those levels, and a vector for its values."""
            shaped = TensorDecl(steps.names.fresh(hint), dtype, tensor.shape[:-1], levels)
            return Access(shaped, self._rows), TensorDecl(steps.names.fresh(hint), dtype, matrix.shape[:1], dense(1))

        if free_indices(self._count):
            (shaped, counts), (listed, _) = by_rows("counts", INDEX), by_rows("rows", DType.BOOL)
            share_pattern(steps, listed.tensor, tensor)
            value = self._count if levels.is_dense else Where(listed, ZeroFilled(self._count))
            steps.add(Assign(shaped.tensor, self._rows, value, steps.label), Alias(counts.values, shaped.tensor.values))
        else:
            counts = self.writer.held(self._count).tensor
        (bar, bars), (last, lasts) = by_rows("bar", self.topk.key.type.element), by_rows("last", INDEX)
        find_cutoffs = find_by_counting if steps.target.subgroup > 1 else find_by_selection
        find_cutoffs(steps, Cutoffs(matrix, counts, bars, lasts))
        for shaped, vector in (bar, bars), (last, lasts):
            share_pattern(steps, shaped.tensor, tensor)
            steps.add(Alias(shaped.tensor.values, vector.values))
        return bar, last
