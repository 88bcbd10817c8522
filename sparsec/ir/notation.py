"""Expressions, encodings and declarations as text, written as a spec would write them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum, IntEnum
from typing import Any

from sparsec.ir import encodings
from sparsec.ir.encodings import BlockOf, Diagonal, Encoding, Level, Whole, WithinBlock
from sparsec.ir.formats import SPELLINGS, Sliced, Structured
from sparsec.ir.loop import CoordinateAt, GridValue, Load, Store, Update
from sparsec.ir.named_encodings import ANY_RANK, MATRICES
from sparsec.ir.ranks import TopK
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Cast, Const, Expr, Unary, UnaryOp, Var
from sparsec.ir.storage import Buffer, Owner, TensorDecl
from sparsec.ir.tensor import Access, Index, Reduction, Where
from sparsec.ir.types import INDEX, Vector

_MOST_POSITIONAL = 4


class _Binding(IntEnum):
    """How tightly an expression holds together."""

    WHERE, OR, XOR, AND, NOT, COMPARISON, SHIFT, SUM, PRODUCT, SIGN, ATOM = range(11)


_INFIX = {
    BinaryOp.OR: _Binding.OR,
    BinaryOp.XOR: _Binding.XOR,
    BinaryOp.AND: _Binding.AND,
    **{op: _Binding.COMPARISON for op in BinaryOp if op.is_comparison},
    **dict.fromkeys((BinaryOp.SHL, BinaryOp.SHR), _Binding.SHIFT),
    **dict.fromkeys((BinaryOp.ADD, BinaryOp.SUB), _Binding.SUM),
    **dict.fromkeys((BinaryOp.MUL, BinaryOp.DIV, BinaryOp.FLOORDIV, BinaryOp.MOD), _Binding.PRODUCT),
}


def format_expr(expr: Expr) -> str:
    return _written(expr)[0]


def listed(values: Iterable[object]) -> str:
    return ", ".join(map(_value, values))


def format_declaration(tensor: TensorDecl) -> str:
    shape = f"[{listed(tensor.shape)}]" if tensor.rank else ""
    encoding = "" if tensor.encoding == encodings.dense(tensor.rank) else f" {format_encoding(tensor.encoding)}"
    return f"{tensor.name}: {tensor.dtype}{shape}{encoding}"


def format_encoding(encoding: Encoding) -> str:
    """Its name if it has one, and else its body in braces."""
    rank = len({dimension for level in encoding.levels for dimension in level.dimensions})
    for name, named in _candidates(encoding.levels, rank):
        if named == encoding:
            return name
    names = list("ijklmn"[:rank]) if rank <= 6 else [f"d{dimension}" for dimension in range(rank)]
    parts = [f"map = ({', '.join(names)}) -> ({', '.join(_level(level, names) for level in encoding.levels)})"]
    widths = {"posWidth": encoding.position_width, "crdWidth": encoding.coordinate_width}
    parts += [f"{key} = {width}" for key, width in widths.items() if width != 32]
    return f"{{{', '.join(parts)}}}"


def format_call(node: Any, *left_out: str) -> str:
    """Any dataclass, as a call with the fields that differ from their defaults."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(node).__name__).lower()
    return f"{name}({', '.join(_arguments(node, left_out))})"


def format_element(access: Load | Store | Update, *left_out: str) -> str:
    """The place in memory, with how it is accessed."""
    parts = [format_expr(access.index), *_arguments(access, ("buffer", "index", *left_out))]
    return f"{access.buffer.name}[{', '.join(parts)}]"


def _arguments(node: Any, left_out: tuple[str, ...]) -> Iterator[str]:
    shown = [field for field in fields(node) if field.repr and field.name not in left_out]
    is_short = sum(field.default is MISSING for field in shown) <= _MOST_POSITIONAL
    for field in shown:
        value = getattr(node, field.name)
        if field.default is MISSING and is_short and not isinstance(value, int):
            yield _value(value)
        elif field.default is MISSING or value != field.default:
            yield field.name if value is True else f"{field.name}={_value(value)}"


def _value(value: object) -> str:
    match value:
        case Expr():
            return format_expr(value)
        case Buffer(name) | TensorDecl(name):
            return name
        case Encoding():
            return format_encoding(value)
        case Enum():
            return value.value if isinstance(value.value, str) else value.name.lower()
        case Vector():
            return str(value)
        case tuple():
            return f"({listed(value)})"
    return format_call(value) if is_dataclass(value) else repr(value)


def _within(expr: Expr, least: int) -> str:
    text, binding = _written(expr)
    return text if binding >= least else f"({text})"


def _written(expr: Expr) -> tuple[str, _Binding]:
    match expr:
        case Const(value):
            text = str(value).lower()
            return text, _Binding.SIGN if text.startswith("-") else _Binding.ATOM
        case Binary(op, left, right) if op in _INFIX:
            binding = _INFIX[op]
            return f"{_within(left, binding + op.is_comparison)} {op.value} {_within(right, binding + 1)}", binding
        case Unary(UnaryOp.NEG, operand):
            return f"-{_within(operand, _Binding.ATOM)}", _Binding.SIGN
        case Unary(UnaryOp.NOT, operand):
            return f"not {_within(operand, _Binding.NOT)}", _Binding.NOT
        case Where(condition, body):
            return f"{_within(body, _Binding.OR)} where {_within(condition, _Binding.OR)}", _Binding.WHERE
    return _atom(expr), _Binding.ATOM


def _atom(expr: Expr) -> str:
    match expr:
        case Var(name) | Index(name):
            return name
        case GridValue(axis):
            return f"%{axis.value}"
        case Access(tensor, subscripts):
            return f"{tensor.name}[{listed(subscripts)}]" if subscripts else tensor.name
        case CoordinateAt(Buffer(owner=Owner(tensor, depth)), position):
            parts = [f"{tensor.name}.level{depth}", format_expr(position), *_arguments(expr, ("buffer", "index"))]
            return f"coordinate({', '.join(parts)})"
        case Load():
            return format_element(expr)
        case Cast(Load() as load, to) if to is INDEX and load.buffer.element.is_unsigned:
            return _atom(load)  # Every position and coordinate is widened, so saying so is noise.
        case Cast(operand, to):
            return f"{to}({format_expr(operand)})"
        case Unary(op, operand):
            return f"{op.value}({format_expr(operand)})"
        case Binary(op, left, right):
            return f"{op.value}({listed((left, right))})"
        case Reduction(monoid, indices, body, condition):
            inner = body if condition == TRUE else Where(condition, body)
            text = _within(body, _Binding.OR) if inner is body else format_expr(inner)
            return f"{monoid.value}({listed(indices)}: {text})"
        case TopK(count, index, key, condition):
            return f"topk({format_expr(count)}, {index.name}: {format_expr(Where(condition, key))})"
    return format_call(expr)


def _candidates(levels: tuple[Level, ...], rank: int) -> Iterator[tuple[str, Encoding]]:
    """The named encodings that these levels might be."""
    yield from MATRICES.items()
    yield from ((name, make(rank)) for name, make in ANY_RANK.items())
    match levels:
        case (Level(BlockOf(_, rows)), Level(BlockOf(_, columns)), _, _):
            yield f"bsr({rows}, {columns})", encodings.bsr(rows, columns)
        case (_, Level(_, Sliced(height))):
            yield f"sell({height})", encodings.sell(height)
        case (_, _, Level(_, Structured(kept, group))):
            yield f"nm({kept}, {group})", encodings.nm(kept, group)


def _level(level: Level, names: list[str]) -> str:
    match level.axis:
        case Whole(dimension):
            axis = names[dimension]
        case BlockOf(dimension, size):
            axis = f"{names[dimension]} floordiv {size}"
        case WithinBlock(dimension, size):
            axis = f"{names[dimension]} mod {size}"
        case Diagonal(dimension, base):
            axis = f"{names[dimension]} - {names[base]}"
    match level.format:
        case Structured(kept, group):
            stored = f"structured[{kept}, {group}]"
        case Sliced(int(height)):
            stored = f"sliced({height})"
        case other:
            stored = next(word for word, named in SPELLINGS.items() if named == other)
    properties = ["nonunique"] * (not level.unique) + ["nonordered"] * (not level.ordered)
    return f"{axis} : {stored}" + (f"({', '.join(properties)})" if properties else "")
