"""Powers, functions and integer division, from spec text."""

import numpy as np
import pytest
import scipy.special

import sparsec
from sparsec.diagnostics import Source
from sparsec.frontend import parse
from sparsec.ir.printer import format_program
from tests.support import SERIAL, check, dense, random_csr

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::sparsec.SparsecWarning")


def spec_of(arguments, results, indices):
    """`results` are pairs of a type and a value."""
    heads = ", ".join(f"r{n}: {of}" for n, (of, _) in enumerate(results))
    body = "\n".join(f"r{n}[{indices}] = {value}" for n, (_, value) in enumerate(results))
    return f"kernel functions({arguments}) -> ({heads}) {{\n{body}\n}}"


def test_values_and_types_are_numpys():
    x, a, b = (
        np.array([-2.5, -0.0, 0.75, 3, np.nan]),
        np.array([-7, 7, 5, -(2**31), 50000]),
        np.array([2, -2, 0, -1, 3]),
    )
    z, i, a32 = x + 1j * b, np.arange(5), a.astype(np.int32)
    cases = {
        ("f64", "-x[i] ** 2 + 2 ** 3 ** 2 - 2 ** -x[i] * 3"): -(x**2) + 512 - 2**-x * 3,
        ("f64", "pow(x[i], b[i]) + abs(x[i]) ** 0.5 + a[i] ** -1"): x**b + abs(x) ** 0.5 + 1 / a,
        ("f64", "b[i] ** b[i] + 10 ** (5 * i)"): b ** (1.0 * b) + 10.0 ** (5 * i),
        ("f32", "erf(x[i]) + sigmoid(x[i]) + (-1) ** i"): scipy.special.erf(x) + scipy.special.expit(x) + (-1) ** i,
        ("i32", "a[i] ** 2 + b[i] ** i + sign(a[i]) + floor(real(b[i]))"): a32**2
        + (b**i + np.sign(a) + b).astype("i4"),
        ("i32", "a[i] floordiv b[i] + mod(a[i], b[i])"): (a // b + a % b).astype("i4"),
        ("f64", "(a[i] floordiv 2) / 4 + i * i mod 3 + 7 mod i"): (a // 2) / 4 + i * i % 3 + 7 % i,
        ("i64", "b[(i - 1) mod N] + (i - 3) floordiv 2 + b[a[i] mod N]"): np.roll(b, 1) + (i - 3) // 2 + b[a % 5],
        ("f64", "real(z[i]) - imag(z[i] ** 2) + imag(x[i])"): z.real - (z**2).imag,
        ("c128", "sign(z[i]) + ceil(x[i]) + z[i] ** 5"): np.sign(z) + np.ceil(x) + z**5,
        ("i32", "isnan(x[i]) + isnan(z[i]) + isnan(a[i])"): 2 * np.isnan(x),
    }
    spec = spec_of("x: f64[N], a: i32[N], b: i32[N], z: c128[N]", [(f"{of}[N]", value) for of, value in cases], "i")
    found = check(spec, "cpu", x=x, a=a32, b=b.astype(np.int32), z=z)
    for ((of, value), expected), actual in zip(cases.items(), found.values(), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-6 if of == "f32" else 1e-14, err_msg=value)


def test_functions_that_keep_zero_keep_the_pattern_and_the_others_fill_it():
    matrix = random_csr(6, 9, 0.3)
    matrix.data[0] = 0
    a = matrix.toarray()
    keeping = {
        "sin(A[i, j]) + erf(A[i, j]) + log1p(expm1(A[i, j]))": np.sin(a) + scipy.special.erf(a) + a,
        "floor(A[i, j]) + ceil(A[i, j]) + sign(A[i, j]) + isnan(A[i, j])": np.floor(a) + np.ceil(a) + np.sign(a),
        "A[i, j] ** 2 + abs(A[i, j]) ** 2.5 + imag(real(A[i, j]))": a**2 + abs(a) ** 2.5,
        "i32(9 * A[i, j]) mod (j + 1)": np.trunc(9 * a) % np.arange(1, 10),
    }
    filling = {"cos(A[i, j]) + sigmoid(A[i, j])": np.cos(a) + scipy.special.expit(a), "A[i, j] ** j": a ** np.arange(9)}
    cases = keeping | filling
    found = check(spec_of("A: f64[M, N] csr", [("f64[M, N] csr", value) for value in cases], "i, j"), "cpu", A=matrix)
    for (value, expected), actual in zip(cases.items(), found.values(), strict=True):
        np.testing.assert_allclose(dense(actual), expected, 1e-14, err_msg=value)
        assert actual.nnz == (matrix.nnz if value in keeping else np.count_nonzero(expected)), value


def test_a_function_of_a_cosine_compiles_where_it_fills_gaps():
    """There the angle never changes, and LLVM's vectorizer would follow every path through the formulas."""
    spec = "kernel gaps(A: f32[N, N] csr) -> (C: f32[N, N]) { C[i, j] = sigmoid(cos(A[i, j])) }"
    check(spec, "cpu", SERIAL, A=random_csr(9, 9, 0.3, dtype=np.float32))


def program_of(value):
    return parse(Source("test.spec", spec_of("A: f64[M, N] csr, x: f64[M], z: c64[M]", [("f64[M]", value)], "i")))


@pytest.mark.parametrize(
    ("power", "written"),
    [
        ("sum(j: (A[i, j] - x[i]) ** 2)", "sum(j: (A[i, j] - x[i]) * (A[i, j] - x[i]))"),
        ("x[i] ** 3.0 + x[i] ** 0.5 + pow(x[i], -1)", "x[i] * x[i] * x[i] + sqrt(x[i]) + 1 / x[i]"),
    ],
)
def test_small_powers_are_the_operations_that_they_stand_for(power, written):
    assert format_program(program_of(power)) == format_program(program_of(written))


def test_nested_powers_do_not_grow_exponentially():
    assert len(format_program(program_of("(" * 20 + "x[i]" + " ** 4)" * 20))) < 3000


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("tan(x[i])", "write sin(x) / cos(x)"),
        ("sinh(x[i])", "write (expm1(x) - expm1(-x)) / 2"),
        ("power(x[i], 2)", "write pow(...)"),
        ("arg_max(j: A[i, j])", "write argmax(...)"),
        ("mean(j: A[i, j])", "write sum(j: x[j]) / N"),
        ("np.sin(x[i])", "write sin(...)"),
        ("sqtr(x[i])", "did you mean sqrt?"),
        ("sigmod(x[i])", "did you mean sigmoid?"),
        *((f"{name}(x[i])", "the functions are abs") for name in ("asin", "mix", "sort", "elu", "gamma", "std")),
        ("x[i] ^ 2", "write a ** b"),
        ("i % 2", "write a mod b"),
        ("x[i] mod 2", "mod takes integers, but x[i] is f64"),
        ("abs(floor(z[i]))", "complex numbers have no order"),
        ("abs(erf(z[i]))", "erf does not apply to complex numbers"),
    ],
)
def test_hints_offer_only_what_was_meant(value, words):
    with pytest.raises(sparsec.Error) as raised:
        program_of(value)
    assert words in str(raised.value)


def test_an_unknown_function_of_scalars_is_not_taken_for_a_kernel_or_a_tensor():
    for name, words in ("tan", "write sin"), ("asin", "the functions are"):
        with pytest.raises(sparsec.Error, match=words):
            parse(Source("test.spec", f"kernel main(x: f64) -> (y: f64) {{ y = {name}(x) }}"))


def test_a_comment_that_looks_like_a_division_warns():
    with pytest.warns(sparsec.SparsecWarning, match="floordiv") as caught:
        sparsec.compile("kernel half(n: i32) -> (y: i32) { // 1\n y = (n // 2 terms\n + n) // 2\n}", "cpu")
    assert len(caught) == 1


def test_powers_and_remainders_of_sizes_and_counters_may_stand_in_subscripts_and_ranges():
    spec = """kernel turns(x: f64[N]) -> (y: f64[N]) {
      y[i] = x[2 ** N mod N]
      for k in range(2 ** (N floordiv 2)) { y[k mod N] += k }
    }"""
    x = np.arange(6.0)
    np.testing.assert_array_equal(check(spec, "cpu", x=x)["y"], x[4] + np.bincount(np.arange(8) % 6, np.arange(8)))
