"""Writes a call in place. The callee is lowered as a program of its own, and its steps take the caller's names.

A tensor is copied in or out only if it has to be converted, or if the callee would overwrite what it still reads.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain, count, takewhile

from sparsec.diagnostics import SourceError, Span
from sparsec.frontend.call_checker import Fit
from sparsec.frontend.generics import naming_types, specialized
from sparsec.frontend.statement_checker import lower_assignment
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import Assignment, Call, Element, Kernel, Name, Term, subterms
from sparsec.ir.control import AssignSlab
from sparsec.ir.naming import spelled
from sparsec.ir.node import Node, children, find, rewrite, walk
from sparsec.ir.program import Program
from sparsec.ir.scalar import Cast, Const, Expr, cast
from sparsec.ir.steps import Check, Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.support import support
from sparsec.ir.tensor import Access, Assign, Index
from sparsec.ir.types import Kind


@dataclass
class Callees:
    """Lowers each once for the same types and sizes, since a caller may be lowered twice, and so may its own."""

    check: Callable[[Kernel, dict[str, Expr], Callees], Program]
    _lowered: dict[object, Program] = field(default_factory=dict)

    def lowered(self, kernel: Kernel, fit: Fit) -> Program:
        key = kernel.name.name, *fit.types.items(), *fit.sizes.items()
        if key not in self._lowered:
            with naming_types(fit.types):
                self._lowered[key] = self.check(specialized(kernel, fit.types), fit.sizes, self)
        return self._lowered[key]


@dataclass
class Inliner:
    """For the calls of one kernel."""

    scope: Scope
    callees: Callees
    label: Callable[[str], str]
    declare: Callable[[Element, TensorDecl, tuple[Index, ...]], None]
    """Infers a new target from its first value."""
    taken: set[str]
    """The caller's names, and those given to its callees' tensors."""
    flows: list[Assign] = field(default_factory=list)
    """Each result's copy to its target, needed or not, for the inference of encodings."""

    def steps(self, call: Call) -> Steps:
        assert call.kernel
        fit = Fit(call, call.kernel, self.scope)
        with _called_from(call.span):
            program = self.callees.lowered(call.kernel, fit)
        for parameter, tensor, term in zip(program.arguments, fit.tensors, call.arguments, strict=True):
            if tensor:
                fit.check(term.span, parameter, tensor, is_result=False)
        for result, target in zip(program.results, call.targets, strict=True):
            if target.name in self.scope.tensors:
                fit.check(target.span, result, self.scope.tensors[target.name], is_result=True)
        return _Splice(self, call, program, fit).steps()

    def fresh(self, name: str, callee: str, placed: Collection[str]) -> str:
        """The callee's own name if it is free. A counter's is free again after its loop."""
        taken = {*self.scope.tensors, *placed} if name.endswith(".for") else self.taken
        names = chain((name, f"{callee}_{name}"), (f"{callee}{number}_{name}" for number in count(2)))
        found = next(each for each in names if each not in taken and (each == name or spelled(each) not in self.taken))
        self.taken.add(found if found == name else spelled(found))
        return found


@contextmanager
def _called_from(call: Span) -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        faults = (replace(each, span=each.span and each.span.called_from(call)) for each in error.diagnostics)
        raise type(error)(*faults) from None


class _Splice:
    def __init__(self, inliner: Inliner, call: Call, program: Program, fit: Fit) -> None:
        self._inliner, self._scope, self._call, self._program = inliner, inliner.scope, call, program
        self._checks = [*takewhile(lambda step: isinstance(step, Check), program.steps)]
        self._body = program.steps[len(self._checks) :]
        self._given = dict(zip(program.arguments, zip(fit.tensors, call.arguments, strict=True), strict=True))
        self._changed = {*program.results, *_written(self._body)}
        self._places: dict[TensorDecl, TensorDecl] = {
            parameter: tensor
            for parameter, (tensor, _) in self._given.items()
            if tensor and _are_alike(parameter, tensor) and parameter not in self._changed
        }
        """Which of the caller's tensors, or new ones, the callee's become."""

    def steps(self) -> Steps:
        call, scope = self._call, self._scope
        for check in find(self._renamed(tuple(self._checks)), Check):
            if all(check.condition != other.condition for other in scope.checks):
                scope.checks[replace(check, message=f"in {call.callee.name}: {check.message}")] = None
        targets = [self._target(*pair) for pair in zip(self._program.results, call.targets, strict=True)]
        # What goes straight into a target comes last, as no other argument mentions that.
        passed = [parameter for parameter in self._given if parameter not in self._places]
        passed += (each for each in self._given if each in self._places and each in self._changed)
        before = [step for parameter in passed for step in self._passed(parameter)]
        body = self._renamed(self._body)
        pairs = zip(self._program.results, targets, strict=True)
        after = [self._copy(target, self._place(result)) for result, target in pairs if self._place(result) != target]
        return *before, *body, *after

    def _target(self, result: TensorDecl, name: Element) -> TensorDecl:
        value = Access(replace(result, name=f"{result.name}.result"), _indices(result))
        if name.name not in self._scope.tensors:
            self._inliner.declare(name, result, _indices(result))
        target = self._scope.tensors[name.name]
        self._inliner.flows.append(Assign(target, _indices(result), value, target.name))
        if _are_alike(result, target) and self._can_overwrite(target, result):
            self._places[result] = target
        return target

    def _can_overwrite(self, target: TensorDecl, result: TensorDecl) -> bool:
        """Whether the callee can keep its result in the target all along."""
        if result in self._given and self._given[result][0] != target:
            terms = subterms(self._call.arguments)
            return not any(isinstance(term, Name | Element) and term.name == target.name for term in terms)
        readers = {parameter for parameter, place in self._places.items() if place == target}
        for at, step in enumerate(self._body):
            if result in _written(step):
                later = self._body[at + isinstance(step, Assign) :]
                return readers.isdisjoint(_tensors(later))
        return True

    def _passed(self, parameter: TensorDecl) -> list[Step]:
        (tensor, term), place = self._given[parameter], self._place(parameter)
        if tensor:
            return [self._copy(place, tensor)] if tensor != place else []
        assign = self._assign(place, term, (), self._scope)
        checks = self._scope.take_range_checks()
        if parameter not in self._changed and (body := _with_number(self._body, parameter, assign.value)):
            self._body = body
            return [*checks]
        return [*checks, assign]

    def _copy(self, target: TensorDecl, source: TensorDecl) -> Assign:
        span = self._call.span
        taken = (source.name, target.name)
        indices = tuple(Name(span, name) for name in [each for each in _INDICES if each not in taken][: source.rank])
        scope = Scope({}, {source.name: source}, assigned={source.name})
        value = Element(span, source.name, indices) if indices else Name(span, source.name)
        return self._assign(target, value, indices, scope)

    def _assign(self, target: TensorDecl, value: Term, indices: tuple[Name, ...], scope: Scope) -> Assign:
        statement = Assignment(value.span, Element(value.span, target.name, indices), "=", value, None)
        lowered = lower_assignment(statement, replace(scope, tensors={**scope.tensors, target.name: target}), None)
        label, drops_zeros = self._inliner.label(target.name), target.is_sparse and lowered.has_fill
        return Assign(target, lowered.indices, lowered.value, label, drops_zeros, span=self._call.span)

    def _place(self, tensor: TensorDecl) -> TensorDecl:
        if tensor not in self._places:
            name = self._inliner.fresh(tensor.name, self._program.name, [each.name for each in self._places.values()])
            self._places[tensor] = replace(tensor, name=name)
        return self._places[tensor]

    def _renamed(self, steps: Steps) -> Steps:
        names = {tensor.name: self._place(tensor).name for tensor in _tensors(steps)}
        labels = {
            node.label: self._inliner.label(names[spelled(node.label)])
            for node in {each.label: each for each in walk(steps) if isinstance(each, Assign | AssignSlab)}.values()
            if spelled(node.label) in names
        }
        given = {parameter.name: tensor.name for parameter, (tensor, _) in self._given.items() if tensor}

        def renamed(node: Node) -> Node:
            changes: dict[str, object] = {"span": node.span.called_from(self._call.span)} if node.span else {}
            changes |= {name: self._places[old] for name, old in vars(node).items() if isinstance(old, TensorDecl)}
            if isinstance(node, Assign | AssignSlab):
                changes["label"] = labels.get(node.label, node.label)
            if isinstance(node, RangeCheck):
                passed = f" with {node.label} = {given[node.label]}" if node.label in given else ""
                changes["message"] = f"{node.message}, called from {self._call.span.place}{passed}"
                changes["label"] = given.get(node.label) or names.get(node.label, node.label)
            return replace(node, **changes) if changes else node  # type: ignore[arg-type]

        return rewrite(steps, renamed)


_INDICES = "ijklmnpqrstuvwabcd"


def _indices(tensor: TensorDecl) -> tuple[Index, ...]:
    return tuple(map(Index, _INDICES, tensor.shape))


def _are_alike(first: TensorDecl, second: TensorDecl) -> bool:
    return first.dtype is second.dtype and first.encoding == second.encoding


def _tensors(tree: Step | Steps) -> list[TensorDecl]:
    return [each for node in walk(tree) for each in vars(node).values() if isinstance(each, TensorDecl)]


def _written(tree: Step | Steps) -> list[TensorDecl]:
    return [node.target for node in walk(tree) if isinstance(node, Assign | AssignSlab)]


def _with_number(steps: Steps, scalar: TensorDecl, value: Expr) -> Steps | None:
    """The steps with a literal or a size in the scalar's place, unless it would mean something else there.

    A literal can make a value absent where a scalar would not, and a subscript or a count is trusted if it is one.
    """
    old = Access(scalar, ())
    if find(value, Access) or (
        isinstance(value, Const) and value.type.element.kind is Kind.INTEGER and value.value.real <= 0
    ):
        return None
    for node in walk(steps):
        subscripts = children(node) if isinstance(node, RangeCheck) else getattr(node, "subscripts", ())
        if old in walk(tuple(subscripts)):
            return None

    def known(node: Node) -> Node:
        return value if node == old else cast(node.operand, node.type) if isinstance(node, Cast) else node

    for node in find(steps, Expr):
        if old in walk(node) and node != old and support(rewrite(node, known)) != support(node):
            return None
    return rewrite(steps, known)
