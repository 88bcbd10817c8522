"""Validate index arrays where they lie. No memory outside them is read, whatever they hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sparsec.api.intake.routines import INDEX_TYPES, address, blocks_for, empty, numbered, routine
from sparsec.api.intake.values import converted
from sparsec.ir.types import DType
from sparsec.tensor import Array

CANONICAL, UNSORTED, INVALID = range(3)
"""Valid, sorted and unique; valid, but unsorted or with duplicates; or neither."""

_NARROW, _MOST_NARROW = np.dtype(np.int32), DType.I32.highest


@cache
def compressed_check(of: DType) -> Callable[..., int]:
    """`check(blocks, offsets, indices, segments, extent, count)`, for `segments + 1` offsets and `count` indices.

    It takes the addresses of contiguous arrays of that type.
    """
    return routine("checks.check_compressed", of).taking("offsets", "indices", "segments", "extent", "count")


@cache
def coordinates_check(of: DType, rank: int) -> Callable[..., int]:
    """`check(blocks, *rows, *extents, count)`, for a row of `count` coordinates for each level, from the outermost."""
    names = [f"{kind}{depth}" for kind in ("row", "extent") for depth in range(rank)]
    return routine("checks.check_coordinates", of, rank).taking(*names, "count")


def checked_compressed(
    offsets: Any, indices: Any, segments: int, extent: int, count: int, narrows: bool = False
) -> tuple[int, list[Array]]:
    """The verdict, and the arrays: contiguous, of one type, and of 32 bits if it `narrows`, as the sizes must allow.

    Arrays that kernels cannot read count as invalid.
    """
    if not (_is_row(offsets, segments + 1) and _is_row(indices, count)):
        return INVALID, []
    of = INDEX_TYPES[offsets.dtype]
    if offsets.dtype != indices.dtype or count > _MOST_NARROW:
        of, offsets, indices = DType.I64, converted(offsets, DType.I64), converted(indices, DType.I64)
    offsets, indices = arrays = [offsets.ravel(), indices.ravel()]
    blocks = blocks_for(count + 4 * segments)
    if of is DType.I32 or not narrows:
        return compressed_check(of)(blocks, address(offsets), address(indices), segments, extent, count), arrays
    stored = [empty(segments + 1, _NARROW), empty(count, _NARROW)]
    named = {"offsets": offsets, "indices": indices, "stored_offsets": stored[0], "stored_indices": stored[1]}
    check = routine("checks.check_compressed", of, DType.I32)
    return check(blocks, segments=segments, extent=extent, count=count, **named), stored


def checked_coordinates(
    rows: list[Any], extents: Sequence[int], count: int, narrows: bool = False
) -> tuple[int, list[Array]]:
    """Likewise."""
    of = DType.I32 if count <= _MOST_NARROW else DType.I64
    for row in rows:
        if not _is_row(row, count):
            return INVALID, []
        of = of if row.itemsize == 4 else DType.I64
    rows = [(row if row.itemsize == of.bytes else converted(row, of)).ravel() for row in rows]
    blocks = blocks_for(count * len(rows))
    if of is DType.I32 or not narrows:
        return coordinates_check(of, len(rows))(blocks, *map(address, rows), *extents, count), rows
    stored = [empty(count, _NARROW) for _ in rows]
    named = numbered("row", rows) | numbered("stored_row", stored) | numbered("extent", extents)
    check = routine("checks.check_coordinates", of, len(rows), DType.I32)
    return check(blocks, count=count, **named), stored


def _is_row(array: Any, length: int) -> bool:
    return type(array) is np.ndarray and array.shape == (length,) and array.dtype in INDEX_TYPES
