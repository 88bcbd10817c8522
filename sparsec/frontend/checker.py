"""Checks a kernel as a whole: its declarations, and the order in which its statements assign and read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparsec.diagnostics import error_at
from sparsec.frontend import syntax
from sparsec.frontend.encoding_rules import resolve
from sparsec.frontend.faults import Faults
from sparsec.frontend.inlining import Callees, Inliner
from sparsec.frontend.scatters import require_shape
from sparsec.frontend.size_arithmetic import Arithmetic
from sparsec.frontend.slabs import fixed_dimensions, inferred_shape, keeps_pattern, still_stored, stored_elements
from sparsec.frontend.statement_checker import lower_assignment, lower_condition, lower_count
from sparsec.frontend.subscripts import counter_range
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import (
    Assignment,
    Call,
    Conditional,
    Declaration,
    Element,
    Exit,
    Iteration,
    Literal,
    Name,
    Repetition,
    Statement,
)
from sparsec.frontend.temporaries import inferred_encoding, outgrown_encodings
from sparsec.frontend.temporary_types import TemporaryTypes
from sparsec.ir.control import ZERO_STEP, AssignSlab, Break, ForLoop, IfElse
from sparsec.ir.encodings import Encoding, dense
from sparsec.ir.naming import is_made_up, spelled
from sparsec.ir.node import find, walk
from sparsec.ir.program import Program
from sparsec.ir.scalar import TRUE, ZERO, Const, Expr, constant, equal
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.tensor import Access, Assign, Index, Repeat
from sparsec.ir.types import INDEX


def check(kernel: syntax.Kernel, sizes: dict[str, Expr], callees: Callees) -> Program:
    """Encodings follow from lowered values, so the kernel is lowered again if a temporary outgrows its first one."""
    types = TemporaryTypes(kernel, sizes)
    checker = _Checker(kernel, sizes, types, {}, callees)
    program = checker.program()
    own = [each for each in find(program.steps, Assign) if not (each.span and each.span.calls)]
    outgrown = outgrown_encodings([*own, *checker.inliner.flows], checker.inferred)
    return _Checker(kernel, sizes, types, outgrown, callees).program() if outgrown else program


class _Checker:
    def __init__(
        self,
        kernel: syntax.Kernel,
        sizes: dict[str, Expr],
        types: TemporaryTypes,
        encodings: Mapping[str, Encoding],
        callees: Callees,
    ) -> None:
        self._kernel, self._types, self._encodings = kernel, types.types, encodings
        self._scope = Scope(sizes, whole=types.whole)
        self._faults = Faults()
        self._loops: dict[str, Iteration] = {}
        self._stored: list[Element] = []
        """The elements that an `if` around this point has found to be entries."""
        self._labels: Counter[str] = Counter()
        statements = list(syntax.flattened(kernel.body))
        self._assignments = Counter(target.name for each in statements for target in syntax.targets_of(each))
        declared = [each for each in (*kernel.arguments, *statements) if isinstance(each, Declaration)]
        self._scalars = {each.name.name for each in declared if not each.shape}
        self._scalars |= {
            each.target.name for each in statements if isinstance(each, Assignment) and not each.target.parts
        }
        terms = list(syntax.subterms(term for statement in statements for term in syntax.terms_of(statement)))
        names = {*sizes, *types.types, *(term.name for term in terms if isinstance(term, Name | Element))}
        self.inliner = Inliner(self._scope, callees, self._label, self._infer_target, names)
        self._read_at_offsets = {term.name for term in terms if isinstance(term, Element) and self._has_offset(term)}

    @property
    def inferred(self) -> set[str]:
        return self._scope.inferred

    def _has_offset(self, element: Element) -> bool:
        """Whether a subscript is arithmetic on indices and sizes alone."""
        computed = (list(syntax.subterms([at])) for at in element.subscripts if not isinstance(at, Name))
        return any(
            any(isinstance(term, Name) and term.name not in self._scope.sizes for term in terms)
            and not any(isinstance(term, Element | Name) and self._is_data(term) for term in terms)
            for terms in computed
        )

    def _is_data(self, term: Element | Name) -> bool:
        return isinstance(term, Element) or is_made_up(term.name) or term.name in self._scalars

    def program(self) -> Program:
        kernel, scope = self._kernel, self._scope
        for argument in kernel.arguments:
            self._declare(argument, is_argument=True)
        scope.assigned |= set(scope.tensors)
        results = self._results()
        steps = self._block(kernel.body)
        for name in results:
            if name.name in scope.tensors and name.name not in scope.assigned:
                self._faults.add(error_at(name.span, f"the result {name.name} is never assigned"))
        self._faults.raise_if_any()
        scope.zeroed |= scope.uncertain & {name.name for name in results}
        return Program(
            kernel.name.name,
            tuple(scope.tensors[argument.name.name] for argument in kernel.arguments),
            tuple(scope.tensors[name.name] for name in results),
            (*scope.checks, *_with_zeros(steps, scope.zeroed)),
            span=kernel.name.span,
        )

    def _results(self) -> list[Name]:
        arguments = {argument.name.name for argument in self._kernel.arguments}
        names: dict[str, Name] = {}
        for result in self._kernel.results:
            name = result if isinstance(result, Name) else result.name
            with self._faults.caught():
                if names.setdefault(name.name, name) is not name:
                    raise error_at(name.span, f"the result {name.name} is named twice")
                if name.name in arguments:
                    self._check_same(result)
                elif isinstance(result, Declaration):
                    self._declare(result)
                else:
                    self._scope.broken.add(name.name)
                    hint = f"write {name.name}: f64[M], or name an argument"
                    raise error_at(name.span, f"the result {name.name} needs a type", hint)
        return list(names.values())

    def _check_same(self, result: Declaration | Name) -> None:
        if isinstance(result, Name) or result.name.name in self._scope.broken:
            return
        name = result.name.name
        if self._declared(result) != self._scope.tensors[name]:
            hint = f"write only -> ({name}), or give the result another name"
            raise error_at(result.name.span, f"the result {name} is declared unlike the argument it starts from", hint)

    def _declare(self, declaration: Declaration, is_argument: bool = False) -> None:
        name, scope = declaration.name, self._scope
        with self._faults.caught():
            if name.name in scope.tensors or name.name in scope.broken:
                raise error_at(name.span, f"{name.name} is already declared")
            scope.broken.add(name.name)
            self._check_name(name, len(declaration.shape))
            for extent in declaration.shape if is_argument else ():
                if not isinstance(extent, Name | Literal):
                    hint = "give it a name of its own; only results and temporaries take arithmetic"
                    raise error_at(extent.span, "the size of an argument must be an integer or a name", hint)
            scope.tensors[name.name] = self._declared(declaration)
            scope.broken.remove(name.name)

    def _check_name(self, name: Name | Element, rank: int) -> None:
        if name.name == "out":
            raise error_at(name.span, "the name out is reserved", "a call from Python takes out= for its results")
        if not rank and name.name in self._scope.sizes:
            hint = "a size needs no declaration: it comes from the inputs' shapes, or from --size"
            raise error_at(name.span, f"{name.name} is a size, so it cannot be a scalar too", hint)

    def _declared(self, declaration: Declaration) -> TensorDecl:
        name, rank = declaration.name.name, len(declaration.shape)
        shape = tuple(Arithmetic(self._scope, {}).extent(extent, name) for extent in declaration.shape)
        encoding = resolve(declaration.layout, rank, self._kernel.layouts) if declaration.layout else dense(rank)
        return TensorDecl(name, declaration.dtype, shape, encoding)

    def _block(self, statements: Sequence[Statement]) -> Steps:
        steps: list[Step] = []
        for statement in statements:
            match statement:
                case Declaration():
                    self._declare(statement)
                case Repetition():
                    steps += self._repeat(statement)
                case Iteration():
                    steps += self._for(statement)
                case Conditional():
                    steps += self._if(statement)
                case Exit(span):
                    steps.append(Break(span=span))
                case Call():
                    with self._faults.caught():
                        steps += self.inliner.steps(statement)
                case Assignment():
                    with self._faults.caught():
                        assign = self._assign(statement)
                        steps += [*self._scope.take_range_checks(), assign]
            for name in (target.name for target in syntax.targets_of(statement)):
                if name not in self._scope.tensors:
                    self._scope.broken.add(name)
                self._scope.assigned.add(name)
                self._scope.uncertain.discard(name)
                self._stored = still_stored(self._stored, [statement])
        return tuple(steps)

    def _infer_target(self, target: Element, result: TensorDecl, indices: tuple[Index, ...]) -> None:
        """A call's new target is declared as its result is, unless it has to hold other values too."""
        name, tensor = target.name, replace(result, name=target.name)
        self._check_name(target, result.rank)
        if self._assignments[name] > 1:
            encoding = self._encodings.get(name) or inferred_encoding(Access(result, indices), indices, True)
            tensor = replace(tensor, dtype=self._types[name], encoding=encoding)
            self._scope.inferred.add(name)
        is_dense = name in self._read_at_offsets and tensor.is_sparse
        self._scope.tensors[name] = replace(tensor, encoding=dense(tensor.rank)) if is_dense else tensor

    def _assign(self, statement: Assignment) -> Assign | AssignSlab:
        name, scope = statement.target.name, self._scope
        if fixed_dimensions(statement.target, scope.values):
            return self._assign_slab(statement)
        is_reassigned = self._assignments[name] > 1
        lowered = lower_assignment(statement, scope, self._types[name] if is_reassigned else None)
        indices, value = lowered.indices, lowered.value
        if name not in scope.tensors:
            self._check_name(statement.target, len(indices))
            if name in self._read_at_offsets:
                encoding = dense(len(indices))
            else:
                encoding = self._encodings.get(name) or inferred_encoding(value, indices, is_reassigned)
            scope.inferred.add(name)
            scope.tensors[name] = TensorDecl(name, value.type.element, tuple(at.extent for at in indices), encoding)
        target, label = scope.tensors[name], self._label(name)
        return Assign(target, indices, value, label, target.is_sparse and lowered.has_fill, span=statement.span)

    def _label(self, name: str) -> str:
        self._labels[name] += 1
        return name if self._labels[name] == 1 else f"{name}.{self._labels[name]}"

    def _assign_slab(self, statement: Assignment) -> AssignSlab:
        name, scope = statement.target.name, self._scope
        if name not in scope.tensors and name not in scope.broken:
            require_shape(statement.target, scope)
            shape = inferred_shape(statement, self._loops, scope)
            self._check_name(statement.target, len(shape))
            scope.tensors[name] = TensorDecl(name, self._types[name], shape, dense(len(shape)))
        self._start_as_zeros([statement])
        lowered, target = lower_assignment(statement, scope, None), scope.declared(statement.target)
        keeps = target.is_sparse and keeps_pattern(statement, self._stored)
        drops = target.is_sparse and not keeps and lowered.has_fill
        label = self._label(name)
        return AssignSlab(target, lowered.subscripts, lowered.value, label, drops, keeps, span=statement.span)

    def _start_as_zeros(self, statements: Sequence[Statement]) -> None:
        """Give a value to each declared tensor of which they assign a slab."""
        scope = self._scope
        values = scope.values | {each.counter.name for each in statements if isinstance(each, Iteration)}
        for target in (each.target for each in statements if isinstance(each, Assignment)):
            is_certain = target.name in scope.assigned and target.name not in scope.uncertain
            if not is_certain and target.name in scope.tensors and fixed_dimensions(target, values):
                scope.uncertain.add(target.name)
                scope.assigned.add(target.name)
                scope.zeroed |= {target.name} if len(statements) == 1 else set()

    def _rounds(self, loop: Repetition | Iteration, must_run: bool) -> Steps:
        scope, statements = self._scope, list(syntax.flattened([loop]))
        self._start_as_zeros(statements)
        self._stored = still_stored(self._stored, statements)
        certain = scope.assigned - scope.uncertain
        body = self._block(loop.body)
        if not must_run or any(isinstance(each, Exit) for each in statements):
            scope.uncertain = scope.assigned - certain
        return body

    def _for(self, statement: Iteration) -> Steps:
        scope, name = self._scope, statement.counter.name
        start: Expr = ZERO
        stop, step, span = start, start, statement.bounds[2].span
        with self._faults.caught():
            if spelled(name) in scope.values:
                what = "a size" if spelled(name) in scope.sizes else "a scalar"
                raise error_at(statement.counter.span, f"{spelled(name)} is {what}, so it cannot be a counter too")
            start, stop, step = (lower_count(bound, scope, "range") for bound in statement.bounds)
            if step == ZERO:
                raise error_at(span, ZERO_STEP)
            if not isinstance(step, Const):  # As for a subscript that has no room, wherever it is 0.
                message = f"the step of a range is {{}}, and must not be {{}} ({span.place})"
                scope.range_checks.append(RangeCheck((), step, ZERO, equal(step, 0), message, (), name, span=span))
        scope.tensors[name], self._loops[name] = TensorDecl(name, INDEX, (), dense(0)), statement
        scope.assigned.add(name)
        checks, scope.counters[name] = scope.take_range_checks(), counter_range(start, stop, step, scope)
        body = self._rounds(statement, must_run=False)
        scope.assigned.remove(name)
        del self._loops[name], scope.counters[name]
        return *checks, ForLoop(scope.tensors.pop(name), start, stop, step, body, span=statement.span)

    def _if(self, statement: Conditional) -> Steps:
        scope, stored = self._scope, self._stored
        condition: Expr = TRUE
        with self._faults.caught():
            condition = lower_condition(statement.condition, scope, "if")
        checks, certain = scope.take_range_checks(), scope.assigned - scope.uncertain
        self._stored = [*stored, *stored_elements(statement.condition)]
        if_true = self._block(statement.body)
        certain_if_true = scope.assigned - scope.uncertain
        scope.uncertain, self._stored = scope.assigned - certain, stored
        if_false = self._block(statement.otherwise)
        scope.uncertain |= scope.assigned - certain_if_true
        self._stored = still_stored(stored, list(syntax.flattened([statement])))
        return *checks, IfElse(condition, if_true, if_false, span=statement.span)

    def _repeat(self, statement: Repetition) -> Steps:
        scope, condition = self._scope, None
        rounds: Expr = ZERO
        with self._faults.caught():
            rounds = lower_count(statement.count, scope)
        of_count = scope.take_range_checks()
        with self._faults.caught():
            condition = lower_condition(statement.condition, scope) if statement.condition else None
        of_condition = scope.take_range_checks()
        body = self._rounds(statement, must_run=isinstance(rounds, Const) and bool(rounds.value) and condition is None)
        return *of_count, *of_condition, Repeat(rounds, condition, (*body, *of_condition), span=statement.span)


def _with_zeros(steps: Steps, names: set[str]) -> Steps:
    """Start each of the named tensors as zeros, before the outermost step that first assigns it."""
    pending = set(names)
    filled: list[Step] = []
    for step in steps:
        for first in walk(step) if pending else ():
            if isinstance(first, Assign | AssignSlab) and first.target.name in pending:
                pending.remove(first.target.name)
                zero = constant(0, first.target.dtype)
                indices = first.indices if isinstance(first, Assign) else first.whole_indices
                label = first.label if isinstance(first, Assign) else f"{first.target.name}.zeros"
                filled.append(Assign(first.target, indices, zero, label, span=first.span))
        filled.append(step)
    return tuple(filled)
