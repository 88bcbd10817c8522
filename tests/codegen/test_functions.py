"""The accuracy and the special cases of functions, powers and integer division, against NumPy's extended precision."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import scipy.special

from sparsec.codegen.host import HostWriter
from sparsec.ir.scalar import Binary, BinaryOp, Unary, UnaryOp, constant
from sparsec.ir.types import DType
from tests.codegen.kernels import assert_same, results

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
reals = pytest.mark.parametrize(
    ("dtype", "machine"),
    [*itertools.product([DType.F32, DType.F64], ["vectors", "sim"]), (DType.F64, "no multiply-add")],
    ids=str,
)

COUNT = 3000
SPECIAL = [sign * size for size in (0.0, 0.5, 1, 2, 2.5, 3, 1e-40, 1e30, math.inf, math.nan) for sign in (1, -1)]
FUNCTIONS = {
    UnaryOp.SIN: np.sin,
    UnaryOp.COS: np.cos,
    UnaryOp.LOG1P: np.log1p,
    UnaryOp.EXPM1: np.expm1,
    UnaryOp.SIGMOID: lambda x: 1 / (1 + np.exp(-x)),
    UnaryOp.SIGN: np.sign,
}
OF_REALS = {UnaryOp.ERF: lambda x: scipy.special.erf(x.astype(float)), UnaryOp.FLOOR: np.floor, UnaryOp.CEIL: np.ceil}


@pytest.fixture
def computed(machine, monkeypatch):
    if machine == "no multiply-add":
        monkeypatch.setattr(HostWriter, "has_multiply_add", property(lambda _: False, lambda *_: None))
    return partial(results, chip="sm_80" if machine == "sim" else None, lanes=4 if machine == "vectors" else 1)


def any_bits(random, dtype):
    return random.integers(0, 1 << dtype.bits, COUNT, np.uint64).astype(f"u{dtype.bytes}").view(dtype.numpy)


def assert_within(ulps, actual, exact, what):
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    assert_same(actual[~finite], rounded[~finite], what)
    assert_same(np.signbit(actual[exact == 0]), np.signbit(rounded[exact == 0]), what)
    assert np.max(abs(actual - exact)[finite] / abs(np.spacing(rounded[finite]))) <= ulps, what


@reals
def test_functions_are_within_three_ulps(dtype, computed):
    random, limits = np.random.default_rng(0), np.finfo(dtype.numpy)
    spread = [random.uniform(-limit, limit, COUNT) for limit in (1, 7, 1.2 * np.log(limits.max), 2e7)]
    near_zeros = np.round(2 ** random.uniform(0, 30, COUNT)) * np.arccos(np.longdouble(0))
    edges = [limits.max, limits.smallest_subnormal, np.log(limits.max) - 1e-5, 6381956970095103 * 2.0**797]
    x = np.concatenate([any_bits(random, dtype), *spread, near_zeros, edges, SPECIAL]).astype(dtype.numpy)
    oracles = FUNCTIONS | OF_REALS
    found = computed([partial(Unary, op) for op in oracles], (dtype, x))
    for (op, oracle), actual in zip(oracles.items(), found, strict=True):
        assert_within(3, actual, oracle(x.astype(np.longdouble)), op)


@reals
def test_powers_are_within_an_ulp_and_exact_where_they_can_be(dtype, computed):
    random, reach = np.random.default_rng(1), 1.2 * np.log(np.finfo(dtype.numpy).max)
    bases = np.concatenate(
        [abs(any_bits(random, dtype)), random.uniform(0.5, 2, COUNT), 1 + random.normal(0, 1e-6, 99)]
    )
    pairs = [*zip(bases, random.uniform(-reach, reach, len(bases)) / np.log(bases), strict=True)]
    pairs += [*itertools.product(SPECIAL, SPECIAL), *itertools.product(range(-40, 40), range(-5, 35))]
    x, y = np.array(pairs, dtype.numpy).T
    literals = [-2, -0.5, 0, 1.5, 4, 5]
    formulas = [lambda x, _, n=n: Binary(BinaryOp.POW, x, constant(n, x.type)) for n in literals]
    general, *others = computed([partial(Binary, BinaryOp.POW), *formulas], (dtype, x), (dtype, y))
    exact = np.power(x.astype(np.longdouble), y.astype(np.longdouble))
    assert_within(1, general, exact, "x ** y")
    is_held = (exact == exact.astype(dtype.numpy)) & (y % 1 == 0)
    assert_same(general[is_held], exact[is_held].astype(dtype.numpy))
    for literal, actual in zip(literals, others, strict=True):
        assert_within(3, actual, np.power(x.astype(np.longdouble), literal), literal)


@pytest.mark.parametrize(("dtype", "chip", "lanes"), [(DType.C64, None, 2), (DType.C128, "sm_80", 1)], ids=str)
def test_complex_functions(dtype, chip, lanes):
    parts, eps = [0.0, 1e-9, -0.4, 1, -2, 30, 710.1, -1e20], np.finfo(dtype.numpy).eps
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype.numpy)
    w = np.resize(np.array([0, 2, -0.5, 0.3 + 0.1j, 1j], dtype.numpy), len(z))
    oracles = FUNCTIONS | {UnaryOp.LOG1P: lambda z: scipy.special.log1p(z.astype(complex)), UnaryOp.IMAG: np.imag}
    formulas = [*(lambda z, _, op=op: Unary(op, z) for op in oracles), partial(Binary, BinaryOp.POW)]
    *found, power = results(formulas, (dtype, z), (dtype, w), chip=chip, lanes=lanes)
    for (op, oracle), actual in zip(oracles.items(), found, strict=True):
        exact = oracle(z.astype(np.clongdouble)).astype(actual.dtype)
        finite = np.isfinite(exact)
        assert op is UnaryOp.SIGMOID or not np.isfinite(actual[~finite]).any(), op
        np.testing.assert_allclose(actual[finite] / 4, exact[finite] / 4, 4 * eps, 1e-37, err_msg=str(op))
    exact = np.power(z.astype(np.clongdouble), w).astype(dtype.numpy)
    np.testing.assert_allclose(power[np.isfinite(exact)], exact[np.isfinite(exact)], 100 * eps)


@pytest.mark.parametrize(("chip", "lanes"), [(None, 4), ("sm_80", 2)])
@pytest.mark.parametrize("dtype", [DType.I32, DType.I64], ids=str)
def test_integers_divide_and_wrap_as_in_numpy(dtype, chip, lanes):
    numbers = [dtype.lowest, dtype.lowest + 1, -7, -6, -2, -1, 0, 1, 2, 3, 6, 63, dtype.highest]
    x, y = np.array(list(itertools.product(numbers, numbers)), dtype.numpy).T
    cases = {partial(Binary, BinaryOp.QUOTIENT): x // y, partial(Binary, BinaryOp.REMAINDER): x % y}
    cases[lambda x, y: Binary(BinaryOp.POW, x, y & dtype.highest)] = x ** (y & dtype.highest)
    for n in (-3, 0, 3, 8):
        cases[lambda x, _, n=n: Binary(BinaryOp.QUOTIENT, x, constant(n, x.type))] = x // n
        cases[lambda x, _, n=n: Binary(BinaryOp.REMAINDER, x, constant(n, x.type))] = x % n
        cases[lambda x, _, n=n: Binary(BinaryOp.POW, x, constant(n * n, x.type))] = x ** (n * n)
    for actual, expected in zip(
        results(cases, (dtype, x), (dtype, y), chip=chip, lanes=lanes), cases.values(), strict=True
    ):
        assert_same(actual, expected)
