"""Parses kernels and statements. After an error it goes on at the next statement or definition."""

from __future__ import annotations

from typing import TypeVar

from sparsec.diagnostics import Source, SourceError, did_you_mean, error_at
from sparsec.frontend import limits
from sparsec.frontend.encoding_parser import parse_layout
from sparsec.frontend.faults import Faults
from sparsec.frontend.lexer import MLIR_WRAPPER, Cursor, Lexeme
from sparsec.frontend.syntax import (
    TYPES,
    Assignment,
    Declaration,
    Element,
    Kernel,
    Name,
    Repetition,
    Spec,
    Statement,
    flattened,
)
from sparsec.frontend.term_parser import CONTINUE_HINT, FOREIGN_TYPES, parse_condition, parse_subscripts, parse_term
from sparsec.ir.types import DType

Definition = TypeVar("Definition")

_ASSIGNMENTS = ("=", "+=", "-=")
_EXAMPLE = "a kernel looks like: kernel spmv(A: f64[M, K] csr, x: f64[K]) -> (y: f64[M]) { y[i] = A[i, j] * x[j] }"


def parse_spec(source: Source) -> Spec:
    return _Parser(source).spec()


def _define(definitions: dict[str, Definition], name: Name, definition: Definition, what: str) -> None:
    if name.name in definitions:
        raise error_at(name.span, f"the {what} {name.name} is defined twice")
    definitions[name.name] = definition


class _Parser:
    def __init__(self, source: Source) -> None:
        self._cursor = Cursor(source)
        self._faults = Faults()

    def spec(self) -> Spec:
        cursor, spec = self._cursor, Spec(self._cursor.source, {}, {})
        while cursor.token.kind is not Lexeme.END:
            start = cursor.position
            try:
                self._definition(spec)
            except SourceError as error:
                self._faults.add(error)
                cursor.open_brackets = 0
                while cursor.position == start or not self._at_definition():
                    cursor.advance()
        if not spec.kernels:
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
        elif not cursor.accept(";"):
            raise cursor.unexpected("'kernel' or 'encoding'", _EXAMPLE)

    def _kernel(self) -> Kernel:
        cursor = self._cursor
        name = cursor.name("the kernel's name")
        arguments = cursor.listed("(", lambda: self._declaration(cursor.name("an argument's name")))
        cursor.expect("->", "the results follow the arguments, as in -> (y: f64[M])")
        results = cursor.listed("(", self._result) if cursor.token.text == "(" else (self._result(),)
        if not results:
            raise error_at(name.span, f"the kernel {name.name} has no result")
        limits.PARAMETERS.enforce(max(len(arguments), len(results)), name.span)
        body = self._block(0)
        limits.STATEMENTS.enforce(sum(1 for _ in flattened(body)), name.span)
        return Kernel(name, arguments, results, body)

    def _result(self) -> Declaration | Name:
        name = self._cursor.name("a result's name")
        return self._declaration(name) if self._cursor.token.text == ":" else name

    def _declaration(self, name: Name) -> Declaration:
        cursor = self._cursor
        cursor.expect(":", f"a declaration looks like {name.name}: f64[M, K] csr")
        dtype = self._element_type()
        if cursor.token.text == "(":
            raise cursor.unexpected("'['", f"a shape goes in square brackets, as in {dtype}[M, K]")
        shape = cursor.listed("[", lambda: parse_term(cursor)) if cursor.token.text == "[" else ()
        limits.RANK.enforce(len(shape), name.span)
        is_named = cursor.token.kind is Lexeme.WORD and cursor.peek().text != ":"
        is_written = cursor.token.text == MLIR_WRAPPER or (cursor.token.text == "{" and cursor.open_brackets > 0)
        layout = parse_layout(cursor) if (is_named or is_written) and not cursor.at_line_end else None
        return Declaration(name, dtype, shape, layout)

    def _element_type(self) -> DType:
        name = self._cursor.name("an element type")
        if name.name in TYPES:
            return TYPES[name.name]
        lowered = name.name.lower()
        hint = f"write {FOREIGN_TYPES[lowered]}" if lowered in FOREIGN_TYPES else did_you_mean(lowered, list(TYPES))
        raise error_at(name.span, f"unknown element type {name.name}", hint or f"the types are {' '.join(TYPES)}")

    def _block(self, nesting: int) -> tuple[Statement, ...]:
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
            except SourceError as error:
                self._faults.add(error)
                self._skip_statement(start)
        return tuple(statements)

    def _end_statement(self) -> None:
        cursor = self._cursor
        if not cursor.at_line_end and cursor.token.text not in (";", "}"):
            raise cursor.unexpected("the end of the statement", "compare with ==" if cursor.token.text == "=" else None)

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
        return cursor.token.text in ("let", "repeat") or not cursor.peek(ahead).starts_line

    def _statement(self, nesting: int) -> Statement:
        cursor, start = self._cursor, self._cursor.span
        if cursor.accept("let"):
            return self._declaration(cursor.name("a temporary's name"))
        if not cursor.accept("repeat"):
            return self._assignment()
        limits.REPEATS.enforce(nesting + 1, start)
        if cursor.token.text in ("while", "{"):
            raise cursor.unexpected("the most rounds to run", "write repeat 100 { ... } or repeat 100 while c { ... }")
        count = parse_term(cursor)
        condition = parse_condition(cursor, "while")
        return Repetition(cursor.since(start), count, condition, self._block(nesting + 1))

    def _assignment(self) -> Assignment:
        cursor = self._cursor
        if cursor.token.text in ("+", "-", "*", "/", "where", "and", "or"):
            raise error_at(cursor.span, f"a statement cannot start with '{cursor.token.text}'", CONTINUE_HINT)
        if cursor.token.text in ("while", "for", "if", "return") and cursor.peek().text not in ("[", *_ASSIGNMENTS):
            hints = {"while": "write repeat 100 while c { ... }", "return": "assign to the results: they are returned"}
            raise cursor.unexpected("a statement", hints.get(cursor.token.text))
        name = cursor.name("a statement")
        subscripts = parse_subscripts(cursor) if cursor.token.text == "[" else ()
        target = Element(cursor.since(name.span), name.name, subscripts)
        limits.RANK.enforce(len(subscripts), name.span)
        if cursor.token.text not in _ASSIGNMENTS:
            hints = {
                "(": f"subscripts go in square brackets, as in {name.name}[i]",
                ":": "a declaration starts with let",
            }
            raise cursor.unexpected("'=' or '+='", hints.get(cursor.token.text))
        op = cursor.advance().text
        value = parse_term(cursor)
        condition = parse_condition(cursor)
        return Assignment(cursor.since(name.span), target, op, value, condition)
