"""A call means its kernel's statements written in place."""

import re
from dataclasses import replace

import numpy as np
import pytest

import sparsec
from sparsec.diagnostics import Error, Source
from sparsec.driver import Options, compile_source
from sparsec.frontend import parse
from sparsec.ir.node import find
from sparsec.ir.printer import format_program
from sparsec.ir.tensor import Assign
from tests.support import SERIAL, check, dense, random_csr

LIBRARY = """
kernel spmv<T>(A: T[M, K] csr, v: T[K]) -> (w: T[M]) { w[i] = A[i, j] * v[j] }
kernel axpy<T>(a: T, u: T[L], v: T[L]) -> (v) { v[i] += a * u[i] }
kernel scaled<T>(a: T, u: T[L]) -> (v: T[L]) { v[i] = a * u[i] }
kernel residual(A: f64[R, R] csr, v: f64[R], b: f64[R]) -> (r: f64[R], norm: f64) {
  t = spmv(A, v)
  r[i] = b[i] - t[i]
  norm = sqrt(sum(i: r[i] * r[i]))
}
kernel forward(L: f64[R, R] csr, b: f64[R]) -> (x: f64[R]) {
  x[i] = 0
  for i in range(R) { x[i] = (b[i] - sum(j: L[i, j] * x[j] where j < i)) / L[i, i] }
}
kernel halved(v: f64[R], rounds: i32) -> (v) { repeat rounds { v[i] = v[i] / 2 } }
kernel difference(v: f64[R]) -> (d: f64[R - 1]) { d[i] = v[i + 1] - v[i + 0] }
kernel swap(u: f64[R], v: f64[R]) -> (v, u) { }
kernel ramp(a: f64) -> (v: f64[R]) { v[i] = a * i }
"""
HEADING = "kernel k(A: f64[N, N] csr, B: f32[P, N] csc, x: f64[N], b: f64[N], z: f32[N]) -> (y: f64[N], s: f64)"


def spec(body, heading=HEADING):
    return f"{heading} {{\n{body}\n}}\n{LIBRARY}"


def program(body, heading=HEADING):
    return parse(Source("k.spec", spec(body, heading)), "k")


IN_PLACE = {
    "one statement": ("y = spmv(A, x); s = 0", "y[i] = A[i, j] * x[j]; s = 0"),
    "nested, with several results": (
        "y, s = residual(A, x, b)",
        "let t: f64[N]; t[i] = A[i, j] * x[j]; y[i] = b[i] - t[i]; s = sqrt(sum(i: y[i] * y[i]))",
    ),
    "a result that is read on": (
        "s = 0; repeat 3 { x = forward(A, x) }; y[i] = x[i]",
        """s = 0; repeat 3 {
             let forward_x: f64[N]; forward_x[i] = 0
             for i in range(N) { forward_x[i] = (x[i] - sum(j: A[i, j] * forward_x[j] where j < i)) / A[i, i] }
             x[i] = forward_x[i]
           }; y[i] = x[i]""",
    ),
    "a result that replaces its argument at once": (
        "s = 0; repeat 3 { x = spmv(A, x) }; y[i] = x[i]",
        "s = 0; repeat 3 { x[i] = A[i, j] * x[j] }; y[i] = x[i]",
    ),
    "a result that starts from an argument": (
        "s = x[0]; b = axpy(s, x, b); y = axpy(-2.5, x, b)",
        "s = x[0]; b[i] += s * x[i]; y[i] = b[i]; y[i] += -2.5 * x[i]",
    ),
    "other sizes, types and encodings": (
        "y = spmv(A, x); u = spmv(B, z); s = u[i]",
        """y[i] = A[i, j] * x[j]; let spmv_A: f32[P, N] csr; spmv_A[i, j] = B[i, j]
           u[i] = spmv_A[i, j] * z[j]; s = u[i]""",
    ),
    "scalars": (
        "s = 0; t = scaled(2 * x[0], b); y = halved(t, 5)",
        "s = 0; a = 2 * x[0]; t[i] = a * b[i]; y[i] = t[i]; repeat 5 { y[i] = y[i] / 2 }",
    ),
    "inside for and if": (
        "s = 0; for k in range(3) { if s > 1 { break } else { y, s = residual(A, x, b) } }",
        """s = 0; for k in range(3) { if s > 1 { break } else {
             t[i] = A[i, j] * x[j]; y[i] = b[i] - t[i]; s = sqrt(sum(i: y[i] * y[i])) } }""",
    ),
    "a size from the target, or by name": (
        "y = ramp(x[0]); u = ramp(2, R=P); s = u[i]",
        "a = x[0]; y[i] = a * i; let u: f64[P]; u[i] = 2.0 * i; s = u[i]",
    ),
}


@pytest.mark.parametrize(("calling", "written"), IN_PLACE.values(), ids=IN_PLACE)
def test_a_call_is_its_statements(calling, written):
    assert format_program(program(calling)) == format_program(program(written))
    assert program(calling) == program(written)


def test_statements_fuse_across_calls_into_the_same_code():
    heading = "kernel k(A: f64[N, N] csr, x: f64[N], b: f64[N]) -> (y: f64[N])"
    bodies = "t = spmv(A, x); y = scaled(2, t)", "t[i] = A[i, j] * x[j]; y[i] = 2 * t[i]"
    options = Options("cpu", pipeline=SERIAL, kernel="k")
    calling, written = (compile_source(Source("k", spec(body, heading)), options) for body in bodies)
    assert calling.llvm == written.llvm
    assert any(each.label == "t" and "computed within y" in each.text for each in calling.remarks)


def test_values_pass_as_assignments_would():
    body = """
      x, b = swap(x, b)
      t[i] = 0 * x[i]
      t = axpy(0.5, x, t)
      r, s = residual(A, t, b)
      r = spmv(A, r)
      d = difference(r)
      u = spmv(B, z)
      s += sum(i: d[i]) + sum(i: u[i])
      y = halved(z, N - 3)
      y = axpy(s, y, y)
    """
    A, B = dense(random_csr(5, 5, 0.5)) + 9 * np.eye(5), dense(random_csr(3, 5, 0.5, dtype=np.float32))
    x, b, z = np.arange(5.0), np.linspace(1, 2, 5), np.arange(5, dtype=np.float32)
    results = check(spec(body), "cpu", SERIAL, options={"kernel": "k"}, A=A, B=B, x=x, b=b, z=z)
    r = x - A @ (b / 2)
    s = np.linalg.norm(r) + np.diff(A @ r).sum() + (B @ z).sum()
    np.testing.assert_allclose(results["s"], s, rtol=1e-6)
    np.testing.assert_allclose(results["y"], z / 4 * (1 + s), rtol=1e-6)
    assert x.tolist() == [0, 1, 2, 3, 4]


def test_temporaries_and_labels_stay_apart():
    steps = program("t[i] = x[i]; y, s = residual(A, t, b); y, s = residual(A, y, t)").steps
    labels = [each.label for each in find(steps, Assign)]
    assert labels == ["t", "residual_t", "y", "s", "residual2_t", "y.2", "s.2"]


def test_a_literal_argument_makes_nothing_absent():
    text = """kernel floor_at(A: f64[N, N] csr, a: f64) -> (B: f64[N, N] csr) { B[i, j] = select(i < j, A[i, j], a) }
              kernel k(A: f64[N, N] csr) -> (B: f64[N, N] csr) { B = floor_at(A, 0.0) }"""
    assert [each.target.name for each in find(parse(Source("k", text)).steps, Assign)] == ["a", "B"]


def test_a_callee_keeps_its_checks_of_sizes_and_subscripts():
    text = """kernel tail(v: f64[R], at: i32) -> (d: f64[R - 2], e: f64) { d[i] = v[i + 2]; e = v[at] }
              kernel k(x: f64[N], n: i32) -> (s: f64) { d, e = tail(x, n); s = d[i] + e }"""
    kernel = sparsec.compile(text, "cpu", pipeline=SERIAL)
    assert kernel([1, 2, 4, 8], 1) == 14
    with pytest.raises(Error, match="in tail: the size R - 2 of d is -1"):
        kernel([1], 0)
    with pytest.raises(Error, match=r"at of v is 7.*:1:\d+.*called from <spec>:2:\d+ with v = x"):
        kernel([1, 2, 4, 8], 7)


def test_a_kernel_may_be_named_like_a_function():
    text = """kernel abs(v: f64[R]) -> (w: f64[R]) { w[i] = v[i] + 1 }
              kernel sum(v: f64[R]) -> (t: f64) { t = sum(i: v[i]) }
              kernel sqrt(a: f64) -> (t: f64) { t = sqrt(a) + 1 }
              kernel k(x: f64[N]) -> (s: f64) { %s }"""
    calling = "y = abs(x); t = sum(y); u = abs(t); s = sqrt(u)"
    written = "y[i] = x[i] + 1; t = sum(i: y[i]); u = (abs(t)); s = (sqrt(u))"
    assert parse(Source("k", text % calling), "k") == parse(Source("k", text % written), "k")


def test_the_kernel_that_no_other_calls_is_chosen():
    inner, outer = "kernel f(x: f64) -> (y: f64) { y = x }\n", "kernel g(x: f64) -> (y: f64) { y = f(x) }\n"
    assert parse(Source("k", outer + inner)) == replace(parse(Source("k", inner + outer), "f"), name="g")
    with pytest.raises(Error, match="several kernels"):
        parse(Source("k", inner + outer + outer.replace("kernel g", "kernel h")))


@pytest.mark.parametrize(
    ("body", "place", "message"),
    [
        ("y = spmv(A)", "spmv", r"takes 2 arguments, not 1.*spmv\(A: T\[M, K\], v: T\[K\]\) -> \(w: T\[M\]\)"),
        ("y = residual(A, x, b)", "y", "has 2 results, not 1"),
        ("y, y = swap(x, b)", "y =", "y would take two results"),
        ("y = spmv(x, A)", "x,", "x has rank 1, but spmv's A has rank 2"),
        ("s = spmv(A, x)", "s =", "s has rank 0, but the result w of spmv has rank 1"),
        ("y = spmv(A, x[i])", "x[", "takes a whole tensor"),
        ("y = scaled(x[i], b)", "i]", "takes one value"),
        ("y = scaled(x, b)", "x,", "x has rank 1, but scaled's a has rank 0"),
        ("y = spmv(B, z)", "y", r"y has the shape \[N\], but the result w of spmv has \[P\]"),
        ("y = forward(B, x)", "B", r"B has the shape \[P, N\], but forward's L has \[P, P\]"),
        ("y = spmv(A, z)", "z", "spmv's T is f64 in A, but f32 in z"),
        ("c[i] = 1j * x[i]; y = forward(A, c)", "c)", "c is c128, but forward's b is f64"),
        ("let n: i32[N]; n = forward(A, x)", "n =", "n is i32, but the result x of forward is f64"),
        ("y = halved(x, 0.5)", "0.5", "a real value cannot be stored in rounds"),
        ("u = ramp(1)", "ramp", r"nothing gives the size R of ramp.*add R=\.\.\."),
        ("y = ramp(1, Q=3)", "Q", "ramp has no size Q"),
        ("y = spmv(A, q)", "q", "unknown name q"),
        ("y = spmv(A, y)", "y)", "y is read before it is assigned"),
        ("y = spmw(A, x)", "spmw", r"there is no kernel spmw.*did you mean spmv\?"),
        ("y = gmres(A, x)", "gmres", "there is no kernel gmres"),
        ("y[i] = spmv(A, x)", "spmv", "cannot be called inside an expression"),
        ("y = spmv(A, spmv(A, x))", "spmv(A, x", "cannot be called inside an expression"),
        ("spmv(A, x)", "(", "a call assigns its results"),
        ("y, s = 1, 2", "1", "only a call has several targets"),
        ("y, s = k(A, B, x, b, z)", "k(", "the call is recursive: k calls k"),
        ("for s2 in range(3) { y, s2 = residual(A, x, b) }", "y", "is the loop's counter"),
    ],
)
def test_a_call_that_does_not_fit(body, place, message):
    with pytest.raises(Error, match=re.compile(f"^k.spec:2:{body.index(place) + 1}: .*{message}.*", re.S)) as caught:
        program(body)
    assert "hint: " in str(caught.value)


def test_mutual_recursion_is_found_before_a_kernel_is_chosen():
    text = "kernel f(x: f64) -> (y: f64) { y = g(x) }\nkernel g(x: f64) -> (y: f64) { y = f(x) }"
    with pytest.raises(Error, match=r"k:2:36: error: the call is recursive: f calls g calls f"):
        parse(Source("k", text))


def test_a_fault_in_a_callee_says_which_calls_led_there():
    text = """kernel root<T>(x: T[N]) -> (y: T[N]) { y[i] = sqrt(x[i]) }
kernel middle(x: i32[N]) -> (y: i32[N]) { y = root(x) }
kernel k(x: i32[N]) -> (y: i32[N]) { y = middle(x) }"""
    with pytest.raises(Error, match=r"(?s)k:1:47: .*\(with T = i32\).*called from k:2:43\n  called from k:3:38"):
        parse(Source("k", text))


@pytest.mark.parametrize(
    ("levels", "body", "message"),
    [
        (40, "y = {f}(x)", "16 levels of calls"),
        (15, "y = {f}(x); y = {f}(y); y = {f}(y)", "2,000 statements"),
        (9, "repeat 2 {{ y = {f}(x) }}", "8 levels of repeat"),
        (7, "repeat 2 {{ " + "if x > 0 {{ break }}; " * 5 + "y = {f}(x) }}", "32 levels of if"),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_limits(levels, body, message, order):
    bodies = ["y = x", *(body.format(f=f"g{level}") for level in range(levels))]
    kernels = [f"kernel g{level}(x: f64) -> (y: f64) {{ {each} }}" for level, each in enumerate(bodies)]
    with pytest.raises(Error, match=f"error: the limit is {message}"):
        parse(Source("k", "\n".join(kernels[::order])))
