"""What is made when, and that all of it goes again, as seen from the stand-in."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.runtime.devices import targets
from sparsec.runtime.devices.library.codes import Status
from sparsec.runtime.devices.library.session import CUSPARSELT, open_session
from sparsec.runtime.devices.library.stand_in import stand_in_for
from tests.passes.nvidia.libgen.products import compiled, operands_of, spec_of
from tests.runtime.devices.library.spy import Spy
from tests.support import SAMPLES, random_csr

SPECS = {
    "spmv": spec_of("y[i] = A[i, k] * x[k]", "y: [M]"),
    "spmm": spec_of("C[i, n] = A[i, k] * B[k, n]", "C: [M, N]"),
    "sddmm": spec_of("C[i, n] = U[i, k] * B[k, n] where mask[i, n]", "C: [M, N] csr"),
    "spgemm": spec_of("C[i, n] = A[i, k] * T[k, n]", "C: [M, N] csr"),
    "two_four": spec_of("C[i, n] = A[i, k] * B[k, n]", "C: [M, N]", "f16", A="[M, K] nm(2, 4)"),
}
MATRIX, VECTOR = random_csr(12, 8, 0.4), np.arange(8.0)


@pytest.fixture
def device(monkeypatch):
    """A simulator of the test's own, on which nothing may be left."""
    monkeypatch.setattr(targets, "_device", cache(targets._device.__wrapped__))
    fresh = targets.open_device("sim")
    yield fresh
    gc.collect()
    assert (stand_in_for(fresh).handles.alive, fresh.allocated_bytes) == ({}, 0)


@pytest.fixture
def spy(device, monkeypatch):
    return Spy(monkeypatch)


def kernel(name):
    return sparsec.compile(SPECS[name], "sim", pipeline="gpu-libgen")


def operands(name):
    return operands_of(compiled(SPECS[name]).parsed, {"M": 16, "K": 16, "N": 8})


def test_bind_analyses_once_and_memory_stays_flat(device, spy):
    product = kernel("spmv").bind(A=MATRIX)
    assert (spy.calls["create_csr"], spy.calls["sp_mv_preprocess"], spy.calls["sp_mv"]) == (1, 1, 0)
    product(x=VECTOR)
    before, held = spy.calls.copy(), device.allocated_bytes
    for _ in range(200):
        product(x=VECTOR)
    assert (spy.calls - before, device.allocated_bytes) == ({"sp_mv": 200}, held)
    product.update(A=2 * MATRIX.data)
    assert_allclose(product(x=VECTOR), 2 * MATRIX @ VECTOR)
    assert (spy.calls["create_csr"], spy.calls["sp_mv_preprocess"]) == (1, 1)


@pytest.mark.parametrize("name", ["spmm", "sddmm", "two_four"])
def test_the_first_call_analyses_what_needs_its_sizes(name, spy):
    given = operands(name)
    sparse = {key: given.pop(key) for key in {"A", "mask"} & set(given)}
    product = kernel(name).bind(**sparse)
    product(**given)
    before = spy.calls.copy()
    product(**given)
    assert sum((spy.calls - before).values()) == 1


@pytest.mark.parametrize("name", SPECS)
def test_an_unbound_operand_is_analysed_at_each_call(name, device):
    """The second matrix has as many entries as the first, so the call is a replay."""
    given, multiply = operands(name), kernel(name)
    flipped = {key: value[::-1] if key in ("A", "mask", "U") else value for key, value in given.items()}
    first, second = multiply(**given), multiply(**flipped)
    first, second = (each.toarray() if hasattr(each, "toarray") else each for each in (first, second))
    assert first.any() and np.array_equal(first[::-1], second)
    held = len(stand_in_for(device).handles.alive), device.allocated_bytes
    for _ in range(3):
        multiply(**given)
    assert (len(stand_in_for(device).handles.alive), device.allocated_bytes) == held


def test_a_loop_analyses_once(spy):
    solve = sparsec.compile(SAMPLES / "cg.spec", "sim", pipeline="gpu-libgen")
    solve(A=np.diag([1.0, 2, 3]), b=np.ones(3), tolerance=1e-12, limit=5)
    assert (spy.calls["sp_mv_preprocess"], spy.calls["sp_mv"]) == (1, 3)


def test_threads_may_share_what_was_bound(spy):
    shared = kernel("spmv").bind(A=MATRIX)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda scale: shared.bind()(x=scale * VECTOR), range(8)))
    assert_allclose(results, np.outer(range(8), MATRIX @ VECTOR))
    assert spy.calls["create_csr"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", SPECS)
def test_a_failure_at_any_call_is_an_error_that_leaks_nothing(name, device, spy):
    given, multiply = operands(name), kernel(name)
    made = []
    spy.fails = made.append
    expected = multiply.bind()(**given)
    for failing, function in list(enumerate(made))[1:]:  # The first call made the handle, which stays.
        calls = iter(range(1, 1000))
        spy.fails = lambda _, calls=calls, failing=failing: Status.INTERNAL_ERROR if next(calls) == failing else None
        product = multiply.bind()
        with pytest.raises(sparsec.Error, match=f"failed in {function}: INTERNAL_ERROR"):
            product(**given)
        assert len(stand_in_for(device).handles.alive) == 1, function
        assert abs(product(**given) - expected).max() == 0
        del product


@pytest.mark.slow
@pytest.mark.parametrize("function", ["sp_gemm_work_estimation", "sp_gemm_compute"])
@pytest.mark.parametrize("failures", [1, 2, 4])
def test_spgemm_falls_back_on_more_frugal_algorithms(function, failures, spy):
    given, left = operands("spgemm"), iter(range(failures))
    spy.fails = lambda name: Status.INSUFFICIENT_RESOURCES if name == function and next(left, -1) >= 0 else None
    assert_allclose(kernel("spgemm")(**given).toarray(), given["A"] @ given["T"])
    assert spy.calls["sp_gemm_create_descr"] == failures + 1


@pytest.mark.parametrize("function", ["sp_gemm_compute", "sp_gemm_copy"])
def test_spgemm_that_never_has_room_is_an_error(function, spy):
    spy.fails = {function: Status.INSUFFICIENT_RESOURCES}.get
    with pytest.raises(sparsec.Error, match="INSUFFICIENT_RESOURCES"):
        kernel("spgemm")(**operands("spgemm"))


def test_a_missing_library_says_what_to_install(monkeypatch):
    class Gpu:
        name = "cuda"

    monkeypatch.setitem(sys.modules, "nvmath.bindings.cusparseLt", None)
    with pytest.raises(sparsec.Error, match=r"needs cuSPARSELt; .* pip install '\.\[cuda\]'"):
        open_session(Gpu(), CUSPARSELT)


def test_a_ptx_file_carries_its_calls(device, tmp_path):
    path, given = tmp_path / "product.ptx", operands("spgemm")
    ptx = compile_source(Source("test.spec", SPECS["spgemm"]), Options(pipeline="gpu-libgen")).ptx
    path.write_text(ptx)
    assert_allclose(sparsec.compile(path, "sim")(**given).toarray(), given["A"] @ given["T"])
    path.write_text(ptx.replace('"routine": "spgemm"', '"routine": "spmv"'))
    with pytest.raises(sparsec.Error, match="the operands that its routine takes"):
        sparsec.compile(path, "sim")
