"""What is assumed of the CPU."""

from __future__ import annotations

from sparsec.targets.target import Costs, Target

CACHE_LINE = 64
"""In bytes."""

SCRATCH_BYTES = 2 << 20
"""What a task may put on its thread's stack."""

_COSTS = Costs(
    processors=1, memory_bytes=6, dense_blocks=((32, 32), (16, 16)), sorts_by_counting=True, indexes_rows=True
)


def host_target(vector_bytes: int = 16) -> Target:
    return Target("cpu", "host", _COSTS, vector_bytes, SCRATCH_BYTES, SCRATCH_BYTES)
