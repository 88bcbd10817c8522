"""Find the way that given inputs take through a program's steps, running only the kernels that decide it.

The steps are rewritten to note what they reach in scalars of their own, and the ordinary executor runs them. A loop
on which nothing later hinges is followed through its first round only.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sparsec.api.staging import as_bytes
from sparsec.cli.inputs import Inputs
from sparsec.driver import Compilation
from sparsec.ir.library import Analyse, Call
from sparsec.ir.node import find
from sparsec.ir.scalar import ONE, Expr, Var
from sparsec.ir.steps import PROCESSORS, Alias, Branch, Define, Launch, Loop, Prepare, Read, Step, Steps
from sparsec.ir.storage import Buffer
from sparsec.manifest import dataflow
from sparsec.manifest.manifest import Manifest
from sparsec.runtime.devices.device import Device, Memory
from sparsec.runtime.executor.executable import load
from sparsec.runtime.storage.operands import pack_operand
from sparsec.runtime.storage.size_binding import Sizes
from sparsec.tensor import Array

Place = tuple[int, ...]
"""A step's number in its list, after the place of the step around it and the number of that one's list."""


@dataclass(frozen=True)
class Trace:
    scalars: Mapping[str, int]
    """As they are in the end."""

    def at(self, place: Place) -> int | None:
        """A launch's blocks, a branch's condition, a scalar's value or a loop's count; None if it is not reached."""
        return self.scalars.get(_note(place).name)


def dry_run(compilation: Compilation, device: Device, processors: int, given: Inputs) -> Trace:
    """Sparse arguments count as bound. The device stands in for one with that many processors."""
    manifest = compilation.manifest
    noting = replace(manifest, steps=_Instrumenter(manifest).steps(manifest.steps, ()))
    operands = {**{decl: given.values[decl.name] for decl in manifest.arguments}, **manifest.constants}
    packed = {decl: pack_operand(decl, data) for decl, data in operands.items()}
    known, scalars = Sizes(dict(given.sizes)), {PROCESSORS.name: processors}
    for decl, each in packed.items():
        known.bind(decl, each.shape)
        scalars |= each.counts | {decl.is_bound.name: int(decl.is_sparse or decl in manifest.constants)}
    arrays = {name: array for each in packed.values() for name, array in each.arrays.items()}
    with device.entered():
        executor = load(noting, compilation.binary, device)
        known.require(noting.sizes)
        memories = [_uploaded(array, device) for array in arrays.values()]
        ending = executor.run(
            list(arrays), memories, scalars | known.values, lambda buffer, n: device.allocate(n * buffer.element.bytes)
        )
        device.synchronize()
    return Trace(dict(ending))


def _uploaded(array: Array, device: Device) -> Memory:
    memory = device.allocate(array.nbytes)
    device.upload(memory, as_bytes(array))
    return memory


def _note(place: Place) -> Var:
    return Var(".".join(["reached", *map(str, place)]))


class _Instrumenter:
    """It goes from the last step to the first, and gathers the buffers whose contents a later `Read` depends on."""

    def __init__(self, manifest: Manifest) -> None:
        steps = manifest.steps
        self._uses = dataflow.uses(steps)
        self._uses.update((Var, count.name) for result in manifest.results for count in result.stored_counts())
        self._aliases = [{alias.buffer.name, alias.source.name} for alias in find(steps, Alias)]
        self._writable = set(dataflow.of_kind(dataflow.definitions(steps), Buffer))
        self._needed: set[str] = set()

    def steps(self, steps: Steps, around: Place) -> Steps:
        backwards = [self._step(steps[number], (*around, number)) for number in reversed(range(len(steps)))]
        return tuple(step for replacement in reversed(backwards) for step in replacement)

    def _step(self, step: Step, place: Place) -> Steps:
        def note(value: Expr) -> Step:
            return Define(_note(place), value)

        match step:
            case Launch(blocks=blocks):
                return (note(blocks), step) if self._is_needed(step) else (note(blocks),)
            case Call() | Analyse(entries=None):
                return (note(ONE), step) if self._is_needed(step) else (note(ONE),)
            case Analyse():
                self._need({buffer.name for buffer in find(step, Buffer)})
            case Read(scalar, buffer):
                self._need({buffer.name})
                return step, note(scalar)
            case Define(scalar):
                return step, note(scalar)
            case Branch(condition, if_true, if_false):
                if_true, if_false = self.steps(if_true, (*place, 0)), self.steps(if_false, (*place, 1))
                return note(condition), Branch(condition, if_true, if_false)
            case Loop(count, test, condition, body):
                if self._has_consequences(step):
                    self._need({buffer.name for buffer in find(step, Buffer)})
                    test, body = self.steps(test, (*place, 0)), self.steps(body, (*place, 1))
                    return note(count), Loop(count, test, condition, body)
                first_round = Branch(condition & (count > 0), self.steps(body, (*place, 1)))
                return note(count), *self.steps(test, (*place, 0)), first_round
            case Prepare(body):
                return note(ONE), *self.steps(body, (*place, 0))
        return note(ONE), step

    def _has_consequences(self, loop: Loop) -> bool:
        used_outside = self._uses - dataflow.uses((loop,))
        scalars = dataflow.of_kind(dataflow.definitions((loop,)).keys() & used_outside.keys(), Var)
        return bool(scalars) or self._is_needed(loop)

    def _is_needed(self, step: Step) -> bool:
        touched = {buffer.name for buffer in find(step, Buffer)} & self._writable
        if touched.isdisjoint(self._needed):
            return False
        self._need(touched)
        return True

    def _need(self, names: set[str]) -> None:
        while names := names - self._needed:
            self._needed |= names
            names = {name for pair in self._aliases if pair & names for name in pair}
