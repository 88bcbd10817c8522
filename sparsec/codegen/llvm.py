"""Writing one LLVM function: its types, values, blocks and calls.

This writes text, because `llvmlite.ir` cannot spell `bfloat`, the scopes of atomics or NVPTX's attributes.

In a register, a `bool` is an `i1`, `f16` and `bf16` are their bits in an `i16`, and complex numbers are a vector in
which real and imaginary parts alternate. So, `bool` apart, every value looks in a register as it does in memory.
"""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from functools import cache

from sparsec.ir.scalar import Const, Expr, Number
from sparsec.ir.types import INDEX, DType, Kind, Type, with_lanes

_SCALARS = {DType.BOOL: "i1", DType.F32: "float", DType.F64: "double"}
_NOT_IN_A_NAME = re.compile("^[^A-Za-z]|[^A-Za-z0-9.]")


@dataclass(frozen=True)
class Register(Expr):
    """A value that has been computed. As an expression, it can be an operand of further ones."""

    name: str
    type: Type = INDEX


Value = Register | Const


class Effect(Enum):
    """What inline assembly does besides giving its results, as the attributes of its call."""

    NONE = "nounwind willreturn memory(none)"
    STAYS = "nounwind willreturn memory(inaccessiblemem: readwrite)"
    """Nothing, but LLVM leaves it where it is."""
    WRITES = "nounwind willreturn memory(argmem: readwrite)"
    ANY = "nounwind convergent"


def flattened(of: Type) -> Type:
    """A complex type as the vector of its parts; any other as it is."""
    return with_lanes(of.element.real, 2 * of.lanes) if of.element.kind is Kind.COMPLEX else of


@cache
def llvm_type(of: Type) -> str:
    flat = flattened(of)
    scalar = _SCALARS.get(flat.element, f"i{flat.element.bits}")
    return scalar if flat.lanes == 1 else f"<{flat.lanes} x {scalar}>"


def overload(of: Type) -> str:
    """The type as the names of intrinsics spell it: `v4f32`."""
    flat = flattened(of)
    scalar = llvm_type(flat.element).replace("float", "f32").replace("double", "f64")
    return scalar if flat.lanes == 1 else f"v{flat.lanes}{scalar}"


def untyped(value: Value) -> str:
    if isinstance(value, Register):
        return value.name
    element, lanes = value.type.element, value.type.lanes
    if element.kind is Kind.COMPLEX:
        parts = [typed(Const(part, element.real)) for part in (value.value.real, value.value.imag)]
        return f"<{', '.join(parts * lanes)}>"
    literal = _literal(value.value, element)
    return literal if lanes == 1 else f"splat ({llvm_type(element)} {literal})"


def typed(value: Value) -> str:
    return f"{llvm_type(value.type)} {untyped(value)}"


def _literal(number: Number, of: DType) -> str:
    if of.kind is not Kind.REAL:
        return str(int(number.real))
    if of.bits > 16 and (of is DType.F64 or number.real in (0, 1, math.inf, -math.inf)):  # These need no rounding.
        return f"0x{struct.pack('>d', number.real).hex()}"
    import numpy as np

    with np.errstate(over="ignore"):
        rounded = np.array(float(number.real)).astype(of.numpy)
    return str(rounded.view(np.uint16)) if of.bits == 16 else f"0x{struct.pack('>d', float(rounded)).hex()}"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\\n\t]', lambda match: f"\\{ord(match[0]):02X}", text) + '"'


class Function:
    """The body of a function, and what it needs from the module around it."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self.templates: list[str] = []
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def body(self) -> str:
        return "\n".join(["{", "entry:", *self._allocas, *self._lines, "  ret void", "}"])

    @contextmanager
    def outlined(self, heading: str, functions: list[str]) -> Iterator[None]:
        """What is written meanwhile is the body of another function, which is added to `functions`."""
        own, (self._allocas, self._lines) = (self._allocas, self._lines), ([], [])
        yield
        functions.append(f"{heading} {self.body()}")
        self._allocas, self._lines = own

    def fresh(self, hint: str = "t") -> str:
        self._names += 1
        return f"%{_NOT_IN_A_NAME.sub('_', hint[:60])}.{self._names}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def define(self, instruction: str) -> str:
        self._names += 1
        name = f"%t.{self._names}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def compute(self, of: Type, instruction: str) -> Register:
        return Register(self.define(instruction), of)

    def alloca(self, hint: str, allocated: str) -> str:
        name = self.fresh(hint)
        self._allocas.append(f"  {name} = alloca {allocated}")
        return f"ptr {name}"

    def call(self, of: Type, intrinsic: str, *arguments: str) -> Register:
        """Call an intrinsic. LLVM declares those by itself."""
        return self.compute(of, f"call {llvm_type(of)} @llvm.{intrinsic}({', '.join(arguments)})")

    def assembly(
        self,
        template: str,
        results: Sequence[Type],
        constraints: Sequence[str],
        operands: Sequence[str],
        effect: Effect,
    ) -> list[Register]:
        self.templates.append(template)
        types = [llvm_type(result) for result in results]
        returned = f"{{{', '.join(types)}}}" if len(types) > 1 else types[0] if types else "void"
        if effect in (Effect.NONE, Effect.STAYS):
            callee = f'asm {_quoted(template)}, "{",".join(constraints)}"'
        else:
            callee = f'asm sideeffect {_quoted(template)}, "{",".join([*constraints, "~{memory}"])}"'
        call = f"call {returned} {callee}({', '.join(operands)}) {effect.value}"
        if not results:
            self.do(call)
            return []
        name = self.define(call)
        if len(results) == 1:
            return [Register(name, results[0])]
        return [self.compute(of, f"extractvalue {returned} {name}, {place}") for place, of in enumerate(results)]

    def start(self, label: str) -> None:
        self._lines.append(f"{label.removeprefix('%')}:")

    def branch(self, condition: Value, if_true: str, if_false: str, is_rare: bool = False) -> None:
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        self.do(f"br {typed(condition)}, label {if_true}, label {if_false}{weights}")

    @contextmanager
    def when(self, condition: Value, is_rare: bool = False) -> Iterator[None]:
        if isinstance(condition, Const) and condition.value:
            yield
            return
        then, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, then, after, is_rare)
        self.start(then)
        yield
        self.do(f"br label {after}")
        self.start(after)

    @contextmanager
    def loop(self, condition: Callable[[], Value], may_unroll: bool = True) -> Iterator[None]:
        test, body, after = self.fresh("test"), self.fresh("loop"), self.fresh("after")
        self.do(f"br label {test}")
        self.start(test)
        self.branch(condition(), body, after)
        self.start(body)
        yield
        self.do(f"br label {test}{'' if may_unroll else ', !llvm.loop !0'}")
        self.start(after)
        # Vectorising would unroll the loop too.
        self.declarations.add(
            '!0 = distinct !{!0, !{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.isvectorized", i32 1}}'
        )
