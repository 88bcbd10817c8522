"""The `tile` pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from sparsec.ir.loop import For, Iterations, Kernel
from sparsec.ir.naming import spelled
from sparsec.ir.node import find
from sparsec.ir.program import Target
from sparsec.ir.scalar import FALSE
from sparsec.ir.steps import Branch
from sparsec.ir.tiles import TileSchedule
from sparsec.passes.base import BadOption, Declined, Stage, option
from sparsec.passes.builder import Names
from sparsec.passes.tiles import sizes
from sparsec.passes.tiles.contraction import recognize
from sparsec.passes.tiles.division import REGISTER_FILE
from sparsec.passes.tiles.kernel_pass import KernelPass, Outcome
from sparsec.passes.tiles.preparation import Preparation
from sparsec.passes.tiles.products import LeftOperand, TiledProduct
from sparsec.passes.tiles.resources import HOST_SCRATCH_BYTES
from sparsec.passes.tiles.strip_mining import strip_mine


@dataclass(frozen=True)
class Tile(KernelPass):
    """Cut loops into tiles.

    for i: for j:                       for tile:
      for k:                              sum = 0
        sum += A[i, k] * B[k, j]   ->     for step:
      C[i, j] = relu(sum)                   sum += A[tile's rows, step] * B[step, tile's columns]
                                          C[tile] = relu(sum)

    A dense, block-sparse or n-of-m matrix product becomes a product of tiles, with sizes that suit the chip unless
    they are given. In any other statement, the loops over the given indices are strip-mined and interchanged.
    """

    name: ClassVar[str] = "tile"
    stage: ClassVar[Stage] = Stage.SCHEDULE

    sizes: tuple[tuple[str, int], ...] = option((), "each index's extent in a tile; by default, chosen for products")

    def __post_init__(self) -> None:
        for index, size in self.sizes:
            if not 1 <= size < 1 << 31:
                raise BadOption("sizes", f"a tile's extent must be from 1 to {(1 << 31) - 1}, but {index} has {size}")
        if len(dict(self.sizes)) < len(self.sizes):
            raise BadOption("sizes", "an index is given twice")

    def rewrite(self, kernel: Kernel, target: Target, names: Names) -> Outcome:
        if kernel.schedule or kernel.grid:
            raise Declined("it is scheduled already")
        try:
            return self._tile_product(kernel, target, names)
        except Declined as reason:
            if not self.sizes:
                raise
            body, what = strip_mine(kernel.body, dict(self.sizes), names)
            return (replace(kernel, body=body),), f"{what}; not as a product of tiles, since {reason}"

    def _tile_product(self, kernel: Kernel, target: Target, names: Names) -> Outcome:
        if kernel.source is None:
            raise Declined("it is no matrix product that one kernel computes")
        contraction = recognize(kernel.source, dict(self.sizes))
        indices = [spelled(index.name) for index in (contraction.row, contraction.column, contraction.depth)]
        if others := [index for index, _ in self.sizes if index not in indices]:
            raise Declined(f"{others[0]} is not the product's row, column or depth ({', '.join(indices)})")
        if not self.sizes and all(loop.iterations is not Iterations.PARALLEL for loop in find(kernel.body, For)):
            raise Declined("its loops are to run in order")
        chosen = sizes.choose(contraction, target, dict(self.sizes))
        _require_room(kernel, chosen, contraction.summed_type.bytes, target)
        preparation = Preparation(kernel, names, target.is_gpu)
        left = LeftOperand.prepared(contraction.left, sizes.has_selector(contraction, target), preparation)

        def variant(name: str, tile: sizes.Sizes, schedule: TileSchedule) -> tuple[Kernel, str]:
            body = TiledProduct(contraction, left, tile, names).body()
            described = ",".join(f"{index}:{size}" for index, size in zip(indices, tile, strict=True))
            return replace(kernel, name=name, body=body, schedule=schedule), described

        main, described = variant(kernel.name, chosen, TileSchedule())
        is_small, small = sizes.smaller(contraction, chosen)
        if self.sizes or not target.is_gpu or is_small == FALSE:
            return (*preparation.steps, main), f"multiplies tiles {described}"
        spare, alternative = variant(names.fresh(f"{kernel.name}.small"), small, TileSchedule(is_spare=True))
        what = f"multiplies tiles {described}, or {alternative} if the product is small"
        return (*preparation.steps, Branch(is_small, (spare,), (main,))), what


def _require_room(kernel: Kernel, chosen: sizes.Sizes, element_bytes: int, target: Target) -> None:
    needed = chosen.rows * chosen.columns * element_bytes
    tile = f"a {chosen.rows}x{chosen.columns} tile of {kernel.label}"
    if target.is_gpu and needed // 4 > REGISTER_FILE // 2:
        limit = f"at most {REGISTER_FILE // 2} of a block's {REGISTER_FILE} can hold sums"
        raise BadOption("sizes", f"{tile} needs {needed // 4} registers, but {limit}")
    if needed > HOST_SCRATCH_BYTES:
        raise BadOption("sizes", f"{tile} needs {needed} bytes, but a task has {HOST_SCRATCH_BYTES}")
