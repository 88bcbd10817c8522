"""Kernels with known answers: figures from MLIR's and TACO's tests, and faults that other sparse tools have had."""

from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import coo_array, csr_array

import sparsec
from sparsec import reference
from sparsec.cli.main import main
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.frontend import parse
from sparsec.runtime.storage.operands import pack_operand
from tests.api.specs import SPMV
from tests.gpu_marker import skip_on_the_mock

P = csr_array([[0.0, 2, 0], [0, 0, 0], [3, 0, 4]])
Q = csr_array([[10.0, 20, 0], [0, 0, 0], [0, 30, 0]])
U, V = [3, 2, 1], [2, 0, 3]
TWO_FOUR = np.array([[0, 0, 1, 2, 0, 3, 0, 4], [0, 5, 6, 0, 7, 0, 0, 8], [9, 0, 10, 0, 11, 12, 0, 0]])

ENCODINGS = """
encoding Narrow { map = (i, j) -> (i : dense, j : compressed), posWidth = 8, crdWidth = 8 }
encoding Loose { map = (i, j) -> (i : dense, j : loose_compressed) }
"""


def kernel(signature, body):
    return f"{ENCODINGS}kernel case{signature} {{ {body} }}"


def spmv(encoding, dtype="f64"):
    return ENCODINGS * (encoding in ("Narrow", "Loose")) + SPMV.replace("csr", encoding).replace("f64", dtype)


def spgemm(encoding):
    return kernel(f"(A: f64[M, K] csr, B: f64[K, N] csr) -> (C: f64[M, N] {encoding})", "C[i, j] = A[i, k] * B[k, j]")


@cache
def kernels_of(spec, target):
    return []


@cache
def compiled_once(spec, target, pipeline, deterministic):
    """As `sparsec run` compiles, without the variants for bound operands."""
    options = Options(target, pipeline=pipeline, deterministic=deterministic)
    compilation = compile_source(Source("case.spec", spec), options)
    alike = kernels_of(spec, target)  # Pipelines often agree, and generating code takes most of the time.
    if all(program != compilation.lowered for program, _ in alike):
        alike.append((compilation.lowered, sparsec.Kernel(compilation.manifest, compilation.binary, target)))
    return next(loaded for program, loaded in alike if program == compilation.lowered)


@dataclass
class Route:
    target: str
    pipeline: str | None
    binds: bool = False

    def compile(self, spec, deterministic=False):
        return compiled_once(spec, self.target, self.pipeline, deterministic)

    def __call__(self, spec, /, **inputs):
        if self.binds:
            return sparsec.compile(spec, self.target).bind(A=inputs.pop("A"))(**inputs)
        return self.compile(spec)(**inputs)

    def command(self, *words):
        chosen = ["--pass-pipeline", self.pipeline] if self.pipeline else []
        return main(["run", *map(str, words), "--target", self.target, *chosen])


@pytest.fixture(params=["default", "bare"])
def run(target, request):
    if (request.param, target) == ("library", "cpu"):
        pytest.skip("the library is the GPU's")
    if (request.param, target) == ("library", "cuda"):
        skip_on_the_mock()
    pipeline = {"bare": "sparsification", "library": "gpu-libgen"}.get(request.param)
    return Route(target, pipeline, binds=request.param == "bound")


with_library = pytest.mark.parametrize("run", ["default", "bare", "library"], indirect=True)
on_every_route = pytest.mark.parametrize(
    ("run", "encoding"), [*product(["default", "bare", "library"], ["csr", "coo"]), ("bound", "csr")], indirect=["run"]
)


def storage(matrix):
    return matrix.indptr.tolist(), matrix.indices.tolist(), matrix.data.tolist()


@pytest.mark.slow
@on_every_route
def test_matrix_times_vector(run, encoding):
    i, j = np.ogrid[:1024, :64]
    assert_array_equal(run(spmv(encoding), A=i + j, x=np.arange(1, 65)), 87360 + 2080 * np.arange(1024))


@pytest.mark.slow
@with_library
@pytest.mark.parametrize("encoding", ["csr", "csc", "coo"])
def test_a_product_adds_to_its_result(run, encoding):
    spec = kernel(f"(A: f64[8, 8] {encoding}, B: f64[8, 8], C: f64[8, 8]) -> (C)", "C[i, j] += A[i, k] * B[k, j]")
    i, j = np.ogrid[:8, :8]
    assert_array_equal(run(spec, A=i + j, B=i + j, C=np.ones((8, 8))), 141 + 28 * (i + j) + 8 * i * j)


@pytest.mark.slow
@with_library
@pytest.mark.parametrize("subscripts", ["k, j", "j, k"])
def test_a_sampled_product_adds_to_its_mask_with_its_operand_in_either_order(run, subscripts):
    body = f"S[i, j] += A[i, k] * B[{subscripts}] where S[i, j]"
    spec = kernel("(S: f32[N, N] csr, A: f32[N, N], B: f32[N, N]) -> (S)", body)
    mask = sparsec.Tensor([[0, 0, 1, 3, 7], [0, 1, 0, 4, 7]], [1, 2, 3, 4, 5], (8, 8))
    result = run(spec, S=mask, A=np.full((8, 8), 2), B=np.ones((8, 8)))
    assert storage(result) == ([0, 2, 3, 3, 4, 4, 4, 4, 5], [0, 1, 0, 4, 7], [17, 18, 19, 20, 21])
    k, j = np.ogrid[:8, :8]
    varied = 8 * k + j if subscripts == "k, j" else (8 * k + j).T
    assert run(spec, S=mask, A=np.eye(8), B=varied).data.tolist() == [1, 3, 11, 32, 68]


def test_a_sparse_sum(run):
    spec = kernel("(P: f64[N, N] csr, Q: f64[N, N] csr) -> (R: f64[N, N] csr)", "R[i, j] = P[i, j] + Q[i, j]")
    assert storage(run(spec, P=P, Q=Q)) == ([0, 2, 2, 5], [0, 1, 0, 1, 2], [10, 22, 3, 30, 4])


@pytest.mark.parametrize(
    ("encoding", "value", "answer"),
    [("dcsr", "u[i] - P[i, k] * v[k]", [3, 2, -17]), ("csr", "2 * P[i, k] * u[k] + 10 * v[i]", [28, 0, 56])],
    ids=["residual", "scaled"],
)
def test_a_term_outside_the_sum_counts_once(run, encoding, value, answer):
    spec = kernel(f"(P: f64[N, N] {encoding}, u: f64[N], v: f64[N]) -> (r: f64[N])", f"r[i] = {value}")
    assert run(spec, P=P, u=U, v=V).tolist() == answer


def test_mttkrp(run):
    signature = "(U: f64[M, N, N] csf, P: f64[N, N] colmajor, Q: f64[N, N] colmajor) -> (R: f64[M, N])"
    cube = sparsec.Tensor([[0, 0, 0, 1, 1, 1], [0, 0, 2, 0, 2, 2], [0, 1, 2, 1, 0, 2]], [2, 3, 4, 5, 6, 7], (2, 3, 3))
    result = run(kernel(signature, "R[i, j] = U[i, k, l] * P[k, j] * Q[l, j]"), U=cube, P=P, Q=Q)
    assert result.tolist() == [[0, 80, 0], [180, 0, 0]]


def test_a_dot_product_of_sparse_vectors(run):
    a = sparsec.Tensor([0, 1, 22, 23, 1022], [1, 2, 3, 4, 5], [1024])
    b = sparsec.Tensor([22, 1022, 1023], [6, 7, 8], [1024])
    assert run(kernel("(a: f32[1024] sparse, b: f32[1024] sparse) -> (s: f32)", "s = a[i] * b[i]"), a=a, b=b) == 53


def test_narrow_indices_are_unsigned(run):
    matrix = np.zeros((3, 256))
    matrix[0, [0, 127, 128, 255]], matrix[2, 56:] = [1, 2, 3, 4], 1
    assert run(spmv("Narrow", "i32"), A=matrix, x=np.arange(1, 257)).tolist() == [1668, 0, 31300]


def test_mlirs_wide_matrix(run, data_folder):
    matrix = sparsec.load(data_folder / "formats/valid/mlir/wide.mtx")
    assert run(spmv("Narrow", "i32"), A=matrix, x=np.arange(1, 257)).tolist() == [1659, 1534, 21, 18315]


@pytest.mark.parametrize(
    ("encoding", "buffer", "answer"),
    [("nm(2, 4)", "A.crd2", [2, 3, 1, 3, 1, 2, 0, 3, 0, 2, 0, 1]), ("Loose", "A.pos1", [0, 4, 4, 8, 8, 12])],
    ids=["structured", "loose"],
)
def test_storage_is_mlirs(run, encoding, buffer, answer):
    compiled = run.compile(spmv(encoding))
    assert pack_operand(compiled.manifest.arguments[0], TWO_FOUR).arrays[buffer].ravel().tolist() == answer
    assert compiled(A=TWO_FOUR, x=np.arange(8)).tolist() == [51, 101, 124]


@pytest.mark.slow
@with_library
def test_a_sparse_product_needs_a_workspace(run):
    assert storage(run(spgemm("csr"), A=[[1, 1]], B=[[0, 2], [3, 4]])) == ([0, 2], [0, 1], [3, 6])


def test_a_dense_term_is_not_counted_twice(run):
    spec = kernel("(a: f64[N] sparse, b: f64[N]) -> (c: f64[N])", "c[i] = a[i] + b[i]")
    assert run(spec, a=sparsec.Tensor([1], [5], [3]), b=[1, 1, 1]).tolist() == [1, 6, 1]


def test_a_repeated_index(run):
    assert run(kernel("(A: f64[N, N] csr) -> (d: f64[N])", "d[i] = A[i, i]"), A=[[1, 2], [3, 0]]).tolist() == [1, 0]


def test_conflicting_storage_orders(run):
    spec = kernel("(A: f64[N, N] csr) -> (B: f64[N, N] csr)", "B[i, j] = A[i, j] + A[j, i]")
    assert run(spec, A=[[0, 1], [2, 0]]).toarray().tolist() == [[0, 3], [3, 0]]


def test_ell(run):
    assert run(spmv("ell"), A=[[1, 2], [0, 3]], x=[1, 1]).tolist() == [3, 3]


def test_an_elementwise_minimum(run):
    spec = kernel("(A: f64[M, N] csr) -> (B: f64[M, N] csr)", "B[i, j] = min(A[i, j], 0)")
    assert run(spec, A=[[4, 0, -1]]).toarray().tolist() == [[0, 0, -1]]


@on_every_route
def test_an_unstored_zero_annihilates_nan(run, encoding):
    inputs = {"A": np.eye(2), "x": np.array([np.nan, 1])}
    result = run(spmv(encoding), **inputs)
    assert_array_equal(result, [np.nan, 1])
    assert reference.compare(result, reference.evaluate(parse(Source("case.spec", spmv(encoding))), inputs)["y"]).ok


@with_library
def test_coo_in_column_order(run):
    assert run(spmv("coo"), A=coo_array(([1, 1, 1], ([0, 1, 0], [0, 0, 1]))), x=[1, 1]).tolist() == [2, 1]


@pytest.mark.slow
def test_a_count_of_entries_does_not_wrap(run):
    multiply = run.compile(spgemm("Narrow"))
    assert multiply(A=np.ones((15, 1)), B=np.ones((1, 17))).nnz == 255
    with pytest.raises(sparsec.Error, match="posWidth"):
        multiply(A=np.ones((16, 1)), B=np.ones((1, 16)))


def test_a_coordinate_does_not_wrap(run):
    wide = sparsec.Tensor([[0], [300]], [1], (1, 301))
    with pytest.raises(sparsec.Error, match="crdWidth"):
        run(spmv("Narrow", "i32"), A=wide, x=np.ones(301))
    with pytest.raises(sparsec.Error, match="crdWidth"):
        run(spgemm("Narrow"), A=[[1]], B=wide)


def test_deterministic_results_have_the_same_bits(run):
    compiled = run.compile(spmv("csr", "f32"), deterministic=True)
    call = partial(compiled, A=np.tile([[1e8, 1, -1e8, 1]], 1024), x=np.ones(4096))
    assert len({call().tobytes() for _ in range(3)}) == 1


def test_a_file_in_fortran_order(run, tmp_path):
    spec, given, result = tmp_path / "a.spec", tmp_path / "a.npy", tmp_path / "c.npy"
    spec.write_text(kernel("(A: f64[2, 2]) -> (C: f64[2, 2])", "C[i, j] = A[i, k] * f64(k == j)"))
    np.save(given, np.asfortranarray([[1.0, 2], [3, 4]]))
    assert run.command(spec, f"A={given}", "-o", result) == 0
    assert np.load(result).tolist() == [[1, 2], [3, 4]]


@with_library
def test_half_precision_accumulates_in_single(run):
    assert run(spmv("csr", "f16"), A=np.ones((1, 4096)), x=np.ones(4096)).tolist() == [4096]


def test_a_coordinate_out_of_range_is_refused(run):
    matrix = csr_array([[0.0, 1], [0, 0]])
    matrix.indices[0] = 2
    with pytest.raises(sparsec.Error, match=r"A: .* 2, out of range"):
        run(spmv("csr"), A=matrix, x=[1, 1])


@on_every_route
def test_old_nans_do_not_survive_in_out(run, encoding):
    out = np.full(2, np.nan)
    run(spmv(encoding), A=[[2], [0]], x=[3], out=out)
    assert out.tolist() == [6, 0]


def test_three_of_four_are_refused(run):
    with pytest.raises(sparsec.Error, match=r"row 1.*group 1"):
        run(spmv("nm(2, 4)"), A=[[1, 1, 0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 1, 1, 0, 1]], x=np.ones(8))


def test_a_shape_need_not_divide_into_blocks(run):
    assert run(spmv("bsr(2, 2)"), A=P, x=U).tolist() == [4, 0, 13]


def test_more_blocks_than_a_grids_second_dimension_holds(target):
    spec = kernel("(x: i32[M], y: i32[N]) -> (C: i32[M, N])", "C[i, j] = x[i] + y[j]")
    run = Route(target, "sparsification" + (",sparse-gpu-codegen{num-threads=32}" if target != "cpu" else ""))
    x, y = np.arange(66_000), np.arange(32) << 20
    assert_array_equal(run(spec, x=x, y=y), np.add.outer(x, y))


def test_asking_for_the_gpu_gives_gpu_code_or_an_error():
    try:
        compiled = sparsec.compile(spmv("csr"), "cuda")
    except sparsec.Error as error:
        assert "cuda" in str(error).lower()
    else:
        assert (compiled.target, compiled.manifest.chip[:3]) == ("cuda", "sm_")
