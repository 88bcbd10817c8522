"""Keep compiled code on disk. The cache only ever saves time: whatever goes wrong with it, we compile."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from sparsec.version import IMPORTED_AT

MAX_ENTRIES = 512

_SUFFIX = ".kernel"
_PACKAGE = Path(__file__).parent


def cached_code(name: str, compile_it: Callable[[], bytes]) -> bytes:
    """Code for this processor that depends only on its name and on our own source."""
    key = hashlib.sha256(json.dumps([compiler_digest(), host_processor(), name]).encode()).hexdigest()
    if (code := read_entry(key)) is None:
        write_entry(key, code := compile_it())
    return code


def read_entry(key: str) -> bytes | None:
    """A file is a line with a checksum, and the entry."""
    path = _directory() / f"{key}{_SUFFIX}"
    with suppress(OSError):
        checksum, _, body = path.read_bytes().partition(b"\n")
        if checksum == _checksum(key, body):
            with suppress(OSError):
                os.utime(path)
            return body
    return None


def write_entry(key: str, body: bytes) -> None:
    with suppress(OSError):
        if _was_edited():
            return
        folder = _directory()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes(_checksum(key, body) + b"\n" + body)
            draft.replace(folder / f"{key}{_SUFFIX}")
        entries = list(folder.glob(f"{'[0-9a-f]' * len(key)}{_SUFFIX}"))
        if len(entries) > MAX_ENTRIES:
            for unused in sorted(entries, key=os.path.getmtime)[: len(entries) - MAX_ENTRIES * 3 // 4]:
                unused.unlink(missing_ok=True)


def _directory() -> Path:
    if chosen := os.environ.get("SPARSEC_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("sparsec")


@cache
def compiler_digest() -> str:
    """A digest of our own source files, so that an edited checkout never runs stale code."""
    import llvmlite

    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted(_source_files(_PACKAGE)):
        digest.update(hashlib.sha256(Path(path).read_bytes()).digest())
    return digest.hexdigest()


def _was_edited() -> bool:
    """Whether the files have changed under this process, so that their digest may not be that of the code it runs."""
    return any(os.stat(path).st_ctime > IMPORTED_AT for path in _source_files(_PACKAGE))  # noqa: PTH116


def _source_files(root: Path) -> Iterator[str]:
    """As strings, since each compilation asks, and making a `Path` takes longer than a `stat`."""
    for folder, _, names in os.walk(root, followlinks=True):
        yield from (f"{folder}/{name}" for name in names if name.endswith(".py") and not name.startswith("."))


@cache
def host_processor() -> str:
    from llvmlite import binding

    return f"{binding.get_process_triple()} {binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()
