"""A kernel's parameters and statements, as far as they are the same on every target."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator

from sparsec.codegen.atomics import AtomicWriter
from sparsec.codegen.llvm import Register, Value, llvm_type
from sparsec.codegen.memory_writer import Place
from sparsec.diagnostics import Error
from sparsec.ir.loop import (
    Accumulate,
    Await,
    Body,
    CompareAndSwap,
    Declare,
    Drain,
    Fence,
    For,
    Grid,
    If,
    Kernel,
    Let,
    Reduce,
    Scratch,
    Set,
    Stmt,
    Store,
    Update,
    While,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.naming import is_made_up
from sparsec.ir.node import Node, Tree, children, find, unexpected
from sparsec.ir.scalar import ONE, ZERO, BinaryOp, Const, Var, cast, ceil_div, maximum
from sparsec.ir.steps import Launch, TensorMap
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.types import INDEX, DType
from sparsec.ir.variables import defined_in, written_buffers

Parameter = Buffer | Var | TensorMap


def parameters_of(body: Body) -> tuple[Parameter, ...]:
    """Tensor maps, which have the strictest alignment, then buffers, then integers; each kind in order of first use."""
    mentioned = dict.fromkeys(_mentions(body))
    local = set(defined_in(body))
    return (
        *(node for node in mentioned if isinstance(node, TensorMap)),
        *(node for node in mentioned if isinstance(node, Buffer) and node.space is Space.GLOBAL),
        *(node for node in mentioned if isinstance(node, Var) and node not in local),
    )


def _mentions(tree: Tree) -> Iterator[Node]:
    pending = children(tree)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, Parameter):  # What a tensor map mentions is the executor's business.
            yield node
        else:
            pending += children(node)[::-1]


def scratches(body: Body) -> list[Scratch]:
    """One for each buffer, with the strictest alignment first, which needs the least padding."""
    by_length = sorted(find(body, Scratch), key=lambda scratch: scratch.length)
    longest = {scratch.buffer: scratch for scratch in by_length}
    return sorted(longest.values(), key=lambda scratch: -scratch.alignment)


class KernelWriter(AtomicWriter):
    global_pointer = "ptr"
    buffer_attributes = ""

    def __init__(self, kernel: Kernel, symbol: str, native_halves: Iterable[DType]) -> None:
        super().__init__(native_halves)
        self.kernel, self.symbol = kernel, symbol
        self.grid = kernel.grid or Grid(ONE)
        self.parameters = parameters_of(kernel.body)
        self.read_only = {p for p in self.parameters if isinstance(p, Buffer)} - set(written_buffers(kernel.body))
        self.signature: list[str] = []
        self.shared_bytes = 0
        self.stack_bytes = 0

    @abstractmethod
    def definition(self) -> str:
        """The kernel as LLVM IR, once it is written."""

    def write(self) -> Launch:
        self.signature = [self.receive(parameter) for parameter in self.parameters]
        for scratch in scratches(self.kernel.body):
            self.scratch(scratch)
        self.statements(self.kernel.body)
        return Launch(self.symbol, self.grid.blocks, self.grid.threads, self.shared_bytes, self.parameters)

    def receive(self, parameter: Parameter) -> str:
        """Bring a parameter into scope, and return its part of the signature."""
        name = self.function.fresh(parameter.name)
        if isinstance(parameter, Var):
            self.variables[parameter.name] = self.value(cast(Register(name, INDEX), parameter.type))
            # A size is never negative, which makes `0 <= j < N` one comparison.
            return f"i64 {name}" if is_made_up(parameter.name) else f"i64 range(i64 0, {-(1 << 63)}) {name}"
        self.pointers[parameter.name] = f"{self.global_pointer} {name}"
        # Other threads change the written buffers too, which `noalias` would deny.
        access = "noalias readonly " if parameter in self.read_only else ""
        return f"{self.global_pointer} {self.buffer_attributes}{access}{name}"

    def require_room(self, needed: int, limit: int, what: str) -> None:
        if needed > limit:
            raise Error(
                f"the kernel for {self.kernel.label} needs {needed} {what}, and the limit is {limit}; "
                "choose smaller tiles, fewer stages or fewer threads"
            )

    def statements(self, body: Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: Stmt) -> None:
        match statement:
            case Let(var, value):
                self.variables[var.name] = self.value(value)
            case Declare(var, value):
                self.variables[var.name] = self.declare(var.name, value)
            case Set(var, value):
                self.assign(var, value)
            case Reduce(accumulators, body):
                self.statements(tuple(Declare(each.var, each.monoid.identity(each.var.type)) for each in accumulators))
                self.statements(body)
            case Accumulate(accumulator, value):
                self.assign(accumulator.var, accumulator.monoid.combine(accumulator.var, value))
            case Drain(var, accumulator):
                self.statements(
                    (Let(var, accumulator.var), Set(accumulator.var, accumulator.monoid.identity(var.type)))
                )
            case For():
                self._for(statement)
            case While(condition, body):
                with self.function.loop(lambda: self.value(condition)):
                    self.statements(body)
            case If():
                self._if(statement)
            case Scratch():
                pass  # It has its memory from the start, and only once however often its loop is unrolled.
            case Store(buffer, index, value, mask, aligned, streaming):
                place = Place(buffer, self.index(index), value.type.lanes, self.value(mask), aligned, streaming)
                self.store(place, self.rounded(self.value(value)))
            case Update():
                self._update(statement)
            case CompareAndSwap(previous, buffer, index, expected, value):
                place = Place(buffer, self.index(index))
                self.variables[previous.name] = self.compare_and_swap(place, self.value(expected), self.value(value))
            case Fence():
                self.function.do(f"fence{self.scope} acq_rel")
            case Await():
                self._await(statement)
            case _:
                unexpected(statement)

    def _await(self, wait: Await) -> None:
        of, least, spins = wait.buffer.element, self.value(wait.least), self.declare("spins", ZERO)
        pointer = self.pointer(Place(wait.buffer, self.index(wait.index)))

        def is_early() -> Value:
            load = f"load atomic {llvm_type(of)}, {pointer}{self.scope} monotonic, align {of.bytes}"
            seen = self.variables[wait.var.name] = self.function.compute(of, load)
            return self.value(seen < least)

        with self.function.loop(is_early, may_unroll=False):
            self.assign(spins, spins + 1)
            self.relax(self.value(spins))
        self.statement(Fence())

    def relax(self, spins: Value) -> None:
        """What a thread does between two looks at what it awaits."""

    def scratch(self, scratch: Scratch) -> None:
        size = scratch.length * scratch.buffer.element.bytes
        allocated = f"[{size} x i8], align {max(scratch.alignment, 16)}"
        self.pointers[scratch.buffer.name] = self.function.alloca(scratch.buffer.name, allocated)
        self.stack_bytes += size

    def _for(self, loop: For) -> None:
        """Unrolls here, because LLVM declines for a body with a shuffle or a barrier, and says so on stderr."""
        of, domain = loop.var.type, loop.domain
        start, stop, step = (self.value(cast(bound, of)) for bound in (domain.start, domain.stop, domain.step))
        counter, accumulates_last = self.declare(loop.var.name, start), self.accumulates_last(loop)

        def iterate(times: int) -> None:
            late: list[Stmt] = []
            for _ in range(times):
                current = self.variables[loop.var.name] = self.value(counter)
                for statement in loop.body:
                    if accumulates_last and isinstance(statement, Accumulate):
                        late.append(Accumulate(statement.accumulator, self.value(statement.value)))
                    else:
                        self.statement(statement)
                self.assign(counter, self.exactly(BinaryOp.ADD, current, step))
            self.statements(tuple(late))

        def repeat(times: int) -> None:
            ahead = self.value(step * (times - 1))
            # Without a sign, the end cannot be moved back. That also saves a register.
            reach, end = (counter + ahead, stop) if of.element.is_unsigned else (counter, self.value(stop - ahead))
            with self.function.loop(lambda: self.value(reach < end), may_unroll=not loop.unroll):
                self.assign(counter, self.turn_starts_at(self.value(counter), loop))
                iterate(times)

        trips = ceil_div(maximum(stop, start) - start, step)
        if isinstance(trips, Const) and trips.value.real <= loop.unroll:
            iterate(int(trips.value.real))
            return
        if loop.unroll > 1:
            repeat(loop.unroll)
        repeat(1)

    def accumulates_last(self, loop: For) -> bool:
        """Whether all copies of an unrolled body make their terms before the first is accumulated."""
        return False

    def turn_starts_at(self, counter: Value, loop: For) -> Value:
        """The same counter, where the target must keep LLVM from seeing how it advances."""
        return counter

    def _if(self, branch: If) -> None:
        then, otherwise, after = map(self.function.fresh, ("then", "else", "after"))
        self.function.branch(self.value(branch.condition), then, otherwise, branch.is_rare)
        for label, body in ((then, branch.if_true), (otherwise, branch.if_false)):
            self.function.start(label)
            self.statements(body)
            self.function.do(f"br label {after}")
        self.function.start(after)

    def _update(self, update: Update) -> None:
        value = self.value(update.value)
        place = Place(update.buffer, self.index(update.index), value.type.lanes, aligned=update.aligned)
        is_atomic = update.atomic and self.is_contended(update.buffer)
        if is_atomic and update.previous is None:
            self.update_atomically(place, update.monoid, value)
            return
        old = (self.exchange_atomically if is_atomic else self._exchange)(place, update.monoid, value)
        if update.previous is not None:
            self.variables[update.previous.name] = old

    def is_contended(self, buffer: Buffer) -> bool:
        """Whether another thread can reach the buffer."""
        return buffer.space is Space.GLOBAL or (buffer.space is Space.WORKGROUP and self.grid.threads > 1)

    def _exchange(self, place: Place, monoid: Monoid, value: Value) -> Value:
        if not place.is_whole:  # Two lanes may name one element.
            pieces = enumerate(self.pieces(place, 1))
            return self.joined([self._exchange(piece, monoid, self.lanes(value, lane, 1)) for lane, piece in pieces])
        old = self.load(place)
        self.store(place, self.combined(monoid.op, old, value))
        return old
