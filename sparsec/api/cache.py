"""Keep compiled programs on disk. The cache only ever saves time: whatever goes wrong with it, we compile."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import numpy as np

from sparsec import _IMPORTED_AT
from sparsec.diagnostics import Error, Source, collecting_warnings
from sparsec.driver import Options, compile_source, deep_recursion
from sparsec.forking import delaying_fork
from sparsec.manifest.comment import from_comment, to_comment
from sparsec.manifest.manifest import Manifest
from sparsec.tensor import Array, Tensor

MAX_ENTRIES = 512

_SUFFIX = ".kernel"
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Artefact:
    manifest: Manifest
    code: bytes
    warnings: tuple[str, ...]
    worth_binding: tuple[str, ...]


def compile_cached(source: Source, options: Options) -> Artefact:
    """The passes' warnings are kept with their work, for the caller to give."""
    with delaying_fork():
        key = _key(source, options)
        path = _directory() / f"{key}{_SUFFIX}"
        with deep_recursion():
            artefact = _read(path, key)
        if artefact is None:
            artefact = _compile(source, options)
            with suppress(OSError), deep_recursion():
                if not _was_edited():
                    _write(path, key, artefact)
    return artefact


def cached_code(name: str, compile_it: Callable[[], bytes]) -> bytes:
    """Code for this processor that depends only on its name and on our own source."""
    key = hashlib.sha256(json.dumps([_compiler(), _host_processor(), name]).encode()).hexdigest()
    path = _directory() / f"{key}{_SUFFIX}"
    code = _read_body(path, key)
    if code is None:
        code = compile_it()
        with suppress(OSError):
            if not _was_edited():
                _write_body(path, key, code)
    return code


def _directory() -> Path:
    if chosen := os.environ.get("SPARSEC_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("sparsec")


def _compile(source: Source, options: Options) -> Artefact:
    with collecting_warnings() as messages:
        compilation = compile_source(source, options)
        manifest, code = compilation.manifest, compilation.binary
    return Artefact(manifest, code, tuple(messages), compilation.worth_binding)


def _key(source: Source, options: Options) -> str:
    settings = {field.name: getattr(options, field.name) for field in fields(options) if field.name != "const"}
    machine = "" if options.backend == "nvidia" else _host_processor()
    digest = hashlib.sha256(
        json.dumps([_compiler(), machine, source.name, source.text, settings], sort_keys=True).encode()
    )
    for name, data in sorted(options.const.items()):
        digest.update(json.dumps([name, data.shape, isinstance(data, Tensor)]).encode())
        arrays: list[Array] = [data.coords, data.values] if isinstance(data, Tensor) else [data]
        for array in arrays:
            digest.update(f"{array.dtype.name}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


@cache
def _compiler() -> str:
    """A digest of our own source files, so that an edited checkout never runs stale code."""
    import llvmlite

    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted(_source_files(_PACKAGE)):
        digest.update(hashlib.sha256(Path(path).read_bytes()).digest())
    return digest.hexdigest()


def _was_edited() -> bool:
    """Whether the files have changed under this process, so that their digest may not be that of the code it runs."""
    return any(os.stat(path).st_ctime > _IMPORTED_AT for path in _source_files(_PACKAGE))  # noqa: PTH116


def _source_files(root: Path) -> Iterator[str]:
    """As strings, since each compilation asks, and making a `Path` takes longer than a `stat`."""
    for folder, _, names in os.walk(root, followlinks=True):
        yield from (f"{folder}/{name}" for name in names if name.endswith(".py") and not name.startswith("."))


@cache
def _host_processor() -> str:
    from llvmlite import binding

    return f"{binding.get_process_triple()} {binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()


def _read(path: Path, key: str) -> Artefact | None:
    """The body is a line of JSON, and the code."""
    with suppress(Error):
        if (body := _read_body(path, key)) is not None:
            header, _, code = body.partition(b"\n")
            comment, messages, worth_binding = json.loads(header)
            manifest = from_comment(comment or code.decode(), path.name)
            return Artefact(manifest, code, tuple(messages), tuple(worth_binding))
    return None


def _write(path: Path, key: str, artefact: Artefact) -> None:
    comment = "" if artefact.manifest.chip else to_comment(artefact.manifest)  # PTX starts with its manifest.
    header = json.dumps([comment, artefact.warnings, artefact.worth_binding])
    _write_body(path, key, header.encode() + b"\n" + artefact.code)


def _read_body(path: Path, key: str) -> bytes | None:
    """An entry is a line with a checksum, and its body."""
    with suppress(OSError):
        checksum, _, body = path.read_bytes().partition(b"\n")
        if checksum == _checksum(key, body):
            with suppress(OSError):
                os.utime(path)
            return body
    return None


def _write_body(path: Path, key: str, body: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.write_bytes(_checksum(key, body) + b"\n" + body)
        draft.replace(path)
    entries = list(path.parent.glob(f"{'[0-9a-f]' * len(key)}{_SUFFIX}"))
    if len(entries) > MAX_ENTRIES:
        for unused in sorted(entries, key=os.path.getmtime)[: len(entries) - MAX_ENTRIES * 3 // 4]:
            unused.unlink(missing_ok=True)
