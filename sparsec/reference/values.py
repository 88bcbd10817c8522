"""Arrays of numbers that know how far a correct program may be from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparsec.ir.types import DType, Kind
from sparsec.tensor import Array

EXACT, YES, NO = np.zeros(()), np.ones((), bool), np.zeros((), bool)

_WIDE = {Kind.BOOL: np.bool_, Kind.INTEGER: np.int64, Kind.REAL: np.float64, Kind.COMPLEX: np.complex128}
# One unit in the last place, which is twice the worst rounding. In f64 the reference's own rounding counts as well.
_EPSILON = {DType.BF16: 2.0**-7, DType.F16: 2.0**-10, DType.F32: 2.0**-23, DType.F64: 2.0**-51}
# What underflow may cost.
_TINY = {DType.BF16: 2.0**-126, DType.F16: 2.0**-24, DType.F32: 2.0**-126, DType.F64: 2.0**-1022}


class Values(NamedTuple):
    """Arrays that broadcast against one another.

    `error` bounds the distance to a correct result in the spec's types. It is 1 for a `bool` that rounding could flip,
    0 for a NaN or an infinity that must be matched, and infinite where nothing can be said. `value` is zero where it
    is not `present`. `terms` is the length of the longest sum within.
    """

    value: Array
    error: Array = EXACT
    present: Array = YES
    terms: float = 0

    def map(self, change: Callable[[Array], Array]) -> Values:
        """Rearrange the elements. An error or a presence that is the same everywhere stays a single number."""
        error, present = (part if not part.ndim else change(part) for part in (self.error, self.present))
        return Values(change(self.value), error, present, self.terms)

    def spread(self, shape: tuple[int, ...]) -> Values:
        return self.map(lambda part: np.broadcast_to(part, shape))

    @property
    def is_exact(self) -> bool:
        return not self.error.ndim and not self.error


def wide(dtype: DType) -> np.dtype[Any]:
    """What the reference computes that type in."""
    return np.dtype(_WIDE[dtype.kind])


def zero(dtype: DType) -> Values:
    return Values(np.zeros((), wide(dtype)), present=NO)


def epsilon(dtype: DType) -> float:
    return _EPSILON.get(dtype.real, 0.0) * (2 if dtype.kind is Kind.COMPLEX else 1)


def magnitude(value: Array) -> Array:
    return np.asarray(np.abs(value if value.dtype.kind in "fc" else value.astype(np.float64)))


def distance(left: Array, right: Array) -> Array:
    """Zero between equal infinities and between NaNs, and infinite between one of those and anything else."""
    kind = np.result_type(left, right).kind
    if kind not in "fc":
        gap = np.maximum(left, right).astype(np.uint64) - np.minimum(left, right).astype(np.uint64)
        return np.asarray(gap, np.float64)
    gap = np.asarray(np.abs(left - right))
    if np.isfinite(gap).all():
        return gap
    # Which of a complex number's parts turn NaN, and which infinite, depends on the formula.
    is_lost = (lambda side: ~np.isfinite(side)) if kind == "c" else np.isnan
    return np.where((left == right) | (is_lost(left) & is_lost(right)), 0.0, np.where(np.isnan(gap), np.inf, gap))


def narrowed(value: Array, dtype: DType) -> Array:
    """Rounded or wrapped to that type, and held wide again."""
    return np.asarray(value).astype(dtype.numpy, copy=False).astype(wide(dtype), copy=False)


def rounding(size: Array, dtype: DType, units: float = 1) -> Array:
    """What that many roundings may cost a number of that magnitude."""
    if dtype.kind < Kind.REAL:
        return EXACT
    return np.asarray(size * (units * epsilon(dtype)) + (size != 0) * _TINY[dtype.real])


def settled(value: Array, error: Array, *doubts: Array) -> Array:
    """`error`, mended where infinities got into its formula. Where a doubt is infinite, so is the error."""
    if np.isfinite(error).all():
        return np.asarray(error)
    error = np.where(np.isfinite(value) & ~np.isnan(error), error, 0.0)
    for doubt in doubts:
        error = np.where(np.isposinf(doubt), np.inf, error)
    return error


def masked(keep: Array, part: Array, other: Array | float = 0) -> Array:
    """`part` where `keep` holds, and else `other`."""
    return part if keep.all() else np.where(keep, part, np.asarray(other).astype(part.dtype))
