"""Parses kernels and statements. After an error it goes on at the next statement or definition."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from sparsec.diagnostics import SourceError, Span, did_you_mean, error_at
from sparsec.frontend import limits
from sparsec.frontend.call_parser import at_call, kernel_names, parse_call
from sparsec.frontend.counters import with_own_counter
from sparsec.frontend.encoding_parser import parse_layout
from sparsec.frontend.faults import Faults
from sparsec.frontend.lexer import MLIR_WRAPPER, Cursor, Lexeme
from sparsec.frontend.syntax import (
    ARITIES,
    TYPES,
    Assignment,
    Conditional,
    Declaration,
    Element,
    Exit,
    Iteration,
    Kernel,
    Layout,
    Literal,
    Name,
    Repetition,
    Spec,
    Statement,
    flattened,
)
from sparsec.frontend.term_parser import CONTINUE_HINT, FOREIGN_TYPES, parse_condition, parse_subscripts, parse_term
from sparsec.ir.types import DType

Definition = TypeVar("Definition", bound=Kernel | Layout)

_ASSIGNMENTS = ("=", "+=", "-=")
_MISPLACED = {
    "while": "write repeat 100 while c { ... }",
    "return": "assign to the results: they are returned",
    "else": "else follows the } of an if",
    "import": "an import stands outside the kernels",
    "elif": "write else if",
    "continue": "put the rest of the round in an if",
}
_EXAMPLE = "a kernel looks like: kernel spmv(A: f64[M, K] csr, x: f64[K]) -> (y: f64[M]) { y[i] = A[i, j] * x[j] }"


def parse_spec(spec: Spec, is_imported: bool) -> Spec:
    """Add the definitions of its source to those that it imports. Only an imported file may have no kernel."""
    return _Parser(spec).spec(is_imported)


def _define(definitions: dict[str, Definition], name: Name, definition: Definition, what: str) -> None:
    if name.name in definitions:
        first = place_of(definitions[name.name])
        hint = None if first.source is name.span.source else f"it is imported too, from {first}; rename one"
        raise error_at(name.span, f"the {what} {name.name} is defined twice", hint)
    definitions[name.name] = definition


def place_of(definition: Kernel | Layout) -> Span:
    return definition.name.span if isinstance(definition, Kernel) else definition.span


def breaks(statement: Statement) -> int:
    """How many of its `break`s leave the loop that it stands in. What follows one is as if in an `else`."""
    if isinstance(statement, Conditional):
        return sum(map(breaks, statement.body + statement.otherwise))
    return isinstance(statement, Exit)


class _Nesting(NamedTuple):
    loops: int = 0
    branches: int = 0


class _Parser:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._cursor = spec, Cursor(spec.source)
        self._cursor.kernels = {*spec.kernels, *kernel_names(spec.source)}
        self._faults = Faults()

    def spec(self, is_imported: bool) -> Spec:
        cursor, spec, imported = self._cursor, self._spec, len(self._spec.kernels)
        while cursor.token.kind is not Lexeme.END:
            start = cursor.position
            try:
                self._definition(spec)
            except SourceError as error:
                self._faults.add(error)
                cursor.open_brackets = 0
                while cursor.position == start or not self._at_definition():
                    cursor.advance()
        if len(spec.kernels) == imported and not is_imported:
            self._faults.raise_if_any()
            self._faults.add(error_at(cursor.span, "the spec has no kernel", _EXAMPLE))
        self._faults.raise_if_any()
        return spec

    def _at_definition(self) -> bool:
        token, following = self._cursor.token, self._cursor.peek()
        begins = token.text in ("kernel", "encoding") and token.starts_line and following.kind is Lexeme.WORD
        return begins or token.kind is Lexeme.END

    def _definition(self, spec: Spec) -> None:
        cursor = self._cursor
        if cursor.accept("kernel"):
            kernel = self._kernel()
            _define(spec.kernels, kernel.name, kernel, "kernel")
        elif cursor.accept("encoding"):
            name = cursor.name("the encoding's name")
            cursor.accept("=")
            _define(spec.layouts, name, parse_layout(cursor), "encoding")
        elif cursor.accept("import"):
            if cursor.token.kind is not Lexeme.STRING:
                raise cursor.unexpected("a path in double quotes", 'write import "solvers.spec"')
            cursor.advance()
        elif not cursor.accept(";"):
            raise cursor.unexpected("'kernel', 'encoding' or 'import'", _EXAMPLE)

    def _kernel(self) -> Kernel:
        cursor = self._cursor
        name = cursor.name("the kernel's name")
        types = self._type_variables() if cursor.accept("<") else ()
        cursor.type_names = tuple(each.name for each in types)
        cursor.kernels.add(name.name)
        arguments = cursor.listed("(", lambda: self._declaration(cursor.name("an argument's name")))
        cursor.expect("->", "the results follow the arguments, as in -> (y: f64[M])")
        results = cursor.listed("(", self._result) if cursor.token.text == "(" else (self._result(),)
        if not results:
            raise error_at(name.span, f"the kernel {name.name} has no result")
        limits.PARAMETERS.enforce(max(len(arguments), len(results)), name.span)
        body = self._block(_Nesting())
        limits.STATEMENTS.enforce(sum(1 for _ in flattened(body)), name.span)
        return Kernel(name, arguments, results, body, types, self._spec.layouts)

    def _type_variables(self) -> tuple[Name, ...]:
        cursor, hint = self._cursor, "write kernel f<T, U>(x: T[N], ...)"
        names: dict[str, Name] = {}
        while not names or cursor.accept(","):
            name = cursor.name("a name for a type")
            if name.name in ARITIES:
                raise error_at(name.span, f"{name.name} is a {'type' if name.name in TYPES else 'function'}", hint)
            if names.setdefault(name.name, name) is not name:
                raise error_at(name.span, f"the type {name.name} is named twice")
            limits.PARAMETERS.enforce(len(names), name.span)
        cursor.expect(">", hint)
        return tuple(names.values())

    def _result(self) -> Declaration | Name:
        name = self._cursor.name("a result's name")
        return self._declaration(name) if self._cursor.token.text == ":" else name

    def _declaration(self, name: Name) -> Declaration:
        cursor = self._cursor
        cursor.expect(":", f"a declaration looks like {name.name}: f64[M, K] csr")
        variable = cursor.advance().text if cursor.token.text in cursor.type_names else None
        dtype = DType.F64 if variable else self._element_type()
        if cursor.token.text == "(":
            raise cursor.unexpected("'['", f"a shape goes in square brackets, as in {variable or dtype}[M, K]")
        shape = cursor.listed("[", lambda: parse_term(cursor)) if cursor.token.text == "[" else ()
        limits.RANK.enforce(len(shape), name.span)
        is_named = cursor.token.kind is Lexeme.WORD and cursor.peek().text != ":"
        is_written = cursor.token.text == MLIR_WRAPPER or (cursor.token.text == "{" and cursor.open_brackets > 0)
        layout = parse_layout(cursor) if (is_named or is_written) and not cursor.at_line_end else None
        return Declaration(name, dtype, shape, layout, variable)

    def _element_type(self) -> DType:
        name = self._cursor.name("an element type")
        if name.name in TYPES:
            return TYPES[name.name]
        lowered = name.name.lower()
        hint = f"write {FOREIGN_TYPES[lowered]}" if lowered in FOREIGN_TYPES else did_you_mean(lowered, list(TYPES))
        if len(name.name) == 1 and name.name.isupper():
            hint = f"a generic type is named after the kernel, as in kernel f<{name.name}>(...)"
        raise error_at(name.span, f"unknown element type {name.name}", hint or f"the types are {' '.join(TYPES)}")

    def _block(self, nesting: _Nesting) -> tuple[Statement, ...]:
        cursor, opener = self._cursor, self._cursor.span
        cursor.expect("{")
        statements: list[Statement] = []
        while not cursor.accept("}"):
            if self._at_definition():
                raise cursor.unexpected("'}'", f"the {{ at line {opener.line} is still open")
            if cursor.accept(";"):
                continue
            limits.STATEMENTS.enforce(len(statements) + 1, cursor.span)
            start = cursor.position
            try:
                statements.append(self._statement(nesting))
                self._end_statement()
                nesting = nesting._replace(branches=nesting.branches + breaks(statements[-1]))
            except SourceError as error:
                self._faults.add(error)
                self._skip_statement(start)
        return tuple(statements)

    def _end_statement(self) -> None:
        cursor = self._cursor
        if not cursor.at_line_end and cursor.token.text not in (";", "}"):
            hints = {"=": "compare with ==", "elif": _MISPLACED["elif"]}
            raise cursor.unexpected("the end of the statement", hints.get(cursor.token.text))

    def _skip_statement(self, start: int) -> None:
        cursor, braces = self._cursor, 0
        cursor.open_brackets = 0
        while not self._at_definition():
            if not braces and (cursor.token.text in (";", "}") or (cursor.position > start and self._at_statement())):
                return
            braces += {"{": 1, "}": -1}.get(cursor.advance().text, 0)

    def _at_statement(self) -> bool:
        """Whether a line starts here that is no continuation. Brackets cannot tell, after an error."""
        cursor, ahead = self._cursor, 1
        if not cursor.token.starts_line:
            return False
        while not cursor.peek(ahead).starts_line and cursor.peek(ahead).text not in _ASSIGNMENTS:
            ahead += 1
        return cursor.token.text in ("let", "repeat", "for", "if", "break") or not cursor.peek(ahead).starts_line

    def _statement(self, nesting: _Nesting) -> Statement:
        cursor, start = self._cursor, self._cursor.span
        if cursor.accept("let"):
            return self._declaration(cursor.name("a temporary's name"))
        if self._accept_word("if"):
            return self._conditional(start, nesting)
        if self._accept_word("break"):
            if not nesting.loops:
                raise error_at(start, "break is outside any loop", "it leaves the innermost repeat or for")
            return Exit(start)
        is_iteration = self._accept_word("for")
        if not is_iteration and not cursor.accept("repeat"):
            return parse_call(cursor) if at_call(cursor) else self._assignment()
        nesting = nesting._replace(loops=nesting.loops + 1)
        limits.REPEATS.enforce(nesting.loops, start)
        if is_iteration:
            return self._iteration(start, nesting)
        if cursor.token.text in ("while", "{"):
            raise cursor.unexpected("the most rounds to run", "write repeat 100 { ... } or repeat 100 while c { ... }")
        count = parse_term(cursor)
        condition = parse_condition(cursor, "while")
        return Repetition(cursor.since(start), count, condition, self._block(nesting))

    def _accept_word(self, word: str) -> bool:
        """Take a word that is not reserved, unless it is the name of a tensor that is being assigned."""
        cursor = self._cursor
        return cursor.peek().text not in ("[", ",", *_ASSIGNMENTS) and cursor.accept(word)

    def _conditional(self, start: Span, nesting: _Nesting) -> Conditional:
        cursor, nesting = self._cursor, nesting._replace(branches=nesting.branches + 1)
        limits.BRANCHES.enforce(nesting.branches, start)
        condition = parse_term(cursor)
        head = cursor.since(start)
        if cursor.token.text != "{":
            raise cursor.unexpected("'{'", "compare with ==" if cursor.token.text == "=" else "write if c { ... }")
        body = self._block(nesting)
        if not self._accept_word("else"):
            return Conditional(head, condition, body, ())
        chained = cursor.span
        otherwise = (self._conditional(chained, nesting),) if cursor.accept("if") else self._block(nesting)
        return Conditional(head, condition, body, otherwise)

    def _iteration(self, start: Span, nesting: _Nesting) -> Iteration:
        cursor, hint = self._cursor, "write for i in range(N) { ... }"
        counter = cursor.name("the counter's name")
        cursor.expect("in", hint)
        cursor.expect("range", hint)
        bounds, head = cursor.listed("(", lambda: parse_term(cursor)), cursor.since(start)
        if not 1 <= len(bounds) <= 3:
            raise error_at(head, f"range takes 1 to 3 arguments, not {len(bounds)}", "write range(start, stop, step)")
        if cursor.token.text != "{":
            raise cursor.unexpected("'{'", hint)
        bounds = (Literal(head, 0), *bounds) if len(bounds) == 1 else bounds
        loop = Iteration(head, counter, (*bounds, Literal(head, 1))[:3], self._block(nesting))
        with self._faults.caught():
            return with_own_counter(loop)
        return loop

    def _assignment(self) -> Assignment:
        cursor = self._cursor
        if cursor.token.text in ("+", "-", "*", "/", "where", "and", "or"):
            raise error_at(cursor.span, f"a statement cannot start with '{cursor.token.text}'", CONTINUE_HINT)
        if cursor.token.text in _MISPLACED and cursor.peek().text not in ("[", ",", *_ASSIGNMENTS):
            raise cursor.unexpected("a statement", _MISPLACED[cursor.token.text])
        name = cursor.name("a statement")
        subscripts = parse_subscripts(cursor) if cursor.token.text == "[" else ()
        target = Element(cursor.since(name.span), name.name, subscripts)
        limits.RANK.enforce(len(subscripts), name.span)
        if cursor.token.text not in _ASSIGNMENTS:
            hints = {
                "(": f"a call assigns its results, as in y = {name.name}(...)"
                if name.name in cursor.kernels
                else f"subscripts go in square brackets, as in {name.name}[i]",
                ",": "a call's targets are whole tensors, as in u, v = f(A, x)",
                ":": "a declaration starts with let",
            }
            raise cursor.unexpected("'=' or '+='", hints.get(cursor.token.text))
        op = cursor.advance().text
        value = parse_term(cursor)
        condition = parse_condition(cursor)
        return Assignment(cursor.since(name.span), target, op, value, condition)
