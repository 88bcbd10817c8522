"""Statements, rewritten to read converted copies of their operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from sparsec.ir.encodings import Compressed, Dense, Encoding, Singleton
from sparsec.ir.node import find, substitute
from sparsec.ir.program import Program
from sparsec.ir.scalar import FALSE, TRUE, Const, Expr, Var, cast, equal
from sparsec.ir.steps import Prepare, Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import counts_zeros, required, sparse_patterns, visited_support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Repeat
from sparsec.ir.types import DType
from sparsec.passes.base import Remarks
from sparsec.passes.builder import Names
from sparsec.passes.repack.choices import Choice, choose
from sparsec.passes.sparsify.emitter import entry_tests
from sparsec.passes.sparsify.fused import Fused
from sparsec.passes.sparsify.layouts import dense_extents, storage_order, temporary
from sparsec.passes.sparsify.restacking import Rows
from sparsec.passes.step_builder import StepBuilder, first_that_holds
from sparsec.passes.tensor.liveness import writes

_ROUNDS_THAT_PAY = 32
"""A conversion costs about as much as this many products gain."""


class _Declined(Exception):
    pass


@dataclass
class Repacking:
    """Copies are prepared ahead of the step that reads them, and once for all steps that read the same."""

    program: Program
    remarks: Remarks
    applies_to: Callable[[str], bool]
    encoding_for: Callable[[int], Encoding | None] | None
    """What the user asks for, by rank."""
    may_bind: bool
    _copies: dict[object, TensorDecl] = field(default_factory=dict)
    _choices: dict[object, tuple[Var, list[Choice]]] = field(default_factory=dict)
    _ahead: list[Step] = field(default_factory=list)

    @cached_property
    def _names(self) -> Names:
        return Names(self.program)

    @cached_property
    def _unchanging(self) -> set[TensorDecl]:
        written = frozenset().union(*map(writes, find(self.program, Assign)))
        return {tensor for tensor in (*self.program.arguments, *self.program.constants) if tensor.name not in written}

    def steps(self) -> Steps:
        # Ahead of all statements, the conversions leave alone what sparsification knows of patterns between them.
        steps = self._block(self.program.steps, FALSE)
        if not find(self.program, Assign):
            self.remarks.declined(None, "no statement in index notation is left")
        return (*self._ahead, *steps)

    def _block(self, steps: Steps, is_repeated: Expr) -> Steps:
        return tuple(new for step in steps for new in self._step(step, is_repeated))

    def _step(self, step: Step, is_repeated: Expr) -> Steps:
        match step:
            case Repeat(count, _, body):
                is_short = isinstance(count, Const) and count.value.real < _ROUNDS_THAT_PAY
                return (replace(step, body=self._block(body, is_repeated if is_short else TRUE)),)
            case (Assign() as statement) | Fused((Assign() as statement,)) if self.applies_to(statement.label):
                try:
                    if self.encoding_for:
                        return (self._as_asked(step, statement, self.encoding_for),)
                    return self._as_favoured(step, statement, is_repeated)
                except _Declined as reason:
                    self.remarks.declined(statement.label, str(reason))
            case Fused(_, label) if self.applies_to(label):
                self.remarks.declined(label, "it has no sparse operand")
        return (step,)

    def _operands(self, statement: Assign) -> list[Access]:
        if not (sparse := sparse_patterns(statement)):
            raise _Declined("it has no sparse operand")
        if not (operands := [access for access in sparse if access.tensor in self._unchanging]):
            raise _Declined(f"the kernel itself computes {sparse[0].tensor.name}")
        return operands

    def _as_asked(self, step: Step, statement: Assign, encoding_for: Callable[[int], Encoding | None]) -> Step:
        replacements = {}
        for access in self._operands(statement):
            tensor, encoding = access.tensor, encoding_for(access.tensor.rank)
            if encoding and encoding.levels != tensor.encoding.levels:
                width = max(32, tensor.encoding.position_width, tensor.encoding.coordinate_width)
                wide = replace(encoding, position_width=width, coordinate_width=width)
                copy = self._copy(tensor, tuple(range(tensor.rank)), wide, TRUE, statement.label)
                replacements[access] = replace(access, tensor=copy)
        if not replacements:
            raise _Declined("its sparse operands have that encoding already, or another rank")
        names = dict.fromkeys(access.tensor.name for access in replacements)
        self.remarks.applied(statement.label, f"{', '.join(names)}: converted as asked")
        return substitute(step, replacements)

    def _as_favoured(self, step: Step, statement: Assign, is_repeated: Expr) -> Steps:
        given, order = self._walked_operand(statement)
        tensor, label = given.tensor, statement.label
        is_constant = tensor in self.program.constants
        is_reused = TRUE if is_constant else is_repeated | (tensor.is_bound > 0 if self.may_bind else FALSE)
        is_product = _is_product_with_vector(statement, given, order)
        is_in_order = order[0] == storage_order(given)[0]
        if is_in_order and not is_product:
            raise _Declined(f"reading the dense operands costs more than reading {tensor.name}, whose order suits")
        if is_reused == FALSE:
            raise _Declined(f"{tensor.name} is read once, and this program is not compiled for binding it")
        source, notes = given, []
        if not is_in_order or not Rows.of(given):
            encoding = temporary("", given, order, statement, sparse=True).tensor.encoding
            dimensions = tuple(map(given.subscripts.index, order))
            source = Access(self._copy(tensor, dimensions, encoding, is_reused, label), order)
            notes.append(f"rows along {order[0].name}")
        variants: list[tuple[Expr, Step]] = []
        if is_product and (rows := Rows.of(source)):
            may_fill = _skipping_zeros(statement, given) is not None and rows.columns in self._dense_extents
            chosen, choices = self._choose(rows, is_reused, may_fill, label)
            dimensions = tuple(map(source.subscripts.index, order))
            for number, choice in enumerate(choices, 1):
                copy = self._copy(source.tensor, dimensions, choice.encoding, equal(chosen, number), label)
                reader = _skipping_zeros(step, given) if choice.encoding.is_padded else step
                variants.append((equal(chosen, number), substitute(reader or step, {given: Access(copy, order)})))
                notes.append(choice.description)
        if source != given:
            variants.append((is_reused, substitute(step, {given: source})))
        when = "which is reused" if is_reused == TRUE else "if it is bound"
        self.remarks.applied(label, f"{tensor.name}, {when}: {'; '.join(notes)}")
        return first_that_holds([(holds, partial(tuple, [each])) for holds, each in (*variants, (TRUE, step))])

    def _walked_operand(self, statement: Assign) -> tuple[Access, tuple[Index, ...]]:
        """The statement's one sparse operand, and the order of its indices in which nothing is scattered."""
        given, *others = self._operands(statement)
        name, encoding = given.tensor.name, given.tensor.encoding
        if others or len(sparse_patterns(statement)) > 1:
            raise _Declined("it has several sparse operands, which are merged as they are stored")
        if statement.target.is_sparse:
            raise _Declined("its result is sparse, and is built in the order of its operand")
        is_plain = all(isinstance(level.format, Dense | Compressed | Singleton) for level in encoding.levels)
        if not is_plain or encoding.is_padded or not encoding.is_permutation:
            raise _Declined(f"{name} is declared in a format of its own")
        walk = storage_order(given)
        kept = [index for index in walk if index in statement.indices]
        if sorted(map(str, walk)) != sorted(map(str, given.subscripts)) or not kept or len(kept) == len(walk):
            raise _Declined(f"{name} is not reduced along some of its dimensions and kept along others")
        return given, (*kept, *(index for index in walk if index not in kept))

    @cached_property
    def _dense_extents(self) -> set[Expr]:
        return dense_extents((*self.program.arguments, *self.program.constants, *self.program.results))

    def _copy(
        self, tensor: TensorDecl, dimensions: tuple[int, ...], encoding: Encoding, condition: Expr, label: str
    ) -> TensorDecl:
        """A tensor with these dimensions of another, which exists if the condition holds."""
        key = tensor, dimensions, encoding, condition
        if key not in self._copies:
            point = tuple(Index(self._names.fresh("d"), extent) for extent in tensor.shape)
            indices = tuple(point[dimension] for dimension in dimensions)
            shape = tuple(index.extent for index in indices)
            copy = self._copies[key] = TensorDecl(self._names.fresh(tensor.name), tensor.dtype, shape, encoding)
            steps = StepBuilder(self._names, label)
            with steps.when(condition):
                steps.add(Prepare((Assign(copy, indices, Access(tensor, point), label),)))
            self._ahead += steps.steps
        return self._copies[key]

    def _choose(self, rows: Rows, is_reused: Expr, may_fill: bool, label: str) -> tuple[Var, list[Choice]]:
        key = rows.access.tensor, is_reused, may_fill
        if key not in self._choices:
            steps = StepBuilder(self._names, label)
            chosen = steps.define(f"{rows.access.tensor.name}.encoding", 0)
            with steps.when(is_reused), steps.prepare():
                self._choices[key] = chosen, choose(steps, rows, self.program.target, chosen, may_fill)
            self._ahead += steps.steps
        return self._choices[key]


def _is_product_with_vector(statement: Assign, operand: Access, order: tuple[Index, ...]) -> bool:
    """Whether all the work is to reduce the matrix's rows, so that reading it is most of the cost."""
    readers = [each for each in find(statement, Reduction) if order[-1] in each.indices]
    is_alone = len(order) == 2 and set(find(statement, Index)) == set(order)
    return is_alone and all(operand in required(visited_support(each)) for each in readers)


def _skipping_zeros(step: Step, operand: Access) -> Step | None:
    """The step, with the operand's zeros left out of its reductions as if they were not stored; if that is the same."""
    readers = [each for each in find(step, Reduction) if operand in find(each, Access)]
    if any(counts_zeros(each) or len(find(each, Reduction)) > 1 for each in readers):
        return None
    unguarded = [each for each in readers if operand not in entry_tests(each.condition)]
    is_entry = cast(operand, DType.BOOL)
    return substitute(step, {each: replace(each, condition=each.condition & is_entry) for each in unguarded})
