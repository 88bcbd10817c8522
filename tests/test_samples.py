"""The samples, each against an oracle that shares nothing with the compiler."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.io
import scipy.signal
import scipy.sparse
import scipy.spatial
import scipy.special
from scipy.cluster.vq import kmeans2
from scipy.sparse import csgraph
from scipy.sparse.linalg import cg, gmres

import sparsec
from sparsec.diagnostics import SparsecWarning
from tests.support import SAMPLES, assert_assembles, dense, for_gpu, random_csr


def run(name, target, **inputs):
    return sparsec.compile(SAMPLES / f"{name}.spec", target)(**inputs)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(dense(actual), dense(expected), rtol=1e-4, atol=1e-5)


@pytest.fixture
def graph():
    """Directed, with positive weights. Some vertices have no edges out, and some have none in."""
    edges = abs(random_csr(24, 24, 0.12)).toarray()
    edges[5] = edges[:, 7] = 0
    return scipy.sparse.csr_array(edges)


def test_spmv(target):
    matrix = scipy.io.mmread(SAMPLES / "laplace.mtx", spmatrix=False)
    x = floats(matrix.shape[1]).astype(np.float64)
    assert_close(run("spmv", target, A=sparsec.load(SAMPLES / "laplace.mtx"), x=x), matrix @ x)


def test_spmm(target):
    matrix, features = random_csr(13, 17, dtype=np.float32), floats(17, 12)
    assert_close(run("spmm", target, A=matrix, B=features), matrix @ features)


def test_sddmm(target, graph):
    left, right = floats(2, 24, 10)
    assert_close(run("sddmm", target, A=graph, U=left, V=right), left @ right.T * (graph.toarray() != 0))


def test_spgemm(target):
    left, right = random_csr(13, 17), random_csr(17, 11, seed=1)
    assert_close(run("spgemm", target, A=left, B=right), left @ right)


def test_mttkrp(target):
    cube, (left, right) = floats(6, 7, 7, seed=1), floats(2, 7, 8)
    cube[cube < 0.6] = 0
    assert_close(run("mttkrp", target, X=cube, B=left, C=right), np.einsum("ijk,jr,kr->ir", cube, left, right))


def test_cg(target):
    matrix = scipy.sparse.csr_array(scipy.io.mmread(SAMPLES / "laplace.mtx", spmatrix=False))[:24, :24]
    load = floats(24).astype(np.float64)
    x, residual = run("cg", target, A=matrix, b=load, tolerance=1e-8, limit=100)
    expected, status = cg(matrix, load, rtol=1e-10)
    assert status == 0
    assert_close(x, expected)
    assert residual == pytest.approx(np.linalg.norm(load - matrix @ x), rel=1e-3)


def test_pcg(target):
    """It takes as many rounds as SciPy's does with the same preconditioner."""
    order = 40 if target == "cpu" else 8
    matrix = scipy.sparse.csr_array(scipy.io.mmread(SAMPLES / "laplace.mtx", spmatrix=False))[:order, :order]
    load, full, rounds = floats(order).astype(np.float64), matrix.toarray(), []
    inverse = np.linalg.inv(np.tril(full) / full.diagonal() @ np.triu(full))
    expected, _ = cg(matrix, load, rtol=1e-6, M=inverse, callback=rounds.append)
    x, residual, taken = run("pcg", target, A=matrix, b=load, tolerance=1e-6, limit=100)
    np.testing.assert_allclose(x, expected, atol=1e-12)
    assert taken == len(rounds) and residual == pytest.approx(np.linalg.norm(load - matrix @ x), rel=1e-3)


def test_ilu0(target):
    matrix = random_csr(16, 16) + 5 * scipy.sparse.eye_array(16)
    factors = run("ilu0", target, A=matrix)
    np.testing.assert_array_equal(factors.indices, matrix.indices)
    product = (np.tril(dense(factors), -1) + np.eye(16)) @ np.triu(dense(factors))
    np.testing.assert_allclose(product[matrix.nonzero()], matrix.data)
    assert not np.allclose(product, dense(matrix))


def test_gmres(target):
    """On the CPU, one whole cycle gives SciPy's iterate. The small system is solved before a cycle ends."""
    for order, cycles in [(6, 5)] + [(60, 1)] * (target == "cpu"):
        matrix = scipy.sparse.diags_array([-1.2, 2.05, -0.8], offsets=[-1, 0, 1], shape=(order, order), format="csr")
        load = floats(order).astype(np.float64)
        solve = sparsec.compile(SAMPLES / "gmres.spec", target)
        with pytest.warns(SparsecWarning, match="ran out") if cycles == 1 else nullcontext():
            x, residual = solve(matrix, load, 1e-10, cycles)
        np.testing.assert_allclose(x, gmres(matrix, load, rtol=1e-10, restart=20, maxiter=cycles)[0], atol=1e-9)
        assert residual == pytest.approx(np.linalg.norm(load - matrix @ x), abs=1e-12)


def test_assembly(target):
    """The stiffness of a triangle comes from the gradients of its hat functions, which an inverse gives."""
    rng = np.random.default_rng(0)
    xy = rng.random((30, 2))
    mesh = scipy.spatial.Delaunay(xy)
    t, fixed = mesh.simplices, np.isin(np.arange(30), mesh.convex_hull)
    f, u, corners = rng.random(len(t)), rng.random(30), np.dstack([np.ones(t.shape), xy[t]])
    gradients, area = np.linalg.inv(corners)[:, 1:], abs(np.linalg.det(corners)) / 2
    local = np.einsum("e,eda,edb->eab", area, gradients, gradients)
    whole = scipy.sparse.coo_array((local.ravel(), (np.repeat(t, 3, 1).ravel(), np.tile(t, 3).ravel()))).toarray()
    load = np.bincount(t.ravel(), np.repeat(f * area / 3, 3))
    matrix, right = run("assembly", target, t=t, xy=xy, f=f, fixed=fixed, u=u)
    assert_close(matrix, whole * np.outer(~fixed, ~fixed) + np.diag(fixed))
    assert_close(right, np.where(fixed, u, load - whole @ (u * fixed)))


def test_kmeans(target):
    """The last centre is too far away to get a point."""
    points = floats(60, 3) + np.repeat(np.eye(3, dtype=np.float32) * 2, 20, axis=0)
    start = np.vstack([points[:4], np.full((1, 3), 99, np.float32)])
    centres, labels = run("kmeans", target, X=points, C=start, limit=50)
    expected, expected_labels = kmeans2(points, start[:4], iter=50, minit="matrix")
    assert_close(centres, np.vstack([expected, start[4:]]))
    np.testing.assert_array_equal(labels, expected_labels)


def test_components(target):
    order = np.random.default_rng(0).permutation(40)
    path = scipy.sparse.csr_array((np.ones(29), (order[:29], order[1:30])), shape=(40, 40))
    for edges in path, random_csr(40, 40, 0.02):
        _, component = csgraph.connected_components(edges, directed=False)
        least = np.unique(component, return_index=True)[1]
        np.testing.assert_array_equal(run("components", target, A=edges), least[component])


def test_pagerank(target, graph):
    links, damping = (graph.toarray() != 0).astype(float), 0.5
    links[links.sum(axis=1) == 0] = 1
    steps = links / links.sum(axis=1, keepdims=True)
    expected = np.linalg.solve(np.eye(24) - damping * steps.T, np.full(24, (1 - damping) / 24))
    rank, change = run("pagerank", target, A=graph, damping=damping, limit=100)
    np.testing.assert_allclose(rank, expected, atol=1e-9)
    assert change <= 1e-10


def test_bfs(target, graph):
    hops = csgraph.shortest_path(graph, unweighted=True, indices=1)
    assert np.isinf(hops).any()
    np.testing.assert_array_equal(run("bfs", target, A=graph, source=1), np.where(np.isinf(hops), -1, hops))


def test_shortest_paths(target, graph):
    assert_close(run("shortest_paths", target, W=graph, source=1), csgraph.dijkstra(graph, indices=1))


def test_shortest_paths_takes_edges_of_length_zero(target, tmp_path):
    path = tmp_path / "edges.mtx"
    path.write_text("%%MatrixMarket matrix coordinate real general\n4 4 2\n1 2 0\n2 3 1\n")
    edges = scipy.sparse.csr_array(([0.0, 1.0], ([0, 1], [1, 2])), shape=(4, 4))
    kernel = sparsec.compile(SAMPLES / "shortest_paths.spec", target)
    for given in edges, sparsec.load(path):
        assert kernel(W=given, source=0).tolist() == [0, 0, 1, np.inf]


def test_triangles(target, graph):
    edges = ((graph + graph.T).toarray() != 0).astype(int)
    simple = edges - np.diag(edges.diagonal())
    expected = np.trace(simple @ simple @ simple) // 6
    assert run("triangles", target, A=scipy.sparse.csr_array(edges)) == expected > 0


def test_truss(target):
    """A clique of five stays. A wheel that shares an edge with it goes."""
    edges = np.zeros((12, 12), bool)
    edges[:5, :5] = edges[4, 3:] = edges[np.r_[3, 5:12], np.r_[5:12, 3]] = True
    edges = (edges | edges.T) & ~np.eye(12, dtype=bool)
    kernel = sparsec.compile(SAMPLES / "truss.spec", target)
    for k, count in (3, edges.sum()), (5, 20), (6, 0):
        expected = edges
        for _ in range(edges.sum()):
            expected = expected & (expected.astype(int) @ expected >= k - 2)
        assert expected.sum() == count
        np.testing.assert_array_equal(dense(kernel(A=scipy.sparse.csr_array(edges), k=k)), expected)


def test_gcn(target, graph):
    edges = ((graph + graph.T).toarray() + np.eye(24)).astype(np.float32)
    features, weights, bias = floats(24, 6), floats(6, 8, seed=1), floats(8, seed=2)
    scale = np.diag(edges.sum(axis=1) ** -0.5)
    result = run("gcn", target, A=scipy.sparse.csr_array(edges), X=features, W=weights, bias=bias)
    assert_close(result, np.maximum(scale @ edges @ scale @ features @ weights + bias, 0))


@pytest.mark.parametrize("width", [6, 64])
def test_attention(target, graph, width):
    queries, keys, values = floats(3, 24, width)
    expected = np.zeros_like(values)
    for vertex, row in enumerate(graph.toarray()):
        if row.any():
            expected[vertex] = scipy.special.softmax(keys[row != 0] @ queries[vertex]) @ values[row != 0]
    assert_close(run("attention", target, A=graph, Q=queries, K=keys, V=values), expected)


def test_convolution(target):
    filters, image = floats(4, 3, 3, 2), floats(3, 7, 9, seed=1)
    filters[abs(filters) < 0.6] = 0
    expected = [scipy.signal.correlate(image, each, mode="valid")[0] for each in filters]
    assert_close(run("convolution", target, F=filters, image=image), expected)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.spec")), ids=lambda path: path.stem)
def test_ptxas_accepts(path, chip):
    """Only tiles have instructions of their own on sm_90. Elsewhere one text serves both, as tests/golden shows."""
    has_tiles = path.stem in ("block_sparse", "matmul", "two_four")
    if has_tiles or path.stem == "spmv":
        assert_assembles(for_gpu(path, chip).code.decode())
    else:
        # To fit one of assembly's kernels in 32 registers, ptxas chooses to spill a word.
        assert_assembles(for_gpu(path).code.decode(), chip, 8 if (path.stem, chip) == ("assembly", "sm_90") else 0)
