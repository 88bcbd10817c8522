"""The native runtime, compiled and loaded once in a process, as Python sees it."""

from __future__ import annotations

import ctypes
import os
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_char_p, c_int64, c_void_p, py_object
from tracemalloc import is_tracing
from typing import Any

import numpy as np

from sparsec.disk_cache import cached_code
from sparsec.forking import made_once
from sparsec.memory import machine_memory
from sparsec.runtime.devices.host.jit import Library, compile_portably
from sparsec.runtime.devices.host.native import arrays, calls, heap, threads, transfers
from sparsec.runtime.devices.host.native.language import WORD, Words
from sparsec.runtime.devices.host.native.threads import LINE_BYTES, Pool
from sparsec.tensor import Array

_MOST_SPARE_BYTES = 256 << 20
_SPARE_SHARE = 32
"""Freed memory is kept up to those bytes, or the machine's divided by this."""

_NEW_FROM_DESCRIPTOR = 94
"""Its place in NumPy's table of functions."""
_HANDLER_NAME, _HANDLER_HEAD = b"mem_handler", b"sparsec".ljust(127, b"\0") + b"\1"

_SIGNATURES: dict[Any, Any] = {
    threads.launch: CFUNCTYPE(None, c_int64, c_int64, c_int64, c_char_p),
    transfers.transfer: CFUNCTYPE(None, c_int64, c_int64, c_int64, c_int64),
    heap.trim: CFUNCTYPE(None, c_int64, c_int64),
    heap.reclaim: PYFUNCTYPE(None, c_int64),
    arrays.fill_handler: CFUNCTYPE(None, c_int64),
    calls.new_frame: PYFUNCTYPE(py_object, c_int64, c_int64, c_int64),
    calls.bind_operand: PYFUNCTYPE(py_object, c_int64, c_int64, c_int64, c_int64),
    calls.begin: PYFUNCTYPE(py_object, c_void_p, c_char_p, py_object, py_object, c_void_p),
    calls.resume: PYFUNCTYPE(py_object, c_int64),
    calls.new_array: PYFUNCTYPE(py_object, py_object, c_int64, c_int64, c_int64),
    calls.free_frame: PYFUNCTYPE(None, c_int64),
}

capsule_pointer = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))


class Runtime:
    """Workers and arrays use it even while the interpreter shuts down, so it is never freed."""

    def __init__(self) -> None:
        ctypes.pythonapi.Py_IncRef(py_object(self))
        self._library = Library(cached_code("runtime", _compile))
        self._kept: list[object] = [_HANDLER_NAME]
        self.functions = {each: of(self._library.address(each.__name__)) for each, of in _SIGNATURES.items()}
        self.spares = heap.Spares(self._library.address(heap.shared_spares.symbol))
        self.spares.limit = min(_MOST_SPARE_BYTES, machine_memory() // _SPARE_SHARE)
        os.register_at_fork(after_in_child=lambda: self.functions[heap.reclaim](self.spares))
        self._introduce_numpy()

    def new_pool(self, count: int) -> Pool:
        """Its workers start with the first launch that needs them, also in a forked child."""
        nbytes = Pool.BYTES + count * LINE_BYTES
        pool = Pool(self._zeros(nbytes))
        pool.threads = count
        os.register_at_fork(after_in_child=lambda: ctypes.memset(pool + WORD, 0, nbytes - WORD))
        return pool

    def empty(self, length: int, element: np.dtype[Any]) -> Array:
        """As NumPy's, but of memory that is kept when freed, so that the next one costs no page faults."""
        array: Array = self.functions[calls.new_array](element, length, length * element.itemsize, is_tracing())
        return array

    def _introduce_numpy(self) -> None:
        handler = self._zeros(len(_HANDLER_HEAD) + arrays.Handler.BYTES)
        ctypes.memmove(handler, _HANDLER_HEAD, len(_HANDLER_HEAD))
        self.functions[arrays.fill_handler](handler + len(_HANDLER_HEAD))
        self._kept.append(capsule := _new_capsule(handler, _HANDLER_NAME, None))
        interface = arrays.NumPy(self._library.address(arrays.numpy.symbol))
        table = capsule_pointer(np._core.multiarray._ARRAY_API, None)  # type: ignore[attr-defined]
        interface.array_type, interface.new_array = id(np.ndarray), Words(table)[_NEW_FROM_DESCRIPTOR]
        interface.handler, interface.none = id(capsule), id(None)

    def _zeros(self, nbytes: int) -> int:
        self._kept.append(storage := ctypes.create_string_buffer(nbytes + LINE_BYTES))
        return ctypes.addressof(storage) + -ctypes.addressof(storage) % LINE_BYTES


def _compile() -> bytes:
    from sparsec.runtime.devices.host.native.translation import translate

    return compile_portably(translate(_SIGNATURES))


runtime = made_once(Runtime)
"""A second would give its blocks the same identities, so that a memo could take one for another."""
