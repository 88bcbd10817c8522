"""Errors and warnings that arise in a kernel, and that the host gives after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from sparsec.diagnostics import Span
from sparsec.ir.loop import Store
from sparsec.ir.scalar import ONE, ZERO, Const, Expr, cast, unequal
from sparsec.ir.steps import Allocate, Check
from sparsec.ir.storage import Buffer
from sparsec.ir.types import INDEX
from sparsec.passes.builder import Builder
from sparsec.passes.step_builder import StepBuilder


@dataclass
class Faults:
    """`error` gets the number of the one that stopped the sweep, and its values. `warnings` has a flag for each."""

    error: Buffer
    warnings: Buffer
    _errors: list[tuple[str, int, Span | None]] = field(default_factory=list)
    _warnings: list[str] = field(default_factory=list)

    def fail(self, code: Builder, message: str, values: Sequence[Expr], span: Span | None) -> None:
        self._errors.append((message, len(values), span))
        for place, value in enumerate((Const(len(self._errors)), *values)):
            code.add(Store(self.error, Const(place), cast(value, INDEX)))

    def warn(self, code: Builder, message: str) -> None:
        code.add(Store(self.warnings, Const(len(self._warnings)), ONE))
        self._warnings.append(message)

    def allocate(self, steps: StepBuilder) -> dict[Buffer, Expr]:
        counts = {
            self.error: max((1 + count for _, count, _ in self._errors), default=0),
            self.warnings: len(self._warnings),
        }
        lengths: dict[Buffer, Expr] = {buffer: Const(count) for buffer, count in counts.items() if count}
        steps.add(*(Allocate(buffer, length, zeroed=True) for buffer, length in lengths.items()))
        return lengths

    def report(self, steps: StepBuilder) -> None:
        for place, message in enumerate(self._warnings):
            steps.warn(steps.read("warns", self.warnings, place) > 0, message)
        if not self._errors:
            return
        which = steps.read("error", self.error, ZERO)
        with steps.when(which > 0):
            values = [steps.read("value", self.error, 1 + n) for n in range(max(count for _, count, _ in self._errors))]
            for number, (message, count, span) in enumerate(self._errors, 1):
                steps.add(Check(unequal(which, number), message, tuple(values[:count]), span=span))
