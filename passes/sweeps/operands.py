"""What a sweep's statements need of their operands, made once before the loop."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from sparsec.ir.encodings import dense, in_order
from sparsec.ir.formats import Dense, Segmented
from sparsec.ir.loop import Body, LevelWalk, Search, Store
from sparsec.ir.node import Node, TreeT, find, map_children, rewrite
from sparsec.ir.presence import is_always_present
from sparsec.ir.scalar import Const, Expr, cast
from sparsec.ir.steps import Allocate, Prepare
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.subscripts import clamped
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Where, free_indices
from sparsec.ir.types import DType
from sparsec.passes.analysis.liveness import Live, reads
from sparsec.passes.analysis.presence import has_terms
from sparsec.passes.sparsify.in_place import share_pattern
from sparsec.passes.step_builder import StepBuilder

_SMALL_EXTENT, _A_LINE = 1 << 20, 8


@dataclass
class Operands:
    """`changing` names the tensors that the loop assigns, and its counters. Dense levels may be `affordable` long."""

    steps: StepBuilder
    changing: Live
    affordable: Collection[Expr]
    _copies: dict[tuple[TensorDecl, tuple[int, ...]], TensorDecl] = field(default_factory=dict)
    _diagonals: dict[TensorDecl, Buffer] = field(default_factory=dict)
    _totals: dict[Expr, Access] = field(default_factory=dict)

    def in_order(self, tree: TreeT, order: Sequence[Index]) -> TreeT:
        """With operands that loops over these indices can walk. Other indices are bound already.

        A copy of a tensor that is updated holds the positions of its values, and is read as their `like`.
        """

        def ordered(node: Node) -> Node:
            if not isinstance(node, Access) or node.like or not node.subscripts:
                return node
            tensor, encoding = node.tensor, node.tensor.encoding
            times = [
                max((order.index(i) for i in free_indices(at) if i in order), default=-1) for at in node.subscripts
            ]
            stored = list(dict.fromkeys(d for level in encoding.levels for d in reversed(level.dimensions)))
            wanted = tuple(sorted(stored, key=times.__getitem__))
            is_plain = encoding.is_permutation and all(isinstance(x.format, Dense | Segmented) for x in encoding.levels)
            if is_plain and not encoding.is_padded and list(wanted) == stored:
                return node
            if not tensor.is_sparse and not self._is_read_by_columns(node, stored):
                return node
            copy, subscripts = self._copy(tensor, wanted), tuple(node.subscripts[d] for d in wanted)
            if tensor.name in self.changing:
                return Access(replace(copy, name=tensor.name, dtype=tensor.dtype), subscripts, copy)
            return Access(copy, subscripts)

        return rewrite(tree, ordered)

    def _is_read_by_columns(self, access: Access, stored: Sequence[int]) -> bool:
        """Whether each turn picks a column of a dense matrix that stays the same, and takes a line for each element."""
        tensor, column = access.tensor, access.subscripts[stored[-1]]
        is_picked = not free_indices(column) and bool(reads(column) & self.changing)
        return (
            tensor.rank == 2
            and is_picked
            and tensor.name not in self.changing
            and not _is_at_most(tensor.shape[stored[-1]], _A_LINE)
        )

    def _copy(self, tensor: TensorDecl, dimensions: tuple[int, ...]) -> TensorDecl:
        if (tensor, dimensions) not in self._copies:
            shape, encoding = tuple(tensor.shape[d] for d in dimensions), tensor.encoding
            is_small = shape[0] in self.affordable or _is_at_most(shape[0], _SMALL_EXTENT)
            width = max(32, encoding.position_width, encoding.coordinate_width)
            rows = in_order(range(tensor.rank), int(is_small and tensor.rank > 1)).with_width(width)
            rows = rows if tensor.is_sparse else dense(tensor.rank)
            element = DType(f"i{width}") if tensor.name in self.changing else tensor.dtype
            self._copies[tensor, dimensions] = TensorDecl(self.steps.names.fresh(tensor.name), element, shape, rows)
        return self._copies[tensor, dimensions]

    def diagonal(self, matrix: TensorDecl) -> Buffer:
        """For each of the compressed rows, the first position that is not left of the diagonal."""
        if matrix not in self._diagonals:
            self._diagonals[matrix] = self.steps.names.buffer(f"{matrix.name}.diagonal", matrix.encoding.position_type)
        return self._diagonals[matrix]

    def with_totals(self, tree: TreeT) -> TreeT:
        """Reading the reductions that are the same in every turn from scalars."""

        def visit(node: Node) -> Node:
            if not isinstance(node, Reduction) or free_indices(node) or reads(node) & self.changing:
                return map_children(node, visit)
            total = self._total(node)
            return total if is_always_present(node) else Where(self._total(has_terms(node)), total)

        return map_children(tree, visit)

    def _total(self, value: Reduction) -> Access:
        if value not in self._totals:
            tensor = TensorDecl(self.steps.names.fresh("total"), value.type.element, (), dense(0))
            self._totals[value] = Access(tensor, ())
        return self._totals[value]

    def prepare(self, body: Body) -> None:
        """Add the steps that make what the body reads."""
        steps, used = self.steps, reads(body) | {buffer.name for buffer in find(body, Buffer)}
        for value, total in self._totals.items():
            if total.tensor.name in used:
                statement = Assign(total.tensor, (), unchecked(value), steps.label)
                # An inspection that reads the outcome of a range check is kept only for as long as that is.
                steps.add(Prepare((statement,)) if value.type is DType.BOOL else statement)
        for (tensor, dimensions), copy in self._copies.items():
            if copy.name in used:
                with steps.prepare():
                    self._convert(tensor, dimensions, copy)
        for matrix, places in self._diagonals.items():
            if places.name in used:
                with steps.prepare():
                    steps.add(Allocate(places, matrix.count(0)))
                    with steps.for_each("find_diagonal", matrix.count(0)) as (code, row):
                        entries = LevelWalk(matrix, 1, row)
                        place = Search(matrix.coordinates(1), entries.start, entries.stop, row)
                        code.add(Store(places, row, cast(place, places.element)))

    def _convert(self, tensor: TensorDecl, dimensions: tuple[int, ...], copy: TensorDecl) -> None:
        steps, source = self.steps, tensor
        if tensor.name in self.changing:
            source = replace(tensor, name=steps.names.fresh(tensor.name), dtype=copy.dtype)
            share_pattern(steps, source, tensor)
            steps.add(Allocate(source.values, source.value_count))
            with steps.for_each("number_entries", source.value_count) as (code, position):
                code.add(Store(source.values, position, cast(position, source.dtype)))
        point = tuple(Index(steps.names.fresh("i"), extent) for extent in tensor.shape)
        indices, has_fill = tuple(point[d] for d in dimensions), tensor.encoding.is_padded
        steps.add(Assign(copy, indices, Access(source, point), steps.label, drops_zeros=has_fill))


def _is_at_most(extent: Expr, most: int) -> bool:
    return isinstance(extent, Const) and extent.value.real <= most


def unchecked(value: Expr) -> Expr:
    """The value in a form that is safe to compute before its subscripts have been checked."""

    def safe(node: Node) -> Node:
        if not isinstance(node, Access):
            return node
        pairs = zip(node.subscripts, node.tensor.shape, strict=True)
        return replace(node, subscripts=tuple(clamped(at, extent) if find(at, Access) else at for at, extent in pairs))

    return rewrite(value, safe)
