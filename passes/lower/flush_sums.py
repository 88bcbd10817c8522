"""The `flush-sums` pass."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from sparsec.ir.loop import (
    Accumulate,
    Accumulator,
    AnyLoop,
    Body,
    CoIterate,
    Drain,
    For,
    If,
    Kernel,
    Let,
    Load,
    Range,
    Reduce,
    Scratch,
    Set,
    Stmt,
    Store,
    While,
)
from sparsec.ir.node import Node, Tree, children, find, map_children, substitute, walk
from sparsec.ir.program import Program
from sparsec.ir.scalar import FALSE, TRUE, Const, Expr, Var, all_of, cast, ceil_div, maximum, minimum
from sparsec.ir.steps import Branch, Steps
from sparsec.ir.storage import Space
from sparsec.ir.types import DType
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.nests import is_on_host, map_kernels, most_trips, outer_accumulators, reads_coordinates
from sparsec.passes.base import Pass, Remarks, Stage
from sparsec.passes.builder import Builder, Names
from sparsec.passes.schedule.wide_totals import LONGEST_CHAIN, WideTotals, can_drift
from sparsec.targets.target import Target

_STRIP = LONGEST_CHAIN // 4
"""A sum may take two strips between flushes, and schedules combine sums of parts in sums of their own."""
_FEW_TERMS = LONGEST_CHAIN // 2
_NONE = Const(0, DType.I32)


@dataclass(frozen=True)
class FlushSums(Pass):
    """Keep long sums in single precision accurate, by moving what they hold to double precision now and then.

    reduce acc:                     reduce acc:
      for p in row:           ->      for each strip of 1024 in row:
        accumulate acc, a[p]            for p in strip: accumulate acc, a[p]
                                        if there are several: total += f64(drain acc)
                                      if there were: accumulate acc, f32(total)
    """

    name = "flush-sums"
    stage = Stage.LOWER

    def run(self, program: Program, remarks: Remarks) -> Program:
        names = Names(program)
        labels: dict[str, None] = {}

        def flushed(kernel: Kernel) -> Steps:
            nests = list(_long_nests(kernel.body))
            if not nests:
                return (kernel,)
            labels[kernel.label] = None
            # Even a flush that never runs takes registers. Where the sizes tell, short sums have their own code.
            short = {loop: holds for loop, sums in nests if (holds := _is_short(loop, sums, kernel))}
            flushing = _flushing(kernel, (), names)
            if not short:
                return (flushing,)
            is_plain = all(loop in short for loop, _ in nests)
            usual = kernel if is_plain else _flushing(kernel, short, names)
            are_short = all_of(dict.fromkeys(short.values()))
            if not program.target.register_file:  # Else a kernel's hungriest path decides how many threads fit.
                return (replace(kernel, body=(If(~are_short, flushing.body, usual.body, is_rare=True),)),)
            return (Branch(are_short, (usual,), (replace(flushing, name=names.fresh(f"{kernel.name}.long")),)),)

        steps = map_kernels(program.steps, flushed)
        for label in labels:
            remarks.applied(label, f"a long sum is flushed to double precision after each {_STRIP} terms")
        if not labels:
            remarks.declined(None, "no sum in single precision can be long")
        return replace(program, steps=steps) if labels else program


def _long_sums(loop: AnyLoop) -> list[Accumulator]:
    """The sums from outside the loop to which it may add too many terms."""
    sums = (each for each in outer_accumulators(loop) if can_drift(each.monoid, each.var.type))
    return [each for each in sums if _terms_of(each, (loop,)) > _FEW_TERMS]


def _long_nests(body: Body) -> Iterator[tuple[AnyLoop, list[Accumulator]]]:
    for statement in body:
        if isinstance(statement, AnyLoop) and (sums := _long_sums(statement)):
            yield statement, sums
        yield from _long_nests(tuple(child for child in children(statement) if isinstance(child, Stmt)))


def _is_short(loop: AnyLoop, sums: Sequence[Accumulator], kernel: Kernel) -> Expr | None:
    """A condition for the executor under which the loop needs no flush, if there is one."""
    if not isinstance(loop, For) or (each_turn := _terms(loop.body, sums)) > _STRIP:
        return None
    condition = loop.domain.stop <= loop.domain.step * _strip(each_turn)  # No loop starts below 0.
    for let in reversed(find(kernel, Let)):
        condition = substitute(condition, {let.var: let.value})
    return condition if is_on_host(condition, defined_in(kernel)) else None


def _flushing(kernel: Kernel, short: Collection[Stmt], names: Names) -> Kernel:
    """The kernel, flushing in all its long loops but those that are known to be `short`."""

    def visit(node: Node, flushed: frozenset[Accumulator]) -> Tree:
        if not isinstance(node, AnyLoop | If | Reduce):
            return node
        long = _long_sums(node) if isinstance(node, AnyLoop) and node not in short else []
        sums = [each for each in long if each not in flushed]
        node = map_children(node, lambda child: visit(child, flushed.union(sums)))
        if not sums:
            return node
        assert isinstance(node, AnyLoop)
        if not isinstance(node, For) or not _is_light(node, names.target) or _is_short(node, sums, kernel):
            return _Flushing.of(node, sums, names)
        is_long = node.domain.stop - node.domain.start > node.domain.step * _strip(_terms(node.body, sums))
        flushing = _Flushing.of(replace(node, unroll=min(node.unroll, 2)), sums, names)
        return If(is_long, flushing, (node,), is_rare=True)

    body, grid = map_children(kernel.body, lambda statement: visit(statement, frozenset())), kernel.grid
    if names.target.register_file and grid and not grid.min_blocks:
        grid = replace(grid, min_blocks=1)  # Else ptxas spills the totals, to stay at a round number of registers.
    return replace(kernel, body=body, grid=grid)


def _is_light(loop: For, target: Target) -> bool:
    """Whether a few turns are so little work that a loop over strips around them would show."""
    lanes = sum(each.var.type.lanes for each in outer_accumulators(loop))
    is_narrow = lanes <= (32 if not target.register_file else 4 if reads_coordinates(loop) else 16)
    return is_narrow and not any(isinstance(node, While | CoIterate) or _is_rolled(node) for node in walk(loop.body))


def _is_rolled(node: Node) -> bool:
    return isinstance(node, For) and most_trips(node) > node.unroll


def _terms(body: Body, sums: Sequence[Accumulator]) -> float:
    """The most terms that the body can add to one of the sums."""
    return max(_terms_of(each, body) for each in sums)


def _terms_of(total: Accumulator, body: Body) -> float:
    terms = 0.0
    for statement in body:
        match statement:
            case Accumulate(accumulator):
                terms += accumulator == total
            case If(_, if_true, if_false):
                terms += max(_terms_of(total, if_true), _terms_of(total, if_false))
            case Reduce(_, inner):
                terms += _terms_of(total, inner)
            case For(body=inner) | While(body=inner) | CoIterate(body=inner) if each_turn := _terms_of(total, inner):
                terms += each_turn * (max(most_trips(statement), 1) if isinstance(statement, For) else math.inf)
    return terms


def _strip(each_turn: float) -> int:
    return max(_STRIP // int(each_turn), 1)


@dataclass(frozen=True)
class _Flushing:
    """Writes one nest of loops. `taken` counts the terms since the last flush, unless the nest is one counted loop."""

    code: Builder
    sums: Sequence[Accumulator]
    is_first: Var
    taken: Var | None
    totals: Mapping[DType, WideTotals]

    @staticmethod
    def of(loop: AnyLoop, sums: Sequence[Accumulator], names: Names) -> Body:
        code = Builder(names)
        lanes = Counter(each.var.type.element for each in sums for _ in range(each.var.type.lanes))
        totals = {element: WideTotals(code, element, count) for element, count in lanes.items()}
        is_single = isinstance(loop, For) and _terms(loop.body, sums) <= _STRIP
        taken = None if is_single else code.declare("taken", _NONE)
        flushing = _Flushing(code, sums, code.declare("is_first", TRUE), taken, totals)
        flushing._loop(loop)
        if taken:
            with code.when(~flushing.is_first, is_rare=True):
                flushing._flush(is_last=TRUE)
        return code.body

    def _loop(self, loop: AnyLoop) -> None:
        code, each_turn = self.code, _terms(loop.body, self.sums)
        if isinstance(loop, For) and each_turn <= _STRIP:
            self._in_strips(loop, int(each_turn))
            return
        with code.nested() as body:
            uncounted = self._statements(loop.body)
            if uncounted:
                self._count(_NONE + uncounted)
        code.add(replace(loop, body=tuple(body)))

    def _statements(self, body: Body) -> int:
        """Write a body whose long loops count their own terms, and return how many others it can add."""
        uncounted = 0
        for statement in body:
            if (terms := _terms((statement,), self.sums)) <= _STRIP:
                self.code.add(statement)
                uncounted += int(terms)
            elif isinstance(statement, AnyLoop):
                self._loop(statement)
            elif isinstance(statement, Reduce):
                with self.code.reduce(*statement.accumulators):
                    uncounted += self._statements(statement.body)
            else:
                assert isinstance(statement, If)
                with self.code.nested() as if_true:
                    uncounted += self._statements(statement.if_true)
                with self.code.nested() as if_false:
                    uncounted += self._statements(statement.if_false)
                self.code.add(replace(statement, if_true=tuple(if_true), if_false=tuple(if_false)))
        return uncounted

    def _in_strips(self, loop: For, each_turn: int) -> None:
        code, domain = self.code, loop.domain
        first, stop = code.declare("first", domain.start), code.let("stop", domain.stop)
        step = code.let("step", domain.step)
        span = step * _strip(each_turn)
        is_long, goes_on = code.let("is_long", stop - first > span), code.declare("goes_on", TRUE)
        last = code.declare("last", stop)
        with code.when(is_long, is_rare=True):
            code.add(Set(last, first + span))
        with code.while_(goes_on):
            code.add(replace(loop, domain=Range(first, last, step), most_trips=_strip(each_turn)), Set(goes_on, FALSE))
            if self.taken:
                self._count(cast(ceil_div(maximum(last - first, 0), step), _NONE.type) * each_turn)
            with code.when(is_long, is_rare=True):
                code.add(Set(goes_on, last < stop), Set(first, last), Set(last, last + minimum(stop - last, span)))
                if not self.taken:
                    self._flush(is_last=~goes_on)

    def _count(self, terms: Expr) -> None:
        assert self.taken
        self.code.add(Set(self.taken, self.taken + terms))
        with self.code.when(self.taken >= _STRIP, is_rare=True):
            self._flush(is_last=FALSE)
            self.code.add(Set(self.taken, _NONE))

    def _flush(self, is_last: Expr) -> None:
        code = self.code
        for element, totals in self.totals.items():
            sums = [each for each in self.sums if each.var.type.element is element]
            *places, count = accumulate((each.var.type.lanes for each in sums), initial=0)
            code.add(Scratch(staged := code.names.buffer("staged", element, Space.PRIVATE), count))
            for each, place in zip(sums, places, strict=True):
                held = code.names.var("held", each.var.type)
                code.add(Drain(held, each), Store(staged, Const(place), held))
            totals.flush(staged, count, self.is_first, is_last)
            for each, place in zip(sums, places, strict=True) if is_last != FALSE else ():
                code.add(Accumulate(each, Load(staged, Const(place), lanes=each.var.type.lanes)))
        code.add(Set(self.is_first, FALSE))
