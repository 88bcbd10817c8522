"""Judges a result against what is expected of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparsec.diagnostics import Error
from sparsec.ir.types import DType
from sparsec.reference.patterns import Pattern
from sparsec.reference.storage import as_table
from sparsec.reference.tables import Table
from sparsec.reference.values import Values, distance, magnitude, masked, rounding
from sparsec.tensor import Array, Tensor

_FILE_ULPS = {DType.F16: 2, DType.BF16: 2, DType.F32: 32, DType.F64: 256}


@dataclass(frozen=True)
class Expected:
    """A result, with a bound on each element's error.

    `with_stored_zeros` works the result out again, taking as stored every zero that the language lets be either.
    """

    table: Table
    dtype: DType
    is_sparse: bool
    with_stored_zeros: Callable[[], Table] | None = None

    @cached_property
    def value(self) -> Tensor | Array:
        """In the declared type. A sparse one is sorted and unique."""
        if self.is_sparse:
            return Tensor(
                self.table.pattern.columns, self.table.values.value.astype(self.dtype.numpy), self.table.shape
            )
        return np.array(self.table.densified().values.value[0], self.dtype.numpy, order="C")


@dataclass(frozen=True)
class Verdict:
    ok: bool
    largest_error: float
    message: str


def expect(value: Tensor | Array, dtype: DType, computed: Expected | None = None) -> Expected:
    """A known value, such as a file's, for a result of that type.

    It may be off by a few roundings, and by the bounds of the reference's result `computed`. Without that nothing
    tells what was summed, so the terms are taken to be as large as a typical element.
    """
    table = as_table(value)
    with np.errstate(all="ignore"):
        bound = np.zeros(())
        if computed and computed.table.shape == table.shape:
            table, other = aligned([table, computed.table])
            bound = 2 * other.values.error  # The file's maker rounded too.
        size = magnitude(table.values.value)
        is_finite = np.isfinite(size)
        size = masked(is_finite, size)
        typical = 0 if computed else size.sum() / max(np.count_nonzero(size), 1)
        error = masked(is_finite, bound + rounding(size + typical, dtype, _FILE_ULPS.get(dtype.real, 0)))
    return Expected(table.with_values(Values(table.values.value, error)), dtype, not table.is_dense)


def compare(
    actual: Tensor | Array, expected: Expected, rtol: float | None = None, atol: float | None = None
) -> Verdict:
    """Either of `rtol` and `atol` replaces the bounds by `atol + rtol * abs(expected)`. NaN equals NaN."""
    found = as_table(actual)
    if found.shape != expected.table.shape:
        return Verdict(False, np.inf, f"the shape is {found.shape}, but {expected.table.shape} is expected")
    with np.errstate(all="ignore"):
        tables = aligned([found, expected.table])
        gaps, allowed = _gaps(tables[0], tables[1], rtol, atol)
        if (gaps > allowed).any() and expected.with_stored_zeros:
            with suppress(Error):  # With those zeros it may not fit in memory, and then neither did the program's.
                tables = aligned([*tables, expected.with_stored_zeros()])
                gaps, allowed = _gaps(tables[0], tables[1], rtol, atol)
                other_gaps, other_allowed = _gaps(tables[0], tables[2], rtol, atol)
                gaps = np.where(other_gaps <= other_allowed, np.minimum(gaps, np.minimum(other_gaps, allowed)), gaps)
        return _verdict(tables[0], tables[1], gaps, allowed)


def aligned(tables: Sequence[Table]) -> list[Table]:
    """The same tensors, with their values in one layout."""
    if any(table.is_dense for table in tables):
        return [table.densified() for table in tables]
    shape = tables[0].shape
    tables = [table.entries(np.asarray(True)) if table.others else table for table in tables]
    first = tables[0].pattern
    if all(all(map(np.array_equal, table.pattern.columns, first.columns)) for table in tables):
        return list(tables)
    columns = [np.concatenate(parts) for parts in zip(*(table.pattern.columns for table in tables), strict=True)]
    union = Pattern.distinct(columns, shape, len(columns[0]))
    return [Table(shape, table.listed, union, table.at(union.columns).spread((union.count,))) for table in tables]


def _gaps(found: Table, wanted: Table, rtol: float | None, atol: float | None) -> tuple[Array, Array]:
    value, allowed = wanted.values.value, wanted.values.error
    if rtol is not None or atol is not None:
        allowed = masked(np.isfinite(value), (atol or 0) + (rtol or 0) * magnitude(value))
    return distance(found.values.value, value), np.broadcast_to(allowed, value.shape)


def _verdict(found: Table, wanted: Table, gaps: Array, allowed: Array) -> Verdict:
    wrong, largest = gaps > allowed, float(gaps.max(initial=0))
    if not wrong.any():
        unknown = np.count_nonzero(np.isinf(allowed))
        caveat = f"; {unknown:,} elements depend too much on rounding to be judged" if unknown else ""
        return Verdict(True, largest, f"the largest error is {largest:.3g}{caveat}")
    place = np.unravel_index(np.argmax(np.where(wrong, gaps - allowed, -1)), gaps.shape)
    point = place[1:] if wanted.is_dense else [column[place[0]] for column in wanted.pattern.columns]
    where = f"[{', '.join(map(str, point))}]" if wanted.shape else "the value"
    message = (
        f"{where} is {found.values.value[place].item()}, but {wanted.values.value[place].item()} is expected, "
        f"within {allowed[place]:.3g}"
    )
    count = np.count_nonzero(wrong)
    return Verdict(False, largest, message + (f"; {count:,} elements differ, and this one most" if count > 1 else ""))
