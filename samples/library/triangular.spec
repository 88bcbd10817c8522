# Solves with one triangle of A, its diagonal included. The entries on the other side are not read.
kernel forward<T>(A: T[N, N] csr, b: T[N]) -> (x: T[N]) {
  for i in range(N) {
    x[i] = (b[i] - sum(j: A[i, j] * x[j] where j < i)) / A[i, i]
  }
}

kernel backward<T>(A: T[N, N] csr, b: T[N]) -> (x: T[N]) {
  for i in range(N - 1, -1, -1) {
    x[i] = (b[i] - sum(j: A[i, j] * x[j] where j > i)) / A[i, i]
  }
}
