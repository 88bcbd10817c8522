"""Reads a spec's file, and those that it imports. All are read at once, so that what follows sees one text of each."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sparsec.diagnostics import Error, Source, Span, did_you_mean, error_at
from sparsec.frontend import limits
from sparsec.frontend.lexer import Cursor, Lexeme

_MOST_FROM_A_STREAM = 1 << 26


def read_text(name: str, most: int | None = None) -> Source:
    """A file as any editor saves it."""
    try:
        with Path(name).open(encoding="utf-8-sig", errors="replace") as file:
            # An endless stream, such as /dev/zero, must not fill the memory.
            text = file.read(most if Path(name).is_file() else _MOST_FROM_A_STREAM)
    except (OSError, ValueError) as fault:
        raise Error(f"cannot read {name}: {getattr(fault, 'strerror', None) or fault}") from None
    if text.startswith("\ufffd\ufffd") and "\0" in text[:4]:
        raise Error(f"{name} is in UTF-16; save it as UTF-8")
    return Source(name, text)


def with_imports(source: Source) -> Source:
    """The source itself if it has its imports already, as one from a manifest has."""
    return source if source.imports is not None or '"' not in source.text else _Reader().completed(source, ())


def import_lines(source: Source) -> Iterator[tuple[str, Span]]:
    """Each path as written, and its place."""
    if not ('"' in source.text and re.search(r"\bimport\b", source.text)):
        return
    cursor = Cursor(source)
    while cursor.token.kind is not Lexeme.END:
        if cursor.advance().text == "import" and cursor.token.kind is Lexeme.STRING:
            yield cursor.token.text[1:-1], cursor.span


class _Reader:
    def __init__(self) -> None:
        self._read: dict[str, Source] = {}
        self._files = self._characters = 0

    def completed(self, source: Source, importers: tuple[Source, ...]) -> Source:
        # Text, and a pipe, have no folder. A link imports what lies beside the file that it stands for.
        path = Path(source.name)
        folder = (path.resolve() if path.is_symlink() else path).parent if _is_file(source.name) else Path()
        chain = (*importers, source)
        imports = {written: self._imported(folder / written, span, chain) for written, span in import_lines(source)}
        return replace(source, imports=imports)

    def _imported(self, path: Path, span: Span, chain: tuple[Source, ...]) -> Source:
        name = str(path)
        if not _is_file(name):
            raise _not_a_file(path, span)
        identity = os.path.realpath(name)
        if identity in self._read:
            return self._read[identity]
        for place, importer in enumerate(chain):
            if os.path.realpath(importer.name) == identity:
                circle = " imports ".join(each.name for each in (*chain[place:], importer))
                raise error_at(span, f"the import is circular: {circle}", "move what they share to a file of its own")
        self._files += 1
        limits.IMPORTS.enforce(self._files, span)
        try:
            source = read_text(name, limits.IMPORTED_CHARACTERS.most + 1)
        except Error as fault:
            raise error_at(span, str(fault)) from None
        self._characters += len(source.text)
        limits.IMPORTED_CHARACTERS.enforce(self._characters, span)
        self._read[identity] = self.completed(source, chain)
        return self._read[identity]


def _is_file(name: str) -> bool:
    return os.path.isfile(name)  # noqa: PTH113 - takes any text.


def _not_a_file(path: Path, span: Span) -> Error:
    if os.path.exists(path):  # noqa: PTH110 - takes any text.
        return error_at(span, f"cannot import {path}: it is not a regular file")
    try:
        near = did_you_mean(path.name, [each.name for each in path.parent.glob("*.spec")])
    except (OSError, ValueError):
        near = None
    base = "the file that imports it" if _is_file(span.source.name) else "the working directory"
    return error_at(span, f"cannot import {path}: there is no such file", near or f"a path is relative to {base}")
