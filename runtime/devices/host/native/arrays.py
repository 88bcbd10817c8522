"""Blocks as NumPy's arrays. An array owns its block, and frees it through a memory handler of ours."""

from __future__ import annotations

from sparsec.runtime.devices.host.native import heap, system
from sparsec.runtime.devices.host.native.heap import HEADER_BYTES, Block, Spares, shared_spares
from sparsec.runtime.devices.host.native.language import Code, Record, Static, address, call, room

_OBJECT_BYTES = object.__basicsize__
_BUFFER_BYTES = 80
_WRITEABLE, _OWNS_DATA = 0x400, 0x4


class NumPy(Record):
    """What Python has looked up."""

    array_type: int
    new_array: int
    handler: int
    """A capsule of a `Handler`, after its name and version."""
    none: int


class Handler(Record):
    context: int
    on_malloc: Code
    on_calloc: Code
    on_realloc: Code
    on_free: Code


class _ArrayFields(Record):
    """After the object's header. NumPy's inline accessors fix these for all of version 2."""

    elements: int
    rank: int
    dimensions: int
    strides: int
    owner: int
    descriptor: int
    flags: int
    weak_references: int
    buffer_info: int
    memory_handler: int


class _Buffer(Record):
    start: int
    exporter: int
    size: int


numpy = Static("numpy_interface", NumPy.BYTES)


def fill_handler(handler: Handler) -> None:
    handler.on_malloc, handler.on_calloc, handler.on_realloc, handler.on_free = _malloc, _calloc, _realloc, _free


def borrowed(array: int) -> Block:
    """A block for a contiguous array that the caller keeps alive. If it gives 0, Python may have an error set."""
    view = _Buffer(room(_BUFFER_BYTES))
    if system.get_buffer(array, view, 0) & 1:
        return Block(0)
    block = heap.borrow(view.start, view.size)
    system.release_buffer(view)
    return block


def owning(block: Block, dtype: int, length: int) -> int:
    """A flat array that takes over the block, or 0 with an error set."""
    interface = NumPy(numpy())
    system.add_reference(dtype)
    array = call(interface.new_array, interface.array_type, dtype, 1, address(length), 0, block.data, _WRITEABLE, 0)
    if array:
        fields = _ArrayFields(array + _OBJECT_BYTES)
        system.add_reference(interface.handler)
        fields.flags, fields.memory_handler = fields.flags | _OWNS_DATA, interface.handler
    return array


def _malloc(context: int, nbytes: int) -> int:
    block = heap.take(nbytes, Spares(shared_spares()), 1) if nbytes >= 0 and nbytes <= heap.MOST_BYTES else Block(0)
    return block.data if block else 0


def _calloc(context: int, count: int, width: int) -> int:
    data = _malloc(context, count * width)
    return system.memset(data, 0, count * width) if data else 0


def _realloc(context: int, old: int, nbytes: int) -> int:
    data = _malloc(context, nbytes)
    if data and old:
        system.memcpy(data, old, min(nbytes, Block(old - HEADER_BYTES).nbytes))
        _free(context, old, 0)
    return data


def _free(context: int, data: int, nbytes: int) -> None:
    if data:
        heap.give_back(Block(data - HEADER_BYTES), Spares(shared_spares()))
