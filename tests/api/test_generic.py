"""Generic kernels, arguments by position, and sizes at the call."""

import numpy as np
import pytest

import sparsec
from sparsec import Error
from tests.support import SERIAL, dense, random_csr

SCALE = (
    "kernel scale<T>(a: T, u: T[N], v: T[N]) -> (w: T[N]) { let t: T[N]; t[i] = T(2.5) * u[i]; w[i] = a * t[i] + v[i] }"
)
LOOKUP = "kernel lookup<T, U>(id: U[B], table: T[V]) -> (y: T[B]) { y[b] = table[id[b]] }"
PAD = "kernel pad(x: f64[K]) -> (y: f64[N], s: f64) { y[i] = i + sum(k: x[k]); let t: f64[M]; t[m] = 1; s = t[m] }"
F32, F64 = np.ones(2, np.float32), np.ones(2)


def compiled(spec, **options):
    return sparsec.compile(spec, "cpu", pipeline=SERIAL, **options)


@pytest.mark.parametrize(
    ("inputs", "dtype", "value"),
    [
        ((2, F32, F32), np.float32, 6),
        ((np.float64(2), F32, [1, 1]), np.float32, 6),
        ((2, F64, F64), np.float64, 6),
        ((2, [1, 1], [1.0, 1]), np.float64, 6),
        ((2, [1, 1], [1, 1]), np.int64, 5),
    ],
)
def test_arrays_give_the_types_and_the_rest_adapt(inputs, dtype, value):
    result = compiled(SCALE)(*inputs)
    assert (result.dtype, result.tolist()) == (dtype, [value] * 2)


def test_each_signature_is_compiled_once(monkeypatch):
    from sparsec.api import compiling

    kernel, types, compile_cached = compiled(SCALE), [], compiling.compile_cached
    monkeypatch.setattr(compiling, "compile_cached", lambda s, o: types.append(o.types["T"]) or compile_cached(s, o))
    for each in (F32, F64, F32, [1.0, 1.0], [1, 1], F64):
        assert kernel(1, each, v=each).dtype == kernel.bind(1)(each, each).dtype == np.asarray(each).dtype
    assert types == ["f32", "f64", "i64"]
    assert isinstance(kernel, sparsec.Kernel)


@pytest.mark.parametrize("given", ["f32", "float32", np.float32, np.dtype("f4")])
def test_given_types_convert_the_inputs(given):
    kernel = compiled(SCALE, types={"T": given})
    assert kernel(2, F64, F32).dtype == np.float32
    assert kernel.manifest.origin.types == {"T": "f32"}


def test_a_constant_or_a_bound_array_gives_its_type():
    assert compiled(SCALE, const={"u": F32})(2, F64).dtype == np.float32
    assert compiled(SCALE).bind(u=F32)(2, F64).dtype == np.float32
    assert compiled(SCALE, const={"a": 2})(F32, F32).tolist() == [6, 6]


def test_what_is_bound_before_the_types_are_known_is_a_snapshot():
    ids = np.array([2, 0], np.int32)
    bound = compiled(LOOKUP).bind(ids)
    earlier = bound.bind()
    ids[:] = 1
    assert bound(np.array([1.5, 2, 3])).tolist() == [3, 1.5]
    bound.update(id=[1, 2])
    assert bound(np.array([1.5, 2, 3])).tolist() == bound(np.array([1, 2, 3], np.int8)).tolist() == [2, 3]
    assert earlier(np.array([1.5, 2, 3])).tolist() == [3, 1.5]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda k: k(1, F32, F64), r"T is f32 in u, but f64 in v; .*types=\{'T': 'f64'\}"),
        (lambda k: k(1, F32.astype(np.uint8), F32), r"(?s)type of u .*T cannot be uint8.*'T': 'i64'"),
        (lambda k: k(1, "text", F32), "u must be numbers"),
        (lambda k: k(1, F32), "needs a value for v"),
        (lambda k: k(1, F32, vv=F32), "no argument vv; did you mean v"),
        (lambda k: k.bind(1)(F32, F32, a=2), "a is bound already"),
        (lambda k: k.update(a=2), "those are: none"),
        (lambda _: compiled(SCALE, types={"T": "f128"}), "T cannot be f128"),
        (lambda _: compiled(SCALE, types={"T": "float"}), "T cannot be float"),
        (lambda _: compiled(SCALE, types={"S": "f32"}), "scale has no type S"),
        (lambda _: compiled(SCALE.replace("<T>", "<T, U>")), "1:17: error: nothing gives the type U"),
        (lambda _: compiled(SCALE.replace("+ v[i]", "+ q[i]")), "unknown name q\n"),
        (lambda _: compiled(SCALE.replace("<T>", "<f32>")), "f32 is a type"),
        (lambda _: compiled(SCALE.replace("<T>", "")), "kernel f<T>"),
        (lambda _: compiled(LOOKUP)(F64, F64), r"must be an integer.*\(with T = f64, U = f64\)"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(Error, match=message):
        misuse(compiled(SCALE))


def test_sizes_at_the_call(target):
    kernel = sparsec.compile(PAD, target, pipeline=SERIAL)
    for size in (3, 5, 0, 3):
        y, s = kernel([1, 2], N=size, M=np.int32(size + 1))
        assert (y.tolist(), s) == (list(range(3, size + 3)), size + 1)
    assert kernel.bind(N=2)([1], M=7)[1] == kernel.bind([1], M=7)(N=2)[1] == 7
    with pytest.raises(Error, match="no input gives the size M"):
        kernel([1, 2], N=3)
    with pytest.raises(Error, match="size N was given as 2, so it cannot be 3"):
        kernel.bind(N=2)([1], N=3, M=1)


def test_what_was_prepared_for_one_size_does_not_serve_another():
    spec = "kernel grow(A: f64[M, K] csr) -> (B: f64[N, N] csr) { B[i, j] = A[r, c] where i == r and j == c }"
    A = random_csr(4, 4, 0.6)
    bound = compiled(spec).bind(A)
    for size in (4, 2, 6):
        np.testing.assert_array_equal(dense(bound(N=size)), np.pad(dense(A), (0, 2))[:size, :size])
