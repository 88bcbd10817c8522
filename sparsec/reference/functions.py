"""The functions that no program computes exactly, and what their errors are measured against."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np

from sparsec.ir.scalar import UnaryOp
from sparsec.ir.types import DType, Kind
from sparsec.reference.values import Values, distance, magnitude, masked, rounding, settled
from sparsec.tensor import Array


def _sigmoid(x: Array) -> Array:
    decay = np.exp(np.where(x.real < 0, x, -x))
    return np.asarray(np.where(x.real < 0, decay, 1) / (1 + decay))


INEXACT: dict[UnaryOp, Callable[[Array], Array]] = {
    UnaryOp.SQRT: np.sqrt,
    UnaryOp.EXP: np.exp,
    UnaryOp.LOG: np.log,
    UnaryOp.TANH: np.tanh,
    UnaryOp.ERF: np.vectorize(math.erf, otypes=[np.float64]),
    UnaryOp.SIN: np.sin,
    UnaryOp.COS: np.cos,
    UnaryOp.LOG1P: np.log1p,
    UnaryOp.EXPM1: np.expm1,
    UnaryOp.SIGMOID: _sigmoid,
}


def error_scale(op: UnaryOp, operand: Array, value: Array) -> Array:
    """The number in whose last places a function may be wrong."""
    size = magnitude(value)
    match op if operand.dtype.kind == "c" else None:
        case UnaryOp.LOG | UnaryOp.LOG1P:  # Near 0, it keeps the absolute error of its modulus.
            return size + 1
        case UnaryOp.SIGMOID:  # Near a pole, its divisor cancels.
            return np.asarray(size * (size + 1))
    return size


def power(base: Array, exponent: Array) -> Array:
    """`np.power` would take the root for an exponent that is 0.5 throughout, which differs at -0 and -inf."""
    if np.result_type(base, exponent).kind == "i":
        return np.asarray(np.power(base, np.maximum(exponent, 0)))
    return np.asarray(np.float_power(base, exponent))


def power_error(base: Values, exponent: Values, value: Array, dtype: DType, units: float) -> Array:
    if dtype.kind is Kind.INTEGER:
        return np.where(base.error + exponent.error > 0, np.inf, 0)
    size = magnitude(value)
    if dtype.kind is Kind.COMPLEX:  # The exponential magnifies the rounding of its argument.
        size = size * (1 + magnitude(exponent.value) * (1 + magnitude(np.log(masked(base.value != 0, base.value, 1)))))
    error = settled(value, rounding(size, dtype, units))
    if base.is_exact and exponent.is_exact:
        return error
    steps = (2, -2, 2j, -2j) if dtype.kind is Kind.COMPLEX else (1, -1)
    bases = [base.value + step * base.error for step in steps]
    exponents = [exponent.value + step * exponent.error for step in steps]
    bases.append(np.where(magnitude(base.value) <= base.error, 0, base.value))  # A pole may lie between the ends.
    exact = power(base.value, exponent.value)
    swing = reduce(np.maximum, (distance(power(*corner), exact) for corner in product(bases, exponents)))
    if dtype.kind is Kind.REAL:  # An exponent that may round to a whole number decides between NaN and a value.
        may_be_whole = (exponent.error > 0) & (magnitude(exponent.value - np.rint(exponent.value)) <= exponent.error)
        swing = np.where(may_be_whole & np.signbit(base.value - base.error), np.inf, swing)
    return np.asarray(error + masked(base.error + exponent.error > 0, swing))
