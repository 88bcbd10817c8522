"""What the tile passes share: they rewrite one kernel at a time, or say why not."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from sparsec.ir.loop import Kernel
from sparsec.ir.node import Node, Tree, find, map_children
from sparsec.ir.program import Program, Target
from sparsec.ir.steps import Step, Steps
from sparsec.ir.tiles import MultiplyAccumulate, TileSchedule
from sparsec.passes.base import Remarks, SchedulingPass
from sparsec.passes.builder import Names


class Declined(Exception):
    """A kernel does not lend itself to a pass. The message is the remark."""


Outcome = tuple[Steps, str]
"""The steps that replace a kernel, and what was done."""


@dataclass(frozen=True)
class KernelPass(SchedulingPass):
    @abstractmethod
    def rewrite(self, kernel: Kernel, target: Target, names: Names) -> Outcome:
        """Raises `Declined` if there is nothing to do."""

    def run(self, program: Program, remarks: Remarks) -> Program:
        names, done = Names(program), set()
        reasons: dict[str, str] = {}

        def visit(kernel: Kernel) -> Tree:
            if not self.applies_to(kernel.label):
                return kernel
            try:
                steps, what = self.rewrite(kernel, program.target, names)
            except Declined as reason:
                # A statement's lesser kernels should not speak for the one that computes it.
                if kernel.source or kernel.label not in reasons:
                    reasons[kernel.label] = str(reason)
                return kernel
            done.add(kernel.label)
            remarks.applied(kernel.label, what)
            return steps

        rewritten = map_kernels(program, visit)
        for label, why in reasons.items():
            if label not in done:
                remarks.declined(label, why)
        if not done and not reasons:
            remarks.declined(None, "there is no kernel to work on")
        return rewritten


def map_kernels(program: Program, change: Callable[[Kernel], Tree]) -> Program:
    def visit(node: Node) -> Tree:
        if isinstance(node, Kernel):
            return change(node)
        return map_children(node, visit) if isinstance(node, Step) else node

    return map_children(program, visit)


def schedule_of(kernel: Kernel) -> TileSchedule:
    if not isinstance(kernel.schedule, TileSchedule):
        raise Declined("`tile` has not made it a product of tiles")
    return kernel.schedule


def product_of(kernel: Kernel) -> MultiplyAccumulate:
    """The first of a tiled kernel's products. They differ only in their slice."""
    return find(kernel.body, MultiplyAccumulate)[0]


def spelled(name: str) -> str:
    """The user's name for a tensor, buffer or index, without what the compiler has added to it."""
    return name.partition(".")[0]
