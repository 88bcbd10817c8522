"""The search, with made-up times, and the moves that it makes."""

from itertools import count

import pytest

from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.tuning.arena import Race, WrongResult, undisturbed
from sparsec.tuning.moves import moves_from, short_pipeline
from sparsec.tuning.search import Candidate, Search

SCALE = "kernel f(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }"
SPMM = "kernel f(A: f32[M, K] csr, B: f32[K, N]) -> (C: f32[M, N]) { C[i, n] = A[i, k] * B[k, n] }"
MATMUL = SPMM.replace(" csr", "")
TWICE = """kernel f(A: f32[N, N] csr, x: f32[N]) -> (y: f32[N]) {
  t[i] = A[i, j] * x[j]
  y[i] = A[i, j] * t[j]
}"""
PLAIN = "fuse{optional},sparsification,tile{optional},sparse-cpu-codegen,sparse-vectorization"


def compiled(spec, pipeline=None, target="cpu"):
    return compile_source(Source("<spec>", spec), Options(target, pipeline=pipeline, strict=True))


def neighbours(spec, pipeline=None, target="cpu"):
    runs = compiled(spec, pipeline, target).runs
    return [move.pipeline(runs) for move in moves_from(runs, processors=8)]


def searched(ratios_of):
    """`ratios_of` takes a pipeline, and whether the race is a long one."""

    def race(compilation, budget):
        return Race(ratios_of(short_pipeline(compilation.runs), budget >= 1), 1.0)

    search = Search(Candidate(compiled(SCALE), Race()), lambda text: compiled(SCALE, text), race, processors=2)
    search.run(1e9, lambda: None)
    return search, short_pipeline(search.best.compilation.runs)


def test_changes_add_up_but_a_trifle_is_not_kept():
    def ratios(pipeline, _):
        gains = {"vl=2": 0.5, "num-threads=1": 0.8}
        return (0.99 * gains["vl=2"] ** ("vl=2" in pipeline) * gains["num-threads=1"] ** ("num-threads=1" in pipeline),)

    search, best = searched(ratios)
    assert best == "sparsification{bound=false},sparse-cpu-codegen{num-threads=1},sparse-vectorization{vl=2}"
    codes = [(each.compilation.code.unoptimized, each.compilation.code.steps) for each in search.candidates]
    assert len(set(codes)) == len(codes)


def test_luck_and_wrong_results_do_not_win():
    def ratios(pipeline, is_long):
        if "vl=2" in pipeline:
            raise WrongResult("it differs")
        if "num-threads=1" in pipeline:
            return (1.1,) if is_long else (0.5,)
        return (0.1, 0.1, 0.9, 1.2, 1.2)

    search, _ = searched(ratios)
    assert search.best is search.default
    assert set(search.faults) == {"it differs"}


def test_a_lost_time_slice_is_not_held_against_the_code():
    runs = count()

    def timer(repeats):
        return sum(1e-4 + 0.01 * (next(runs) % 20 == 19) for _ in range(repeats)) / repeats

    assert undisturbed(timer)(100) == pytest.approx(1e-4)


def test_candidates_follow_from_the_program():
    found = " ".join(neighbours(SPMM, PLAIN))
    assert "order=i,k,n" in found
    assert "sizes=i:256,n:16" in found
    assert "on=" not in found
    assert any(
        "codegen{balance=rows on=t optional=true},sparse-cpu-codegen{on=y" in each for each in neighbours(TWICE, PLAIN)
    )


def test_tiles_are_halved_and_doubled_and_precision_is_left_alone():
    found = " ".join(neighbours(MATMUL, "sparsification,tile{sizes=i:32,n:64,k:16},promote,tensorize{optional}", "sim"))
    assert "sizes=i:16,n:64,k:16" in found
    assert "sizes=i:32,n:64,k:32" in found
    assert ",pipeline{" in found
    assert "tf32" not in found


@pytest.mark.parametrize(
    ("spec", "pipeline", "target"),
    [
        (MATMUL, "sparsifier{gpu-chip=sm_86}", "sim"),
        (TWICE, PLAIN.replace("codegen", "codegen{balance=rows on=t}"), "cpu"),
    ],
)
def test_the_short_string_gives_the_same_code_and_no_warning(spec, pipeline, target):
    whole = compiled(spec, pipeline, target)
    short = short_pipeline(whole.runs)
    assert "lower-" not in short
    assert "fuse" not in short
    again = compiled(spec, short, target)
    assert (again.code.unoptimized, again.lowered.target) == (whole.code.unoptimized, whole.lowered.target)
