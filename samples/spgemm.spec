# The product of two sparse matrices.
kernel spgemm(A: f64[M, K] csr, B: f64[K, N] csr) -> (C: f64[M, N] csr) {
  C[i, j] = A[i, k] * B[k, j]
}
