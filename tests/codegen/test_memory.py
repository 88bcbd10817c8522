"""Loads, stores, searches and atomic updates."""

import functools

import numpy as np
import pytest

from sparsec.codegen.formulas.bits import convert
from sparsec.ir.loop import (
    BLOCK,
    THREAD,
    Barrier,
    Broadcast,
    CompareAndSwap,
    Horizontal,
    If,
    Load,
    Pack,
    Scratch,
    Search,
    Store,
    Update,
)
from sparsec.ir.monoids import Monoid
from sparsec.ir.scalar import ZERO, Const, Var, cast, constant, equal
from sparsec.ir.storage import Buffer, Space
from sparsec.ir.types import ELEMENT_TYPES, DType, Kind
from tests.codegen.kernels import assert_same, code_of, run

chips = pytest.mark.parametrize("chip", [None, "sm_80", "sm_90"])
every_type = pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
ORACLES = {
    Monoid.SUM: np.add,
    Monoid.PROD: np.multiply,
    Monoid.MIN: np.minimum,
    Monoid.MAX: np.maximum,
    Monoid.ANY: np.logical_or,
    Monoid.ALL: np.logical_and,
}


def numbers(dtype, count):
    values = np.arange(1, count + 1)
    if dtype is DType.BOOL:
        return values % 3 > 0
    return (values * (1 - 2j) if dtype.kind is Kind.COMPLEX else values).astype(dtype.numpy)


def monoids_of(dtype):
    if dtype is DType.BOOL:
        return list(ORACLES)
    return [Monoid.SUM, Monoid.PROD, *([] if dtype.kind is Kind.COMPLEX else [Monoid.MIN, Monoid.MAX])]


@pytest.mark.parametrize("chip", [None, "sm_80"])
@pytest.mark.parametrize("streaming", [False, True])
@every_type
def test_masked_accesses_touch_nothing_else(dtype, streaming, chip):
    source, n, data = Buffer("source", dtype), Var("n"), numbers(dtype, 10)
    ramp = Pack(tuple(map(Const, range(4))))
    inside = ramp + Broadcast(n - 2, 4) < Broadcast(n, 4)
    zero = dtype.numpy.type(0)
    loads = {
        Load(source, n - 7, n > 0): [data[3]],
        Load(source, n << 40, n < 0): [zero],
        Load(source, n - 6, n > 0, 4, True): data[4:8],
        Load(source, n - 10, lanes=8, aligned=True): data[:8],
        Load(source, n - 7, lanes=3, aligned=True): data[3:6],
        Load(source, n - 9, lanes=4): data[1:5],
        Load(source, n + 2, n < 0, 4, True): [zero] * 4,
        Load(source, n - 2, inside, 4, True): [*data[8:], zero, zero],
        Load(source, convert(ramp * 3, DType.U8)): data[::3],
        Load(source, ramp * 9, inside): [data[0], data[9], zero, zero],
    }
    values, body = {"source": data, "n": 10}, []
    for number, load in enumerate(loads):
        values[f"loaded{number}"] = np.ones(load.type.lanes, dtype.numpy)
        value = Load(source, load.index, load.mask, load.lanes, load.aligned, streaming)
        body.append(Store(Buffer(f"loaded{number}", dtype), ZERO, value, aligned=True, streaming=streaming))
    target, first = Buffer("target", dtype), Load(source, ZERO, lanes=4)
    values["target"] = np.zeros(10, dtype.numpy)
    body += [
        Store(target, n - 2, first, inside, streaming=streaming),
        Store(target, ramp * 2, first, streaming=streaming),
        Store(target, n - 6, first, n < 0, aligned=True, streaming=streaming),
    ]
    run(body, values, chip)
    for number, expected in enumerate(loads.values()):
        assert_same(values[f"loaded{number}"], np.array(expected, dtype.numpy), number)
    stored = [data[0], zero, data[1], zero, data[2], zero, data[3], zero, data[0], data[1]]
    assert_same(values["target"], np.array(stored, dtype.numpy))


def test_aligned_accesses_are_wide_and_read_only_ones_skip_coherence():
    source, target = Buffer("source", DType.F32), Buffer("target", DType.F32)
    plain = Load(source, THREAD * 4, lanes=4, aligned=True)
    masked = Load(source, THREAD * 8, Var("n") > THREAD, 4, aligned=True, streaming=True)
    body = [
        Store(target, THREAD * 4, plain + masked, aligned=True, streaming=True),
        Update(target, THREAD * 8, Monoid.SUM, plain, atomic=True, aligned=True),
    ]
    ptx = code_of(body, "sm_90", threads=32).assembly
    for instruction in ("ld.global.nc.v4", "ld.global.cs.nc.v4", "st.global.cs.v4", "red.global.add.v4.f32"):
        assert instruction in ptx
    assert "bra" not in ptx


@chips
def test_search_finds_the_first_place_that_is_not_below(chip):
    keys, found = np.array([1, 3, 3, 3, 8, 200], np.uint8), np.zeros((2, 260), np.int64)
    search = functools.partial(Search, Buffer("keys", DType.U8), key=BLOCK)
    body = [
        Store(Buffer("found", DType.I64), BLOCK, search(ZERO, Const(6))),
        Store(Buffer("found", DType.I64), BLOCK + 260, search(Const(2), Const(2))),
    ]
    run(body, {"keys": keys, "found": found}, chip, blocks=260)
    np.testing.assert_array_equal(found, [np.searchsorted(keys, range(260)), [2] * 260])


@pytest.mark.parametrize(
    ("chip", "wants_previous"), [(None, False), ("sm_80", True), ("sm_80", False), ("sm_90", False)]
)
@every_type
def test_atomic_updates(dtype, wants_previous, chip):
    blocks, threads, lanes = (2, 3, 2) if chip else (6, 1, 2)
    choices = {Kind.BOOL: [0, 1], Kind.COMPLEX: [1, 1j, -1]}.get(dtype.kind, [1, 2, -1])
    data = np.random.default_rng(2).choice(choices, (blocks * threads, lanes)).astype(dtype.numpy)
    if dtype.kind is Kind.REAL:
        data[5, 1] = np.nan
    if dtype is DType.BOOL:
        data[:, 0] = chip is None
    place = (BLOCK * threads + THREAD) * lanes
    value, values, body = Load(Buffer("data", dtype), place, lanes=lanes), {"data": data}, []
    for monoid in monoids_of(dtype):
        values[monoid.name] = np.full(lanes, monoid.identity(dtype).value, dtype.numpy)
        previous = Var(f"previous.{monoid.name}", value.type) if wants_previous else None
        body.append(Update(Buffer(monoid.name, dtype), ZERO, monoid, value, True, True, previous))
    run(body, values, chip, blocks, threads)
    for monoid in monoids_of(dtype):
        with np.errstate(invalid="ignore"):
            assert_same(values[monoid.name], functools.reduce(ORACLES[monoid], data), monoid)


@chips
@pytest.mark.parametrize("dtype", [DType.I32, DType.U64, DType.F32, DType.C64], ids=str)
def test_contended_sums_hand_out_each_previous_value_once(dtype, chip):
    blocks, threads = (4, 64) if chip else (200_000, 1)
    ticket = Var("ticket", dtype)
    body = [
        Update(Buffer("count", dtype), ZERO, Monoid.SUM, constant(1, dtype), atomic=True, previous=ticket),
        Store(Buffer("tickets", DType.I64), BLOCK * threads + THREAD, cast(ticket, DType.I64)),
    ]
    values = {"count": np.zeros(1, dtype.numpy), "tickets": np.zeros(blocks * threads, np.int64)}
    run(body, values, chip, blocks, threads)
    np.testing.assert_array_equal(np.sort(values["tickets"]), np.arange(blocks * threads))


@chips
def test_one_swap_wins(chip):
    previous, owner = Var("previous", DType.I64), Buffer("owner", DType.I64)
    body = [
        CompareAndSwap(previous, owner, ZERO, Const(-1), BLOCK),
        Store(Buffer("won", DType.BOOL), BLOCK, equal(previous, -1)),
    ]
    values = {"owner": np.array([-1]), "won": np.zeros(50, bool)}
    run(body, values, chip, blocks=50)
    assert np.flatnonzero(values["won"]).tolist() == values["owner"].tolist()


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64, DType.I64, DType.F16, DType.I8], ids=str)
def test_atomics_in_shared_memory(dtype):
    total = Buffer("total", dtype, Space.WORKGROUP)
    body = [
        Scratch(total, 4),
        If(THREAD < 4, (Store(total, THREAD, constant(0, dtype)),)),
        Barrier(),
        Update(total, THREAD % 2, Monoid.SUM, constant(1, dtype), atomic=True),
        Update(total, Const(2), Monoid.MAX, cast(THREAD, dtype), atomic=True),
        Barrier(),
        Store(Buffer("out", dtype), THREAD, Load(total, THREAD, THREAD < 3), THREAD < 3),
    ]
    values = {"out": np.zeros(3, dtype.numpy)}
    run(body, values, "sm_80", threads=41)
    assert values["out"].tolist() == [21, 20, 40]


@chips
def test_lanes_that_name_one_element_all_count(chip):
    index = Pack((Const(1), Const(0), Const(1)))
    value = Load(Buffer("data", DType.C64), ZERO, lanes=3)
    body = [
        Update(Buffer("out", DType.C64), index, Monoid.SUM, value),
        Store(Buffer("out", DType.C64), Const(2), Horizontal(Monoid.PROD, value)),
    ]
    values = {"data": np.array([1, 2j, 4], np.complex64), "out": np.zeros(3, np.complex64)}
    run(body, values, chip)
    assert values["out"].tolist() == [2j, 5, 8j]
