"""The `lower-primitives` pass."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace

from sparsec.ir.loop import Kernel
from sparsec.ir.node import Node, Tree, rewrite_outside
from sparsec.ir.primitives import Distribute, Longest, Primitive, Refill, Scan, Sort, Transpose
from sparsec.ir.program import Program
from sparsec.passes.base import Pass, Remarks, Stage
from sparsec.passes.builder import Names
from sparsec.passes.lower.longest import longest_by_blocks, longest_by_tasks
from sparsec.passes.lower.scan import scan_by_blocks, scan_by_tasks
from sparsec.passes.schedule.cleanup import without_dead_code
from sparsec.passes.step_builder import StepBuilder


@dataclass(frozen=True)
class LowerPrimitives(Pass):
    """Turn scans, sorts and workspaces into kernels for the target.

    scan lengths   ->   kernel scan_sums: sum each chunk of lengths
                        kernel scan: scan each chunk, from the sum of those before it
    """

    name = "lower-primitives"
    stage = Stage.LOWER

    @abstractmethod
    def lower(self, out: StepBuilder, step: Primitive) -> str | None:
        """Returns its remark. It may leave other primitives."""

    def run(self, program: Program, remarks: Remarks) -> Program:
        names = Names(program)

        def lower(node: Node) -> Tree:
            if not isinstance(node, Primitive):
                return node
            out = StepBuilder(names, node.label)
            if what := self.lower(out, node):
                remarks.applied(node.label, what)
            return rewrite_outside(rewrite_outside(out.steps, Kernel, _tidied), Kernel, lower)

        lowered = rewrite_outside(program, Kernel, lower)
        if lowered is program:
            remarks.declined(None, "there is no scan, sort or workspace")
        return lowered


class PrimitivesToTasks(LowerPrimitives):
    def lower(self, out: StepBuilder, step: Primitive) -> str | None:
        if isinstance(step, Scan):
            scan_by_tasks(out, step)
            return None
        if isinstance(step, Longest):
            longest_by_tasks(out, step)
            return None
        if isinstance(step, Distribute):
            from sparsec.passes.lower.counting_sort import distribute_by_tasks

            distribute_by_tasks(out, step)
            return "sorts by counting"
        assert not isinstance(step, Sort | Transpose), "tasks sort by counting"
        from sparsec.passes.lower.workspaces.cpu_rows import build_rows_on_cpu, refill_rows

        if isinstance(step, Refill):
            refill_rows(out, step)
            return "adds up the values of rows whose coordinates are prepared"
        build_rows_on_cpu(out, step)
        return "builds rows in a dense or hashed workspace for each thread"


class PrimitivesToBlocks(LowerPrimitives):
    def lower(self, out: StepBuilder, step: Primitive) -> str | None:
        if isinstance(step, Scan):
            scan_by_blocks(out, step)
            return None
        if isinstance(step, Longest):
            longest_by_blocks(out, step)
            return None
        if isinstance(step, Sort):
            from sparsec.passes.lower.sort import lower_sort

            lower_sort(out, step)
            return "sorts by radix"
        if isinstance(step, Transpose):
            from sparsec.passes.lower.transpose import transpose_by_blocks

            transpose_by_blocks(out, step)
            return "transposes by a radix sort of whole entries"
        assert not isinstance(step, Distribute | Refill), "these are for tasks"
        from sparsec.passes.lower.workspaces.gpu_rows import build_rows_on_gpu

        build_rows_on_gpu(out, step)
        return "bins rows by cost, and builds them in hash tables or bitmaps"


def _tidied(node: Node) -> Node:
    """A kernel that only counts a workspace's coordinates has no use for their values."""
    return replace(node, body=without_dead_code(node.body)) if isinstance(node, Kernel) else node
