# Lloyd's k-means, from the centres C, until no point changes its cluster. A centre without points stays where it is.
kernel kmeans(X: f32[N, D], C: f32[K, D], limit: i32) -> (C, label: i64[N]) {
  let total: f32[K, D]
  let count: i64[K]
  label[n] = -1
  moved = true
  repeat limit while moved {
    nearest[n] = argmin(k: sum(d: (X[n, d] - C[k, d]) * (X[n, d] - C[k, d])))
    moved = any(n: nearest[n] != label[n])
    label[n] = nearest[n]
    total[label[n], d] = X[n, d]          # a scatter: the points of one cluster add up
    count[label[n]] = 1
    C[k, d] = select(count[k] > 0, total[k, d] / count[k], C[k, d])
  }
}
