"""What the `tile` pass makes of a product: its operands prepared, and a kernel for each size of tile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from sparsec.ir.loop import For, Iterations, Kernel
from sparsec.ir.monoids import Monoid
from sparsec.ir.naming import spelled
from sparsec.ir.node import find
from sparsec.ir.scalar import FALSE, TRUE, Expr, product, select
from sparsec.ir.steps import Branch, Define, Step
from sparsec.ir.tiles import TileSchedule
from sparsec.ir.types import HALF_TYPES
from sparsec.passes.base import BadOption, Declined
from sparsec.passes.builder import Names
from sparsec.passes.schedule.wide_totals import LONGEST_CHAIN, can_drift
from sparsec.passes.step_builder import StepBuilder, first_that_holds
from sparsec.passes.tiles import sizes, split_k
from sparsec.passes.tiles.admission import Tileable
from sparsec.passes.tiles.division import TENSOR_CORE_ROUNDINGS
from sparsec.passes.tiles.kernel_pass import Outcome
from sparsec.passes.tiles.preparation import Preparation
from sparsec.passes.tiles.product_loops import LeftOperand, TiledProduct
from sparsec.passes.tiles.task_product import TaskProduct
from sparsec.targets.target import Copy, Target

_SHALLOW = LONGEST_CHAIN // TENSOR_CORE_ROUNDINGS * 16
"""An instruction takes at least 16 halves."""


def tile_product(
    kernel: Kernel, contraction: Tileable, given: Mapping[str, int], target: Target, names: Names
) -> Outcome:
    """`given` are the user's sizes, by index."""
    indices = [spelled(index.name) for index in (contraction.row, contraction.column, contraction.depth)]
    if others := [index for index in given if index not in indices]:
        raise Declined(f"{others[0]} is not the product's row, column or depth ({', '.join(indices)})")
    if not given and all(loop.iterations is not Iterations.PARALLEL for loop in find(kernel.body, For)):
        raise Declined("its loops are to run in order")
    chosen = sizes.choose(contraction, target, given)
    if can_drift(Monoid.SUM, contraction.summed_type):  # Sums are flushed only between steps.
        chosen = chosen._replace(depth=min(chosen.depth, LONGEST_CHAIN))
    _require_room(kernel, chosen, contraction.summed_type.bytes, target)
    preparation = Preparation(kernel, names, Copy.COOPERATIVE in target.copies)
    left = LeftOperand.prepared(contraction.left, sizes.has_selector(contraction, target), preparation)

    def spelling(tile: sizes.Sizes) -> str:
        return ",".join(f"{index}:{size}" for index, size in zip(indices, tile, strict=True))

    def variant(name: str, tile: sizes.Sizes, schedule: TileSchedule) -> tuple[Kernel, str]:
        body = TiledProduct(contraction, left, tile, names).body()
        return replace(kernel, name=name, body=body, schedule=schedule), spelling(tile)

    if target.block_threads == 1 and not given and not contraction.blocks:
        what = f"multiplies tiles of up to {spelling(chosen)}; a deep product with few tiles is cut along its depth"
        return (*preparation.steps, *TaskProduct(contraction, left, chosen, names).steps(kernel)), what

    is_small, small = sizes.smaller(contraction, chosen)
    is_small = FALSE if given or target.costs.processors == 1 else is_small
    is_shallow = target.register_file > 0 and small != chosen and contraction.operand_type in HALF_TYPES
    steps = StepBuilder(names, kernel.label)
    is_deep = _is_deep(steps, contraction) if is_shallow else FALSE
    main, described = variant(kernel.name, chosen, TileSchedule(is_shallow=is_shallow))
    what = f"multiplies tiles {described}"
    whole: Step = main
    if is_small | is_deep != FALSE:
        spare, alternative = variant(names.fresh(f"{kernel.name}.small"), small, TileSchedule(is_spare=True))
        cases = " or ".join(case for case, holds in (("small", is_small), ("very deep", is_deep)) if holds != FALSE)
        what += f", or {alternative} if the product is {cases}"
        # Passes refuse the first kernel that does not fit, and that should be the one whose sizes the user gave.
        whole = Branch(~is_deep, (main,), (spare,)) if given else Branch(is_small | is_deep, (spare,), (main,))
    is_split = FALSE if given or target.costs.processors == 1 else split_k.pays(contraction, small)
    choices = [
        (~is_split, lambda: (*steps.steps, whole)),
        (split_k.is_narrow(contraction), lambda: (replace(kernel, name=names.fresh(kernel.name), source=None),)),
        (TRUE, lambda: split_k.in_parts(kernel, contraction, left, small, names)),
    ]
    what += "; a deep product with few tiles is cut along its depth" * (is_split != FALSE)
    return (*preparation.steps, *first_that_holds(choices)), what


def _is_deep(steps: StepBuilder, contraction: Tileable) -> Expr:
    """Whether a sum on tensor cores needs flushing. For blocks, that takes a look at their rows."""
    is_deep = product(index.extent for index in contraction.reduction.indices) > _SHALLOW
    if not (blocks := contraction.blocks) or is_deep == FALSE:
        return is_deep
    tensor, most, has_deep_row = contraction.left.tensor, _SHALLOW // blocks.depth, steps.define("has_deep_row", 0)
    with steps.when(is_deep & (tensor.count(1) > most)):
        with steps.prepare():
            longest = steps.longest(tensor.positions(1), tensor.count(0), holds_starts=True)
        steps.add(Define(has_deep_row, select(longest > most, 1, 0)))
    return has_deep_row > 0


def _require_room(kernel: Kernel, chosen: sizes.Sizes, element_bytes: int, target: Target) -> None:
    needed = chosen.rows * chosen.columns * element_bytes
    tile = f"a {chosen.rows}x{chosen.columns} tile of {kernel.label}"
    if 0 < target.register_file // 2 < needed // 4:
        limit = f"at most {target.register_file // 2} of a block's {target.register_file} can hold sums"
        raise BadOption("sizes", f"{tile} needs {needed // 4} registers, but {limit}")
    if not target.register_file and needed > target.shared_bytes:
        raise BadOption("sizes", f"{tile} needs {needed} bytes, but a task has {target.shared_bytes}")
