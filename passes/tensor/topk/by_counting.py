"""Cutoffs in rounds, each of which counts the points that pass a few candidates, and so settles one more digit.

The digits are those of the key, and then, only if a row has ties, those of the place. A round is a product in index
notation, so hubs and long axes are cut as in any other. The rounds end once every row has its count.
"""

from __future__ import annotations

from sparsec.ir.encodings import dense
from sparsec.ir.monoids import Monoid
from sparsec.ir.ranks import key_of
from sparsec.ir.scalar import ONE, TRUE, Const, Expr, cast, ceil_div, constant, maximum, minimum, select
from sparsec.ir.storage import TensorDecl
from sparsec.ir.tensor import Access, Assign, Index, Reduction, Repeat, Stored, anywhere
from sparsec.ir.types import INDEX
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.tensor.topk.cutoffs import Cutoffs, key_type, passes

_DIGIT_BITS = 4
_DIGITS = 1 << _DIGIT_BITS


def find_by_counting(steps: StepBuilder, cutoffs: Cutoffs) -> None:
    names, of, (rows, columns) = steps.names, key_type(cutoffs.values), cutoffs.values.shape
    row, column = Index(names.fresh("row"), rows), Index(names.fresh("place"), columns)
    digit = Index(names.fresh("digit"), Const(_DIGITS))

    def assign(target: Access, value: Expr) -> Access:
        indices = tuple(each for each in target.subscripts if isinstance(each, Index))
        steps.add(Assign(target.tensor, indices, value, steps.label))
        return target

    def held(hint: str, value: Expr, *indices: Index) -> Access:
        shape = tuple(index.extent for index in indices)
        return assign(
            Access(TensorDecl(names.fresh(hint), value.type.element, shape, dense(len(shape))), indices), value
        )

    value, wanted = Access(cutoffs.values, (row, column)), cutoffs.count(row)
    competes = Stored(value) if cutoffs.values.is_sparse else TRUE
    bar = assign(Access(cutoffs.bars, (row,)), select(wanted > 0, constant(of.lowest, of), of.highest))
    last = assign(Access(cutoffs.lasts, (row,)), select(wanted > 0, columns - 1, -1))
    length = Reduction(Monoid.SUM, (column,), ONE, competes) if cutoffs.values.is_sparse else columns
    excess = held("excess", select(wanted > 0, length - wanted, 0), row)
    key_step = held("key_step", constant(1 << of.bits - _DIGIT_BITS, of))
    span = held("span", columns)
    with steps.nested() as body:
        place_step = select(key_step > 0, 0, ceil_div(span, _DIGITS))
        # As tensors, these are no arithmetic on an index, which loops would try to solve for.
        rises, falls = held("rises", cast(digit, of) * key_step, digit), held("falls", digit * place_step, digit)
        is_counted = (excess > 0) & competes & passes(key_of(value), column, bar + rises, last - falls)
        counts = held("counts", Reduction(Monoid.SUM, (column,), ONE, is_counted), row, digit)
        is_enough = (excess > 0) & (counts >= wanted)
        chosen = held("chosen", maximum(Reduction(Monoid.SUM, (digit,), ONE, is_enough) - 1, 0), row)
        assign(excess, minimum(excess, Reduction(Monoid.MIN, (digit,), counts - wanted, counts >= wanted)))
        assign(bar, bar + cast(chosen, of) * key_step)
        assign(last, last - chosen * place_step)
        assign(span, select(key_step > 0, span, place_step))
        assign(key_step, key_step >> _DIGIT_BITS)
    steps.add(Repeat(Const((of.bits + INDEX.bits) // _DIGIT_BITS), anywhere(excess > 0), tuple(body)))
