"""Tokens, and the cursor over them that the parsers share."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator
from enum import Enum
from itertools import islice
from typing import NamedTuple, TypeVar

from sparsec.diagnostics import Source, SourceError, Span, error_at, warn_at
from sparsec.frontend import limits
from sparsec.frontend.syntax import Name

Item = TypeVar("Item")

MLIR_WRAPPER = "#sparse_tensor.encoding"
KEYWORDS = frozenset({"let", "repeat", "while", "where", "and", "or", "not", "inf", "nan", "true", "false"})

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?j?"
_TOKEN = re.compile(
    rf"""(?P<newline>[\r\n]+)
    | (?P<wrapper>{re.escape(MLIR_WRAPPER)}(?=<))
    | (?P<blank>(?:[^\S\r\n]|\ufeff)+ | (?:\#|//)[^\r\n]*)
    | (?P<number>{_NUMBER}[\w.]*)
    | (?P<string>"[^"\r\n]*")
    | (?P<word>\w+)
    | (?P<symbol>-> | \*\* | && | \|\| | [-+*/=!<>]= | .)""",
    re.VERBOSE,
)
_DIVISION = re.compile(r"//\s*(?:[0-9]+|\w+\[[\w, ]*\])[\s)\]}]*")
"""A comment that holds nothing but an operand."""
_HABITS = {
    "^": "write a ** b for a power, and a != b for an exclusive or",
    "@": "write a product with its indices, as in y[i] = A[i, j] * x[j]",
    "&&": "write and",
    "&": "write and",
    "||": "write or",
    "|": "write or",
    "!": "write not",
    "~": "write not",
    "%": "write a mod b",
    "?": "write select(c, a, b)",
    "if": "write e where c, or select(c, a, b)",
    "for": "there are no loops over indices: a statement covers every value of its indices",
    "*=": "write the product out, as in y[i] = y[i] * e",
    "/=": "write the quotient out, as in y[i] = y[i] / e",
    ".": "a name has only letters, digits and _; to transpose, swap the indices",
    "'": "a name has only letters, digits and _; to transpose, swap the indices",
    "\\": "a statement continues on the next line while ( or [ is open",
    "where": "where ends a statement or the body of a reduction; inside an expression, use select(c, a, b)",
}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class Lexeme(Enum):
    WORD = "word"
    NUMBER = "number"
    STRING = "string"
    SYMBOL = "symbol"
    WRAPPER = "wrapper"
    END = "end"


class Token(NamedTuple):
    kind: Lexeme
    text: str
    start: int
    starts_line: bool


def _tokens(text: str) -> Iterator[Token]:
    starts_line, stop = True, 0
    for found in _TOKEN.finditer(text):
        if found.lastgroup == "newline":
            starts_line = True
        elif found.lastgroup != "blank":
            yield Token(Lexeme(found.lastgroup), found.group(), found.start(), starts_line)
            starts_line, stop = False, found.end()
    yield Token(Lexeme.END, "", stop, True)


def warn_of_divisions(source: Source) -> None:
    """`a // 2` is `a` and a comment."""
    follows_value = False
    for found in _TOKEN.finditer(source.text) if "//" in source.text else ():
        if follows_value and _DIVISION.fullmatch(found.group()):
            warn_at(Span(source, *found.span()), "// starts a comment, so this is ignored", "to divide, write floordiv")
        if found.lastgroup != "blank":
            follows_value = found.lastgroup in ("word", "number") or found.group() in ")]"


class Cursor:
    """A place among the tokens. Line ends are no tokens: they count only where a parser asks for `at_line_end`."""

    def __init__(self, source: Source) -> None:
        limits.CHARACTERS.enforce(len(source.text), Span(source, 0, 0))
        self.source = source
        self.position = 0
        self.open_brackets = 0
        self.kernels: set[str] = set()
        """Those that a statement may call."""
        self.type_names: tuple[str, ...] = ()
        """Of the generic kernel that is being read."""
        self._unread = _tokens(source.text)
        self._tokens: list[Token] = []

    @property
    def token(self) -> Token:
        return self._tokens[self.position] if self.position < len(self._tokens) else self.peek(0)

    def peek(self, ahead: int = 1) -> Token:
        """Tokens are read as they are needed, so that a fault early in a huge text is reported at once."""
        self._tokens += islice(self._unread, max(self.position + ahead + 1 - len(self._tokens), 0))
        return self._tokens[min(self.position + ahead, len(self._tokens) - 1)]

    @property
    def span(self) -> Span:
        return Span(self.source, self.token.start, self.token.start + len(self.token.text))

    def since(self, start: Span) -> Span:
        """From `start` to the end of the last token taken."""
        last = self._tokens[self.position - 1]
        return Span(self.source, start.start, last.start + len(last.text))

    @property
    def at_line_end(self) -> bool:
        return self.token.starts_line and not self.open_brackets

    def advance(self) -> Token:
        token = self.token
        self.position += token.kind is not Lexeme.END
        return token

    def accept(self, text: str) -> bool:
        found = self.token.text == text
        self.position += found
        return found

    def expect(self, text: str, hint: str | None = None) -> None:
        if not self.accept(text):
            raise self.unexpected(f"'{text}'", hint)

    def name(self, what: str = "a name") -> Name:
        token, span = self.token, self.span
        if token.kind is not Lexeme.WORD:
            raise self.unexpected(what)
        if token.text in KEYWORDS:
            raise error_at(span, f"expected {what}, found the keyword {token.text}")
        limits.TOKEN_LENGTH.enforce(len(token.text), span)
        if not token.text.isascii():
            raise error_at(
                span, f"the name {token.text} is not ASCII", "use the letters a to z and A to Z, digits and _"
            )
        self.advance()
        return Name(span, token.text)

    def number(self) -> int | float | complex:
        text = self.token.text
        limits.TOKEN_LENGTH.enforce(len(text), self.span)
        if not re.fullmatch(_NUMBER, text):
            hint = "numbers look like 2, 0.5, 1e-3 or 2j, and take their type from the statement; a product needs *"
            raise error_at(self.span, f"{text} is not a number", hint)
        self.advance()
        if text.isdigit():
            return int(text)
        return complex(text) if text.endswith("j") else float(text)

    def integer(self, what: str) -> int:
        if self.token.kind is not Lexeme.NUMBER or not self.token.text.isdigit():
            raise self.unexpected(what)
        return int(self.number().real)

    def listed(self, opener: str, item: Callable[[], Item]) -> tuple[Item, ...]:
        """Items between brackets, with commas between them and perhaps after the last."""
        start, closer = self.span, _CLOSERS[opener]
        self.expect(opener)
        self.open_brackets += 1
        items = []
        while self.token.text != closer:
            items.append(item())
            if not self.accept(","):
                break
        self.close(start, f"',' or '{closer}'")
        return tuple(items)

    def close(self, opener: Span, expected: str = "')'") -> None:
        """Take the bracket that matches the one at `opener`."""
        text = self.source.text[opener.start]
        if not self.accept(_CLOSERS[text]):
            unclosed = f"the {text} at line {opener.line}, column {opener.column} is still open"
            raise self.unexpected(expected, unclosed if self.token.starts_line else None)
        self.open_brackets -= 1

    def unexpected(self, expected: str, hint: str | None = None) -> SourceError:
        return error_at(self.span, f"expected {expected}, found {self._found()}", _HABITS.get(self.token.text, hint))

    def _found(self) -> str:
        text = self.token.text
        if self.token.kind is Lexeme.END:
            return "the end of the text"
        if len(text) == 1 and not (text.isascii() and text.isprintable()):
            return f"the character U+{ord(text):04X} {unicodedata.name(text, '')}".rstrip()
        return f"'{text[:40]}'"
