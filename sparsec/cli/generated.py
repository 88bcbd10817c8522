"""Make up operands that fit their declarations: `@ones`, `@zeros` and `@random`."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator, default_rng

from sparsec.ir.encodings import BlockOf, Dense, Diagonal, Encoding, Structured
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import DType, Kind
from sparsec.memory import require_dense, require_memory
from sparsec.runtime.dense import Shape, level_extents
from sparsec.runtime.ordering import ordering
from sparsec.tensor import Array, Tensor

FILLS = ("@ones", "@zeros", "@random")

_ENTRIES_PER_PARENT = 8
_MOST_DENSITY = 0.25


def generate(fill: str, tensor: TensorDecl, shape: Shape, seed: int) -> Tensor | Array:
    """Each name has its own stream of random numbers, so the other inputs do not change it."""
    random = default_rng([seed, *tensor.name.encode()]) if fill == "@random" else None
    if not tensor.is_sparse:
        require_dense(shape, np.dtype(np.float64) if random else tensor.dtype.numpy)
        return np.zeros(shape, tensor.dtype.numpy) if fill == "@zeros" else _values(tensor.dtype, shape, random)
    if fill == "@zeros" or 0 in shape:
        return Tensor([], np.zeros(0, tensor.dtype.numpy), shape)
    coords = _pattern(tensor.encoding, shape, random)
    is_mask = tensor.dtype is DType.BOOL
    return Tensor(coords, _values(tensor.dtype, coords.shape[1:], None if is_mask else random), shape)


def _values(dtype: DType, shape: Shape, random: Generator | None) -> Array:
    if random is None:
        return np.ones(shape, dtype.numpy)
    match dtype.kind:
        case Kind.BOOL:
            values = random.integers(0, 2, shape)
        case Kind.INTEGER:
            values = random.integers(1, 10, shape)
        case Kind.REAL:
            return np.asarray(1 - random.random(shape)).astype(dtype.numpy)
        case Kind.COMPLEX:
            return np.asarray(random.random(shape) + 1j * random.random(shape)).astype(dtype.numpy)
    return np.asarray(values).astype(dtype.numpy)


def _pattern(encoding: Encoding, shape: Shape, random: Generator | None) -> Array:
    """Chosen level by level, so it has the blocks, diagonals or groups that suit the encoding. Else all that fits."""
    paths = np.zeros((0, 1), np.int64)
    for depth, extent in enumerate(level_extents(encoding, shape)):
        parents, coordinates = _children(encoding, depth, paths.shape[1], extent, random)
        paths = np.vstack([paths[:, parents], coordinates])
    coords = np.zeros((len(shape), paths.shape[1]), np.int64)
    for level, row in sorted(zip(encoding.levels, paths, strict=True), key=lambda pair: len(pair[0].dimensions)):
        match level.axis:
            case BlockOf(dimension, size):
                coords[dimension] += row * size
            case Diagonal(dimension, base):
                coords[dimension] = coords[base] + row + 1 - shape[base]
            case axis:
                coords[axis.dimension] += row
    return coords[:, ((coords >= 0) & (coords < np.array(shape)[:, np.newaxis])).all(axis=0)]


def _children(encoding: Encoding, depth: int, count: int, extent: int, random: Generator | None) -> tuple[Array, Array]:
    """For each position of a level, its parent among `count` and its coordinate."""
    stored = encoding.levels[depth].format
    if isinstance(stored, Dense) or encoding.pads(depth):
        random = None if isinstance(stored, Dense) else random
        each = extent if isinstance(stored, Dense) else stored.kept if isinstance(stored, Structured) else 1
    elif random is None:
        each = extent
    else:
        return _scattered(count, extent, _mean_length(encoding, depth, extent), random)
    _require_entries(count * each, encoding)
    coordinates = np.tile(np.arange(each), (count, 1))
    if random is not None and each == 1:
        coordinates = random.integers(0, extent, count)
    elif random is not None:
        coordinates = random.permuted(np.tile(np.arange(extent), (count, 1)), axis=1)[:, :each]
    return np.repeat(np.arange(count), each), coordinates.reshape(-1)


def _mean_length(encoding: Encoding, depth: int, extent: int) -> float:
    if depth == 0 and not isinstance(encoding.levels[0].axis, Diagonal):
        return extent * (1 if len(encoding.levels) > 1 else _MOST_DENSITY)
    return max(1, min(_ENTRIES_PER_PARENT, extent * _MOST_DENSITY))


def _scattered(count: int, extent: int, mean_length: float, random: Generator) -> tuple[Array, Array]:
    draws = max(1, round(count * mean_length))
    require_memory(64 * draws, "a random pattern")
    pairs = [random.integers(0, count, draws), random.integers(0, extent, draws)]
    order = ordering(pairs, draws)
    return order.of_coordinates(pairs[0]), order.of_coordinates(pairs[1])


def _require_entries(count: int, encoding: Encoding) -> None:
    require_memory(count * 24 * (len(encoding.levels) + 1), f"a list of {count} entries")
