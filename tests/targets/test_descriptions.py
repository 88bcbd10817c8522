"""Passes follow a target's description. No simulator has 64 lanes, so such code is verified and read, but not run."""

from dataclasses import replace

import pytest

from sparsec.driver import Options, deep_recursion, parse_source, read_source
from sparsec.ir.loop import Ballot, Barrier, Instruction, Kernel, Shuffle, ShuffleMode
from sparsec.ir.node import Form, find
from sparsec.ir.printer import format_program
from sparsec.ir.scalar import Const
from sparsec.ir.types import DType
from sparsec.ir.verifier import verify
from sparsec.passes.lower.lower_tiles import TilesToBlocks, TilesToPtx
from sparsec.passes.manager.plan import plan_pipeline
from sparsec.passes.manager.registry import BACKENDS
from sparsec.passes.manager.runner import Observer, run_passes
from sparsec.targets.chips import chip_target
from sparsec.targets.target import Copy, Costs, Target
from tests.support import SAMPLES

WIDE = Target(
    "wide",
    "wide",
    Costs(64, 16, ((32, 32),)),
    vector_bytes=16,
    shared_bytes=64 << 10,
    portable_shared_bytes=64 << 10,
    subgroup=64,
    block_threads=1024,
    resident_threads=2560,
    register_file=1 << 16,
    copies=frozenset({Copy.COOPERATIVE}),
)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    nvidia = BACKENDS["nvidia"]
    neutral = [kind for kind in nvidia.default_passes if ".nvidia." not in kind.__module__]
    passes = tuple(TilesToBlocks if kind is TilesToPtx else kind for kind in neutral)
    monkeypatch.setitem(BACKENDS, "wide", replace(nvidia, passes=passes))


def lowered(sample, target):
    program, _ = parse_source(read_source(SAMPLES / f"{sample}.spec"), Options())
    plan = plan_pipeline(None, target.backend, complete=True, may_bind=False)
    with deep_recursion():
        *_, last = run_passes(plan, replace(program, target=target), Observer())
        verify(last.after, Form.LOWERED)
    return last.after


@pytest.mark.slow
@pytest.mark.parametrize("sample", sorted(path.stem for path in SAMPLES.glob("*.spec")))
def test_64_lanes_and_no_matrix_unit_schedule_every_sample(sample):
    program = lowered(sample, WIDE)
    grids = [kernel.grid for kernel in find(program, Kernel)]
    assert any(grid.threads > 1 for grid in grids) and not find(program, Instruction)
    assert all(grid.threads == 1 or grid.threads % 64 == 0 for grid in grids)
    masks = [each.members for kind in (Shuffle, Ballot, Barrier) for each in find(program, kind) if each.members]
    assert {mask.type for mask in masks} | {ballot.var.type for ballot in find(program, Ballot)} <= {DType.U64}


@pytest.mark.parametrize(("target", "farthest"), [(WIDE, 32), (chip_target("sm_80"), 16)], ids=["wide", "sm_80"])
def test_a_reduction_spans_the_whole_subgroup(target, farthest):
    shuffles = [each for each in find(lowered("spmv", target), Shuffle) if each.mode is ShuffleMode.XOR]
    assert max(each.lane.value for each in shuffles if isinstance(each.lane, Const)) == farthest


@pytest.mark.parametrize(("chip", "threads"), [("sm_75", 1024), ("sm_80", 2048), ("sm_86", 1536)])
def test_chunks_are_cut_for_the_threads_that_the_chip_holds(chip, threads):
    lengths = [line for line in format_program(lowered("spmm", chip_target(chip))).splitlines() if "chunk_size" in line]
    assert any(f"* {threads}" in line for line in lengths)
