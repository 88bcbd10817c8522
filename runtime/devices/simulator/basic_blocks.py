"""Decodes a kernel, once, into basic blocks of closures."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from sparsec.runtime.devices.simulator.batch import SHARED_START
from sparsec.runtime.devices.simulator.decoder import Action, Context, Decoder, Gate, Reader
from sparsec.runtime.devices.simulator.errors import Fault
from sparsec.runtime.devices.simulator.flow import schedule_order
from sparsec.runtime.devices.simulator.instructions import find_builder
from sparsec.runtime.devices.simulator.instructions.accumulators import guard_accumulators, track_accumulators
from sparsec.runtime.devices.simulator.ptx_syntax import Instruction, Kernel, Operand, Symbol, Variable
from sparsec.runtime.devices.simulator.scalars import PRED, U32


@dataclass
class Step:
    action: Action
    instruction: Instruction
    registers: set[str]  # all that it reads or writes
    dead: tuple[str, ...] = ()  # those that nothing reads afterwards


@dataclass(eq=False)
class Block:
    """Threads pass the gate, run the steps, and go to the successor that `choose` picks. With none, they exit."""

    gate: Gate | None = None
    steps: list[Step] = field(default_factory=list)
    choose: Reader | None = None
    successors: list[Block] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)  # those that it counts as executed
    waits_at: Instruction | None = None
    writes: set[str] = field(default_factory=set)
    priority: int = 0

    @cached_property
    def spins(self) -> bool:
        """Whether it only reads a flag, again and again."""
        opcodes = [each.opcode for each in self.instructions if not each.opcode.startswith(("setp", "bra"))]
        return self in self.successors and len(opcodes) == 1 and opcodes[0].startswith("ld.relaxed")


def _lay_out(variables: Iterable[Variable], start: int) -> tuple[dict[str, int], int]:
    offsets, end = {}, start
    for variable in variables:
        offsets[variable.name] = end + -end % variable.alignment
        end = offsets[variable.name] + variable.size
    return offsets, end - start


class Program:
    def __init__(self, kernel: Kernel, module_variables: list[Variable], addresses: dict[str, int]) -> None:
        self.kernel = kernel
        text = " ".join(instruction.text for instruction in kernel.instructions)
        variables = [variable for variable in module_variables if variable.name in text] + kernel.variables
        shared = [variable for variable in variables if variable.space == "shared"]
        # Dynamic arrays have no size, so they all come to lie at one address, behind the static ones.
        shared.sort(key=lambda variable: (variable.size == 0, -variable.alignment))
        shared_offsets, self.static_shared_bytes = _lay_out(shared, SHARED_START)
        local_offsets, self.local_bytes = _lay_out((each for each in variables if each.space == "local"), 0)
        parameter_offsets, self.parameter_bytes = _lay_out(kernel.parameters, 0)
        self.context = Context(kernel, addresses | shared_offsets | local_offsets, parameter_offsets)
        track_accumulators(self.context)
        self.blocks = _Assembler(self.context).assemble()


class _Assembler:
    def __init__(self, context: Context) -> None:
        self._context, self._kernel = context, context.kernel
        self._blocks = [Block()]
        self._labelled = {index: Block() for index in self._kernel.labels.values()}
        self._crossing: set[str] = set()  # registers that carry a value from one block to another

    def assemble(self) -> list[Block]:
        for index, instruction in enumerate(self._kernel.instructions):
            if index in self._labelled:
                self._continue_in(self._labelled[index])
            try:
                self._add(index, instruction)
            except Fault as fault:
                raise instruction.error(self._kernel.name, fault) from None
            except (ValueError, IndexError):
                raise instruction.error(self._kernel.name, "its operands are malformed") from None
        self._continue_in(self._labelled.get(len(self._kernel.instructions), Block()))
        number = {block: place for place, block in enumerate(self._blocks)}
        order = schedule_order([[number[successor] for successor in block.successors] for block in self._blocks])
        blocks = [self._blocks[place] for place in order]
        for priority, block in enumerate(blocks):
            block.priority = priority
            self._mark_dead_registers(block)
        return blocks

    def _continue_in(self, block: Block) -> None:
        self._blocks[-1].successors.insert(0, block)
        self._blocks.append(block)

    def _add(self, index: int, instruction: Instruction) -> None:
        name, *modifiers = instruction.opcode.split(".")
        is_branch = name == "bra" and modifiers in ([], ["uni"])
        self._blocks[-1].instructions.append(instruction)
        if not instruction.guard:
            self._add_unguarded(index, instruction)
            return
        # A guard becomes a branch around the instruction, so that no instruction need know about guards.
        decoder = Decoder(self._context, index, [])
        guarding = self._blocks[-1]
        guarding.choose = decoder.reader(instruction.guard, PRED)
        self._note_reads(decoder)
        if is_branch:
            guarding.successors.append(self._target(instruction.operands[0]))
            self._continue_in(Block())
        else:
            self._continue_in(Block())
            self._add_unguarded(index, instruction)
            self._continue_in(Block())
            guarding.successors.insert(0, self._blocks[-1])

    def _add_unguarded(self, index: int, instruction: Instruction) -> None:
        block = self._blocks[-1]
        match instruction.opcode.removesuffix(".uni"), instruction.operands:
            case "bra", (label,):
                block.successors = [self._target(label)]
            case "brx.idx", (selector, Symbol(table)) if table in self._kernel.branch_tables:
                decoder = Decoder(self._context, index, [])
                block.choose = decoder.reader(selector, U32)
                block.successors = [self._target(Symbol(label)) for label in self._kernel.branch_tables[table]]
                self._note_reads(decoder)
            case "ret" | "exit", ():
                pass
            case _:
                self._add_steps(index, instruction)
                return
        self._blocks.append(Block())

    def _add_steps(self, index: int, instruction: Instruction) -> None:
        build, modifiers = find_builder(instruction.opcode)
        decoder = Decoder(self._context, index, modifiers)
        action = guard_accumulators(decoder, build(decoder))
        if decoder.modifiers:
            raise Fault(f"unknown instruction: .{decoder.modifiers[0]} is not simulated here")
        for part in (*decoder.prelude, action):
            if isinstance(part, Gate):
                self._continue_in(Block(part, waits_at=instruction))
            else:
                self._blocks[-1].steps.append(Step(part, instruction, decoder.reads | decoder.writes))
        self._note_reads(decoder)
        self._blocks[-1].writes |= decoder.writes

    def _note_reads(self, decoder: Decoder) -> None:
        self._context.read_registers |= decoder.reads
        self._crossing |= decoder.reads - self._blocks[-1].writes

    def _target(self, label: Operand) -> Block:
        if not isinstance(label, Symbol) or label.name not in self._kernel.labels:
            raise Fault("its label is not defined")
        return self._labelled[self._kernel.labels[label.name]]

    def _mark_dead_registers(self, block: Block) -> None:
        """Dropping a temporary after its last use keeps a wide batch's values in the processor's cache."""
        temporaries = block.writes - self._crossing
        block.writes &= self._crossing
        if block.choose:
            branch = block.instructions[-1]
            temporaries -= {getattr(operand, "name", "") for operand in (branch.guard, *branch.operands)}
        for step in reversed(block.steps):
            step.dead = tuple(step.registers & temporaries)
            temporaries.difference_update(step.dead)
