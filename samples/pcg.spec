# Conjugate gradients, preconditioned by symmetric Gauss-Seidel: solves A x = b for a symmetric, positive definite A,
# until |b - A x| <= tolerance * |b|.
import "library/triangular.spec"

kernel pcg(A: f64[N, N] csr, b: f64[N], tolerance: f64, limit: i32) -> (x: f64[N], residual: f64, rounds: i32) {
  let diagonal: f64[N]
  let p: f64[N]
  diagonal[i] = A[i, i]
  x[i] = 0
  r[i] = b[i]
  p[i] = 0
  rounds = 0
  previous = 1.0
  residual = sqrt(sum(i: b[i] * b[i]))
  enough = tolerance * residual
  repeat limit while residual > enough {
    y = forward(A, r)
    y[i] = diagonal[i] * y[i]
    z = backward(A, y)
    rz = r[i] * z[i]
    p[i] = z[i] + rz / previous * p[i]
    q[i] = A[i, j] * p[j]
    alpha = rz / sum(i: p[i] * q[i])
    x[i] += alpha * p[i]
    r[i] -= alpha * q[i]
    residual = sqrt(sum(i: r[i] * r[i]))
    previous = rz
    rounds += 1
  }
}
