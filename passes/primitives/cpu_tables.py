"""The sets in which a CPU thread collects one row's coordinates. Each gives a coordinate a slot for its value.

A thread's part of a buffer follows that of the thread before. Adding a coordinate avoids branching on whether it is
new, which is hard to predict.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sparsec.ir.loop import BLOCK, Load, Range, Set, Store, Update
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import ONE, TRUE, ZERO, Expr, Var, cast, equal, select, unequal
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.primitives.rows import hashed
from sparsec.passes.primitives.threads import bit, ceil_log2, lowest_bit, popcount
from sparsec.passes.step_builder import StepBuilder

WORD, WORD_LOG = DType.U64, 6
LEVELS = 3
TOP_WORD_LOG = LEVELS * WORD_LOG
"""A word of a bitmap's top level covers two to this power of the coordinates."""
AT_ONCE = 4
"""How many bits of a word are listed between two tests for more."""
SHORT = 16
"""Up to this many keys, sorting by insertion is fastest."""
PADDING = 64
"""Elements between the threads' parts of a buffer, so that they share no cache line."""


@dataclass(frozen=True)
class Part:
    """This thread's part of a buffer."""

    buffer: Buffer
    first: Expr

    def load(self, place: Expr, mask: Expr = TRUE) -> Expr:
        return Load(self.buffer, self.first + place, mask)

    def store(self, place: Expr, value: Expr) -> Store:
        return Store(self.buffer, self.first + place, cast(value, self.buffer.element))


def per_thread(out: StepBuilder, hint: str, threads: Expr, length: Expr, element: DType, zeroed: bool) -> Part:
    stride = length + PADDING
    return Part(out.allocate(hint, threads * stride, element, zeroed), BLOCK * stride)


class Stamps:
    """Counts coordinates, by stamping each with the last row that had it. So nothing is ever cleared."""

    MOST_ROWS = (1 << 32) - 2

    def __init__(self, out: StepBuilder, threads: Expr, extent: Expr) -> None:
        self._stamps = per_thread(out, "stamps", threads, extent, DType.U32, zeroed=True)

    def count(self, code: Builder, row: Expr, key: Expr, length: Var) -> None:
        _stamp(code, self._stamps, row, key, length)


def _stamp(code: Builder, stamps: Part, row: Expr, slot: Expr, length: Var) -> None:
    stamp = cast(row + 1, stamps.buffer.element)
    code.add(Set(length, length + cast(unequal(stamps.load(slot), stamp), INDEX)), stamps.store(slot, stamp))


class Bitmap:
    """A bit for each coordinate, under levels with a bit for each word in use. Reading it back needs no sorting."""

    def __init__(self, out: StepBuilder, threads: Expr, extent: Expr, key: DType) -> None:
        self.slots = extent
        self.found = per_thread(out, "found", threads, extent + AT_ONCE, key, zeroed=False)
        self._levels = [
            per_thread(out, "bitmap", threads, self._words(level), WORD, zeroed=True) for level in range(LEVELS)
        ]

    def _words(self, level: int) -> Expr:
        return (self.slots >> WORD_LOG * (level + 1)) + 1

    def slot(self, code: Builder, row: Expr, key: Expr) -> Expr:
        return key

    def add(self, code: Builder, row: Expr, key: Expr, length: Var) -> Expr:
        place = key
        for words in self._levels:
            flag, place = bit(place % WORD.bits, WORD), place >> WORD_LOG
            code.add(Update(words.buffer, words.first + place, Monoid.ANY, flag))
        return key

    def list_in_order(self, code: Builder, length: Var) -> None:
        """Move the coordinates to `found`, and leave the bitmap empty."""
        with ExitStack() as loops:
            word: Expr = loops.enter_context(code.loop("word", self._words(LEVELS - 1)))
            for words in self._levels[:0:-1]:
                word = loops.enter_context(_each_bit(code, _take(code, words, word), word))
            bits, place = _take(code, self._levels[0], word), code.declare("place", length)
            code.add(Set(length, length + cast(popcount(bits), INDEX)))
            with code.while_(unequal(bits, 0)):
                for _ in range(AT_ONCE):  # What is listed after the bits run out is overwritten, or never read.
                    key = (word << WORD_LOG) + lowest_bit(bits)
                    code.add(self.found.store(place, key), Set(place, place + 1), Set(bits, bits & (bits - 1)))


def _take(code: Builder, words: Part, word: Expr) -> Var:
    bits = code.declare("bits", words.load(word))
    code.add(words.store(word, ZERO))
    return bits


@contextmanager
def _each_bit(code: Builder, bits: Var, word: Expr) -> Iterator[Expr]:
    with code.while_(unequal(bits, 0)):
        yield code.let("word", (word << WORD_LOG) + lowest_bit(bits))
        code.add(Set(bits, bits & (bits - 1)))


class HashTable:
    """Linear probing among stamped slots. `bound` limits a row's length, and `longest` is the greatest it gets."""

    def __init__(
        self, out: StepBuilder, threads: Expr, bound: Callable[[Expr], Expr], longest: Expr, key: DType
    ) -> None:
        self.slots = longest * 4  # Room for twice the row, rounded up to a power of two.
        self.found = per_thread(out, "found", threads, longest + 1, key, zeroed=False)
        self._stamps = per_thread(out, "stamps", threads, self.slots, INDEX, zeroed=True)
        self._keys = per_thread(out, "keys", threads, self.slots, INDEX, zeroed=False)
        self._bound = bound

    def slot(self, code: Builder, row: Expr, key: Expr) -> Expr:
        """The slot that holds the key, or the free one that is to."""
        bits = code.let("bits", ceil_log2(self._bound(row) * 2))
        probe = code.declare("probe", hashed(key, bits))
        is_taken = equal(self._stamps.load(probe), row + 1)
        with code.while_(is_taken & unequal(self._keys.load(probe, is_taken), key)):
            code.add(Set(probe, (probe + 1) & ((ONE << bits) - 1)))
        return probe

    def count(self, code: Builder, row: Expr, key: Expr, length: Var) -> Expr:
        slot = self.slot(code, row, key)
        code.add(self._keys.store(slot, key))
        _stamp(code, self._stamps, row, slot, length)
        return slot

    def add(self, code: Builder, row: Expr, key: Expr, length: Var) -> Expr:
        code.add(self.found.store(length, key))  # Only a new key stays.
        return self.count(code, row, key, length)

    def list_in_order(self, code: Builder, length: Var) -> None:
        """Shell's sort. Odd gaps that shrink to 3/8 seldom share factors, and the last is 1."""
        keys, gap = self.found, code.declare("gap", select(length > SHORT, length // 4, 1))
        with code.while_(gap > 0):
            with code.loop("next", Range(gap, length)) as source:
                key, hole = code.let("key", keys.load(source)), code.declare("hole", source)
                with code.while_((hole >= gap) & (keys.load(hole - gap, hole >= gap) > key)):
                    code.add(keys.store(hole, keys.load(hole - gap)), Set(hole, hole - gap))
                code.add(keys.store(hole, key))
            code.add(Set(gap, select(gap > 1, (gap * 3 // 8) | 1, 0)))
