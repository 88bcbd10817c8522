"""Finds, before anything is lowered, a type for each inferred temporary that holds all that is assigned to it.

Kinds are settled first, and widths after them. Otherwise the `0` of `t = 0; t += x` would make `t + 1` an `i32` for a
while, which an `f32` cannot hold, and `t` would end as `f64`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from sparsec.diagnostics import SourceError
from sparsec.frontend import syntax
from sparsec.frontend.call_checker import stand_ins
from sparsec.frontend.fixed_point import settle
from sparsec.frontend.promotion import Promotion, as_integers
from sparsec.frontend.statement_checker import with_written_sums
from sparsec.frontend.symbols import Scope
from sparsec.frontend.syntax import Apply, Assignment, Declaration, Element, Literal, Name, Term
from sparsec.ir.encodings import dense
from sparsec.ir.scalar import ZERO, Expr
from sparsec.ir.storage import TensorDecl
from sparsec.ir.types import DType, Kind

_NARROW = {Kind.BOOL: DType.BOOL, Kind.INTEGER: DType.I32, Kind.REAL: DType.F32, Kind.COMPLEX: DType.C64}
_WIDE = {Kind.BOOL: DType.BOOL, Kind.INTEGER: DType.I64, Kind.REAL: DType.F64, Kind.COMPLEX: DType.C128}
_EXACT_IN_F32 = 2**24


@dataclass(frozen=True)
class _Flow:
    """One assignment to an inferred temporary. `reads` has the ranks of the tensors that it names."""

    target: str
    value: Term
    terms: tuple[Term, ...]
    reads: Mapping[str, int]


class TemporaryTypes:
    """A faulty statement is passed over: lowering reports it."""

    def __init__(self, kernel: syntax.Kernel, sizes: dict[str, Expr]) -> None:
        self._sizes = sizes
        self.types: dict[str, DType] = {}
        """Of all tensors, the declared ones too."""
        flows = list(self._flows(kernel))
        inferred = {flow.target for flow in flows}
        calls = [each for each in syntax.flattened(kernel.body) if isinstance(each, syntax.Call)]
        self.whole = inferred - {target.name for call in calls for target in call.targets}
        """The temporaries whose values are whole numbers, though literals such as `2.0` may make them real."""
        self._without_precision = set(inferred)
        settle(flows, self._raise_kind)
        settle(flows, self._find_precision)
        for name in self._without_precision:
            if self.types[name].kind >= Kind.REAL:
                self.types[name] = _WIDE[self.types[name].kind]
        settle(flows, self._widen)
        settle(flows, self._find_fractions)

    def _flows(self, kernel: syntax.Kernel) -> Iterator[_Flow]:
        ranks: dict[str, int] = {}
        inferred: set[str] = set()
        written = syntax.flattened(kernel.body)
        body = (part for each in written for part in (stand_ins(each) if isinstance(each, syntax.Call) else (each,)))
        for statement in (*kernel.arguments, *kernel.results, *body):
            if isinstance(statement, Declaration) and statement.name.name not in ranks:
                self.types[statement.name.name] = statement.dtype
                ranks[statement.name.name] = len(statement.shape)
            elif isinstance(statement, syntax.Iteration):
                self.types[statement.counter.name], ranks[statement.counter.name] = DType.I64, 0
            elif isinstance(statement, Assignment):
                name = statement.target.name
                if name in inferred or name not in ranks:
                    with suppress(SourceError):
                        yield self._flow(statement, ranks)
                    inferred.add(name)
                    self.types.setdefault(name, DType.BOOL)
                    ranks.setdefault(name, len(statement.target.subscripts))

    def _flow(self, statement: Assignment, ranks: Mapping[str, int]) -> _Flow:
        value, condition = with_written_sums(statement, {*self._sizes, *(n for n in ranks if not ranks[n])})
        if statement.op != "=":
            value = Apply(statement.span, statement.op[0], (statement.target, value))
        terms = (value, condition) if condition else (value,)
        names = {term.name for term in syntax.subterms(terms) if isinstance(term, Name | Element)}
        return _Flow(statement.target.name, value, terms, {name: ranks[name] for name in names & ranks.keys()})

    def _scope(self, flow: _Flow) -> Scope:
        """Only types and ranks matter here."""
        tensors = {
            name: TensorDecl(name, self.types[name], (ZERO,) * rank, dense(rank)) for name, rank in flow.reads.items()
        }
        return Scope(self._sizes, tensors, assigned=set(tensors), whole=self.whole)

    def _own_type(self, flow: _Flow, value: Term) -> DType:
        try:
            promotion = Promotion(self._scope(flow), flow.terms)
            return promotion.computing_type(promotion.demand(value))
        except SourceError:
            return DType.BOOL

    def _retype(self, name: str, dtype: DType) -> bool:
        old, self.types[name] = self.types[name], dtype
        return old is not dtype

    def _raise_kind(self, flow: _Flow) -> bool:
        kind = max(self.types[flow.target].kind, self._own_type(flow, flow.value).kind)
        return self._retype(flow.target, _NARROW[kind])

    def _find_precision(self, flow: _Flow) -> bool:
        """Literals bring none, so `t = 0; t += 0.1` is `f64`, as `t = 0.1` is."""
        scope = self._scope(flow)
        for name in self._without_precision.intersection(scope.tensors):
            scope.tensors[name] = replace(scope.tensors[name], dtype=DType.BOOL)
        with suppress(SourceError):
            if flow.target in self._without_precision and Promotion(scope, flow.terms).has_precision:
                self._without_precision.remove(flow.target)
                return True
        return False

    def _widen(self, flow: _Flow) -> bool:
        own, kind = self._own_type(flow, flow.value), self.types[flow.target].kind
        is_small = isinstance(flow.value, Literal) and abs(flow.value.value) <= _EXACT_IN_F32
        is_wide = own.real.bits == 64 or (own.kind is Kind.INTEGER and kind >= Kind.REAL and not is_small)
        return is_wide and self._retype(flow.target, _WIDE[kind])

    def _find_fractions(self, flow: _Flow) -> bool:
        if flow.target not in self.whole:
            return False
        if self._own_type(flow, as_integers(flow.value, self._scope(flow))).kind <= Kind.INTEGER:
            return False
        self.whole.remove(flow.target)
        return True
