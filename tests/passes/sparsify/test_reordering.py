"""Results in another order or format on the CPU, at sizes that take several tasks, plain and bound."""

import numpy as np
import pytest

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source
from sparsec.ir.loop import Kernel
from sparsec.ir.node import find
from sparsec.ir.steps import Branch, Prepare
from sparsec.runtime.storage.packing import pack
from tests.passes.sparsify.conversions import Conversion
from tests.support import check, random_csr

WIDE = "posWidth = 64, crdWidth = 64"
DECLARATIONS = f"""
encoding WideRows {{ map = (i, j) -> (i : compressed, j : compressed), {WIDE} }}
encoding WideList {{ map = (i, j) -> (j : compressed(nonunique), i : singleton), {WIDE} }}
encoding Fibres {{ map = (i, j, k) -> (k : dense, j : compressed, i : compressed) }}
encoding Slices {{ map = (i, j, k) -> (i : compressed, k : compressed(nonunique), j : singleton) }}
"""


def copy(source, result, rank=2):
    shape, point = ", ".join("LMN"[:rank]), ", ".join("ijk"[:rank])
    signature = f"(A: f64[{shape}] {source}) -> (B: f64[{shape}] {result})"
    return f"{DECLARATIONS} kernel copy{signature} {{ B[{point}] = A[{point}] }}"


def skewed(rng, shape, count):
    """Hubs at either end, and long stretches with no entry."""
    coords = [(rng.beta(0.3, 0.3, count) * (extent - 1)).astype(np.int64) for extent in shape]
    coords = np.array(coords)[:, np.lexsort(coords[::-1])]
    coords = coords[:, np.diff(coords, prepend=-1).any(0)]
    return sparsec.Tensor(coords, rng.integers(0, 1 << 20, coords.shape[1]).astype(float), shape)


@pytest.mark.parametrize(
    ("source", "result", "shape"),
    [
        ("csr", "csc", (9000, 5000)),
        ("csr", "coo", (90_000, 500)),
        ("coo", "csr", (90_000, 500)),
        ("dcsr", "csr", (90_000, 500)),
        ("csc", "dcsr", (700_000, 3000)),
        ("WideRows", "WideList", (1 << 41, 1 << 40)),
        ("csf", "Fibres", (300, 70_000, 200)),
        ("csf", "Slices", (300, 200, 100)),
    ],
)
def test_storage_is_the_hosts(monkeypatch, source, result, shape):
    rng, convert = np.random.default_rng(0), Conversion(copy(source, result, len(shape)), may_bind=True)
    for given in *(skewed(rng, shape, count) for count in (0, 1, 4200, 240_000)), skewed(rng, [1] * len(shape), 1):
        wanted = pack(convert.result, given).arrays
        for threads, is_bound in (1, False), (7, False), (3, True):
            monkeypatch.setattr(convert.device, "processors", threads)
            np.testing.assert_equal(convert.buffers(given, is_bound), wanted)


@pytest.mark.parametrize(
    ("source", "result", "value"),
    [
        ("f64[N, N] coo", "c64[N, N] csc", "x[i] * A[i, j]"),
        ("f64[N, N] csr", "f64[N, N] csc", "A[i, j] where j <= i"),
        ("f64[N, N] csr", "bool[N, N] dcsc", "A[i, j] > 0"),
        ("f64[N, N] csc", "f64[N, N] bsr(2, 2)", "A[i, j]"),
    ],
)
def test_other_results_are_computed_and_then_converted(source, result, value):
    spec = f"kernel staged(A: {source}, x: f64[N]) -> (B: {result}) {{ B[i, j] = {value} }}"
    check(spec, "cpu", A=random_csr(30, 30), x=np.arange(30.0))


def test_a_bound_operand_takes_new_values():
    matrix = random_csr(40, 30)
    bound = sparsec.compile(copy("csr", "csc"), "cpu").bind(A=matrix)
    bound().data[:] = 0
    np.testing.assert_array_equal(bound().toarray(), matrix.toarray())
    bound.update(A=matrix.data * 3)
    np.testing.assert_array_equal(bound().toarray(), matrix.toarray() * 3)


@pytest.mark.parametrize(
    ("source", "result", "plain", "bound"), [("csr", "csc", 3, 1), ("csr", "coo", 2, 0), ("coo", "csr", 1, 0)]
)
def test_launches_in_a_call(source, result, plain, bound):
    program = compile_source(Source("test.spec", copy(source, result)), Options("cpu", may_bind=True)).lowered
    (choice,) = (step for step in program.steps if isinstance(step, Branch))
    sides = ([step for step in side if not isinstance(step, Prepare)] for side in (choice.if_false, choice.if_true))
    assert [sum(isinstance(step, Kernel) for step in side) for side in sides] == [plain, bound]
    assert find(choice.if_true, Prepare)


@pytest.mark.parametrize(("monoid", "sign"), [("max", -1), ("min", 1)])
def test_column_extremes_are_scattered_and_see_their_gaps(monoid, sign):
    spec = f"kernel extremes(A: f64[M, N] csr) -> (y: f64[N]) {{ y[j] = {monoid}(i: A[i, j]) }}"
    remarks = compile_source(Source("test.spec", spec), Options("cpu")).remarks
    assert any("updated in place" in each.text for each in remarks)
    matrix, extremes = sign * abs(random_csr(400, 300, density=0.998)), sparsec.compile(spec, "cpu")
    matrix.data[7] = np.nan
    np.testing.assert_array_equal(extremes(A=matrix), getattr(matrix.toarray(), monoid)(0))
    np.testing.assert_array_equal(extremes(A=matrix[:0]), np.full(300, sign * np.inf))
