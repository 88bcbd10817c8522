"""Steps that every target does in a way of its own. `lower-primitives` turns them into kernels."""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.ir.loop import Body, Stmt, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Form, Node, Place
from sparsec.ir.scalar import Expr, Var
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType


@dataclass(frozen=True)
class Scan(Step, last_form=Form.LOOP):
    """Turn the `count` lengths in an `i64` buffer into their exclusive prefix sums, in place.

    The buffer has one element more, which is not read and receives the total.
    """

    buffer: Buffer
    count: Expr
    label: str


@dataclass(frozen=True)
class Longest(Step, last_form=Form.LOOP, defines=("scalar",)):
    """Tell the host the greatest of `count` lengths, or 0. The buffer holds the lengths, or else where each starts."""

    scalar: Var
    buffer: Buffer
    count: Expr
    holds_starts: bool
    label: str

    def length(self, number: Expr) -> Expr:
        own = load_index(self.buffer, number)
        return load_index(self.buffer, number + 1) - own if self.holds_starts else own


@dataclass(frozen=True)
class Sort(Step, last_form=Form.LOOP, defines=("order",)):
    """Allocate the `i64` buffer `order`, and list in it the places up to `count` by ascending `keys`.

    The first key matters most, and places with equal keys keep their order. A key has any integer type, and runs
    from 0 up to its extent; smaller extents sort faster. The keys stay as they are.
    """

    order: Buffer
    keys: tuple[Buffer, ...]
    extents: tuple[Expr, ...]
    count: Expr
    label: str


@dataclass(frozen=True)
class Transpose(Step, last_form=Form.LOOP, defines=("result",)):
    """Allocate and fill compressed columns with the `count` entries of compressed rows. For targets with subgroups.

    Each side has positions, coordinates and, if there are any, values. Only those must have the same type on both.
    """

    result: tuple[Buffer, ...]
    source: tuple[Buffer, ...]
    rows: Expr
    columns: Expr
    count: Expr
    label: str


@dataclass(frozen=True)
class Runs(Node, place=Place.HOST, last_form=Form.LOOP):
    """A coordinate that runs of entries share: each of `count` has its label, or else its number. Some may be empty."""

    starts: Buffer
    count: Expr
    labels: Buffer | None = None

    @property
    def element(self) -> DType:
        return self.labels.element if self.labels else INDEX

    def coordinate(self, number: Expr) -> Expr:
        return load_index(self.labels, number) if self.labels else number

    def has_entries(self, number: Expr) -> Expr:
        return load_index(self.starts, number) < load_index(self.starts, number + 1)


@dataclass(frozen=True)
class Distribute(Step, last_form=Form.LOOP, defines=("results", "starts")):
    """Allocate `results`, and fill them with the `count` entries of `sources` by ascending `key`. For tasks.

    Entries with equal keys keep their order. Keys lie below `extent`, and `place_type` holds `count`. `starts`
    gets where each key's entries start, and then `count`. Without it nothing costs in proportion to the extent, but the
    sources must be buffers of their results' types, and the key one of them.
    """

    results: tuple[Buffer, ...]
    starts: Buffer | None
    sources: tuple[Buffer | Runs, ...]
    key: Buffer
    extent: Expr
    count: Expr
    place_type: DType
    label: str


@dataclass(frozen=True)
class Insert(Stmt, last_form=Form.LOOP):
    """Combine `value` into the entry at `coordinate` of the row that a `Workspace` is building."""

    coordinate: Expr
    value: Expr


@dataclass(frozen=True)
class Workspace(Step, last_form=Form.LOOP, binds=("row",), defines=("starts", "total", "coordinates", "values")):
    """Build sorted, compressed rows from values that come in any order, as those of a sparse product do.

    `body` has no effect but its `Insert`s, at coordinates below `extent`, and may run more than once for each `row`
    up to `rows`. Its `PARALLEL` loops insert at distinct coordinates, and its loops' lengths tell a row's cost.

    The step allocates `starts` (`i64`, one more than the rows), defines `total`, runs `checks`, and then allocates
    and fills `coordinates` and, if they are wanted, `values`.
    """

    row: Var
    rows: Expr
    extent: Expr
    monoid: Monoid
    body: Body
    starts: Buffer
    total: Var
    checks: Steps
    coordinates: Buffer
    values: Buffer | None
    label: str


@dataclass(frozen=True)
class Refill(Step, last_form=Form.LOOP, binds=("row",), defines=("values",)):
    """Allocate and fill the `values` of rows whose `total` coordinates a `Workspace` has found already. For tasks."""

    row: Var
    rows: Expr
    extent: Expr
    monoid: Monoid
    body: Body
    starts: Buffer
    total: Expr
    coordinates: Buffer
    values: Buffer
    label: str


Primitive = Scan | Longest | Sort | Transpose | Distribute | Workspace | Refill
