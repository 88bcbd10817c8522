"""Merges, filters and transposes on the GPU: right on any rows, and no deeper for a longer one."""

import re
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.passes.lower import radix_blocks
from sparsec.runtime.devices.targets import open_device
from tests.support import assert_matches_reference, random_csr

SIDE = 2100
TO_CSC = "kernel k(A: f64[M, N] csr) -> (B: f64[M, N] csc) { B[i, j] = A[i, j] }"


def tensor(rank, hub, seed, side=SIDE):
    """A few scattered entries, which leave long runs of empty rows, and `hub` more in one row."""
    rng = np.random.default_rng(seed)
    shape = (3, side, side)[-rank:]
    row = [*(np.full(hub, extent // 2) for extent in shape[:-1]), rng.permutation(side)[:hub]]
    corner = [rng.integers(0, min(extent, 20), 150) for extent in shape]
    scattered = [rng.integers(0, extent, 50) for extent in shape]
    coordinates = np.unique(np.hstack([row, corner, scattered]), axis=1)
    return sparsec.Tensor(coordinates, rng.integers(1, 9, coordinates.shape[1]).astype(np.float32), shape)


def spec_of(encodings, statement):
    """Operands A, B, ... and the result R have these encodings, and the ranks that the statement gives them."""
    *operands, result = encodings.split()
    ranks = {name: len(indices.split(",")) for name, indices in re.findall(r"([A-R])\[(.*?)\]", statement)}

    def declared(name, encoding):
        shape = f"[{', '.join(('L', 'N', 'N')[-ranks[name] :])}]" if name in ranks else ""
        return f"{name}: f32{shape} {encoding * (encoding != 'dense')}"

    arguments = ", ".join(map(declared, "ABC", operands))
    spec = f"kernel k({arguments}) -> ({declared('R', result)}) {{ {statement} }}"
    return spec, {name: ranks[name] for name in "ABC"[: len(operands)]}


def depth(encodings, statement, hub):
    """The critical path of a call, whose result must be right."""
    spec, ranks = spec_of(encodings, statement)
    kernel, results = sparsec.compile(spec, "sim"), {}
    inputs = {name: tensor(rank, hub, seed) for seed, (name, rank) in enumerate(ranks.items())}
    counts = sparsec.profile(lambda: results.update(kernel.entries(**inputs)))
    assert_matches_reference(results, spec, {}, inputs)
    return counts["critical_path"]


BALANCED = [
    ("csr csr csr", "R[i, j] = A[i, j] + B[i, j]"),
    ("csr csr csr", "R[i, j] = A[i, j] * B[i, j]"),
    ("csr csr", "R[i, j] = A[i, j] where j <= i and A[i, j] > 2"),
    ("csr csr dense", "R[i] = sum(j: abs(A[i, j] - B[i, j]))"),
    ("csf csf dense", "R[j] = A[l, i, j] * B[l, i, j]"),
    ("csr csr csr", "R[i, j] = A[i, k] * B[k, j]"),
    ("csr sell(2)", "R[i, j] = A[i, j]"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("encodings", "statement"), BALANCED)
def test_a_longer_row_leaves_the_critical_path_as_it_is(encodings, statement):
    assert depth(encodings, statement, 2000) - depth(encodings, statement, 1000) < 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encodings", "statement"),
    [
        ("csr dcsr coo csr", "R[i, j] = A[i, j] + B[i, j] * 2 - C[i, j]"),
        ("csr csc", "R[i, j] = A[i, j] where A[i, j] > 3"),
        ("csf coo coo", "R[l, i, j] = max(A[l, i, j], B[l, i, j])"),
        ("csr csr", "R[i, j] = A[i, j] where A[i, j] * 40 > sum(k: A[i, k])"),
        ("dcsr csr dense", "R[j] = sum(i: abs(A[i, j] - B[i, j]))"),
    ],
)
def test_results_are_right_with_hubs_and_with_runs_of_empty_rows(encodings, statement):
    depth(encodings, statement, 300)


def test_a_filtered_sweep_takes_no_memory_for_its_points():
    spec = "kernel k(x: f32[N]) -> (R: f32[N, N] csr) { R[i, j] = x[i] * x[j] where abs(x[i] - x[j]) < 0.5 }"
    x, device = np.arange(1, 513, dtype=np.float32), open_device("sim")
    with patch.object(device, "allocate", wraps=device.allocate) as allocate:
        np.testing.assert_array_equal(sparsec.compile(spec, "sim")(x=x).toarray(), np.diag(x * x))
    assert max(call.args[0] for call in allocate.call_args_list) < x.size**2 / 8


def test_a_sum_loads_and_stores_whole_lines():
    a, b = (random_csr(128, 512, 1 / 16, seed, np.float32) for seed in (0, 1))
    kernel = sparsec.compile(spec_of("csr csr csr", "R[i, j] = A[i, j] + B[i, j]")[0].replace("[N,", "[M,"), "sim")
    # A thread for each row would ask for seven sectors an entry.
    assert sparsec.profile(lambda: kernel(A=a, B=b))["sectors"] < 3 * (a.nnz + b.nnz)


@pytest.mark.parametrize(("columns", "launches"), [(1, 3), (300, 4), (70_000, 5)])
def test_a_small_transposition_takes_a_launch_for_each_digit(columns, launches):
    matrix = scipy.sparse.random_array((50, columns), density=min(100 / columns, 0.9), rng=0, format="csr")
    kernel, results = sparsec.compile(TO_CSC, "sim"), []
    counts = sparsec.profile(lambda: results.append(kernel(A=matrix)))
    assert (counts["launches"], counts["host_reads"]) == (launches, 0)
    assert_same_columns(results[0], matrix)


def test_a_large_transposition_scans_its_counts(monkeypatch):
    monkeypatch.setattr(radix_blocks, "FEW_TILES", 1)
    matrix, results = random_csr(100, 300), []
    kernel = sparsec.compile(TO_CSC.replace("kernel k", "kernel scanned"), "sim")
    assert sparsec.profile(lambda: results.append(kernel(A=matrix)))["launches"] > 4
    assert_same_columns(results[0], matrix)


def assert_same_columns(result, matrix):
    for part in "indptr", "indices", "data":
        np.testing.assert_array_equal(getattr(result, part), getattr(matrix.tocsc(), part))


@pytest.mark.parametrize("shape", [(2, 70, 96), (1, 1000, 3), (3, 5, 300), (40, 1, 33)])
def test_dense_permutations_ask_for_few_sectors(shape):
    spec = """kernel k(A: f32[L, M, N], B: f32[L, N, M], x: f32[N]) -> (R: f32[L, N, M]) {
        R[l, j, i] = A[l, i, j] * x[j] + B[l, j, i]
    }"""
    rng, results = np.random.default_rng(0), []
    a, b, x = (rng.integers(0, 99, each).astype(np.float32) for each in (shape, np.take(shape, [0, 2, 1]), shape[2]))
    kernel = sparsec.compile(spec, "sim")
    counts = sparsec.profile(lambda: results.append(kernel(A=a, B=b, x=x)))
    np.testing.assert_array_equal(results[0], (a * x).swapaxes(1, 2) + b)
    assert counts["sectors"] < 2 * 4 * a.nbytes / 32
