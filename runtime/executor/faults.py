"""What every executor says when a step cannot run."""

from __future__ import annotations

from collections.abc import Mapping

from sparsec.diagnostics import Error
from sparsec.ir.steps import Check, Launch
from sparsec.runtime.executor.formulas import formula

_LIMIT = 2**63


def failed(step: Check, scalars: Mapping[str, int]) -> Error:
    text, *rest = step.message.split("{}", len(step.values))
    values = (formula(value)(scalars) for value in step.values)
    return Error(text + "".join(f"{value}{after}" for value, after in zip(values, rest, strict=False)))


def undefined(name: str) -> Error:
    return Error(f"the program's steps are faulty: they use {name!r} where it is not defined")


def read_outside(name: str) -> Error:
    return Error(f"the program's steps are faulty: they read outside {name!r}")


def too_short(name: str, length: int) -> Error:
    return Error(f"the program's steps are faulty: {name!r} does not hold {length} elements")


def checked_length(name: str, length: int) -> int:
    if length < 0:
        raise Error(f"these sizes would give {name} a negative length, {length}")
    return length


def checked_blocks(step: Launch, blocks: int) -> int:
    if blocks >= _LIMIT:
        raise Error(f"these sizes are too large: {step.kernel} would need {blocks} blocks")
    return blocks


def checked_argument(name: str, value: int) -> int:
    if not -_LIMIT <= value < _LIMIT:
        raise Error(f"these sizes are too large: {name} would be {value}, which does not fit in 64 bits")
    return value
