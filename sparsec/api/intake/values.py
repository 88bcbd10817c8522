"""Give values their declared type."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from sparsec.api.intake.routines import FEW_ENTRIES, blocks_for, empty, routine
from sparsec.diagnostics import Error
from sparsec.ir.types import DType
from sparsec.runtime.storage.conversion import convert
from sparsec.tensor import Array

_TYPES = {each.numpy: each for each in DType if each is not DType.BF16}

WIDENINGS = {(of, to) for one, of in _TYPES.items() for other, to in _TYPES.items() if np.can_cast(one, other)}
"""The conversions that cannot fail."""


def element_type(array: Array) -> DType | None:
    """None if kernels cannot read it."""
    return _TYPES.get(array.dtype) or (DType.BF16 if array.dtype.name == "bfloat16" else None)


def rounds_as_numpy(of: DType, to: DType) -> bool:
    """NumPy rounds twice on the way from a wider type to `bf16`."""
    return to is not DType.BF16 or of is DType.F32 or of.bits <= 16


def converted(values: Array, to: DType) -> Array:
    """What `convert` gives or raises."""
    of = element_type(values)
    if of is to:
        return values
    if values.size < FEW_ENTRIES and (of, to) in WIDENINGS:
        return values.astype(to.numpy)
    if of and values.size >= FEW_ENTRIES and rounds_as_numpy(of, to):
        if values.flags.c_contiguous:
            stored = empty(values.size, to.numpy).reshape(values.shape)
            if not routine("values.convert", of, to)(
                blocks_for(values.size), values=values, stored=stored, count=values.size
            ):
                return stored
        elif values.flags.f_contiguous:
            with suppress(Error):  # The message names the first fault row by row.
                return converted(values.T, to).T
    return convert(values, to)


def is_all_true(values: Array) -> bool:
    """Whether each is an entry of a `bool` operand, as any number is. They are contiguous."""
    if values.dtype != bool:
        return True
    if len(values) < FEW_ENTRIES:
        return int(np.count_nonzero(values)) == len(values)
    return not routine("values.find_false")(blocks_for(len(values) // 4), values=values, count=len(values))
