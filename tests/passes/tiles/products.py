"""Matrix products of small integers, which every type and order of summation gets exactly right."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

import sparsec
from sparsec.diagnostics import Source
from sparsec.driver import Options, compile_source

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
TYPES |= {"i8": np.int8, "i32": np.int32, "i64": np.int64}


def integers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(TYPES[dtype])


def thinned(matrix, encoding):
    """Zeros wherever the encoding wants them. Block rows have 0, 1, 2... blocks, so some are shorter than any ring."""
    kind, _, numbers = encoding.partition("(")
    rng = np.random.default_rng(2)
    if kind == "bsr":
        rows, columns = map(int, numbers.strip(")").split(","))
        down, across = -(-matrix.shape[0] // rows), -(-matrix.shape[1] // columns)
        kept = np.array([rng.permutation(across) < row % (across + 1) for row in range(down)]).reshape(down, across)
        kept = kept.repeat(rows, 0).repeat(columns, 1)
    elif kind == "nm":
        held, group = map(int, numbers.strip(")").split(","))
        order = rng.random((matrix.shape[0], -(-matrix.shape[1] // group), group)).argsort(axis=2)
        kept = (order < held).reshape(matrix.shape[0], order.shape[1] * group)
    else:
        kept = rng.random(matrix.shape) < (0.3 if "cs" in kind else 1)
    return np.where(kept[: matrix.shape[0], : matrix.shape[1]], matrix, np.zeros_like(matrix))


@dataclass(frozen=True)
class Product:
    """`subscripts` are those of A, B and C, as `einsum` spells them, over i, j and k."""

    dtype: str = "f16"
    encoding: str = "dense"
    subscripts: str = "ik,kj->ij"
    result: str = ""

    def __str__(self):
        return "-".join(filter(None, (self.dtype, self.encoding, self.subscripts, self.result)))

    @property
    def indices(self):
        return self.subscripts.replace("->", ",").split(",")

    @property
    def spec(self):
        a, b, c = (", ".join(each) for each in self.indices)
        sizes = [each.upper() for each in (a, b, c)]
        arguments = f"A: {self.dtype}[{sizes[0]}] {self.encoding}, B: {self.dtype}[{sizes[1]}]"
        result = f"C: {self.result or self.dtype}[{sizes[2]}]"
        return f"kernel product({arguments}) -> ({result}) {{ C[{c}] = A[{a}] * B[{b}] }}"

    def inputs(self, **sizes):
        a, b = (integers([sizes[index] for index in each], self.dtype, n) for n, each in enumerate(self.indices[:2]))
        return {"A": thinned(a, self.encoding) if a.ndim == 2 else a, "B": b}

    def check(self, kernel, **sizes):
        inputs = self.inputs(**sizes)
        exact = np.einsum(self.subscripts, *(each.astype(np.float64) for each in inputs.values()), optimize=True)
        expected = exact.astype(TYPES[self.result or self.dtype])
        np.testing.assert_array_equal(kernel(**inputs).astype(np.float64), expected.astype(np.float64))


def passes(*names):
    return ",".join(["sparsification", *names])


def build(spec, where, pipeline=None, **options):
    """`where` is `cpu`, or the chip to simulate."""
    chip = None if where == "cpu" else where
    return sparsec.compile(spec, "sim" if chip else "cpu", pipeline=pipeline, gpu_chip=chip, **options)


def compiled(spec, where, pipeline=None, complete=True, **options):
    chip = None if where == "cpu" else where
    options = Options("cuda" if chip else "cpu", chip, pipeline, **options)
    return compile_source(Source("test.spec", spec), options, complete=complete)


def remarks(spec, where, name, pipeline=None, **options):
    """What one pass has to say."""
    said = compiled(spec, where, pipeline, complete=False, **options).remarks
    return "\n".join(remark.text for remark in said if remark.pass_name == name)
