"""A program's constants while a pass derives new ones from them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sparsec.ir.control import targets_in
from sparsec.ir.encodings import BlockOf, Diagonal, Encoding, dense, in_order
from sparsec.ir.program import Program
from sparsec.ir.scalar import Cast, Const, Expr
from sparsec.ir.steps import Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access
from sparsec.ir.types import INDEX, DType
from sparsec.passes.analysis.liveness import live_at_end, reads
from sparsec.passes.builder import Names
from sparsec.tensor import Array, Tensor

LONGEST_AXIS = 1 << 24
"""Analyses keep a few numbers for each coordinate, so they leave longer axes alone."""


def length_of(extent: Expr) -> int | None:
    """The extent, if it is known and can be analysed."""
    return int(extent.value.real) if isinstance(extent, Const) and 0 < extent.value.real <= LONGEST_AXIS else None


class Constants:
    """Constants never change: each edit makes a new one, and `finished` keeps those that are still read."""

    def __init__(self, program: Program) -> None:
        self.program, self.names = program, Names(program)
        assigned = set(targets_in(program))
        self._data = {tensor: data for tensor, data in program.constants.items() if tensor not in assigned}
        self._origins: dict[TensorDecl, tuple[TensorDecl, Array]] = {}

    def __contains__(self, tensor: TensorDecl) -> bool:
        return tensor in self._data

    def is_sparse(self, tensor: TensorDecl) -> bool:
        return isinstance(self._data.get(tensor), Tensor)

    def entries(self, tensor: TensorDecl) -> Tensor:
        data = self._data[tensor]
        assert isinstance(data, Tensor)
        return data

    def array(self, tensor: TensorDecl) -> Array:
        data = self._data[tensor]
        assert not isinstance(data, Tensor)
        return np.asarray(data)

    def origin(self, tensor: TensorDecl) -> tuple[TensorDecl, Array]:
        """The program's own sparse constant that this one was cut from, and which of its entries this one holds."""
        return self._origins.get(tensor) or (tensor, np.arange(self.entries(tensor).nnz))

    def add_array(self, hint: str, values: Array, dtype: DType) -> TensorDecl:
        tensor = TensorDecl(self.names.fresh(hint), dtype, tuple(map(Const, values.shape)), dense(values.ndim))
        self._data[tensor] = np.ascontiguousarray(values.astype(dtype.numpy))
        return tensor

    def add_entries(self, hint: str, entries: Tensor, dtype: DType, encoding: Encoding) -> TensorDecl:
        """The entries are unique, and may come in any order."""
        tensor = TensorDecl(self.names.fresh(hint), dtype, tuple(map(Const, entries.shape)), encoding)
        order = _sorted_order(entries.coords)
        self._data[tensor] = Tensor(entries.coords[:, order], entries.values[order].astype(dtype.numpy), entries.shape)
        return tensor

    def lookup(self, hint: str, table: Array, place: Expr) -> Expr:
        """`table[place]`, as a subscript."""
        return Cast(Access(self.add_array(hint, table, DType.I32), (place,)), INDEX)

    def looked_up(self, subscript: Expr) -> tuple[Array, Expr] | None:
        """The table and the place, if the subscript is a `lookup`."""
        match subscript:
            case Cast(Access(tensor, (place,)), to) if to is INDEX and tensor in self and not tensor.is_sparse:
                return self.array(tensor), place
        return None

    def selected(self, tensor: TensorDecl, kept: Array) -> TensorDecl:
        """A sparse constant with only the entries that `kept` marks."""
        entries = self.entries(tensor)
        return self._cut(tensor, np.flatnonzero(kept), entries.coords[:, kept], entries.shape, tensor.encoding)

    def taken(self, tensor: TensorDecl, axis: int, order: Array) -> TensorDecl:
        """The constant with just these slices along an axis, in this order. None is named twice."""
        if not tensor.is_sparse:
            return self.add_array(tensor.name, self.array(tensor).take(order, axis), tensor.dtype)
        entries = self.entries(tensor)
        moved = places(order, entries.shape[axis], -1)[entries.coords[axis]]
        kept = np.flatnonzero(moved >= 0)
        coords = entries.coords[:, kept]
        coords[axis] = moved[kept]
        shape = (*entries.shape[:axis], len(order), *entries.shape[axis + 1 :])
        return self._cut(tensor, kept, coords, shape, _encoding_after(tensor, axis, order))

    def _cut(
        self, tensor: TensorDecl, kept: Array, coords: Array, shape: tuple[int, ...], encoding: Encoding
    ) -> TensorDecl:
        order = _sorted_order(coords)
        cut = TensorDecl(self.names.fresh(tensor.name), tensor.dtype, tuple(map(Const, shape)), encoding)
        self._data[cut] = Tensor(coords[:, order], self.entries(tensor).values[kept[order]], shape)
        root, numbers = self.origin(tensor)
        self._origins[cut] = root, numbers[kept[order]]
        return cut

    def finished(self, steps: Steps) -> Program:
        wanted = reads(steps) | live_at_end(self.program)
        constants = {**self.program.constants, **self._data}
        kept = {tensor: data for tensor, data in constants.items() if tensor.name in wanted}
        return replace(self.program, steps=steps, constants=kept)


def places(order: Array, length: int, missing: int = 0) -> Array:
    """Where each coordinate up to `length` stands in `order`."""
    found = np.full(length, missing, np.int64)
    found[order] = np.arange(len(order))
    return found


def block_side(tensor: TensorDecl, axis: int) -> int:
    """The side of the encoding's blocks or groups along an axis, or 1."""
    axes = (level.axis for level in tensor.encoding.levels)
    return next((each.size for each in axes if isinstance(each, BlockOf) and each.dimension == axis), 1)


def _encoding_after(tensor: TensorDecl, axis: int, order: Array) -> Encoding:
    """Blocks, groups and diagonals are given up once their members part."""
    side, numbers = block_side(tensor, axis), np.arange(len(order))
    are_runs = np.array_equal(order, order[numbers - numbers % side] + numbers % side)
    keeps_blocks = are_runs and not np.any(order[::side] % side)
    has_diagonals = any(isinstance(level.axis, Diagonal) for level in tensor.encoding.levels)
    return tensor.encoding if keeps_blocks and not has_diagonals else in_order(range(tensor.rank), int(tensor.rank > 1))


def _sorted_order(coords: Array) -> Array:
    return np.lexsort(coords[::-1])
