"""What every way of multiplying tiles offers, and what those of a GPU share."""

from __future__ import annotations

from abc import ABC, abstractmethod

from sparsec.ir.chips import WARP
from sparsec.ir.loop import THREAD
from sparsec.ir.scalar import Expr, Var
from sparsec.ir.tiles import Cooperative, Fill, LoadTile, MultiplyAccumulate, StoreTile
from sparsec.passes.builder import Builder
from sparsec.passes.tiles.division import Division
from sparsec.passes.tiles.lowering.cursors import Spread, small
from sparsec.passes.tiles.lowering.epilogue import Share, store_share


class Unit(ABC):
    """Lowers the four operations on cooperative tensors."""

    def __init__(self, b: Builder) -> None:
        self.b = b

    @abstractmethod
    def fill(self, fill: Fill, operands: list[Cooperative]) -> None:
        """Also makes room for the `operands` that will be loaded."""

    @abstractmethod
    def load(self, load: LoadTile) -> None: ...

    @abstractmethod
    def multiply(self, product: MultiplyAccumulate) -> None: ...

    @abstractmethod
    def store(self, store: StoreTile) -> None: ...

    def finish_products(self) -> None:  # noqa: B027
        """Called after each run of loads and products, for a unit whose products are asynchronous."""


class WarpUnit(Unit):
    """Each thread holds the accumulator where its `rows` cross its `columns`."""

    rows: Spread
    columns: Spread
    in_quads = False
    """Whether each four lanes hold eight neighbouring columns, two apiece."""

    def __init__(self, b: Builder, division: Division) -> None:
        super().__init__(b)
        self.grid = division.grid
        self.lane = b.let("lane", small(THREAD) % WARP)
        warp = self.warp_number()
        self.warp = b.let("warp", warp % self.grid[0]), b.let("warp", warp // self.grid[0] % self.grid[1])
        self.sums: list[list[Var]] = []

    def warp_number(self) -> Expr:
        return small(THREAD) // WARP

    def fill(self, fill: Fill, operands: list[Cooperative]) -> None:
        self.sums = [[self.b.declare("sum", fill.value) for _ in self.columns.offsets] for _ in self.rows.offsets]

    def store(self, store: StoreTile) -> None:
        store_share(self.b, store, Share(self.rows, self.columns, self.sums, self.lane if self.in_quads else None))
