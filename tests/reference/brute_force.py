"""The tensor IR, point by point on dense arrays, rounding in the spec's own types as a compiled program does."""

import itertools
import operator

import numpy as np

from sparsec.ir.scalar import ON_INTEGERS, Binary, Cast, Const, Select, Unary, Var, evaluate
from sparsec.ir.support import EVERYWHERE, presence, support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Repeat, Where
from sparsec.ir.types import Kind

UNARY = {"-": np.negative, "not": np.logical_not, "relu": lambda x: np.maximum(x, x.dtype.type(0))}
BINARY = {"/": operator.truediv, "min": np.minimum, "max": np.maximum}


def run(program, inputs, sizes):
    tensors = {each.name: np.asarray(inputs[each.name]).astype(each.dtype.numpy) for each in program.arguments}
    with np.errstate(all="ignore"):
        _steps(program.steps, tensors, sizes)
    return {each.name: tensors[each.name] for each in program.results}


def _steps(steps, tensors, sizes):
    for step in steps:
        if isinstance(step, Assign):
            new = np.zeros([evaluate(index.extent, sizes) for index in step.indices], step.target.dtype.numpy)
            for point in _points(step.indices, sizes):
                new[tuple(point.values())] = _value(step.value, tensors, sizes | point)[0]
            tensors[step.target.name] = new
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
            return number(value), True
        case Var(name) | Index(name):
            return number(names[name]), True
        case Access(tensor, subscripts):
            value = tensors[tensor.name][tuple(of(each)[0] for each in subscripts)]
            return value, not tensor.is_sparse or value != 0
        case Select(condition, if_true, if_false):
            value, present = of(if_true if of(condition)[0] else if_false)
            return value, present or support(expr) == EVERYWHERE  # With a dense side, it is dense itself.
        case Where(condition, body):
            return of(body) if of(condition)[0] else (number(0), False)
        case Reduction(monoid, indices, body, condition):
            total, present = number(monoid.identity(expr.type).value), not monoid.ignores_zeros
            for point in _points(indices, names):
                if of(condition, **point)[0]:
                    term, is_there = of(body, **point)
                    total, present = _binary(monoid.op)(total, term), present or is_there
            return total, present
        case Cast(operand):
            operands = [of(operand)]
            value = _cast(operands[0][0], expr.type)
        case Unary(op, operand):
            operands = [of(operand)]
            value = (UNARY.get(op.value) or getattr(np, op.value))(operands[0][0])
        case Binary(op, left, right):
            operands = [of(left), of(right)]
            value = _binary(op)(operands[0][0], operands[1][0])
    rule = presence(expr)
    present = (all if rule.all else any)(operands[place][1] for place in rule.operands)
    return number(value) if present else number(0), present


def _binary(op):
    return BINARY.get(op.value) or ON_INTEGERS[op]


def _cast(value, to):
    value = value if to.kind in (Kind.BOOL, Kind.COMPLEX) else value.real
    if to.kind is Kind.INTEGER and value.dtype.kind not in "ib":
        limits = np.iinfo(to.numpy)
        return 0 if np.isnan(value) else int(min(max(float(value), limits.min), limits.max))
    return np.asarray(value).astype(to.numpy)[()]
