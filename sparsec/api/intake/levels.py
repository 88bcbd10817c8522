"""Build the levels of `coo`, `csr`, `dcsr`, `csf` and their like from sorted and unique entries."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sparsec.api.intake.routines import INDEX_TYPES, blocks_for, empty, numbered, routine
from sparsec.tensor import Array


def expanded(offsets: Array, count: int) -> Array:
    """The segment in which each entry lies."""
    row, segments = empty(count, offsets.dtype), len(offsets) - 1
    expand = routine("levels.expand_offsets", INDEX_TYPES[row.dtype])
    expand(blocks_for(count + segments), offsets=offsets, row=row, segments=segments, count=count)
    return row


def offsets_of(row: Array, segments: int) -> Array:
    """The inverse of `expanded`."""
    offsets, count = empty(segments + 1, row.dtype), len(row)
    compress = routine("levels.offsets_of_row", INDEX_TYPES[row.dtype])
    compress(blocks_for(count + segments), offsets=offsets, row=row, segments=segments, count=count)
    return offsets


def tree_of(rows: Sequence[Array], dense_extent: int | None) -> list[Array]:
    """The positions and coordinates of each compressed level. The first level is dense if it has an extent.

    There are entries.
    """
    *above, last = rows
    if not above:
        return [np.array([0, len(last)], last.dtype), last]
    if len(above) == 1 and dense_extent is not None:
        return [offsets_of(above[0], dense_extent), last]
    offsets, parents = _runs(above)
    return [*tree_of(parents, dense_extent), offsets, last]


def _runs(rows: Sequence[Array]) -> tuple[Array, list[Array]]:
    """The offsets of the runs of equal entries, and each run's coordinates."""
    count, element = len(rows[0]), rows[0].dtype
    blocks, variant = blocks_for(count), (INDEX_TYPES[element], len(rows))
    runs = np.zeros(blocks + 1, np.int64)
    routine("levels.count_runs", *variant)(blocks, runs=runs, count=count, **numbered("row", rows))
    length = int(runs.cumsum(out=runs)[-1]) + 1
    offsets, stored = empty(length + 1, element), [empty(length, element) for _ in rows]
    arrays = numbered("row", rows) | numbered("stored_row", stored)
    routine("levels.list_runs", *variant)(blocks, runs=runs, count=count, offsets=offsets, **arrays)
    return offsets, stored
