"""The kernels that several suites time."""

SPMV = "kernel spmv(A: {0}[M, K] csr, x: {0}[K]) -> (y: {0}[M]) {{ y[i] = A[i, j] * x[j] }}"
"""To be formatted with a type."""
SPMM = "kernel spmm(A: f32[M, K] csr, B: f32[K, N]) -> (C: f32[M, N]) { C[i, n] = A[i, k] * B[k, n] }"
SDDMM = """kernel sddmm(A: bool[M, N] csr, U: f32[M, K], V: f32[N, K]) -> (S: f32[M, N] csr) {
  S[i, j] = U[i, k] * V[j, k] where A[i, j]
}"""
