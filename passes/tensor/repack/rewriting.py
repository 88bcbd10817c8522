"""Statements, rewritten to read converted copies of their operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from sparsec.ir.control import targets_in
from sparsec.ir.encodings import Encoding
from sparsec.ir.formats import Dense, Segmented, Singleton
from sparsec.ir.node import find, substitute, walk
from sparsec.ir.program import Program
from sparsec.ir.scalar import (
    COSTLY_OPS,
    FALSE,
    TRUE,
    Binary,
    BinaryOp,
    Const,
    Expr,
    Unary,
    UnaryOp,
    cast,
    conjuncts_of,
    equal,
)
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import counts_zeros, required, sparse_patterns, visited_support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Repeat, Stored, Where, free_indices
from sparsec.ir.types import DType
from sparsec.passes.analysis.layouts import dense_extents, result_of, storage_order, temporary
from sparsec.passes.analysis.masks import entry_tests
from sparsec.passes.analysis.regions import constraints_in, visited_region
from sparsec.passes.base import Declined, Remarks
from sparsec.passes.builder import Names
from sparsec.passes.sparsify.direct_conversion import Rows
from sparsec.passes.sparsify.fused import Fused
from sparsec.passes.step_builder import first_that_holds
from sparsec.passes.tensor.repack.choices import Padding, for_gathering_rows, for_reducing_rows
from sparsec.passes.tensor.repack.copies import Copies

_ROUNDS_THAT_PAY = 32
"""A shorter repeat is taken not to earn its conversion back."""
_FEWEST_ENTRIES = 10_000
"""A smaller constant is taken not to be worth the time to compile its variants."""
_COSTLY = *COSTLY_OPS, UnaryOp.SQRT, BinaryOp.DIV
"""Merged rows would work these out for their padding too."""


@dataclass
class Repacking:
    program: Program
    remarks: Remarks
    applies_to: Callable[[str], bool]
    encoding_for: Callable[[int], Encoding | None] | None
    """What the user asks for, by rank."""
    may_bind: bool
    long_rows: int | None

    @cached_property
    def _copies(self) -> Copies:
        return Copies(Names(self.program))

    @cached_property
    def _unchanging(self) -> set[TensorDecl]:
        written = {target.name for target in targets_in(self.program)}
        return {tensor for tensor in (*self.program.arguments, *self.program.constants) if tensor.name not in written}

    def steps(self) -> Steps:
        if not find(self.program, Assign):
            self.remarks.declined(None, "no statement in index notation is left")
        steps = self._block(self.program.steps, FALSE)
        return steps if steps == self.program.steps else (*self._copies.steps, *steps)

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
                except Declined as reason:
                    self.remarks.declined(statement.label, str(reason))
            case Fused(_, label) if self.applies_to(label):
                self.remarks.declined(label, "it has no sparse operand")
        return (step,)

    def _operands(self, statement: Assign) -> list[Access]:
        if not (sparse := sparse_patterns(statement)):
            raise Declined("it has no sparse operand")
        if not (operands := [access for access in sparse if access.tensor in self._unchanging]):
            raise Declined(f"the kernel itself computes {sparse[0].tensor.name}")
        return operands

    def _as_asked(self, step: Step, statement: Assign, encoding_for: Callable[[int], Encoding | None]) -> Step:
        replacements, tested = {}, {each.access.tensor for each in find(statement, Stored)}
        for access in self._operands(statement):
            tensor, encoding = access.tensor, encoding_for(access.tensor.rank)
            if encoding and encoding.levels != tensor.encoding.levels:
                if tensor in tested and _has_fill(encoding):
                    raise Declined(f"that encoding could not tell `stored` which elements {tensor.name} lists")
                width = max(32, tensor.encoding.position_width, tensor.encoding.coordinate_width)
                wide = encoding.with_width(width)
                copy = self._copies.converted(tensor, tuple(range(tensor.rank)), wide, TRUE, statement.label)
                replacements[access] = replace(access, tensor=copy)
        if not replacements:
            raise Declined("its sparse operands have that encoding already, or another rank")
        names = dict.fromkeys(access.tensor.name for access in replacements)
        self.remarks.applied(statement.label, f"{', '.join(names)}: converted as asked")
        if statement.target.is_sparse and any(_has_fill(each.tensor.encoding) for each in replacements.values()):
            step = substitute(step, {statement: replace(statement, drops_zeros=True)})
        return substitute(step, replacements)

    def _as_favoured(self, step: Step, statement: Assign, is_repeated: Expr) -> Steps:
        given, order = self._walked_operand(statement)
        tensor, label = given.tensor, statement.label
        is_product, is_in_order = _is_product_with_vector(statement, given, order), order[0] == storage_order(given)[0]
        gathers_rows = self.program.target.subgroup > 1 and _gathers_rows(statement, given, order)
        if is_in_order and not is_product and not gathers_rows:
            raise Declined(f"reading the dense operands costs more than reading {tensor.name}, whose order suits")
        is_reused = is_repeated | (tensor.is_bound > 0 if self.may_bind else FALSE)
        data = self.program.constants.get(tensor)
        if data is not None and _entries(data) < _FEWEST_ENTRIES and not self.long_rows:
            raise Declined(f"{tensor.name} has too few entries to gain from it")
        is_reused = TRUE if data is not None or self.long_rows else is_reused
        if is_reused == FALSE:
            why = f"{tensor.name} is read once, and this program is not compiled for binding it"
            self.remarks.declined(label, why, unless_bound=tensor.name)
            return (step,)
        source, notes = given, []
        if not is_in_order or not Rows.of(given):
            encoding = temporary("", given, order, statement, sparse=True).tensor.encoding
            source = self._converted(given, order, encoding, is_reused, label)
            notes.append(f"rows along {order[0].name}")
        reused, variants = substitute(step, {given: source}), []
        if (is_product or gathers_rows) and (rows := Rows.of(source)):
            may_skip = not any(counts_zeros(each) or len(find(each, Reduction)) > 1 for each in _readers(step, given))
            if (
                self.long_rows
                and is_product
                and may_skip
                and not any(each.is_ordered for each in _readers(step, given))
            ):
                short, long = self._copies.by_length(rows, self.long_rows, label)
                reused, rows = _in_two_parts(reused, source, short, long), Rows(short)
                notes.append(f"rows of more than {self.long_rows} entries stay compressed")
            may_pad = may_skip and rows.columns in self._dense_extents
            padding = _padding_for(reused, rows.access) if may_pad else Padding.NEVER
            candidates = for_reducing_rows if is_product else for_gathering_rows
            chosen, choices = self._copies.chosen(rows, candidates, is_reused, padding, label)
            for number, choice in enumerate(choices, 1):
                copy = self._converted(rows.access, order, choice.encoding, equal(chosen, number), label)
                reader = _skipping_zeros(reused, rows.access) if choice.encoding.is_padded else reused
                variants.append((equal(chosen, number), substitute(reader, {rows.access: copy})))
                has_proviso = choice.encoding.is_padded and padding is Padding.WITHOUT_STORED_ZEROS
                notes.append(choice.description + " and stores no zero" * has_proviso)
        if source != given:
            variants.append((is_reused, substitute(step, {given: source})))
        when = "which is reused" if is_reused == TRUE else "if it is bound"
        self.remarks.applied(label, f"{tensor.name}, {when}: {'; '.join(notes)}")
        return first_that_holds([(holds, partial(tuple, [each])) for holds, each in (*variants, (TRUE, step))])

    def _converted(
        self, access: Access, order: tuple[Index, ...], encoding: Encoding, condition: Expr, label: str
    ) -> Access:
        dimensions = tuple(map(access.subscripts.index, order))
        return Access(self._copies.converted(access.tensor, dimensions, encoding, condition, label), order)

    def _walked_operand(self, statement: Assign) -> tuple[Access, tuple[Index, ...]]:
        """The statement's one sparse operand, and the order of its indices in which nothing is scattered."""
        given = self._operands(statement)[0]
        name, encoding = given.tensor.name, given.tensor.encoding
        if len(sparse_patterns(statement)) > 1:
            raise Declined("it has several sparse operands, which are merged as they are stored")
        if statement.target.is_sparse:
            raise Declined("its result is sparse, and is built in the order of its operand")
        is_plain = all(isinstance(level.format, Dense | Segmented | Singleton) for level in encoding.levels)
        if not is_plain or encoding.is_padded or not encoding.is_permutation:
            raise Declined(f"{name} is declared in a format of its own")
        walk = storage_order(given)
        kept = [index for index in walk if index in statement.indices]
        has_distinct_indices = len(walk) == given.tensor.rank and set(walk) == set(given.subscripts)
        if not has_distinct_indices or not 0 < len(kept) < len(walk):
            raise Declined(f"{name} is not reduced along some of its dimensions and kept along others")
        if walk[0] not in kept and _picks_rows(statement, walk):
            raise Declined(f"a condition picks some of {name}'s rows, which a transposed copy would scatter")
        return given, (*kept, *(index for index in walk if index not in kept))

    @cached_property
    def _dense_extents(self) -> set[Expr]:
        return dense_extents(self.program.declared)


def _picks_rows(statement: Assign, walk: tuple[Index, ...]) -> bool:
    constraints = (
        each for reduction in find(statement, Reduction) for each in constraints_in(visited_region(reduction))
    )
    return any(set(free_indices(each.condition)) & set(walk) == {walk[0]} for each in constraints)


def _has_fill(encoding: Encoding) -> bool:
    return encoding.is_padded or encoding.is_dense


def _entries(data: object) -> int:
    from sparsec.tensor import Tensor  # It needs NumPy, which a program without constants does not.

    assert isinstance(data, Tensor), "a sparse constant is a list of entries"
    return data.nnz


def _is_product_with_vector(statement: Assign, operand: Access, order: tuple[Index, ...]) -> bool:
    """Whether all the work is to reduce the matrix's rows, so that reading it is most of the cost."""
    readers = [each for each in find(statement, Reduction) if order[-1] in each.indices]
    is_alone = len(order) == 2 and set(find(statement, Index)) == set(order)
    return is_alone and all(operand in required(visited_support(each)) for each in readers)


def _gathers_rows(statement: Assign, operand: Access, order: tuple[Index, ...]) -> bool:
    """Whether the work is one reduction of each of the matrix's rows, whose entries gather rows of dense operands."""
    reductions, others = find(statement, Reduction), [index for index in statement.indices if index not in order]
    if len(order) != 2 or len(reductions) != 1 or reductions[0].indices != order[1:] or counts_zeros(reductions[0]):
        return False
    if not others or storage_order(result_of(statement)) != (order[0], *others):
        return False
    if any(isinstance(node, Unary | Binary) and node.op in _COSTLY for node in walk(reductions[0])):
        return False
    # Rows that share their gathers take one path, so only the operand's own entries may tell them apart.
    conditions = [part for part in conjuncts_of(reductions[0].condition) if operand not in entry_tests(part)]
    if find(statement, Where) or any(
        {*order} & {*free_indices(part)} for part in conditions if part != Stored(operand)
    ):
        return False
    gathered = [each for each in find(reductions[0], Access) if {order[1], others[-1]} <= set(each.subscripts)]
    are_shared = bool(gathered) and all(order[0] not in free_indices(each) for each in gathered)
    return are_shared and operand in required(visited_support(reductions[0]))


def _readers(step: Step, operand: Access) -> list[Reduction]:
    return [each for each in find(step, Reduction) if operand in find(each, Access)]


def _readers_of_zeros(step: Step, operand: Access) -> list[Reduction]:
    return [each for each in _readers(step, operand) if operand not in entry_tests(each.condition)]


def _padding_for(step: Step, operand: Access) -> Padding:
    sees_zeros = operand.tensor.stores_values and _readers_of_zeros(step, operand)
    return Padding.WITHOUT_STORED_ZEROS if sees_zeros else Padding.ALWAYS


def _skipping_zeros(step: Step, operand: Access) -> Step:
    """The step, with the operand's zeros left out of its reductions as if they were not stored."""
    is_entry = cast(operand, DType.BOOL)
    step = substitute(step, {Stored(operand): is_entry})
    unguarded = _readers_of_zeros(step, operand)
    return substitute(step, {each: replace(each, condition=each.condition & is_entry) for each in unguarded})


def _in_two_parts(step: Step, whole: Access, first: Access, second: Access) -> Step:
    parts = {each: [substitute(each, {whole: part}) for part in (first, second)] for each in _readers(step, whole)}
    return substitute(step, {each: each.monoid.combine(*both) for each, both in parts.items()})
