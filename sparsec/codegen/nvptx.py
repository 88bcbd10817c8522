"""Kernels for NVIDIA GPUs: the grid, shared memory, and what the lanes of a warp do together."""

from __future__ import annotations

import re

from sparsec.codegen.kernel_writer import Parameter
from sparsec.codegen.llvm import Effect, Register, Value, llvm_type, typed
from sparsec.codegen.memory_writer import Place
from sparsec.codegen.nvptx_memory import WIDEST_ACCESS, NvptxMemoryWriter, constraint
from sparsec.codegen.toolchain import GPU_TRIPLE, Machine
from sparsec.diagnostics import Error
from sparsec.ir.loop import (
    Accumulate,
    Address,
    Ballot,
    Barrier,
    Bitcast,
    For,
    GridAxis,
    GridValue,
    Instruction,
    Kernel,
    Let,
    Load,
    Prefetch,
    Scratch,
    Shuffle,
    ShuffleMode,
    Stmt,
    While,
)
from sparsec.ir.node import find
from sparsec.ir.scalar import FALSE, BinaryOp, Const, Expr, Select, Var, cast
from sparsec.ir.steps import Launch, TensorMap
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.types import HALF_TYPES, INDEX, DType, Kind, with_lanes
from sparsec.targets.chips import MAX_BLOCK_THREADS, WARP, capability_of, chip_named
from sparsec.targets.target import Target

_SHARED = "@shared_memory"
_SHARED_ALIGNMENT = 1024
_LOCAL_BYTES = 512 << 10
_LARGE_BLOCK = 512
_REGISTERS = {GridAxis.THREAD: "tid", GridAxis.BLOCK: "ctaid", GridAxis.BLOCKS: "nctaid"}

_ONLY_SM_90A = r"\b(wgmma|setmaxnreg)\b"
_REQUIREMENTS = (
    # Instructions, the version of PTX that brought them, and the lowest capability that has them.
    (r"\bldmatrix\b", 65, 75),
    (r"\b(cp\.async|mbarrier|redux)\b|\bm16n8k(16|32)\b", 70, 80),
    (r"\bmma\.sp\b|\.parity\b", 71, 80),
    (r"\.L[12]::", 74, 70),
    (r"\.shared::cta\b", 78, 70),
    (r"\b(cp\.(reduce\.)?async\.bulk|elect|expect_tx|tensormap|mbarrier_init|proxy\.async|stmatrix)\b", 80, 90),
    (r"\bmbarrier\.\S*\.(release|acquire|relaxed)\b", 80, 80),
    (r"\bred\.\S*\.v[248]\b", 81, 90),
    (r"\bwgmma\.mma_async\.sp\b", 82, 90),
    (r"\btensormap(\.replace|\.cp_fenceproxy|::generic)\b", 83, 90),
    (r"::ordered_metadata\b", 85, 80),
    (r"\bcp\.async\.bulk\S*\.shared::cta\.global\b", 86, 90),
)


def gpu_machine(target: Target, assembly: str) -> Machine:
    """The most portable chip and version of PTX that serve a module with this inline assembly."""
    chip = chip_named(target.name)
    if found := re.search(_ONLY_SM_90A, assembly):
        if capability_of(target.name) != 90:
            raise Error(f"{found[0]} exists only on sm_90, and the chip is {chip.name}")
        chip = chip_named("sm_90a")
    version = chip.ptx_version
    for pattern, since, capability in _REQUIREMENTS:
        if found := re.search(pattern, assembly):
            if capability_of(target.name) < capability:
                raise Error(f"{found[0]} needs sm_{capability} or later, and the chip is {chip.name}")
            version = max(version, since)
    return Machine(GPU_TRIPLE, chip.name, f"+ptx{version}")


class NvptxWriter(NvptxMemoryWriter):
    has_predicates = True

    def __init__(self, kernel: Kernel, symbol: str, target: Target) -> None:
        self.chip = chip_named(target.name)
        self.capability = capability_of(target.name)
        self._used_in_loops = {var for loop in (*find(kernel, For), *find(kernel, While)) for var in find(loop, Var)}
        super().__init__(kernel, symbol, HALF_TYPES if self.capability >= 80 else [DType.F16])

    def write(self) -> Launch:
        launch = super().write()
        self.require_room(self.grid.threads, MAX_BLOCK_THREADS, "threads in a block")
        self.require_room(self.shared_bytes, self.chip.shared_bytes, f"bytes of shared memory on {self.chip.name}")
        self.require_room(self.stack_bytes, _LOCAL_BYTES, "bytes of private memory")
        return launch

    def definition(self) -> str:
        attributes = f'convergent nounwind "nvvm.maxntid"="{self.grid.threads}"'
        # Given no bound, ptxas spills registers to fit one more large block on a multiprocessor.
        wanted = self.grid.min_blocks or int(self.grid.threads >= _LARGE_BLOCK)
        if resident := min(wanted, self.chip.resident_threads // self.grid.threads):
            attributes += f' "nvvm.minctasm"="{resident}"'
        return f"define ptx_kernel void @{self.symbol}({', '.join(self.signature)}) {attributes} {self.function.body()}"

    def receive(self, parameter: Parameter) -> str:
        if not isinstance(parameter, TensorMap):
            return super().receive(parameter)
        if self.capability < 90:
            raise Error(f"tensor maps need sm_90 or later, and the chip is {self.chip.name}")
        name = self.function.fresh(parameter.name)
        self.pointers[parameter.name] = f"ptr {name}"
        return f'ptr byval([128 x i8]) align 64 "nvvm.grid_constant" {name}'

    def value(self, expr: Expr) -> Value:
        match expr:
            case Register():  # Half of all calls end here.
                return expr
            case GridValue(axis):
                register = self.function.call(DType.U32, f"nvvm.read.ptx.sreg.{_REGISTERS[axis]}.x")
                return self.value(cast(register, INDEX))
            case Address(Buffer() as buffer, index):
                # Masked, because an instruction that copies no bytes may be given an address out of bounds.
                pointer = self.pointer(Place(buffer, self.index(index), mask=FALSE))
                return self.function.compute(expr.type, f"ptrtoint {pointer} to {llvm_type(expr.type)}")
            case Address(TensorMap(name)):
                return self.function.compute(DType.U64, f"ptrtoint {self.pointers[name]} to i64")
        return super().value(expr)

    def combined(self, op: BinaryOp, total: Value, term: Value) -> Value:
        if op in (BinaryOp.MIN, BinaryOp.MAX) and term.type.element is DType.F32 and self.capability >= 80:
            return self.binary(op, total, term)  # One instruction.
        return super().combined(op, total, term)

    def accumulates_last(self, loop: For) -> bool:
        """Short of registers, `ptxas` follows the text, and would wait for one wide load before it starts the next."""
        is_plain = all(isinstance(statement, Let | Accumulate) for statement in loop.body)
        return is_plain and any(load.lanes > 1 for load in find(loop, Load))

    def turn_starts_at(self, counter: Value, loop: For) -> Value:
        """LLVM would give each array a pointer of its own to advance, in two registers. One `mad` makes it afresh."""
        if counter.type is not DType.U32 or not loop.unroll:
            return counter
        return self._copied(counter, Effect.NONE)

    def _outlives_loops(self, var: Var) -> bool:
        return bool(self._used_in_loops) and var not in self._used_in_loops

    def _copied(self, word: Value, effect: Effect) -> Value:
        """Hides a value's making from LLVM. `ptxas` drops the copy."""
        return self.function.assembly("mov.b32 $0, $1;", [word.type], ("=r", "r"), [typed(word)], effect)[0]

    def statement(self, statement: Stmt) -> None:
        match statement:
            case Let(var, Select() as value) if var.type is DType.U32 and self._outlives_loops(var):
                # LLVM would choose where the value is used, and keep both sides in registers until then.
                self.variables[var.name] = self._copied(self.value(value), Effect.STAYS)
            case Barrier(None):
                self.function.do("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")
            case Barrier(Expr() as members):
                self.function.do(f"call void @llvm.nvvm.bar.warp.sync({self._word(members)})")
            case Prefetch(buffer, index):
                pointer = self.pointer(Place(buffer, self.index(index), mask=FALSE))
                self.function.assembly("prefetch.global.L2 [$0];", [], ["l"], [pointer], Effect.WRITES)
            case Ballot(var, condition, members):
                operands = self._word(members), typed(self.value(condition))
                self.variables[var.name] = self.function.call(DType.U32, "nvvm.vote.ballot.sync", *operands)
            case Shuffle(var, _, value):
                self.variables[var.name] = self._shuffle(statement, self.value(value))
            case Instruction():
                self._instruction(statement)
            case _:
                super().statement(statement)

    def scratch(self, scratch: Scratch) -> None:
        if scratch.buffer.space is Space.PRIVATE:
            super().scratch(scratch)
            return
        self.require_room(scratch.alignment, _SHARED_ALIGNMENT, "bytes of alignment")
        self.function.declarations.add(f"{_SHARED} = external addrspace(3) global [0 x i8], align {_SHARED_ALIGNMENT}")
        start = self.shared_bytes + -self.shared_bytes % max(scratch.alignment, 16)
        size = scratch.length * scratch.buffer.element.bytes
        # An atomic on a byte touches its whole word, and LLVM may widen loads to a whole vector.
        self.shared_bytes = start + size + -size % WIDEST_ACCESS
        name = self.function.define(f"getelementptr i8, ptr addrspace(3) {_SHARED}, i32 {start}")
        self.pointers[scratch.buffer.name] = f"ptr addrspace(3) {name}"

    def _word(self, integer: Expr) -> str:
        return typed(self.value(cast(integer, DType.U32)))

    def _shuffle(self, shuffle: Shuffle, value: Value) -> Value:
        """The instruction moves 32 bits, so wider values go in words and narrower ones are padded."""
        element, lanes = value.type.element, value.type.lanes
        if value.type in (DType.U32, DType.F32):
            bounds = (WARP - shuffle.width) << 8 | (0 if shuffle.mode is ShuffleMode.UP else WARP - 1)
            intrinsic = f"nvvm.shfl.sync.{shuffle.mode.value}.{'f32' if element is DType.F32 else 'i32'}"
            operands = self._word(shuffle.members), typed(value), self._word(shuffle.lane), f"i32 {bounds}"
            return self.function.call(element, intrinsic, *operands)
        words, rest = divmod(element.bytes * lanes, 4)
        if not rest and element not in (DType.BOOL, DType.U32, DType.F32):
            moved = self._shuffle(shuffle, self.value(Bitcast(value, with_lanes(DType.U32, words))))
            return self.value(Bitcast(moved, value.type))
        if lanes > 1:
            return self.joined([self._shuffle(shuffle, self.lanes(value, lane, 1)) for lane in range(lanes)])
        bits = Bitcast(value, DType.U16) if element in HALF_TYPES else value
        moved = self._shuffle(shuffle, self.value(cast(bits, DType.U32)))
        return self.value(Bitcast(cast(moved, bits.type), element))

    def _instruction(self, instruction: Instruction) -> None:
        outputs = [var.type for var in (*instruction.results, *instruction.updated)]
        constraints, operands = [f"={constraint(of)}" for of in outputs], []
        for value in map(self.value, instruction.operands):
            if isinstance(value, Const) and value.type.element.kind is Kind.INTEGER:
                constraints.append("n")
                operands.append(f"i64 {value.value}")
            else:
                constraints.append(constraint(value.type))
                operands.append(typed(value))
        for number, var in enumerate(instruction.updated, start=len(instruction.results)):
            constraints.append(str(number))
            operands.append(typed(self.value(var)))
        values = self.function.assembly(instruction.template, outputs, constraints, operands, Effect.ANY)
        for var in instruction.results:
            self.variables[var.name] = values.pop(0)
        for var in instruction.updated:
            self.assign(var, values.pop(0))
