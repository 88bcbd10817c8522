"""The sets in which a CPU thread collects one row's coordinates. Each gives a coordinate a slot for its value.

A thread's part of a buffer follows that of the thread before. Adding a coordinate avoids branching on whether it is
new, which is hard to predict.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sparsec.ir.loop import BLOCK, Broadcast, Load, Range, Set, Store, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import ONE, TRUE, ZERO, Expr, Var, cast, equal, lift, maximum, minimum, select, unequal
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.lower.threads import ceil_log2
from sparsec.passes.lower.workspaces.row_bodies import hashed
from sparsec.passes.schedule.bits import bit, lowest_bit
from sparsec.passes.step_builder import StepBuilder

WORD, WORD_LOG = DType.U64, 6
_LANES = 16
_ROOM = 2
SHORT, LONGEST_RANKED = 32, 256
"""Comparing all pairs of keys in vectors beats a bitmap up to the one length, and a Shell sort up to the other."""
PADDING = 64
"""Elements between the threads' parts of a buffer, so that they share no cache line."""

Run = Callable[[Callable[[Expr], Expr]], None]
"""Writes a row's body, given the function that adds a coordinate to the set and returns its slot."""
Emit = Callable[[Expr, Expr, Expr], None]
"""Writes what happens to each coordinate of a finished row, given its rank, itself and its slot."""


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


def _stamp(code: Builder, stamps: Part, stamp: Expr, slot: Expr, length: Var) -> None:
    """Count a slot unless it has this row's stamp. As it holds that of the last to use it, it never needs clearing."""
    stamp = cast(stamp, stamps.buffer.element)
    code.add(Set(length, length + cast(unequal(stamps.load(slot), stamp), INDEX)), stamps.store(slot, stamp))


@contextmanager
def _each_ranked(code: Builder, keys: Part, length: Expr) -> Iterator[tuple[Expr, Expr]]:
    """A loop over distinct keys, each with how many are less. Vectors reach into the padding."""
    element = keys.buffer.element
    ranks = code.scratch("ranks", _LANES, element, Space.PRIVATE)
    with code.loop("first", Range(ZERO, length, lift(_LANES)), unroll=1) as first:
        own = code.let("keys", Load(keys.buffer, keys.first + first, lanes=_LANES))
        less = code.declare("less", lift(0, own.type))
        with code.loop("other", length, unroll=1) as other:
            code.add(Set(less, less + cast(Broadcast(keys.load(other), _LANES) < own, own.type)))
        code.add(Store(ranks, ZERO, less))
        with code.loop("lane", minimum(length - first, _LANES), unroll=1) as lane:
            yield code.let("rank", load_index(ranks, lane)), code.let("key", cast(keys.load(first + lane), INDEX))


class DenseTable:
    """A slot for each coordinate. Stamps count a row, and list a short one.

    A long row has a bit for each coordinate, and a summary with a bit for each word in use, which need no sorting.
    """

    MOST_ROWS, SLOT_BYTES = (1 << 31) - 1, 4

    def __init__(self, out: StepBuilder, threads: Expr, extent: Expr) -> None:
        self.slots = extent
        self._stamps = per_thread(out, "stamps", threads, extent, DType.U32, zeroed=True)
        self._found = per_thread(out, "found", threads, lift(SHORT + 1), DType.I32, zeroed=True)
        self._words = per_thread(out, "bitmap", threads, (extent >> WORD_LOG) + 1, WORD, zeroed=True)
        self._summary = per_thread(out, "summary", threads, (extent >> 2 * WORD_LOG) + 1, WORD, zeroed=True)

    def count(self, code: Builder, row: Expr, run: Run) -> Expr:
        length = code.declare("length", 0)

        def add(key: Expr) -> Expr:
            _stamp(code, self._stamps, row * 2 + 1, key, length)
            return key

        run(add)
        return length

    def fill(self, code: Builder, row: Expr, length: Expr, run: Run, emit: Emit) -> None:
        with code.when(length <= SHORT):
            self._fill_by_list(code, row, run, emit)
        with code.otherwise():
            self._fill_by_bits(code, run, emit)

    def _fill_by_list(self, code: Builder, row: Expr, run: Run, emit: Emit) -> None:
        length = code.declare("length", 0)

        def add(key: Expr) -> Expr:
            code.add(self._found.store(length, key))  # Only a new key stays in the list.
            _stamp(code, self._stamps, row * 2 + 2, key, length)
            return key

        run(add)
        with _each_ranked(code, self._found, length) as (rank, key):
            emit(rank, key, key)

    def _fill_by_bits(self, code: Builder, run: Run, emit: Emit) -> None:
        lowest, highest = code.declare("lowest", self.slots), code.declare("highest", ZERO)

        def add(key: Expr) -> Expr:
            for words, place in (self._words, key), (self._summary, key >> WORD_LOG):
                flag = bit(place % WORD.bits, WORD)
                code.add(Update(words.buffer, words.first + (place >> WORD_LOG), Monoid.ANY, flag))
            code.add(Set(lowest, minimum(lowest, key)), Set(highest, maximum(highest, key)))
            return key

        run(add)
        rank = code.declare("rank", ZERO)
        with (
            code.loop("group", Range(lowest >> 2 * WORD_LOG, (highest >> 2 * WORD_LOG) + 1), unroll=1) as group,
            _take_bits(code, self._summary, group) as word,
            _take_bits(code, self._words, word) as key,
        ):
            emit(rank, key, key)
            code.add(Set(rank, rank + 1))


@contextmanager
def _take_bits(code: Builder, words: Part, word: Expr) -> Iterator[Expr]:
    """A loop over the places of a word's set bits, which clears the word."""
    bits = code.declare("bits", words.load(word))
    code.add(words.store(word, ZERO))
    with code.while_(unequal(bits, 0)):
        yield code.let("place", (word << WORD_LOG) + lowest_bit(bits))
        code.add(Set(bits, bits & (bits - 1)))


class HashTable:
    """Linear probing among stamped slots. `bound` limits a row's length, and `longest` is the greatest it gets."""

    KEY_BYTES = (2 * 2 * _ROOM + 1) * INDEX.bytes

    def __init__(self, out: StepBuilder, threads: Expr, bound: Callable[[Expr], Expr], longest: Expr) -> None:
        self.slots = longest * (2 * _ROOM)  # A power of two may be nearly twice what is asked for.
        self._stamps = per_thread(out, "stamps", threads, self.slots, INDEX, zeroed=True)
        self._keys = per_thread(out, "keys", threads, self.slots, INDEX, zeroed=False)
        self._found = per_thread(out, "found", threads, longest + 1, INDEX, zeroed=False)
        self._bound = bound

    def count(self, code: Builder, row: Expr, run: Run) -> Expr:
        return self._collect(code, self._bits(code, row), row * 2 + 1, run)

    def fill(self, code: Builder, row: Expr, length: Expr, run: Run, emit: Emit) -> None:
        bits, stamp = self._bits(code, row), row * 2 + 2
        self._collect(code, bits, stamp, run)
        with code.when(length <= LONGEST_RANKED), _each_ranked(code, self._found, length) as (rank, key):
            emit(rank, key, self._slot(code, bits, stamp, key))
        with code.otherwise():
            _shell_sort(code, self._found, length)
            with code.loop("rank", length) as rank:
                key = code.let("key", self._found.load(rank))
                emit(rank, key, self._slot(code, bits, stamp, key))

    def _bits(self, code: Builder, row: Expr) -> Expr:
        return code.let("bits", ceil_log2(self._bound(row) * _ROOM))

    def _collect(self, code: Builder, bits: Expr, stamp: Expr, run: Run) -> Expr:
        length = code.declare("length", 0)

        def add(key: Expr) -> Expr:
            slot = self._slot(code, bits, stamp, key)
            code.add(self._keys.store(slot, key), self._found.store(length, key))  # Only a new key stays in the list.
            _stamp(code, self._stamps, stamp, slot, length)
            return slot

        run(add)
        return length

    def _slot(self, code: Builder, bits: Expr, stamp: Expr, key: Expr) -> Expr:
        """The slot that holds the key, or the free one that is to."""
        probe = code.declare("probe", hashed(key, bits))
        is_taken = equal(self._stamps.load(probe), stamp)
        with code.while_(is_taken & unequal(self._keys.load(probe, is_taken), key)):
            code.add(Set(probe, (probe + 1) & ((ONE << bits) - 1)))
        return probe


def _shell_sort(code: Builder, keys: Part, length: Expr) -> None:
    """Odd gaps that shrink to 3/8 seldom share factors, and the last is 1."""
    gap = code.declare("gap", length // 4)
    with code.while_(gap > 0):
        with code.loop("next", Range(gap, length)) as source:
            key, hole = code.let("key", keys.load(source)), code.declare("hole", source)
            with code.while_((hole >= gap) & (keys.load(hole - gap, hole >= gap) > key)):
                code.add(keys.store(hole, keys.load(hole - gap)), Set(hole, hole - gap))
            code.add(keys.store(hole, key))
        code.add(Set(gap, select(gap > 1, (gap * 3 // 8) | 1, 0)))
