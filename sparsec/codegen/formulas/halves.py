"""Conversions of `f16` and `bf16`, for targets that would call a library. All round to nearest, ties to even."""

from __future__ import annotations

import math

from sparsec.codegen.formulas.bits import absolute, bits_of, convert, from_bits, is_nan, reinterpret
from sparsec.ir.scalar import Expr, select, unequal
from sparsec.ir.types import DType

_F16_INFINITY, _F16_NAN, _F16_SIGN = 0x7C00, 0x7E00, 0x8000
_REBIAS = 127 - 15


def widened(half: Expr) -> Expr:
    """To `f32`."""
    bits = convert(reinterpret(half, DType.U16), DType.I32)
    if half.type.element is DType.BF16:
        return from_bits(bits << 16)
    unsigned = bits & (_F16_SIGN - 1)
    aligned = unsigned << 13
    magnitude = select(unsigned >= _F16_INFINITY, aligned | (0xFF << 23), bits_of(from_bits(aligned) * 2.0**_REBIAS))
    return from_bits(magnitude | ((bits & _F16_SIGN) << 16))


def narrowed(x: Expr, to: DType) -> Expr:
    """From `f32`."""
    bits = bits_of(x)
    if to is DType.BF16:
        result = select(is_nan(x), 0x7FC0, _rounded_shift(bits, 16))
    else:
        magnitude = absolute(x)
        normal = _rounded_shift(bits_of(magnitude) - (_REBIAS << 23), 13)
        subnormal = bits_of(magnitude + 0.5) & 0x7FF  # From 0.5 on, `f32` has the spacing of subnormal `f16`.
        result = select(magnitude < 2.0**-14, subnormal, select(magnitude < 2.0**16, normal, _F16_INFINITY))
        result = select(magnitude <= math.inf, result, _F16_NAN) | ((bits >> 16) & _F16_SIGN)
    return reinterpret(convert(result, DType.U16), to)


def _rounded_shift(bits: Expr, count: int) -> Expr:
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def rounded_to_odd(x: Expr) -> Expr:
    """An `f64` as an `f32` whose last bit says whether any was lost, so that rounding it again is as good as once."""
    nearest = convert(x, DType.F32)
    back = convert(nearest, DType.F64)
    toward_zero = bits_of(nearest) - convert(absolute(back) > absolute(x), DType.I32)
    return from_bits(toward_zero | convert(unequal(back, x), DType.I32))
