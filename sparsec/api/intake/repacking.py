"""Turn a valid `csr` operand into slices, diagonals or blocks, by compiling the statement that copies it."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from sparsec.api.cache import compile_cached
from sparsec.diagnostics import Source
from sparsec.driver import Options
from sparsec.forking import delaying_fork
from sparsec.ir.encodings import CSR, DIA, block_shape, sell
from sparsec.ir.formats import Sliced
from sparsec.ir.notation import format_declaration
from sparsec.ir.scalar import Var
from sparsec.ir.storage import TensorDecl
from sparsec.runtime.devices.host import HostDevice
from sparsec.runtime.executor.host_executor import HostExecutable, HostExecutor
from sparsec.runtime.storage.packing import Packed

WORTH_COMPILING = 1 << 16
"""NumPy packs fewer entries many times over in the time that the compiler takes."""


def is_repacked(decl: TensorDecl) -> bool:
    levels = decl.encoding.levels
    is_sliced = bool(levels) and isinstance(last := levels[-1].format, Sliced) and levels == sell(last.height).levels
    return is_sliced or levels == DIA.levels or bool(block_shape(decl.encoding))


class Repacker:
    def __init__(self, decl: TensorDecl) -> None:
        self._decl, shape = decl, (Var("M"), Var("N"))
        self.source = TensorDecl("A", decl.dtype, shape, CSR)
        self._result = replace(decl, name="B", shape=shape)

    def repack(self, rows: Packed) -> Packed:
        """`rows` is packed as `source`. The result has no placement."""
        executor, decl = HostExecutor(self._executable), self._decl
        scalars = {"M": rows.shape[0], "N": rows.shape[1], self.source.is_bound.name: 0, **rows.counts}
        made = executor.call(executor.layout(list(rows.arrays), scalars), tuple(rows.arrays.values()))
        arrays = {buffer.name: array for buffer, array in zip(decl.buffers(), made, strict=True)}
        counts = zip(decl.stored_counts(), self._result.stored_counts(), strict=True)
        return Packed(rows.shape, arrays, {ours.name: executor.scalars[its.name] for ours, its in counts})

    @cached_property
    def _executable(self) -> HostExecutable:
        signature = f"({format_declaration(self.source)}) -> ({format_declaration(self._result)})"
        with delaying_fork():
            artefact = compile_cached(
                Source("<spec>", f"kernel repack{signature} {{ B[i, j] = A[i, j] }}"), Options("cpu")
            )
            return HostExecutable(artefact.manifest, artefact.code, HostDevice())
