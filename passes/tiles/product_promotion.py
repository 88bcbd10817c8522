"""Promotion in a product of tiles: its operands' views are copied into rings, or held in registers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import gcd, lcm

from sparsec.diagnostics import did_you_mean
from sparsec.ir.loop import Barrier, Kernel
from sparsec.ir.naming import spelled
from sparsec.ir.node import find, substitute
from sparsec.ir.storage import Space
from sparsec.ir.tiles import Cooperative, Ring, Slot, StoreTile, TileCopy, TileView, Use
from sparsec.passes.base import Declined
from sparsec.passes.builder import Names
from sparsec.passes.tiles.division import WIDEST_PANEL
from sparsec.passes.tiles.kernel_pass import Outcome, product_of
from sparsec.passes.tiles.preparation import COPY_BYTES, Preparation
from sparsec.passes.tiles.resources import micro_tile, require_memory, require_registers
from sparsec.passes.tiles.slices import MOST_SLICES, sliced, with_product
from sparsec.targets.target import Copy, Target


@dataclass(frozen=True)
class ProductPromotion:
    """The options of `promote`."""

    operands: tuple[str, ...]
    alignment: int
    use_full_tiles: bool | None

    def rewrite(self, kernel: Kernel, space: Space, target: Target, names: Names) -> Outcome:
        views = self._chosen_views(kernel)
        if target.block_threads == 1 and not self.operands and len(views) > 1 and _streams(views[Use.LEFT], kernel):
            del views[Use.LEFT]
        if target.register_file and space is Space.PRIVATE:
            return _hold_in_registers(kernel, target, names)
        jointly = Copy.COOPERATIVE in target.copies
        preparation = Preparation(kernel, names, jointly)
        full = jointly if self.use_full_tiles is None else self.use_full_tiles
        product, copies = product_of(kernel), {}
        for use, view in views.items():
            ring = self._ring(view, use, product.accumulator, space, target, names)
            copies[view] = TileCopy(Slot(ring), preparation.aligned(view) if jointly else view, full)
        product = substitute(product, {view: copy.target for view, copy in copies.items()})
        # A second promotion leaves the first one's copies to its own barriers.
        barrier = (Barrier(),) if jointly else ()
        product = replace(product, bounds=()) if full else product
        kernel = with_product(kernel, (*copies.values(), *barrier, product, *barrier))
        require_memory(kernel, target, "operands")
        promoted = " and ".join(dict.fromkeys(view.tensor for view in views.values()))
        return (*preparation.steps, kernel), f"copies tiles of {promoted} to {space.value} memory"

    def _chosen_views(self, kernel: Kernel) -> dict[Use, TileView]:
        operands = product_of(kernel).operands
        if any(isinstance(operand, Cooperative) for operand in operands.values()):
            raise Declined("its operands are in registers already")
        views = {use: operand for use, operand in operands.items() if isinstance(operand, TileView)}
        chosen = {use: view for use, view in views.items() if self._is_wanted(view.tensor)}
        if chosen:
            return chosen
        if not views:
            raise Declined("its operands are promoted already")
        result = find(kernel.body, StoreTile)[0].target.tensor
        if self._is_wanted(result):
            raise Declined(f"the tile of {result} is summed in private memory already, and copied back once")
        hint = did_you_mean(self.operands[0], [view.tensor for view in views.values()])
        raise Declined(f"{', '.join(self.operands)} is no operand of its product" + (f"; {hint}" if hint else ""))

    def _is_wanted(self, tensor: str) -> bool:
        return not self.operands or spelled(tensor) in self.operands

    def _ring(self, view: TileView, use: Use, sums: Cooperative, space: Space, target: Target, names: Names) -> Ring:
        minor = view.minor
        if Copy.COOPERATIVE in target.copies:
            element, alignment = view.element, max(self.alignment, COPY_BYTES)
            panel = gcd(view.shape[minor], WIDEST_PANEL // element.bytes)
        else:
            element, alignment, panel = sums.element, self.alignment, view.shape[minor]
            lanes = target.product_vector_bytes // element.bytes
            rows, columns = micro_tile(sums.shape, element, target)
            if use is Use.RIGHT:  # In the order in which the micro-kernel reads it.
                minor, panel = 0, columns
            elif minor == 0:
                panel = gcd(panel, lcm(rows, lanes))
        return Ring(names.buffer(f"{view.tensor}.tile", element, space), view.shape, minor, panel, alignment)


def _streams(left: TileView, kernel: Kernel) -> bool:
    """Whether a micro-kernel can read its few rows where they lie, and finish with them while they are cached."""
    return left.is_contiguous and left.minor == 1 and left.element is product_of(kernel).accumulator.element


def _hold_in_registers(kernel: Kernel, target: Target, names: Names) -> Outcome:
    """A thread's private memory is its registers, which have room for a thin slice of each operand."""
    product = product_of(kernel)
    depth = COPY_BYTES // product.accumulator.element.bytes
    if product.selector or product.depth > depth * MOST_SLICES:
        raise Declined("its tiles are 2:4 or too deep, and cannot be held in slices")
    kernel = sliced(kernel, depth, names)
    require_registers(kernel, target, "memory_space")
    return (kernel,), f"holds each thread's part of both operands in registers, {depth} deep"
