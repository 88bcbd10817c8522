"""One verdict on all of a program's results."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from sparsec.driver import deep_recursion
from sparsec.ir.program import Program
from sparsec.reference import Expected, Verdict, compare, evaluate
from sparsec.tensor import Array, Tensor

Judge = Callable[[Mapping[str, Tensor | Array]], Verdict]


def judge_for(
    program: Program,
    inputs: Mapping[str, Tensor | Array],
    sizes: Mapping[str, int],
    rtol: float | None = None,
    atol: float | None = None,
) -> Judge:
    """Run the reference evaluator once, for all the results that are to be held to it."""
    with deep_recursion():
        expected = evaluate(program, inputs, sizes)
    return partial(judge, expected=expected, rtol=rtol, atol=atol)


def judge(
    results: Mapping[str, Tensor | Array],
    expected: Mapping[str, Expected],
    rtol: float | None = None,
    atol: float | None = None,
) -> Verdict:
    """The message is of the first result that is wrong, or else of the one with the largest error."""
    verdicts = {name: compare(results[name], wanted, rtol, atol) for name, wanted in expected.items()}
    wrong = [name for name, verdict in verdicts.items() if not verdict.ok]
    worst = max(verdicts, key=lambda name: verdicts[name].largest_error)
    told = wrong[0] if wrong else worst
    return Verdict(not wrong, verdicts[worst].largest_error, f"{told}: {verdicts[told].message}")
