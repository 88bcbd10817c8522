"""The most memory that a piece of work holds, as Linux counts it: whoever allocates it, and only once it is touched."""

import ctypes
import re
from pathlib import Path


def peak_of(work):
    """Its result, and by how many bytes the process grew at most."""
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that is still resident would serve the work unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = _high_water()
    return work(), _high_water() - before


def _high_water():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
