"""Runs a batch: of the blocks that threads have reached, always the earliest, with all its threads at once."""

from __future__ import annotations

import numpy as np

from sparsec.runtime.devices.simulator.basic_blocks import Block, Program
from sparsec.runtime.devices.simulator.batch import Batch, Group
from sparsec.runtime.devices.simulator.errors import Fault, SimulationError

_TURNS_BEFORE_YIELDING = 512


class Scheduler:
    def __init__(self, program: Program, batch: Batch, turn_limit: int) -> None:
        self._program, self._batch, self._turn_limit = program, batch, turn_limit
        self._name = program.kernel.name
        # Groups, by the priority of the block that they are at.
        self._ready: dict[int, list[Group]] = {0: [Group(batch, batch.alive.nonzero()[0])]}
        self._waiting: dict[int, list[Group]] = {}
        self._spinning: list[tuple[Group, Block]] = []
        self._turns = 0
        self._executed = np.zeros(batch.size // 32, np.int64)  # instructions, by warp

    def run(self) -> int:
        """Returns the instructions of the longest warp."""
        while self._ready or self._spinning:
            turns_before = self._turns
            while self._ready:
                self._take_turn(min(self._ready))
            if self._turns == turns_before and not self._spinning:
                raise self._deadlock()
            self._ready, self._waiting = self._waiting, {}
            if self._turns == turns_before:
                self._wake_spinners()
        for unit in self._batch.units.values():
            unit.finish()
        return int(self._executed.max())

    def _take_turn(self, priority: int) -> None:
        block = self._program.blocks[priority]
        group = self._pass_gate(block, Group.merge(self._ready.pop(priority) + self._waiting.pop(priority, [])))
        if group is None:
            return
        self._turns += 1
        if self._turns > self._turn_limit and block.instructions:
            raise block.instructions[0].error(self._name, f"still running after {self._turn_limit} basic blocks")
        if self._program.context.polls and self._turns % _TURNS_BEFORE_YIELDING == 0:
            # The group may be spinning on a flag that a thread further down has yet to set.
            self._waiting.setdefault(priority, []).append(group)
            return
        self._execute(block, group)
        self._move_on(block, group)
        if block.spins:
            self._spinning += [(each, block) for each in self._ready.pop(block.priority, [])]

    def _wake_spinners(self) -> None:
        """No other thread can run. Their wait has lasted as long as the longest warp has run."""
        longest = self._executed.max()
        for group, block in self._spinning:
            self._executed[group.distinct_warps] = longest
            self._send(group, block)
        self._spinning = []

    def _pass_gate(self, block: Block, group: Group) -> Group | None:
        if block.gate is None or block.waits_at is None:
            return group
        try:
            passes = block.gate.passes(group)
        except Fault as fault:
            raise block.waits_at.error(self._name, fault) from None
        if passes is None or passes.all():
            return group
        if not passes.any():
            self._waiting[block.priority] = [group]
            return None
        self._waiting[block.priority] = [group.select(~passes)]
        return group.select(passes)

    def _execute(self, block: Block, group: Group) -> None:
        values = group.values
        try:
            for step in block.steps:
                step.action(group)
                for name in step.dead:
                    values.pop(name, None)
        except Fault as fault:
            raise step.instruction.error(self._name, fault) from None
        group.changed |= block.writes
        count, statistics = len(block.instructions), self._batch.launch.statistics
        statistics.instructions += count * len(group.warp_starts)
        statistics.thread_instructions += count * group.size
        self._executed[group.distinct_warps] += count

    def _move_on(self, block: Block, group: Group) -> None:
        if not block.successors:
            self._batch.exit(group.threads)
        elif block.choose is None:
            self._send(group, block.successors[0])
        elif (choices := block.choose(group)).dtype == np.bool_:
            taken = int(np.count_nonzero(choices))
            if taken in (0, len(choices)):
                self._send(group, block.successors[taken > 0])
            else:
                self._send(group.select(~choices), block.successors[0])
                self._send(group.select(choices), block.successors[1])
        elif choices.max() >= len(block.successors):
            raise block.instructions[-1].error(self._name, f"index {choices.max()} is past the table's end")
        else:
            for choice in np.unique(choices):
                self._send(group.select(group.spread(choices) == choice), block.successors[choice])

    def _send(self, group: Group, block: Block) -> None:
        self._ready.setdefault(block.priority, []).append(group)

    def _deadlock(self) -> SimulationError:
        lines = [f"kernel {self._name}: deadlock"]
        for priority, (group, *_) in sorted(self._waiting.items()):
            block = self._program.blocks[priority]
            if block.gate:
                who = self._batch.describe(group.threads[0])
                lines.append(f"  {block.waits_at}: {who} and {group.size - 1} more wait for {block.gate.awaits}")
        return SimulationError("\n".join(lines))
