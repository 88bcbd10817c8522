"""Which tensors, by name, the steps of a program in index notation read, write and still need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparsec.ir.control import AssignSlab
from sparsec.ir.node import Node, Tree, TreeT, find, rewrite, walk
from sparsec.ir.program import Program
from sparsec.ir.steps import Step, Steps
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.subscripts import RangeCheck, relies_on_checks
from sparsec.ir.tensor import Access, Assign, Repeat
from sparsec.passes.analysis.factors import is_flag
from sparsec.passes.analysis.layouts import result_of
from sparsec.passes.base import Declined

Live = frozenset[str]


def reads(tree: Tree) -> Live:
    """A step of another pass is taken to read, and to write, every tensor that it mentions."""
    names: set[str] = set()
    for node in walk(tree):
        if isinstance(node, Buffer) and node.owner:
            names.add(node.owner.tensor.name)
        elif not isinstance(node, Assign):
            names.update(value.name for value in vars(node).values() if isinstance(value, TensorDecl))
    return frozenset(names)


def writes(step: Step | Steps) -> Live:
    if isinstance(step, tuple):
        return frozenset().union(*map(writes, step))
    if isinstance(step, Assign | AssignSlab):
        return frozenset({step.target.name})
    if isinstance(step, RangeCheck):
        return frozenset()
    if isinstance(step, Repeat):
        return writes(step.body)
    return reads(step) | {statement.target.name for statement in find(step, Assign)}


def uses_of(tree: Tree, tensor: TensorDecl) -> list[Access]:
    return [access for access in find(tree, Access) if access.tensor == tensor]


def reading_instead(tree: TreeT, stand_ins: Mapping[TensorDecl, TensorDecl]) -> TreeT:
    def changed(node: Node) -> Node:
        if isinstance(node, Access) and node.tensor in stand_ins:
            return replace(node, tensor=stand_ins[node.tensor])
        return node

    return rewrite(tree, changed)


def are_independent(first: Step, second: Step) -> bool:
    """Whether the two may change places."""
    if isinstance(first, RangeCheck) and relies_on_checks(second):
        return False
    return writes(first).isdisjoint(reads(second) | writes(second)) and writes(second).isdisjoint(reads(first))


def live_at_end(program: Program) -> Live:
    return frozenset(result.name for result in program.results)


def live_before(steps: Sequence[Step], live: Live) -> Live:
    """The tensors whose values matter before `steps`, if those in `live` do after them."""
    for step in reversed(steps):
        match step:
            case Assign(target):
                live = live - {target.name} | reads(step) if target.name in live else live
            case Repeat(count, None, body) if is_flag(count):
                live |= live_before(body, live) | reads(count)
            case Repeat(count):
                live = live_between_rounds(step, live) | reads(count)
            case _:
                live |= reads(step)
    return live


def live_between_rounds(repeat: Repeat, live: Live) -> Live:
    """Those that matter after a round."""
    if is_flag(repeat.count) and repeat.condition is None:
        return live
    live |= reads(repeat.condition or ())
    while not (needed := live_before(repeat.body, live)) <= live:
        live |= needed
    return live


def readers_of(producer: Assign, later: Sequence[Step], live: Live) -> dict[int, Assign]:
    """The statements that read the producer's value, by their place, if they could all compute it instead.

    Raises `Declined`.
    """
    name, operands = producer.target.name, reads(producer)
    readers: dict[int, Assign] = {}
    changed: Live = frozenset()
    for place, step in enumerate(later):
        if name in reads(step):
            if not isinstance(step, Assign):
                raise Declined("a repeat reads it" if isinstance(step, Repeat) else "it is read as a stored tensor")
            if changed:
                raise Declined(f"{min(changed)} changes before {step.label} reads it")
            readers[place] = step
        if isinstance(step, Assign) and step.target.name == name:
            break
        changed |= writes(step) & (operands | {name})
    else:
        if name in live:
            raise Declined("it must be stored, since it is a result or a later round reads it")
    if not readers:
        raise Declined("nothing reads it")
    return readers


def copied(step: Step) -> TensorDecl | None:
    """The tensor that the step copies as it is, which costs nothing."""
    if not isinstance(step, Assign) or not isinstance(value := step.value, Access):
        return None
    is_same = replace(value.tensor, name=step.target.name) == step.target
    return value.tensor if is_same and value.subscripts == result_of(step).subscripts else None


def reading_originals(steps: Steps, originals: dict[str, TensorDecl] | None = None) -> Steps:
    """The steps, reading a tensor instead of its copy for as long as both stay unchanged."""
    known = dict(originals or {})

    def original(node: Node) -> Node:
        if isinstance(node, Access) and node.tensor.name in known:
            return replace(node, tensor=known[node.tensor.name])
        return node

    changed: list[Step] = []
    for step in steps:
        written = writes(step)
        if isinstance(step, Assign):
            step = rewrite(step, original)
        known = {name: tensor for name, tensor in known.items() if written.isdisjoint({name, tensor.name})}
        if isinstance(step, Repeat):
            step = replace(step, body=reading_originals(step.body, known))
        elif isinstance(step, Assign) and (source := copied(step)) and source != step.target:
            known[step.target.name] = source
        changed.append(step)
    return tuple(changed)
