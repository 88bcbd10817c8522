"""Validate index arrays where they lie. No memory outside them is read, whatever they hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from sparsec.api.intake.routines import INDEX_TYPES, address, blocks_for, empty, routine
from sparsec.api.intake.values import converted
from sparsec.ir.types import DType
from sparsec.tensor import Array

CANONICAL, UNSORTED, INVALID = range(3)
"""Valid, sorted and unique; valid, but unsorted or with duplicates; or neither."""

_NARROW, _MOST_NARROW = np.dtype(np.int32), DType.I32.highest


@cache
def compressed_check(of: DType, narrows: bool = False) -> Callable[..., int]:
    """`check(blocks, offsets, indices, segments, extent, count)`, for `segments + 1` offsets and `count` indices.

    It takes the addresses of contiguous arrays of that type. If it `narrows`, those for copies of 32 bits come last.
    """
    names = ["offsets", "indices", "segments", "extent", "count", *["stored_offsets", "stored_indices"] * narrows]
    return routine("checks.check_compressed", of, DType.I32 if narrows else None).taking(*names)


@cache
def coordinates_check(of: DType, rank: int, narrows: bool = False) -> Callable[..., int]:
    """`check(blocks, *rows, *extents, count)`, for a row of `count` coordinates for each level, from the outermost."""
    names = [f"{kind}{depth}" for kind in ("row", "extent") for depth in range(rank)]
    names += ["count", *[f"stored_row{depth}" for depth in range(rank)] * narrows]
    return routine("checks.check_coordinates", of, rank, DType.I32 if narrows else None).taking(*names)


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
    arrays = [offsets.ravel(), indices.ravel()]
    blocks = blocks_for(count + 4 * segments)
    stored = [empty(len(array), _NARROW) for array in arrays] if narrows and of is DType.I64 else []
    check = compressed_check(of, bool(stored))
    return check(blocks, *map(address, arrays), segments, extent, count, *map(address, stored)), stored or arrays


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
    stored = [empty(count, _NARROW) for _ in rows] if narrows and of is DType.I64 else []
    check = coordinates_check(of, len(rows), bool(stored))
    return check(blocks, *map(address, rows), *extents, count, *map(address, stored)), stored or rows


def _is_row(array: Any, length: int) -> bool:
    return type(array) is np.ndarray and array.shape == (length,) and array.dtype in INDEX_TYPES
