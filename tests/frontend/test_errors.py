"""Every error message in full, and that nothing but an error or a program ever comes out."""

import random

import pytest

from sparsec.diagnostics import Error, Source
from sparsec.frontend import parse
from tests.frontend.kernels import program
from tests.fuzz.specs import check_spec, mutated_spec
from tests.support import parse_encoding

SIGNATURE = "(A: f64[M, K] csr, x: f64[K], b: f64[M], z: c64[M], n: i32) -> (y: f64[M])"
STATEMENTS = r"""
y[i] = A[i, j] * b[j]
y[i] = A[j, i] * x[j]
y[i] = abs(A[i, j])
y[i] = relu(A[i, j] * x[j])
y[i] = b[i] / A[i, j]
y[i] = A[i, j] / x[j]
y[i] = A[i, j] > 0
y = max(i: A[i, j])
y[i] = max(j: A[i, j] * x[k])
y[i] = b[i] + A[i, j] where A[i, j]
y[i] = b[i] where A[i, j]
y[i] += b[i]
y[i] = B[i]
y[i] = b
y[i] = x[b[i]]
y[i] = b[i + 1]
y[i] = b[i / 2]
y[i] = b[(i - 1) floordiv 2]
y[i] = A[i + 1, 0]
y[M] = 1
y[i] = sum(j: 1)
y[i] = z[i]
y[i] = max(z[i], 0) > 1
let t: i32; t = 0; t += b[i]; y[i] = t
y[i] = stored(b[i])
y[i] = stored(A)
y[i] = sum(j: stored(2 * A[i, j]))
t[i] = A[i, j]; y[i] = stored(t[i])
t[i, j] = A[i, j]; y[i] = stored(t[i, j]); t[i, j] = 1
let t: f64[M, K] bsr(2, 2); t[i, j] = A[i, j]; y[i] = stored(t[i, j])
t[i] = b[i]
let y: f64[M]
out = 1; y[i] = out
repeat 0.5 { y[i] = 1 }
repeat 9 while b[i] > 0 { y[i] = 1 }
repeat while n > 0 { y[i] = 1 }
y(i) = A(i, j) * x(j)
y[i] = A(i, j) * x(j)
y[i] = A[i][j]
y[i] = A[i, :]
y = A @ x
y[i] = b[i] ^ 2
y[i] = float32(b[i])
y[i] = sum(A[i, j])
y[i] = 0 < b[i] < 1
y[i] = 1.0f * b[i]
y[i] = b[i] § 1
y[i] = (b[i] where n) + 1
größe = 1
y[i] = b[i] +\n  b[i]
y[i] = b[i]\n  + b[i]
t = (1 + n\n  u = 2 *\n  y[i] = exp(1, 2)
t = nothing\n  u = t\n  y[i] = u * A[i]
"""
SPECS = r"""

y[i] = x[i]
kernel k(x: float32[N]) -> (y: f32) { y = 1 }
kernel k(x: f32[N]) { y = 1 }
kernel k(x: f32[N]) -> (y) { y = 1 }
kernel k(x: f32[N]) -> (x: f64[N]) { x[i] = 1 }
kernel k(x: f32[N + 1], out: f32, N: i32, A: f32[N] csr, B: f32[N, N] crs) -> (y: f32[2 - 3]) { y[i] = 1 }
kernel k() -> (y: f32) { y = 1\nkernel m() -> (y: f32) { y = }
"""
ENCODINGS = """
bsr
bsr(0, 2)
nm(3, 2)
csr(2)
dimLevelType = ["dense", "compressed"]
map = (i, j) -> (i : compressed-nu, j : singleton)
map = (i, j) -> (i : dense, j : compresed)
map = (i, j) -> (i : dense, j : compressed), pointerBitWidth = 32
map = (i, j) -> (i : dense, j : compressed), crdWidth = 2
map = (i, j) -> (i : dense)
map = (i, j) -> (i : dense, j floordiv 2 : compressed, j mod 3 : dense)
map = (i, j) -> (i : dense, i + j : compressed)
map = (i, j) -> (i : singleton, j : dense)
map = (i, j) -> (i : dense(nonunique), j : dense)
map = (i, j) -> (i : dense, j : structured[2, 4])
map = (i, j) -> (i : dense, j mod 2 : ell, j floordiv 2 : dense)
map = (i, j) -> (j - i : dense, i : dense)
map = (i, j) -> (j - i : compressed, i - j : compressed)
map = {a, b} (i = b, j = a) -> (a = i : dense, b = j : compressed)
map = (i) -> (i : compressed)
"""


@pytest.mark.parametrize(
    ("name", "cases", "read"),
    [
        ("statements", STATEMENTS, lambda text: program(SIGNATURE, text)),
        ("specs", SPECS, lambda text: parse(Source("k.spec", text))),
        ("encodings", ENCODINGS, lambda text: parse_encoding(text, 2)),
    ],
    ids=["statements", "specs", "encodings"],
)
def test_messages(golden, name, cases, read):
    messages = []
    for case in cases.splitlines()[1:]:
        with pytest.raises(Error) as caught:
            read(case.replace(r"\n", "\n"))
        messages.append(f"{caught.value}\n")
    golden(f"errors/{name}.txt", "\n".join(messages))


@pytest.mark.parametrize(
    "body",
    [
        "y = " + "(" * 5000 + "1" + ")" * 5000,
        "y = " + "-" * 5000 + "s",
        "y = s" + " + s" * 5000,
        "y = " + "(s > " * 40 + "1" + ") * s" * 40,
        "y = " + "x[" * 5000,
        "y = " + " + ".join(["(" + " + ".join(["x[i]"] * 20) + ")"] * 20),
        "y = " + " * ".join(f"x[i{count}]" for count in range(40)),
        "y = x[" + " * ".join(["(N + 1)"] * 50) + "]",
        "y = " + "sum(i: x[i] * " * 40 + "s" + ")" * 40,
        "repeat 2 {" * 5000,
        "y = 1\n" * 1001,
        "y = " + "9" * 5000,
        "let t: f64[" + "N, " * 17 + "]",
        " " * 1_000_000,
    ],
    ids=lambda body: body[:12],
)
def test_limits(body):
    with pytest.raises(Error, match="the limit is"):
        program("(s: f64, x: f64[N]) -> (y: f64)", body)


def test_a_long_chain_within_the_limits():
    assert program("(x: f64[N]) -> (y: f64[N])", "y[i] = x[i]" + " + x[i]" * 90).steps


def test_any_text_gives_a_program_or_an_error():
    chance = random.Random(1)
    outcomes = [check_spec(mutated_spec(chance)) for _ in range(600)]
    assert 30 < sum(outcomes) < 570
