# PageRank. A has an entry at [j, i] for each link from j to i, and csc keeps the links into a page together.
# A page without links hands its rank to all pages. The usual damping is 0.85.
kernel pagerank(A: bool[N, N] csc, damping: f64, limit: i32) -> (rank: f64[N], change: f64) {
  links[j] = A[j, i]
  rank[i] = 1 / N
  change = inf
  repeat limit while change > 1e-10 {
    share[j] = rank[j] / links[j] where links[j] > 0
    stranded = sum(j: rank[j] where links[j] == 0)
    next[i] = (1 - damping) / N + damping * (A[j, i] * share[j] + stranded / N)
    change = sum(i: abs(next[i] - rank[i]))
    rank[i] = next[i]
  }
}
