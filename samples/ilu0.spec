# Incomplete LU without fill. F has the pattern of A, which must store its diagonal. It holds U, and below the diagonal
# an L whose own diagonal is 1. Wherever A has an entry, L U equals it.
kernel ilu0(A: f64[N, N] csr) -> (F: f64[N, N] csr) {
  F[i, j] = A[i, j]
  for i in range(N) {
    for k in range(i) {
      if stored(F[i, k]) {
        F[i, k] = F[i, k] / F[k, k]
        F[i, j] -= F[i, k] * F[k, j] where j > k and stored(F[i, j])
      }
    }
  }
}
