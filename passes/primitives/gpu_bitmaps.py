"""Building long rows on the GPU with a bit for each coordinate in shared memory.

The bits are in order, so nothing is sorted: an entry's place in its row is the number of bits before its own. Values
are combined right in the result, in a second run of the row's body.
"""

from __future__ import annotations

from sparsec.ir.loop import THREAD, Load, Range, Set, Store, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.primitives import Insert
from sparsec.ir.scalar import ZERO, Expr, cast, ceil_div, lift, unequal
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType
from sparsec.passes.builder import Builder
from sparsec.passes.primitives.gpu_teams import Phase, Team
from sparsec.passes.primitives.threads import BlockScan, bit, lowest_bit, popcount, scratch

WORD = DType.U32


def build_in_bitmap(code: Builder, phase: Phase, team: Team, bin_: int, capacity: int) -> None:
    """The team is a whole block, and the extent is at most `capacity`."""
    bitmap = scratch(code, "bitmap", capacity // WORD.bits, WORD)
    ranks = phase.values and scratch(code, "ranks", capacity // WORD.bits, WORD)
    block_scan = BlockScan(code, team.threads, WORD)
    words = code.let("words", ceil_div(phase.step.extent, WORD.bits))

    def mark(entry: Insert) -> None:
        flag = bit(entry.coordinate % WORD.bits, WORD)
        code.add(Update(bitmap, entry.coordinate // WORD.bits, Monoid.ANY, flag, atomic=True))

    with phase.each_row(code, team, bin_) as row:
        with code.loop("word", team.share(words)) as word:
            code.add(Store(bitmap, word, lift(0, WORD)))
        code.add(team.barrier)
        phase.run(code, team, row, mark, combines=False)
        code.add(team.barrier)
        if not phase.fills:
            count = code.declare("count", lift(0, WORD))
            with code.loop("word", team.share(words)) as word:
                code.add(Set(count, count + popcount(Load(bitmap, word))))
            code.add(Store(phase.step.starts, row, cast(block_scan(count)[1], INDEX), team.leads))
            return
        start = code.let("start", Load(phase.step.starts, row))
        listed = code.declare("listed", lift(0, WORD))
        with code.loop("tile", Range(ZERO, words, lift(team.threads)), unroll=1) as tile:
            own = code.let("word", tile + THREAD)
            bits = code.let("bits", Load(bitmap, own, own < words))
            before, total = block_scan(code.let("count", popcount(bits)))
            if ranks:
                code.add(Store(ranks, own, listed + before, own < words))
            _list_bits(code, phase, own, bits, start + cast(listed + before, INDEX))
            code.add(Set(listed, listed + total))
        if ranks and phase.values:
            _combine_values(code, phase, team, row, bitmap, ranks, phase.values, start)


def _list_bits(code: Builder, phase: Phase, word: Expr, bits: Expr, first: Expr) -> None:
    step, left, position = phase.step, code.declare("left", bits), code.declare("position", first)
    with code.while_(unequal(left, 0)):
        code.add(Store(step.coordinates, position, cast(word * WORD.bits + lowest_bit(left), step.coordinates.element)))
        code.add(Set(left, left & (left - 1)), Set(position, position + 1))


def _combine_values(
    code: Builder, phase: Phase, team: Team, row: Expr, bitmap: Buffer, ranks: Buffer, values: Buffer, start: Expr
) -> None:
    def combine(entry: Insert) -> None:
        word = code.let("word", entry.coordinate // WORD.bits)
        below = popcount(Load(bitmap, word) & bit(entry.coordinate % WORD.bits, WORD) - 1)
        code.add(phase.combine(values, start + load_index(ranks, word) + cast(below, INDEX), entry.value))

    with code.loop("place", team.share(code.let("length", phase.length(row)))) as place:
        code.add(Store(values, start + place, phase.step.monoid.identity(values.element)))
    code.add(team.barrier)
    phase.run(code, team, row, combine, combines=True)
    code.add(team.barrier)
