# Restarted GMRES: solves A x = b for a square A, until |b - A x| <= tolerance * |b|. A cycle takes up to 20 steps.
kernel gmres(A: f64[N, N] csr, b: f64[N], tolerance: f64, cycles: i32) -> (x: f64[N], residual: f64) {
  let V: f64[21, N]                       # an orthonormal basis, a vector to a row
  let H: f64[21, 21]                      # A in that basis, rotated into a triangle
  let g: f64[21]                          # the residual in that basis, rotated alike
  let y: f64[21]
  let c: f64[20]
  let s: f64[20]
  x[i] = 0
  r[i] = b[i]
  residual = sqrt(sum(i: r[i] * r[i]))
  enough = tolerance * residual
  repeat cycles while residual > enough {
    V[0, i] = r[i] / residual
    g[0] = residual
    for k in range(20) {
      w[i] = A[i, j] * V[k, j]
      for m in range(k + 1) {             # modified Gram-Schmidt
        h = V[m, i] * w[i]
        w[i] -= h * V[m, i]
        H[m, k] = h
      }
      norm = sqrt(sum(i: w[i] * w[i]))
      for m in range(k) {                 # the earlier steps' Givens rotations
        upper = H[m, k]
        H[m, k] = c[m] * upper + s[m] * H[m + 1, k]
        H[m + 1, k] = c[m] * H[m + 1, k] - s[m] * upper
      }
      length = sqrt(H[k, k] * H[k, k] + norm * norm)
      c[k] = H[k, k] / length
      s[k] = norm / length
      H[k, k] = length
      g[k + 1] = -s[k] * g[k]
      g[k] = c[k] * g[k]
      steps = k + 1
      if abs(g[k + 1]) <= enough { break }
      V[k + 1, i] = w[i] / norm
    }
    for k in range(steps - 1, -1, -1) {   # back substitution
      y[k] = (g[k] - sum(m: H[k, m] * y[m] where m > k and m < steps)) / H[k, k]
    }
    x[i] += sum(m: y[m] * V[m, i] where m < steps)
    r[i] = b[i] - A[i, j] * x[j]
    residual = sqrt(sum(i: r[i] * r[i]))
  }
}
