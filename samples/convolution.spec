# A convolution layer whose filters are pruned, without padding: only the weights that remain are multiplied.
kernel convolution(F: f32[K, C, R, S] csf, image: f32[C, H, W]) -> (result: f32[K, H - R + 1, W - S + 1]) {
  result[k, y, x] = F[k, c, r, s] * image[c, y + r, x + s]
}
