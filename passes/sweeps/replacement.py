"""From a `for` loop to a sweep, and the steps around it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from sparsec.ir.control import ZERO_STEP, AssignSlab, Break, ForLoop
from sparsec.ir.encodings import dense
from sparsec.ir.loop import Body, Declare, Let, Load, Scratch, Store
from sparsec.ir.node import Node, find, rewrite, substitute
from sparsec.ir.scalar import ONE, ZERO, Binary, BinaryOp, Cast, Const, Expr, Var, constant, maximum, unequal
from sparsec.ir.steps import Allocate, Check, Steps
from sparsec.ir.storage import Buffer, Space, TensorDecl
from sparsec.ir.tensor import Access, Assign, Index, Repeat
from sparsec.ir.types import INDEX, DType, Kind
from sparsec.passes.analysis.liveness import Live, reads
from sparsec.passes.analysis.nests import is_on_host
from sparsec.passes.builder import Builder
from sparsec.passes.schedule.cleanup import cleaned
from sparsec.passes.schedule.merge_reductions import with_merged_reductions
from sparsec.passes.sparsify.in_place import share_pattern
from sparsec.passes.step_builder import StepBuilder
from sparsec.passes.sweeps.emitter import TurnScope
from sparsec.passes.sweeps.entries import Entries
from sparsec.passes.sweeps.faults import Faults
from sparsec.passes.sweeps.lifetimes import assigned, changed, needed_between_rounds
from sparsec.passes.sweeps.operands import Operands
from sparsec.passes.sweeps.simplifying import checked_once, with_rows_inlined
from sparsec.passes.sweeps.statements import Statements
from sparsec.passes.sweeps.sweep import Sweep
from sparsec.passes.sweeps.turns import Place, Turns, may_leave, trip_count

_FEW_ROUNDS = Const(8)
"""What an inner loop is taken to have if data ends it."""
_ON_STACK = 64
_ON_HOST = BinaryOp.ADD, BinaryOp.SUB, BinaryOp.MUL, BinaryOp.MIN, BinaryOp.MAX


@dataclass(frozen=True)
class Replacement:
    """`steps` do what the loop does. `work`, which is that of one round, and `copied` are known after `sizing`."""

    sizing: Steps
    steps: Steps
    work: Expr
    copied: Expr
    """The elements of the tensors whose slabs it assigns."""
    remarks: list[str]


def replacement(
    loop: ForLoop,
    live: Live,
    fills: Mapping[TensorDecl, Const],
    affordable: Collection[Expr],
    steps: StepBuilder,
    run: Callable[[StepBuilder, Sweep], None],
) -> Replacement:
    """The tensors in `live` are needed after the loop, and those in `fills` hold one number before it.

    It works on copies of what it assigns, which take those names at the end. Raises `Declined`.
    """
    names, code = steps.names, Builder(steps.names)
    lasting = needed_between_rounds(loop, live)
    loop = replace(loop, body=checked_once(with_rows_inlined(loop.body, lasting)))
    copies = {tensor: replace(tensor, name=names.fresh(tensor.name)) for tensor in assigned(loop)}
    kept = {tensor: copy for tensor, copy in copies.items() if tensor.name in lasting}
    after = live | {copy.name for tensor, copy in copies.items() if tensor.name in live}
    guesses = _Guesses(StepBuilder(names, steps.label), reads(loop) - changed(loop))
    operands = Operands(steps, changed(loop) | {each.name for each in copies.values()}, affordable)
    inner = replace(loop, body=operands.with_totals(_renamed(loop.body, copies)))
    turns = Turns(
        Statements(code, operands), Faults(*(names.buffer(x, INDEX) for x in ("error", "warnings"))), guesses.rounds
    )

    start, stop, step = (_on_host(steps, each) for each in (loop.start, loop.stop, loop.step))
    if not isinstance(step, Const):
        steps.add(Check(unequal(step, 0), ZERO_STEP, span=loop.span))
    count: Expr = steps.define("count", trip_count(start, stop, step))
    guesses.rounds(loop)

    scope, turn = TurnScope(), names.var("turn")
    scope.point[Index(turn.name, Const(INDEX.highest))] = turn
    carried = {names.var(copy.name, copy.dtype): copy.values for copy in kept.values() if not copy.rank}
    scope.values |= {Access(buffer.owner.tensor, ()): var for var, buffer in carried.items() if buffer.owner}
    for tensor, copy in copies.items():
        if tensor not in kept and not copy.rank:
            scope.values[Access(copy, ())] = code.declare(copy.name, constant(0, copy.dtype))
    stops = names.var("stops", DType.BOOL) if may_leave(inner.body) else None
    place = Place(scope, needed_between_rounds(inner, after), after, (stops,) if stops else ())
    if Entries.of(inner, place.live):
        turns.loop(replace(inner, start=start, stop=stop, step=step), replace(place, live=after))
        count = ONE
    else:
        scope.values[Access(loop.counter, ())] = code.let(loop.counter.name, start + turn * step)
        turns.block(inner.body, place)

    private = turns.statements.private | {
        x.values: x.value_count for t, x in copies.items() if t not in kept and x.rank
    }
    setup, body = _with_setup(_tidied(code.body, carried, stops), operands.changing, code)
    body, private = _on_stack(body, private)
    for tensor, copy in kept.items():
        _copy(steps, tensor, copy, fills.get(tensor))
    operands.prepare((*setup, *body))
    updated = {copy.values: copy.value_count for copy in kept.values() if copy.rank} | turns.faults.allocate(steps)
    run(steps, Sweep(turn, count, setup, body, updated, private, carried, stops))
    turns.faults.report(steps)
    for tensor, copy in kept.items():
        if tensor.name in live:
            point = tuple(Index(names.fresh("i"), extent) for extent in tensor.shape)
            steps.add(Assign(tensor, point, Access(copy, point), steps.label))
    copied = sum((tensor.value_count for tensor in dict.fromkeys(each.target for each in find(loop, AssignSlab))), ZERO)
    return Replacement(guesses.steps.steps, steps.steps, turns.statements.work, copied, turns.remarks)


def _renamed(body: Steps, copies: Mapping[TensorDecl, TensorDecl]) -> Steps:
    def visit(node: Node) -> Node:
        if isinstance(node, Access) and node.tensor in copies:
            return replace(node, tensor=copies[node.tensor])
        return replace(node, target=copies[node.target]) if isinstance(node, Assign | AssignSlab) else node

    return rewrite(body, visit)


def _on_host(steps: StepBuilder, value: Expr) -> Expr:
    if is_on_host(value, ()):
        return value
    held = TensorDecl(steps.names.fresh("end"), INDEX, (), dense(0))
    if isinstance(scalar := value.operand if isinstance(value, Cast) else value, Access) and not scalar.subscripts:
        held = scalar.tensor if scalar.type.kind is Kind.INTEGER else held
    if not isinstance(scalar, Access) or held != scalar.tensor:
        steps.add(Assign(held, (), value, steps.label))
    return steps.read("end", held.values, 0)


def _copy(steps: StepBuilder, tensor: TensorDecl, copy: TensorDecl, fill: Const | None) -> None:
    is_zero = fill == constant(0, copy.dtype)
    share_pattern(steps, copy, tensor)
    steps.add(Allocate(copy.values, copy.value_count, zeroed=is_zero))
    if not is_zero:
        with steps.for_each("copy", copy.value_count) as (code, place):
            code.add(Store(copy.values, place, fill or Load(tensor.values, place)))


def _tidied(body: Body, carried: Collection[Var], stops: Var | None) -> Body:
    """Sparsification's last touches. They must see which variables change, and that these are read later."""
    outer = (*carried, *([stops] if stops else ()))
    ends = tuple(Store(Buffer("end", var.type.element), ZERO, var) for var in outer)
    whole = with_merged_reductions(cleaned((*(Declare(var, constant(0, var.type)) for var in outer), *body, *ends)))
    return whole[len(outer) : len(whole) - len(outer)]


def _with_setup(body: Body, changing: Live, code: Builder) -> tuple[Body, Body]:
    """Scalars that the loop does not change are loaded once."""
    owners = ((load, load.buffer.owner) for load in find(body, Load))
    loads = dict.fromkeys(load for load, x in owners if x and not x.tensor.rank and x.tensor.name not in changing)
    named = {load: code.names.var(load.buffer.name, load.type) for load in loads}
    return tuple(Let(var, load) for load, var in named.items()), substitute(body, named)


def _on_stack(body: Body, private: Mapping[Buffer, Expr]) -> tuple[Body, dict[Buffer, Expr]]:
    """Small room of a fixed size is the thread's own."""
    used = {buffer: length for buffer, length in private.items() if buffer in find(body, Buffer)}
    lengths = {
        buffer: int(x.value.real)
        for buffer, x in used.items()
        if isinstance(x, Const) and 0 < x.value.real <= _ON_STACK
    }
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
        return maximum(count, 0) if count and not find(loop.body, Break) else _FEW_ROUNDS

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
