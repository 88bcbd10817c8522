"""The GPU's accesses that LLVM cannot express: predicated loads, cache hints, and reductions without a result."""

from __future__ import annotations

import math

from sparsec.codegen.atomics import native_operation
from sparsec.codegen.formulas.bits import convert
from sparsec.codegen.formulas.complex_numbers import parts
from sparsec.codegen.kernel_writer import KernelWriter
from sparsec.codegen.llvm import Effect, Value, flattened, typed
from sparsec.codegen.memory_writer import Place
from sparsec.ir.loop import Bitcast
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import TRUE, cast, constant
from sparsec.ir.storage import Space
from sparsec.ir.types import DType, Kind, Type, with_lanes

WIDEST_ACCESS = 16
_CONSTRAINTS = {"bool": "b", "f32": "f", "f64": "d", 16: "h", 32: "r", 64: "l"}


def constraint(of: Type) -> str:
    """The class of register that inline assembly gets a scalar in."""
    return _CONSTRAINTS.get(str(of)) or _CONSTRAINTS[of.element.bits]


def _words(place: Place) -> Type:
    """The place's bytes, as the operands of one instruction."""
    flat = flattened(place.type)
    if flat.element.bits >= 32:
        return flat
    return with_lanes(DType.U32, place.bytes // 4) if place.bytes >= 4 else DType(f"u{8 * place.bytes}")


def _register(words: Type) -> DType:
    """PTX has no registers of one byte."""
    return DType.U16 if words is DType.U8 else words.element


def _spelled(words: Type, first: int) -> tuple[str, str]:
    """An instruction's suffix for these words, and its operand, numbered from `first`."""
    element = str(words.element).replace("i", "s")
    if words.lanes == 1:
        return element, f"${first}"
    return f"v{words.lanes}.{element}", "{" + ", ".join(f"${first + n}" for n in range(words.lanes)) + "}"


class NvptxMemoryWriter(KernelWriter):
    global_pointer = "ptr addrspace(1)"
    buffer_attributes = "align 16 "  # LLVM can then join the loads of neighbouring elements.
    scope = ' syncscope("device")'
    capability: int

    def lanes_at_once(self, place: Place) -> int:
        is_wide = place.is_whole and place.aligned
        return math.gcd(place.lanes, WIDEST_ACCESS // place.buffer.element.bytes) if is_wide else 1

    def alignment(self, place: Place) -> int:
        return place.bytes

    def load_at_once(self, place: Place) -> Value:
        """Memory that never changes is loaded without branches or effects, so that loads can merge and overlap."""
        if place.buffer not in self.read_only or (place.mask == TRUE and not place.streaming):
            return super().load_at_once(place)
        words = _words(place)
        register, count = _register(words), words.lanes
        suffix, destination = _spelled(words, 0)
        template = f"ld.global{'.cs' if place.streaming else ''}.nc.{suffix} {destination}, [${count}];"
        constraints, operands = [*[f"={constraint(register)}"] * count, "l"], [self.pointer(place)]
        if place.mask != TRUE:
            template = f"@${count + 1} {template}"
            constraints += ["b", *map(str, range(count))]
            operands += [typed(place.mask), *[typed(constant(0, register))] * count]
        loaded = self.function.assembly(template, [register] * count, constraints, operands, Effect.NONE)
        return self.value(Bitcast(cast(self.joined(loaded), words), place.type))

    def store_at_once(self, place: Place, value: Value) -> None:
        if not place.streaming or place.buffer.space is not Space.GLOBAL:
            super().store_at_once(place, value)
            return
        with self.function.when(place.mask):
            self._send("st.global.cs", place, self.value(Bitcast(value, _words(place))))

    def update_atomically(self, place: Place, monoid: Monoid, value: Value) -> None:
        element = place.buffer.element
        if element.kind is Kind.COMPLEX and monoid is Monoid.SUM:
            for lane, piece in enumerate(self.pieces(place, 1)):
                pair = self.joined([*map(self.value, parts(self.lanes(value, lane, 1)))])
                self.update_atomically(self.as_parts(piece), monoid, pair)
            return
        operation = self._reduction(monoid, element) if place.buffer.space is Space.GLOBAL else None
        if operation is None:
            super().update_atomically(place, monoid, value)
            return
        if element is DType.I64 and monoid is Monoid.SUM:  # PTX has only the unsigned sum, which wraps alike.
            value = self.value(convert(value, DType.U64))
        lanes = self.lanes_at_once(place) if element is DType.F32 and self.capability >= 90 else 1
        for number, piece in enumerate(self.pieces(place, lanes)):
            self._send(f"red.global.{operation}", piece, self.lanes(value, number * lanes, lanes))

    def compare_and_swap(self, place: Place, expected: Value, value: Value) -> Value:
        if place.bytes != 2:
            return super().compare_and_swap(place, expected, value)
        # LLVM would swap the whole word, and so contend with the element's neighbour.
        space, address = ("global", "l") if place.buffer.space is Space.GLOBAL else ("shared", "r")
        operands = self.pointer(place), typed(expected), typed(value)
        template, constraints = f"atom.{space}.cas.b16 $0, [$1], $2, $3;", ("=h", address, "h", "h")
        return self.function.assembly(template, [value.type], constraints, operands, Effect.WRITES)[0]

    def _reduction(self, monoid: Monoid, element: DType) -> str | None:
        """The operation of `red`, if it has one for the job."""
        if element is DType.F16 or (element is DType.BF16 and self.capability >= 90):
            return "add.noftz" if monoid is Monoid.SUM else None
        is_native = element.bits >= 32 and native_operation(monoid, element) not in (None, "and", "or")
        return monoid.op.name.lower() if is_native else None

    def _send(self, instruction: str, place: Place, words: Value) -> None:
        """Write an instruction that takes an address and a value."""
        suffix, source = _spelled(words.type, 1)
        register = _register(words.type)
        values = [self.value(cast(self.lanes(words, lane, 1), register)) for lane in range(words.type.lanes)]
        constraints = ["l", *[constraint(register)] * len(values)]
        operands = [self.pointer(place), *map(typed, values)]
        self.function.assembly(f"{instruction}.{suffix} [$0], {source};", [], constraints, operands, Effect.WRITES)
