"""`--check` and `--expect`: compare results, and say how it went."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from sparsec.cli.inputs import Inputs
from sparsec.cli.runnable import Runnable


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None
    atol: float | None


def read_expectations(words):
    if words:
        raise NotImplementedError
    return {}


def check_results(runnable: Runnable, given: Inputs, results: Mapping, check, expected, tolerance) -> bool:
    if check or expected:
        raise NotImplementedError
    return True
