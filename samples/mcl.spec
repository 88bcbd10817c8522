# Markov clustering of an undirected graph with positive weights. A random walk takes two steps, its likely ends are
# made likelier, and only the k likeliest are kept, until each row is even. Each vertex gets the vertex that it ends at.
kernel mcl(A: f64[N, N] csr, k: i32, limit: i32) -> (cluster: i64[N]) {
  W[i, j] = A[i, j] + select(i == j, 1, 0)
  chaos = inf
  repeat limit while chaos > 1e-6 {
    total[i] = sum(j: W[i, j])
    P[i, j] = W[i, j] / total[i]
    E[i, j] = P[i, m] * P[m, j]
    W[i, j] = E[i, j] ** 2 where topk(k, j: E[i, j] where stored(E[i, j]))
    chaos = max(i: max(j: E[i, j]) - sum(j: E[i, j] ** 2))
  }
  cluster[i] = argmax(j: W[i, j] where W[i, j])
}
