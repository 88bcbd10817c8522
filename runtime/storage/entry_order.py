"""Sort entries by rows of coordinates, and find where they differ."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sparsec.ir.types import DType
from sparsec.runtime.storage.conversion import add_runs, convert
from sparsec.tensor import Array


class Ordering:
    """Takes entries from the order in which they were given to one that is sorted and unique."""

    def __init__(self, permutation: Array | None = None, starts: Array | None = None) -> None:
        self._permutation, self._starts = permutation, starts

    @property
    def permutation(self) -> Array | None:
        """None if they were sorted."""
        return self._permutation

    @property
    def starts(self) -> Array | None:
        """Where each run of duplicates starts, once sorted. None if there are no duplicates."""
        return self._starts

    @property
    def is_identity(self) -> bool:
        return self.permutation is None and self.starts is None

    def of_coordinates(self, row: Array) -> Array:
        row = row if self.permutation is None else row[self.permutation]
        return row if self.starts is None else row[self.starts]

    def of_values(self, values: Array) -> Array:
        values = values if self.permutation is None else values[self.permutation]
        return values if self.starts is None else add_runs(values, self.starts)

    def stored_values(self, values: Array, dtype: DType) -> Array:
        return convert(self.of_values(values), dtype)


def ordering(rows: Sequence[Array], count: int) -> Ordering:
    """The lexicographic order of `count` entries, with the first row most significant."""
    if count < 2:
        return Ordering()
    key = _single_key(rows, count)
    if key is None:
        permutation = np.lexsort(rows[::-1])
        first = differences([row[permutation] for row in rows], count)
    elif (key[1:] > key[:-1]).all():
        return Ordering()
    else:
        permutation, key = _sort(key)
        first = differences([key], count)
    return Ordering(permutation, None if first.all() else np.flatnonzero(first))


def is_ascending(rows: Sequence[Array]) -> bool:
    """Whether the entries are sorted and unique as they stand."""
    rises: Array | bool = False
    for row in reversed(rows):
        rises = (row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & rises)
    return bool(np.all(rises))


def differences(rows: Sequence[Array], count: int) -> Array:
    """Whether each entry differs from the one before it in any of the rows. The first one does."""
    differs = np.zeros(count, bool)
    differs[:1] = True
    for row in rows:
        differs[1:] |= row[1:] != row[:-1]
    return differs


def _single_key(rows: Sequence[Array], count: int) -> Array | None:
    """One number an entry that sorts as the rows do, if 63 bits are enough for it."""
    lowest = [int(row.min()) for row in rows]
    spans = [int(row.max()) - low + 1 for row, low in zip(rows, lowest, strict=True)]
    if math.prod(spans) >= 2**63:
        return None
    key = np.zeros(count, np.int64)
    for row, low, span in zip(rows, lowest, spans, strict=True):
        key *= span
        key += row
        key -= low
    return key


def _sort(key: Array) -> tuple[Array, Array]:
    """The stable permutation and the sorted keys. This overwrites `key`."""
    bits = len(key).bit_length()
    if int(key.max()).bit_length() + bits > 63:
        permutation = np.argsort(key, kind="stable")
        return permutation, key[permutation]
    # NumPy sorts values several times faster than it sorts indices, so the indices ride in the low bits.
    key <<= bits
    key |= np.arange(len(key))
    key.sort()
    permutation = key & (1 << bits) - 1
    key >>= bits
    return permutation, key
