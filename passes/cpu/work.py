"""Estimating how long a loop takes, in all and up to one of its iterations.

The unit is one trip of a dense, vectorised loop, about a fifth of a nanosecond. Only the sharing of work among threads
depends on these estimates, and never what is computed.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import product

from sparsec.ir.loop import (
    Body,
    CoIterate,
    Domain,
    For,
    If,
    Let,
    LevelWalk,
    Load,
    Range,
    Reduce,
    Search,
    Store,
    While,
    load_index,
)
from sparsec.ir.node import find, walk
from sparsec.ir.scalar import ONE, ZERO, Binary, BinaryOp, Const, Expr, Var, ceil_div, maximum
from sparsec.ir.storage import Buffer, Owner
from sparsec.passes.analysis.nests import is_on_host

JAMMED_ROWS = 4
"""So many short reductions run together, and take as long as fewer would."""
_ENTRY = 4
"""What it costs to reach a row or an entry, apart from the dense loops around it."""
_LOOP = 12
"""What it costs to leave a loop of unpredictable length."""
_SEARCH = 100
_UNKNOWN_TRIPS = Const(8)


def block_size(loop: For) -> int:
    """How many adjacent iterations share a block or a slice of an operand."""
    for node in walk(loop.body):
        match node:
            case LevelWalk(tensor, start=place):
                pass
            case Load(Buffer(owner=Owner(tensor)), place) | Store(Buffer(owner=Owner(tensor)), place):
                pass
            case _:
                continue
        for size in tensor.encoding.block_sizes:
            if loop.var // size in find(place, Binary):
                return size
    return 1


@dataclass(frozen=True)
class _Visits:
    """A body runs `repeats` times at each of `places` rows or entries. `reached` says how far variables have come."""

    places: Expr
    repeats: Expr
    reached: Mapping[Expr, Expr]


@dataclass(frozen=True)
class Work:
    """`local` are the kernel's own variables. If `reads_positions`, estimates may load, so only a kernel has them."""

    local: Collection[Var]
    reads_positions: bool = False

    def of(self, loop: For) -> Expr:
        """The whole loop's, for the executor to evaluate."""
        return self._up_to(loop, self.trips(loop.domain) * self._known(loop.domain.step, ONE))

    def before(self, loop: For, value: Expr) -> Expr:
        """Of the iterations below `value`, plus a constant. It rises with `value`."""
        return replace(self, reads_positions=True)._up_to(loop, value)

    def is_uneven(self, loop: For) -> bool:
        return bool(find(self.before(loop, loop.var), Load))

    def trips(self, domain: Domain) -> Expr:
        """Exact if the executor knows the domain, and else typical."""
        match domain:
            case LevelWalk(adjoins=True):
                return self._known(ceil_div(domain.total, maximum(domain.parents, 1)))
            case LevelWalk():
                return self.trips(domain.range)
            case Range(start, stop, step) if is_on_host(domain, self.local):
                return ceil_div(maximum(stop - start, 0), maximum(step, 1))
            case Range(_, Binary(BinaryOp.MIN, _, Const() as most)):  # A block at the edge is cut short.
                return most
        return _UNKNOWN_TRIPS

    def _known(self, expr: Expr, otherwise: Expr = _UNKNOWN_TRIPS) -> Expr:
        return expr if is_on_host(expr, self.local) else otherwise

    def _up_to(self, loop: For, value: Expr) -> Expr:
        return value * loop.work if loop.work else self._run(loop.body, _Visits(value, ONE, {loop.var: value}))

    def _run(self, body: Body, visits: _Visits) -> Expr:
        searches = [each for each in body if not isinstance(each, For | Reduce | If) and find(each, Search)]
        return visits.places * (visits.repeats * (1 + _SEARCH * len(searches)) + _ENTRY) + self._loops(body, visits)

    def _loops(self, body: Body, visits: _Visits) -> Expr:
        work: Expr = ZERO
        for statement in body:
            match statement:
                case For():
                    work += self._loop(statement, visits)
                case Reduce(_, inner):
                    work += self._loops(inner, visits)
                case If(_, if_true, if_false):
                    work += self._loops(if_true + if_false, visits)
                case While(body=inner) | CoIterate(body=inner):
                    for each in statement.walks if isinstance(statement, CoIterate) else ():
                        work += self._stepping(each.start, visits)
                    work += self._run(inner, replace(visits, repeats=visits.repeats * _UNKNOWN_TRIPS))
                case Let(_, value):
                    work += self._stepping(value, visits)
        return work

    def _stepping(self, start: Expr, visits: _Visits) -> Expr:
        """Of going through a list by other means than a counted loop, if `start` is its first position."""
        entries = self._entries(start, visits)
        return entries.places * entries.repeats * _LOOP if entries else ZERO

    def _loop(self, loop: For, visits: _Visits) -> Expr:
        domain = loop.domain
        if entries := self._entries(domain.start, visits):
            repeats = entries.repeats if domain.step == ONE else visits.repeats  # A slice's rows share its positions.
            inner = _Visits(entries.places, repeats, {loop.var: entries.places})
            return visits.places * _LOOP + self._run(loop.body, inner)
        if domain.start in visits.reached and domain.step == ONE:  # One strip of the loop around it.
            return self._run(loop.body, replace(visits, reached={loop.var: visits.reached[domain.start]}))
        trips = self.trips(Range(ZERO, domain.stop, domain.step) if domain.start in visits.reached else domain)
        if loop.is_tile and loop.most_trips:
            trips = Const(loop.most_trips)
        return self._run(loop.body, replace(visits, repeats=visits.repeats * trips))

    def _entries(self, start: Expr, visits: _Visits) -> _Visits | None:
        """The positions under the parents that have been reached, if `start` is the first under one of them."""
        match [load for load in find(start, Load) if load.buffer.owner]:
            case [Load(Buffer(owner=Owner(tensor, int(depth))) as positions, parent), *_]:
                sizes = (1, *tensor.encoding.block_sizes) if positions == tensor.positions(depth) else ()
                for (row, reached), size in product(visits.reached.items(), sizes):
                    if parent == row // size:
                        so_far, total = load_index(positions, reached // size), self._known(tensor.count(depth))
                        return _Visits(so_far if self.reads_positions else total, visits.repeats * size, {})
        return None
