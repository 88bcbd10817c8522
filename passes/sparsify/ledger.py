"""Each statement's cost over a whole program, and the warning for one that sweeps a sparse operand."""

from __future__ import annotations

from dataclasses import dataclass, field

from sparsec.diagnostics import Span, warn_at
from sparsec.ir.naming import spelled
from sparsec.ir.notation import format_expr
from sparsec.ir.scalar import ZERO, Expr
from sparsec.ir.tensor import Assign, Index
from sparsec.passes.sparsify.complexity import Complexity, Cost, Sweep

_NOTICED, _WASTEFUL = 1 << 22, 64
"""A sweep that only the data calls for gets a warning from this many points, and this many for each entry or row."""


@dataclass(frozen=True)
class Account:
    """`worst` is what it costs if a fallback is taken. `sweep` is one that no branch avoids."""

    usual: Cost = field(default_factory=Cost)
    worst: Cost = field(default_factory=Cost)
    sweep: Sweep | None = None
    span: Span | None = None

    def __add__(self, other: Account) -> Account:
        return Account(
            self.usual + other.usual, self.worst + other.worst, self.sweep or other.sweep, self.span or other.span
        )

    def __str__(self) -> str:
        usual = str(self.usual) if self.usual.terms else "nothing"
        has_fallback = self.worst.terms and not self.sweep
        return f"{usual}, or {self.worst} if the values leave no shorter way" if has_fallback else usual


@dataclass
class Ledger:
    """By label. `seldom` holds the statements that only one side of a branch has."""

    accounts: dict[str, Account] = field(default_factory=dict)
    seldom: dict[str, Account] = field(default_factory=dict)

    def enter(self, statement: Assign, found: Complexity) -> None:
        worst = found.cost if found.sweep else Cost()
        self._add(statement.label, Account(found.cost, worst, found.sweep, statement.span))

    def enter_either(self, first: Ledger, second: Ledger) -> None:
        """The cheaper side of a branch is taken to be the usual one."""
        sides = first.closed(), second.closed()
        for label in sides[0] | sides[1]:
            having = [side[label] for side in sides if label in side]
            worst = sum((each.worst for each in having), Cost())
            usual = min(having, key=lambda each: (each.sweep is not None, len(str(each.usual))))
            if len(having) == len(sides):
                self._add(label, Account(usual.usual, worst, usual.sweep, usual.span))
            else:
                self.seldom[label] = self.seldom.get(label, Account()) + Account(usual.usual, worst, None, usual.span)

    def closed(self) -> dict[str, Account]:
        """What is seldom done is shown only if it sweeps, or if the statement does nothing else."""
        alone = {label: Account(worst=each.usual + each.worst, span=each.span) for label, each in self.seldom.items()}
        extra = {label: Account(worst=each.worst) for label, each in self.seldom.items()}
        return alone | {label: each + extra.get(label, Account()) for label, each in self.accounts.items()}

    def _add(self, label: str, account: Account) -> None:
        self.accounts[label] = self.accounts.get(label, Account()) + account


def is_wasteful(found: Complexity) -> Expr:
    """For the executor to decide."""
    assert found.sweep
    least = sum([*found.counts.values(), found.sweep.outer.extent, found.sweep.inner.extent], ZERO)
    points = found.cost.value(found.counts)
    return (points >= _NOTICED) & (points >= least * _WASTEFUL)


def warn_of_sweep(label: str, sweep: Sweep, cost: Cost, span: Span | None) -> None:
    """When it is compiled."""
    text, hint = _described(label, sweep, cost)
    warn_at(span, text, f"{hint}; if {spelled(sweep.operand.tensor.name)} is small, declare it dense")


def late_sweep_warning(statement: Assign, found: Complexity) -> str:
    """When it runs."""
    assert found.sweep
    text, hint = _described(statement.label, found.sweep, found.cost)
    place = f" in {statement.span.line_text}" if statement.span else ""
    return f"with these values{place}, {text}; {hint}"


def _described(label: str, sweep: Sweep, cost: Cost) -> tuple[str, str]:
    name, outer, inner = (spelled(each.name) for each in (sweep.operand.tensor, sweep.outer, sweep.inner))
    subscripts = ", ".join(
        spelled(each.name) if isinstance(each, Index) else format_expr(each) for each in sweep.operand.subscripts
    )
    test = f"{name}[{subscripts}]" if sweep.operand.tensor.encoding.is_padded else f"stored({name}[{subscripts}])"
    text = (
        f"{spelled(label)} visits every {inner} for each {outer}, also where {name} has no entry, and so costs {cost}"
    )
    return text, f"if only the entries matter, write `where {test}`"
