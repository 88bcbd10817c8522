"""Where an expression in index notation can be other than absent, judged by storage alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from sparsec.ir.node import Tree, find, unexpected
from sparsec.ir.scalar import ON_INTEGERS, TRUE, Binary, BinaryOp, Cast, Const, Expr, Select, Unary, UnaryOp, Var
from sparsec.ir.tensor import Access, Index, Reduction, Where
from sparsec.ir.types import INDEX, Kind


@dataclass(frozen=True)
class AllOf:
    parts: tuple[Support, ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple[Support, ...]


@dataclass(frozen=True)
class Somewhere:
    """`part` holds for some value of `indices`."""

    indices: tuple[Index, ...]
    part: Support


@dataclass(frozen=True)
class Equation:
    """Two expressions of indices and sizes are equal, as a `where` demands."""

    left: Expr
    right: Expr


Support = Access | Equation | AllOf | AnyOf | Somewhere
"""A condition on a point. An `Access` holds where that sparse tensor stores an entry."""

EVERYWHERE, NOWHERE = AllOf(()), AnyOf(())

KEEPS_ZERO = frozenset({UnaryOp.NEG, UnaryOp.ABS, UnaryOp.SQRT, UnaryOp.TANH, UnaryOp.RELU, UnaryOp.CONJ})


def both(*parts: Support) -> Support:
    return _joined(AllOf, parts, NOWHERE)


def either(*parts: Support) -> Support:
    return _joined(AnyOf, parts, EVERYWHERE)


def _joined(kind: type[AllOf] | type[AnyOf], parts: tuple[Support, ...], decisive: Support) -> Support:
    flat = tuple({inner: None for part in parts for inner in (part.parts if isinstance(part, kind) else (part,))})
    if decisive in flat:
        return decisive
    return flat[0] if len(flat) == 1 else kind(flat)


@dataclass(frozen=True)
class Presence:
    """How an operation's presence follows from its operands'.

    It needs `all` of them or, if not, any. `operands` are the ones that count, by their place among the node's own.
    """

    all: bool
    operands: tuple[int, ...]


ALWAYS = Presence(all=True, operands=())


def presence(expr: Unary | Binary | Cast) -> Presence:
    """The one table of which operations give zero when operands are absent."""
    match expr:
        case Cast():
            return Presence(True, (0,))
        case Unary(op):
            return Presence(True, (0,)) if op in KEEPS_ZERO else ALWAYS
    operands = expr.left, expr.right
    variable = tuple(place for place, operand in enumerate(operands) if not isinstance(operand, Const))
    match expr.op:
        case BinaryOp.MUL | BinaryOp.AND:
            return Presence(True, variable)  # A literal 0 is a stored one.
        case BinaryOp.DIV | BinaryOp.FLOORDIV | BinaryOp.MOD:
            return Presence(True, variable[:1] if 0 in variable else ())
    zeroed = [operand.value if isinstance(operand, Const) else 0 for operand in operands]
    is_nan = any(value != value for value in zeroed)
    return ALWAYS if is_nan or not variable or ON_INTEGERS[expr.op](*zeroed) != 0 else Presence(False, variable)


@lru_cache(maxsize=4096)  # The cost model asks again and again.
def can_annihilate(expr: Binary) -> bool:
    """Whether it matters here that an operand is absent and not a stored zero: it silences a NaN or a zero divisor."""
    return expr.op in (BinaryOp.MUL, BinaryOp.DIV) and expr.type.element.kind >= Kind.REAL


def support(expr: Expr) -> Support:
    """A condition that holds wherever `expr` is not absent."""
    match expr:
        case Const(value):
            return NOWHERE if value == 0 else EVERYWHERE
        case Var() | Index():
            return EVERYWHERE
        case Access(tensor):
            return expr.pattern if tensor.is_sparse else EVERYWHERE
        case Unary(_, operand) | Cast(operand):
            return support(operand) if presence(expr).operands else EVERYWHERE
        case Binary(_, left, right):
            rule = presence(expr)
            join: Callable[..., Support] = both if rule.all else either
            return join(*(support((left, right)[place]) for place in rule.operands))
        case Select(condition, if_true, if_false):
            return either(both(condition_support(condition), support(if_true)), support(if_false))
        case Where(condition, body):
            return both(condition_support(condition), support(body))
        case Reduction(monoid, indices, _, _):
            inner = visited_support(expr) if monoid.ignores_zeros else EVERYWHERE
            return inner if inner in (EVERYWHERE, NOWHERE) else Somewhere(indices, inner)
    unexpected(expr)


def condition_support(condition: Expr) -> Support:
    """A condition that holds wherever the `bool` `condition` is true. Unlike `support`, it sees equations."""
    match condition:
        case Binary(BinaryOp.AND, left, right):
            return both(condition_support(left), condition_support(right))
        case Binary(BinaryOp.OR, left, right):
            return either(condition_support(left), condition_support(right))
        case Binary(BinaryOp.EQ, left, right) if _is_of_indices(left) and _is_of_indices(right):
            return Equation(left, right)
    return support(condition)


def is_pattern(condition: Expr) -> bool:
    """Whether the condition holds just where a sparse tensor has an entry."""
    return isinstance(condition, Access) and not condition.tensor.stores_values


def _is_of_indices(expr: Expr) -> bool:
    if isinstance(expr, Binary):
        return not expr.op.is_comparison and _is_of_indices(expr.left) and _is_of_indices(expr.right)
    return isinstance(expr, Index | Var | Const) and expr.type is INDEX


def visited_support(reduction: Reduction) -> Support:
    """The points that a reduction has to visit. At the others it meets nothing, or, if `counts_zeros`, a zero."""
    if reduction.monoid.ignores_zeros or reduction.condition == TRUE:
        return both(condition_support(reduction.condition), support(reduction.body))
    return condition_support(reduction.condition)


def counts_zeros(reduction: Reduction) -> bool:
    """Whether the points that a reduction does not visit bring it a zero that matters."""
    return not reduction.monoid.ignores_zeros and reduction.condition == TRUE and support(reduction.body) != EVERYWHERE


def required(region: Support) -> tuple[Access, ...]:
    """The accesses that are stored wherever `region` holds."""
    match region:
        case Access():
            return (region,)
        case AllOf(parts):
            return tuple({access: None for part in parts for access in required(part)})
        case AnyOf((first, *others)):
            return tuple(access for access in required(first) if all(access in required(other) for other in others))
        case Somewhere(_, part):
            return required(part)
    return ()


def leaves(region: Support) -> tuple[Access | Equation, ...]:
    match region:
        case AllOf(parts) | AnyOf(parts):
            return tuple({leaf: None for part in parts for leaf in leaves(part)})
        case Somewhere(_, part):
            return leaves(part)
    return (region,)


def sparse_patterns(tree: Tree) -> tuple[Access, ...]:
    """The distinct sparse patterns that `tree` reads, in reading order."""
    return tuple({access.pattern: None for access in find(tree, Access) if access.tensor.is_sparse})
