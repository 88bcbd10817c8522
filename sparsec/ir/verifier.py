"""Check what the IR's docstrings promise, so that a pass's fault shows right after that pass.

Each class of node declares where it may stand, until when, and what it defines (see `Node`). That is all that most
need. Only those with rules of their own are named here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from sparsec.ir.control import AssignSlab, ForLoop
from sparsec.ir.decompositions import MultiplyEntries, SparseBlocks
from sparsec.ir.loop import (
    Accumulate,
    Accumulator,
    Body,
    Declare,
    Drain,
    Instruction,
    Kernel,
    Let,
    Load,
    Reduce,
    Set,
    Stmt,
)
from sparsec.ir.naming import is_made_up
from sparsec.ir.node import Form, Node, Place, children, children_in, find
from sparsec.ir.printer import format_node
from sparsec.ir.program import Program
from sparsec.ir.scalar import Binary, Cast, Const, Select, Var
from sparsec.ir.steps import PROCESSORS, Branch, Loop, Release, Step, Steps
from sparsec.ir.storage import Buffer, Space, TensorDecl
from sparsec.ir.subscripts import RangeCheck
from sparsec.ir.tensor import Assign, Index, Reduction
from sparsec.ir.tiles import Cooperative
from sparsec.ir.type_rules import type_fault
from sparsec.ir.types import INDEX

_OPERATIONS = frozenset((Binary, Cast, Load, Select))
"""Most nodes are one of these, which define nothing and hold only expressions, so they take a short way."""


class InvalidProgram(Exception):
    """The compiler's own fault, never the user's."""


def verify(program: Program, form: Form = Form.TENSOR, verified: Program | None = None) -> None:
    """Kernels that it shares with a program that is `verified` only need their buffers to be there still."""
    verifier = _Verifier(form, {id(kernel) for kernel in find(verified or (), Kernel)})
    for tensor in (*program.arguments, *program.constants):
        verifier.provide(tensor)
        verifier.define(tensor.is_bound, _Role.SCALAR)
    verifier.define(PROCESSORS, _Role.SCALAR)
    verifier.steps(program.steps)
    for result in program.results if form > Form.TENSOR else ():
        for part in (*result.buffers(), *result.stored_counts()):
            verifier.use(part, Place.HOST)


class _Role(Enum):
    SCALAR = auto()
    FIXED = auto()
    DECLARED = auto()
    ACCUMULATING = auto()


def _require(holds: bool, fault: str, node: Node) -> None:
    if not holds:
        first_line = format_node(node).partition("\n")[0]
        raise InvalidProgram(f"{fault}: {first_line:.300}")


def _nested(node: Node, *kinds: type[Node]) -> list[tuple[Any, ...]]:
    """Its fields that list statements, or steps."""
    return [each for each in vars(node).values() if isinstance(each, tuple) and any(isinstance(x, kinds) for x in each)]


@dataclass
class _Verifier:
    form: Form
    trusted: set[int]
    variables: dict[str, tuple[Var, _Role]] = field(default_factory=dict)
    buffers: set[str] = field(default_factory=set)
    tiles: set[Cooperative] = field(default_factory=set)
    """Their registers last as long as the kernel, so they have no scope."""
    indices: dict[str, Index] = field(default_factory=dict)
    kernels: set[str] = field(default_factory=set)

    def provide(self, tensor: TensorDecl) -> None:
        self.buffers.update(buffer.name for buffer in tensor.buffers())
        for count in tensor.stored_counts():
            self.define(count, _Role.SCALAR)

    def define(self, new: Node, role: _Role) -> None:
        """What steps define is a `SCALAR`."""
        match new:
            case Var(name):
                _require(name not in self.variables or role is _Role.SCALAR, "a variable shadows another", new)
                self.variables[name] = new, role
            case Accumulator(var):
                self.define(var, role)
            case Buffer(name, _, space):
                fits = (space is Space.GLOBAL) == (role is _Role.SCALAR)
                _require(fits, "steps make the global buffers, and kernels the others", new)
                self.buffers.add(name)
            case Cooperative():
                self.tiles.add(new)

    def role(self, var: Var) -> _Role | None:
        return self.variables[var.name][1] if var.name in self.variables else None

    @contextmanager
    def scope(self) -> Iterator[None]:
        variables, buffers = dict(self.variables), set(self.buffers)
        yield
        self.variables, self.buffers = variables, buffers

    def admit(self, node: Node, place: Place) -> None:
        if not place._value_ & node.place._value_:  # `in` would take a tenth of the verifier's time.
            _require(False, f"a {type(node).__name__} node is out of place", node)
        if self.form > node.last_form:
            _require(False, f"a node was not {'sparsified' if node.last_form is Form.TENSOR else 'lowered'}", node)

    def use(self, node: Node, place: Place) -> None:
        """Check an expression, or any other part of a statement or a step."""
        if isinstance(node, Var):
            self.use_variable(node)
            return
        if type(node) is Const:
            return
        self.admit(node, place)
        if type(node) in _OPERATIONS:
            for child in children(node):
                self.use(child, place)
            if fault := type_fault(node):
                _require(False, fault, node)
        elif isinstance(node, Buffer):
            _require(node.name in self.buffers, "a buffer is used where it does not exist", node)
        elif isinstance(node, Cooperative):
            _require(node in self.tiles, "a tile is used before it is filled", node)
        elif isinstance(node, Index):
            _require(self.indices.get(node.name) == node, "an index is not bound, or has another extent", node)
        elif isinstance(node, Reduction):
            with self.over(node.indices, node):
                self.use_parts(node, place)
        else:
            self.use_parts(node, place)
            self.define_all(node, node.defines, _Role.FIXED)

    def use_parts(self, node: Node, place: Place, *others: str) -> None:
        """Check a node's types, and its children but for its bodies, what it defines, and `others`."""
        own = node.defines + node.binds + others
        for child in children_in(node, [name for name in vars(node) if name not in own]) if own else children(node):
            if not isinstance(child, (Stmt, Step)):
                self.use(child, place)
        if fault := type_fault(node):
            _require(False, fault, node)

    def define_all(self, node: Node, names: tuple[str, ...], role: _Role) -> None:
        for new in children_in(node, names) if names else ():
            self.define(new, role)

    def use_variable(self, var: Var) -> None:
        if (entry := self.variables.get(var.name)) is None:
            is_size = not is_made_up(var.name) and var.type is INDEX
            _require(is_size, "a variable is used where it is not defined", var)
            return
        known, role = entry
        if known.type != var.type:
            _require(False, f"a variable of type {known.type} is used as {var.type}", var)
        if role is _Role.ACCUMULATING:
            _require(False, "an accumulator is read within its reduction", var)

    @contextmanager
    def over(self, indices: tuple[Index, ...], binder: Node) -> Iterator[None]:
        for index in indices:
            _require(index.name not in self.indices, f"index {index.name} shadows another", binder)
            self.indices[index.name] = index
        yield
        for index in indices:
            del self.indices[index.name]

    def steps(self, steps: Steps) -> None:
        for step in steps:
            _require(isinstance(step, Step), "only steps may stand here", step)
            self.admit(step, step.place)
            self.step(step)

    def step(self, step: Step) -> None:
        match step:
            case Kernel():
                self.kernel(step)
            case Assign(target, indices):
                with self.over(indices, step):
                    self.use_parts(step, step.place)
                self.provide(target)
            case ForLoop(counter, body=body):
                self.use_parts(step, step.place)
                self.provide(counter)
                self.steps(body)
            case AssignSlab() | RangeCheck():
                with self.over(step.indices, step):
                    self.use_parts(step, step.place)
            case SparseBlocks():
                self.use(step.operand.tensor.values, Place.HOST)
                self.use(step.result.tensor.values, Place.HOST)
                with self.over((step.row, *step.across, step.part), step):
                    self.use_parts(step, step.place, "column", "operand")
                    with self.over((step.column,), step):
                        self.use(step.operand, step.place)
            case Release(buffer):
                self.buffers.discard(buffer.name)
            case Branch(_, if_true, if_false):
                # What either side defines counts afterwards, since a later branch may test the same condition.
                self.use_parts(step, Place.HOST)
                variables, buffers = dict(self.variables), set(self.buffers)
                self.steps(if_true)
                variables, buffers, self.variables, self.buffers = self.variables, self.buffers, variables, buffers
                self.steps(if_false)
                self.variables |= variables
                self.buffers |= buffers
            case Loop(count, test, _, body):
                self.use(count, Place.HOST)
                self.steps(test)
                self.use_parts(step, Place.HOST)
                on_exit = set(self.buffers)
                self.steps(body)
                self.buffers |= on_exit
            case _:
                self.use_parts(step, step.place)
                for statements in _nested(step, Stmt):
                    self.body(statements, children_in(step, step.binds))
                self.define_all(step, step.defines, _Role.SCALAR)
                for steps in _nested(step, Step):
                    self.steps(steps)

    def kernel(self, kernel: Kernel) -> None:
        _require(kernel.name not in self.kernels, "two kernels have one name", kernel)
        self.kernels.add(kernel.name)
        self.tiles.clear()
        if kernel.grid is not None:
            self.use(kernel.grid, Place.HOST)
        try:
            if kernel.schedule is not None:
                _require(self.form < Form.LOWERED, "a schedule was not carried out", kernel.schedule)
                self.use(kernel.schedule, Place.KERNEL)
            if id(kernel) not in self.trusted:
                self.body(kernel.body)
                return
            for buffer in find(kernel.body, Buffer):
                if buffer.space is Space.GLOBAL and buffer.name not in self.buffers:
                    self.use(buffer, Place.KERNEL)
        except InvalidProgram as fault:
            raise InvalidProgram(f"in kernel {kernel.name}, {fault}") from None

    def body(self, statements: Body, bound: Iterable[Node] = (), role: _Role = _Role.FIXED) -> None:
        with self.scope():
            for new in bound:
                self.define(new, role)
            for statement in statements:
                _require(isinstance(statement, Stmt), "only statements may stand here", statement)
                self.admit(statement, Place.KERNEL)
                self.statement(statement)

    def statement(self, statement: Stmt) -> None:
        match statement:
            case Let(var, value):  # The commonest by far.
                self.use(value, Place.KERNEL)
                if fault := type_fault(statement):
                    _require(False, fault, statement)
                self.define(var, _Role.FIXED)
                return
            case Reduce(accumulators, body):
                self.body(body, accumulators, _Role.ACCUMULATING)
            case Accumulate(accumulator) | Drain(_, accumulator):
                is_open = self.role(accumulator.var) is _Role.ACCUMULATING
                _require(is_open, "an accumulator is added to outside its reduction", statement)
                self.use_parts(statement, Place.KERNEL, "accumulator")
            case _:
                self.use_parts(statement, Place.KERNEL)
                for body in _nested(statement, Stmt, Step):
                    self.body(body, children_in(statement, statement.binds))
        match statement:
            case Set(var):
                self.change(statement, var)
            case Instruction(updated=updated) | MultiplyEntries(updated):
                self.change(statement, *updated)
        self.define_all(statement, statement.defines, _Role.DECLARED if isinstance(statement, Declare) else _Role.FIXED)

    def change(self, statement: Stmt, *variables: Var) -> None:
        for var in variables:
            _require(self.role(var) is _Role.DECLARED, f"{var.name} is changed but not declared", statement)
