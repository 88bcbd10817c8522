# A sparse matrix times a dense one.
kernel spmm(A: f32[M, K] csr, B: f32[K, N]) -> (C: f32[M, N]) {
  C[i, n] = A[i, k] * B[k, n]
}
