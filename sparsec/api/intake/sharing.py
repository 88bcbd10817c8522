"""The usual operand, in as few steps as can be: a SciPy matrix whose arrays are the declared storage as they stand."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsec.api.intake.checks import CANONICAL, compressed_check, coordinates_check
from sparsec.api.intake.routines import INDEX_TYPES, address
from sparsec.ir.encodings import coo
from sparsec.ir.storage import TensorDecl
from sparsec.runtime.storage.operands import compressed_format
from sparsec.tensor import Array


class Sharing:
    def __init__(self, decl: TensorDecl) -> None:
        encoding = decl.encoding
        format = "coo" if encoding.levels == coo(2).levels else compressed_format(decl)
        self._format = format if encoding.position_width == encoding.coordinate_width >= 32 else None
        self._index, self._highest = np.dtype(f"i{encoding.position_width // 8}"), encoding.highest_position
        self._element = decl.dtype.numpy if decl.stores_values else None
        self._classes: dict[type, bool] = {}

    def arrays(self, given: Any) -> tuple[Array, ...] | None:
        """Validated, in the order of the buffers. None if it needs any work, or if anything is amiss."""
        if not (self._classes.get(type(given)) or self._is_of_format(given)):
            return None
        shape, values = given.shape, given.data
        indices = given.coords if self._format == "coo" else (given.indptr, given.indices)
        if len(shape) != 2 or len(indices) != 2 or type(values) is not np.ndarray:
            return None
        (outer, inner), (first, second), index = shape[::-1] if self._format == "csc" else shape, indices, self._index
        if not (type(first) is type(second) is np.ndarray and first.dtype is second.dtype is index):
            return None
        count, highest = values.size, self._highest
        length = count if self._format == "coo" else outer + 1
        if not (first.shape == (length,) and second.shape == values.shape == (count,)):
            return None
        if not (0 <= outer <= highest and 0 <= inner <= highest and count <= highest):
            return None
        if not (first.flags.carray and second.flags.carray and values.flags.carray):
            return None
        if self._element is None:
            if values.dtype.kind not in "iufc":  # As `bool`s, they might be false.
                return None
        elif values.dtype is not self._element:
            return None
        pattern: tuple[Array, ...] = first, second
        if self._format == "coo":
            verdict = coordinates_check(INDEX_TYPES[index], 2)((address(first), address(second)), shape, count)
            pattern = np.array((0, count), index), first, second
        else:
            verdict = compressed_check(INDEX_TYPES[index])(address(first), address(second), outer, inner, count)
        return None if verdict != CANONICAL else pattern if self._element is None else (*pattern, values)

    def _is_of_format(self, given: Any) -> bool:
        """Each of SciPy's classes has one format."""
        kind = type(given)
        if kind not in self._classes:
            self._classes[kind] = (
                kind.__module__.startswith("scipy.sparse.") and getattr(given, "format", "") == self._format
            )
        return self._classes[kind]
