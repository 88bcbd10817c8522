"""Turns that run together give what the loop as written does, and cost what the depth of their graph does."""

import warnings
from functools import cache

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import spsolve_triangular

import sparsec
from sparsec.api.cache import compile_cached
from sparsec.api.kernel import Kernel
from sparsec.diagnostics import Error, Source
from sparsec.driver import Options, compile_source
from sparsec.passes.sweeps.wavefronts.tasks import Tasks
from sparsec.runtime.devices.host.device import HostDevice
from tests.support import assert_assembles, for_gpu, random_csr

SWEEP = "for i in range(N) { x[i] = (b[i] - sum(j: A[i, j] * x[j] where j != i)) / A[i, i] }"
SOLVE = SWEEP.replace("!=", "<")
COLUMNS = "for i in range(N - 1, -1, -1) { x[i] = x[i] / A[i, i]; x[j] -= A[i, j] * x[i] where j < i }"
SWAPS = "for i in range(N) { if x[i] > x[p[i]] { t = x[i]; x[i] = x[p[i]]; x[p[i]] = t } }"
ILU = """kernel ilu(A: f64[N, N] csr) -> (F: f64[N, N] csr) {
  F[i, j] = A[i, j]
  for i in range(N) { for k in range(i) { if stored(F[i, k]) {
    F[i, k] = F[i, k] / F[k, k]
    F[i, j] -= F[i, k] * F[k, j] where j > k and stored(F[i, j])
  } } }
}"""
ONLY_SWEEPS = "sweeps,sparsification,compress-indices{optional}"
"""All ready for `bind`, which so compiles nothing more."""


def spec(*loops, name="k"):
    body = "\n".join(loops)
    indices = ", p: i32[N]" * ("p[" in body)
    return f"kernel {name}(A: f64[N, N] csr, b: f64[N]{indices}) -> (x: f64[N]) {{ x[i] = b[i]\n{body} }}"


@cache
def compiled(text, target):
    return sparsec.compile(text, target, pipeline=ONLY_SWEEPS)


def unsymmetric(size, seed=0):
    """With a hub row and a hub column."""
    entries = random_csr(size, size, 2 / size, seed).toarray()
    entries[size // 2], entries[::2, size // 3] = 1 / size, 0.1
    return scipy.sparse.csr_array(entries + 20 * np.eye(size))


def layers(depth, width):
    """A lower triangle in which each layer of rows needs the one before."""
    random, size = np.random.default_rng(0), depth * width
    rows = np.repeat(np.arange(width, size), 3)
    columns = (rows // width - 1) * width + random.integers(0, width, len(rows))
    below = scipy.sparse.coo_array((random.random(len(rows)) / 4, (rows, columns)), (size, size))
    return scipy.sparse.csr_array(below + scipy.sparse.eye_array(size))


def gauss_seidel(a, b, x):
    return spsolve_triangular(scipy.sparse.tril(a, format="csr"), b - scipy.sparse.triu(a, 1) @ x)


def by_columns(a, x):
    return spsolve_triangular(scipy.sparse.tril(a).T.tocsr(), x, lower=False)


def swapped(p, x):
    x = x.copy()
    for i, other in enumerate(p):
        x[[i, other]] = sorted(x[[i, other]])
    return x


@pytest.mark.parametrize("size", [0, 31, 32, 700])
def test_flow_anti_and_output_dependences_are_kept_on_the_cpu(size):
    random = np.random.default_rng(size)
    a = unsymmetric(size) if size else scipy.sparse.csr_array((0, 0))
    b, p = random.normal(size=size), random.integers(0, max(size, 1), size).astype(np.int32)
    bound = compiled(spec(SWEEP, COLUMNS, SWAPS), "cpu").bind(A=a, p=p)
    for values in a.data, a.data * random.uniform(1, 2, a.nnz):
        bound.update(A=(a := scipy.sparse.csr_array((values, a.indices, a.indptr), a.shape)))
        expected = swapped(p, by_columns(a, gauss_seidel(a, b, b))) if size else b
        np.testing.assert_allclose(bound(b=b), expected, rtol=1e-10, atol=1e-15)


def test_the_first_faulty_turn_is_reported():
    p = np.arange(700, dtype=np.int32)
    p[[300, 650]] = 701, -5
    with pytest.raises(Error, match="701"):
        compiled(spec(SWEEP, COLUMNS, SWAPS), "cpu").bind(A=unsymmetric(700), p=p)(b=np.ones(700))


def test_threads_share_only_wide_wavefronts_and_change_no_bit(monkeypatch):
    def telling(tasks, steps, run=Tasks.run):
        steps.warn(tasks.plan.threads > 1, "shared")
        run(tasks, steps)

    monkeypatch.setattr(Tasks, "run", telling)
    text = Source("telling.spec", spec(SOLVE, name="telling"))
    built = compile_cached(text, Options("cpu", pipeline=ONLY_SWEEPS))
    for a, is_wide in (layers(6, 20000), True), (layers(3000, 20), False):
        b, results = np.linspace(1, 2, a.shape[0]), []
        for threads in 1, 2, 3, 7:
            monkeypatch.setenv("SPARSEC_NUM_THREADS", str(threads))
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                results.append(Kernel(built.manifest, built.code, HostDevice()).bind(A=a)(b=b))
            assert any("shared" in str(each.message) for each in said) == (is_wide and threads > 1)
        np.testing.assert_allclose(a @ results[0], b)
        assert all(np.array_equal(results[0], other) for other in results)


@pytest.mark.parametrize(
    ("target", "loop", "remark"),
    [
        ("cpu", SOLVE, "compiled for binding A"),
        ("cpu", f"repeat 3 {{ {SWEEP} }}", "too few sweeps"),
        ("cpu", f"repeat 100 {{ {SWEEP} }}", "by wavefronts, which are prepared from A"),
        ("cpu", "for i in range(N) { x[i] = 2 * x[i]; x[i] += sum(j: A[i, j] * b[j]) }", "independent"),
        ("cpu", "for i in range(1, N) { x[i] += x[i - 1] }", "needs the one before"),
        ("cpu", "s = 0.0; for i in range(N) { s += b[i]; x[i] = s }", "a scalar is carried"),
        ("cpu", "for i in range(N) { x[i] += A[i, j] * x[j]; if x[i] > 9 { break } }", "whether it stops"),
        ("cpu", "for i in range(N) { x[i64(x[i])] = 1 }", "depends on x, which it writes"),
        ("sim", SWAPS, "prepared from p"),
    ],
)
def test_how_a_loop_runs(target, loop, remark):
    options = Options(target, pipeline="sweeps{bound=false}")
    compilation = compile_source(Source("k.spec", spec(loop)), options, complete=False)
    assert any(remark in each.text for run in compilation.runs for each in run.remarks)


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_an_incomplete_factorisation_has_the_bits_of_the_loop(target):
    a = unsymmetric(90)
    factors, stored = a.toarray(), a.toarray() != 0
    for i, k in zip(*np.nonzero(np.tril(stored, -1)), strict=True):
        factors[i, k] /= factors[k, k]
        factors[i, k + 1 :] -= factors[i, k] * factors[k, k + 1 :] * stored[i, k + 1 :]
    np.testing.assert_array_equal(compiled(ILU, target).bind(A=a)().toarray(), factors)


@pytest.mark.parametrize("target", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_flow_anti_and_output_dependences_are_kept_on_a_gpu(target):
    a, b = unsymmetric(200), np.linspace(-1, 1, 200)
    x = compiled(spec(SWEEP, COLUMNS), target)(A=a, b=b)
    np.testing.assert_allclose(x, by_columns(a, gauss_seidel(a, b, b)), rtol=1e-10, atol=1e-15)


def test_a_gpus_time_follows_the_depth_and_its_analysis_is_kept():
    def counts(depth, width):
        a, b, kept = layers(depth, width), np.ones(depth * width), []
        binding = sparsec.profile(lambda: kept.append(compiled(spec(SWEEP, COLUMNS), "sim").bind(A=a)))
        kept[0].update(A=a.data * 2)
        call = sparsec.profile(lambda: kept.append(kept[0](b=b)))
        np.testing.assert_allclose(kept[1], by_columns(a * 2, gauss_seidel(a * 2, b, b)))
        assert (call["launches"], call["host_reads"]) == (3, 0)
        return binding, call["critical_path"]

    (small, path), (wide, wide_path), (_, deep_path) = counts(4, 40), counts(4, 640), counts(32, 40)
    assert small["host_reads"] == wide["host_reads"] and wide["launches"] < 1.5 * small["launches"]
    assert wide["critical_path"] < 3 * small["critical_path"]
    assert wide_path < 3 * path < deep_path


def test_the_gpus_code_assembles_and_fetches_rows_while_it_waits():
    ptx = for_gpu(spec(SWEEP, COLUMNS), pipeline=ONLY_SWEEPS).code.decode()
    assert "prefetch.global" in ptx
    assert_assembles(ptx)
