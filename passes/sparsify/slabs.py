"""Writes a slab into the memory that its tensor has already."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sparsec.ir.control import AssignSlab
from sparsec.ir.loop import Iterations, Load, Store
from sparsec.ir.node import find
from sparsec.ir.scalar import ONE, ZERO, Binary, BinaryOp, Const, Expr, unequal
from sparsec.ir.steps import Alias, Allocate, Define, Step, Steps
from sparsec.ir.storage import Buffer
from sparsec.ir.support import support
from sparsec.ir.tensor import Access, Assign, Reduction
from sparsec.passes.analysis.layouts import result_of, storage_order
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
    """A slab needs no temporary if one loop nest computes it, and does not read what it has written."""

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
    if slab.value != result_of(producer):
        return False
    if slab.target.is_sparse:  # To build a sparse temporary would take time for all of the target's entries.
        return bool(slab.indices)
    if swept_shape(producer) is None:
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
    reads_others = any(use.tensor == target and use.subscripts != slab.subscripts for use in find(slab.value, Access))
    if not (target.is_sparse and reads_others):
        _write(steps, slab, target.values)
        return
    staged = steps.allocate(target.name, target.value_count, target.dtype)  # Only the slab's part is touched.
    _write(steps, slab, staged)
    _write(steps, slab, target.values, source=staged)


def _write(steps: StepBuilder, slab: AssignSlab, values: Buffer, source: Buffer | None = None) -> None:
    """Store the slab's value, or else what `source` holds, at each position that the target has within the slab."""
    target, element = slab.target, Access(slab.target, slab.subscripts)
    outer = [index for index in storage_order(element) if index in slab.indices]
    summed = [index for each in find(slab.value, Reduction) for index in each.indices]

    def store(scope: Scope) -> None:
        if target.is_sparse:
            position = scope.cursor(element).position
        else:
            position = dense_position(target, tuple(emitter.value(at, scope) for at in slab.subscripts))
        code.add(Store(values, position, Load(source, position) if source else emitter.value(slab.value, scope)))

    with steps.kernel(target.name) as code:
        emitter = Emitter(code, (*outer, *dict.fromkeys(summed)))
        uses = [element] * target.is_sparse + [slab.value] * (source is None)
        emitter.nest(support(element), uses, dict.fromkeys(outer, Iterations.PARALLEL)).visit(Scope(), outer, store)
