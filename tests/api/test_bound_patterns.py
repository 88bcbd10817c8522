"""A result with a bound operand's pattern does not copy it in each call, and still is the user's to change."""

import sys
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import sparsec
from tests.api.torch_device import take_cpu_for_a_device
from tests.support import SAMPLES, dense, random_csr

SCALE = "kernel scale(A: f32[M, N] {0}, x: f32[N]) -> (S: f32[M, N] {0}) {{ S[i, j] = A[i, j] * x[j] }}"


def band(rows):
    return scipy.sparse.diags_array([1.0, 2.0, 3.0], offsets=[-1, 0, 1], shape=(rows, rows), format="csr", dtype="f4")


@pytest.mark.parametrize(("target", "rows"), [("cpu", 100), ("cpu", 100_000), ("sim", 100)])
def test_changing_one_result_changes_no_other(target, rows):
    A, x = band(rows), np.arange(rows, dtype="f4") % 2
    scale = sparsec.compile(SCALE.format("csr"), target).bind(A=A)
    earlier, changed = scale(x=x), scale(x=x)
    changed.eliminate_zeros()
    changed.indices[:] = 0
    assert changed.nnz < A.nnz
    scale.update(A=2 * A.data)
    for result, factor in (earlier, 1), (scale(x=x), 2):
        assert_array_equal(result.indptr, A.indptr)
        assert_array_equal(result.indices, A.indices)
        assert_array_equal(result.data, factor * A.data * x[A.indices])


@pytest.mark.parametrize("encoding", ["csr", "dcsr", "coo", "sell(4)"])
def test_only_values_leave_a_gpu(encoding):
    A, x = random_csr(40, 30, dtype="f4"), np.arange(30, dtype="f4")
    scale = sparsec.compile(SCALE.format(encoding), "sim").bind(A=A)
    scale(x=x)
    with patch.object(scale.device, "download", wraps=scale.device.download) as download:
        assert_allclose(dense(scale(x=x)), A.toarray() * x)
    assert download.call_count == 1


def test_sddmm_copies_nothing_on_the_device():
    A, U = random_csr(40, 40) != 0, np.ones((40, 8), "f4")
    sddmm = sparsec.compile(SAMPLES / "sddmm.spec", "sim").bind(A=A)
    with patch.object(sddmm.device, "copy") as copy:
        assert_array_equal(dense(sddmm(U=U, V=U)), 8 * A.toarray())
    assert not copy.called


def test_a_bound_mask_loses_its_zeros_once():
    spec = "kernel k(A: f32[M, N] csr, x: f32[N]) -> (S: f32[M, N] csr) { S[i, j] = x[j] where A[i, j] }"
    A, x = band(40), np.arange(1, 41, dtype="f4")
    A.data[::4] = 0
    sample = sparsec.compile(spec, "sim").bind(A=A)
    assert sparsec.profile(lambda: sample(x=x))["launches"] == 1
    sample.update(A=1 - A.data)
    assert (sample(x=x) != scipy.sparse.csr_array(((A.toarray() != 1) & (band(40).toarray() != 0)) * x)).nnz == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems copy")
def test_results_on_the_host_allocate_only_values_and_hold_no_descriptors():
    A, x = band(100_000), np.ones(100_000, "f4")
    scale = sparsec.compile(SCALE.format("csr"), "cpu").bind(A=A)
    scale(x=x)
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    tracemalloc.start()
    results = [scale(x=x) for _ in range(10)]
    allocated, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated < 1.1 * len(results) * A.data.nbytes
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptors
    del scale
    assert (results[-1] != A).nnz == 0


def test_pytorch_copies_on_write(monkeypatch):
    torch = take_cpu_for_a_device(monkeypatch)
    A, x = band(50), torch.ones(50)
    scale = sparsec.compile(SCALE.format("csr"), "cpu").bind(A=A)
    with torch.inference_mode():
        earlier = scale(x=x)
    changed = scale(x=x)
    assert torch._C._is_cow_tensor(changed.col_indices())
    changed.col_indices()[:] = 0
    for result in earlier, scale(x=x):
        assert_array_equal(result.col_indices(), A.indices)
