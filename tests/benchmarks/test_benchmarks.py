"""The benchmarks, at tiny sizes: that they still run, and that they notice what is wrong."""

import ctypes
import pickle
from enum import IntEnum
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
from scipy.sparse.linalg import spsolve_triangular

from sparsec.runtime.devices.library import codes
from sparsec.runtime.devices.library.stand_in.cusparse import Cusparse
from sparsec.runtime.devices.library.stand_in.handle_table import HandleTable
from sparsec.runtime.devices.library.stand_in.matrices import DenseVector, SparseMatrix
from tests.benchmarks import cusparse, matrices, programs
from tests.benchmarks.goals import Limit, Ratio, outcome
from tests.benchmarks.harness import LIBGEN, Absent, Compiled, Machine
from tests.benchmarks.suites import SUITES

TINY = Machine("cpu", tiny=True, budget=0)


class Quick(Machine):
    """Other tests are about the default pipeline, which takes far longer to compile."""

    def compile(self, spec, pipeline=None):
        self.compiled.add(Compiled(spec, pipeline))
        shorter = {None: None if "f16" in str(spec) else "fill-values{optional},sparsification", LIBGEN: "gpu-libgen"}
        return super().compile(spec, shorter.get(pipeline, pipeline))


class Solving(Cusparse):
    """With SpSV, which only the benchmarks call."""

    SpMatAttribute, FillMode = IntEnum("_", "FILL_MODE DIAG_TYPE", start=0), IntEnum("_", "LOWER UPPER", start=0)
    DiagType, SpSVAlg = IntEnum("_", "NON_UNIT UNIT", start=0), IntEnum("_", "DEFAULT", start=0)

    def sp_mat_set_attribute(self, matrix, attribute, data, size):
        vars(self).setdefault("attributes", {})[matrix, attribute] = ctypes.c_int.from_address(data).value

    def sp_sv_create_descr(self):
        return self.handles.add(SimpleNamespace())

    def sp_sv_destroy_descr(self, analysis):
        self.handles.remove(analysis, SimpleNamespace)

    def sp_sv_buffer_size(self, handle, operation, alpha, matrix, b, x, element, algorithm, analysis):
        return 8

    def sp_sv_analysis(self, handle, operation, alpha, matrix, b, x, element, algorithm, analysis, workspace):
        fill, diagonal = (self.attributes[matrix, each] for each in self.SpMatAttribute)
        triangle = self.handles.get(matrix, SparseMatrix).matrix(self.handles)
        solve = partial(spsolve_triangular, triangle, lower=not fill, unit_diagonal=bool(diagonal))
        self.handles.get(analysis, SimpleNamespace).solve = solve

    def sp_sv_solve(self, handle, operation, alpha, matrix, b, x, element, algorithm, analysis):
        b, x = (self.handles.get(each, DenseVector).view(self.handles) for each in (b, x))
        x[:] = self.handles.get(analysis, SimpleNamespace).solve(b)


@pytest.fixture
def stand_in(monkeypatch):
    """The simulator's stand-in for cuSPARSE, on the host's memory, where the baselines' arrays lie without a GPU."""
    memory = SimpleNamespace(view=lambda at, nbytes: np.frombuffer((ctypes.c_char * nbytes).from_address(at), np.uint8))
    library = Solving(HandleTable(memory))
    vars(library).update(vars(codes))

    def softmax(machine, a, values, lanes):
        def work():
            for row in filter(len, np.split(values, a.indptr[1:-1])):
                row[:] = scipy.special.softmax(row)

        return machine.baseline(work)

    monkeypatch.setattr(cusparse, "bindings", lambda machine: library)
    monkeypatch.setattr(programs, "softmax", softmax)


def first_cases():
    """A suite for both kinds of target runs on the CPU, which is quicker."""
    for suite in SUITES:
        target = "cpu" if "cpu" in suite.targets else "sim"
        yield pytest.param(suite, target, id=f"{suite.name}-{target}")


@pytest.mark.slow
@pytest.mark.parametrize(("suite", "target"), list(first_cases()))
def test_the_first_case_of_each_suite_is_right(suite, target, stand_in, monkeypatch):
    case, compiled = next(iter(suite.cases(Quick(target, tiny=True, budget=0)))), set()
    monkeypatch.setattr(Quick, "compiled", compiled, raising=False)
    try:
        row = case.run()
    except ModuleNotFoundError as missing:
        pytest.skip(str(missing))
    assert not row.failed
    assert row.figures or row.sides
    if case.ahead and suite.name != "pruned":
        assert compiled == set(case.ahead)
    if suite.name in ("spmv", "spmm", "sddmm", "spsv", "attention") and target == "sim":
        assert not row.absent and all(goal.value(vars(row), "median") for goal in suite.goals)


@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: f"{suite.name}-{suite.targets[0]}")
def test_cases_have_labels_of_their_own_and_can_be_sent_to_a_worker(suite):
    cases = pickle.loads(pickle.dumps(list(suite.cases(Machine(suite.targets[0], tiny=True)))))
    assert len({case.labels for case in cases}) == len(cases) > 0


@pytest.mark.parametrize(
    ("name", "rows", "entries"),
    [("laplace5", 36, 5 * 36 - 4 * 6), ("stencil27", 64, 10**3), ("fem3", 24, 9 * 4**3)],
)
def test_the_stencils_are_symmetric_and_have_their_entries(name, rows, entries):
    matrix = matrices.matrix(TINY, name, "f32")
    assert (matrix.shape, matrix.nnz) == ((rows, rows), entries)
    assert matrix.has_canonical_format and not ((matrix != 0) != (matrix != 0).T).nnz


def test_rmat_is_skewed_and_uniform_is_not():
    skewed, even = (np.diff(matrices.matrix(TINY, name, "f32").indptr) for name in ("rmat", "uniform"))
    assert skewed.max() > 2.5 * skewed.mean() and even.max() == 4 and even.mean() > 3.5


def test_a_variant_counts_once_however_many_rows_it_has():
    def row(variant, ratio):
        return {"matrix": "", "variant": variant, "sides": {"ours": {"median": 1}, "baseline": {"median": ratio}}}

    rows = [row("a", 0.5), row("a", 2), row("b", 9)]
    found = outcome(Ratio("ours", "baseline", mean=2.9, each=1, by_variant=True), rows)
    assert (found["mean"], found["verdict"]) == (pytest.approx(3), "met")


def absent():
    raise Absent("not here")


def test_only_sides_that_are_right_are_timed():
    expected, out = np.arange(1.0, 5), np.arange(1.0, 5)
    sides = {
        "right": lambda: TINY.baseline(expected.copy),
        "off": lambda: TINY.baseline(lambda: expected + 1e-3),
        "nan": lambda: TINY.baseline(lambda: expected * np.nan),
        "idle": lambda: TINY.baseline(lambda: None, out),
        "broken": lambda: 1 / 0,
        "missing": absent,
    }
    row = TINY.race(sides, expected, 1e-6)
    assert (list(row.sides), list(row.failed)) == (["right"], ["off", "nan", "idle", "broken"])
    assert row.absent == {"missing": "not here"}


@pytest.mark.parametrize(
    ("goal", "verdict"),
    [
        (Ratio("ours", "baseline", mean=1.9, each=1), "met"),
        (Ratio("ours", "baseline", mean=2.1), "MISSED"),
        (Ratio("ours", "baseline", each=1.1), "MISSED"),
        (Ratio("ours", "baseline", each=3, only=("b",)), "met"),
        (Ratio("ours", "rare", each=1), "incomplete"),
        (Ratio("ours", "nobody", each=1), "not measured"),
        (Limit("cost", "", 2), "met"),
        (Limit("cost", "", 1.5), "MISSED"),
    ],
)
def test_verdicts(goal, verdict):
    def row(matrix, cost, **seconds):
        sides = {name: {"median": median} for name, median in seconds.items()}
        return {"matrix": matrix, "sides": sides, "figures": {"cost": cost}}

    assert (
        outcome(goal, [row("a", 1, ours=1, baseline=1), row("b", 2, ours=1, baseline=4, rare=2)])["verdict"] == verdict
    )
