"""Fuzz the front end: each text is refused with `sparsec.Error`, or gives a program that the verifier accepts.

With atheris installed: python -m tests.fuzz.specs -max_total_time=60
"""

import random
import re

from sparsec.diagnostics import Error, Source
from sparsec.frontend import parse
from sparsec.ir.verifier import verify
from tests.frontend.random_specs import random_spec
from tests.fuzz.running import fuzz

_SEEDS = (
    """encoding E { map = {a, b, c} (i = a, j = b * 4 + c) ->
      (a = i : dense, b = j floordiv 4 : compressed(nonunique), c = j mod 4 : structured[2, 4]), posWidth = 64 }
    kernel k(A: f32[M, K] E, x: f32[K], y: f32[M]) -> (y) { y[i] += A[i, j] * x[j] where A[i, j] and j != i }""",
    """kernel k(I: c64[H, W], F: i8[P, 3], n: i32) -> (O: c64[(H - P) / 2 + 1, W - 2], s: f64) {
      let D: f32[H, H] sell(2)
      D[i, i] = 1 / H; s = inf
      repeat n while s > 1e-3 {
        O[i, j] = I[2 * i + p, min(j + q, W - 1)] * F[p, q mod 3] * F[0, q]
        s = max(i, j: abs(O[i, j])) + D[i, j]
      }
    }""",
    """import "library.spec"
    kernel norm<T>(v: T[L], a: T) -> (v, s: T) { s = sum(i: T(v[i]) * v[i]); v[i] = a * v[i] / s }
    kernel k(A: f64[N, N] csc, x: f32[N], n: i32) -> (y: f64[N], t: f64) {
      x, t = norm(x, 2 * n)
      for h in range(H) { y = spmv(A, x, M=N); y, t = norm(y, h) }
    }""",
)
_LIBRARY = Source(
    "library.spec", "encoding R = csr; kernel spmv(A: f64[M, K] R, x: f64[K]) -> (y: f64[M]) { y[i] = A[i, j] * x[j] }"
)
_WORDS = re.split(
    " ",
    "( ) [ ] { } , : ; = += - + * / < == where and or not let repeat while mod floordiv sum min select i32 c64 "
    "i j N H A x t R true inf 0 1 -1 0.5 2j 1e999 9223372036854775807 9223372036854775808 csr é # \0 \ud800 \n "
    'import kernel > " "library.spec" norm spmv k T',
)


def mutated_spec(chance):
    tokens = re.findall(
        r"\"[^\"]*\"|\w+|\n|->|[-+=!<>]=|\S", chance.choice([*_SEEDS, random_spec(chance), random_spec(chance)])
    )
    for _ in range(chance.choice([0, 1, 1, 1, 2, 5])):
        at = chance.randrange(len(tokens))
        tokens[at : at + chance.randrange(3)] = chance.choices(chance.choice([_WORDS, tokens]), k=chance.randrange(3))
    return re.sub(r"(?<=\d) \. (?=\d)|(?<=\de) - ", lambda found: found.group().strip(), " ".join(tokens))


def check_spec(text):
    """Whether it is legal."""
    try:
        program = parse(Source("spec", text, {_LIBRARY.name: _LIBRARY}))
    except Error:
        return False
    verify(program)
    return True


def _try_bytes(data):
    check_spec(data.decode(errors="replace"))
    check_spec(mutated_spec(random.Random(data)))


if __name__ == "__main__":
    fuzz(_try_bytes, "sparsec.frontend")
