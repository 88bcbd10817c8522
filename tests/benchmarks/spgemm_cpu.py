"""The time of `A @ A` in f64 csr on the CPU, beside SciPy, whose rows are not sorted.

    python -m tests.benchmarks.spgemm_cpu [MATRIX.mtx ...]

Runs three generated matrices and any that are named. The two sides take turns, and the best of each counts. Exits
with 1 if the geometric mean of the speed-ups is under 1.5.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

import sparsec

SPEC = "kernel square(A: f64[N, N] csr) -> (C: f64[N, N] csr) { C[i, j] = A[i, k] * A[k, j] }"
WANTED = 1.5
ROUNDS = 5


def line(points):
    return scipy.sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(points, points), format="csr")


def rmat(scale):
    random, count = np.random.default_rng(0), 16 << scale
    rows = columns = np.zeros(count, np.int32)
    for _ in range(scale):
        quarter = random.choice(4, count, p=[0.57, 0.19, 0.19, 0.05])
        rows, columns = rows * 2 + quarter // 2, columns * 2 + quarter % 2
    names = random.permutation(1 << scale).astype(np.int32)
    return scipy.sparse.csr_array((np.ones(count), (names[rows], names[columns])), (1 << scale, 1 << scale))


def matrices(paths):
    yield "laplace5", scipy.sparse.kronsum(line(2048), line(2048), format="csr")
    yield "stencil27", scipy.sparse.kron(scipy.sparse.kron(line(64), line(64), format="csr"), line(64), format="csr")
    yield "rmat16", rmat(16)
    for path in paths:
        yield path.name, scipy.sparse.csr_array(scipy.io.mmread(path), dtype=np.float64)


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def speed_up(name, matrix, square):
    bound, probe = square.bind(A=matrix), np.random.default_rng(1).random(matrix.shape[0])
    np.testing.assert_allclose(bound() @ probe, matrix @ (matrix @ probe), rtol=1e-9, atol=1e-9)
    ours, theirs = np.min([(seconds(bound), seconds(lambda: matrix @ matrix)) for _ in range(ROUNDS)], axis=0)
    print(f"{name:20} SciPy {theirs * 1e3:7.0f} ms   sparsec {ours * 1e3:7.0f} ms   {theirs / ours:.2f}x", flush=True)
    return theirs / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, metavar="MATRIX.mtx")
    square = sparsec.compile(SPEC, target="cpu")
    mean = statistics.geometric_mean(speed_up(*each, square) for each in matrices(parser.parse_args().paths))
    print(f"geometric mean {mean:.2f}x")
    return int(mean < WANTED)


if __name__ == "__main__":
    sys.exit(main())
