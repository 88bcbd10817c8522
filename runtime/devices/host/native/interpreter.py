"""Run a table of instructions, without the GIL. It can stop at any of them, and go on later."""

from __future__ import annotations

from sparsec.runtime.devices.host.native import frames, heap, system
from sparsec.runtime.devices.host.native.clock import COARSE, now
from sparsec.runtime.devices.host.native.heap import Block, Spares
from sparsec.runtime.devices.host.native.language import (
    WORD,
    Words,
    address,
    load,
    saturated_difference,
    saturated_product,
    saturated_sum,
)
from sparsec.runtime.devices.host.native.table import GREATEST, LEAST, UNDEFINED, Frame, Instruction, Memo, Op, Stop
from sparsec.runtime.devices.host.native.threads import launch
from sparsec.runtime.devices.host.native.transfers import transfer

_TURN_NANOSECONDS = 50_000_000


def interpret(frame: Frame) -> None:
    at, registers, slots = frame.at, frame.registers, frame.slots
    frame.deadline, frame.stopped_by = now(COARSE) + _TURN_NANOSECONDS, Stop.INSTRUCTION
    while True:
        op, onward, is_done = at.op, Instruction.BYTES, 1
        if op < Op.JUMP:
            value = _computed(op, registers[at.b], registers[at.c])
            if value < LEAST:
                break
            registers[at.a], at = value, Instruction(at + onward)
            continue
        match op:
            case Op.JUMP:
                onward = at.a
            case Op.JUMP_IF:
                onward = at.a if registers[at.b] else onward
            case Op.JUMP_UNLESS:
                onward = onward if registers[at.b] else at.a
            case Op.JUMP_IF_UNDEFINED:
                onward = at.a if registers[at.b] == UNDEFINED else onward
            case Op.JUMP_IF_UNNAMED:
                onward = onward if slots[at.b] else at.a
            case Op.NEXT_ROUND:
                registers[at.b] -= 1
                onward = at.a
            case Op.RECALL:
                onward = at.a if frames.recall(frame, Memo(at.b)) else onward
            case Op.REMEMBER:
                frames.remember(frame, Memo(at.a))
            case Op.ALLOCATE:
                is_done = _allocate(frame, at)
            case Op.CLEAR:
                transfer(frame.pool, slots[at.a].data, 0, slots[at.a].nbytes)
            case Op.ALIAS:
                is_done = slots[at.b]
                frames.assign(frame, at.a, slots[at.b])
            case Op.RELEASE:
                frames.put(frame, at.a, Block(0))
            case Op.UNDEFINE:
                registers[at.a] = UNDEFINED
            case Op.READ:
                is_done = _read(frame, at)
            case Op.LAUNCH:
                is_done = _launch(frame, at)
            case Op.STOP:
                break
            case Op.CLOSE:
                frames.close(frame)
            case Op.DELIVER:
                is_done = _deliver(frame, at)
            case Op.END:
                frame.stopped_by = Stop.END
                break
        if not is_done:
            break
        at = Instruction(at + onward)
        if (op == Op.LAUNCH or op == Op.NEXT_ROUND) and now(COARSE) > frame.deadline:
            frame.stopped_by = Stop.TIME
            break
    frame.at = at


def _computed(op: int, left: int, right: int) -> int:
    """Less than `LEAST` if it takes Python's integers to tell."""
    if min(left, right) < LEAST:
        return UNDEFINED
    value = UNDEFINED
    match op:
        case Op.MOVE:
            return left
        case Op.ADD:
            value = saturated_sum(left, right)
        case Op.SUB:
            value = saturated_difference(left, right)
        case Op.MUL:
            value = saturated_product(left, right)
        case Op.SHL:
            value = saturated_product(left, 1 << right) if right >= 0 and right < 63 else UNDEFINED
        case Op.SHR:
            return left >> right if right >= 0 and right < 64 else UNDEFINED
        case Op.FLOORDIV:
            return _floor_quotient(left, right) if right > 0 else UNDEFINED
        case Op.MOD:
            return left - _floor_quotient(left, right) * right if right > 0 else UNDEFINED
        case Op.MIN:
            return min(left, right)
        case Op.MAX:
            return max(left, right)
        case Op.AND:
            return left & right
        case Op.OR:
            return left | right
        case Op.XOR:
            return left ^ right
        case Op.EQ:
            return left == right
        case Op.NE:
            return left != right
        case Op.LT:
            return left < right
        case Op.LE:
            return left <= right
        case Op.GT:
            return left > right
        case Op.GE:
            return left >= right
    return UNDEFINED if value == GREATEST else value


def _floor_quotient(left: int, right: int) -> int:
    sign = left >> 63
    return ((left ^ sign) // right) ^ sign


def _allocate(frame: Frame, at: Instruction) -> int:
    nbytes = saturated_product(frame.registers[at.b], at.c)
    if nbytes < 0 or nbytes > heap.MOST_BYTES:
        return 0
    frames.put(frame, at.a, Block(0))
    if at.d and frame.slots[at.d] and frame.slots[at.d].nbytes == nbytes:
        frames.assign(frame, at.a, frame.slots[at.d])
    else:
        frames.put(frame, at.a, frames.allocate(frame, nbytes))
    return frame.slots[at.a]


def _read(frame: Frame, at: Instruction) -> int:
    block, width, value = frame.slots[at.b], max(at.d, -at.d), 0
    offset = saturated_product(frame.registers[at.c], width)
    if not block or offset < 0 or offset > block.nbytes - width:
        return 0
    system.memcpy(address(value), block.data + offset, width)
    if at.d < 0:
        value = value << 8 * (WORD - width) >> 8 * (WORD - width)
    if value < (LEAST if at.d < 0 else 0):
        return 0
    frame.registers[at.a] = value
    return 1


def _launch(frame: Frame, at: Instruction) -> int:
    blocks, sources = frame.registers[at.b], Words(at.c)
    if blocks <= 0:
        return 1
    for number in range(sources[0]):
        source = sources[number + 1]
        if source >= 0:
            value = frame.registers[source]
        else:
            value = frame.slots[-1 - source].data if frame.slots[-1 - source] else UNDEFINED
        if value < LEAST:
            return 0
        frame.launched[number] = value
    if blocks == GREATEST:
        return 0
    launch(frame.pool, at.a, blocks, frame.launched)
    return 1


def _deliver(frame: Frame, at: Instruction) -> int:
    """A result is copied only if it must be: into the caller's memory, or because another holds it too."""
    block, offered = frame.slots[at.a], frame.slots[at.a + frame.table.result_count]
    nbytes = saturated_product(frame.registers[at.b], at.c)
    if nbytes < 0 or nbytes > block.nbytes or (offered and offered.nbytes != nbytes):
        return 0
    if offered:
        if offered != block:
            transfer(frame.pool, offered.data, block.data, nbytes)
        frames.put(frame, at.a, Block(0))
        return 1
    if block.is_lasting and at.d and frame.leaves_patterns:
        return 1
    if not block.is_lasting and not block.is_borrowed and load(block.holders) == 1:
        # The whole of a block that is mostly unused serves the next call, which saves more than the copy costs.
        if 2 * nbytes < block.nbytes and block.mapped > Spares(heap.shared_spares()).limit:
            heap.shrink(block, nbytes)
        if 2 * nbytes >= block.nbytes:
            return 1
    copy = frames.allocate(frame, nbytes)
    if copy:
        transfer(frame.pool, copy.data, block.data, nbytes)
        frames.put(frame, at.a, copy)
    return copy
