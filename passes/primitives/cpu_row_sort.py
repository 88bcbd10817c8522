"""Sorting the distinct coordinates of one row, in place, on one CPU thread."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.ir.loop import BLOCK, Load, Range, Set, Store, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import FALSE, ZERO, Expr, cast, lift, maximum, minimum, select, unequal
from sparsec.ir.storage import Buffer
from sparsec.ir.types import DType
from sparsec.passes.builder import Builder
from sparsec.passes.primitives.threads import bit, lowest_bit
from sparsec.passes.step_builder import StepBuilder

SHORT = 16
"""Up to this many keys, sorting by insertion is fastest."""
WORD_LOG = 6
WORDS_PER_KEY = 8
"""Reading this many empty words costs less than comparisons would spend on one key."""


def shell_sort(code: Builder, keys: Buffer, start: Expr, stop: Expr) -> None:
    gap = code.declare("gap", select(stop - start > SHORT, (stop - start) // 4, 1))
    with code.while_(gap > 0):
        with code.loop("next", Range(start + gap, stop)) as source:
            key, hole = code.let("key", Load(keys, source)), code.declare("hole", source)
            has_room = hole - gap >= start
            with code.while_(has_room & (Load(keys, hole - gap, has_room) > key)):
                code.add(Store(keys, hole, Load(keys, hole - gap)), Set(hole, hole - gap))
            code.add(Store(keys, hole, key))
        # Odd gaps that shrink by 3/8 seldom share factors, and the last is 1.
        code.add(Set(gap, select(gap > 1, (gap * 3 // 8) | 1, 0)))


class BitmapSorter:
    """Sets a bit for each key and reads the bits back in order. A summary has a bit for each word that is in use."""

    def __init__(self, out: StepBuilder, threads: Expr, extent: Expr) -> None:
        self._summary_length = (extent >> 2 * WORD_LOG) + 1
        self._summary = out.allocate("summary", threads * self._summary_length, DType.U64, zeroed=True)
        self._words = out.allocate("bitmap", threads * self._summary_length << WORD_LOG, DType.U64, zeroed=True)

    def sort(self, code: Builder, keys: Buffer, start: Expr, stop: Expr) -> None:
        lowest, highest = code.declare("lowest", self._summary_length), code.declare("highest", ZERO)
        pays = code.declare("pays", FALSE)
        with code.when(stop - start > SHORT):
            with code.loop("place", Range(start, stop)) as place:
                group = code.let("group", load_index(keys, place) >> 2 * WORD_LOG)
                code.add(Set(lowest, minimum(lowest, group)), Set(highest, maximum(highest, group)))
            code.add(Set(pays, highest - lowest < (stop - start) * WORDS_PER_KEY))
        with code.when(pays):
            self._sort_by_bits(code, keys, Range(start, stop), Range(lowest, highest + 1))
        with code.otherwise():
            shell_sort(code, keys, start, stop)

    def _sort_by_bits(self, code: Builder, keys: Buffer, places: Range, groups: Range) -> None:
        first_group = code.let("first_group", BLOCK * self._summary_length)
        first_word = code.let("first_word", first_group << WORD_LOG)
        with code.loop("place", places) as place:
            key = code.let("key", load_index(keys, place))
            _set_bit(code, self._words, first_word, key)
            _set_bit(code, self._summary, first_group, key >> WORD_LOG)
        filled = code.declare("filled", places.start)
        with (
            code.loop("group", groups) as group,
            _take_bits(code, self._summary, first_group, group) as word,
            _take_bits(code, self._words, first_word, word) as key,
        ):
            code.add(Store(keys, filled, cast(key, keys.element)), Set(filled, filled + 1))


def _set_bit(code: Builder, words: Buffer, first: Expr, place: Expr) -> None:
    code.add(Update(words, first + (place >> WORD_LOG), Monoid.ANY, bit(place & (1 << WORD_LOG) - 1, DType.U64)))


@contextmanager
def _take_bits(code: Builder, words: Buffer, first: Expr, word: Expr) -> Iterator[Expr]:
    """A loop over the places of a word's set bits, which clears the word."""
    bits = code.declare("bits", Load(words, first + word))
    code.add(Store(words, first + word, lift(0, DType.U64)))
    with code.while_(unequal(bits, 0)):
        yield code.let("place", (word << WORD_LOG) + lowest_bit(bits))
        code.add(Set(bits, bits & (bits - 1)))
