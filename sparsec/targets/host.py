"""What is assumed of the CPU."""

from __future__ import annotations

from collections.abc import Collection

from sparsec.targets.target import Costs, Target

CACHE_LINE = 64
"""In bytes."""

SCRATCH_BYTES = 2 << 20
"""What a task may put on its thread's stack."""

_COSTS = Costs(
    processors=1, memory_bytes=6, dense_blocks=((32, 32), (16, 16)), sorts_by_counting=True, indexes_rows=True
)
_SLOWED_BY_WIDE_VECTORS = ("skylake-avx512", "cascadelake", "cooperlake")
"""These lower their clock for 64-byte arithmetic, which only a dense product repays."""


def host_target(cpu: str = "generic", features: Collection[str] = ()) -> Target:
    """The processor and its features are named as in LLVM."""
    has_avx512 = "avx512f" in features
    widest = 64 if has_avx512 else 32 if "avx" in features else 16
    return Target(
        "cpu",
        "host",
        _COSTS,
        32 if has_avx512 and cpu in _SLOWED_BY_WIDE_VECTORS else widest,
        SCRATCH_BYTES,
        SCRATCH_BYTES,
        vector_registers=32 if has_avx512 or "neon" in features else 16,
        product_vector_bytes=widest,
        masks_stores=has_avx512,
    )
