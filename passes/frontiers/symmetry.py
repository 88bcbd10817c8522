"""Whether a square matrix of compressed rows is its own transpose, bit for bit. For the CPU."""

from __future__ import annotations

from sparsec.ir.loop import BLOCK, BLOCKS, Grid, Load, Range, Search, Set, Store, Update, load_index
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Expr, cast, equal, maximum, minimum, select
from sparsec.ir.steps import PROCESSORS
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import INDEX
from sparsec.passes.builder import Builder
from sparsec.passes.frontiers.formulas import differs
from sparsec.passes.step_builder import StepBuilder

_ENTRIES_A_TASK = 1 << 16


def is_symmetric(steps: StepBuilder, matrix: TensorDecl) -> Expr:
    """Each entry from the diagonal on must have its mirror image, and those pairs must be all there is.

    A task that takes its rows in order meets the images in each other row in their order too. So it keeps a front in
    each, which together take no more memory than the matrix.
    """
    positions, coordinates, rows, entries = matrix.positions(1), matrix.coordinates(1), matrix.count(0), matrix.count(1)
    tasks = steps.define("tasks", minimum(entries // maximum(rows * 2, _ENTRIES_A_TASK) + 1, PROCESSORS))
    fronts, total = (
        steps.allocate("fronts", rows * tasks, positions.element),
        steps.allocate("mirrored", 1, zeroed=True),
    )
    with steps.kernel("test_symmetry", Grid(tasks)) as code:
        first, last = (code.let("row", Search(positions, ZERO, rows, entries * (BLOCK + n) // BLOCKS)) for n in (0, 1))
        own = code.let("own", rows * BLOCK)
        with code.when(equal(first, 0)), code.loop("row", rows) as other:
            code.add(Store(fronts, own + other, Load(positions, other)))
        with code.otherwise(), code.loop("row", Range(first, rows), unroll=1) as other:
            code.add(Store(fronts, own + other, cast(_first_from(code, matrix, other, first), fronts.element)))
        row, matches, count = code.declare("row", first), code.declare("matches", TRUE), code.declare("count", 0)
        with code.while_(matches & (row < last)):
            start, stop = (
                code.let("start", load_index(fronts, own + row)),
                code.let("stop", load_index(positions, row + 1)),
            )
            with code.loop("p", Range(start, stop), unroll=1) as position:
                column = code.let("j", load_index(coordinates, position))
                image = code.let("image", load_index(fronts, own + column))
                with code.when(_is_image(code, matrix, row, column, position, image)):
                    code.add(Store(fronts, own + column, cast(image + 1, fronts.element)))
                with code.otherwise():
                    code.add(Set(matches, FALSE))
            is_diagonal = (start < stop) & equal(load_index(coordinates, start, start < stop), row)
            code.add(Set(count, count + 2 * (stop - start) - cast(is_diagonal, INDEX)), Set(row, row + 1))
        code.add(Update(total, ZERO, Monoid.SUM, select(matches, count, 0), atomic=True))
    return equal(steps.read("mirrored", total, 0), entries)


def _first_from(code: Builder, matrix: TensorDecl, row: Expr, column: Expr) -> Expr:
    """The position of the row's first entry from that column on. In a band, it is the row's first."""
    start, stop = (code.let("bound", load_index(matrix.positions(1), row + n)) for n in (0, 1))
    front = code.declare("front", start)
    with code.when(start < stop), code.when(load_index(matrix.coordinates(1), start) < column):
        code.add(Set(front, Search(matrix.coordinates(1), start, stop, column)))
    return front


def _is_image(code: Builder, matrix: TensorDecl, row: Expr, column: Expr, position: Expr, image: Expr) -> Expr:
    is_same = code.declare("is_same", FALSE)
    with code.when(image < load_index(matrix.positions(1), column + 1)):
        code.add(Set(is_same, equal(load_index(matrix.coordinates(1), image), row)))
        if matrix.stores_values:
            values = (code.let("v", Load(matrix.values, each)) for each in (position, image))
            code.add(Set(is_same, is_same & ~differs(*values)))
    return is_same
