# Conjugate gradients: solves A x = b for a symmetric, positive definite A, until |b - A x| <= tolerance * |b|.
kernel cg(A: f64[N, N] csr, b: f64[N], tolerance: f64, limit: i32) -> (x: f64[N], residual: f64) {
  x[i] = 0
  r[i] = b[i]
  p[i] = b[i]
  rr = b[i] * b[i]
  enough = tolerance * tolerance * rr
  repeat limit while rr > enough {
    q[i] = A[i, j] * p[j]
    alpha = rr / sum(i: p[i] * q[i])
    x[i] += alpha * p[i]
    r[i] -= alpha * q[i]
    next = r[i] * r[i]
    p[i] = r[i] + next / rr * p[i]
    rr = next
  }
  residual = sqrt(rr)
}
