# Counts the triangles of an undirected graph, given as a symmetric matrix.
# Keeping only the edges to lower vertices meets each triangle once. The product of L with itself is never formed.
kernel triangles(A: bool[N, N] csr) -> (count: i64) {
  let L: bool[N, N] csr
  L[i, j] = A[i, j] where j < i
  count = sum(i, j, k: L[i, j] * L[i, k] * L[j, k])
}
