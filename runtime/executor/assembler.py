"""Turn a program's steps into the table that the CPU's native interpreter runs."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from sparsec.ir.node import unexpected
from sparsec.ir.scalar import ZERO, Binary, BinaryOp, Cast, Const, Expr, Select, Unary, UnaryOp, Var
from sparsec.ir.steps import (
    Alias,
    Allocate,
    Branch,
    Check,
    Define,
    Launch,
    Loop,
    Prepare,
    Read,
    Release,
    Step,
    Steps,
)
from sparsec.ir.storage import Buffer
from sparsec.ir.types import DType
from sparsec.manifest import dataflow
from sparsec.manifest.manifest import Manifest
from sparsec.runtime.devices.host.native.language import WORD, Words
from sparsec.runtime.devices.host.native.table import GREATEST, LEAST, UNDEFINED, Instruction, Op, Table
from sparsec.runtime.executor.ahead import Forget, IfKnown, ahead_of_calls

_INSTRUCTION_WORDS = Instruction.BYTES // WORD


class Evaluation(NamedTuple):
    """Instructions that work out `expr` in the register `target`, and stop before the one numbered `end`."""

    expr: Expr
    target: int
    is_named: bool
    """If not, the nearest word will do for the value."""
    end: int


class Delivery(NamedTuple):
    buffer: Buffer
    length: Expr


Origin = Step | Evaluation | Delivery | None


class Assembly:
    """The table has two entries: `call`, and `prepare` for what runs ahead of the calls. Both live as long as this."""

    def __init__(self, manifest: Manifest, kernel_address: Callable[[str], int]) -> None:
        self._kernel_address = kernel_address
        self._results = {buffer: length for result in manifest.results for buffer, length in result.buffers().items()}
        operands = [buffer.name for decl in (*manifest.arguments, *manifest.constants) for buffer in decl.buffers()]
        defined = dataflow.of_kind(dataflow.definitions(manifest.steps), Buffer)
        self.slots = {name: number for number, name in enumerate(dict.fromkeys([*operands, *defined, ""]))}
        """The one with no name stays empty."""
        self.registers: dict[str, int] = {}
        self.first_registers = [0] * len(self._results)
        self.origins: list[Origin] = []
        """Of each instruction."""
        self._words_for: dict[int, int] = {}
        self._unused_words = count(UNDEFINED + 1)
        self.integers: dict[int, int] = {}
        """What each register's value below `LEAST` stands for."""
        self._constants: dict[int, int] = {}
        self._temporaries: list[int] = []
        self._memos: dict[int, int] = {}
        self._words, self._arrays = array("q"), list["array[int]"]()
        self._types = [buffer.element.numpy for buffer in self._results]
        self.table = table = Table(self._stored([0] * (Table.BYTES // WORD)))
        table.operand_count, table.name_count, table.result_count = len(operands), len(self.slots), len(self._results)
        table.slot_count = len(self.slots) + 2 * len(self._results) + len(operands)

        for result in manifest.results:
            for stored in result.stored_counts():
                self._register(stored.name)
        self._steps(manifest.steps)
        self._deliver()
        ahead = len(self.origins)
        self._steps(ahead_of_calls(manifest.steps))
        self._emit(Op.CLOSE)
        self._emit(Op.END)
        self.call, self.prepare = self.instruction(0), self.instruction(ahead)
        table.register_count, table.memos = len(self.first_registers), Words(self._list(self._memos.values()))
        table.result_types = Words(self._stored(map(id, self._types)))

    def instruction(self, number: int) -> Instruction:
        return Instruction(self._words.buffer_info()[0] + number * Instruction.BYTES)

    def number_of(self, instruction: Instruction) -> int:
        return (instruction - self.call) // Instruction.BYTES

    def slot(self, name: str) -> int:
        return self.slots.get(name, len(self.slots) - 1)

    def word_for(self, value: int) -> int:
        """Equal integers get equal words, so that memos can compare them."""
        if LEAST <= value <= GREATEST:
            return value
        if value not in self._words_for:
            self.integers[word := next(self._unused_words)] = value
            self._words_for.setdefault(value, word)
        return self._words_for[value]

    def _steps(self, steps: Steps) -> None:
        for step in steps:
            self._step(step)

    def _step(self, step: Step) -> None:
        match step:
            case Allocate(buffer, length, zeroed):
                results, slot = list(self._results), self.slot(buffer.name)
                offered = len(self.slots) + len(results) + results.index(step.result) if step.result else 0
                self._emit(Op.ALLOCATE, slot, self._value(length), buffer.element.bytes, offered, origin=step)
                if zeroed:
                    self._emit(Op.CLEAR, slot)
            case Alias(buffer, source):
                self._emit(Op.ALIAS, self.slot(buffer.name), self.slot(source.name), origin=step)
            case Release(buffer):
                self._emit(Op.RELEASE, self.slot(buffer.name))
            case Define(scalar, value):
                self._evaluate(value, self._register(scalar.name), is_named=True)
            case Read(scalar, buffer, index):
                width = buffer.element.bytes * (-1 if buffer.element.numpy.kind == "i" else 1)
                target, slot = self._register(scalar.name), self.slot(buffer.name)
                self._emit(Op.READ, target, slot, self._value(index), width, origin=step)
            case Check(condition):
                with self._skipped(Op.JUMP_IF, self._value(condition)):
                    self._emit(Op.STOP, origin=step)
            case Launch(kernel, blocks, _, _, arguments):
                sources = [self._register(it.name) if isinstance(it, Var) else ~self.slot(it.name) for it in arguments]
                self.table.most_arguments = max(self.table.most_arguments, len(sources))
                self._emit(
                    Op.LAUNCH, self._kernel_address(kernel), self._value(blocks), self._list(sources), origin=step
                )
            case Branch(condition, if_true, if_false):
                unless = self._emit(Op.JUMP_UNLESS, 0, self._value(condition))
                self._steps(if_true)
                with self._otherwise([unless]):
                    self._steps(if_false)
            case Loop():
                self._loop(step)
            case Prepare(body):
                with self._skipped(Op.RECALL, memo := self._memo(step)):
                    self._steps(body)
                    for name in step.scratch:
                        self._emit(Op.RELEASE, self.slot(name))
                    self._emit(Op.REMEMBER, memo)
            case Forget(names):
                for name in names.buffers:
                    self._emit(Op.RELEASE, self.slot(name))
                for name in names.scalars:
                    self._emit(Op.UNDEFINE, self._register(name))
            case IfKnown(names, known, otherwise):
                jumps = [self._emit(Op.JUMP_IF_UNNAMED, 0, self.slot(name)) for name in names.buffers]
                jumps += [self._emit(Op.JUMP_IF_UNDEFINED, 0, self._register(name)) for name in names.scalars]
                self._step(known)
                with self._otherwise(jumps):
                    self._step(otherwise)
            case _:
                unexpected(step)

    def _loop(self, step: Loop) -> None:
        rounds = self._new_register()
        self._evaluate(step.count, rounds)
        self._emit(Op.MAX, rounds, rounds, self._constant(0))
        top = len(self.origins)
        self._steps(step.test)
        with self._skipped(Op.JUMP_UNLESS, rounds):
            ended = self._emit(Op.JUMP_UNLESS, 0, self._value(step.condition))
            self._steps(step.body)
            self._emit(Op.NEXT_ROUND, (top - len(self.origins)) * Instruction.BYTES, rounds)
        if step.warning:
            with self._skipped(Op.JUMP_UNLESS, self._value(step.condition)):
                self._emit(Op.STOP, origin=step)
        self._land(ended)

    def _deliver(self) -> None:
        patterns = [buffer.owner is not None and buffer.owner.depth is not None for buffer in self._results]
        deliveries = list(enumerate(map(Delivery._make, self._results.items())))
        for number, each in deliveries:
            self._emit(Op.ALIAS, len(self.slots) + number, self.slot(each.buffer.name), origin=each)
            self._evaluate(each.length, number)
        self._emit(Op.CLOSE)
        for number, each in deliveries:
            width = each.buffer.element.bytes
            self._emit(Op.DELIVER, len(self.slots) + number, number, width, patterns[number], origin=each)
        self._emit(Op.END)

    def _memo(self, step: Prepare) -> int:
        if id(step) not in self._memos:
            table, reads, keeps = self.table, step.reads, step.keeps
            lists = [
                self._list(map(number_of, names))
                for each in (reads, keeps)
                for number_of, names in ((self.slot, each.buffers), (self._register, each.scalars))
            ]
            self._memos[id(step)] = self._stored([*lists, table.slot_count, table.note_count])
            table.slot_count += len(keeps.buffers)
            table.note_count += 2 + len(reads.buffers) + len(reads.scalars) + len(keeps.scalars)
        return self._memos[id(step)]

    def _value(self, expr: Expr) -> int:
        """A register that holds it, or the nearest word, until the next step."""
        if isinstance(expr, Const):
            return self._constant(min(max(int(expr.value.real), LEAST), GREATEST))
        self._evaluate(expr, self._temporary(0))
        return self._temporary(0)

    def _evaluate(self, expr: Expr, target: int, is_named: bool = False) -> None:
        first = len(self.origins)
        self._compute(expr, target, 1)
        self.origins[first:] = [Evaluation(expr, target, is_named, len(self.origins))] * (len(self.origins) - first)

    def _compute(self, expr: Expr, target: int, depth: int) -> None:
        """Only the last instruction that runs writes `target`. The temporaries from `depth` on are free."""
        match expr:
            case Const() | Var():
                self._emit(Op.MOVE, target, source := self._operand(expr, depth), source)
            case Binary(op, left, right):
                self._emit(Op[op.name], target, self._operand(left, depth), self._operand(right, depth + 1))
            case Unary(UnaryOp.NEG, operand):
                self._compute(Binary(BinaryOp.SUB, ZERO, operand), target, depth)
            case Unary(UnaryOp.NOT, operand):
                self._compute(Binary(BinaryOp.EQ, operand, ZERO), target, depth)
            case Cast(operand, to):
                self._compute(Binary(BinaryOp.NE, operand, ZERO) if to is DType.BOOL else operand, target, depth)
            case Select(condition, if_true, if_false):
                self._compute(condition, self._temporary(depth), depth)
                unless = self._emit(Op.JUMP_UNLESS, 0, self._temporary(depth))
                self._compute(if_true, target, depth)
                with self._otherwise([unless]):
                    self._compute(if_false, target, depth)
            case _:
                unexpected(expr)

    def _operand(self, expr: Expr, depth: int) -> int:
        if isinstance(expr, Const):
            return self._constant(int(expr.value.real))
        if isinstance(expr, Var):
            return self._register(expr.name)
        self._compute(expr, self._temporary(depth), depth)
        return self._temporary(depth)

    def _register(self, name: str) -> int:
        if name not in self.registers:
            self.registers[name] = self._new_register()
        return self.registers[name]

    def _constant(self, value: int) -> int:
        if value not in self._constants:
            self._constants[value] = self._new_register(self.word_for(value))
        return self._constants[value]

    def _temporary(self, depth: int) -> int:
        while len(self._temporaries) <= depth:
            self._temporaries.append(self._new_register())
        return self._temporaries[depth]

    def _new_register(self, word: int = UNDEFINED) -> int:
        self.first_registers.append(word)
        return len(self.first_registers) - 1

    def _emit(self, op: Op, a: int = 0, b: int = 0, c: int = 0, d: int = 0, *, origin: Origin = None) -> int:
        self._words.extend((op, a, b, c, d))
        self.origins.append(origin)
        return len(self.origins) - 1

    def _land(self, jump: int) -> None:
        self._words[jump * _INSTRUCTION_WORDS + 1] = (len(self.origins) - jump) * Instruction.BYTES

    @contextmanager
    def _skipped(self, op: Op, operand: int = 0) -> Iterator[None]:
        jump = self._emit(op, 0, operand)
        yield
        self._land(jump)

    @contextmanager
    def _otherwise(self, jumps: Iterable[int]) -> Iterator[None]:
        """What only these jumps lead to."""
        with self._skipped(Op.JUMP):
            for jump in jumps:
                self._land(jump)
            yield

    def _list(self, items: Iterable[int]) -> int:
        listed = list(items)
        return self._stored([len(listed), *listed])

    def _stored(self, words: Iterable[int]) -> int:
        self._arrays.append(array("q", words))
        return self._arrays[-1].buffer_info()[0]
