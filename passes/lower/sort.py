"""A `Sort` by blocks: a stable radix sort, lowest digit first.

As many keys as fit are multiplied out into one word, last keys first, and only the digits that the word can have are
sorted.
"""

from __future__ import annotations

from sparsec.ir.loop import Load, Store, load_index
from sparsec.ir.primitives import Sort
from sparsec.ir.scalar import Expr, Var, equal, lift, maximum, select
from sparsec.ir.steps import Allocate, Define
from sparsec.ir.storage import Buffer
from sparsec.passes.lower.radix_blocks import KEY_BITS, sort_by_blocks
from sparsec.passes.lower.threads import each_by_threads
from sparsec.passes.step_builder import StepBuilder


def lower_sort(out: StepBuilder, sort: Sort) -> None:
    """Leaves `Scan` steps."""
    out.add(Allocate(sort.order, sort.count))
    with each_by_threads(out, "sort_start", sort.count) as (code, element):
        code.add(Store(sort.order, element, element))
    keys_left = out.define("keys_left", select(sort.count > 1, len(sort.keys), 0))
    with out.while_(keys_left > 0, len(sort.keys)):
        sort_by_blocks(out, *_next_words(out, sort, keys_left), sort.count, (sort.order,))


def _next_words(out: StepBuilder, sort: Sort, keys_left: Var) -> tuple[Buffer, Expr]:
    """Take the last keys that are left into words, in the present order. The words are below the returned span."""
    span = out.define("span", 1)
    weights = {}
    for rank, extent in reversed(list(enumerate(sort.extents))):
        fits = equal(keys_left, rank + 1) & (span <= lift((1 << KEY_BITS) - 1) // maximum(extent, 1))
        weight = weights[rank] = out.define("weight", select(fits, span, 0))
        out.add(Define(span, select(weight > 0, span * maximum(extent, 1), span)))
        out.add(Define(keys_left, select(weight > 0, rank, keys_left)))
    words = out.allocate("words", sort.count)
    with each_by_threads(out, "sort_keys", sort.count) as (code, element):
        place = code.let("place", Load(sort.order, element))
        terms = [load_index(sort.keys[rank], place, weight > 0) * weight for rank, weight in weights.items()]
        code.add(Store(words, element, sum(terms, start=lift(0))))
    return words, span
