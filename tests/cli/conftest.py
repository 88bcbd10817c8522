"""Run the command line in a folder that holds a few specs and their inputs."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from sparsec.cli.main import main

FILES = {
    "spmv.spec": "kernel spmv(A: f64[M, K] csr, x: f64[K]) -> (y: f64[M]) {\n  y[i] = A[i, j] * x[j]\n}\n",
    "two.spec": """kernel two(a: f32, A: f32[M, K] csr) -> (B: f32[M, K] csr, total: f32) {
      B[i, j] = a * A[i, j]
      total = A[i, j]
    }""",
    "A.mtx": "%%MatrixMarket matrix coordinate real general\n3 3 3\n1 2 2\n3 1 3\n3 3 4\n",
}


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def sparsec(tmp_path, monkeypatch, capsys):
    """`sparsec("run ...")` asserts the exit status, 0 unless given, and returns what was printed."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    np.save("x.npy", [3.0, 2.0, 1.0])

    def run(line, *words, status=0):
        outcome = Outcome(main([*shlex.split(line), *words]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
