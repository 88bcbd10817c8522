# A dense product, sampled at the entries of a sparse mask.
kernel sddmm(A: bool[M, N] csr, U: f32[M, K], V: f32[N, K]) -> (S: f32[M, N] csr) {
  S[i, j] = U[i, k] * V[j, k] where A[i, j]
}
