"""Partial evaluation: what an expression is known to be at some points, whatever its other indices and operands are.

Each operation brings its own rule, so no kind of layer is named anywhere. Only finite values count as known. Among
those it makes no difference whether a zero is stored, so that has to be tracked only where it is certain not to be.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import children
from sparsec.ir.scalar import ON_INTEGERS, TRUE, Binary, BinaryOp, Cast, Const, Expr, Select, Unary, UnaryOp
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import presence, required, visited_support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Where
from sparsec.ir.types import DType, Kind
from sparsec.passes.pruning.constants import Constants, length_of
from sparsec.tensor import Array

_UNARY: Mapping[UnaryOp, Callable[[Array], Any]] = {
    UnaryOp.NEG: np.negative,
    UnaryOp.NOT: np.invert,
    UnaryOp.ABS: np.abs,
    UnaryOp.SQRT: np.sqrt,
    UnaryOp.EXP: np.exp,
    UnaryOp.LOG: np.log,
    UnaryOp.TANH: np.tanh,
    UnaryOp.RELU: lambda x: np.maximum(x, np.zeros_like(x)),
    UnaryOp.CONJ: np.conj,
}
_BINARY: Mapping[BinaryOp, Callable[[Array, Array], Any]] = {
    **ON_INTEGERS,
    BinaryOp.DIV: np.divide,
    BinaryOp.MIN: np.minimum,
    BinaryOp.MAX: np.maximum,
}
_WIDEST = {Kind.BOOL: DType.BOOL, Kind.INTEGER: DType.I64, Kind.REAL: DType.F64, Kind.COMPLEX: DType.C128}


class Facts(NamedTuple):
    """One of each for each point. `value` is zero where it is not `known`."""

    known: Array
    value: Array
    absent: Array

    @property
    def is_zero(self) -> Array:
        return np.asarray(self.known & (self.value == 0))

    def at(self, chosen: Array) -> Facts:
        return Facts(self.known[chosen], self.value[chosen], self.absent[chosen])


@dataclass(frozen=True)
class Points:
    """`count` points, with the coordinates of some indices."""

    coordinates: Mapping[Index, Array]
    count: int

    @staticmethod
    def along(index: Index, length: int) -> Points:
        return Points({index: np.arange(length)}, length)


@dataclass(frozen=True)
class Terms:
    """A sum that has a term for each entry of the sparse constant `weights`. `rows` are the entries' `row`."""

    weights: Access
    row: Index
    length: int
    rows: Array
    facts: Facts

    def counts(self, chosen: Array | slice = slice(None)) -> Array:
        return np.bincount(self.rows[chosen], minlength=self.length)

    def sums(self, dtype: DType) -> Array:
        """Of each row's known terms."""
        totals = np.zeros(self.length, _WIDEST[dtype.kind].numpy)
        np.add.at(totals, self.rows, self.facts.value.astype(totals.dtype))
        return totals.astype(dtype.numpy)


@dataclass
class Knowledge:
    """The constants, and the slices of dense temporaries that have been found to hold one value each."""

    constants: Constants
    slices: dict[tuple[TensorDecl, int], Facts] = field(default_factory=dict)

    def learn(self, statement: Assign) -> None:
        for axis, index in enumerate(statement.indices):
            if (length := length_of(index.extent)) is not None:
                facts = self.of(statement.value, Points.along(index, length))
                if facts.known.any():
                    self.slices[statement.target, axis] = facts

    def terms(self, reduction: Reduction) -> Terms | None:
        for weights in required(visited_support(reduction)) if reduction.monoid is Monoid.SUM else ():
            indices = [each for each in dict.fromkeys(weights.subscripts) if isinstance(each, Index)]
            others = [index for index in indices if index not in reduction.indices]
            is_plain = len(indices) == weights.tensor.rank == len(reduction.indices) + 1 and len(others) == 1
            if self.constants.is_sparse(weights.tensor) and is_plain and (length := length_of(others[0].extent)):
                entries = self.constants.entries(weights.tensor)
                points = Points(dict(zip(indices, entries.coords, strict=True)), entries.nnz)
                term = reduction.body if reduction.condition == TRUE else Where(reduction.condition, reduction.body)
                return Terms(weights, others[0], length, points.coordinates[others[0]], self.of(term, points))
        return None

    def of(self, expr: Expr, points: Points) -> Facts:
        dtype, nowhere = expr.type.element, np.zeros(points.count, bool)
        match expr:
            case Const(value):
                return _facts(~nowhere, np.full(points.count, value), nowhere, dtype)
            case Index() if expr in points.coordinates:
                return _facts(~nowhere, points.coordinates[expr], nowhere, dtype)
            case Access(tensor) if self.constants.is_sparse(tensor):
                return self._entry(expr, points)
            case Access():
                return self._element(expr, points)
            case Unary() | Binary() | Cast():
                return _applied(expr, [self.of(each, points) for each in children(expr) if isinstance(each, Expr)])
            case Select(condition, if_true, if_false):
                chosen, first, second = (self.of(each, points) for each in (condition, if_true, if_false))
                agree = first.known & second.known & (first.value == second.value)
                known = agree | (chosen.known & np.where(chosen.value, first.known, second.known))
                return _facts(known, np.where(chosen.value, first.value, second.value), nowhere, dtype)
            case Where(condition, body):
                holds, inner = self.of(condition, points), self.of(body, points)
                known = holds.is_zero | inner.is_zero | (holds.known & inner.known)
                return _facts(known, _masked(holds.value, inner.value), holds.absent | inner.absent, dtype)
            case Reduction() if expr.monoid.ignores_zeros:
                return self._sum(expr, points)
        return _facts(nowhere, nowhere, nowhere, dtype)

    def _sum(self, reduction: Reduction, points: Points) -> Facts:
        dtype = reduction.type.element
        if (terms := self.terms(reduction)) and terms.row in points.coordinates:
            by_row = _facts(terms.counts(~terms.facts.known) == 0, terms.sums(dtype), terms.counts() == 0, dtype)
            return by_row.at(points.coordinates[terms.row])
        term = self.of(Where(reduction.condition, reduction.body), points)
        return _facts(term.is_zero, np.zeros(points.count), term.absent, dtype)

    def _subscripts(self, access: Access, points: Points) -> dict[int, Array]:
        """Those that are known, by their axis."""
        found = {axis: self.of(subscript, points) for axis, subscript in enumerate(access.subscripts)}
        return {axis: facts.value for axis, facts in found.items() if facts.known.all()}

    def _element(self, access: Access, points: Points) -> Facts:
        tensor, subscripts = access.tensor, self._subscripts(access, points)
        known, value = np.zeros(points.count, bool), np.zeros(points.count, tensor.dtype.numpy)
        if tensor in self.constants and len(subscripts) == tensor.rank:
            array = self.constants.array(tensor)
            if array.size:  # A subscript out of range is refused by a check that has yet to run.
                inside = tuple(np.clip(at, 0, array.shape[axis] - 1) for axis, at in subscripts.items())
                known, value = ~known, np.broadcast_to(array[inside], points.count)
        for axis, at in subscripts.items():
            if (tensor, axis) in self.slices:
                facts = self.slices[tensor, axis].at(np.clip(at, 0, len(self.slices[tensor, axis].known) - 1))
                known, value = known | facts.known, np.where(facts.known, facts.value, value)
        return _facts(known, value, np.zeros(points.count, bool), tensor.dtype)

    def _entry(self, access: Access, points: Points) -> Facts:
        """Where only some subscripts are known, so is an empty slice."""
        entries, subscripts = self.constants.entries(access.tensor), self._subscripts(access, points)
        shape, nowhere = [entries.shape[axis] for axis in subscripts], np.zeros(points.count, bool)
        if not entries.nnz or not subscripts or math.prod(shape) >= 1 << 62:
            return _facts(nowhere, nowhere, nowhere if entries.nnz else ~nowhere, access.type)
        stored = np.ravel_multi_index(tuple(entries.coords[list(subscripts)]), shape)
        wanted = np.ravel_multi_index(tuple(subscripts.values()), shape, mode="clip")
        if len(subscripts) < entries.ndim:
            return _facts(nowhere, nowhere, ~np.isin(wanted, stored), access.type)
        place = np.minimum(np.searchsorted(stored, wanted), entries.nnz - 1)
        return _facts(~nowhere, entries.values[place], stored[place] != wanted, access.type)


def _masked(keep: Array, value: Array) -> Array:
    return np.where(keep, value, np.zeros((), value.dtype))


def _facts(known: Array, value: Array, absent: Array, dtype: DType) -> Facts:
    value = value.astype(dtype.numpy)
    known = known & np.isfinite(value) & ~absent
    return Facts(known | absent, _masked(known, value), absent)


def _applied(expr: Unary | Binary | Cast, operands: list[Facts]) -> Facts:
    dtype, rule, values = expr.type.element, presence(expr), [each.value for each in operands]
    known = np.logical_and.reduce([each.known for each in operands])
    absent = np.zeros_like(known)
    if rule.operands:
        absent = (np.logical_or if rule.all else np.logical_and).reduce([operands[at].absent for at in rule.operands])
    match expr:
        case Unary(op):
            return _facts(known, _UNARY[op](*values), absent, dtype)
        case Binary(op):
            if op in (BinaryOp.MUL, BinaryOp.AND) and dtype.kind <= Kind.INTEGER:  # No integer is NaN.
                known |= operands[0].is_zero | operands[1].is_zero
            return _facts(known, _BINARY[op](*values), absent, dtype)
    value = values[0] if dtype.kind in (Kind.BOOL, Kind.COMPLEX) or values[0].dtype.kind != "c" else values[0].real
    if dtype.kind is Kind.INTEGER and expr.operand.type.element.kind > Kind.INTEGER:
        known &= np.abs(value.astype(np.float64)) < 2.0 ** (dtype.bits - 1)  # Beyond that, NumPy does not saturate.
    return _facts(known, value, absent, dtype)
