# A sparse matrix times a vector.
kernel spmv(A: f64[M, K] csr, x: f64[K]) -> (y: f64[M]) {
  y[i] = A[i, j] * x[j]
}
