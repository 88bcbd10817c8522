"""Time and peak memory of loading a large Matrix Market file, beside scipy.io.mmread on one thread.

    python -m tests.benchmarks.loading [--entries N]

Every load runs in a fresh process. Ours is charged its CPU time over all threads, or its wall time if that is longer.
Exits with 1 if a load takes over 5x SciPy's time, or over 4x the memory of the matrix as f64 csr.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

from sparsec.runtime.files import load

TIME_LIMIT = 5
MEMORY_LIMIT = 4
ENTRIES_A_ROW = 10
KINDS = ("17 digits", "short reals", "integers", "pattern", "symmetric")


def generate(path, kind, entries):
    random = np.random.default_rng(0)
    size = entries // ENTRIES_A_ROW
    coords = random.integers(0, size, (2, entries))
    if kind == "symmetric":
        coords = np.sort(coords, axis=0)[::-1]
    whole = random.integers(1, 1000, entries)
    values = {"short reals": whole / 8, "integers": whole}.get(kind, random.standard_normal(entries))
    matrix = scipy.sparse.coo_array((values, tuple(coords)), (size, size))
    field = "pattern" if kind == "pattern" else None
    scipy.io.mmwrite(path, matrix, field=field, symmetry="symmetric" if kind == "symmetric" else "general")


def resident_bytes(key):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(key))


def measure_ours(path):
    before, wall, cpu = resident_bytes("VmRSS"), time.perf_counter(), time.process_time()
    tensor = load(path)
    seconds = max(time.perf_counter() - wall, time.process_time() - cpu)
    peak = resident_bytes("VmHWM") - before
    packed = 12 * tensor.nnz + 4 * (tensor.shape[0] + 1)
    return seconds, checksum(*tensor.coords, tensor.values), peak / packed


def measure_scipy(path):
    scipy.io._fast_matrix_market.PARALLELISM = 1
    wall = time.perf_counter()
    matrix = scipy.io.mmread(path)
    return time.perf_counter() - wall, checksum(*matrix.coords, matrix.data)


def checksum(*arrays):
    return [zlib.crc32(array.astype(np.float64).data) for array in arrays]


def in_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--entries", type=int, default=10_000_000)
    entries = parser.parse_args().entries
    print(f"{'values':12} {'sparsec':>9} {'mmread':>9} {'time':>6} {'memory':>7}")
    within_limits = True
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.mtx")
        for kind in KINDS:
            in_fresh_process(generate, path, kind, entries)
            theirs, expected = in_fresh_process(measure_scipy, path)
            ours, found, memory = in_fresh_process(measure_ours, path)
            if found != expected:
                sys.exit(f"{kind}: the entries differ from SciPy's")
            print(f"{kind:12} {ours:7.2f} s {theirs:7.2f} s {ours / theirs:5.1f}x {memory:6.1f}x", flush=True)
            within_limits &= ours <= TIME_LIMIT * theirs and memory <= MEMORY_LIMIT
    sys.exit(0 if within_limits else 1)


if __name__ == "__main__":
    main()
