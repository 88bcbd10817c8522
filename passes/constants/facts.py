"""Partial evaluation: what an expression is known to be at some points, whatever its other indices and operands are.

Each operation brings its own rule, so no kind of layer is named anywhere. Only finite values count as known. Among
those it makes no difference whether a zero is stored, so that has to be tracked only where it is certain not to be.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from sparsec.ir.monoids import Monoid
from sparsec.ir.node import children
from sparsec.ir.presence import Equation, Holds, Leaf, Logic, is_always_present, present
from sparsec.ir.scalar import (
    COSTLY_OPS,
    ON_INTEGERS,
    TRUE,
    Binary,
    BinaryOp,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    UnaryOp,
    equal,
)
from sparsec.ir.storage import TensorDecl
from sparsec.ir.support import required, visited_support
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Stored, Where, ZeroFilled
from sparsec.ir.types import DType, Kind
from sparsec.passes.constants.constants import Constants, length_of
from sparsec.tensor import Array

_UNARY: Mapping[UnaryOp, Callable[[Array], Any]] = {
    UnaryOp.NEG: np.negative,
    UnaryOp.NOT: np.invert,
    UnaryOp.ABS: np.abs,
    UnaryOp.SQRT: np.sqrt,
    UnaryOp.EXP: np.exp,
    UnaryOp.LOG: np.log,
    UnaryOp.TANH: np.tanh,
    **dict.fromkeys((UnaryOp.ERF, UnaryOp.SIN, UnaryOp.LOG1P, UnaryOp.EXPM1), np.positive),  # Known only at 0.
    UnaryOp.COS: np.ones_like,
    UnaryOp.SIGMOID: lambda x: np.full_like(x, 0.5),
    UnaryOp.FLOOR: np.floor,
    UnaryOp.CEIL: np.ceil,
    UnaryOp.SIGN: np.sign,
    UnaryOp.IMAG: np.imag,
    UnaryOp.ISNAN: np.isnan,
    UnaryOp.RELU: lambda x: np.maximum(x, np.zeros_like(x)),
    UnaryOp.CONJ: np.conj,
}
_BINARY: Mapping[BinaryOp, Callable[[Array, Array], Any]] = {
    **ON_INTEGERS,
    BinaryOp.DIV: np.divide,
    BinaryOp.QUOTIENT: np.floor_divide,
    BinaryOp.REMAINDER: np.remainder,
    BinaryOp.POW: lambda x, y: np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y),
    BinaryOp.MIN: np.minimum,
    BinaryOp.MAX: np.maximum,
}
_ARRAYS = Logic[Array](
    lambda parts: reduce(np.logical_and, parts, np.ones((), bool)),
    lambda parts: reduce(np.logical_or, parts, np.zeros((), bool)),
)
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
    is_decided: bool
    """Whether every term that is not known to be absent is certainly present."""

    def has_terms(self, constants: Constants) -> Expr:
        """The condition that the sum is present, if that `is_decided`."""
        rows = self.counts(~self.facts.absent) > 0
        name = f"{self.weights.tensor.name}.used"
        return TRUE if rows.all() else Access(constants.add_array(name, rows, DType.BOOL), (self.row,))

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
                facts, rows = self.of(term, points), points.coordinates[others[0]]
                is_decided = np.all(facts.absent | self.presence(term, points, surely=True))
                return Terms(weights, others[0], length, rows, facts, bool(is_decided))
        return None

    def of(self, expr: Expr, points: Points) -> Facts:
        dtype, nowhere = expr.type.element, np.zeros(points.count, bool)
        match expr:
            case Const(value):
                return _facts(~nowhere, np.full(points.count, value), np.full(points.count, value == 0), dtype)
            case Index() if expr in points.coordinates:
                return _facts(~nowhere, points.coordinates[expr], nowhere, dtype)
            case Access(tensor) if self.constants.is_sparse(tensor):
                return self._entry(expr, points)
            case Access():
                return self._element(expr, points)
            case Stored(access):
                absent = self.of(access, points).absent
                return _facts(self.presence(access, points, surely=True), ~absent, absent, dtype)
            case Unary(UnaryOp.ORDINAL | UnaryOp.PLACE) | Binary(BinaryOp.RANKED | BinaryOp.BEST):
                pass
            case Unary() | Binary() | Cast() | Select() | Where() | ZeroFilled():
                operands = [each for each in children(expr) if isinstance(each, Expr)]
                facts = [self.of(each, points) for each in operands]
                known = {operand: ~each.absent for operand, each in zip(operands, facts, strict=True)}
                return _applied(expr, facts, ~self.presence(expr, points, surely=False, known=known))
            case Reduction() if expr.monoid.ignores_zeros:
                return self._sum(expr, points)
        return _facts(nowhere, nowhere, nowhere, dtype)

    def presence(self, expr: Expr, points: Points, surely: bool, known: Mapping[Expr, Array] | None = None) -> Array:
        """Where `expr` is certainly present, or unless `surely` where it may be."""

        def holds(leaf: Leaf) -> Array:
            if isinstance(leaf, Holds | Equation):
                facts = self.of(leaf.condition if isinstance(leaf, Holds) else equal(leaf.left, leaf.right), points)
                return facts.value if surely else ~facts.is_zero
            facts = self.of(leaf, points)
            return ~facts.absent & (not surely or (isinstance(leaf, Access) and self._is_located(leaf, points)))

        return np.broadcast_to(present(expr, holds, _ARRAYS, known), points.count)

    def _is_located(self, access: Access, points: Points) -> bool:
        return self.constants.is_sparse(access.tensor) and len(self._subscripts(access, points)) == access.tensor.rank

    def _sum(self, reduction: Reduction, points: Points) -> Facts:
        dtype = reduction.type.element
        if (terms := self.terms(reduction)) and terms.row in points.coordinates:
            known, absent = (terms.counts(~each) == 0 for each in (terms.facts.known, terms.facts.absent))
            return _facts(known, terms.sums(dtype), absent, dtype).at(points.coordinates[terms.row])
        term = self.of(Where(reduction.condition, reduction.body), points)
        return _facts(term.is_zero, np.zeros(points.count), term.absent & (not is_always_present(reduction)), dtype)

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


def _is_exact(op: UnaryOp | BinaryOp, operands: list[Array]) -> Array | bool:
    """Where NumPy gives the bits that a kernel would. Each has its own formulas for what IEEE 754 leaves open."""
    if op in COSTLY_OPS and operands[0].dtype.kind != "i":
        return np.asarray(operands[0] == int(op is UnaryOp.LOG))
    if operands[0].dtype.kind != "c":
        return True
    if op is BinaryOp.MUL:
        return np.asarray((operands[0].imag == 0) | (operands[1].imag == 0))
    return np.asarray(operands[0] == 0) if op in (BinaryOp.DIV, UnaryOp.ABS, UnaryOp.SQRT, UnaryOp.SIGN) else True


def _applied(expr: Unary | Binary | Cast | Select | Where | ZeroFilled, operands: list[Facts], absent: Array) -> Facts:
    dtype, values = expr.type.element, [each.value for each in operands]
    known = np.logical_and.reduce([each.known for each in operands])
    match expr:
        case ZeroFilled():
            return _facts(known, values[0], absent, dtype)
        case Select():
            chosen, first, second = operands
            agree = first.known & second.known & (first.value == second.value)
            known = agree | (chosen.known & np.where(chosen.value, first.known, second.known))
            return _facts(known, np.where(chosen.value, first.value, second.value), absent, dtype)
        case Where():
            return _facts(known | operands[1].is_zero, _masked(*values), absent, dtype)
        case Unary(op):
            known &= _is_exact(op, values)
            return _facts(known, _UNARY[op](*values), absent, dtype)
        case Binary(op):
            known &= _is_exact(op, values)
            if op in (BinaryOp.MUL, BinaryOp.AND) and dtype.kind <= Kind.INTEGER:  # No integer is NaN.
                known |= operands[0].is_zero | operands[1].is_zero
            return _facts(known, _BINARY[op](*values), absent, dtype)
    value = values[0] if dtype.kind in (Kind.BOOL, Kind.COMPLEX) or values[0].dtype.kind != "c" else values[0].real
    if dtype.kind is Kind.INTEGER and expr.operand.type.element.kind > Kind.INTEGER:
        known &= np.abs(value.astype(np.float64)) < 2.0 ** (dtype.bits - 1)  # Beyond that, NumPy does not saturate.
    if dtype is DType.BF16:
        known &= value.astype(np.float32) == value  # Else NumPy would round twice.
    return _facts(known, value, absent, dtype)
