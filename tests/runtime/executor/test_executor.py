"""Both executors' bookkeeping, on hand-written steps and a device whose kernels are Python functions."""

import ctypes
import weakref
from collections import Counter

import numpy as np
import pytest

from sparsec import Error, Kernel, SparsecWarning
from sparsec.ir.encodings import dense
from sparsec.ir.scalar import ONE, TRUE, ZERO, Const, Var
from sparsec.ir.steps import Alias, Allocate, Branch, Check, Define, Launch, Loop, Prepare, Read, Release
from sparsec.ir.storage import Buffer, TensorDecl
from sparsec.ir.types import DType
from sparsec.manifest.manifest import Manifest, Origin
from sparsec.runtime.devices.host import HostDevice

N = Var("N")
A, X, Y, Z = (TensorDecl(name, DType.I64, (N,), dense(1)) for name in "axyz")
T, U = Buffer("t", DType.I64), Buffer("u", DType.I64)


class Recorder(HostDevice):
    """Every kernel is `first = second + third`, whatever its name."""

    def __init__(self):
        super().__init__()
        self.calls, self.live, self.fault, self.kernels = Counter(), weakref.WeakSet(), None, []

    def allocate(self, nbytes):
        self.calls["allocate"] += 1
        memory = super().allocate(nbytes)
        self.live.add(memory)
        return memory

    def copy(self, *arguments):
        self.calls["copy"] += 1
        super().copy(*arguments)

    def load(self, code):
        def module(step):
            return lambda blocks, arguments: self.add(step.kernel, *arguments)

        module.address = self.address
        return module

    def address(self, name):
        signature = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_int64), *[ctypes.c_int64] * 3)
        self.kernels.append(signature(lambda arguments, *_: self.add(name, *arguments[:4])))
        return ctypes.cast(self.kernels[-1], ctypes.c_void_p).value

    def add(self, name, count, *addresses):
        if self.fault:
            raise self.fault
        self.calls[name] += 1
        total, left, right = (np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(at)) for at in addresses)
        total[:] = -1  # Shows up an overlap.
        total[:] = left + right


@pytest.fixture(autouse=True, params=[True, False], ids=["native", "python"])
def is_native(request, monkeypatch):
    monkeypatch.setattr(Recorder, "runs_steps", request.param)
    return request.param


def add(name, total, left, right):
    return Allocate(total, N), Launch(name, ONE, 1, 0, (N, total, left, right))


def load(*steps, results=(Y,)):
    device = Recorder()
    return Kernel(Manifest("test", None, (A, X), results, steps, Origin("")), b"", device), device


def test_preparation_runs_at_bind_and_again_only_for_what_changed():
    prepare = Prepare(add("of a", T, A.values, A.values)), Prepare(add("of x", U, X.values, X.values))
    kernel, device = load(*prepare, *add("main", Y.values, T, U))
    bound = kernel.bind(a=[1, 2])
    assert (device.calls["of a"], device.calls["of x"]) == (1, 0)
    assert [bound(x=[n, n]).tolist() for n in range(3)] == [[2, 4], [4, 6], [6, 8]]
    assert (device.calls["of a"], device.calls["of x"]) == (1, 3)
    both = bound.bind(x=[1, 1])
    both.update(x=[5, 5])
    assert (both().tolist(), device.calls["of a"], device.calls["of x"]) == ([12, 14], 1, 5)
    both.update(a=[0, 0])
    assert (both().tolist(), device.calls["of a"], device.calls["of x"]) == ([10, 10], 2, 5)
    assert bound(x=[0, 0]).tolist() == [2, 4]


def test_a_loop_prepares_once_and_recycles_its_memory(is_native):
    body = (Prepare(add("invariant", U, A.values, A.values)), *add("round", T, Y.values, U), Alias(Y.values, T))
    kernel, device = load(Alias(Y.values, X.values), Loop(Const(1000), (), TRUE, body))
    for _ in range(2):
        assert kernel(a=[1], x=[7]).tolist() == [2007]
    assert (device.calls["invariant"], device.calls["allocate"]) == (2, 0 if is_native else 3)


def test_a_replay_does_not_overwrite_what_was_prepared_after_a_temporary_was_freed():
    late = Prepare((Define(Var("n.copy"), N + X.is_bound), *add("late", U, A.values, A.values)))
    kernel, device = load(*add("scratch", T, X.values, X.values), Release(T), late, *add("main", Y.values, U, X.values))
    bound = kernel.bind(a=[1])
    assert [bound(x=[n]).item() for n in (10, 20, 30)] == [12, 22, 32]
    assert device.calls["late"] == 1


def test_a_read_steers_every_call():
    first = Var("x.first")
    choice = Branch(first > 0, add("twice", Y.values, A.values, A.values), (Alias(Y.values, A.values),))
    bound = load(Read(first, X.values, ZERO), choice)[0].bind(a=[3])
    assert [bound(x=[n]).item() for n in (1, 0, 1, 0)] == [6, 3, 6, 3]


def test_out_is_written_in_place_unless_it_is_an_input():
    kernel, device = load(*add("main", T, A.values, X.values), Alias(Y.values, T))
    a, x, out = np.array([1, 2]), np.array([10, 20]), np.zeros(2, int)
    for _ in range(2):
        assert kernel(a=a, x=x, out=out) is out
    assert (out.tolist(), device.calls["copy"], device.calls["allocate"]) == ([11, 22], 0, 0)
    assert kernel(a=a, x=x, out=x).tolist() == [11, 22]


def test_results_never_alias_and_can_swap_their_inputs():
    kernel, _ = load(Alias(Y.values, X.values), Alias(Z.values, A.values), results=(Y, Z))
    a, x = np.array([1]), np.array([2])
    for _ in range(2):
        y, z = kernel(a=a, x=x)
        assert not np.shares_memory(y, x)
        assert not np.shares_memory(z, a)
    kernel(a=a, x=x, out=(a, x))
    assert (a.item(), x.item()) == (2, 1)
    twins, _ = load(*add("main", Y.values, A.values, X.values), Alias(Z.values, Y.values), results=(Y, Z))
    y, z = twins(a=a, x=x)
    assert (y.item(), z.item(), np.shares_memory(y, z)) == (3, 3, False)


def test_a_loop_that_runs_out_warns_at_every_call():
    kernel, _ = load(Alias(Y.values, X.values), Loop(Const(2), (), TRUE, (), "out of rounds"))
    for _ in range(2):
        with pytest.warns(SparsecWarning, match="out of rounds"):
            kernel(a=[1], x=[1])


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), Error("the launch failed")])
def test_a_failure_frees_the_device_and_the_kernel_goes_on(fault, monkeypatch):
    monkeypatch.setattr(Recorder, "runs_steps", False)
    kernel, device = load(*add("first", T, A.values, X.values), *add("second", Y.values, T, T))
    device.fault = fault
    with pytest.raises(type(fault)) as caught:
        kernel(a=[1], x=[2])
    assert caught.value is fault
    assert not device.live
    device.fault = None
    assert kernel(a=[1], x=[2]).item() == 6


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (Check(N > 5, "{x} has {} of {}", (N, N * 2**62 * 4)), rf"\{{x\}} has 1 of {2**64}"),
        (Allocate(T, N * 2**62), "needs .* of memory"),
        (Allocate(T, N - 2), "negative length"),
        (Allocate(T, N // (N - 1)), "1 floordiv 0"),
        (Alias(T, U), "use 'u' where it is not defined"),
        (Read(Var("x.second"), X.values, ONE), "read outside"),
        (Allocate(T, Var("Q")), "no input gives the size Q"),
    ],
)
def test_steps_that_cannot_run(step, message):
    with pytest.raises(Error, match=message):
        load(step, Alias(Y.values, X.values))[0](a=[1], x=[1])
