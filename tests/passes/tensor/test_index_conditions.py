"""Statements whose conditions on indices leave few points: their results, and that they cost only those points."""

import random
import re
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from tests.support import SERIAL, check

ARGUMENTS = {"A": "f64[N, N] csr", "B": "f64[N, N] csc", "H": "f64[N, N] dcsr", "L": "f64[N, N] coo", "X": "f64[N, 3]"}
ARGUMENTS |= {"x": "f64[N]", "z": "f64[N]", "v": "f64[N] sparse", "fixed": "bool[N]"}
ARGUMENTS |= {"label": "i32[N]", "key": "i64[N]", "p": "i64[N]", "w": "i32", "t": "f64"}
MATRIX, VECTOR = "C: f64[N, N] csr", "y: f64[N]"


def kernel_of(result, text):
    used = [name for name in ARGUMENTS if re.search(rf"\b{name}\b", f"x {text}")]
    return f"kernel k({', '.join(f'{name}: {ARGUMENTS[name]}' for name in used)}) -> ({result}) {{ {text} }}", used


def operands(n, names, seed=0, is_wild=False):
    """Some labels are out of range, and half of the diagonal is absent. Wild values are zero or not finite."""
    rng = np.random.default_rng(seed)

    def numbers(*shape):
        wild = rng.choice([np.nan, np.inf, 0, 0], shape)
        return np.where(rng.random(shape) < 0.1 * is_wild, wild, rng.choice([-2, -1, 0.5, 1, 3], shape))

    def matrix():
        rows, columns = np.r_[np.arange(n).repeat(2), np.arange(0, n, 2)], np.r_[rng.integers(0, n, 2 * n), 0:n:2]
        return sp.csr_array((numbers(len(rows)), (rows, columns)), (n, n))

    made = {name: matrix() for name in "ABHL" if name in names} | {"x": numbers(n), "z": numbers(n), "X": numbers(n, 3)}
    made |= {"v": np.where(rng.random(n) < 0.4, numbers(n), 0), "fixed": rng.random(n) < 0.3, "w": 2, "t": 1.5}
    made |= {"label": rng.integers(-1, n // 2, n).astype(np.int32), "p": rng.integers(-2, n + 2, n)}
    made |= {"key": rng.integers(-n // 4, n // 4, n) * 3**25}
    return {name: made[name] for name in names}


STATEMENTS = [
    (MATRIX, "C[i, j] = 2 * (i == j) - (j == i + 1) - (j == i - 1)"),
    (MATRIX, "d[i] = A[i, j]; C[i, j] = d[j] * (i == j) - A[i, j]"),
    (MATRIX, "C[i, j] = x[j] where min(abs(i - j), N - abs(i - j)) <= w"),
    (MATRIX, "C[i, j] = 1 where i < 2 or j < 2 or i floordiv 4 == j floordiv 4"),
    (MATRIX, "C[a, b] = sum(i, j: L[i, j] where label[i] == a and label[j] == b)"),
    (MATRIX, "C[i, j] = x[i] where key[i] == key[j] and i != j"),
    ("y: f64[N * N] sparse", "y[k] = sum(i, j: A[i, j] where k == i * N + j)"),
    (VECTOR, "y[i] = sum(j: v[j] where j >= i - w and j < i + t)"),
    (VECTOR, "y[r] = max(i: x[i] where i mod (N / 2) == r)"),
    (VECTOR, "y[c] = sum(i: x[i] * (label[i] == c))"),
    (VECTOR, "y[c] = prod(i: x[i] where label[i] == c + 1)"),
    (VECTOR, "y[c] = max(i, j: A[i, j] where label[i] == c)"),
    (VECTOR, "y[c] = sum(i, j: B[i, j] where i32(B[i, j] * 4) == c)"),
    (VECTOR, "T[i, j] = X[i, d] * X[j, d]; m[i] = max(j: T[i, j] where j == p[i]); y[i] = m[j] * T[i, j] where i == j"),
    (VECTOR, "T[i, j] = A[i, j] - t * (i == j); y[i] = T[i, j] * x[j]"),
    ("S: f64[N, 3]", "S[c, d] = sum(i: X[i, d] where label[i] == c)"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("result", "text"), STATEMENTS)
def test_the_work_follows_the_points_that_are_left(result, text):
    spec, used = kernel_of(result, text)
    check(spec, "sim", **operands(20, used, is_wild=True))
    kernel = sparsec.compile(spec, "sim")
    small, large = (sparsec.profile(lambda n=n: kernel.entries(**operands(n, used))) for n in (64, 256))
    assert large["warp_instructions"] < 6 * small["warp_instructions"]


@pytest.mark.parametrize("condition", ["j == k + w and l == i", "j == k and l == p[i]", "j == 2 * k and l == i + 1"])
def test_a_slice_costs_about_what_a_filter_does(condition):
    """A workspace or a sort takes five times as much."""
    counts = []
    for text in f"C[i, k] = sum(l, j: A[l, j] where {condition})", "C[i, j] = A[i, j] where j >= w":
        spec, used = kernel_of(MATRIX, text)
        counts.append(sparsec.profile(partial(check, spec, "sim", **operands(128, used)))["warp_instructions"])
    assert counts[0] < 3 * counts[1]


def test_a_few_large_groups_are_each_reduced_once():
    """There are 10^11 pairs."""
    spec, _ = kernel_of(VECTOR, "y[i] = sum(j: x[j] where key[j] == key[i]) / sum(j: 1 where key[i] == key[j])")
    groups, x = np.arange(10**6) % 10, np.random.default_rng(0).random(10**6)
    means = np.bincount(groups, x) / np.bincount(groups)
    np.testing.assert_allclose(sparsec.compile(spec, "cpu")(x=x, key=groups * -(7**20)), means[groups])


def test_a_deterministic_sum_by_label_needs_no_sweep_and_no_atomics():
    spec, _ = kernel_of(VECTOR, "y[c] = sum(i: x[i] where label[i] == c)")
    x, label = np.arange(10.0**6), np.arange(10**6, dtype=np.int32)[::-1] // 2
    got = sparsec.compile(spec, "cpu", deterministic=True)(x=x, label=label)
    np.testing.assert_array_equal(got, np.bincount(label, x, len(x)))


def test_a_few_entries_of_a_vast_matrix_take_no_memory_for_its_rows():
    spec = """kernel k(A: f64[N, N] dcsr, lo: i64)
      -> (C: f64[N / 4, N / 4] dcsr, S: f64[N, N] dcsr, R: f64[N, N] dcsr) {
      C[a, b] = sum(i, j: A[i, j] where i floordiv 4 == a and j floordiv 4 == b)
      S[a, b] = sum(i, j: A[i, j] where i == a + lo and j == b + 1)
      d[i] = A[i, i]
      R[i, j] = 1 + d[i] where i < 2 and abs(i - j) <= 1 }"""
    n = 2 * 10**9
    a = sparsec.Tensor(np.array([[1, 5, n - 1], [1, n - 2, 3]]), np.ones(3), (n, n))
    got = {name: each.coords.T.tolist() for name, each in sparsec.compile(spec, "cpu").entries(A=a, lo=2).items()}
    assert got["C"] == [[0, 0], [1, n // 4 - 1], [n // 4 - 1, 0]]
    assert got["S"] == [[3, n - 3], [n - 3, 2]]
    assert got["R"] == [[0, 0], [0, 1], [1, 0], [1, 1], [1, 2]]


def test_a_kronecker_product():
    spec = """kernel k(A: f64[M, M] csr, B: f64[N, N] csr) -> (C: f64[M * N, M * N] csr) {
      C[r, c] = sum(i, j, k, l: A[i, j] * B[k, l] where r == i * N + k and c floordiv N == j and c mod N == l) }"""
    a, b = operands(400, "A")["A"], operands(500, "B")["B"]
    assert not (sparsec.compile(spec, "cpu")(A=a, B=b) - sp.kron(a, b)).count_nonzero()


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (VECTOR, "d[i] = A[i, i]; e[i] = sqrt(d[i]); y[i] = e[i] * x[i] + z[i] / d[i] + d[i] / x[i] + stored(d[i])"),
        (VECTOR, "y[i] = 1; repeat 2 { y[i] = H[i, i] * y[i] + x[i] }"),
        (MATRIX, "d[i] = L[i, i] where fixed[i]; C[i, j] = d[i] * A[i, j] * d[j]"),
    ],
)
def test_a_dense_diagonal_keeps_its_absent_elements(result, text):
    spec, used = kernel_of(result, text)
    for seed in range(3):
        check(spec, "cpu", SERIAL, **operands(40, used, seed, is_wild=True))


def test_an_inferred_diagonal_costs_what_a_dense_one_does():
    text = "d[i] = A[i, i]; y[i] = x[i]; repeat 8 { y[i] = y[i] / (d[i] + 9); y[i] += x[i] }"
    kernels = (sparsec.compile(kernel_of(VECTOR, head + text)[0], "sim") for head in ("", "let d: f64[N]; "))
    inferred, declared = (sparsec.profile(lambda k=k: k(**operands(256, ("A", "x")))) for k in kernels)
    assert inferred == declared


def random_relation(rng, i, j):
    forms = [
        *("{i} == {j}", "{i} == {j}", "{j} == {i} + w", "{i} + {j} == N - 1", "abs({i} - {j}) <= 1", "{i} != {j}"),
        *("abs({i} - {j}) == w", "{j} >= {i} - 1 and {j} < {i} + w", "{i} floordiv 3 == {j}", "abs({i} - {j}) > w"),
        *("label[{i}] == {j}", "p[{j}] == {i}", "label[{i}] == label[{j}]", "key[{j}] == key[{i}]", "x[{i}] == z[{j}]"),
        *("({j} + N - {i}) mod N < 2", "{j} < {i}", "{i} mod 5 == {j} mod 5"),
    ]
    relation = rng.choice(forms).format(i=i, j=j)
    if rng.random() < 0.25:
        other = rng.choice([rng.choice(forms), "fixed[{i}]", "stored(A[{i}, {j}])", "{i} == 3"]).format(i=i, j=j)
        return f"(({relation}) {rng.choice(['and', 'or'])} ({other}))"
    return f"({relation})"


def random_value(rng, i, j, depth=2):
    if not depth:
        return rng.choice([f"{rng.choice('ABHL')}[{i}, {j}]", f"x[{i}]", f"z[{j}]", f"v[{j}]", "t", "2"])
    relation, first, second = random_relation(rng, i, j), *(random_value(rng, i, j, rng.randrange(depth)) for _ in "ab")
    forms = "{1} * {0}", "{0} * {1}", "A[{i}, {j}] - {1} * {0}", "select({0}, {1}, 0)", "select({0}, {1}, {2})"
    more = "select(fixed[{i}], {0}, {1})", "{0} / {1}", "{0} * {1} + {2}"
    return f"({rng.choice(forms + more).format(relation, first, second, i=i, j=j)})"


def random_statement(seed):
    rng = random.Random(seed)
    value, fold = random_value(rng, "i", "j"), rng.choice(["sum", "sum", "max", "min", "prod", "any"])
    plain, relation = random_value(rng, "i", "j", 0), random_relation(rng, "i", "j")
    matrix, sized = f"C: f64[N, N] {rng.choice(['csr', 'csr', 'csc', 'coo', 'dcsr'])}", "x[i] * 0 + x[j] * 0 < 1"
    return rng.choice(
        [
            (matrix, f"C[i, j] = {value}"),
            (matrix, f"C[i, j] = {plain} where {relation}"),
            (VECTOR, f"y[i] = {fold}(j: {value} * z[j])"),
            (VECTOR, f"y[i] = x[i] * {fold}(j: {plain} * z[j] where {relation})"),
            ("y: f64[N] sparse", f"y[j] = {fold}(i: {plain} * x[i] where {relation})"),
            (matrix, f"C[i, k] = {fold}(j: A[j, k] * {plain} where {relation})"),
            (matrix, f"C[i, k] = sum(j: {value} * B[j, k])"),
            (VECTOR, f"T[i, j] = {value} where {relation} and ({sized}); y[i] = T[j, i] * z[j]"),
            (matrix, f"T[i, j] = A[i, j] + {value}; C[i, j] = T[i, j] * x[j]"),
        ]
    )


def check_statement(seed, target="cpu"):
    spec, used = kernel_of(*random_statement(seed))
    for is_wild in (False, True):
        check(spec, target, **operands(12, used, seed, is_wild))


@pytest.mark.filterwarnings("ignore:.*visits every")
@pytest.mark.parametrize("seed", range(4, 8))
def test_a_random_statement_keeps_its_meaning(seed):
    check_statement(seed)


def test_stored_of_a_dense_diagonal_is_absent_where_it_is_false():
    spec, _ = kernel_of(VECTOR, "d[i] = A[i, i]; y[i] = stored(d[i]) * x[i]")
    result = sparsec.compile(spec, "cpu")(A=sp.csr_array(np.diag([2.0, 0, 3])), x=np.array([np.inf, np.nan, 5]))
    assert result.tolist() == [np.inf, 0, 5]
