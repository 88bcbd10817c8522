"""The command, on scripted cases: their order, their isolation, resuming, the deadline and the exit status."""

import fcntl
import json
import time
from functools import partial
from types import SimpleNamespace

import pytest

from tests.benchmarks import command, pool
from tests.benchmarks.runner import Stage
from tests.hardware import __main__ as hardware
from tests.hardware import scripted


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results.json"


@pytest.fixture
def run(monkeypatch, capsys, log, results):
    def run(stages, *arguments, card="A card"):
        monkeypatch.setattr(hardware, "stages", lambda: stages)
        monkeypatch.setattr(command, "identify", lambda pool, target: ("cpu", card))
        log.write_text("")
        status = hardware.main(["--json", str(results), "--jobs", "2", *arguments])
        return SimpleNamespace(status=status, ran=log.read_text().splitlines(), said="".join(capsys.readouterr()))

    return run


def rows(results, suite):
    return {row["matrix"]: row for row in json.loads(results.read_text())["suites"][suite]["rows"]}


def test_the_most_valuable_comes_first_and_unrolled_code_last():
    names = [suite.name for suite in hardware.suites_of(hardware.stages())]
    headline = ["spmv", "spmm", "sddmm", "tensor-cores", "pipelining"]
    assert names[:9] == ["main-job", "families", "bandwidth", *headline, "gpu-tests"] and names[-1] == "pruned"


def test_each_kernel_is_compiled_once_and_side_by_side_before_its_stage(run, log, results):
    first = scripted.suite(log, "first", "a", "b", ahead=("meets 1", "meets 2"))
    done = run([Stage((first,)), Stage((scripted.suite(log, "second", "c", ahead=("late",)),))])
    assert (sorted(done.ran[:2]), done.ran[2:], done.status) == (["meets 1", "meets 2"], ["a", "b", "late", "c"], 0)
    assert rows(results, "first")["a"]["figures"] == {"compile": 7}
    assert "| `first` | ours over baseline | **3.00x** (3.00x) | mean 2x | met |" in done.said


def test_cases_that_are_not_timed_run_side_by_side_and_a_missed_target_shows(run, log):
    done = run([Stage((scripted.suite(log, "checks", "meets 1", "meets 2", mean=4),), timed=False)])
    assert done.status == 3 and "2 cases passed" in done.said and "| MISSED |" in done.said


@pytest.mark.slow
def test_no_case_stops_the_rest_and_a_failure_stands_until_it_is_retried(run, log, results):
    stages = [Stage((scripted.suite(log, "eventful", "raises", "crashes", "hangs", "absent", "works"),))]
    assert run(stages, "--timeout", "2").status == 1
    assert {name: row["failed"].get("the case") for name, row in rows(results, "eventful").items()} == {
        "raises": "ValueError: as asked",
        "crashes": "its process ended with status 9",
        "hangs": "it took over 2 s",
        "absent": None,
        "works": None,
    }
    with log.with_name("lock").open("w") as lock:  # The command that hung held it.
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    log.with_name("cured").touch()
    again = run(stages)
    assert (again.ran, again.status) == (["absent"], 1)
    retried = run(stages, "--retry", "--only", "hangs", "--only", "works")
    assert (retried.ran, retried.status) == (["hangs"], 0)


def test_the_deadline_fails_nothing_and_the_next_run_goes_on(run, log, results, monkeypatch):
    """The clock jumps to just before the deadline once the first case is recorded."""

    def clock():
        if results.exists() and rows(results, "first"):
            return next(readings, 1000)
        return 0

    readings = iter([990, 999.7])
    first = Stage((scripted.suite(log, "first", "a", "hangs", "b"),))
    stages = [first, Stage((scripted.suite(log, "second", "c"),))]
    with monkeypatch.context() as patch:
        patch.setattr(pool, "time", SimpleNamespace(monotonic=clock))
        cut = run(stages, "--deadline", "1000")
    assert cut.status == 4 and "second: not reached" in cut.said and "| incomplete |" in cut.said
    assert "first: 2 of 3 cases, from hangs" in cut.said
    log.with_name("cured").touch()
    rest = run(stages)
    assert (rest.ran, rest.status) == (["hangs", "b", "c"], 0) and "4 cases passed" in rest.said


def test_the_deadline_also_ends_jobs_that_run_side_by_side():
    with pool.Pool(1.5) as workers, pytest.raises(pool.TimeUp):
        next(workers.results([partial(time.sleep, 600)] * 3, timeout=600, at_once=2))


def test_results_of_another_card_or_source_are_set_aside(run, log, results, monkeypatch):
    stages = [Stage((scripted.suite(log, "only", "a"),))]
    run(stages)
    first = results.read_text()
    other = run(stages, card="Another card")
    assert other.ran == ["a"] and "differ in hardware" in other.said
    monkeypatch.setattr(command, "source_digest", lambda: "edited")
    edited = run(stages, card="Another card")
    assert edited.ran == ["a"] and "differ in source" in edited.said
    assert results.with_suffix(".json.1").read_text() == first and results.with_suffix(".json.2").exists()


@pytest.mark.parametrize("text", ["notes", "[1]", '{"suites": 3}'])
def test_another_kind_of_file_is_left_alone(run, log, results, text):
    results.write_text(text)
    done = run([Stage((scripted.suite(log, "only", "a"),))])
    assert (done.status, done.ran, results.read_text()) == (1, [], text) and "other than results" in done.said


@pytest.mark.parametrize(
    ("suites", "essential", "card", "status", "words"),
    [
        ([["absent"]], False, "A card", 1, "No case ran"),
        ([["a", "absent"]], True, "A card", 4, "1 of 2 cases, from absent"),
        ([["a"], ["absent"]], False, "A card", 4, "1 of 1 case, from absent"),
        ([["a"]], False, "Mock GPU (simulated)", 1, "This is no GPU"),
    ],
)
def test_what_did_not_run_on_a_gpu_does_not_pass(run, log, suites, essential, card, status, words):
    made = tuple(scripted.suite(log, f"suite-{number}", *cases) for number, cases in enumerate(suites))
    done = run([Stage(made, essential=essential)], card=card)
    assert done.status == status and words in done.said
