"""A sparse linear layer for PyTorch, whose stored weights are trained: a kernel for each of its three products."""

import torch
from scipy import sparse

import sparsec

SPEC = """
kernel forward(W: f64[M, K] csr, X: f64[K, N]) -> (Y: f64[M, N]) {
  Y[i, n] = W[i, k] * X[k, n]
}
kernel input_gradient(W: f64[M, K] csr, dY: f64[M, N]) -> (dX: f64[K, N]) {
  dX[k, n] = W[i, k] * dY[i, n]
}
kernel weight_gradient(W: bool[M, K] csr, dY: f64[M, N], X: f64[K, N]) -> (dW: f64[M, K] csr) {
  dW[i, k] = dY[i, n] * X[k, n] where W[i, k]
}
"""


def sparse_linear(pattern, target="auto"):
    """The function from `weights` and `X` to `W @ X`, where W has the weights at the entries of a canonical CSR."""
    forward, input_gradient, weight_gradient = (
        sparsec.compile(SPEC, target, kernel=name).bind(W=pattern)
        for name in ("forward", "input_gradient", "weight_gradient")
    )

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, weights, x):
            ctx.save_for_backward(weights, x)
            forward.update(W=weights.detach())
            return torch.as_tensor(forward(X=x.detach()))

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, dy):
            weights, x, dy = (tensor.detach() for tensor in (*ctx.saved_tensors, dy))
            input_gradient.update(W=weights)
            dw = weight_gradient(dY=dy, X=x)  # PyTorch's for tensors on a GPU, and SciPy's for those on the host.
            values = dw.values() if dy.is_cuda else torch.as_tensor(dw.data)
            return values, torch.as_tensor(input_gradient(dY=dy))

    return Product.apply


if __name__ == "__main__":
    torch.manual_seed(0)
    truth = sparse.random_array((64, 48), density=0.1, format="csr", rng=0)
    layer, x = sparse_linear(truth), torch.randn(48, 32, dtype=torch.float64)
    wanted = torch.as_tensor(truth @ x.numpy())
    weights = torch.zeros(truth.nnz, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=0.005)
    for _ in range(100):
        optimizer.zero_grad()
        loss = (layer(weights, x) - wanted).square().sum()
        loss.backward()
        optimizer.step()
    print(f"loss: {loss.item():.1e}")
