"""Storing a list of entries in any encoding, on the device."""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import Expr
from sparsec.ir.steps import Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.passes.builder import Names


@dataclass(frozen=True)
class Entries:
    """`count` entries, with coordinates by dimension, of any integer type. Without `values`, all are true."""

    coordinates: tuple[Buffer, ...]
    values: Buffer | None
    count: Expr


def pack(
    entries: Entries, target: TensorDecl, *, combine: Monoid | None, is_sorted: bool, label: str, names: Names
) -> Steps:
    """Steps that allocate and fill the target's buffers, and define its stored counts."""
    raise NotImplementedError
