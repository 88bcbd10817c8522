"""What many tests need: random operands, the reference evaluator as a judge, and ptxas."""

import re
import subprocess
import tempfile
from importlib.metadata import files
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import sparsec
from sparsec.api.cache import compile_cached
from sparsec.bench.judging import Judge, expected_of
from sparsec.diagnostics import Source
from sparsec.driver import DEFAULT_CHIP, Options, read_source
from sparsec.frontend import parse
from sparsec.frontend.encoding_parser import parse_layout
from sparsec.frontend.encoding_rules import resolve
from sparsec.frontend.lexer import Cursor, Lexeme

SAMPLES = Path(__file__).parents[1] / "samples"

BOUND = "sparsifier{repack}"
"""The program that the first `bind` compiles, without the plain one before it."""
SERIAL = "sparsifier{vl=0 parallelization-strategy=none}"
"""Every pass on tensors, without the threads and vectors that take most of the time to compile for the CPU."""


def for_gpu(spec, chip=None, **options):
    """The manifest and code of a text or a path. They come from the cache that `sparsec.compile(spec, "sim")` fills."""
    source = read_source(spec) if isinstance(spec, Path) else Source("<spec>", spec)
    return compile_cached(source, Options("sim", None if chip == DEFAULT_CHIP else chip, **options))


def fixed_on_sim(target, **sizes):
    """Sizes to compile in for the simulator alone, where the variants for other sizes cost most."""
    return sizes if target == "sim" else {}


def on_targets(cases, sim):
    """Parameters that start with `target`: every case for the CPU and a GPU, and those in `sim` for the simulator."""
    return [
        pytest.param(target, *case, marks=[pytest.mark.gpu] * (target == "cuda"))
        for target, chosen in {"cpu": cases, "sim": sim, "cuda": cases}.items()
        for case in chosen
    ]


def parse_encoding(text, rank):
    """A name such as `sell(32)`, or the body of an encoding, for a tensor of that rank."""
    cursor = Cursor(Source("encoding", text))
    layout = parse_layout(cursor)
    if cursor.token.kind is not Lexeme.END:
        raise cursor.unexpected("the end of the encoding")
    return resolve(layout, rank, {})


def random_csr(rows, columns, density=0.2, seed=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    values = rng.uniform(0.5, 2, (rows, columns)) * rng.choice([-1, 1], (rows, columns))
    return scipy.sparse.csr_array((values * (rng.random((rows, columns)) < density)).astype(dtype))


def csr_with_lengths(lengths, columns, seed=0, dtype=np.float64):
    """A matrix whose rows hold exactly these numbers of entries."""
    rng = np.random.default_rng(seed)
    indices = [np.sort(rng.choice(columns, length, replace=False)) for length in lengths]
    indptr = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    values = rng.uniform(0.5, 2, indptr[-1]).astype(dtype)
    coordinates = np.concatenate([np.zeros(0), *indices]).astype(np.int32)
    return scipy.sparse.csr_array((values, coordinates, indptr), shape=(len(lengths), columns))


def dense(value):
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


def check(spec, target, pipeline=None, *, options=None, **inputs):
    """Run a spec, hold each result to the reference evaluator, and return the results by name.

    `options` are further arguments of `sparsec.compile`.
    """
    options = options or {}
    results = sparsec.compile(spec, target, pipeline=pipeline, **options).entries(**inputs)
    assert_matches_reference(results, spec, options | {"pipeline": pipeline}, inputs)
    return results


def assert_matches_reference(results, spec, options, inputs):
    """A result that cannot be judged fails too: a test with such inputs would show nothing."""
    verdict = reference_verdict(results, spec, options, inputs)
    assert verdict.ok, f"{verdict.finding.name}: {verdict.message}"


def reference_verdict(results, spec, options, inputs):
    """`options` are arguments of `sparsec.compile`."""
    text = spec.read_text() if isinstance(spec, Path) else spec
    program = parse(Source("test.spec", text), options.get("kernel"), options.get("sizes", {}), options.get("types"))
    given = {name: as_operand(value) for name, value in (inputs | options.get("const", {})).items()}
    return Judge(expected_of(program, given, options.get("sizes", {}), options.get("pipeline")))(results)


def as_operand(value):
    if scipy.sparse.issparse(value):
        entries = value.tocoo(copy=True)
        if value.format in ("bsr", "dia"):  # Their zeros are padding.
            entries.eliminate_zeros()
        return sparsec.Tensor(np.array(entries.coords), entries.data, entries.shape)
    return value if isinstance(value, sparsec.Tensor) else np.asarray(value)


def without_checksum(ptx):
    """A PTX file as the first release wrote it, which may be edited."""
    return re.sub(r'//\s*"checksum": "\w+",\n', "", ptx, count=1)


def assert_assembles(ptx, chip=None, most_spilled=0):
    """ptxas must accept the text, for its own chip unless another is named, with no C75xx note.

    No kernel may spill more than `most_spilled` bytes. Returns its report.
    """
    ptxas = next(path.locate() for path in files("nvidia-cuda-nvcc") if path.stem == "ptxas")
    chip = chip or re.search(r"^\.target (\w+)", ptx, re.MULTILINE)[1]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ptx")
        source.write_text(ptx)
        command = [ptxas, "-v", f"-arch={chip}", source, "-o", source.with_suffix(".cubin")]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert not re.search(r"C75\d\d", done.stderr), done.stderr
    assert all(int(each) <= most_spilled for each in re.findall(r"(\d+) bytes spill", done.stderr)), done.stderr
    return done.stderr
