"""Planning a pipeline, and running it."""

import inspect
import random
from dataclasses import dataclass, replace

import pytest

from sparsec.diagnostics import Error, Source, SparsecWarning
from sparsec.driver import Options, compile_source
from sparsec.frontend import parse
from sparsec.ir.verifier import InvalidProgram
from sparsec.passes.base import Pass, SchedulingPass, Stage
from sparsec.passes.manager.options import options_of
from sparsec.passes.manager.plan import Planned, format_plan, plan_pipeline
from sparsec.passes.manager.registry import all_passes
from sparsec.passes.manager.runner import Observer, run_passes
from tests.fuzz.pipelines import SPEC, check_pipeline, random_pipeline

LOWERING = [name for name, kind in all_passes().items() if kind.stage is Stage.LOWER]
needs_libgen = pytest.mark.skipif("gpu-libgen" not in all_passes(), reason="gpu-libgen is not built in")


def names(text, backend="nvidia", complete=False):
    return [each.pass_.name for each in plan_pipeline(text, backend, complete=complete)]


def optimized(pipeline, **options):
    return compile_source(SPEC, Options(pipeline=pipeline, **options), complete=False)


@pytest.mark.parametrize("kind", all_passes().values(), ids=all_passes())
def test_every_pass_is_documented_and_its_dump_reads_back(kind):
    assert inspect.getdoc(kind) and all(option.help for option in options_of(kind).values())
    assert isinstance(kind(), SchedulingPass) or kind.stage is not Stage.SCHEDULE
    before = "sparsification," if kind.stage > Stage.SPARSIFY else ""
    plan = plan_pipeline(before + kind.name, "nvidia", complete=False)
    assert plan_pipeline(format_plan(plan), "nvidia", complete=False)[-1].pass_ == kind()


@pytest.mark.parametrize("backend", ["nvidia", "host"])
def test_the_default_is_sparsifier_and_all_of_it_is_optional(backend):
    assert names(None, backend) == names("sparsifier", backend) == names("sparsifier", backend, complete=True)
    assert all(each.pass_.optional for each in plan_pipeline(None, backend, complete=True))
    assert {"gpu-libgen", "sparse-cpu-codegen" if backend == "nvidia" else "sparse-gpu-codegen"}.isdisjoint(
        names(None, backend)
    )


def test_only_the_lowering_left_undone_is_added():
    whole = ["sparsification", "sparse-gpu-codegen", *LOWERING]
    for text in ("", "sparsification", "sparsification,sparse-gpu-codegen", "sparsification,release-buffers"):
        assert names(text, complete=True) == whole
    assert names("sparsification") == ["sparsification"]
    assert names("sparsification,sparse-gpu-codegen{on=y}", complete=True).count("sparse-gpu-codegen") == 2


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sparsificaton", "did you mean sparsification?"),
        ("tile", "sparsification must come before tile"),
        ("sparse-gpu-codegen,sparsification", "sparsification must come before sparse-gpu-codegen"),
        ("sparsification,promote,tile", "tile must come before promote"),
        ("sparsification,lower-tiles,lower-primitives", "lower-primitives must come before lower-tiles"),
        ("sparsifier,tile", r"tile must come before .* \(part of sparsifier\)"),
        ("sparsifier{parallelization-strategy=all}", "one of none, dense-outer-loop"),
        ("sparsifier{gpu-chip=sm_1}", "sm_80"),
        ("sparsifier{gpu-triple=amdgcn}", "nvptx64-nvidia-cuda"),
        ("sparsification{enable-gpu-libgn}", "did you mean enable-gpu-libgen?"),
        ("sparsification{on=yy}", "no statement yy(.|\n)*did you mean y?"),
        ("sparsification{order=i,q}", r"1:22: error: no statement has an index q"),
    ],
)
def test_refusals(text, words):
    with pytest.raises(Error, match=words):
        optimized(text)


def test_sparsifier_hands_its_options_on():
    mlir = "gpu-triple=nvptx64-nvidia-cuda gpu-features=+ptx71 enable-runtime-library=false"
    compilation = optimized(f"sparsifier{{{mlir} gpu-chip=sm_90 parallelization-strategy=none}}", default_chip="sm_86")
    assert compilation.lowered.target.name == "sm_90"
    assert "sparsification{parallelization-strategy=none" in compilation.origin.pipeline
    assert optimized(compilation.origin.pipeline).lowered == compilation.lowered
    with pytest.raises(Error, match="sm_80 and sm_90"):
        optimized("sparsifier{gpu-chip=sm_90}", chip="sm_80")


@needs_libgen
@pytest.mark.parametrize(
    "text",
    [
        "sparsification{enable-gpu-libgen}",
        "sparse-gpu-codegen{num-threads=0},sparsification",
        "sparsification,sparse-gpu-codegen{num-threads=0}",
    ],
)
def test_spellings_of_libgen(text):
    assert names(text) == ["gpu-libgen", "sparsification"]
    assert [name for name in names("sparsifier{enable-gpu-libgen}") if name != "gpu-libgen"] == names(None)
    assert "gpu-libgen" in names("sparsifier{enable-gpu-libgen}")


@pytest.mark.filterwarnings("error")
def test_an_idle_pass_warns_unless_it_is_optional():
    with pytest.warns(SparsecWarning, match="sparsification changed nothing: "):
        optimized("sparsification,sparsification")
    with pytest.raises(Error, match="1:16: error: sparsification changed nothing"):
        optimized("sparsification,sparsification", strict=True)
    optimized("sparsification,sparsification{optional}", strict=True)


def test_the_other_targets_code_generator_declines():
    with pytest.warns(SparsecWarning, match="sparse-gpu-codegen changed nothing: the target is the CPU"):
        optimized("sparsification,sparse-gpu-codegen", target="cpu")


@dataclass(frozen=True)
class DropIndices(Pass):
    name = "drop-indices"
    stage = Stage.TENSOR

    def run(self, program, remarks):
        return replace(program, steps=(replace(program.steps[-1], indices=()),))


def test_a_pass_that_breaks_the_program_is_named():
    program = parse(Source("spec", "kernel copy(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }"))
    with pytest.raises(InvalidProgram) as caught:
        list(run_passes([Planned(DropIndices())], program, Observer()))
    assert "drop-indices" in caught.value.__notes__[0]


@pytest.mark.slow
def test_random_pipelines_compile_or_are_refused():
    chance = random.Random(0)
    outcomes = []
    while outcomes.count(True) < 5:  # Any new option changes what is drawn, so no count of draws is sure to suffice.
        outcomes.append(check_pipeline(random_pipeline(chance)))
        assert len(outcomes) < 300
    assert False in outcomes
