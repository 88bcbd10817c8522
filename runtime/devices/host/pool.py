"""Threads that run the blocks of a launch, without the GIL."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from functools import partial

from sparsec.diagnostics import Error
from sparsec.forking import made_once
from sparsec.runtime.devices.device import Argument, Launcher
from sparsec.runtime.devices.host.jit import Library
from sparsec.runtime.devices.host.native import threads, transfers
from sparsec.runtime.devices.host.runtime import runtime

_MOST_THREADS = 1024


def thread_count() -> int:
    """What SPARSEC_NUM_THREADS says, or else the number of cores that this process may use."""
    if setting := os.environ.get("SPARSEC_NUM_THREADS"):
        if not (setting.isdecimal() and 1 <= float(setting) <= _MOST_THREADS):
            raise Error(f"SPARSEC_NUM_THREADS must be a whole number from 1 to {_MOST_THREADS}, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """Its workers last as long as the process."""

    def __init__(self, count: int) -> None:
        self.state = runtime().new_pool(count)
        self.transfer = partial(runtime().functions[transfers.transfer], self.state)
        """Takes two addresses, to and from, and a number of bytes. From 0 come zeros."""

    def launcher(self, library: Library, symbol: str, argument_count: int) -> Launcher:
        run, pack = runtime().functions[threads.launch], struct.Struct(f"{argument_count}q").pack
        state, kernel = int(self.state), library.address(symbol)

        def launch(blocks: int, arguments: Sequence[Argument], _kept_alive: Library = library) -> None:
            run(state, kernel, blocks, pack(*arguments))

        return launch


pool_of = made_once(Pool)
