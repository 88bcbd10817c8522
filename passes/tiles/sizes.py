"""Chooses the rows, columns and depth of a product's tile, by chip, type and shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd
from typing import NamedTuple

from sparsec.ir.formats import Structured
from sparsec.ir.naming import spelled
from sparsec.ir.scalar import FALSE, Const, Expr, any_of, ceil_div, product
from sparsec.ir.steps import PROCESSORS
from sparsec.ir.types import HALF_TYPES, DType
from sparsec.passes.base import Declined
from sparsec.passes.tiles.admission import Tileable, is_structured
from sparsec.passes.tiles.preparation import COPY_BYTES
from sparsec.targets.target import Copy, MatrixUnit, Target

NARROWEST = 8
"""Below this, a product is closer to a few matrix-vector products, which the general schedulers do better."""
SMALL_SIDE = 64
ENOUGH_TILES = 96
"""Fewer leave much of a large GPU idle."""
_CACHED_ROW_BYTES = 768


class Sizes(NamedTuple):
    rows: int
    columns: int
    depth: int


def has_selector(contraction: Tileable, target: Target) -> bool:
    """Whether the left operand is 2:4 in a form that sparse tensor cores take."""
    left = contraction.left
    last = left.tensor.encoding.levels[-1]
    return (
        MatrixUnit.SPARSE in target.matrix_units
        and contraction.summed_type is DType.F32
        and is_structured(left)
        and last.format == Structured(2, 4)
        and left.tensor.rank == 2
        and left.subscripts[last.axis.dimension] == contraction.depth
        and contraction.operand_type in HALF_TYPES
    )


def choose(contraction: Tileable, target: Target, given: Mapping[str, int]) -> Sizes:
    """The `given` sizes, by index name, with defaults for the others."""
    indices = (contraction.row, contraction.column, contraction.depth)
    if not given:
        _require_width(contraction)
    sizes = (_in_registers if target.register_file else _in_cache)(contraction, target)
    sizes = Sizes(*(given.get(spelled(index.name), size) for index, size in zip(indices, sizes, strict=True)))
    for index, size, granule in zip(indices, sizes, _granules(contraction, target), strict=True):
        if size % granule:
            raise Declined(f"a tile's extent in {index.name} must be a multiple of {granule}, and {size} is not")
    blocks = contraction.blocks
    if blocks and (blocks.rows % sizes.rows or blocks.depth % sizes.depth):
        raise Declined(f"tiles of {sizes.rows}x{sizes.depth} do not divide blocks of {blocks.rows}x{blocks.depth}")
    return sizes


def smaller(contraction: Tileable, sizes: Sizes) -> tuple[Expr, Sizes]:
    """Smaller tiles for a GPU, and when to take them: if the product turns out narrow, or has too few of the others."""
    rows, columns = contraction.row.extent, contraction.column.extent
    small = Sizes(min(sizes.rows, SMALL_SIDE), min(sizes.columns, SMALL_SIDE), sizes.depth)
    if small == sizes or (isinstance(rows, Const) and isinstance(columns, Const) and not contraction.batch):
        return FALSE, small
    is_narrow = [
        extent * 2 <= size for extent, size in zip((rows, columns), sizes[:2], strict=True) if size > SMALL_SIDE
    ]
    return any_of([*is_narrow, tile_count(contraction, sizes) * 2 <= PROCESSORS]), small


def tile_count(contraction: Tileable, sides: Sequence[Expr | int]) -> Expr:
    rows, columns = ceil_div(contraction.row.extent, sides[0]), ceil_div(contraction.column.extent, sides[1])
    return product(index.extent for index in contraction.batch) * rows * columns


def _require_width(contraction: Tileable) -> None:
    for index in (contraction.row, contraction.column):
        if isinstance(index.extent, Const) and index.extent.value.real < NARROWEST:
            raise Declined(f"{index.name} takes only {index.extent.value} values")
    blocks = contraction.blocks
    if blocks and (blocks.rows % NARROWEST or blocks.depth % NARROWEST):
        raise Declined(f"the sides of its {blocks.rows}x{blocks.depth} blocks are not multiples of {NARROWEST}")


def _granules(contraction: Tileable, target: Target) -> Sizes:
    if Copy.COOPERATIVE not in target.copies:
        return Sizes(1, 1, 1)
    if has_selector(contraction, target):
        return Sizes(16, 16, 32)
    # Each side must hold whole copies.
    granule = max(NARROWEST, COPY_BYTES // min(contraction.left.type.bytes, contraction.right.type.bytes))
    return Sizes(granule, granule, granule)


def _in_registers(contraction: Tileable, target: Target) -> Sizes:
    """For sums that a block's threads hold jointly."""
    by_warpgroups, stored = MatrixUnit.WARPGROUP in target.matrix_units, contraction.operand_type
    on_tensor_cores = (stored in HALF_TYPES or stored is DType.I8) and contraction.summed_type.bytes == 4
    if blocks := contraction.blocks:
        # A block's rows are all that can share the dense operand's tile, so the tile is wide instead.
        rows, columns, depth = (128 if by_warpgroups else 64, 256, 64) if on_tensor_cores else (32, 256, 16)
        columns //= contraction.summed_type.bytes // 4
        return Sizes(gcd(rows, blocks.rows), _fitted(columns, contraction.column.extent), gcd(depth, blocks.depth))
    if has_selector(contraction, target):
        # The compressed operand is the cheaper to fetch, so it gets the long side.
        sizes = Sizes(256, 128, 128) if by_warpgroups else Sizes(128, 128, 64)
    elif not on_tensor_cores:
        sizes = Sizes(64, 128 if contraction.summed_type.bytes == 4 else 64, 16)
    elif stored is DType.I8:
        sizes = Sizes(128, 128, 64)
    else:
        sizes = Sizes(128, 256, 64) if by_warpgroups else Sizes(128, 128, 32)
    rows, columns = _fitted(sizes.rows, contraction.row.extent), _fitted(sizes.columns, contraction.column.extent)
    return _spread(Sizes(rows, columns, sizes.depth), contraction)


def _fitted(size: int, extent: Expr) -> int:
    """Halve a tile's side while it still covers a known extent."""
    while isinstance(extent, Const) and size > 16 and size // 2 >= extent.value.real:
        size //= 2
    return size


def _spread(sizes: Sizes, contraction: Tileable) -> Sizes:
    """Halve the tile of a product that is known to be small, so that more multiprocessors get one."""
    while max(sizes[:2]) > SMALL_SIDE:
        if not isinstance(count := tile_count(contraction, sizes), Const) or count.value.real >= ENOUGH_TILES:
            break
        rows, columns, depth = sizes
        sizes = Sizes(rows // 2, columns, depth) if rows >= columns else Sizes(rows, columns // 2, depth)
    return sizes


def _in_cache(contraction: Tileable, target: Target) -> Sizes:
    """The right operand's tile stays in a cache of 512 KiB while the others pass. Multiples of 3 suit micro-kernels."""
    columns = _CACHED_ROW_BYTES // max(contraction.summed_type.bytes, 4)
    if blocks := contraction.blocks:
        return Sizes(gcd(blocks.rows, 96), columns, gcd(blocks.depth, 128))
    return Sizes(384, columns, 256)
