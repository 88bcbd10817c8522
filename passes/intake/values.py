"""Give values their declared type. A verdict other than zero says that one may not fit."""

from __future__ import annotations

import math

from sparsec.ir.loop import Bitcast, Body, Extract, Load, Set, Store
from sparsec.ir.scalar import FALSE, Expr, Unary, UnaryOp, any_of, cast, constant, equal, minimum, unequal
from sparsec.ir.storage import Buffer
from sparsec.ir.types import DType, Kind, Vector
from sparsec.passes.builder import Builder
from sparsec.passes.intake.shares import COUNT, builder, even_share, report


class Converter:
    """Stores values in `stored`, and notes without a branch whether any changed by more than rounding."""

    def __init__(self, b: Builder, to: DType) -> None:
        self._b, self._stored, self._faults = b, Buffer("stored", to), b.declare("faults", constant(0, DType.I32))

    def store(self, at: Expr, value: Expr) -> None:
        value = self._b.let("value", value)
        converted = self._b.let("converted", cast(value, self._stored.element))
        self._b.add(Store(self._stored, at, converted))
        self.note(_is_changed(value, converted))

    def note(self, is_faulty: Expr) -> None:
        self._b.add(Set(self._faults, self._faults | cast(is_faulty, DType.I32)))

    def report(self) -> None:
        report(self._b, 1, unequal(self._faults, 0))


def convert(of: DType, to: DType) -> Body:
    """`count` `values` into `stored`."""
    b = builder()
    converter = Converter(b, to)
    with b.loop("entry", even_share(b, COUNT)) as entry:
        converter.store(entry, Load(Buffer("values", of), entry))
    converter.report()
    return b.body


def find_false() -> Body:
    """Among `count` `values`."""
    b = builder()
    least = b.declare("least", constant(1, DType.U8))
    with b.loop("entry", even_share(b, COUNT)) as entry:
        b.add(Set(least, minimum(least, Load(Buffer("values", DType.U8), entry))))
    report(b, 1, equal(least, 0))
    return b.body


def _is_changed(value: Expr, converted: Expr) -> Expr:
    of, to = value.type.element, converted.type.element
    if of is to or DType.BOOL in (of, to):
        return FALSE
    if Kind.COMPLEX in (of.kind, to.kind):
        before, after = _parts(value), _parts(converted)
        dropped = [unequal(part, 0) for part in before[len(after) :]]
        return any_of([*map(_is_changed, before, after), *dropped])
    if to.kind is Kind.REAL:
        is_finite = _magnitude(value) < math.inf if of.kind is Kind.REAL else ~FALSE
        return FALSE if to.holds(of) else is_finite & equal(_magnitude(converted), math.inf)
    if of.kind is Kind.REAL:
        exact = cast(value, DType.F64)
        return unequal(cast(converted, DType.F64), exact) | (exact >= 2.0**63)
    return (value < max(to.lowest, of.lowest)) | (value > min(to.highest, of.highest))


def _parts(number: Expr) -> list[Expr]:
    of = number.type.element
    return [Extract(Bitcast(number, Vector(of.real, 2)), part) for part in (0, 1)] if of is not of.real else [number]


def _magnitude(real: Expr) -> Expr:
    return Unary(UnaryOp.ABS, real)
