# Graph attention: each vertex takes a softmax-weighted mean over its neighbours.
kernel attention(A: bool[N, N] csr, Q: f32[N, D], K: f32[N, D], V: f32[N, D]) -> (O: f32[N, D]) {
  S[i, j] = Q[i, d] * K[j, d] where A[i, j]
  m[i] = max(j: S[i, j] where A[i, j])
  P[i, j] = exp(S[i, j] - m[i]) where A[i, j]
  z[i] = P[i, j]
  O[i, d] = sum(j: P[i, j] / z[i] * V[j, d] where A[i, j])
}
