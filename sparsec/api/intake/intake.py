"""From an operand on the host to the buffers of its declaration, by the shortest way that there is."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from sparsec.api.conversions import WORTH_COMPILING, in_encoding
from sparsec.api.intake.as_declared import Taker, taker_for
from sparsec.api.intake.checks import CANONICAL, INVALID, UNSORTED, checked_compressed, checked_coordinates
from sparsec.api.intake.levels import expanded, tree_of
from sparsec.api.intake.ranking import ranked
from sparsec.api.intake.routines import FEW_ENTRIES, INDEX_TYPES
from sparsec.api.intake.sorting import SortedBlocks, SortedWords, fits_words
from sparsec.api.intake.values import converted, element_type, is_all_true
from sparsec.diagnostics import Error
from sparsec.ir.encodings import CSR, DIA, block_shape, dense, sell
from sparsec.ir.formats import Compressed, Dense, Sliced
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import DType
from sparsec.runtime.storage.dense import Shape
from sparsec.runtime.storage.operands import is_sparse, pack_operand
from sparsec.runtime.storage.packing import Packed, Placement
from sparsec.runtime.storage.validation import naming
from sparsec.shapes import MAX_EXTENT
from sparsec.tensor import Array, Tensor

_MAJOR = {"csr": 0, "csc": 1}
_WORTH_LISTING = 16 * WORTH_COMPILING
"""The elements of a dense array, which take NumPy much less time than entries do."""


class Intake:
    """Whatever is unusual or looks wrong goes to `pack_operand`, which packs anything or says what is wrong."""

    def __init__(self, decl: TensorDecl) -> None:
        encoding, levels = decl.encoding, decl.encoding.levels
        self._decl, self._rank, self._element = decl, decl.rank, decl.dtype.numpy
        self._values = decl.values.name if decl.stores_values else None
        self._pattern = [(buffer.name, buffer.element, buffer.element.numpy) for buffer in decl.pattern_buffers()]
        self._counts = [
            (decl.stored_count(depth).name, decl.coordinates(depth).name)
            for depth, level in enumerate(levels)
            if level.has_positions
        ]
        self._order, self._block = [level.axis.dimension for level in levels], block_shape(encoding)
        formats = [level.format for level in levels] if encoding.is_permutation and decl.is_sparse else []
        self._starts_dense = formats[:1] == [Dense()]
        self._is_tree = set(formats[self._starts_dense :]) == {Compressed()}
        self._is_list = formats[:1] == [Compressed()] and all(map(encoding.repeats, range(self._rank - 1)))
        self._is_compressed = self._is_tree and self._starts_dense and self._rank == 2
        self._is_narrow = max(encoding.position_width, encoding.coordinate_width) <= 32
        self._most_entries = encoding.highest_position
        self._most_extent = encoding.highest_coordinate(0) + 1 if levels else 0
        self._as_rows = replace(decl, encoding=CSR) if _is_repacked(decl) else None
        self._takers: dict[type, Taker | None] = {}
        """By the operand's class, for the format that it had first."""

    def pack(self, given: Any, is_kept: bool = False) -> Packed:
        """Validate and pack. The arrays may be those of `given`. Unless it `is_kept`, it may get no placement."""
        if not is_kept and (take := self._takers.get(type(given))) and (packed := take(given)):
            return packed
        if type(given) is np.ndarray:
            return self._of_dense(given, is_kept)
        if type(given) not in self._takers:
            has_sound_shape = is_sparse(given) and not isinstance(given, Tensor)
            self._takers[type(given)] = taker_for(self._decl, given.format) if has_sound_shape else None
        packed = self._of_sparse(given, is_kept) or (None if is_kept else self._repacked(given))
        return packed or pack_operand(self._decl, given)

    def _of_dense(self, given: Array, is_kept: bool) -> Packed:
        decl = self._decl
        if given.ndim == self._rank and element_type(given):
            # Rounding must not decide which are entries.
            is_exact = given.dtype == self._element or decl.dtype is DType.BOOL
            is_compiled = (self._is_tree or self._is_list) and is_exact and given.size >= _WORTH_LISTING and not is_kept
            if is_compiled or not decl.is_sparse:
                with naming(decl.name):
                    given = converted(given, decl.dtype)
            if is_compiled and given.flags.aligned and given.flags.c_contiguous:
                with suppress(Error):
                    stored = Packed(given.shape, {decl.values.name: given}, {})
                    return in_encoding(decl.encoding, replace(decl, encoding=dense(self._rank)), stored)
        return pack_operand(decl, given)

    def _repacked(self, given: Any) -> Packed | None:
        if not self._as_rows or not is_sparse(given) or not _is_shape(given.shape, 2):
            return None
        values = given.values if type(given) is Tensor else getattr(given, "data", None)
        # Blocks may need far less memory than an offset for each row.
        if type(values) is np.ndarray and values.size >= max(WORTH_COMPILING, given.shape[0] // 4):
            with suppress(Error):
                if rows := Intake(self._as_rows)._of_sparse(given):
                    return in_encoding(self._decl.encoding, self._as_rows, rows)
        return None

    def _of_sparse(self, given: Any, is_kept: bool = False) -> Packed | None:
        if not is_sparse(given) or not _is_shape(shape := given.shape, self._rank):
            return None
        format = getattr(given, "format", "")
        if format == "bsr":
            return self._of_blocks(shape, given.indptr, given.indices, given.data, is_kept)
        if not (self._is_tree or self._is_list):
            return None
        if format in _MAJOR:
            return self._of_compressed(shape, _MAJOR[format], given.indptr, given.indices, given.data, is_kept)
        if format == "coo":
            return self._of_coordinates(shape, given.coords, given.data)
        return self._of_coordinates(shape, given.coords, given.values) if type(given) is Tensor else None

    def _of_compressed(
        self, shape: Shape, major: int, offsets: Any, indices: Any, values: Any, is_kept: bool
    ) -> Packed | None:
        if self._rank == 1:  # SciPy holds a vector as one row.
            is_whole = major == 0 and type(offsets) is np.ndarray and offsets.dtype in INDEX_TYPES
            is_whole = is_whole and offsets.tolist() == [0, np.size(indices)]
            return self._of_coordinates(shape, (indices,), values) if is_whole else None
        if self._rank != 2 or (values := self._listed(values)) is None:
            return None
        count, extent = len(values), min(shape[1 - major], self._most_extent)
        verdict, arrays = checked_compressed(offsets, indices, shape[major], extent, count, self._is_narrow)
        is_by_major = major == self._order[0]
        if is_by_major and verdict == UNSORTED and not is_kept and (moved := self._ranked(arrays, values)):
            verdict, arrays[1], values = CANONICAL, *moved
        is_sorted = is_by_major and verdict == CANONICAL
        if is_sorted and self._is_compressed:
            return self._packed(shape, arrays, values)
        extents = self._extents(shape)
        if verdict == INVALID or shape[major] > min(self._most_extent, DType.I32.highest):
            return None
        if not (count if is_sorted else _is_sortable(extents, count)):
            return None
        offsets, indices = arrays
        with naming(self._decl.name):
            if is_sorted:
                pattern, order = self._levels(shape, [expanded(offsets, count), indices]), None
            else:
                if is_by_major:
                    order = SortedWords([expanded(offsets, count), indices], extents, offsets)
                else:
                    order = SortedWords([indices, expanded(offsets, count)], extents, is_by_last=True)
                if is_by_major and self._is_compressed and not order.has_duplicates:
                    pattern = [offsets, *order.coordinates(1)]
                else:
                    pattern = self._levels(shape, order.coordinates(2))
        return self._packed(shape, pattern, values, order)

    def _of_coordinates(self, shape: Shape, coords: Any, values: Any) -> Packed | None:
        is_listed = type(coords) is tuple or (type(coords) is np.ndarray and coords.ndim == 2)
        if not is_listed or len(coords) != self._rank or (values := self._listed(values)) is None:
            return None
        count, extents = len(values), self._extents(shape)
        verdict, rows = checked_coordinates([coords[each] for each in self._order], extents, count, self._is_narrow)
        if verdict == CANONICAL and self._is_list:
            return self._packed(shape, self._levels(shape, rows), values)
        if verdict == INVALID or not (count if verdict == CANONICAL else _is_sortable(extents, count)):
            return None
        with naming(self._decl.name):
            order = None
            if verdict != CANONICAL:
                is_by_last = checked_coordinates(rows[::-1], extents[::-1], count)[0] == CANONICAL
                order = SortedWords(rows, extents, is_by_last=is_by_last)
                rows = order.coordinates(self._rank)
            pattern = self._levels(shape, rows)
        return self._packed(shape, pattern, values, order)

    def _of_blocks(self, shape: Shape, offsets: Any, indices: Any, blocks: Any, is_kept: bool) -> Packed | None:
        if not self._block or type(blocks) is not np.ndarray or blocks.shape[1:] != self._block:
            return None
        (segments, rows_left), (extent, columns_left) = map(divmod, shape, self._block)
        count, extent = len(blocks), min(extent, self._most_extent)
        if rows_left or columns_left or count > self._most_entries or not element_type(blocks):
            return None
        verdict, arrays = checked_compressed(offsets, indices, segments, extent, count, self._is_narrow)
        if verdict == CANONICAL:
            return self._packed(shape, arrays, blocks.ravel())
        if verdict == UNSORTED and not is_kept and (moved := self._ranked(arrays, blocks.ravel())):
            return self._packed(shape, [arrays[0], moved[0]], moved[1])
        extents = segments, extent
        if (
            verdict == INVALID
            or blocks.size < FEW_ENTRIES
            or segments > DType.I32.highest
            or not fits_words(extents, count)
        ):
            return None
        offsets, indices = arrays
        with naming(self._decl.name):
            order = SortedBlocks([expanded(offsets, count), indices], extents, offsets, blocks[0].size)
            pattern = [offsets, *order.coordinates(1)]
        return None if order.has_duplicates else self._packed(shape, pattern, blocks.ravel(), order)

    def _ranked(self, pattern: Sequence[Array], values: Array) -> tuple[Array, Array] | None:
        with naming(self._decl.name):
            return ranked(pattern[0], pattern[1], values, self._values is not None)

    def _listed(self, values: Any) -> Array | None:
        """The values, contiguous, if there is room for them and each stands for an entry."""
        if type(values) is not np.ndarray or values.ndim != 1 or len(values) > self._most_entries:
            return None
        values = values.ravel()
        return values if element_type(values) and (self._values or is_all_true(values)) else None

    def _extents(self, shape: Shape) -> list[int]:
        """By level, as far as its coordinates reach."""
        return [min(shape[dimension], self._most_extent) for dimension in self._order]

    def _levels(self, shape: Shape, rows: Sequence[Array]) -> list[Array]:
        if self._is_list:
            return [np.array([0, len(rows[0])], rows[0].dtype), *rows]
        return tree_of(rows, shape[self._order[0]] if self._starts_dense else None)

    def _packed(
        self, shape: Shape, pattern: Sequence[Array], values: Array, order: SortedWords | None = None
    ) -> Packed:
        arrays = {}
        for (name, stored, element), array in zip(self._pattern, pattern, strict=True):
            arrays[name] = array.view(element) if array.itemsize == stored.bytes else converted(array, stored)
        count = len(values)
        if order is None:
            placement = _in_order(count)
        else:
            placement = Placement(count, order.distinct if order.has_duplicates else count, order)
        if self._values:
            if order is not None or values.dtype != self._element:
                with naming(self._decl.name):
                    values = (order.stored_values if order else converted)(values, self._decl.dtype)
            arrays[self._values] = values
        return Packed(shape, arrays, {count: len(arrays[name]) for count, name in self._counts}, placement)


def _is_sortable(extents: Sequence[int], count: int) -> bool:
    return count >= FEW_ENTRIES and fits_words(extents, count)


def _is_repacked(decl: TensorDecl) -> bool:
    """Whether it has slices, diagonals or blocks, which compiled code makes from `csr`."""
    levels = decl.encoding.levels
    is_sliced = bool(levels) and isinstance(last := levels[-1].format, Sliced) and levels == sell(last.height).levels
    return is_sliced or levels == DIA.levels or bool(block_shape(decl.encoding))


def _is_shape(shape: Any, rank: int) -> bool:
    if type(shape) is not tuple or len(shape) != rank:
        return False
    for extent in shape:  # noqa: SIM110 - quicker than `all`.
        if type(extent) is not int or not 0 <= extent <= MAX_EXTENT:
            return False
    return True


@lru_cache(64)
def _in_order(count: int) -> Placement:
    return Placement(count, count)
