"""Prune a feed-forward block of DistilBERT by magnitude in three ways, compile each, and compare with dense products.

Needs `pip install huggingface_hub safetensors`, and downloads the model (about 270 MB) on its first run.
"""

import argparse
import timeit
from functools import partial

import numpy as np
from scipy import sparse

import sparsec

MODEL = "distilbert/distilbert-base-uncased"

FEED_FORWARD = """
kernel feed_forward(W1: f32[H, D] csr, b1: f32[H], W2: f32[D, H] csr, b2: f32[D], X: f32[N, D]) -> (Y: f32[N, D]) {
  Z[n, h] = W1[h, d] * X[n, d] + b1[h]
  G[n, h] = 0.5 * Z[n, h] * (1 + tanh(0.7978845608 * (Z[n, h] + 0.044715 * Z[n, h] * Z[n, h] * Z[n, h])))
  Y[n, d] = W2[d, h] * G[n, h] + b2[d]
}
"""


def load_block(layer, tokens):
    """The block's weights, and stand-ins for its input: embeddings, through the layer norm that precedes it."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    names = {"W1": "lin1.weight", "b1": "lin1.bias", "W2": "lin2.weight", "b2": "lin2.bias"}
    prefix = f"distilbert.transformer.layer.{layer}"
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as model:
        weights = {name: model.get_tensor(f"{prefix}.ffn.{key}") for name, key in names.items()}
        words = model.get_tensor("distilbert.embeddings.word_embeddings.weight")
        scale, shift = (model.get_tensor(f"{prefix}.sa_layer_norm.{key}") for key in ("weight", "bias"))
    x = np.random.default_rng(0).choice(words, tokens)
    return weights, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * scale + shift


def largest(scores, share):
    return scores >= np.quantile(scores, 1 - share)


def unstructured(w):
    return largest(np.abs(w), 0.1)


def in_blocks(w, side=32):
    norms = np.square(w).reshape(len(w) // side, side, -1, side).sum((1, 3))
    return np.kron(largest(norms, 0.1), np.ones((side, side), bool))


def by_rows_and_columns(w):
    """Each matrix loses its own, so propagation finds hidden units that only one of the two still has."""
    alive = np.outer(largest(np.square(w).sum(1), 0.7), largest(np.square(w).sum(0), 0.7))
    return alive & (np.abs(w) >= np.quantile(np.abs(w[alive]), 0.8))


METHODS = {"unstructured": unstructured, "blocks of 32x32": in_blocks, "rows and columns": by_rows_and_columns}


def dense_block(x, weights):
    z = x @ weights["W1"].T + weights["b1"]
    return 0.5 * z * (1 + np.tanh(0.7978845608 * (z + 0.044715 * z * z * z))) @ weights["W2"].T + weights["b2"]


def prune_and_compile(weights, method, target):
    """The pruned weights as dense arrays, and the kernel that has them compiled in."""
    kept = {name: weights[name] * method(weights[name]) for name in ("W1", "W2")}
    constants = weights | {name: sparse.csr_array(matrix) for name, matrix in kept.items()}
    return weights | kept, sparsec.compile(FEED_FORWARD, target, const=constants)


def milliseconds(work):
    return 1000 * min(timeit.repeat(work, number=1, repeat=5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layer", type=int, choices=range(6), default=0)
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--target", default="auto")
    arguments = parser.parse_args()
    weights, x = load_block(arguments.layer, arguments.tokens)
    print(f"{'pruned':18}{'weights':>9}{'error':>10}{'sparsec':>12}{'NumPy':>12}")
    for name, method in METHODS.items():
        kept, kernel = prune_and_compile(weights, method, arguments.target)
        expected = dense_block(x, kept)
        error = np.abs(kernel(X=x) - expected).max() / np.abs(expected).max()
        count = np.count_nonzero(kept["W1"]) + np.count_nonzero(kept["W2"])
        ours, theirs = milliseconds(partial(kernel, X=x)), milliseconds(partial(dense_block, x, kept))
        print(f"{name:18}{count:9,}{error:10.1e}{ours:9.1f} ms{theirs:9.1f} ms")
    print(f"sparsec ran on {kernel.target}. The error is against NumPy with the same pruned weights, held dense.")


if __name__ == "__main__":
    main()
