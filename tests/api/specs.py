"""Specs and operands that the tests of the Python interface share."""

import numpy as np
from scipy import sparse

SPMV = "kernel spmv(A: f64[M, K] csr, x: f64[K]) -> (y: f64[M]) { y[i] = A[i, j] * x[j] }"
AXPY = "kernel axpy(self: f32, x: f32[N], y: f32[N]) -> (y) { y[i] += self * x[i] }"
SCALE = "kernel scale(A: f64[M, K] {0}, s: f64) -> (B: f64[M, K] {0}) {{ B[i, j] = s * A[i, j] }}"

MATRIX = sparse.random_array((12, 8), density=0.3, format="csr", rng=0)
VECTOR = np.arange(1.0, 9.0)
