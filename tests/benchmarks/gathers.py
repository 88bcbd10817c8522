"""Gathers and scatter-adds of rows on the CPU, as plain calls, beside PyTorch's `index_select` and `index_add`."""

from functools import partial

import numpy as np

from tests.benchmarks.goals import Ratio
from tests.benchmarks.harness import CPU, Case, Suite

GATHER = "kernel gather(X: f32[N, D], c: i64[E]) -> (Y: f32[E, D]) { Y[e, d] = X[c[e], d] }"
SCATTER = "kernel scatter(Y: f32[N, D], X: f32[E, D], c: i64[E]) -> (Y) { Y[c[e], d] += X[e, d] }"
WIDTHS = (1, 4, 16, 64, 256)
TABLES = {"100 rows": 0, "8 terms a row": 1 / 8, "skewed": 1 / 8, "2 rows a term": 2}
"""The rows for each term."""


def operands(machine, table, width):
    """A table, terms of 16 MB or a million rows, and their places. The skewed ones follow Zipf's law."""
    rng, terms = np.random.default_rng(0), machine.size(min(1 << 20, (1 << 22) // width), 64)
    rows = int(terms * TABLES[table]) or 100
    places = rng.zipf(1.3, terms) % rows * 7919 % rows if table == "skewed" else rng.integers(0, rows, terms)
    return rng.random((rows, width), "f4"), rng.random((terms, width), "f4"), places


def by_torch(machine, name, table, *others):
    import torch

    torch.set_num_threads(machine.device.processors)
    work = partial(getattr(torch, name), torch.from_numpy(table), 0, *map(torch.from_numpy, others))
    return machine.baseline(work, alone=True)


def gather(machine, name, width):
    table, _, places = operands(machine, name, width)
    sides = {
        "sparsec": lambda: machine.baseline(partial(machine.compile(GATHER), table, places)),
        "PyTorch": partial(by_torch, machine, "index_select", table, places),
    }
    return machine.race(sides, table[places], 0, np.asarray)


def scatter(machine, name, width):
    table, terms, places = operands(machine, name, width)
    sums = np.stack([np.bincount(places, column, len(table)) for column in terms.T], axis=1)
    sides = {
        "sparsec": lambda: machine.baseline(partial(machine.compile(SCATTER), table, terms, places)),
        "PyTorch": partial(by_torch, machine, "index_add", table, places, terms),
    }
    return machine.race(sides, table + sums, 1e-3, np.asarray)


def cases(run, machine):
    widths = machine.size(WIDTHS, (4,))
    return [Case(name, f"D = {width}", partial(run, machine, name, width)) for name in TABLES for width in widths]


_LEVEL = (Ratio("sparsec", "PyTorch", mean=1, each=1),)
SUITES = (
    Suite("gather", "rows of a table, by their numbers", CPU, partial(cases, gather), _LEVEL),
    Suite("scatter", "rows added into a table", CPU, partial(cases, scatter), _LEVEL),
)
