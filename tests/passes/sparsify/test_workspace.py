"""Sparse products, against SciPy and NumPy. The matrices are shaped to reach each kind of workspace."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from tests.support import assert_assembles, fixed_on_sim

PRODUCT = "C[i, j] = A[i, k] * B[k, j]"
HUGE = 10**9


def spec(statement=PRODUCT, dtype="f64", a="csr", b="csr", c="csr", result=None):
    return f"""
    encoding Narrow {{ map = (i, j) -> (i : dense, j : compressed), posWidth = 8, crdWidth = 8 }}
    encoding Wide {{ map = (i, j) -> (i : compressed, j : compressed), posWidth = 64, crdWidth = 64 }}
    kernel product(A: {dtype}[M, K] {a}, B: {dtype}[K, N] {b}) -> (C: {result or dtype}[M, N] {c}) {{ {statement} }}
    """


def with_row_lengths(lengths, columns, seed, span=None):
    """Small positive integers, whose sums are exact in any order, among the first `span` of `columns`."""
    random = np.random.default_rng(seed)
    indices = np.concatenate([np.sort(random.choice(span or columns, n, replace=False)) for n in lengths])
    values = random.integers(1, 4, len(indices)).astype(float)
    return scipy.sparse.csr_array((values, indices, np.cumsum([0, *lengths])), (len(lengths), columns))


def of_every_length(columns):
    """Factors whose product has rows of no, few, hundreds and thousands of entries."""
    left = scipy.sparse.csr_array(np.tri(9, 8, -1) * np.arange(1, 9))
    right = with_row_lengths([3, 20, 0, 80, 110, 900, 2500, 4000], columns, 1, span=min(columns, 400_000))
    return left, right


def assert_same(actual, expected):
    expected = scipy.sparse.csr_array(expected).sorted_indices()
    np.testing.assert_array_equal(actual.indptr, expected.indptr)
    np.testing.assert_array_equal(actual.indices, expected.indices)
    np.testing.assert_array_equal(actual.data, expected.data)


@pytest.mark.slow
@pytest.mark.parametrize("deterministic", [False, True])
def test_rows_of_every_length_in_narrow_and_wide_results(target, deterministic):
    product = sparsec.compile(spec(), target=target, deterministic=deterministic)
    for columns in 6000, 2_000_000:
        left, right = of_every_length(columns)
        assert_same(product(A=left, B=right), left @ right)


def test_many_insertions_into_few_entries_and_empty_operands(target):
    product = sparsec.compile(spec(), target=target)
    left, right = with_row_lengths([1500, 2, 0, 400], 1500, 2), with_row_lengths([7, 0, 0, 4, 7, 6] * 250, 7, 3)
    assert_same(product(A=left, B=right), left @ right)
    for rows, inner, columns in (0, 3, 4), (3, 0, 4), (3, 4, 0), (3, 4, 5):
        empty = product(A=scipy.sparse.csr_array((rows, inner)), B=scipy.sparse.csr_array((inner, columns)))
        assert (empty.shape, empty.nnz) == ((rows, columns), 0)


def test_threads_share_a_large_product():
    random = np.random.default_rng(4)
    product = sparsec.compile(spec(), target="cpu")
    left = with_row_lengths(random.integers(0, 30, 2000), 2000, 5)
    for columns in 2000, 20_000_000:
        right = with_row_lengths(random.integers(0, 30, 2000), columns, 6)
        assert_same(product(A=left, B=right), left @ right)


def test_a_bound_product_has_its_pattern_prepared():
    product = sparsec.compile(spec(), target="cpu")
    for columns in 6000, 2_000_000:
        left, right = of_every_length(columns)
        bound = product.bind(A=left, B=right)
        bound().data[:] = 0
        assert_same(bound(), left @ right)
        bound.update(A=left.data * 2)
        assert_same(bound(), 2 * left @ right)
        assert_same(product.bind(A=left)(B=right[::-1]), left @ right[::-1])


def test_patterns_are_prepared_through_conversions_and_temporaries():
    text = """kernel galerkin(A: f64[N, N] csr, P: f64[N, K] csr) -> (C: f64[K, K] csr) {
      C[i, j] = P[k, i] * A[k, l] * P[l, j]
    }"""
    remarks = compile_source(Source("test.spec", text), Options("cpu", may_bind=True)).remarks
    assert sum("coordinates are prepared" in each.text for each in remarks) == 2


def test_a_transposed_factor_may_be_narrow_or_very_wide():
    text = "kernel gram(A: f64[N, K] csr) -> (C: f64[N, N] csr) { C[i, j] = A[i, k] * A[j, k] }"
    gram, narrow = sparsec.compile(text, "cpu"), with_row_lengths([0, 2, 9, 0, 5] * 9, 20, 16)
    wide = scipy.sparse.csr_array((narrow.data, narrow.indices * (HUGE // 10), narrow.indptr), (45, 2 * HUGE))
    for given in narrow, wide:
        assert_same(gram(A=given), narrow @ narrow.T)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "numpy"), [("c128", "c16"), ("bool", "?")])
def test_element_types(target, dtype, numpy):
    left, right = with_row_lengths([0, 2, 9, 12], 12, 7).toarray(), with_row_lengths([60] * 12, 400, 8).toarray()
    left, right = (left * (1 + 2j) if dtype == "c128" else left).astype(numpy), right.astype(numpy)
    statement = "C[i, j] = any(k: A[i, k] and B[k, j])" if dtype == "bool" else PRODUCT
    result = sparsec.compile(spec(statement, dtype), target, sizes=fixed_on_sim(target, N=400))(A=left, B=right)
    np.testing.assert_array_equal(result.toarray(), left @ right)


@pytest.mark.parametrize(
    ("a", "b", "c"),
    [("csc", "csc", "csc"), ("coo", "coo", "coo"), ("ell", "bsr(2, 3)", "sell(4)")],
)
def test_encodings(a, b, c):
    left, right = with_row_lengths([0, 2, 9, 0, 5], 11, 9), with_row_lengths([3, 0, 7] * 3 + [1, 2], 20, 10)
    result = sparsec.compile(spec(a=a, b=b, c=c), target="cpu")(A=left, B=right)
    np.testing.assert_array_equal(result.toarray(), (left @ right).toarray())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("C[i, j] = sum(k: A[i, k] * B[k, j] where B[k, j] > 1)", lambda a, b: a @ (b * (b > 1))),
        ("C[i, j] = A[i, k] * (B[k, j] + A[k, j])", lambda a, b: a @ (b + a)),
        ("C[i, j] = sum(k, l: A[i, k] * B[k, l] * A[l, j])", lambda a, b: a @ b @ a),
    ],
)
def test_bodies(target, statement, expected):
    left, right = with_row_lengths([0, 2, 9, 0, 5] * 2, 10, 11), with_row_lengths([3, 0, 7, 1, 2] * 2, 10, 12)
    square = spec(statement).replace("[M, K]", "[N, N]").replace("[K, N]", "[N, N]").replace("[M, N]", "[N, N]")
    result = sparsec.compile(square, target, sizes=fixed_on_sim(target, N=10))(A=left, B=right)
    np.testing.assert_array_equal(result.toarray(), expected(left.toarray(), right.toarray()))


@pytest.mark.parametrize("encoding", ["csf", "Fibres"])
def test_more_leading_indices(encoding):
    text = f"""
    encoding Fibres {{ map = (i, j, k) -> (i : dense, j : dense, k : compressed) }}
    kernel mode(T: f32[L, M, K] csf, B: f32[K, N] csr) -> (C: f32[L, M, N] {encoding}) {{
      C[h, i, j] = T[h, i, k] * B[k, j]
    }}"""
    tensor = with_row_lengths([0, 2, 0, 0, 0, 0, 5, 1, 0, 3, 3, 0], 8, 13).toarray().reshape(4, 3, 8)
    right = with_row_lengths([2, 0, 4, 1] * 2, 9, 14)
    result = sparsec.compile(text, target="cpu")(T=tensor, B=right)
    np.testing.assert_array_equal(result.toarray(), tensor @ right.toarray())


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "side"), [("dcsr", HUGE), ("Wide", 1000 * HUGE)])
def test_cost_follows_the_entries(target, encoding, side):
    small = with_row_lengths([0, 2, 9, 0, 5] * 4, 20, 15)

    def spread(matrix):
        matrix = scipy.sparse.csr_array(matrix).sorted_indices().tocoo()
        return sparsec.Tensor(np.array(matrix.coords, np.int64) * (side // 20), matrix.data, (side, side))

    product = sparsec.compile(spec(a=encoding, b=encoding, c=encoding), target, sizes=fixed_on_sim(target, N=side))
    result = product(A=spread(small), B=spread(small))
    np.testing.assert_array_equal(result.coords, spread(small @ small).coords)
    np.testing.assert_array_equal(result.data, spread(small @ small).values)


@pytest.mark.parametrize("columns", [1 << 17, 1 << 26], ids=["dense", "hashed"])
def test_the_tables_of_many_threads_are_no_larger_than_the_matrices(use_threads, columns):
    use_threads(32)
    left, used = scipy.sparse.csr_array(np.ones((100, 600))), np.arange(100, dtype="i4") * (columns // 100)
    right = scipy.sparse.csr_array((np.ones(60_000), np.tile(used, 600), np.arange(601) * 100), (600, columns))
    product = sparsec.compile(spec(), target="cpu")
    product(A=left[:1], B=right[:, :1])
    tracemalloc.start()
    result = product(A=left, B=right)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 16 << 20
    assert result.indices.tolist() == 100 * used.tolist() and np.all(result.data == 600)


def test_results_that_pass_their_widths_are_errors():
    product = sparsec.compile(spec(c="Narrow"), target="cpu")
    assert product(A=np.ones((15, 1)), B=np.ones((1, 17))).nnz == 255
    with pytest.raises(sparsec.Error, match="256 positions, but posWidth = 8"):
        product(A=np.ones((16, 1)), B=np.ones((1, 16)))
    assert product(A=np.ones((1, 1)), B=np.eye(1, 400, 255)).indices.tolist() == [255]
    with pytest.raises(sparsec.Error, match=r"coordinate 300.*crdWidth = 8"):
        product(A=np.ones((1, 1)), B=np.eye(1, 400, 300))


def test_deterministic_sums_keep_the_order_of_the_entries(target):
    left = np.tile([1e17, 1, -1e17, 1], 16)[None]
    product = sparsec.compile(spec(dtype="f64"), target=target, deterministic=True)
    for columns in 2, 40:
        result = product(A=left, B=np.ones((64, columns)))
        np.testing.assert_array_equal(result.data, np.full(columns, np.cumsum(left)[-1]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "chip"), [(spec(), "sm_75"), (spec(dtype="c128", c="dcsr"), "sm_90")], ids=["least-memory", "widest"]
)
def test_kernels_assemble(text, chip):
    assert_assembles(compile_source(Source("test.spec", text), Options("cuda", chip)).ptx)
