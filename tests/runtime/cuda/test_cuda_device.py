"""The CUDA device and CuPy's arrays, against stand-ins. Tests marked `gpu`, elsewhere, use the real ones."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsec
from sparsec import Error
from sparsec.ir.scalar import ONE, Var
from sparsec.ir.steps import Launch, TensorMap
from sparsec.ir.storage import Buffer
from sparsec.ir.types import DType
from sparsec.runtime import targets
from sparsec.runtime.cuda import bindings, device, probe
from sparsec.runtime.device import TensorMapArgument
from tests.api.specs import AXPY, MATRIX, SCALE, SPMV, VECTOR
from tests.runtime.cuda import fakes

STORE = b"""
.version 8.0
.target sm_90a
.address_size 64
.visible .entry store(.param .align 64 .b8 map[128], .param .u64 to, .param .u64 value) {
  .reg .b64 %rd<3>;
  ld.param.u64 %rd1, [to];
  ld.param.u64 %rd2, [value];
  st.global.u64 [%rd1], %rd2;
  ret;
}
"""


@pytest.fixture
def gpu(monkeypatch):
    fake = fakes.Gpu()
    driver = fake.bindings()
    for module in (probe, device):
        monkeypatch.setattr(module, "find_gpu", lambda: probe.Gpu("Stand-in", 90))
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=fake.pycuda()))
    monkeypatch.setattr(bindings, "_driver", lambda: driver)
    monkeypatch.setattr(targets, "_device", cache(targets._device.__wrapped__))
    yield fake
    assert fake.depth == 0


@pytest.fixture
def cupy(gpu, monkeypatch):
    module = gpu.cupy()
    sparse = SimpleNamespace(issparse=lambda value: isinstance(value, fakes.CupyCsr), csr_matrix=fakes.CupyCsr)
    monkeypatch.setitem(sys.modules, "cupy", module)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", sparse)
    return module


def on_device(cupy, matrix):
    return fakes.CupyCsr([cupy.asarray(part) for part in (matrix.data, matrix.indices, matrix.indptr)], matrix.shape)


def test_auto_takes_the_gpu_and_any_thread_may_use_and_free_it(gpu):
    spmv = sparsec.compile(SPMV)
    assert (spmv.target, spmv.manifest.chip.rstrip("a")) == ("cuda", "sm_90")
    products = [spmv.bind(A=MATRIX)]
    with ThreadPoolExecutor(1) as thread:
        assert_allclose(thread.submit(products[0], x=VECTOR).result(), MATRIX @ VECTOR)
        assert gpu.simulator.allocated_bytes
        thread.submit(products.clear).result()
    assert gpu.simulator.allocated_bytes == 0
    assert spmv(A=np.zeros((12, 8)), x=VECTOR).tolist() == [0] * 12


def test_running_out_of_memory_frees_the_device(gpu):
    axpy, large = sparsec.compile(AXPY, "cuda"), np.ones(100_000, np.float32)
    with pytest.raises(Error, match="no room for 400000 more bytes") as caught:
        axpy(self=1, x=large, y=large)
    assert (caught.traceback is not None, gpu.simulator.allocated_bytes) == (True, 0)
    assert axpy(self=2, x=[1], y=[1]).item() == 3


@pytest.mark.usefixtures("gpu")
def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(Error, match=r"for sm_100, which this GPU .* --gpu-chip sm_90"):
        targets.open_device("cuda", "sm_100")
    with pytest.raises(Error, match="for sm_90a"):
        probe.Gpu("Later", 100).check_runs("sm_90a")
    targets._device.cache_clear()
    monkeypatch.setitem(sys.modules, "pycuda", None)
    assert (targets.resolve("auto"), targets.status()[0].usable) == ("cpu", False)
    with pytest.raises(Error, match=r"pip install 'sparsec\[cuda\]'"):
        sparsec.compile(SPMV, "cuda")


def test_tensor_maps_large_shared_memory_and_a_failed_launch(gpu):
    cuda, buffer = targets.open_device("cuda"), Buffer("b", DType.F16)
    step = Launch("store", ONE, 1, 100_000, (TensorMap("map", buffer, (), (), (), 0), buffer, Var("n")))
    cuda.enter()
    memory, launch = cuda.allocate(np.int64(8192)), cuda.load(STORE)(step)
    described = TensorMapArgument(memory.address, DType.F16, (64, 64), (128,), (64, 64), 128)
    launch(np.int64(1), [described, memory.address, -5])
    with pytest.raises(Error, match="could not launch store"):
        launch(1, [described, 8, 0])
    cuda.leave()
    assert gpu.simulator.view(memory.address, 8).view(np.int64).item() == -5


def test_device_arrays_are_used_in_place_and_ordered_on_their_stream(gpu, cupy):
    product = sparsec.compile(SPMV, "cuda").bind(A=on_device(cupy, MATRIX))
    x, out = cupy.asarray(VECTOR), cupy.empty(12, float)
    assert product(x=x, out=out) is out
    gpu.stream, gpu.log[:], held = 7, [], gpu.simulator.allocated_bytes
    product(x=x, out=out)
    assert (gpu.log[:3], gpu.log[-2:]) == (["record 7", "wait 0", "launch"], ["record 0", "wait 7"])
    assert gpu.simulator.allocated_bytes == held
    product.update(A=cupy.asarray(2 * MATRIX.data))
    result = product(x=cupy.asarray(np.repeat(VECTOR, 2).astype(np.float32))[::2])
    assert isinstance(result, cupy.ndarray)
    assert_allclose([np.array(out), np.array(result) / 2], [MATRIX @ VECTOR] * 2)


def test_sparse_arrays_on_the_device(gpu, cupy):
    scale, matrix = sparsec.compile(SCALE.format("csr"), "cuda"), on_device(cupy, MATRIX)
    result = scale(A=matrix, s=2.0)
    assert (result.data.tolist(), result.indptr.tolist()) == ((2 * MATRIX.data).tolist(), MATRIX.indptr.tolist())
    matrix.indices[0], gpu.log[:] = 8, []
    with pytest.raises(Error, match=r"A: indices\[0\] is 8, out of range"):
        scale(A=matrix, s=2.0)
    assert not gpu.log
    with pytest.raises(Error, match="A is on the GPU, but this kernel runs on cpu"):
        sparsec.compile(SPMV, "cpu").bind(A=matrix)
