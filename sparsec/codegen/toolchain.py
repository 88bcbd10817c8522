"""LLVM itself: the optimiser, the back ends, and what they know of this machine."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

from sparsec.codegen.widened_loads import with_widened_loads_apart

GPU_TRIPLE = "nvptx64-nvidia-cuda"


@cache
def _binding() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.set_option("sparsec", "-nvptx-short-ptr")  # 32-bit addresses in shared memory save registers.
    return binding


@dataclass(frozen=True)
class Machine:
    """What LLVM compiles for. Modules come and go as text, so no LLVM object outlives a call or is shared."""

    triple: str
    cpu: str
    features: str

    @property
    def chip(self) -> str | None:
        """The GPU, if the code is PTX."""
        return self.cpu if self.triple == GPU_TRIPLE else None

    @property
    def enabled(self) -> frozenset[str]:
        """The features that it has. Every 64-bit Arm has NEON, which not every system reports."""
        listed = frozenset(each[1:] for each in self.features.split(",") if each.startswith("+"))
        return listed | {"neon"} if self.triple.startswith(("aarch64", "arm64")) else listed

    def has(self, feature: str) -> bool:
        return feature in self.enabled

    def optimize(self, text: str) -> str:
        llvm, machine = _binding(), self._target_machine()
        module = _parse(f'target datalayout = "{machine.target_data}"\ntarget triple = "{self.triple}"\n{text}')
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = self.triple != GPU_TRIPLE
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return str(module)

    def assembly(self, text: str) -> str:
        module = _parse(text)
        assembly = str(self._target_machine().emit_assembly(module))
        if self.chip and any(each.name.startswith("llvm.masked.load") for each in module.functions):
            mended = with_widened_loads_apart(text, {each.name: str(each) for each in module.functions})
            return assembly if mended == text else self.assembly(mended)
        return assembly

    def object_code(self, text: str) -> bytes:
        return bytes(self._target_machine().emit_object(_parse(text)))

    def _target_machine(self) -> Any:
        target = _binding().Target.from_triple(self.triple)
        return target.create_target_machine(self.cpu, self.features, reloc="pic", codemodel="small")


def _parse(text: str) -> Any:
    llvm = _binding()
    return llvm.parse_assembly(text, llvm.create_context())


@cache
def host_machine() -> Machine:
    llvm = _binding()
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
