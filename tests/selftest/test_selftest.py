"""The self-test takes the kernels that it names, notices wrong results, and outlives what goes wrong."""

import os
import re
import time

import pytest

from sparsec.api.cache import compile_cached
from sparsec.bench.isolation import Lost, Worker
from sparsec.cli import self_test
from sparsec.cli.main import main
from sparsec.ir.node import find
from sparsec.ir.steps import PROCESSORS, Branch, Define, Launch
from sparsec.runtime.devices.library.stand_in import stand_in_for
from sparsec.runtime.devices.simulated import SimulatedDevice
from sparsec.runtime.devices.simulator import Simulator
from sparsec.runtime.devices.targets import open_device
from sparsec.runtime.executor.formulas import formula
from sparsec.selftest.cases import CASES
from sparsec.selftest.running import Outcome, request_for, run_case, run_isolated

# What the names of a case's launches, in order, must match.
LAUNCHES = {
    "main": "nonzero_tiles.*cut_rows",
    "short-rows": r"row_census\S* spmv_y_1_\S*$",
    "wide-rows": r"row_census\S* spmv_y_[^1]\S*$",
    "slices": "fill_slices",
    "diagonals": "fill_diagonals",
    "spmm": "list_work.*chunks.*cut_rows",
    "sddmm": "list_work.*chunks",
    "reduction": r"nonzero_tiles\S* \S*cut_rows\S*$",
    "scatter": "mark_rows",
    "add": "trace_merge.*scan.*fill",
    "spgemm": "fill_rows_by_8.*fill_rows_by_32.*fill_rows_in_bitmaps",
    "convert": "sort_move",
    "attention": "list_chunks.*cut_items",
    "repeat": "frontier_product.*frontier_product.*list_frontier.*update_frontier.*push_rounds",
    "dense-f32": "^(?!.*small)",
    "dense-f16": "^(?!.*small)",
    "small-f16": "pad.*small",
    "block-sparse": "^(?!.*small)",
    "two-four": "^(?!.*small).*selector",
    "pruned": "unrolled",
    "cusparse": "^$",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_case_passes_by_its_own_kernels(name, monkeypatch):
    launched, launch = [], Simulator.launch

    def noting(simulator, module, kernel, *rest):
        launched.append(kernel)
        return launch(simulator, module, kernel, *rest)

    monkeypatch.setattr(Simulator, "launch", noting)
    outcome = run_case(name, "sim", "sm_90")
    assert outcome.status == "passed", outcome.detail
    assert re.search(LAUNCHES[name], " ".join(launched))


@pytest.mark.parametrize("name", ["dense-f32", "dense-f16", "block-sparse", "two-four"])
def test_a_large_gpu_takes_the_wide_tiles_too(name):
    chip, processors = "sm_90", 132
    a, b = CASES[name].inputs(processors).values()
    scalars = {"M": a.shape[0], "K": a.shape[1], "N": b.shape[1], PROCESSORS.name: processors}
    steps = compile_cached(*request_for(CASES[name], "sim", chip)).manifest.steps
    *_, choice = (step for step in steps if isinstance(step, Branch))
    scalars |= {step.scalar.name: formula(step.value)(scalars) for step in steps if isinstance(step, Define)}
    assert (
        "small"
        not in find(choice.if_true if formula(choice.condition)(scalars) else choice.if_false, Launch)[-1].kernel
    )


def test_one_wrong_element_is_noticed(monkeypatch):
    download = SimulatedDevice.download

    def corrupting(device, target, *source):
        download(device, target, *source)
        if target.nbytes > 1000:
            target.view("f8")[7] += 1e-6

    monkeypatch.setattr(SimulatedDevice, "download", corrupting)
    assert run_case("short-rows", "sim").status == "wrong"


def test_a_library_that_is_too_old_is_a_failure(monkeypatch):
    monkeypatch.setattr(stand_in_for(open_device("sim")).cusparse, "version", (11, 7, 0))
    outcome = run_case("cusparse", "sim")
    assert (outcome.status, "11.7.0 is installed" in outcome.detail) == ("failed", True)


def test_a_worker_is_kept_until_a_call_is_lost():
    with Worker() as worker:
        seen = [worker.call(os.getpid, timeout=60)]
        assert worker.call(os.getpid, timeout=60) == seen[0] != os.getpid()
        for function, argument, timeout, cause in [
            (time.sleep, 1000, 0.1, "it took over 0.1 s"),
            (os._exit, 9, 60, "ended with status 9"),
            (int, "x", 60, "ValueError: invalid literal"),
        ]:
            with pytest.raises(Lost, match=cause):
                worker.call(function, argument, timeout=timeout)
            seen.append(worker.call(os.getpid, timeout=60))
    assert len(set(seen)) == 4
    for process in seen:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


def test_a_failed_case_leaves_a_fresh_process_to_the_next():
    with Worker() as worker:
        first = worker.call(os.getpid, timeout=60)
        assert run_isolated(worker, "main", "no such target").status == "failed"
        assert worker.call(os.getpid, timeout=60) != first
        assert run_isolated(worker, "main", "cpu", timeout=0).detail == "it took over 0 s"


@pytest.mark.parametrize(
    ("statuses", "exit_status"),
    [({"main": "failed", "add": "wrong"}, 3), ({"main": "failed"}, 1), ({"add": "skipped"}, 0)],
)
def test_the_command_goes_on_and_ends_with_the_worst(monkeypatch, capfd, statuses, exit_status):
    monkeypatch.setattr(self_test, "run_isolated", lambda _, name, *__: Outcome(statuses.get(name, "passed"), "why", 0))
    assert main(["info", "--self-test", "--target", "sim"]) == exit_status
    _, *lines, summary = capfd.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == list(CASES)
    assert lines[0].endswith("failed: why" if "main" in statuses else "passed")
    assert summary.startswith(f"{len(CASES) - len(statuses)} passed, 1 ")


@pytest.mark.parametrize("arguments", ["--self-test a.mtx", "--target cpu", "--self-test --target auto"])
def test_bad_usage(arguments):
    assert main(["info", *arguments.split()]) == 2


def test_the_cpu_leaves_out_the_library(monkeypatch, capfd):
    monkeypatch.setattr(self_test, "CASES", {name: CASES[name] for name in ("main", "cusparse")})
    assert main(["info", "--self-test", "--target", "cpu"]) == 0
    assert capfd.readouterr().out.endswith("\n1 passed\n")


def test_the_command_through_the_driver(on_mock, tmp_path):
    done = on_mock("sparsec", "info", "--self-test", cwd=tmp_path, hide=["nvmath"])
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.endswith(f"\n{len(CASES) - 1} passed, 1 skipped\n")


def test_the_command_without_a_gpu(on_mock):
    done = on_mock("sparsec", "info", "--self-test", devices=0)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: no GPU can be used: NVIDIA's driver finds no GPU")
