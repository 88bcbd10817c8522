"""The syntax tree: a spec as it was written, with no name resolved and no type known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from sparsec.diagnostics import Source, Span
from sparsec.ir.encodings import Encoding
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import Number
from sparsec.ir.types import ELEMENT_TYPES, DType

Syntax = TypeVar("Syntax")

TYPES = {dtype.value: dtype for dtype in ELEMENT_TYPES}
MATH_FUNCTIONS = ("sqrt", "exp", "log", "tanh", "erf", "sin", "cos", "log1p", "expm1", "sigmoid")
"""Their values are never integers."""
ARITIES = dict.fromkeys(("abs", "relu", "sign", "floor", "ceil", "conj", "real", "imag", *MATH_FUNCTIONS), 1)
ARITIES |= dict.fromkeys((*TYPES, "isnan", "stored"), 1)
ARITIES |= {"pow": 2, "floordiv": 2, "mod": 2, "min": 2, "max": 2, "select": 3}
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


@dataclass(frozen=True)
class Term:
    """An expression."""

    span: Span

    @property
    def text(self) -> str:
        """As written, on one line."""
        return " ".join(self.span.source.text[self.span.start : self.span.stop].split())

    @property
    def parts(self) -> tuple[Term, ...]:
        return ()

    @cached_property
    def depth(self) -> int:
        return 1 + max((part.depth for part in self.parts), default=0)

    def mentions(self, name: str) -> bool:
        """Whether the name occurs free, other than as an accessed tensor's."""
        return any(part.mentions(name) for part in self.parts)


@dataclass(frozen=True)
class Literal(Term):
    value: Number


@dataclass(frozen=True)
class Name(Term):
    name: str

    def mentions(self, name: str) -> bool:
        return name == self.name


@dataclass(frozen=True)
class Element(Term):
    """`A[i, j]`."""

    name: str
    subscripts: tuple[Term, ...]

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.subscripts


@dataclass(frozen=True)
class Apply(Term):
    """An operator, a function or a cast, by its spelling. Negation is `-` with one operand.

    The operands of `topk` are its count, its index, its value and its condition.
    """

    op: str
    operands: tuple[Term, ...]

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.operands


@dataclass(frozen=True)
class Fold(Term):
    """A reduction. An `implicit` one stands for a sum that the statement leaves unwritten."""

    monoid: Monoid
    indices: tuple[Name, ...]
    body: Term
    condition: Term | None = None
    implicit: bool = False
    finds_place: bool = False
    """Whether it is `argmin` or `argmax`, and not `min` or `max`."""

    @property
    def function(self) -> str:
        return "arg" * self.finds_place + self.monoid.value

    @property
    def parts(self) -> tuple[Term, ...]:
        return (self.body, self.condition) if self.condition else (self.body,)

    def binds(self, name: str) -> bool:
        return any(index.name == name for index in self.indices)

    def mentions(self, name: str) -> bool:
        return not self.binds(name) and super().mentions(name)


def subterms(terms: Iterable[Term]) -> Iterator[Term]:
    """The terms and all that they hold, in reading order."""
    pending = list(terms)[::-1]
    while pending:
        term = pending.pop()
        yield term
        pending += term.parts[::-1]


@dataclass(frozen=True)
class NamedLayout:
    span: Span
    name: str
    arguments: tuple[int, ...]


@dataclass(frozen=True)
class WrittenLayout:
    span: Span
    encoding: Encoding
    rank: int


Layout = NamedLayout | WrittenLayout
"""An encoding, before it meets a tensor."""


@dataclass(frozen=True)
class Declaration:
    """An argument, a result or a `let`."""

    name: Name
    dtype: DType
    shape: tuple[Term, ...]
    layout: Layout | None
    variable: str | None = None
    """The generic type that it is declared with. `dtype` then means nothing until the kernel is specialized."""


@dataclass(frozen=True)
class Assignment:
    """A scalar target has no subscripts. `op` is `=`, `+=` or `-=`."""

    span: Span
    target: Element
    op: str
    value: Term
    condition: Term | None

    @property
    def right_side(self) -> tuple[Term, ...]:
        return (self.value, self.condition) if self.condition else (self.value,)


@dataclass(frozen=True)
class Repetition:
    span: Span
    count: Term
    condition: Term | None
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Iteration:
    """`for`. The `bounds` are the start, the stop and the step."""

    span: Span
    counter: Name
    bounds: tuple[Term, ...]
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Conditional:
    span: Span
    condition: Term
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...]


@dataclass(frozen=True)
class Exit:
    """`break`."""

    span: Span


@dataclass(frozen=True)
class Call:
    """`u, v = f(A, x, N=3)`. Its names that are not read are `Element`s without subscripts, as a scalar target is."""

    span: Span
    targets: tuple[Element, ...]
    callee: Element
    arguments: tuple[Term, ...]
    sizes: tuple[tuple[Element, Term], ...]
    kernel: Kernel | None = field(default=None, compare=False, repr=False)
    """The callee, once the spec is linked."""


Statement = Declaration | Assignment | Call | Repetition | Iteration | Conditional | Exit


def flattened(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, Repetition | Iteration | Conditional):
            yield from flattened(statement.body)
        if isinstance(statement, Conditional):
            yield from flattened(statement.otherwise)


def targets_of(statement: Statement) -> tuple[Element, ...]:
    if isinstance(statement, Call):
        return statement.targets
    return (statement.target,) if isinstance(statement, Assignment) else ()


def rewritten(tree: Syntax, change: Callable[[Any], Any]) -> Syntax:
    """Apply `change` to each term and statement, in reading order and parts first. Callees are left alone."""
    node: Any = tree
    if isinstance(node, tuple):
        node = tuple(rewritten(part, change) for part in node)
    elif isinstance(node, Term | Statement) and is_dataclass(node):
        node = change(replace(node, **{at.name: rewritten(getattr(node, at.name), change) for at in fields(node)}))
    return node  # type: ignore[no-any-return]


def terms_of(statement: Statement) -> tuple[Term, ...]:
    match statement:
        case Declaration():
            return statement.shape
        case Assignment():
            return (statement.target, *statement.right_side)
        case Repetition(_, count, condition):
            return (count, condition) if condition else (count,)
        case Call():
            return (*statement.arguments, *(value for _, value in statement.sizes))
        case Iteration():
            return statement.bounds
        case Conditional():
            return (statement.condition,)
        case Exit():
            return ()


@dataclass(frozen=True)
class Kernel:
    """A result that is only a name repeats an argument."""

    name: Name
    arguments: tuple[Declaration, ...]
    results: tuple[Declaration | Name, ...]
    body: tuple[Statement, ...]
    types: tuple[Name, ...]
    layouts: Mapping[str, Layout]
    """The encodings that its file defines or imports."""

    @property
    def type_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.types)

    @property
    def declared_results(self) -> list[Declaration | None]:
        """None for one that is in error."""
        arguments = {each.name.name: each for each in self.arguments}
        return [arguments.get(each.name) if isinstance(each, Name) else each for each in self.results]


@dataclass(frozen=True)
class Spec:
    """Its definitions include those that it imports."""

    source: Source
    kernels: dict[str, Kernel]
    layouts: dict[str, Layout]
