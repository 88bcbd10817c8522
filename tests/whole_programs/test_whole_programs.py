"""A sample of drawn programs, and that the tester itself notices what is wrong."""

import os
import signal
from collections import Counter

import numpy as np
import pytest

from tests.whole_programs import trial
from tests.whole_programs.campaign import script, try_seed
from tests.whole_programs.data import Data
from tests.whole_programs.inference import tensors_of
from tests.whole_programs.isolation import Sandbox
from tests.whole_programs.oracle import expect
from tests.whole_programs.shrinking import shrink
from tests.whole_programs.syntax import Assign, Fold, Literal, Program, Read, Tensor, apply, assignments
from tests.whole_programs.trial import Case, Fault, draw_cases, judge
from tests.whole_programs.variants import Mix, Variant, evaluate

A, T = Read("A", "ij"), Read("T", "ij")
NORMALISED = Program(
    arguments=(Tensor("A", "f32", "NN", "csr"),),
    declared=(Tensor("F", "f32", "NN", "csr"),),
    results=("F",),
    body=(
        Assign("T", "ij", A, apply(">", A, Literal(2))),
        Assign("s", "i", Fold("sum", "j", T)),
        Assign("F", "ij", apply("/", T, Read("s", "i"))),
    ),
)
VALUES = np.array([[1, 1, 0], [5.1, 1, 3.3], [0, 0, 0]], np.float32)
CASE = Case(NORMALISED, Variant(), Data({"N": 3}, {"A": (VALUES, VALUES != 0)}))


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.mark.parametrize(("irregular", "first", "count"), [(0, 0, 8), (0, 8, 8), (1, 0, 2), (1, 2, 3)])
def test_drawn_programs(sandbox, irregular, first, count):
    """An irregular program takes several times as long to compile, so it does so only once."""
    mix = Mix(irregular=1, variants=0, scheduled=0) if irregular else Mix(irregular=0, variants=0.1)
    tally = Counter()
    reports = [try_seed(seed, sandbox, tally, mix) for seed in range(first, first + count)]
    assert not any(reports), "\n".join(filter(None, reports))
    assert tally["judged"] > tally["elements"] / 2


@pytest.mark.parametrize(
    ("at", "value", "count", "kind"),
    [
        ((1, 0), 5.1 / 8.4, 1, None),
        ((1, 0), 5.1 / 8.4 * 1.00001, 1, "wrong value"),
        ((1, 0), 0, 0, "wrong value"),
        ((0, 0), np.nan, 1, "wrong value"),
        ((0, 0), 0, 1, "wrong pattern"),
        ((1, 0), 5.1 / 8.4, 2, "wrong pattern"),
    ],
)
def test_planted_faults_are_noticed(at, value, count, kind):
    values = np.array([[0, 0, 0], [5.1 / 8.4, 0, 3.3 / 8.4], [0, 0, 0]], np.float32)
    counts = (values != 0).astype(int)
    values[at], counts[at] = value, count
    expected = expect(NORMALISED, CASE.data).results["F"]
    fault = judge(tensors_of(NORMALISED)["F"], expected, values, counts, Counter())
    assert (fault and fault.kind) == kind


def lookup(places, where):
    """`y[m] = x[c[m]]` on the reference evaluator."""
    arguments = Tensor("x", "f64", "N"), Tensor("c", "i32", "M", points_into="N")
    statement = Assign("y", "m", Read("x", "").at(Read("c", "m")), where)
    operands = {"x": np.array([5.0, 6.0]), "c": np.array(places, np.int32)}
    data = Data({"N": 2, "M": 3}, {name: (values, np.ones(values.shape, bool)) for name, values in operands.items()})
    return Case(Program(arguments, (Tensor("y", "f64", "M"),), ("y",), (statement,)), Variant("reference"), data)


@pytest.mark.parametrize(
    ("drawn", "ran", "kind"),
    [
        ([1, -1, 0], [1, -1, 0], None),
        ([1, 2, 3], [1, 2, 3], None),
        ([1, -1, 0], [1, 0, 0], "refuses a right result"),
        ([1, 2, 3], [1, 1, 1], "gives no error"),
        ([1, 2, 3], [1, 1, 3], "wrong error"),
        ([1, 1, 1], [1, 2, 1], "raises Error the subscript outside"),
    ],
)
def test_a_run_on_other_subscripts_is_noticed(monkeypatch, drawn, ran, kind):
    guard = apply(">=", Read("c", "m"), Literal(0))
    monkeypatch.setattr(
        trial, "evaluate", lambda program, variant, _: evaluate(program, variant, lookup(ran, guard).data)
    )
    fault, _ = trial.try_case(lookup(drawn, guard))
    assert (fault and fault.kind) == kind


class Killer:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_crash_is_a_fault_and_the_next_case_runs(sandbox):
    assert sandbox.try_case(Killer())[0].kind == "crashes"
    assert sandbox.try_case(CASE)[1]["runs"] == 1


def test_a_failure_shrinks_to_a_script_that_runs(capsys):
    def fails_on_sums(case):
        return (Fault("planted", "") if " sum(" in str(case.program) else None), Counter()

    cases = (draw_cases(seed, Mix(irregular=1))[0] for seed in range(100))
    case = next(case for case in cases if " in range(" in str(case.program) and fails_on_sums(case)[0])
    small, _ = shrink(case, Fault("planted", ""), fails_on_sums)
    assert len(assignments(small.program.body)) < len(assignments(case.program.body))
    assert all(small.data.operands[tensor.name][0].size == 1 for tensor in small.program.arguments)
    exec(script(small), {})
    assert capsys.readouterr().out
