"""What counts as a number in a text file, token by token, and the errors for what does not."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from sparsec.runtime.files.contents import FileFault
from sparsec.shapes import MAX_EXTENT
from sparsec.tensor import Array

_is_digits = re.compile(r"[+-]?[0-9]{1,30}").fullmatch
# D is Fortran's exponent.
_is_number = re.compile(
    r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)([ed][+-]?[0-9]+)?|inf|infinity|nan)", re.A | re.I
).fullmatch

EXACT_IN_DOUBLE = 2**53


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
    if abs(real) >= EXACT_IN_DOUBLE:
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
