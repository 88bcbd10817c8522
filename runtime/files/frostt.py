"""FROSTT (.tns): coordinates and a value on each line. MLIR's extended form starts with `rank nnz` and the sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from sparsec.progress import Report
from sparsec.runtime.files.contents import Contents, FileFault
from sparsec.runtime.files.numbers import Column, Numbers, quoted
from sparsec.runtime.files.text import TextFile, write_table
from sparsec.shapes import MAX_EXTENT, MAX_RANK
from sparsec.tensor import Array, Tensor


def read(text: TextFile) -> Contents:
    opening = text.peek_tokens(3)
    if not opening:
        raise FileFault("the file lists no entries, so its rank is unknown")
    extended = _is_extended(opening)
    rank = len(opening[1]) if extended else len(opening[0]) - 1
    if rank == 0:
        found = quoted(opening[0][0])
        raise FileFault(f"expected coordinates and a value with spaces between them, not {found}", text.line + 1)
    if rank > MAX_RANK:
        raise FileFault(f"a tensor has at most {MAX_RANK} dimensions, not {rank}", text.line + 1)
    if extended:
        _, count = text.read_sizes(["rank", "number of entries"])
        shape = text.read_sizes([f"size {dimension + 1}" for dimension in range(rank)])
        return Contents(Tensor(*_read_entries(text, shape, count), shape))
    coords, values = _read_entries(text, [MAX_EXTENT] * rank, None)
    return Contents(Tensor(coords, values, [int(row.max()) + 1 for row in coords]), open_shape=True)


def write(file: BinaryIO, tensor: Tensor, report: Report) -> None:
    """In the extended form, as only that keeps the shape."""
    sizes = " ".join(map(str, tensor.shape))
    file.write(f"# extended FROSTT format\n{tensor.ndim} {tensor.nnz}\n{sizes}\n".encode())
    write_table(file, tensor.coords, tensor.values, report)


def _is_extended(opening: list[list[str]]) -> bool:
    """A plain vector also has two numbers on its first line, but then on every line."""
    if len(opening) < 2 or len(opening[0]) != 2 or opening[0][0] != str(len(opening[1])):
        return False
    is_empty_matrix = len(opening) == 2 and opening[0][1] == "0" and all(map(str.isdigit, opening[1]))
    return is_empty_matrix or any(len(tokens) != 2 for tokens in opening)


def _read_entries(text: TextFile, limits: Sequence[int], count: int | None) -> tuple[Array, Array]:
    indices = [Column(f"coordinate {dimension + 1}", low=1, high=limit) for dimension, limit in enumerate(limits)]
    coords, values = text.read_entries(indices, [Column("value", Numbers.AS_WRITTEN)], count)
    return coords, values if len(values) else np.empty(0)
