"""`sparsec.compile`."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from typing import Any

from sparsec.api import cupy_arrays, torch_arrays
from sparsec.api.cache import compile_cached
from sparsec.api.kernel import Kernel
from sparsec.diagnostics import Error, Source
from sparsec.driver import Options, deep_recursion, embedded_spec, read_source
from sparsec.ir.manifest_text import from_comment, has_manifest
from sparsec.runtime import files, targets
from sparsec.runtime.operands import is_sparse, listed
from sparsec.runtime.validation import naming
from sparsec.tensor import MAX_EXTENT, Array, Tensor, numeric_array


def compile(
    spec: str | os.PathLike[str],
    target: str = "auto",
    *,
    pipeline: str | None = None,
    sizes: Mapping[str, int] | None = None,
    const: Mapping[str, Any] | None = None,
    kernel: str | None = None,
    gpu_chip: str | None = None,
    deterministic: bool = False,
) -> Kernel:
    """Compile a spec, given as text or as a path, or load a PTX file that `sparsec compile` wrote.

    `target` is "cuda", "cpu", "sim", or "auto" for the GPU if one is usable and else the CPU. `sizes` fixes sizes by
    name, `const` compiles operands in, and `kernel` picks one of a spec's several kernels.
    """
    for name, text in {"pipeline": pipeline, "kernel": kernel, "gpu_chip": gpu_chip}.items():
        if not isinstance(text, str | None):
            raise Error(f"{name} must be a string, not {text!r:.80}")
    source, target = _source(spec), targets.resolve(target)
    known = {name: _size(name, value) for name, value in _by_name("sizes", sizes).items()}
    if has_manifest(source.text) or source.name.lower().endswith(".ptx"):
        if pipeline is not None or const or gpu_chip is not None or deterministic:
            raise Error(f"{source.name} is compiled already: pipeline, const, gpu_chip and deterministic do not apply")
        return _load(source, target, known, kernel)
    constants = {name: _constant(name, value) for name, value in _by_name("const", const).items()}
    present = targets.present_chip() if target == "cuda" else None
    options = Options(target, gpu_chip, pipeline, known, constants, kernel, bool(deterministic), default_chip=present)
    artefact = compile_cached(source, options)
    return Kernel(artefact.manifest, artefact.code, target)


def _load(ptx: Source, target: str, sizes: dict[str, int], kernel: str | None) -> Kernel:
    """The CPU cannot run PTX, so for it the spec in the manifest is compiled again."""
    with deep_recursion():
        manifest = from_comment(ptx.text, ptx.name)
    if kernel not in (None, manifest.name):
        raise Error(f"{ptx.name} holds the kernel {manifest.name}, not {kernel}")
    if target != "cpu":
        return Kernel(manifest, ptx.text.encode(errors="replace"), target, sizes)
    artefact = compile_cached(*embedded_spec(manifest, ptx.name))
    return Kernel(artefact.manifest, artefact.code, target, sizes)


def _source(spec: object) -> Source:
    if not isinstance(spec, str | os.PathLike):
        raise Error(f"a spec is given as text or as a path, not as a {type(spec).__name__}")
    looks_like_text = isinstance(spec, str) and (not spec or any(mark in spec for mark in "{[\n"))
    if isinstance(spec, str) and looks_like_text and not os.path.isfile(spec):  # noqa: PTH113 - takes any text.
        return Source("<spec>", spec.removeprefix("\ufeff"))
    return read_source(spec)


def _by_name(what: str, given: object) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise Error(f"{what} must be a dictionary by name, not {given!r:.80}")
    return given


def _size(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) <= MAX_EXTENT:
        raise Error(f"size {name} must be an integer from 0 to 2^63 - 1, not {value!r:.80}")
    return operator.index(value)


def _constant(name: str, value: Any) -> Tensor | Array:
    if isinstance(value, str | os.PathLike):
        return files.load(value)
    data = value.get() if cupy_arrays.is_array(value) else torch_arrays.on_host(value, name)
    if not is_sparse(data):
        return numeric_array(data, name)
    with naming(name):
        return listed(data)
