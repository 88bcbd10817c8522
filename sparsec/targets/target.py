"""What passes may know of the machine that code is for."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto


class Copy(Enum):
    """Ways to bring a tile into a block's shared memory."""

    COOPERATIVE = auto()
    """The block's threads each move a few aligned vectors, and meet at a barrier."""
    ASYNCHRONOUS = auto()
    """The same, but they go on while the vectors travel."""
    BULK = auto()
    """One thread asks for the whole tile."""


class MatrixUnit(Enum):
    """Instructions that multiply small matrices."""

    SUBGROUP = auto()
    """A subgroup multiplies what its lanes hold."""
    SPARSE = auto()
    """The same with a 2:4 left operand."""
    WARPGROUP = auto()
    """Four subgroups multiply what shared memory holds."""


@dataclass(frozen=True)
class Costs:
    """Figures that only have to rank choices. None depends on the machine that compiles, so neither does the code."""

    processors: int
    """How many a kernel has to keep busy. 1 if any way to compute uses them all."""
    memory_bytes: int
    """What each gets of the bandwidth of memory, in a cycle."""
    dense_blocks: tuple[tuple[int, int], ...]
    """The shapes that are worth cutting out of a constant matrix, largest first."""
    sorts_by_counting: bool = False
    """Whether a thread can keep a counter for each row, and so deal its entries out faster than a radix sort."""
    indexes_rows: bool = False
    """Whether a thread can keep a bitmap of a row that it searches often."""


@dataclass(frozen=True)
class Target:
    """A kernel is a grid of blocks of threads. The defaults are a CPU's, where a block is a task of one thread."""

    name: str
    backend: str
    """The key in `BACKENDS`, for its passes, and in `GENERATORS`, for its code."""
    costs: Costs
    vector_bytes: int
    """The widest load of one thread."""
    shared_bytes: int
    """The most scratch memory that one block can have."""
    portable_shared_bytes: int
    """The same on every machine that can load this one's code."""
    subgroup: int = 1
    """The threads that run in step and can exchange registers: a warp. Above 1, it is 32 or 64."""
    block_threads: int = 1
    """The most that a block can have."""
    resident_threads: int = 1
    """The most that one processor holds at once."""
    register_file: int = 0
    """The words that resident threads divide among them. 0 if a thread's registers are its own."""
    vector_registers: int = 16
    """How many a thread has, if they are its own."""
    product_vector_bytes: int = 16
    """The widest vectors that a thread multiplies, which may pay only in dense products."""
    masks_stores: bool = False
    """Whether storing some lanes of a vector costs no more than storing all."""
    copies: frozenset[Copy] = frozenset()
    matrix_units: frozenset[MatrixUnit] = frozenset()
    unrolls_entries: bool = False
    """Whether its back end lowers `MultiplyEntries`, to an instruction for each entry of a constant matrix."""
    deterministic: bool = False
    """Whether every run must give the same bits."""
