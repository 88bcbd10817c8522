"""The `tile` pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from sparsec.ir.loop import Kernel
from sparsec.passes.base import BadOption, Declined, Stage, option
from sparsec.passes.builder import Names
from sparsec.passes.schedule.strip_mining import strip_mine
from sparsec.passes.tiles.admission import admitted
from sparsec.passes.tiles.kernel_pass import KernelPass, Outcome
from sparsec.targets.target import Target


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
        contraction = admitted(kernel.source, dict(self.sizes), or_complex=target.block_threads == 1 and not self.sizes)

        from sparsec.passes.tiles.product_tiling import tile_product

        return tile_product(kernel, contraction, dict(self.sizes), target, names)
