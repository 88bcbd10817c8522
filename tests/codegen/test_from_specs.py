"""The code generator under the whole compiler."""

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source


def test_functions_of_a_product_under_names_that_targets_reserve(target):
    spec = """kernel ret(memset: f32[M, K] csr, block: f32[K]) -> (entry: f32[M]) {
      entry[i] = log(1 + exp(tanh(sum(j: memset[i, j] * block[j]))))
    }"""
    matrix = scipy.sparse.random_array((40, 30), density=0.2, dtype=np.float32, rng=0).tocsr()
    vector = np.linspace(-2, 2, 30, dtype=np.float32)
    found = sparsec.compile(spec, target)(memset=matrix, block=vector)
    np.testing.assert_allclose(found, np.log1p(np.exp(np.tanh(matrix @ vector))), rtol=1e-5)


@pytest.mark.parametrize(("name", "dtype"), [("c64", np.complex64), ("f16", np.float16), ("i8", np.int8)])
def test_a_transposed_product(name, dtype, target):
    spec = f"kernel t(A: {name}[M, K] csr, x: {name}[M]) -> (y: {name}[K]) {{ y[j] = A[i, j] * x[i] }}"
    random = np.random.default_rng(0)
    matrix, vector = random.integers(-1, 2, (20, 7)), random.integers(-3, 4, 20)
    vector = vector * (1 + 2j) if name == "c64" else vector
    found = sparsec.compile(spec, target)(A=scipy.sparse.csr_array(matrix), x=vector.astype(dtype))
    assert found.dtype == dtype
    assert found.tolist() == (vector @ matrix).tolist()


@pytest.mark.parametrize(("name", "dtype", "length"), [("i32", "i4", 3), ("i8", "i1", 7), ("f16", "f2", 5)])
def test_joined_loads_end_with_their_buffer(name, dtype, length):
    terms = " + ".join(f"q[{place}]" for place in range(length))
    kernel = sparsec.compile(f"kernel k(q: {name}[{length}]) -> (y: {name}) {{ y = {terms} }}", "sim")
    assert kernel(q=np.arange(length, dtype=dtype)) == sum(range(length))


def test_loads_that_fill_a_vector_are_joined():
    spec = """kernel k(q: i32[3], r: i32[M, 4]) -> (y: i32, z: i32[M]) {
      y = q[0] + q[1] + q[2]
      z[i] = r[i, 0] + r[i, 1] + r[i, 2] + r[i, 3]
    }"""
    ptx = compile_source(Source("k.spec", spec), Options(chip="sm_80")).assembly
    assert ptx.count("ld.global.nc.v4") == 1
