"""Sines and cosines of any angle: whole quarter turns are taken off, and a Taylor series does the rest."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from sparsec.codegen.formulas.bits import (
    Rarely,
    absolute,
    bits_of,
    convert,
    from_bits,
    multiply_add,
    nearest_integer,
    polynomial,
    reinterpret,
)
from sparsec.codegen.formulas.elementary import is_double, pieces_of
from sparsec.ir.scalar import Expr, constant, equal, select, unequal
from sparsec.ir.types import DType

_SHORT_BITS = 23
"""Below that power of two, the number of quarter turns times a piece of pi is exact."""
_WORDS, _POINT = 20, 1280
"""The bits of 1 / (2 pi) that the greatest `f64` reaches, and those of pi that they are worked out from."""


@dataclass(frozen=True)
class Angle:
    """So many quarter turns, and a rest of at most half of one."""

    quarters: Expr
    rest: Expr

    def sine(self, ahead: int = 0) -> Expr:
        r, square, bits = self.rest, self.rest * self.rest, self.rest.type.element.bits
        terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(18 if is_double(r) else 11)]
        sine = select(equal(r, 0), r, multiply_add(r * square, polynomial(square, terms[3::2]), r))
        quarters = convert(self.quarters, DType(f"i{bits}")) + ahead
        size = select(equal(quarters & 1, 0), sine, polynomial(square, terms[::2]))
        return from_bits(bits_of(size) ^ (quarters & 2) << bits - 2)

    def cosine(self) -> Expr:
        return self.sine(ahead=1)


def sin(x: Expr) -> Expr:
    return of_angle(x, Angle.sine)


def cos(x: Expr) -> Expr:
    return of_angle(x, Angle.cosine)


def of_angle(x: Expr, function: Callable[[Angle], Expr]) -> Expr:
    return Rarely(absolute(x) >= 2.0**_SHORT_BITS, lambda huge: function(_of_huge(huge)), x, function(_of_short(x)))


@cache
def _pi() -> int:
    """In fixed point, by Machin's formula."""

    def arc_cotangent(n: int) -> int:
        return sum((-1) ** (k // 2) * ((1 << _POINT) // (k * n**k)) for k in range(1, _POINT // 2, 2))

    return 16 * arc_cotangent(5) - 4 * arc_cotangent(239)


def _of_short(x: Expr) -> Angle:
    rest = convert(x, DType.F64)
    whole, quarters = nearest_integer(rest, 2 / math.pi)
    for piece in pieces_of(_pi() >> _POINT - 200, 201, 53 - _SHORT_BITS, 4 if is_double(x) else 2):
        rest = multiply_add(whole, -piece, rest)
    return Angle(quarters, convert(rest, x.type.element))


def _of_huge(x: Expr) -> Angle:
    """Payne and Hanek's method: the fraction of a turn, to 128 bits, from just the bits of 1 / (2 pi) that matter."""
    bits = reinterpret(convert(absolute(x), DType.F64), DType.U64)
    digits = bits & (1 << 52) - 1 | 1 << 52
    first, second, third = _window((bits >> 52) - (1075 - 64), _WORDS if is_double(x) else 6)
    middle = digits * second
    low = middle + _upper_product(digits, third)
    high = digits * first + _upper_product(digits, second) + convert(low < middle, DType.U64)
    quarters = high + (1 << 61) >> 62
    high = reinterpret(high - (quarters << 62), DType.I64)
    # Each of these fits a real, so they cancel exactly.
    parts = high >> 10, reinterpret(high & 1023, DType.U64) << 43 | low >> 21, low & (1 << 21) - 1
    a, b, c = (convert(reinterpret(part, DType.I64), DType.F64) for part in parts)
    rest = convert((a + b * 2.0**-53 + c * 2.0**-74) * (math.pi * 2.0**-53), x.type.element) + (x - x)
    return Angle(select(x < 0, 0 - quarters, quarters), select(x < 0, -rest, rest))


def _window(start: Expr, count: int) -> list[Expr]:
    """Three words from that bit on, where bit 64 is the first after the point. Each choice halves the candidates."""
    inverse = (1 << _POINT + 64 * (count - 1) - 1) // _pi()
    words: list[Expr] = [constant(inverse >> 64 * n, start.type) for n in reversed(range(count))]
    for level in reversed(range((count - 4).bit_length())):
        step, skips = 1 << level, unequal(start & 64 << level, 0)
        words = [
            select(skips, words[n + step], words[n]) if n + step < len(words) else words[n] for n in range(step + 3)
        ]
    shift = start & 63
    return [words[n] << shift | words[n + 1] >> 1 >> (shift ^ 63) for n in range(3)]


def _upper_product(digits: Expr, word: Expr) -> Expr:
    """The upper 64 bits."""
    (a, b), (c, d) = ((each >> 32, each & 0xFFFFFFFF) for each in (digits, word))
    middle = b * c + (b * d >> 32)
    return a * c + (middle >> 32) + (a * d + (middle & 0xFFFFFFFF) >> 32)
