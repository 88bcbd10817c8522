"""The examples in samples/python."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse.linalg import cg, spsolve

from tests.api.specs import MATRIX

SAMPLES = Path(__file__).parents[2] / "samples" / "python"


def test_conjugate_gradients(target):
    sample = runpy.run_path(str(SAMPLES / "conjugate_gradients.py"))
    matrix, load = sample["laplacian"](5), np.ones(25)
    solution, status = cg(sample["as_operator"](matrix, target), load, rtol=1e-12)
    assert status == 0
    np.testing.assert_allclose(solution, spsolve(matrix, load))


def test_autograd_agrees_with_finite_differences():
    torch = pytest.importorskip("torch")
    layer = runpy.run_path(str(SAMPLES / "autograd.py"))["sparse_linear"](MATRIX, "cpu")
    weights, x = (torch.tensor(data, requires_grad=True) for data in (MATRIX.data, np.arange(16.0).reshape(8, 2)))
    np.testing.assert_allclose(layer(weights, x).detach(), MATRIX @ x.detach().numpy())
    assert torch.autograd.gradcheck(layer, (weights, x))
