"""What each kind of node asks of the types of its parts."""

from __future__ import annotations

from sparsec.ir.control import AssignSlab, ForLoop, IfElse
from sparsec.ir.loop import (
    Accumulate,
    Bitcast,
    Broadcast,
    CompareAndSwap,
    Declare,
    Extract,
    For,
    If,
    Let,
    LevelWalk,
    Load,
    Offset,
    Pack,
    Range,
    Search,
    Set,
    Shuffle,
    Store,
    Update,
    While,
)
from sparsec.ir.node import Node
from sparsec.ir.ranks import TopK
from sparsec.ir.scalar import Binary, BinaryOp, Cast, Expr, Select, Unary, UnaryOp
from sparsec.ir.steps import Allocate, Branch, Check, Define, Loop
from sparsec.ir.storage import Buffer
from sparsec.ir.tensor import Access, Assign, Reduction, Repeat, Where
from sparsec.ir.types import INDEX, DType, Kind, Type

_BITS = (Kind.BOOL, Kind.INTEGER)
_INEXACT = (Kind.REAL, Kind.COMPLEX)
_OPERAND_KINDS: dict[UnaryOp | BinaryOp, tuple[Kind, ...]] = {
    **dict.fromkeys((UnaryOp.NOT, BinaryOp.AND, BinaryOp.OR, BinaryOp.XOR), _BITS),
    **dict.fromkeys((BinaryOp.FLOORDIV, BinaryOp.MOD, BinaryOp.SHL, BinaryOp.SHR), (Kind.INTEGER,)),
    **dict.fromkeys((BinaryOp.DIV, UnaryOp.SQRT, UnaryOp.EXP, UnaryOp.LOG, UnaryOp.TANH), _INEXACT),
    **dict.fromkeys((UnaryOp.SIN, UnaryOp.COS, UnaryOp.LOG1P, UnaryOp.EXPM1, UnaryOp.SIGMOID, UnaryOp.ISNAN), _INEXACT),
    **dict.fromkeys((UnaryOp.ERF, UnaryOp.FLOOR, UnaryOp.CEIL), (Kind.REAL,)),
    **dict.fromkeys((BinaryOp.QUOTIENT, BinaryOp.REMAINDER), (Kind.INTEGER,)),
    UnaryOp.IMAG: (Kind.COMPLEX,),
}


def type_fault(node: Node) -> str | None:
    """What is wrong with the types of this very node's parts, if anything."""
    if getattr(node, "_is_well_typed", False):  # Most nodes outlive several passes.
        return None
    fault = _expression_fault(node) if isinstance(node, Expr) else _statement_fault(node)
    object.__setattr__(node, "_is_well_typed", fault is None)
    return fault


def _expression_fault(expr: Expr) -> str | None:
    match expr:
        case Binary(op, left, right):
            return _differs(right.type, left) or _unfit(op, right)
        case Unary(op, operand):
            return _unfit(op, operand)
        case Load(_, index, mask):
            return _bad_place(index, mask, expr.type.lanes)
        case Select(condition, if_true, if_false):
            return _bad_mask(condition, expr.type.lanes) or _differs(if_true.type, if_false)
        case Cast(operand, to) if operand.type.lanes != to.lanes:
            return f"{operand.type} cannot be cast to {to}"
        case Bitcast(operand, to) if _bits(operand.type) != _bits(to):
            return f"{operand.type} and {to} differ in size"
        case Access(tensor, subscripts):
            return _bad_rank(tensor.rank, subscripts) or _differs(INDEX, *subscripts)
        case Offset(coordinates, extents):
            return _bad_rank(len(extents), coordinates) or _differs(INDEX, *coordinates, *extents)
        case Search(_, start, stop):
            return _not_integer(start) or _differs(start.type, stop)
        case Where(condition) | Reduction(condition=condition) | TopK(condition=condition):
            return _differs(DType.BOOL, condition)
        case Pack(elements):
            return _differs(expr.type.element, *elements)
        case Broadcast(value):
            return _differs(expr.type.element, value)
        case Extract(vector, lane) if not 0 <= lane < vector.type.lanes:
            return f"{vector.type} has no lane {lane}"
    return None


def _statement_fault(node: Node) -> str | None:
    match node:
        case Let(var, value) | Declare(var, value) | Set(var, value) | Define(var, value) | Shuffle(var, _, value):
            return _differs(var.type, value)
        case Accumulate(accumulator, value):
            return _differs(accumulator.var.type, value)
        case Store(buffer, index, value, mask):
            return _bad_place(index, mask, value.type.lanes) or _bad_element(buffer, value)
        case Update(buffer, index, _, value):
            return _not_integer(index) or _bad_element(buffer, value)
        case CompareAndSwap(previous, _, index, expected, value):
            return _not_integer(index) or _not_integer(value) or _differs(value.type, previous, expected)
        case For(var, Range(start, stop, step) | LevelWalk(range=Range(start, stop, step))):
            return _not_integer(var) or _differs(var.type, start, stop, step)
        case If(condition) | While(condition) | Branch(condition) | Check(condition) | Loop(_, _, condition):
            return _differs(DType.BOOL, condition)
        case Repeat(count, condition):
            return _differs(INDEX, count) or (None if condition is None else _differs(DType.BOOL, condition))
        case ForLoop(_, start, stop, step):
            return _differs(INDEX, start, stop, step)
        case IfElse(condition):
            return _differs(DType.BOOL, condition)
        case AssignSlab(target, subscripts, value):
            return _bad_rank(target.rank, subscripts) or _differs(INDEX, *subscripts) or _differs(target.dtype, value)
        case Allocate(_, length):
            return _not_integer(length)
        case Assign(target, indices, value):
            return _bad_rank(target.rank, indices) or _differs(target.dtype, value)
    return None


def _differs(expected: Type, *values: Expr) -> str | None:
    for value in values:
        if value.type != expected:
            return f"expected {expected}, not {value.type}"
    return None


def _unfit(op: UnaryOp | BinaryOp, operand: Expr) -> str | None:
    fits = op not in _OPERAND_KINDS or operand.type.element.kind in _OPERAND_KINDS[op]
    return None if fits else f"{op.value} does not apply to {operand.type}"


def _not_integer(value: Expr) -> str | None:
    return None if value.type.element.kind is Kind.INTEGER else f"expected an integer, not {value.type}"


def _bad_mask(mask: Expr, lanes: int) -> str | None:
    fits = mask.type.element is DType.BOOL and mask.type.lanes in (1, lanes)
    return None if fits else f"{mask.type} cannot be a condition on {lanes} lanes"


def _bad_place(index: Expr, mask: Expr, lanes: int) -> str | None:
    return _not_integer(index) or _bad_mask(mask, lanes)


def _bad_element(buffer: Buffer, value: Expr) -> str | None:
    return None if value.type.element is buffer.element else f"{buffer.name} holds {buffer.element}, not {value.type}"


def _bad_rank(rank: int, subscripts: tuple[Expr, ...]) -> str | None:
    return None if len(subscripts) == rank else f"expected {rank} subscripts, not {len(subscripts)}"


def _bits(of: Type) -> int:
    return of.element.bits * of.lanes
