"""A quick part of `python -m tests.planted_faults`."""

import numpy as np
import pytest

from tests.planted_faults import CHECKS, FAULTS, Score, long_cases, sample_cases, small_graphs


@pytest.mark.slow
def test_right_results_pass_and_planted_faults_do_not():
    score, rng = Score(), np.random.default_rng(0)
    for case in (*sample_cases(dict([small_graphs().popitem()]), rng), *long_cases(100_000, rng)):
        score.add(case, "cpu", rng, singles=2)
    assert not score.false_alarms
    assert len(score.planted) == 2 * len(FAULTS) and min(score.planted.values()) > 15
    gross = [label for _, (fault, _), label in score.missed if fault != "scaled by 1.001"]
    assert all(label.endswith("residual (f64)") for label in gross), gross  # A converged one is all rounding.
    near_rounding = ("(f16)", "residual (f64)", "change (f64)")
    others = [(check, extent) for check, (_, extent), label in score.missed if not label.endswith(near_rounding)]
    assert all(extent == "one" for _, extent in others)  # An element whose terms cancel.
    assert len(others) <= 0.05 * len(CHECKS) * score.planted["scaled by 1.001", "one"]
