"""Parses a call of a kernel, and tells one from an assignment of a function's value."""

from __future__ import annotations

from sparsec.diagnostics import Source, error_at
from sparsec.frontend import limits
from sparsec.frontend.lexer import KEYWORDS, Cursor, Lexeme
from sparsec.frontend.syntax import ARITIES, Call, Element, Term
from sparsec.frontend.term_parser import parse_term


def kernel_names(source: Source) -> set[str]:
    """Those that a file with several defines, since a call may come before its kernel."""
    names: set[str] = set()
    cursor = Cursor(source)
    if source.text.count("kernel") > 1:
        while cursor.token.kind is not Lexeme.END:
            if cursor.advance().text == "kernel" and cursor.peek().text in ("(", "<"):
                names.add(cursor.token.text)
    return names


def at_call(cursor: Cursor) -> bool:
    """Whether the statement has several targets, or is `y = f(...)` and no more, where `f` may be a kernel."""
    sign, callee, opener = (cursor.peek(ahead) for ahead in (1, 2, 3))
    if sign.text != "=" or opener.text != "(" or callee.starts_line or opener.starts_line:
        return sign.text == ","
    is_function = callee.text in ARITIES and callee.text not in cursor.kernels
    if is_function or callee.kind is not Lexeme.WORD or callee.text in KEYWORDS or callee.text in cursor.type_names:
        return False
    ahead, depth = 4, 1
    while depth:
        token = cursor.peek(ahead)
        if token.kind is Lexeme.END or token.text in ("{", "}") or (token.text == ":" and depth == 1):
            return False
        ahead, depth = ahead + 1, depth + {"(": 1, ")": -1}.get(token.text, 0)
    return cursor.peek(ahead).starts_line or cursor.peek(ahead).text in (";", "}")


def parse_call(cursor: Cursor) -> Call:
    start, hint = cursor.span, "only a call has several targets, as in u, v = f(A, x); they take no subscripts"
    targets = [_bare(cursor, "a statement")]
    while cursor.accept(","):
        targets.append(_bare(cursor, "a tensor's name"))
        limits.PARAMETERS.enforce(len(targets), start)
    cursor.expect("=", hint)
    if cursor.peek().text != "(":
        raise cursor.unexpected("a call of a kernel", hint)
    callee = _bare(cursor, "a kernel's name")
    arguments: list[Term] = []
    sizes: list[tuple[Element, Term]] = []

    def argument() -> None:
        limits.PARAMETERS.enforce(max(len(arguments), len(sizes)), start)
        if cursor.peek().text == "=":
            name = _bare(cursor, "a size's name")
            cursor.advance()
            sizes.append((name, parse_term(cursor, depth=2)))
        elif sizes:
            raise error_at(cursor.span, "an argument follows a size", "arguments go by position, and come first")
        else:
            arguments.append(parse_term(cursor, depth=2))

    cursor.listed("(", argument)
    return Call(cursor.since(start), tuple(targets), callee, tuple(arguments), tuple(sizes))


def _bare(cursor: Cursor, what: str) -> Element:
    name = cursor.name(what)
    return Element(name.span, name.name, ())
