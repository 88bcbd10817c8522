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

_NARROW = np.dtype(np.int32)


@cache
def compressed_check(of: DType) -> Callable[[int, int, int, int, int], int]:
    """`check(offsets, indices, segments, extent, count)`, for `segments + 1` offsets and `count` indices.

    It takes the addresses of contiguous arrays of that type.
    """
    run = routine("checks.check_compressed", of).run

    def check(offsets: int, indices: int, segments: int, extent: int, count: int) -> int:
        arguments = {"offsets": offsets, "indices": indices, "segments": segments, "extent": extent, "count": count}
        return run(blocks_for(count + 4 * segments), arguments)

    return check


@cache
def coordinates_check(of: DType, rank: int) -> Callable[[Sequence[int], Sequence[int], int], int]:
    """`check(rows, extents, count)`, for a row of `count` coordinates for each level, from the outermost."""
    run = routine("checks.check_coordinates", of, rank).run
    names = [f"{kind}{depth}" for kind in ("row", "extent") for depth in range(rank)] + ["count"]

    def check(rows: Sequence[int], extents: Sequence[int], count: int) -> int:
        return run(blocks_for(count * rank), dict(zip(names, (*rows, *extents, count))))  # noqa: B905

    return check


def checked_compressed(
    offsets: Any, indices: Any, segments: int, extent: int, count: int, narrows: bool = False
) -> tuple[int, list[Array]]:
    """The verdict, and the arrays: contiguous, of one type, and of 32 bits if it `narrows`, as the sizes must allow.

    Arrays that kernels cannot read count as invalid.
    """
    if not (_is_row(offsets, segments + 1) and _is_row(indices, count)):
        return INVALID, []
    offsets, indices = arrays = _alike([offsets, indices], count)
    of = INDEX_TYPES[offsets.dtype]
    if of is DType.I32 or not narrows:
        return compressed_check(of)(address(offsets), address(indices), segments, extent, count), arrays
    stored = [empty(segments + 1, _NARROW), empty(count, _NARROW)]
    named = {"offsets": offsets, "indices": indices, "stored_offsets": stored[0], "stored_indices": stored[1]}
    check = routine("checks.check_compressed", of, DType.I32)
    return check(blocks_for(count + 4 * segments), segments=segments, extent=extent, count=count, **named), stored


def checked_coordinates(
    rows: list[Any], extents: Sequence[int], count: int, narrows: bool = False
) -> tuple[int, list[Array]]:
    """Likewise."""
    if not all(_is_row(row, count) for row in rows):
        return INVALID, []
    rows = _alike(rows, count)
    of = INDEX_TYPES[rows[0].dtype]
    if of is DType.I32 or not narrows:
        return coordinates_check(of, len(rows))([*map(address, rows)], extents, count), rows
    stored = [empty(count, _NARROW) for _ in rows]
    named = numbered("row", rows) | numbered("stored_row", stored) | numbered("extent", extents)
    check = routine("checks.check_coordinates", of, len(rows), DType.I32)
    return check(blocks_for(count * len(rows)), count=count, **named), stored


def _is_row(array: Any, length: int) -> bool:
    return type(array) is np.ndarray and array.shape == (length,) and array.dtype in INDEX_TYPES


def _alike(rows: list[Array], count: int) -> list[Array]:
    """Contiguous, and in one type that holds `count`."""
    element = rows[0].dtype
    for row in rows:
        if row.dtype != element or count > DType.I32.highest:
            return [converted(row.ravel(), DType.I64) for row in rows]
    return [row.ravel() for row in rows]
