"""Draws kernels from the grammar, most of them legal, and inputs for them."""

import numpy as np

from sparsec.ir.scalar import evaluate
from sparsec.ir.types import Kind

SIZES = {"i": "N", "j": "N", "k": "N", "m": "M", "n": "M"}
ENCODINGS = {
    0: [""],
    1: ["", "", "sparse"],
    2: ["", "", "colmajor", "csr", "csr", "csc", "coo", "dcsr", "bsr(2, 2)", "ell", "sell(2)", "dia"],
    3: ["", "csf", "coo"],
}
# Each is declared only in the specs that use it.
MAPS = {
    "Narrow": "map = (i, j) -> (i : dense, j : compressed), posWidth = 16, crdWidth = 8",
    "Wide": "map = (i, j) -> (j : compressed, i : compressed), posWidth = 64, crdWidth = 64",
    "Loose": "map = (i, j) -> (i : dense, j : loose_compressed)",
    "Rows": "map = (i, j) -> (i : compressed, j : dense)",
    "ColumnList": "map = (i, j) -> (j : compressed(nonunique, nonordered), i : singleton(soa))",
    "Blocks": (
        "map = (i, j) -> (i floordiv 2 : compressed, j floordiv 3 : compressed, j mod 3 : dense, i mod 2 : dense)"
    ),
    "Offsets": "map = (i, j) -> (i : dense, j - i : sliced(4)), crdWidth = 16",
    "Chunks": "map = (i) -> (i floordiv 2 : compressed, i mod 2 : compressed)",
    "Batched": "map = (i, j, k) -> (k : dense, i : dense, j : compressed)",
    "Fibres": "map = (i, j, k) -> (i : compressed(nonunique), j : singleton, k : dense)",
}
UNUSUAL = {
    0: [""],
    1: ["Chunks", "coo"],
    2: ["Narrow", "Wide", "Loose", "Rows", "ColumnList", "Blocks", "Offsets", "dcsc", "bsr(3, 1)"],
    3: ["Batched", "Fibres", "colmajor"],
}
FAMILIES = [
    ["f32"],
    ["f64"],
    ["f32", "f64", "f16", "bf16", "i32", "bool"],
    ["i8", "i32", "i64", "bool"],
    ["c64", "f64"],
]
FUNCTIONS = ["erf", "sin", "cos", "floor", "ceil", "log1p", "expm1", "sign", "sigmoid", "real", "imag", "isnan"]


class _Writer:
    def __init__(self, random):
        self.random, self.types = random, random.choice(FAMILIES)
        self.arguments, self.known = [], {}

    def declaration(self, name, shape):
        encodings = ENCODINGS if self.random.random() < 0.75 else UNUSUAL
        dtype, encoding = self.random.choice(self.types), self.random.choice(encodings[len(shape)])
        return f"{name}: {dtype}[{', '.join(shape)}] {encoding}"

    def access(self, indices):
        subscripts = self.random.choices(indices, k=self.random.choice([0, 1, 1, 2, 2, 2, 3])) if indices else []
        if self.random.random() < 0.7:
            subscripts = list(dict.fromkeys(subscripts))
        shape = tuple(SIZES[index] for index in subscripts)
        if shape not in self.known or self.random.random() < 0.4:
            self.known[shape] = f"T{len(self.arguments)}"
            self.arguments.append(self.declaration(self.known[shape], shape))
        return f"{self.known[shape]}[{', '.join(subscripts)}]"

    def condition(self, indices, depth):
        pick = self.random.choice
        match pick(["access", "access", "compare", "indices", "logic"]):
            case "compare":
                return f"{self.term(indices, depth - 1)} {pick(['<', '>=', '==', '!='])} {self.term(indices, 0)}"
            case "indices" if indices:
                return f"{pick(indices)} {pick(['==', '==', '<', '!='])} {pick(indices)}{pick(['', ' + 1'])}"
            case "logic" if depth > 0:
                left, right = self.condition(indices, depth - 1), self.condition(indices, depth - 1)
                return f"({left} {pick(['and', 'or', 'and not'])} {right})"
        return self.access(indices)

    def guarded(self, indices, depth):
        where = f" where {self.condition(indices, 1)}" if self.random.random() < 0.3 else ""
        return self.term(indices, depth) + where

    def term(self, indices, depth):
        pick = self.random.choice
        kind = (
            pick(["binary"] * 5 + ["fold"] * 3 + ["call", "call", "pair", "power", "division", "select", "leaf"])
            if depth > 0
            else "leaf"
        )
        unused = [index for index in SIZES if index not in indices]
        match kind:
            case "binary":
                return f"({self.term(indices, depth - 1)} {pick('****++-/')} {self.term(indices, depth - 1)})"
            case "call":
                function = pick(["-", "abs", "sqrt", "exp", "log", "tanh", "relu", "conj", "i32", "f16", "f64", "bool"])
                function = pick([function, pick(FUNCTIONS)])
                return f"{function}({self.term(indices, depth - 1)})"
            case "power":
                exponent = pick(
                    ["2", "2", "3", "5", "0.5", "2.5", "0", "-1", "-2", "N", *indices, self.term(indices, 0)]
                )
                return f"({self.term(indices, depth - 1)} ** {exponent})"
            case "division":
                divisor = pick(["2", "-3", f"i32({self.term(indices, 0)})"])
                return f"(i32({self.term(indices, depth - 1)}) {pick(['floordiv', 'mod'])} {divisor})"
            case "pair":
                return f"{pick(['min', 'max'])}({self.term(indices, depth - 1)}, {self.term(indices, depth - 1)})"
            case "select":
                sides = self.term(indices, depth - 1), self.term(indices, depth - 1)
                return f"select({self.condition(indices, depth - 1)}, {', '.join(sides)})"
            case "fold" if len(indices) < 4:
                index, monoid = pick(unused), pick(["sum"] * 6 + ["min", "max", "prod", "any", "all"])
                anchor = self.access([index, index, *indices])
                return f"{monoid}({index}: {anchor} {pick('***+')} {self.guarded([*indices, index], depth - 1)})"
        return pick(["0", "1", "2", "0.5", "N", *indices]) if self.random.random() < 0.15 else self.access(indices)

    def statement(self, name, indices):
        value = self.guarded(indices, self.random.choice([1, 2, 2, 3]))
        self.known[tuple(SIZES[index] for index in indices)] = name
        return f"{name}[{', '.join(indices)}] = {value}"


def random_spec(random):
    """`random` is a `random.Random`."""
    writer, body = _Writer(random), []
    for name in ["t", "R"][random.random() < 0.7 :]:
        indices = random.sample(list(SIZES), random.choice([0, 1, 1, 2, 2, 2, 3]))
        body.append(writer.statement(name, indices))
    result = writer.declaration("R", [SIZES[index] for index in indices])
    kernel = f"kernel drawn({', '.join(writer.arguments)}) -> ({result}) {{\n  " + "\n  ".join(body) + "\n}\n"
    return "".join(f"encoding {name} {{ {text} }}\n" for name, text in MAPS.items() if name in kernel) + kernel


def random_inputs(program, sizes, rng, special=0.0, density=0.5):
    """Dense arrays with many zeros. `special` is the share of reals that are NaN or infinite."""
    inputs = {}
    for tensor in program.arguments:
        shape = [evaluate(extent, sizes) for extent in tensor.shape]
        values = rng.integers(-3, 4, shape) if tensor.dtype.kind < Kind.REAL else rng.normal(size=shape)
        if tensor.dtype.kind is Kind.COMPLEX:
            values = values + 1j * rng.normal(size=shape)
        if tensor.dtype.kind is Kind.REAL:
            values = np.where(rng.random(shape) < special, rng.choice([np.nan, np.inf], shape), values)
        inputs[tensor.name] = np.where(rng.random(shape) < density, values, 0).astype(tensor.dtype.numpy)
    return inputs
