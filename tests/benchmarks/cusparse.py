"""cuSPARSE, called directly: descriptors, workspaces and preprocessing are ready before the timing starts."""

import time
import weakref
from functools import cache, partial

import numpy as np

from tests.benchmarks.harness import Absent
from tests.benchmarks.matrices import rows_of

SLICE = 32

_DATA_TYPES = {"float32": 0, "float64": 1}  # CUDA_R_32F and CUDA_R_64F


def bindings(machine):
    if machine.target != "cuda":
        raise Absent("it needs a GPU")
    from nvmath.bindings import cusparse

    return cusparse


def spmv(machine, a, x):
    """The side of `a @ x` at the best of the algorithms for csr."""

    def side(algorithm):
        call, y = _Call(machine, a.dtype), machine.xp.empty(a.shape[0], a.dtype)
        operands = call.plain, call.one, call.csr(a), call.vector(x), call.zero, call.vector(y)
        return call.side("sp_mv", operands, call.library.SpMVAlg[algorithm], y)

    return machine.fastest(partial(side, algorithm) for algorithm in ("CSR_ALG1", "CSR_ALG2"))


def spmv_sliced(machine, a, x):
    call, y = _Call(machine, a.dtype), machine.xp.empty(a.shape[0], a.dtype)
    operands = call.plain, call.one, call.sliced_ell(a), call.vector(x), call.zero, call.vector(y)
    return call.side("sp_mv", operands, call.library.SpMVAlg.SELL_ALG1, y, preprocess=False)


def spmm(machine, a, b):
    """The side of `a @ b`, for a row-major `b` and result."""

    def side(algorithm):
        call, c = _Call(machine, a.dtype), machine.xp.empty((a.shape[0], b.shape[1]), a.dtype)
        operands = call.plain, call.plain, call.one, call.csr(a), call.matrix(b), call.zero, call.matrix(c)
        return call.side("sp_mm", operands, call.library.SpMMAlg[algorithm], c)

    return machine.fastest(partial(side, algorithm) for algorithm in ("CSR_ALG1", "CSR_ALG2", "CSR_ALG3"))


def sddmm(machine, mask, u, v, values=None):
    """The side of `u @ v` at the mask's entries, whose result is their `values`. `v` may be a transposed view."""

    def side(transposes):
        call = _Call(machine, u.dtype)
        out = machine.xp.zeros(len(mask.indices), u.dtype) if values is None else values
        operation, right = (call.library.Operation.TRANSPOSE, v.T) if transposes else (call.plain, v)
        operands = call.plain, operation, call.one, call.matrix(u), call.matrix(right), call.zero, call.csr(mask, out)
        return call.side("sddmm", operands, call.library.SDDMMAlg.DEFAULT, out)

    return machine.fastest(partial(side, transposes) for transposes in (False, True))


def spsv(machine, lower, b):
    """The side of solving `lower @ x = b`."""
    call, x = _Call(machine, lower.dtype), machine.xp.empty_like(b)
    return call.solving((call.plain, call.one, call.lower_triangle(lower), call.vector(b), call.vector(x)), x)


class _Call:
    """It keeps alive all that the library has pointers to, and destroys its descriptors when it is dropped."""

    def __init__(self, machine, dtype):
        self.library, self._machine, self._start = bindings(machine), machine, time.perf_counter()
        self._type, self._arrays = _DATA_TYPES[dtype.name], []
        self._indexing = (self.library.IndexType.INDEX_32I,) * 2 + (self.library.IndexBase.ZERO, self._type)
        self.plain = self.library.Operation.NON_TRANSPOSE
        self.one, self.zero = self._address(np.ones(1, dtype)), self._address(np.zeros(1, dtype))

    def vector(self, x):
        return self._owned(self.library.create_dn_vec(len(x), self._address(x), self._type), "dn_vec")

    def matrix(self, m):
        orders = self.library.Order
        stride, order = (m.shape[1], orders.ROW) if m.flags.c_contiguous else (m.shape[0], orders.COL)
        return self._owned(self.library.create_dn_mat(*m.shape, stride, self._address(m), self._type, order), "dn_mat")

    def csr(self, a, values=None):
        assert a.indptr.dtype == a.indices.dtype == np.int32
        arrays = map(self._address, (a.indptr, a.indices, a.data if values is None else values))
        return self._owned(self.library.create_csr(*a.shape, len(a.indices), *arrays, *self._indexing), "sp_mat")

    def lower_triangle(self, a):
        library, matrix = self.library, self.csr(a)
        kinds = library.SpMatAttribute
        for kind, value in (kinds.FILL_MODE, library.FillMode.LOWER), (kinds.DIAG_TYPE, library.DiagType.NON_UNIT):
            library.sp_mat_set_attribute(matrix, kind, self._address(setting := np.intc([value])), setting.nbytes)
        return matrix

    def sliced_ell(self, a):
        """Each slice is column-major and as wide as its longest row. The column -1 pads it."""
        xp, count, rows = self._machine.xp, len(a.indices), rows_of(self._machine, a)
        lengths = xp.zeros(-(-a.shape[0] // SLICE) * SLICE, np.int32)
        lengths[: a.shape[0]] = xp.diff(a.indptr)
        offsets = xp.zeros(len(lengths) // SLICE + 1, np.int32)
        offsets[1:] = xp.cumsum(lengths.reshape(-1, SLICE).max(axis=1) * SLICE)
        stored = int(offsets[-1])
        places = offsets[rows // SLICE] + (xp.arange(count) - a.indptr[rows]) * SLICE + rows % SLICE
        columns, values = xp.full(stored, -1, np.int32), xp.zeros(stored, a.dtype)
        columns[places], values[places] = a.indices, a.data
        arrays = map(self._address, (offsets, columns, values))
        descriptor = self.library.create_sliced_ell(*a.shape, count, stored, SLICE, *arrays, *self._indexing)
        return self._owned(descriptor, "sp_mat")

    def side(self, routine, operands, algorithm, out, preprocess=True):
        arguments = _handle(self.library), *operands, self._type, algorithm
        arguments += (self._address(self._machine.xp.empty(max(self._workspace(routine, arguments), 1), np.uint8)),)
        if preprocess:
            getattr(self.library, f"{routine}_preprocess")(*arguments)
        return self._prepared(getattr(self.library, routine), arguments, algorithm, out)

    def solving(self, operands, out):
        library, algorithm = self.library, self.library.SpSVAlg.DEFAULT
        weakref.finalize(self, library.sp_sv_destroy_descr, analysis := library.sp_sv_create_descr())
        arguments = _handle(library), *operands, self._type, algorithm, analysis
        workspace = self._machine.xp.empty(max(self._workspace("sp_sv", arguments), 1), np.uint8)
        library.sp_sv_analysis(*arguments, self._address(workspace))
        return self._prepared(library.sp_sv_solve, arguments, algorithm, out)

    def _prepared(self, function, arguments, algorithm, out):
        self._machine.synchronize()
        preparation = time.perf_counter() - self._start

        def work(_kept_alive=self):
            function(*arguments)

        return self._machine.baseline(work, out, preparation=preparation, algorithm=algorithm.name)

    def _workspace(self, routine, arguments):
        if routine != "sddmm":
            return getattr(self.library, f"{routine}_buffer_size")(*arguments)
        size = np.zeros(1, np.uintp)  # This one alone is bound with its pointer argument.
        self.library.sddmm_buffer_size(*arguments, self._address(size))
        return int(size[0])

    def _address(self, array):
        self._arrays.append(array)
        return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr

    def _owned(self, descriptor, kind):
        weakref.finalize(self, getattr(self.library, f"destroy_{kind}"), descriptor)
        return descriptor


@cache
def _handle(library):
    """It works on the default stream, as CuPy and the timers do."""
    return library.create()
