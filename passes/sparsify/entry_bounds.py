"""Upper bounds on how many entries a result has before a coordinate of its outermost loop, read off its operands."""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.ir.formats import Compressed, Dense, Singleton
from sparsec.ir.loop import LevelWalk, Search, load_index
from sparsec.ir.scalar import ZERO, Expr
from sparsec.ir.support import AllOf, AnyOf, Constraint, Support
from sparsec.ir.tensor import Access, Index
from sparsec.passes.sparsify.spans import Breadth, span_of


@dataclass(frozen=True)
class EntryBound:
    """Each entry is one of an operand's, or lies on one of some `lines`, which like a diagonal have one a row."""

    operands: tuple[Access, ...]
    lines: int
    rows: Expr

    @staticmethod
    def of(region: Support, loops: tuple[Index, ...]) -> EntryBound | None:
        rows = loops[0].extent
        if isinstance(region, Access):
            return EntryBound((region,), 0, rows) if _has_each_point_once(region, loops) else None
        if isinstance(region, Constraint):
            span = span_of([region], loops[-1], loops[:1]) if len(loops) == 2 else None
            return EntryBound((), 1, rows) if span and span.breadth is Breadth.POINT else None
        if not isinstance(region, AllOf | AnyOf):
            return None
        parts = [bound for part in region.parts if (bound := EntryBound.of(part, loops))]
        if isinstance(region, AllOf):
            return max(parts, key=lambda part: (-len(part.operands), part.entry_bytes), default=None)
        if len(parts) < len(region.parts):
            return None
        operands = dict.fromkeys(operand for part in parts for operand in part.operands)
        return EntryBound(tuple(operands), sum(part.lines for part in parts), rows)

    @property
    def total(self) -> Expr:
        return sum((each.tensor.value_count for each in self.operands), self.rows * self.lines)

    @property
    def entry_bytes(self) -> int:
        """The least that an operand spends on an entry."""
        return min(map(_entry_bytes, self.operands), default=0)

    @property
    def coordinate_width(self) -> int:
        """Enough for the coordinates of any of the entries."""
        return 64 if self.lines else max(each.tensor.encoding.coordinate_width for each in self.operands)

    def before(self, row: Expr) -> Expr:
        """For a kernel. It rises with the row, to the `total`."""
        return sum((_entries_before(each, row) for each in self.operands), row * self.lines)


def first_position(walk: LevelWalk, coordinate: Expr) -> Expr:
    return Search(walk.tensor.coordinates(walk.depth), walk.start, walk.stop, coordinate)


def _has_each_point_once(access: Access, loops: tuple[Index, ...]) -> bool:
    encoding = access.tensor.encoding
    is_plain = all(level.format in (Dense(), Compressed(), Singleton()) for level in encoding.levels)
    if not is_plain or not encoding.is_permutation or encoding.is_padded:
        return False
    return tuple(access.subscripts[level.axis.dimension] for level in encoding.levels) == loops


def _entry_bytes(access: Access) -> int:
    tensor = access.tensor
    return sum(buffer.element.bytes for buffer, length in tensor.buffers().items() if length == tensor.value_count)


def _entries_before(access: Access, row: Expr) -> Expr:
    tensor = access.tensor
    first, *others = tensor.encoding.levels
    position = row if isinstance(first.format, Dense) else first_position(LevelWalk(tensor, 0, ZERO), row)
    for depth, level in enumerate(others, 1):
        if isinstance(level.format, Dense):
            position *= level.extent(tensor.shape)
        elif level.has_positions:
            position = load_index(tensor.positions(depth), position)
    return position
