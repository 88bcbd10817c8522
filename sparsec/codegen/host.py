"""Kernels for the host.

A kernel is `void kernel(int64_t *arguments, int64_t first, int64_t stop, int64_t blocks)`. It runs the blocks from
`first` up to `stop`, of a launch of `blocks`. Each argument is an integer or the address of a buffer.
"""

from __future__ import annotations

from dataclasses import replace

from sparsec.codegen.formulas.bits import MultiplyAdd
from sparsec.codegen.kernel_writer import KernelWriter, scratches
from sparsec.codegen.llvm import Function, Register, Value, flattened, llvm_type, overload, typed, untyped
from sparsec.codegen.memory_writer import Place
from sparsec.codegen.toolchain import host_machine
from sparsec.ir.loop import (
    Accumulate,
    Barrier,
    Broadcast,
    For,
    GridAxis,
    GridValue,
    Horizontal,
    Kernel,
    Prefetch,
    Set,
    Stmt,
    Store,
)
from sparsec.ir.node import find
from sparsec.ir.scalar import FALSE, TRUE, ZERO, Expr, Var, constant, equal, select
from sparsec.ir.steps import Launch
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX, DType, Kind
from sparsec.ir.variables import free_variables
from sparsec.targets.host import CACHE_LINE
from sparsec.targets.target import Target

_STACK_BYTES = 7 << 20
"""A thread usually has 8 MiB. The largest tile takes 2, and the wide totals of its sums twice that."""
_ZERO_BYTES = _STREAMED_BYTES = 16
_SPINS_A_YIELD = 256


class HostWriter(KernelWriter):
    has_shuffles = divides_reals_faster = True

    def __init__(self, kernel: Kernel, symbol: str, target: Target) -> None:
        host = host_machine()
        is_arm = host.has("neon")
        super().__init__(kernel, symbol, [DType.F16] if is_arm or host.has("f16c") else [])
        self.attributes = f'nounwind "min-legal-vector-width"="{8 * target.product_vector_bytes}"'
        self.outlined: list[str] = []
        self.masks_loads = host.has("avx2")
        self.has_multiply_add = is_arm or host.has("fma")

    def write(self) -> Launch:
        assert self.grid.threads == 1, "a block on the host has one thread"
        launch = super().write()
        self.require_room(self.stack_bytes, _STACK_BYTES, "bytes of stack")
        return launch

    def definition(self) -> str:
        """One block is a function of its own, because only parameters can say that buffers do not overlap."""
        signature, attributes = ", ".join([*self.signature, "i64 %block", "i64 %blocks"]), self.attributes
        block = f"define internal void @{self.symbol}.block({signature}) alwaysinline {attributes}"
        entry = f"define void @{self.symbol}(ptr %arguments, i64 %first, i64 %stop, i64 %blocks) {attributes}"
        return "\n".join([*self.outlined, f"{block} {self.function.body()}", f"{entry} {self._entry()}"])

    def _entry(self) -> str:
        entry, arguments = Function(), []
        for number, parameter in enumerate(self.parameters):
            of = "i64" if isinstance(parameter, Var) else "ptr"
            slot = entry.define(f"getelementptr i64, ptr %arguments, i64 {number}")
            arguments.append(f"{of} {entry.define(f'load {of}, ptr {slot}')}")
        counter = entry.alloca("next", "i64")
        entry.do(f"store i64 %first, {counter}")

        def any_left() -> Value:
            entry.do(f"%block = load i64, {counter}")
            return entry.compute(DType.BOOL, "icmp slt i64 %block, %stop")

        with entry.loop(any_left):
            entry.do(f"call void @{self.symbol}.block({', '.join([*arguments, 'i64 %block', 'i64 %blocks'])})")
            entry.do(f"store i64 {entry.define('add nsw i64 %block, 1')}, {counter}")
        if any(store.streaming for store in find(self.kernel.body, Store)) and host_machine().has("sse"):
            entry.do("call void @llvm.x86.sse.sfence()")  # Nothing else orders such stores before the task's end.
        return entry.body()

    def value(self, expr: Expr) -> Value:
        if isinstance(expr, GridValue):
            return ZERO if expr.axis is GridAxis.THREAD else Register(f"%{expr.axis.value}")
        if isinstance(expr, Horizontal) and expr.type is DType.BOOL:
            operation = "and" if expr.monoid.identity(DType.BOOL).value else "or"
            lanes = self.value(expr.vector)
            return self.function.call(DType.BOOL, f"vector.reduce.{operation}.{overload(lanes.type)}", typed(lanes))
        return super().value(expr)

    def statement(self, statement: Stmt) -> None:
        match statement:
            case Barrier():
                pass  # One thread has no other to wait for.
            case Prefetch(buffer, index):
                pointer = self.pointer(Place(buffer, self.index(index), mask=FALSE))
                self.function.do(f"call void @llvm.prefetch.p0({pointer}, i32 0, i32 3, i32 1)")
            case For(is_outlined=True) if not _changes_outer_variables(statement):
                self._call(replace(statement, is_outlined=False))
            case _:
                super().statement(statement)

    def _call(self, loop: For) -> None:
        """Its parameters have the names that their values have here."""
        values = {var.name: self.rounded(self.value(var)) for var in free_variables(loop)}
        own = {scratch.buffer: scratch for scratch in scratches(loop.body)}
        passed = {typed(value): typed(value) for value in values.values() if isinstance(value, Register)}
        passed |= {each: each for each in ("i64 %block", "i64 %blocks")}
        for buffer in dict.fromkeys(each for each in find(loop, Buffer) if each not in own):
            if pointer := self.pointers.get(buffer.name):
                passed[pointer] = pointer.replace(" ", " noalias readonly ") if buffer in self.read_only else pointer
        name, outside = f"@{self.symbol}.{self.function.fresh('loop')[1:]}", (self.variables, self.pointers)
        self.function.do(f"call void {name}({', '.join(passed)})")
        self.variables, self.pointers = {**values}, {**self.pointers}
        heading = f"define internal void {name}({', '.join(passed.values())}) noinline {self.attributes}"
        with self.function.outlined(heading, self.outlined):
            for scratch in own.values():
                self.scratch(scratch)
            self.statement(loop)
        self.variables, self.pointers = outside

    def relax(self, spins: Value) -> None:
        """Now and then it yields, in case the awaited thread needs this core."""
        if host_machine().has("sse2"):
            self.function.do("call void @llvm.x86.sse2.pause()")
        self.function.declarations.add("declare i32 @sched_yield()")
        with self.function.when(self.value(equal(spins % _SPINS_A_YIELD, 0))):
            self.function.define("call i32 @sched_yield()")

    def apart(self, value: Value) -> Value:
        return self.intrinsic("arithmetic.fence", value)

    def relu(self, x: Value) -> Value:
        """On x86 this is shorter than a maximum that orders the two zeros."""
        return self.value(select(x <= 0, 0, x))

    def complex_product(self, left: Value, right: Value, is_fused: bool) -> Value:
        """The same operations, with the parts left where they lie: taking them apart takes slow shuffles."""
        if left.type.lanes == 1:
            return super().complex_product(left, right, is_fused)
        flat = flattened(left.type)
        x, y, places = Register(untyped(left), flat), Register(untyped(right), flat), range(flat.lanes)
        real = self.shuffled(flat, x, x, [place & ~1 for place in places])
        signed = [place + 1 + flat.lanes if place % 2 == 0 else place for place in places]
        crossed = self.shuffled(flat, x, self.value(-x), signed) * self.shuffled(flat, y, y, [n ^ 1 for n in places])
        product = self.value(MultiplyAdd(real, y, crossed) if is_fused else real * y + crossed)
        return Register(untyped(product), left.type)

    def lanes_at_once(self, place: Place) -> int:
        return place.lanes if place.index.type.lanes == 1 or place.buffer.element.kind is not Kind.COMPLEX else 1

    def compared_at_once(self, buffer: Buffer) -> int:
        return 8 if self.masks_loads and buffer.element in (DType.I32, DType.U32) else 0

    def alignment(self, place: Place) -> int:
        """No more than any NumPy array has: vector moves are as fast without a promise."""
        return place.buffer.element.real.bytes

    def load_at_once(self, place: Place) -> Value:
        if place.is_whole and place.mask != TRUE and place.bytes <= _ZERO_BYTES:
            return self._load_without_branch(place)
        if place.is_whole:
            return super().load_at_once(place)
        intrinsic, operands = self._masked(place, "load", "gather")
        return self.function.call(place.type, intrinsic, operands, typed(constant(0, place.type)))

    def _load_without_branch(self, place: Place) -> Value:
        """Read zeros from elsewhere if the mask is false. Masks follow the data, so a branch would be mispredicted."""
        self.function.declarations.add(f"@zeros = private global [{_ZERO_BYTES} x i8] zeroinitializer, align 16")
        self.function.declarations.add("@llvm.compiler.used = appending global [1 x ptr] [ptr @zeros]")
        self.function.declarations.add("!1 = !{}")
        chosen = self.function.define(
            f"select {typed(place.mask)}, {self.pointer(place)}, ptr @zeros, !unpredictable !1"
        )
        return self.function.compute(
            place.type, f"load {llvm_type(place.type)}, ptr {chosen}, align {self.alignment(place)}"
        )

    def store_at_once(self, place: Place, value: Value) -> None:
        if place.is_whole and place.streaming and place.mask == TRUE and place.bytes % CACHE_LINE == 0:
            self._store_past_caches(place, value)
        elif place.is_whole:
            super().store_at_once(place, value)
        else:
            intrinsic, operands = self._masked(place, "store", "scatter")
            self.function.do(f"call void @llvm.{intrinsic}({typed(value)}, {operands})")

    def _store_past_caches(self, place: Place, value: Value) -> None:
        """Such stores need alignment, and NumPy gives no more than 16 bytes. Adjacent ones join into whole lines."""
        pointer = self.pointer(place)
        address = self.function.compute(INDEX, f"ptrtoint {pointer} to i64")
        is_aligned = self.value(equal(address % _STREAMED_BYTES, 0))
        self.function.declarations.add("!2 = !{i32 1}")
        with self.function.when(is_aligned):
            self.function.do(f"store {typed(value)}, {pointer}, align {_STREAMED_BYTES}, !nontemporal !2")
        with self.function.when(self.value(~is_aligned)):
            super().store_at_once(place, value)

    def _masked(self, place: Place, consecutive: str, scattered: str) -> tuple[str, str]:
        """The intrinsic for an access with a mask or an index for each lane, and its address and mask."""
        if place.mask.type.lanes == 1:
            place = replace(place, mask=self.value(Broadcast(place.mask, place.lanes)))
        name, pointers = (consecutive, "p0") if place.index.type.lanes == 1 else (scattered, f"v{place.lanes}p0")
        pointer_type, _, pointer = self.pointer(place).rpartition(" ")
        mask = self.for_parts(place.mask, place.type)
        operands = f"{pointer_type} align {self.alignment(place)} {pointer}, {typed(mask)}"
        return f"masked.{name}.{overload(place.type)}.{pointers}", operands


def _changes_outer_variables(loop: For) -> bool:
    changed = {each.var for each in find(loop, Set)} | {each.accumulator.var for each in find(loop, Accumulate)}
    return not changed.isdisjoint(free_variables(loop))
