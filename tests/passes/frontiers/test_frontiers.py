"""Rounds on a frontier give the bits of the plain reading, and cost what changed."""

import functools
import itertools

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse import csgraph

import sparsec
from sparsec.diagnostics import Source, SparsecWarning
from sparsec.frontend import parse
from sparsec.ir.node import find
from sparsec.ir.tensor import Repeat
from sparsec.passes.base import Remarks
from sparsec.passes.frontiers.frontiers import Frontiers
from tests.passes.frontiers.random_rounds import is_as_plain
from tests.passes.frontiers.searches import SEARCHES, inputs_of, outcome, path, pipeline_pushing, random_graph, spec_of
from tests.support import SAMPLES


@functools.cache
def sample(name, target):
    return sparsec.compile(SAMPLES / f"{name}.spec", target)


def remarks_on(spec):
    remarks = Remarks("frontiers")
    program = Frontiers().run(parse(Source("test.spec", spec), None, {}), remarks)
    return " ".join(remark.text for remark in remarks.entries), len(find(program, Repeat))


def levels(graph, source):
    return np.nan_to_num(csgraph.dijkstra(graph, indices=source, unweighted=True), posinf=-1)


@pytest.mark.parametrize("name", SEARCHES)
def test_searches_are_taken(name):
    said, repeats = remarks_on(spec_of(name))
    assert "it pushes" in said and repeats == spec_of(name).count("repeat") - 1


@pytest.mark.parametrize(
    ("name", "pushed"),
    [("parents", "its terms"), ("k-core", "differences"), ("reachability", "differences"), ("widest paths", "changed")],
)
def test_senders_that_stay_senders_push_only_their_changes(name, pushed):
    assert pushed in remarks_on(spec_of(name))[0]


@pytest.mark.parametrize("name", ["cg", "pagerank"])
def test_numerical_iterations_are_left_alone(name):
    said, repeats = remarks_on((SAMPLES / f"{name}.spec").read_text())
    assert "each round visits every element" in said and repeats == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "name", "encoding"),
    [
        ("cpu", "bfs with a visited mask", "csc"),
        ("cpu", "shortest paths", "csr"),
        ("cpu", "shortest paths with a sparse frontier", "csc"),
        ("cpu", "core numbers", "csr"),
        ("cpu", "an argument as the state", "coo"),
        ("sim", "a value that rises and falls", "csc"),
        ("sim", "independent set", "csr"),
    ],
)
def test_each_round_is_the_plain_one(target, name, encoding):
    spec = spec_of(name, encoding)
    kernel = sparsec.compile(spec, target, pipeline=pipeline_pushing(90, target))
    plain = sparsec.compile(spec, "cpu", pipeline="sparsification")
    for seed in range(1, 10 if target == "cpu" else 2):
        for rounds in (-1, 1, 3, 100) if target == "cpu" else (8,):
            inputs = inputs_of(name, random_graph(60, seed), rounds, seed, is_wild=seed % 3 == 2)
            expected, given = outcome(plain, inputs), np.copy(inputs.get("x", 0))
            assert outcome(kernel, inputs) == expected, (seed, rounds)
            assert np.array_equal(inputs.get("x", 0), given)


@pytest.mark.parametrize("seed", [3])
def test_random_rounds(seed):
    assert is_as_plain(seed)


def test_a_long_path_takes_no_quadratic_time():
    size = 1_000_000
    one_way = scipy.sparse.csc_array(scipy.sparse.triu(path(size)))
    assert np.array_equal(sample("bfs", "cpu")(A=one_way, source=0), np.arange(size))
    assert np.array_equal(sample("shortest_paths", "cpu")(W=path(size) * 0.5, source=0), np.arange(size) * 0.5)


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("size", [5_000, 150_000])
def test_a_search_changes_direction_and_back(size, is_symmetric):
    """A tail leads into a dense core with a hub, and another leads out."""
    rng, core = np.random.default_rng(0), size - 200
    rows, columns = np.concatenate([rng.integers(0, core, (2, 14 * core)), [[5] * 999, range(999)]], axis=1) + 100
    graph = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size)) + scipy.sparse.triu(path(size))
    graph = scipy.sparse.csc_array(graph + graph.T if is_symmetric else graph)
    bound = sample("bfs", "cpu").bind(A=graph)
    for source in 0, 105, size - 1:
        expected = levels(graph, source)
        assert np.array_equal(sample("bfs", "cpu")(A=graph, source=source), expected)
        assert np.array_equal(bound(source=source), expected)


@pytest.mark.parametrize("limit", [0, 3000])
def test_searches_that_pull_by_probes_and_push_without_branches(limit):
    """Over two matrices, one with a condition on its entries. There are hubs, and rows without entries at both ends."""
    spec = """kernel k(A: bool[N, N] csc, W: f64[N, N] csr, source: i32) -> (level: i32[N]) {
      let f: bool[N]; f[i] = i == source; level[i] = select(f[i], 0, -1); depth = 1
      repeat N while any(i: f[i]) {
        f[i] = any(j: (A[j, i] or W[i, j] > 0.5) and f[j]) where level[i] < 0
        level[i] = select(f[i], depth, level[i]); depth += 1 } }"""
    kernel, rng = sparsec.compile(spec, "cpu", pipeline=pipeline_pushing(limit, "cpu")), np.random.default_rng(limit)

    def drawn(size, count):
        ends = 1 + (rng.random((2, count)) ** 3 * (size - 2)).astype(int)
        return scipy.sparse.csr_array((rng.random(count), tuple(ends)), (size, size))

    for size, first, second in (9001, 30_000, 40_000), (9001, 0, 40_000), (700, 900, 0), (3, 0, 0):
        A, W = drawn(size, first), drawn(size, second)
        for source in 0, 1, size // 3:
            assert np.array_equal(kernel(A=A, W=W, source=source), levels(A + (W > 0.5).T, source))


LABELS = """kernel k(A: bool[N, N] csr, c: i32[N], rounds: i32) -> (c, n: i32) {{ let more: bool; more = 1; n = 0
  repeat rounds while more {{ next[i] = {}; more = any(i: {}); c[i] = next[i]; {} }} }}"""
LEAST = "min(c[i], min(j: c[j] where A[i, j]))"


@pytest.mark.parametrize(
    "parts",
    [
        (LEAST, "next[i] < c[i]", "n += 1"),
        (LEAST, "next[i] < c[i] - 1", ""),
        (LEAST, "next[i] > c[i]", ""),
        ("min(c[i], min(j: c[j] - 1 where A[i, j]))", "next[i] < c[i]", ""),
        ("min(c[i], min(j: c[j] where A[i, j] and c[j] > 5))", "next[i] < c[i]", ""),
        ("min(j: c[j] where A[i, j])", "next[i] != c[i]", ""),
    ],
)
def test_labels_are_not_swept_where_the_order_would_show(parts):
    assert "sweeps" not in remarks_on(LABELS.format(*parts))[0]


@pytest.mark.parametrize("new", [LEAST, "max(max(j: c[j] where A[i, j] or A[j, i]), c[i])"])
def test_labels_are_swept_if_the_rounds_cannot_run_out(new):
    spec, rng = LABELS.format(new, "next[i] != c[i]", ""), np.random.default_rng(0)
    assert "sweeps" in remarks_on(spec)[0]
    kernel, plain = sparsec.compile(spec, "cpu"), sparsec.compile(spec, "cpu", pipeline="sparsification")
    large = scipy.sparse.random_array((40_000, 40_000), density=5e-5, rng=0, format="csr")
    for graph, counts in (path(30), (5, 29, 30)), (random_graph(60, 2), (2, 60)), (large, (40_000,)):
        size = graph.shape[0]
        for labels, rounds in itertools.product((np.arange(size), rng.permutation(size)), counts):
            inputs = {"A": graph, "c": labels.astype(np.int32), "rounds": rounds}
            assert outcome(kernel, inputs) == outcome(plain, inputs)


def test_a_matrix_that_is_nearly_symmetric_is_not_its_own_transpose():
    kernel, rng = sample("shortest_paths", "cpu"), np.random.default_rng(0)
    for trial in range(60):
        upper = np.triu(rng.integers(1, 9, (7, 7)) * (rng.random((7, 7)) < 0.4))
        lengths = (upper + upper.T).astype(float)
        lengths[tuple(rng.integers(0, 7, 2))] = trial % 2 * 0.5
        for source in range(7):
            assert np.array_equal(
                kernel(W=scipy.sparse.csc_array(lengths), source=source), csgraph.dijkstra(lengths)[source]
            )


def test_symmetry_is_tested_across_tasks():
    size = 100_000
    for removed in (0, size - 1), (size - 1, 0), (0, 0):
        ring = scipy.sparse.lil_array(path(size))
        ring[0, size - 1] = ring[size - 1, 0] = 1
        ring[removed] = 0
        assert np.array_equal(sample("bfs", "cpu")(A=ring.tocsc(), source=0), levels(ring.tocsr(), 0))


def test_new_values_reach_the_copy_and_a_negative_cycle_warns():
    bound = sample("shortest_paths", "cpu").bind(W=scipy.sparse.csc_array(path(50)))
    assert bound(source=0)[-1] == 49
    bound.update(W=scipy.sparse.csc_array(scipy.sparse.triu(path(50)) * 2 + scipy.sparse.tril(path(50))))
    assert (bound(source=0)[-1], bound(source=49)[0]) == (98, 49)
    bound.update(W=scipy.sparse.csc_array(-path(50)))
    with pytest.warns(SparsecWarning, match="ran out of rounds"):
        assert bound(source=0)[0] == -50


def gpu_counts(graph):
    """Of a search's second call, which finds the transposed copy made."""
    bound = sample("bfs", "sim").bind(A=scipy.sparse.csc_array(graph))
    assert np.array_equal(bound(source=0), levels(graph, 0))
    return sparsec.profile(lambda: bound(source=0))


@pytest.mark.slow
def test_a_round_on_a_gpu_costs_what_changed():
    def path_among(length, size):
        return scipy.sparse.block_diag([path(length), scipy.sparse.csr_array((size - length,) * 2)], "csr")

    short, long = gpu_counts(path_among(2, 8192)), gpu_counts(path_among(12, 8192))
    assert long["launches"] == short["launches"] and long["host_reads"] == short["host_reads"]
    # Reading the levels alone would take 1,024 sectors a round, and 256 warps.
    assert long["sectors"] - short["sectors"] < 10 * 200
    assert long["warp_instructions"] - short["warp_instructions"] < 10 * 2000


def test_a_hub_is_not_left_to_one_thread():
    size = 5000
    star = scipy.sparse.csr_array((np.ones(size - 1), (np.zeros(size - 1, int), np.arange(1, size))), (size, size))
    assert gpu_counts(star)["critical_path"] < size


@pytest.mark.parametrize("encoding", ["dense", "sparse"])
def test_results_that_have_no_value_before_the_first_round(encoding):
    spec = f"""kernel spread(A: bool[N, N] csr, source: i32) -> (new: bool[N] {encoding}, count: i64) {{
      let seen: bool[N]
      seen[i] = i == source
      repeat 3 {{
        new[i] = any(j: A[i, j] and seen[j]) and not seen[i]
        seen[i] = seen[i] or new[i]
        count = new[i]
      }}
    }}"""
    assert "it pushes" in remarks_on(spec)[0]
    new, count = sparsec.compile(spec, "cpu")(
        A=scipy.sparse.diags_array([1.0, 1.0], offsets=(-1, 1), shape=(9, 9)), source=4
    )
    assert (np.flatnonzero(new if encoding == "dense" else new.toarray()).tolist(), count) == ([1, 7], 2)
