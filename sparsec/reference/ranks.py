"""`argmax`, `argmin` and `topk`, by sorting the points that compete."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from sparsec.ir.ranks import ranked_value
from sparsec.ir.scalar import ONE, TRUE, Binary, BinaryOp, Const, Expr
from sparsec.ir.tensor import Index, free_indices
from sparsec.reference.operations import interval
from sparsec.reference.patterns import Pattern, grouped, keys
from sparsec.reference.points import ORIGIN, Points, indices_of
from sparsec.reference.tables import Table
from sparsec.reference.values import EXACT, Values
from sparsec.tensor import Array

if TYPE_CHECKING:
    from sparsec.reference.expressions import Evaluator, Frame

_MOST_ROWS = 1 << 26
_LEAST, _GREATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@dataclass(frozen=True)
class Contest:
    """In each row, the `count` points of `index` with the greatest `key` win, of those where the condition holds."""

    evaluator: Evaluator
    index: Index
    key: Expr
    condition: Expr
    count: Expr = ONE

    @property
    def rows(self) -> tuple[Index, ...]:
        used = (each for part in (self.key, self.condition, self.count) for each in free_indices(part))
        return tuple(each for each in dict.fromkeys(used) if each != self.index)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(self.evaluator.number(each.extent) for each in (*self.rows, self.index))

    @property
    def _value(self) -> Expr:
        return ranked_value(self.key)

    def winners(self) -> Table:
        """Whether each point wins, by its row and then its place."""
        columns, wins, must, may = self._judged()
        pattern = Pattern([column[may] for column in columns], self._shape, int(may.sum()))
        values = Values(wins[may], EXACT if must[may].all() else (~must[may]).astype(np.float64))
        return Table(self._shape, tuple(range(len(columns))), pattern, values)

    def first(self) -> Table:
        """The place of each row's winner, or -1."""
        columns, wins, must, may = self._judged()
        (*rows, places), wins, must, shape = [each[may] for each in columns], wins[may], must[may], self._shape[:-1]
        _, starts = grouped(rows, shape, len(places))
        value = np.maximum.reduceat(np.where(wins, places, -1), starts)
        error = EXACT
        if not must.all():
            least = np.minimum.reduceat(places, starts) if self.condition == TRUE else -1
            spread = np.maximum(np.maximum.reduceat(places, starts) - value, value - least)
            error = np.where(np.logical_or.reduceat(must, starts), 0.0, spread)
        pattern = Pattern([row[starts] for row in rows], shape, len(starts))
        table = Table(shape, tuple(range(len(rows))), pattern, Values(value, error), np.asarray(-1))
        return table.densified() if table.is_cheap_dense else table

    def _judged(self) -> tuple[list[Array], Array, Array, Array]:
        """Sorted points; and whether each wins, whether it does under any rounding, and whether under some."""
        parts = [self._rivals(frame) for frame in self._frames()]
        empty = [np.empty(0, np.int64)] * (len(self._shape) + 6) + [np.empty(0, bool)] * 2
        whole = [np.concatenate(each) for each in zip(empty, *parts, strict=True)]
        order, starts = grouped(whole[: len(self._shape)], self._shape, len(whole[0]))
        *rows, places, value, low, high, count, fewest, most, holds, is_open = (each[order][starts] for each in whole)
        _, starts = grouped(rows, self._shape[:-1], len(places))
        row = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(places)))

        def beats(own: Array, theirs: Array, among: Array, rank: Array, on_a_tie: bool) -> Array:
            """Whether each point comes before the one of that rank in its row, from 0, if there is one."""
            order = np.lexsort((~theirs, ~among, row))
            has_rival = rank < np.add.reduceat(among.astype(np.int64), starts)[row]
            rival = order[starts[row] + np.where(has_rival, np.maximum(rank, 0), 0)]
            is_ahead = (own > theirs[rival]) | ((own == theirs[rival]) & (places < places[rival] + on_a_tie))
            return np.asarray((rank >= 0) & (is_ahead | ~has_rival))

        wins = holds & beats(value, value, holds, count - 1, on_a_tie=True)
        if not is_open.any() and np.array_equal(low, high) and np.array_equal(fewest, most):
            return [*rows, places], wins, wins, wins
        must = holds & ~is_open & (fewest > 0) & beats(low, high, holds | is_open, fewest, on_a_tie=False)
        return [*rows, places], wins, must, beats(high, low, holds & ~is_open, most - 1, on_a_tie=True)

    def _frames(self) -> Iterator[Frame]:
        """Of a sparse value's gaps, which tie, only the first few can win."""
        evaluator, value = self.evaluator, self._value
        if isinstance(value, Binary) and value.op is BinaryOp.SUB and isinstance(value.left, Const):
            value = value.right
        needs, shape = evaluator.needs(value), self._shape[:-1]
        if self.condition != TRUE or self.index.name not in indices_of(needs) or math.prod(shape) > _MOST_ROWS:
            needs = evaluator.truth_needs(self.condition)
            yield from (frame for frame, _ in evaluator.frames(needs, self.rows, (self.index,), ORIGIN)[1])
            return
        lengths = np.zeros(math.prod(shape), np.int64)
        for frame, _ in evaluator.frames(needs, self.rows, (self.index,), ORIGIN)[1]:
            row = keys([frame.coordinates(each.name) for each in self.rows], shape)
            np.add.at(lengths, np.broadcast_to(row, frame.shape).ravel(), 1)
            yield frame
        counts = evaluator.table(self.count, self.rows).densified().values
        lengths = np.minimum(lengths + np.clip(_ends(counts)[2], 0, self._shape[-1]).ravel(), self._shape[-1])
        row = np.repeat(np.arange(len(lengths)), lengths)
        places = np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
        columns = (*(np.unravel_index(row, shape) if shape and len(row) else [row] * len(shape)), places)
        points = Points(dict(zip((each.name for each in (*self.rows, self.index)), columns, strict=True)), len(row))
        yield from (frame for frame, _ in evaluator.frames((), self.rows, (self.index,), points)[1] if len(row))

    def _rivals(self, frame: Frame) -> list[Array]:
        """The frame's points that are not plainly beaten, with all that decides their ranks."""
        value, count, condition = (self.evaluator.values(at, frame) for at in (self._value, self.count, self.condition))
        (value_, low, high), counts = _ends(value), _ends(count)
        holds, is_open = condition.value, condition.error > 0
        keep = np.broadcast_to(holds | is_open, frame.shape)
        if self.index.name in frame.swept and 0 < (most := int(counts[2].max())) < frame.shape[-1]:
            certain = np.broadcast_to(np.where(holds & ~is_open, low, _LEAST), frame.shape)
            keep = keep & (high >= np.partition(certain, -most)[..., -most, np.newaxis])
        columns = [frame.coordinates(each.name) for each in (*self.rows, self.index)]
        parts = (*columns, value_, low, high, *(np.maximum(each, 0) for each in counts), holds, is_open)
        chosen = np.nonzero(keep)
        return [np.broadcast_to(part, frame.shape)[chosen] for part in parts]


def _ends(values: Values) -> tuple[Array, Array, Array]:
    """Integers in the order of the values, of the least that each may be, and of the greatest."""
    if values.value.dtype.kind == "f":
        value = _in_order(values.value)
        low, high = (value, value) if values.is_exact else map(_in_order, interval(values))
    else:
        value = values.value
        low, high = (np.clip(end, -(2.0**63), 2.0**63 - 1024).astype(np.int64) for end in interval(values))
    is_exact, is_lost = values.error == 0, np.isinf(values.error)
    return value, np.where(is_exact, value, low), np.where(is_exact, value, np.where(is_lost, _GREATEST, high))


def _in_order(reals: Array) -> Array:
    """The bits of a magnitude rise with it."""
    size = np.asarray(np.abs(reals)).view(np.int64)
    return np.where(np.isnan(reals), _GREATEST, np.where(reals < 0, -size, size))
