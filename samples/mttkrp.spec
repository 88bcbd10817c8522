# The matricised tensor times Khatri-Rao product: the inner step of a CP decomposition.
kernel mttkrp(X: f32[I, J, K] csf, B: f32[J, R], C: f32[K, R]) -> (A: f32[I, R]) {
  A[i, r] = X[i, j, k] * B[j, r] * C[k, r]
}
