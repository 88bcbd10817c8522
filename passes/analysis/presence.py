"""Keeping a value's absence when something else comes to stand for it, such as a dense temporary or a library's result.

A sum that meets no entry silences a NaN or a zero divisor beside it, and gives a sparse result no entry. A stored zero
does neither.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import children, find, substitute
from sparsec.ir.presence import (
    Equation,
    Holds,
    Leaf,
    Logic,
    deciding_operands,
    is_always_present,
    is_positive_literal,
    present,
)
from sparsec.ir.scalar import TRUE, Binary, BinaryOp, Cast, Const, Expr, Select, Unary, UnaryOp, all_of, any_of, equal
from sparsec.ir.tensor import Access, Assign, Reduction, Stored, Where
from sparsec.ir.types import Kind

CONDITIONS = Logic[Expr](lambda parts: all_of(dict.fromkeys(parts)), lambda parts: any_of(dict.fromkeys(parts)))


def with_stored(statement: Assign, reduction: Reduction, stored: Expr, has_terms: Callable[[], Expr]) -> Assign:
    """The statement with the dense value `stored` for the reduction. `has_terms` is asked only if that matters."""
    condition = has_terms() if absence_matters(reduction, statement) else TRUE
    return substitute(statement, {reduction: stored if condition == TRUE else Where(condition, stored)})


def has_terms(reduction: Reduction) -> Reduction:
    """The condition that a sum is present, in index notation."""
    return Reduction(Monoid.ANY, reduction.indices, presence_of(reduction.body), reduction.condition)


def presence_of(expr: Expr) -> Expr:
    """The condition that `expr` is present, in index notation."""
    return present(expr, _tested, CONDITIONS)


def _tested(leaf: Leaf) -> Expr:
    match leaf:
        case Access():
            return Stored(leaf)
        case Equation(left, right):
            return equal(left, right)
        case Holds(condition):
            return condition
    return has_terms(leaf)


def silences(operation: Unary | Binary) -> bool:
    """Whether computing the operation on zeros, in place of absent operands, could give anything but +0."""
    return _meets_wild_value(operation) or _flips_sign(operation)


def absence_matters(part: Expr, within: Assign) -> bool:
    """Whether the statement could give another result if `part` held a stored zero where it is absent."""

    def search(expr: Expr, matters: bool, sign_shows: bool) -> bool:
        if expr == part:
            return matters
        deciding, operands = _deciding(expr), (child for child in children(expr) if isinstance(child, Expr))
        if isinstance(expr, Unary | Binary):
            matters |= _meets_wild_value(expr) or (sign_shows and _flips_sign(expr))
        elif isinstance(expr, Reduction) and not expr.monoid.ignores_zeros:
            matters = expr.monoid is Monoid.PROD and _is_inexact(expr)
        return any(search(each, matters and each in deciding, _sign_shows(each, expr, sign_shows)) for each in operands)

    lists_entries = within.target.is_sparse and within.target.stores_values and not within.drops_zeros
    return not is_always_present(part) and search(within.value, lists_entries, True)


def zeros_matter(part: Expr, within: Assign) -> bool:
    """Whether the statement could give another result if `part` held a zero of either sign where it is absent."""

    def sign_shows(expr: Expr, shows: bool) -> bool:
        if expr == part:
            return shows
        is_blind = isinstance(expr, Unary) and expr.op in (UnaryOp.EXP, UnaryOp.ABS)
        shows &= _is_inexact(expr) and not is_blind and not (isinstance(expr, Reduction) and expr.monoid is Monoid.SUM)
        divisor = _divisor(expr)
        return any(sign_shows(each, shows or each == divisor) for each in children(expr) if isinstance(each, Expr))

    is_complex = any(each.type.element.kind is Kind.COMPLEX for each in find(within.value, Expr))
    return is_complex or absence_matters(part, within) or (_is_inexact(part) and sign_shows(within.value, True))


def _deciding(expr: Expr) -> list[Expr]:
    """The operands whose presence has a say in the expression's, or in its value."""
    if isinstance(expr, Reduction):
        return [expr.body, expr.condition]
    if is_always_present(expr):
        return []
    match expr:
        case Unary() | Binary() | Cast():
            return deciding_operands(expr)[1]
        case Select(condition, if_true, if_false):
            return [condition, if_true, if_false]
        case Where(_, body):
            return [body]
    return []


def _is_inexact(expr: Expr) -> bool:
    return expr.type.element.kind >= Kind.REAL


def _scale(operation: Unary | Binary) -> complex | None:
    """What a real or complex operation multiplies a zero by: NaN if that is not known, and None if it is no product."""
    match operation:
        case Unary(UnaryOp.NEG | UnaryOp.CONJ):
            return -1
        case Binary(BinaryOp.MUL, Const(number), _) | Binary(BinaryOp.MUL | BinaryOp.DIV, _, Const(number)):
            return number or math.nan
        case Binary(BinaryOp.MUL | BinaryOp.DIV):
            return math.nan
    return None


def _meets_wild_value(operation: Unary | Binary) -> bool:
    return _is_inexact(operation) and not abs(_scale(operation) or 1) < math.inf


def _flips_sign(operation: Unary | Binary) -> bool:
    scale = _scale(operation) or 1
    return _is_inexact(operation) and (scale.real <= 0 or scale.imag != 0)


def _divisor(expr: Expr) -> Expr | None:
    """The operand that may turn a zero into an infinity of its sign."""
    match expr:
        case Binary(BinaryOp.DIV, _, divisor):
            return divisor
        case Binary(BinaryOp.POW, base, exponent) if not is_positive_literal(exponent):
            return base
    return None


def _sign_shows(operand: Expr, expr: Expr, in_expr: bool) -> bool:
    """Whether a result can tell -0 from +0 in an operand."""
    if operand == _divisor(expr):
        return True
    match expr:
        case Binary(BinaryOp.ADD | BinaryOp.SUB) | Reduction(Monoid.SUM):
            return False
    return in_expr and _is_inexact(expr)
