"""The CPU's interpreter of steps: its integers, its memory, and when it stops for Python."""

import ctypes
import gc
import os
import pickle
import random
import signal
import threading
import tracemalloc
import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import sparsec
from sparsec import Error
from sparsec.ir.encodings import dense
from sparsec.ir.scalar import ON_INTEGERS, ONE, TRUE, ZERO, Binary, Cast, Const, Select, Unary, UnaryOp, Var
from sparsec.ir.steps import Alias, Allocate, Branch, Check, Define, Launch, Loop, Prepare, Read
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.types import DType
from sparsec.manifest.manifest import Manifest, Origin
from sparsec.runtime.devices.host import HostDevice
from sparsec.runtime.devices.host.native import heap
from sparsec.runtime.devices.host.native.table import Stop
from sparsec.runtime.devices.host.runtime import runtime
from sparsec.runtime.executor.executable import load
from sparsec.runtime.executor.formulas import formula
from sparsec.runtime.executor.host_executor import HostExecutor

N, ROOM = Var("N"), Var("room")
X, Y = (TensorDecl(name, DType.I64, (N,), dense(1)) for name in "xy")
T = Buffer("t", DType.I64)
LARGE = 100_003

GROWING = """kernel growing(A: i64[N, N] csr, rounds: i32) -> (B: i64[N, N] csr) {
  B[i, j] = A[i, j]; count = 0
  repeat rounds while count < 1000000000 {
    count += 1
    repeat 2 { B[i, j] = min(B[i, j] + sum(k: B[i, k] * A[k, j]), 1) }
  }
}"""
CHAIN = scipy.sparse.csr_array(np.eye(40, k=1, dtype=np.int64))


class Counting(HostDevice):
    """Every kernel takes a length and a buffer, fills that with 0, 1, 2 and so on, and notes its arguments."""

    def __init__(self, threads=3):
        self.processors, self.launches = threads, []
        signature = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), *[ctypes.c_int64] * 3)
        self.kernel = signature(lambda arguments, *_: self.fill(*arguments[:2]))

    def fill(self, length, address):
        self.launches.append((length, address))
        if length > 0:
            np.ctypeslib.as_array((ctypes.c_int64 * length).from_address(address))[:] = np.arange(length)

    def load(self, code):
        return mock.Mock(
            address=lambda _: ctypes.cast(self.kernel, ctypes.c_void_p).value,
            return_value=lambda blocks, arguments: self.fill(*arguments),
        )


def filled(buffer, room=N):
    return Allocate(buffer, room), Launch("fill", ONE, 1, 0, (N, buffer))


def program(*steps, arguments=(), results=(Y,), threads=3):
    return load(Manifest("test", None, arguments, results, steps, Origin("")), b"", Counting(threads))


def call(executor, arrays=(), outs=(), **scalars):
    return executor.call(executor.executable.layout([X.values.name][: len(arrays)], scalars), arrays, outs)


@contextmanager
def noting_stops():
    stops, attend = [], HostExecutor._attend

    def noted(executor):
        stops.append(executor._frame.stopped_by)
        attend(executor)

    with mock.patch.object(HostExecutor, "_attend", noted):
        yield stops


@contextmanager
def tracing():
    """Gives a function for the bytes of arrays and blocks that have been allocated since, and not freed."""
    only = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    tracemalloc.start()
    try:
        yield lambda: sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(only).traces)
    finally:
        tracemalloc.stop()


def random_expression(chance, depth):
    if depth == 0 or chance.random() < 0.15:
        edge = chance.choice([0, 0, 0, 0, 62, 2**31, 2**62, 2**63, -(2**63), 2**32 - 2**63, 2**70])
        return chance.choice([Const(edge + chance.randint(-3, 3)), Var(chance.choice("abc"))])
    first, second, third = (random_expression(chance, depth - 1) for _ in range(3))
    others = [
        Unary(UnaryOp.NEG, first),
        Unary(UnaryOp.NOT, first),
        Cast(first, DType.BOOL),
        Select(first, second, third),
    ]
    return chance.choice([*(Binary(op, first, second) for op in ON_INTEGERS), *others])


def test_integers_are_exact():
    chance, wanted, steps = random.Random(0), {}, []
    given = {"a": 7, "b": 2**63 - 1, "c": -(2**40)}
    while len(steps) < 800:
        expr = random_expression(chance, chance.randint(1, 3))
        try:
            wanted[f"v.{len(steps)}"] = formula(expr)(given)
        except Error:
            continue
        steps.append(Define(Var(f"v.{len(steps)}"), expr))
    executor = program(*steps, results=())
    with noting_stops() as stops:
        call(executor, **given)
    assert {name: executor.scalars[name] for name in wanted} == wanted
    assert 0 < len(stops) < len(steps) / 2


@pytest.mark.parametrize("dtype", ["bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"])
def test_reads_are_exact(dtype):
    decl = TensorDecl("x", DType(dtype), (N,), dense(1))
    limits = None if dtype == "bool" else np.iinfo(decl.dtype.numpy)
    values = [0, 1] if limits is None else [limits.min, limits.max, 1, limits.min + 1]
    reads = [Read(Var(f"x.{at}"), decl.values, Const(at)) for at in range(len(values))]
    executor = program(*reads, arguments=(decl,), results=())
    call(executor, (np.array(values, decl.dtype.numpy),))
    assert [executor.scalars[read.scalar.name] for read in reads] == values


def test_an_argument_must_fit_in_64_bits():
    wide = Var("n.wide")
    executor = program(Define(wide, N * 2**62), Allocate(T, ONE), Launch("fill", ONE, 1, 0, (wide, T)), results=())
    call(executor, N=-2)
    assert executor.executable.device.launches[0][0] == -(2**63)
    with pytest.raises(Error, match=f"n.wide would be {2**63}, which does not fit"):
        call(executor, N=2)


def test_a_memo_tells_wide_integers_apart():
    wide, kept = Var("n.wide"), Var("n.kept")
    executor = program(Define(wide, ROOM * 2**62), Prepare((*filled(T), Define(kept, wide + 1))), Alias(Y.values, T))
    for room, launches in (4, 1), (4, 1), (5, 2):
        call(executor, N=3, room=room)
        assert (executor.scalars[kept.name], len(executor.executable.device.launches)) == (room * 2**62 + 1, launches)


@pytest.mark.slow
@pytest.mark.parametrize("length", [0, 5, LARGE])
@pytest.mark.parametrize(
    "steps",
    [
        (Loop(Const(3), (), TRUE, (*filled(T), Alias(Y.values, T))),),
        (*filled(T), Branch(N >= 0, (Alias(Y.values, T),), filled(Y.values))),
        filled(Y.values, 2 * N),
        (Prepare((Read(Var("x.first"), X.values, ZERO), *filled(Y.values))),),
    ],
    ids=["loop", "branch", "upper bound", "preparation"],
)
def test_a_result_is_handed_over_without_a_copy(steps, length):
    executor = program(*steps, arguments=(X,))
    (first,), (second,) = (call(executor, (np.ones(1, np.int64),), N=length) for _ in range(2))
    assert second.ctypes.data == executor.executable.device.launches[-1][1]
    del executor
    gc.collect()
    second += 1
    assert_array_equal([first, second - 1], [np.arange(length)] * 2)


@pytest.mark.parametrize(("limit", "is_copied"), [(1 << 28, True), (0, False)])
def test_a_result_keeps_little_unused_memory(limit, is_copied, monkeypatch):
    monkeypatch.setattr(runtime().spares, "limit", limit)
    executor = program(*filled(Y.values, 50 * N))
    with tracing() as held:
        (result,) = call(executor, N=LARGE)
        assert held() == result.nbytes
    assert heap.Block(result.ctypes.data - heap.HEADER_BYTES).mapped < 1.3 * result.nbytes
    assert (result.ctypes.data != executor.executable.device.launches[0][1]) == is_copied
    assert_array_equal(result, np.arange(LARGE))


@pytest.mark.parametrize("length", [0, 5, LARGE])
def test_numpy_owns_a_result(length):
    with tracing() as held:
        (result,) = call(program(*filled(Y.values)), N=length)
        assert result.flags.owndata and result.flags.writeable and result.base is None
        assert_array_equal(pickle.loads(pickle.dumps(result)), np.arange(length))
        result.resize(2 * length + 1, refcheck=False)
        assert_array_equal(result, [*range(length), *[0] * (length + 1)])
        del result
        assert held() == 0


def test_freed_results_are_used_again_up_to_a_limit(monkeypatch):
    monkeypatch.setattr(runtime().spares, "limit", 4 * 8 * LARGE)
    executor = program(*filled(Y.values))
    results = [call(executor, N=LARGE)[0] for _ in range(10)]
    addresses = {result.ctypes.data for result in results}
    del results
    block, kept = heap.Block(runtime().spares.newest), set()
    while block:
        kept.add(block.data)
        block = heap.Block(block.older)
    assert len(addresses) == 10 and len(kept) == 3 and kept < addresses
    assert call(executor, N=LARGE - 50)[0].ctypes.data in kept


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_clearing_and_copying_reach_every_byte(threads):
    copying = program(Alias(Y.values, X.values), arguments=(X,), threads=threads)
    clearing = program(Allocate(Y.values, N, zeroed=True), threads=threads)
    for length in 0, 1, 8191, 8192, 32768, 32769, LARGE:
        x, out = np.arange(length), np.ones(length + 1, np.int64)
        assert_array_equal(call(copying, (x,), N=length)[0], x)
        assert call(clearing, (), (out[:-1],), N=length) == [None]
        assert not out[:-1].any() and out[-1] == 1


def test_nothing_is_kept_after_an_error_or_the_executor():
    rounds = Loop(Const(3), (), TRUE, (*filled(Y.values), Read(Var("t.first"), T, ZERO)))
    steps = Prepare(filled(T)), rounds, Check(ROOM > 0, "no room")
    with tracing() as held:
        executor = program(*steps)
        with pytest.raises(Error, match="no room"):
            call(executor, N=LARGE, room=0)
        assert held() == 8 * LARGE  # What was prepared lasts.
        assert not heap.Spares(executor._frame.spares).newest
        twin = executor.twin()
        del executor
        gc.collect()
        call(twin, N=LARGE, room=1)
        assert held() == 8 * LARGE
        del twin
        gc.collect()
        assert held() == 0


def test_spares_that_a_fork_finds_locked_serve_again():
    executor = program(*filled(T), *filled(Y.values))
    spares = heap.Spares(executor._frame.spares)
    call(executor, N=LARGE, room=1)
    spares.is_locked = 1
    executor.free()
    assert not spares.newest
    call(executor, N=LARGE, room=1)
    assert spares.newest


def test_a_kernel_keeps_its_temporaries_until_its_calls_shrink():
    executor = program(*filled(T), results=())
    spares = heap.Spares(executor._frame.spares)
    for length in LARGE, LARGE, 1:
        call(executor, N=length)
        assert heap.Block(spares.newest).data == executor.executable.device.launches[0][1]
    call(executor, N=1)
    assert not spares.newest


def test_loops_with_growing_temporaries_need_no_python():
    kernel = sparsec.compile(GROWING, "cpu")
    with noting_stops() as stops, pytest.warns(sparsec.SparsecWarning, match="ran out of rounds"):
        result = kernel(A=CHAIN, rounds=30)
    assert_array_equal(result.toarray(), np.triu(np.ones((40, 40)), 1))
    assert [stop for stop in stops if stop != Stop.TIME] == [Stop.INSTRUCTION]


@pytest.mark.filterwarnings("ignore:.*ran out of rounds")
def test_ctrl_c_ends_a_long_loop():
    kernel = sparsec.compile(GROWING, "cpu")
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with tracing() as held:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
                kernel(A=CHAIN, rounds=2**31 - 1)
            assert held() < 1000
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert kernel(A=CHAIN, rounds=1).nnz == 39 + 38 + 37


@pytest.mark.filterwarnings("ignore:.*ran out of rounds", "ignore:.*fork:DeprecationWarning")
def test_python_runs_and_forks_amid_a_loop():
    kernel = sparsec.compile(GROWING, "cpu")
    has_begun, has_forked, attend = threading.Event(), threading.Event(), HostExecutor._attend

    def go_on_until_forked(executor):
        has_begun.set()
        if has_forked.is_set() and executor._frame.stopped_by == Stop.TIME:
            raise KeyboardInterrupt
        attend(executor)

    def loop():
        with pytest.raises(KeyboardInterrupt):
            kernel(A=CHAIN, rounds=2**31 - 1)

    with mock.patch.object(HostExecutor, "_attend", go_on_until_forked):
        (thread := threading.Thread(target=loop)).start()
        assert has_begun.wait(60)
        if not (child := os.fork()):
            try:
                os._exit(kernel(A=CHAIN, rounds=1).nnz)
            finally:
                os._exit(1)
        has_forked.set()
        thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 39 + 38 + 37


def test_a_call_from_within_a_call_is_an_error():
    executor = program(*filled(Y.values), Loop(ZERO, (), TRUE, (), "a warning"))

    def call_again(*_):
        warnings.simplefilter("ignore")
        assert len(call(executor, N=2)[0]) == 2

    with warnings.catch_warnings(), pytest.raises(Error, match="amid this call"):
        warnings.simplefilter("always")
        warnings.showwarning = call_again
        call(executor, N=3)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_fixed_sizes_whose_product_overflows_are_refused(target):
    spec = "kernel cube(x: f64) -> (y: f64[M, M, M]) { y[i, j, k] = x }"
    with pytest.raises(Error, match=r"needs .* of memory"):
        sparsec.compile(spec, target, sizes={"M": 2**40})(x=1.0)
