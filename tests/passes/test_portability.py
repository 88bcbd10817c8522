"""Default schedules fit the shared memory of every GPU whose driver would take their PTX."""

from pathlib import Path

import numpy as np
import pytest

from sparsec.ir.node import find
from sparsec.ir.steps import Launch
from tests.passes.constants.networks import SPMM, blocky
from tests.passes.tiles.products import Product, passes
from tests.support import as_operand, check, csr_with_lengths, for_gpu

SAMPLES = {path.stem: path for path in sorted((Path(__file__).parents[2] / "samples").glob("*.spec"))}
LEAST = {"sm_70": 64 << 10, "sm_80": 99 << 10, "sm_90": 99 << 10, "sm_100": 99 << 10}
"""That of sm_75, and that of sm_86 and sm_120, from the CUDA Programming Guide."""


def most_shared_bytes(spec, chip, pipeline=None, **options):
    manifest = for_gpu(spec, chip, pipeline=pipeline, **options).manifest
    assert manifest.chip == chip
    return max(launch.shared_bytes for launch in find(manifest.steps, Launch))


def many_sums(count):
    terms = " + ".join(f"abs(sum(j: A[i, j] * x[j] * {number + 2}))" for number in range(count))
    return f"kernel sums(A: c128[M, K] csr, x: c128[K]) -> (y: f64[M]) {{ y[i] = {terms} }}"


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLES)
def test_samples(name):
    assert most_shared_bytes(SAMPLES[name], "sm_80") <= LEAST["sm_80"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "chip"),
    [
        (Product("f16", "bsr(32,64)").spec, "sm_90"),
        (Product("f16", "bsr(128,128)").spec, "sm_100"),
        (Product("f16", "bsr(64,64)").spec, "sm_70"),
        (SAMPLES["spgemm"], "sm_70"),
        ("kernel flip(A: c128[L, M, N] coo) -> (B: c128[N, M, L] coo) { B[k, j, i] = A[i, j, k] }", "sm_70"),
    ],
    ids=["mma on sm_90", "large blocks", "FMAs", "workspace", "sort"],
)
def test_other_chips(spec, chip):
    assert most_shared_bytes(spec, chip) <= LEAST[chip]


def test_a_pruned_layer():
    const = {"W": as_operand(blocky(np.random.default_rng(0), np.eye(4), 128).astype(np.float32))}
    assert 0 < most_shared_bytes(SPMM.format("f16"), "sm_80", const=const) <= LEAST["sm_80"]


@pytest.mark.slow
@pytest.mark.parametrize("count", [8, 32])
def test_many_sums_over_one_row(count):
    spec = many_sums(count)
    assert most_shared_bytes(spec, "sm_70") <= LEAST["sm_70"]
    matrix = csr_with_lengths([0, 3, 900, 1, 70, 0, 400], 1000).astype(np.complex128)
    check(spec, "sim", options={"gpu_chip": "sm_70"}, A=matrix, x=np.linspace(1, 2j, 1000))


def test_the_sums_of_a_whole_block_take_turns_at_shared_memory():
    head = "kernel sums(A: f32[M, K] csr, B: f32[M, K] csr, x: f32[K]) -> (y: f32[M])"
    terms = [f"abs(sum(j: A[i, j] * B[i, j] * x[j] * {factor}))" for factor in (2, 3, 4)]
    two, three = (f"{head} {{ y[i] = {' + '.join(terms[:count])} }}" for count in (2, 3))
    assert most_shared_bytes(three, "sm_80") == most_shared_bytes(two, "sm_80") > 0
    matrix = csr_with_lengths([2, 600, 0], 700, dtype=np.float32)
    check(two, "sim", A=matrix, B=matrix, x=np.linspace(1, 2, 700, dtype=np.float32))


def test_stages_that_are_asked_for_may_use_all_that_the_chip_has():
    pipeline = passes("tile", "promote", "tensorize", "pipeline{g2s-stages=4}")
    assert most_shared_bytes(SAMPLES["block_sparse"], "sm_80", pipeline) > LEAST["sm_80"]
