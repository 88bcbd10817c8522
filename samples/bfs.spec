# Breadth-first search: the fewest edges from the source to each vertex, or -1 if there is no path.
# A has an entry at [j, i] for each edge from j to i, and csc keeps the edges into a vertex together.
kernel bfs(A: bool[N, N] csc, source: i32) -> (level: i32[N]) {
  let frontier: bool[N]
  frontier[i] = i == source
  level[i] = select(frontier[i], 0, -1)
  depth = 1
  repeat N while any(i: frontier[i]) {
    frontier[i] = any(j: A[j, i] and frontier[j]) where level[i] < 0
    level[i] = select(frontier[i], depth, level[i])
    depth += 1
  }
}
