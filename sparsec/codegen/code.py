"""A program's kernels as one LLVM module, and the steps that launch them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from sparsec.codegen.host import HostWriter
from sparsec.codegen.kernel_writer import KernelWriter
from sparsec.codegen.nvptx import NvptxWriter, gpu_machine
from sparsec.codegen.toolchain import Machine, host_machine
from sparsec.ir.loop import Kernel
from sparsec.ir.node import Node, map_children
from sparsec.ir.program import Program
from sparsec.ir.steps import Step, Steps
from sparsec.targets.chips import chip_target
from sparsec.targets.host import host_target
from sparsec.targets.target import Target


@dataclass(frozen=True)
class Generator:
    """How a back end's code is written."""

    target: Callable[[str], Target]
    """What it is for, given the chip that is asked for or assumed."""
    writer: Callable[[Kernel, str, Target], KernelWriter]
    machine: Callable[[Target, str], Machine]
    """What LLVM compiles for, given the words of the inline assembly."""


def _this_host() -> Target:
    machine = host_machine()
    return host_target(machine.cpu, machine.enabled)


GENERATORS = {
    "nvidia": Generator(chip_target, NvptxWriter, gpu_machine),
    "host": Generator(lambda _: _this_host(), HostWriter, lambda *_: host_machine()),
}
"""By `Target.backend`."""


@dataclass(frozen=True)
class Code:
    """`steps` has a `Launch` in place of each `Kernel`. LLVM runs only when one of its products is asked for."""

    steps: Steps
    machine: Machine
    unoptimized: str

    @cached_property
    def llvm(self) -> str:
        return self.machine.optimize(self.unoptimized)

    @cached_property
    def assembly(self) -> str:
        """PTX, or the host's assembly."""
        return self.machine.assembly(self.llvm)

    @cached_property
    def object_code(self) -> bytes:
        """For the host only."""
        return self.machine.object_code(self.llvm)


def generate(program: Program) -> Code:
    target, generator = program.target, GENERATORS[program.target.backend]
    distinct: dict[str, KernelWriter] = {}

    def launched(node: Node) -> Node:
        if not isinstance(node, Kernel):
            return map_children(node, launched) if isinstance(node, Step) else node
        symbol = _symbol(program.name, node.name, len(distinct))
        writer = generator.writer(node, symbol, target)
        launch = writer.write()
        return replace(launch, kernel=distinct.setdefault(_without_names(writer), writer).symbol)

    steps, writers = map_children(program.steps, launched), distinct.values()
    declarations = sorted({line for writer in writers for line in writer.function.declarations})
    text = "\n".join([*declarations, *(writer.definition() for writer in writers)])
    words = (word for writer in writers for template in writer.function.templates for word in template.split())
    instructions = " ".join(dict.fromkeys(word for word in words if not word.startswith("$")))
    return Code(steps, generator.machine(target, instructions), text)


def _without_names(writer: KernelWriter) -> str:
    """Kernels that differ only in names, as all scans do, are compiled once. A local name ends in a unique number."""
    return re.sub(r"[%\n][A-Za-z_][\w.]*\.(?=\d+\b)", "%", writer.definition().replace(writer.symbol, ""))


def _symbol(program: str, kernel: str, ordinal: int) -> str:
    """The ending makes it unique, and keeps it apart from PTX's keywords and the C library's functions."""
    words = re.findall("[A-Za-z0-9]+", f"{program} {kernel}")
    stem = "_".join(dict.fromkeys(words))[:100]
    return f"{stem if stem[:1].isalpha() else 'kernel' + stem}_k{ordinal}"
