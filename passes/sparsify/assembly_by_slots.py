"""Sparse results on a target with subgroups: a thread for each point of the loops, and not for each row.

Lanes that run in step then load and store whole lines, and no row is too long.
"""

from __future__ import annotations

from sparsec.ir.formats import Dense
from sparsec.ir.loop import Body, Iterations, Range
from sparsec.ir.node import find
from sparsec.ir.primitives import Transpose
from sparsec.ir.scalar import TRUE, ZERO, Expr, all_of, conjuncts_of
from sparsec.ir.storage import Buffer
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Stored, free_indices
from sparsec.ir.types import DType
from sparsec.passes.analysis.nests import sole_loop
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.direct_conversion import Rows
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.ranking import Append, Ranking
from sparsec.passes.sparsify.result_entries import ResultEntries
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.single_terms import sole_point
from sparsec.passes.sparsify.traversal import DenseLoop, Intersection, traversal

_FEW = 64
"""An index that is fixed at this length multiplies the slots by a constant."""


def assemble_by_slots(result: ResultEntries) -> None:
    """If it declines, it has added no step."""
    steps, plan = result.steps, result.plan
    target, indices = plan.statement.target, plan.statement.indices
    if result.by_columns and (source := _copied_rows(plan)):
        pattern, stored = source.pattern.tensor, (source.tensor.values,) * target.stores_values
        _transpose(result, (pattern.positions(1), pattern.coordinates(1), *stored), pattern.count(1))
        return
    (ranking, nest), name = ranked(result), f"{target.name}.fill"
    has_all_rows = (outer := sole_loop(nest)) and outer[1].domain == Range(ZERO, plan.outer[0].extent)
    if result.by_rows and has_all_rows:
        result.allocate_rows(ranking.row_start, ranking.total)
        ranking.fill(
            name, {indices.index(plan.column): target.coordinates(1)}, target.values if target.stores_values else None
        )
        return
    values = None if target.dtype is DType.BOOL else steps.allocate("values", ranking.total, target.dtype)
    if result.by_columns and has_all_rows:
        rows = plan.outer[0].extent
        starts, columns = steps.allocate("starts", rows + 1), steps.allocate("columns", ranking.total)
        result.store_starts(starts, rows, ranking.row_start)
        ranking.fill(name, {indices.index(plan.column): columns}, values)
        _transpose(result, (starts, columns, values) if values else (starts, columns), ranking.total)
        return
    coordinates = tuple(steps.allocate(index.name, ranking.total) for index in indices)
    ranking.fill(name, dict(enumerate(coordinates)), values)
    result.pack(coordinates, values, ranking.total)


def ranked(result: ResultEntries) -> tuple[Ranking, Body]:
    """Find each entry's place. Also gives the loops. If it declines, it has added no step."""
    plan = result.plan
    is_stored = _has_stored_points(plan) or _has_features_at_entries(plan) or _has_placed_points(result)
    if not is_stored and (result.drops_zeros or all_of(result.conditions) != TRUE):
        raise Declined("its slots could far outnumber both the operands' entries and its own")
    nest = _nest(result)
    return Ranking.of(result.steps, nest, is_stored), nest


def _has_placed_points(result: ResultEntries) -> bool:
    """Whether equations give some indices, and the others run over an operand, or over nothing but terms."""
    plan = result.plan
    if not plan.places_terms:
        return False
    given = {index: equation for index in plan.outer if (equation := sole_point(plan.outer, index, plan.region))}
    free = {index for index in plan.outer if index not in given and not index.has_at_most(_FEW)}
    tests = set(conjuncts_of(all_of(result.conditions))) - {equation.condition for equation in given.values()}
    is_covered = any(free <= set(free_indices(each)) for each in find(plan.uses, Access))
    return is_covered or all(isinstance(test, Access | Stored) and sparse_patterns(test) for test in tests - {TRUE})


def _has_features_at_entries(plan: Plan) -> bool:
    """Whether the result has a short dense row at each entry of an operand, such as a score for each head."""
    if not plan.statement.drops_zeros or not isinstance(mask := plan.region, Access):
        return False
    features = [index for index in plan.outer if index not in mask.subscripts]
    is_whole = set(mask.subscripts) <= set(plan.outer)
    return is_whole and mask.tensor.rank > 1 and all(index.extent not in mask.tensor.shape for index in features)


def _nest(result: ResultEntries) -> Body:
    """The loops, which `Append` each entry in its order."""
    plan, code = result.plan, Builder(result.steps.names)
    emitter, iterations = Emitter(code, plan.order), dict.fromkeys(plan.outer, Iterations.PARALLEL)
    if not isinstance(traversal(plan.outer[0], plan.region, ()), Intersection):
        iterations[plan.outer[0]] = Iterations.SEQUENTIAL  # So that a union comes in order.

    def append(scope: Scope, value: Expr) -> None:
        code.add(Append((*(scope.point[index] for index in plan.statement.indices), value)))

    nest = emitter.nest(plan.region, plan.uses, iterations)
    nest.visit(Scope(), plan.outer, lambda scope: result.entry(emitter, scope, append))
    return code.body


def _has_stored_points(plan: Plan) -> bool:
    """Whether the loops' points are entries of operands, so that memory for each is spent anyway."""
    covering = [each for each in find(plan.uses, Access) if set(free_indices(each)) >= set(plan.outer)]
    sweeps = len(plan.outer) > 1 and isinstance(traversal(plan.outer[-1], plan.region, plan.outer[:-1]), DenseLoop)
    return any(not sweeps or isinstance(each.tensor.encoding.levels[-1].format, Dense) for each in covering)


def _copied_rows(plan: Plan) -> Access | None:
    """The operand whose compressed rows the loops meet in order, if the result has just its entries."""
    statement, value = plan.statement, plan.statement.value
    if not isinstance(value, Access) or statement.drops_zeros or not Rows.of(value):
        return None
    is_whole = tuple(value.subscripts[level.axis.dimension] for level in value.tensor.encoding.levels) == plan.outer
    return value if is_whole and value.tensor.dtype is statement.target.dtype else None


def _transpose(result: ResultEntries, source: tuple[Buffer, ...], total: Expr) -> None:
    steps, target, (row, column) = result.steps, result.plan.statement.target, result.plan.outer
    result.count_rows(total)
    steps.add(Transpose(tuple(target.buffers()), source, row.extent, column.extent, total, steps.label))
