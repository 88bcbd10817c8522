"""The libraries that people use on a CPU, each called in its plain way. All but SciPy are optional."""

import ctypes
import os
import warnings
from functools import cache
from importlib import import_module

from tests.benchmarks import mkl

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


class Peers:
    """Each method gives the work of one library by its name, or nothing if that is not installed."""

    def __init__(self, threads):
        self._threads, self.missing = threads, {}

    def mkl(self, left, right, **options):
        if (library := self._module("MKL", "sparse_dot_mkl")) is None:
            return {}
        library.mkl_set_num_threads(self._threads)
        return {"MKL": lambda: library.dot_product_mkl(left, right, **options)}

    def graphblas(self, work, *matrices):
        """`work` takes the module and the matrices, which are converted beforehand, and gives an expression."""
        if (library := self._module("GraphBLAS", "graphblas")) is None:
            return {}
        library.ss.config["nthreads"] = self._threads
        operands = [library.io.from_scipy_sparse(matrix) for matrix in matrices]
        return {"GraphBLAS": lambda: work(library, *operands).new().wait()}

    def torch(self, work, matrix, *arrays):
        """Likewise, with tensors that share the arrays' memory."""
        if (library := self._module("PyTorch", "torch")) is None:
            return {}
        library.set_num_threads(self._threads)
        with warnings.catch_warnings(action="ignore"):
            sparse = library.sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape)
        operands = [library.from_numpy(array) for array in arrays]
        return {"PyTorch": lambda: work(library, sparse, *operands)}

    def _module(self, peer, name):
        if (module := _imported(name)) is None:
            self.missing[peer] = f"{name} is not installed"
        return module


def keep_freed_memory():
    """sparsec reuses what was freed. Left to itself, glibc would often make the others pay for fresh pages."""
    for parameter, value in (_TRIM_THRESHOLD, 1 << 30), (_MMAP_THRESHOLD, 1 << 25):
        ctypes.CDLL(None).mallopt(parameter, value)


def as_scipy(result):
    """Any library's result as SciPy's or NumPy's."""
    match type(result).__module__.partition(".")[0], type(result).__name__:
        case "graphblas", "Matrix":
            return _imported("graphblas").io.to_scipy_sparse(result)
        case "graphblas", "Vector":
            return result.to_dense(0)
        case "graphblas", "Scalar":
            return result.get(0)
        case "torch", _ if result.is_sparse_csr:
            arrays = result.values(), result.col_indices(), result.crow_indices()
            return import_module("scipy.sparse").csr_array(tuple(each.numpy() for each in arrays), result.shape)
        case "torch", _:
            return result.numpy()
    return result


@cache
def _imported(name):
    if name == "sparse_dot_mkl" and (path := mkl.library_path()):
        os.environ.setdefault("MKL_RT", path)  # It does not look where the wheel puts the library.
    try:
        return import_module(name)
    except ImportError:
        return None
