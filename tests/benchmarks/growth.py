"""Work follows the entries: what eight times the input costs, for statements whose plain reading is quadratic."""

import warnings
from functools import partial
from itertools import pairwise

import numpy as np
import scipy.sparse

from sparsec.bench.timing import in_turns
from sparsec.bench.trial import Trial
from tests.benchmarks.costs import counting_memory
from tests.benchmarks.goals import Limit
from tests.benchmarks.growth_cases import STATEMENTS
from tests.benchmarks.harness import CPU, GPU, Case, Row, Suite, checked

ROWS, FACTOR = 100_000, 8
_TOLERANCE = 1e-9


def assert_right(result, expected):
    if scipy.sparse.issparse(expected):
        assert result.shape == expected.shape and not (abs(result - expected) > _TOLERANCE * abs(expected)).nnz
    else:
        checked(np.asarray(result, float), np.asarray(expected, float), _TOLERANCE)


def checked_trial(machine, statement, rows):
    """Nothing is bound, so each run does all the work. Also gives the most bytes that one holds."""
    inputs, kernel = statement.make(rows), machine.compile(statement.spec)
    with counting_memory(machine.device) as memory:
        trial = Trial(kernel, inputs, bound=())
    assert_right(trial.returned()[0], statement.answer(**inputs))
    return trial, memory.peak


def growth(machine, name):
    sizes = [machine.size(ROWS // FACTOR, 12) * FACTOR**step for step in range(3)]
    with warnings.catch_warnings(action="error"):  # No statement here needs a sweep, or runs out of rounds.
        trials, memories = zip(*(checked_trial(machine, STATEMENTS[name], rows) for rows in sizes), strict=True)
        timings = in_turns([trial.time for trial in trials], machine.budget, machine.size(3, 1))
    small, middling, large = (timing.median for timing in timings)
    times = {"time": middling * 1e3, "up to it": middling / small, "beyond it": large / middling}
    return Row(figures=times | {"memory": max(later / earlier for earlier, later in pairwise(memories))})


def cases(machine):
    return [Case(name, "", partial(growth, machine, name)) for name in STATEMENTS]


SUITES = (
    Suite(
        "growth",
        f"the time at {ROWS:,} rows, and how it grows from 1/{FACTOR} of them and to {FACTOR} times as many",
        GPU + CPU,
        cases,
        # The largest operands fall out of the caches. Anything quadratic would show as 64.
        (Limit("time", " ms"), *(Limit(figure, "x", 2 * FACTOR) for figure in ("up to it", "beyond it", "memory"))),
    ),
)
