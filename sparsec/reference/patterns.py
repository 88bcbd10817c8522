"""Sets of coordinates, and searches in them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sparsec.tensor import Array


def keys(columns: Sequence[Array], extents: Sequence[int]) -> Array:
    """One number for each point, or one string where a number would overflow, that sorts as the points do."""
    if math.prod(extents) >= 2**63:
        packed = np.stack(np.broadcast_arrays(*columns), axis=-1).astype(">u8", order="C")
        return packed.view(f"S{8 * len(columns)}")[..., 0]
    key = np.asarray(columns[0], np.int64) if columns else np.zeros((), np.int64)
    for column, extent in zip(columns[1:], extents[1:], strict=True):
        key = key * extent + column
    return key


def grouped(columns: Sequence[Array], extents: Sequence[int], count: int) -> tuple[Array | slice, Array]:
    """The order that sorts `count` points, and where in that order each run of equal ones starts."""
    key = np.broadcast_to(keys(columns, extents), count)
    order = slice(None) if (key[1:] >= key[:-1]).all() else np.argsort(key, kind="stable")
    key = key[order]
    return order, np.flatnonzero(np.concatenate(([True], key[1:] != key[:-1]))[:count])


class Pattern:
    """Distinct points in sorted order, as a column of coordinates for each dimension."""

    def __init__(self, columns: Sequence[Array], extents: Sequence[int], count: int) -> None:
        self.columns, self.extents, self.count = tuple(columns), tuple(extents), count
        self._sorted: dict[tuple[int, ...], tuple[Array, Array | slice]] = {}

    @staticmethod
    def distinct(columns: Sequence[Array], extents: Sequence[int], count: int) -> Pattern:
        order, starts = grouped(columns, extents, count)
        return Pattern([column[order][starts] for column in columns], extents, len(starts))

    def _by(self, dimensions: tuple[int, ...]) -> tuple[Array, Array | slice]:
        """The keys of those dimensions alone, sorted, and the order that sorts them."""
        if dimensions not in self._sorted:
            key = np.broadcast_to(self._keys(dimensions, [self.columns[at] for at in dimensions]), self.count)
            is_prefix = dimensions == tuple(range(len(dimensions)))
            order = slice(None) if is_prefix else np.argsort(key, kind="stable")
            self._sorted[dimensions] = np.ascontiguousarray(key[order]), order
        return self._sorted[dimensions]

    def _keys(self, dimensions: tuple[int, ...], columns: Sequence[Array]) -> Array:
        return keys(columns, [self.extents[at] for at in dimensions])

    def find(self, columns: Sequence[Array]) -> tuple[Array, Array]:
        """For each point, its place here (any place if it has none), and whether it has one."""
        dimensions = tuple(range(len(self.columns)))
        wanted, (known, _) = self._keys(dimensions, columns), self._by(dimensions)
        if not self.count:
            return np.zeros(wanted.shape, np.int64), np.zeros(wanted.shape, bool)
        places = np.asarray(np.minimum(np.searchsorted(known, wanted), self.count - 1))
        return places, np.asarray(known[places] == wanted)

    def runs(self, dimensions: tuple[int, ...], columns: Sequence[Array]) -> tuple[Array, Array]:
        """Where the points that agree in those dimensions start, in the order of `at`, and how many there are."""
        wanted, (known, _) = self._keys(dimensions, columns), self._by(dimensions)
        starts = np.searchsorted(known, wanted)
        return starts, np.searchsorted(known, wanted, side="right") - starts

    def at(self, dimensions: tuple[int, ...], places: Array) -> list[Array]:
        """The points at those places, when they are sorted by those dimensions."""
        _, order = self._by(dimensions)
        places = places if isinstance(order, slice) else order[places]
        return [column[places] for column in self.columns]


WHOLE = Pattern((), (), 1)
"""The pattern of a dense table: one point, in no dimensions."""
