"""What each kind of step does. A step becomes a closure once, so that running it again costs little."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from sparsec.diagnostics import SparsecWarning
from sparsec.ir.library import Analyse, Call
from sparsec.ir.node import unexpected
from sparsec.ir.scalar import Var
from sparsec.ir.steps import (
    Alias,
    Allocate,
    Branch,
    Check,
    Define,
    Launch,
    Loop,
    Names,
    Prepare,
    Read,
    Release,
    Step,
    Steps,
    TensorMap,
)
from sparsec.ir.storage import Buffer
from sparsec.manifest.dataflow import counters_of
from sparsec.runtime.devices.device import Argument, Device, Memory, Module, TensorMapArgument
from sparsec.runtime.executor import faults
from sparsec.runtime.executor.ahead import Forget, IfKnown
from sparsec.runtime.executor.formulas import formula
from sparsec.runtime.executor.frame import Action, Block, Frame
from sparsec.runtime.executor.memoization import Preparation
from sparsec.runtime.executor.rounds import run_rounds


def in_turn(actions: list[Action]) -> Action:
    def run(frame: Frame) -> None:
        for action in actions:
            action(frame)

    return run


class Actions:
    """Builds the actions of one program for one device."""

    def __init__(self, device: Device, module: Module) -> None:
        self._device, self._module = device, module
        self._preparations: dict[int, Preparation] = {}

    def sequence(self, steps: Steps) -> Action:
        return in_turn([self.of(step) for step in steps])

    def of(self, step: Step) -> Action:
        match step:
            case Allocate():
                return self._allocate(step)
            case Alias(buffer, source):
                return lambda frame: frame.assign(buffer.name, frame.buffers[source.name])
            case Release(buffer):
                return lambda frame: frame.release(buffer.name)
            case Define(scalar, value):
                compute = formula(value)
                return lambda frame: frame.scalars.__setitem__(scalar.name, compute(frame.scalars))
            case Read():
                return self._read(step)
            case Check():
                return _check(step)
            case Launch():
                return self._launch(step)
            case Branch(condition, if_true, if_false):
                holds, first, second = formula(condition), self.sequence(if_true), self.sequence(if_false)
                return lambda frame: first(frame) if holds(frame.scalars) else second(frame)
            case Loop():
                return self._loop(step)
            case Prepare():
                return self._preparation(step).run
            case Forget(names):
                return partial(_forget, names)
            case IfKnown(names, known, otherwise):
                first, second = self.of(known), self.of(otherwise)
                return lambda frame: first(frame) if _knows(frame, names) else second(frame)
            case Analyse() | Call():
                from sparsec.runtime.devices.library.library_actions import library_action

                return library_action(step, self._device)
        unexpected(step)

    def _preparation(self, step: Prepare) -> Preparation:
        if id(step) not in self._preparations:
            self._preparations[id(step)] = Preparation(step, self._device, self.sequence(step.body))
        return self._preparations[id(step)]

    def _allocate(self, step: Allocate) -> Action:
        name, width, length_of = step.buffer.name, step.buffer.element.bytes, formula(step.length)
        destination, device, zeroed = step.result, self._device, step.zeroed

        def run(frame: Frame) -> None:
            length = faults.checked_length(name, length_of(frame.scalars))
            nbytes = length * width
            frame.release(name)
            if destination is None:
                block = Block(frame.pool.take(nbytes), nbytes, frame.pool)
            else:
                block = Block(frame.provide(destination, length), nbytes)
            frame.assign(name, block)
            if zeroed:
                frame.call(device.zero, block.memory, nbytes)
            elif device.tracks_contents:
                frame.call(device.discard, block.memory)

        return run

    def _read(self, step: Read) -> Action:
        name, index_of, dtype = step.buffer.name, formula(step.index), step.buffer.element.numpy

        def fetch(memory: Memory, offset: int) -> int:
            fetched = np.empty(dtype.itemsize, np.uint8)
            self._device.read(fetched, memory, offset)
            return int(fetched.view(dtype).item())

        def run(frame: Frame) -> None:
            block, offset = frame.buffers[name], index_of(frame.scalars) * dtype.itemsize
            if not 0 <= offset <= block.nbytes - dtype.itemsize:
                raise faults.read_outside(name)
            value = frame.done.popleft() if frame.done else fetch(block.memory, offset)
            frame.scalars[step.scalar.name] = value
            if frame.recording is not None and not frame.recording.add_read(fetch, block.memory, offset, value):
                frame.recording = None

        return run

    def _launch(self, step: Launch) -> Action:
        launcher, blocks_of = cache(partial(self._module, step)), formula(step.blocks)
        getters = [_argument(argument) for argument in step.arguments]
        sources = {
            at: argument.source.name if isinstance(argument, TensorMap) else argument.name
            for at, argument in enumerate(step.arguments)
            if not isinstance(argument, Var)
        }

        def run(frame: Frame) -> None:
            blocks = faults.checked_blocks(step, blocks_of(frame.scalars))
            if blocks <= 0:
                return
            if frame.done:
                frame.done.popleft()
                return
            arguments = [get(frame) for get in getters]
            launcher()(blocks, arguments)
            if frame.recording is not None:
                used = {at: frame.buffers[name].memory for at, name in sources.items()}
                frame.recording.add_launch(launcher(), blocks, arguments, used)

        return run

    def _loop(self, step: Loop) -> Action:
        count_of, holds = formula(step.count), formula(step.condition)
        test, body = self.sequence(step.test), self.sequence(step.body)
        may_cycle = not counters_of(step.body)

        def one_round(frame: Frame) -> bool:
            test(frame)
            if goes_on := bool(holds(frame.scalars)):
                body(frame)
            return goes_on

        def run(frame: Frame) -> None:
            if not run_rounds(frame, count_of(frame.scalars), one_round, may_cycle):
                return
            test(frame)
            if step.warning and holds(frame.scalars):
                frame.recording = None
                warnings.warn(step.warning, SparsecWarning, stacklevel=2)

        return run


def _check(step: Check) -> Action:
    holds = formula(step.condition)

    def run(frame: Frame) -> None:
        if not holds(frame.scalars):
            raise faults.failed(step, frame.scalars)

    return run


def _forget(names: Names, frame: Frame) -> None:
    for name in names.buffers:
        frame.release(name)
    for name in names.scalars:
        frame.scalars.pop(name, None)


def _knows(frame: Frame, names: Names) -> bool:
    return frame.buffers.keys() >= set(names.buffers) and frame.scalars.keys() >= set(names.scalars)


def _argument(argument: Buffer | Var | TensorMap) -> Callable[[Frame], Argument]:
    name = argument.name
    if isinstance(argument, Buffer):
        return lambda frame: frame.buffers[name].memory.address
    if isinstance(argument, TensorMap):
        return _tensor_map(argument)
    return lambda frame: faults.checked_argument(name, frame.scalars[name])


def _tensor_map(described: TensorMap) -> Callable[[Frame], Argument]:
    extents, strides = [formula(e) for e in described.extents], [formula(s) for s in described.strides]
    return lambda frame: TensorMapArgument(
        frame.buffers[described.source.name].memory.address,
        described.source.element,
        tuple(extent(frame.scalars) for extent in extents),
        tuple(stride(frame.scalars) for stride in strides),
        described.box,
        described.swizzle,
    )
