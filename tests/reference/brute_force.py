"""The tensor IR, point by point on dense arrays, rounding in the spec's own types as a compiled program does.

Each tensor is its values and a mask of what it stores. Only the static rules of presence are the compiler's.
"""

import itertools
import operator

import numpy as np
import scipy.special

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import find
from sparsec.ir.presence import deciding_operands, is_always_present
from sparsec.ir.scalar import ON_INTEGERS, Binary, BinaryOp, Cast, Const, Select, Unary, Var, evaluate
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Repeat, Where
from sparsec.ir.types import INDEX, Kind
from sparsec.tensor import Tensor

UNARY = {"-": np.negative, "not": np.logical_not, "relu": lambda x: np.maximum(x, x.dtype.type(0))}
UNARY |= {
    "erf": scipy.special.erf,
    "sigmoid": lambda x: np.exp(x) / (1 + np.exp(x)) if x.real < 0 else 1 / (1 + np.exp(-x)),
}
BINARY = {"/": operator.truediv, "min": np.minimum, "max": np.maximum}
BINARY |= {"floor_divide": operator.floordiv, "remainder": operator.mod, "power": operator.pow}


def run(program, inputs, sizes):
    values = {each: np.asarray(inputs[each.name]).astype(each.dtype.numpy) for each in program.arguments}
    tensors = {each.name: (value, value != 0) for each, value in values.items()}
    with np.errstate(all="ignore"):
        _steps(program.steps, tensors, sizes)
    return {each.name: _result(each, *tensors[each.name]) for each in program.results}


def _result(tensor, values, stored):
    return Tensor(np.nonzero(stored), values[stored], values.shape) if tensor.is_sparse else values


def _steps(steps, tensors, sizes):
    for step in steps:
        if isinstance(step, Assign):
            new = np.zeros([evaluate(index.extent, sizes) for index in step.indices], step.target.dtype.numpy)
            stored, target = np.zeros(new.shape, bool), step.target
            for point in _points(step.indices, sizes):
                new[tuple(point.values())], stored[tuple(point.values())] = _value(step.value, tensors, sizes | point)
            drops_zeros = step.drops_zeros or target.dtype.kind is Kind.BOOL or target.encoding.is_padded
            tensors[target.name] = new, stored & (new != 0) if drops_zeros else stored
        elif isinstance(step, Repeat):
            for _ in range(_value(step.count, tensors, sizes)[0]):
                if step.condition is not None and not _value(step.condition, tensors, sizes)[0]:
                    break
                _steps(step.body, tensors, sizes)


def _points(indices, names):
    for point in itertools.product(*(range(evaluate(index.extent, names)) for index in indices)):
        yield dict(zip((index.name for index in indices), point, strict=True))


def _value(expr, tensors, names):
    """The number, and whether it is present."""
    number = expr.type.numpy.type

    def of(part, **more):
        return _value(part, tensors, names | more)

    match expr:
        case Const(value):
            return number(value), value != 0
        case Var(name) | Index(name):
            return number(names[name]), True
        case Access(tensor, subscripts):
            value, stored = (part[tuple(of(each)[0] for each in subscripts)] for part in tensors[tensor.name])
            return value, not tensor.is_sparse or stored
        case Select(condition, if_true, if_false):
            present = (_is_present_condition(condition, of) and of(if_true)[1]) or of(if_false)[1]
            return of(if_true if of(condition)[0] else if_false)[0], present
        case Where(condition, body):
            return of(body) if of(condition)[0] else (number(0), False)
        case Reduction(monoid, indices, body, condition):
            total, present = number(monoid.identity(expr.type).value), is_always_present(expr)
            for point in _points(indices, names):
                if of(condition, **point)[0]:
                    term, is_there = of(body, **point)
                    if monoid is Monoid.PROD and not is_there:
                        return number(0), True
                    total, present = _binary(monoid.op)(total, term), present or is_there
            return total, present
        case Cast(operand):
            operands = {operand: of(operand)}
            value = _cast(operands[operand][0], expr.type)
        case Unary(op, operand):
            operands = {operand: of(operand)}
            value = (UNARY.get(op.value) or getattr(np, op.value))(operands[operand][0])
        case Binary(op, left, right):
            operands = {left: of(left), right: of(right)}
            value = _binary(op)(operands[left][0], operands[right][0])
    present = _joined(expr, lambda part: operands[part][1])
    return number(value) if present else number(0), present


def _joined(expr, is_present):
    needs_all, operands = deciding_operands(expr)
    return (all if needs_all else any)(map(is_present, operands))


def _is_present_condition(condition, of):
    match condition:
        case Binary(BinaryOp.AND | BinaryOp.OR):
            return _joined(condition, lambda part: _is_present_condition(part, of))
        case Binary(BinaryOp.EQ, left, right) if left.type is INDEX and not find((left, right), Access):
            return of(condition)[0]
    return of(condition)[1]


def _binary(op):
    return BINARY.get(op.value) or ON_INTEGERS[op]


def _cast(value, to):
    value = value if to.kind in (Kind.BOOL, Kind.COMPLEX) else value.real
    if to.kind is Kind.INTEGER and value.dtype.kind not in "ib":
        limits = np.iinfo(to.numpy)
        return 0 if np.isnan(value) else int(min(max(float(value), limits.min), limits.max))
    return np.asarray(value).astype(to.numpy)[()]
