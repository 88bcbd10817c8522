"""Compile a program, or find it in the cache on disk."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, fields

import numpy as np

from sparsec.diagnostics import Error, Source, collecting_warnings
from sparsec.disk_cache import compiler_digest, host_processor, read_entry, write_entry
from sparsec.driver import Options, compile_source, deep_recursion
from sparsec.forking import delaying_fork
from sparsec.frontend.imports import with_imports
from sparsec.manifest.comment import from_comment, to_comment
from sparsec.manifest.manifest import Manifest
from sparsec.tensor import Array, Tensor


@dataclass(frozen=True)
class Artefact:
    manifest: Manifest
    code: bytes
    warnings: tuple[str, ...]
    worth_binding: tuple[str, ...]


def compile_cached(source: Source, options: Options) -> Artefact:
    """The passes' warnings are kept with their work, for the caller to give."""
    with delaying_fork():
        source = with_imports(source)
        key = _key(source, options)
        with deep_recursion():
            artefact = _read(key)
        if artefact is None:
            artefact = _compile(source, options)
            with deep_recursion():
                _write(key, artefact)
    return artefact


def _compile(source: Source, options: Options) -> Artefact:
    with collecting_warnings() as messages:
        compilation = compile_source(source, options)
        manifest, code = compilation.manifest, compilation.binary
    return Artefact(manifest, code, tuple(messages), compilation.worth_binding)


def _key(source: Source, options: Options) -> str:
    settings = {field.name: getattr(options, field.name) for field in fields(options) if field.name != "const"}
    machine = "" if options.backend == "nvidia" else host_processor()
    texts = [
        (each.name, each.text, {path: other.name for path, other in (each.imports or {}).items()})
        for each in (source, *source.imported())
    ]
    digest = hashlib.sha256(json.dumps([compiler_digest(), machine, texts, settings], sort_keys=True).encode())
    for name, data in sorted(options.const.items()):
        digest.update(json.dumps([name, data.shape, isinstance(data, Tensor)]).encode())
        arrays: list[Array] = [data.coords, data.values] if isinstance(data, Tensor) else [data]
        for array in arrays:
            digest.update(f"{array.dtype.name}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _read(key: str) -> Artefact | None:
    """An entry is a line of JSON, and the code."""
    with suppress(Error):
        if (body := read_entry(key)) is not None:
            header, _, code = body.partition(b"\n")
            comment, messages, worth_binding = json.loads(header)
            manifest = from_comment(comment or code.decode(), key)
            return Artefact(manifest, code, tuple(messages), tuple(worth_binding))
    return None


def _write(key: str, artefact: Artefact) -> None:
    comment = "" if artefact.manifest.chip else to_comment(artefact.manifest)  # PTX starts with its manifest.
    header = json.dumps([comment, artefact.warnings, artefact.worth_binding])
    write_entry(key, header.encode() + b"\n" + artefact.code)
