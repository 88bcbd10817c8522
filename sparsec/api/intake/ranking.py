"""Sort within segments, where they are short. That is one launch, but it leaves no record of the order."""

from __future__ import annotations

import numpy as np

from sparsec.api.intake.routines import FEW_ENTRIES, INDEX_TYPES, blocks_for, empty, routine
from sparsec.api.intake.values import element_type
from sparsec.tensor import Array

_PAIRS_AN_ENTRY = 256
"""Up to here, comparing all pairs in a segment is quicker than sorting words."""


def ranked(offsets: Array, indices: Array, values: Array, moves_values: bool) -> tuple[Array, Array] | None:
    """The indices and values in order, or None if segments are long or hold duplicates. They are valid."""
    of, count, segments = INDEX_TYPES[offsets.dtype], len(indices), len(offsets) - 1
    if count >= FEW_ENTRIES:
        pairs = np.empty(blocks_for(segments), np.int64)
        has_long = routine("ranking.count_pairs", of)(len(pairs), offsets=offsets, segments=segments, pairs=pairs)
        if has_long or pairs.sum() > _PAIRS_AN_ENTRY * count:
            return None
    stored_indices, stored = empty(count, indices.dtype), empty(len(values), values.dtype) if moves_values else values
    rank = routine("ranking.rank_segments", of, element_type(values) if moves_values else None, len(values) // count)
    arrays = {"indices": indices, "values": values, "stored_indices": stored_indices, "stored": stored}
    has_duplicates = rank(blocks_for(4 * count), offsets=offsets, segments=segments, count=count, **arrays)
    return None if has_duplicates else (stored_indices, stored)
