# Linear finite elements for -div grad u = f on a mesh of triangles, with u given at the fixed nodes. Then A u = b.
# Bind t and fixed to work out A's pattern only once.
kernel assembly(t: i32[E, 3], xy: f64[N, 2], f: f64[E], fixed: bool[N], u: f64[N]) -> (A: f64[N, N] csr, b: f64[N]) {
  let K: f64[N, N] csr
  let load: f64[N]
  let side: f64[E, 3, 2]                  # the side opposite each corner
  side[e, a, d] = xy[t[e, (a + 2) mod 3], d] - xy[t[e, (a + 1) mod 3], d]
  area[e] = abs(side[e, 0, 0] * side[e, 1, 1] - side[e, 0, 1] * side[e, 1, 0]) / 2
  K[t[e, a], t[e, c]] = side[e, a, d] * side[e, c, d] / (4 * area[e])
  load[t[e, a]] = f[e] * area[e] / 3
  A[i, j] = K[i, j] where not fixed[i] and not fixed[j]
  A[i, i] += 1 where fixed[i]
  b[i] = select(fixed[i], u[i], load[i] - sum(j: K[i, j] * u[j] where fixed[j]))
}
