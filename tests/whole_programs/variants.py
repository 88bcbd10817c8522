"""The ways to run one program, all through sparsec's public interface."""

import tempfile
import warnings
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import scipy.sparse

import sparsec
from sparsec import reference
from sparsec.diagnostics import Source
from sparsec.frontend import parse
from tests.whole_programs.calls import spelled
from tests.whole_programs.inference import tensors_of
from tests.whole_programs.syntax import assignments


@dataclass(frozen=True)
class Variant:
    target: str = "cpu"
    """Or `reference`, for sparsec's reference evaluator."""
    is_scheduled: bool = False
    """Whether loops are shared among threads and vectorized, as by default. That takes most of the time to compile."""
    fuses: bool = True
    bound: tuple = ()
    const: tuple = ()
    returned: tuple = ()
    """Temporaries that become results too."""
    call: int = 0
    """Unless 0, the seed that picks a run of statements to move into a callee."""
    imports: bool = False
    is_generic: bool = False

    def __str__(self):
        parts = [
            f"{field} {' '.join(names)}" for field in ("bound", "const", "returned") if (names := getattr(self, field))
        ]
        parts += ["call"] * bool(self.call) + ["import"] * self.imports + ["generic"] * self.is_generic
        return ", ".join(
            [self.target, *parts, *["without fuse"] * (not self.fuses), *["serial"] * (not self.is_scheduled)]
        )

    def applied_to(self, program):
        tensors = tensors_of(program)
        declared = {tensor.name for tensor in (*program.arguments, *program.declared)}
        more = [name for name in self.returned if name in tensors and name not in program.results]
        inferred = [tensors[name] for name in more if name not in declared]
        return replace(program, declared=(*program.declared, *inferred), results=(*program.results, *more))

    @property
    def pipeline(self):
        serial = [] if self.is_scheduled else ["parallelization-strategy=none"]
        if not self.fuses:
            return f"canonicalize{{optional}},sparsification{{{' '.join(['optional', *serial])}}}"
        options = serial + ["vl=0"] * len(serial)
        return f"sparsifier{{{' '.join(options)}}}" if options else None

    @property
    def plain(self):
        return replace(self, target="cpu", fuses=True, bound=(), const=(), returned=())


@dataclass(frozen=True)
class Mix:
    """How the time is spent, nearly all of which goes on compiling."""

    variants: float = 0.06
    """The chance of each variant but the plain one."""
    scheduled: float = 0.2
    """The chance that a program gets the default schedule on the CPU, and not serial loops."""
    without: tuple = ()
    """Forms of the language to leave out."""
    irregular: float = 0.5
    """The chance that a program has computed subscripts, ordered loops, branches and ranks."""
    compiles: bool = True
    """Whether more than the reference evaluator runs."""


def draw_variants(rng, program, mix):
    sparse = [tensor.name for tensor in program.arguments if tensor.is_sparse]
    fixed = [tensor.name for tensor in program.arguments if rng.random() < (0.85 if tensor.is_sparse else 0.2)]
    fixed = tuple(fixed or sparse or [tensor.name for tensor in program.arguments[:1]])
    temporaries = sorted({statement.name for statement in assignments(program.body)} - set(program.results))
    changes = [{"bound": fixed}, {"const": fixed}, {"fuses": False}]
    changes.append({"target": "sim", "is_scheduled": True} | [*changes, {}, {}, {}][rng.integers(6)])
    changes += [{"returned": (str(rng.choice(temporaries)),)}] if temporaries else []
    plain = Variant(is_scheduled=bool(rng.random() < mix.scheduled))
    if rng.random() < 0.3:
        plain = replace(plain, call=int(rng.integers(1, 1000)), imports=bool(rng.random() < 0.3))
    plain = replace(plain, is_generic=bool(rng.random() < (0.4 if plain.call else 0.05)))
    compiled = [plain, *(replace(plain, **change) for change in changes if rng.random() < mix.variants)]
    return [*compiled * mix.compiles, replace(plain, target="reference", imports=False, is_generic=False)]


def operand(tensor, values, listed):
    if not tensor.is_sparse:
        return values
    if values.ndim == 2 and tensor.type != "f16":
        return scipy.sparse.csr_array((values[listed], listed.nonzero()), values.shape)
    return sparsec.Tensor(listed.nonzero(), values[listed], values.shape)


def _compile(callee, spec, variant, const=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "drawn.spec")
        if variant.imports and callee:
            Path(folder, "part.spec").write_text(callee)
            callee = 'import "part.spec"'
        path.write_text(f"{callee}\n{spec}")
        return sparsec.compile(path, variant.target, pipeline=variant.pipeline, const=const)


_compiled = lru_cache(maxsize=2)(_compile)


class ChangedArgument(Exception):
    pass


def evaluate(program, variant, data):
    """By name, what the reference evaluator expects of each result."""
    given = {}
    for tensor in program.arguments:
        values, listed = data.operands[tensor.name]
        given[tensor.name] = (
            sparsec.Tensor(listed.nonzero(), values[listed], values.shape) if tensor.is_sparse else values
        )
    return reference.evaluate(parse(Source("drawn.spec", "\n".join(spelled(program, variant.call, False)))), given)


def run(program, variant, data):
    """By name, each result's dense values, and how often it lists each element."""
    operands = {
        each.name: operand(each, *(part.copy() for part in data.operands[each.name])) for each in program.arguments
    }
    given = dict(operands)
    const, bound = (
        {name: given.pop(name) for name in names if name in given} for names in (variant.const, variant.bound)
    )
    texts = spelled(program, variant.call, variant.is_generic)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", sparsec.SparsecWarning)
            kernel = _compile(*texts, variant, const) if const else _compiled(*texts, replace(variant, bound=()))
            results = (kernel.bind(**bound) if bound else kernel)(**given)
    finally:
        for name, value in operands.items():
            if not np.array_equal(unpacked(value)[0], data.operands[name][0], equal_nan=True):
                raise ChangedArgument(name)
    results = results if isinstance(results, tuple) else (results,)
    return dict(zip(program.results, map(unpacked, results), strict=True))


def unpacked(result):
    if isinstance(result, sparsec.Tensor):
        coords, entries = tuple(result.coords), result.values
    elif scipy.sparse.issparse(result):
        if result.format in ("csr", "csc"):
            result.check_format()
        coo = result.tocoo()
        coords, entries = (coo.row, coo.col), coo.data
    else:
        return np.asarray(result), np.ones(np.shape(result), int)
    values, counts = np.zeros(result.shape, entries.dtype), np.zeros(result.shape, int)
    values[coords] = entries
    np.add.at(counts, coords, 1)
    return values, counts
