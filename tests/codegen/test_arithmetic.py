"""Every operation on every type, as scalars and as vectors, against NumPy."""

import itertools
import math
import re
from functools import partial

import numpy as np
import pytest

from sparsec.codegen import host
from sparsec.codegen.formulas.bits import convert
from sparsec.codegen.toolchain import Machine, host_machine
from sparsec.ir.loop import BLOCK, Load, Store
from sparsec.ir.scalar import Binary, BinaryOp, Const, Select, Unary, UnaryOp, equal
from sparsec.ir.storage import Buffer
from sparsec.ir.types import ELEMENT_TYPES, DType, Kind
from tests.codegen.kernels import assert_same, code_of, results

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::numpy.exceptions.ComplexWarning")
machines = pytest.mark.parametrize(("chip", "lanes"), [(None, 1), (None, 4), ("sm_80", 2)])

SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.3,
    -2.5,
    7.0,
    1e-40,
    1e-7,
    65519.0,
    65520.0,
    3e9,
    -1e30,
    math.inf,
    -math.inf,
    math.nan,
]
SHARED = {
    BinaryOp.ADD: np.add,
    BinaryOp.SUB: np.subtract,
    BinaryOp.MUL: np.multiply,
    BinaryOp.MIN: np.minimum,
    BinaryOp.MAX: np.maximum,
    BinaryOp.EQ: np.equal,
    BinaryOp.NE: np.not_equal,
    BinaryOp.LT: np.less,
    BinaryOp.LE: np.less_equal,
    BinaryOp.GT: np.greater,
    BinaryOp.GE: np.greater_equal,
    UnaryOp.NEG: np.negative,
    UnaryOp.ABS: np.abs,
    UnaryOp.RELU: lambda x: np.maximum(x, x.dtype.type(0)),
    UnaryOp.CONJ: lambda x: x,
}
BITWISE = {
    BinaryOp.AND: np.bitwise_and,
    BinaryOp.OR: np.bitwise_or,
    BinaryOp.XOR: np.bitwise_xor,
    UnaryOp.NOT: np.invert,
}


def samples(dtype):
    if dtype.kind is Kind.COMPLEX:
        return np.array([0, 1, 2j, -2.5 + 0.3j, 7 - 1e-7j, 300 + 1j], dtype.numpy)
    if dtype.kind is Kind.REAL:
        return np.array(SPECIAL).astype(dtype.numpy)
    highest = (1 << dtype.bits - 1) - 1
    return np.array([0, 1, -1, 2, -7, 100, highest, -highest - 1]).astype(dtype.numpy)


def pairs(data):
    return np.repeat(data, len(data)), np.tile(data, len(data))


def applied(op):
    return lambda x, y: Unary(op, x) if isinstance(op, UnaryOp) else Binary(op, x, y)


def outcomes(oracles, dtype, x, y, chip, lanes):
    found = results([applied(op) for op in oracles], (dtype, x), (dtype, y), chip=chip, lanes=lanes)
    for (op, oracle), actual in zip(oracles.items(), found, strict=True):
        yield op, actual, oracle(x) if isinstance(op, UnaryOp) else oracle(x, y)


@machines
@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.kind is not Kind.COMPLEX], ids=str)
def test_exact_operations(dtype, chip, lanes):
    oracles = SHARED | (BITWISE if dtype.kind <= Kind.INTEGER else {BinaryOp.DIV: np.divide, UnaryOp.SQRT: np.sqrt})
    if dtype is DType.BOOL:
        del oracles[BinaryOp.SUB], oracles[UnaryOp.NEG]
    for op, actual, expected in outcomes(oracles, dtype, *pairs(samples(dtype)), chip, lanes):
        assert_same(actual, expected, op)


@machines
@pytest.mark.parametrize("dtype", [DType.I32, DType.U32, DType.I64], ids=str)
def test_bits_and_quotients(dtype, chip, lanes):
    def unsigned(x):
        return [int(n) % (1 << dtype.bits) for n in x]

    oracles = {
        BinaryOp.SHL: np.left_shift,
        BinaryOp.SHR: np.right_shift,
        BinaryOp.FLOORDIV: lambda x, y: [a // int(b) for a, b in zip(unsigned(x), y, strict=True)],
        BinaryOp.MOD: lambda x, y: [a % int(b) for a, b in zip(unsigned(x), y, strict=True)],
        UnaryOp.POPCOUNT: lambda x: [n.bit_count() for n in unsigned(x)],
        UnaryOp.LEADING_ZEROS: lambda x: [dtype.bits - n.bit_length() for n in unsigned(x)],
        UnaryOp.TRAILING_ZEROS: lambda x: [(n & -n).bit_length() - 1 if n else dtype.bits for n in unsigned(x)],
    }
    counts = np.array([3, 31, 5, 2, 7, 10, 9, 4], dtype.numpy)
    for op, actual, expected in outcomes(oracles, dtype, samples(dtype), counts, chip, lanes):
        assert actual.tolist() == list(expected), op


def test_an_unused_quotient_by_zero_does_not_trap():
    (found,) = results([lambda x, y: Select(equal(y, 0), x, x // y)], (DType.I64, [6, 6]), (DType.I64, [0, 3]))
    assert found.tolist() == [6, 2]


def expected_cast(data, to):
    if data.dtype.kind in "biu" or to.kind is not Kind.INTEGER:
        return (data.real if data.dtype.kind == "c" and to.kind is Kind.REAL else data).astype(to.numpy)
    limits = np.iinfo(to.numpy)
    reals = data.astype(np.complex128).real.tolist()
    return np.array([0 if math.isnan(x) else int(min(max(x, limits.min), limits.max)) for x in reals], to.numpy)


@pytest.mark.parametrize(("chip", "lanes"), [(None, 1), (None, 4), ("sm_80", 1), ("sm_90", 2)])
@pytest.mark.parametrize("source", [*ELEMENT_TYPES, DType.U16, DType.U32], ids=str)
def test_casts(source, chip, lanes):
    data, targets = samples(source), [*ELEMENT_TYPES, DType.U32]
    found = results([partial(convert, element=to) for to in targets], (source, data), chip=chip, lanes=lanes)
    for to, actual in zip(targets, found, strict=True):
        assert_same(actual, expected_cast(data, to), to)


@pytest.mark.parametrize("machine", ["host", "plain host", "sm_80"])
@pytest.mark.parametrize("half", [DType.F16, DType.BF16], ids=str)
def test_halves_round_once_and_to_even(half, machine, monkeypatch):
    if machine == "plain host":
        monkeypatch.setattr(host, "host_machine", lambda: Machine("", host_machine().cpu, ""))
    chip = machine if machine.startswith("sm") else None
    every = np.arange(1 << 16, dtype=np.uint16).view(half.numpy)
    (widened,) = results([partial(convert, element=DType.F64)], (half, every), chip=chip)
    assert_same(widened, every.astype(np.float64))

    lower = np.flatnonzero(np.isfinite(widened[:-1]) & np.isfinite(widened[1:]))
    ties = (widened[lower] + widened[lower + 1]) / 2
    data = np.concatenate([ties * (1 - 2.0**-40), ties, ties * (1 + 2.0**-40)])
    (narrowed,) = results([partial(convert, element=half)], (DType.F64, data), chip=chip)
    np.testing.assert_array_equal(narrowed.view(np.uint16), np.concatenate([lower, lower + lower % 2, lower + 1]))


@pytest.mark.parametrize("triple", ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"])
def test_halves_need_no_library_on_a_plain_processor(triple, monkeypatch):
    machine = Machine(triple, "generic", "")
    monkeypatch.setattr(host, "host_machine", lambda: machine)
    body = []
    for source, half in itertools.product(ELEMENT_TYPES, (DType.F16, DType.BF16)):
        x = convert(Load(Buffer(f"x.{source}", source), BLOCK), half)
        body.append(Store(Buffer(f"y.{source}.{half}", source), BLOCK, convert(x * x + x, source)))
    assembly = machine.assembly(machine.optimize(code_of(body).unoptimized))
    assert not re.search(r"\t(callq|bl)\t", assembly)


@machines
def test_constants_and_selection_of_every_type(chip, lanes):
    numbers = {Kind.BOOL: True, Kind.INTEGER: 100, Kind.REAL: 0.1, Kind.COMPLEX: 0.1 - 2j}

    def choice(dtype, flag):
        other = convert(flag, dtype)
        return Select(flag, Const(numbers[dtype.kind], other.type), other)

    found = results([partial(choice, dtype) for dtype in DType], (DType.BOOL, [1, 0, 0, 1]), chip=chip, lanes=lanes)
    for dtype, actual in zip(DType, found, strict=True):
        assert_same(actual, np.array([numbers[dtype.kind], 0, 0, numbers[dtype.kind]], dtype.numpy), dtype)


@machines
@pytest.mark.parametrize("dtype", [DType.F32, DType.F64], ids=str)
def test_exp_log_and_tanh_are_within_four_ulp(dtype, chip, lanes):
    random, limits = np.random.default_rng(0), np.finfo(dtype.numpy)
    anywhere = random.integers(0, 1 << dtype.bits, 8000, np.uint64).astype(f"u{dtype.bytes}").view(dtype.numpy)
    spread = [random.uniform(-limit, limit, 8000) for limit in (1, 3, 1.2 * np.log(limits.max))]
    edges = [*SPECIAL, limits.max, limits.tiny, limits.smallest_subnormal, np.log(limits.max), 1 + limits.eps]
    x = np.concatenate([anywhere, *spread, edges]).astype(dtype.numpy)
    oracles = {UnaryOp.EXP: np.exp, UnaryOp.LOG: np.log, UnaryOp.TANH: np.tanh}
    found = results([partial(Unary, op) for op in oracles], (dtype, x), chip=chip, lanes=lanes)
    for (op, oracle), actual in zip(oracles.items(), found, strict=True):
        exact = oracle(x.astype(np.longdouble))
        rounded = exact.astype(dtype.numpy)
        finite = np.isfinite(rounded)
        assert_same(actual[~finite], rounded[~finite], op)
        assert np.max(abs(actual - exact)[finite] / abs(np.spacing(rounded[finite]))) <= 4, op


COMPLEX = {
    **{op: SHARED[op] for op in (BinaryOp.ADD, BinaryOp.SUB, BinaryOp.MUL, BinaryOp.EQ, BinaryOp.NE)},
    BinaryOp.DIV: np.divide,
    UnaryOp.NEG: np.negative,
    UnaryOp.CONJ: np.conj,
    UnaryOp.ABS: np.abs,
    UnaryOp.SQRT: np.sqrt,
    UnaryOp.EXP: np.exp,
    UnaryOp.LOG: np.log,
    UnaryOp.TANH: np.tanh,
}


@machines
@pytest.mark.parametrize("dtype", [DType.C64, DType.C128], ids=str)
def test_complex_operations(dtype, chip, lanes):
    random, limits = np.random.default_rng(1), np.finfo(dtype.numpy)
    parts = [0.0, -0.0, 1, -1, 1e-6, -0.4, 3, 40, -1e6, 1e14]
    grid = [complex(*pair) for pair in itertools.product(parts, parts)]
    extremes = [limits.max / 4 + 1j, -limits.max / 2, limits.tiny * (3 + 4j), math.inf, -math.inf]
    x = np.concatenate([grid, random.normal(size=(200, 2)) @ [2, 2j], extremes]).astype(dtype.numpy)
    y = np.concatenate([x[:50], random.permutation(x[50 : -len(extremes)]), [limits.max / 4 * (1 + 1j), 1, 1, 1, 1]])
    for op, actual, expected in outcomes(COMPLEX, dtype, x, y.astype(dtype.numpy), chip, lanes):
        finite = np.isfinite(expected)
        assert not np.isfinite(actual[~finite]).any(), op
        np.testing.assert_allclose(actual[finite], expected[finite], 8 * limits.eps, limits.tiny / 1e6, err_msg=str(op))
