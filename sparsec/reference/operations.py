"""The elementwise operations: their values, their error bounds, and where they are absent."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from sparsec.ir.scalar import Binary, BinaryOp, UnaryOp
from sparsec.ir.types import DType, Kind
from sparsec.reference.functions import INEXACT, error_scale, power, power_error
from sparsec.reference.presence import deciders, keeps_zero
from sparsec.reference.values import (
    EXACT,
    YES,
    Values,
    distance,
    epsilon,
    magnitude,
    masked,
    narrowed,
    rounding,
    settled,
    wide,
)
from sparsec.tensor import Array

_FUNCTION_ULPS = 5
_LONGEST_RUN = 4200
"""The most additions that a term passes through in single precision, since a longer sum is added in parts."""
_UNARY: dict[UnaryOp, Callable[[Array], Array]] = {
    UnaryOp.NEG: np.negative,
    UnaryOp.NOT: np.logical_not,
    UnaryOp.ABS: np.abs,
    UnaryOp.CONJ: np.conj,
    UnaryOp.RELU: lambda value: np.maximum(value, 0),
    UnaryOp.IMAG: np.imag,
    UnaryOp.FLOOR: np.floor,
    UnaryOp.CEIL: np.ceil,
    UnaryOp.SIGN: np.sign,
    **INEXACT,
}
_BINARY: dict[BinaryOp, Callable[[Array, Array], Array]] = {
    BinaryOp.ADD: np.add,
    BinaryOp.SUB: np.subtract,
    BinaryOp.MUL: np.multiply,
    BinaryOp.DIV: np.divide,
    BinaryOp.FLOORDIV: np.floor_divide,
    BinaryOp.MOD: np.mod,
    BinaryOp.QUOTIENT: np.floor_divide,
    BinaryOp.REMAINDER: np.mod,
    BinaryOp.POW: power,
    BinaryOp.MIN: np.minimum,
    BinaryOp.MAX: np.maximum,
    BinaryOp.AND: np.minimum,
    BinaryOp.OR: np.maximum,
    BinaryOp.EQ: np.equal,
    BinaryOp.NE: np.not_equal,
    BinaryOp.LT: np.less,
    BinaryOp.LE: np.less_equal,
    BinaryOp.GT: np.greater,
    BinaryOp.GE: np.greater_equal,
}


def unary(op: UnaryOp, operand: Values, dtype: DType) -> Values:
    if op is UnaryOp.ISNAN:
        doubt = EXACT if operand.is_exact else np.asarray(np.isinf(operand.error), np.float64)
        return operand._replace(value=np.asarray(np.isnan(operand.value)), error=doubt)
    function = _UNARY[op]
    value, error = _in_range(function(operand.value), dtype), operand.error
    if op not in (UnaryOp.NEG, UnaryOp.NOT, UnaryOp.CONJ, UnaryOp.ABS, UnaryOp.IMAG):
        error = _swing(op, operand, value)
    if op in INEXACT or (operand.value.dtype.kind == "c" and op in (UnaryOp.ABS, UnaryOp.SIGN)):
        size = error_scale(op, operand.value, value)
        error = settled(value, error + rounding(size, dtype, _FUNCTION_ULPS), error)
    if op in (UnaryOp.NEG, UnaryOp.CONJ):
        value = masked(operand.present, value)  # What is absent has no sign.
    return Values(value, error, operand.present if keeps_zero(op) else YES, operand.terms)


def _swing(op: UnaryOp, operand: Values, value: Array) -> Array:
    """How far a function moves as its argument moves within its error."""
    if operand.is_exact:
        return EXACT
    is_complex = value.dtype.kind == "c"
    ends = [operand.value + step * operand.error for step in ((1.5, -1.5, 1.5j, -1.5j) if is_complex else (1, -1))]
    if op is UnaryOp.SQRT and not is_complex:
        ends[1] = np.where(operand.value >= 0, np.maximum(ends[1], 0), ends[1])
    swings = [distance(_UNARY[op](end), _UNARY[op](operand.value)) for end in ends]
    if op in (UnaryOp.SIN, UnaryOp.COS):  # A crest may lie between the ends.
        swings.append(operand.error)
    return masked(operand.error > 0, np.asarray(reduce(np.maximum, swings)))


def _in_range(value: Array, dtype: DType) -> Array:
    """Integers wrap, and reals overflow, as in their own type. Reals keep their extra digits."""
    value = np.asarray(value)
    if dtype.kind is Kind.INTEGER:
        return narrowed(value, dtype)
    if dtype.real is DType.F32:
        single = value.astype(dtype.numpy)
        return masked(np.isfinite(single), value, single)
    return value


def binary(expr: Binary, left: Values, right: Values) -> Values:
    op, dtype = expr.op, expr.type.element
    value = _in_range(_BINARY[op](left.value, right.value), dtype)
    terms = max(left.terms, right.terms)
    if left.is_exact and right.is_exact and dtype.kind < Kind.REAL:
        error = EXACT
    elif op.is_comparison:
        slack = left.error + right.error
        error = np.asarray((slack > 0) & (distance(left.value, right.value) <= slack), np.float64)
    elif op in (BinaryOp.MIN, BinaryOp.MAX, BinaryOp.AND, BinaryOp.OR):
        low, high = (_BINARY[op](*ends) for ends in zip(interval(left), interval(right), strict=True))
        error = EXACT if left.is_exact and right.is_exact else error_within(value, low, high)
    elif op is BinaryOp.POW:
        error = power_error(left, right, value, dtype, _FUNCTION_ULPS)
    elif op in (BinaryOp.QUOTIENT, BinaryOp.REMAINDER):
        error = np.where(left.error + right.error > 0, np.inf, 0)
    else:
        error = _arithmetic_error(op, left, right, value, dtype)
    needs_all, places = deciders(expr)
    presences = [(left, right)[place].present for place in places]
    present = np.asarray(reduce(np.logical_and, presences, YES) if needs_all else reduce(np.logical_or, presences))
    if needs_all:
        value, error = masked(present, value), masked(present, error) if error.any() else EXACT
    return Values(value, error, present, terms)


def _arithmetic_error(op: BinaryOp, left: Values, right: Values, value: Array, dtype: DType) -> Array:
    doubts = [left.error, right.error]
    if op is BinaryOp.MUL:
        error = rounding(magnitude(value), dtype)
        if not right.is_exact:
            error = error + (magnitude(left.value) + left.error) * right.error
        if not left.is_exact:
            error = error + magnitude(right.value) * left.error
        if not np.isfinite(value).all():  # What may be zero, absent or of either sign leaves open what infinity gives.
            is_open = [(side.error > 0) & (magnitude(side.value) <= side.error) for side in (left, right)]
            doubts.append(np.where((is_open[0] | is_open[1]) & ~np.isfinite(value), np.inf, 0))
    elif op is BinaryOp.DIV:
        size, clearance = magnitude(value), magnitude(right.value) - right.error
        doubts.append(np.where((clearance <= 0) & (right.error > 0), np.inf, 0))
        error = (left.error + size * right.error) / clearance + rounding(size, dtype, 2) + doubts[-1]
    elif terms := max(left.terms, right.terms):
        # A sum may start from the other operand, which then suffers each of its roundings.
        size = magnitude(left.value) + magnitude(right.value)
        error = left.error + right.error + rounding(size, dtype, 1 + terms**0.5)
    else:
        error = left.error + right.error + rounding(magnitude(value) + left.error + right.error, dtype)
    return settled(value, error, *doubts)


def interval(values: Values) -> tuple[Array, Array]:
    """The least and the greatest that a real, an integer or a `bool` may be."""
    value = values.value.astype(np.float64, copy=False)
    is_known = np.isfinite(values.error)
    low, high = masked(is_known, value - values.error, -np.inf), masked(is_known, value + values.error, np.inf)
    return (np.maximum(low, 0), np.minimum(high, 1)) if values.value.dtype == bool else (low, high)


def error_within(value: Array, low: Array, high: Array) -> Array:
    middle = value.astype(np.float64, copy=False)
    return np.asarray(np.maximum(distance(middle, low), distance(middle, high)))


def cast(operand: Values, to: DType) -> Values:
    value, error = operand.value, operand.error
    if to is DType.BOOL:
        flips = EXACT if operand.is_exact else np.asarray((error > 0) & (magnitude(value) <= error), np.float64)
        return operand._replace(value=np.asarray(value != 0), error=flips)
    if to.kind is not Kind.COMPLEX:
        value = value.real
    if to.kind is Kind.INTEGER and value.dtype.kind == "f":
        whole = _truncated(value, to)
        swings = (distance(whole, _truncated(end, to)) for end in interval(operand._replace(value=value)))
        return operand._replace(value=whole, error=np.asarray(np.maximum(*swings)))
    if to.kind is Kind.INTEGER:
        return operand._replace(value=narrowed(value, to))
    return _rounded(operand._replace(value=value.astype(wide(to), copy=False)), to)


def _rounded(values: Values, to: DType) -> Values:
    """Real or complex values in a narrower type, where two numbers however close may round apart."""
    if to.kind < Kind.REAL or to.real is DType.F64:
        return values
    value = narrowed(values.value, to)
    moves = (value != values.value) | (values.error > 0)
    if not moves.any():
        return values
    size = magnitude(values.value) + values.error
    error = settled(value, masked(np.isfinite(value), values.error + moves * rounding(size, to), np.nan), values.error)
    return values._replace(value=value, error=error)


def _truncated(value: Array, to: DType) -> Array:
    limits = np.iinfo(to.numpy)
    whole = np.where(np.abs(value) < limits.max + 1.0, value, 0).astype(np.int64)
    return np.where(value >= limits.max, limits.max, np.where(value <= limits.min, limits.min, whole))


def choice(condition: Values, if_true: Values, if_false: Values) -> Values:
    """One side or the other. Where rounding could flip the condition, the error reaches to both."""
    value, error, present = (np.where(condition.value, *parts) for parts in zip(if_true[:3], if_false[:3], strict=True))
    if condition.error.any():
        either = distance(if_true.value, if_false.value) + if_true.error + if_false.error
        error = np.where(condition.error > 0, either, error)
        present = np.where(condition.error > 0, if_true.present | if_false.present, present)
    return Values(value, error if error.any() else EXACT, present, max(if_true.terms, if_false.terms))


def roundings(count: Array, dtype: DType) -> Array:
    """How many additions a term of a sum may pass through."""
    return count if dtype.real is DType.F64 else np.minimum(count, _LONGEST_RUN)


def sum_error(total: Array, size: Array, count: Array, dtype: DType) -> Array:
    """What adding `count` terms, whose magnitudes add up to `size`, may cost in any order.

    Roundings mostly cancel, and grow with the root of the count. Only in a sum that itself grows can they lean one way.
    """
    count = roundings(count, dtype)
    likely = 2 * np.sqrt(count) * size + count / 2 * magnitude(total)
    return np.asarray(epsilon(dtype) * np.minimum(likely, count * size))
