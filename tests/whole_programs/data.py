"""Draws the operands of a program."""

import math
from dataclasses import dataclass

import numpy as np

from tests.whole_programs.syntax import (
    PLACES,
    SIZE_OF,
    TYPES,
    Assign,
    Fold,
    For,
    Repeat,
    TopK,
    assignments,
    expressions,
    free_indices,
    is_static,
    reads,
    statements,
)

STYLES = ("short", "rounded", "special", "extreme")
"""Of values: those that add up exactly, those that round, NaN and infinity, and the ends of a type's range."""
_MOST_POINTS = 150_000
"""Keeps the dense oracle quick."""
_POINTS_A_TURN = 500
"""What a statement in a `for` costs the oracle, however small it is."""


@dataclass(frozen=True)
class Data:
    sizes: dict
    operands: dict
    """By name, a dense array of values and another that says which are listed. The others are zero."""


def draw_data(rng, program, style, is_large=False, strays=False):
    """Large matrices have what repacking and specialising look for: bands, blocks and even rows.

    With `strays`, some subscripts in the data are out of range.
    """
    sizes = {size: int(rng.choice([1, 2, 3, 4, 5, 6, 7, 9, 12])) for size in "NMD"}
    if is_large:
        sizes = {"N": int(rng.choice([33, 48, 72, 128, 150])), "M": int(rng.choice([17, 64, 128, 700]))}
        sizes["D"] = int(rng.choice([3, 8, 16, 64]))
    while _points(program.body, sizes) > _MOST_POINTS and max(sizes.values()) > 1:
        largest = max(sizes, key=sizes.get)
        sizes[largest] = sizes[largest] * 3 // 4
    if _has_windows(program) and not strays:
        sizes["M"] = 2 * sizes["N"] + sizes["D"]
    operands = {}
    for tensor in program.arguments:
        shape = tuple(sizes[size] for size in tensor.sizes)
        listed = _pattern(rng, shape, is_large) if tensor.is_sparse else np.ones(shape, bool)
        if tensor.points_into:
            values = _places(rng, math.prod(shape), tensor, sizes[tensor.points_into], strays).reshape(shape)
        else:
            values = _values(rng, math.prod(shape), TYPES[tensor.type], style).reshape(shape)
        if tensor.sizes == "NN" and _has_sweeps(program) and rng.random() < 0.7:  # A solve divides by the diagonal.
            np.fill_diagonal(listed, True)
            np.fill_diagonal(values, 8)
        operands[tensor.name] = np.where(listed, values, values.dtype.type(0)), listed
    return Data(sizes, operands)


def _has_sweeps(program):
    return any(isinstance(statement, For) for statement in statements(program.body))


def _has_windows(program):
    """Whether a subscript such as `2 * i + d` needs a tensor that is long enough."""
    exprs = expressions(*statements(program.body))
    accesses = [*assignments(program.body), *reads(*exprs)]
    return any(is_static(each) and getattr(each, "op", "") in ("+", "*") for at in accesses for each in at.computed)


def _points(body, sizes, least=0):
    def extent(indices):
        return math.prod(sizes[SIZE_OF[index]] for index in indices)

    def within(expr, outer):
        if isinstance(expr, Fold | TopK):
            outer *= extent(expr.indices) ** (2 if getattr(expr, "op", "") in PLACES else 1)
        return max([outer, *(within(part, outer) for part in expr.parts)])

    total = 0
    for statement in body:
        outer = extent(free_indices(statement.target)) if isinstance(statement, Assign) else 1
        total += max(least, sum(within(expr, outer) for expr in expressions(statement)))
        if isinstance(statement, For):
            total += extent(statement.counter[0]) * _points(statement.body, sizes, _POINTS_A_TURN)
        else:
            rounds = statement.count if isinstance(statement, Repeat) else 1
            total += rounds * sum(_points(getattr(statement, block), sizes, least) for block in statement.blocks)
    return total


def _places(rng, count, tensor, extent, strays):
    """Shuffled, sorted, without collisions, or mostly one."""
    limits = np.iinfo(TYPES[tensor.type])
    extent = min(extent, limits.max)
    places = rng.integers(extent, size=count)
    hot = np.where(rng.random(count) < 0.8, places[0], places)
    places = [places, places, np.sort(places), np.resize(rng.permutation(extent), count), hot][rng.integers(5)]
    if tensor.has_holes:
        places[rng.random(count) < rng.choice([0.1, 0.4, 0.9])] = -1
    if strays and rng.random() < 0.6:
        far = [-1, -2, extent, extent, limits.max, limits.min, min(2**32, limits.max)]
        places[rng.integers(count, size=2)] = rng.choice(far, 2)
    return places.astype(limits.dtype)


def _pattern(rng, shape, is_large):
    densities = [0.02, 0.05, 0.3] if is_large else [0, 0.2, 0.3, 0.5, 0.5, 0.7, 1]
    listed = rng.random(shape) < rng.choice(densities)
    if len(shape) != 2:
        return listed
    rows, columns = np.indices(shape)
    if rng.random() < (0.65 if is_large else 0.1):
        block = rng.choice([1, 1, 3, 3, 16, 128])
        listed = abs(rows // block - columns // block) <= rng.integers(1, 3)
        if block > 1 and rng.random() < 0.5:
            listed = (rng.random(shape) < 0.2)[rows // block, columns // block]
        return listed & (rng.random(shape) >= rng.choice([0, 0.002, 0.03]))
    for lines, extent in zip((rows, columns), shape, strict=True):
        if rng.random() < 0.35:
            listed |= lines == rng.integers(extent)
        if rng.random() < 0.35:
            listed &= lines != rng.integers(extent)
    return listed


def _values(rng, count, dtype, style):
    """Short values add up exactly, so that conditions on sums, and ties, can be judged."""
    if dtype is np.bool_:
        return rng.random(count) < 0.75
    is_real = np.dtype(dtype).kind == "f"
    values = rng.integers(rng.choice([-4, 1]), 7, count)
    if is_real:
        is_short = style == "short" or (style == "special" and rng.random() < 0.5)
        values = values / rng.choice([1, 2, 4]) if is_short else values * rng.uniform(0.05, 0.6, count)
    values = values.astype(dtype)

    def sprinkle(share, choices):
        places = rng.random(count) < share
        values[places] = rng.choice(np.array(choices, dtype), places.sum())

    sprinkle(rng.choice([0, 0.05, 0.25]), [0])
    if is_real and style == "special":
        sprinkle(rng.choice([0, 1, 2]) / max(count, 3), [np.nan, np.inf, -np.inf])
    elif is_real and style == "extreme":
        info = np.finfo(dtype)
        largest, edge = float(info.max), math.log(info.max) - 3
        peaks = [largest / 50, largest**0.5, edge, edge, 1000, 1e-3, float(info.smallest_normal) * 50]
        values = (values.astype(float) / max(float(abs(values).max()), 1) * rng.choice(peaks)).astype(dtype)
        sprinkle(rng.choice([0, 0, 0.2]), [1, -1, largest / 16, -largest / 16, info.smallest_subnormal, -edge])
    elif style in ("special", "extreme"):
        info = np.iinfo(dtype)
        sprinkle(rng.choice([0.2, 0.7]), [info.max, info.min, info.max // 3, 2 ** (info.bits // 2) + 5, 100])
    return values
