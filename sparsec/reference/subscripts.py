"""Elements at subscripts that are computed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sparsec.ir.scalar import Expr
from sparsec.ir.tensor import Index
from sparsec.reference.patterns import Pattern
from sparsec.reference.tables import Table
from sparsec.reference.values import Values
from sparsec.tensor import Array


def element(table: Table, subscripts: Sequence[Expr], point: Sequence[Values]) -> Values:
    """One out of range is used nowhere, or else is an error already. Where rounding chose it, nothing can be said."""
    if all(isinstance(subscript, Index) for subscript in subscripts):
        return table.at([each.value for each in point])
    if not all(table.shape):
        return table.missing
    found = table.at(
        [np.asarray(np.clip(each.value, 0, extent - 1)) for each, extent in zip(point, table.shape, strict=True)]
    )
    for each in point:
        if each.error.any():
            found = found._replace(
                error=np.where(each.error > 0, 1 if found.value.dtype == bool else np.inf, found.error)
            )
    return found


def preimage(pattern: Pattern, maps: Sequence[Array]) -> Pattern:
    """The points that go to one of the pattern's, where each of its coordinates is an element of one of the `maps`."""
    entries, columns = np.arange(pattern.count), list[Array]()
    for coordinates, values in zip(pattern.columns, maps, strict=True):
        order = np.argsort(values, axis=None, kind="stable")
        starts, stops = (
            np.searchsorted(values.ravel()[order], coordinates[entries], side) for side in ("left", "right")
        )
        rows = np.repeat(np.arange(len(entries)), stops - starts)
        places = order[stops[rows] - (np.cumsum(stops - starts, dtype=np.int64)[rows] - np.arange(len(rows)))]
        entries, columns = entries[rows], [column[rows] for column in columns]
        columns += np.unravel_index(places, values.shape) if values.ndim else ()
    return Pattern.distinct(columns, [extent for values in maps for extent in values.shape], len(entries))
