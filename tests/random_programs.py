"""Draws a legal kernel, its shapes, its inputs and a pipeline from a seed, and holds the result to the reference."""

import random
import re

import numpy as np

import sparsec
from sparsec.diagnostics import Source
from sparsec.frontend import parse
from tests.frontend.random_specs import random_inputs, random_spec
from tests.support import check

EXTENTS = [0, 1, 2, 3, 4, 5, 5, 7, 8, 8, 12]


def draw_kernel(draw):
    while True:
        spec = random_spec(draw)
        try:
            parse(Source("drawn.spec", spec))
        except sparsec.Error:
            continue
        return spec


def draw_pipeline(draw, target):
    """The default pipeline half the time, and else some of its passes with drawn options."""
    if draw.random() < 0.5:
        return None
    strategy = draw.choice(["none", "dense-outer-loop", "dense-any-loop", *["any-storage-any-loop"] * 5])
    codegen, threads = ("cpu", [1, 3]) if target == "cpu" else ("gpu", [32, 64, 256])
    balance = draw.choice(["auto", "rows", "nonzeros"])
    passes = [
        (0.5, "canonicalize{optional}"),
        (0.5, "fuse{optional}"),
        (0.1, f"repack{{optional encoding={draw.choice(['csr', 'csc', 'coo', 'sell(2)', 'csf'])}}}"),
        (1.0, f"sparsification{{parallelization-strategy={strategy}}}"),
        (0.9, f"sparse-{codegen}-codegen{{optional num-threads={draw.choice(threads)} balance={balance}}}"),
        (0.6, f"sparse-vectorization{{optional vl={draw.choice([2, 4, 8])}}}"),
    ]
    return ",".join(text for chance, text in passes if draw.random() < chance)


def check_case(seed, target):
    draw = random.Random(seed)
    spec = draw_kernel(draw)
    sizes = {name: draw.choice(EXTENTS) for name in ("N", "M")}
    if draw.random() < 0.15 and not {"j", "k"} <= set(re.findall(r"\w+", spec.partition("kernel")[2])):
        sizes[draw.choice("NM")] = draw.choice([33, 64, 70])  # Past a warp, a vector and a slice.
    program = parse(Source("drawn.spec", spec))
    inputs = random_inputs(program, sizes, np.random.default_rng(seed), special=draw.choice([0, 0, 0, 0.1]))
    given = {extent.name for tensor in program.arguments for extent in tensor.shape}
    needed = {extent.name for tensor in program.results for extent in tensor.shape} - given
    fixed = {name: size for name, size in sizes.items() if name in needed or (name in given and draw.random() < 0.2)}
    options = {"sizes": fixed, "deterministic": draw.random() < 0.15}
    pipeline = draw_pipeline(draw, target)
    if draw.random() < 0.15 and (names := [tensor.name for tensor in program.arguments if tensor.rank]):
        options["const"] = {name: inputs.pop(name) for name in draw.sample(names, min(len(names), 2))}
    try:
        check(spec, target, pipeline, options=options, **inputs)
    except BaseException as fault:
        fault.add_note(f"seed {seed} on {target}, sizes {sizes}, {options!r:.120}, pipeline {pipeline}\n{spec}")
        raise
