"""What a tensor holds once it is given or assigned: rounded to its type, with the zeros that its encoding stores."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sparsec.ir.control import AssignSlab
from sparsec.ir.encodings import BlockOf, Diagonal, Encoding, Whole, WithinBlock
from sparsec.ir.formats import Dense
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Assign
from sparsec.ir.types import DType, Kind
from sparsec.memory import require_memory
from sparsec.reference.patterns import Pattern, grouped
from sparsec.reference.slabs import with_elements, with_entries
from sparsec.reference.tables import Table
from sparsec.reference.values import EXACT, YES, Values, distance, magnitude, narrowed, rounding, settled
from sparsec.tensor import Array, Tensor


def as_table(data: Tensor | Array) -> Table:
    """Exactly these numbers, in the widest type of their kind, with duplicates added up."""
    if not isinstance(data, Tensor):
        return Table.dense(np.shape(data), Values(_widened(np.asarray(data))))
    if not data.ndim:
        return as_table(data.toarray())
    order, starts = grouped(list(data.coords), data.shape, data.nnz)
    pattern = Pattern([row[order][starts].astype(np.int64) for row in data.coords], data.shape, len(starts))
    values = _widened(data.values)[order]
    summed = values if len(starts) == data.nnz else np.add.reduceat(values, starts, dtype=values.dtype)
    return Table(data.shape, tuple(range(data.ndim)), pattern, Values(summed))


def _widened(array: Array) -> Array:
    widest = {"b": np.bool_, "i": np.int64, "u": np.int64, "c": np.complex128}.get(array.dtype.kind, np.float64)
    return array.astype(widest, copy=False)


def given(tensor: TensorDecl, data: Tensor | Array) -> Table:
    """Without padding."""
    dtype = tensor.dtype
    if isinstance(data, Tensor) and dtype is DType.BOOL and data.values.dtype != bool:
        data = Tensor(data.coords, np.ones(data.nnz, bool), data.shape)
    table = as_table(data)
    if tensor.is_sparse and table.is_dense:
        table = table.entries(table.values.value != 0)
    value = table.values.value
    values = Values(narrowed(value if dtype.kind in (Kind.BOOL, Kind.COMPLEX) else value.real, dtype))
    if isinstance(data, Tensor) and data.ndim and table.pattern.count < data.nnz and dtype.kind >= Kind.REAL:
        values = values._replace(error=_duplicates_error(data, dtype))
    return _stored(tensor, table.with_values(values), drops_zeros=False)


def _duplicates_error(data: Tensor, dtype: DType) -> Array:
    """Duplicates may be rounded before they are added, and be added in any order."""
    sizes, counts = (
        as_table(Tensor(data.coords, part, data.shape)).values.value
        for part in (magnitude(_widened(data.values)), np.ones(data.nnz))
    )
    return np.where((counts > 1) & np.isfinite(sizes), np.sqrt(counts) * rounding(sizes, dtype), 0)


def assigned(statement: Assign, table: Table) -> Table:
    """What the target holds of the statement's value, without padding."""
    target = statement.target
    return _stored(target, table.with_values(_held(table.values, target.dtype)), statement.drops_zeros)


def assigned_slab(statement: AssignSlab, table: Table, old: Table, fixed: Mapping[int, int]) -> Table:
    """What the target holds afterwards, without padding, given the statement's value and the other subscripts."""
    target, table = statement.target, table.with_values(_held(table.values, statement.target.dtype))
    if not target.is_sparse:
        return with_elements(old, fixed, table)
    if statement.indices and not statement.keeps_pattern:
        table = _stored(target, table, statement.drops_zeros)
    return _stored(target, with_entries(old, fixed, table, statement.keeps_pattern), drops_zeros=False)


def keeps_only_nonzeros(tensor: TensorDecl) -> bool:
    """A sparse `bool` lists only what is true, and a zero in a padded encoding cannot be told from padding."""
    return tensor.is_sparse and (tensor.dtype is DType.BOOL or tensor.encoding.is_padded)


def _stored(tensor: TensorDecl, table: Table, drops_zeros: bool) -> Table:
    if not tensor.is_sparse:
        table = table.present_everywhere()
        return table.densified() if table.is_cheap_dense else table
    drops_zeros = drops_zeros or keeps_only_nonzeros(tensor)
    if table.fill is not None:
        table = replace(table, fill=None) if drops_zeros and table.fill == 0 else table.densified()
    value, error, present, _ = table.values
    keep = present & ((value != 0) | (error > 0)) if drops_zeros else present
    if table.others or not keep.all():
        table = table.entries(keep)
    return table.with_values(table.values._replace(present=YES))


def _held(values: Values, dtype: DType) -> Values:
    """Without the extra digits that the reference computed."""
    if dtype.real is not DType.F32:
        return values._replace(terms=0)
    value = narrowed(values.value, dtype)
    error = settled(value, values.error + distance(value, values.value), values.error)
    return Values(value, error if error.any() else EXACT, values.present)


def padded(table: Table, encoding: Encoding) -> Table:
    """With a stored zero at each other point of every block, group or diagonal that the encoding may fill."""
    levels, shape = encoding.levels, table.shape
    listed = len(levels)
    while listed and (isinstance(levels[listed - 1].format, Dense) or encoding.pads(listed - 1)):
        listed -= 1
    if listed == len(levels):
        return table
    points, count = table.pattern.columns, table.pattern.count
    coordinates, extents = [], []
    for level in levels:
        match level.axis:
            case Whole(dimension):
                coordinate, extent = points[dimension], shape[dimension]
            case BlockOf(dimension, size):
                coordinate, extent = points[dimension] // size, -(-shape[dimension] // size)
            case WithinBlock(dimension, size):
                coordinate, extent = points[dimension] % size, size
            case Diagonal(dimension, base):
                coordinate, extent = points[dimension] - points[base] + shape[base], shape[dimension] + shape[base]
        coordinates.append(coordinate)
        extents.append(extent)
    blocks = Pattern.distinct(coordinates[:listed], extents[:listed], count if listed else 1)
    require_memory(blocks.count * math.prod(extents[listed:]) * 64, "the reference evaluator")
    rows, *within = np.indices((blocks.count, *extents[listed:])).reshape(len(levels) - listed + 1, -1)
    columns = _dimensions(encoding, [*(column[rows] for column in blocks.columns), *within], shape)
    inside = np.logical_and.reduce([(at >= 0) & (at < extent) for at, extent in zip(columns, shape, strict=True)])
    pattern = Pattern.distinct([column[inside] for column in columns], shape, int(inside.sum()))
    values = table.at(pattern.columns)._replace(present=YES).spread((pattern.count,))
    return Table(shape, table.listed, pattern, values)


def _dimensions(encoding: Encoding, coordinates: list[Array], shape: tuple[int, ...]) -> list[Array]:
    """Points by dimension, from their coordinates by level, of which a diagonal's is shifted to be positive."""
    columns = [np.zeros_like(coordinates[0]) for _ in shape]
    for level, coordinate in zip(encoding.levels, coordinates, strict=True):
        columns[level.axis.dimension] += coordinate * (level.axis.size if isinstance(level.axis, BlockOf) else 1)
    for level in encoding.levels:
        if isinstance(level.axis, Diagonal):
            columns[level.axis.dimension] += columns[level.axis.base] - shape[level.axis.base]
    return columns
