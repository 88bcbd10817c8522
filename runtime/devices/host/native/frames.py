"""What a frame holds: blocks in slots, and the outcomes of `Prepare` steps.

A block is held before it enters a slot and let go after it has left. So a fork, at any point, can at worst lose it.
"""

from __future__ import annotations

from sparsec.memory import ALWAYS_FITS
from sparsec.runtime.devices.host.native import heap
from sparsec.runtime.devices.host.native.heap import Block
from sparsec.runtime.devices.host.native.language import WORD, Words, fetch_add, store
from sparsec.runtime.devices.host.native.table import UNDEFINED, Frame, Kept, Memo, Stop


def put(frame: Frame, slot: int, block: Block) -> None:
    """The slot takes over one hold of the block, which may be 0."""
    old = frame.slots[slot]
    store(frame.slots[slot], block)
    if old and fetch_add(old.holders, -1) == 1:
        frame.used_bytes -= old.mapped
        heap.give_back(old, frame.spares)


def assign(frame: Frame, slot: int, block: Block) -> None:
    if block:
        fetch_add(block.holders, 1)
        put(frame, slot, block)


def release(frame: Frame, first: int, stop: int) -> None:
    for slot in range(first, stop):
        if frame.slots[slot]:
            put(frame, slot, Block(0))


def allocate(frame: Frame, nbytes: int) -> Block:
    """If it gives 0, the frame is told why."""
    is_approved = nbytes <= max(frame.approved_bytes, ALWAYS_FITS)
    block = heap.take(nbytes, frame.spares, is_approved)
    frame.approved_bytes = 0
    if not block:
        frame.stopped_by = Stop.NO_MEMORY if is_approved else Stop.MEMORY
        return block
    if frame.traces:
        heap.trace(block)
    if block.mapped:
        # Sizes that depend on the data may never come again, so what lies idle is bounded by what was in use at once.
        frame.used_bytes += block.mapped
        frame.peak_bytes = max(frame.peak_bytes, frame.used_bytes)
        frame.spares.limit = max(frame.spares.limit, 2 * frame.peak_bytes)
    return block


def recall(frame: Frame, memo: Memo) -> int:
    """Restore the outcome, if what it was made from is the same. If not, drop it, and note what the body will read."""
    notes = Words(frame.notes + memo.first_note * WORD)
    kept, is_lasting, at = notes[0], 1, 2
    store(notes[0], Kept.NOTHING)
    for number in range(memo.read_slots[0]):
        block = frame.slots[memo.read_slots[number + 1]]
        identity = block.identity if block else 0
        if block and not block.is_lasting:
            is_lasting = 0
        if notes[at] != identity:
            notes[at], kept = identity, Kept.NOTHING
        at += 1
    for number in range(memo.read_registers[0]):
        value = frame.registers[memo.read_registers[number + 1]]
        if notes[at] != value:
            notes[at], kept = value, Kept.NOTHING
        at += 1
    if kept == Kept.NOTHING:
        notes[1] = is_lasting
        release(frame, memo.first_slot, memo.first_slot + memo.kept_slots[0])
        return 0
    store(notes[0], kept)
    for number in range(memo.kept_slots[0]):
        assign(frame, memo.kept_slots[number + 1], frame.slots[memo.first_slot + number])
    for number in range(memo.kept_registers[0]):
        if notes[at + number] != UNDEFINED:
            frame.registers[memo.kept_registers[number + 1]] = notes[at + number]
    return 1


def remember(frame: Frame, memo: Memo) -> None:
    notes = Words(frame.notes + memo.first_note * WORD)
    for number in range(memo.kept_slots[0]):
        block = frame.slots[memo.kept_slots[number + 1]]
        assign(frame, memo.first_slot + number, block)
        if block and notes[1]:
            block.is_lasting = 1
    at = 2 + memo.read_slots[0] + memo.read_registers[0]
    for number in range(memo.kept_registers[0]):
        notes[at + number] = frame.registers[memo.kept_registers[number + 1]]
    store(notes[0], Kept.LASTING if notes[1] else Kept.FOR_THE_CALL)


def close(frame: Frame) -> None:
    """Drop the names, and the memos that do not last."""
    table = frame.table
    release(frame, 0, table.name_count)
    for number in range(table.memos[0]):
        memo = Memo(table.memos[number + 1])
        if frame.notes[memo.first_note] != Kept.LASTING:
            store(frame.notes[memo.first_note], Kept.NOTHING)
            release(frame, memo.first_slot, memo.first_slot + memo.kept_slots[0])
