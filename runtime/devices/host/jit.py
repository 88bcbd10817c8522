"""Loading machine code into this process."""

from __future__ import annotations

from typing import Any

from sparsec.diagnostics import Error


def _binding() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


def compile_portably(llvm_ir: str) -> bytes:
    """An object file for any processor of the host's architecture. Full optimisation would take ten times as long."""
    llvm = _binding()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(opt=0, reloc="pic", codemodel="small")
    module = llvm.parse_assembly(llvm_ir, llvm.create_context())
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_jump_threading_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return bytes(machine.emit_object(module))


class Library:
    """An object file, linked against the C library. Its addresses are valid while it lives."""

    def __init__(self, object_code: bytes) -> None:
        llvm = _binding()
        self._jit = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        try:
            builder = llvm.JITLibraryBuilder().add_object_img(object_code).add_current_process()
            self._trackers = [builder.link(self._jit, "code")]
        except RuntimeError as error:
            raise Error(f"cannot load the code for the CPU: {error}") from None

    def address(self, symbol: str) -> int:
        try:
            tracker = self._jit.lookup("code", symbol)
        except RuntimeError as error:
            raise Error(f"cannot load {symbol} for the CPU: {error}") from None
        self._trackers.append(tracker)
        return int(tracker[symbol])
