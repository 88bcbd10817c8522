"""Sort entries, and add up their duplicates.

An entry's *key* is its coordinates side by side, with `bits0` for `row0`, and so on. The key's bits above `key_bits`
name its *bucket*. The others, followed by the `place_bits` of where it was given, make its *word*. One pass deals the
words into buckets, each of which a thread then sorts within its cache. Every pass is stable and has no branch that
follows the data, so neither the lengths of the rows nor the number of threads matter.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.ir.loop import BLOCK, Body, Load, Prefetch, Range, Set, Store
from sparsec.ir.scalar import (
    ONE,
    ZERO,
    Expr,
    Unary,
    UnaryOp,
    Var,
    cast,
    ceil_div,
    constant,
    equal,
    lift,
    maximum,
    minimum,
    select,
    unequal,
)
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.types import INDEX, DType, Kind
from sparsec.passes.builder import Builder
from sparsec.passes.intake.shares import COUNT, builder, even_share, share_of_segments
from sparsec.passes.intake.values import Converter
from sparsec.targets.host import CACHE_LINE

_WORDS = Buffer("words", INDEX)
_STARTS, _FIRSTS = Buffer("starts", INDEX), Buffer("firsts", INDEX)
"""Where each bucket starts: among the words, and among the distinct entries."""
_TALLIES = Buffer("tallies", INDEX)
"""A row of `buckets` numbers for each block."""
_BUCKETS, _KEY_BITS, _PLACE_BITS = Var("buckets"), Var("key_bits"), Var("place_bits")
_DIGIT_BITS = 11
_BATCH = 4
_AHEAD = 32
"""So many values are on their way from memory."""


def count_buckets(of: DType, rank: int) -> Body:
    """Add each block's entries to its `tallies`."""
    b = builder()
    for entries in _batches(b, even_share(b, COUNT)):
        _take_next(b, _TALLIES, [BLOCK * _BUCKETS + (_key(of, rank, entry) >> _KEY_BITS) for entry in entries])
    return b.body


def deal_words(of: DType, rank: int) -> Body:
    """`tallies` says where each block's words go."""
    b = builder()
    for entries in _batches(b, even_share(b, COUNT)):
        keys = [b.let("key", _key(of, rank, entry)) for entry in entries]
        places = _take_next(b, _TALLIES, [BLOCK * _BUCKETS + (key >> _KEY_BITS) for key in keys])
        for entry, key, at in zip(entries, keys, places, strict=True):
            b.add(Store(_WORDS, at, _word(key, entry)), Prefetch(_WORDS, at + CACHE_LINE // INDEX.bytes))
    return b.body


def make_words(of: DType, rank: int) -> Body:
    """For entries that lie bucket by bucket already."""
    b = builder()
    with b.loop("entry", even_share(b, COUNT)) as entry:
        b.add(Store(_WORDS, entry, _word(_key(of, rank, entry), entry)))
    return b.body


def sort_buckets() -> Body:
    """By all but the `sorted_bits` that end the key. `firsts[bucket + 1]` gets the number of distinct keys.

    A block has `room` words of `spare`. If `room` is zero, `spare` is as long as the words.
    """
    b, spare, room = builder(), Buffer("spare", INDEX), Var("room")
    tallies = b.scratch("tallies", 1 << _DIGIT_BITS, INDEX, Space.PRIVATE)
    lowest, bits = b.let("lowest", _PLACE_BITS + Var("sorted_bits")), b.let("bits", _KEY_BITS - Var("sorted_bits"))
    with _each_bucket(b) as (bucket, words):
        falls = b.declare("falls", ZERO)
        with b.loop("at", Range(words.start + 1, words.stop)) as at:
            b.add(Set(falls, falls | (Load(_WORDS, at) - Load(_WORDS, at - 1))))
        with b.when(falls < 0):
            # A pass costs its words and its tallies, so small buckets take narrow digits.
            size_bits = 64 - Unary(UnaryOp.LEADING_ZEROS, words.stop - words.start)
            passes = b.let("passes", ceil_div(bits, minimum(maximum(size_bits - 2, 3), _DIGIT_BITS)))
            width = b.let("width", ceil_div(bits, passes))
            away = b.let("away", select(equal(room, 0), 0, BLOCK * room - words.start))
            with b.loop("shift", Range(lowest, lowest + bits, width)) as shift:
                _sort_by_digit(b, words, spare, away, tallies, shift, width)
        distinct = b.declare("distinct", cast(words.start < words.stop, INDEX))
        with b.loop("at", Range(words.start + 1, words.stop)) as at:
            b.add(Set(distinct, distinct + cast((Load(_WORDS, at) ^ Load(_WORDS, at - 1)) > _mask(_PLACE_BITS), INDEX)))
        b.add(Store(_FIRSTS, bucket + 1, distinct))
    return b.body


def _sort_by_digit(
    b: Builder, words: Range, spare: Buffer, away: Expr, tallies: Buffer, shift: Expr, width: Expr
) -> None:
    with b.loop("digit", ONE << width) as digit:
        b.add(Store(tallies, digit, ZERO))
    for ats in _batches(b, words):
        batch = [b.let("word", Load(_WORDS, at)) for at in ats]
        b.add(*(Store(spare, at + away, word) for at, word in zip(ats, batch, strict=True)))
        _take_next(b, tallies, [(word >> shift) & _mask(width) for word in batch])
    total = b.declare("total", words.start)
    with b.loop("digit", ONE << width, unroll=4) as digit:
        tally = b.let("tally", Load(tallies, digit))
        b.add(Store(tallies, digit, total), Set(total, total + tally))
    for ats in _batches(b, words):
        batch = [b.let("word", Load(spare, at + away)) for at in ats]
        places = _take_next(b, tallies, [(word >> shift) & _mask(width) for word in batch])
        b.add(*(Store(_WORDS, at, word) for at, word in zip(places, batch, strict=True)))


def list_coordinates(of: DType, rank: int, has_duplicates: bool) -> Body:
    """Those of the distinct entries, into `row0`, `row1`, ..., which take the end of the key."""
    b = builder()
    with _each_word(b, has_duplicates) as (bucket, at, place, _):
        key = b.let("key", (bucket << _KEY_BITS) | (Load(_WORDS, at) >> _PLACE_BITS))
        for depth in reversed(range(rank)):
            b.add(Store(Buffer(f"row{depth}", of), place, cast(key & _mask(Var(f"bits{depth}")), of)))
            key = key >> Var(f"bits{depth}")
    return b.body


def list_values(of: DType, to: DType, has_duplicates: bool) -> Body:
    """Those of the distinct entries, from `values` into `stored`. Duplicates add up in their kind's widest type."""
    b, values = builder(), Buffer("values", of)
    wide = {Kind.BOOL: of, Kind.INTEGER: DType.I64, Kind.REAL: DType.F64, Kind.COMPLEX: DType.C128}[of.kind]
    converter, total = Converter(b, to), b.declare("total", constant(0, wide))
    with _each_word(b, has_duplicates) as (_, at, place, is_first):
        b.add(Prefetch(values, Load(_WORDS, minimum(at + _AHEAD, COUNT - 1)) & _mask(_PLACE_BITS)))
        value = b.let("value", Load(values, Load(_WORDS, at) & _mask(_PLACE_BITS)))
        if has_duplicates:
            term = b.let("term", cast(value, wide))
            added = b.let("added", total + term)
            if of is DType.I64:
                converter.note(~is_first & (((added ^ total) & (added ^ term)) < 0))
            b.add(Set(total, select(is_first, term, added)))
        converter.store(place, total if has_duplicates else value)
    converter.report()
    return b.body


def list_blocks(of: DType, size: int) -> Body:
    """Copy `size` `values` for each word into `stored`. There are no duplicates."""
    b = builder()
    with b.loop("at", even_share(b, COUNT)) as at:
        place = b.let("place", Load(_WORDS, at) & _mask(_PLACE_BITS))
        with b.loop("within", size) as within:
            b.add(Store(Buffer("stored", of), at * size + within, Load(Buffer("values", of), place * size + within)))
    return b.body


@contextmanager
def _each_bucket(b: Builder) -> Iterator[tuple[Expr, Range]]:
    with b.loop("bucket", share_of_segments(b, _STARTS, _BUCKETS)) as bucket:
        yield bucket, Range(b.let("start", Load(_STARTS, bucket)), b.let("stop", Load(_STARTS, bucket + 1)))


@contextmanager
def _each_word(b: Builder, has_duplicates: bool) -> Iterator[tuple[Expr, Expr, Expr, Expr]]:
    """Its bucket, its place among the words and among the distinct entries, and whether it is its key's first."""
    with _each_bucket(b) as (bucket, words):
        place, previous = b.declare("place", Load(_FIRSTS, bucket) - 1), b.declare("previous", constant(-1, INDEX))
        with b.loop("at", words) as at:
            word = b.let("word", Load(_WORDS, at))
            is_first = b.let("is_first", unequal(word >> _PLACE_BITS, previous))
            b.add(Set(place, place + cast(is_first, INDEX)), Set(previous, word >> _PLACE_BITS))
            yield bucket, at, place if has_duplicates else at, is_first


def _key(of: DType, rank: int, entry: Expr) -> Expr:
    key: Expr = ZERO
    for depth in range(rank):
        coordinate = cast(Load(Buffer(f"row{depth}", of), entry), INDEX)
        key = (key << Var(f"bits{depth}")) | coordinate if depth else coordinate
    return key


def _word(key: Expr, entry: Expr) -> Expr:
    return ((key & _mask(_KEY_BITS)) << _PLACE_BITS) | entry


def _mask(bits: Expr) -> Expr:
    return (ONE << bits) - 1


def _batches(b: Builder, places: Range) -> Iterator[list[Expr]]:
    """Opens a loop over several places at once, and then one over the rest.

    Many processors hold a load back until they know where all earlier stores go. So a batch loads first.
    """
    rest = b.let("rest", places.stop - ((places.stop - places.start) & (_BATCH - 1)))
    for size, part in ((_BATCH, Range(places.start, rest, lift(_BATCH))), (1, Range(rest, places.stop))):
        with b.loop("place", part, unroll=1) as place:
            yield [place + each for each in range(size)]


def _take_next(b: Builder, tallies: Buffer, places: list[Expr]) -> list[Expr]:
    taken = []
    for at in [b.let("at", place) for place in places]:
        taken.append(b.let("tally", Load(tallies, at)))
        b.add(Store(tallies, at, taken[-1] + 1))
    return taken
