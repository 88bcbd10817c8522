"""What a suite is made of, and the method by which its sides are checked and timed."""

import gc
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import sparsec
from sparsec.bench.timing import in_turns, median_time, timer_on
from sparsec.bench.trial import Trial
from sparsec.diagnostics import SparsecWarning
from sparsec.passes.manager.registry import BACKENDS
from sparsec.runtime.devices.targets import kind_of, open_device

GPU, CPU = ("cuda", "sim"), ("cpu",)
LIBGEN = "sparsifier{enable-gpu-libgen}"
AS_GIVEN = "sparsifier{repack=false}"

TOLERANCES = {"f16": 2e-3, "f32": 1e-4, "f64": 1e-11}
"""Relative to an element's magnitude plus the mean one."""
_BASELINES_POISON = -60000
"""Not a NaN, which a library that multiplies the old result by zero would keep."""
SPINNING = 0.3
"""The seconds for which MKL's or a BLAS's threads may go on spinning."""


class Absent(Exception):
    """A baseline or a suite cannot run here, for this reason. That is no failure."""


@dataclass(frozen=True)
class Suite:
    """`cases(machine)` yields `Case`s, and leaves all costly work to their `run`. `goals` are from goals.py."""

    name: str
    title: str
    targets: tuple[str, ...]
    cases: Callable[["Machine"], Iterable["Case"]]
    goals: tuple = ()


@dataclass(frozen=True)
class Case:
    """`run()` gives a `Row`. Means are also taken by `variant`, such as "f32" or "N = 32".

    It is pickled. What it will compile is listed in `ahead`, as hashable functions of a machine, such as `Compiled`.
    The first may return figures for the row.
    """

    matrix: str
    variant: str
    run: Callable[[], "Row"]
    ahead: tuple[Callable[["Machine"], dict[str, float] | None], ...] = ()

    @property
    def labels(self):
        return self.matrix, self.variant


@dataclass(frozen=True)
class Compiled:
    """Compiling a kernel also loads it, so it fills both sparsec's cache and that of the driver's assembler."""

    spec: str | Path
    pipeline: str | None = None

    def __call__(self, machine):
        kernel = machine.compile(self.spec, self.pipeline)
        kernel.variant_for(argument.name for argument in kernel.manifest.arguments)


@dataclass
class Row:
    """`sides` holds what was timed, `figures` any other numbers, and the rest why a side has no time."""

    sides: dict[str, dict[str, Any]] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Side:
    """Work that is ready to be timed. `result()` does it once more, into a poisoned output if it takes one.

    A side that computes something other than its rivals has its own `expected`. One whose threads go on spinning after
    their work is timed `alone`.
    """

    timer: Callable[[int], float]
    result: Callable[[], Any]
    preparation: float | None = None
    algorithm: str | None = None
    expected: Any = None
    alone: bool = False
    work: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Machine:
    """Where and how to measure. `tiny` asks for sizes that show only that everything works."""

    target: str
    tiny: bool = False
    budget: float = 0.3
    """The seconds that each side is timed for."""

    @cached_property
    def device(self):
        return open_device(self.target)

    @property
    def xp(self):
        """The module whose arrays lie where kernels want them."""
        return import_module("cupy" if self.target == "cuda" else "numpy")

    @property
    def sparse(self):
        return import_module("cupyx.scipy.sparse" if self.target == "cuda" else "scipy.sparse")

    def size(self, full, tiny):
        return tiny if self.tiny else full

    def synchronize(self):
        self.device.enter()
        try:
            self.device.synchronize()
        finally:
            self.device.leave()

    def tidy(self):
        """Give back what the last case held. CuPy and PyTorch would keep it in pools that no other can draw on."""
        if self.target == "cuda":
            gc.collect()
            if cupy := sys.modules.get("cupy"):
                cupy.get_default_memory_pool().free_all_blocks()
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()

    def compile(self, spec, pipeline=None):
        return _compiled(spec, self.target, pipeline)

    def pipeline(self, changes):
        """The default pipeline, with these options for some passes, and without those for which they are None."""
        changes = {"specialize-pattern": "when=faster"} | changes
        names = [kind.name for kind in BACKENDS[kind_of(self.target).backend].default_passes]
        kept = [name for name in names if changes.get(name, "") is not None]
        return ",".join(f"{name}{{optional {changes.get(name, '')}}}" for name in kept)

    def ours(self, kernel, inputs, bound=None, expected=None):
        """A kernel's side, judged by its first result. Unless told otherwise, the sparse inputs are bound."""
        trial = Trial(kernel, inputs, bound)
        if self.target == "cuda" and bound != ():  # The first bind waited for CuPy to compile what validates arrays.
            del trial
            trial = Trial(kernel, inputs, bound)
        preparation = None if bound == () else trial.preparation
        return Side(trial.time, lambda: trial.returned()[0], preparation, expected=expected)

    def baseline(self, work, out=None, **details):
        """The side of any other work on this machine, which returns its result or else writes it to `out`."""

        def result():
            if out is None:
                return work()
            out[...] = _BASELINES_POISON
            work()
            return out

        return Side(timer_on(self.device, work), result, work=work, **details)

    def fastest(self, makers):
        """The best of a baseline's algorithms, among those that it supports."""
        best, least, faults = None, float("inf"), []
        for make in makers:
            try:
                side = make()
                seconds = median_time(side.timer, self.budget / 4).median
            except Absent:
                raise
            except Exception as fault:
                faults.append(describe(fault))
                continue
            if seconds < least:
                best, least = side, seconds
        if best is None:
            raise RuntimeError("; ".join(faults))
        return best

    def race(self, makers, expected, tolerance, view=lambda result: result):
        """Make each side by its function, hold `view` of its result to `expected`, and time those that are right."""
        row, sides, errors = Row(), {}, {}
        for name, make in makers.items():
            try:
                side = make()
                wanted = expected if side.expected is None else side.expected
                errors[name], sides[name] = checked(view(side.result()), wanted, tolerance), side
            except (Absent, ImportError) as reason:
                row.absent[name] = str(reason)
            except Exception as fault:
                row.failed[name] = describe(fault)
        together = [name for name, side in sides.items() if not side.alone]
        for group in (together, *([name] for name in sides if name not in together)):
            if len(together) < len(sides) and not self.tiny:
                time.sleep(SPINNING)
            try:
                timings = in_turns([sides[name].timer for name in group], self.budget, self.size(3, 1))
            except Exception as fault:  # The row must still name a side that broke the GPU's context before this.
                row.failed["the timing"] = describe(fault)
                break
            for name, timing in zip(group, timings, strict=True):
                details = {"preparation": sides[name].preparation, "algorithm": sides[name].algorithm}
                row.sides[name] = {"median": timing.median, "best": timing.best, "error": errors[name], **details}
        return row


def checked(result, expected, tolerance):
    """The largest relative error, which must be within the tolerance. It suits NumPy, CuPy and PyTorch alike."""
    if tuple(result.shape) != tuple(expected.shape):
        raise AssertionError(f"the result has the shape {tuple(result.shape)}, not {tuple(expected.shape)}")
    magnitudes = abs(expected)
    errors = abs(result - expected) / (magnitudes + (float(magnitudes.mean()) or 1))
    if wrong := int((~(errors <= tolerance)).sum()):
        raise AssertionError(f"{wrong:,} elements are wrong, by up to {float(errors.max()):.3g} of their size")
    return float(errors.max())


def describe(fault):
    return f"{type(fault).__name__}: {fault}"


@cache
def _compiled(spec, target, pipeline):
    with warnings.catch_warnings():
        warnings.simplefilter("error", SparsecWarning)  # If a named pass did nothing, other code would take its name.
        return sparsec.compile(spec, target, pipeline=pipeline, gpu_chip="sm_90" if target == "sim" else None)
