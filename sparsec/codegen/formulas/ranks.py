"""Keys, and pairs of a key and a place (`ir/ranks.py`), in integer arithmetic."""

from __future__ import annotations

from sparsec.codegen.formulas.bits import absolute, bits_of, from_bits, is_nan
from sparsec.codegen.formulas.complex_numbers import Complex, parts
from sparsec.ir.scalar import Expr, equal, select
from sparsec.ir.types import INDEX


def ordinal(x: Expr) -> Expr:
    size = bits_of(absolute(x))
    return select(is_nan(x), size.type.element.highest, select(x < 0, 0 - size, size))


def ranked(key: Expr, place: Expr) -> Expr:
    """The place comes first, since an atomic update marks that part with bits which no place has."""
    return Complex(from_bits(~place), from_bits(key ^ INDEX.lowest))


def place(pair: Expr) -> Expr:
    return ~bits_of(parts(pair)[0])


def best(total: Expr, term: Expr) -> Expr:
    """Both parts compare without a sign."""
    (old_place, old_key), (new_place, new_key) = (
        [bits_of(part) ^ INDEX.lowest for part in parts(pair)] for pair in (total, term)
    )
    wins = (new_key > old_key) | (equal(new_key, old_key) & (new_place > old_place))
    return Complex(*(select(wins, new, old) for old, new in zip(parts(total), parts(term), strict=True)))
