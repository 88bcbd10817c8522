"""`Tensor`: a sparse array of any rank, as a list of entries."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsec.diagnostics import Error

Array = NDArray[Any]


class Tensor:
    """`values[e]` stands at `coords[:, e]`, counted from 0. Entries may come in any order, and duplicates add up."""

    coords: NDArray[np.int64]
    values: Array
    shape: tuple[int, ...]

    def __init__(self, coords: ArrayLike, values: ArrayLike, shape: Sequence[int]) -> None:
        self.coords = np.asarray(coords, dtype=np.int64)
        self.values = np.asarray(values)
        self.shape = tuple(int(extent) for extent in shape)
        if self.coords.shape != (len(self.shape), len(self.values)):
            raise Error(f"coords must have one row a dimension and one column an entry, not shape {self.coords.shape}")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nnz(self) -> int:
        return len(self.values)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def toarray(self) -> Array:
        dense = np.zeros(self.shape, self.dtype)
        np.add.at(dense, tuple(self.coords), self.values)
        return dense

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, nnz={self.nnz})"
