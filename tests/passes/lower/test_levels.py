"""Levels and merges stay in the loop IR until `lower-levels`, which writes their loads and loops."""

import numpy as np
import pytest

from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.ir.printer import format_program
from tests.support import check, random_csr


def loops(spec, pipeline, complete=False):
    options = Options("cpu", pipeline=pipeline)
    return format_program(compile_source(Source("k.spec", spec), options, complete=complete).lowered)


@pytest.mark.parametrize(
    ("encoding", "walks"),
    [
        ("csr", ["walk(A.level1 under i)"]),
        ("dcsr", ["walk(A.level0)", "walk(A.level1 under p)"]),
        ("ell", ["walk(A.level1 under i)"]),
        ("sell(4)", ["walk(A.level1 under i)"]),
        ("dia", ["walk(A.level0)"]),
        ("bsr(2, 2)", ["walk(A.level1 under i floordiv 2)"]),
        ("nm(2, 4)", ["walk(A.level2 under "]),
    ],
)
def test_every_sparse_level_is_walked(encoding, walks):
    spec = f"kernel k(A: f64[M, K] {encoding}, x: f64[K]) -> (y: f64[M]) {{ y[i] = A[i, j] * x[j] }}"
    text = loops(spec, "sparsification")
    assert all(walk in text for walk in walks) and "coordinate(A.level" in text
    assert "A.pos" not in text and "A.crd" not in text
    lowered = loops(spec, "sparsification", complete=True)
    assert "A.crd" in lowered and ".level" not in lowered


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("encodings", "result", "value"),
    [
        (("csr", "csr"), "C[i, j]", "A[i, j] + B[i, j]"),
        (("coo", "dcsr"), "C[i, j]", "A[i, j] - B[i, j]"),
        (("csr", "csr"), "C[i, j]", "A[i, j] + B[i, j] + select(i == j, 2, 0)"),
        (("csr", "coo"), "s", "sum(i, j: abs(A[i, j] - B[i, j]))"),
    ],
)
def test_merges(target, encodings, result, value):
    declared = "s: f32" if result == "s" else "C: f32[N, N] csr"
    spec = (
        "kernel k(A: f32[N, N] {}, B: f32[N, N] {})".format(*encodings) + f" -> ({declared}) {{ {result} = {value} }}"
    )
    assert "co-iterate" in loops(spec, "sparsification")
    check(spec, target, A=random_csr(12, 12, 0.15, 1, np.float32), B=random_csr(12, 12, 0.3, 2, np.float32))


def test_a_long_sum_over_a_peeled_merge_is_flushed():
    spec = "kernel k(A: f32[M, N] csr, B: f32[M, N] csr) -> (y: f32[M]) { y[i] = sum(j: abs(A[i, j] - B[i, j])) }"
    text = loops(spec, "sparsification,sparse-cpu-codegen,flush-sums")
    assert "peeled" in text and "drain" in text
    first, second = (random_csr(2, 20_000, 0.5, seed, np.float32).tolil() for seed in (1, 2))
    first[0, 9_000:] = second[1, 9_000:] = 0  # Each row ends in a long tail of one operand.
    check(spec, "cpu", A=first.tocsr(), B=second.tocsr())


def test_a_list_of_coordinates_is_one_walk():
    text = loops(
        "kernel k(A: f64[M, K] coo, x: f64[K]) -> (s: f64) { s = sum(i, j: A[i, j] * x[j]) }", "sparsification"
    )
    assert text.count("walk(") == 1 and "walk(A.level0)" in text and "coordinate(A.level1, p)" in text
