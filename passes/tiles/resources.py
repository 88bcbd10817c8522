"""What a tiled kernel needs of registers and of memory, and whether the target has that much."""

from __future__ import annotations

from math import gcd

from sparsec.ir.loop import Kernel, Scratch
from sparsec.ir.node import find
from sparsec.ir.scalar import rounded_up
from sparsec.ir.storage import Space
from sparsec.ir.tiles import LoadTile, Ring, Shape, Signals, Use
from sparsec.ir.types import DType
from sparsec.passes.base import BadOption
from sparsec.passes.tiles.division import Division, Engine, divide, registers_of
from sparsec.passes.tiles.kernel_pass import product_of
from sparsec.targets.target import Target

BOOKKEEPING_REGISTERS = 24
SIGNAL_BYTES = 8


def registers_needed(kernel: Kernel, division: Division) -> int:
    """By each computing thread. An operand is held once for each warp that multiplies it."""
    held = registers_of(product_of(kernel).accumulator)
    if division.engine is not Engine.WARPGROUP:
        for tensor in {load.target for load in find(kernel.body, LoadTile)}:
            copies = division.grid[0] if tensor.use is Use.RIGHT else division.grid[1]
            down, across = Engine.FMA.granule(division.target.subgroup) if division.engine is Engine.FMA else (1, 1)
            lanes = down if tensor.use is Use.RIGHT else across
            held += registers_of(tensor) * copies * lanes
    return held // (division.warps * division.target.subgroup) + BOOKKEEPING_REGISTERS


def require_registers(kernel: Kernel, target: Target, option: str) -> None:
    division = divide(kernel, target)
    if division.threads > (most := target.block_threads):
        raise BadOption(option, f"{kernel.label} needs {division.threads} threads, and a block has {most}")
    if (needed := registers_needed(kernel, division)) > division.registers:
        each = f"each of its {division.threads} threads can have {division.registers}"
        hint = "choose smaller tiles, fewer s2r-stages or another number of warps"
        raise BadOption(option, f"{kernel.label} needs {needed} registers a thread, but {each}", hint)


def rings_of(kernel: Kernel) -> list[Ring]:
    """In the order of their place in memory, which wastes none on alignment."""
    return sorted(dict.fromkeys(find(kernel.body, Ring)), key=lambda ring: -ring.stage_alignment)


def require_memory(kernel: Kernel, target: Target, option: str) -> None:
    rings, barriers = (
        rings_of(kernel),
        sum(SIGNAL_BYTES * signals.stages for signals in set(find(kernel.body, Signals))),
    )
    stage, stages = sum(ring.stage_bytes for ring in rings), max((ring.stages for ring in rings), default=1)
    needed, limit = stage * stages + barriers, target.shared_bytes
    if needed > limit:
        parts = f" ({stages} stages of {stage})" if stages > 1 else ""
        memory, owner = ("shared", target.name) if target.block_threads > 1 else ("scratch", "a task")
        message = f"{kernel.label} needs {needed} bytes of {memory} memory{parts}, but {owner} has {limit}"
        raise BadOption(option, message, "choose smaller tiles" + " or fewer stages" * (stages > 1))


def require_scratch(kernel: Kernel, target: Target, space: Space, option: str) -> None:
    """For a kernel whose copies are in `Scratch` buffers."""
    needed = 0
    for each in sorted(find(kernel.body, Scratch), key=lambda each: -each.alignment):
        if each.buffer.space is space or target.block_threads == 1:  # A lone thread has one memory for both.
            needed = rounded_up(needed, each.alignment) + each.length * each.buffer.element.bytes
    if needed > target.shared_bytes:
        message = f"{kernel.label} needs {needed} bytes of {space.value} memory, but has {target.shared_bytes}"
        raise BadOption(option, message, "choose smaller tiles" + " or fewer stages" * (option == "g2s_stages"))


def micro_tile(shape: Shape, element: DType, target: Target) -> Shape:
    """The part of an accumulator that a CPU keeps in vector registers, beside a row of one operand and one element.

    A complex sum takes two registers, one for the terms of each part.
    """
    registers, lanes = target.vector_registers, gcd(target.product_vector_bytes // element.bytes, shape[1])
    parts = element.bytes // element.real.bytes
    fitting = [
        (rows, vectors)
        for rows in range(1, 9)
        for vectors in range(1, 5)
        if shape[0] % rows == 0 == shape[1] % (vectors * lanes) and (rows * parts + 1) * vectors < registers
    ]
    rows, vectors = max(fitting, key=lambda each: (each[0] * each[1], each[0] * parts <= 8, each[0]))
    return rows, vectors * lanes
