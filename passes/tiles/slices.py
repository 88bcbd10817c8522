"""Cuts a product of tiles along its depth, into products of cooperative tensors."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import Body, Kernel, Stmt
from sparsec.ir.node import Node, Tree, find, rewrite, substitute
from sparsec.ir.tiles import Cooperative, LoadTile, MultiplyAccumulate, Operand, Ring, Use
from sparsec.passes.builder import Names
from sparsec.passes.tiles.kernel_pass import product_of
from sparsec.passes.tiles.preparation import COPY_BYTES

MOST_SLICES = 64
"""Slices are written out one by one, so their number bounds the size of the code."""


def sliced(kernel: Kernel, depth: int, names: Names) -> Kernel:
    """Each slice loads its part of every operand and multiplies."""
    product = product_of(kernel)
    count = product.depth // depth
    loads: dict[Use, tuple[Cooperative, Operand]] = {}
    for use, tile in product.operands.items():
        shape = (tile.shape[0], tile.shape[1] // count)
        loads[use] = Cooperative(names.fresh(use.value), tile.element, shape, use), tile
    held = {use: tensor for use, (tensor, _) in loads.items()}
    part = MultiplyAccumulate(product.accumulator, held[Use.LEFT], held[Use.RIGHT], held.get(Use.SELECTOR))
    statements: list[Stmt] = []
    for number in range(count):
        for tensor, tile in loads.values():
            assert not isinstance(tile, Cooperative)
            statements.append(LoadTile(tensor, tile, number * tensor.shape[1]))
        statements.append(replace(part, bounds=product.bounds if count == 1 else ()))
    return with_product(kernel, tuple(statements))


def with_product(kernel: Kernel, statements: Body) -> Kernel:
    """Put these in place of the kernel's one product."""

    def visit(node: Node) -> Tree:
        return statements if isinstance(node, MultiplyAccumulate) else node

    return replace(kernel, body=rewrite(kernel.body, visit))


def with_swizzle(kernel: Kernel, swizzled: bool) -> Kernel:
    """Swizzle, or not, the rings of the two factors. A panel one copy wide has nothing to permute."""
    loads = find(kernel.body, LoadTile)
    factors = [load.source for load in loads if load.target.use is not Use.SELECTOR]
    product = product_of(kernel)
    rings = find((*factors, product.left, product.right), Ring)
    changed = {ring: replace(ring, swizzled=swizzled and ring.panel_bytes > COPY_BYTES) for ring in rings}
    return replace(kernel, body=substitute(kernel.body, changed))
