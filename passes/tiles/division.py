"""How a GPU's warps divide a tiled kernel among them, and whether it fits the chip."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from math import gcd

from sparsec.ir.chips import MAX_BLOCK_THREADS, WARP, chip_named
from sparsec.ir.loop import Kernel, Scratch
from sparsec.ir.node import find
from sparsec.ir.program import Target
from sparsec.ir.storage import Space
from sparsec.ir.tiles import Cooperative, LoadTile, Ring, Roles, Shape, Signals, Slot, Tile, Use
from sparsec.ir.types import HALF_TYPES, DType
from sparsec.passes.base import BadOption
from sparsec.passes.tiles.kernel_pass import product_of, schedule_of

WARPGROUP = 4
"""The warps that run one `wgmma` together."""
WIDEST_PANEL = 128
"""In bytes: one row of shared memory's banks."""
REGISTER_FILE = 65536
THREAD_REGISTERS = 255
BOOKKEEPING_REGISTERS = 24
PRODUCER_REGISTERS = 40
HOST_SCRATCH_BYTES = 2 << 20
"""What a task may put on its thread's stack."""


class Engine(Enum):
    FMA = "FMAs"
    WARP = "mma.sync"
    WARPGROUP = "wgmma"

    @property
    def granule(self) -> Shape:
        """The smallest part of the accumulator that a warp can hold."""
        return {Engine.FMA: (4, 8), Engine.WARP: (16, 16), Engine.WARPGROUP: (16, 64)}[self]


@dataclass(frozen=True)
class Division:
    """The computing warps form a `grid` over the accumulator."""

    engine: Engine
    grid: Shape
    producer_warps: int = 0

    @property
    def warps(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def threads(self) -> int:
        return (self.warps + self.producer_warps) * WARP

    @property
    def launch_registers(self) -> int:
        # Each quarter of a multiprocessor has its own registers, so warps count in fours.
        return min(THREAD_REGISTERS, REGISTER_FILE // (-(-self.threads // 128) * 128) // 8 * 8)

    @property
    def moves_registers(self) -> bool:
        """Whether the producer hands registers to the consumers, which only whole warpgroups can do."""
        whole = self.producer_warps > 0 and self.producer_warps % WARPGROUP == 0
        return (
            self.engine is Engine.WARPGROUP and whole and PRODUCER_REGISTERS < self.launch_registers < THREAD_REGISTERS
        )

    @property
    def registers(self) -> int:
        """What each computing thread can have."""
        if not self.moves_registers:
            return self.launch_registers
        spare = (self.launch_registers - PRODUCER_REGISTERS) * self.producer_warps // self.warps
        return min(232, self.launch_registers + spare // 8 * 8)


def divide(kernel: Kernel, target: Target) -> Division:
    schedule, accumulator = schedule_of(kernel), product_of(kernel).accumulator
    producers = sum(roles.producer_warps for roles in find(kernel.body, Roles))
    engines = [Engine.WARP] if schedule.tensorized else [Engine.FMA]
    if schedule.tensorized and suits_warpgroups(kernel, target):
        engines.insert(0, Engine.WARPGROUP)
    for engine in engines:
        for warps in [schedule.warps] if schedule.warps else _default_warps(engine, accumulator):
            if grid := _best_grid(engine, accumulator.shape, warps):
                return Division(engine, grid, producers)
    rows, columns = accumulator.shape
    hint = "their number is a power of two, and each needs at least {}x{} of the tile".format(*engines[-1].granule)
    raise BadOption("consumer_warps", f"{schedule.warps} warps cannot share a tile of {rows}x{columns}", hint)


def suits_warpgroups(kernel: Kernel, target: Target) -> bool:
    """Whether `wgmma` can read both operands where they are."""
    sources = [load.source for load in find(kernel.body, LoadTile) if load.target.use is not Use.SELECTOR]
    return target.capability == 90 and all(map(_is_describable, sources))


def _is_describable(tile: Tile) -> bool:
    if not isinstance(tile, Slot):
        return False
    # Only 16-bit operands can be transposed. TF32 is left out because `wgmma` would truncate it instead of rounding.
    is_readable = tile.element in HALF_TYPES or (tile.element is DType.I8 and tile.minor == 1)
    return is_readable and tile.ring.swizzled and tile.ring.panel_bytes == WIDEST_PANEL


def _default_warps(engine: Engine, accumulator: Cooperative) -> list[int]:
    """From the best number downwards: enough to hold the accumulator, and to keep all four schedulers busy."""
    rows = accumulator.shape[0]
    each = 64 if engine is Engine.FMA else 128
    busy = 8 if engine is Engine.WARPGROUP and rows >= 128 else 4
    wanted = max(busy, -(-registers_of(accumulator) // (each * WARP)))
    return [1 << power for power in range((wanted - 1).bit_length(), -1, -1)]


def _best_grid(engine: Engine, shape: Shape, warps: int) -> Shape | None:
    """The grid whose warps read the least of the operands."""
    if warps & (warps - 1):
        return None
    (rows, columns), (least_rows, least_columns) = shape, engine.granule
    grids = [(1 << power, warps >> power) for power in range(warps.bit_length())]
    grids = [grid for grid in grids if rows % (grid[0] * least_rows) == 0 == columns % (grid[1] * least_columns)]
    if engine is Engine.WARPGROUP:
        return max((grid for grid in grids if grid[0] % WARPGROUP == 0 and columns <= 256 * grid[1]), default=None)
    return min(
        grids, key=lambda grid: rows // (grid[0] * least_rows) + columns // (grid[1] * least_columns), default=None
    )


def registers_of(tensor: Cooperative) -> int:
    return tensor.shape[0] * tensor.shape[1] * tensor.element.bytes // 4


def registers_needed(kernel: Kernel, division: Division) -> int:
    """By each computing thread. An operand is held once for each warp that multiplies it."""
    held = registers_of(product_of(kernel).accumulator)
    if division.engine is not Engine.WARPGROUP:
        for tensor in {load.target for load in find(kernel.body, LoadTile)}:
            copies = division.grid[0] if tensor.use is Use.RIGHT else division.grid[1]
            lanes = (4 if tensor.use is Use.RIGHT else 8) if division.engine is Engine.FMA else 1
            held += registers_of(tensor) * copies * lanes
    return held // (division.warps * WARP) + BOOKKEEPING_REGISTERS


def require_registers(kernel: Kernel, target: Target, option: str) -> None:
    division = divide(kernel, target)
    if division.threads > MAX_BLOCK_THREADS:
        raise BadOption(option, f"{kernel.label} needs {division.threads} threads, and a block has {MAX_BLOCK_THREADS}")
    if (needed := registers_needed(kernel, division)) > division.registers:
        each = f"each of its {division.threads} threads can have {division.registers}"
        hint = "choose smaller tiles, fewer s2r-stages or another number of warps"
        raise BadOption(option, f"{kernel.label} needs {needed} registers a thread, but {each}", hint)


def rings_of(kernel: Kernel) -> list[Ring]:
    """In the order of their place in memory, which wastes none on alignment."""
    return sorted(dict.fromkeys(find(kernel.body, Ring)), key=lambda ring: -ring.stage_alignment)


def memory_limit(target: Target) -> int:
    return chip_named(target.chip).shared_bytes if target.chip else HOST_SCRATCH_BYTES


def require_memory(kernel: Kernel, target: Target, option: str) -> None:
    rings, barriers = rings_of(kernel), sum(8 * signals.stages for signals in set(find(kernel.body, Signals)))
    stage, stages = sum(ring.stage_bytes for ring in rings), max((ring.stages for ring in rings), default=1)
    needed, limit = stage * stages + barriers, memory_limit(target)
    if needed > limit:
        parts = f" ({stages} stages of {stage})" if stages > 1 else ""
        memory = "shared memory" if target.is_gpu else "scratch memory"
        message = f"{kernel.label} needs {needed} bytes of {memory}{parts}, but {target.chip or 'a task'} has {limit}"
        raise BadOption(option, message, "choose smaller tiles" + " or fewer stages" * (stages > 1))


def require_scratch(kernel: Kernel, target: Target, space: Space, option: str) -> None:
    """For a kernel whose copies are in `Scratch` buffers."""
    needed = 0
    for each in sorted(find(kernel.body, Scratch), key=lambda each: -each.alignment):
        if each.buffer.space is space or not target.is_gpu:
            needed += -needed % each.alignment + each.length * each.buffer.element.bytes
    if needed > memory_limit(target):
        message = f"{kernel.label} needs {needed} bytes of {space.value} memory, but has {memory_limit(target)}"
        raise BadOption(option, message, "choose smaller tiles" + " or fewer stages" * (option == "g2s_stages"))


def micro_tile(shape: Shape, lanes: int, target: Target) -> Shape:
    """The part of an accumulator that a CPU keeps in vector registers, beside a row of one operand and one element."""
    registers, lanes = 32 if target.vector_bytes == 64 else 16, gcd(lanes, shape[1])
    fitting = [
        (rows, vectors)
        for rows in range(1, 9)
        for vectors in range(1, 5)
        if shape[0] % rows == 0 == shape[1] % (vectors * lanes) and (rows + 1) * vectors < registers
    ]
    rows, vectors = max(fitting, key=lambda each: (each[0] * each[1], each[0]))
    return rows, vectors * lanes
