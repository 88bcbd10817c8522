"""Calling, binding and updating kernels with arrays on the host."""

import copy
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose
from scipy import sparse

import sparsec
from sparsec import Error, Tensor
from sparsec.runtime.executor.recording import Recording
from tests.api.specs import AXPY, MATRIX, SCALE, SPMV, VECTOR
from tests.support import check


def misaligned(array):
    room = np.zeros(array.size + 2, array.dtype)
    moved = room[1:-1] if room.ctypes.data % 16 == 0 else room[:-2]
    moved[:] = array
    return moved


def test_inputs_in_any_form(target):
    spmv, read_only = sparsec.compile(SPMV, target), np.broadcast_to(VECTOR, (8,))
    matrices = [MATRIX.asformat(name) for name in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")]
    for matrix in [*matrices, sparse.csr_matrix(MATRIX), np.asfortranarray(MATRIX.toarray())]:
        assert_allclose(spmv(A=matrix, x=VECTOR), MATRIX @ VECTOR)
    reversed_view, swapped = VECTOR[::-1].copy()[::-1], VECTOR.astype(">f8")
    for x in (reversed_view, swapped, read_only, misaligned(VECTOR), list(range(1, 9)), sparse.coo_array(VECTOR)):
        assert_allclose(spmv(A=MATRIX, x=x), MATRIX @ VECTOR)


def test_a_binding_is_a_snapshot_and_results_are_the_callers(target):
    matrix = MATRIX.copy()
    product = sparsec.compile(SPMV, target).bind(A=matrix)
    matrix.data[:] = matrix.indices[:] = 0
    results = [product(x=VECTOR * n) for n in range(4)]
    assert_allclose(results, [MATRIX @ VECTOR * n for n in range(4)])


def test_out_at_any_strides(target):
    product = sparsec.compile(SPMV, target).bind(A=MATRIX)
    for out in (np.full(12, np.nan), np.full(24, np.nan)[::-2], misaligned(np.full(12, np.nan))):
        assert product(x=VECTOR, out=out) is out
        assert_allclose(out, MATRIX @ VECTOR)


def test_scalars_change_between_calls_and_out_may_be_an_input(target):
    axpy, x, y = sparsec.compile(AXPY, target), np.float32([1, 2]), np.float32([0, 0])
    for factor in (2.0, 2.0, 3, np.float32(0.5), np.array(0.5)):
        axpy(self=factor, x=x, y=y, out=y)
    assert y.tolist() == [8, 16]
    assert (axpy.bind(self=1.0)(x=x, y=y).tolist(), y.tolist()) == ([9, 18], [8, 16])


def test_a_repeated_call_notices_every_change():
    product, x = sparsec.compile(SPMV, "cpu").bind(A=MATRIX[:8]), VECTOR.copy()
    wanted, room = MATRIX[:8] @ VECTOR, np.repeat(VECTOR, 2)
    for change in (lambda: {"x": room[::2]}, lambda: {"x": x.astype(int)}, lambda: dict.fromkeys(("x", "out"), x + 0)):
        assert_allclose([product(x=x), product(x=x), product(**change())], [wanted] * 3)
    for misuse in ({"x": x[:7]}, {"z": x}, {"x": x, "z": x}, {"x": x, "out": room}):
        product(x=x)
        with pytest.raises(Error):
            product(**misuse)
    product(x=x)
    kept = copy.deepcopy(product)
    product.update(A=-MATRIX[:8].data)
    assert_allclose([product(x=x), kept(x=x)], [-wanted, wanted])


def test_a_repeated_call_goes_on_after_an_interrupt(monkeypatch):
    product = sparsec.compile(SPMV, "sim").bind(A=MATRIX)
    product(x=VECTOR)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Recording, "replay", Mock(side_effect=KeyboardInterrupt))
        product(x=VECTOR)
    assert_allclose(product(x=VECTOR), MATRIX @ VECTOR)


def test_constant_files_are_fitted_to_their_declarations(tmp_path):
    sparsec.save(tmp_path / "one.mtx", np.array([[2.0]]))
    sparsec.save(tmp_path / "column.mtx", np.array([[1.0], [2.0], [3.0]]))
    (tmp_path / "short.tns").write_text("2 5\n")
    spec = "kernel k(a: f32, x: f32[N], y: f32[N]) -> (z: f32[N]) { z[i] = a * x[i] + y[i] }"
    const = {"a": tmp_path / "one.mtx", "x": tmp_path / "column.mtx", "y": tmp_path / "short.tns"}
    assert sparsec.compile(spec, "cpu", const=const)().tolist() == [2, 9, 6]


def test_duplicate_truths_are_one_truth():
    twice = Tensor([[0, 0], [0, 0]], [True, True], (1, 1))
    assert check(SPMV, "cpu", A=twice, x=[3])["y"].tolist() == [3]


def test_several_results_in_their_own_layouts(target):
    spec = "kernel two(A: f32[M, K] colmajor) -> (B: f32[M, K] colmajor, s: f32) { B[i, j] = 2 * A[i, j]; s = A[i, j] }"
    two, array = sparsec.compile(spec, target), np.arange(6, dtype=np.float32).reshape(2, 3)
    doubled, total = two(A=array)
    assert (doubled.tolist(), doubled.flags.f_contiguous) == ((2 * array).tolist(), True)
    assert (total, type(total)) == (15, np.float32)
    for out in (np.empty((2, 3), np.float32, order=order) for order in "CF"):
        assert two(A=array, out=(out, None))[0].tolist() == out.tolist() == doubled.tolist()


@pytest.mark.parametrize(
    ("encoding", "format"),
    [("csr", "csr"), ("csc", "csc"), ("coo", "coo"), ("bsr(2, 2)", "bsr"), ("bsr(5, 2)", "csr"), ("dia", "dia")],
)
def test_sparse_results_have_the_declared_format_and_share_nothing(encoding, format):
    scale = sparsec.compile(SCALE.format(encoding), "cpu").bind(A=MATRIX)
    for factor in (2.0, 3.0):
        result = scale(s=factor)
        assert (result.format, isinstance(result, sparse.sparray)) == (format, True)
        assert_allclose(result.toarray(), factor * MATRIX.toarray())
        result.data[:] = 0
        getattr(result, "indices", result.data)[:] = 0


def test_hypersparse_and_higher_rank_results():
    corners = Tensor([[0, 10**9 - 1], [10**9 - 1, 0]], [1.0, 2.0], (10**9, 10**9))
    result = sparsec.compile(SCALE.format("dcsr"), "cpu")(A=corners, s=2.0)
    assert (result.format, result.data.tolist(), result.row.tolist()) == ("coo", [2, 4], [0, 10**9 - 1])
    spec = "kernel twice(T: i32[I, J, K] csf) -> (U: i32[I, J, K] csf) { U[i, j, k] = 2 * T[i, j, k] }"
    cube = sparsec.compile(spec, "cpu")(T=Tensor([[1, 0], [1, 0], [1, 1]], [3, 4], (2, 2, 2)))
    assert (cube.coords.tolist(), cube.values.tolist()) == ([[0, 1], [0, 1], [1, 1]], [8, 6])


@pytest.mark.parametrize("encoding", ["csr", "csc", "bsr(2, 2)", "ell", "dense"])
def test_update_takes_values_in_the_order_first_given(encoding, target):
    coords, pipeline = ([2, 0, 2, 1], [1, 2, 1, 0]), None if encoding == "csr" else "sparsification"
    product = sparsec.compile(SPMV.replace("csr", encoding), target, pipeline=pipeline)
    product = product.bind(A=Tensor(coords, np.ones(4), (3, 3)))
    assert product(x=[1, 10, 100]).tolist() == [100, 1, 20]
    product.update(A=[1, 2, 3, 4])
    assert product(x=[1, 10, 100]).tolist() == [200, 4, 40]
    product.update(A=sparse.csr_array(([1.0, 1.0, 1.0, 5.0], coords)))
    assert product(x=[1, 10, 100]).tolist() == [100, 5, 20]


def test_sizes_and_constants(target):
    ramp = "kernel ramp() -> (r: i64[N]) { r[i] = i }"
    assert sparsec.compile(ramp, target, sizes={"N": 3})().tolist() == [0, 1, 2]
    with pytest.raises(Error, match=r"\bN\b"):
        sparsec.compile(ramp, target)()
    assert_allclose(sparsec.compile(SPMV, target, const={"A": MATRIX})(x=VECTOR), MATRIX @ VECTOR)


def test_empty_operands(target):
    spmv = sparsec.compile(SPMV, target)
    for rows, columns in ((0, 0), (0, 3), (3, 0), (3, 3)):
        assert spmv(A=sparse.csr_array((rows, columns)), x=np.ones(columns)).tolist() == [0] * rows


def test_threads_share_kernels(target):
    spmv = sparsec.compile(SPMV, target)
    product = spmv.bind(A=MATRIX)
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: (product if n % 2 else spmv.bind(A=MATRIX))(x=VECTOR * n), range(16))
        assert_allclose(list(results), [MATRIX @ VECTOR * n for n in range(16)])


def test_device_memory_is_flat_and_is_freed():
    spmv = sparsec.compile(SPMV, "sim")
    device, matrix = spmv.device, sparse.random_array((300, 200), density=0.1, format="csr", rng=0)
    before, held = device.allocated_bytes, []
    product = spmv.bind(A=matrix)
    for _ in range(3):
        product(x=np.ones(200))
        held.append(device.allocated_bytes - before)
    assert len(set(held)) == 1
    del product
    assert device.allocated_bytes <= before


def test_a_resident_call_runs_the_kernels_each_time():
    product = sparsec.compile(SPMV, "sim").bind(A=MATRIX)
    resident, statistics = product.resident(x=VECTOR), product.device.simulator.statistics
    before = statistics.launches
    assert resident.time(3) > 0
    assert statistics.launches >= before + 3


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda k: k(A=MATRIX), "needs a value for x"),
        (lambda k: k(A=MATRIX, xx=VECTOR), "no argument xx; did you mean x"),
        (lambda k: k(MATRIX, VECTOR, 3), r"takes 2 arguments \(A, x\), but was given 3"),
        (lambda k: k(VECTOR, A=MATRIX), "A is given both by position and by name"),
        (lambda k: k(MATRIX, K=8), "needs a value for x"),
        (lambda k: k(MATRIX, VECTOR, K=9), "size K was given as 9, but is 8 in A"),
        (lambda k: k(MATRIX, VECTOR, K=8.0), "size K must be an integer"),
        (lambda k: k.bind(MATRIX)(VECTOR, M=3), "size M is 12 in A, .* so it cannot be 3"),
        (lambda k: k(A=MATRIX, x=np.ones(3)), r"size K is 8 in A, whose shape is \(12, 8\), but is 3 in x"),
        (lambda k: k(A=MATRIX, x="text"), "x must be numbers"),
        (lambda k: k(A="A.mtx", x=VECTOR), "sparsec.load reads a file"),
        (lambda k: k(A=MATRIX, x=VECTOR[:, None]), r"reshape it to \(8,\)"),
        (lambda k: k(A=MATRIX, x=VECTOR, out=as_strided(np.ones(1), [12], [0])), "out is broadcast"),
        (lambda k: k.bind(MATRIX, VECTOR)(VECTOR), "takes 0 arguments"),
        (lambda k: k.bind(A=MATRIX).update(MATRIX.data), "by name"),
        (lambda _: sparsec.compile("y(i) = A(i,j) * x(j)", "cpu"), "a kernel looks like"),
        (lambda k: k(A=None, x=VECTOR), "A must be numbers"),
        (lambda k: k(A=MATRIX, x=VECTOR, out=np.ones(3)), r"out must have shape \(12,\)"),
        (lambda k: k(A=MATRIX, x=VECTOR, out=np.ones(12, np.float32)), "type f64"),
        (lambda k: k(A=MATRIX, x=VECTOR, out=np.broadcast_to(1.0, 12)), "read-only"),
        (lambda k: k(A=MATRIX, x=VECTOR, out=(None, None)), "for each of: y"),
        (lambda k: k.bind(A=MATRIX)(A=MATRIX, x=VECTOR), "A is bound already"),
        (lambda k: k.update(A=[1.0]), "not a bound argument"),
        (lambda k: k.bind(A=MATRIX).update(A=[1.0]), f"its {MATRIX.nnz} values"),
        (lambda k: k.bind(A=MATRIX).update(A=MATRIX[::-1]), "another pattern"),
        (lambda _: sparsec.compile(SPMV, "gpu"), "unknown target"),
        (lambda _: sparsec.compile(SPMV, "cpu", sizes={"M": 1.5}), "size M must be an integer"),
        (lambda _: sparsec.compile("absent.spec", "cpu"), "cannot read absent.spec"),
        (lambda _: sparsec.compile(b"kernel", "cpu"), "text or as a path"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(Error, match=message):
        misuse(sparsec.compile(SPMV, "cpu"))
