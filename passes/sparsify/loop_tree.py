"""The loops that a plan would have, for those who only want to count their work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sparsec.ir.node import find
from sparsec.ir.presence import Equation
from sparsec.ir.scalar import ZERO, Expr
from sparsec.ir.support import AllOf, AnyOf, Support
from sparsec.ir.tensor import Index, Reduction, free_indices
from sparsec.passes.analysis.regions import visited_region
from sparsec.passes.sparsify.traversal import Bound, Traversal, is_known, traversal


@dataclass(frozen=True)
class PlannedLoop:
    """A loop over `index` inside those over `bound`, in a nest that visits `region` to evaluate `uses`."""

    index: Index
    traversal: Traversal
    bound: tuple[Index, ...]
    region: Support
    uses: tuple[Expr, ...]
    is_innermost: bool
    """In its own nest. Its body may still hold those of reductions."""
    body: tuple[PlannedLoop, ...]


def loop_tree(
    region: Support, uses: Sequence[Expr], indices: Sequence[Index], order: Sequence[Index], around: Bound = ()
) -> tuple[PlannedLoop, ...]:
    """Loops over `indices` and those of the reductions in `uses`, each computed as early as it can be."""

    def nest(
        region: Support,
        uses: tuple[Expr, ...],
        indices: Sequence[Index],
        bound: tuple[Index, ...],
        due: list[Reduction],
    ) -> tuple[PlannedLoop, ...]:
        if _needs_empty_range(region):
            return ()
        loops: list[PlannedLoop] = []
        while ready := next((each for each in due if is_known(each, bound)), None):
            parts = ready.condition, ready.body
            later = [each for each in find(parts, Reduction) if not is_known(each, bound)]
            loops += nest(visited_region(ready), parts, sorted(ready.indices, key=order.index), bound, later)
            due = [each for each in due if each != ready and each not in later]
        if indices:
            index, *rest = indices
            body = nest(region, uses, rest, (*bound, index), due)
            loops.append(PlannedLoop(index, traversal(index, region, bound), bound, region, uses, not rest, body))
        return tuple(loops)

    return nest(region, tuple(uses), indices, tuple(around), find(tuple(uses), Reduction))


def _needs_empty_range(region: Support) -> bool:
    """Whether it holds only if a size is zero, as it hardly ever is."""
    match region:
        case AllOf(parts):
            return any(map(_needs_empty_range, parts))
        case AnyOf(parts):
            return all(map(_needs_empty_range, parts))
    return isinstance(region, Equation) and region.right == ZERO and not free_indices(region.left)
