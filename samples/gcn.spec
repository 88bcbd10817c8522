# A graph convolution layer, relu(D^-1/2 A D^-1/2 X W + bias). A is symmetric, with a loop at every vertex.
# With --size F=... --size H=..., the sparse product runs over whichever of the two is narrower.
kernel gcn(A: f32[N, N] csr, X: f32[N, F], W: f32[F, H], bias: f32[H]) -> (Y: f32[N, H]) {
  scale[i] = 1 / sqrt(sum(j: A[i, j]))
  Y[i, h] = relu(scale[i] * sum(j, f: A[i, j] * scale[j] * X[j, f] * W[f, h]) + bias[h])
}
