"""Refuse at once what cannot fit in memory, rather than swap or be killed halfway."""

from __future__ import annotations

import math
import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparsec.diagnostics import Error
from sparsec.wording import memory_size

if TYPE_CHECKING:
    import numpy as np

ALWAYS_FITS = 1 << 24
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(nbytes: int, what: str) -> None:
    """Raise unless `nbytes` more can fit. `what` is the subject of the message, as in "A as csr"."""
    if nbytes <= ALWAYS_FITS:
        return
    limit, source = min(_limits())
    if nbytes > limit:
        raise Error(f"{what} needs {memory_size(nbytes)} of memory, but {source} {memory_size(limit)}")


def require_dense(shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    # NumPy cannot make even an empty array whose other sizes are out of all proportion.
    cells = math.prod(max(1, extent) for extent in shape)
    require_memory(cells * dtype.itemsize, f"a dense {' x '.join(map(str, shape))} array of {dtype}")


def machine_memory() -> int:
    """The bytes that this process could have at most."""
    return min(_limits())[0]


def _limits() -> Iterator[tuple[int, str]]:
    page = os.sysconf("SC_PAGE_SIZE")
    yield page * os.sysconf("SC_PHYS_PAGES"), "this machine has"
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            yield int(Path(path).read_text()), "this container has"
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    if cap != resource.RLIM_INFINITY:
        with suppress(OSError):
            cap -= page * int(Path("/proc/self/statm").read_text().split()[0])
        yield max(cap, 0), "this process's address-space limit leaves"
