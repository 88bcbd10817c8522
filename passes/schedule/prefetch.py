"""The verb `prefetch`: have each iteration start to fetch the cache lines that an access will touch in a later one.

for p in row:                     for p in row:
  let k = crd[p]                    let k = crd[p]
  for n in 0..N:           ->       if p < limit:
    ... B[k, n]                       for each of the first lines: prefetch B[crd[p + 16], line]
                                    for n in 0..N: ...
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace

from sparsec.ir.loop import For, Load, Offset, Prefetch, Range
from sparsec.ir.node import find, substitute
from sparsec.ir.scalar import ONE, TRUE, ZERO, Const, Expr, Var, lift, minimum, rounded_up
from sparsec.ir.storage import Buffer
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.nests import leading_lets
from sparsec.passes.analysis.strides import MemoryAccess
from sparsec.passes.base import Declined
from sparsec.passes.builder import Builder, Names
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.targets.host import CACHE_LINE

_MOST_LINES = 8
"""Of one row; the hardware follows on from there."""


def prefetch(
    loop: For,
    access: MemoryAccess,
    ahead: Mapping[Expr, Expr],
    names: Names,
    when: Expr = TRUE,
    end: Expr | None = None,
) -> For:
    """Fetch what `access` touches, in all the strips that the loop holds, once counters have the values `ahead`.

    A prefetch may be out of range, but a load that gives its subscript may not: `when` must keep that in range.
    If the last of a vector's lanes are not needed, `end` is the coordinate at which they start.
    """
    if not isinstance(access.index, Offset):
        raise Declined("the access has no rows")
    (lets, rest), code = leading_lets(loop.body), Builder(names)
    later = dict(ahead)
    with code.when(when), ExitStack() as nest:
        for let in lets:
            if let.var not in later and (value := substitute(let.value, later)) != let.value:
                later[let.var] = code.let("ahead", value)
        last, line = access.index.coordinates[-1], CACHE_LINE // access.buffer.element.bytes
        strips = {each.var: each for each in find(rest, For) if each.var in access.index.coordinates}
        strips = {var: each for var, each in strips.items() if each.most_trips and each.domain.step == ONE}
        for var, strip in strips.items():
            first, stop = (substitute(bound, later) for bound in (strip.domain.start, strip.domain.stop))
            places = Range(first, stop, Const(line if var == last else 1))
            later[var] = nest.enter_context(code.loop("place", places, unroll=1))
        index = substitute(access.index, later)
        if last in strips:
            code.add(Prefetch(access.buffer, index))
        elif set(find(last, Var)).isdisjoint(defined_in(loop.body)):
            lanes = (access if isinstance(access, Load) else access.value).type.lanes
            _fetch_run(
                code, access.buffer, index, index.coordinates[-1], lift(rounded_up(lanes, line) if end else lanes), end
            )
        else:
            _fetch_run(code, access.buffer, index, ZERO, minimum(index.extents[-1], _MOST_LINES * line))
    hints = without_dead_code(code.body)
    if not set(find(hints, Var)).isdisjoint(defined_in(rest)):
        raise Declined("its row is not known when the iteration starts")
    if when == TRUE and len(find(hints, Buffer)) > len(find(hints, Prefetch)):
        raise Declined("its subscripts are read from memory, and nothing limits how far ahead")
    return replace(loop, body=(*lets, *hints, *rest))


def _fetch_run(code: Builder, buffer: Buffer, row: Offset, first: Expr, length: Expr, end: Expr | None = None) -> None:
    line, leading = CACHE_LINE // buffer.element.bytes, row.coordinates[:-1]
    with code.loop("line", length // line, unroll=_MOST_LINES if isinstance(length, Const) else 1) as number:
        code.add(Prefetch(buffer, Offset((*leading, first + number * line), row.extents)))
    # NumPy's arrays seldom start on a line, and then a run reaches into one more.
    code.add(Prefetch(buffer, Offset((*leading, (end or first + length) - 1), row.extents)))
