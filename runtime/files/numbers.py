"""Turn a block of lines into columns of numbers, refusing every token that is not exactly a number.

`parse_carefully` defines what is read, token by token, and words the errors. `parse_quickly` is many times
faster and gives the same columns, or declines.
"""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from sparsec.runtime.files.contents import FileFault
from sparsec.tensor import MAX_EXTENT, Array

# D is Fortran's exponent. Both patterns must also describe a token whose digits have all become 0.
_DIGITS = r"[+-]?[0-9]{1,30}"
_NUMBER = r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eEdD][+-]?[0-9]+)?|(?ai:inf|infinity|nan))"
_is_digits = re.compile(_DIGITS).fullmatch
_is_number = re.compile(_NUMBER).fullmatch

_EXACT_IN_DOUBLE = 2**53
_ZERO_THE_DIGITS = bytes.maketrans(b"123456789", b"000000000")
_ONE_TOKEN_A_LINE = bytes.maketrans(b" \tdD", b"\n\nee")


class Numbers(Enum):
    WHOLE = auto()
    REAL = auto()
    AS_WRITTEN = auto()
    """Integers if all are written as such and fit in 64 bits, else reals."""


@dataclass(frozen=True)
class Column:
    name: str
    numbers: Numbers = Numbers.WHOLE
    low: int = -MAX_EXTENT - 1
    high: int = MAX_EXTENT


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def parse_line(tokens: Sequence[str], columns: Sequence[Column], line: int) -> list[int | float]:
    if len(tokens) != len(columns):
        names = ", ".join(column.name for column in columns)
        expected = f"{len(columns)} numbers" if len(columns) > 1 else "1 number"
        hint = "; separate numbers with spaces" if re.search("[,;]", "".join(tokens)) else ""
        raise FileFault(f"expected {expected} ({names}), but the line is {quoted(' '.join(tokens))}{hint}", line)
    return [_parse_token(token, column, line) for token, column in zip(tokens, columns, strict=True)]


def parse_carefully(lines: Iterable[tuple[int, list[str]]], columns: Sequence[Column]) -> list[Array]:
    """Takes each line's number and tokens."""
    rows = [parse_line(tokens, columns, line) for line, tokens in lines]
    return [np.array([row[at] for row in rows], None if rows else np.int64) for at in range(len(columns))]


def _parse_token(token: str, column: Column, line: int) -> int | float:
    if column.numbers is not Numbers.REAL and _is_digits(token):
        whole = int(token)
        if column.low <= whole <= column.high:
            return whole
        if column.numbers is Numbers.WHOLE:
            raise _out_of_range(token, whole, column, line)
    if not _is_number(token):
        raise FileFault(f"the {column.name} {quoted(token)} {_why_no_number(token)}", line)
    real = float(token.lower().replace("d", "e"))
    if math.isinf(real) and "inf" not in token.lower():
        raise FileFault(f"the {column.name} {quoted(token)} is too large for f64", line)
    if column.numbers is not Numbers.WHOLE:
        return real
    if not real.is_integer():
        raise FileFault(f"the {column.name} {quoted(token)} is not a whole number", line)
    if not column.low <= real <= column.high:
        raise _out_of_range(token, real, column, line)
    if abs(real) >= _EXACT_IN_DOUBLE:
        raise FileFault(f"the {column.name} {quoted(token)} may have been rounded; write it in plain digits", line)
    return int(real)


def _out_of_range(token: str, number: float, column: Column, line: int) -> FileFault:
    if abs(number) > MAX_EXTENT:
        cause = "does not fit in 64 bits"
    elif number < column.low:
        cause = "is out of range: this format counts from 1" if column.low == 1 else f"is below {column.low}"
    else:
        cause = f"is out of range: the largest allowed is {column.high}"
    return FileFault(f"the {column.name} {quoted(token)} {cause}", line)


def _why_no_number(token: str) -> str:
    if "," in token.strip(",") and _is_number(token.replace(".", "").replace(",", ".")):
        return "has a decimal comma or a thousands separator; write a decimal point, and no separators"
    if re.fullmatch(r"[+-]?[0-9]*\.[0-9]*[+-][0-9]{3}", token):
        return "is not a number: its exponent lacks the E"
    if not token.isascii():
        return f"is not a number: it holds {next(char for char in token if not char.isascii())!a}, which is not ASCII"
    return "is not a number"


def parse_quickly(block: bytes, columns: Sequence[Column]) -> list[Array] | None:
    """Parse lines without comments with SciPy's reader, or return None if anything about them is in doubt.

    That reader is fast and rounds correctly, but misreads or crashes on text that is not clean. So it is only given
    numbers that were vetted here. With its digits zeroed, a block has few distinct lines, which makes vetting cheap.
    """
    outlines = set(block.translate(_ZERO_THE_DIGITS).split(b"\n"))
    clean = re.compile(rf"[ \t]*(?:{_NUMBER}(?:[ \t]+{_NUMBER}){{{len(columns) - 1}}}[ \t]*)?".encode())
    if not all(map(clean.fullmatch, outlines)):
        return None
    table = _read_doubles(block)
    if table is None:
        return None
    parsed = []
    for at, column in enumerate(columns):
        numbers = table[at :: len(columns)]
        spellings = (line.split()[at].decode() for line in outlines if line.strip())
        if column.numbers is Numbers.WHOLE or (
            column.numbers is Numbers.AS_WRITTEN and all(map(_is_digits, spellings))
        ):
            if not _are_whole_within(numbers, column):
                return None
            numbers = numbers.astype(np.int64)
        parsed.append(numbers)
    return parsed


def _read_doubles(block: bytes) -> Array | None:
    """Every token of the block in turn, as the one column of a Matrix Market array."""
    import scipy.io

    tokens = b"\n" + block.translate(_ONE_TOKEN_A_LINE, b"+") + b"\n"
    characters = np.frombuffer(tokens, np.uint8)
    blank = characters == ord("\n")
    starts = blank[:-1] > blank[1:]
    count = np.count_nonzero(starts)
    if count == 0:
        return None
    header = b"%%%%MatrixMarket matrix array real general\n%d 1" % count
    try:
        table: Array = np.ravel(scipy.io.mmread(io.BytesIO(header + tokens)))
    except (ValueError, OverflowError):
        return None
    if b"-" in tokens and not table.all():  # SciPy drops the sign of a zero.
        table[(table == 0) & (characters[1:][starts] == ord("-"))] = -0.0
    overflowed = np.isinf(table).any() and np.isinf(table).sum() != tokens.lower().count(b"inf")
    return None if overflowed else table


def _are_whole_within(numbers: Array, column: Column) -> bool:
    low, high = max(column.low, 1 - _EXACT_IN_DOUBLE), min(column.high, _EXACT_IN_DOUBLE - 1)
    return bool(low <= numbers.min() and numbers.max() <= high and (numbers == np.floor(numbers)).all())
