"""Steps that every target does in a way of its own. `lower-primitives` turns them into kernels."""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.ir.scalar import Expr
from sparsec.ir.steps import Step
from sparsec.ir.storage import Buffer


@dataclass(frozen=True)
class Scan(Step):
    """Turn the `count` lengths in an `i64` buffer into their exclusive prefix sums, in place.

    The buffer has one element more, which is not read and receives the total.
    """

    buffer: Buffer
    count: Expr
    label: str


@dataclass(frozen=True)
class Sort(Step):
    """Allocate the `i64` buffer `order`, and list in it the places up to `count` by ascending `keys`.

    The first key matters most, and places with equal keys keep their order. A key has any integer type, and runs
    from 0 up to its extent; smaller extents sort faster. The keys stay as they are.
    """

    order: Buffer
    keys: tuple[Buffer, ...]
    extents: tuple[Expr, ...]
    count: Expr
    label: str
