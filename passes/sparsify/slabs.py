"""Writes a slab into the memory that its tensor has already."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sparsec.ir.control import AssignSlab
from sparsec.ir.loop import Iterations, Load, Store
from sparsec.ir.node import find
from sparsec.ir.scalar import ONE, ZERO, Binary, BinaryOp, Const, Expr, all_of, equal, unequal
from sparsec.ir.steps import Alias, Allocate, Define, Step, Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.support import EVERYWHERE
from sparsec.ir.tensor import Access, Assign, Reduction, Stored, Where
from sparsec.passes.analysis.layouts import result_of, storage_order
from sparsec.passes.analysis.regions import narrowest_region
from sparsec.passes.builder import Builder
from sparsec.passes.sparsify.emitter import Emitter
from sparsec.passes.sparsify.fused import swept_shape
from sparsec.passes.sparsify.levels import dense_position
from sparsec.passes.sparsify.scope import Scope
from sparsec.passes.step_builder import StepBuilder


def take_over(steps: StepBuilder, buffer: Buffer, length: Expr) -> None:
    """Make sure that nothing else sees the buffer's memory. `copy-on-write` drops the needless copies."""
    steps.add(Define(buffer.is_shared, ONE))
    with steps.when(unequal(buffer.is_shared, 0)):
        old = steps.names.buffer(f"{buffer.operand}.old", buffer.element)
        steps.add(Alias(old, buffer), Allocate(buffer, length))
        with steps.for_each(f"{buffer.operand}.copy", length) as (code, element):
            code.add(Store(buffer, element, Load(old, element)))


def with_slabs_computed_in_place(steps: Steps) -> Steps:
    """A slab that one dense loop nest computes needs no temporary, unless that would read what it has written."""

    def joined() -> Iterator[Step]:
        for step, following in zip(steps, (*steps[1:], None), strict=True):
            if isinstance(step, Assign) and isinstance(following, AssignSlab) and _can_join(step, following):
                producers[following] = step
            elif isinstance(step, AssignSlab) and step in producers:
                producer = producers.pop(step)
                yield replace(step, value=producer.value, span=producer.span)
            else:
                yield step

    producers: dict[AssignSlab, Assign] = {}
    return tuple(joined())


def _can_join(producer: Assign, slab: AssignSlab) -> bool:
    if slab.value != result_of(producer) or swept_shape(producer) is None or slab.target.is_sparse:
        return False
    uses = [access for access in find(producer, Access) if access.tensor == slab.target]
    if not slab.indices:
        return not uses or not find(producer, Reduction)
    return all(
        (use.subscripts == slab.subscripts and len(slab.indices) == 1)
        or any(_differ(use.subscripts[dimension], at) for dimension, at in slab.fixed.items())
        for use in uses
    )


def _differ(one: Expr, other: Expr) -> bool:
    """Whether they are sure to, as `k` and `k + 1` are."""
    (base, offset), (other_base, other_offset) = _split(one), _split(other)
    return base == other_base and offset != other_offset


def _split(subscript: Expr) -> tuple[Expr, float]:
    match subscript:
        case Const(value):
            return ZERO, value.real
        case Binary(BinaryOp.ADD | BinaryOp.SUB as op, left, Const(value)):
            base, offset = _split(left)
            return base, offset + (value.real if op is BinaryOp.ADD else -value.real)
    return subscript, 0


def write_slab(steps: StepBuilder, slab: AssignSlab) -> None:
    target = slab.target
    take_over(steps, target.values, target.value_count)
    if slab.value == Access(target, slab.subscripts):  # The kernel that follows does the writing.
        return
    with steps.kernel(target.name) as code:
        (_write_entries if target.is_sparse else _write_elements)(code, slab)


def _write_elements(code: Builder, slab: AssignSlab) -> None:
    target = slab.target
    outer = [index for index in storage_order(Access(target, slab.subscripts)) if index in slab.indices]
    summed = [index for each in find(slab.value, Reduction) for index in each.indices]
    emitter = Emitter(code, (*outer, *dict.fromkeys(summed)))

    def store(scope: Scope) -> None:
        position = dense_position(target, tuple(emitter.value(at, scope) for at in slab.subscripts))
        code.add(Store(target.values, position, emitter.value(slab.value, scope)))

    emitter.nest(EVERYWHERE, [slab.value], dict.fromkeys(outer, Iterations.PARALLEL)).visit(Scope(), outer, store)


def _write_entries(code: Builder, slab: AssignSlab) -> None:
    entry = Access(slab.target, slab.whole_indices)
    inside = all_of(equal(entry.subscripts[dimension], at) for dimension, at in slab.fixed.items())
    order = storage_order(entry)
    emitter = Emitter(code, order)

    def store(scope: Scope) -> None:
        with code.when(emitter.value(inside, scope)):
            code.add(Store(slab.target.values, scope.cursor(entry).position, emitter.value(slab.value, scope)))

    region = narrowest_region(Where(inside, Stored(entry)))
    nest = emitter.nest(region, [entry, slab.value], dict.fromkeys(order, Iterations.PARALLEL))
    nest.visit(Scope(), order, store)
