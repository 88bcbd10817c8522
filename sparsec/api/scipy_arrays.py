"""SciPy's sparse arrays around a result's own arrays, with no copy and none of the constructors' checks."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from sparsec.forking import delaying_fork
from sparsec.runtime.storage.dense import Shape
from sparsec.tensor import Array

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


@cache
def module() -> Any:
    with delaying_fork():
        return import_module("scipy.sparse")


def compressed(format: str, data: Array, indices: Array, indptr: Array, shape: Shape) -> Any:
    """A "csr", "csc" or "bsr" array. The indices are valid, sorted and unique."""
    matrix = _blank(format, shape)
    matrix.data, (matrix.indices, matrix.indptr) = data, _signed(indices, indptr, shape)
    return matrix


def listed(data: Array, rows: Array, columns: Array, shape: Shape) -> Any:
    """A "coo" array. The entries are valid, unique, and in row-major order."""
    matrix = _blank("coo", shape)
    matrix.data, matrix.coords = data, _signed(rows, columns, shape)
    return matrix


def _blank(format: str, shape: Shape) -> Any:
    """Made as `pickle` would make it. A constructor takes longer than a small kernel, and reads every coordinate."""
    kind, attributes = _model(format)
    matrix = object.__new__(kind)
    matrix.__dict__ = {**attributes, "_shape": shape}
    return matrix


@cache
def _model(format: str) -> tuple[type[Any], dict[str, Any]]:
    model = getattr(module(), f"{format}_array")((1, 1))
    model.has_canonical_format = True
    return type(model), vars(model)


def _signed(one: Array, other: Array, shape: Shape) -> tuple[Array, Array]:
    """SciPy's routines want one type for both, which holds the sizes too."""
    wanted = _INT64 if max(shape) >= 2**31 or 8 in (one.itemsize, other.itemsize) else _INT32
    if one.itemsize == other.itemsize == wanted.itemsize:
        return one.view(wanted), other.view(wanted)
    return one.astype(wanted), other.astype(wanted)
