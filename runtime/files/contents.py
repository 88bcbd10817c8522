"""What a file holds, and the conversions between sparse and dense that writers share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sparsec.tensor import Array, Tensor


@dataclass(frozen=True)
class Contents:
    data: Tensor | Array
    """A `Tensor` if the file is sparse, with the zeros that it lists and in its order."""
    open_shape: bool = False
    """The file states no shape, so that of `data` is only the least that holds its entries."""
    states_precision: bool = False
    """Whether the file has an element type, and not just numbers."""


class FileFault(Exception):
    """What is wrong with the file in hand, and where. Whoever opened the file adds its name."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.line = line


def listed_entries(data: Tensor | Array) -> Tensor:
    """The entries that a sparse file lists for `data`."""
    if isinstance(data, Tensor):
        return _true_entries(data) if data.dtype == bool else data
    listed = data != 0
    if data.dtype.kind in "fc":
        listed |= np.signbit(data.real) | np.signbit(data.imag)
    return Tensor(np.nonzero(listed), data[listed], data.shape)


def _true_entries(mask: Tensor) -> Tensor:
    """A file is true wherever it lists an entry, and its duplicates add up. So list each true entry, once."""
    coords = mask.coords[:, mask.values]
    coords = coords[:, np.lexsort(coords[::-1])]
    first = np.ones(coords.shape[1], bool)
    first[1:] = (coords[:, 1:] != coords[:, :-1]).any(axis=0)
    return Tensor(coords[:, first], first[first], mask.shape)
