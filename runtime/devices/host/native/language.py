"""The part of Python in which the native runtime is written, since the package has no C compiler to count on.

Its functions never run as Python: `translation` makes machine code of them. Every value is a signed 64-bit word, which
wraps round. `//` and `%` are for words that are not negative. There are assignments, `if`, `while`, `for` over a
`range`, `match` on constants, `min`, `max`, and calls by position. A global name stands for the integer that it has in
Python, and a function's for its address. Types are for mypy alone.
"""

from __future__ import annotations

import platform
from collections.abc import Callable
from ctypes import c_int64
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

WORD = 8

Code = int | Callable[..., object]
"""The address of a function."""

OFFSETS: dict[str, int] = {}
"""Of all records' fields. A name has one offset, so code needs no types to find it."""


class Record(int):
    """The address of some words, which the subclass's annotations name. Python can read and write them too."""

    BYTES: ClassVar[int]

    def __init_subclass__(cls, spacing: int = WORD) -> None:
        for number, name in enumerate(cls.__annotations__):
            assert OFFSETS.setdefault(name, number * spacing) == number * spacing, f"{name} has another offset"
            setattr(cls, name, _field(number * spacing))
        cls.BYTES = len(cls.__annotations__) * spacing


class Words(int):
    """The address of an array of words."""

    def __getitem__(self, index: int) -> int:
        return c_int64.from_address(self + index * WORD).value

    def __setitem__(self, index: int, value: int) -> None:
        c_int64.from_address(self + index * WORD).value = value


def _field(offset: int) -> property:
    def write(record: int, value: int) -> None:
        c_int64.from_address(record + offset).value = value

    return property(lambda record: c_int64.from_address(record + offset).value, write)


class _Native:
    if TYPE_CHECKING:

        def __call__(self, *arguments: object) -> int: ...


@dataclass(frozen=True)
class Static(_Native):
    """Calling it gives the address of that many bytes, which start as zeros."""

    symbol: str
    nbytes: int


@dataclass(frozen=True)
class External(_Native):
    """A function of the C library or of Python's own. Only the low 32 bits of an `int` that it returns are defined."""

    symbol: str


@dataclass(frozen=True)
class Primitive(_Native):
    """An LLVM instruction. If it is `on_place`, its first operand is a pointer to the field or element so written."""

    template: str
    on_place: bool = False
    has_value: bool = True


address = Primitive("ptrtoint ptr {} to i64", on_place=True)
load = Primitive("load atomic i64, ptr {} acquire, align 8", on_place=True)
store = Primitive("store atomic i64 {1}, ptr {0} release, align 8", on_place=True, has_value=False)
exchange = Primitive("atomicrmw xchg ptr {}, i64 {} acq_rel", on_place=True)
fetch_add = Primitive("atomicrmw add ptr {}, i64 {} acq_rel", on_place=True)
fence = Primitive("fence seq_cst", has_value=False)
leading_zeros = Primitive("call i64 @llvm.ctlz.i64(i64 {}, i1 false)")
saturated_sum = Primitive("call i64 @llvm.sadd.sat.i64(i64 {}, i64 {})")
saturated_difference = Primitive("call i64 @llvm.ssub.sat.i64(i64 {}, i64 {})")
saturated_product = Primitive("call i64 @llvm.smul.fix.sat.i64(i64 {}, i64 {}, i32 0)")

_PAUSES = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": 'call void asm sideeffect "isb", ""()'}
pause = Primitive(_PAUSES.get(platform.machine().replace("arm64", "aarch64"), ""), has_value=False)

room = _Native()
"""The address of that many bytes, a constant, which last until the function returns."""
call = _Native()
"""Calls the function at the address that comes first."""
