"""A program's steps as a table of instructions, and the frame in which they run.

Scalars and constants lie in *registers*, and buffers in *slots*, which hold a `Block` or 0. Both are numbered.
"""

from __future__ import annotations

from enum import IntEnum, auto

from sparsec.runtime.devices.host.native.heap import Block, Spares
from sparsec.runtime.devices.host.native.language import Record, Words
from sparsec.runtime.devices.host.native.threads import Pool

UNDEFINED = -(1 << 63)
LEAST = UNDEFINED + (1 << 32)
"""A register below this, if it is defined, stands for an integer that only Python holds."""
GREATEST = (1 << 63) - 1


class Op(IntEnum):
    """What an instruction does with its operands `a` to `d`. One that cannot do so stops, and leaves it to Python."""

    # Register a = register b, op, register c.
    MOVE = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    FLOORDIV = auto()
    MOD = auto()
    MIN = auto()
    MAX = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    EQ = auto()
    NE = auto()
    LT = auto()
    LE = auto()
    GT = auto()
    GE = auto()
    # Go a bytes on, always or depending on register b or slot b.
    JUMP = auto()
    JUMP_IF = auto()
    JUMP_UNLESS = auto()
    JUMP_IF_UNDEFINED = auto()
    JUMP_IF_UNNAMED = auto()
    NEXT_ROUND = auto()
    """Also takes one off register b."""
    RECALL = auto()
    """Jumps if the `Memo` b holds what is wanted."""
    REMEMBER = auto()
    """In the `Memo` a."""
    ALLOCATE = auto()
    """Slot a gets register b elements of c bytes: the caller's memory in slot d, if that has any."""
    CLEAR = auto()
    """Slot a."""
    ALIAS = auto()
    """Slot a = slot b."""
    RELEASE = auto()
    """Slot a."""
    UNDEFINE = auto()
    """Register a."""
    READ = auto()
    """Register a = element register c of slot b. It has d bytes, and a sign if d is negative."""
    LAUNCH = auto()
    """The kernel at a, on register b blocks. c lists the arguments: registers, and the complements of slots."""
    STOP = auto()
    CLOSE = auto()
    """Let go of all but the results and what lasts."""
    DELIVER = auto()
    """Make slot a fit to be a result of register b elements of c bytes. d says whether it is part of a pattern."""
    END = auto()


class Instruction(Record):
    op: int
    a: int
    b: int
    c: int
    d: int


class Memo(Record):
    """Describes a `Prepare` step. A list is its length and then its items."""

    read_slots: Words
    read_registers: Words
    kept_slots: Words
    kept_registers: Words
    first_slot: int
    """From here on it holds the kept buffers."""
    first_note: int
    """From here on it notes its `Kept`, whether it would last, what it read, and the kept scalars."""


class Kept(IntEnum):
    NOTHING = 0
    FOR_THE_CALL = 1
    LASTING = 2


class Table(Record):
    """The slots are in this order: operands, other names, results, the caller's memory, bound operands, and memos'.

    The first registers end up as the results' lengths.
    """

    operand_count: int
    name_count: int
    result_count: int
    slot_count: int
    register_count: int
    note_count: int
    most_arguments: int
    memos: Words
    result_types: Words
    """NumPy's."""


class Slots(Words):
    def __getitem__(self, index: int) -> Block:
        return Block(super().__getitem__(index))


class Frame(Record):
    """One thread's state. Only its bound operands, lasting memos and spare memory outlive a call."""

    table: Table
    pool: Pool
    at: Instruction
    registers: Words
    first_registers: Words
    slots: Slots
    slots_owned: int
    """Their number, for when the table is gone."""
    notes: Words
    launched: Words
    spares: Spares
    used_bytes: int
    peak_bytes: int
    approved_bytes: int
    """Python has found that this much more memory fits."""
    leaves_patterns: int
    traces: int
    deadline: int
    stopped_by: int


class Stop(IntEnum):
    """Why the interpreter returns."""

    END = 0
    INSTRUCTION = 1
    """It cannot do the one that it is `at`."""
    TIME = 2
    """Python should look for signals."""
    MEMORY = 3
    """The instruction needs more than is approved."""
    NO_MEMORY = 4
