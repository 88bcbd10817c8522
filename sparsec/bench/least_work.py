"""The least that a program must move and compute on given operands, whatever its schedule.

Bytes: each operand is read once and each result written once, in its declared encoding. Each round of a `repeat` reads
what it needs again, and writes what the next one needs; one of a `for` may need only a slab, and counts nothing. Flops:
each operation as it is written, once for each point of its own indices at which it is present. A sum costs one a term,
so an entry of a sparse product costs two.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sparsec.driver import deep_recursion
from sparsec.ir.control import AssignSlab, Break, ForLoop, IfElse, targets_in
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, Tree, children, find
from sparsec.ir.program import Program
from sparsec.ir.ranks import TopK, key_in, ranked_value
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Expr, Unary, UnaryOp, evaluate
from sparsec.ir.steps import Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Repeat, Stored, Where, free_indices
from sparsec.ir.types import Kind
from sparsec.reference.expressions import Evaluator
from sparsec.reference.points import NEVER, ORIGIN, Deferred, Lister, Needs, indices_of
from sparsec.reference.stored import assigned, assigned_slab, given
from sparsec.reference.tables import Table
from sparsec.reference.values import Values
from sparsec.runtime.storage.packing import pack
from sparsec.runtime.storage.size_binding import Sizes
from sparsec.tensor import Array, Tensor


@dataclass(frozen=True)
class Work:
    bytes: int
    statements: dict[str, int]
    """Each statement's flops by its label, over all the rounds that it runs."""

    @property
    def flops(self) -> int:
        return sum(self.statements.values())


def least_work(program: Program, inputs: Mapping[str, Tensor | Array], sizes: Mapping[str, int] | None = None) -> Work:
    """`program` is in index notation. `sizes` need hold only those that no input gives."""
    data = dict(program.constants) | {decl: inputs[decl.name] for decl in program.arguments}
    known = Sizes(dict(sizes or {}))
    for decl, value in data.items():
        known.bind(decl, value.shape)
    with deep_recursion(), np.errstate(all="ignore"):
        run = _Run({decl.name: given(decl, value) for decl, value in data.items()}, known.values)
        run.move(decl for decl in _inputs_of(program.steps) if decl in data)
        run.steps(program.steps, last=program.steps[-1] if program.steps else None)
        run.move(program.results)
    return Work(run.bytes, run.flops)


def _reads(tree: Tree) -> list[TensorDecl]:
    return list({access.tensor: None for access in find(tree, Access)})


def _inputs_of(steps: Steps) -> list[TensorDecl]:
    """What the statements read before they assign it. A `repeat` counts its own."""
    read: dict[TensorDecl, None] = {}
    written: set[TensorDecl] = set()
    for step in steps:
        if isinstance(step, Assign | AssignSlab | ForLoop | IfElse):
            read |= {decl: None for decl in _reads(step) if decl not in written}
        written.update(targets_in(step))
    return list(read)


class _Run:
    """Follows the reference evaluator, since temporaries' patterns and loops' rounds depend on values."""

    def __init__(self, state: dict[str, Table], sizes: Mapping[str, int]) -> None:
        self._state, self._sizes = state, sizes
        self.bytes = 0
        self._open_loops = 0
        """How many `for` loops are running. What a statement costs then depends on their counters."""
        self.flops: dict[str, int] = {}
        # Rounds of a loop mostly meet the same patterns, so each count is kept with those that it was made for.
        self._flops_by_step: dict[int, tuple[object, int]] = {}
        self._bytes_by_tensor: dict[TensorDecl, tuple[object, int]] = {}

    def steps(self, steps: Steps, last: Node | None = None) -> bool:
        """Whether they end in a `break`. Of the program's `last` step, only a sparse result's pattern matters."""
        for step in steps:
            if isinstance(step, Repeat):
                self._repeat(step)
            elif isinstance(step, ForLoop):
                self._for(step)
            elif isinstance(step, Break) or (isinstance(step, IfElse) and self.steps(self._side(step))):
                return True
            elif isinstance(step, Assign | AssignSlab):
                evaluator = self._evaluator()
                patterns = [self._state[decl.name].pattern for decl in _reads(step)]
                if self._flops_by_step.get(id(step), (None,))[0] != patterns or self._open_loops:
                    self._flops_by_step[id(step)] = patterns, _flops(step.value, (), evaluator)
                self.flops[step.label] = self.flops.get(step.label, 0) + self._flops_by_step[id(step)][1]
                if step is not last or step.target.is_sparse:
                    table = evaluator.table(step.value, step.indices)
                    self._state[step.target.name] = self._assigned(step, table)
        return False

    def _assigned(self, statement: Assign | AssignSlab, table: Table) -> Table:
        if isinstance(statement, Assign):
            return assigned(statement, table)
        fixed = {dimension: self._number(at) for dimension, at in statement.fixed.items()}
        return assigned_slab(statement, table, self._state[statement.target.name], fixed)

    def _number(self, value: Expr) -> int:
        return int(self._evaluator().scalar(value).value)

    def _side(self, branch: IfElse) -> Steps:
        return branch.if_true if self._number(branch.condition) else branch.if_false

    def _for(self, loop: ForLoop) -> None:
        self._open_loops += 1
        for turn in range(*map(self._number, (loop.start, loop.stop, loop.step))):
            self._state[loop.counter.name] = Table.dense((), Values(np.asarray(turn, np.int64)))
            if self.steps(loop.body):
                break
        self._open_loops -= 1

    def move(self, tensors: Iterable[TensorDecl]) -> None:
        self.bytes += sum(map(self._stored_bytes, tensors))

    def _evaluator(self) -> Evaluator:
        return Evaluator(self._state, self._sizes)

    def _repeat(self, loop: Repeat) -> None:
        inputs, targets = _inputs_of(loop.body), set(targets_in(loop))
        for _ in range(self._number(loop.count)):
            if not self._number(loop.condition or TRUE):
                break
            self.move(decl for decl in inputs if decl.name in self._state)
            is_left = self.steps(loop.body)
            self.move(decl for decl in inputs if decl in targets and decl.name in self._state)
            if is_left:
                break

    def _stored_bytes(self, decl: TensorDecl) -> int:
        if not decl.is_sparse:
            return math.prod(evaluate(extent, self._sizes) for extent in decl.shape) * decl.dtype.bytes
        table = self._state[decl.name]
        if self._bytes_by_tensor.get(decl, (None,))[0] is not table.pattern:
            entries = Tensor(table.pattern.columns, table.values.value.astype(decl.dtype.numpy), table.shape)
            self._bytes_by_tensor[decl] = (
                table.pattern,
                sum(array.nbytes for array in pack(decl, entries).arrays.values()),
            )
        return self._bytes_by_tensor[decl][1]


def _flops(expr: Node, around: Needs, evaluator: Evaluator) -> int:
    """`around` holds wherever the value is wanted."""
    if not isinstance(expr, Expr) or isinstance(expr, Access | Stored) or not find(expr, Access):
        return 0
    match expr:
        case Unary(UnaryOp.PLACE, Reduction(_, (index,), pair, condition)):
            expr = Reduction(Monoid.MAX, (index,), ranked_value(key_in(pair)), condition)
        case TopK(_, index, key, condition):  # All points compete, wherever the outcome is wanted.
            return _flops(Reduction(Monoid.MAX, (index,), ranked_value(key), condition), (), evaluator)
    indices = free_indices(expr)
    names = {index.name for index in indices}
    needs = tuple(need for need in around if set(indices_of([need])) <= names)
    if isinstance(expr, Reduction):
        indices += expr.indices
        skips_zeros = expr.monoid.ignores_zeros or expr.condition == TRUE
        visited = Where(expr.condition, expr.body) if skips_zeros else Where(expr.condition, TRUE)
        needs += evaluator.needs(visited)
    else:
        needs += evaluator.needs(expr)
    each = _flops_at_a_point(expr)
    own = each and each * _points(indices, needs, evaluator)
    inward = tuple(need for need in needs if not isinstance(need, Deferred))
    return own + sum(_flops(child, inward, evaluator) for child in children(expr))


def _flops_at_a_point(expr: Expr) -> int:
    kind = expr.type.element.kind
    if kind is Kind.BOOL or not isinstance(expr, Unary | Binary | Reduction):
        return 0
    operation = expr.monoid if isinstance(expr, Reduction) else expr.op
    if kind is Kind.COMPLEX:
        return 6 if operation in (BinaryOp.MUL, BinaryOp.DIV, Monoid.PROD) else 2
    return 1


def _points(indices: Sequence[Index], needs: Needs, evaluator: Evaluator) -> int:
    extents = {index.name: evaluator.number(index.extent) for index in indices}
    if NEVER[0] in needs or not all(extents.values()):
        return 0
    listed = indices_of(needs)
    count = sum(batch.count for batch in Lister(extents).extend(ORIGIN, needs, listed))
    return count * math.prod(extent for name, extent in extents.items() if name not in listed)
