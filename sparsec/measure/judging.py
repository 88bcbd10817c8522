"""One verdict on all of a program's results."""

from __future__ import annotations

from collections.abc import Mapping

from sparsec.reference import Expected, Verdict, compare
from sparsec.tensor import Array, Tensor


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
