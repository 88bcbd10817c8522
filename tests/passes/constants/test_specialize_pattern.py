"""`specialize-pattern`: the decompositions that it finds, and that each computes the product."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import sparsec
from sparsec import reference
from sparsec.ir.decompositions import Decomposition, Method
from sparsec.ir.node import find
from sparsec.ir.printer import format_program
from sparsec.ir.steps import Branch
from sparsec.ir.tensor import Assign
from sparsec.passes.constants import sddmm, segmentation, spmm_search
from sparsec.runtime.devices.simulator.statistics import Statistics
from tests.passes.constants.networks import (
    SPMM,
    TILE_PASSES,
    blocky,
    compiled,
    normal,
    pruned,
    random_network,
    remarks_of,
)
from tests.support import assert_assembles, check

PASS = "specialize-pattern"
MODES = ("auto", "groups", "partials", "atomics")
F32, F16 = SPMM.format("f32"), SPMM.format("f16")
LAYER = """kernel layer(W: f32[M, K] csr, b: f32[M], X: f32[K, N], Y: f32[M, N]) -> (Y) {
  Y[i, n] = Y[i, n] + relu(sum(k: W[i, k] * X[k, n]) + b[i])
}"""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def only_full_tiles(monkeypatch):
    """Small patterns are cheapest in one launch. This leaves only what large ones get, with several."""

    def mixed(*arguments):
        found = [each for each in segmentation.segmentations(*arguments) if len(each.rest)]
        return [each for each in found if all((t.counts == t.area).all() for t in each.levels) and len(each.rest) < 300]

    monkeypatch.setattr(spmm_search, "segmentations", mixed)
    monkeypatch.setattr(sddmm, "segmentations", mixed)


def decomposition_of(compilation):
    (decomposition,) = find(compilation.lowered, Decomposition)
    return decomposition


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_networks(target, seed):
    spec, const, inputs = random_network(100 + seed + 4 * (target == "cpu"), with_nans=seed % 2)
    pipeline = f"propagate-sparsity{{optional}},fuse{{optional}},{PASS}{{accumulate={MODES[seed]}}}"
    check(spec, target, pipeline, options={"const": const, "deterministic": seed == 0}, **inputs)


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.usefixtures("only_full_tiles")
def test_reordered_tiles_and_scattered_entries_add_up(target, rng, mode):
    const = {"W": blocky(rng, [[1, 0, 0], [0, 1, 1], [0, 1, 0]], 16, 0.02, shuffled=mode != "partials")}
    pipeline = f"{PASS}{{accumulate={mode} tile=16,16}}"
    decomposition = decomposition_of(compiled(LAYER, const, pipeline, target))
    assert decomposition.groups[0].entries.nnz == 4 * 16 * 16 and len(decomposition.groups) == 2
    inputs = {"b": normal(rng, 48), "X": normal(rng, 48, 9), "Y": normal(rng, 48, 9)}
    check(LAYER, target, pipeline, options={"const": const}, **inputs)


@pytest.mark.parametrize(("mode", "deterministic"), [("partials", False), ("atomics", False), ("atomics", True)])
def test_a_flat_matrix_is_split_along_its_columns(rng, mode, deterministic):
    const, x = {"W": pruned(rng, 5, 1500, 0.3)}, normal(rng, 1500, 3)
    pipeline, options = f"{PASS}{{accumulate={mode}}}", {"const": const, "deterministic": deterministic}
    assert len({block.columns for block in decomposition_of(compiled(F32, const, pipeline)).groups[0].blocks}) > 1
    kernel = sparsec.compile(F32, "sim", pipeline=pipeline, **options)
    statistics = kernel.device.simulator.statistics = Statistics()
    np.testing.assert_allclose(kernel(X=x), const["W"] @ x, atol=1e-3)
    assert (statistics.global_atomics > 0) == (mode == "atomics" and not deterministic)


def test_unrolled_code_holds_each_weight_once_and_reuses_its_loads(rng):
    weights = pruned(rng, 96, 24, 0.25)
    compilation = compiled(F32, {"W": weights}, f"{PASS}{{accumulate=groups}}", complete=True, sizes={"N": 1 << 17})
    immediates = re.findall(r"fma\.rn\.f32 [^;]*0f(\w{8})", compilation.assembly)
    assert sorted(int(bits, 16) for bits in immediates) == sorted(weights.data.view(np.uint32))
    assert compilation.assembly.count("ld.global.nc.f32") * 4 < weights.nnz
    assert sum(data.nbytes for data in compilation.manifest.constants.values()) < 100
    assert_assembles(compilation.ptx)


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_batches_of_halves_in_rows_with_a_dense_weight_under_a_mask(target, rng, element):
    spec = f"""kernel layer(M: bool[7, 40] csc, W: f32[7, 40], s: f32, X: {element}[B, N, 40]) -> (Y: f32[B, N, 7]) {{
      Y[b, n, i] = s * X[b, n, k] * W[i, k] where M[i, k]
    }}"""
    const = {"M": pruned(rng, 7, 40, 0.2, dead=0.2), "W": normal(rng, 7, 40)}
    check(spec, target, PASS, options={"const": const}, s=2, X=rng.integers(-4, 4, (2, 3, 40)))


def test_long_panels_of_integers_in_several_chunks(rng):
    spec, weights = (
        SPMM.format("i64"),
        sparse.csr_array(rng.integers(-3, 4, (900, 300)) * (rng.random((900, 300)) < 0.1)),
    )
    x = rng.integers(-9, 9, (300, 600))
    np.testing.assert_array_equal(sparsec.compile(spec, "cpu", pipeline=PASS, const={"W": weights})(X=x), weights @ x)


def test_blocks_of_halves_reach_tensor_cores_through_the_tile_passes(rng):
    const, pipeline = {"W": blocky(rng, [[1, 1, 0, 1], [0, 0, 0, 0], [0, 1, 0, 0]], 32)}, f"{PASS}{{tile=32,32}}"
    assert "block i 0..32, k 0..64, all n: 2048 entries" in format_program(compiled(F16, const, pipeline).lowered)
    options = {"const": const, "sizes": {"N": 32}}
    scheduled = compiled(F16, const, f"{pipeline},{TILE_PASSES}", sizes={"N": 32})
    assert re.search("cp.async.*mma.sync", remarks_of(scheduled, "pipeline")["Y"])
    check(F16, "sim", f"{pipeline},{TILE_PASSES}", options=options, X=normal(rng, 128, 32, dtype=np.float16))


def test_shuffled_blocks_are_gathered_with_no_copy_between_layers(rng):
    spec = """kernel net(V: f32[H, K] csr, W: f32[M, H] csr, X: f32[K, N]) -> (Y: f32[M, N]) {
      T[h, n] = relu(sum(k: V[h, k] * X[k, n])); Y[i, n] = W[i, h] * T[h, n]
    }"""
    second = rng.permutation(blocky(rng, np.eye(4), 16).toarray(), axis=1)
    const, pipeline = {"V": pruned(rng, 64, 16), "W": second}, f"{PASS}{{tile=16,16}}"
    program = compiled(spec, const, pipeline, "cpu").lowered
    assert [statement.target.name for statement in find(program, Assign)] == ["T", "Y"]
    assert [len(block.columns) for block in find(program, Decomposition)[1].groups[0].blocks] == [16] * 4
    x = normal(rng, 16, 2)
    expected = second @ np.maximum(const["V"] @ x, 0)
    statements = replace(program, steps=tuple(find(program, Assign)))
    np.testing.assert_allclose(reference.evaluate(statements, {"X": x})["Y"].value, expected, atol=1e-4)


@pytest.mark.usefixtures("only_full_tiles")
def test_a_sampled_product(target, rng):
    spec = """kernel scores(A: f32[M, N] csr, Q: f32[M, D], K: f32[D, N], b: f32[N]) -> (S: f32[M, N] csr) {
      S[i, j] = A[i, j] * Q[i, d] * K[d, j] * b[j]
    }"""
    const = {
        "A": blocky(rng, [[1, 0, 0], [0, 1, 1]], 16, 0.03, shuffled=target == "cpu")[:, : 48 - 3 * (target != "cpu")]
    }
    columns, pipeline = const["A"].shape[1], f"{PASS}{{tile=16,16}},{TILE_PASSES}"
    assert [group.method for group in decomposition_of(compiled(spec, const, pipeline, target)).groups] == [
        Method.TILES,
        Method.GENERAL,
    ]
    inputs = {"Q": normal(rng, 32, 20), "K": normal(rng, 20, columns), "b": normal(rng, columns)}
    assert check(spec, target, pipeline, options={"const": const}, **inputs)["S"].nnz == const["A"].nnz


def test_the_default_leaves_narrow_batches_and_large_patterns_to_general_code(rng):
    const = {"W": pruned(rng, 1024, 512, 0.1)}
    (branch,) = find(compiled(F32, const, f"{PASS}{{optional when=faster}}").lowered, Branch)
    assert find(branch.if_true, Decomposition) and not find(branch.if_false, Decomposition)
    assert not compiled(F32, const, f"{PASS}{{optional when=faster}}", sizes={"N": 2}).runs[0].changed
    bounded = compiled(F32, const, f"{PASS}{{optional when=faster max-unrolled=1000}}")
    assert not bounded.runs[0].changed
    assert "more than the 1,000 that max-unrolled leaves" in remarks_of(bounded, PASS)["Y"]


def test_the_default_keeps_weights_that_sparse_tensor_cores_take(rng):
    weights = normal(rng, 256, 256) * (np.arange(256) % 2)
    assert (
        not compiled(F16.replace("csr", "nm(2, 4)"), {"W": weights}, f"{PASS}{{optional when=faster}}").runs[0].changed
    )


def test_a_product_in_a_repeat_reads_its_own_old_value(target, rng):
    spec = """kernel power(W: f32[M, M] csr, Y: f32[M, N]) -> (Y) { repeat 3 { Y[i, n] = W[i, k] * Y[k, n] } }"""
    check(spec, target, PASS, options={"const": {"W": pruned(rng, 6, 6)}}, Y=normal(rng, 6, 2))


def test_the_tables_and_weights_travel_in_the_ptx(rng):
    weights, x = pruned(rng, 9, 12), normal(rng, 12, 5)
    ptx = compiled(F32, {"W": weights}, PASS, complete=True).ptx
    assert ptx == compiled(F32, {"W": weights}, PASS, complete=True).ptx
    np.testing.assert_allclose(sparsec.compile(ptx, "sim")(X=x), weights @ x, atol=1e-5)


@pytest.mark.parametrize("options", ["tile=32", "tile=24,32", "max-unrolled=-1"])
def test_bad_options(options):
    with pytest.raises(sparsec.Error, match=options.partition("=")[0]):
        compiled(F32, {}, f"{PASS}{{{options}}}")
