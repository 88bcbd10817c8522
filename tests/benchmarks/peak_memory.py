"""The most memory that a piece of work holds, as Linux counts it: whoever allocates it, and only once it is touched."""

import ctypes
import re
from pathlib import Path

from sparsec.runtime.devices.host.native import heap
from sparsec.runtime.devices.host.runtime import runtime


def peak_of(work):
    """Its result, and by how many bytes the process grew at most."""
    # Freed memory that is still resident would serve the work unseen.
    runtime().functions[heap.trim](runtime().spares, 0)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _high_water()
    return work(), _high_water() - before


def _high_water():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
