"""An assignment to a slab as an ordinary statement, which every pass can work on, and a copy of its result."""

from __future__ import annotations

from dataclasses import replace

from sparsec.ir.control import AssignSlab
from sparsec.ir.encodings import dense, in_order
from sparsec.ir.node import find, substitute
from sparsec.ir.scalar import Expr, Select, all_of, equal
from sparsec.ir.steps import Steps
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Stored, Where, ZeroFilled
from sparsec.passes.analysis.presence import presence_of
from sparsec.passes.base import Remarks
from sparsec.passes.builder import Names


def slab_statements(slab: AssignSlab, names: Names, remarks: Remarks) -> Steps:
    if slab.is_copy:
        return (slab,)
    target, statements = slab.target, list[Assign]()

    def held(value: Expr, indices: tuple[Index, ...] = (), is_sparse: bool = False) -> Access:
        rank = len(indices)
        encoding = in_order(range(rank), 0).with_width(64) if is_sparse else dense(rank)
        tensor = TensorDecl(names.fresh(target.name), value.type.element, tuple(at.extent for at in indices), encoding)
        statements.append(Assign(tensor, indices, value, slab.label, is_sparse and slab.drops_zeros, span=slab.span))
        return Access(tensor, indices)

    # A subscript might read the very elements that are being written.
    computed = [at for at in slab.fixed.values() if find(at, Reduction) or any(a.subscripts for a in find(at, Access))]
    slab = substitute(slab, {at: held(at) for at in dict.fromkeys(computed)})
    new = held(slab.value, slab.indices, target.is_sparse and bool(slab.indices))
    has_own_values = target.stores_values and not target.encoding.is_padded and target.rank > 1
    if not target.is_sparse or (slab.keeps_pattern and has_own_values):
        remarks.applied(slab.label, f"{target.name} is updated in place")
        return *statements, replace(slab, value=new, is_copy=True)

    indices = slab.whole_indices
    old, inside = Access(target, indices), all_of(equal(indices[at], fixed) for at, fixed in slab.fixed.items())
    if slab.keeps_pattern:
        value: Expr = Where(Stored(old) if target.stores_values else old, Select(inside, ZeroFilled(new), old))
    else:
        is_entry = inside if slab.indices else inside & held(presence_of(slab.value))
        value = Select(inside, Where(is_entry, new), Where(~inside, old))
    remarks.applied(slab.label, f"all of {target.name} is built anew")
    return *statements, Assign(target, indices, value, slab.label, target.encoding.is_padded, span=slab.span)
