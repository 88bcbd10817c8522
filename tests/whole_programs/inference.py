"""Gives every tensor of a program its type and says whether it is sparse. Refuses what is no program to test."""

from dataclasses import replace

from tests.whole_programs.presence import is_sparse_value
from tests.whole_programs.syntax import (
    COMPARISONS,
    COMPUTED,
    PLACES,
    SIZE_OF,
    TYPES,
    Apply,
    Assign,
    Fold,
    For,
    Index,
    Literal,
    Order,
    Read,
    Size,
    Stored,
    Subscripted,
    Tensor,
    TopK,
    Turn,
    apply,
    assignments,
    expressions,
    free_indices,
    is_static,
    leaves,
    reads,
    statements,
    walk,
)
from tests.whole_programs.type_rules import BOOL, INTEGER, REAL, Typing, kind


class Unfit(Exception):
    """The program is an error, or the manual leaves its meaning open."""


def _require(holds):
    if not holds:
        raise Unfit


def tensors_of(program):
    declared = {tensor.name: tensor for tensor in (*program.arguments, *program.declared)}
    sizes = _checked_sizes(program, declared)
    inferred = [statement for statement in assignments(program.body) if statement.name not in declared]
    tensors = {each.name: Tensor(each.name, "bool", sizes[each.name], "sparse") for each in inferred}
    for name, first in {each.name: each for each in reversed(inferred)}.items():
        tensors[name] = replace(tensors[name], encoding="dense") if first.computed else tensors[name]
    tensors |= declared
    _settle(tensors, inferred, _with_kind)
    _settle(tensors, inferred, _with_width)
    for name in {each.name for each in inferred} - _reached_by_reals(inferred, declared):
        tensors[name] = replace(tensors[name], type=tensors[name].type.replace("f32", "f64"))
    _settle(tensors, inferred, _with_width)
    _settle(tensors, inferred, _with_encoding)
    for statement in statements(program.body):
        _check_types(statement, tensors)
    # The manual leaves open whether a temporary stays sparse once its subscripts are computed.
    places = [*(each.target for each in inferred), *reads(*expressions(*statements(program.body)))]
    _require(not any(each.computed and tensors[each.name].is_sparse for each in places if each.name not in declared))
    return tensors


def _settle(tensors, inferred, widened):
    before = None
    while tensors != before:
        before = dict(tensors)
        for statement in inferred:
            tensors[statement.name] = widened(tensors[statement.name], statement, tensors)


def _own_type(statement, tensors):
    value = statement.value
    value = value if statement.op == "=" else apply("+", statement.target, value)
    return Typing(tensors, [value, statement.where]).of_statement(value)


def _with_kind(tensor, statement, tensors):
    return replace(tensor, type=("bool", "i32", "f32")[max(kind(tensor.type), kind(_own_type(statement, tensors)))])


def _with_width(tensor, statement, tensors):
    own, is_literal = _own_type(statement, tensors), isinstance(statement.value, Literal) and statement.op == "="
    needs_64 = own in ("i64", "f64") or (own == "i32" and tensor.type == "f32" and not is_literal)
    return replace(tensor, type=tensor.type.replace("32", "64")) if needs_64 else tensor


def _with_encoding(tensor, statement, tensors):
    return tensor if statement.computed or is_sparse_value(statement, tensors) else replace(tensor, encoding="dense")


def _reached_by_reals(inferred, declared):
    reached = {name for name, tensor in declared.items() if kind(tensor.type) == REAL} | {"f16", "f32", "f64"}
    for statement in inferred * len(inferred):
        exprs = list(walk(*expressions(statement)))
        if reached & {expr.name if isinstance(expr, Read) else getattr(expr, "op", None) for expr in exprs}:
            reached.add(statement.name)
    return reached


def _subscripts(*exprs):
    return {index for read in reads(*exprs) for index in read.indices}


def _checked_sizes(program, declared):
    """The sizes of every tensor."""
    assigned = {tensor.name: tensor.sizes for tensor in program.arguments}
    given = set("".join(assigned.values()))

    def check(body, loops):
        for statement in body:
            exprs = expressions(statement)
            _require(all(read.name in assigned and _fits(read, assigned[read.name]) for read in reads(*exprs)))
            left = free_indices(statement.target) if isinstance(statement, Assign) else set()
            _require(all(free_indices(expr) <= left for expr in exprs))
            for expr in walk(*exprs):
                _require(not isinstance(expr, Fold | TopK) or set(expr.indices) <= _subscripts(expr))
                _require(not isinstance(expr, Size) or expr.name in given)
                _require(not isinstance(expr, Turn) or expr.name in loops)
            if isinstance(statement, Assign):
                check_target(statement, loops)
            _require(not statement.blocks or statement.body)
            for block in statement.blocks:
                own = {statement.counter: statement.exprs} if isinstance(statement, For) else {}
                _require(not own.keys() & loops.keys())
                check(getattr(statement, block), loops | own)

    def check_target(statement, loops):
        name, known = statement.name, _subscripts(*expressions(statement))
        _require(
            statement.op == "="
            or name in assigned
            or (statement.computed and not statement.scatters and name in declared)
        )
        _require(set(statement.summed) <= known)
        if name in declared:
            assigned[name] = declared[name].sizes
        else:
            _require(set(statement.bare) <= known)
            assigned[name] = assigned.get(name) or "".join(_extent(each, loops) for each in statement.subscripts)
        _require(_fits(statement, assigned[name]) and set(assigned[name]) <= given)

    check(program.body, {})
    _require(set(declared) <= set(assigned) and not leaves(program.body))
    return assigned


def _fits(access, sizes):
    pairs = zip(access.indices, sizes, strict=False)
    return len(access.indices) == len(sizes) and all(own == COMPUTED or SIZE_OF[own] == size for own, size in pairs)


def _extent(subscript, loops):
    """The size that a first assignment gives an undeclared tensor."""
    _require(isinstance(subscript, Index | Turn))
    size = Size(SIZE_OF[str(subscript)[0]])
    if isinstance(subscript, Turn):
        bounds = loops[subscript.name]
        rises = len(bounds) < 3 or (isinstance(bounds[2], Literal) and bounds[2].value > 0)
        falls = not rises and isinstance(bounds[2], Literal) and bounds[0] == apply("-", size, Literal(1))
        _require(all(map(is_static, bounds)) and (falls or (rises and bounds[len(bounds) > 1] == size)))
    return size.name


def _is_condition(expr, typing):
    return isinstance(expr, Read) or typing.kind(expr) == BOOL


def _check_types(statement, tensors):
    typing = Typing(tensors, expressions(statement))
    if isinstance(statement, Assign):
        target = tensors[statement.name]
        _require(typing.kind(statement.value) <= kind(target.type))
        _require(statement.op == "=" or target.type != "bool")
        _require(not isinstance(statement.value, Literal) or statement.where is None)
        _require(not statement.scatters or statement.value != Literal(0))
        conditions, values, integers = [statement.where], [statement.value], [*statement.computed]
    elif isinstance(statement, For):
        conditions, values, integers = [], [], [*statement.exprs]
    else:
        conditions, values, integers = [*statement.exprs], [], []
    for expr in walk(*expressions(statement)):
        integers += expr.computed if isinstance(expr, Subscripted) else []
        match expr:
            case TopK(index, count, key, where):
                conditions.append(where)
                values.append(key)
                integers.append(count)
                _require(typing.kind(key) != BOOL and index in free_indices(key) - free_indices(count))
            case Stored(name):
                _require(tensors[name].is_sparse and not tensors[name].is_padded)
            case Fold(op, _, body, where):
                conditions += [where, body] if op in ("any", "all") else [where]
                values.append(body)
                _require(op in ("sum", "any", "all") or typing.kind(body) != BOOL)
                _require(body != Literal(0) and (op not in PLACES or reads(body)))
            case Apply("and" | "or" | "not", operands):
                conditions += operands
            case Apply(op, operands):
                _require(not is_static(expr) or any(expr in walk(each) for each in integers))
                _require(not all(isinstance(operand, Literal) for operand in operands))
                _require(op not in ("floordiv", "mod") or all(typing.kind(each) == INTEGER for each in operands))
                _require(op not in ("imag", "isnan") or typing.kind(operands[0]) == REAL)
                _require(op not in ("**", "pow") or (operands[0] != Literal(0) and "-" not in str(operands[0])[0]))
                conditions += operands[:1] if op == "select" else []
                operands = operands[1:] if op == "select" else operands
                values += operands
                _require(op in ("*", "+", *TYPES) or any(typing.kind(operand) != BOOL for operand in operands))
                _require(op not in COMPARISONS or not is_static(operands[0]))
    _require(all(typing.kind(expr) == INTEGER for expr in integers))
    _require(all(_is_condition(expr, typing) for expr in conditions if expr is not None))
    _require(not any(_has_bare_order(expr) for expr in values))


def _has_bare_order(expr):
    """Whether indices are compared as a value. The manual says where that is present only for a condition."""
    if isinstance(expr, Apply) and expr.op in ("and", "or", "not"):
        return any(map(_has_bare_order, expr.operands))
    return isinstance(expr, Order | TopK)
