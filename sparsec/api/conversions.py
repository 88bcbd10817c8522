"""Change a packed tensor's encoding on the host, by compiling the statement that copies it."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from sparsec.api.cache import compile_cached
from sparsec.diagnostics import Source
from sparsec.driver import Options
from sparsec.forking import delaying_fork
from sparsec.ir.encodings import Encoding
from sparsec.ir.notation import format_declaration
from sparsec.ir.scalar import Var
from sparsec.ir.storage import TensorDecl
from sparsec.runtime.devices.host import HostDevice
from sparsec.runtime.executor.host_executor import HostExecutable, HostExecutor
from sparsec.runtime.storage.packing import Packed

WORTH_COMPILING = 1 << 16
"""NumPy packs or lists fewer entries many times over in the time that the compiler takes."""


def in_encoding(encoding: Encoding, decl: TensorDecl, packed: Packed) -> Packed:
    """`packed` is valid, and stored as `decl` says. The outcome has the same names, and no placement."""
    source = replace(decl, name="A", shape=tuple(Var(f"N{at}") for at in range(decl.rank)))
    executable, wanted = _copying(source, encoding), replace(decl, encoding=encoding)
    scalars = {f"N{at}": extent for at, extent in enumerate(packed.shape)} | {source.is_bound.name: 0}
    for its, ours in zip(source.stored_counts(), decl.stored_counts(), strict=True):
        scalars[its.name] = packed.counts[ours.name]
    executor, layout = HostExecutor(executable), executable.layout([each.name for each in source.buffers()], scalars)
    made = executor.call(layout, tuple(packed.arrays[buffer.name] for buffer in decl.buffers()))
    arrays = {buffer.name: array for buffer, array in zip(wanted.buffers(), made, strict=True)}
    counts = zip(wanted.stored_counts(), executable.manifest.results[0].stored_counts(), strict=True)
    return Packed(packed.shape, arrays, {ours.name: executor.scalars[its.name] for ours, its in counts})


@lru_cache(64)
def _copying(source: TensorDecl, encoding: Encoding) -> HostExecutable:
    target, point = replace(source, name="B", encoding=encoding), ", ".join(f"i{at}" for at in range(source.rank))
    spec = f"kernel copy({format_declaration(source)}) -> ({format_declaration(target)}) {{ B[{point}] = A[{point}] }}"
    with delaying_fork():
        artefact = compile_cached(Source("<spec>", spec), Options("cpu"))
        return HostExecutable(artefact.manifest, artefact.code, HostDevice())
