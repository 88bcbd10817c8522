"""What the `tensorize` pass does to one product of tiles."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.loop import Kernel
from sparsec.ir.tiles import SELECTOR_DEPTH, Cooperative, MultiplyAccumulate, TileSchedule
from sparsec.ir.types import DType
from sparsec.passes.base import Declined
from sparsec.passes.builder import Names
from sparsec.passes.tiles.division import Engine, divide
from sparsec.passes.tiles.kernel_pass import Outcome, product_of
from sparsec.passes.tiles.slices import MOST_SLICES, sliced, with_swizzle
from sparsec.targets.target import MatrixUnit, Target

SUMS = {DType.F16: DType.F32, DType.BF16: DType.F32, DType.F32: DType.F32, DType.I8: DType.I32}
"""What tensor cores multiply, and what they sum it in."""
INSTRUCTION_DEPTH_BYTES = 32


def tensorized(kernel: Kernel, schedule: TileSchedule, tf32: bool, target: Target, names: Names) -> Outcome:
    product = product_of(kernel)
    if isinstance(product.left, Cooperative):
        raise Declined("its operands are in registers already")
    in_vectors = target.subgroup == 1
    depth = product.depth if in_vectors else _instruction_depth(product, tf32, target)
    kernel = replace(sliced(kernel, depth, names), schedule=replace(schedule, tensorized=True))
    if in_vectors:
        return (kernel,), f"multiplies by vector FMAs of {target.product_vector_bytes} bytes"
    swizzled = with_swizzle(kernel, True)
    if divide(swizzled, target).engine is Engine.WARPGROUP:
        kernel = swizzled
    kind = "TF32" if product.left.element is DType.F32 else str(product.left.element)
    return (kernel,), f"multiplies {'2:4 ' * bool(product.selector)}{kind} by {divide(kernel, target).engine.value}"


def _instruction_depth(product: MultiplyAccumulate, tf32: bool, target: Target) -> int:
    element, (rows, columns) = product.left.element, product.accumulator.shape
    if MatrixUnit.SUBGROUP not in target.matrix_units:
        raise Declined(f"{target.name} has no tensor cores that sparsec can use")
    if product.right.element is not element or SUMS.get(element) is not product.accumulator.element:
        types = f"{element} by {product.right.element} into {product.accumulator.element}"
        raise Declined(f"tensor cores do not multiply {types}")
    if element is DType.F32 and not tf32:
        raise Declined("f32 keeps its precision, on FMAs, unless `tf32` is given")
    depth = SELECTOR_DEPTH if product.selector else INSTRUCTION_DEPTH_BYTES // element.bytes
    if rows % 16 or columns % 16 or product.depth % depth:
        raise Declined(f"its {rows}x{columns}x{product.depth} tiles are not multiples of 16x16x{depth}")
    if product.depth > depth * MOST_SLICES:
        raise Declined(f"its tiles are more than {depth * MOST_SLICES} deep")
    return depth
