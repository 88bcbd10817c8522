"""Code generation: the loop IR to LLVM IR, and on to PTX or the host's machine code."""

from sparsec.codegen.code import Code, generate
from sparsec.codegen.toolchain import host_vector_bytes

__all__ = ["Code", "generate", "host_vector_bytes"]
