# A dense layer in half precision. It is summed in f32 on tensor cores, and the bias and relu stay in the same kernel.
kernel matmul(A: f16[M, K], B: f16[K, N], bias: f32[N]) -> (C: f16[M, N]) {
  C[i, j] = relu(sum(k: A[i, k] * B[k, j]) + bias[j])
}
