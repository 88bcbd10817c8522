"""Sort entries with the kernels of `passes/intake/sorting.py`, which explains keys, buckets and words."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from sparsec.api.intake.routines import INDEX_TYPES, blocks_for, empty, numbered, routine
from sparsec.api.intake.values import converted, element_type, rounds_as_numpy
from sparsec.ir.types import DType
from sparsec.runtime.devices.host.pool import thread_count
from sparsec.runtime.storage.entry_order import Ordering, differences
from sparsec.tensor import Array

_WORD = np.dtype(np.int64)
_WORD_BITS = 63
_BUCKET_SIZE_BITS = 11
"""A bucket of about so many words is sorted within the first cache."""
_BUCKET_BITS = 12
"""Dealing writes to every bucket at once, and a cache holds only so many lines."""


def fits_words(extents: Sequence[int], count: int) -> bool:
    bits = sum(map(_bits, extents))
    return bits < _WORD_BITS and bits - _bucket_bits(bits, count) + _bits(count) <= _WORD_BITS


class SortedWords(Ordering):
    """The order of valid entries that `fits_words`, with the first row most significant.

    `offsets` are those of the first row, if that is sorted. If `is_by_last`, the last row is sorted instead.
    """

    def __init__(
        self, rows: Sequence[Array], extents: Sequence[int], offsets: Array | None = None, is_by_last: bool = False
    ) -> None:
        count, self._bits, self._element = len(rows[0]), [_bits(extent) for extent in extents], rows[0].dtype
        key_bits = sum(self._bits) - _bucket_bits(sum(self._bits), count)
        lower_bits = sum(self._bits[1:])
        buckets = ((extents[0] << lower_bits) - 1 >> key_bits) + 1
        self._words, self._key_bits, self._place_bits = empty(count, _WORD), key_bits, _bits(count)
        self._blocks = min(blocks_for(4 * count), 4 * thread_count())
        self._arguments: dict[str, Array | int] = {"words": self._words, "count": count, "buckets": buckets}
        self._arguments |= {"key_bits": key_bits, "place_bits": self._place_bits}
        variant, entries = (INDEX_TYPES[self._element], len(rows)), numbered("row", rows) | numbered("bits", self._bits)
        if offsets is not None and key_bits >= lower_bits:
            starts = np.append(offsets[: -1 : 1 << key_bits - lower_bits], count).astype(_WORD, copy=False)
            self._run("make_words", *variant, **entries)
        else:
            starts = self._deal(variant, entries, buckets)
        self._arguments["starts"] = self._bucket_starts = starts
        self.distinct = self._sort(min(self._bits[-1], key_bits) if is_by_last else 0)
        self.has_duplicates = self.distinct < count

    def coordinates(self, levels: int) -> list[Array]:
        """Those of the distinct entries, in so many of the last levels."""
        rows = [empty(self.distinct, self._element) for _ in range(levels)]
        arguments = numbered("row", rows) | numbered("bits", self._bits[-levels:])
        self._run("list_coordinates", INDEX_TYPES[self._element], levels, self.has_duplicates, **arguments)
        return rows

    def stored_values(self, values: Array, dtype: DType) -> Array:
        of = element_type(values)
        if of and rounds_as_numpy(DType.F64 if self.has_duplicates else of, dtype) and of is not DType.U64:
            stored, values = empty(self.distinct, dtype.numpy), np.ascontiguousarray(values)
            assert values.shape == self._words.shape
            if not self._run("list_values", of, dtype, self.has_duplicates, values=values, stored=stored):
                return stored
        return super().stored_values(values, dtype)

    @property
    def is_identity(self) -> bool:
        """Entries that are known to be in order are not sorted at all, so this spares a pass."""
        return False

    @cached_property
    def permutation(self) -> Array | None:
        places = self._places()
        return places if self.has_duplicates or (places[1:] < places[:-1]).any() else None

    @cached_property
    def starts(self) -> Array | None:
        if not self.has_duplicates:
            return None
        is_first = differences([self._words >> self._place_bits], len(self._words))
        is_first[self._bucket_starts[self._bucket_starts < len(is_first)]] = True
        return np.flatnonzero(is_first)

    def _places(self) -> Array:
        return self._words & (1 << self._place_bits) - 1

    def _deal(self, variant: tuple[DType, int], entries: dict[str, Array | int], buckets: int) -> Array:
        """Returns where the buckets start."""
        tallies = np.zeros((self._blocks, buckets), _WORD)
        self._run("count_buckets", *variant, tallies=tallies, **entries)
        ends = tallies.T.cumsum().reshape(buckets, self._blocks)
        np.subtract(ends.T, tallies, out=tallies)
        self._run("deal_words", *variant, tallies=tallies, **entries)
        return np.append(0, ends[:, -1])

    def _sort(self, sorted_bits: int) -> int:
        """Returns the number of distinct entries."""
        count, largest = len(self._words), int(np.diff(self._bucket_starts).max())
        room = largest if largest * self._blocks < count else 0
        firsts = self._arguments["firsts"] = np.zeros_like(self._bucket_starts)
        self._run("sort_buckets", spare=empty(room * self._blocks or count, _WORD), room=room, sorted_bits=sorted_bits)
        return int(firsts.cumsum(out=firsts)[-1])

    def _run(self, kernel: str, *variant: object, **arguments: Array | int) -> int:
        return routine(f"sorting.{kernel}", *variant)(self._blocks, **self._arguments, **arguments)


class SortedBlocks(SortedWords):
    """The order of the values in the blocks of unsorted rows. It serves only if no block has a duplicate."""

    def __init__(self, rows: Sequence[Array], extents: Sequence[int], offsets: Array, size: int) -> None:
        super().__init__(rows, extents, offsets)
        self._size = size

    def stored_values(self, values: Array, dtype: DType) -> Array:
        values = converted(values.ravel(), dtype)
        stored = empty(len(values), values.dtype)
        assert len(values) == self.distinct * self._size
        self._run("list_blocks", dtype, self._size, values=values, stored=stored)
        return stored

    @cached_property
    def permutation(self) -> Array:
        return np.ravel(self._places()[:, np.newaxis] * self._size + np.arange(self._size))


def _bits(extent: int) -> int:
    return (extent - 1).bit_length()


def _bucket_bits(key_bits: int, count: int) -> int:
    return max(0, min(key_bits, _bits(count) - _BUCKET_SIZE_BITS, _BUCKET_BITS))
