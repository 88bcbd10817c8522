"""Variables, loads, stores and searches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace

from sparsec.codegen.arithmetic import ArithmeticWriter, lane_of
from sparsec.codegen.formulas.bits import convert
from sparsec.codegen.llvm import Register, Value, llvm_type, typed
from sparsec.ir.loop import Bitcast, Broadcast, Gallop, Load, Pack, Search, load_index
from sparsec.ir.scalar import TRUE, Const, Expr, Unary, UnaryOp, Var, cast, constant, maximum, minimum, select
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType, Type, with_lanes


@dataclass(frozen=True)
class Place:
    """Some lanes of a buffer, as `Load` describes them, with the index and the mask computed."""

    buffer: Buffer
    index: Value
    lanes: int = 1
    mask: Value = TRUE
    aligned: bool = False
    streaming: bool = False

    @property
    def type(self) -> Type:
        """As it lies in memory, where a `bool` is a byte."""
        return with_lanes(DType.U8 if self.buffer.element is DType.BOOL else self.buffer.element, self.lanes)

    @property
    def bytes(self) -> int:
        return self.buffer.element.bytes * self.lanes

    @property
    def is_whole(self) -> bool:
        """Whether the lanes are consecutive, and all or none of them are wanted."""
        return self.index.type.lanes == self.mask.type.lanes == 1


@dataclass(frozen=True)
class Variable(Expr):
    """A mutable variable: a stack slot, which LLVM turns into registers."""

    slot: str
    type: Type = INDEX


class MemoryWriter(ArithmeticWriter, ABC):
    """`variables` and `pointers` say what the names in scope stand for. A pointer is spelled with its type."""

    def __init__(self, native_halves: Iterable[DType]) -> None:
        super().__init__(native_halves)
        self.variables: dict[str, Value | Variable] = {}
        self.pointers: dict[str, str] = {}

    @abstractmethod
    def lanes_at_once(self, place: Place) -> int:
        """How many of the place's lanes one access can take. It divides their number."""

    @abstractmethod
    def alignment(self, place: Place) -> int:
        """What is known of the address of a place that one access takes."""

    def value(self, expr: Expr) -> Value:
        match expr:
            case Register() | Const():
                return expr
            case Var(name):
                return self.value(self.variables[name])
            case Variable(slot, of):
                return self.function.compute(of, f"load {llvm_type(of)}, {slot}")
            case Load(buffer, index, mask, _, aligned, streaming):
                return self.load(
                    Place(buffer, self.index(index), expr.type.lanes, self.value(mask), aligned, streaming)
                )
            case Search():
                return self._search(expr)
        return super().value(expr)

    def declare(self, hint: str, initial: Expr) -> Variable:
        variable = Variable(self.function.alloca(hint, llvm_type(initial.type)), initial.type)
        self.assign(variable, initial)
        return variable

    def assign(self, variable: Expr, value: Expr) -> None:
        found = self.variables[variable.name] if isinstance(variable, Var) else variable
        assert isinstance(found, Variable)
        self.function.do(f"store {typed(self.value(value))}, {found.slot}")

    def index(self, index: Expr) -> Value:
        return self.value(convert(index, INDEX))

    def pointer(self, place: Place) -> str:
        """One for each lane, if the index is a vector."""
        base, lanes = self.pointers[place.buffer.name], place.index.type.lanes
        pointer_type = base.rpartition(" ")[0]
        bounds = "inbounds " if place.mask == TRUE else ""
        name = self.function.define(
            f"getelementptr {bounds}{llvm_type(place.type.element)}, {base}, {typed(place.index)}"
        )
        return f"{pointer_type} {name}" if lanes == 1 else f"<{lanes} x {pointer_type}> {name}"

    def pieces(self, place: Place, lanes: int) -> list[Place]:
        """The place in runs of `lanes`. It is cut into single lanes, or else it is whole."""
        if lanes == place.lanes:
            return [place]
        pieces = []
        for first in range(0, place.lanes, lanes):
            index = lane_of(place.index, first) if place.index.type.lanes > 1 else place.index + first
            mask = self.value(lane_of(place.mask, first))
            pieces.append(replace(place, index=self.value(index), lanes=lanes, mask=mask))
        return pieces

    def load(self, place: Place) -> Value:
        stored = self.joined([self.load_at_once(piece) for piece in self.pieces(place, self.lanes_at_once(place))])
        return self.value(convert(stored, place.buffer.element))

    def store(self, place: Place, value: Value) -> None:
        stored, lanes = self.value(cast(value, place.type)), self.lanes_at_once(place)
        for number, piece in enumerate(self.pieces(place, lanes)):
            self.store_at_once(piece, self.lanes(stored, number * lanes, lanes))

    def load_at_once(self, place: Place) -> Value:
        if place.mask == TRUE:
            return self._unmasked_load(place)
        loaded = self.declare("loaded", constant(0, place.type))
        with self.function.when(place.mask):
            self.assign(loaded, self._unmasked_load(replace(place, mask=TRUE)))
        return self.value(loaded)

    def _unmasked_load(self, place: Place) -> Register:
        instruction = f"load {llvm_type(place.type)}, {self.pointer(place)}, align {self.alignment(place)}"
        return self.function.compute(place.type, instruction)

    def store_at_once(self, place: Place, value: Value) -> None:
        with self.function.when(place.mask):
            self.function.do(f"store {typed(value)}, {self.pointer(place)}, align {self.alignment(place)}")

    def _search(self, search: Search) -> Value:
        key = self.index(search.key)
        low, high = self.declare("low", self.value(search.start)), self.declare("high", self.value(search.stop))
        lanes = self.compared_at_once(search.buffer)
        if isinstance(search, Gallop):
            last = self.declare("last", low + lanes)
            is_below_key = (last < high) & (load_index(search.buffer, last, last < high) < key)
            start = self.value(low)
            with self.function.loop(lambda: self.value(is_below_key), may_unroll=False):
                self.assign(low, last + 1)
                self.assign(last, last * 2 - start + 1)
            self.assign(high, minimum(last, high))
        with self.function.loop(lambda: self.value(low + lanes < high), may_unroll=False):
            middle = self.value((low + high) >> 1)
            is_below = self.value(load_index(search.buffer, middle) < key)
            self.assign(low, select(is_below, middle + 1, low))
            self.assign(high, select(is_below, high, middle))
        if not lanes:
            return self.index(high)
        return self.index(minimum(low + self._count_below(search.buffer, low, high, key, lanes), high))

    def compared_at_once(self, buffer: Buffer) -> int:
        """How many elements a search takes in one last step, which has no branch to mispredict: 8, or else 0."""
        return 0

    def _count_below(self, buffer: Buffer, start: Expr, stop: Expr, key: Value, lanes: int) -> Value:
        element = buffer.element
        count = select(key > element.lowest, maximum(stop - start, 0), 0)
        numbers = Pack(tuple(Const(lane, DType.I32) for lane in range(lanes)))
        mask = self.value(numbers < Broadcast(cast(count, DType.I32), lanes))
        greatest = Broadcast(cast(minimum(key - 1, element.highest), element), lanes)
        are_below = mask & (Load(buffer, start, mask, lanes) <= greatest)
        return self.value(Unary(UnaryOp.POPCOUNT, cast(Bitcast(are_below, DType.U8), INDEX)))
