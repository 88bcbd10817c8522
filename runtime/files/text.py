"""What the text formats share: header lines, then a table of entries that is read and written a block at a time."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import BinaryIO, TextIO

import numpy as np

from sparsec.diagnostics import Error
from sparsec.memory import require_memory
from sparsec.progress import Report
from sparsec.runtime.files.contents import FileFault
from sparsec.runtime.files.numbers import Column, parse_carefully, parse_line
from sparsec.runtime.files.quick import parse_quickly
from sparsec.tensor import Array, index_type

BLOCK_CHARACTERS = 1 << 20
MAX_LINE_CHARACTERS = 1 << 20
QUICK_FROM_CHARACTERS = 1 << 16
"""Less than this is parsed sooner than SciPy is imported."""

_ENTRIES_A_BLOCK = 1 << 16
# Only at the start of a token: `50%` and `1.#INF` must not read as 50 and 1.
_COMMENT = re.compile(r"[%#](?<!\S.).*")


class TextFile:
    """A position in a text file, where % and # start comments."""

    def __init__(self, stream: TextIO, on_block: Callable[[], object]) -> None:
        self.line = 0
        """The number of the last line read."""
        self.comments: list[str] = []
        """The first few comment lines of the header."""
        self.doubts: list[tuple[int, str]] = []
        """Lines that deserve a warning, and why."""
        self._stream = stream
        self._on_block = on_block
        self._lookahead: deque[str] = deque()

    @contextmanager
    def blaming_line(self) -> Iterator[None]:
        """Place any `Error` raised inside at the last line read."""
        try:
            yield
        except Error as error:
            raise FileFault(str(error), self.line) from None

    def next_line(self) -> str | None:
        """The next line that is not blank, as it stands; None at the end."""
        while line := self._take_line():
            if line.strip():
                return line.strip()
        return None

    def next_tokens(self) -> list[str] | None:
        """The tokens of the next line that has any; None at the end."""
        while (line := self.next_line()) is not None:
            if tokens := _tokens(line):
                return tokens
            if len(self.comments) < 8:
                self.comments.append(line)
        return None

    def peek_tokens(self, count: int) -> list[list[str]]:
        """What the next calls of `next_tokens` will give. Only the comments before the first are consumed."""
        first = self.next_tokens()
        if first is None:
            return []
        start, found, passed = self.line - 1, [first], [" ".join(first) + "\n"]
        while len(found) < count and (line := self._take_line()):
            tokens = _tokens(line)
            found += [tokens] if tokens else []
            passed.append(" ".join(tokens) + "\n")
        self.line, self._lookahead = start, deque(passed)
        return found

    def read_sizes(self, names: Sequence[str]) -> list[int]:
        tokens = self.next_tokens()
        if tokens is None:
            raise FileFault(f"the file ends before the line with the {', '.join(names)}", self.line)
        return [int(size) for size in parse_line(tokens, [Column(name, low=0) for name in names], self.line)]

    def read_entries(
        self, indices: Sequence[Column], values: Sequence[Column], count: int | None
    ) -> tuple[Array, Array]:
        """The rest of the file, an entry a line: 1-based indices, then no value, a value, or a complex one's parts.

        Gives the 0-based coordinates, and the values, which are 1 where the file has none.
        """
        with self.blaming_line():
            table = _Table(len(indices), count)
        start = self.line
        if count is None or count > _ENTRIES_A_BLOCK:
            _keep_scratch_memory()
        while block := self._take_block():
            parsed = _parse_block(block, [*indices, *values], _numbered_tokens(block, self.line + 1))
            if count is not None and table.filled + len(parsed[0]) > count:
                line, _ = next(islice(_numbered_tokens(block, self.line + 1), count - table.filled, None))
                raise FileFault(f"one entry too many: line {start} promises {count}", line)
            table.append(parsed[: len(indices)], _combined(parsed[len(indices) :], len(parsed[0])))
            self.line += _count_lines(block)
        if count is not None and table.filled < count:
            raise FileFault(
                f"the file ends after {table.filled} of the {count} entries that line {start} promises", self.line
            )
        return table.coords[:, : table.filled], table.values[: table.filled]

    def read_long_line(self, column: Column, count: int) -> Array:
        """The next line that is not blank, of any length, which must hold `count` whole numbers."""
        require_memory(8 * count, f"a line of {count} numbers")
        numbers, filled = np.empty(count, np.int64), 0
        for piece in self._pieces_of_line() if count else ():
            tokens = piece.split()
            [parsed] = _parse_block("\n".join(tokens), [column], ((self.line, [token]) for token in tokens))
            if filled + len(parsed) > count:
                raise FileFault(f"expected {count} numbers (each a {column.name}), but there are more", self.line)
            numbers[filled : filled + len(parsed)] = parsed
            filled += len(parsed)
        if filled < count:
            raise FileFault(f"expected {count} numbers (each a {column.name}), but there are {filled}", self.line)
        return numbers

    def line_of_entry(self, start: int, entry: int) -> int:
        """Where an entry stands, in a table that follows line `start`. Reads the file anew, so only for messages."""
        if not self._stream.seekable():
            return start
        self._stream.seek(0)
        lines = (number for number, line in enumerate(self._stream, 1) if number > start and _tokens(line))
        return next(islice(lines, entry, None), start)

    def _take_line(self) -> str:
        line = self._lookahead.popleft() if self._lookahead else self._rest_of_line("")
        self.line += bool(line)
        if "\0" in line:
            raise FileFault(
                "this is not plain text; if it is UTF-16, save it as UTF-8, and name a gzip file .gz", self.line
            )
        return line

    def _take_block(self) -> str:
        """Whole lines, each with its newline and without its comment."""
        block = "".join(self._lookahead) + self._stream.read(BLOCK_CHARACTERS)
        self._lookahead.clear()
        self._on_block()
        block += self._rest_of_line(block)
        if block and not block.endswith("\n"):
            block += "\n"
        return _COMMENT.sub("", block) if "%" in block or "#" in block else block

    def _rest_of_line(self, before: str) -> str:
        rest = self._stream.readline(MAX_LINE_CHARACTERS + 1)
        if len(rest) > MAX_LINE_CHARACTERS:
            line = self.line + before.count("\n") + 1
            raise FileFault(f"the line is longer than {MAX_LINE_CHARACTERS} characters", line)
        return rest

    def _pieces_of_line(self) -> Iterator[str]:
        """The next line that is not blank, cut between tokens."""
        cut_token, started = "", False
        self.line += 1
        while piece := self._stream.readline(BLOCK_CHARACTERS):
            self._on_block()
            started = started or not piece.isspace()
            piece, cut_token = cut_token + piece, ""
            if not piece[-1].isspace():
                cut_token = piece.rsplit(maxsplit=1)[-1]
            if len(cut_token) > MAX_LINE_CHARACTERS:
                break
            yield piece.removesuffix(cut_token)
            if piece.endswith("\n"):
                if started:
                    return
                self.line += 1
        yield cut_token


class _Table:
    """Entries in their final arrays, so that a large file is never in memory twice."""

    def __init__(self, rank: int, count: int | None) -> None:
        self.filled = 0
        self.coords = np.empty((rank, 0), np.int32)
        self.values: Array = np.empty(0, np.int64)
        self._reserve(count or 0, self.coords, self.values)

    def append(self, indices: Sequence[Array], values: Array) -> None:
        stop = self.filled + len(values)
        largest = max((int(index.max(initial=0)) for index in indices), default=0)
        self._reserve(stop, np.empty(0, index_type(largest)), values)
        for row, index in zip(self.coords, indices, strict=True):
            row[self.filled : stop] = index - 1
        self.values[self.filled : stop] = values
        self.filled = stop

    def _reserve(self, count: int, like_coords: Array, like_values: Array) -> None:
        """Make room for that many entries, and widen the types to those of the examples."""
        rank, capacity = self.coords.shape
        types = np.result_type(self.coords, like_coords), np.result_type(self.values, like_values)
        if count <= capacity and types == (self.coords.dtype, self.values.dtype):
            return
        if count > capacity:
            capacity = max(count, 2 * capacity)
        coords, values = self.coords[:, : self.filled], self.values[: self.filled]
        if not self.filled:  # Let go of the room reserved for other types.
            self.coords, self.values = coords, values = coords.copy(), values.copy()
        require_memory(capacity * (rank * types[0].itemsize + types[1].itemsize), f"a list of {capacity} entries")
        self.coords, self.values = np.empty((rank, capacity), types[0]), np.empty(capacity, types[1])
        self.coords[:, : self.filled], self.values[: self.filled] = coords, values


def write_table(file: BinaryIO, coords: Array, values: Array | None, report: Report) -> None:
    """An entry a line, counted from 1. A real is written so that it reads back as the same double."""
    count = coords.shape[1]
    for start in range(0, count, _ENTRIES_A_BLOCK):
        part = slice(start, start + _ENTRIES_A_BLOCK)
        columns = list(coords[:, part].astype(np.int64) + 1)
        if values is not None:
            columns += _parts(values[part])
        lines = map(" ".join, zip(*(map(repr, column.tolist()) for column in columns), strict=True))
        file.write(("\n".join(lines) + "\n").encode())
        report(start, count)


def _parts(values: Array) -> list[Array]:
    if values.dtype.kind == "c":
        return [values.real, values.imag]
    return [values.astype(np.int8) if values.dtype == bool else values]


def _combined(parts: Sequence[Array], count: int) -> Array:
    if len(parts) == 2:
        return np.stack(parts, axis=1, dtype=np.float64).view(np.complex128).reshape(-1)
    return parts[0] if parts else np.ones(count)


def _keep_scratch_memory() -> None:
    """glibc keeps freed memory up to twice the largest allocation yet freed, so free a large, untouched one.

    Otherwise the system maps every block's temporaries anew, which doubles the time of a load.
    """
    np.empty(24 << 20, np.uint8)


def _count_lines(block: str) -> int:
    """Several times faster than `str.count`."""
    return int(np.count_nonzero(np.frombuffer(block.encode(), np.uint8) == ord("\n")))


def _tokens(line: str) -> list[str]:
    return _COMMENT.sub("", line).split()


def _numbered_tokens(block: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(block.split("\n"), first_line):
        if tokens := line.split():
            yield number, tokens


def _parse_block(block: str, columns: Sequence[Column], lines: Iterable[tuple[int, list[str]]]) -> list[Array]:
    """`lines` is the same text as `block`, numbered and split, which is only done if the quick way declines."""
    parsed = parse_quickly(block.encode(), columns) if len(block) >= QUICK_FROM_CHARACTERS else None
    return parsed or parse_carefully(lines, columns)
