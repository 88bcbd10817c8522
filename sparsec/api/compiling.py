"""`sparsec.compile`."""

from __future__ import annotations

import copy
import os
import sys
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sparsec.api.cache import compile_cached
from sparsec.api.element_types import Evidence, type_name
from sparsec.api.generic_kernel import GenericKernel, Instances
from sparsec.api.kernel import BoundVariant, Kernel
from sparsec.api.saving import on_host
from sparsec.api.signature import checked_size
from sparsec.diagnostics import Error, Source, SourceError, SparsecWarning, check_names
from sparsec.driver import Options, deep_recursion, embedded_spec, parse_source, read_source
from sparsec.forking import delaying_fork
from sparsec.frontend.imports import with_imports
from sparsec.frontend.linking import chosen_kernel
from sparsec.manifest.comment import from_ptx, has_manifest
from sparsec.runtime import files
from sparsec.runtime.devices import targets
from sparsec.runtime.files import Contents
from sparsec.runtime.storage.size_binding import fit_open_shapes
from sparsec.tensor import Array, Tensor


def compile(
    spec: str | os.PathLike[str],
    target: str = "auto",
    *,
    pipeline: str | None = None,
    sizes: Mapping[str, int] | None = None,
    types: Mapping[str, Any] | None = None,
    const: Mapping[str, Any] | None = None,
    kernel: str | None = None,
    gpu_chip: str | None = None,
    deterministic: bool = False,
) -> Kernel:
    """Compile a spec, given as text or as a path, or load a PTX file that `sparsec compile` wrote.

    `target` is "cuda", "cpu", "sim", or "auto" for the GPU if one is usable and else the CPU. `sizes` fixes sizes by
    name, `const` compiles operands in, and `kernel` picks one of a spec's several kernels. A generic kernel whose
    `types` are not all given is compiled once its inputs give them.
    """
    for name, text in {"pipeline": pipeline, "kernel": kernel, "gpu_chip": gpu_chip}.items():
        if not isinstance(text, str | None):
            raise Error(f"{name} must be a string, not {text!r:.80}")
    source = _source(spec)
    with delaying_fork():
        target = targets.resolve(target)
    known = {name: checked_size(name, value) for name, value in _by_name("sizes", sizes).items()}
    named = {name: type_name(name, value) for name, value in _by_name("types", types).items()}
    if has_manifest(source.text) or source.name.lower().endswith(".ptx"):
        if pipeline is not None or const or gpu_chip is not None or deterministic:
            raise Error(f"{source.name} is compiled already: pipeline, const, gpu_chip and deterministic do not apply")
        return _load(source, target, known, kernel, named)
    present = targets.present_chip() if target == "cuda" else None
    options = Options(
        target,
        chip=gpu_chip,
        pipeline=pipeline,
        sizes=known,
        kernel=kernel,
        deterministic=bool(deterministic),
        default_chip=present,
    )
    const = _by_name("const", const)
    with delaying_fork(), deep_recursion():
        evidence = Evidence.given(chosen_kernel(source, kernel), named)
    read, has_files = _read_constants(const), any(map(_is_path, const.values()))
    data = {name: each.data for name, each in read.items()}
    adapting = [name for name, value in const.items() if not (hasattr(value, "dtype") or read[name].states_precision)]
    evidence = evidence.including(data, adapting)
    arguments = [each.name.name for each in evidence.kernel.arguments if each.name.name not in const]

    def instance(read: Mapping[str, Contents], types: dict[str, str]) -> Kernel:
        typed = replace(options, types=types)
        constants = _fitted(source, typed, read) if has_files else {name: each.data for name, each in read.items()}
        return _compiled(source, replace(typed, const=constants))

    if not any(name in arguments for name in evidence.deciding):
        return instance(read, evidence.types)
    _check_generic(source, options, evidence, const)
    return GenericKernel(Instances(target, partial(instance, copy.deepcopy(read))), evidence, arguments, {}, {})


def _check_generic(source: Source, options: Options, evidence: Evidence, const: Mapping[str, Any]) -> None:
    """Report now what is wrong whatever the types: what the front end says both for reals and for integers."""
    kernel, faults = evidence.kernel, []
    check_names(const, [each.name.name for each in kernel.arguments], f"{kernel.name.name} has no argument")
    deciding = {each.variable for each in kernel.arguments if each.variable}
    for trial in ("f64", "i64"):
        try:
            with delaying_fork():
                parse_source(
                    source,
                    replace(options, types=evidence.types | dict.fromkeys(deciding - evidence.known.keys(), trial)),
                )
        except SourceError as error:
            faults.append([replace(each, types="") for each in error.diagnostics])
        else:
            return
    if common := [each for each in faults[0] if each in faults[1]]:
        raise SourceError(*common)


def _compiled(source: Source, options: Options, sizes: Mapping[str, int] | None = None) -> Kernel:
    """The plain program. That for bound operands takes several times as long to compile, so it waits for a `bind`."""
    artefact = compile_cached(source, options)
    for message in artefact.warnings:
        warnings.warn(message, SparsecWarning, stacklevel=_depth_of_user())
    variant = None
    if artefact.worth_binding:
        # By then the caller may have changed the arrays in `const`.
        later = replace(options, may_bind=True, const=copy.deepcopy(options.const))
        variant = BoundVariant(artefact.worth_binding, partial(compile_cached, source, later))
    return Kernel(artefact.manifest, artefact.code, options.target, sizes, variant)


def _load(ptx: Source, target: str, sizes: dict[str, int], kernel: str | None, types: Mapping[str, str]) -> Kernel:
    """For a device that cannot run PTX, the spec in the manifest is compiled again."""
    with delaying_fork(), deep_recursion():
        manifest = from_ptx(ptx.text, ptx.name)
    if kernel not in (None, manifest.name):
        raise Error(f"{ptx.name} holds the kernel {manifest.name}, not {kernel}")
    if not types.items() <= manifest.origin.types.items():
        raise Error(f"{ptx.name} is compiled already, with other types than these")
    check_names(sizes, manifest.size_names(), f"{manifest.name} has no size")
    if targets.kind_of(target).backend == "nvidia":
        return Kernel(manifest, ptx.text.encode(errors="replace"), target, sizes)
    source, options = embedded_spec(manifest, ptx.name)
    return _compiled(source, replace(options, target=target), sizes)


def _depth_of_user() -> int:
    """The caller's distance from the first frame outside this package. A generic kernel compiles at a call."""
    frames = enumerate(traceback.walk_stack(sys._getframe(1)), 1)
    return next((at for at, (frame, _) in frames if frame.f_globals.get("__package__") != __package__), 1)


def _source(spec: object) -> Source:
    if not isinstance(spec, str | os.PathLike):
        raise Error(f"a spec is given as text or as a path, not as a {type(spec).__name__}")
    looks_like_text = isinstance(spec, str) and (not spec or any(mark in spec for mark in "{[(\n"))
    looks_like_text = looks_like_text and not str(spec).lower().endswith((".spec", ".ptx"))
    if isinstance(spec, str) and looks_like_text and not os.path.isfile(spec):  # noqa: PTH113 - takes any text.
        source = Source("<spec>", spec.removeprefix("\ufeff"))
        return source if has_manifest(source.text) else with_imports(source)
    return read_source(spec)


def _by_name(what: str, given: object) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise Error(f"{what} must be a dictionary by name, not {given!r:.80}")
    return given


def _read_constants(given: Mapping[str, Any]) -> dict[str, Contents]:
    return {
        name: files.read(value) if _is_path(value) else Contents(on_host(value, name)) for name, value in given.items()
    }


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _fitted(source: Source, options: Options, read: Mapping[str, Contents]) -> dict[str, Tensor | Array]:
    """Files are fitted to their declarations, as on the command line."""
    with delaying_fork():
        program, _ = parse_source(source, options)
    data, open_names = {name: each.data for name, each in read.items()}, [n for n in read if read[n].open_shape]
    return fit_open_shapes(program.arguments, data, open_names, options.sizes)[0]
