"""Choose a format by a file's extension, open the file, and put its name to whatever goes wrong."""

from __future__ import annotations

import io
import os
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np

from sparsec.diagnostics import Error, SparsecWarning
from sparsec.progress import Report, progress
from sparsec.runtime.files import frostt, matrix_market, numpy_files, smtx
from sparsec.runtime.files.contents import Contents, FileFault, listed_entries
from sparsec.runtime.files.text import TextFile
from sparsec.runtime.paths import PathLike, name_of, replacing
from sparsec.runtime.storage.validation import entries_of, naming
from sparsec.shapes import MAX_RANK
from sparsec.tensor import Array, Tensor, numeric_array

_TEXT_READERS = {".mtx": matrix_market.read, ".tns": frostt.read, ".smtx": smtx.read}
_BINARY_READERS: dict[str, Callable[[BinaryIO], Tensor | Array]] = {
    ".npy": numpy_files.read_npy,
    ".npz": numpy_files.read_npz,
}
_WRITTEN_RANKS = {
    ".npy": range(MAX_RANK + 1),
    ".npz": range(1, MAX_RANK + 1),
    ".mtx": range(3),
    ".tns": range(1, MAX_RANK + 1),
}
_COMPRESSIONS = (".gz", ".bz2")


def load(path: PathLike) -> Tensor | Array:
    """Read a .mtx, .tns, .smtx, .npy or .npz file: a `Tensor` if it is sparse, a NumPy array if it is dense."""
    return read(path).data


def read(path: PathLike) -> Contents:
    name = name_of(path)
    format, compression = _extensions(name)
    with _reporting(name), Path(name).open("rb") as file, progress(f"reading {name}") as report:
        if format in _BINARY_READERS:
            return Contents(_BINARY_READERS[format](file), states_precision=True)
        if format not in _TEXT_READERS:
            raise FileFault("unknown kind of file: expected .npy, .npz, or .mtx, .tns or .smtx (also as .gz or .bz2)")
        size = os.fstat(file.fileno()).st_size
        with io.TextIOWrapper(_through(compression, file, "rb"), encoding="utf-8-sig", errors="replace") as stream:
            text = TextFile(stream, lambda: report(file.tell(), size) if size else None)
            contents = _TEXT_READERS[format](text)
    for line, doubt in text.doubts:
        warnings.warn(f"{name}:{line}: {doubt}", SparsecWarning, stacklevel=3)
    return contents


def save(path: PathLike, value: Any) -> None:
    """Write a `Tensor`, SciPy sparse array, NumPy array or number as .npy, .npz, .mtx or .tns, whole or not at all."""
    name = name_of(path)
    format, compression = _extensions(name)
    with _reporting(name):
        data = _storable(value)
        if format == ".npy" and isinstance(data, Tensor):
            data = data.toarray()
        data = _widened(data)
        values = data.values if isinstance(data, Tensor) else data
        if format in _TEXT_READERS and data.dtype == np.uint64 and values.max(initial=0) >= 2**63:
            raise Error(f"a {format} file holds signed 64-bit integers, and so not {values.max()}; use .npy or .npz")
    check_format(name, data.ndim, data.dtype)
    with replacing(name) as file, _compressing(compression, file) as stream, progress(f"writing {name}") as report:
        try:
            _write(format, stream, data, report)
        except MemoryError:
            raise Error(f"{name}: out of memory") from None


def check_format(path: PathLike, rank: int, dtype: np.dtype[Any] | None = None) -> None:
    """Raise unless `save` can write a tensor of this rank, and of this type if given, under this extension."""
    name = name_of(path)
    format, _ = _extensions(name)
    if format not in _WRITTEN_RANKS:
        raise Error(f"cannot write {name}: the name must end in .npy, .npz, or .mtx or .tns (also as .gz or .bz2)")
    usable = [other for other, ranks in _WRITTEN_RANKS.items() if rank in ranks and _holds(other, dtype)]
    if format not in usable:
        what = f"a tensor of rank {rank}" if rank not in _WRITTEN_RANKS[format] else f"values of type {dtype}"
        hint = f"; use {' or '.join(usable)}" if usable else ""
        raise Error(f"cannot write {name}: a {format} file cannot hold {what}{hint}")


def has_known_extension(name: str) -> bool:
    return _extensions(name)[0] in _TEXT_READERS | _BINARY_READERS


def _holds(format: str, dtype: np.dtype[Any] | None) -> bool:
    if dtype is None or format not in _TEXT_READERS:
        return True
    return dtype.type not in (np.longdouble, np.clongdouble) and (format != ".tns" or dtype.kind != "c")


def _write(format: str, file: BinaryIO, data: Tensor | Array, report: Report) -> None:
    if format == ".mtx":
        matrix_market.write(file, data, report)
    elif format == ".tns":
        frostt.write(file, listed_entries(data), report)
    elif format == ".npz":
        numpy_files.write_npz(file, listed_entries(data))
    else:
        numpy_files.write_npy(file, np.asarray(data))


def _storable(value: Any) -> Tensor | Array:
    if isinstance(value, Tensor):  # Checked again, as its arrays may have changed since it was made.
        tensor = Tensor(value.coords, value.values, value.shape)
        return tensor if tensor.ndim else tensor.toarray()
    # Nobody has a SciPy array without having imported SciPy.
    sparse = sys.modules.get("scipy.sparse")
    return entries_of(value) if sparse and sparse.issparse(value) else numeric_array(value, "what is saved")


def _widened(data: Tensor | Array) -> Tensor | Array:
    """No format has bf16, and f32 holds it exactly."""
    if data.dtype.name != "bfloat16":
        return data
    if isinstance(data, Tensor):
        return Tensor(data.coords, data.values.astype(np.float32), data.shape)
    return data.astype(np.float32)


def _extensions(name: str) -> tuple[str, str]:
    """The format, and the compression if that format may have one."""
    path = Path(name.lower())
    inner = Path(path.stem).suffix
    return (inner, path.suffix) if path.suffix in _COMPRESSIONS and inner in _TEXT_READERS else (path.suffix, "")


def _through(compression: str, file: BinaryIO, mode: str) -> BinaryIO:
    if compression == ".gz":
        import gzip

        # Without a name or a time, equal tensors give equal files.
        return cast(BinaryIO, gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0))
    if compression == ".bz2":
        import bz2

        return cast(BinaryIO, bz2.open(file, mode))
    return file


def _compressing(compression: str, file: BinaryIO) -> AbstractContextManager[BinaryIO]:
    """Closes the compressor, but not the file under it."""
    return _through(compression, file, "wb") if compression else nullcontext(file)


@contextmanager
def _reporting(name: str) -> Iterator[None]:
    try:
        with naming(name):
            yield
    except FileFault as fault:
        raise Error(f"{name}:{fault.line}: {fault}" if fault.line else f"{name}: {fault}") from None
    except MemoryError:
        raise Error(f"{name}: out of memory") from None
    except (OSError, EOFError, zlib.error) as fault:
        if isinstance(fault, OSError) and fault.strerror:
            raise Error(f"cannot read {name}: {fault.strerror}") from None
        raise Error(f"{name}: cannot decompress it; it is damaged, cut short or misnamed ({fault})") from None
