"""Arithmetic on the ranges of values that a right program may hold.

Rounding is monotonic, so an operation on the ends of its operands, in the statement's own type, encloses every result.
Where the ends agree, the value is known to the bit.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.special

_ROOM = 2.0**16
"""How far a product stays from the ends of its type's range, for its factors to be free to change places."""
_WORST_SUM = 5e-4
"""The error of a sum of any length, as a share of its terms' magnitudes."""


@dataclass(frozen=True)
class Range:
    """A NaN has NaN at both ends. Where `wild`, the ends mean nothing, and only `nonfinite` may still be known."""

    low: np.ndarray
    high: np.ndarray
    wild: np.ndarray = np.False_
    nonfinite: np.ndarray = np.False_

    @property
    def dtype(self):
        return self.low.dtype

    @property
    def is_nan(self):
        return np.isnan(self.low) & ~self.wild

    @property
    def is_exact(self):
        return ((self.low == self.high) | np.isnan(self.low)) & ~self.wild

    @property
    def is_zero(self):
        return self.is_exact & (self.low == 0)

    @property
    def may_be_zero(self):
        return np.where(self.wild, ~self.nonfinite, (self.low <= 0) & (self.high >= 0))

    @property
    def is_nonfinite(self):
        return np.where(self.wild, self.nonfinite, self.is_exact & ~np.isfinite(self.low))

    @property
    def magnitude(self):
        return np.maximum(np.abs(self.low.astype(float)), np.abs(self.high.astype(float)))

    def map(self, function):
        return Range(*(np.asarray(function(part)) for part in np.broadcast_arrays(*vars(self).values())))


def exactly(values):
    return Range(np.asarray(values), np.asarray(values))


def zero(dtype):
    return exactly(np.zeros((), dtype))


def choose(condition, first, second):
    return Range(
        *(np.where(condition, *pair) for pair in zip(vars(first).values(), vars(second).values(), strict=True))
    )


def hull(first, second):
    wild = first.wild | second.wild | (first.is_nan != second.is_nan)
    nonfinite = wild & first.is_nonfinite & second.is_nonfinite
    return Range(np.minimum(first.low, second.low), np.maximum(first.high, second.high), wild, nonfinite)


def select(condition, first, second):
    return choose(condition.low, first, choose(condition.high, hull(first, second), second))


def truth(value):
    return Range(~value.may_be_zero, ~value.is_zero)


def _enclosing(results, operands, unknown=False, nonfinite=False):
    """The range of `results`, for an operation that propagates NaN."""
    results = np.array(np.broadcast_arrays(*results))
    nans = np.isnan(results)
    wild, is_nan = unknown | (nans.any(0) & ~nans.all(0)), np.False_
    for operand in operands:
        wild, is_nan = wild | operand.wild, is_nan | operand.is_nan
    wild = wild & ~is_nan
    return Range(np.asarray(results.min(0)), np.asarray(results.max(0)), wild, wild & nonfinite)


def _widened(value, error):
    """Finite ends move out by `error`, and the type's rounding keeps what lies between them."""
    low, high = (
        np.where(np.isfinite(end) & (error > 0), end + sign * error, end).astype(value.dtype)
        for sign, end in ((-1, value.low), (1, value.high))
    )
    return replace(value, low=low, high=high)


def cast(value, dtype, saturates=True):
    dtype = np.dtype(dtype)
    if dtype == value.dtype:
        return value
    if dtype.kind == "b":
        return truth(value)
    if dtype.kind == "f" or value.dtype.kind == "b":
        return replace(value, low=value.low.astype(dtype), high=value.high.astype(dtype))
    if not saturates:
        return Range(*[value.low.astype(dtype)] * 2, ~value.is_exact)
    limits = np.iinfo(dtype)
    ends = [np.nan_to_num(end.astype(np.longdouble)) for end in (value.low, value.high)]
    low, high = (np.asarray(np.clip(end, limits.min, limits.max)).astype(dtype) for end in ends)
    return Range(low, high, value.wild)


def compare(op, a, b):
    if op in (">", ">="):
        return compare(op.replace(">", "<"), b, a)
    if op == "!=":
        equal = compare("==", a, b)
        return Range(~equal.high, ~equal.low)
    if op == "==":
        surely, maybe = (a.low == b.high) & (a.high == b.low), (a.low <= b.high) & (b.low <= a.high)
    else:
        test = np.less if op == "<" else np.less_equal
        surely, maybe = test(a.high, b.low), test(a.low, b.high)
    wild = (a.wild | b.wild) & ~a.is_nan & ~b.is_nan
    return Range(surely & ~wild, maybe | wild)


_BINARY = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "min": np.minimum, "max": np.maximum}


_FUNCTIONS = {"erf": scipy.special.erf, "sigmoid": scipy.special.expit}


def binary(op, a, b):
    if op in ("floordiv", "mod"):
        return _enclosing(
            [(np.mod if op == "mod" else np.floor_divide)(a.low, b.low)], (a, b), ~a.is_exact | ~b.is_exact
        )
    if op in ("**", "pow"):
        return _power(a, b)
    corners = [_BINARY[op](x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    if op in ("min", "max") or a.dtype.kind == "b":
        return _enclosing(corners, (a, b))
    if a.dtype.kind == "i":
        return _enclosing(corners, (a, b), ~a.is_exact | ~b.is_exact)
    if op == "/":  # The sign of a zero divisor is left open.
        unknown = b.may_be_zero & ~(a.is_zero & b.is_zero)
        return _enclosing(corners, (a, b), unknown, a.is_nonfinite | b.is_zero)
    unknown = np.False_
    if op == "*":
        for x, y in ((a, b), (b, a)):
            unknown = unknown | (x.may_be_zero & ~x.is_exact & np.isinf(y.magnitude))
    return _enclosing(corners, (a, b), unknown, a.is_nonfinite | b.is_nonfinite)


def _power(a, b):
    are_exact = a.is_exact & b.is_exact
    if a.dtype.kind == "i":
        return _enclosing([np.power(a.low, np.maximum(b.low, 0))], (), ~are_exact)
    corners = [np.float_power(x, y).astype(a.dtype) for x in (a.low, a.high) for y in (b.low, b.high)]
    # The sign of a zero is left open, and NumPy itself has two answers for the root of -inf.
    unknown = a.wild | b.wild | (a.may_be_zero & ((b.low < 0) | ~are_exact)) | np.isneginf(a.low)
    return _approximate(_enclosing(corners, (), unknown | ((a.low < 0) & ~b.is_exact)))


def _approximate(result, is_exact=False):
    """Allow for a library function's last few bits."""
    info = np.finfo(result.dtype)
    error = 8 * float(info.eps) * np.minimum(result.magnitude, info.max) + float(info.smallest_normal)
    return _widened(result, np.where(is_exact, 0, error))


def is_nan(a):
    return Range(a.is_nan, a.is_nan | a.wild)


def unary(op, a):
    if op in ("real", "imag") or (op in ("floor", "ceil") and a.dtype.kind == "i"):
        return a if op != "imag" else exactly(np.zeros_like(a.low))
    if op in ("floor", "ceil", "sign"):
        return _enclosing([getattr(np, op)(end) for end in (a.low, a.high)], (a,))
    if op == "relu":
        return binary("max", a, zero(a.dtype))
    if op in ("neg", "abs"):
        ends = [-a.low, -a.high] if op == "neg" else [abs(a.low), abs(a.high), abs(a.low) * ~a.may_be_zero]
        return _enclosing(ends, (a,), ~a.is_exact & (a.dtype.kind == "i"), a.nonfinite)
    ends = [(_FUNCTIONS.get(op) or getattr(np, op))(end.astype(float)).astype(a.dtype) for end in (a.low, a.high)]
    result = _enclosing(ends, (a,), nonfinite=a.nonfinite & (op in ("sqrt", "log")))
    if op == "sqrt":
        return result
    if op in ("sin", "cos"):  # Neither is steeper than 1.
        result = _widened(result, a.high.astype(float) - a.low)
    result = _approximate(result, np.isinf(a.low) & a.is_exact)
    return replace(result, low=np.asarray(np.maximum(result.low, 0))) if op == "exp" else result


def _is_short(value, fraction_bits):
    """Whether it is a small multiple of a power of two, so that a few sums or products of such are exact."""
    scaled = value.low.astype(float) * 2**fraction_bits
    return value.is_exact & (scaled == np.round(scaled)) & (np.abs(scaled) < 2**23)


def reassociated(product, factors, moves):
    """Widen a product whose roundings are open. If factors can change places (`moves`), an infinity may be a NaN."""
    info = np.finfo(product.dtype)
    largest, are_short, has_zero, has_nonfinite = 1.0, np.True_, np.False_, np.False_
    for factor in factors:
        largest = largest * np.where(factor.is_nonfinite, 1, np.maximum(factor.magnitude, 1))
        are_short, has_zero = are_short & _is_short(factor, 3), has_zero | factor.is_zero
        has_nonfinite = has_nonfinite | factor.is_nonfinite
    is_exact = has_zero | (are_short & (largest * 8.0 ** len(factors) < 2**24))
    error = len(factors) * float(info.eps) * product.magnitude
    error = error + float(info.smallest_subnormal) * (largest * _ROOM if moves else 1)
    if moves:
        has_nan = np.logical_or.reduce(np.broadcast_arrays(*(factor.is_nan for factor in factors)))
        unknown = (has_nonfinite | ~(largest < info.max / _ROOM)) & ~has_nan
    else:
        unknown = np.isinf(product.magnitude) & ~has_nonfinite
    wild = product.wild | unknown
    return replace(_widened(product, np.where(is_exact, 0, error)), wild=wild, nonfinite=wild & has_nonfinite)


def total(terms, is_factor):
    """Sum the last axis in any order. Another factor may enter a sum that `is_factor`, and then its terms round."""
    if terms.dtype.kind == "i":
        return Range(*[np.asarray(terms.low.sum(-1, dtype=terms.dtype))] * 2, (~terms.is_exact).any(-1))
    info, count = np.finfo(terms.dtype), (~terms.is_zero).sum(-1)
    mass = np.where(terms.is_nonfinite, 0, terms.magnitude).sum(-1)
    is_exact = ((count < 2) | (_is_short(terms, 9).all(-1) & (mass < 2**14))) & (not is_factor)
    error = np.where(is_exact, 0, np.minimum((count + 2) * float(info.eps), _WORST_SUM) * mass)
    low, high = (end.astype(float).sum(-1) + sign * error for sign, end in ((-1, terms.low), (1, terms.high)))
    low, high = (np.where(terms.is_nan.any(-1), np.nan, end).astype(terms.dtype) for end in (low, high))
    wild = (terms.wild.any(-1) | ~(mass < info.max / 2)) & ~terms.is_nan.any(-1)
    return Range(low, high, wild, wild & terms.is_nonfinite.any(-1))


def extreme(op, terms):
    low, high = (np.asarray(getattr(np, op)(end, -1)) for end in (terms.low, terms.high))
    return Range(low, high, terms.wild.any(-1) & ~terms.is_nan.any(-1))


def outranks(a, b, is_earlier):
    """Whether `a` comes before `b` among the greatest. NaN is the greatest of all, and the earlier wins a tie."""
    above = choose(is_earlier, compare(">=", a, b), compare(">", a, b))
    by_nan = a.is_nan & (is_earlier | ~b.is_nan)
    wild = a.wild | b.wild
    return Range((above.low | by_nan) & ~wild, above.high | by_nan | wild)


def running_product(terms):
    """Multiply along the last axis. Only a product that stays well in range from left to right is known."""
    unknown = (~terms.is_exact).any(-1)
    if terms.dtype.kind == "i":
        return Range(*[np.asarray(terms.low.prod(-1, dtype=terms.dtype))] * 2, unknown)
    info, steps = np.finfo(terms.dtype), np.cumprod(terms.low.astype(np.longdouble), -1)
    is_extreme = (np.abs(steps) > info.max / 4) | (np.abs(steps) < info.smallest_normal * 4)
    unknown = unknown | (is_extreme & np.isfinite(steps) & (steps != 0)).any(-1)
    result = Range(*[steps[..., -1].astype(terms.dtype)] * 2, unknown)
    return _widened(result, (terms.low != 1).sum(-1) * float(info.eps) * result.magnitude)
