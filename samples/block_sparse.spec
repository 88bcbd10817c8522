# Block-sparse weights times dense activations. Only the stored blocks are copied and multiplied.
kernel block_sparse(A: f16[M, K] bsr(64, 64), B: f16[K, N]) -> (C: f16[M, N]) {
  C[i, j] = A[i, k] * B[k, j]
}
