"""From a `for` loop to a sweep, and the steps around it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from sparsec.ir.control import AssignSlab, ForLoop, may_break, targets_in
from sparsec.ir.encodings import dense
from sparsec.ir.loop import Body, Declare, Let, Load, Scratch, Store
from sparsec.ir.node import find, substitute
from sparsec.ir.scalar import ONE, ZERO, Binary, BinaryOp, Cast, Const, Expr, Var, constant, maximum
from sparsec.ir.steps import Allocate, Steps
from sparsec.ir.storage import Buffer, Space, TensorDecl
from sparsec.ir.tensor import Access, Assign, Index, Repeat
from sparsec.ir.types import INDEX, DType, Kind
from sparsec.passes.analysis.liveness import Live, reads
from sparsec.passes.analysis.nests import is_on_host
from sparsec.passes.builder import Builder
from sparsec.passes.schedule.cleanup import cleaned
from sparsec.passes.schedule.merge_reductions import with_merged_reductions
from sparsec.passes.sparsify.complexity import Cost
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.emitter import TURN, TurnScope
from sparsec.passes.sweeps.entries import Entries
from sparsec.passes.sweeps.faults import Faults
from sparsec.passes.sweeps.lifetimes import changed, needed_between_rounds
from sparsec.passes.sweeps.operands import Operands
from sparsec.passes.sweeps.simplifying import checked_once, with_rows_inlined
from sparsec.passes.sweeps.statements import Statements
from sparsec.passes.sweeps.sweep import OpenEnded, Sweep
from sparsec.passes.sweeps.turns import Place, Turns, may_leave, named_rounds, trip_count

_FEW_ROUNDS = Const(8)
"""What an inner loop is taken to have if data ends it."""
_ON_STACK = 64
_ON_HOST = BinaryOp.ADD, BinaryOp.SUB, BinaryOp.MUL, BinaryOp.MIN, BinaryOp.MAX


@dataclass(frozen=True)
class Replacement:
    """`steps` do what the loop does. `work`, which is that of one round, is known after `sizing`."""

    sizing: Steps
    steps: Steps
    work: Expr
    spared: Expr
    """The elements that a round of ordinary statements would write, and a turn does not."""
    costs: Mapping[str, Cost]
    remarks: list[str]


def replacement(
    loop: ForLoop,
    live: Live,
    affordable: Collection[Expr],
    steps: StepBuilder,
    run: Callable[[StepBuilder, Sweep], None],
) -> Replacement:
    """The tensors in `live` are needed after the loop. Raises `Declined`."""
    names, code = steps.names, Builder(steps.names)
    lasting = needed_between_rounds(loop, live)
    loop = replace(loop, body=checked_once(with_rows_inlined(loop.body, lasting)))
    written = list(dict.fromkeys(targets_in(loop)))
    guesses = _Guesses(StepBuilder(names, steps.label), reads(loop) - changed(loop))
    operands = Operands(steps, changed(loop), affordable)
    faults = Faults(names.buffer("error", INDEX), names.buffer("warnings", INDEX))
    turns = Turns(statements := Statements(code, operands), faults, guesses.rounds)

    start, stop, step = (_on_host(steps, each) for each in (loop.start, loop.stop, loop.step))
    count: Expr = steps.define("count", trip_count(start, stop, step))
    rounds = named_rounds(loop, guesses.rounds(loop))
    loop = replace(loop, start=start, stop=stop, step=step, body=operands.with_totals(loop.body))

    scope, turn = TurnScope(), names.var("turn")
    scope.point[TURN] = turn
    carried = {x: names.var(x.name, x.dtype) for x in written if not x.rank and x.name in lasting}
    for scalar in (each for each in written if not each.rank):
        scope.values[Access(scalar, ())] = carried.get(scalar) or code.declare(scalar.name, constant(0, scalar.dtype))
    exits = (names.var("stops", DType.BOOL),) if may_leave(loop.body) else ()
    if Entries.of(loop, lasting):
        turns.loop(loop, Place(scope, live, live, exits))
        count = ONE
    else:
        statements.rounds = (rounds,)
        scope.values[Access(loop.counter, ())] = code.let(loop.counter.name, start + turn * step)
        turns.block(loop.body, Place(scope, lasting, live, exits))

    own = {x: replace(x, name=names.fresh(x.name)) for x in written if not x.rank or x.name not in lasting}
    body = substitute(_tidied(code.body, (*carried.values(), *exits)), {x.values: own[x].values for x in own})
    setup, body = _with_setup(body, code)
    body, private = _on_stack(body, statements.private | {x.values: x.value_count for x in own.values()})
    operands.prepare((*setup, *body))
    for scalar in carried:
        steps.add(Allocate(own[scalar].values, ONE))
        with steps.kernel(scalar.name) as first:
            first.add(Store(own[scalar].values, ZERO, Load(scalar.values, ZERO)))
    for tensor in (each for each in written if each not in own):
        point = tuple(Index(names.fresh("i"), extent) for extent in tensor.shape)
        steps.add(AssignSlab(tensor, point, Access(tensor, point), steps.label, keeps_pattern=True, is_copy=True))
    updated = {x.values: x.value_count for x in written if x not in own} | faults.allocate(steps)
    ends = {var: own[scalar].values for scalar, var in carried.items()}
    run(steps, Sweep(turn, count, setup, body, updated, private, ends, next(iter(exits), None)))
    faults.report(steps)
    steps.add(*(Assign(x, (), Access(own[x], ()), steps.label) for x in carried if x.name in live))
    return Replacement(
        guesses.steps.steps, steps.steps, statements.work, statements.spared, statements.costs, turns.remarks
    )


def _on_host(steps: StepBuilder, value: Expr) -> Expr:
    if is_on_host(value, ()):
        return value
    held = TensorDecl(steps.names.fresh("end"), INDEX, (), dense(0))
    if isinstance(scalar := value.operand if isinstance(value, Cast) else value, Access) and not scalar.subscripts:
        held = scalar.tensor if scalar.type.kind is Kind.INTEGER else held
    if not isinstance(scalar, Access) or held != scalar.tensor:
        steps.add(Assign(held, (), value, steps.label))
    return steps.read("end", held.values, 0)


def _tidied(body: Body, outer: Collection[Var]) -> Body:
    """Sparsification's last touches. They must see that the `outer` variables change, and that these are read later."""
    ends = tuple(Store(Buffer("end", var.type.element), ZERO, var) for var in outer)
    whole = with_merged_reductions(cleaned((*(Declare(var, constant(0, var.type)) for var in outer), *body, *ends)))
    return whole[len(outer) : len(whole) - len(outer)]


def _with_setup(body: Body, code: Builder) -> tuple[Body, Body]:
    """Scalars that the loop does not change are loaded once."""
    owners = ((load, load.buffer.owner) for load in find(body, Load))
    loads = dict.fromkeys(load for load, x in owners if x and not x.tensor.rank)
    named = {load: code.names.var(load.buffer.name, load.type) for load in loads}
    return tuple(Let(var, load) for load, var in named.items()), substitute(body, named)


def _on_stack(body: Body, private: Mapping[Buffer, Expr]) -> tuple[Body, dict[Buffer, Expr]]:
    """Small room of a fixed size is the thread's own, unless a turn may be left in the middle."""
    used = {buffer: length for buffer, length in private.items() if buffer in find(body, Buffer)}
    lengths = {
        buffer: int(x.value.real)
        for buffer, x in used.items()
        if isinstance(x, Const) and 0 < x.value.real <= _ON_STACK
    }
    lengths = {} if find(body, OpenEnded) else lengths
    own = {buffer: Buffer(buffer.name, buffer.element, Space.PRIVATE) for buffer in lengths}
    body = *(Scratch(own[buffer], length) for buffer, length in lengths.items()), *substitute(body, own)
    return body, {buffer: length for buffer, length in used.items() if buffer not in own}


@dataclass
class _Guesses:
    """How many rounds the inner loops have, as far as the host can tell. `steps` read the scalars that it takes."""

    steps: StepBuilder
    steady: Live
    _usual: dict[Expr, Expr] = field(default_factory=dict)

    def rounds(self, loop: ForLoop | Repeat) -> Expr:
        if isinstance(loop, Repeat):
            count = None if loop.condition else self._guess(loop.count)
        else:
            start, stop, step = map(self._guess, (loop.start, loop.stop, loop.step))
            count = start and stop and step and trip_count(start, stop, step)
            if start and step and count:
                self._usual[Access(loop.counter, ())] = start + count // 2 * step
        return maximum(count, 0) if count and not any(map(may_break, loop.body)) else _FEW_ROUNDS

    def _guess(self, value: Expr) -> Expr | None:
        match value:
            case Const() | Var():
                return value
            case Access(tensor, ()) if tensor.name in self.steady and tensor.dtype.kind is Kind.INTEGER:
                if value not in self._usual:
                    self._usual[value] = self.steps.read(tensor.name, tensor.values, 0)
            case Cast(operand) if operand.type.element.kind is Kind.INTEGER:
                return self._guess(operand)
            case Binary(op, left, right) if op in _ON_HOST and value.type is INDEX:
                first, second = self._guess(left), self._guess(right)
                return first and second and Binary(op, first, second)
        return self._usual.get(value)
