"""Holds a program to the oracle and to itself."""

import random
import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

import sparsec
from sparsec import reference
from tests.whole_programs.data import STYLES, Data, draw_data
from tests.whole_programs.drawing import Drawer
from tests.whole_programs.inference import tensors_of
from tests.whole_programs.irregular import IrregularDrawer
from tests.whole_programs.oracle import expect
from tests.whole_programs.syntax import Program
from tests.whole_programs.variants import Variant, draw_variants, evaluate, run, unpacked

_TIGHT = 1e-3
"""An element counts as judged only if an error of this share of its value would show."""


@dataclass(frozen=True)
class Case:
    program: Program
    variant: Variant
    data: Data


@dataclass(frozen=True)
class Fault:
    kind: str
    detail: str


def draw_cases(seed, mix):
    """In an order that compiles each variant once."""
    rng = np.random.default_rng(seed)
    is_irregular = rng.random() < mix.irregular
    program = (IrregularDrawer if is_irregular else Drawer)(random.Random(seed), mix.without).program()
    small = [draw_data(rng, program, style) for style in (*STYLES, "extreme")]
    if is_irregular:
        small += [draw_data(rng, program, "short", strays=strays) for strays in (False, True)]
    large = draw_data(rng, program, rng.choice(STYLES), is_large=True)
    cases = []
    for variant in draw_variants(rng, program, mix):
        sets = [small[place] for place in rng.permutation(len(small))]
        sets = sets if variant.target == "cpu" else sets[: 2 + is_irregular]
        if variant.target != "reference" and (
            variant.bound or rng.random() < (0.5 if variant.const or is_irregular else 0.25)
        ):
            sets.append(large)
        # Constants are compiled in, so another set of data would cost another compilation.
        cases += [Case(program, variant, data) for data in (sets[-1:] if variant.const else sets)]
    return cases


def try_case(case):
    """The fault, if there is one, and counts of what was checked."""
    program, tally = case.variant.applied_to(case.program), Counter(runs=1)
    expected, tensors = expect(program, case.data), tensors_of(program)
    try:
        if case.variant.target == "reference":
            results = evaluate(program, case.variant, case.data)
            faults = [
                _judge_reference(tensors[name], own, results[name]) for name, own in (expected.results or {}).items()
            ]
        else:
            results = run(program, case.variant, case.data)
    except Exception as error:
        tally["errors"] += bool(expected.errors)
        return _judge_error(error, expected), tally
    if expected.errors:
        return Fault("gives no error", " or ".join(expected.errors)), tally
    if case.variant.target == "reference":
        return next(filter(None, faults), None), tally
    for name, (values, counts) in results.items():
        tally["elements"] += values.size if expected.results is None else 0
        if expected.results is not None and (
            fault := judge(tensors[name], expected.results[name], values, counts, tally)
        ):
            return fault, tally
    if case.variant != case.variant.plain and case.variant.target == "cpu" and expected.is_reproducible:
        tally["comparisons"] += 1
        return _difference(results, run(case.program, case.variant.plain, case.data)), tally
    return None, tally


def _judge_error(error, expected):
    message = str(error)
    if isinstance(error, sparsec.Error) and expected.results is None:
        if any(
            re.search(pattern, message) for pattern in expected.errors or ["subscript .* outside", "step of a range"]
        ):
            return None
        if expected.errors and "subscript" in message:
            return Fault("wrong error", f"{message}, not {' or '.join(expected.errors)}")
    # With its first words, so that shrinking does not drift to another error.
    words = re.findall(r"\b[a-z]{3,}\b", message.split("error: ")[-1])[:3]
    return Fault(" ".join(["raises", type(error).__name__, *words]), message)


def _judge_reference(tensor, expected, theirs):
    """It computes in `f64`, with bounds of its own. Those must admit the right result that lies nearest to its own."""
    values, counts = unpacked(theirs.value)
    want, present = expected.range.map(np.asarray), expected.present
    if values.shape != want.low.shape:
        return Fault("wrong shape", f"{tensor.name} has the shape {values.shape}, not {want.low.shape}")
    nearest = np.where(want.wild, values, np.fmin(np.fmax(values, want.low), want.high))
    nearest = np.where(want.is_nan, want.low, nearest)
    if tensor.is_sparse:
        listed = (present.low | (counts > 0) | (nearest != 0)) & present.high
        nearest = sparsec.Tensor(listed.nonzero(), nearest[listed], nearest.shape)
    verdict = reference.compare(nearest, theirs)
    return (
        Fault("refuses a right result", f"{tensor.name}: {verdict.message}")
        if verdict.finding is reference.Finding.WRONG
        else None
    )


def judge(tensor, expected, values, counts, tally):
    """Zeros that a sparse result rightly leaves out are checked, but not tallied: they would flatter the share."""
    want, present = expected.range.map(np.asarray), expected.present
    if values.shape != want.low.shape:
        return Fault("wrong shape", f"{tensor.name} has the shape {values.shape}, not {want.low.shape}")
    with np.errstate(all="ignore"):
        inside = np.where(want.is_nan, np.isnan(values), (want.low <= values) & (values <= want.high))
        is_right = np.where(want.wild, ~(want.nonfinite & np.isfinite(values)), inside)
        is_tight = ~want.wild & (want.high.astype(float) - want.low < _TIGHT * want.magnitude)
    tallied = np.broadcast_to(present.high, values.shape)
    tally["elements"] += int(tallied.sum())
    tally["judged"] += int((tallied & (want.is_exact | is_tight | want.nonfinite)).sum())
    tally["exact"] += int((tallied & want.is_exact).sum())
    if not is_right.all():
        at = _first(~is_right)
        right = (
            "inf or NaN"
            if want.wild[at]
            else want.low[at]
            if want.is_exact[at]
            else f"{want.low[at]} to {want.high[at]}"
        )
        return Fault("wrong value", f"{tensor.name}{list(at)} is {values[at]}, not {right}")
    is_right = (present.low <= counts) & (counts <= present.high)
    if tensor.is_sparse and not tensor.is_padded and not is_right.all():
        at = _first(~is_right)
        return Fault("wrong pattern", f"{tensor.name}{list(at)} is listed {counts[at]} times")
    return None


def _difference(results, plain):
    for name, (values, counts) in plain.items():
        other, other_counts = results[name]
        same = ((values == other) | (np.isnan(values) & np.isnan(other))) & (counts == other_counts)
        if not same.all():
            at = _first(~same)
            return Fault("differs from the plain run", f"{name}{list(at)} is {other[at]}, and there {values[at]}")
    return None


def _first(mask):
    return tuple(map(int, np.argwhere(mask)[0]))
