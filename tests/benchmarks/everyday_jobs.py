"""Everyday jobs on a square matrix `a` in f64 csr: each one's spec and operands, and how other libraries do it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from scipy.sparse import csgraph

from tests.benchmarks import matrices, searches, specs

_MOST_TERMS = 10**8
_ROUNDS = 20


@dataclass(frozen=True)
class Job:
    """`view` makes results comparable. They are held to `expected`, or else to that of SciPy's work."""

    spec: object
    inputs: dict
    rivals: dict[str, Callable]
    view: Callable = lambda result: result
    expected: object = None
    tolerance: float | None = None


def _dense(*shape, type_name="f32", seed=1):
    return np.random.default_rng(seed).random(shape, matrices.TYPES[type_name]) + 0.5


def _sparse_result(value, operands="A: f64[N, N] csr", encoding="csr"):
    return f"kernel job({operands}) -> (C: f64[N, N] {encoding}) {{ C[i, j] = {value} }}"


def _undirected(a):
    lower = scipy.sparse.tril(a + a.T, -1, "csr") != 0
    return lower.astype(float), (lower + lower.T).astype(float)


def spmv(a, peers):
    x = _dense(a.shape[1], type_name="f64")
    rivals = {"SciPy": lambda: a @ x} | peers.mkl(a, x) | peers.torch(lambda _, a, x: a @ x, a, x)
    return Job(specs.SPMV.format("f64"), {"A": a, "x": x}, rivals)


def transposed_spmv(a, peers):
    x = _dense(a.shape[0], type_name="f64")
    spec = "kernel job(A: f64[M, K] csr, x: f64[M]) -> (y: f64[K]) { y[j] = A[i, j] * x[i] }"
    return Job(spec, {"A": a, "x": x}, {"SciPy": lambda: a.T @ x} | peers.mkl(a.T, x))


def spmm(columns, a, peers):
    a, b = a.astype("f4"), _dense(a.shape[1], columns)
    rivals = {"SciPy": lambda: a @ b} | peers.mkl(a, b) | peers.torch(lambda _, a, b: a @ b, a, b)
    return Job(specs.SPMM, {"A": a, "B": b}, rivals)


def transposed_spmm(a, peers):
    a, b = a.astype("f4"), _dense(a.shape[0], 32)
    spec = "kernel job(A: f32[M, K] csr, B: f32[M, N]) -> (C: f32[K, N]) { C[k, n] = A[i, k] * B[i, n] }"
    return Job(spec, {"A": a, "B": b}, {"SciPy": lambda: a.T @ b} | peers.mkl(a.T, b))


def dense_times_sparse(a, peers):
    a, b = a.astype("f4"), _dense(32, a.shape[0])
    spec = "kernel job(B: f32[M, K], A: f32[K, N] csr) -> (C: f32[M, N]) { C[m, j] = B[m, k] * A[k, j] }"
    return Job(spec, {"A": a, "B": b}, {"SciPy": lambda: b @ a} | peers.mkl(b, a))


def sddmm(a, peers):
    a, rows = a.astype("f4"), a.tocoo().row
    u, v = (_dense(a.shape[0], 32, seed=seed) for seed in (1, 2))

    def by_numpy():
        return scipy.sparse.csr_array((np.vecdot(u[rows], v[a.indices]), a.indices, a.indptr), a.shape)

    by_torch = peers.torch(lambda torch, a, u, v: torch.sparse.sampled_addmm(a, u, v.T, beta=0), a, u, v)
    return Job(specs.SDDMM, {"A": a, "U": u, "V": v}, {"SciPy": by_numpy} | by_torch)


def elementwise(sign, a, peers):
    """The other operand shares the upper triangle, and has the rows in another order besides."""
    b = a[np.random.default_rng(0).permutation(a.shape[0])] + scipy.sparse.triu(a, format="csr")
    b.sum_duplicates()
    combine = {"+": lambda a, b: a + b, "*": lambda a, b: a * b}[sign]
    rivals = {"SciPy": partial(combine, a, b)} | peers.graphblas(lambda _, a, b: combine(a, b), a, b)
    spec = _sparse_result(f"A[i, j] {sign} B[i, j]", "A: f64[N, N] csr, B: f64[N, N] csr")
    return Job(spec, {"A": a, "B": b}, rivals)


def symmetrize(a, peers):
    rivals = {"SciPy": lambda: a + a.T} | peers.graphblas(lambda _, a: a + a.T, a)
    return Job(_sparse_result("A[i, j] + A[j, i]"), {"A": a}, rivals)


def to_csc(a, peers):
    """GraphBLAS's transpose in csr has the same arrays."""

    def view(result):
        return result if result.format == "csc" else result.T

    rivals = {"SciPy": a.tocsc} | peers.graphblas(lambda _, a: a.T, a)
    return Job(_sparse_result("A[i, j]", encoding="csc"), {"A": a}, rivals, view)


def to_coo(a, _):
    return Job(_sparse_result("A[i, j]", encoding="coo"), {"A": a}, {"SciPy": partial(a.tocoo, copy=True)})


def from_coo(a, _):
    listed = a.tocoo()
    return Job(_sparse_result("A[i, j]", "A: f64[N, N] coo"), {"A": listed}, {"SciPy": listed.tocsr})


def row_sums(a, peers):
    rivals = {"SciPy": lambda: a.sum(axis=1)} | peers.graphblas(lambda _, a: a.reduce_rowwise(), a)
    return Job("kernel job(A: f64[M, K] csr) -> (y: f64[M]) { y[i] = A[i, j] }", {"A": a}, rivals)


def scale(a, _):
    x, rows = _dense(a.shape[0], type_name="f64"), a.tocoo().row

    def by_numpy():
        return scipy.sparse.csr_array((x[rows] * a.data * x[a.indices], a.indices.copy(), a.indptr.copy()), a.shape)

    spec = _sparse_result("x[i] * A[i, j] * x[j]", "A: f64[N, N] csr, x: f64[N]")
    return Job(spec, {"A": a, "x": x}, {"SciPy": by_numpy})


def lower_triangle(a, peers):
    rivals = {"SciPy": partial(scipy.sparse.tril, a, format="csr")} | peers.graphblas(lambda _, a: a.select("tril"), a)
    return Job(_sparse_result("A[i, j] where j <= i"), {"A": a}, rivals)


def has_small_square(a):
    return np.diff(a.indptr)[a.indices].sum(dtype=np.int64) < _MOST_TERMS


def square(a, peers):
    rivals = {"SciPy": lambda: a @ a} | peers.graphblas(lambda _, a: a @ a, a) | peers.mkl(a, a, reorder_output=True)
    return Job(_sparse_result("A[i, k] * A[k, j]"), {"A": a}, rivals)


def triangles(a, peers):
    lower, _ = _undirected(a)

    def by_graphblas(graphblas, lower):
        return lower.mxm(lower, graphblas.semiring.plus_pair).new(mask=lower.S).reduce_scalar()

    spec = "kernel job(L: bool[N, N] csr) -> (count: i64) { count = sum(i, j, k: L[i, j] * L[i, k] * L[j, k]) }"
    rivals = {"SciPy": lambda: (lower @ lower * lower).sum()} | peers.graphblas(by_graphblas, lower)
    return Job(spec, {"L": lower}, rivals, tolerance=0)


def search(a, _):
    _, graph = _undirected(a)
    source, levels, view = searches.from_largest_hub(graph)
    rivals = {"SciPy": partial(csgraph.breadth_first_order, graph, source)}
    return Job(matrices.SAMPLES / "bfs.spec", {"A": graph.tocsc(), "source": source}, rivals, view, levels, 0)


def conjugate_gradients(a, _):
    """On the graph's Laplacian, shifted so far that rounding does not lead the two astray."""
    _, graph = _undirected(a)
    degrees, b = graph.sum(axis=1), _dense(a.shape[0], type_name="f64")
    system = scipy.sparse.csr_array(scipy.sparse.diags_array(degrees + degrees.max() / 100) - graph)
    spec = f"""
    kernel job(A: f64[N, N] csr, b: f64[N]) -> (x: f64[N]) {{
      x[i] = 0; r[i] = b[i]; p[i] = b[i]; old = b[i] * b[i]
      repeat {min(_ROUNDS, len(b) // 8)} {{
        q[i] = A[i, j] * p[j]
        step = old / sum(i: p[i] * q[i])
        x[i] += step * p[i]; r[i] -= step * q[i]
        new = r[i] * r[i]
        p[i] = r[i] + new / old * p[i]; old = new
      }}
    }}"""
    rivals = {"SciPy": lambda: scipy.sparse.linalg.cg(system, b, rtol=0, maxiter=min(_ROUNDS, len(b) // 8))[0]}
    return Job(spec, {"A": system, "b": b}, rivals, tolerance=1e-2)


JOBS = {
    "A x": spmv,
    "A^T x": transposed_spmv,
    **{f"A B, {columns} columns": partial(spmm, columns) for columns in (4, 16, 100)},
    "A^T B": transposed_spmm,
    "B A": dense_times_sparse,
    "SDDMM": sddmm,
    "A + B": partial(elementwise, "+"),
    "A + A^T": symmetrize,
    "A * B": partial(elementwise, "*"),
    "csr to csc": to_csc,
    "csr to coo": to_coo,
    "coo to csr": from_coo,
    "row sums": row_sums,
    "scaling": scale,
    "lower triangle": lower_triangle,
    "A A": square,
    "triangles": triangles,
    "search": search,
    "conjugate gradients": conjugate_gradients,
}
