"""`sparse-cpu-codegen`: share each kernel's outer loop among the CPU's threads."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sparsec.ir.loop import CoIterate, Kernel
from sparsec.ir.node import Node, rewrite
from sparsec.ir.program import Program
from sparsec.ir.steps import Steps
from sparsec.ir.variables import defined_in
from sparsec.passes.analysis.nests import for_any_processors, has_loops, map_kernels, with_host_values_inlined
from sparsec.passes.base import BadOption, Remarks, SchedulingPass, Stage, option
from sparsec.passes.builder import Names
from sparsec.passes.schedule.balance import Balance
from sparsec.passes.step_builder import StepBuilder

_ASSUMED_THREADS = 32
_PEELED = "; merges without testing for the ends while all lists have entries"


@dataclass(frozen=True)
class SparseCpuCodegen(SchedulingPass):
    """Share each kernel's outer loop among the CPU's threads, in tasks of about equal work.

    for i in 0..M parallel:          ->    each task:
      for p in row i: ...                    first, last = where its part of the rows and entries lies in pos
                                             for i in first..last:
                                               for p in row i: ...

    Little work stays one task, on the calling thread. Where tasks meet in a reduction, a scatter or a very long row,
    each has a partial result, and these are combined in order.
    """

    name = "sparse-cpu-codegen"
    stage = Stage.SCHEDULE
    after = ("tile",)

    num_threads: int | None = option(None, "the most threads that a kernel takes; by default, all")
    balance: Balance = option(Balance.AUTO, "what tasks have equal numbers of; auto cuts long rows only in large work")

    def __post_init__(self) -> None:
        if self.num_threads is not None and not 1 <= self.num_threads <= 1024:
            raise BadOption("num_threads", f"num-threads must be from 1 to 1024, not {self.num_threads}")

    def run(self, program: Program, remarks: Remarks) -> Program:
        from sparsec.passes.cpu.partitions import Partitioner
        from sparsec.passes.cpu.scheduler import Scheduler, lengths_at_kernels
        from sparsec.passes.cpu.work import Work
        from sparsec.passes.schedule.collapse import collapsed

        names, lengths = Names(program), lengths_at_kernels(program)
        outcomes: list[tuple[Kernel, bool, str]] = []

        def visit(kernel: Kernel) -> Steps:
            if not self.applies_to(kernel.label):
                return (kernel,)
            out = StepBuilder(names, kernel.label)
            nested = with_host_values_inlined(kernel.body)
            body = collapsed(nested) if self.balance is Balance.AUTO else nested
            work = Work(frozenset(defined_in(body)))
            partitioner = Partitioner(work, names, self.balance, self.num_threads)
            scheduler = Scheduler(out, partitioner, lengths[kernel.name], program.target.deterministic)
            remark = scheduler.schedule(replace(kernel, body=body))
            if out.steps and body != nested:
                remark += "; takes the entries in one loop, whatever their rows"
            peeled = rewrite(out.steps, _peeled)
            if peeled != out.steps:
                remark += _PEELED
            outcomes.append((kernel, bool(peeled), remark))
            return peeled or (kernel,)

        steps = map_kernels(program.steps, visit)
        _report(outcomes, remarks)
        return for_any_processors(replace(program, steps=steps), _ASSUMED_THREADS)


def _peeled(node: Node) -> Node:
    """Peeling repeats the body, so it is for innermost merges."""
    if isinstance(node, CoIterate) and len(node.walks) > 1 and not has_loops(node.body):
        return replace(node, peeled=True)
    return node


def _report(outcomes: list[tuple[Kernel, bool, str]], remarks: Remarks) -> None:
    """One remark a statement: that of its last kernel, which follows any conversions, or of the last that merges.

    It was scheduled if any was.
    """
    ranked = sorted(outcomes, key=lambda each: (each[1], _PEELED in each[2]))
    by_label = {kernel.label: (done, text) for kernel, done, text in ranked}
    for label, (done, text) in by_label.items():
        (remarks.applied if done else remarks.declined)(label, text)
    if not outcomes:
        remarks.declined(None, "there is no kernel to work on")
