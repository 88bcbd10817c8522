# Weights with at most two entries in every four of a row, which sparse tensor cores multiply without the zeros.
kernel two_four(A: f16[M, K] nm(2, 4), B: f16[K, N]) -> (C: f16[M, N]) {
  C[i, j] = A[i, k] * B[k, j]
}
