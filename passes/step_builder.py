"""Writing steps in the order in which they run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from sparsec.ir.encodings import dense
from sparsec.ir.loop import Grid, Iterations, Kernel
from sparsec.ir.node import Node
from sparsec.ir.primitives import Longest, Scan
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Expr, Var, lift
from sparsec.ir.steps import Allocate, Branch, Define, Loop, Prepare, Read, Step, Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.tensor import Assign
from sparsec.ir.types import INDEX, DType
from sparsec.passes.bindings import Bindings
from sparsec.passes.builder import Builder, Names


class StepBuilder:
    """Collects the steps that serve the statement `label`. Each `with` opens a kernel or a nested list of steps."""

    def __init__(self, names: Names, label: str, bindings: Bindings | None = None) -> None:
        self.names, self.label, self.target, self._bindings = names, label, names.target, bindings
        self._steps: list[Step] = []

    @property
    def steps(self) -> Steps:
        return tuple(self._steps)

    def add(self, *steps: Step) -> None:
        self._steps += steps

    def is_bound(self, patterns: Sequence[TensorDecl], result: TensorDecl | None = None) -> Expr:
        """Whether it pays to prepare what follows from these patterns, such as the result's. Never in a `Prepare`."""
        if self._bindings and result:
            self._bindings.derive(result, patterns)
        return self._bindings.are_bound(patterns, self.label) if self._bindings else FALSE

    def define(self, hint: str, value: Expr | int) -> Var:
        scalar = self.names.var(hint)
        self.add(Define(scalar, lift(value)))
        return scalar

    def allocate(self, hint: str, length: Expr | int, element: DType = INDEX, zeroed: bool = False) -> Buffer:
        buffer = self.names.buffer(hint, element)
        self.add(Allocate(buffer, lift(length), zeroed))
        return buffer

    def read(self, hint: str, buffer: Buffer, index: Expr | int) -> Var:
        scalar = self.names.var(hint)
        self.add(Read(scalar, buffer, lift(index)))
        return scalar

    def decide(self, scalar: Var, condition: Expr) -> None:
        """Set the scalar to 1 if a condition in index notation holds, and else to 0."""
        answer = TensorDecl(self.names.fresh(scalar.name), DType.BOOL, (), dense(0))
        self.add(Assign(answer, (), condition, self.label), Read(scalar, answer.values, ZERO))

    def scan(self, buffer: Buffer, count: Expr) -> None:
        self.add(Scan(buffer, count, self.label))

    def longest(self, buffer: Buffer, count: Expr, *, holds_starts: bool) -> Var:
        scalar = self.names.var("longest")
        self.add(Longest(scalar, buffer, count, holds_starts, self.label))
        return scalar

    @contextmanager
    def kernel(self, hint: str, grid: Grid | None = None, schedule: Node | None = None) -> Iterator[Builder]:
        code = Builder(self.names)
        yield code
        self.add(Kernel(self.names.fresh(hint), self.label, code.body, schedule=schedule, grid=grid))

    @contextmanager
    def for_each(
        self,
        hint: str,
        count: Expr,
        iterations: Iterations = Iterations.PARALLEL,
        schedule: Node | None = None,
        unroll: int = 0,
    ) -> Iterator[tuple[Builder, Var]]:
        """A kernel of one loop."""
        with self.kernel(hint, schedule=schedule) as code, code.loop("e", count, iterations, unroll=unroll) as element:
            yield code, element

    @contextmanager
    def nested(self) -> Iterator[list[Step]]:
        """Collect steps apart, for a step that the caller makes."""
        outer, self._steps = self._steps, []
        try:
            yield self._steps
        finally:
            self._steps = outer

    @contextmanager
    def prepare(self) -> Iterator[None]:
        outer, self._bindings = self._bindings, None
        try:
            with self.nested() as steps:
                yield
        finally:
            self._bindings = outer
        self.add(Prepare(tuple(steps)))

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self.nested() as steps:
            yield
        if condition == TRUE:
            self.add(*steps)
        elif condition != FALSE:
            self.add(Branch(condition, tuple(steps)))

    def warn(self, condition: Expr, message: str) -> None:
        if condition != FALSE:
            self.add(Loop(ZERO, (), condition, (), message))

    @contextmanager
    def while_(self, condition: Expr, most_rounds: int) -> Iterator[None]:
        with self.nested() as steps:
            yield
        self.add(Loop(lift(most_rounds), (), condition, tuple(steps)))


def first_that_holds(choices: Sequence[tuple[Expr, Callable[[], Steps]]]) -> Steps:
    """Branches between variants. One that constant sizes rule out is never written. The last condition is true."""
    (condition, write), *others = choices
    if condition == FALSE:
        return first_that_holds(others)
    return write() if condition == TRUE else (Branch(condition, write(), first_that_holds(others)),)
