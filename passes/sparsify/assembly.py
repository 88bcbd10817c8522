"""Sparse results with a pattern of their own. The way that always serves: count the entries, scan, then fill."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce

from sparsec.ir.loop import Accumulate, Accumulator, Body, For, If, Iterations, Load, Set, Stmt, Store
from sparsec.ir.monoids import Monoid
from sparsec.ir.node import Node, Tree, find, rewrite, substitute
from sparsec.ir.scalar import ONE, TRUE, ZERO, Expr, Var, cast, ceil_div, maximum, minimum
from sparsec.ir.steps import Allocate
from sparsec.ir.storage import Buffer
from sparsec.ir.support import sparse_patterns
from sparsec.ir.tensor import Access, Index
from sparsec.ir.types import INDEX, DType
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.appending import Keep, without_branches
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.level_iterators import Slot
from sparsec.passes.sparsify.ordering import Plan
from sparsec.passes.sparsify.result_entries import Produce, ResultEntries
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.sparsify.traversal import DenseLoop, Intersection, listed_together, traversal
from sparsec.passes.sparsify.workspace import build_in_workspace
from sparsec.passes.step_builder import StepBuilder, first_that_holds

_BLOCK = 1024


def assemble_or_map(steps: StepBuilder, plan: Plan) -> None:
    """On a CPU, with a variant for when the sparse operands are bound."""
    with steps.nested() as direct:
        assemble(steps, plan)
    if steps.target.subgroup == 1:
        from sparsec.passes.sparsify.entry_maps import EntryMaps

        with suppress(Declined):
            maps = EntryMaps.of(plan, steps.names)
            is_bound = steps.is_bound([access.tensor for access in sparse_patterns(plan.uses)], plan.statement.target)
            steps.add(*first_that_holds([(is_bound, maps.steps), (TRUE, lambda: tuple(direct))]))
            return
    steps.add(*direct)


def assemble(steps: StepBuilder, plan: Plan) -> None:
    """Rows that come out in order go straight into a csr-like result. Anything else is listed, then packed."""
    target, assembly = plan.statement.target, Counting(steps, plan)
    if plan.scatters_by_rows and not assembly.may_miscount:
        build_in_workspace(steps, plan)
        return
    if steps.target.subgroup > 1:
        from sparsec.passes.sparsify.assembly_by_slots import assemble_by_slots

        with suppress(Declined):
            assemble_by_slots(assembly)
            return
    else:
        from sparsec.passes.sparsify.assembly_by_pieces import assemble_by_pieces

        with suppress(Declined):
            assemble_by_pieces(assembly)
            return
    offsets, total = assembly.count()
    if assembly.by_rows:
        assembly.allocate_rows(partial(Load, offsets), total, zeroed=assembly.may_miscount)
        values = target.values if target.stores_values else None
        assembly.fill(offsets, {plan.column: target.coordinates(1)}, values)
        return
    indices = plan.statement.indices
    coordinates = tuple(steps.allocate(index.name, total, zeroed=assembly.may_miscount) for index in indices)
    values = (
        None if target.dtype is DType.BOOL else steps.allocate("values", total, target.dtype, assembly.may_miscount)
    )
    assembly.fill(offsets, dict(zip(indices, coordinates, strict=True)), values)
    assembly.pack(coordinates, values, total)


@dataclass(frozen=True)
class Counting(ResultEntries):
    """Two kernels over the same loops. Each turn of the outermost has a slot, and its entries follow one another.

    `by_blocks` gives one slot to many turns, if each has few entries.
    """

    by_blocks: bool = False

    def count(self) -> tuple[Buffer, Var]:
        """Where each slot's entries start, and how many there are in all."""
        offsets = self.steps.names.buffer("offsets", INDEX)

        def count_slot(code: Builder, slot: Expr, entries: Callable[[Produce], None]) -> None:
            counter = Accumulator(code.names.var("count"), Monoid.SUM)
            with code.reduce(counter):
                entries(lambda _scope, _value: code.add(Accumulate(counter, ONE)))
            code.add(Store(offsets, slot, counter.var))

        with self.steps.nested() as counting:
            slots = self._kernel("count", Iterations.REDUCTION, count_slot)
        self.steps.add(Allocate(offsets, slots + 1, zeroed=True), *counting)
        self.steps.scan(offsets, slots)
        return offsets, self.steps.read("entries", offsets, slots)

    def fill(self, offsets: Buffer, coordinates: dict[Index, Buffer], values: Buffer | None) -> None:
        def fill_slot(code: Builder, slot: Expr, entries: Callable[[Produce], None]) -> None:
            start, stop = code.let("start", Load(offsets, slot)), code.let("stop", Load(offsets, slot + 1))
            place = code.declare("next", start)

            def keep(scope: Scope, value: Expr) -> None:
                point = (cast(scope.point[index], buffer.element) for index, buffer in coordinates.items())
                code.add(Keep((*point, value), TRUE))

            def store(node: Node) -> Tree:
                if not isinstance(node, Keep):
                    return node
                stores = (Store(buffer, place, field) for buffer, field in zip(buffers, node.fields, strict=False))
                body = (*stores, Set(place, place + cast(node.is_kept, INDEX)))
                return If(place < stop, body) if self.may_miscount or node.is_kept != TRUE else body

            with code.nested() as statements:
                entries(keep)
            body = without_branches(tuple(statements), code.names) if self._sifts_padding else tuple(statements)
            code.add(*_without_counter(rewrite(body, store), place, start))

        buffers = [*coordinates.values(), *([values] if values else [])]
        self._kernel("fill", Iterations.SEQUENTIAL, fill_slot)

    @property
    def _sifts_padding(self) -> bool:
        """Whether a CPU meets entries and padding in turn, which its branches would not predict."""
        region = self.plan.region
        return self.steps.target.subgroup == 1 and isinstance(region, Access) and region.tensor.encoding.is_padded

    def _kernel(
        self, hint: str, within: Iterations, per_slot: Callable[[Builder, Expr, Callable[[Produce], None]], None]
    ) -> Expr:
        """Write one kernel, and return how many slots it has."""
        plan, head = self.plan, self._head()
        is_flat = self.by_blocks and not self.by_rows and not sparse_patterns(plan.uses)
        is_flat = is_flat and traversal(head[0], plan.region, ()) == DenseLoop()
        blocks = ceil_div(head[0].extent, _BLOCK) if is_flat else None
        with self.steps.kernel(f"{plan.statement.target.name}.{hint}") as code:
            emitter = Emitter(code, plan.order)
            iterations = {index: Iterations.PARALLEL if index in head else within for index in plan.outer}
            nest = emitter.nest(plan.region, plan.uses, iterations)

            def at_slot(scope: Scope) -> None:
                def entries(produce: Produce) -> None:
                    nest.visit(scope.nested(), plan.outer[len(head) :], lambda at: self.entry(emitter, at, produce))

                per_slot(code, scope.point[head[0]] if self.by_rows else nest.slots[-1].number, entries)

            def in_block(block: Expr, produce: Produce) -> None:
                index, first = head[0], code.let("first", block * _BLOCK)
                with code.loop(index.name, minimum(index.extent - first, _BLOCK), within, index.name) as turn:
                    scope = Scope({index: code.let(index.name, first + turn)})
                    nest.visit(scope, plan.outer[1:], lambda at: self.entry(emitter, at, produce))

            with code.nested() as statements:
                if blocks:
                    with code.loop("block", blocks, Iterations.PARALLEL) as block:
                        per_slot(code, block, partial(in_block, block))
                else:
                    nest.visit(Scope(), head, at_slot)
            code.add(*(_in_order(tuple(statements)) if self.may_miscount else statements))
        slots = nest.slots or [Slot(ZERO, ZERO)]
        return blocks or (head[0].extent if self.by_rows else reduce(maximum, (slot.count for slot in slots)))

    def _head(self) -> Sequence[Index]:
        """The indices of the outermost loop."""
        outer = self.plan.outer
        match traversal(outer[0], self.plan.region, ()):
            case Intersection(Access() as driver) if not self.by_rows:
                return outer[: listed_together(driver, outer, ())]
        return outer[:1]


def _without_counter(statements: Sequence[Stmt], counter: Var, start: Expr) -> Sequence[Stmt]:
    """If one loop writes an entry on every turn, its turns know their places and can run in parallel."""
    match statements:
        case [*before, For(var, domain, (*body, Set(changed))) as loop] if changed == counter and domain.step == ONE:
            if sum(each.var == counter for each in find(tuple(statements), Set)) == 1:
                placed = substitute(tuple(body), {counter: start + (var - domain.start)})
                return *before, replace(loop, body=placed, iterations=Iterations.PARALLEL)
    return statements


def _in_order(body: Body) -> Body:
    def keep_order(node: Node) -> Node:
        if isinstance(node, For) and node.iterations is Iterations.REDUCTION:
            return replace(node, iterations=Iterations.SEQUENTIAL)
        return node

    return rewrite(body, keep_order)
