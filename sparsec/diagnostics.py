"""Errors and warnings that are the user's to act on, and the places in a text that they point at."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import PurePath

_EXCERPT_WIDTH = 160


class Error(Exception):
    """A bad spec, pipeline, input or set-up. The message is complete as it stands."""


class SparsecWarning(UserWarning):
    """Something went ahead, but perhaps not as the user meant."""


_collected: ContextVar[list[str] | None] = ContextVar("collected warnings", default=None)


def warn(message: str) -> None:
    """Warn about what is being compiled."""
    if (messages := _collected.get()) is None:
        warnings.warn(message, SparsecWarning, stacklevel=3)
    else:
        messages.append(message)


def warn_at(span: Span | None, message: str, hint: str) -> None:
    warn("\n".join([*((f"{span}: {message}", span.excerpt()) if span else (message,)), f"  hint: {hint}"]))


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Hold back what this thread gives to `warn`. `warnings.catch_warnings` would catch those of every thread."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


@dataclass(frozen=True)
class Source:
    name: str
    text: str = field(repr=False)
    imports: Mapping[str, Source] | None = field(default=None, compare=False, repr=False)
    """By their paths as written, or None until they are read. A file that is reached twice is one object."""

    def imported(self) -> list[Source]:
        """All that it imports, directly or not: each once, and after those that it needs."""
        found: dict[int, Source] = {}

        def visit(source: Source) -> None:
            for _, each in sorted((source.imports or {}).items()):
                if id(each) not in found:
                    visit(each)
                    found[id(each)] = each

        visit(self)
        return list(found.values())


@dataclass(frozen=True)
class Span:
    """The characters from `start` up to `stop` of a source."""

    source: Source
    start: int
    stop: int
    calls: tuple[Span, ...] = ()
    """Those that led to this place of a kernel, innermost first."""

    def called_from(self, call: Span) -> Span:
        return Span(self.source, self.start, self.stop, (*self.calls, call))

    @property
    def place(self) -> str:
        """Without the file's folder, for text that compiled code holds."""
        return f"{PurePath(self.source.name).name}:{self.line}:{self.column}"

    @property
    def line_text(self) -> str:
        """Such as "line 5", or in a callee "line 5 of solvers.spec, called in line 12"."""
        if not self.calls:
            return f"line {self.line}"
        file = "" if self.source is self.calls[-1].source else f" of {PurePath(self.source.name).name}"
        return f"line {self.line}{file}, called in line {self.calls[-1].line}"

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The span's line, cut to a window if it is long, with a caret under the span's start."""
        offset = self.column - 1
        line = self.source.text[self.start - offset :].partition("\n")[0].rstrip()
        skipped = max(0, offset - _EXCERPT_WIDTH // 2) if len(line) > _EXCERPT_WIDTH else 0
        before = line[skipped:offset].ljust(offset - skipped).expandtabs(4)
        calls = "".join(f"\n  called from {call}" for call in self.calls)
        return f"  {line[skipped : skipped + _EXCERPT_WIDTH].expandtabs(4)}\n  {' ' * len(before)}^{calls}"


@dataclass(frozen=True)
class Diagnostic:
    message: str
    span: Span | None = None
    hint: str | None = None
    types: str = ""
    """Those of the generic kernel that it is in, as in "T = f32"."""

    def __str__(self) -> str:
        message = self.message + (f" (with {self.types})" if self.types else "")
        lines = [f"{self.span}: error: {message}", self.span.excerpt()] if self.span else [message]
        return "\n".join(lines + ([f"  hint: {self.hint}"] if self.hint else []))


class SourceError(Error):
    """One or more faults in a spec or a pipeline string."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = diagnostics


def error_at(span: Span | None, message: str, hint: str | None = None) -> SourceError:
    return SourceError(Diagnostic(message, span, hint))


def did_you_mean(name: str, known: Sequence[str]) -> str | None:
    """A hint with the nearest known name, if any is near."""
    nearest = get_close_matches(name, known, n=1, cutoff=0.5)
    return f"did you mean {nearest[0]}?" if nearest else None


def check_names(given: Iterable[str], known: Sequence[str], complaint: str) -> None:
    """Refuse a name that is not known. The `complaint` leads up to it, as in "spmv has no argument"."""
    for name in given:
        if name not in known:
            hint = did_you_mean(name, known) or f"it has {', '.join(known) or 'none'}"
            raise Error(f"{complaint} {name}; {hint}")
