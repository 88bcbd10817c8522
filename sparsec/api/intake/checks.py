"""Validate index arrays where they lie. No memory outside them is read, whatever they hold.

The functions that are returned take addresses of contiguous arrays of one signed type, whose lengths the caller knows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from sparsec.api.intake.routines import blocks_for, routine
from sparsec.ir.types import DType

CANONICAL, UNSORTED, INVALID = range(3)
"""Valid, sorted and unique; valid, but unsorted or with duplicates; or neither."""


@cache
def compressed_check(of: DType) -> Callable[[int, int, int, int, int], int]:
    """`check(offsets, indices, segments, extent, count)`, for `segments + 1` offsets and `count` indices."""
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
