"""A tensor with one slab replaced."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from sparsec.reference.patterns import Pattern, grouped
from sparsec.reference.tables import Table
from sparsec.reference.values import EXACT, Values
from sparsec.tensor import Array


def with_elements(table: Table, fixed: Mapping[int, int], slab: Table) -> Table:
    """For a dense tensor. `fixed` has the coordinates of the dimensions that the slab lacks."""
    old, new = table.densified().values, slab.present_everywhere().densified().values
    place = (0, *(fixed.get(dimension, slice(None)) for dimension in range(len(table.shape))))

    def replaced(whole: Array, part: Array) -> Array:
        copy = np.array(np.broadcast_to(whole, old.value.shape), np.result_type(whole, part))
        copy[place] = np.broadcast_to(part, new.value.shape)[0]
        return copy

    error = EXACT if old.is_exact and new.is_exact else replaced(old.error, new.error)
    return table.densified().with_values(Values(replaced(old.value, new.value), error))


def with_entries(table: Table, fixed: Mapping[int, int], slab: Table, keeps_pattern: bool) -> Table:
    """For a sparse tensor, and a slab that lists its entries unless it is one element or the pattern is kept."""
    columns, count = table.pattern.columns, table.pattern.count
    inside = np.logical_and.reduce([columns[dimension] == at for dimension, at in fixed.items()])
    moving = [dimension for dimension in range(len(columns)) if dimension not in fixed]
    if keeps_pattern:
        points, added = [columns[dimension][inside] for dimension in moving], int(inside.sum())
    else:
        points = list(slab.pattern.columns)
        added = slab.pattern.count if moving else int(np.all(slab.densified().values.present))
    new = slab.at(points) if moving else slab.densified().values
    by_dimension = dict(zip(moving, points, strict=True)) | {d: np.full(added, at) for d, at in fixed.items()}
    joined = [np.concatenate([column[~inside], by_dimension[d]]) for d, column in enumerate(columns)]
    order, _ = grouped(joined, table.shape, len(joined[0]))

    def merged(old: Array, part: Array) -> Array:
        return np.concatenate([np.broadcast_to(old, count)[~inside], np.broadcast_to(part, added)])[order]

    error = merged(table.values.error, new.error)
    values = Values(merged(table.values.value, new.value), error if error.any() else EXACT)
    return Table(
        table.shape, table.listed, Pattern([column[order] for column in joined], table.shape, len(joined[0])), values
    )
