"""The passes of each back end, and the order in which they usually run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from sparsec.passes.base import Pass
from sparsec.passes.constants.propagate_sparsity import PropagateSparsity
from sparsec.passes.constants.specialize_pattern import SpecializePattern
from sparsec.passes.cpu.sparse_cpu_codegen import SparseCpuCodegen
from sparsec.passes.cpu.sparse_vectorization import CpuVectorization
from sparsec.passes.frontiers.frontiers import Frontiers
from sparsec.passes.gpu.compress_indices import CompressIndices
from sparsec.passes.gpu.join_kernels import JoinKernels
from sparsec.passes.gpu.lower_to_threads import LowerToThreads
from sparsec.passes.gpu.sparse_gpu_codegen import SparseGpuCodegen
from sparsec.passes.gpu.sparse_vectorization import GpuVectorization
from sparsec.passes.lower.copy_on_write import CopyOnWrite
from sparsec.passes.lower.flush_sums import FlushSums
from sparsec.passes.lower.lower_boxes import LowerBoxes
from sparsec.passes.lower.lower_levels import LowerLevels
from sparsec.passes.lower.lower_primitives import PrimitivesToBlocks, PrimitivesToTasks
from sparsec.passes.lower.lower_tiles import TilesToPtx, TilesToTasks
from sparsec.passes.lower.narrowing.narrow_indices import NarrowIndices
from sparsec.passes.lower.release_buffers import ReleaseBuffers
from sparsec.passes.lower.share_preparations import SharePreparations
from sparsec.passes.nvidia.gpu_target import GpuTarget
from sparsec.passes.nvidia.libgen.gpu_libgen import GpuLibgen
from sparsec.passes.nvidia.lower_entries import LowerEntries
from sparsec.passes.sparsify.sparsification import Sparsification
from sparsec.passes.sweeps.sweeps import Sweeps
from sparsec.passes.tensor.canonicalize import Canonicalize
from sparsec.passes.tensor.dense_vectors import DenseVectors
from sparsec.passes.tensor.fills.fill_values import FillValues
from sparsec.passes.tensor.fuse import Fuse
from sparsec.passes.tensor.inline_products import InlineProducts
from sparsec.passes.tensor.lookups.gathers import Gathers
from sparsec.passes.tensor.lookups.lookups import Lookups
from sparsec.passes.tensor.lower_control import LowerControl
from sparsec.passes.tensor.repack.repack import Repack
from sparsec.passes.tensor.topk.lower_topk import LowerTopK
from sparsec.passes.tiles.pipeline import Pipeline
from sparsec.passes.tiles.promote import Promote
from sparsec.passes.tiles.tensorize import Tensorize
from sparsec.passes.tiles.tile import Tile

GPU_LIBGEN = GpuLibgen.name
SPARSIFICATION = Sparsification.name
GPU_CODEGEN = SparseGpuCodegen.name
CPU_CODEGEN = SparseCpuCodegen.name
VECTORIZATION = GpuVectorization.name

_ON_REQUEST = (GpuTarget, GpuLibgen)


@dataclass(frozen=True)
class Backend:
    """`passes` are in their usual order. Those of one name have the same options in every back end."""

    called: str
    scheduler: type[Pass]
    """The one of its passes that a kernel needs if no other has scheduled it."""
    passes: tuple[type[Pass], ...]

    @property
    def default_passes(self) -> list[type[Pass]]:
        return [kind for kind in self.passes if kind not in _ON_REQUEST]

    def own(self, pass_: Pass) -> Pass | None:
        """This back end's pass of that name, with the same options. None if only other back ends have one."""
        kind = next((kind for kind in self.passes if kind.name == pass_.name), None)
        if kind is None:
            return None if pass_.name in all_passes() else pass_
        return pass_ if isinstance(pass_, kind) else kind(**vars(pass_))


BACKENDS = {
    "nvidia": Backend(
        "a GPU",
        SparseGpuCodegen,
        (
            *(GpuTarget, Sweeps, LowerControl, LowerTopK),
            *(Gathers, InlineProducts, Canonicalize, DenseVectors, FillValues, PropagateSparsity),
            *(Frontiers, Fuse, GpuLibgen, SpecializePattern, Repack, Lookups),
            *(Sparsification, Tile, JoinKernels, SparseGpuCodegen, GpuVectorization, Promote, Tensorize, Pipeline),
            *(LowerBoxes, LowerEntries, PrimitivesToBlocks, TilesToPtx, LowerToThreads),
            *(FlushSums, CompressIndices, LowerLevels, SharePreparations, CopyOnWrite, NarrowIndices, ReleaseBuffers),
        ),
    ),
    "host": Backend(
        "the CPU",
        SparseCpuCodegen,
        (
            *(Sweeps, LowerControl, LowerTopK),
            *(Gathers, InlineProducts, Canonicalize, DenseVectors, FillValues, PropagateSparsity),
            *(Frontiers, Fuse, SpecializePattern, Repack, Lookups),
            *(Sparsification, Tile, SparseCpuCodegen, CpuVectorization, Promote, Tensorize, Pipeline),
            *(LowerBoxes, PrimitivesToTasks, TilesToTasks),
            *(FlushSums, LowerLevels, CopyOnWrite, ReleaseBuffers),
        ),
    ),
}
"""By `Target.backend`."""


def all_passes() -> Mapping[str, type[Pass]]:
    """One pass of each name, in an order that agrees with every back end's."""
    return _merged(tuple(backend.passes for backend in BACKENDS.values()))


@cache
def _merged(orders: tuple[tuple[type[Pass], ...], ...]) -> Mapping[str, type[Pass]]:
    merged: list[type[Pass]] = []
    for order in orders:
        place = len(merged)
        for kind in reversed(order):
            if kind.name in (names := [each.name for each in merged]):
                place = names.index(kind.name)
            else:
                merged.insert(place, kind)
    return {kind.name: kind for kind in merged}
