"""Every pass, by name, and the order in which they usually run."""

from __future__ import annotations

import inspect
import pkgutil
import warnings
from collections.abc import Mapping
from functools import cache
from importlib import import_module

import sparsec.passes
from sparsec.passes.base import Pass

GPU_LIBGEN = "gpu-libgen"
SPARSIFICATION = "sparsification"
GPU_CODEGEN = "sparse-gpu-codegen"
CPU_CODEGEN = "sparse-cpu-codegen"
VECTORIZATION = "sparse-vectorization"

_USUAL_ORDER = (
    "gpu-target",
    "canonicalize",
    "propagate-sparsity",
    "fuse",
    GPU_LIBGEN,
    "specialize-pattern",
    "repack",
    SPARSIFICATION,
    "tile",
    GPU_CODEGEN,
    CPU_CODEGEN,
    VECTORIZATION,
    "promote",
    "tensorize",
    "pipeline",
    "lower-primitives",
    "lower-tiles",
    "lower-to-threads",
    "release-buffers",
)
_ON_REQUEST = ("gpu-target", GPU_LIBGEN)


@cache
def all_passes() -> Mapping[str, type[Pass]]:
    """In their usual order."""
    found = {}
    for module in pkgutil.walk_packages(sparsec.passes.__path__, f"{sparsec.passes.__name__}."):
        try:
            members = vars(import_module(module.name))
        except ImportError as fault:
            warnings.warn(f"the passes in {module.name} are left out: {fault}", stacklevel=1)
            continue
        for member in members.values():
            if inspect.isclass(member) and issubclass(member, Pass) and "name" in vars(member):
                found[member.name] = member
    places = {name: place for place, name in enumerate(_USUAL_ORDER)}
    # A pass that has no usual place comes last in its stage, though before buffers are released.
    ordered = sorted(found, key=lambda name: (found[name].stage, places.get(name, len(places) - 1.5), name))
    return {name: found[name] for name in ordered}


def default_passes(for_gpu: bool) -> list[type[Pass]]:
    chosen = [name for name in _USUAL_ORDER if name not in _ON_REQUEST and suits(name, for_gpu)]
    return [all_passes()[name] for name in chosen if name in all_passes()]


def suits(name: str, for_gpu: bool) -> bool:
    """Whether the pass is not the other target's code generator."""
    return name != (CPU_CODEGEN if for_gpu else GPU_CODEGEN)
