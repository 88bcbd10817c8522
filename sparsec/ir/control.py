"""Ordered loops, branches and assignments to part of a tensor, as the front end writes them."""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.ir.node import Form, Place, Tree, walk
from sparsec.ir.scalar import Expr
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Assign, Index

ZERO_STEP = "the step of a range must not be 0"

CONTROL_LABEL = "repeat.control"
"""The label of the statements that `lower-control` writes for counters and conditions."""


@dataclass(frozen=True)
class ForLoop(Step, place=Place.STATEMENT, last_form=Form.TENSOR):
    """`body` for each value of Python's `range`, whose `i64` arguments have no free index and are evaluated once.

    `counter` is an `i64` scalar that only the body reads, and that nothing assigns. The step is not 0.
    """

    counter: TensorDecl
    start: Expr
    stop: Expr
    step: Expr
    body: Steps


@dataclass(frozen=True)
class IfElse(Step, place=Place.STATEMENT, last_form=Form.TENSOR):
    """The `bool` condition has no free index."""

    condition: Expr
    if_true: Steps
    if_false: Steps = ()


@dataclass(frozen=True)
class Break(Step, place=Place.STATEMENT, last_form=Form.TENSOR):
    """Leave the innermost `ForLoop` or `Repeat`, without a warning."""


@dataclass(frozen=True)
class AssignSlab(Step, place=Place.STATEMENT, last_form=Form.TENSOR):
    """An `Assign` to the elements that `subscripts` reach. All others keep their values, so the target has one already.

    A subscript is an `Index` of its own, or an `i64` without free indices that fixes its dimension. `value` reads the
    target as it was. If it `keeps_pattern`, a sparse target has the same entries afterwards: those at which the value
    is absent hold a zero.
    """

    target: TensorDecl
    subscripts: tuple[Expr, ...]
    value: Expr
    label: str
    drops_zeros: bool = False
    keeps_pattern: bool = False
    is_copy: bool = False
    """Whether `lower-control` has moved the work to a statement of its own, so that this only writes in place."""

    @property
    def indices(self) -> tuple[Index, ...]:
        return tuple(at for at in self.subscripts if isinstance(at, Index))

    @property
    def whole_indices(self) -> tuple[Index, ...]:
        """Indices over all of the target: its own, and a new one for each fixed dimension."""
        pairs = enumerate(zip(self.subscripts, self.target.shape, strict=True))
        return tuple(at if isinstance(at, Index) else Index(f"slab.{n}", extent) for n, (at, extent) in pairs)

    @property
    def fixed(self) -> dict[int, Expr]:
        """The other subscripts, by dimension."""
        return {dimension: at for dimension, at in enumerate(self.subscripts) if not isinstance(at, Index)}


def assignments_in(tree: Tree) -> list[Assign | AssignSlab]:
    return [node for node in walk(tree) if isinstance(node, Assign | AssignSlab)]


def may_break(step: Step) -> bool:
    """Out of the loop that the step stands in."""
    return any(map(may_break, step.if_true + step.if_false)) if isinstance(step, IfElse) else isinstance(step, Break)


def targets_in(tree: Tree) -> list[TensorDecl]:
    return [each.target for each in assignments_in(tree)]
