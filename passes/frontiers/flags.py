"""From a vector of flags to a list, on one thread of the CPU."""

from __future__ import annotations

from sparsec.ir.loop import Horizontal, Load, Range, Set, Store
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import Const, Expr, Var, cast
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType, Vector
from sparsec.passes.builder import Builder

_AT_ONCE = 32


def list_flagged(code: Builder, flags: Buffer, places: Range, listed: Buffer) -> Var:
    """List the places whose flags are 1 and not 0, and return how many they are. The list needs room for one more."""
    length = code.declare("length", 0)
    rest = code.let("rest", places.stop - (places.stop - places.start) % _AT_ONCE)

    def take(place: Expr) -> None:
        code.add(Store(listed, length, cast(place, listed.element)))
        code.add(Set(length, length + cast(Load(flags, place), INDEX)))

    with code.loop("first", Range(places.start, rest, Const(_AT_ONCE)), unroll=1) as first:
        is_any = Horizontal(Monoid.ANY, cast(Load(flags, first, lanes=_AT_ONCE), Vector(DType.BOOL, _AT_ONCE)))
        with code.when(is_any), code.loop("e", _AT_ONCE, unroll=8) as number:
            take(first + number)
    with code.loop("e", Range(rest, places.stop), unroll=1) as place:
        take(place)
    return length
