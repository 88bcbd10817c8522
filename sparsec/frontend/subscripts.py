"""Subscripts whose range only the data can tell: which they are, and what can be proved of them all the same."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import product

from sparsec.frontend.polynomials import Polynomial
from sparsec.frontend.size_arithmetic import HIGHEST_DEGREE
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import Apply, Literal, Name, Term
from sparsec.ir.naming import spelled
from sparsec.ir.node import find, walk
from sparsec.ir.scalar import KERNEL_OPS, Binary, BinaryOp, Cast, Const, Expr, Select, Var, all_of, cast, equal
from sparsec.ir.storage import TensorDecl
from sparsec.ir.subscripts import RangeCheck, clamped
from sparsec.ir.tensor import Access, Index, free_indices
from sparsec.ir.types import INDEX, DType, Kind

_ARITHMETIC = ("+", "-", "*", "/", "min", "max", "floordiv", "mod")
_MOST_BOUNDS = 4

Bounds = tuple[list[Polynomial], list[Polynomial]]
"""Sizes that a value is no less than, and sizes that it is no greater than."""


def is_affine(term: Term, scope: Scope, indices: Collection[str]) -> bool:
    """Whether the sizes alone tell its range, so that it is checked before anything runs."""
    match term:
        case Literal():
            return True
        case Name(_, name):
            return name in indices or not scope.scalar(name)
        case Apply(_, "pow", (base, Literal(_, int(count)))) if 0 <= count <= HIGHEST_DEGREE:
            return is_affine(base, scope, indices) and not any(map(base.mentions, indices))
        case Apply(_, op, operands) if op in _ARITHMETIC and all(is_affine(at, scope, indices) for at in operands):
            moves = [any(map(operand.mentions, indices)) for operand in operands]
            return not (all(moves) if op == "*" else op in ("floordiv", "mod") and moves[1])
    return False


def checked(
    subscript: Expr,
    term: Term,
    tensor: TensorDecl,
    extent: Expr,
    guards: Sequence[Expr],
    order: Sequence[str],
    scope: Scope,
) -> Expr:
    """Record the test that the subscript needs. Returns what can be loaded from even where the `guards` fail."""
    size = Polynomial.of(extent)
    if _is_within(subscript, size, scope):
        return subscript
    guard = all_of(guards)
    if _is_within(subscript, size, scope, size - 1):
        guard = equal(extent, 0) & guard
    used = sorted({*free_indices(subscript), *free_indices(guard)}, key=lambda index: order.index(index.name))
    counters = {
        each.tensor.name: each for each in find((subscript, guard), Access) if each.tensor.name in scope.counters
    }
    shown = {name: cast(counters[name], INDEX) for name in scope.counters if name in counters}
    shown |= {index.name: index for index in used}
    point = f" at {', '.join(f'{spelled(name)} = {{}}' for name in shown)}" if shown else ""
    span = term.span
    message = f"the subscript {term.text} of {tensor.name} is {{}}{point}, outside a size of {{}} ({span.place})"
    check = RangeCheck(tuple(used), subscript, extent, guard, message, tuple(shown.values()), tensor.name, span=span)
    scope.range_checks.append(check)
    # Passes take a subscript that reads no data to be in range wherever they move it.
    return subscript if find(subscript, Access) and not guards else clamped(subscript, extent)


def counter_range(start: Expr, stop: Expr, step: Expr, scope: Scope) -> tuple[Expr | None, Expr | None]:
    """The least and the greatest value in a loop's range, where sizes tell them."""
    if not isinstance(step, Const):
        return None, None
    least, greatest = (start, stop - 1) if step.value.real > 0 else (stop + 1, start)
    (lows, _), (_, highs) = _bounds(least, scope), _bounds(greatest, scope)
    return lows[0].expr if lows else None, highs[0].expr if highs else None


def is_never_negative(value: Expr, scope: Scope) -> bool:
    return value.type is INDEX and any(low.is_never_negative for low in _bounds(value, scope)[0])


def _is_within(subscript: Expr, size: Polynomial, scope: Scope, *known: Polynomial) -> bool:
    """`known` are not negative, and nor is the reach of an index or a counter that has a value."""
    slacks = [Polynomial.of(0), *known, *(Polynomial.of(index.extent) - 1 for index in free_indices(subscript))]
    slacks += [Polynomial.of(high - low) for low, high in scope.counters.values() if low and high]

    def is_proved(margin: Polynomial) -> bool:
        return any((margin - slack).is_never_negative for slack in slacks)

    def holds(value: Expr, is_low: bool) -> bool:
        match value:
            case Binary(BinaryOp.MIN | BinaryOp.MAX as op, left, right):
                return (all if is_low == (op is BinaryOp.MIN) else any)(holds(at, is_low) for at in (left, right))
            case Binary(BinaryOp.REMAINDER, _, divisor) if _is_of_sizes(divisor) and Polynomial.of(divisor) == size:
                return is_low or is_proved(size - 1)
            case Select(_, if_true, if_false):
                return holds(if_true, is_low) and holds(if_false, is_low)
        lows, highs = _bounds(value, scope)
        return any(map(is_proved, lows if is_low else (size - 1 - high for high in highs)))

    return holds(subscript, True) and holds(subscript, False)


def _bounds(value: Expr, scope: Scope) -> Bounds:
    if _is_of_sizes(value):
        return [Polynomial.of(value)], [Polynomial.of(value)]
    match value:
        case Index(_, extent):
            return [Polynomial.of(0)], [Polynomial.of(extent) - 1]
        case Access(tensor) if tensor.name in scope.counters:
            low, high = ([Polynomial.of(end)] if end else [] for end in scope.counters[tensor.name])
            return low, high
        case Binary(BinaryOp.MOD | BinaryOp.REMAINDER, _, Const(int(divisor))) if divisor > 0:
            return [Polynomial.of(0)], [Polynomial.of(divisor - 1)]
        case Cast(operand) if operand.type is DType.BOOL:
            return [Polynomial.of(0)], [Polynomial.of(1)]
        case Cast(operand, to) if operand.type.element.kind is Kind.INTEGER and to is INDEX:
            return _bounds(operand, scope)
        case Binary(BinaryOp.ADD | BinaryOp.SUB | BinaryOp.MUL as op, left, right) if value.type is INDEX:
            first, second = _bounds(left, scope), _bounds(right, scope)
            if all((*first, *second)):  # Else it might wrap.
                lows, highs = (list(_combined(op, first, second, end))[:_MOST_BOUNDS] for end in (0, 1))
                return lows, highs
    return [], []


def _combined(op: BinaryOp, first: Bounds, second: Bounds, end: int) -> Iterator[Polynomial]:
    if op is BinaryOp.SUB:
        yield from (left - right for left, right in product(first[end], second[1 - end]))
    elif op is BinaryOp.ADD:
        yield from (left + right for left, right in product(first[end], second[end]))
    elif all(any(low.is_never_negative for low in lows) for lows, _ in (first, second)):
        pairs = product(first[end], second[end])
        yield from (
            left * right for left, right in pairs if end or (left.is_never_negative and right.is_never_negative)
        )


def _is_of_sizes(value: Expr) -> bool:
    is_plain = all(isinstance(node, Const | Var | Binary) and node.type is INDEX for node in walk(value))
    return is_plain and not any(each.op in KERNEL_OPS for each in find(value, Binary))
