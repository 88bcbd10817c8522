"""Compile a kernel of `passes/intake` when it is first needed, keep it in the cache, and run it on the pool."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from ctypes import addressof, c_char, c_int32
from functools import cache
from importlib import import_module
from operator import itemgetter
from typing import Any

import numpy as np

from sparsec.disk_cache import cached_code
from sparsec.forking import delaying_fork
from sparsec.ir.types import DType
from sparsec.memory import require_memory
from sparsec.runtime.devices.device import Launcher
from sparsec.runtime.devices.host.jit import Library
from sparsec.runtime.devices.host.pool import pool_of, thread_count
from sparsec.runtime.devices.host.runtime import runtime
from sparsec.tensor import Array

BLOCK_WORK = 1 << 15
"""About so many entries make a block, which then stays in a core's cache. Fewer are not worth a second thread."""

FEW_ENTRIES = 1 << 11
"""NumPy sorts or converts fewer in much less time than it takes to compile a kernel for that."""

INDEX_TYPES = {np.dtype(np.int32): DType.I32, np.dtype(np.int64): DType.I64}


class Routine:
    def __init__(self, name: str, *variant: object) -> None:
        with delaying_fork():
            header, _, code = cached_code(f"{name}{variant}", lambda: _compile(name, variant)).partition(b"\n")
            self._symbol, *self._parameters = json.loads(header)
            self._library = Library(code)
            self._launchers: dict[int, Launcher] = {}
            self._alone = self._launcher(thread_count())

    def taking(self, *names: str) -> Callable[..., int]:
        """`run(blocks, *arguments)`, for integers and addresses in that order. It returns the verdict."""
        in_order, alone = itemgetter(*map([*names, "verdict"].index, self._parameters)), self._alone

        def run(blocks: int, *arguments: int) -> int:
            verdict, launch = c_int32(), alone if blocks == 1 else self._launcher(thread_count())
            launch(blocks, in_order((*arguments, addressof(verdict))))
            return verdict.value

        return run

    def __call__(self, blocks: int, **arguments: Array | int) -> int:
        """The arrays are contiguous."""
        return self.taking(*arguments)(
            blocks, *[it if isinstance(it, int) else address(it) for it in arguments.values()]
        )

    def _launcher(self, threads: int) -> Launcher:
        if threads not in self._launchers:
            with delaying_fork():
                self._launchers[threads] = pool_of(threads).launcher(self._library, self._symbol, len(self._parameters))
        return self._launchers[threads]


routine = cache(Routine)
"""`routine("checks.check_coordinates", DType.I32, 2)` runs the kernel that this function of that module returns."""


def blocks_for(work: int) -> int:
    """An even number, unless one does it all: the pool deals whole blocks."""
    return (work + BLOCK_WORK) // (2 * BLOCK_WORK) * 2 or 1


def numbered(name: str, items: Iterable[Array | int]) -> dict[str, Array | int]:
    """The arguments of a kernel that takes one for each level."""
    return {f"{name}{depth}": item for depth, item in enumerate(items)}


def empty(length: int, element: np.dtype[Any]) -> Array:
    require_memory(length * element.itemsize, "storing it in this encoding")
    return runtime().empty(length, element)


def address(array: Array) -> int:
    try:
        return addressof(c_char.from_buffer(array))  # type: ignore[arg-type]  # Quick, but not for every array.
    except (TypeError, ValueError, BufferError):
        return int(array.ctypes.data)


def _compile(name: str, variant: tuple[object, ...]) -> bytes:
    from sparsec.codegen import GENERATORS, generate
    from sparsec.ir.loop import Kernel
    from sparsec.ir.program import Program
    from sparsec.ir.steps import Launch

    module, function = name.split(".")
    body = getattr(import_module(f"sparsec.passes.intake.{module}"), function)(*variant)
    code = generate(Program("intake", (), (), (Kernel(function, function, body),), GENERATORS["host"].target("")))
    (launch,) = code.steps
    assert isinstance(launch, Launch)
    return json.dumps([launch.kernel, *(each.name for each in launch.arguments)]).encode() + b"\n" + code.object_code
