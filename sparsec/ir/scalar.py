"""Typed expressions without effects: the core that sizes, index notation and loops share.

The operands of a node have one type; conversions are explicit. Python's operators build nodes, with Python numbers
taking the other side's type, and fold integers and booleans as they go. `==` compares nodes: use `equal` to build one.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

from sparsec.ir.node import Node, Tree, unexpected, walk
from sparsec.ir.types import INDEX, DType, Kind, Type, with_lanes

Number = bool | int | float | complex


class UnaryOp(Enum):
    NEG = "-"
    NOT = "not"  # Bitwise on integers, as are AND, OR and XOR.
    ABS = "abs"  # Real for a complex operand.
    SQRT = "sqrt"
    EXP = "exp"
    LOG = "log"
    TANH = "tanh"
    ERF = "erf"
    SIN = "sin"
    COS = "cos"
    LOG1P = "log1p"
    EXPM1 = "expm1"
    SIGMOID = "sigmoid"
    FLOOR = "floor"
    CEIL = "ceil"
    SIGN = "sign"  # Of a complex number, its direction.
    IMAG = "imag"  # The real part is a cast.
    ISNAN = "isnan"
    RELU = "relu"  # Propagates NaN, as do MIN and MAX.
    CONJ = "conj"
    POPCOUNT = "popcount"
    LEADING_ZEROS = "leading_zeros"
    TRAILING_ZEROS = "trailing_zeros"
    ORDINAL = "ordinal"  # An integer as wide as the real, in the same order. NaN is the greatest, and zeros are alike.
    PLACE = "place"  # Of a pair from RANKED.


class BinaryOp(Enum):
    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIV = "/"  # Of reals and complex numbers.
    FLOORDIV = "floordiv"  # Of integers that are not negative, as is MOD.
    MOD = "mod"
    QUOTIENT = "floor_divide"  # Of signed integers, rounded down. It is 0 for a divisor of 0, as is REMAINDER.
    REMAINDER = "remainder"  # Has the divisor's sign.
    POW = "power"  # An integer's exponent is not negative.
    MIN = "min"
    MAX = "max"
    AND = "and"  # Evaluates both sides.
    OR = "or"
    XOR = "xor"
    SHL = "<<"
    SHR = ">>"  # Arithmetic for signed types.
    EQ = "=="
    NE = "!="  # True if either side is NaN.
    LT = "<"
    LE = "<="
    GT = ">"
    GE = ">="
    RANKED = "ranked"  # The pair of a key and a place: see `ranks`.
    BEST = "best"  # The pair with the greater key, or else with the earlier place.

    __hash__ = object.__hash__  # Faster than `Enum`'s own.

    @cached_property
    def is_comparison(self) -> bool:
        return self.name in ("EQ", "NE", "LT", "LE", "GT", "GE")


COSTLY_OPS = (
    *(UnaryOp.EXP, UnaryOp.LOG, UnaryOp.TANH, UnaryOp.ERF, UnaryOp.SIN, UnaryOp.COS),
    *(UnaryOp.LOG1P, UnaryOp.EXPM1, UnaryOp.SIGMOID, BinaryOp.POW),
)
"""Each takes dozens of instructions, and its last bit is the code generator's to decide."""
KERNEL_OPS = (BinaryOp.QUOTIENT, BinaryOp.REMAINDER, BinaryOp.POW)
"""Integer operations that are for data: no size is made with them, and the executor does not know them."""


def _builds(op: BinaryOp) -> Callable[[Expr, Expr | Number], Expr]:
    return lambda left, right: binary(op, left, right)


def _builds_reflected(op: BinaryOp) -> Callable[[Expr, Number], Expr]:
    return lambda right, left: binary(op, left, right)


@dataclass(frozen=True)
class Expr(Node):
    if TYPE_CHECKING:
        # Each node has this as a field or as a property.
        @property
        def type(self) -> Type: ...

    __add__, __radd__ = _builds(BinaryOp.ADD), _builds_reflected(BinaryOp.ADD)
    __sub__, __rsub__ = _builds(BinaryOp.SUB), _builds_reflected(BinaryOp.SUB)
    __mul__, __rmul__ = _builds(BinaryOp.MUL), _builds_reflected(BinaryOp.MUL)
    __truediv__, __rtruediv__ = _builds(BinaryOp.DIV), _builds_reflected(BinaryOp.DIV)
    __floordiv__, __mod__ = _builds(BinaryOp.FLOORDIV), _builds(BinaryOp.MOD)
    __and__, __or__, __xor__ = _builds(BinaryOp.AND), _builds(BinaryOp.OR), _builds(BinaryOp.XOR)
    __lshift__, __rshift__ = _builds(BinaryOp.SHL), _builds(BinaryOp.SHR)
    __lt__, __le__ = _builds(BinaryOp.LT), _builds(BinaryOp.LE)
    __gt__, __ge__ = _builds(BinaryOp.GT), _builds(BinaryOp.GE)

    def __neg__(self) -> Expr:
        return Unary(UnaryOp.NEG, self)

    def __invert__(self) -> Expr:
        if isinstance(self, Const) and self.type is DType.BOOL:
            return Const(not self.value, DType.BOOL)
        return Unary(UnaryOp.NOT, self)


@dataclass(frozen=True)
class Const(Expr):
    """A number. With a vector type, it is in every lane."""

    value: Number
    type: Type = INDEX

    def __eq__(self, other: object) -> bool:
        """Passes take equal nodes for one another, so 0.0 must not equal -0.0, as it does in Python."""
        if not isinstance(other, Const):
            return False
        is_same = self.type == other.type and (self.value is other.value or self.value == other.value)
        return is_same and math.copysign(1, self.value.real) == math.copysign(1, other.value.real)


@dataclass(frozen=True)
class Var(Expr):
    """A size, a scalar that a step defines, or a kernel's local. Names that the compiler makes up hold a dot."""

    name: str
    type: Type = INDEX


@dataclass(frozen=True)
class Unary(Expr):
    op: UnaryOp
    operand: Expr

    @property
    def type(self) -> Type:
        operand = self.operand.type
        if self.op is UnaryOp.ORDINAL or self.op is UnaryOp.PLACE:
            return with_lanes(DType.I32 if operand.element is DType.F32 else INDEX, operand.lanes)
        if self.op is UnaryOp.ABS or self.op is UnaryOp.IMAG:
            return with_lanes(operand.element.real, operand.lanes)
        return with_lanes(DType.BOOL, operand.lanes) if self.op is UnaryOp.ISNAN else operand


@dataclass(frozen=True)
class Binary(Expr):
    op: BinaryOp
    left: Expr
    right: Expr

    @property
    def type(self) -> Type:
        if self.op is BinaryOp.RANKED:
            return with_lanes(DType.C128, self.right.type.lanes)
        # Chains lean left, so the right side is the short way down.
        return with_lanes(DType.BOOL, self.right.type.lanes) if self.op.is_comparison else self.right.type


@dataclass(frozen=True)
class Combination(Binary):
    """A step of a reduction of real or complex numbers, which takes the term on its right into the total on its left.

    A sum takes in a product with one multiply-add. Any other addition sees its operands rounded.
    """


@dataclass(frozen=True)
class Select(Expr):
    """Evaluates both sides. Vectors may have one condition for all lanes."""

    condition: Expr
    if_true: Expr
    if_false: Expr

    @property
    def type(self) -> Type:
        return self.if_true.type


@dataclass(frozen=True)
class Cast(Expr):
    """To `bool`: is not zero. Real to integer: truncates and saturates, NaN gives 0. Complex to real: the real part."""

    operand: Expr
    type: Type = INDEX


TRUE, FALSE = Const(True, DType.BOOL), Const(False, DType.BOOL)
ZERO, ONE = Const(0), Const(1)


def constant(value: Number, of: Type) -> Const:
    """`value` as a number of that type; integers wrap."""
    element = of.element
    if element.kind is Kind.INTEGER:
        return Const((int(value.real) - element.lowest) % (1 << element.bits) + element.lowest, of)
    if element.kind is Kind.REAL:
        return Const(float(value.real), of)
    return Const(bool(value) if element.kind is Kind.BOOL else complex(value), of)


def lift(value: Expr | Number, of: Type = INDEX) -> Expr:
    return value if isinstance(value, Expr) else constant(value, of)


NEGATED_ORDER = {BinaryOp.LT: BinaryOp.GE, BinaryOp.LE: BinaryOp.GT, BinaryOp.GT: BinaryOp.LE, BinaryOp.GE: BinaryOp.LT}
"""What holds of integers where each does not."""

ON_INTEGERS: Mapping[BinaryOp, Callable[[Any, Any], Any]] = {
    BinaryOp.ADD: operator.add,
    BinaryOp.SUB: operator.sub,
    BinaryOp.MUL: operator.mul,
    BinaryOp.FLOORDIV: operator.floordiv,
    BinaryOp.MOD: operator.mod,
    BinaryOp.MIN: min,
    BinaryOp.MAX: max,
    BinaryOp.AND: operator.and_,
    BinaryOp.OR: operator.or_,
    BinaryOp.XOR: operator.xor,
    BinaryOp.SHL: operator.lshift,
    BinaryOp.SHR: operator.rshift,
    BinaryOp.EQ: operator.eq,
    BinaryOp.NE: operator.ne,
    BinaryOp.LT: operator.lt,
    BinaryOp.LE: operator.le,
    BinaryOp.GT: operator.gt,
    BinaryOp.GE: operator.ge,
}


def binary(op: BinaryOp, left: Expr | Number, right: Expr | Number) -> Expr:
    """`left op right`, folded if it is on integers or booleans. Reals never fold: `0 * x` may be NaN."""
    if not isinstance(left, Expr):
        left = constant(left, right.type if isinstance(right, Expr) else INDEX)
    if not isinstance(right, Expr):
        right = constant(right, left.type)
    node = Binary(op, left, right)
    if right.type.element.kind > Kind.INTEGER or op is BinaryOp.RANKED or op in KERNEL_OPS:
        return node
    if isinstance(left, Const) and isinstance(right, Const):
        divides_by_zero = op in (BinaryOp.FLOORDIV, BinaryOp.MOD) and right.value == 0
        # A product of sizes must not wrap round to a small one. The executor works it out exactly, and refuses it.
        is_too_large = op is BinaryOp.MUL and node.type is INDEX and abs(left.value * right.value) >= 1 << 63
        return (
            node if divides_by_zero or is_too_large else constant(ON_INTEGERS[op](left.value, right.value), node.type)
        )
    if isinstance(right, Const):
        return _fold(op, left, right) or node
    commutes = op in (BinaryOp.ADD, BinaryOp.MUL, BinaryOp.AND, BinaryOp.OR)
    return (_fold(op, right, left) if commutes and isinstance(left, Const) else None) or node


def _fold(op: BinaryOp, other: Expr, number: Const) -> Expr | None:
    match op, int(number.value.real):
        case BinaryOp.ADD | BinaryOp.SUB | BinaryOp.OR | BinaryOp.XOR | BinaryOp.SHL | BinaryOp.SHR, 0:
            return other
        case BinaryOp.MUL | BinaryOp.FLOORDIV, 1:
            return other
        case (BinaryOp.MUL | BinaryOp.AND, 0) | (BinaryOp.MOD, 1):
            return constant(0, number.type)
        case BinaryOp.AND | BinaryOp.OR, 1 if number.type.element is DType.BOOL:
            return other if op is BinaryOp.AND else number
    return None


def equal(left: Expr | Number, right: Expr | Number) -> Expr:
    return binary(BinaryOp.EQ, left, right)


def unequal(left: Expr | Number, right: Expr | Number) -> Expr:
    return binary(BinaryOp.NE, left, right)


def minimum(left: Expr | Number, right: Expr | Number) -> Expr:
    return binary(BinaryOp.MIN, left, right)


def maximum(left: Expr | Number, right: Expr | Number) -> Expr:
    return binary(BinaryOp.MAX, left, right)


def ceil_div(count: Expr, size: Expr | int) -> Expr:
    return (count + (size - 1)) // size


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(operator.mul, factors, ONE)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(operator.and_, conditions, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(operator.or_, conditions, FALSE)


def chained(op: BinaryOp, expr: Expr) -> list[Expr]:
    """The operands of a chain of `op`, in order, however it is bracketed."""
    if isinstance(expr, Binary) and expr.op is op:
        return chained(op, expr.left) + chained(op, expr.right)
    return [expr]


def costly_parts(tree: Tree) -> list[Expr]:
    return [node for node in walk(tree) if isinstance(node, Unary | Binary) and node.op in COSTLY_OPS]


def factors_of(expr: Expr) -> list[Expr]:
    return chained(BinaryOp.MUL, expr)


def conjuncts_of(condition: Expr) -> list[Expr]:
    """The inverse of `all_of`."""
    return [part for part in chained(BinaryOp.AND, condition) if part != TRUE]


def select(condition: Expr, if_true: Expr | Number, if_false: Expr | Number) -> Expr:
    if_true = lift(if_true, if_false.type if isinstance(if_false, Expr) else INDEX)
    if_false = lift(if_false, if_true.type)
    if isinstance(condition, Const):
        return if_true if condition.value else if_false
    return Select(condition, if_true, if_false)


def cast(value: Expr, to: Type) -> Expr:
    if value.type == to:
        return value
    on_integers = max(value.type.element.kind, to.element.kind) <= Kind.INTEGER
    if isinstance(value, Const) and (on_integers or value.value in (0, 1)):  # Others might need rounding.
        return constant(value.value, to)
    return Cast(value, to)


def evaluate(expr: Expr, scalars: Mapping[str, int]) -> int:
    """The exact value of an expression on integers and booleans, as the steps of a program use them."""
    match expr:
        case Const(value):
            return int(value.real)
        case Var(name):
            return scalars[name]
        case Binary(op, left, right):
            return int(ON_INTEGERS[op](evaluate(left, scalars), evaluate(right, scalars)))
        case Unary(UnaryOp.NEG, operand):
            return -evaluate(operand, scalars)
        case Unary(UnaryOp.NOT, operand):
            return int(not evaluate(operand, scalars))
        case Select(condition, if_true, if_false):
            return evaluate(if_true if evaluate(condition, scalars) else if_false, scalars)
        case Cast(operand, to):
            value = evaluate(operand, scalars)
            return int(value != 0) if to is DType.BOOL else value
    unexpected(expr)
