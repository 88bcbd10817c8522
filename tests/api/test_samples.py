"""The examples in samples/python."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse.linalg import cg, spsolve

import sparsec
from tests.api.specs import MATRIX

SAMPLES = Path(__file__).parents[2] / "samples" / "python"


def test_conjugate_gradients(target):
    sample = runpy.run_path(str(SAMPLES / "conjugate_gradients.py"))
    matrix, load = sample["laplacian"](5), np.ones(25)
    solution, status = cg(sample["as_operator"](matrix, target), load, rtol=1e-12)
    assert status == 0
    np.testing.assert_allclose(solution, spsolve(matrix, load))


def test_autograd_agrees_with_a_dense_layer(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(sparsec, "compile", partial(sparsec.compile, pipeline="sparsification"), raising=False)
    layer = runpy.run_path(str(SAMPLES / "autograd.py"))["sparse_linear"](MATRIX, "cpu")
    weights, x = (torch.tensor(data, requires_grad=True) for data in (MATRIX.data, np.arange(16.0).reshape(8, 2)))
    y = layer(weights, x)
    y.square().sum().backward()
    dense, given = MATRIX.toarray(), x.detach().numpy()
    np.testing.assert_allclose(y.detach(), dense @ given)
    np.testing.assert_allclose(x.grad, 2 * dense.T @ dense @ given)
    np.testing.assert_allclose(weights.grad, (2 * dense @ given @ given.T)[dense != 0])
