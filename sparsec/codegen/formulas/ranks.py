"""Keys, and pairs of a key and a place (`ir/ranks.py`), in integer arithmetic."""

from __future__ import annotations

from sparsec.codegen.formulas.bits import bits_of, from_bits, is_nan
from sparsec.codegen.formulas.complex_numbers import Complex, parts
from sparsec.ir.scalar import Expr, equal, maximum, select
from sparsec.ir.types import INDEX


def ordinal(x: Expr) -> Expr:
    bits = bits_of(x)
    size, sign = bits & bits.type.element.highest, bits >> bits.type.element.bits - 1
    return select(is_nan(x), bits.type.element.highest, (size ^ sign) - sign)


def ranked(key: Expr, place: Expr) -> Expr:
    return Complex(from_bits(~place), from_bits(key ^ INDEX.lowest))


def place(pair: Expr) -> Expr:
    return ~bits_of(parts(pair)[0])


def best(total: Expr, term: Expr) -> Expr:
    """Both parts compare without a sign."""
    (old_place, old_key), (new_place, new_key) = (
        [bits_of(part) ^ INDEX.lowest for part in parts(pair)] for pair in (total, term)
    )
    wins = (new_key > old_key) | (equal(new_key, old_key) & (new_place > old_place))
    chosen = select(wins, new_place, old_place), maximum(new_key, old_key)
    return Complex(*(from_bits(part ^ INDEX.lowest) for part in chosen))
