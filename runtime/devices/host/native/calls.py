"""What Python calls, with the GIL: making frames, and a whole call from arrays to arrays.

A function that returns an object returns None if it has stopped short, and 0 if it has set an error.
"""

from __future__ import annotations

from sparsec.runtime.devices.host.native import arrays, frames, heap, system
from sparsec.runtime.devices.host.native.arrays import NumPy
from sparsec.runtime.devices.host.native.heap import Block, Spares
from sparsec.runtime.devices.host.native.interpreter import interpret
from sparsec.runtime.devices.host.native.language import WORD, Record, Words
from sparsec.runtime.devices.host.native.table import Frame, Instruction, Slots, Stop, Table
from sparsec.runtime.devices.host.native.threads import Pool

LEAVES_PATTERNS, TRACES = 1, 2


class Layout(Record):
    """The operands' slots follow, and then pairs of a register and its value."""

    entry: Instruction
    array_count: int
    scalar_count: int


def new_frame(table: Table, pool: Pool, like: Frame) -> int:
    """A capsule that owns a frame, with all that is bound or prepared in `like`, if that is not 0."""
    words = table.register_count + table.slot_count + table.note_count + table.most_arguments
    frame = Frame(system.calloc(Frame.BYTES + Spares.BYTES + words * WORD, 1))
    if not frame:
        return system.no_memory()
    frame.table, frame.pool, frame.slots_owned = table, pool, table.slot_count
    frame.spares = Spares(frame + Frame.BYTES)
    frame.registers = Words(frame.spares + Spares.BYTES)
    frame.slots = Slots(frame.registers + table.register_count * WORD)
    frame.notes = Words(frame.slots + table.slot_count * WORD)
    frame.launched = Words(frame.notes + table.note_count * WORD)
    if like:
        system.memcpy(frame.notes, like.notes, table.note_count * WORD)
        for slot in range(_first_bound(table), table.slot_count):
            frames.assign(frame, slot, like.slots[slot])
    return system.new_capsule(frame, 0, _delete_frame)


def bind_operand(frame: Frame, slot: int, data: int, nbytes: int) -> int:
    block = heap.borrow(data, nbytes)
    if not block:
        return system.no_memory()
    block.is_lasting = 1
    frames.put(frame, _first_bound(frame.table) + slot, block)
    return _none()


def begin(frame: Frame, layout: Layout, operands: int, outs: int, flags: int) -> int:
    """`operands` and `outs` are tuples. It gives a list of the results' arrays."""
    table, words = frame.table, Words(layout + Layout.BYTES)
    if frame.stopped_by != Stop.END:
        frames.close(frame)
    frame.stopped_by = Stop.INSTRUCTION
    frames.release(frame, table.name_count, _first_bound(table))
    frame.at, frame.leaves_patterns, frame.traces = layout.entry, flags & LEAVES_PATTERNS, flags & TRACES
    frame.spares.limit, frame.used_bytes, frame.peak_bytes = 2 * frame.peak_bytes, 0, 0
    heap.trim(frame.spares, frame.spares.limit)
    system.memcpy(frame.registers, frame.first_registers, table.register_count * WORD)
    for number in range(layout.scalar_count):
        frame.registers[words[layout.array_count + 2 * number]] = words[layout.array_count + 2 * number + 1]
    for slot in range(table.operand_count):
        frames.assign(frame, slot, frame.slots[_first_bound(table) + slot])
    for number in range(layout.array_count):
        if not _place(frame, words[number], system.tuple_item(operands, number)):
            return 0
    for number in range(min(system.tuple_size(outs), table.result_count)):
        out = system.tuple_item(outs, number)
        if out != NumPy(arrays.numpy()).none and not _place(frame, table.name_count + table.result_count + number, out):
            return 0
    return resume(frame)


def resume(frame: Frame) -> int:
    if frame.stopped_by == Stop.END:  # Another call has used the frame meanwhile.
        return _none()
    thread = system.release_gil()
    interpret(frame)
    system.take_gil(thread)
    return _results(frame) if frame.stopped_by == Stop.END else _none()


def new_array(dtype: int, length: int, nbytes: int, traces: int) -> int:
    """A flat array, in a spare block if one fits."""
    block = heap.take(nbytes, Spares(heap.shared_spares()), 1)
    if not block:
        return system.no_memory()
    if traces:
        heap.trace(block)
    array = arrays.owning(block, dtype, length)
    if not array:
        heap.give_back(block, Spares(heap.shared_spares()))
    return array


def free_frame(frame: Frame) -> None:
    """Let go of all that does not last, and of the memory that is kept only for speed."""
    heap.reclaim(frame.spares)
    frames.close(frame)
    frames.release(frame, frame.table.name_count, _first_bound(frame.table))
    heap.trim(frame.spares, 0)
    frame.stopped_by = Stop.END


def _first_bound(table: Table) -> int:
    return table.name_count + 2 * table.result_count


def _place(frame: Frame, slot: int, array: int) -> int:
    block = arrays.borrowed(array) if array else Block(0)
    if not block and not system.error_occurred():
        system.no_memory()
    frames.put(frame, slot, block)
    return block


def _results(frame: Frame) -> int:
    """A pattern that is left stays in its slot until the next call."""
    table = frame.table
    results = system.new_list(table.result_count)
    for number in range(table.result_count if results else 0):
        block = frame.slots[table.name_count + number]
        if not block or block.is_lasting:
            array = _none()
        else:
            array = arrays.owning(block, table.result_types[number], frame.registers[number])
            if not array:
                system.drop_reference(results)
                return 0
            frame.slots[table.name_count + number] = Block(0)
        system.set_list_item(results, number, array)
    return results


def _none() -> int:
    none = NumPy(arrays.numpy()).none
    system.add_reference(none)
    return none


def _delete_frame(capsule: int) -> None:
    frame = Frame(system.capsule_pointer(capsule, 0))
    frames.release(frame, 0, frame.slots_owned)
    heap.trim(frame.spares, 0)
    system.free(frame)
