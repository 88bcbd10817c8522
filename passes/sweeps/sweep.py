"""A loop in loop IR, before it is settled how its turns run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from sparsec.ir.loop import Body, While
from sparsec.ir.node import TreeT, rewrite
from sparsec.ir.scalar import Expr, Var
from sparsec.ir.storage import Buffer
from sparsec.ir.types import Type


@dataclass(frozen=True)
class InRow(Expr):
    """The `position` of an entry of a sparse tensor, which lies in that one of its `rows`. Only a `Sweep` has these."""

    position: Expr
    row: Expr
    rows: Expr

    @property
    def type(self) -> Type:
        return self.position.type


@dataclass(frozen=True)
class OpenEnded(While):
    """An inner loop that data ends, and that nothing else is sure to end soon."""


def without_rows(tree: TreeT) -> TreeT:
    return rewrite(tree, lambda node: node.position if isinstance(node, InRow) else node)


@dataclass(frozen=True)
class Sweep:
    """`body` runs for each `turn` from 0 up to `count`, in order. The host knows `count`, which is not negative.

    The body is as sparsification leaves it, with the meaning of one thread. Its `Update`s are not atomic.
    """

    turn: Var
    count: Expr
    setup: Body
    """`Let`s of what no turn changes, which any thread may repeat."""
    body: Body
    updated: Mapping[Buffer, Expr]
    """What it writes in place, with the lengths. The steps before it have seen to it that nothing else names them."""
    private: Mapping[Buffer, Expr]
    """Room that a turn writes before it reads, and that nothing reads later. Whoever runs the turns allocates it."""
    carried: Mapping[Var, Buffer]
    """Scalars that a turn may `Set` for later ones, or for the steps after. Each starts and ends in its buffer."""
    stop: Var | None
    """A `bool` that is false as a turn starts. One that sets it, at a `break` or a fault, is the last."""
