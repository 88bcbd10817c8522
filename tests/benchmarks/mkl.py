"""Intel MKL's sparse products and solves, after `mkl_sparse_optimize`, from the optional `mkl` wheel."""

import ctypes
import time
import weakref
from ctypes import c_double, c_float, c_int, c_void_p
from functools import cache
from importlib.metadata import PackageNotFoundError, files

import numpy as np

from tests.benchmarks.harness import Absent

_NOT_TRANSPOSED, _GENERAL, _ROW_MAJOR, _FROM_ZERO = 10, 20, 101, 0
_TRIANGULAR, _LOWER, _NOT_UNIT = 23, 40, 50
_EXPECTED_CALLS = 1_000_000
_REALS = {"float32": ("s", c_float), "float64": ("d", c_double)}


class _Description(ctypes.Structure):
    _fields_ = (("type", c_int), ("mode", c_int), ("diagonal", c_int))


def product(machine, matrix, dense):
    """The side of `matrix @ dense`, for a vector or a row-major matrix."""
    letter, real = _REALS[matrix.dtype.name]
    general, (handle, start) = _Description(_GENERAL), _created(machine, matrix)
    out = np.empty((matrix.shape[0], *dense.shape[1:]), matrix.dtype)
    given = _NOT_TRANSPOSED, real(1), handle, general
    if dense.ndim == 1:
        _call("set_mv_hint", handle, _NOT_TRANSPOSED, general, _EXPECTED_CALLS)
        name, arguments = f"{letter}_mv", (*given, _address(dense), real(0), _address(out))
    else:
        width = dense.shape[1]
        _call("set_mm_hint", handle, _NOT_TRANSPOSED, general, _ROW_MAJOR, width, _EXPECTED_CALLS)
        name = f"{letter}_mm"
        arguments = (*given, _ROW_MAJOR, _address(dense), width, width, real(0), _address(out), width)
    return _optimized(machine, matrix, handle, name, arguments, out, start)


def forward_solve(machine, lower, right):
    """The side of solving `lower @ x == right`."""
    letter, real = _REALS[lower.dtype.name]
    triangle, (handle, start) = _Description(_TRIANGULAR, _LOWER, _NOT_UNIT), _created(machine, lower)
    out = np.empty_like(right)
    _call("set_sv_hint", handle, _NOT_TRANSPOSED, triangle, _EXPECTED_CALLS)
    arguments = _NOT_TRANSPOSED, real(1), handle, triangle, _address(right), _address(out)
    return _optimized(machine, lower, handle, f"{letter}_trsv", arguments, out, start)


def _created(machine, matrix):
    """A handle, and the time at which its preparation began."""
    _library().MKL_Set_Num_Threads(machine.device.processors)
    handle, start = c_void_p(), time.perf_counter()
    arrays = map(_address, (matrix.indptr, matrix.indptr[1:], matrix.indices, matrix.data))
    _call(f"{_REALS[matrix.dtype.name][0]}_create_csr", ctypes.byref(handle), _FROM_ZERO, *matrix.shape, *arrays)
    return handle, start


def _optimized(machine, matrix, handle, name, arguments, out, start):
    _call("optimize", handle)

    def work(_kept_alive=matrix):
        _call(name, *arguments)

    weakref.finalize(work, _call, "destroy", handle)
    return machine.baseline(work, out, preparation=time.perf_counter() - start, alone=True)


def library_path():
    try:
        return str(next(path.locate() for path in files("mkl") if path.name.startswith("libmkl_rt.so")))
    except PackageNotFoundError:
        return None


@cache
def _library():
    if (path := library_path()) is None:
        raise Absent("pip install mkl")
    return ctypes.CDLL(path)


def _call(name, *arguments):
    if status := getattr(_library(), f"mkl_sparse_{name}")(*arguments):
        raise RuntimeError(f"mkl_sparse_{name} gave the status {status}")


def _address(array):
    return array.ctypes.data_as(c_void_p)
