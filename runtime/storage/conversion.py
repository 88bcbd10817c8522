"""Give numbers their declared type, and refuse those that it cannot hold. Rounding is the only change allowed."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from sparsec.diagnostics import Error
from sparsec.ir.types import DType, Kind
from sparsec.memory import require_dense
from sparsec.tensor import Array


def convert(values: Array, to: DType) -> Array:
    """`values` itself if it has the type already. As `bool`, a number says whether it is not zero."""
    if values.dtype == to.numpy:
        return values
    require_dense(values.shape, to.numpy)
    if values.dtype.name == "bfloat16":
        values = values.astype(np.float32)
    if to is DType.BOOL:
        return np.asarray(values != 0)
    if values.dtype.kind == "c" and to.kind is not Kind.COMPLEX:
        if values.imag.any():
            _refuse(values, values.imag != 0, f"is complex, but the declared type is {to}")
        values = values.real
    if to.kind is Kind.INTEGER:
        _check_integers(values, to)
    with np.errstate(all="ignore"):
        converted = values.astype(to.numpy)
        if to.kind is not Kind.INTEGER and not np.isfinite(converted).all():
            overflows = np.isfinite(values) & ~np.isfinite(converted)
            if overflows.any():
                _refuse(values, overflows, f"is too large for {to}")
    return converted


def check_unrounded(given: object, values: Array, to: DType) -> None:
    """NumPy makes reals of a list that mixes them with integers, which changes the largest ones."""
    if to.kind is not Kind.INTEGER or not isinstance(given, list | tuple) or values.dtype.kind not in "fc":
        return
    large = np.isfinite(values) & (abs(values) >= 2.0**53)
    if large.any():
        for exact, rounded in zip(np.array(given, object)[large], values[large].tolist(), strict=True):
            if isinstance(exact, int | np.integer) and int(exact) != rounded:
                raise Error(f"the value {exact} would be rounded, as the list also holds reals; list only integers")


def add_runs(values: Array, starts: Array) -> Array:
    """The sum of each run of values from one start to the next, in order, in a type so wide that nothing wraps."""
    if values.dtype == bool:
        return np.logical_or.reduceat(values, starts)
    wide = np.complex128 if values.dtype.kind == "c" else np.float64
    sums: Array = -np.zeros(len(starts), wide)  # Adding to -0.0 keeps the sign of a zero.
    runs = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values)))
    with np.errstate(all="ignore"):
        np.add.at(sums, runs, values.astype(wide))  # `reduceat` would add in an order of its own.
    if values.dtype.kind not in "iu":
        return sums
    exact = np.add.reduceat(values, starts, dtype=np.uint64 if values.dtype.kind == "u" else np.int64)
    if (abs(sums - exact) > 2.0**62).any():
        raise Error("duplicate entries add up to more than 64 bits can hold")
    return exact


def _check_integers(values: Array, to: DType) -> None:
    if values.size == 0:
        return
    if values.dtype.kind == "f":
        fractions = ~np.isfinite(values) | (values != np.floor(values))
        if fractions.any():
            _refuse(values, fractions, f"is not a whole number, but the declared type is {to}")
    limits = np.iinfo(to.numpy)
    for extreme in (values.min(), values.max()):
        if not limits.min <= int(extreme) <= limits.max:
            _refuse(values, values == extreme, f"is out of range for {to}, which holds {limits.min} to {limits.max}")


def _refuse(values: Array, faulty: Array, why: str) -> NoReturn:
    raise Error(f"the value {values[faulty].flat[0]!s} {why}")
