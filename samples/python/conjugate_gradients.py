"""Solve a Poisson problem with SciPy's conjugate gradients, and a bound kernel for its matrix products."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

import sparsec

SPMV = "kernel spmv(A: f64[M, K] csr, x: f64[K]) -> (y: f64[M]) { y[i] = A[i, j] * x[j] }"


def as_operator(matrix, target="auto"):
    product = sparsec.compile(SPMV, target).bind(A=matrix)
    # SciPy may pass a vector as a column.
    return LinearOperator(matrix.shape, matvec=lambda x: product(x=x.ravel()), dtype=np.float64)


def laplacian(side):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, format="csr")


if __name__ == "__main__":
    matrix = laplacian(100)
    load = np.ones(matrix.shape[0])
    solution, _ = cg(as_operator(matrix), load, rtol=1e-10)
    print(f"residual: {np.linalg.norm(matrix @ solution - load):.1e}")
